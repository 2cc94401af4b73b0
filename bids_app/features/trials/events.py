"""A run's trials, from a BIDS events table."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.errors import InputError, did_you_mean
from bids_app.io.limits import refuse_above
from bids_app.io.tables import as_numbers, as_table, find_column, read_table, rows_of_frame
from bids_app.store.pooling import spelling_key

TRIAL_TYPE = "trial_type"
#: The one condition of a table that names none.
ONLY_CONDITION = "trial"
MAX_TRIALS, MAX_CONDITIONS = 3_000, 200
# A scan may be stopped early and a task's events may overlap, but not by this factor.
_FAR_PAST_THE_END = 20
# A table is refused if a larger share of its trials lacks an onset.
_MOST_WITHOUT_ONSET = 0.8
# No screen shows anything for less than this many seconds, so a shorter duration stands for zero.
_SHORTEST_DURATION = 0.004
_LONGEST_REACTION_TIME = 4.0


@dataclass(frozen=True)
class Events:
    """The trials of one run, in the order of their table.

    Attributes
    ----------
    source
        What to name in a message.
    onsets, durations : (trials,)
        Seconds; onsets count from the start of the first volume that the scanner stored. A
        duration is zero only in a condition of impulses.
    types : (trials,) str
        Each trial's condition.
    modulation : (trials,)
        The factor by which each trial's regressor is scaled.
    unnamed, untimed : int
        Rows without a condition, and other rows without an onset. Neither are trials.
    imputed : int
        Trials that were given the median duration of their condition.
    """

    source: object
    onsets: np.ndarray
    durations: np.ndarray
    types: np.ndarray
    modulation: np.ndarray
    unnamed: int = 0
    untimed: int = 0
    imputed: int = 0

    @cached_property
    def conditions(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.types)))

    @cached_property
    def membership(self) -> np.ndarray:
        """(trials, conditions) bool."""
        return self.types[:, None] == np.array(self.conditions, object)

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"onset": self.onsets, "duration": self.durations, TRIAL_TYPE: self.types}
        )

    def require_seconds(self, run_seconds: float) -> None:
        """Refuse times that cannot be seconds of a run of this length."""
        if (latest := np.abs(self.onsets).max()) > _FAR_PAST_THE_END * run_seconds:
            raise InputError(
                f"{self.source}: its onsets reach {latest:,.0f}, and the run lasts "
                f"{run_seconds:,.0f} s. They look like milliseconds or clock times. Give them in "
                "seconds from the start of the first volume."
            )
        total, longest = self.durations.sum(), self.durations.max()
        if max(total / _FAR_PAST_THE_END, longest / 2) > run_seconds:
            raise InputError(
                f"{self.source}: its durations reach {longest:,.0f} and add up to {total:,.0f}, "
                f"and the run lasts {run_seconds:,.0f} s. They look like milliseconds. Give "
                "them in seconds."
            )


def read_events(path: Path, trial_column: str = TRIAL_TYPE) -> Events:
    return _events_of(read_table(path, ["onset"]), trial_column, path)


def load_events(events: pd.DataFrame | str | Path, trial_column: str) -> Events:
    """From a path, or from a table, whose cells are read as those of a file are."""
    if not isinstance(events, pd.DataFrame):
        return read_events(Path(events), trial_column)
    return _events_of(as_table("events", rows_of_frame(events)), trial_column, "events")


def _events_of(table: pd.DataFrame, trial_column: str, source: object) -> Events:
    """From a table of text whose index holds the line numbers."""

    def column(name: str, remedy: str = "BIDS requires it, in seconds.") -> pd.Series:
        if (spelling := find_column(table, name, source)) is None:
            raise InputError(
                f"{source}: has no column '{name}'.{did_you_mean(name, table)} {remedy}"
            )
        return table[spelling]

    if trial_column == TRIAL_TYPE and not find_column(table, TRIAL_TYPE, source):
        named = pd.Series(ONLY_CONDITION, index=table.index)
    else:
        named = column(trial_column, "Give --trial-column the column of conditions.").dropna()
    if named.empty:
        raise InputError(
            f"{source}: no row has a value under '{trial_column}', so there is no trial. Fill in "
            "the table, choose another --trial-column, or leave this task out with --task-id."
        )
    onsets = _onsets(column("onset")[named.index], source)
    # An accent may be one character or two, and looks the same.
    types = named.groupby(named.str.normalize("NFC")).transform("first")[onsets.index]
    refuse_above(MAX_TRIALS, len(types), "trials", source)
    if types.nunique() > MAX_CONDITIONS:
        raise InputError(
            f"{source}: '{trial_column}' names {types.nunique():,} conditions, and the limit is "
            f"{MAX_CONDITIONS}. Give --trial-column a column that groups the trials."
        )
    _refuse_two_spellings(source, types)

    durations, imputed = _durations(column("duration")[types.index], types, source)
    modulation = pd.Series(1.0, types.index)
    if (name := find_column(table, "modulation", source)) and name != types.name:
        modulation = _modulation(table[name][types.index], types, source)
    return Events(
        source,
        onsets.to_numpy(),
        durations.to_numpy(),
        types.to_numpy(object),
        modulation.to_numpy(),
        unnamed=len(table) - len(named),
        untimed=len(named) - len(types),
        imputed=imputed,
    )


def _onsets(cells: pd.Series, source: object) -> pd.Series:
    """Without those of n/a, which BIDS allows. A table that has hardly any others is faulty."""
    onsets = as_numbers(cells)
    _refuse_cells(source, cells, cells.notna() & ~np.isfinite(onsets), "seconds, or n/a")
    if cells.isna().mean() > _MOST_WITHOUT_ONSET:
        _refuse_cells(source, cells, cells.isna(), "every trial's start in seconds")
    return onsets.dropna()


def _durations(cells: pd.Series, types: pd.Series, source: object) -> tuple[pd.Series, int]:
    """Each trial's duration, and how many were imputed.

    Among trials that last, as in a column of reaction times, zero means missing, as n/a does. Both
    become the median of their condition. A condition without any duration consists of impulses.
    A few long blocks among impulses could be either, and are refused.
    """
    durations = as_numbers(cells)
    wrong = cells.notna() & ~(np.isfinite(durations) & (durations >= 0))
    _refuse_cells(source, cells, wrong, "seconds of zero or more, or n/a")
    known = durations.where(durations >= _SHORTEST_DURATION)
    medians = known.groupby(types).transform("median")
    is_mostly_zero = (known.isna() & durations.notna()).groupby(types).transform("mean") > 0.5
    is_block = (
        is_mostly_zero & (known > _LONGEST_REACTION_TIME) & (medians > _LONGEST_REACTION_TIME)
    )
    _refuse_cells(
        source, cells, is_block, "0 like most of its condition, or else another condition"
    )
    filled = known.fillna(medians)
    return filled.fillna(0), int(filled.count() - known.count())


def _modulation(cells: pd.Series, types: pd.Series, source: object) -> pd.Series:
    """nilearn's `modulation`. It may be n/a in a condition that is not modulated.

    A column without any number describes the stimuli, as with tones, and scales nothing.
    """
    heights = as_numbers(cells)
    if heights.notna().any():
        is_modulated = (heights.fillna(1) != 1).groupby(types).transform("any")
        wrong = ~np.isfinite(heights) & (cells.notna() | is_modulated)
        _refuse_cells(
            source, cells, wrong, "the factor that scales each trial, or 0 for no response"
        )
    return heights.fillna(1)


def _refuse_two_spellings(source: object, types: pd.Series) -> None:
    """`Go` beside `go` may be a slip or another condition."""
    first: dict[str, str] = {}
    for line, name in types.drop_duplicates().items():
        if (earlier := first.setdefault(spelling_key(name), name)) != name:
            raise InputError(
                f"{source}: line {line} has the condition '{name}', and an earlier one has "
                f"'{earlier}'. Spell them alike if they are one, and else further apart."
            )


def _refuse_cells(source: object, cells: pd.Series, wrong: pd.Series, expected: str) -> None:
    if wrong.any():
        line = wrong.idxmax()
        value = "NaN or n/a" if pd.isna(cells[line]) else f"'{cells[line]}'"
        raise InputError(
            f"{source}: the {cells.name} on line {line} is {value}, and {wrong.sum()} of "
            f"{len(wrong)} trials have none that can be used. Give {expected}."
        )
