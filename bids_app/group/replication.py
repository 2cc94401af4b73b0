"""Testing another cohort's findings in this one."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.group.cohort import Cohort
from bids_app.group.description import PeopleColumns
from bids_app.group.design import tested_levels
from bids_app.group.matrices import CohortMatrix
from bids_app.group.tables import CohortTables
from bids_app.io.tables import read_written_table, written_text
from bids_app.measures import Measure
from bids_app.signals.connectivity import map_correlation
from bids_app.signals.signature import same_scans
from bids_app.stats.edges import Edges, means_over
from bids_app.stats.edgewise import MatrixResult, Models
from bids_app.stats.linear import Outcomes, fit
from bids_app.stats.variance import suited_to
from bids_app.store.group_folder import EDGES, KEYS, RECORD, StoredAnalysis
from bids_app.store.stored import StoredRun

# MERGED: Another cohort's analysis, whose findings are to be tested again.

SCANS = "scans"
_NAMED_PEOPLE = 5


def dataset_key(root: Path) -> str:
    """Tells whether two analyses read one dataset, without giving its path away."""
    return hashlib.sha256(bytes(root.resolve())).hexdigest()[:16]


def list_scans(runs: Sequence[StoredRun]) -> pd.DataFrame:
    """The rows of `scans.tsv`. Runs of release 0.1.0 have no stored signature."""
    rows = [(f"sub-{run.participant}", run.record.signature or None) for run in runs]
    return pd.DataFrame(rows, columns=["participant_id", "signature"])


@dataclass(frozen=True)
class EarlierAnalysis:
    stored: StoredAnalysis

    @classmethod
    def open(cls, folder: Path) -> "EarlierAnalysis":
        if not (folder / RECORD).is_file():
            raise InputError(
                f"{folder}: holds no {RECORD}. Give --replicate the folder of a group analysis, "
                "such as OUTPUT_DIR/group/diagnosis."
            )
        stored = StoredAnalysis(folder)
        if "Dataset" not in stored.record or not all(
            (folder / name).is_file() for name in (EDGES, f"{SCANS}.tsv")
        ):
            raise InputError(
                f"{folder}: lacks files, or is from an earlier release. Run that analysis again."
            )
        return cls(stored)

    def refuse_shared(self, runs: Sequence[StoredRun], dataset: Path, output_dir: Path) -> None:
        """People are known by their scans, and by their ids if both analyses have one source."""
        folder = self.stored.folder
        theirs = read_written_table(folder / f"{SCANS}.tsv", ["participant_id", "signature"])
        signatures = theirs["signature"].dropna().tolist()
        matches = same_scans([run.signature() for run in runs], signatures) if signatures else ()
        shared = {runs[ours].participant for ours, _ in matches}
        if (
            self.stored.record["Dataset"] == dataset_key(dataset)
            or folder.resolve().parent.parent == output_dir.resolve()
            or not signatures
        ):
            ids = set(theirs["participant_id"])
            shared |= {run.participant for run in runs if f"sub-{run.participant}" in ids}
        if shared:
            raise InputError(
                f"{len(shared)} of these people are also in {folder}, such as "
                f"sub-{', sub-'.join(sorted(shared)[:_NAMED_PEOPLE])}. A replication needs other "
                "people: leave them out with --where or --exclude."
            )

    def tests(self, task: str, session: str) -> pd.DataFrame:
        """The rows of `edges.tsv.gz` of that cohort, or of the only one."""
        table = self._edges
        own = table[(table["task"] == task) & (table["session"] == session)]
        is_alone = len(table.drop_duplicates(["task", "session"])) == 1
        return table if is_alone else own

    @cached_property
    def _edges(self) -> pd.DataFrame:
        text = [*KEYS, "source", "target"]
        kinds, path = dict.fromkeys(text, "category"), self.stored.folder / EDGES
        table = read_written_table(path, usecols=[*text, "t", "q"], dtype=kinds, na_filter=False)
        for name in text:  # Each name once, and not each of a million cells.
            table[name] = table[name].cat.rename_categories(lambda cell: written_text(cell) or "")
        return table


def on_edges(tests: pd.DataFrame, edges: Edges, names: Sequence[str]) -> np.ndarray:
    """(2, edges) t and q of the rows of one matrix, by the parcels' names; NaN where absent."""
    sources, targets = (pd.Index(names).get_indexer(tests[end]) for end in ("source", "target"))
    known = (sources >= 0) & (targets >= 0)
    matrices = np.full((2, len(names), len(names)), np.nan)
    values = tests[["t", "q"]].to_numpy().T[:, known]
    if not edges.directed:
        matrices[:, targets[known], sources[known]] = values
    matrices[:, sources[known], targets[known]] = values
    return matrices[:, edges.mask]


# MERGED: Testing another cohort's findings in this one.


def require_comparable(
    earlier: EarlierAnalysis, cohorts: Sequence[Cohort], parcels: Sequence[str]
) -> None:
    """Refuse an analysis of other parcels, levels or references, or by another model."""
    stored, folder = earlier.stored, earlier.stored.folder
    tested = [cohort for cohort in cohorts if cohort.factors]
    if not tested:
        raise InputError(f"Name the contrast that {folder} tested, with --contrast.")
    theirs = set(stored.parcels().names)
    if not (theirs <= set(parcels) or theirs >= set(parcels)):
        raise InputError(f"{folder}: has other parcels. Analyse both cohorts with one atlas.")
    run = next(iter(tested[0].people.values()))[0]
    is_same_model = stored.record["ModelChecksum"] == run.record.settings.model_checksum
    if stored.record["Model"] and run.prediction() and not is_same_model:
        raise InputError(f"{folder}: was made with another model. Use one for both cohorts.")
    found = {
        (level, *entry["References"])
        for entry in stored.record["Cohorts"]
        for level in entry["Levels"]
    }
    ours = {
        (level, *cohort.references)
        for cohort in tested
        if len(earlier.tests(cohort.task, cohort.session))
        for level in tested_levels(cohort)
    }
    if not found & ours:
        named = "; ".join(sorted(" against ".join(names) for names in found)) or "nothing"
        raise InputError(
            f"{folder}: tests {named}, which this analysis does not test in the same task and "
            "session. Use the same --contrast and --reference, and spell the levels alike."
        )


@dataclass(frozen=True)
class Replication:
    """`tests` are the other analysis's edges, of which those at q < `alpha` are its findings."""

    tests: pd.DataFrame
    alpha: float

    def add(
        self,
        measure: Measure,
        results: Mapping[str, MatrixResult],
        matrices: Mapping[str, CohortMatrix],
        models: Models,
        tables: CohortTables,
        people: PeopleColumns,
    ) -> None:
        """A row for each level, over keys that are corrected together."""
        own = self.tests[self.tests["measure"] == measure.name]
        for column, level in enumerate(tables.levels):
            if models.contrast is None or not (own["level"] == level).any():
                continue
            maps, sums, sizes = [], [], []
            for key, result in results.items():
                assert result.tests
                rows = own[(own["level"] == level) & (own["band"] == key)]
                theirs, q = on_edges(rows, result.edges, tables.output.parcels.names)
                ours = result.tests.by_edge.t[column]
                found = (q < self.alpha) & np.isfinite(ours)
                maps.append(np.stack([theirs, ours, found]))
                if found.any():
                    signed = np.flatnonzero(found), np.sign(theirs[found])
                    sums.append(found.sum() * means_over(matrices[key].columns, [signed]))
                    sizes.append(found.sum())
            theirs, ours, found = np.hstack(maps)
            agrees = (theirs * ours > 0)[found > 0]
            row = {"map_r": map_correlation(theirs, ours), "edges": len(agrees)}
            keys = "+".join(results)
            if sizes:
                scores = np.sum(sums, axis=0) / sum(sizes)
                people.add(scores[:, 0], measure.name, keys, level, "replication")
                row |= {"same_sign": agrees.mean(), **_test_score(scores, models, column)}
            columns = ["map_r", "edges", "same_sign", "n", "estimate", "se", "t", "p", "cohens_d"]
            table = pd.DataFrame([row], columns=columns)
            tables.add("replication", table, level=level, measure=measure.name, band=keys)


def _test_score(scores: np.ndarray, models: Models, column: int) -> dict[str, float]:
    assert models.contrast
    outcomes = Outcomes.of(scores)
    design = suited_to(outcomes, models.contrast, models.equal_variance)
    effects = fit(design, outcomes).of_level(column)
    return {
        name: getattr(effects, name)[0] for name in ("n", "estimate", "se", "t", "p", "cohens_d")
    }
