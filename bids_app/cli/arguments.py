"""The parser of both commands, whose flags follow from the declarations in `options`."""

import argparse
import sys
from collections.abc import Callable, Collection
from dataclasses import MISSING
from functools import partial
from typing import Any, NoReturn

from bids_app.errors import did_you_mean
from bids_app.options import Check, Declaration, OneOf, Options


class Parser(argparse.ArgumentParser):
    """Takes underscores in long flags, and suggests the nearest flag for a misspelt one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"allow_abbrev": False, **kwargs})
        self._declared: set[str] = set()
        self._sections: dict[str, Any] = {}

    def add_options(self, options: type[Options], without: Collection[str] = ()) -> None:
        """Add a flag for each option that it lacks. One that is not given is not parsed either."""
        for declared in options.declarations():
            if declared.name in self._declared or declared.name in without:
                continue
            self._declared.add(declared.name)
            if declared.is_positional:
                self.add_argument(declared.name, **_keywords(declared))
                continue
            if declared.section not in self._sections:
                self._sections[declared.section] = self.add_argument_group(declared.section)
            self._sections[declared.section].add_argument(
                declared.flag,
                *declared.option.aliases,
                dest=declared.name,
                required=declared.default is MISSING,
                **_keywords(declared),
            )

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


def given_options(options: type[Options], args: argparse.Namespace) -> dict[str, Any]:
    """The parsed flags that are among these options, as keywords for the job's function."""
    names = (declared.name for declared in options.declarations())
    return {name: getattr(args, name) for name in names if hasattr(args, name)}


def argument_type(check: Check) -> Callable[[str], Any]:
    """A check as argparse takes it, which shows the message of no other error."""
    return partial(_checked, check)


def _checked(check: Check, word: str) -> Any:
    try:
        return check(word)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}.") from None


def _keywords(declared: Declaration) -> dict[str, Any]:
    option = declared.option
    keywords: dict[str, Any] = {"help": declared.help.replace("%", "%%")}
    keywords["default"] = argparse.SUPPRESS
    if option.is_switch:  # If the default is None, there is also a flag to say no.
        action = argparse.BooleanOptionalAction if declared.default is None else "store_true"
        return keywords | {"action": action}
    if isinstance(option.check, OneOf):
        keywords["choices"] = option.check.words
    if option.repeated:
        keywords["action"] = "append"
    elif isinstance(option.count, str) and not declared.is_positional:
        keywords["action"] = "extend"
    kind = argument_type(option.check)
    return keywords | {"type": kind, "nargs": option.count, "metavar": option.metavar}


def _with_hyphens(word: str) -> str:
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word
