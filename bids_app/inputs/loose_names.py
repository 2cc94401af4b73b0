"""Whose run each file in a folder is, where the names follow no standard."""

import re
from collections.abc import Sequence
from pathlib import Path

from bids_app.errors import InputError
from bids_app.io.names import join

# By BIDS entity, in their order, the field of `--pattern`.
FIELDS = {"sub": "subject", "ses": "session", "task": "task", "run": "run"}
# The participant comes last, since its label may hold hyphens and would take in `-run-1`.
_SPELT_OUT = {
    "ses": r"(?:ses-|(?:ses|session|visit)[-_]?(?=\d))([a-z0-9]+)",
    "task": r"task-([a-z0-9]+)",
    "run": r"run[-_]?(\d+)",
    "sub": r"sub-([a-z0-9+-]+)",
}
_LONG_NUMBER = re.compile(r"\d{4,7}")  # Eight digits may be a date.
_EXAMPLE = "--pattern '{subject}_run{run}.csv'"


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A pattern for the end of a path, in which `*` and each `{field}` stay within one name."""
    pieces: list[str] = []
    for piece in re.split(r"(\*|\{[^{}]*\})", pattern):
        entity = next((key for key, field in FIELDS.items() if piece == f"{{{field}}}"), None)
        if entity:
            repeated = any(f"(?P<{entity}>" in earlier for earlier in pieces)
            pieces.append(f"(?P={entity})" if repeated else f"(?P<{entity}>[^/]+?)")
        elif piece.startswith("{"):
            known = ", ".join(f"{{{field}}}" for field in FIELDS.values())
            raise InputError(f"--pattern has no field {piece}. Its fields are {known}.")
        else:
            pieces.append("[^/]*" if piece == "*" else re.escape(piece))
    return re.compile(f"(?:^|/){''.join(pieces)}$")


def name_runs(
    folder: Path, paths: Sequence[Path], pattern: re.Pattern[str] | None, task: str
) -> dict[Path, dict[str, str]]:
    """Each file's entities. No two files get the same."""
    relative = [path.relative_to(folder).as_posix() for path in paths]
    if pattern and "sub" in pattern.groupindex:
        found = [match.groupdict() for match in map(pattern.search, relative) if match]
    else:
        found = _guess_entities(folder, relative)
    runs: dict[Path, dict[str, str]] = {}
    files: dict[str, Path] = {}
    for path, entities in zip(paths, found, strict=True):
        written = {"task": task} | entities
        runs[path] = {key: _as_label(key, written[key]) for key in FIELDS if key in written}
        name = join(runs[path])
        if not all(runs[path].values()) or not runs[path].get("run", "0").isdecimal():
            raise InputError(
                f"{path}: would be named {name}, but a label needs letters or digits, and a run "
                "a number. Check --pattern and --task."
            )
        if files.setdefault(name, path) != path:
            raise InputError(
                f"{files[name]} and {path} would both be {name}. Choose among them, or say how "
                f"they differ, as in {_EXAMPLE}."
            )
    return runs


def _guess_entities(folder: Path, relative: Sequence[str]) -> list[dict[str, str]]:
    """Entities that are spelt out; and as the person, the part in which the names differ.

    Where they differ in several parts, as `NYU_0050952` and `UM_1_0050272` do, that is a long
    number of their own. Anything else might make one person's runs into several people.
    """
    found, rests = [], []
    for name in relative:
        rest, entities = name.rpartition(".")[0], {}
        for key, spelling in _SPELT_OUT.items():
            word = re.compile(rf"(?<![a-z])(?<!sub-){spelling}", re.IGNORECASE)
            if values := word.findall(rest):
                entities[key], rest = values[-1], word.sub("", rest)
        found.append(entities)
        rests.append(list(dict.fromkeys(re.findall(r"[^\s_./]+", rest))))
    shared = set(rests[0]).intersection(*rests[1:]) if any(r != rests[0] for r in rests) else set()
    for name, entities, words in zip(relative, found, rests, strict=True):
        own = [word for word in words if word not in shared]
        candidates = own if len(own) == 1 else list(filter(_LONG_NUMBER.fullmatch, own))
        if "sub" not in entities and len(candidates) != 1:
            raise InputError(
                f"{folder / name}: cannot tell which part of this name is the participant. "
                f"Say so, as in {_EXAMPLE}."
            )
        entities.setdefault("sub", "".join(candidates))
    labels: dict[str, str] = {}
    for name, entities in zip(relative, found, strict=True):
        label = entities["sub"].strip("-")
        number = label.partition("-")[0]
        if (
            re.fullmatch(r"(?i)(sub(j|ject)?)?\d+", number)
            and labels.setdefault(number, label) != label
        ):
            raise InputError(
                f"{folder / name}: '{labels[number]}' and '{label}' may be two people, or two "
                f"scans of {number}. Say which, as in --pattern 'sub-{{subject}}-{{session}}.csv'."
            )
    return found


def _as_label(key: str, text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", text.removeprefix(f"{key}-"))
