"""Measure the knees on a real time-series dataset and in simulations, for docs/validation.md."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.families.mbbn.published.bands import FIRST_KNEE_HZ, published_knees
from bids_app.inputs.confounds import Confounds, choose_strategy
from bids_app.io.numbers import read_numbers
from bids_app.io.tables import read_json
from bids_app.signals.denoise import cosine_drifts, denoise
from bids_app.signals.knees import choose_cutoffs, fit_spectrum
from validation.spectra import as_run, bent, breathing, butterworth, censor, ideal, simulate

COHORT = (0.055, 0.11)
LONG_RUN = 176
# (TR in seconds, volumes)
SCANS = ((0.7, 900), (1.0, 300), (2.0, 150), (2.0, 300), (3.0, 120))
# Name -> (power by frequency and both knees, white floor, whether it has a second knee).
SPECTRA = {
    "Lorentzian": (lambda f, f1, f2: bent(f, f1, f2, 0), 0, False),
    "with a floor": (lambda f, f1, f2: bent(f, f1, f2, 0), 0.1, False),
    "with floor and breathing": (lambda f, f1, f2: bent(f, f1, f2, 0) + breathing(f), 0.1, False),
    "steeper by 1.5 at f2": (lambda f, f1, f2: bent(f, f1, f2, -1.5), 0.02, True),
    "flatter by 1.2 at f2": (lambda f, f1, f2: bent(f, f1, f2, 1.2), 0.02, True),
}
# Name -> (networks, whether denoised, share of volumes censored).
TREATMENTS = {
    "independent parcels": (0, False, 0),
    "denoised": (0, True, 0),
    "denoised, 20% censored": (0, True, 0.2),
    "correlated parcels, denoised": (7, True, 0),
}
FILTERS = {
    "Butterworth, order 2, 0.01-0.08 Hz": lambda x, tr: butterworth(x, tr, (0.01, 0.08)),
    "Butterworth, order 5, 0.01-0.1 Hz": lambda x, tr: butterworth(x, tr, (0.01, 0.1), 5),
    "ideal, 0.01-0.1 Hz": lambda x, tr: ideal(x, tr, (0.01, 0.1)),
}


def read_runs(dataset, atlas):
    for path in sorted(dataset.glob(f"sub-*/**/*-{atlas}_stat-mean_timeseries.tsv")):
        series = read_numbers(path).to_numpy()
        seconds = read_json(path.with_suffix(".json"))["RepetitionTime"]
        yield series[:, np.ptp(series, axis=0) > 0], seconds


def describe(series, repetition_time):
    fit = fit_spectrum(as_run(series, repetition_time))
    cutoffs_hz = choose_cutoffs(fit.knees, COHORT)
    limits = [fit.knees.lowest, *cutoffs_hz, fit.knees.highest]
    return vars(fit.knees) | {
        "lorentzian_r2": fit.lorentzian_r2,
        "spline_r2": fit.spline_r2,
        "lower_cut": cutoffs_hz[0],
        "upper_cut": cutoffs_hz[1],
        "fewest_bins": np.histogram(fit.frequencies, limits)[0].min(),
        "low_passed": fit.knees.highest < 0.5 / repetition_time,
    }


def measure_real(runs):
    def table(change):
        return pd.DataFrame([describe(change(x, tr), tr) for x, tr in runs]).astype(float)

    whole = table(lambda x, tr: x)
    print(whole.describe(percentiles=[0.05, 0.5, 0.95]).T.to_string(float_format="%.3f"), "\n")

    knees = ["first", "second"]
    for scale in (1e-3, 100):
        scaled = table(lambda x, tr, scale=scale: scale * x)[knees]
        moved = (scaled / whole[knees] - 1).abs().max().max()
        changed = (scaled.isna() != whole[knees].isna()).sum().sum()
        print(f"Scaled by {scale:g}: knees move by {moved:.1e} at most; {changed} come or go.")

    early, late = table(lambda x, tr: x[: len(x) // 2]), table(lambda x, tr: x[len(x) // 2 :])
    long = np.array([len(series) >= LONG_RUN for series, _ in runs])
    for name, chosen in ((f"{LONG_RUN} volumes or more", long), ("fewer volumes", ~long)):
        pairs = pd.concat([early["first"][chosen], late["first"][chosen]], axis=1)
        print(
            f"Halves, {name}: Spearman {pairs.corr('spearman').iloc[0, 1]:.3f} in the "
            f"{len(pairs.dropna())} of {len(pairs)} runs with f1 in both; "
            f"{pairs.fillna(COHORT[0]).corr('spearman').iloc[0, 1]:.3f} with gaps filled."
        )
    print(f"Halves taken for low-passed: {(early['low_passed'] + late['low_passed']).sum():.0f}.")

    papers = np.array([published_knees(series[20:], tr)[0] for series, tr in runs])
    bound = np.isclose(papers[:, None], FIRST_KNEE_HZ, rtol=0.01).any(axis=1).mean()
    print(f"The paper's recipe puts f1 on a bound in {bound:.0%}.\n")

    print("| filter | found | upper edge, Hz (5-95%) | highest cut, Hz | with f1 | with f2 |")
    for name, band_pass in FILTERS.items():
        filtered = table(band_pass)
        low, middle, high = filtered["highest"].quantile([0.05, 0.5, 0.95])
        print(
            f"| {name} | {filtered['low_passed'].mean():.1%} | {middle:.3f} ({low:.3f}-{high:.3f}) "
            f"| {filtered['upper_cut'].max():.3f} | {filtered['first'].notna().mean():.0%} "
            f"| {filtered['second'].notna().mean():.0%} |"
        )


def read_regressors(path):
    """(volumes, 29): the default strategy's motion terms and components, without the cosines."""
    strategy = replace(choose_strategy([]), cosines=False)
    confounds = Confounds.read(path, path.with_suffix(".json"))
    return confounds.regressors(strategy, slice(None), 1.0).to_numpy()


def simulate_errors(rng, spectrum, treatment, scan, confounds):
    """One run's relative errors in f1 and f2 (infinite if not reported), and any false filter."""
    (power, floor, _), (networks, denoised, censored), (tr, volumes) = spectrum, treatment, scan
    first, second = rng.uniform(0.025, 0.055), rng.uniform(0.09, 0.12)
    series = simulate(rng, lambda f: power(f, first, second), volumes, tr, 200, floor, networks)
    kept, regressors = censor(rng, volumes, censored), np.empty((volumes, 0))
    if denoised:  # A confounds file shorter than the run is mirrored.
        nuisance = np.pad(confounds, ((0, volumes), (0, 0)), "reflect")[:volumes]
        regressors = np.hstack([nuisance, cosine_drifts(volumes, tr)])
    knees = fit_spectrum(as_run(denoise(series, regressors, kept), tr, kept), regressors).knees
    errors = np.abs(np.array([knees.first or np.inf, knees.second or np.inf]) / [first, second] - 1)
    return *errors, knees.highest < 0.5 / tr


def measure_simulated(confounds, repeats):
    rng, alarms = np.random.default_rng(2025), []
    print("\n| spectrum | series |", " | ".join(f"{tr:g} s x {n}" for tr, n in SCANS), "|")
    for name, spectrum in SPECTRA.items():
        for label, treatment in TREATMENTS.items():
            cells = []
            for scan in SCANS:
                first, second, alarm = np.transpose(
                    [
                        simulate_errors(
                            rng, spectrum, treatment, scan, confounds[n % len(confounds)]
                        )
                        for n in range(repeats)
                    ]
                )
                alarms.extend(alarm)
                other = np.median(second) if spectrum[2] else np.isfinite(second).mean()
                cell = f"{100 * np.median(first):.0f} / {100 * other:.0f}"
                cells.append(cell.replace("inf", "-"))
            print(f"| {name} | {label} | {' | '.join(cells)} |", flush=True)
    print(f"\nTaken for low-passed: {sum(alarms):.0f} of {len(alarms)}.")


def main():
    parser = argparse.ArgumentParser(prog="python -m validation.knee_accuracy", description=__doc__)
    parser.add_argument("dataset", type=Path, nargs="?", help="a dataset of parcel time series")
    parser.add_argument("--atlas", default="CC200", help="which of its atlases (default: CC200)")
    parser.add_argument(
        "--confounds", type=Path, nargs="+", help="fMRIPrep confounds files, for the simulations"
    )
    parser.add_argument("--repeats", type=int, default=60, help="simulated runs in each cell")
    args = parser.parse_args()
    if not args.dataset and not args.confounds:
        parser.error("give a dataset, --confounds, or both")
    if args.dataset:
        runs = list(read_runs(args.dataset, args.atlas))
        if not runs:
            parser.error(f"{args.dataset} has no time series of the atlas {args.atlas}")
        measure_real(runs)
    if args.confounds:
        measure_simulated([read_regressors(path) for path in args.confounds], args.repeats)


if __name__ == "__main__":
    main()
