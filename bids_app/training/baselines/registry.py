"""The baselines by name. Nothing heavy is imported until one is asked for."""

from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from bids_app.errors import InputError
from bids_app.training.methods import COVARIATES, SITES, TANGENT

if TYPE_CHECKING:
    from bids_app.training.baselines.base import Baseline


@dataclass(frozen=True)
class Entry:
    """A baseline's class, as `module:name` in this package, and its name in a report.

    Attributes
    ----------
    reads_brain
        Only these can be named in `--compare`, and join the stack.
    always_beside
        The families whose evaluation shows it without being asked to.
    package
        An optional package that it needs.
    """

    path: str
    title: str
    reads_brain: bool = True
    always_beside: tuple[str, ...] = ()
    package: str | None = None


BASELINES = {
    COVARIATES: Entry("covariates:Covariates", "covariates", reads_brain=False),
    SITES: Entry("covariates:Sites", "sites alone", reads_brain=False),
    TANGENT: Entry("connectivity:Tangent", "tangent space + ridge"),
    "svm": Entry("connectivity:RadialSVM", "SVM on correlations"),
    "xgboost": Entry("connectivity:BoostedTrees", "XGBoost on correlations", package="xgboost"),
    "regional": Entry(
        "features:RegionalRidge", "ridge on regional measures", always_beside=("rtgmff",)
    ),
    "betas": Entry(
        "features:ConditionBetas", "ridge on condition betas", always_beside=("trial-transformer",)
    ),
}
COMPARABLE = tuple(name for name, entry in BASELINES.items() if entry.reads_brain)


def baseline_class(name: str) -> "type[Baseline]":
    entry = BASELINES[name]
    if entry.package and not find_spec(entry.package):
        raise InputError(f"--compare {name} needs a package: pip install {entry.package}.")
    return resolve_name(f"{__package__}.{entry.path}")
