"""What a new model takes from its cohort: the regions, the conditions, and how betas were made."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.families.trial_transformer import tokens
from bids_app.features.trials.description import FEATURE, TRIALS
from bids_app.features.trials.responses import impulse_height
from bids_app.io.condition_names import require_one_spelling
from bids_app.measures import Output
from bids_app.models.base import CohortShape
from bids_app.models.inference import FEATURE_SETTINGS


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
    regions = tokens.choose_regions(settings["regions"], parcels, first.sidecar["ParcelNetworks"])
    conditions = {
        f"sub-{participant}": {name for table in own for name in table.iloc[:, 2]}
        for participant, own in events.items()
    }
    require_one_spelling(conditions)
    phase_of = tokens.assign_phases(settings["phases"], set().union(*conditions.values()))
    lengths = {
        participant: sum(len(tokens.arrange_events(table, phase_of)) for table in own)
        for participant, own in events.items()
    }
    longest = max(lengths, key=lengths.__getitem__)
    tokens.require_few_tokens(lengths[longest], len(regions), f"sub-{longest}")
    return how_made(first) | {
        "region_names": list(regions),
        "region_parcels": list(regions.values()),
        "phase_of": phase_of,
        "most_events": lengths[longest],
    }
