"""The models of one cohort: the contrast's design or why there is none, and what may bias it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bids_app.atlases.parcels import Parcels
from bids_app.cohort.acquisition import AMOUNTS, trial_durations
from bids_app.cohort.facts import varying_cutoffs
from bids_app.cohort.membership import Cohort, as_term
from bids_app.cohort.screening import MOTION
from bids_app.errors import InputError
from bids_app.stats.bootstrap import draw_signs
from bids_app.stats.design import MIN_PER_LEVEL, Design, Term, build_design
from bids_app.stats.edgewise import Models
from bids_app.stats.imbalance import clear_slopes, expected_bias, find_gaps
from bids_app.stats.linear import Outcomes, complete_df, fit
from bids_app.stats.permutation import EDGE_P, draw_orders
from bids_app.workflows import group_terms

# Further covariates cost precision and degrees of freedom, whether or not they affect the values.
# If they raise the smallest significant effect by over this factor, lost edges show only that.
_MOST_COST_OF_CUTOFFS, _CUTOFFS_DIFFER_P = 1.15, 0.05
# A parcel is truncated if the share of its voxels that was measured differs by more than this.
_LEAST_TRUNCATION = 0.1


@dataclass(frozen=True)
class Testing:
    alpha: float = 0.05
    permutations: int = 1000
    equal_variance: bool = False
    random_seed: int = 0


def contrast_design(cohort: Cohort) -> Design | None:
    """None without a contrast; an InputError for a cohort that cannot be analysed."""
    if not cohort.people:
        raise InputError(
            "nobody is left to analyse. Check --contrast, --covariates, --max-mean-fd and "
            "--min-minutes."
        )
    if not cohort.factors:
        return None
    with_levels = (factor for factor in cohort.factors if factor.levels)
    for factor, reference in zip(with_levels, cohort.references, strict=True):
        if len(factor.levels) < 2 or factor.levels[0] != reference:
            raise InputError(
                f"'{factor.name}' needs {MIN_PER_LEVEL} or more people at the level "
                f"'{reference}' and at another one. Only {', '.join(factor.levels)} has so many."
            )
    if len(cohort.factors) == 2 or cohort.clusters is not None:
        group_terms.require_cells(cohort)
    design = group_terms.cohort_design(cohort, *cohort.model_terms())
    group_terms.require_valid_test(cohort)
    return design


def choose_models(
    cohort: Cohort, design: Design | None, testing: Testing, parcels: Parcels
) -> Models:
    """The tests themselves, and the means."""
    networks = None
    if parcels.networks is not None:
        networks = np.unique(parcels.networks, return_inverse=True)[1]
    codes, groups = group_terms.group_codes(cohort)
    models = Models(networks=networks, levels=codes if groups else None, clusters=cohort.clusters)
    if design is None:
        return models
    orders = None
    if testing.permutations and design.clusters is None:
        orders = draw_orders(design.strata, testing.permutations, testing.random_seed)
    elif testing.permutations and design.clusters is not None:
        orders = draw_signs(design.clusters, testing.permutations, testing.random_seed)
    return replace(
        models,
        contrast=design,
        other_references=group_terms.other_references(cohort),
        orders=orders,
        equal_variance=testing.equal_variance,
        seed=testing.random_seed,
    )


@dataclass(frozen=True)
class UnadjustedCutoffs:
    """Cut-offs that vary, but cannot be adjusted for without losing the test's power.

    Attributes
    ----------
    explained : the largest share of a tested column's variance that they explain
    follow_contrast : whether they differ significantly with it
    """

    explained: float
    follow_contrast: bool


def with_checks(
    models: Models, cohort: Cohort, facts: pd.DataFrame
) -> tuple[Models, UnadjustedCutoffs | None]:
    """Add the sensitivity checks: half cohorts, motion, and the cut-offs as covariates."""
    models = replace(models, halves=True, motion=_motion_design(cohort))
    design, cutoffs = models.contrast, facts[varying_cutoffs(facts)]
    if design is None or cutoffs.empty or design.degrees_of_freedom <= cutoffs.shape[1]:
        return models, None
    tested, covariates = cohort.model_terms()
    covariates += [Term(name, cutoffs[name].to_numpy()) for name in cutoffs]
    try:
        adjusted = group_terms.cohort_design(cohort, tested, covariates)
    except InputError:  # The cut-offs determine the contrast.
        return models, UnadjustedCutoffs(1.0, True)
    if adjusted.degrees_of_freedom == design.degrees_of_freedom:  # The site determines them.
        return models, None
    before, after = (-stdtrit(complete_df(d), EDGE_P / 2) / d.scales for d in (design, adjusted))
    if (after / before).max() <= _MOST_COST_OF_CUTOFFS:
        return replace(models, with_cuts=adjusted), None
    explained = 1 - ((adjusted.scales / design.scales) ** 2).min()
    differ = (fit(design, Outcomes.of(cutoffs.to_numpy())).p < _CUTOFFS_DIFFER_P).any()
    return models, UnadjustedCutoffs(float(explained), bool(differ))


def allowing_for(
    amounts: Mapping[str, np.ndarray], has_it: np.ndarray, models: Models, centred: bool
) -> tuple[Models, list[str]]:
    """The models of a measure that the people in `has_it` have, and what their tests go with.

    Their errors include the bias that these gaps may leave.
    """
    if models.contrast is None:
        return models, []
    designs, found = [], dict[str, np.ndarray]()
    for design in (models.contrast, *models.other_references):
        gaps = find_gaps(design.weighted(has_it), amounts)
        designs.append(replace(design, bias=expected_bias(gaps, relative=centred)))
        found |= gaps
    contrast, *others = designs
    with_cuts = models.with_cuts and replace(models.with_cuts, bias=contrast.bias)
    allowing = replace(models, contrast=contrast, other_references=tuple(others))
    return replace(allowing, with_cuts=with_cuts, centred=centred), list(found)


def why_withheld(cohort: Cohort, gaps: Collection[str], biased_by: Collection[str]) -> str | None:
    """Why something with these biases is not tested, or None if it is."""
    causes = [AMOUNTS[name] for name in gaps if name in biased_by]
    if not causes or cohort.contrast is None:
        return None
    reason = f"{cohort.tested_name} goes with {' and '.join(causes)}, which alone would shift it"
    if any(run.record.is_outdated for runs in cohort.people.values() for run in runs):
        reason += " (run the participant level again: this release corrects for censoring)"
    return reason


def truncated_parcels(design: Design, shares: np.ndarray, covered: np.ndarray) -> tuple[int, ...]:
    """Positions of the parcels whose mean is of other voxels in one group than in another.

    Both arrays are (people, parcels): the share of voxels measured, and whether there is a signal.
    """
    known = pd.DataFrame(np.where(covered > 0, shares, np.nan))
    slopes = clear_slopes(
        design, known.fillna(known.mean()).fillna(1).to_numpy(), _LEAST_TRUNCATION
    )
    return tuple(np.flatnonzero(slopes.any(axis=0)).tolist())


def differing_durations(cohort: Cohort, design: Design) -> dict[str, dict[str, float]]:
    """For each condition whose trials' duration goes with the contrast, each group's mean in s."""
    if (seconds := trial_durations(cohort.people)).empty:
        return {}
    logs = np.log(seconds.fillna(seconds.mean()).to_numpy())
    differing = seconds.loc[:, clear_slopes(design, logs).any(axis=0)]
    codes, groups = group_terms.group_codes(cohort)
    return {
        str(condition): {
            group: round(values[codes == code].mean(), 3)
            for code, group in enumerate(groups)
            if values[codes == code].notna().any()
        }
        for condition, values in differing.items()
    }


def _motion_design(cohort: Cohort) -> Design | None:
    """Displacement, adjusted for all else that is known of everyone."""
    variables = [*cohort.described.values(), *cohort.covariates, *cohort.factors]
    complete = {v.name: v for v in variables if v and v.values.notna().all()}
    with suppress(KeyError, InputError):
        motion = as_term(complete.pop(MOTION))
        design = build_design(motion, [*map(cohort.term, complete.values())])
        return replace(design, clusters=cohort.clusters)
    return None
