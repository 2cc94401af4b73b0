"""Denoising strategies, and the regressors that they select from fMRIPrep's confounds table.

A strategy is one of those in `strategies.toml`, or a user's list of columns. The tables of all
releases from fMRIPrep 1.0 on are read, under today's column names.
"""

import fnmatch
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.errors import InputError, did_you_mean
from bids_app.io.numbers import read_numbers
from bids_app.io.tables import column_key, read_json
from bids_app.signals.denoise import cosine_drifts, fill_first_row

DEFAULT_STRATEGY = "compcor"
_EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")
DISPLACEMENT = "framewise_displacement"
# Before 1.2, columns were in CamelCase.
_EARLY_NAMES = {
    r"([XYZ])": r"trans_\1",
    r"Rot([XYZ])": r"rot_\1",
    r"aCompCor(\d+)": r"a_comp_cor_\1",
    r"NonSteadyStateOutlier(\d+)": r"non_steady_state_outlier\1",
    r"(White|Global|Framewise)(Matter|Signal|Displacement)": r"\1_\2",
}
_COMPONENT = re.compile(r"([acw])_comp_cor_(\d+)")
_OUTLIERS = ("motion_outlier00", "motion_outlier_00", "non_steady_state_outlier00")
_EARLY_COMPONENTS = 6
_MASK_BY_PREFIX = {"a": "combined", "c": "CSF", "w": "WM"}


@dataclass(frozen=True)
class Strategy:
    """Confound columns (`*` is a wildcard), CompCor components for each mask, and cosine drifts."""

    name: str
    columns: tuple[str, ...] = ()
    compcor: dict[str, int] = field(default_factory=dict)
    cosines: bool = False


def choose_strategy(words: Sequence[str]) -> Strategy:
    """A strategy by name, whatever its case and punctuation, or else the listed columns."""
    columns = [column for word in words for column in word.replace(",", " ").split()]
    by_key = {column_key(name): strategy for name, strategy in named_strategies().items()}
    key = column_key("".join(columns) or DEFAULT_STRATEGY)
    if key in by_key:
        return by_key[key]
    unique = tuple(sorted(set(columns)))
    return Strategy(",".join(unique), unique)


@cache
def named_strategies() -> dict[str, Strategy]:
    """Every strategy under each of its names."""
    tables = tomllib.loads(Path(__file__).with_name("strategies.toml").read_text())
    named = {}
    for name, table in tables.items():
        expanded = [
            column + ending for column in table.get("expanded", ()) for ending in _EXPANSIONS
        ]
        columns = (*expanded, *table.get("columns", ()))
        strategy = Strategy(name, columns, table.get("compcor", {}), table.get("cosines", False))
        with_global = replace(strategy, name=f"{name}_gsr", columns=(*columns, "global_signal"))
        for alias in (name, *table.get("aliases", ())):
            named[alias] = strategy
            if "global_signal" not in columns and not alias.endswith("gsr"):
                named[f"{alias}_gsr"] = with_global
    return named


@dataclass(frozen=True)
class Confounds:
    """A confounds table with a row for each volume, and the sidecar that describes CompCor."""

    path: Path
    table: pd.DataFrame
    sidecar: dict[str, Any]

    @classmethod
    def read(cls, path: Path, sidecar: Path | None) -> "Confounds":
        written = read_numbers(path)
        table = written.rename(
            columns=lambda n: n if _current_name(n) in written else _current_name(n)
        )
        if table.columns.has_duplicates:
            name = table.columns[table.columns.duplicated()][0]
            raise InputError(f"{path}: two columns mean '{name}'. Rename or remove one.")
        return cls(path, table, read_json(sidecar) if sidecar else {})

    def non_steady_state_volumes(self) -> int:
        """The number of non-steady-state volumes that fMRIPrep flagged at the start."""
        flagged = (self.table.filter(like="non_steady_state_outlier") > 0).any(axis="columns")
        return int(flagged.cummin().sum())

    def displacement(self) -> np.ndarray:
        """(volumes,) framewise displacement in mm; NaN in the first row, or wherever unknown."""
        return read_displacement(self.path, self.table)

    def regressors(self, strategy: Strategy, rows: slice, repetition_time: float) -> pd.DataFrame:
        """The strategy's columns in `rows`, all finite, without its `spike_regressors`."""
        spikes = self.spike_regressors(strategy)
        chosen = {n: c for n, c in self.columns(strategy.columns).items() if n not in spikes}
        for mask, count in strategy.compcor.items():
            chosen |= self.columns(self._components(mask)[:count])
        if strategy.cosines:
            chosen |= self._cosines(repetition_time)
        regressors = pd.DataFrame(chosen, index=self.table.index)
        regressors = pd.DataFrame(fill_first_row(regressors.to_numpy(float)), columns=list(chosen))
        _require_finite(self.path, regressors[rows])
        return regressors[rows]

    def spike_regressors(self, strategy: Strategy) -> pd.DataFrame:
        """The strategy's spike regressors, as columns that are True at their one volume."""
        return find_spikes(pd.DataFrame(self.columns(strategy.columns), index=self.table.index))

    def columns(self, patterns: Sequence[str]) -> dict[str, pd.Series]:
        """Columns by name, where `*` is a wildcard. A run without outliers has no such columns."""
        matches = (
            fnmatch.filter(self.table.columns, name)
            or ([] if "*" in name and fnmatch.filter(_OUTLIERS, name) else [name])
            for name in (
                pattern if pattern in self.table else _current_name(pattern) for pattern in patterns
            )
        )
        return {name: self._column(name) for name in chain(*matches)}

    def _column(self, name: str) -> pd.Series:
        """A column; its derivative or square is computed if, as before 1.4, it was not written."""
        if name in self.table:
            return self.table[name]
        if name.endswith("_power2"):
            return self._column(name.removesuffix("_power2")) ** 2
        if name.endswith("_derivative1"):
            return self._column(name.removesuffix("_derivative1")).diff()
        others = [strategy for strategy in named_strategies() if strategy.lower() != name]
        hint = did_you_mean(name, [*self.table.columns, *others])
        raise InputError(
            f"{self.path}: has no column '{name}'.{hint} --denoise-strategy takes either columns "
            f"of this file, or just one of {', '.join(named_strategies())}."
        )

    def _components(self, mask: str) -> list[str]:
        """A mask's aCompCor components by variance. Without `combined`, WM and CSF alternate."""
        by_mask: dict[str, list[str]] = {"combined": [], "WM": [], "CSF": []}
        filled = self.table.columns[self.table.notna().any()]
        matches = list(filter(None, map(_COMPONENT.fullmatch, filled)))
        self._require_masks([match[0] for match in matches])
        for match in sorted(matches, key=lambda match: int(match[2])):
            described = self.sidecar.get(match[0])
            sidecar_mask = described.get("Mask") if isinstance(described, dict) else None
            by_mask.setdefault(sidecar_mask or _MASK_BY_PREFIX[match[1]], []).append(match[0])
        alternating = list(filter(None, chain(*zip_longest(by_mask["WM"], by_mask["CSF"]))))
        if components := by_mask[mask] or (alternating if mask == "combined" else []):
            return components
        raise InputError(
            f"{self.path}: has no anatomical CompCor component of the mask '{mask}'. "
            "Choose a --denoise-strategy without them, such as simple or 24P."
        )

    def _require_masks(self, components: list[str]) -> None:
        """Refuse CompCor components whose mask cannot be known without the missing sidecar.

        Before 1.4 there were six, all of the combined mask. Up to 20.1, whose tables end in
        `_regressors`, that mask's came first. From 21.0 on, each mask has its own prefix. Only in
        20.2 are all named `a_comp_cor` with those of CSF first.
        """
        if (
            len(components) > _EARLY_COMPONENTS
            and not self.path.stem.endswith("_regressors")
            and not self.table.filter(regex="^[cw]_comp_cor").shape[1]
            and components[0] not in self.sidecar
        ):
            raise InputError(
                f"{self.path}: only its sidecar, {self.path.stem}.json, tells which a_comp_cor "
                "columns are of which mask, and that is missing or does not list them. Copy it "
                "from fMRIPrep's output, or choose a --denoise-strategy such as simple or 24P."
            )

    def notices(self, strategy: Strategy) -> list[str]:
        """Warnings about columns that are n/a throughout."""
        empty = self.table.columns[self.table.isna().all()]
        notices = []
        if DISPLACEMENT in empty:
            notices.append(f"The confound {DISPLACEMENT} is empty, so head motion is unknown.")
        if strategy.compcor and (unused := list(filter(_COMPONENT.fullmatch, empty))):
            notices.append(f"The confounds {', '.join(unused)} are empty, and were not used.")
        return notices

    def _cosines(self, repetition_time: float) -> dict[str, Any]:
        if written := fnmatch.filter(self.table.columns, "cosine*"):
            return {name: self.table[name] for name in written}
        drifts = cosine_drifts(len(self.table), repetition_time).T
        return {f"computed_cosine{order:02}": drift for order, drift in enumerate(drifts)}


def find_spikes(regressors: pd.DataFrame) -> pd.DataFrame:
    """The spike regressors, which are constant but for one volume, as booleans that mark it."""
    values = regressors.loc[:, regressors.notna().all()]
    deviates = values != values.median()  # A tool may have centred or scaled its regressors.
    return deviates.loc[:, deviates.sum() == 1]


def read_displacement(path: Path, table: pd.DataFrame) -> np.ndarray:
    """(volumes,) framewise displacement in mm, preferring XCP-D's filtered one; NaN if unknown."""
    name = next(
        (name for name in (f"{DISPLACEMENT}_filtered", DISPLACEMENT) if name in table), None
    )
    if name is None or table[name].isna().all():
        return np.full(len(table), np.nan)
    _require_finite(path, table[[name]][1:])
    return table[name].to_numpy()


def _require_finite(path: Path, table: pd.DataFrame) -> None:
    gaps = ~np.isfinite(table.to_numpy(float))
    if gaps.all(axis=0).any() and len(table):
        raise InputError(
            f"{path}: column '{table.columns[gaps.all(axis=0).argmax()]}' is empty throughout, as "
            "when fMRIPrep found no voxel of a tissue. Check its report, and choose a "
            "--denoise-strategy without that column, such as 24P."
        )
    if gaps.any():
        row, column = np.argwhere(gaps)[0]
        raise InputError(
            f"{path}: column '{table.columns[column]}' has no value in row "
            f"{table.index[row] + 1}; only the first row may be n/a. Make the file again."
        )


def _current_name(name: str) -> str:
    for early, current in _EARLY_NAMES.items():
        if match := re.fullmatch(early, name):
            return match.expand(current).lower()
    return name.lower().replace(" ", "_")
