"""Telling when two names of conditions are probably one, spelt in two ways."""

import re
import unicodedata
from collections.abc import Collection, Mapping

from bids_app.errors import InputError


def spelling_key(name: str) -> str:
    """What `Go left`, `go_left` and `go-left.` have in common, or `1` and `1.0`.

    Signs count, as in `CS+` and `CS-`, and so does the case of a single letter.
    """
    if len(name) == 1:
        return name
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", "_", re.sub(r"(?<=\d)\.0+$|\.+$", "", folded))


def require_one_spelling(conditions: Mapping[str, Collection[str]]) -> None:
    """Refuse a condition that is spelt in two ways. The keys say where each set of names is from.

    Two names that stand together in one set are two conditions there, and so everywhere.
    """
    sets = [set(names) for names in conditions.values()]
    first: dict[str, tuple[str, str]] = {}
    for source, names in conditions.items():
        for name in names:
            earlier, spelling = first.setdefault(spelling_key(name), (source, name))
            if spelling != name and not any({spelling, name} <= together for together in sets):
                raise InputError(
                    f"{source} has the condition '{name}', and {earlier} has '{spelling}'. If they "
                    "are one condition, spell it alike in the events tables; if not, give them "
                    "more distinct names. Then run the participant level again."
                )
