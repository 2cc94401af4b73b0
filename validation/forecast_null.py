"""`validation.group_null` for the expected correlation, on ABIDE's largest site.

    python -m validation.forecast_null BIDS_DIR ATLAS MODEL_DIR FOLDER [--cells alike half]

It takes the arguments of `validation.networks_null`. For the cell `seen`, pretrain the model on
those whom `--list-seen` prints. `--always` tests the measure also where it would be withheld.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from bids_app.families.boldcast.description import EXPECTED
from bids_app.group.values import cohort_measures
from validation import networks_null
from validation.null_cohorts import CELLS, LARGE_SITE, Groups, read_people


class SeenControls:
    """30 controls whom the model has learned from, and 30 cases whom it has not."""

    variant = "whole"

    def draw(self, people, rng):
        table = pd.concat([people[half::2].sample(30, random_state=rng) for half in (0, 1)])
        return table.assign(tested=np.repeat(["control", "case"], 30), variant=self.variant)


# In `half-some`, 60% of the cases and 40% of the controls have half a scan: a gap that is mostly
# too small to be seen.
OWN_CELLS = {"half-some": Groups(60, 60, "half", odds=0.6), "seen": SeenControls()}


def main(args):
    if args.list_seen:
        people = read_people(args.bids_dir)
        print(*people.index[people["site"] == LARGE_SITE][::2])
        return

    def expected_alone(cohort):
        measures = [m for m in cohort_measures(cohort) if m.name == EXPECTED.name]
        return [replace(m, biased_by=()) for m in measures] if args.always else measures

    with patch.object(networks_null, "networks_alone", expected_alone):
        networks_null.main(args)


if __name__ == "__main__":
    CELLS.update(OWN_CELLS)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bids_dir", type=Path)
    parser.add_argument("atlas")
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", nargs="*", choices=CELLS, default=["alike", "half"])
    parser.add_argument("--analyses", type=int, default=100)
    parser.add_argument("--always", action="store_true")
    parser.add_argument("--list-seen", action="store_true")
    parser.set_defaults(seed=0, permutations=100, nprocs=1)
    main(parser.parse_args())
