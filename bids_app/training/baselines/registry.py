"""The baselines by name, and their description for an evaluation's methods paragraph."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name

from bids_app.errors import InputError
from bids_app.references import Methods, Reference, in_text
from bids_app.reports.page import listed
from bids_app.stats.terms import MIN_SPLINE_DF
from bids_app.store.evaluation import COVARIATES, SITES, TANGENT
from bids_app.training.baselines.base import Baseline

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


@dataclass(frozen=True)
class BaselineEntry:
    """A baseline's class, as "module:name" in this package, its title and its description.

    `package` is an optional one that it needs.
    """

    path: str
    title: str
    description: str
    package: str | None = None


BASELINES = {
    COVARIATES: BaselineEntry(
        "covariates:Covariates", "covariates", "ridge regression on {covariates}"
    ),
    SITES: BaselineEntry("covariates:Sites", "sites alone", "ridge regression on the site alone"),
    TANGENT: BaselineEntry(
        "connectivity:Tangent",
        "tangent space + ridge",
        "ridge regression on correlation matrices, shrunk halfway to the identity, in the tangent "
        f"space at the training runs' arithmetic mean (after {in_text(VAROQUAUX)})",
    ),
    "svm": BaselineEntry(
        "connectivity:RadialSVM",
        "SVM on correlations",
        "a support vector machine with a radial kernel on correlations",
    ),
    "xgboost": BaselineEntry(
        "connectivity:BoostedTrees",
        "XGBoost on correlations",
        "gradient-boosted trees (XGBoost) on correlations",
        package="xgboost",
    ),
    "regional": BaselineEntry(
        "features:RegionalRidge",
        "ridge on regional measures",
        "ridge regression on each parcel's ALFF, fALFF and ReHo, as far as known",
    ),
    "betas": BaselineEntry(
        "features:ConditionBetas",
        "ridge on condition betas",
        "ridge regression on each parcel's betas by condition",
    ),
}
#: Those that read the brain. Only they can be named in `--compare`, and join the stack.
COMPARABLE = tuple(name for name in BASELINES if name not in (COVARIATES, SITES))


def baseline_class(name: str) -> type[Baseline]:
    entry = BASELINES[name]
    if entry.package and not find_spec(entry.package):
        raise InputError(f"--compare {name} needs a package: pip install {entry.package}.")
    return resolve_name(f"{__package__}.{entry.path}")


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
    phrases = [
        entry.description.format(covariates=known)
        for name, entry in BASELINES.items()
        if name in methods
    ]
    if not phrases:
        return Methods("")
    start = "The baseline was" if len(phrases) == 1 else "The baselines were"
    return Methods(f"{start} {'; '.join(phrases)}.", (VAROQUAUX,) if TANGENT in methods else ())
