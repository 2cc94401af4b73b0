"""Whether to believe what one comparison found: the checks of its results, and a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bids_app.reports.group.cohort_checks import HEAD_MOTION, Check
from bids_app.reports.group.comparison import Comparison
from bids_app.reports.group.findings import replicates
from bids_app.reports.group.methods import describe_durations
from bids_app.reports.page import counted, listed, number, probability
from bids_app.signals.run import BANDS

_WEAK_AGREEMENT = 0.1
_MOTION_LIKE = 0.5
# Shares of edges that correlate with motion: worth a note, and a reservation.
_SOME_TIED_TO_MOTION, _MANY_TIED_TO_MOTION = 0.05, 0.25
_FEW_SURVIVE, _MANY_EDGES = 0.5, 20
# Leverage is pointed out where it leaves under this share of the people as degrees of freedom.
_FEW_DF, _MANY_PEOPLE = 0.3, 30
# An effect in under this share of the cohort need not be the cohort's.
_MOST_PEOPLE = 0.8


@dataclass(frozen=True)
class Verdict:
    """`checks` are the comparison's own. `words` also weigh those of its cohort."""

    words: str
    checks: list[Check]
    is_wary: bool


def judge(of: Comparison, cohort_checks: Sequence[Check]) -> Verdict:
    by_title = [(of.titles[name], own) for name, own in of.smallest_corrected.items()]
    if len(spectrum := of.tables["spectrum_tests"]):
        by_title.append(("the spectrum", [spectrum["q"].min()]))
    checks = [*_durations(of), *_leverage(of), *_replication(of)]
    if not by_title:
        return Verdict("Nothing could be tested", checks, True)
    if min(min(own) for _, own in by_title) >= of.alpha:
        where = " by this cohort alone" if len(of.tables["replication"]) else ""
        return Verdict(f"No effect is shown{where}", checks, False)
    chance = list(_chance(of, by_title))
    if motion := next((check for check in cohort_checks if check.name == HEAD_MOTION), None):
        checks += [*_motion_map(_keys_with_edges(of), motion), *_edges_and_motion(of)]
    checks = [*chance, *_missing_values(of), *_cutoffs(of), *_halves(of), *checks]
    if not replicates(of.tables["replication"], of.alpha):
        finding = "There was no replication in an independent cohort."
        advice = "With new data, --replicate tests these findings there."
        checks.append(Check("Replication", "note", finding, advice, is_prominent=True))
    standings = {check.standing for check in (*checks, *cohort_checks)}
    if chance[0].is_against:
        return Verdict("What was found may be chance", checks, True)
    if "doubt" in standings:
        return Verdict("Doubtful: the effect may have another cause", checks, True)
    if "reservation" in standings:
        return Verdict("More than chance, but with reservations", checks, True)
    return Verdict("More than chance, and no check fails", checks, False)


def _chance(of: Comparison, by_title: Sequence[tuple[str, list[float]]]) -> Iterator[Check]:
    """Bonferroni over the sets of tests, each of which has a chance of alpha to find something.

    `by_title` has the smallest corrected p of each of a measure's sets. Every other level has as
    many sets.
    """
    sets = sum(len(own) for _, own in by_title) * len(of.entry["Levels"])
    overall = min(1.0, min(min(own) for _, own in by_title) * sets)
    corrected = (
        f"Each measure's edges, parcels and networks are corrected apart, which gives {sets} sets "
        "of tests. Corrected for them all (Bonferroni), the strongest has "
        f"p = {probability(overall)}."
    )
    if overall >= of.alpha:
        finding = f"With {sets} sets of tests, a result this weak often appears without any effect."
        yield Check("Chance", "reservation", finding, corrected)
        return
    finding = "The strongest result is too strong for chance."
    yield Check("Chance", "passed", finding, f"{corrected} Weaker ones may still be false.")
    if weak := [title for title, own in by_title if of.alpha / sets <= min(own) < of.alpha]:
        finding = f"What was found for {listed(weak)} is weak enough to be chance."
        advice = f"It does not stay significant when corrected for all {sets} sets of tests."
        yield Check("Weaker results", "note", finding, advice, is_prominent=True)


def _missing_values(of: Comparison) -> Iterator[Check]:
    """Of the measures with an effect in a key that many people lack."""
    people, few = of.entry["People"], []
    for measure in of.with_effect:
        sizes = of.entry.get("SampleSizes", {}).get(measure.name, {})
        having = [sizes[key][""] for key in of.keys_with_effect(measure) & sizes.keys()]
        if having and min(having) < _MOST_PEOPLE * people:
            few.append(f"on {measure.title} rests on only {min(having):,} of the {people:,} people")
    if few:
        advice = (
            "Table 1 and the checks of the cohort describe everyone, and may not hold for them."
        )
        yield Check(
            "Missing values", "reservation", f"The effect {', and that '.join(few)}.", advice
        )


def _keys_with_edges(of: Comparison) -> pd.DataFrame:
    """The rows of `summary.tsv` that have a significant edge."""
    summary = of.tables["summary"]
    return summary[summary["significant"] > 0] if len(summary) else summary


def _motion_map(found: pd.DataFrame, motion: Check) -> Iterator[Check]:
    """Both maps come from one model, so in few people their errors alone can make them alike."""
    if found.empty or found["motion_map_r"].isna().all():
        return
    name, likeness = "Pattern of motion", found["motion_map_r"].abs().max()
    size = f"that of head motion (|r| up to {number(likeness)})."
    if likeness <= _MOTION_LIKE:
        yield Check(name, "passed", f"The map of effects is unlike {size}")
    elif motion.is_against:
        advice = "The edges that show the effect are those that motion moves."
        yield Check(name, "doubt", f"The map of effects resembles {size}", advice)
    else:
        advice = "As motion does not clearly go with the contrast, this may be chance."
        yield Check(name, "note", f"The map of effects resembles {size}", advice)


def _edges_and_motion(of: Comparison) -> Iterator[Check]:
    """QC-FC: the largest share of edges that correlate with motion, where there is an effect."""
    shares = [
        (row["motion_share"], f"{measure.title}, {row['band']}")
        for measure in of.with_effect
        for row in of.rows("quality", measure).to_dict("records")
        if row["motion_share"] >= _SOME_TIED_TO_MOTION
    ]
    if shares:
        share, where = max(shares)
        yield Check(
            "Edges and motion",
            "reservation" if share >= _MANY_TIED_TO_MOTION else "note",
            f"Up to {share:.0%} of edges correlate with head motion ({where}).",
            "So denoising has left effects of motion in the data. Report this share (QC-FC).",
        )


def _cutoffs(of: Comparison) -> Iterator[Check]:
    name, remedy = "Cut-offs", "--knees gives everyone the same cut-offs at the participant level."
    unadjusted = of.entry.get("UnadjustedCutOffs")
    if unadjusted and any(of.keys_with_effect(measure) & {*BANDS} for measure in of.with_effect):
        advice = (
            f"They explain up to {unadjusted['Explained']:.0%} of the contrast's variance, and "
            "adjusting for them would lose edges for lack of power alone. Broadband has no "
            f"cut-offs, and {remedy}"
        )
        if unadjusted["FollowContrast"]:
            finding = (
                f"The cut-offs follow {of.settings['contrast']}, so a band does not span the same "
                "frequencies in all that is compared."
            )
            yield Check(name, "reservation", finding, advice)
        else:
            finding = "The cut-offs do not clearly go with the contrast, and are not adjusted for."
            yield Check(name, "note", finding, advice)
    survival = {m.title: counts for m in of.leading if (counts := of.cutoff_survival(m))}
    if not survival:
        return
    kept = [f"{left:,} of {counted(n, f'{title} edge')}" for title, (left, n) in survival.items()]
    finding = f"Adjusted for each person's cut-offs, the bands keep {listed(kept)}."
    lost = [total - left for left, total in survival.values() if left < _FEW_SURVIVE * total]
    if not lost:
        yield Check(name, "passed", finding)
    elif max(lost) < _MANY_EDGES:
        yield Check(
            name, "note", finding, "A few weak edges can be lost to any two more covariates."
        )
    else:
        advice = f"An effect in a band may come from where it was cut. {remedy}"
        yield Check(name, "reservation", finding, advice)


def _halves(of: Comparison) -> Iterator[Check]:
    """Every key with a significant edge is listed. Each measure has to agree, in the mean over
    its significant edges."""
    parts, unlike = [], []
    for measure in of.with_effect:
        if (rows := of.keys_with_edges(measure)).empty:
            continue
        if len(rows := rows.dropna(subset="half_cohort_r")):
            by_key = rows.set_index("band")["half_cohort_r"]
            sizes = ", ".join(f"{number(r)} {key}" for key, r in by_key.items())
            parts.append(f"{measure.title} ({sizes})")
            if np.average(by_key, weights=rows["significant"]) < _WEAK_AGREEMENT:
                unlike.append(measure.title)
    name, sizes = "Half cohorts", f"The r between the halves' t-maps: {'; '.join(parts)}."
    if unlike:
        finding = f"Two halves of the cohort give unlike maps for {listed(unlike)}."
        advice = "That is no sign of a widespread effect, and does not rule out single edges."
        yield Check(name, "note", finding, f"{advice} {sizes}")
    elif parts:
        advice = "Without an effect it would be about 0. Both halves share the cohort's biases."
        yield Check(
            name, "passed", "Two halves of the cohort give related maps.", f"{sizes} {advice}"
        )


def _durations(of: Comparison) -> Iterator[Check]:
    if durations := of.entry.get("TrialDurations"):
        yield Check(
            "Trial durations",
            "reservation" if any(m.feature == "trials" for m in of.with_effect) else "note",
            " ".join(describe_durations(durations, of.settings["contrast"])),
            "A beta is the response per second of trial. Give the events one duration to compare "
            "whole responses.",
            is_prominent=True,
        )


def _leverage(of: Comparison) -> Iterator[Check]:
    people = of.entry["People"]
    if not of.leading or people < _MANY_PEOPLE:
        return
    summary = of.rows("summary", of.leading[0])
    if len(summary) and (df := summary["df"].max()) < _FEW_DF * people:
        finding = f"Few people carry this test: it has about {df:.0f} degrees of freedom."
        advice = f"So it has little power, although {people:,} people were analysed."
        yield Check("Leverage", "reservation", finding, advice)


def _replication(of: Comparison) -> Iterator[Check]:
    if holds := replicates(of.tables["replication"], of.alpha):
        held, measures = sum(holds.values()), counted(len(holds), "measure")
        finding = f"The other cohort's findings hold here for {held} of {measures}."
        if not held or not all(holds.get(measure.name, True) for measure in of.leading):
            yield Check("Replication", "reservation", finding)
        else:
            yield Check("Replication", "passed" if held == len(holds) else "note", finding)
