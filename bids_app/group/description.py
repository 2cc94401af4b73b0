"""What is known of a cohort besides its matrices, by person and in summary."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from bids_app.group.cohort import Cohort
from bids_app.group.matrices import CohortMatrix
from bids_app.group.screening import MOTION
from bids_app.io.tables import column_key
from bids_app.measures import Measure
from bids_app.signals.run import BANDS
from bids_app.stats.accuracy import rate
from bids_app.stats.clusters import membership
from bids_app.stats.design import MIN_PER_LEVEL
from bids_app.stats.edges import means_by_set, means_over
from bids_app.stats.edgewise import MatrixResult
from bids_app.stats.linear import Outcomes
from bids_app.stats.permutation import familywise_p
from bids_app.store.acquisition import mean_over_runs
from bids_app.store.stored import StoredRun

# MERGED: What is known of a cohort besides its matrices, by person and in summary.

CUTS = ("cut1_hz", "cut2_hz")
SPECTRAL = ("knee1_hz", "knee2_hz", *CUTS, *(f"exponent_{band}" for band in BANDS))
_FEWEST_FOR_QUARTILES = 5


def read_facts(cohort: Cohort) -> pd.DataFrame:
    """A row per person with the mean of their runs; NaN where none of them has a value.

    Columns: `SPECTRAL`, `score`, `outside` (the model's range) and
    `reliability_<measure>_<key>`.
    """
    rows = {}
    for label, runs in cohort.people.items():
        facts = [_run_facts(run, runs) for run in runs]
        keys = dict.fromkeys(key for own in facts for key in own)
        rows[label] = {key: mean_over_runs(runs, [own.get(key) for own in facts]) for key in keys}
    table = pd.DataFrame.from_dict(rows, orient="index")
    # Averaging equal cut-offs over runs leaves rounding errors, which must not pass for variance.
    return table.assign(outside=table["outside"] > 0).round(dict.fromkeys(CUTS, 12))


def varying_cutoffs(facts: pd.DataFrame) -> list[str]:
    """Those of `CUTS` that differ between people; none with `--knees`."""
    return [name for name in CUTS if facts[name].nunique() > 1]


def edges_present(covered: np.ndarray) -> np.ndarray:
    """(people,) shares of all edges, from the (people, parcels) coverage."""
    counts, parcels = (covered > 0).sum(axis=1), covered.shape[1]
    return counts * (counts - 1) / (parcels * (parcels - 1))


def describe_groups(cohort: Cohort, covered: np.ndarray) -> pd.DataFrame:
    """Counts, means and SDs for everyone and each level; `covered` is (people, parcels)."""
    people = cohort.roster.loc[list(cohort.people), ["minutes", MOTION]]
    people["edges_present"] = edges_present(covered)
    if (age := cohort.described.get("age")) and not age.levels:
        people["age"] = age.values
    if cohort.contrast and not cohort.contrast.levels:
        people["contrast"] = cohort.contrast.values
    rows = []
    for _, group, members in _subsets(cohort, by_site=False):
        row = {"group": group, "n": members.sum()}
        for name, values in people[members].items():
            row |= {f"{name}_mean": values.mean(), f"{name}_sd": values.std()}
        if sex := cohort.described.get("sex"):
            by_sex = sex.values[members].value_counts().sort_index()
            row["sex"] = ", ".join(f"{level}: {count}" for level, count in by_sex.items())
        if site := cohort.described.get("site"):
            row["sites"] = site.values[members].nunique()
        rows.append(row)
    return pd.DataFrame(rows)


def describe_spectra(cohort: Cohort, facts: pd.DataFrame) -> pd.DataFrame:
    """Quartiles of knees, cuts and exponents for everyone, each level and each site.

    A level or site with few people has none, as they would be single people's values.
    """
    rows = [
        (by, group, name, values.count(), *values.quantile([0.5, 0.25, 0.75]))
        for by, group, members in _subsets(cohort, by_site=True)
        for name, values in facts.loc[members, list(SPECTRAL)].items()
    ]
    table = pd.DataFrame(rows, columns=["by", "group", "quantity", "n", "median", "q25", "q75"])
    is_few = (table["by"] != "cohort") & (table["n"] < _FEWEST_FOR_QUARTILES)
    table.loc[is_few, ["median", "q25", "q75"]] = np.nan
    return table


def _subsets(cohort: Cohort, by_site: bool) -> Iterator[tuple[str, str, np.ndarray]]:
    """Everyone has the empty name."""
    yield "cohort", "", np.ones(len(cohort.people), dtype=bool)
    site = cohort.described.get("site") if by_site else None
    for by, variable in (("level", cohort.contrast), ("site", site)):
        if variable:
            for level in variable.levels:
                yield by, level, (variable.values == level).to_numpy()


def _run_facts(run: StoredRun, analysed: Sequence[StoredRun]) -> dict[str, float | None]:
    """A score of several runs read together is withheld if one of this task's is not `analysed`."""
    fit, prediction = run.spectrum_fit(), run.prediction() or {}
    spectral = [fit["Knee1Hz"], fit["Knee2Hz"], *fit["BandEdgesHz"]]
    spectral += [fit["Exponents"][band] for band in BANDS]
    joined = {stem for stem in prediction.get("JoinedRuns", ()) if f"_task-{run.task}_" in stem}
    is_of_analysed = joined <= {own.record.stem for own in analysed}
    return {
        **dict(zip(SPECTRAL, spectral, strict=True)),
        "score": prediction.get("Score") if is_of_analysed else None,
        "outside": prediction.get("OutsideTrainingRange"),
        **{
            f"reliability_{measure}_{key}": value
            for measure, by_key in run.record.reliability.items()
            for key, value in by_key.items()
        },
    }


# MERGED: `people.tsv`: what an analysis knows of each person, for other statistics programs.


class PeopleColumns:
    """Gathers (people,) columns under names that R takes as they are."""

    def __init__(self) -> None:
        self._columns: dict[str, np.ndarray] = {}

    def add(self, values: np.ndarray, *parts: str) -> None:
        if np.isnan(values).all():
            return
        name = re.sub(r"\W+", "_", "_".join(part for part in parts if part))
        while name in self._columns:
            name += "_"
        self._columns[name] = values

    def absorb(self, other: "PeopleColumns") -> None:
        for name, values in other._columns.items():
            self.add(values, name)

    def add_networks(
        self, measure: Measure, results: Mapping[str, MatrixResult], networks: Sequence[str]
    ) -> None:
        for key, result in results.items():
            for means, pair in zip(result.network_means.T, result.network_pairs, strict=True):
                self.add(means, measure.name, key, *(networks[code] for code in pair))

    def add_values(
        self,
        measure: Measure,
        by_key: Mapping[str, Outcomes],
        codes: np.ndarray | None,
        networks: Sequence[str],
    ) -> None:
        """A single number, or the mean over each network; `codes` is (parcels,)."""
        if measure.kind == "scalar":
            codes, networks = np.zeros(1, dtype=int), [""]
        if codes is None:
            return
        for key, outcomes in by_key.items():
            by_network = means_by_set(outcomes, membership(codes).T.tocsr())
            for means, network in zip(by_network.T, networks, strict=True):
                self.add(means, measure.name, key, network)

    def add_components(
        self,
        measure: Measure,
        results: Mapping[str, MatrixResult],
        matrices: Mapping[str, CohortMatrix],
        levels: Sequence[str],
        alpha: float,
    ) -> None:
        """The mean over the edges of each significant component."""
        tests = {key: result.tests for key, result in results.items() if result.tests}
        nulls = [t.largest_by_chance for t in tests.values() if t.largest_by_chance is not None]
        for key, own in tests.items():
            sets = {
                (level, f"component{number}"): (found.edges, np.ones(len(found.edges)))
                for column, (level, components) in enumerate(
                    zip(levels, own.components, strict=False)
                )
                for number, found in enumerate(components, start=1)
                if familywise_p(len(found.edges), [null[column] for null in nulls]) < alpha
            }
            if sets:
                means = means_over(matrices[key].columns, list(sets.values()))
                for name, values in zip(sets, means.T, strict=True):
                    self.add(values, measure.name, key, *name)

    def table(self, cohort: Cohort, facts: pd.DataFrame) -> pd.DataFrame:
        """With the columns through which motion and age entered the model.

        A variable with the name of one of our columns gets `_value` after it.
        """
        listing = cohort.listing().loc[list(cohort.people)]
        listing = listing.drop(columns=["included", "reason", "runs_left_out"])
        ours = facts[list(SPECTRAL)].assign(
            model_score=facts["score"], seen_in_training=facts.index.isin(cohort.seen)
        )
        columns = PeopleColumns()
        for variable in cohort.covariates:
            if transform := cohort.transforms.get(variable.name):
                for number, values in enumerate(cohort.term(variable).columns().T, start=1):
                    ending = f"spline{number}" if transform == "spline" else transform
                    columns.add(values, variable.name, ending)
        columns.absorb(self)
        ours = pd.concat([ours, pd.DataFrame(columns._columns, index=ours.index)], axis=1)
        described = {v.name: v.values for v in cohort.described.values() if v.name not in listing}
        theirs = listing.assign(**described).rename(columns={n: f"{n}_value" for n in ours})
        return pd.concat([theirs, ours], axis=1).sort_index()


# MERGED: How well the model's scores match the contrast, for people whom it has never seen.


def rate_scores(
    cohort: Cohort, facts: pd.DataFrame, seed: int
) -> tuple[pd.DataFrame | None, str | None]:
    """The rows of `prediction.tsv`, or else the reason why there is none."""
    prediction = next(iter(cohort.people.values()))[0].prediction()
    if prediction is None:
        return None, "no model was run"
    target, positive, contrast = prediction["Target"], prediction["PositiveLevel"], cohort.contrast
    if target is None:
        return None, "the model predicts nothing"
    if len(cohort.factors) > 1 or cohort.within:
        return None, "this analysis tests an interaction, or a change within people"
    levels = {level.casefold(): level for level in contrast.levels} if contrast else {}
    same_kind = positive.casefold() in levels if positive else not levels
    if not contrast or column_key(contrast.name) != column_key(target) or not same_kind:
        what = f"'{positive}' in the column '{target}'" if positive else f"the column '{target}'"
        return None, f"the model predicts {what}, which is not this analysis's contrast"
    unseen = facts[facts["score"].notna() & ~facts.index.isin(cohort.seen)]
    truth = contrast.values[unseen.index]
    if positive:
        truth = truth == levels[positive.casefold()]
    enough = min(truth.sum(), (~truth).sum()) if positive else len(truth) // 2
    if enough < MIN_PER_LEVEL or truth.nunique() < 2:
        return None, "too few people have a score from a model that never saw their label"
    relatives = None if cohort.clusters is None else cohort.clusters[facts.index.isin(unseen.index)]
    rated = rate(truth.to_numpy(), unseen["score"].to_numpy(), seed, relatives=relatives)
    table = pd.DataFrame(rated, index=["value", "low", "high"]).T.reset_index(names="metric")
    return table.assign(n=len(unseen), outside_range=unseen["outside"].sum()), None
