"""From preprocessed fMRI to each person's measures and scores, and to tests between groups."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bids_app.errors import InputError
from bids_app.version import __version__

if TYPE_CHECKING:
    from bids_app.api.analysis import analyse
    from bids_app.api.comparison import compare
    from bids_app.api.forecast import forecast
    from bids_app.api.images import atlas_parcels, extract
    from bids_app.api.networks import personal_networks
    from bids_app.api.regional import regional_measures
    from bids_app.api.scales import composite
    from bids_app.api.tools import evaluate, export, import_series, train
    from bids_app.api.trials import trial_betas
    from bids_app.api.voxels import voxel_series
    from bids_app.signals.run import BANDS
    from bids_app.store.stored import find_stored

__all__ = [
    "BANDS",
    "InputError",
    "__version__",
    "analyse",
    "atlas_parcels",
    "compare",
    "composite",
    "evaluate",
    "export",
    "extract",
    "find_stored",
    "forecast",
    "import_series",
    "personal_networks",
    "regional_measures",
    "train",
    "trial_betas",
    "voxel_series",
]

# Imported on first use, so that the commands start without NumPy.
_HOMES = {
    "BANDS": "signals.run",
    "analyse": "api.analysis",
    "atlas_parcels": "api.images",
    "compare": "api.comparison",
    "composite": "api.scales",
    "evaluate": "api.tools",
    "export": "api.tools",
    "extract": "api.images",
    "find_stored": "store.stored",
    "forecast": "api.forecast",
    "import_series": "api.tools",
    "personal_networks": "api.networks",
    "regional_measures": "api.regional",
    "train": "api.tools",
    "trial_betas": "api.trials",
    "voxel_series": "api.voxels",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"bids_app.{_HOMES[name]}"), name)
