"""From a table of trial betas to the events and regions that become tokens."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import nan_euclidean_distances

from bids_app.errors import InputError, did_you_mean
from bids_app.features.trials.description import FEATURE, TRIALS
from bids_app.features.trials.responses import impulse_height
from bids_app.io.condition_names import require_one_spelling
from bids_app.measures import Output
from bids_app.models.base import CohortShape
from bids_app.models.inference import FEATURE_SETTINGS

# MERGED: From a table of trial betas to the events and regions that become tokens.

MAX_TOKENS = 10_000
PARCELS, NETWORKS = "parcels", "networks"


@dataclass(frozen=True)
class EventBetas:
    """Events in the order of time: every trial has one for each phase.

    Attributes
    ----------
    betas : (events, regions) float32
        NaN where there is none.
    conditions : (events,) int
        Numbered from 1; 0 for a phase that its trial lacks.
    """

    betas: np.ndarray
    conditions: np.ndarray


def padded(sequences: Sequence[EventBetas]) -> tuple[np.ndarray, np.ndarray]:
    """(sequences, events, regions) betas and (sequences, events) conditions."""
    shape = len(sequences), max(len(own.betas) for own in sequences)
    betas = np.full((*shape, sequences[0].betas.shape[1]), np.nan, np.float32)
    conditions = np.zeros(shape, np.int64)
    for row, own in enumerate(sequences):
        betas[row, : len(own.betas)], conditions[row, : len(own.betas)] = own.betas, own.conditions
    return betas, conditions


def listed(setting: str) -> list[str]:
    return [word.strip() for word in setting.split(",") if word.strip()]


def choose_regions(
    setting: str, parcels: Sequence[str], networks: Sequence[str] | None
) -> dict[str, list[str]]:
    """Each region's parcels, for the setting `regions`: parcels, networks, or names of either."""
    by_network: dict[str, list[str]] = {}
    for parcel, network in zip(parcels, networks or (), strict=False):
        by_network.setdefault(network, []).append(parcel)
    alone = {parcel: [parcel] for parcel in parcels}
    if setting == PARCELS:
        return alone
    if setting == NETWORKS:
        if not by_network:
            raise InputError(
                "regions=networks: the atlas has no networks. Add a column network to its table, "
                "or name the parcels, as in --set regions=A,B,C."
            )
        return by_network
    known = by_network | alone
    for name in listed(setting) or [setting]:
        if name not in known:
            hint = did_you_mean(name, [PARCELS, NETWORKS, *known])
            raise InputError(
                f"The setting regions names '{name}', which is no parcel or network of the "
                f"atlas.{hint} Give parcels, networks, or such names with commas between them."
            )
    return {name: known[name] for name in listed(setting)}


def assign_phases(setting: str, conditions: Iterable[str]) -> dict[str, int]:
    """Each condition's phase, for a setting such as `cue,win|loss`. Others are left out.

    A word takes the condition of that name, and those that start with it and that no other word
    names more fully. Without phases, every event is a trial.
    """
    conditions = sorted(conditions)
    words = {
        word.strip(): phase for phase, own in enumerate(listed(setting)) for word in own.split("|")
    }
    if not words:
        return dict.fromkeys(conditions, 0)
    chosen = {}
    for name in conditions:
        if fitting := [word for word in words if name.lower().startswith(word.lower())]:
            chosen[name] = max(fitting, key=len)
    for word in words:
        if word not in chosen.values():
            raise InputError(
                f"The setting phases names '{word}', and no condition starts so."
                f"{did_you_mean(word, conditions)} The runs have {', '.join(conditions[:20])}."
            )
    return {name: words[word] for name, word in chosen.items()}


def arrange_events(table: pd.DataFrame, phase_of: Mapping[str, int]) -> np.ndarray:
    """(events,) rows of a table of trials, or -1 for a phase that a trial lacks.

    A new trial starts with each event whose phase does not come after that of the one before.
    """
    phases = table.iloc[:, 2].map(phase_of).to_numpy(float)
    rows = np.argsort(table.iloc[:, 0].to_numpy(), kind="stable")
    rows = rows[np.isfinite(phases[rows])]
    phases = phases[rows].astype(int)
    starts = np.diff(phases, prepend=np.inf) <= 0
    arranged = np.full((starts.sum(), max(phase_of.values()) + 1), -1)
    arranged[starts.cumsum() - 1, phases] = rows
    return arranged.ravel()


def event_betas(
    table: pd.DataFrame, members: Sequence[Sequence[int]], phase_of: Mapping[str, int]
) -> EventBetas:
    """A region's beta is the mean over those of its `members`, columns of parcels, with one."""
    rows, parcels = arrange_events(table, phase_of), table.iloc[:, 3:].to_numpy(float)
    membership = np.zeros((parcels.shape[1], len(members)))
    for region, own in enumerate(members):
        membership[own, region] = 1
    with np.errstate(invalid="ignore"):
        betas = np.nan_to_num(parcels) @ membership / (np.isfinite(parcels) @ membership)
    numbers = {name: number for number, name in enumerate(sorted(phase_of), 1)}
    conditions = table.iloc[:, 2].map(numbers).fillna(0).to_numpy(np.int64)
    return EventBetas(
        np.where(rows[:, None] >= 0, betas[rows], np.nan).astype(np.float32),
        np.where(rows >= 0, conditions[rows], 0),
    )


def require_few_tokens(events: int, regions: int, who: str) -> None:
    if (tokens := 1 + events * (regions + 1)) > MAX_TOKENS:
        raise InputError(
            f"{who} has {events:,} events in {regions:,} regions, which makes {tokens:,} tokens, "
            f"and the limit is {MAX_TOKENS:,}. Train on fewer regions (--set regions=networks, or "
            "regions=A,B,C), on fewer conditions (--set phases=A,B), or select fewer runs with "
            "--task-id or --session-label."
        )


# MERGED: SMOTE for sequences of trials (Chawla et al. 2002, doi:10.1613/jair.953).

NEIGHBOURS = 5


def smote(minority: Sequence[EventBetas], count: int, rng: np.random.Generator) -> list[EventBetas]:
    """`count` new sequences, each at a random point between a person and a near neighbour.

    People's designs differ. A new sequence has the first person's, and their own beta wherever
    the neighbour has none, or had another condition at that position.
    """
    if len(minority) < 2 or count < 1:
        return []
    betas, conditions = padded(minority)
    distances = nan_euclidean_distances(betas.reshape(len(betas), -1))
    np.fill_diagonal(distances, np.nan)
    nearest = np.argsort(distances, axis=1)[:, : min(NEIGHBOURS, len(minority) - 1)]
    made = []
    for person in np.resize(rng.permutation(len(minority)), count):
        other = rng.choice(nearest[person])
        alike = (conditions[person] == conditions[other])[:, None]
        step = np.float32(rng.random()) * np.nan_to_num(betas[other] - betas[person]) * alike
        made.append(EventBetas(betas[person] + step, conditions[person]))
    return made


# MERGED: What a new model takes from its cohort: the regions, the conditions, and how betas were
# MERGED: made.


def how_made(trials: Output) -> dict[str, Any]:
    """The parts of an architecture that any run must match."""
    keys = {"column": "TrialColumn", "estimator": "Estimator", "hrf": "HRF"}
    settings = {name: trials.sidecar[key] for name, key in keys.items()}
    return {FEATURE_SETTINGS: {FEATURE: settings}, "units": trials.measure.units}


def betas_for_model(
    trials: Output, architecture: Mapping[str, Any], repetition_time: float
) -> pd.DataFrame:
    """A run's table of trials, with the size of each response in the unit that the model learned.

    Models of release 0.2.0 may have learned SDs of each series, and impulses of TR / 50.
    """
    table, made = trials.values["trials"], how_made(trials)
    require_one_spelling({"the model": architecture["phase_of"], "This run": {*table.iloc[:, 2]}})
    scale = np.ones((len(table), table.shape[1] - 3))
    if modulation := trials.sidecar.get("Modulation"):
        scale *= np.array(modulation)[:, None]
    if "SeriesSD" in trials.sidecar:  # Else that release stored the run too, in its own units.
        unit, impulses, _ = architecture["units"].partition(", for impulses of ")
        if impulses:
            scale[table.iloc[:, 1] == 0] *= impulse_height(repetition_time)
        if unit == "SDs of the series":
            scale /= np.array(trials.sidecar["SeriesSD"], float)
            made["units"] = unit
        if made["units"] == unit:
            made["units"] = architecture["units"]
    _require_made_alike(made, architecture)
    return pd.concat([table.iloc[:, :3], table.iloc[:, 3:] * scale], axis=1)


def _require_made_alike(found: Mapping[str, Any], architecture: Mapping[str, Any]) -> None:
    if any(architecture[key] != value for key, value in found.items()):
        own, given = (
            f"{made['units']} ({', '.join(made[FEATURE_SETTINGS][FEATURE].values())})"
            for made in (architecture, found)
        )
        raise InputError(
            f"The model reads betas in {own}, and this run's are in {given}. Make them as those "
            "of its training runs were made, or train a model on these."
        )


def describe_cohort(cohort: CohortShape, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses a cohort in which someone has too many tokens."""
    events, first = defaultdict(list), None
    for participant, outputs in cohort.read_features([FEATURE]):
        if trials := outputs.get(TRIALS.name):
            first = first or trials
            _require_made_alike(how_made(trials), how_made(first))
            events[participant].append(trials.values["trials"].iloc[:, :3].copy())
    if first is None:
        raise InputError("This family reads task runs, and none is selected. Check --task-id.")
    parcels = next(iter(cohort.atlases))
    regions = choose_regions(settings["regions"], parcels, first.sidecar["ParcelNetworks"])
    conditions = {
        f"sub-{participant}": {name for table in own for name in table.iloc[:, 2]}
        for participant, own in events.items()
    }
    require_one_spelling(conditions)
    phase_of = assign_phases(settings["phases"], set().union(*conditions.values()))
    lengths = {
        participant: sum(len(arrange_events(table, phase_of)) for table in own)
        for participant, own in events.items()
    }
    longest = max(lengths, key=lengths.__getitem__)
    require_few_tokens(lengths[longest], len(regions), f"sub-{longest}")
    return how_made(first) | {
        "region_names": list(regions),
        "region_parcels": list(regions.values()),
        "phase_of": phase_of,
        "most_events": lengths[longest],
    }
