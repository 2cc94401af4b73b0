"""Real series, cut or with a planted signal, and random studies of each design drawn from them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from bids_app.group.options import Inclusion
from bids_app.store.outputs import write_series
from tests.builders import func_stem, write_json
from validation.null_cohorts import LARGE_SITE, read_people

# Pairs of columns that get a shared signal, with this share of their amplitude at each frequency.
PLANTED_PAIRS, PLANTED_SIZE = ((10, 60), (40, 90), (70, 100)), 0.8
# That also weakens their other edges, by unlike amounts in each band. So does `apart`, where each
# column gets a signal of its own: beside it, `broad` changes only the planted pairs.
PLANTED_HZ = dict.fromkeys(("broad", "apart", "weak"), (0, np.inf)) | {"narrow": (0.06, 0.1)}
WEAK_SIZE = 0.6
# A variant is a part of the run, and then perhaps a planted signal.
LARGE_SITE_VARIANTS = (
    "whole",
    "wholebroad",
    "wholeapart",
    "wholenarrow",
    "first",
    "second",
    "secondbroad",
    "wholeweak",
)
RETEST_VARIANTS = ("whole", "wholebroad", "first")
_MOST_AT_LARGE_SITE, _MOST_AT_OTHERS = 120, 25


def abide_people(dataset: Path) -> pd.DataFrame:
    people = read_people(dataset).sample(frac=1, random_state=0)
    most = np.where(people["site"] == LARGE_SITE, _MOST_AT_LARGE_SITE, _MOST_AT_OTHERS)
    return people[people.groupby("site").cumcount() < most]


def all_people(dataset: Path) -> pd.DataFrame:
    """Everyone, at every site, whom the group level's limit on motion keeps."""
    people = pd.read_csv(dataset / "participants.tsv", sep="\t", index_col="participant_id")
    people = people[people["mean_fd"] <= Inclusion().max_mean_fd]
    return people.rename(lambda name: name.removeprefix("sub-"))[["age", "sex", "site", "mean_fd"]]


def retest_people(dataset: Path) -> pd.DataFrame:
    """Those with two resting runs."""
    runs = dataset.rglob("*task-rest_run-[12]_*timeseries.tsv")
    counts = pd.Series([path.parts[-3].removeprefix("sub-") for path in runs]).value_counts()
    return pd.DataFrame(index=sorted(counts.index[counts == 2]))


def write_abide(dataset: Path, folder: Path) -> None:
    for number, (label, site) in enumerate(abide_people(dataset)["site"].items()):
        (path,) = (dataset / f"sub-{label}").rglob("*_timeseries.tsv")
        for variant in LARGE_SITE_VARIANTS[: None if site == LARGE_SITE else 2]:
            _write_variant(path, folder, label + variant, variant, number)


def write_retest(dataset: Path, folder: Path) -> None:
    for number, label in enumerate(retest_people(dataset).index):
        for run in "12":
            (path,) = dataset.rglob(f"sub-{label}_task-rest_run-{run}_*timeseries.tsv")
            for variant in RETEST_VARIANTS:
                _write_variant(path, folder, f"{label}run{run}{variant}", variant, number)


def _write_variant(path, folder, label, variant, seed):
    table = pd.read_csv(path, sep="\t")
    seconds = json.loads(path.with_suffix(".json").read_text())["RepetitionTime"]
    series, rng = table.to_numpy(copy=True), np.random.default_rng(seed)
    half = len(series) // 2
    if not variant.startswith("whole"):
        series = series[:half] if variant.startswith("first") else series[half : 2 * half]
    size = WEAK_SIZE if variant.endswith("weak") else PLANTED_SIZE
    frequencies = np.fft.rfftfreq(len(series), seconds)
    for low, high in (hz for name, hz in PLANTED_HZ.items() if variant.endswith(name)):
        for pair in map(list, PLANTED_PAIRS):
            amplitudes = np.abs(np.fft.rfft(series[:, pair], axis=0))
            turns = rng.random((len(frequencies), 2 if variant.endswith("apart") else 1))
            inside = (low < frequencies) & (frequencies <= high)
            shared = amplitudes * np.exp(2j * np.pi * turns) * inside[:, None]
            series[:, pair] += size * np.fft.irfft(shared, len(series), axis=0)
    ending = path.name[path.name.index("_atlas-") :].removesuffix(".tsv")
    stem = func_stem(folder, f"sub-{label}_task-rest{ending}")
    write_series(Path(f"{stem}.tsv"), series, list(table.columns))
    write_json(Path(f"{stem}.json"), {"RepetitionTime": seconds})


@dataclass(frozen=True)
class Study:
    """`draw` gives a row for each scan: its `source`, its `id`, perhaps a `session`, variables.

    `scans` are the variants of some of ABIDE, those of SONG, or all of ABIDE as it is.
    """

    draw: Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame]
    flags: dict = field(default_factory=dict)
    scans: Literal["variants", "retest", "all"] = "variants"


def _groups(people, rng, count, levels=("control", "case")):
    table = people[people["site"] == LARGE_SITE].sample(count, random_state=rng)
    return table.assign(id=table.index, tested=np.resize(levels, count))


def _with_variant(table, who, variant, otherwise="whole"):
    return table.assign(source=table.index + np.where(who, variant, otherwise))


def groups(variant, otherwise="whole", levels=("control", "case")):
    def draw(people, rng):
        table = _groups(people, rng, 90, levels)
        return _with_variant(table, table["tested"] == "case", variant, otherwise)

    return draw


def older_cases(variant):
    def draw(people, rng):
        table = _groups(people, rng, 120)
        is_older = table["age"] > table["age"].median()
        return _with_variant(table, (table["tested"] == "case") & is_older, variant)

    return draw


def siblings(variant="second", column="family_id", families=40):
    def draw(people, rng):
        table = _groups(people, rng, families).assign(**{column: lambda t: t.index})
        first = _with_variant(table, True, "first").assign(id=table.index + "a")
        second = _with_variant(table, table["tested"] == "case", variant, "second")
        return pd.concat([first, second])

    return draw


def visits(variant):
    """Halves of a run as two sessions. A fifth of the second ones are missing."""

    def draw(people, rng):
        table = _groups(people, rng, 60)
        second = _with_variant(table, table["tested"] == "case", variant, "second")
        first = _with_variant(table, True, "first").assign(session="1")
        return pd.concat([first, second.assign(session="2").sample(frac=0.8, random_state=rng)])

    return draw


def retest(variant):
    """Two runs in random order. The variant is made of the one that comes second."""

    def draw(people, rng):
        labels = people.index
        swapped = rng.random(len(labels)) < 0.5
        sessions = {
            "1": labels + np.where(swapped, "run2", "run1") + "whole",
            "2": labels + np.where(swapped, "run1", "run2") + variant,
        }
        parts = [people.assign(id=labels, session=s, source=own) for s, own in sessions.items()]
        return pd.concat(parts)

    return draw


def unbalanced_sites(variant):
    """Up to 25 people at each of seven sites, of whom 15% to 85% are cases."""

    def draw(people, rng):
        table = people.sample(frac=1, random_state=rng).groupby("site").head(_MOST_AT_OTHERS)
        sites = table["site"].factorize()[0]
        is_case = rng.random(len(table)) < np.linspace(0.15, 0.85, sites.max() + 1)[sites]
        table = table.assign(id=table.index, tested=np.where(is_case, "case", "control"))
        return _with_variant(table, is_case, variant)

    return draw


def drawn_from(column, slope, count):
    """Labels that depend on one column and on chance, and so not on the brain given that column.

    With z the normal score of its rank, a case has the probability expit(slope * z). Without a
    slope, the label is a score that correlates 0.5 with z.
    """

    def draw(people, rng):
        table = people.sample(min(count, len(people)), random_state=rng)
        z = ndtri((table[column].rank().to_numpy() - 0.5) / len(table))
        if slope is None:
            tested = 0.5 * z + np.sqrt(0.75) * rng.standard_normal(len(table))
        else:
            tested = np.where(rng.random(len(table)) < expit(slope * z), "case", "control")
        return table.assign(id=table.index, source=table.index, tested=tested)

    return draw


def small_sites(size):
    """So many people from each real site that has them, and a random half of all as cases."""

    def draw(people, rng):
        enough = people[people.groupby("site")["site"].transform("size") >= size]
        table = enough.groupby("site").sample(size, random_state=rng)
        tested = rng.permutation(np.resize(["control", "case"], len(table)))
        return table.assign(id=table.index, source=table.index, tested=tested)

    return draw


def changing_site(people, rng):
    """Two sites of 30. One has 24 of the 30 cases, and the planted signal at its second visits."""
    table = _groups(people, rng, 60)
    is_changed = table.groupby("tested").cumcount() < np.where(table["tested"] == "case", 24, 6)
    table["site"] = np.where(is_changed, "changed", "unchanged")
    second = _with_variant(table, is_changed, "secondbroad", "second").assign(session="2")
    return pd.concat([_with_variant(table, True, "first").assign(session="1"), second])


def crossover(people, rng):
    """Of 40 people, 32 get the drug second. Every second visit has the planted signal."""
    table = _groups(people, rng, 40)
    orders = np.where(np.arange(40)[:, None] < 32, ["placebo", "drug"], ["drug", "placebo"])
    first = _with_variant(table, True, "first").assign(session="1", tested=orders[:, 0])
    second = _with_variant(table, True, "secondbroad").assign(session="2", tested=orders[:, 1])
    return pd.concat([first, second])


def weak_effect(people, rng):
    """12 against 12 at one site. The cases have the weak planted signal."""
    table = _groups(people, rng, 24)
    return _with_variant(table, table["tested"] == "case", "wholeweak")


_TESTED, _CROSSED = {"contrast": "tested"}, {"contrast": "tested:age"}
_WITHIN, _COMBAT = {"within": "session"}, {"contrast": "tested", "harmonise": "combat"}
STUDIES = {
    "interaction": Study(older_cases("whole"), _CROSSED),
    "siblings": Study(siblings(), _TESTED),
    "retest": Study(retest("whole"), _WITHIN, "retest"),
    "combat": Study(unbalanced_sites("whole"), _COMBAT),
    "bands": Study(groups("wholebroad", "wholeapart"), _TESTED),
    "group-by-time": Study(visits("second"), _WITHIN | _TESTED),
    "three-groups": Study(groups("whole", levels=("control", "case", "other")), _TESTED),
    "siblings-few": Study(siblings(families=12), _TESTED),
    "siblings-unnamed": Study(siblings(column="household"), _TESTED),
    "interaction-half": Study(older_cases("first"), _CROSSED),
    "retest-half": Study(retest("first"), _WITHIN, "retest"),
    "interaction-planted": Study(older_cases("wholebroad"), _CROSSED),
    "siblings-planted": Study(siblings("secondbroad"), _TESTED),
    "retest-planted": Study(retest("wholebroad"), _WITHIN, "retest"),
    "combat-planted": Study(unbalanced_sites("wholebroad"), _COMBAT),
    "bands-planted": Study(groups("wholenarrow"), _TESTED),
    "group-by-time-planted": Study(visits("secondbroad"), _WITHIN | _TESTED),
    "weak-planted": Study(weak_effect, _TESTED),
    "changing-site": Study(changing_site, _WITHIN | _TESTED),
    "crossover": Study(crossover, _WITHIN | _TESTED | {"reference": "placebo"}),
    **{f"combat-{size}": Study(small_sites(size), _COMBAT, "all") for size in (2, 3, 6, 10)},
    **{
        f"{name}-{slope or 'score'}-{count}": Study(
            drawn_from(column, slope, count), _TESTED, "all"
        )
        for name, column in (("motion", "mean_fd"), ("age", "age"))
        for count in (60, 370, 740)
        for slope in (1, 2.5, None)
    },
}
