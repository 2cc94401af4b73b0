"""The group level's methods paragraph, written from what an analysis did."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from bids_app.group.forming import MAX_SESSION_INFLATION
from bids_app.group.values import WITHOUT_GLOBAL_SIGNAL
from bids_app.measures import Measure
from bids_app.references import Methods, Reference, in_text
from bids_app.reports.citation import write_citation
from bids_app.reports.page import counted, listed
from bids_app.stats import graphs, leverage, permutation, terms, variance
from bids_app.store.group_folder import StoredAnalysis, entry_measures
from bids_app.store.record import methods_from_json

# MERGED: The part of the group level's methods on who was analysed, and on their values.

_SCALES = {
    "fisher_z": "Fisher's z",
    "log_ratio": "a centred log-ratio, over the parcels that the groups share",
    "relative": "a logarithm, less the run's overall level",
}


def describe_people(
    settings: Mapping[str, Any], entries: Sequence[Mapping[str, Any]], groups: pd.DataFrame
) -> Methods:
    """`groups` is `cohort.tsv`, whose groups are of visits where sessions are compared."""
    cohorts, missing = [], []
    for entry in (entry for entry in entries if entry["People"]):
        own = groups[(groups["task"] == entry["Task"]) & (groups["session"] == entry["Session"])]
        sizes = ", ".join(f"{row.group}: {row.n}" for row in own.itertuples() if row.group)
        people = counted(entry["People"], "person", "people")
        if entry["Visits"] != entry["People"]:
            people += f" with {counted(entry['Visits'], settings['within'] or 'session')} in all"
        cohorts.append(f"{people}{f' ({sizes})' if sizes else ''} in {entry['Title']}")
        where = f"In {entry['Title']}: " if len(entries) > 1 else ""
        for measure in entry_measures(entry):
            sizes = entry.get("SampleSizes", {}).get(measure.name, {})
            missing += [f" {where}{s}" for s in describe_missing(measure, sizes, entry["People"])]
        if truncated := entry.get("TruncatedParcels"):
            missing.append(
                f" {where}Parcels in which the field of view went with {settings['contrast']} "
                f"were not tested ({len(truncated):,})."
            )
    return Methods(
        f"Runs with a known mean framewise displacement over {settings['max_mean_fd']:g} mm, and "
        f"people with under {settings['min_minutes']:g} minutes of data, were left out. The "
        f"analysis took in {listed(cohorts)}.{''.join(missing)}"
    )


def describe_missing(
    measure: Measure, sizes: Mapping[str, Mapping[str, int]], people: int
) -> list[str]:
    """Sentences on the keys that only some people have, from a measure's `SampleSizes`."""
    keys_by_size: dict[int, list[str]] = {}
    for key, by_group in sizes.items():
        keys_by_size.setdefault(by_group[""], []).append(key)
    return [
        f"Only {size:,} of the {people:,} people contributed to {measure.title}"
        + ("." if len(keys) == len(measure.keys) else f" ({', '.join(keys)}).")
        for size, keys in keys_by_size.items()
        if size
    ]


def describe_durations(durations: Mapping[str, Mapping[str, float]], contrast: str) -> list[str]:
    """A sentence for each condition of a cohort's `TrialDurations`."""
    sentences = []
    for condition, by_group in durations.items():
        means = listed([f"{seconds:.2f} s in {group}" for group, seconds in by_group.items()])
        sentences.append(
            f"The duration of '{condition}' trials goes with {contrast}"
            f"{f' ({means})' if means else ''}, which alone can make betas differ."
        )
    return sentences


def describe_characteristics(table: pd.DataFrame) -> Methods:
    """From `table1.tsv`."""
    if not (tests := [test for test in table["test"].unique() if test]):
        return Methods("")
    return Methods(
        "The cohort's characteristics were each tested against the contrast, two-sided and "
        f"without correcting for their number ({'; '.join(tests)})."
    )


def describe_values(settings: Mapping[str, Any], measures: Sequence[Measure]) -> Methods:
    sentences = []
    if any(measure.name == WITHOUT_GLOBAL_SIGNAL for measure in measures):
        sentences.append(
            "Band correlation was also computed without the global signal, by regressing out the "
            "mean of the band's standardised parcel signals."
        )
    for scale, words in _SCALES.items():
        if titles := [measure.title for measure in measures if measure.scale == scale]:
            sentences.append(f"Values of {listed(titles)} were taken as {words}.")
    if titles := [measure.title for measure in measures if measure.shaped_by_labels]:
        sentences.append(
            f"Values of {listed(titles)} counted only in people on whose label the model was not "
            "trained."
        )
    session = "" if settings["pool_sessions"] else " and session"
    sentences.append(f"Each person's runs of a task{session} were averaged by duration.")
    return Methods(" ".join(sentences))


# MERGED: The works that the group level's methods cite.

BELL = Reference(
    "Bell RM, McCaffrey DF",
    2002,
    "Bias reduction in standard errors for linear regression with multi-stage samples",
    "Survey Methodology",
    volume="28",
    pages="169-181",
)
HARRELL = Reference(
    "Harrell FE",
    2015,
    "Regression Modeling Strategies",
    "Springer, 2nd edition",
    doi="10.1007/978-3-319-19425-7",
    kind="misc",
)
JOHNSON = Reference(
    "Johnson WE, Li C, Rabinovic A",
    2007,
    "Adjusting batch effects in microarray expression data using empirical Bayes methods",
    "Biostatistics",
    volume="8",
    pages="118-127",
    doi="10.1093/biostatistics/kxj037",
)
BENJAMINI = Reference(
    "Benjamini Y, Hochberg Y",
    1995,
    "Controlling the false discovery rate: a practical and powerful approach to multiple testing",
    "Journal of the Royal Statistical Society B",
    volume="57",
    pages="289-300",
    doi="10.1111/j.2517-6161.1995.tb02031.x",
)
BLONDEL = Reference(
    "Blondel VD, Guillaume JL, Lambiotte R, Lefebvre E",
    2008,
    "Fast unfolding of communities in large networks",
    "Journal of Statistical Mechanics: Theory and Experiment",
    volume="2008",
    pages="P10008",
    doi="10.1088/1742-5468/2008/10/P10008",
)
FREEDMAN = Reference(
    "Freedman D, Lane D",
    1983,
    "A nonstochastic interpretation of reported significance levels",
    "Journal of Business & Economic Statistics",
    volume="1",
    pages="292-298",
    doi="10.1080/07350015.1983.10509354",
)
ZALESKY = Reference(
    "Zalesky A, Fornito A, Bullmore ET",
    2010,
    "Network-based statistic: identifying differences in brain networks",
    "NeuroImage",
    volume="53",
    pages="1197-1207",
    doi="10.1016/j.neuroimage.2010.06.041",
)


# MERGED: The part of the group level's methods that depends on the study's design.

_FURTHER = {
    "omnibus": "An F test took all levels at once.",
    "pairs": "Each pair of levels was tested and corrected on its own.",
    "band_differences": "Whether an effect differs between bands was tested by the same model, on "
    "each person's difference between two bands, corrected over the three pairs of bands.",
    "against_zero": "Each edge's mean correlation was tested against zero by a one-sample t-test.",
}


def describe_adjustment(entries: Sequence[Mapping[str, Any]]) -> Methods:
    """How the covariates entered the model of each tested cohort, naming it if they differ."""
    texts = {entry["Title"]: " ".join(_adjustments(entry)) for entry in entries}
    if len(set(texts.values())) == 1:
        text = next(iter(texts.values()))
    else:
        text = " ".join(f"In {title}: {own}" for title, own in texts.items() if own)
    has_splines = any("spline" in entry.get("Transforms", {}).values() for entry in entries)
    return Methods(text, (HARRELL,) if has_splines else ())


def _adjustments(entry: Mapping[str, Any]) -> Iterator[str]:
    transforms = entry.get("Transforms", {})
    if names := [name for name in transforms if transforms[name] == "spline"]:
        percentiles = listed([f"{percentile}th" for percentile in terms.KNOT_PERCENTILES])
        yield (
            f"A natural cubic spline modelled {listed(names)}, with knots at the {percentiles} "
            f"percentiles ({in_text(HARRELL)}), of the distinct values where ties required it."
        )
    if names := [name for name in transforms if transforms[name] == "log"]:
        yield (
            f"The logarithm of {listed(names)} was used, with a floor of "
            f"{terms.MOTION_FLOOR_MM:g} mm."
        )
    if changes := entry.get("ModeratedChanges"):
        yield (
            f"In {listed(changes)}, the first variable was each person's mean, centred over "
            "people, so that the change within people could differ with it."
        )
    if entry.get("ConfoundedWithSession"):
        yield (
            "The session was left out of the model, as it would have inflated the variance of the "
            f"contrast over {MAX_SESSION_INFLATION}-fold, so the effect includes the session's."
        )


def describe_design(
    settings: Mapping[str, Any], entries: Sequence[Mapping[str, Any]], further: pd.DataFrame
) -> Methods:
    """`entries` are those of the tested cohorts, and `further` is `further_tests.tsv`."""
    sentences, references = [], []
    if settings["exclude"]:
        sentences.append("People or runs on a list of exclusions were left out.")
    if settings["parcels"]:
        sentences.append(f"Tests and their correction covered only {listed(settings['parcels'])}.")
    if harmonised := [entry for entry in entries if entry.get("Harmonised")]:
        sentences.append(
            "The sites' means were removed from each band's values by the empirical Bayes method "
            f"of ComBat ({in_text(JOHNSON)}), preserving the model's other terms, and the site "
            "stayed in the model. Unlike in ComBat, values were not rescaled by each site's "
            "variance of each value, which invalidates tests where sites are small."
        )
        if not all(entry["Clusters"] for entry in harmonised):
            sentences.append(
                "Instead, people were weighted by the inverse of one residual variance for each "
                "site and band, pooled over the edges or parcels of any measure with "
                f"{variance.MIN_POOLED_OUTCOMES} or more, and shrunk toward the variance of all "
                f"sites with a prior of {variance.SITE_PRIOR_DF} degrees of freedom."
            )
        references.append(JOHNSON)
    if any(any(entry["Meanings"].values()) for entry in entries):
        sentences.append("The model of the interaction held both main effects.")
    if within := settings["within"]:
        sentences.append(
            f"Each {within} of a person was a row, and the terms that change were taken less "
            "that person's mean, so that only changes within people counted."
        )
    if any(entry["Clusters"] for entry in entries):
        families = {entry["FamilyColumn"] for entry in entries} - {None}
        sentences.append(
            f"Standard errors were robust to clustering by {listed(sorted(families)) or 'person'}, "
            "with the bias reduction and degrees of freedom of Bell and McCaffrey (2002)."
        )
        references.append(BELL)
    sentences += [text for test, text in _FURTHER.items() if (further["test"] == test).any()]
    if settings["replicate"]:
        sentences.append(
            "To replicate another cohort's findings, the same model tested each person's mean "
            "over the edges that were significant there, each with the sign that it had there."
        )
    return Methods(" ".join(sentences), tuple(references))


# MERGED: The group level's methods paragraph, written from what an analysis did.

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
