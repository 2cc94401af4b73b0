"""The figures of a group analysis: those that describe a cohort, and which tests have any."""

import numpy as np
import pandas as pd

from bids_app.measures import Measure
from bids_app.reports.drawings.groups import draw_spectra
from bids_app.reports.drawings.matrices import draw_matrices
from bids_app.reports.figure import Figure
from bids_app.reports.group.distribution_figures import distribution_figures
from bids_app.reports.group.edge_figures import (
    component_figures,
    describe_rows,
    edge_figures,
    network_figures,
)
from bids_app.reports.group.figure_tables import MOST_KEYS, Entry, FigureTables, Tested
from bids_app.reports.group.parcel_figures import parcel_figures
from bids_app.reports.page import capitalised
from bids_app.reports.participant.charts import Colours
from bids_app.stats.distributions import FEWEST_SHOWN
from bids_app.store.group_folder import StoredAnalysis, entry_measures, matrices_name

# Figures make up most of the page's size, so only the levels with the smallest p have them.
DRAWN_LEVELS = 3
_MOST_GROUPS = 45


class GroupFigures:
    """Each method writes the files of the figures that it returns, by their place on the page."""

    def __init__(self, analysis: StoredAnalysis) -> None:
        self._source = FigureTables(analysis)

    def is_drawn(self, entry: Entry, level: str) -> bool:
        if len(entry["Levels"]) <= DRAWN_LEVELS:
            return True
        tables = (self._source.rows(name, entry) for name in ("top_edges", "parcels"))
        tests = pd.concat([table.reindex(columns=["level", "p"]) for table in tables])
        smallest = tests.groupby("level")["p"].min().reindex(entry["Levels"]).astype(float)
        return level in smallest.nsmallest(DRAWN_LEVELS).index

    def of_cohort(self, entry: Entry) -> dict[str, list[Figure]]:
        means: list[Figure] = []
        for measure in entry_measures(entry):
            if measure.kind == "matrix" and entry["People"] >= FEWEST_SHOWN:
                means += self._mean(entry, measure)
        return {"spectra": self._spectra(entry), "means": means}

    def of_measure(self, entry: Entry, level: str, measure: Measure) -> dict[str, list[Figure]]:
        """The level "" is the test against zero."""
        slots = ("edges", "components", "networks", "parcels", "distributions")
        figures: dict[str, list[Figure]] = {slot: [] for slot in slots}
        if level and not self.is_drawn(entry, level):
            return figures
        tested = Tested(self._source, entry, level, measure)
        if measure.kind == "matrix":
            effects = self._source.analysis.matrices(tested.prefix, measure, "cohensd")
            figures["edges"] = edge_figures(tested, effects)
            figures["components"] = component_figures(tested, effects)
            figures["networks"] = network_figures(tested)
        figures["parcels"] = parcel_figures(tested)
        return figures | {"distributions": distribution_figures(tested)}

    def _mean(self, entry: Entry, measure: Measure) -> list[Figure]:
        source, prefix = self._source, entry["Prefix"]
        if not (means := source.analysis.matrices(prefix, measure, "mean")):
            return []
        caption = "Averaged on the scale on which it is tested"
        if measure.shaped_by_labels:
            caption += ", in the people whose label the model never saw"
        caption += f". {describe_rows(source.parcels.networks)}"
        if len(means) > MOST_KEYS:
            caption += f" Of {len(means)}, the first {MOST_KEYS} are drawn."
        keys, label = list(means)[:MOST_KEYS], capitalised(measure.title)
        values = np.stack([means[key] for key in keys])
        colours = Colours.diverging(values)
        if measure.scale == "log_ratio":
            values, label = (
                values * (values.shape[1] - 1),
                f"{label}, as a multiple of an even share",
            )
            colours = Colours.of_ratios(values)
        drawing = draw_matrices(
            dict(zip(keys, values, strict=True)), source.parcels, colours, label
        )
        name, table = (
            f"{prefix}stat-{measure.name}_desc-mean",
            matrices_name(prefix, measure.name, "mean"),
        )
        is_leading = measure.name in entry["LeadingMeasures"]
        title = f"Mean {measure.title}"
        return [source.save(name, drawing, title, caption, table, fold=not is_leading)]

    def _spectra(self, entry: Entry) -> list[Figure]:
        table = self._source.rows("spectra", entry)
        table = table[table["n"] >= FEWEST_SHOWN].dropna(subset="median")
        if table.empty:
            return []
        caption = (
            "Medians and quartiles, of everyone and by any group and site. A value that fewer than "
            f"{FEWEST_SHOWN} people have is left out."
        )
        sizes = table.groupby(["by", "group"])["n"].max()
        if len(sizes) > _MOST_GROUPS:
            largest = sizes.nlargest(_MOST_GROUPS).index
            table = table[pd.MultiIndex.from_frame(table[["by", "group"]]).isin(largest)]
            caption += f" The {_MOST_GROUPS} largest groups are drawn."
        name, title = f"{entry['Prefix']}desc-spectra", "Knees, cut-offs and exponents"
        return [self._source.save(name, draw_spectra(table), title, caption, "spectra.tsv")]
