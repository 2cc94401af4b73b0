"""Summaries of one outcome's distribution in a group, which disclose no individual value."""

import numpy as np
from scipy.special import betainc

from bids_app.stats.sandwich import demean_by_cluster

# The sample sizes needed for the mean and quartiles, and for the tails and density.
MIN_N_SHOWN, MIN_N_FOR_DENSITY = 5, 20
QUARTILES, TAILS = {"q25": 0.25, "median": 0.5, "q75": 0.75}, {"q05": 0.05, "q95": 0.95}
# The density at even steps from `q05` to `q95`.
DENSITIES = tuple(f"density{step:02}" for step in range(1, 22))


def partial_residuals(
    values: np.ndarray, kept: np.ndarray, covariates: np.ndarray, persons: np.ndarray | None
) -> np.ndarray:
    """(rows,) `values` less the covariates' part in a fit of all columns.

    `kept` and `covariates` are (rows, columns). With (rows,) codes of `persons`, each person's
    mean is replaced by everyone's. NaN stays NaN.
    """
    known, result = np.isfinite(values), values.astype(float)
    table = np.column_stack([values, kept, covariates])[known]
    codes = np.zeros(len(values)) if persons is None else persons
    centred = demean_by_cluster(table, np.unique(codes[known], return_inverse=True)[1])
    columns = centred[:, 1:] / np.maximum(table[:, 1:].std(axis=0), 1e-12)
    slopes, first = np.linalg.lstsq(columns, centred[:, 0], rcond=1e-9)[0], kept.shape[1]
    result[known] = table[:, 0].mean() + centred[:, 0] - columns[:, first:] @ slopes[first:]
    return result


def summarise(values: np.ndarray, people: int) -> dict[str, float]:
    """Mean, quantiles and density of (rows,) `values`; NaN where there are too few `people`."""
    summary = dict.fromkeys(("mean", *QUARTILES, *TAILS, *DENSITIES), np.nan)
    if people < MIN_N_SHOWN:
        return summary
    ordered = np.sort(values)
    shares = QUARTILES | (TAILS if people >= MIN_N_FOR_DENSITY else {})
    summary |= {name: _harrell_davis_quantile(ordered, share) for name, share in shares.items()}
    summary["mean"] = values.mean()
    if people >= MIN_N_FOR_DENSITY and summary["q95"] > summary["q05"]:
        steps = np.linspace(summary["q05"], summary["q95"], len(DENSITIES))
        # Scott's rule, with the SD of a normal distribution that has these tails.
        width = np.ptp(steps) / 3.29 * len(values) ** -0.2
        kernels = np.exp(-0.5 * ((steps[:, None] - values) / width) ** 2)
        summary |= zip(DENSITIES, kernels.mean(axis=1) / (width * np.sqrt(2 * np.pi)), strict=True)
    return summary


def _harrell_davis_quantile(ordered: np.ndarray, share: float) -> float:
    """Harrell and Davis's (1982) quantile: a weighted mean of all n sorted values.

    The i-th has the mass of Beta((n + 1) share, (n + 1)(1 - share)) from (i - 1) / n to i / n.
    """
    count = len(ordered)
    masses = betainc((count + 1) * share, (count + 1) * (1 - share), np.linspace(0, 1, count + 1))
    return float(np.diff(masses) @ ordered)
