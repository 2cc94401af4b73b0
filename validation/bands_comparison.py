"""Are personal bands more reliable than fixed ones, and do their effects replicate better?

    python -m validation.bands_comparison ABIDE ABIDE_OUTPUT SONG_OUTPUT

The outputs are those of the participant level. Each run's correlation is taken in its personal
bands, between fixed cuts at the cohort's median cut-offs, in the slow bands, and broadband. The
95% intervals come from a jackknife over ABIDE's sites or SONG's people.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from bids_app.features.bands import SLOW
from bids_app.features.bands.feature import why_missing
from bids_app.signals.bands import band_gains, band_pass_gains
from bids_app.signals.connectivity import dct_correlations
from bids_app.signals.run import BANDS
from bids_app.store.stored import find_stored
from validation.design_cohorts import all_people

SCHEMES = {"personal": slice(0, 3), "median cuts": slice(3, 6), "slow": slice(6, 9)}
KEYS = [*BANDS, *(f"{band} at median cuts" for band in BANDS), *(b.name for b in SLOW), "broadband"]
SPLITS = 1000


def fisher_z(run, personal, median):
    """(keys, edges), in the order of `KEYS`. Neither dataset is censored."""
    grid = len(run.kept), run.repetition_time
    gains = [band_gains(*grid, personal), band_gains(*grid, median)]
    gains += [band_pass_gains(*grid, [band[:2] for band in SLOW]), np.ones(grid[0])]
    edges = np.triu_indices(len(run.labels), 1)
    return np.arctanh([matrix[edges] for matrix in dct_correlations(run.series, np.vstack(gains))])


def halves(run):
    middle = len(run.kept) // 2
    parts = slice(middle), slice(middle, 2 * middle)
    return [replace(run, series=run.series[part], kept=run.kept[part]) for part in parts]


def products(pairs):
    """(2, keys) covariance and variance, summed over edges, of (people, 2, keys, edges)."""
    first, second = (pairs - pairs.mean(axis=0)).swapaxes(0, 1)
    summed = [first * second, (first**2 + second**2) / 2]
    return np.array([part.sum(axis=(0, 2), dtype=float) for part in summed])


def replication(maps):
    """As a function of the units that count: the (keys,) correlation between the summed maps of
    two halves of them, averaged over random splits. `maps` is (units, keys, edges)."""
    centred = (maps - maps.mean(axis=2, keepdims=True)).swapaxes(0, 1)
    gram = centred @ centred.mT
    order = np.random.default_rng(0).random((SPLITS, len(maps)))

    def mean_r(units):
        ranks, among = order[:, units].argsort().argsort(), gram[:, units][:, :, units]
        a = (ranks < len(units) // 2).astype(float)
        ab, aa, bb = ((x @ among * y).sum(axis=2) for x, y in ((a, 1 - a), (a, a), (1 - a, 1 - a)))
        return (ab / np.sqrt(aa * bb)).mean(axis=1)

    return mean_r


def report(title, statistic, count):
    """Each key, each scheme's mean over its bands, and the personal bands' advantage."""

    def summary(units):
        values = statistic(units)
        means = {name: values[keys].mean() for name, keys in SCHEMES.items()}
        gains = {f"personal - {name}": means["personal"] - means[name] for name in [*SCHEMES][1:]}
        return dict(zip(KEYS, values, strict=True)) | means | gains

    units = np.arange(count)
    estimate = pd.Series(summary(units))
    left_out = pd.DataFrame([summary(np.delete(units, unit)) for unit in units])
    margin = stats.t.ppf(0.975, count - 1) * left_out.std(ddof=0) * np.sqrt(count - 1)
    table = pd.DataFrame({"estimate": estimate, "from": estimate - margin, "to": estimate + margin})
    print(f"\n{title}\n{table.round(4)}", flush=True)


def median_cutoffs(runs):
    low, median, high = np.percentile([run.cutoffs_hz() for run in runs], [5, 50, 95], axis=0)
    print(f"\n{len(runs)} runs, cut at {median.round(3)} Hz ({low.round(3)} to {high.round(3)})")
    return tuple(median)


def partial_effect(design, column, values):
    """At one site: the (keys, edges) x'y and y'y, with the other columns regressed out of both."""
    others = np.column_stack([np.ones(len(design)), design.drop(columns=column)])
    residuals = (np.eye(len(design)) - others @ np.linalg.pinv(others)).astype(np.float32)
    y = np.tensordot(residuals, values, 1)
    return np.tensordot(design[column].to_numpy(np.float32), y, 1), np.square(y).sum(axis=0)


def compare_abide(dataset, output):
    """Of the people who have all the slow bands. Both halves of a run get its cut-offs."""
    table = pd.read_csv(dataset / "participants.tsv", sep="\t", index_col="participant_id")
    people = all_people(dataset).assign(sex=lambda people: people["sex"] == "M")
    people["autism"] = (table["diagnosis"] == "autism").rename(lambda x: x.removeprefix("sub-"))
    stored = {run.participant: run for run in find_stored(output)}
    runs = {label: stored[label].run() for label in people.index}
    people = people[
        [not any(why_missing(b, r, stored[x].record.knees) for b in SLOW) for x, r in runs.items()]
    ]
    median = median_cutoffs([stored[label] for label in people.index])
    sums, effects = [], {"autism": [], "age": []}
    for _, site in people.groupby("site"):
        cuts = {label: (stored[label].cutoffs_hz(), median) for label in site.index}
        sums.append(
            products(np.array([[fisher_z(h, *cuts[x]) for h in halves(runs[x])] for x in cuts]))
        )
        values = np.array([fisher_z(runs[label], *cuts[label]) for label in cuts])
        for column, by_site in effects.items():
            by_site.append(partial_effect(site.drop(columns="site").astype(float), column, values))
    sites, sums = len(sums), np.array(sums)
    report(f"ICC of halves, {sites} sites", lambda units: np.divide(*sums[units].sum(0)), sites)
    for column, by_site in effects.items():
        slopes, squares = np.swapaxes(by_site, 0, 1)
        report(f"Map of {column}", replication(slopes / np.sqrt(squares.sum(axis=0))), sites)


def compare_song(output):
    """Each run has cut-offs of its own."""
    stored, by_person = find_stored(output), {}
    median = median_cutoffs([run for run in stored if run.record.entities["task"] == "rest"])
    for run in stored:
        by_task = by_person.setdefault(run.participant, {"rest": [], "face": [], "scene": []})
        by_task[run.record.entities["task"]].append(fisher_z(run.run(), run.cutoffs_hz(), median))
    people = [runs for runs in by_person.values() if len(runs["rest"]) == 2]
    rest = np.array([runs["rest"] for runs in people])
    title = f"ICC of resting runs, {len(rest)} people"
    report(title, lambda units: np.divide(*products(rest[units])), len(rest))
    people = [runs for runs in people if runs["face"]]
    changes = np.array([runs["face"][0] - np.mean(runs["rest"], axis=0) for runs in people])
    title = f"Map of the go/no-go task against rest, {len(changes)} people"
    report(title, replication(changes / changes.std(axis=0)), len(changes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("abide", "abide_output", "song_output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    compare_song(args.song_output)
    compare_abide(args.abide, args.abide_output)
