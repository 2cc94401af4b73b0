"""The baselines, for an evaluation's methods paragraph."""

from collections.abc import Collection, Sequence

from bids_app.references import Methods, Reference, in_text
from bids_app.reports.page import listed
from bids_app.stats.terms import MIN_SPLINE_DF
from bids_app.training.methods import COVARIATES, SITES, TANGENT

VAROQUAUX = Reference(
    "Varoquaux G, Baronnet F, Kleinschmidt A, Fillard P, Thirion B",
    2010,
    "Detection of brain functional-connectivity difference in post-stroke patients using "
    "group-level covariance modeling",
    "Medical Image Computing and Computer-Assisted Intervention (MICCAI)",
    volume="6361",
    pages="200-208",
    doi="10.1007/978-3-642-15705-9_25",
    kind="inproceedings",
)
_PHRASES = {
    COVARIATES: "ridge regression on {covariates}",
    SITES: "ridge regression on the site alone",
    TANGENT: "ridge regression on correlation matrices, shrunk halfway to the identity, in the "
    f"tangent space at the training runs' arithmetic mean (after {in_text(VAROQUAUX)})",
    "svm": "a support vector machine with a radial kernel on correlations",
    "xgboost": "gradient-boosted trees (XGBoost) on correlations",
    "regional": "ridge regression on each parcel's ALFF, fALFF and ReHo, as far as known",
    "betas": "ridge regression on each parcel's betas by condition",
}


def describe_baselines(methods: Collection[str], covariates: Sequence[str]) -> Methods:
    """Of the baselines among `methods`."""
    known = listed(covariates)
    if "site" in covariates:
        known += " (the site only where the training people's targets differed by it)"
    if {"age", "mean_fd"} & set(covariates):
        known += (
            f", with age and motion as natural cubic splines from {MIN_SPLINE_DF} residual degrees "
            "of freedom, and motion as its logarithm below that"
        )
    phrases = [text.format(covariates=known) for name, text in _PHRASES.items() if name in methods]
    if not phrases:
        return Methods("")
    start = "The baseline was" if len(phrases) == 1 else "The baselines were"
    return Methods(f"{start} {'; '.join(phrases)}.", (VAROQUAUX,) if TANGENT in methods else ())
