"""From a group analysis's tables to the panels of its figures, for the report and for Python.

A panel shows one `Part`: a band, or any other key, of one measure. `significant_parts` and
`strongest_parts` choose them, and each `draw_*` function hands their rows to `reports.plotting`.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_app.measures import Measure
from bids_app.reports import plotting
from bids_app.reports.page import capitalised, number, probability
from bids_app.reports.plotting.brain import has_coordinates
from bids_app.reports.plotting.style import Target
from bids_app.stats.distributions import MIN_N_SHOWN
from bids_app.store.analysis import Analysis, CohortRecord, Comparison

TestTable = Literal["top_edges", "parcels", "networks", "components"]

# The keys of a measure that are drawn unless others are named.
MOST_KEYS = 4
LABELLED_EDGES, MOST_LINES, MOST_BARS, MOST_GROUPS = 10, 500, 20, 45
_MOST_DISTRIBUTIONS = 3
_SCALES = {
    "fisher_z": "Fisher's z",
    "log_ratio": "Centred log-ratio",
    "relative": "Log of the relative value",
}


class Part(NamedTuple):
    measure: Measure
    key: str

    @property
    def title(self) -> str:
        return f"{capitalised(self.measure.title)}, {self.key}"


def significant_tests(
    comparison: Comparison, table: TestTable, measure: Measure, key: str | None = None
) -> pd.DataFrame:
    """With the strongest first. Of components with equal p, that is the largest."""
    tests = getattr(comparison.tables_of(measure), table)
    tests = tests if key is None else tests[tests["band"] == key]
    if table == "components":
        tests = tests[tests["p"] < comparison.alpha]
        return tests.sort_values(["p", "edges"], ascending=[True, False], kind="stable")
    return tests[tests["q"] < comparison.alpha].sort_values("p", kind="stable")


def significant_parts(comparison: Comparison, table: TestTable, measure: Measure) -> list[Part]:
    """Those with a significant test in this table, the strongest first."""
    keys = significant_tests(comparison, table, measure)["band"].unique()
    return [Part(measure, key) for key in keys]


def strongest_parts(comparison: Comparison, table: TestTable, measure: Measure) -> list[Part]:
    """Those with any test in this table, the strongest first."""
    tests = getattr(comparison.tables_of(measure), table).sort_values("p", kind="stable")
    return [Part(measure, key) for key in tests["band"].unique()]


def signs(comparison: Comparison) -> tuple[str, str]:
    """What red and blue mean."""
    level, settings = comparison.level, comparison.settings
    if not level:
        return "above zero", "below zero"
    if comparison.is_interaction:
        return f"positive interaction {level}", f"negative interaction {level}"
    if settings.reference is None:
        return f"rising with {level}", f"falling with {level}"
    groups = f"in {comparison.name} than in {settings.name_level(settings.reference)}"
    return f"higher {groups}", f"lower {groups}"


def draw_edges(
    comparison: Comparison, parts: Sequence[Part], count: int = LABELLED_EDGES, axes: Target = None
) -> Figure:
    """Each part's strongest significant edges."""
    edges = {p.title: significant_tests(comparison, "top_edges", *p)[:count] for p in parts}
    atlas = comparison.analysis.atlas
    return plotting.plot_connectome(edges, atlas, signs=signs(comparison), axes=axes)


def draw_components(
    comparison: Comparison, components: Sequence[tuple[Part, int]], axes: Target = None
) -> Figure:
    """Each is a part and the number of one of its components."""
    atlas, edges = comparison.analysis.atlas, {}
    for part, component in components:
        members = comparison.tables_of(part.measure).component_edges
        members = members[(members["band"] == part.key) & (members["component"] == component)]
        ends = tuple(atlas.index.get_indexer(members[end]) for end in ("source", "target"))
        effects = comparison.analysis.matrices(comparison.prefix, part.measure, "cohensd")
        members = members.assign(cohens_d=effects[part.key][ends])
        by_size = members.sort_values("cohens_d", key=abs, ascending=False, kind="stable")
        edges[f"{part.title}: component {component}"] = by_size
    return plotting.plot_connectome(
        edges, atlas, signs=signs(comparison), most_lines=MOST_LINES, axes=axes
    )


def draw_effects(
    comparison: Comparison, measure: Measure, keys: Sequence[str], axes: Target = None
) -> Figure:
    """Cohen's d at every edge."""
    analysis, names = comparison.analysis, comparison.analysis.atlas.index
    effects = analysis.matrices(comparison.prefix, measure, "cohensd")
    labelled = {k: pd.DataFrame(effects[k], names, names) for k in measure.keys if k in keys}
    return plotting.plot_matrices(labelled, analysis.atlas, label=_effect(comparison), axes=axes)


def draw_means(
    analysis: Analysis, measure: Measure, means: dict[str, np.ndarray], axes: Target = None
) -> Figure:
    """`means` are (parcels, parcels) by key. Shares are drawn as multiples of an even one."""
    names, is_share = analysis.atlas.index, measure.scale == "log_ratio"
    factor, label = (len(names) - 1, "Multiple of an even share") if is_share else (1, "Mean")
    labelled = {key: pd.DataFrame(factor * mean, names, names) for key, mean in means.items()}
    return plotting.plot_matrices(labelled, analysis.atlas, label=label, log=is_share, axes=axes)


def draw_chords(comparison: Comparison, parts: Sequence[Part], axes: Target = None) -> Figure:
    counts = {part.title: _rows(comparison, "network_counts", part) for part in parts}
    atlas = comparison.analysis.atlas
    return plotting.plot_chords(counts, atlas, signs=signs(comparison), axes=axes)


def draw_network_pairs(
    comparison: Comparison, parts: Sequence[Part], axes: Target = None
) -> Figure:
    tests = {part.title: _rows(comparison, "networks", part) for part in parts}
    label = _effect(comparison)
    return plotting.plot_network_pairs(tests, alpha=comparison.alpha, label=label, axes=axes)


def parcel_form(
    comparison: Comparison, parts: Sequence[Part]
) -> Literal["surface", "markers", "bars"]:
    """The best form that the atlas allows for these parts' significant parcels."""
    names = pd.concat([significant_tests(comparison, "parcels", *p)["parcel"] for p in parts])
    if not has_coordinates(comparison.analysis.atlas.loc[names]):
        return "bars"
    return "markers" if comparison.analysis.tables.atlas_fsaverage5.empty else "surface"


def draw_parcels(comparison: Comparison, parts: Sequence[Part], axes: Target = None) -> Figure:
    analysis, label, form = comparison.analysis, _effect(comparison), parcel_form(comparison, parts)
    tests = {part.title: significant_tests(comparison, "parcels", *part) for part in parts}
    if form == "bars":
        named = [t.set_index(t["parcel"] + f" ({title})") for title, t in tests.items()]
        strongest = pd.concat([table[: max(MOST_BARS // len(parts), 1)] for table in named])
        return plotting.plot_bars(strongest["cohens_d"], signs=signs(comparison), axes=axes)
    effects = {title: table.set_index("parcel")["cohens_d"] for title, table in tests.items()}
    if form == "markers":
        return plotting.plot_markers(effects, analysis.atlas, label=label, axes=axes)
    vertices = analysis.tables.atlas_fsaverage5
    return plotting.plot_surface(effects, analysis.atlas, vertices, label=label, axes=axes)


def described_findings(comparison: Comparison, measure: Measure) -> dict[str, pd.DataFrame]:
    """By panel title, the rows of `distributions.tsv` for the measure's significant findings."""
    groups = comparison.tables_of(measure).distributions
    if not (groups["n"] >= MIN_N_SHOWN).any():
        return {}
    return dict(list(_findings(comparison, measure, groups))[:_MOST_DISTRIBUTIONS])


def draw_distributions(comparison: Comparison, measure: Measure, axes: Target = None) -> Figure:
    label = _SCALES.get(measure.scale) or capitalised(measure.title)
    findings = described_findings(comparison, measure)
    return plotting.plot_distributions(findings, label=label, axes=axes)


def shown_spectra(analysis: Analysis, cohort: CohortRecord) -> pd.DataFrame:
    """The rows of `spectra.tsv` that rest on enough people to be shown."""
    table = analysis.tables.select(task=cohort.task, session=cohort.session).spectra
    return table[table["n"] >= MIN_N_SHOWN].dropna(subset="median")


def draw_spectra(spectra: pd.DataFrame, axes: Target = None) -> Figure:
    """Of many groups, the largest."""
    largest = spectra.groupby(["by", "group"])["n"].max().nlargest(MOST_GROUPS).index
    is_shown = pd.MultiIndex.from_frame(spectra[["by", "group"]]).isin(largest)
    return plotting.plot_spectra(spectra[is_shown], axes=axes)


def _effect(comparison: Comparison) -> str:
    return f"Cohen's d (red: {signs(comparison)[0]})"


def _rows(comparison: Comparison, table: str, part: Part) -> pd.DataFrame:
    rows = getattr(comparison.tables_of(part.measure), table)
    return rows[rows["band"] == part.key]


def _findings(
    comparison: Comparison, measure: Measure, groups: pd.DataFrame
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Of a matrix, the strongest edge, pair of networks and component. Else any parcel or value."""
    if measure.kind != "matrix":
        tests = significant_tests(comparison, "parcels", measure)
        for test, rows in _matched(tests.rename(columns={"parcel": "source"}), groups, "source"):
            yield "\n".join(filter(None, [test["source"], test["band"], _statistics(test)])), rows
        return
    tables: dict[str, TestTable] = {"edge": "top_edges", "network pair": "networks"}
    for unit, table in tables.items():
        tests = significant_tests(comparison, table, measure)
        for test, rows in _matched(tests, groups[groups["unit"] == unit], "source", "target")[:1]:
            source, target = test["source"], test["target"]
            ends = f"within {source}" if source == target else f"{source} and {target}"
            yield f"{unit.capitalize()}, {test['band']}\n{ends}\n{_statistics(test)}", rows
    tests = significant_tests(comparison, "components", measure).query("component == 1")
    for test, rows in _matched(tests, groups[groups["unit"] == "component"])[:1]:
        size, p = f"mean of its {test['edges']:,} edges", probability(test["p"])
        yield f"Component 1, {test['band']}\n{size}\ncorrected p = {p}", rows


def _matched(
    tests: pd.DataFrame, groups: pd.DataFrame, *columns: str
) -> list[tuple[pd.Series, pd.DataFrame]]:
    """Those of the `tests` that have rows in `groups`, in their order, with these rows."""
    keys = ["band", *columns]
    by_test = dict(list(groups.groupby(keys)))
    described = tests.merge(groups[keys].drop_duplicates()) if len(tests) and by_test else tests[:0]
    return [(test, by_test[tuple(test[keys])]) for _, test in described.iterrows()]


def _statistics(test: pd.Series) -> str:
    return f"d = {number(test['cohens_d'])}, q = {probability(test['q'])}"
