"""The figures of a matrix's tests, with their captions: edges, components, pairs of networks."""

import numpy as np
import pandas as pd

from bids_app.reports.drawings import connectome
from bids_app.reports.drawings.chords import draw_chords
from bids_app.reports.drawings.matrices import draw_matrices, draw_network_pairs
from bids_app.reports.drawings.network_colours import network_colours
from bids_app.reports.figure import Figure
from bids_app.reports.group.figure_tables import MOST_KEYS, Tested
from bids_app.reports.page import counted, probability
from bids_app.reports.participant.charts import Colours
from bids_app.stats.permutation import EDGE_P
from bids_app.store.group_folder import EDGES, matrices_name

DRAWN_EDGES = connectome.MOST_LABELS // 2
_MOST_COMPONENTS, _MOST_LINES, _MOST_NETWORKS = 4, 500, 40


def edge_figures(tested: Tested, effects: dict[str, np.ndarray]) -> list[Figure]:
    """A connectome for each key with a finding, the strongest first; then every edge's effect."""
    found = tested.significant("top_edges")
    figures: list[Figure] = []
    totals = tested.rows("summary").set_index("band").get("significant", {})
    others = tested.shown_keys(found["band"].tolist())[1]
    for key in found["band"].unique()[:MOST_KEYS]:
        edges = found[found["band"] == key][:DRAWN_EDGES]
        edges, title = edges.assign(rises=edges["t"] > 0), f"{tested.title}, {key}"
        which = f"The {counted(len(edges), 'edge')}" if len(edges) > 1 else "The only edge"
        if totals[key] > len(edges):
            which = f"The {len(edges)} strongest of the {totals[key]:,} edges"
        figures.append(
            tested.source.save(
                tested.name("edges", key),
                connectome.draw_edges(title, edges, tested.source.atlas, tested.directions),
                f"{title}: the strongest edges",
                f"{which} at q < {tested.alpha:g}. {_describe_nodes(tested, edges)}{others}",
                "top_edges.tsv",
                fold=bool(figures),
            )
        )
    ranked = tested.rows("top_edges")
    if not effects or ranked.empty:
        return figures
    keys, others = tested.shown_keys(ranked.sort_values("p", kind="stable")["band"].tolist())
    shown = {key: effects[key] for key in keys}
    colours = Colours.diverging(np.stack(list(shown.values())))
    verdict = "" if len(found) else f" No edge has q < {tested.alpha:g}, so this may be noise."
    return [
        *figures,
        tested.source.save(
            tested.name("effects"),
            draw_matrices(shown, tested.source.parcels, colours, tested.scale),
            f"{tested.title}: the effect at every edge",
            f"Without a threshold.{verdict} {describe_rows(tested.source.parcels.networks)}"
            + others,
            EDGES,
            matrices_name(tested.prefix, tested.measure.name, "cohensd"),
            fold=found.empty,
        ),
    ]


def component_figures(tested: Tested, effects: dict[str, np.ndarray]) -> list[Figure]:
    """The significant components of the network-based statistic, the largest first."""
    found, atlas = tested.significant("components", "p"), tested.source.atlas
    figures: list[Figure] = []
    if found.empty:
        return []
    members = tested.rows("component_edges")
    for row in found.nlargest(_MOST_COMPONENTS, "edges").to_dict("records"):
        key, number = row["band"], row["component"]
        edges = members[(members["band"] == key) & (members["component"] == number)]
        ends = tuple(atlas.index.get_indexer(edges[end]) for end in ("source", "target"))
        edges = edges.iloc[np.argsort(-np.abs(effects[key][ends]), kind="stable")]
        edges = edges.assign(rises=row["direction"] == "increase")
        title = f"{tested.title}, {key}: component {number}"
        caption = (
            f"{counted(row['edges'], 'connected edge')} at p < {EDGE_P:g} among {row['parcels']} "
            f"parcels, with a corrected p of {probability(row['p'])}. That holds for the set as a "
            f"whole, and for none of its edges. {_describe_nodes(tested, edges)}"
        )
        if row["parcels"] > connectome.MOST_LABELS:
            caption += f" The {connectome.LABELS_OF_MANY} with the most are named."
        if len(edges) > _MOST_LINES:
            caption += f" Lines are drawn for the {_MOST_LINES} largest effects."
        if len(found) > _MOST_COMPONENTS and not figures:
            caption += f" The {_MOST_COMPONENTS} largest of {len(found)} components are drawn."
        figures.append(
            tested.source.save(
                tested.name(f"component{number}", key),
                connectome.draw_edges(title, edges, atlas, tested.directions, _MOST_LINES),
                title,
                caption,
                "component_edges.tsv",
                "components.tsv",
                fold=bool(figures),
            )
        )
    return figures


def network_figures(tested: Tested) -> list[Figure]:
    """A chord plot of the significant edges, and the tests of pairs of networks if any holds."""
    colours, figures = network_colours(tested.source.parcels.networks), []
    if not 1 < len(colours) <= _MOST_NETWORKS:
        return []
    edges, counts = tested.significant("top_edges"), tested.rows("network_counts")
    if len(edges) > DRAWN_EDGES and len(counts):  # The connectomes show fewer one by one.
        keys, others = tested.shown_keys(edges["band"].tolist())
        by_key = {key: counts[counts["band"] == key] for key in keys}
        caption = (
            f"All edges at q < {tested.alpha:g}. A ribbon's width is its share of those in its "
            "circle. Larger networks have more edges to begin with, and these counts are no test."
        )
        figures.append(
            tested.source.save(
                tested.name("chords"),
                draw_chords(by_key, colours, tested.directions),
                f"{tested.title}: significant edges by network",
                caption + others,
                "network_counts.tsv",
            )
        )
    if len(found := tested.significant("networks")):
        tests = tested.rows("networks")
        keys, others = tested.shown_keys([*found["band"], *tests["band"]])
        by_key = {key: tests[tests["band"] == key] for key in keys}
        figures.append(
            tested.source.save(
                tested.name("networks"),
                draw_network_pairs(by_key, tested.alpha, tested.measure.symmetric, tested.scale),
                f"{tested.title}: the effect by pair of networks",
                f"On the mean of their edges. Dots mark q < {tested.alpha:g}.{others}",
                "networks.tsv",
            )
        )
    return figures


def describe_rows(networks: tuple[str, ...] | None) -> str:
    order = "by network" if networks else "in the atlas's order"
    return f"Rows and columns are the parcels, {order}. Grey marks what has no value."


def _describe_nodes(tested: Tested, edges: pd.DataFrame) -> str:
    places = tested.source.atlas.loc[[*edges["source"], *edges["target"]]]
    where = "Parcels without coordinates stand on a ring"
    if connectome.has_places(places):
        where = "Parcels stand at their centroids, seen from the side, from behind and from above"
    return f"{where}, and are larger the more of these edges they have."
