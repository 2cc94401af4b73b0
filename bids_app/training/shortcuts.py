"""Cohorts in which a model could score well and know nothing of the target.

The checks are those of the group level, on the same table: see `store.acquisition`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.signals.signature import find_duplicate_scans
from bids_app.stats.design import MIN_PER_LEVEL, Term, build_design
from bids_app.stats.imbalance import significant_slopes
from bids_app.store import acquisition
from bids_app.store.acquisition import TITLES
from bids_app.store.stored import StoredRun
from bids_app.training.samples import Sample
from bids_app.training.splits import People

# The least share of a continuous target's variance that must lie within sites.
_LEAST_WITHIN = 0.01
# The greatest share of that variance that the amounts of data may explain.
_MOST_FROM_AMOUNTS = 0.8
_MOST_NAMED = 5


def refuse_shared_scans(samples: Sequence[Sample]) -> None:
    """One scan under two ids would be trained on and tested on. One id may have it many times."""
    scans = [s for s in samples if s.origin.signature and s.source.role != "carried"]
    signatures = [str(sample.origin.signature) for sample in scans]
    shared: dict[tuple[str, str], str] = {}
    for first, second in find_duplicate_scans(signatures, signatures):
        labels = scans[first].origin.participant, scans[second].origin.participant
        if labels[0] < labels[1]:
            shared.setdefault(labels, f"{scans[first].name} and {scans[second].name}")
    if shared:
        named = list(shared.values())[:_MOST_NAMED]
        if len(shared) > _MOST_NAMED:
            named.append(f"{len(shared) - _MOST_NAMED} more pairs")
        raise InputError(
            f"The same scan is there under two ids: {'; '.join(named)}. It would count twice, and "
            "could be both trained and tested on. Give each person one id, or write n/a as the "
            "target of one id of each pair."
        )


@dataclass(frozen=True)
class Scanning:
    """How the people of a training job were scanned, with a row for each.

    Attributes
    ----------
    categories
        The site, the input folders, and each setting that groups of people share, as text. A
        column is named as in a sentence.
    amounts
        By their names in `TITLES`, the (people, columns) numbers that describe the rest.
    """

    people: People
    categories: pd.DataFrame
    amounts: dict[str, np.ndarray]

    @classmethod
    def of(cls, people: People, samples: Sequence[Sample], runs: Sequence[StoredRun]) -> "Scanning":
        """The runs of one input have one pass band and denoising, or they were not pooled."""
        labels, by_person = people.table.index, _by_person(runs)
        inputs = defaultdict(set)
        for sample in (sample for sample in samples if sample.source.role == "train"):
            inputs[sample.origin.participant].add(sample.source.name)
        folders = [" ".join(sorted(inputs[label])) for label in labels]
        categories = pd.DataFrame(
            {
                "the site": people.table["site"].fillna("unknown"),
                "the input folder (its pass band, denoising or atlas)": folders,
            }
        )
        amounts = defaultdict(list)
        for setting in acquisition.varying_settings(by_person):
            if setting.levels:
                categories[TITLES[setting.name]] = setting.values
            else:
                amounts[setting.name].append(np.log(setting.values.to_frame()))
        for atlas in dict.fromkeys(run.record.parcels_checksum for run in runs):
            on_atlas = _by_person([run for run in runs if run.record.parcels_checksum == atlas])
            values = acquisition.read_amounts(on_atlas)
            values["coverage"] *= np.nan_to_num(acquisition.voxel_coverage(on_atlas), nan=1)
            for name in values:
                amounts[name].append(pd.DataFrame(values[name], list(on_atlas)))
        joined = {name: pd.concat(parts, axis=1).reindex(labels) for name, parts in amounts.items()}
        return cls(people, categories, {name: t.to_numpy() for name, t in joined.items()})

    @property
    def sites(self) -> pd.Series:
        """A number that people share if they are alike in all `categories`."""
        return _codes(self.categories)

    def imbalances(self) -> pd.DataFrame:
        """By person, each of the `amounts` that differs with the target within `sites`.

        Of several columns, such as parcels, it is the sum of those that do, each with its sign.
        """
        table, sites = self.people.table, self.sites
        target = table["target"].to_numpy(int if self.people.binary else float)
        imbalanced = pd.DataFrame(index=table.index)
        if len(table) <= sites.nunique() + 1 or _decides(sites, self.people):
            return imbalanced
        design = build_design(
            Term("target", target, self.people.binary), [Term("site", sites.to_numpy(), True)]
        )
        for name, values in self.amounts.items():
            values = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
            for columns in (values, values.mean(axis=1, keepdims=True)):
                if (slopes := significant_slopes(design, columns)[0]).any():
                    imbalanced[name] = imbalanced.get(name, 0) + columns @ np.sign(slopes)
        return imbalanced

    def refuse_confounded(self, target: str) -> None:
        """Refuse a target that one of the `categories` decides, or all of them, or the amounts."""
        varying = [name for name in self.categories if self.categories[name].nunique() > 1]
        for names in [*([name] for name in varying), varying]:
            if names and _decides(_codes(self.categories[names]), self.people):
                raise InputError(
                    f"'{target}' cannot be told apart from {' together with '.join(names)}: among "
                    f"the people who share it, '{target}' never or hardly differs. A model would "
                    "score well by knowing how a run was made. Use people who differ in the "
                    "target and were scanned and processed alike."
                )
        imbalances = self.imbalances()
        if len(imbalances.columns) and (share := self._explained(imbalances)) > _MOST_FROM_AMOUNTS:
            causes = " and ".join(TITLES[name] for name in imbalances)
            raise InputError(
                f"'{target}' cannot be told apart from {causes}, which explains {share:.0%} of its "
                "variance among people who were otherwise scanned alike. A model would score well "
                "by knowing how a run was made. Use people whose runs are alike in this, or make "
                "them alike: one length, one grid, and an atlas that everyone's runs cover."
            )

    def _explained(self, imbalances: pd.DataFrame) -> float:
        """R squared of the target on these columns, within sites."""
        both = imbalances.assign(target=self.people.table["target"])
        within = (both - both.groupby(self.sites).transform("mean")).to_numpy()
        columns, target = within[:, :-1], within[:, -1]
        fitted = columns @ np.linalg.lstsq(columns, target)[0]
        return float(fitted @ fitted / (target @ target))


def _by_person(runs: Sequence[StoredRun]) -> acquisition.RunsByPerson:
    people = defaultdict(list)
    for run in runs:
        people[run.participant].append(run)
    return people


def _codes(categories: pd.DataFrame) -> pd.Series:
    return categories.groupby(list(categories)).ngroup()


def _decides(sites: pd.Series, people: People) -> bool:
    targets = people.table["target"]
    by_site = targets.groupby(sites)
    if not people.binary:
        return bool((targets - by_site.transform("mean")).var() < _LEAST_WITHIN * targets.var())
    matched_pairs = np.minimum(by_site.sum(), by_site.size() - by_site.sum()).sum()
    return bool(matched_pairs < min(MIN_PER_LEVEL, people.fewest()))
