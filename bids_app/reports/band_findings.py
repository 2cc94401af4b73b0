"""Whether an effect is frequency-specific, which needs both an effect and a difference in it."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from bids_app.measures import Measure
from bids_app.reports.comparison import Comparison
from bids_app.reports.further_findings import count_units

# By the `unit` of `further_tests.tsv`, the table of the contrast's own tests.
_UNIT_TABLES = {"edge": "top_edges", "parcel": "parcels", "network pair": "networks"}


@dataclass(frozen=True)
class BandDifferences:
    """What a measure's tests of differences between bands show.

    Attributes
    ----------
    evidence
        `none`: no test is significant. `no effect`: one is, but no band has an effect in that
        kind of test. `weak`: none stays significant once it is corrected for the number of such
        sets of tests. `lone`: one does, but all are of one edge, parcel or pair of networks.
        `several` otherwise.
    rows
        The rows of `further_tests.tsv` that this rests on.
    """

    evidence: Literal["none", "no effect", "weak", "lone", "several"]
    rows: pd.DataFrame

    @property
    def extent(self) -> str:
        if self.evidence != "lone":
            return f"in {count_units(self.rows)}"
        place = self.rows[self.rows["significant"] > 0].iloc[0]
        ends = " and ".join(filter(None, place[["source", "target"]]))
        return f"at a single {place['unit']} ({ends})"


def band_differences(of: Comparison, measure: Measure) -> BandDifferences:
    rows = of.rows("further_tests", measure)
    if rows.empty or not rows["significant"].any():
        return BandDifferences("none", rows)
    rows = rows[rows.groupby("unit")["significant"].transform("any")]
    units = []
    for unit, table in _UNIT_TABLES.items():
        tests = of.rows(table, measure)
        in_bands = tests[~tests["band"].isin(measure.corrected_apart)]
        if len(in_bands) and in_bands["q"].min() < of.alpha:
            units.append(unit)
    if not rows["unit"].isin(units).any():
        return BandDifferences("no effect", rows)
    rows = rows[rows["unit"].isin(units)]
    sets = of.tables["further_tests"].groupby(["measure", "unit"]).ngroups * len(of.entry["Levels"])
    if rows["q"].min() * sets >= of.alpha:
        return BandDifferences("weak", rows)
    found = rows[rows["significant"] > 0]
    places = found[["unit", "source", "target"]].drop_duplicates()
    is_lone = len(places) == 1 and found["significant"].max() == 1
    return BandDifferences("lone" if is_lone else "several", rows)


def summarise_bands(of: Comparison) -> list[str]:
    """A sentence for the top of the page, if any difference is more than chance."""
    parts = [
        f"for {measure.title} {found.extent}"
        for measure in of.with_effect
        if (found := band_differences(of, measure)).evidence in ("lone", "several")
    ]
    return [f"The effect differs between bands {'; '.join(parts)}."] if parts else []


def describe_bands(of: Comparison, measure: Measure) -> str:
    """Nothing else in a report may say "frequency-specific"."""
    found = band_differences(of, measure)
    match found.evidence:
        case "several":
            return (
                f"The effect on {measure.title} is frequency-specific, as it differs between two "
                f"bands, {found.extent}."
            )
        case "lone":
            return f"Two bands differ {found.extent}, which says nothing of the effect elsewhere."
        case "weak":
            return (
                f"Two bands differ {found.extent}. Among all the sets of such tests, a difference "
                "this weak may be chance."
            )
        case "no effect":
            return (
                f"Two bands differ {found.extent}. No band itself shows an effect in such a test, "
                "so that may be chance."
            )
    return (
        "No test shows that the effect differs between bands. A result in one band alone is "
        "no evidence that it does."
    )
