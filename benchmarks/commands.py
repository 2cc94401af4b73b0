"""The participant level through its command, from a cold start and with reports."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.functions import inflate
from benchmarks.harness import Cost, Result, time_command, time_function
from benchmarks.inputs import CIFTI, Scan, atlas_file, repeated, series_dataset
from bids_app.io.cores import available_cores

MBBN = Path(sys.executable).with_name("mbbn")
TYPICAL = Scan(2, 196, background=True)
MASKED = Scan(2, 196)
COHORT = 760


def _ours(dataset: Path, *options: object) -> Cost:
    with TemporaryDirectory(dir=dataset.parent) as output:
        return time_command(MBBN, dataset, output, "participant", *options)


def _reference(dataset: Path, atlas: Path, cores: int | None = None) -> Cost:
    with TemporaryDirectory(dir=dataset.parent) as output:
        script = (sys.executable, "-m", "benchmarks.reference")
        return time_command(*script, dataset, output, atlas, cores or available_cores())


def _compare_run(inputs: Path, scan: Scan, parcels: int) -> Result:
    dataset, atlas = scan.dataset(inputs), atlas_file(inputs, parcels, scan.extension == CIFTI)
    ours = _ours(dataset) if parcels == 360 else _ours(dataset, "--atlas", atlas)
    work = f"One run: {scan}, {parcels:,} parcels"
    return Result(work, ours, "reference", _reference(dataset, atlas))


def one_run(inputs: Path) -> Iterator[Result]:
    yield _compare_run(inputs, TYPICAL, 360)


def further_run(inputs: Path) -> Iterator[Result]:
    """What one more run adds to a cohort's time on one core, beside its limit and its peer."""
    for scan in (TYPICAL, MASKED):
        one, three, six = (repeated(scan.dataset(inputs), people) for people in (1, 3, 6))
        turns = [[_ours(dataset, "--nprocs", 1) for dataset in (one, six)] for _ in range(2)]
        ours = each_further(*map(_fastest, zip(*turns, strict=True)), 5)
        work = f"One further run: {scan}, 360 parcels"
        limit = time_function(inflate, scan.bold(inputs), repeats=3)
        yield Result(work, ours, "inflating alone", limit)
        theirs = [_reference(dataset, atlas_file(inputs, 360), 1) for dataset in (one, three)]
        yield Result(work, ours, "reference", each_further(*theirs, 2))


def _fastest(costs: Iterable[Cost]) -> Cost:
    return min(costs, key=lambda cost: cost.seconds)


def each_further(short: Cost, long: Cost, more_runs: int) -> Cost:
    added = Cost(long.seconds - short.seconds, long.cpu_seconds - short.cpu_seconds, long.megabytes)
    return added.times(1 / more_runs)


def sizes(inputs: Path) -> Iterator[Result]:
    yield _compare_run(inputs, MASKED, 360)
    yield _compare_run(inputs, Scan(3, 150, ".nii"), 100)
    yield _compare_run(inputs, Scan(3, 1200), 1000)
    yield _compare_run(inputs, Scan(2, 1200, CIFTI), 400)
    # The reference is left out: it would hold this image, 5 GB, more than twice.
    longest = Scan(2, 1200)
    ours = _ours(longest.dataset(inputs))
    yield Result(f"One run: {longest}, 360 parcels", ours)


def twelve_runs(inputs: Path) -> Iterator[Result]:
    dataset = repeated(TYPICAL.dataset(inputs), 12)
    ours, theirs = _ours(dataset), _reference(dataset, atlas_file(inputs, 360))
    work = f"Twelve runs: {TYPICAL}, 360 parcels"
    yield Result(work, ours, "reference", theirs)


def series(inputs: Path) -> Iterator[Result]:
    dataset, atlas = series_dataset(inputs, COHORT), atlas_file(inputs, 200)
    # The reference's time for the cohort is read off the line through two small ones.
    few, more = 2 * available_cores(), 12 * available_cores()
    short, long = (_reference(series_dataset(inputs, count), atlas) for count in (few, more))
    steps = (COHORT - few) / (more - few)
    theirs = Cost(
        short.seconds + steps * (long.seconds - short.seconds),
        short.cpu_seconds + steps * (long.cpu_seconds - short.cpu_seconds),
        long.megabytes,
    )
    with TemporaryDirectory(dir=inputs) as output:
        command = (MBBN, dataset, output, "participant", "--atlas", atlas)
        yield Result(
            f"Time series of {COHORT} people, 196 volumes, 200 parcels: a person",
            time_command(*command).times(1 / COHORT),
            "reference, extrapolated",
            theirs.times(1 / COHORT),
        )
        yield Result(f"A rerun with nothing to do, {COHORT} people", time_command(*command))


def start_up(inputs: Path) -> Iterator[Result]:
    yield Result("`mbbn --help`", time_command(MBBN, "--help", repeats=9))
    wrong = (MBBN, inputs / "absent", inputs / "unwritten", "participant")
    yield Result("A wrong path", time_command(*wrong, status=2, repeats=9))


def large_dataset(inputs: Path) -> Iterator[Result]:
    datasets = [repeated(series_dataset(inputs, 1), people) for people in (10_000, 1)]
    options = ("--participant-label", "00001", "--atlas", atlas_file(inputs, 200))
    turns = [[_ours(dataset, *options) for dataset in datasets] for _ in range(3)]
    large, small = map(_fastest, zip(*turns, strict=True))
    work = "One participant's time series in a dataset of 10,000"
    yield Result(work, large, "mbbn, dataset of one", small)
