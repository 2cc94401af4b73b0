"""A composite score: the first factor of several scales, and its split at the median."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import FactorAnalysis

from bids_app.errors import InputError
from bids_app.inputs.api import phenotypes_from_frame
from bids_app.inputs.people.phenotypes import Phenotypes
from bids_app.inputs.people.study import disambiguate_columns, join_tables
from bids_app.inputs.people.table import (
    ID_COLUMNS,
    label_key,
    read_ids,
    read_people_table,
    strip_sub_prefix,
)
from bids_app.io.atomic import write_json
from bids_app.io.tables import SUMMARY_ROWS, column_key, find_column, write_table
from bids_app.options import as_paths
from bids_app.tools.options import CompositeOptions

logger = logging.getLogger(__name__)


FEWEST_SCALES, MOST_SCALES = 3, 200
_PEOPLE_FOR_A_SCALE = 3
_WEAK_LOADING = 0.3


@dataclass(frozen=True)
class Composite:
    """Each person's score in SDs, and `high` or `low` about the median; each scale's loading.

    Someone who has fewer than half of the scales gets NaN.
    """

    scores: pd.Series
    levels: pd.Series
    loadings: pd.Series


def composite(scales: pd.DataFrame) -> Composite:
    """Combine several scales into one score, their first factor.

    Parameters
    ----------
    scales : DataFrame of shape (people, scales)
        The score rises with the first column. NaN is missing, and a code such as -999 is refused.
        A column `participant_id` becomes the index.

    Returns
    -------
    Composite
        `scores` in SDs and `levels` by person, and `loadings` by scale.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> values = rng.standard_normal((400, 1)) * [2, 1, -1] + rng.standard_normal((400, 3))
    >>> result = composite(pd.DataFrame(values, columns=["motor", "urgency", "planning"]))
    >>> result.loadings.round(1).tolist(), result.scores.shape, sorted(set(result.levels))
    ([0.9, 0.7, -0.7], (400,), ['high', 'low'])
    """
    table = pd.DataFrame(scales)
    if ids := find_column(table, ID_COLUMNS, "scales"):
        table = table.set_index(ids)
    people = phenotypes_from_frame(table, "scales")
    numbers = pd.DataFrame({name: people.numbers(name).to_numpy() for name in people.cells})
    return _combine_scales(numbers.set_axis(table.index).set_axis(table.columns, axis="columns"))


def write_composite(options: CompositeOptions) -> pd.Series:
    """Write the score, its level and the tables' columns. Return the loadings by column."""
    tables, name, out = as_paths(options.tables), options.name, Path(options.out)
    _check_output_is_free(tables, out, options.overwrite)
    phenotypes, level = _read_tables(tables), f"{name}_level"
    for taken in ("participant_id", *phenotypes.cells):
        if column_key(taken) in (column_key(name), column_key(level)):
            raise InputError(f"The tables have a column '{taken}' already. Give another --name.")
    words = (word.strip() for listed in options.columns for word in listed.split(","))
    names = dict.fromkeys(phenotypes.column(word) for word in words if word)
    scales = pd.DataFrame({column: phenotypes.numbers(column) for column in names})
    result = _combine_scales(scales)
    loadings, scores, median = result.loadings, result.scores, result.scores.median()
    if scores.isna().any():
        logger.warning(
            "%d people have fewer than half of the scales and get no score, such as sub-%s.",
            *(scores.isna().sum(), scores.isna().idxmax()),
        )
    if weak := list(loadings.index[loadings.abs() < _WEAK_LOADING]):
        logger.warning("These hardly belong to the factor: %s.", ", ".join(weak))

    table = pd.DataFrame(
        {"participant_id": "sub-" + scores.index, name: scores, level: result.levels}
    )
    notes = {
        name: {
            "Description": "The first factor of the scales under Loadings, in SDs of these people.",
            "Loadings": loadings.round(4).to_dict(),
            "VarianceExplained": round(float(loadings.pow(2).mean()), 4),
            "PeopleFitted": len(scales.dropna()),
        },
        level: {
            "Description": f"{name}, split at its median of {median:.4g}.",
            "Levels": {"low": "At or below the median", "high": "Above the median"},
        },
    }
    write_json(out.with_suffix(".json"), notes | {c: n for c, n in phenotypes.notes.items() if n})
    write_table(out, table.join(phenotypes.cells))
    return loadings


def _combine_scales(scales: pd.DataFrame) -> Composite:
    """From (people, scales) numbers."""
    _require_factor(scales)
    loadings, factor_scores = _first_factor(scales.to_numpy())
    scores = pd.Series(factor_scores, scales.index)
    levels = pd.Series(np.where(scores > scores.median(), "high", "low"), scales.index)
    return Composite(scores, levels.where(scores.notna()), pd.Series(loadings, scales.columns))


def _first_factor(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(scales,) loadings, and (people,) scores of mean 0 and SD 1.

    The factor is fitted by maximum likelihood to the complete rows of (people, scales), and the
    first scale loads upward.

    Scores are Thurstone's regression scores. With loadings l, unique variances u and standardised
    values z, that is sum(l z / u) / (1 + sum(l^2 / u)) over the scales that a person has.
    Someone who has fewer than half of them gets NaN.
    """
    known = np.isfinite(values)
    complete = known.all(axis=1)
    standard = (values - values[complete].mean(axis=0)) / values[complete].std(axis=0)
    fit = _fit(standard[complete])
    loadings = fit.components_[0] * (1 if fit.components_[0, 0] >= 0 else -1)
    weights = loadings / fit.noise_variance_
    scores = np.nan_to_num(standard) @ weights / (1 + known @ (loadings * weights))
    scores[known.mean(axis=1) < 0.5] = np.nan
    return loadings, (scores - np.nanmean(scores)) / np.nanstd(scores)


def _fit(standard: np.ndarray) -> FactorAnalysis:
    """The likelihood depends on the people only through their covariance. So each step works on
    a few rows that have that covariance, and the tolerance shrinks with the number of rows."""
    people, scales = standard.shape
    variances, axes = np.linalg.eigh(standard.T @ standard / people)
    half = np.sqrt(scales * variances.clip(0))[:, None] * axes.T
    tolerance = 1e-4 * 2 * scales / people
    analysis = FactorAnalysis(1, svd_method="lapack", tol=tolerance, max_iter=20_000)
    return analysis.fit(np.vstack([half, -half]))


def _check_output_is_free(tables: Sequence[Path], out: Path, overwrite: bool) -> None:
    if out.suffix != ".tsv":
        raise InputError(f"--out {out}: give a name that ends in .tsv.")
    if out.resolve().with_suffix("") in (table.resolve().with_suffix("") for table in tables):
        raise InputError(f"--out {out} would replace a table or its sidecar. Give another name.")
    for path in (out, out.with_suffix(".json")):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Add --overwrite, or give another --out.")


def _read_tables(paths: Sequence[Path]) -> Phenotypes:
    """Everyone in any table, under the id that the first of their tables gives them."""
    labels: set[str] = set()
    for path in paths:
        ids = read_ids(path, labels)
        known = {*map(label_key, labels)}
        written = (strip_sub_prefix(cell) for cell in ids if column_key(cell) not in SUMMARY_ROWS)
        labels.update(label for label in written if label_key(label) not in known)
    tables = [read_people_table(path, labels) for path in paths]
    return join_tables(disambiguate_columns([], tables), ())


def _require_factor(scales: pd.DataFrame) -> None:
    """Refuse scales from which none can be fitted."""
    names = list(scales)
    if not FEWEST_SCALES <= len(names) <= MOST_SCALES:
        raise InputError(
            f"--columns names {len(names)} different columns, and a factor takes {FEWEST_SCALES} "
            f"to {MOST_SCALES}. For a single scale, give its column to --target."
        )
    complete, needed = scales.dropna(), _PEOPLE_FOR_A_SCALE * len(names)
    if len(complete) < needed:
        raise InputError(
            f"{len(complete)} people have all {len(names)} scales, and the factor needs {needed}. "
            f"Check that the tables' ids agree, or leave out '{scales.count().idxmin()}', which "
            "the fewest have."
        )
    for name in names:
        if complete[name].nunique() < 2:
            raise InputError(f"The column '{name}' never varies. Leave it out.")
    if np.linalg.eigvalsh(np.corrcoef(complete.to_numpy().T))[0] < 1e-8:
        raise InputError(
            "One of --columns follows from the others, as a total does from its subscales, and "
            "would be taken for the factor. Leave it out."
        )
