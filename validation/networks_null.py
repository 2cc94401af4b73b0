"""`validation.group_null` for PS-NET's measures, on ABIDE's largest site.

    python -m validation.networks_null BIDS_DIR ATLAS MODEL_DIR FOLDER [--cells alike half]

FOLDER gets the poorer copies of the runs that the cells need, and their participant level, once.
"""

import argparse
import logging
import subprocess
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import MBBN
from bids_app.group.inputs import gather_inputs
from bids_app.group.values import cohort_measures
from bids_app.inputs.layout import open_dataset
from bids_app.inputs.selection import Selection
from validation import group_null
from validation.group_null import findings
from validation.null_cohorts import CELLS, LARGE_SITE, read_people, write_variants


def networks_alone(cohort):
    return [measure for measure in cohort_measures(cohort) if measure.name.startswith("network")]


def with_any(*given):
    """Each measure is corrected by itself, so also count the analyses with a finding in any."""
    found = findings(*given)
    return found | {"any": any(has for name, has in found.items() if "withheld" not in name)}


def main(args):
    series, output = args.folder / "series", args.folder / "mbbn"
    people = read_people(args.bids_dir)
    people = people[people["site"] == LARGE_SITE]
    if not series.exists():
        variants = {"whole", *(CELLS[name].variant for name in args.cells)}
        write_variants(args.bids_dir, args.atlas, series, people, variants)
        flags = ["--atlas", args.atlas, "--model", args.model, "--nprocs", str(args.nprocs)]
        subprocess.run([MBBN, series, output, "participant", *flags], check=True)
    logging.disable(logging.WARNING)
    dataset = open_dataset(series)
    inputs = gather_inputs(dataset, output, Selection(), None)
    with (
        patch("bids_app.group.fit.cohort_measures", networks_alone),
        patch.multiple(group_null, findings=with_any, planted_found=lambda *given: {}),
    ):
        for name in args.cells:
            group_null.count_cell(name, people, dataset, inputs, args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bids_dir", type=Path)
    parser.add_argument("atlas")
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", nargs="*", choices=CELLS, default=["alike", "half"])
    parser.add_argument("--analyses", type=int, default=100)
    parser.add_argument("--nprocs", type=int, default=1)
    parser.set_defaults(seed=0, permutations=100)
    main(parser.parse_args())
