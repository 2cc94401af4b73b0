"""How often betas differ between groups that differ only in scan length or censoring.

    python -m validation.trials_null OUTPUT_DIR

The noise is that of real resting runs, from a participant level's output. Every person gets the
same kind of planted task, and is fitted whole, cut to half, and with a quarter censored.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from bids_app import find_stored, trial_betas
from bids_app.features.trials.betas import ESTIMATORS
from bids_app.features.trials.responses import trial_responses

VOLUMES, PARCELS, GROUP_SIZE, ANALYSES = 176, 40, 50, 200
FLAWS = ("none", "half the length", "a quarter censored")


def one_person(noise, rng, estimator, baseline):
    """By flaw, a condition's betas and Fisher's z of its beta-series correlation."""
    onsets = np.cumsum(rng.uniform(4, 8, 55))
    types = rng.permutation(np.resize(["a", "b"], len(onsets)))
    events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": types})
    responses, _ = trial_responses(onsets, np.ones(len(onsets)), 2.0 * np.arange(VOLUMES), "spm")
    amplitudes = 3 + 2 * rng.standard_normal((len(onsets), PARCELS))
    amplitudes[:, ::2] += 2 * rng.standard_normal((len(onsets), 1))
    series = baseline + noise / noise.std(axis=0) + responses @ amplitudes
    kept = np.ones(VOLUMES, bool)
    while kept.mean() > 0.75:
        kept[(start := rng.integers(VOLUMES)) : start + rng.integers(1, 6)] = False
    fits = (
        trial_betas(series, 2, events, estimator=estimator),
        trial_betas(series[: VOLUMES // 2], 2, events, estimator=estimator),
        trial_betas(series, 2, events, kept=kept, estimator=estimator),
    )
    pairs = np.triu_indices(PARCELS, 1)
    return [(fit.conditions["a"], np.arctanh(fit.correlation["a"][pairs])) for fit in fits]


def false_alarms(whole, flawed, rng):
    """The share of analyses with any q < 0.05, and the mean shift in SDs between people."""
    alarms = 0
    for _ in range(ANALYSES):
        first, second = rng.permutation(len(whole))[: 2 * GROUP_SIZE].reshape(2, -1)
        p = stats.ttest_ind(whole[first], flawed[second]).pvalue
        alarms += stats.false_discovery_control(p).min() < 0.05
    return alarms / ANALYSES, ((flawed - whole).mean(axis=0) / whole.std(axis=0)).mean()


def main(output_dir):
    runs = [
        run.series()[:VOLUMES, :: len(run.coverage()) // PARCELS][:, :PARCELS]
        for run in find_stored(Path(output_dir))
        if run.record.repetition_time == 2 and run.record.volumes >= VOLUMES
    ]
    runs = [series for series in runs if np.isfinite(series).all()]
    print(f"{len(runs)} people; {ANALYSES} analyses of {GROUP_SIZE} against {GROUP_SIZE}")
    for estimator, baseline in [*((name, 100) for name in ESTIMATORS), ("lss", 0)]:
        rng = np.random.default_rng(0)
        people = [one_person(series, rng, estimator, baseline) for series in runs]
        for part, measure in enumerate(("beta", "betacorrelation")):
            values = np.array([[fit[part] for fit in person] for person in people])
            for column, flaw in enumerate(FLAWS):
                share, shift = false_alarms(values[:, 0], values[:, column], rng)
                units = "percent" if baseline else "no baseline"
                print(f"{estimator}, {units}, {measure}, {flaw}: {share:.1%}, shift {shift:+.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
