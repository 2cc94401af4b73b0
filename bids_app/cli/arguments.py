"""Argument types, and the parser class that both commands use."""

import argparse
import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from bids_app.errors import did_you_mean

if TYPE_CHECKING:
    from bids_app.inputs.selection import Selection


class Parser(argparse.ArgumentParser):
    """Takes underscores in long flags, and suggests the nearest flag for a misspelt one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"allow_abbrev": False, **kwargs})

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = [_with_hyphens(str(word)) for word in (sys.argv[1:] if args is None else args)]
        parsed, unknown = super().parse_known_args(words, namespace)
        for word in unknown:
            self.error(
                f"unrecognized argument {word}.{did_you_mean(word, self._option_string_actions)}"
            )
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\nSee `{self.prog} --help` for the usage.\n")


def _with_hyphens(word: str) -> str:
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word


def selection_of(args: argparse.Namespace) -> "Selection":
    """The runs that the flags of both levels select."""
    from bids_app.inputs.selection import Selection

    return Selection.from_options(
        args.participant_label, args.session_label, args.task_id, args.bids_filter_file, args.atlas
    )


def existing_folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(
            f"{text}: no such folder. Check the path; in a container, check that it is mounted."
        )
    return Path(text)


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text}: no such file. Check the path.")
    return Path(text)


def bounded(kind: type, least: float, most: float = math.inf) -> Callable[[str], Any]:
    """An argument type for an `int` or a `float` between two limits, both allowed."""

    def convert(text: str) -> Any:
        with suppress(ValueError):
            if least <= (value := kind(text)) <= most and math.isfinite(value):
                return value
        noun = "a whole number" if kind is int else "a number"
        span = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        wanted = noun if least == -math.inf else f"{noun} {span}"
        raise argparse.ArgumentTypeError(f"'{text}' is not {wanted}")

    convert.__annotations__["return"] = kind
    return convert


def megabytes(text: str) -> float:
    """An amount of memory in fMRIPrep's notation: MB, unless it ends in G or T."""
    amount = re.fullmatch(r"(\d+\.?\d*) ?(?:([MGT])B?)?", text.strip().upper())
    if not amount or not float(amount[1]):
        raise argparse.ArgumentTypeError(f"'{text}' is no amount of memory, such as 4000 or 4G")
    return float(amount[1]) * {"G": 1e3, "T": 1e6}.get(amount[2], 1)
