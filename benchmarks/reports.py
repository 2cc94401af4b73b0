"""What the reports add to a run, and `index.html` in a folder of 10,000 runs."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.commands import MASKED, MBBN, each_further
from benchmarks.harness import Cost, Result, time_command, time_function
from benchmarks.inputs import atlas_file, repeated, series_dataset
from bids_app.inputs.selection import Selection
from bids_app.reports.quality.index import mark_for_index, update_index
from bids_app.reports.quality.page import INDEX, read_index, write_index

RUNS = 10_000


def share(inputs: Path) -> Iterator[Result]:
    """What a further run's report and its row of the index cost, beside all of that run."""
    series = series_dataset(inputs, 1), ("--atlas", atlas_file(inputs, 200))
    for kind, (dataset, options), people in (
        (f"{MASKED}, 360 parcels", (MASKED.dataset(inputs), ()), 16),
        ("time series, 196 volumes, 200 parcels", series, 61),
    ):
        costs = (_whole_and_reports(repeated(dataset, count), options) for count in (1, people))
        whole, reports = (each_further(*pair, people - 1) for pair in zip(*costs, strict=True))
        yield Result(f"The reports of a further run: {kind}", reports, "all of that run", whole)


def _whole_and_reports(dataset: Path, options: Sequence[object]) -> tuple[Cost, Cost]:
    """The command, and the command again once its pages are deleted, which also checks each run."""
    with TemporaryDirectory(dir=dataset.parent) as output:
        command = (MBBN, dataset, output, "participant", "--nprocs", 1, *options)
        whole, again = time_command(*command), []
        for _ in range(3):
            for page in Path(output).glob("*.html"):
                page.unlink()
            again.append(time_command(*command))
    return whole, min(again, key=lambda cost: cost.cpu_seconds)


def large_index(inputs: Path) -> Iterator[Result]:
    dataset, atlas = series_dataset(inputs, 1), atlas_file(inputs, 200)
    with TemporaryDirectory(dir=inputs) as small, TemporaryDirectory(dir=inputs) as large:
        person = next(dataset.glob("sub-*/")).name
        options = ("participant", "--atlas", atlas, "--participant-label", person, "--overwrite")
        time_command(MBBN, dataset, large, *options)
        _add_people(Path(large), RUNS - 1)
        ours, alone = (
            time_command(MBBN, dataset, out, *options, repeats=3) for out in (large, small)
        )
        yield Result(
            f"One participant's job in a folder of {RUNS:,}", ours, "a folder of one", alone
        )
        for work, changed in (("with one row changed", True), ("with nothing to do", False)):
            yield Result(
                f"The index of {RUNS:,} runs, {work}",
                time_function(_update, large, person, changed),
            )
        if shutil.which("chromium"):
            cost = time_function(_open, large)
            # The work is the browser's, so this process's CPU time says nothing.
            cost = replace(cost, cpu_seconds=cost.seconds)
            yield Result("Opening that index in Chromium (always wall time)", cost)


def _add_people(output: Path, count: int) -> None:
    """Copies of the one row, with other numbers. Their folders are empty: no job looks inside."""
    index, rng = read_index(output), np.random.default_rng(0)
    assert index
    ((row,),) = index.runs.values()
    for number in range(count):
        person = f"sub-other{number:05}"
        (output / person).mkdir()
        (output / f"{person}.html").touch()
        figures = [value and round(value * rng.lognormal(0, 0.1), 6) for value in row.figures]
        own = {"name": f"{person}_task-rest", "mean_fd": round(rng.lognormal(-2, 0.5), 6)}
        index.runs[person] = [row._replace(figures=figures, **own)]
    write_index(output, index)


def _update(output: str, person: str, changed: bool):
    label = person.removeprefix("sub-")

    def work() -> None:
        if changed:
            mark_for_index(Path(output), label)
            (Path(output) / "logs" / "CITATION.md").unlink()  # So that all is written again.
        update_index(Path(output), Selection((label,)))

    return work


def _open(output: str):
    """From an empty tab until the first page of rows is drawn."""
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update"]
    chromium = sync_playwright().start().chromium
    browser = chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
    tabs = [browser.new_page() for _ in range(6)]

    def work() -> None:
        tab = tabs.pop()
        tab.goto((Path(output) / INDEX).as_uri())
        tab.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
        assert tab.evaluate("runs.length") == RUNS

    return work
