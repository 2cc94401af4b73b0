"""The figure of a measure's parcel tests, in the best form that the atlas allows."""

import pandas as pd

from bids_app.reports.drawings import connectome
from bids_app.reports.drawings.parcel_effects import draw_bars, draw_surface
from bids_app.reports.figure import Figure
from bids_app.reports.group.figure_tables import EFFECT, MOST_KEYS, Tested
from bids_app.reports.participant.charts import Colours

_MOST_ROWS, _MOST_BARS = 6, 20
_TABLE = "parcels.tsv"


def parcel_figures(tested: Tested) -> list[Figure]:
    """On the cortex for an image that covers it, as dots for centroids, and else as bars."""
    found = tested.significant("parcels")
    if found.empty or tested.measure.kind == "scalar":
        return []
    lead = f"Parcels with q < {tested.alpha:g}"
    if tested.measure.kind == "matrix":
        lead += f" for the mean of their {'edges' if tested.measure.symmetric else 'column'}"
    if not connectome.has_places(tested.source.atlas.loc[found["parcel"]]):
        return [_as_bars(tested, found, lead)]
    return (
        [_on_cortex(tested, found, lead)] if tested.source.cortex else _as_dots(tested, found, lead)
    )


def _on_cortex(tested: Tested, found: pd.DataFrame, lead: str) -> Figure:
    source, (keys, others) = tested.source, tested.shown_keys(found["band"].tolist(), _MOST_ROWS)
    assert source.cortex
    by_key = {key: _effects(found, key) for key in keys}
    colours = Colours.diverging(pd.concat(by_key.values()).to_numpy(), 100)
    caption = (
        f"{lead}, on the inflated surface fsaverage5. Grey is not significant or not tested. The "
        "atlas is a volume, so its borders here may be a few millimetres off. Any parcel that is "
        f'not on the cortex, or that these views miss, is a dot under "elsewhere".{others}'
    )
    drawing = draw_surface(by_key, source.atlas, source.cortex, colours, tested.scale)
    title = f"{tested.title}: parcels on the cortex"
    return source.save(tested.name("parcels"), drawing, title, caption, _TABLE)


def _as_dots(tested: Tested, found: pd.DataFrame, lead: str) -> list[Figure]:
    colours = Colours.diverging(found["cohens_d"].to_numpy(), 100)
    figures: list[Figure] = []
    for key in found["band"].unique()[:MOST_KEYS]:
        effects, title = _effects(found, key), f"{tested.title}, {key}"
        caption = f"{lead}, at their centroids."
        if len(effects) > connectome.MOST_LABELS:
            caption += f" The {connectome.LABELS_OF_MANY} strongest of {len(effects):,} are named."
        caption += " The surface is drawn only for an atlas image that covers most of the cortex."
        caption += tested.shown_keys(found["band"].tolist())[1]
        figures.append(
            tested.source.save(
                tested.name("parcels", key),
                connectome.draw_nodes(title, effects, tested.source.atlas, colours, tested.scale),
                f"{title}: parcels",
                caption,
                _TABLE,
                fold=bool(figures),
            )
        )
    return figures


def _as_bars(tested: Tested, found: pd.DataFrame, lead: str) -> Figure:
    shown = found[:_MOST_BARS]
    effects = shown["cohens_d"].set_axis(shown["parcel"] + ", " + shown["band"])
    if len(found) > len(shown):
        lead += f": the {len(shown)} strongest of {len(found):,} such tests"
    return tested.source.save(
        tested.name("parcels"),
        draw_bars(effects, tested.directions, EFFECT),
        f"{tested.title}: parcels",
        f"{lead}. They are not drawn on a brain, as their coordinates are not known.",
        _TABLE,
    )


def _effects(found: pd.DataFrame, key: str) -> pd.Series:
    return found[found["band"] == key].set_index("parcel")["cohens_d"]
