"""Count the group analyses that find something in real people who differ only in their scans.

    python -m validation.group_null BIDS_DIR ATLAS FOLDER [--cells half 3-60]

BIDS_DIR holds ABIDE's series. FOLDER gets poorer copies of them, and their participant level,
once. Each analysis draws people from these and goes through the group level's own workflow, with
its default covariates. The labels are random, so nobody counts as seen by the model.
"""

import argparse
import logging
import subprocess
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness import MBBN
from bids_app.errors import InputError
from bids_app.group.inputs import gather_inputs
from bids_app.group.options import GroupOptions
from bids_app.group.resources import Resources
from bids_app.group.verdict import judge
from bids_app.group.workflow import fit_analysis, plan_analysis
from bids_app.inputs.layout import open_dataset
from bids_app.inputs.people.study import load_phenotypes
from bids_app.inputs.selection import Selection
from bids_app.io.tables import write_table
from bids_app.store.stored import StoredRun
from validation.null_cohorts import CELLS, PLANTED_PAIRS, read_people, write_variants

# Half a scan of six minutes is just under the default limit.
INCLUSION = {"min_minutes": 1}


def remembering(runs):
    """The runs by label, each of whose matrices is read from disk only once."""
    by_stem = {run.record.stem: run for run in runs}
    read = cache(lambda stem, name, key: by_stem[stem].values(name, key))

    class Remembered(StoredRun):
        def values(self, name, key):
            return read(self.record.stem, name, key)

    return {run.participant: Remembered(run.record_path, run.record) for run in runs}


def fit_tests(plan, options, folder):
    """The only cohort's tests, without descriptive checks and without writing."""
    return fit_analysis(plan, options, Resources(folder), describe=False)


def findings(analysis):
    """Whether each set of tests that are corrected together has a finding."""
    cohort, tables = analysis.cohort(), analysis.tables
    found = {f"{name} withheld": True for name in cohort.withheld}
    by_kind = {
        "edges": tables.top_edges,
        "parcels": tables.parcels,
        "networks": tables.networks,
        "components": tables.components,
    }
    for kind, table in by_kind.items():
        for (measure, key), rows in table.groupby(["measure", "band"]):
            name = f"{key if key in cohort.measure(measure).corrected_apart else measure} {kind}"
            smallest = rows["p" if kind == "components" else "q"].min()
            found[name] = found.get(name, False) or smallest < analysis.settings.alpha
    if "q_with_connectivity" in tables.parcels:
        smallest = tables.parcels.groupby("measure")["q_with_connectivity"].min().dropna()
        found |= dict((smallest < analysis.settings.alpha).add_suffix(" with connectivity"))
    return found


def verdict(analysis):
    """The verdict before it weighs how the groups' scans differ."""
    return str(judge(analysis.comparison()))


def planted_found(analysis):
    """How many of the planted pairs each measure finds in the low band."""
    names, edges = analysis.parcels.names, analysis.tables.top_edges
    pairs = {(names[first], names[second]) for first, second in PLANTED_PAIRS}
    edges = edges[edges["q"] < analysis.settings.alpha].query("band == 'low' and t > 0")
    return Counter(
        f"{edge.measure} planted pairs"
        for edge in edges.itertuples()
        if (edge.source, edge.target) in pairs
    )


def count_cell(name, people, dataset, inputs, args):
    rng, counts, runs = np.random.default_rng(args.seed), Counter(), remembering(inputs.runs)
    table_path = args.folder / f"drawn-{name}.tsv"
    for number in range(args.analyses):
        table = CELLS[name].draw(people, rng)
        labels = list(table.index + table.pop("variant"))
        write_table(table_path, table.assign(participant_id=[f"sub-{x}" for x in labels]))
        drawn = replace(
            inputs,
            runs=[runs[label] for label in labels],
            phenotypes=load_phenotypes(dataset, labels, table_path),
            seen=frozenset(),
        )
        settings = {"permutations": args.permutations, "random_seed": number, **INCLUSION}
        options = GroupOptions(dataset.root, args.folder, contrast="tested", **settings)
        try:
            plan = plan_analysis(drawn, options)
        except InputError as refusal:
            counts["refused"] += 1
            reason = refusal
            continue
        analysis = fit_tests(plan, options, args.folder)
        counts.update({key: int(value) for key, value in findings(analysis).items()})
        counts[verdict(analysis)] += 1
        counts.update(planted_found(analysis))
    print(f"{name}, of {args.analyses}: {dict(sorted(counts.items()))}", flush=True)
    if counts["refused"]:
        print(f"  {reason}")


def main(args):
    series, output = args.folder / "series", args.folder / "mbbn"
    if not series.exists():
        write_variants(args.bids_dir, args.atlas, series)
        flags = ["--atlas", args.atlas, "--nprocs", str(args.nprocs)]
        subprocess.run([MBBN, series, output, "participant", *flags], check=True)
    logging.disable(logging.WARNING)
    dataset = open_dataset(series)
    inputs = gather_inputs(dataset, output, Selection(), None)
    for name in args.cells:
        count_cell(name, read_people(args.bids_dir), dataset, inputs, args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bids_dir", type=Path)
    parser.add_argument("atlas")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cells", nargs="*", choices=CELLS, default=list(CELLS))
    parser.add_argument("--analyses", type=int, default=100)
    parser.add_argument("--permutations", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nprocs", type=int, default=1)
    main(parser.parse_args())
