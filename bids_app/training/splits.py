"""Splitting people into folds, with no person or family on both sides."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from bids_app.errors import InputError

_STRATA = 4


@dataclass(frozen=True)
class People:
    """A row for each person, indexed by label.

    Attributes
    ----------
    table : DataFrame
        `target` is 0 or 1 if `binary`, and else any number. `family` and `site` are text or NaN.
    covariates : DataFrame
        Numbers, or NaN, for the baseline that never sees the brain. If people were not all
        scanned and processed alike, `site` has a code that those who were share.
    """

    table: pd.DataFrame
    binary: bool
    covariates: pd.DataFrame

    @classmethod
    def unlabelled(cls, labels: list[str]) -> "People":
        table = pd.DataFrame({"target": 0.0, "family": None, "site": None}, index=labels)
        return cls(table, False, table[[]])

    @property
    def relatives(self) -> np.ndarray:
        """(people,) numbers, which the members of a family share."""
        return _groups(self.table[["family"]])

    @property
    def sites(self) -> np.ndarray | None:
        """(people,) codes within which the target is compared, or None if there is one site."""
        return self.covariates["site"].to_numpy() if "site" in self.covariates else None

    def fewest(self) -> int:
        """The people at the smaller level, or in one half of a continuous target."""
        targets = self.table["target"]
        return int(min(targets.sum(), (1 - targets).sum())) if self.binary else len(targets) // 2

    def only(self, labels: pd.Index) -> "People":
        return People(self.table.loc[labels], self.binary, self.covariates.loc[labels])


def assign_folds(people: People, count: int, seed: int, whole_sites: bool = False) -> pd.Series:
    """Each person's fold, from 0. Folds have like targets as far as families and sites allow."""
    table = people.table
    groups = _groups(table[["family", "site"] if whole_sites else ["family"]])
    if (group_count := groups.max() + 1) < count:
        units = "sites that share no family" if whole_sites else "people or families"
        raise InputError(
            f"{count} folds need as many {units}, and there are {group_count}. Lower --folds."
        )
    strata = table["target"].to_numpy()
    if not people.binary:
        bins = min(_STRATA, len(table) // count)
        strata = (table["target"].rank(method="first").to_numpy() - 1) * bins // len(table)
    if np.unique(strata, return_counts=True)[1].min() < count:
        raise InputError(f"{count} folds need as many people of each level. Lower --folds.")
    if group_count == len(table):
        splits = StratifiedKFold(count, shuffle=True, random_state=seed).split(table, strata)
    else:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        splits = splitter.split(table, strata, groups)
    folds = pd.Series(0, table.index)
    for number, members in enumerate(members for _, members in splits if len(members)):
        folds.iloc[members] = number
    return folds


def hold_out(people: People, share: float, seed: int) -> pd.Index:
    """About `share` of the people, for validation, with both levels of a binary target."""
    targets = people.table["target"]
    count = min(round(1 / share), people.relatives.max() + 1)
    if people.binary:
        count = min(count, people.fewest())
    if count >= 2:
        folds = assign_folds(people, count, seed)
        for fold in folds.unique():
            sides = targets.groupby(folds == fold).nunique()
            if len(sides) == 2 and (not people.binary or sides.min() == 2):
                return folds.index[folds == fold]
    raise InputError(
        f"{len(targets)} people are too few to train on: the training and the validation part "
        "each need a family of their own, and people of both levels. Add people, or use more folds."
    )


def _groups(columns: pd.DataFrame) -> np.ndarray:
    """A number for each row, shared by rows that any chain of equal values links."""
    rows = np.arange(len(columns))
    firsts = [
        np.where(codes < 0, rows, pd.Series(rows).groupby(codes).transform("first"))
        for codes in (pd.factorize(columns[name])[0] for name in columns)
    ]
    ends = np.tile(rows, len(firsts)), np.concatenate(firsts)
    links = coo_array((np.ones(len(ends[0])), ends), shape=(len(rows),) * 2)
    return connected_components(links, directed=False)[1]
