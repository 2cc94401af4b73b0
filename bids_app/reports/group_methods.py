"""The group level's methods paragraph, written from what an analysis did."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bids_app.measures import Measure
from bids_app.references import Methods, in_text
from bids_app.reports.citation import write_citation
from bids_app.reports.cohort_methods import (
    describe_characteristics,
    describe_people,
    describe_values,
)
from bids_app.reports.design_methods import describe_adjustment, describe_design
from bids_app.reports.group_references import BENJAMINI, BLONDEL, FREEDMAN, ZALESKY
from bids_app.reports.page import counted, listed
from bids_app.stats import graphs, leverage, permutation, variance
from bids_app.store.group_folder import StoredAnalysis, entry_measures
from bids_app.store.record import methods_from_json

# What was done if the analysis has rows in this table.
_BY_TABLE = {
    "spectrum_tests": Methods(
        "The same model tested each knee, cut-off and spectral exponent that varied between "
        "people, corrected together."
    ),
    "prediction": Methods(
        "The scores of people whose label the model had not seen were rated against the contrast, "
        "with 95% bootstrap intervals."
    ),
    "graphs": Methods(
        f"Graph measures were taken on the strongest {graphs.DENSITY:.0%} of the edges of each "
        "symmetrised mean matrix, kept connected by its maximum spanning tree: Louvain modularity "
        f"({in_text(BLONDEL)}), and clustering and path length relative to "
        f"{graphs.RANDOM_GRAPHS} random graphs with as many nodes and edges.",
        (BLONDEL,),
    ),
}

Entries = Sequence[Mapping[str, Any]]


def group_methods(analysis: StoredAnalysis) -> dict[str, Methods]:
    """Write the analysis's `CITATION_FILES`, and return the paragraphs for `methods.html`."""
    record = analysis.record
    stored = {"Text": record["ParticipantMethods"], "Cited": record.get("ParticipantCited", ())}
    paragraphs = {
        "Participant level": methods_from_json(stored),
        "Group level": describe_analysis(analysis),
    }
    write_citation(analysis.folder, paragraphs)
    return paragraphs


def describe_analysis(analysis: StoredAnalysis) -> Methods:
    """Only what the analysis's record and tables show to have been done."""
    settings, entries = analysis.record["Settings"], analysis.record["Cohorts"]
    tested, summary = [entry for entry in entries if entry["Levels"]], analysis.table("summary")
    measures = list({m.name: m for entry in entries for m in entry_measures(entry)}.values())
    parts = [
        describe_people(settings, entries, analysis.table("cohort")),
        describe_characteristics(analysis.table("table1")),
        describe_values(settings, measures),
    ]
    if tested:
        compared = [m for m in measures if any(m.name not in e["Withheld"] for e in tested)]
        parts += [
            _describe_model(settings, tested),
            _describe_tests(settings, compared, summary, analysis.parcels().networks is not None),
            *(_describe_withheld(entry, len(entries) > 1) for entry in tested),
        ]
        if settings["permutations"] and _all_of(tested, "LeadingMeasures"):
            parts.append(_describe_components(settings, tested, measures))
    if conditions := entries[0]["Conditions"]:
        parts.append(Methods(f"Only people with {listed(conditions)} were analysed."))
    parts.append(describe_design(settings, tested, analysis.table("further_tests")))
    if against_zero := [measure.title for measure in measures if measure.against_zero]:
        text = (
            f"The mean {listed(against_zero)} was tested against zero by one-sample t-tests, "
            "corrected for the false discovery rate over parcels and conditions "
            f"({in_text(BENJAMINI)})."
        )
        parts.append(Methods(text, (BENJAMINI,)))
    parts += [step for table, step in _BY_TABLE.items() if len(analysis.table(table))]
    return Methods.joined(parts)


def _describe_model(settings: Mapping[str, Any], tested: Entries) -> Methods:
    reference = settings["reference"]
    adjusted = {}
    for entry in tested:
        names = [*entry["Covariates"], *entry.get("ModeratedChanges", ())]
        adjusted[entry["Title"]] = (
            f"adjusted for {listed(names)}" if names else "without covariates"
        )
    if len(set(adjusted.values())) == 1:
        how = next(iter(adjusted.values()))
    else:
        how = "; ".join(f"{words} in {title}" for title, words in adjusted.items())
    contrast = settings["contrast"]
    if any(any(entry["Meanings"].values()) for entry in tested):
        contrast = f"the interaction {contrast}"
        if reference is not None:
            contrast += f" (reference: {reference})"
    elif reference is not None:
        contrast += f" against the level {reference}"
    adjustment = describe_adjustment(tested)
    sentences = [
        f"For each value, a linear model tested {contrast} in those who had that value, {how}.",
        adjustment.text,
        "Cohen's d was 2t / √df."
        if reference is None
        else "Cohen's d was the adjusted difference over the residual SD, or for a slope 2t / √df.",
        "Wherever the people's weights in an estimate had a kurtosis over "
        f"{leverage.ORDINARY_KURTOSIS:g}, or were uneven and the values heavy-tailed, its degrees "
        "of freedom were reduced to allow for that leverage.",
    ]
    if not settings["equal_variance"] and not all(entry["Clusters"] for entry in tested):
        sentences.append(
            "Where pooling variances would have understated that of the estimates by more than "
            f"{variance.MAX_UNDERSTATEMENT - 1:.0%}, people were weighted by the inverse of their "
            "group's or stratum's residual variance over edges."
        )
    if gaps := _all_of(tested, "GoesWith"):
        sentences.append(
            f"As {settings['contrast']} went with {listed(gaps)}, the standard errors of what "
            "this can shift were widened by the bias that it may leave."
        )
    return Methods(" ".join(filter(None, sentences)), adjustment.cited)


def _describe_tests(
    settings: Mapping[str, Any], measures: Sequence[Measure], summary: pd.DataFrame, networks: bool
) -> Methods:
    """`networks` is whether the parcels have any."""
    apart = [f"{m.title} ({key})" for m in measures for key in m.corrected_apart]
    directed = [m.title for m in measures if m.kind == "matrix" and not m.symmetric]
    with_cutoffs = "survive_cuts" in summary and summary["survive_cuts"].notna().any()
    return Methods(
        "Each pair of parcels was tested once"
        + (f", but in both directions for {listed(directed)}. " if directed else ". ")
        + "The same model tested the mean over "
        + ("each pair of networks and over " if networks else "")
        + "each parcel's edges, unless centring fixed that mean"
        + (
            ", and was fitted again to each band's edges with the cut-offs as further covariates"
            if with_cutoffs
            else ""
        )
        + ". Two-sided p values were corrected for the false discovery rate at "
        f"q < {settings['alpha']:g} ({in_text(BENJAMINI)}), for each measure and kind of test over "
        "all its bands or conditions together"
        + (f", but separately for {listed(apart)}." if apart else "."),
        (BENJAMINI,),
    )


def _describe_withheld(entry: Mapping[str, Any], name_cohort: bool) -> Methods:
    by_reason = defaultdict(list)
    for measure in entry_measures(entry):
        if reason := entry["Withheld"].get(measure.name):
            by_reason[reason].append(measure.title)
    where = f" in {entry['Title']}" if name_cohort else ""
    return Methods(
        " ".join(
            f"No test was made of {listed(titles)}{where}, as {reason}."
            for reason, titles in by_reason.items()
        )
    )


def _describe_components(
    settings: Mapping[str, Any], tested: Entries, measures: Sequence[Measure]
) -> Methods:
    titles = [m.title for m in measures if m.name in _all_of(tested, "LeadingMeasures")]
    strata = list(dict.fromkeys(e["PermutedWithin"] for e in tested if e["PermutedWithin"]))
    count, seed, draws = settings["permutations"], settings["random_seed"], []
    references = [ZALESKY]
    if not all(entry["Clusters"] for entry in tested):
        within = f" within {' or '.join(strata)}" if strata else ""
        draws.append(
            f"{counted(count, 'permutation')} of residuals (Freedman and Lane, 1983; seed {seed})"
            + within
        )
        references.append(FREEDMAN)
    if any(entry["Clusters"] for entry in tested):
        draws.append(f"{counted(count, 'wild bootstrap draw')} by cluster (seed {seed})")
    return Methods(
        f"The network-based statistic (Zalesky et al., 2010) used {listed(titles)} edges at "
        f"p < {permutation.EDGE_P:g} that {permutation.MIN_PRESENT:.0%} or more of the people had, "
        f"and {' or '.join(draws)}; it was corrected over the bands and both signs. The largest "
        "|t| in each of the same draws gave each edge's family-wise p.",
        tuple(references),
    )


def _all_of(entries: Entries, key: str) -> list[str]:
    return list(dict.fromkeys(item for entry in entries for item in entry[key]))
