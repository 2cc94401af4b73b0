"""Cluster-robust standard errors, for rows that are not independent: relatives, repeated visits.

An estimate is sum_g c_g' y_g over the clusters g. Its variance is estimated as

    sum_g (c_g' A_g e_g)^2,   A_g = (I - H_gg)^(-1/2),

with the residuals e and the hat matrix H. This is Bell and McCaffrey's (2002) bias-reduced
sandwich estimator, CR2, with their Satterthwaite degrees of freedom. For pairs it gives the paired
t-test.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Sandwich:
    """The parts of CR2 that depend only on the design, computed for complete data.

    Attributes
    ----------
    members : (clusters, rows) indicators
    adjustment : (rows, rows), with the A_g as its blocks
    df : (tested,) Satterthwaite's degrees of freedom
    effective_n_clusters : (tested,) (sum_g |c_g|^2)^2 / sum_g |c_g|^4
    """

    members: sparse.csr_array
    adjustment: sparse.csr_array
    df: np.ndarray
    effective_n_clusters: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, basis: np.ndarray, influence: np.ndarray) -> "Sandwich":
        """From a (rows, k) orthonormal `basis` of the design, and the (rows, tested) weights c."""
        members, adjustment = membership(codes), _cr2_adjustment(codes, basis)
        df = []
        for adjusted in (adjustment @ influence).T:
            # For independent errors, the clusters' terms have the covariance V = diag(d) - U U',
            # and df = tr(V)^2 / tr(V^2).
            d, u = members @ adjusted**2, members @ (adjusted[:, None] * basis)
            u_squared = (u**2).sum(axis=1)
            trace_of_square = d @ d - 2 * d @ u_squared + ((u.T @ u) ** 2).sum()
            df.append((d - u_squared).sum() ** 2 / max(trace_of_square, np.finfo(float).tiny))
        return cls(members, adjustment, np.array(df), _effective_n_clusters(members, influence))

    def residual_weights(self, column: int, influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights A c of the residuals, in the shape of `influence`, and the estimate's df.

        `influence` is (rows, outcomes or 1), and 0 where an outcome is missing. If that leaves G
        effective clusters, the variance is scaled in proportion to G / (G - 1), and df + 1 to G.
        """
        g, complete = _effective_n_clusters(self.members, influence), self.effective_n_clusters
        g = np.where(g >= 2 - _TOLERANCE, g, np.nan)
        inflation = g / (g - 1) * (complete[column] - 1) / complete[column]
        df = (self.df[column] + 1) * g / complete[column] - 1
        return self.adjustment @ influence * np.sqrt(inflation), np.where(df > 0.5, df, np.nan)


def _effective_n_clusters(members: sparse.csr_array, influence: np.ndarray) -> np.ndarray:
    shares = members @ influence**2
    return shares.sum(axis=0) ** 2 / np.maximum((shares**2).sum(axis=0), np.finfo(float).tiny)


def _cr2_adjustment(codes: np.ndarray, basis: np.ndarray) -> sparse.csr_array:
    """All A_g, for clusters of one size at a time. A singular one gets its pseudo-inverse root."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)[codes]
    parts = []
    for size in np.unique(sizes):
        rows = order[sizes[order] == size].reshape(-1, size)
        values, vectors = np.linalg.eigh(np.eye(size) - basis[rows] @ basis[rows].mT)
        roots = np.where(values > _TOLERANCE, values, np.inf) ** -0.5
        blocks = vectors * roots[:, None] @ vectors.mT
        parts.append((blocks.ravel(), rows.repeat(size), np.tile(rows, size).ravel()))
    entries, first, second = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((entries, (first, second)), shape=(len(codes),) * 2)


def membership(codes: np.ndarray) -> sparse.csr_array:
    """(clusters, rows) indicators from (rows,) codes that count from 0."""
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


def demean_by_cluster(columns: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The within transformation: (rows, k) columns less the mean of each row's cluster."""
    return columns - (membership(codes) @ columns / np.bincount(codes)[:, None])[codes]


def cluster_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(clusters, outcomes) means of (rows, outcomes) values, ignoring NaN."""
    members = membership(codes)
    counts = members @ np.isfinite(values).astype(float)
    return members @ np.nan_to_num(values) / np.where(counts > 0, counts, np.nan)
