"""`validation.group_null` and `validation.design_null` for the graph measures.

    python -m validation.graph_null ABIDE ATLAS FOLDER [--cells half] [--studies motion-2.5-740]

FOLDER is that of `group_null`, or new. The measures are computed from its stored correlations and
kept in memory, and no other measure is tested.
"""

import argparse
import logging
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from bids_app.features.correlation import CORRELATION
from bids_app.features.graph.feature import GLOBAL, NAME, NODAL, OVERALL, graph_outputs
from bids_app.group.values import cohort_measures
from bids_app.signals.bands import band_run
from bids_app.signals.connectivity import correlations
from bids_app.store.stored import StoredRun
from validation import design_null, group_null
from validation.design_cohorts import STUDIES, Study, all_people, drawn_from
from validation.null_cohorts import CELLS, LARGE_SITE, Groups, read_people, write_variants

# The variant in so many cases out of 100, and in the other share of the controls.
FURTHER_CELLS = {
    f"{variant}-{share}": Groups(60, 60, variant, share / 100)
    for variant in ("half", "scattered", "uncovered")
    for share in (55, 60)
} | {"half-55-400": Groups(200, 200, "half", 0.55), "planted": Groups(60, 60, "modular")}
# The variant "modular" has a signal added to each network, with this share of a parcel's SD.
PLANTED_SIZE = 0.2
# Labels that follow broadband overall connectivity, which is a null for the adjusted tests alone,
# or the first cut-off, which is none.
FOLLOWING = {
    column: Study(drawn_from(column, 2.5, 370), {"contrast": "tested"}, "all")
    for column in ("connectivity", "cutoff")
}


@cache
def graph_values(record_path):
    run = StoredRun.read(record_path)
    matrices = run.values_by_key(CORRELATION.name, CORRELATION.keys)
    return {o.measure.name: o.values for o in graph_outputs(matrices, run.parcels().networks)}


@cache
def planted_values(record_path):
    stored = StoredRun.read(record_path)
    run, networks = stored.run(), stored.parcels().networks
    rng = np.random.default_rng(list(stored.participant.encode()))
    shared = rng.standard_normal(run.series.shape)[:, np.unique(networks, return_inverse=True)[1]]
    run = replace(run, series=run.series + PLANTED_SIZE * run.series.std(axis=0) * shared)
    matrices = correlations(band_run(run, stored.cutoffs_hz()))
    return {o.measure.name: o.values for o in graph_outputs(matrices, networks)}


@cache
def coverage(record_path):
    """The stored shares of voxels, and a (parcels, 1) column that is NaN where uncovered."""
    run = StoredRun.read(record_path)
    return run.coverage(), run.matrix(CORRELATION.name, "broadband").diagonal()[:, None].copy()


class WithGraph(StoredRun):
    def values_by_key(self, name, keys):
        compute = planted_values if self.participant.endswith("modular") else graph_values
        if name in (by_measure := compute(self.record_path)):
            return {key: np.asarray(by_measure[name][key]) for key in keys}
        return dict.fromkeys(keys, coverage(self.record_path)[1])  # Read only for its coverage.

    def coverage(self):
        return coverage(self.record_path)[0]


def with_graph(runs):
    """The runs by label, and the planted variant of each that is whole."""
    measures, by_label = (CORRELATION, GLOBAL, NODAL, OVERALL), {}
    for run in runs:
        for label in (run.participant, run.participant.replace("whole", "modular")):
            record = replace(
                run.record, measures=measures, entities=run.entities | {"subject": label}
            )
            by_label[label] = WithGraph(run.record_path, record)
    return by_label


def graph_alone(cohort):
    return [measure for measure in cohort_measures(cohort) if measure.feature == NAME]


def described_people(args):
    """All of ABIDE, with the columns of `FOLLOWING`."""
    people = all_people(args.abide)
    runs = design_null.prepared(args.abide, args.abide_atlas, args.folder / "all")[2]
    return people.assign(
        connectivity=[float(runs[x].values(OVERALL.name, "broadband")) for x in people.index],
        cutoff=[runs[x].cutoffs_hz()[0] for x in people.index],
    )


def print_shifts(variant, people, runs):
    """What a variant does to the same people at the large site, in SDs of their whole scans."""
    if variant == "whole":
        return
    labels = people.index[people["site"] == LARGE_SITE]
    whole, changed = (
        pd.DataFrame([runs[x + v].values_by_key(NAME, GLOBAL.keys) for x in labels], dtype=float)
        for v in ("whole", variant)
    )
    print(f"  {((changed - whole).mean() / whole.std()).round(2).to_dict()}", flush=True)


def main(args):
    logging.disable(logging.WARNING)
    patch("bids_app.group.fit.cohort_measures", graph_alone).start()
    for module in (group_null, design_null):
        patch.object(module, "remembering", with_graph).start()
    CELLS.update(FURTHER_CELLS)
    STUDIES.update(FOLLOWING)

    def write(source, series):
        write_variants(source, args.abide_atlas, series)

    for cell in args.cells:
        dataset, inputs, _ = design_null.prepared(args.abide, args.abide_atlas, args.folder, write)
        group_null.count_cell(cell, read_people(args.abide), dataset, inputs, args)
        print_shifts(
            getattr(CELLS[cell], "variant", "whole"),
            read_people(args.abide),
            with_graph(inputs.runs),
        )
    if args.studies:
        patch("validation.design_cohorts.all_people", return_value=described_people(args)).start()
    for study in args.studies:
        design_null.count_study(study, args)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("abide", type=Path)
    parser.add_argument("abide_atlas")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", nargs="*", choices=CELLS | FURTHER_CELLS, default=[])
    parser.add_argument("--studies", nargs="*", choices=STUDIES | FOLLOWING, default=[])
    parser.add_argument("--analyses", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(permutations=0, parcel_step=1)
    return parser.parse_args()


if __name__ == "__main__":
    main(parse_arguments())
