"""Real series made poorer in one way each, and cohorts that differ in nothing else."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

from bids_app.atlases.catalogue import load_atlas, resolve_atlas
from bids_app.store.outputs import write_series
from tests.builders import func_stem, write_json

LARGE_SITE = "NYU"
SITES = (LARGE_SITE, "UM_1", "USM", "PITT", "YALE", "UM_2", "LEUVEN_2")
CENSORED, BLOCK, MISSING_PARCELS = 0.35, 10, 20
# Pairs of columns that get a shared signal of 0.06 to 0.1 Hz, with this share of their SD.
PLANTED_PAIRS, PLANTED_SIZE = ((10, 150), (40, 90), (70, 120)), 0.25
# The copies of each person at the large site. The first four are also made of the other sites.
VARIANTS = ("whole", "half", "scattered", "blocks", "uncovered", "slow")
PLANTED_VARIANTS = ("halfplanted", "scatteredplanted")


def write_variants(dataset: Path, atlas: str, folder: Path, people=None, only=None) -> None:
    """A time-series dataset with `sub-<label><variant>` for these people and variants."""
    people = read_people(dataset) if people is None else people
    lowest = np.argsort(load_atlas(resolve_atlas(atlas)).parcels.coordinates[:, 2])
    for number, (label, site) in enumerate(people["site"].items()):
        (path,) = (dataset / f"sub-{label}").rglob("*_timeseries.tsv")
        table = pd.read_csv(path, sep="\t")
        seconds = json.loads(path.with_suffix(".json").read_text())["RepetitionTime"]
        for variant in VARIANTS + PLANTED_VARIANTS if site == LARGE_SITE else VARIANTS[:4]:
            if only and variant not in only:
                continue
            rng, series = np.random.default_rng(number), table.to_numpy(copy=True)
            if variant in PLANTED_VARIANTS:
                _plant(series, seconds, rng)
            series = _degrade(series, variant.removesuffix("planted"), lowest, rng)
            stem = func_stem(folder, path.name.replace(label, label + variant).removesuffix(".tsv"))
            write_series(Path(f"{stem}.tsv"), series, list(table.columns))
            repetition_time = 2 * seconds if variant == "slow" else seconds
            write_json(Path(f"{stem}.json"), {"RepetitionTime": repetition_time})


def read_people(dataset: Path) -> pd.DataFrame:
    """Those whom the group level's limit on motion would keep, by label."""
    people = pd.read_csv(dataset / "participants.tsv", sep="\t", index_col="participant_id")
    people = people[people["site"].isin(SITES) & (people["mean_fd"] <= 0.5)]
    return people.rename(lambda name: name.removeprefix("sub-"))[["age", "sex", "site", "mean_fd"]]


def _plant(series, seconds, rng):
    sections = signal.butter(4, (0.06, 0.1), "bandpass", fs=1 / seconds, output="sos")
    for pair in map(list, PLANTED_PAIRS):
        shared = signal.sosfilt(sections, rng.standard_normal(2 * len(series)))[len(series) :]
        series[:, pair] += PLANTED_SIZE * np.outer(shared / shared.std(), series[:, pair].std(0))


def _degrade(series, variant, lowest, rng):
    volumes = len(series)
    if variant == "half":
        return series[: volumes // 2]
    if variant == "slow":
        return series[::2]
    if variant == "uncovered":
        series[:, lowest[:MISSING_PARCELS]] = np.nan
    if variant == "scattered":
        series[1 + rng.permutation(volumes - 2)[: round(CENSORED * volumes)]] = np.nan
    while variant == "blocks" and np.isnan(series[:, 0]).mean() < CENSORED:
        start = rng.integers(1, volumes - BLOCK)
        series[start : start + BLOCK] = np.nan
    return series


@dataclass(frozen=True)
class Groups:
    """Random cases and controls. `odds` is how often a case, and no control, gets the variant."""

    cases: int
    controls: int
    variant: str = "whole"
    odds: float = 1.0

    def draw(self, people, rng):
        count = self.cases + self.controls
        at_site = people[people["site"] == LARGE_SITE]
        table = (at_site if count <= len(at_site) else people).sample(count, random_state=rng)
        is_case = np.arange(count) < self.cases
        variants = np.where(is_case == (rng.random(count) < self.odds), self.variant, "whole")
        return table.assign(tested=np.where(is_case, "case", "control"), variant=variants)


@dataclass(frozen=True)
class OutlyingScore:
    """A score of 0 to 14 in 60 people, of whom `outliers` have 99."""

    outliers: int

    def draw(self, people, rng):
        table = Groups(30, 30).draw(people, rng)
        scores = np.where(np.arange(60) < self.outliers, 99, rng.integers(15, size=60))
        return table.assign(tested=scores)


@dataclass(frozen=True)
class PartedSites:
    """30 cases at one site and 30 controls at another, and `across` controls at the first."""

    across: int

    def draw(self, people, rng):
        sizes = zip(SITES, (30 + self.across, 30), strict=False)
        parts = [people[people["site"] == site].sample(n, random_state=rng) for site, n in sizes]
        tested = np.where(np.arange(60 + self.across) < 30, "case", "control")
        return pd.concat(parts).assign(tested=tested, variant="whole")


CELLS = {
    "alike": Groups(60, 60),
    "half": Groups(60, 60, "half"),
    "half-400": Groups(200, 200, "half"),
    "scattered": Groups(60, 60, "scattered"),
    "scattered-400": Groups(200, 200, "scattered"),
    "blocks": Groups(60, 60, "blocks"),
    "blocks-400": Groups(200, 200, "blocks"),
    "uncovered": Groups(60, 60, "uncovered"),
    "tr": Groups(60, 60, "slow", odds=0.8),
    "tr-decides": Groups(60, 60, "slow"),
    "3-60": Groups(3, 60),
    "10-50": Groups(10, 50),
    "5-5": Groups(5, 5),
    "outlier": OutlyingScore(1),
    "outliers-3": OutlyingScore(3),
    "sites": PartedSites(1),
    "sites-4": PartedSites(4),
    "half-planted": Groups(60, 60, "halfplanted"),
    "scattered-planted": Groups(60, 60, "scatteredplanted"),
}
