"""A comparison's verdict as it is stored and shown. `group.verdict` works it out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["passed", "note", "reservation", "doubt"]
Outcome = Literal["untested", "no effect", "chance", "doubtful", "reservations", "supported"]

_HEADLINES: Mapping[Outcome, str] = {
    "untested": "Nothing could be tested",
    "no effect": "No effect is shown",
    "chance": "What was found may be chance",
    "doubtful": "Doubtful: the effect may have another cause",
    "reservations": "More than chance, but with reservations",
    "supported": "More than chance, and no check fails",
}


@dataclass(frozen=True)
class CorrectedP:
    """The smallest q of several sets of tests, times their number (Bonferroni)."""

    p: float
    sets: int


@dataclass(frozen=True)
class Check:
    """One reason to believe a result, or not to.

    Attributes
    ----------
    name : str
        Such as "Motion" or "Half cohorts".
    status : {"passed", "note", "reservation", "doubt"}
        A reservation belongs in the paper. A doubt is another explanation of the effect.
    finding, advice : str
        One sentence, and what follows from it.
    is_prominent : bool
        Whether a note stands beside the findings, as every reservation and doubt does.
    is_of_cohort : bool
        Whether it is about the cohort's make-up, and so holds for all its comparisons.
    """

    name: str
    status: Status
    finding: str
    advice: str = ""
    is_prominent: bool = False
    is_of_cohort: bool = False

    @property
    def is_against(self) -> bool:
        return self.status in ("reservation", "doubt")


@dataclass(frozen=True)
class BandSpecificity:
    """What a measure's tests of differences between bands show.

    Attributes
    ----------
    evidence
        `none`: no test is significant. `no effect`: one is, but no band has an effect in that
        kind of test. `weak`: none stays significant once it is corrected for the number of such
        sets of tests. `lone`: one does, but all are of one edge, parcel or pair of networks.
        `several` otherwise.
    units
        The kinds of test (`edge`, `parcel`, `network pair`) on which this rests.
    """

    evidence: Literal["none", "no effect", "weak", "lone", "several"] = "none"
    units: Sequence[str] = ()


@dataclass(frozen=True)
class Verdict:
    """Whether to believe what one comparison found.

    Attributes
    ----------
    task, session, level : str
        The comparison.
    outcome : str
        "untested"; "no effect" if no test is significant; "chance" if none stays so once
        `strongest` is corrected; else "doubtful", "reservations" or "supported", by the gravest
        status of a check.
    checks : sequence of Check
    strongest : CorrectedP or None
        The strongest result's `p`, corrected for all `sets` of tests of the cohort's levels.
    band_specificity : dict
        By measure, whether the effect differs between bands.
    is_replication : bool
        Whether another cohort's findings were tested too.
    """

    task: str
    session: str
    level: str
    outcome: Outcome
    checks: Sequence[Check] = field(default=(), repr=False)
    strongest: CorrectedP | None = None
    band_specificity: Mapping[str, BandSpecificity] = field(default_factory=dict, repr=False)
    is_replication: bool = field(default=False, repr=False)

    def __str__(self) -> str:
        is_alone = self.outcome == "no effect" and self.is_replication
        return _HEADLINES[self.outcome] + (" by this cohort alone" if is_alone else "")

    @property
    def calls_for_caution(self) -> bool:
        return self.outcome not in ("no effect", "supported")
