"""The feature's measures, whose keys and units each run fills in, and its methods text."""

from collections.abc import Sequence

from bids_app.features.trials.contrasts import contrast_name
from bids_app.features.trials.events import TRIAL_TYPE
from bids_app.measures import Measure, Output
from bids_app.references import Methods, Reference, in_text

FEATURE = "trials"

TRIALS = Measure(
    "trialbeta",
    "table",
    ("trials",),
    "trial betas",
    "A trial's beta is the size of its haemodynamic response in a parcel.",
    feature=FEATURE,
    own_ending="stat-beta_trials.tsv",
    text_columns=(TRIAL_TYPE,),
)
CONDITIONS = Measure(
    "beta",
    "parcels",
    (),
    "beta",
    "A condition's beta is the size of the haemodynamic response to its trials, from one model "
    "with a regressor for each condition. A contrast A-B is the difference of two, and a side "
    "that sums several conditions is their mean.",
    feature=FEATURE,
    against_zero=True,
)
SERIES = Measure(
    "betacorrelation",
    "matrix",
    (),
    "beta-series correlation",
    "Beta-series correlation is Pearson's, between two parcels' betas over a condition's trials.",
    scale="fisher_z",
    feature=FEATURE,
)
T_VALUES = Measure(
    "contrastt",
    "table",
    ("t",),
    "t of each contrast",
    "A contrast's t is its estimate over its standard error, in a model with AR(1) noise.",
    feature=FEATURE,
    own_ending="stat-t_bold.tsv",
    text_columns=("name",),
)
DIFFERENCE = Measure(
    "betacorrelationdifference",
    "matrix",
    (),
    "difference of beta-series correlation",
    "For a contrast A-B, this is Fisher's z of the beta-series correlation in A less that in B. "
    "Each is first corrected for the bias that its number of trials gives it.",
    feature=FEATURE,
    against_zero=True,
)
DESIGN = Measure(
    "design",
    "table",
    ("design",),
    "design matrix",
    "For each row of the series: its time in seconds on the events' clock, each condition's "
    "regressor, then the confounds and drifts. The model also has a constant.",
    feature=FEATURE,
    own_ending="design.tsv",
)

MUMFORD = Reference(
    "Mumford JA, Turner BO, Ashby FG, Poldrack RA",
    2012,
    "Deconvolving BOLD activation in event-related designs for multivoxel pattern classification "
    "analyses",
    "NeuroImage",
    volume="59",
    pages="2636-2643",
    doi="10.1016/j.neuroimage.2011.08.076",
)
RISSMAN = Reference(
    "Rissman J, Gazzaley A, D'Esposito M",
    2004,
    "Measuring functional connectivity during distinct stages of a cognitive task",
    "NeuroImage",
    volume="23",
    pages="752-763",
    doi="10.1016/j.neuroimage.2004.06.035",
)
_BY_ESTIMATOR = {
    "lss": Methods(
        f"a model of its own, with the other trials grouped by condition ({in_text(MUMFORD)})",
        (MUMFORD,),
    ),
    "lsa": Methods("one model with a regressor for each trial"),
    "ridge": Methods(
        "one model with a regressor for each trial, under a ridge penalty chosen by generalised "
        "cross-validation within the run"
    ),
}


def methods(outputs: Sequence[Output], contrasts: Sequence[Sequence[str]]) -> Methods:
    """Of a run's outputs, and the sides of each `--trial-contrast`."""
    about, by_name = outputs[0].sidecar, {output.measure.name: output for output in outputs}
    estimator = _BY_ESTIMATOR[about["Estimator"]]
    has_confounds = any("cosine" not in name for name in about["Regressors"])
    text = (
        f"Events, grouped into conditions by the column '{about['TrialColumn']}', were convolved "
        f"with nilearn's {'SPM' if about['HRF'] == 'spm' else 'Glover'} haemodynamic response and "
        f"fitted to the parcel means in {about['Units']}, together with "
        f"{'the confounds and ' if has_confounds else ''}cosine drifts, and without any censored "
        "volumes. Each condition's beta came from ordinary least squares, and each trial's from "
        f"{estimator.text}."
    )
    if any(condition["Impulses"] for condition in about["Conditions"].values()):
        text += " Events without a duration were impulses with the area of an event of 1 s."
    if any(condition["Modulated"] for condition in about["Conditions"].values()):
        text += " Each event's regressor was scaled by its value in the column 'modulation'."
    keys = by_name[CONDITIONS.name].measure.keys
    if taken := [f"{a} less {b}" for a, b in contrasts if contrast_name((a, b)) in keys]:
        text += (
            f" Contrasts were differences of betas, with any sum of conditions averaged: "
            f"{'; '.join(taken)}. Their t within a run came from the same model with AR(1) noise."
        )
    if SERIES.name not in by_name:
        return Methods(text, estimator.cited)
    text += f" Trial betas were correlated between parcels by condition ({in_text(RISSMAN)})."
    if DIFFERENCE.name in by_name:
        text += (
            " Each contrast was also taken of Fisher's z of these correlations, after subtracting "
            "its bias r / (2 df), where df is the number of trials less one, reduced by "
            "Satterthwaite's approximation for the overlap of their responses."
        )
    return Methods(text, (*estimator.cited, RISSMAN))
