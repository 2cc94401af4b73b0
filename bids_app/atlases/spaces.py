"""Which spaces an atlas fits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bids_app.errors import InputError
from bids_app.io.names import Name

# They differ by a few millimetres at most, so an atlas in one serves data in the other.
ADULT_MNI = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
# Every release of that template, such as `MNI152NLin6` or `MNI152NLin2009bSym`, and its family.
_ANY_ADULT_MNI = re.compile(r"MNI|(FSL|ICBM)?MNI152.*|ICBM152.*", re.IGNORECASE)
_NATIVE = ("t1w", "t2w", "anat", "func", "run", "boldref", "sbref", "fsnative", "individual")


@dataclass(frozen=True)
class Spaces:
    """The images to analyse: their spaces, best first, and entities such as `res` or `cohort`."""

    names: tuple[str, ...]
    modifiers: dict[str, str]
    cifti: bool = False

    def rank(self, name: Name) -> int | None:
        """The place of an image's space among `names`, or None if the image does not fit."""
        if (name.extension == ".dtseries.nii") != self.cifti:
            return None
        own = name.pairs | grid_of(name.pairs)
        for rank, space in enumerate(self.names):
            wanted = self.modifiers | grid_of(self.modifiers | {"space": space})
            if wanted.items() <= own.items():
                return rank
        return None


def grid_of(pairs: Mapping[str, str]) -> dict[str, str]:
    """Space, cohort and resolution in one spelling: `space-X+05` is `space-x_cohort-5`."""
    grid = {key: pairs[key].lower() for key in ("space", "cohort", "res") if key in pairs}
    if joined := re.fullmatch(r"(.+?)(?:\+|\+?cohort)(\d+)", grid.get("space", "")):
        grid |= {"space": joined[1], "cohort": joined[2]}
    return {key: value.lstrip("0") for key, value in grid.items()}


def template_of(space: str) -> str:
    """A space without its cohort, for comparing."""
    return grid_of({"space": space})["space"]


def is_adult_mni(space: str | None) -> bool:
    return bool(_ANY_ADULT_MNI.fullmatch(space or ""))


def is_version_of(space: str, template: str) -> bool:
    """Whether `template` names this space, or its family, as `MNI152NLin6` and `MNI` do."""
    return space.lower().startswith(template.lower())


def space_of(name: Name) -> str | None:
    return name.pairs.get("space") or name.pairs.get("tpl")


def fitting_spaces(atlas: str, requested: str | None) -> Spaces:
    """The spaces for an atlas, by name or path, under `--space`.

    A file that names no space is taken to be in adult MNI space, or in the template that
    `--space` names.
    """
    space, *words = (requested or "").split(":")
    space = {known.lower(): known for known in ADULT_MNI}.get(space.lower(), space)
    modifiers = dict(word.partition("-")[::2] for word in words)
    file = Name.of(Path(atlas)) if Path(atlas).suffix else None
    own = space_of(file) if file else None
    if file and atlas.endswith(".dlabel.nii"):
        return Spaces((space or own or "fsLR",), modifiers, cifti=True)
    if file:  # One person's atlas, or one cohort's, fits no other.
        modifiers |= {key: file.pairs[key] for key in ("sub", "cohort") if key in file.pairs}
    if own and "cohort" in (grid := grid_of({"space": own})):
        modifiers["cohort"] = grid["cohort"]
    if own and not is_adult_mni(own):
        fitting: tuple[str, ...] = (own,)
    else:
        others = [own] if own and own.lower() not in map(str.lower, ADULT_MNI) else []
        fitting = tuple(
            sorted([*ADULT_MNI, *others], key=lambda n: not is_version_of(n, own or ""))
        )
    vouched = file and not own and space.lower() not in _NATIVE
    if space and template_of(space) not in map(template_of, fitting) and not vouched:
        raise InputError(
            f"The atlas {atlas} does not fit --space {space}: it is for {' and '.join(fitting)}. "
            f"Give --atlas a file in that space, with space-{space} in its name, or run fMRIPrep "
            f"with --output-spaces {fitting[0]}."
        )
    return Spaces((space,) if space else fitting, modifiers)
