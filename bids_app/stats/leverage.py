"""Fewer degrees of freedom for designs with high leverage: a tiny group, or an outlying score.

An estimate is a weighted sum of people's values, sum_i c_i y_i. Its t follows Student's
distribution only if the values are normal or the weight is spread over many people. The measure
of that is the kurtosis of the weights,

    K = n sum c^4 / (sum c^2)^2,

which is 1 for equal groups, 3 for a normal score, and 19 for 3 people against 60.
"""

import numpy as np

# Up to this K, the test is that of least squares.
ORDINARY_KURTOSIS = 5.0
# The excess kurtosis of the values that the correction assumes, and that from which they count as
# heavy-tailed. In ABIDE, correlations have up to 0.6, and products of two estimates up to 2.8.
_ASSUMED_KURTOSIS, _HEAVY_TAILS = 3.0, 0.8
_MIN_EXCESS_WITH_HEAVY_TAILS = 0.5


def effective_df(df: np.ndarray | int, excess: np.ndarray, n: np.ndarray | int) -> np.ndarray:
    """The df of the t distribution with the statistic's kurtosis, given the weights' `excess`.

    Values of excess kurtosis k add k (K - 3) / n to that of the statistic, and Student's t has
    about 6 / df. So 1 / effective = 1 / df + k (K - 3) / 6n.
    """
    return df / (1 + df * _ASSUMED_KURTOSIS * excess / (6 * np.maximum(n, 1)))


def excess_kurtosis(influence: np.ndarray, n: np.ndarray | int, heavy_tails: bool) -> np.ndarray:
    """K - 3 for each column of (people, ...) weights c, or 0 where no correction is needed.

    Values with `heavy_tails` are also skewed, so that even 10 against 50 needs a correction. For
    them the weights' squared skewness counts if it is the larger.
    """
    squares = influence**2
    total = np.maximum(squares.sum(axis=0), 1e-100)
    kurtosis = n * (squares**2).sum(axis=0) / total**2
    if not heavy_tails:
        return np.where(kurtosis > ORDINARY_KURTOSIS, kurtosis - 3, 0)
    excess = np.maximum(kurtosis - 3, n * (squares * influence).sum(axis=0) ** 2 / total**3)
    return np.where(excess > _MIN_EXCESS_WITH_HEAVY_TAILS, excess, 0)


def max_partial_leverage(influence: np.ndarray) -> np.ndarray:
    """max c^2 / sum c^2 for each column of weights, or 0 where no correction is needed."""
    share = (influence**2).max(axis=0) / (influence**2).sum(axis=0)
    return np.where(excess_kurtosis(influence, len(influence), heavy_tails=False) > 0, share, 0)


def has_heavy_tails(second: np.ndarray, fourth: np.ndarray, n: np.ndarray) -> bool:
    """Whether the residuals' mean excess kurtosis is three standard errors above the limit.

    Each array is (outcomes,): the sums of the residuals' `second` and `fourth` powers, over `n`
    people. A normal sample's expected kurtosis is 3 (n - 1) / (n + 1).
    """
    varying = second > 0
    if not varying.any():
        return False
    n = n[varying]
    excess = n * fourth[varying] / second[varying] ** 2 - 3 * (n - 1) / (n + 1)
    return bool(excess.mean() > _HEAVY_TAILS + 3 * np.sqrt(24 / n.sum()))
