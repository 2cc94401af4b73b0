"""Count the analyses of each design that find something, with and without a planted effect.

    python -m validation.design_null ABIDE ATLAS SONG ATLAS FOLDER [--studies siblings retest]

As `group_null`, whose counting it uses. SONG has people with two resting runs. To save time,
`--parcel-step 5` gives `--parcels` every fifth parcel. The planted pairs are among those. For
comparison, `--plain` keeps motion and age linear, and omits the session and the sites' changes.
"""

import argparse
import logging
import subprocess
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness import MBBN
from bids_app.errors import InputError
from bids_app.group.inputs import gather_inputs
from bids_app.group.options import GroupOptions
from bids_app.group.values import read_tested_values
from bids_app.group.workflow import plan_analysis
from bids_app.inputs.layout import Dataset, open_dataset
from bids_app.inputs.people.study import load_phenotypes
from bids_app.inputs.selection import Selection
from bids_app.io.tables import write_table
from validation import design_cohorts
from validation.design_cohorts import PLANTED_PAIRS, STUDIES
from validation.group_null import INCLUSION, findings, fit_tests, remembering

_ROWS = {}


@cache
def prepared(source, atlas, folder, write=None):
    """The dataset, perhaps of variants, the group level's inputs and its runs by label."""
    series, output = folder / "series" if write else source, folder / "mbbn"
    if not series.exists():
        write(source, series)
    if not output.exists():
        command = [MBBN, series, output, "participant", "--atlas", atlas, "--nprocs", "1"]
        subprocess.run(command, check=True)
    dataset = open_dataset(series)
    inputs = gather_inputs(dataset, output, Selection(), None)
    return dataset, inputs, remembering(inputs.runs)


def remembered_rows(cohort, measure, keys, shared, positions):
    """`read_tested_values`, which reads and transforms a person's values only once."""
    if cohort.within:
        yield from read_tested_values(cohort, measure, keys, shared, positions)
        return
    known = _ROWS.setdefault((measure.name, *keys, shared.tobytes(), positions.tobytes()), {})
    for label, (run,) in cohort.people.items():
        if run.record_path not in known:
            alone = replace(cohort, people={label: [run]})
            (known[run.record_path],) = read_tested_values(alone, measure, keys, shared, positions)
        yield known[run.record_path]


def as_phenotypes(scans, folder):
    """Through a table, in a dataset whose only other content is a folder for each session."""
    folder.mkdir(exist_ok=True)
    for row in scans.itertuples() if "session" in scans else ():
        (folder / f"sub-{row.id}" / f"ses-{row.session}").mkdir(parents=True, exist_ok=True)
    names, path = {"id": "participant_id", "session": "session_id"}, folder / "drawn.tsv"
    write_table(path, scans.drop(columns="source").rename(columns=names))
    return load_phenotypes(Dataset(folder), set(scans["id"]), path)


def as_scan(run, row):
    entities = {"subject": row["id"], "task": "rest", "session": row.get("session")}
    return replace(run, record=replace(run.record, entities=entities))


def further_findings(analysis, names):
    """Family-wise p, the tests with tables of their own, and whether a planted pair is found."""
    found, alpha = {}, analysis.settings.alpha
    planted = {(names[first], names[second]) for first, second in PLANTED_PAIRS}
    edges = analysis.tables.top_edges.query("band != 'broadband'")
    for measure, rows in edges.groupby("measure"):
        if rows["p_fwe"].notna().any():
            found[f"{measure} family-wise"] = rows["p_fwe"].min() < alpha
        significant = rows[rows["q"] < alpha]
        pairs = zip(significant["source"], significant["target"], strict=True)
        found[f"{measure} planted"] = not planted.isdisjoint(pairs)
    for keys, rows in analysis.tables.further_tests.groupby(["measure", "test", "unit"]):
        bands = rows[rows["band"] != "broadband"]
        found[" ".join(keys)] = bands["significant"].any()
        if keys[1:] == ("band_differences", "edge"):
            significant = bands[bands["significant"] > 0]
            pairs = zip(significant["source"], significant["target"], strict=True)
            found[f"{keys[0]} band_differences planted"] = not planted.isdisjoint(pairs)
    return found


def count_study(name, args):
    study = STUDIES[name]
    if study.scans == "all":
        people = design_cohorts.all_people(args.abide)
        made = args.abide, args.abide_atlas, args.folder / "all"
    elif study.scans == "retest":
        people = design_cohorts.retest_people(args.song)
        made = args.song, args.song_atlas, args.folder / "song", design_cohorts.write_retest
    else:
        people = design_cohorts.abide_people(args.abide)
        made = args.abide, args.abide_atlas, args.folder / "abide", design_cohorts.write_abide
    dataset, inputs, runs = prepared(*made)
    rng, counts = np.random.default_rng(args.seed), Counter()
    parcels = inputs.parcels.names[:: args.parcel_step] if args.parcel_step > 1 else ()
    options = GroupOptions(dataset.root, args.folder, parcels=parcels, **study.flags, **INCLUSION)
    for number in range(args.analyses):
        scans = study.draw(people, rng)
        drawn = replace(
            inputs,
            runs=[as_scan(runs[row["source"]], row) for row in scans.to_dict("records")],
            phenotypes=as_phenotypes(scans, args.folder / f"drawn-{name}"),
            seen=frozenset(),
        )
        try:
            plan = plan_analysis(drawn, options)
        except InputError:
            counts["refused"] += 1
            continue
        testing = replace(options, permutations=args.permutations, random_seed=number)
        with patch("bids_app.group.measures.read_tested_values", remembered_rows):
            analysis = fit_tests(plan, testing, args.folder)
        found = findings(analysis) | further_findings(analysis, inputs.parcels.names)
        counts.update({key: int(value) for key, value in found.items()})
    print(f"{name}, of {args.analyses}: {dict(sorted(counts.items()))}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for dataset in ("abide", "song"):
        parser.add_argument(dataset, type=Path)
        parser.add_argument(f"{dataset}_atlas")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", nargs="*", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--analyses", type=int, default=100)
    parser.add_argument("--permutations", type=int, default=200)
    parser.add_argument("--parcel-step", type=int, default=1)
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.plain:
        patch("bids_app.group.forming.complete_model", lambda cohort, *_: cohort).start()
    for chosen in arguments.studies:
        count_study(chosen, arguments)
