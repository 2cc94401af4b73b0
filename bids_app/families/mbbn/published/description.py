"""What `published` says of its measures and of its method."""

from collections.abc import Mapping
from typing import Any

from bids_app.measures import Measure
from bids_app.references import BAE, Methods
from bids_app.signals.run import BANDS

ATTENTION = Measure(
    "attention",
    "matrix",
    BANDS,
    "attention",
    "Attention shares out a weight of one from each parcel (row) over all parcels (columns), by "
    "queries and keys that the model learned for each volume. Its two directions differ, but "
    "show no direction of influence.",
    symmetric=False,
    biased_by=("length", "censoring", "coverage"),
    scale="log_ratio",
)
ATTRIBUTION = Measure(
    "attribution",
    "matrix",
    BANDS,
    "attribution",
    "Attribution is attention times the gradient of the spatial loss, which draws the bands' "
    "matrices apart.",
    symmetric=False,
    biased_by=("length", "censoring", "coverage"),
    shaped_by_labels=True,
)


def describe_method(settings: Mapping[str, Any]) -> Methods:
    bert = f"a {settings['layers'] * settings['layer_factor']}-layer BERT over volumes"
    parts = {
        "both": f"{bert} and attention between parcels",
        "temporal": f"{bert} alone",
        "spatial": "attention between parcels alone",
    }
    front = ", after a convolution" if settings["front"] == "convolution" else ""
    search = {"grid": "a grid search for the global minimum", "migrad": "iminuit's MIGRAD"}
    return Methods(
        f"It is the model of Bae et al. (2026), with {parts[settings['modules']]}{front}. It "
        f"dropped the first {settings['drop_volumes']} volumes of a run, read up to "
        f"{settings['read_volumes']} and split them into bands with the filter "
        f"'{settings['filter']}'. Its fit of the second knee is by least squares, with "
        f"{search[settings['knee_fit']]}.",
        (BAE,),
    )
