"""The part of the group level's methods on who was analysed, and on their values."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bids_app.cohort.derived import WITHOUT_GLOBAL_SIGNAL
from bids_app.measures import Measure
from bids_app.references import Methods
from bids_app.reports.page import counted, listed
from bids_app.store.group_folder import entry_measures

_SCALES = {
    "fisher_z": "Fisher's z",
    "log_ratio": "a centred log-ratio, over the parcels that the groups share",
    "relative": "a logarithm, less the run's overall level",
}


def describe_people(
    settings: Mapping[str, Any], entries: Sequence[Mapping[str, Any]], groups: pd.DataFrame
) -> Methods:
    """`groups` is `cohort.tsv`, whose groups are of visits where sessions are compared."""
    cohorts, missing = [], []
    for entry in (entry for entry in entries if entry["People"]):
        own = groups[(groups["task"] == entry["Task"]) & (groups["session"] == entry["Session"])]
        sizes = ", ".join(f"{row.group}: {row.n}" for row in own.itertuples() if row.group)
        people = counted(entry["People"], "person", "people")
        if entry["Visits"] != entry["People"]:
            people += f" with {counted(entry['Visits'], settings['within'] or 'session')} in all"
        cohorts.append(f"{people}{f' ({sizes})' if sizes else ''} in {entry['Title']}")
        where = f"In {entry['Title']}: " if len(entries) > 1 else ""
        for measure in entry_measures(entry):
            sizes = entry.get("SampleSizes", {}).get(measure.name, {})
            missing += [f" {where}{s}" for s in describe_missing(measure, sizes, entry["People"])]
        if truncated := entry.get("TruncatedParcels"):
            missing.append(
                f" {where}Parcels in which the field of view went with {settings['contrast']} "
                f"were not tested ({len(truncated):,})."
            )
    return Methods(
        f"Runs with a known mean framewise displacement over {settings['max_mean_fd']:g} mm, and "
        f"people with under {settings['min_minutes']:g} minutes of data, were left out. The "
        f"analysis took in {listed(cohorts)}.{''.join(missing)}"
    )


def describe_missing(
    measure: Measure, sizes: Mapping[str, Mapping[str, int]], people: int
) -> list[str]:
    """Sentences on the keys that only some people have, from a measure's `SampleSizes`."""
    keys_by_size: dict[int, list[str]] = {}
    for key, by_group in sizes.items():
        keys_by_size.setdefault(by_group[""], []).append(key)
    return [
        f"Only {size:,} of the {people:,} people contributed to {measure.title}"
        + ("." if len(keys) == len(measure.keys) else f" ({', '.join(keys)}).")
        for size, keys in keys_by_size.items()
        if size
    ]


def describe_durations(durations: Mapping[str, Mapping[str, float]], contrast: str) -> list[str]:
    """A sentence for each condition of a cohort's `TrialDurations`."""
    sentences = []
    for condition, by_group in durations.items():
        means = listed([f"{seconds:.2f} s in {group}" for group, seconds in by_group.items()])
        sentences.append(
            f"The duration of '{condition}' trials goes with {contrast}"
            f"{f' ({means})' if means else ''}, which alone can make betas differ."
        )
    return sentences


def describe_characteristics(table: pd.DataFrame) -> Methods:
    """From `table1.tsv`."""
    if not (tests := [test for test in table["test"].unique() if test]):
        return Methods("")
    return Methods(
        "The cohort's characteristics were each tested against the contrast, two-sided and "
        f"without correcting for their number ({'; '.join(tests)})."
    )


def describe_values(settings: Mapping[str, Any], measures: Sequence[Measure]) -> Methods:
    sentences = []
    if any(measure.name == WITHOUT_GLOBAL_SIGNAL for measure in measures):
        sentences.append(
            "Band correlation was also computed without the global signal, by regressing out the "
            "mean of the band's standardised parcel signals."
        )
    for scale, words in _SCALES.items():
        if titles := [measure.title for measure in measures if measure.scale == scale]:
            sentences.append(f"Values of {listed(titles)} were taken as {words}.")
    if titles := [measure.title for measure in measures if measure.shaped_by_labels]:
        sentences.append(
            f"Values of {listed(titles)} counted only in people on whose label the model was not "
            "trained."
        )
    session = "" if settings["pool_sessions"] else " and session"
    sentences.append(f"Each person's runs of a task{session} were averaged by duration.")
    return Methods(" ".join(sentences))
