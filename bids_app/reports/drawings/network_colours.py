"""A colour for each network, which is the same in every figure of an atlas."""

from collections.abc import Iterable
from itertools import cycle

# Near the colours in which Yeo's seven networks are usually shown.
_USUAL = {
    "Vis": "#781286",
    "SomMot": "#4682b4",
    "DorsAttn": "#00760e",
    "SalVentAttn": "#c43afa",
    "Limbic": "#b5c96a",
    "Cont": "#e69422",
    "Default": "#cd3e4e",
    "subcortex": "#3b3b3b",
    "cerebellum": "#8c6d46",
    "brainstem": "#1b9e9e",
    "other": "#999999",
}
_OTHERS = (
    *("#332288", "#44aa99", "#ddaa33", "#aa4499", "#117733", "#88ccee", "#882255", "#999933"),
    *("#ee7733", "#6699cc", "#664422", "#ee99aa", "#225555", "#bbcc33", "#9977dd", "#777777"),
    *("#cc3311", "#00bbdd", "#ffd92f", "#000000"),
)


def network_colours(networks: Iterable[str] | None) -> dict[str, str]:
    """By name, in the order of the matrices' blocks."""
    names = sorted(set(() if networks is None else networks))
    if _USUAL.keys() >= set(names):
        return {name: _USUAL[name] for name in names}
    return dict(zip(names, cycle(_OTHERS)))
