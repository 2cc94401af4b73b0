"""Comparisons made of a few rows, for the verdict and the sentences on it."""

from dataclasses import replace

import pandas as pd

from bids_app.families.mbbn.portable.description import ATTENTION
from bids_app.features.correlation import CORRELATION
from bids_app.group.verdict import judge
from bids_app.store.analysis import Analysis, AnalysisSettings, CohortRecord
from bids_app.store.group_tables import Tables
from tests.cohorts import make_parcels

COHORT = CohortRecord("rest", "", "task rest", "", 20, 20, levels={"autism": ""})
KEYS = {"task": "rest", "session": "", "level": "autism"}


def comparison(tables, **cohort):
    cohorts, settings = [replace(COHORT, **cohort)], AnalysisSettings(contrast="drug")
    analysis = Analysis(settings, make_parcels(), cohorts, tables)
    return replace(analysis, verdicts=[judge(analysis.comparison())]).comparison()


def with_smallest_q(edge_q, differing=0, differing_q=0.001):
    """One test in each set of correlation, where so many edges differ between two bands."""
    keys = KEYS | {"measure": CORRELATION.name, "band": ["low", "broadband"]}
    differences = {"unit": "edge", "tests": 10005, "significant": [differing, 0]}
    rows = pd.DataFrame(keys | differences | {"source": "a", "target": "b", "q": [differing_q, 1]})
    tables = Tables(
        top_edges=pd.DataFrame(keys | {"q": edge_q}),
        parcels=pd.DataFrame(keys | {"q": 0.9}),
        networks=pd.DataFrame(keys | {"q": 0.9}),
        further_tests=pd.concat([rows, rows.assign(unit="parcel", significant=0, q=1)]),
    )
    return comparison(tables, measures=[CORRELATION])


def with_two_measures(attention_q, **columns):
    """Correlation has a strong effect in the low band, and attention one with this q."""
    names = [ATTENTION.name, CORRELATION.name]
    keys = KEYS | {"measure": names, "band": "low"}
    attention = Tables(top_edges=pd.DataFrame(keys | {"q": attention_q})[:1])
    more = Tables(**{name: pd.DataFrame(keys | values) for name, values in columns.items()})
    tables = Tables.concat([attention, with_smallest_q([1e-9, 1]).tables, more])
    return comparison(tables, measures=[ATTENTION, CORRELATION], leading_measures=names)
