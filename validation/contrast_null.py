"""Contrasts of a made-up task in real resting series, where the conditions do not differ.

    python -m validation.contrast_null groups ABIDE ATLAS FOLDER [--cells mixed half]
    python -m validation.contrast_null runs OUTPUT_DIR

`groups` counts the analyses that find a difference of beta-series correlation, in the copies and
the FOLDER of `group_null`. `runs` gives that difference's bias, and the share of t values with
p < 0.05, in the resting runs of any participant level.
"""

import argparse
import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, stats

from bids_app import find_stored
from bids_app.features.trials.betas import GlmInput, fit_betas
from bids_app.features.trials.description import DIFFERENCE
from bids_app.features.trials.events import Events
from bids_app.features.trials.responses import trial_responses
from bids_app.group.options import GroupOptions
from bids_app.group.workflow import plan_analysis
from bids_app.inputs.people.study import load_phenotypes
from bids_app.io.tables import write_table
from bids_app.signals.denoise import DRIFT_PERIOD_SECONDS, cosine_drifts
from bids_app.store.stored import StoredRun
from validation.design_cohorts import drawn_from
from validation.design_null import prepared
from validation.group_null import INCLUSION, fit_tests
from validation.null_cohorts import PLANTED_PAIRS, read_people, write_variants

PEOPLE, SCHEDULES, KEY = 120, 3, "contrast"
# The SD of the planted response's height, in SDs of the series.
PLANTED_SIZE = 4


@dataclass(frozen=True)
class Task:
    """Trials of the conditions a, b and c, about `gap` s apart. Those of a come `together`.

    `heights` are the mean responses, which differ by parcel. Where `planted`, the parcels of each
    of `PLANTED_PAIRS` share a response that varies between the trials of a.
    """

    counts: tuple[int, int, int] = (10, 90, 0)
    sides: tuple[str, str] = ("a", "b")
    gap: float = 2.8
    together: int = 1
    durations: tuple[float, float, float] = (1, 1, 1)
    heights: tuple[float, float, float] = (0, 0, 0)
    planted: bool = False

    def fit(self, series, kept, seconds, rng):
        codes = np.repeat(range(3), self.counts)
        bunches = np.where(
            codes == 0, np.arange(len(codes)) // self.together, np.arange(len(codes))
        )
        codes = codes[np.argsort(rng.random(len(codes))[bunches], kind="stable")]
        onsets = 4 + self.gap * (np.arange(len(codes)) + rng.uniform(0, 0.25, len(codes)))
        names = np.array([*"abc"], object)[codes]
        events = Events("", onsets, np.take(self.durations, codes), names, np.ones(len(codes)))
        times, parcels = seconds * np.arange(len(series)), series.shape[1]
        if any(self.heights) or self.planted:
            heights = np.outer(np.take(self.heights, codes), np.cos(np.arange(parcels)))
            for pair in PLANTED_PAIRS if self.planted else ():
                heights[:, pair] += ((codes == 0) * rng.normal(0, PLANTED_SIZE, len(codes)))[
                    :, None
                ]
            # The true response comes later than the model's.
            responses = trial_responses(onsets + 1, events.durations, times, "spm")[0]
            series = series + series[kept].std(axis=0) * (responses @ heights)
        drifts = cosine_drifts(len(series), seconds, DRIFT_PERIOD_SECONDS)
        scan = GlmInput(times, kept, series[kept].astype(float), drifts[kept])
        return fit_betas(scan, events, "lss", "spm", [self.sides])


MIXED, CLOSE = Task(), Task(gap=1.5, together=5)
SUMS = (
    Task((10, 20, 70), ("a+b", "b+c"), heights=(5, -2, 1)),
    Task((10, 20, 70), ("a+b", "c"), heights=(5, -2, 1)),
)
# The task and the variant of the controls, then of the cases.
CELLS = {
    "mixed": ((MIXED, "whole"),) * 2,
    "motion": ((MIXED, "whole"),) * 2,
    "half": ((MIXED, "whole"), (MIXED, "half")),
    "censored": ((MIXED, "whole"), (MIXED, "scattered")),
    "counts": ((Task((50, 50, 0)), "whole"), (MIXED, "whole")),
    "close": ((CLOSE, "whole"),) * 2,
    "sums": tuple((task, "whole") for task in SUMS),
    "durations": ((Task((25, 25, 0), gap=5.6, durations=(4, 1, 1)), "whole"),) * 2,
    "planted": ((MIXED, "whole"), (Task(planted=True), "whole")),
}


@cache
def read_run(record_path):
    stored = StoredRun.read(record_path)
    return stored.run(), stored.coverage()


@cache
def with_task(record_path, task, schedule):
    """The stored run, with the difference as its only measure. It is NaN if trials are too few."""
    stored, (run, coverage) = StoredRun.read(record_path), read_run(record_path)
    rng = np.random.default_rng([schedule, *stored.participant.encode()])
    (contrast,) = task.fit(run.series, run.kept, run.repetition_time, rng).contrasts.values()
    matrix = contrast.correlation_difference
    if matrix is None:
        matrix = np.where(np.eye(len(coverage)), 0, np.nan)

    class InMemory(StoredRun):
        def values_by_key(self, name, keys):
            return {KEY: matrix}

        def coverage(self):
            return coverage

    measures = (replace(DIFFERENCE, keys=(KEY,)),)
    return InMemory(record_path, replace(stored.record, measures=measures))


def count_cell(name, args):
    """Each person gets one of their `SCHEDULES`. Labels are random, or follow real motion."""

    def write(source, series):
        write_variants(source, args.atlas, series)

    dataset, inputs, by_label = prepared(args.abide, args.atlas, args.folder, write)
    people, rng, counts = read_people(args.abide), np.random.default_rng(args.seed), Counter()
    options = GroupOptions(
        dataset.root, args.folder, contrast="tested", permutations=0, **INCLUSION
    )
    names, table_path = inputs.parcels.names, args.folder / f"drawn-contrast-{name}.tsv"
    planted = {(names[first], names[second]) for first, second in PLANTED_PAIRS}
    for _ in range(args.analyses):
        table = drawn_from("mean_fd", 2.5 * (name == "motion"), PEOPLE)(people, rng)
        runs = []
        for label, group in table["tested"].items():
            task, variant = CELLS[name][group == "case"]
            path = by_label[label + variant].record_path
            runs.append(with_task(path, task, int(rng.integers(SCHEDULES))))
        labels = [run.participant for run in runs]
        table = table[[*people, "tested"]].assign(participant_id=[f"sub-{x}" for x in labels])
        write_table(table_path, table)
        phenotypes = load_phenotypes(dataset, labels, table_path)
        drawn = replace(inputs, runs=runs, phenotypes=phenotypes, seen=frozenset())
        tables = fit_tests(plan_analysis(drawn, options), options, args.folder).tables
        for kind in ("top_edges", "parcels", "networks"):
            for level, rows in getattr(tables, kind).groupby("level"):
                found = rows[rows["q"] < options.alpha]
                counts[f"{level or 'zero'} {kind}"] += not found.empty
                if kind == "top_edges" and name == "planted":
                    pairs = set(zip(found["source"], found["target"], strict=True))
                    counts[f"{level or 'zero'} planted pairs"] += len(pairs & planted)
    print(f"{name}, of {args.analyses}: {dict(sorted(counts.items()))}", flush=True)
    if name != "mixed":
        with_task.cache_clear()


def groups(args):
    logging.disable(logging.WARNING)
    for name in args.cells:
        count_cell(name, args)


def runs(args):
    """On every eighth parcel, with as many schedules for each run as make about 1,200 fits."""
    stored = [run for run in find_stored(args.output_dir) if run.task == "rest"]
    stored = [run.run() for run in stored if run.record.minutes >= 5][: args.most]
    rng, scans = np.random.default_rng(0), []
    for run in stored:
        series = run.series[:, ::8]
        scans += [(series[:, np.isfinite(series[0])], run.kept, run.repetition_time)]
    print(f"{len(scans)} runs")
    scans *= max(1200 // len(scans), 1)
    for name, task in {"mixed": MIXED, "close": CLOSE}.items():
        rows = []
        for scan in scans * 2:
            fit = task.fit(*scan, rng)
            a, b = (fit.correlation[key][np.triu_indices(scan[0].shape[1], 1)] for key in "ab")
            raw, ours = np.arctanh(a) - np.arctanh(b), fit.contrasts["a-b"].correlation_difference
            ours = ours[np.triu_indices(len(ours), 1)]
            rows.append([raw, raw - a / (2 * 9) + b / (2 * 89), ours])
        means = np.array([np.nanmean(row, axis=1) for row in rows])
        sd = np.sqrt(np.mean([np.nanmean(np.square(row[2])) for row in rows]))
        d, error = means.mean(axis=0) / sd, stats.sem(means[:, 2]) / sd
        print(f"{name}: bias in SDs, as it is, by n - 1 and by df: {d.round(3)} +- {error:.3f}")

    events = Task((24, 24, 0), gap=6)
    blocks = Task((5, 5, 0), gap=29, durations=(20, 20, 20))
    cases = [("rapid", MIXED, ""), ("events", events, ""), ("blocks", blocks, "")]
    cases += [("events", events, "censored"), ("events", events, "low-passed")]
    for name, task, flaw in cases:
        t = []
        for series, kept, seconds in scans[::2]:
            if flaw == "censored":
                kept = kept & (rng.random(len(kept)) > 0.25)
            if flaw == "low-passed":
                sections = signal.butter(2, 0.08, fs=1 / seconds, output="sos")
                series = signal.sosfiltfilt(sections, series, axis=0)
            t += [task.fit(series, kept, seconds, rng).contrasts["a-b"].t]
        t = pd.Series(np.concatenate(t)).dropna()
        print(f"t, {name} {flaw}: {(t.abs() > 1.97).mean():.1%} at p < 0.05, SD {t.std():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    of_groups, of_runs = commands.add_parser("groups"), commands.add_parser("runs")
    of_groups.add_argument("abide", type=Path)
    of_groups.add_argument("atlas")
    of_groups.add_argument("folder", type=Path)
    of_groups.add_argument("--cells", nargs="*", choices=CELLS, default=list(CELLS))
    of_groups.add_argument("--analyses", type=int, default=100)
    of_groups.add_argument("--seed", type=int, default=0)
    of_groups.set_defaults(main=groups)
    of_runs.add_argument("output_dir", type=Path)
    of_runs.add_argument("--most", type=int, default=400)
    of_runs.set_defaults(main=runs)
    arguments = parser.parse_args()
    arguments.main(arguments)
