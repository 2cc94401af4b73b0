"""The figure of each group's values for a measure's main findings, with its caption."""

from collections.abc import Iterator

import pandas as pd

from bids_app.reports.drawings.groups import draw_distributions
from bids_app.reports.figure import Figure
from bids_app.reports.group.figure_tables import Tested
from bids_app.reports.page import listed, number, probability
from bids_app.stats.distributions import FEWEST_FOR_SHAPE, FEWEST_SHOWN

_SCALES = {
    "fisher_z": "Fisher's z",
    "log_ratio": "Centred log-ratio",
    "relative": "Log of the relative value",
}
_MOST_PANELS = 3


def distribution_figures(tested: Tested) -> list[Figure]:
    """A panel for each significant one of the tests in `distributions.tsv`."""
    groups = tested.rows("distributions")
    if groups.empty or groups["n"].max() < FEWEST_SHOWN:
        return []
    if not (panels := list(_findings(tested, groups))[:_MOST_PANELS]):
        return []
    measure, entry = tested.measure, tested.entry
    label = _SCALES.get(measure.scale) or tested.title
    adjusted = f", adjusted for {listed(entry['Covariates'])}" if entry["Covariates"] else ""
    caption = (
        "These findings were picked for being the strongest, so the differences look larger here "
        f"than they would in new data. Values are on the tested scale{adjusted}."
    )
    if len(entry["Levels"]) > 1:
        caption += f" The statistics are those of {tested.level}."
    if tested.source.settings["within"]:
        caption += (
            " Each person's own mean is replaced by everyone's, so the spread is that of changes."
        )
    if groups["group"].str.contains("\N{ALMOST EQUAL TO}").any():
        caption += " The contrast is cut into bins, named by their means, for this figure only."
    caption += " Boxes show the quartiles and the median, and dots the mean."
    if groups["n"].max() >= FEWEST_FOR_SHAPE:
        caption += (
            f" From {FEWEST_FOR_SHAPE} people on, the density is drawn from the 5th to the 95th "
            "percentile."
        )
    caption += " No single person's value is drawn."
    drawing, title = draw_distributions(panels, label), f"{tested.title}: each group's values"
    return [
        tested.source.save(
            tested.name("distributions"), drawing, title, caption, "distributions.tsv"
        )
    ]


def _findings(tested: Tested, groups: pd.DataFrame) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """The lines of each panel's title, and its rows. Of each unit of a matrix, the strongest."""
    if tested.measure.kind != "matrix":
        tests = tested.significant("parcels").rename(columns={"parcel": "source"})
        for test, own in _matched(tests, groups, ["band", "source"]):
            yield [*filter(None, (test["source"], test["band"])), _result(test)], own
        return
    for unit, table in (("edge", "top_edges"), ("network pair", "networks")):
        rows = groups[groups["unit"] == unit]
        for test, own in _matched(tested.significant(table), rows, ["band", "source", "target"])[
            :1
        ]:
            source, target = test["source"], test["target"]
            ends = f"within {source}" if source == target else f"{source} and {target}"
            yield [f"{unit.capitalize()}, {test['band']}", ends, _result(test)], own
    if len(tests := tested.significant("components", "p")):
        rows, tests = groups[groups["unit"] == "component"], tests[tests["component"] == 1]
        for test, own in _matched(tests, rows, ["band"])[:1]:
            what, p = f"mean of its {test['edges']:,} edges", probability(test["p"])
            yield [f"Component 1, {test['band']}", what, f"corrected p = {p}"], own


def _matched(
    tests: pd.DataFrame, groups: pd.DataFrame, columns: list[str]
) -> list[tuple[pd.Series, pd.DataFrame]]:
    """Those of the `tests` that have rows in `groups`, in their order, with these rows."""
    if tests.empty:
        return []
    by_test = dict(list(groups.groupby(columns)))
    described = tests.merge(groups[columns].drop_duplicates())
    return [(test, by_test[tuple(test[columns])]) for _, test in described.iterrows()]


def _result(test: pd.Series) -> str:
    return f"d = {number(test['cohens_d'])}, q = {probability(test['q'])}"
