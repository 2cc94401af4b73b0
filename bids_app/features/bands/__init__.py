"""`--bands`: named frequency bands with the same limits for everyone, and how they are typed.

The options check them here, without importing NumPy.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bids_app.errors import InputError, did_you_mean
from bids_app.io.limits import KNEE_RANGE_HZ

FEATURE = "bands"
MAX_BANDS = 8
# The personal bands and the unsplit series, the parcels' names in a file, and the set below.
_RESERVED = ("ultralow", "low", "high", "broadband", "labels", "slow")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,23}")
_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*(?:hz)?\s*"
_LIMITS = re.compile(f"{_NUMBER}[-\N{EN DASH}]{_NUMBER}", re.IGNORECASE)


class Band(NamedTuple):
    """Limits are in Hz. Bands sort from slow to fast, and print as `--bands` takes them."""

    low: float
    high: float
    name: str

    def __str__(self) -> str:
        return f"{self.name}={self.low}-{self.high}"

    @property
    def span(self) -> str:
        return f"{self.low:g} to {self.high:g} Hz"


SLOW = (Band(0.01, 0.027, "slow5"), Band(0.027, 0.073, "slow4"), Band(0.073, 0.198, "slow3"))


def parse_bands(words: Iterable[str]) -> tuple[Band, ...]:
    """From `slow`, one of its three bands, or `NAME=LOW-HIGH`, with or without commas between."""
    parts = [part.strip() for word in words for part in re.split(r",(?!\d)", word)]
    bands = sorted({band for part in parts if part for band in _parse(part)})
    if not 0 < len(bands) <= MAX_BANDS:
        raise InputError(f"--bands takes 1 to {MAX_BANDS} bands, and {len(bands)} were given.")
    for number, band in enumerate(bands):
        for other in bands[:number]:
            if band.name.lower() == other.name.lower() or band[:2] == other[:2]:
                raise InputError(
                    f"--bands has both {other} and {band}. Give each band a name and limits "
                    "of its own."
                )
    return tuple(bands)


def spell_bands(given: object) -> tuple[str, ...]:
    """In one spelling and order, from nothing, a word, several, or (low, high) by name."""
    if isinstance(given, Mapping):
        given = [f"{name}={'-'.join(_words(limits))}" for name, limits in given.items()]
    return tuple(map(str, parse_bands(words))) if (words := _words(given)) else ()


def band_settings(given: object) -> dict[str, dict[str, tuple[str, ...]]]:
    """The feature's settings under its name; empty if no band is `given`."""
    return {FEATURE: {"limits": limits}} if (limits := spell_bands(given)) else {}


def _words(given: object) -> list[str]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(map(str, given))
    return [] if given is None else [str(given)]


def _parse(word: str) -> tuple[Band, ...]:
    """A name loses its hyphens, since `a-b` is the difference of two bands at the group level."""
    typed, equals, limits = word.partition("=")
    name = re.sub(r"[-\s]", "", typed)
    known = {"slow": SLOW} | {band.name: (band,) for band in SLOW}
    if not equals and (bands := known.get(name.lower().replace("_", ""))):
        return bands
    if not (numbers := _LIMITS.fullmatch(limits)):
        raise InputError(
            f"--bands cannot read '{word}'.{'' if equals else did_you_mean(word, known)} Give "
            f"{', '.join(known)} or NAME=LOW-HIGH in Hz, such as rest=0.01-0.08."
        )
    if not _NAME.fullmatch(name):
        raise InputError(
            f"--bands cannot name a band '{typed}'. Give up to 24 letters (A to Z), digits and "
            "underscores, starting with a letter."
        )
    if name.lower() in _RESERVED:
        raise InputError(
            f"--bands cannot name a band '{typed}', as mbbn uses that name itself. Give another, "
            f"such as fixed_{name.lower()}."
        )
    band, (lowest, highest) = Band(float(numbers[1]), float(numbers[2]), name), KNEE_RANGE_HZ
    if not lowest <= band.low < band.high <= highest:
        raise InputError(
            f"--bands {word}: give two frequencies from {lowest:g} to {highest:g} Hz, the lower "
            "one first."
        )
    return (band,)
