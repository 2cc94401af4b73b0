"""Parse one phenotypic column as numeric or categorical, and detect data-entry errors in it.

Errors that would silently change a result are refused, with the participant and the cell: codes for
missing data such as -999, words among numbers, ambiguous commas, and misspelt levels.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import pandas as pd

from bids_app.errors import InputError, did_you_mean
from bids_app.inputs.people.table import normalise_cell
from bids_app.io.tables import as_numbers, column_key
from bids_app.io.workbooks import UNCALCULATED

_CONTROL_WORDS = frozenset(
    {"control", "controls", "ctrl", "ctl", "con", "hc", "healthy", "healthycontrol", "nc"}
    | {"td", "tdc", "typical", "typicallydeveloping", "0", "no", "false"}
)
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}
_SEX_WORDS = {"M": "male", "F": "female"}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
# Such as -99, 777, 998 and -8888. A plain 99 is too often a value.
_MISSING_CODE = re.compile(r"-([6-9])\1+|-?([6-9])\2{2,}|-?99+[5-8]")
_MEANS_MISSING = re.compile(r"missing|unknown|refus|declin|not |n/a|know", re.IGNORECASE)
_AGE_BAND = re.compile(r"(\d+(?:\.\d+)?) ?(?:-|\N{EN DASH}|to) ?(\d+(?:\.\d+)?)")
_MIN_TYPO_WORD_LENGTH = 5


@dataclass(frozen=True)
class Column:
    """One column of a phenotypic table.

    Attributes
    ----------
    cells : text or NaN, indexed by participant label
    role : its key in `names.ROLE_NAMES`, such as `age`, if it has one
    sidecar_levels : the `Levels` in its sidecar
    row_prefix : what messages put before a row's label
    """

    path: Path
    name: str
    cells: pd.Series
    role: str | None
    sidecar_levels: Mapping[str, str]
    row_prefix: str = "sub-"

    def measurements(self) -> pd.Series:
        """Parse leniently to floats: words and missing-data codes become NaN.

        An age band such as 25-30 counts as its midpoint, and an open one such as 89+ as its start.
        """
        values = as_numbers(self.cells.map(_as_age) if self.role == "age" else self.cells)
        values = values.where(values.abs() < float("inf"))
        return values.mask(_is_missing_code(values))

    def numbers(self) -> pd.Series:
        """Parse strictly to floats: a word or a missing-data code is an error."""
        self._refuse_uncalculated()
        commas = [cell for cell in self.cells.dropna() if "," in cell]
        if 0 < len(commas) < self.cells.count() and all(map(_THOUSANDS.fullmatch, commas)):
            raise InputError(
                f"{self.path}: in column '{self.name}', the comma of '{commas[0]}' may mark "
                "thousands or decimals. Write the numbers without it, or with a decimal point."
            )
        values = self.measurements()
        invalid = self.cells[self.cells.notna() & values.isna()]
        if len(invalid):
            raise InputError(
                f"{self.path}: column '{self.name}' holds numbers, but has "
                f"{self._examples(invalid)}. Write a plain number, or n/a for a missing value."
            )
        return values

    def categories(self) -> pd.Series:
        """Text, with one spelling for values that differ in case or number format."""
        cells = self.cells.map(normalise_cell, na_action="ignore")
        if self.role == "sex":
            cells = cells.map(lambda cell: _SEXES.get(cell.lower(), cell), na_action="ignore")
        spelling: dict[str, str] = {}
        for cell, _ in Counter(sorted(cells.dropna(), reverse=True)).most_common():
            spelling.setdefault(cell.casefold(), cell)
        return cells.map(lambda cell: spelling[cell.casefold()], na_action="ignore").astype(object)

    def checked_categories(self, is_tested: bool) -> pd.Series:
        """`categories`, where a missing-data code or a typing error is an error."""
        self._refuse_uncalculated()
        values = self.categories()
        numbers = as_numbers(values)
        is_code = _is_missing_code(numbers)
        if self.role == "site":  # Sites may be numbered arbitrarily.
            is_code &= numbers < 0
        declared = [
            code for code, text in self.sidecar_levels.items() if not _MEANS_MISSING.search(text)
        ]
        codes = values[is_code & ~values.isin(declared)]
        if len(codes):
            raise InputError(
                f"{self.path}: column '{self.name}' has {self._examples(codes)}, which looks "
                "like a code for a missing value. Write n/a there, or give the level another name."
            )
        if self.role == "sex":
            self._refuse_misspelt(values[~values.isin(_SEX_WORDS)], list(_SEX_WORDS.values()))
        elif is_tested:  # Not for covariates: a small site may well resemble another.
            sizes = values.map(values.value_counts())
            self._refuse_misspelt(values[sizes <= 2], list(values[sizes > 2].unique()[:20]))
        return values

    def sexes(self) -> pd.Series:
        """`female`, `male` or NaN."""
        meanings = self.categories().map(
            lambda c: self.sidecar_levels.get(c, c), na_action="ignore"
        )
        words = {written: _SEX_WORDS[letter] for written, letter in _SEXES.items()}
        return meanings.map(lambda text: words.get(text.lower()), na_action="ignore")

    def pooled(self, is_categorical: bool) -> pd.Series:
        """Aggregate repeated labels: the mean of numbers, or the category if it is constant."""
        by_person = self.categories().groupby(level=0)
        if is_categorical:
            return by_person.first().where(by_person.nunique() == 1)
        values = self.measurements()
        means = values.groupby(level=0).mean().map(repr, na_action="ignore").astype(object)
        # An invalid cell is kept, to be reported if the column is ever used.
        invalid = self.cells[self.cells.notna() & values.isna()].groupby(level=0).first()
        return means.where(~means.index.isin(invalid.index), invalid.reindex(means.index))

    def reference_level(self, levels: list[str], reference: str | None) -> str:
        """The level that `--reference` names, or else the one named like a control group."""
        self._refuse_uncalculated()
        listed = f"Its levels are: {', '.join(levels[:12])}."
        if reference is None:
            controls = [level for level in levels if column_key(level) in _CONTROL_WORDS]
            if sorted(map(column_key, levels)) == ["high", "low"]:
                controls = [level for level in levels if column_key(level) == "low"]
            if len(controls) == 1:
                return controls[0]
            raise InputError(
                f"{self.path}: cannot tell which level of '{self.name}' the others are compared "
                f"with. {listed} Name one with --reference."
            )
        wanted = normalise_cell(reference).casefold()
        for level in levels:
            if level.casefold() == wanted or level == _SEXES.get(wanted):
                return level
        raise InputError(
            f"{self.path}: column '{self.name}' has no level '{reference}'."
            f"{did_you_mean(reference, levels)} {listed}"
        )

    def _refuse_uncalculated(self) -> None:
        """Refuse a workbook's formulas whose results were never saved."""
        if (self.cells == UNCALCULATED).any():
            raise InputError(
                f"{self.path}: column '{self.name}' has formulas without a saved result. Open the "
                "workbook in a spreadsheet program, recalculate it, and save it again."
            )

    def _examples(self, wrong: pd.Series) -> str:
        first = wrong.drop_duplicates()[:4]
        return ", ".join(f"'{cell}' for {self.row_prefix}{label}" for label, cell in first.items())

    def _refuse_misspelt(self, suspects: pd.Series, words: list[str]) -> None:
        for label, suspect in suspects.dropna().drop_duplicates().items():
            intended = next((word for word in words if _is_typo(suspect, word)), None)
            if intended and suspect not in self.sidecar_levels:
                raise InputError(
                    f"{self.path}: column '{self.name}' has '{suspect}' for {self.row_prefix}"
                    f"{label}. Did you mean '{intended}'? Correct it, or write n/a to leave that "
                    "person out."
                )


def _is_typo(written: str, word: str) -> bool:
    """Whether `written` is a Damerau-Levenshtein distance of 1 from `word`, inside a long word.

    Distinct levels differ at the start (`atypical`) or in a suffix (`ADHD-C`, `bipolar II`,
    `groupb`), so such differences do not count.
    """
    one, other = written.lower(), word.lower()
    start = _common_prefix_length(one, other)
    end = _common_prefix_length(one[start:][::-1], other[start:][::-1])
    written_part, word_part = written[start : len(one) - end], word[start : len(other) - end]
    is_swap = len(written_part) == 2 and written_part == word_part[::-1]
    is_one_letter = max(len(written_part), len(word_part)) == 1 and bool(
        end or not (written_part and word_part)
    )
    changed = max(one, other, key=len)
    around = [m[0] for m in re.finditer(r"[^\W\d_]+", changed) if m.start() < start < m.end()]
    is_inside = bool(around) and (len(around[0]) >= _MIN_TYPO_WORD_LENGTH or other == "male")
    return (
        (is_swap or is_one_letter)
        and is_inside
        and ((written_part + word_part).islower() or word.isupper())
    )


def _common_prefix_length(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, one, other))))


def _is_missing_code(values: pd.Series) -> pd.Series:
    """Flag codes such as -9999 that lie further from the other values than those values' range."""
    codes = [value for value in values.dropna().unique() if _MISSING_CODE.fullmatch(f"{value:g}")]
    suspect = values.isin(codes)
    others = values[~suspect]
    if others.isna().all():  # Among words, only a negative number is out of place.
        return suspect & (values < 0)
    span = others.max() - others.min()
    return suspect & ~values.between(others.min() - span, others.max() + span)


def _as_age(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    band = _AGE_BAND.fullmatch(cell)
    if band and float(band[1]) < float(band[2]):
        return (float(band[1]) + float(band[2])) / 2
    return cell.removesuffix("+")
