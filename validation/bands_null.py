"""`validation.group_null` and `validation.design_null` for correlation and ALFF in the slow bands.

    python -m validation.bands_null ABIDE ATLAS FOLDER [--cells half] [--studies motion-2.5-370]

FOLDER is that of `group_null`, or new. The measures are computed from its stored series and kept
in memory, and no other measure is tested. Cells take all parcels, and studies every fifth.
"""

import argparse
import logging
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from bids_app.features.bands.feature import NAME, FixedBands
from bids_app.features.base import RunContext
from bids_app.features.regional.description import PARCEL_MEANS, table_measure
from bids_app.features.regional.feature import Regional
from bids_app.signals.bands import band_run
from bids_app.store.stored import StoredRun
from validation import design_null, group_null
from validation.design_cohorts import STUDIES
from validation.null_cohorts import CELLS, PLANTED_PAIRS, read_people, write_variants

FEATURES = {"bands": FixedBands(), "regional": Regional()}


def measures(cohort=None):
    correlation = FEATURES["bands"].measure
    return [correlation, table_measure(PARCEL_MEANS, [f"alff_{key}" for key in correlation.keys])]


@cache
def computed(record_path):
    """The values by measure and key, and the stored coverage."""
    stored = StoredRun.read(record_path)
    extracted = SimpleNamespace(pass_band=None, voxels=None, standardised=False)
    banded = band_run(stored.run(), stored.cutoffs_hz())
    context = RunContext(features=FEATURES, knees=stored.record.knees)
    outputs = [f.compute(extracted, banded, context)[0] for f in FEATURES.values()]
    return {output.measure.name: output.values for output in outputs}, stored.coverage()


class WithBands(StoredRun):
    def values_by_key(self, name, keys):
        values = computed(self.record_path)[0]
        if name in values:
            return {key: values[name][key] for key in keys}
        return dict.fromkeys(keys, values[NAME]["slow4"].diagonal()[:, None])  # For its coverage.

    def coverage(self):
        return computed(self.record_path)[1]


def with_bands(runs):
    return {
        run.participant: WithBands(
            run.record_path,
            replace(run.record, measures=(run.record.measures[0], *measures())),
        )
        for run in runs
    }


def differences_and_planted(analysis):
    """Whether bands are found to differ, and how many planted pairs are found in any band."""
    names, edges = analysis.parcels.names, analysis.tables.top_edges.query("q < 0.05 and t > 0")
    pairs = {(names[first], names[second]) for first, second in PLANTED_PAIRS}
    found = pairs.intersection(zip(edges["source"], edges["target"], strict=True))
    differing = analysis.tables.further_tests.query("significant > 0")["unit"].unique()
    return Counter([*(f"differences by {unit}" for unit in differing), *["planted"] * len(found)])


def main(args):
    logging.disable(logging.WARNING)
    FEATURES["bands"] = FixedBands(["slow", *args.further_bands])
    patch("bids_app.group.fit.cohort_measures", measures).start()
    patch.object(group_null, "planted_found", differences_and_planted).start()
    for module in (group_null, design_null):
        patch.object(module, "remembering", with_bands).start()

    def write(source, series):
        write_variants(source, args.abide_atlas, series)

    for cell in args.cells:
        dataset, inputs, _ = design_null.prepared(args.abide, args.abide_atlas, args.folder, write)
        group_null.count_cell(cell, read_people(args.abide), dataset, inputs, args)
    for study in args.studies:
        design_null.count_study(study, args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("abide", type=Path)
    parser.add_argument("abide_atlas")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", nargs="*", choices=CELLS, default=[])
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=[])
    parser.add_argument("--further-bands", nargs="*", default=[])
    parser.add_argument("--analyses", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(permutations=0, parcel_step=5)
    main(parser.parse_args())
