"""From tables of trial betas to the sequences of events and regions that become tokens.

A new model takes its regions and conditions from its cohort (`cohort_settings`). Each run's betas
are then brought to the model's units and arranged by trial and phase. For training, sequences are
padded into batches, and the rarer class is oversampled by SMOTE (Chawla et al., 2002).
"""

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
from bids_app.measures import Output
from bids_app.models.base import CohortShape
from bids_app.models.inference import FEATURE_SETTINGS
from bids_app.store.pooling import require_one_spelling

MAX_TOKENS = 10_000
PARCELS, NETWORKS = "parcels", "networks"
NEIGHBOURS = 5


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


def cohort_settings(cohort: CohortShape, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that follow from the cohort: regions, conditions, and how betas were estimated.

    A cohort in which someone has too many tokens is refused.
    """
    events, first = defaultdict(list), None
    for participant, outputs in cohort.read_features([FEATURE]):
        if trials := outputs.get(TRIALS.name):
            first = first or trials
            _check_same_estimation(estimation_settings(trials), estimation_settings(first))
            events[participant].append(trials.values["trials"].iloc[:, :3].copy())
    if first is None:
        raise InputError("This family reads task runs, and none is selected. Check --task-id.")
    parcels = next(iter(cohort.atlases))
    regions = choose_regions(settings["regions"], parcels, first.sidecar["ParcelNetworks"])
    conditions = {
        f"sub-{participant}": {name for table in tables for name in table.iloc[:, 2]}
        for participant, tables in events.items()
    }
    require_one_spelling(conditions)
    phase_of = assign_phases(settings["phases"], set().union(*conditions.values()))
    lengths = {
        participant: sum(len(arrange_events(table, phase_of)) for table in tables)
        for participant, tables in events.items()
    }
    longest = max(lengths, key=lengths.__getitem__)
    check_token_limit(lengths[longest], len(regions), f"sub-{longest}")
    return estimation_settings(first) | {
        "region_names": list(regions),
        "region_parcels": list(regions.values()),
        "phase_of": phase_of,
        "most_events": lengths[longest],
    }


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
    for name in split_commas(setting) or [setting]:
        if name not in known:
            hint = did_you_mean(name, [PARCELS, NETWORKS, *known])
            raise InputError(
                f"The setting regions names '{name}', which is no parcel or network of the "
                f"atlas.{hint} Give parcels, networks, or such names with commas between them."
            )
    return {name: known[name] for name in split_commas(setting)}


def assign_phases(setting: str, conditions: Iterable[str]) -> dict[str, int]:
    """Each condition's phase, for a setting such as `cue,win|loss`. Others are left out.

    A word takes the condition of that name, and those that start with it and that no other word
    names more fully. Without phases, every event is a trial.
    """
    conditions = sorted(conditions)
    words = {
        word.strip(): phase
        for phase, alternatives in enumerate(split_commas(setting))
        for word in alternatives.split("|")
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


def split_commas(setting: str) -> list[str]:
    return [word.strip() for word in setting.split(",") if word.strip()]


def estimation_settings(trials: Output) -> dict[str, Any]:
    """How the betas were estimated, as the settings of a model, which every run must match."""
    keys = {"column": "TrialColumn", "estimator": "Estimator", "hrf": "HRF"}
    settings = {name: trials.sidecar[key] for name, key in keys.items()}
    return {FEATURE_SETTINGS: {FEATURE: settings}, "units": trials.measure.units}


def _check_same_estimation(estimation: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    if any(settings[key] != value for key, value in estimation.items()):
        expected, actual = (
            f"{each['units']} ({', '.join(each[FEATURE_SETTINGS][FEATURE].values())})"
            for each in (settings, estimation)
        )
        raise InputError(
            f"The model reads betas in {expected}, and this run's are in {actual}. Make them as "
            "those of its training runs were each, or train a model on these."
        )


def betas_for_model(
    trials: Output, settings: Mapping[str, Any], repetition_time: float
) -> pd.DataFrame:
    """A run's table of trials, with the size of each response in the units that the model reads.

    A model with the setting `conversion` reads other units than the feature stores. Its betas are
    divided by each series' SD (`series_sd`), or those of events without a duration are scaled to
    nilearn's impulse, which lasts TR / 50 (`impulses`).
    """
    table, estimation = trials.values["trials"], estimation_settings(trials)
    require_one_spelling({"the model": settings["phase_of"], "This run": {*table.iloc[:, 2]}})
    scale = np.ones((len(table), table.shape[1] - 3))
    if modulation := trials.sidecar.get("Modulation"):
        scale *= np.array(modulation)[:, None]
    if (conversion := settings.get("conversion")) and "SeriesSD" in trials.sidecar:
        if conversion["impulses"]:
            scale[table.iloc[:, 1] == 0] *= impulse_height(repetition_time)
        if conversion["series_sd"]:
            scale /= np.array(trials.sidecar["SeriesSD"], float)
        if conversion["series_sd"] or estimation["units"] == conversion["units"]:
            estimation["units"] = settings["units"]
    _check_same_estimation(estimation, settings)
    return pd.concat([table.iloc[:, :3], table.iloc[:, 3:] * scale], axis=1)


def event_betas(
    table: pd.DataFrame, members: Sequence[Sequence[int]], phase_of: Mapping[str, int]
) -> EventBetas:
    """A region's beta is the mean over those of its `members`, columns of parcels, with one."""
    rows, parcels = arrange_events(table, phase_of), table.iloc[:, 3:].to_numpy(float)
    membership = np.zeros((parcels.shape[1], len(members)))
    for region, columns in enumerate(members):
        membership[columns, region] = 1
    with np.errstate(invalid="ignore"):
        betas = np.nan_to_num(parcels) @ membership / (np.isfinite(parcels) @ membership)
    numbers = {name: number for number, name in enumerate(sorted(phase_of), 1)}
    conditions = table.iloc[:, 2].map(numbers).fillna(0).to_numpy(np.int64)
    return EventBetas(
        np.where(rows[:, None] >= 0, betas[rows], np.nan).astype(np.float32),
        np.where(rows >= 0, conditions[rows], 0),
    )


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


def check_token_limit(events: int, regions: int, who: str) -> None:
    if (tokens := 1 + events * (regions + 1)) > MAX_TOKENS:
        raise InputError(
            f"{who} has {events:,} events in {regions:,} regions, which makes {tokens:,} tokens, "
            f"and the limit is {MAX_TOKENS:,}. Train on fewer regions (--set regions=networks, or "
            "regions=A,B,C), on fewer conditions (--set phases=A,B), or select fewer runs with "
            "--task-id or --session-label."
        )


def padded(sequences: Sequence[EventBetas]) -> tuple[np.ndarray, np.ndarray]:
    """(sequences, events, regions) betas and (sequences, events) conditions."""
    shape = len(sequences), max(len(sequence.betas) for sequence in sequences)
    betas = np.full((*shape, sequences[0].betas.shape[1]), np.nan, np.float32)
    conditions = np.zeros(shape, np.int64)
    for row, sequence in enumerate(sequences):
        betas[row, : len(sequence.betas)], conditions[row, : len(sequence.betas)] = (
            sequence.betas,
            sequence.conditions,
        )
    return betas, conditions


def smote(minority: Sequence[EventBetas], count: int, rng: np.random.Generator) -> list[EventBetas]:
    """`count` new sequences, each at a random point between a person and a near neighbour.

    People's designs differ. A new sequence has the first person's, and keeps their beta wherever
    the neighbour has none, or had another condition at that position.
    """
    if len(minority) < 2 or count < 1:
        return []
    betas, conditions = padded(minority)
    distances = nan_euclidean_distances(betas.reshape(len(betas), -1))
    np.fill_diagonal(distances, np.nan)
    nearest = np.argsort(distances, axis=1)[:, : min(NEIGHBOURS, len(minority) - 1)]
    synthetic = []
    for person in np.resize(rng.permutation(len(minority)), count):
        other = rng.choice(nearest[person])
        alike = (conditions[person] == conditions[other])[:, None]
        step = np.float32(rng.random()) * np.nan_to_num(betas[other] - betas[person]) * alike
        synthetic.append(EventBetas(betas[person] + step, conditions[person]))
    return synthetic
