"""The part of the group level's methods that depends on the study's design."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from bids_app.cohort.covariates import MAX_SESSION_INFLATION
from bids_app.references import Methods, in_text
from bids_app.reports.group_references import BELL, HARRELL, JOHNSON
from bids_app.reports.page import listed
from bids_app.stats import terms, variance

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
