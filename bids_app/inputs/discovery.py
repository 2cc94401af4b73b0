"""Choosing the file to analyse for each run, and saying why a run has none."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bids_app.atlases.spaces import Spaces, grid_of
from bids_app.errors import InputError, did_you_mean
from bids_app.inputs.listing import Listing, RunFiles
from bids_app.io.cells import column_key
from bids_app.io.names import Name, join

logger = logging.getLogger(__name__)


# MERGED: Choosing among the ways in which another tool has denoised the same runs.


def choose_variant(root: Path, tables: list[Name], given: str | None) -> list[Name]:
    """The tables of the variant that `--denoise-strategy` names, in any case and punctuation.

    By default it is the first by name that is not scrubbed, so that the jobs of an array agree.
    """
    if given:
        chosen = [name for name in tables if column_key(given) in _spellings(name)]
        if chosen:
            return chosen
        if column_key(given) != "none":  # It has always meant: take the series as they are.
            raise _unknown_variant(root, tables, given)
    variants = sorted({name.variant or "" for name in tables}, key=_preference)
    if len(variants) < 2:
        return tables
    logger.warning(
        "%s holds %d denoising variants: %s. Analysing %s. For another, give --denoise-strategy "
        "NAME and an output folder of its own.",
        *(root, len(variants), ", ".join(v or "unnamed" for v in variants)),
        variants[0] or "the unnamed one",
    )
    return [name for name in tables if (name.variant or "") == variants[0]]


def _spellings(name: Name) -> set[str]:
    return {column_key(word) for word in (name.variant, name.pairs.get("desc")) if word}


def _preference(variant: str) -> tuple[bool, str]:
    return "scrub" in variant.lower(), variant.lower()


def _unknown_variant(root: Path, tables: list[Name], given: str) -> InputError:
    known = sorted({name.variant or name.pairs.get("desc", "") for name in tables} - {""})
    if not known:
        return InputError(
            f"{root} holds time series, which are taken as already denoised. "
            "Leave --denoise-strategy out."
        )
    return InputError(
        f"{root}: has no series of the variant '{given}'.{did_you_mean(given, known)} "
        f"Give --denoise-strategy one of {', '.join(known)}."
    )


# MERGED: Choosing the file to analyse for each run, and saying why a run has none.

_DENOISED_BY_XCPD = {"denoised", "denoisedSmoothed", "interpolated", "residual"}


def image_runs(listing: Listing, spaces: Spaces) -> tuple[list[RunFiles], dict[str, str]]:
    """Each run once, in its best space; and by name, why a scan has no image to analyse."""
    runs, doubled = [], {}
    for key, versions in _by_acquisition(_admitted(listing, listing.images())).items():
        fitting = [name for name in versions if spaces.rank(name) is not None]
        folders = sorted({str(name.path.parent) for name in fitting})
        if len(folders) > 1:
            doubled[key] = (
                f"{' and '.join(folders)} both hold files of {key}. Name each file as its folder."
            )
        elif fitting:
            best = min(fitting, key=lambda name: (spaces.rank(name), _coarseness(name)))
            runs.append(listing.files_of(best))
    if not runs and doubled:
        raise InputError(next(iter(doubled.values())))
    if not runs:
        raise InputError(_no_fitting_image(listing.dataset.root, listing.names(), spaces))
    missing = listing.scans().keys() - {run.data.scan for run in runs}
    traces = defaultdict(list)
    for name in listing.names(lambda name: name.scan in missing) if missing else ():
        traces[name.scan].append(name)
    unusable = {
        scan: _no_fitting_image(names[0].path.parent, names, spaces)
        for scan, names in traces.items()
    } | doubled
    return runs, unusable | _named_but_absent(listing, runs, unusable)


def series_runs(
    listing: Listing, atlas: str, space: str | None, variant: str | None = None
) -> tuple[list[RunFiles], dict[str, str]]:
    """Each run's table for one atlas and denoising variant, and by name why a run has none."""
    tables = listing.series(atlas)
    if space:
        spaces = sorted({name.pairs.get("space", "none") for name in tables})
        wanted = grid_of({"space": space}).items()
        tables = [name for name in tables if wanted <= grid_of(name.pairs).items()]
        if not tables:
            raise InputError(
                f"{listing.dataset.root}: has no series in space {space}, only in "
                f"{', '.join(spaces)}. Check --space."
            )
    admitted = _admitted(listing, tables)
    tables = choose_variant(listing.dataset.root, admitted, variant)
    chosen = {_without_hash(name) for name in tables}
    unusable = {
        name.scan: f"{name.path}: this run has no series of the variant {tables[0].variant}. "
        "Make them, or choose another --denoise-strategy."
        for name in admitted
        if _without_hash(name) not in chosen
    }
    runs = []
    for key, (table, *others) in _by_acquisition(tables).items():
        if others:
            unusable[key] = (
                f"{table.path} and {others[0].path} hold the same run. "
                "Choose one with --space, --denoise-strategy (by its desc) or --bids-filter-file."
            )
        else:
            runs.append(listing.files_of(table))
    return runs, unusable | _named_but_absent(listing, runs, unusable)


def _admitted(listing: Listing, names: list[Name]) -> list[Name]:
    selection = listing.selection
    if (admitted := [name for name in names if selection.admits(name.entities())]) or not names:
        return admitted
    asked = []
    for key, wanted in selection.filters.items():
        there = sorted({name.entities().get(key, "none") for name in names})
        hint = "" if not wanted or wanted[0] in there else did_you_mean(str(wanted[0]), there)
        asked.append(f"{key} {' or '.join(map(str, wanted))} (found: {', '.join(there)}){hint}")
    raise InputError(
        f"{listing.dataset.root}: no run has {' and '.join(asked)}. Check the filters."
    )


def _named_but_absent(
    listing: Listing, runs: list[RunFiles], unusable: dict[str, str]
) -> dict[str, str]:
    seen = {run.data.pairs["sub"] for run in runs}
    seen |= {Name.of(Path(f"{key}_bold")).pairs["sub"] for key in unusable}
    return {
        f"sub-{label}": f"{listing.dataset.root / f'sub-{label}'}: has no preprocessed run that "
        "fits the selection. Check the filters, and that preprocessing finished."
        for label in listing.selection.participants
        if label not in seen
    }


def _by_acquisition(names: list[Name]) -> dict[str, list[Name]]:
    groups = defaultdict(list)
    for name in names:
        groups[join(name.acquisition)].append(name)
    return groups


def _without_hash(name: Name) -> str:
    return join({key: value for key, value in name.acquisition.items() if key != "hash"})


def _coarseness(name: Name) -> tuple[bool, int]:
    """Order of preference among resolutions: 2 mm, then the run's own, then the finest."""
    resolution = name.pairs.get("res", "0")
    number = int(resolution) if resolution.isdecimal() else 0
    return number != 2 or name.pairs.get("den", "91k") != "91k", number


def _no_fitting_image(folder: Path, files: Sequence[Name], spaces: Spaces) -> str:
    images = [
        name for name in files if name.suffix == "bold" and not name.extension.endswith(".json")
    ]
    wanted = ":".join([" or ".join(spaces.names), *map("-".join, spaces.modifiers.items())])
    option = "--cifti-output" if spaces.cifti else f"--output-spaces {spaces.names[0]}"
    # Images that were processed further, such as `desc-denoised`, are never analysed.
    further = {n.pairs.get("desc", "preproc") for n in files if n.suffix == "bold"} - {"preproc"}
    images = [name for name in images if name.pairs.get("desc") not in further]
    is_derived = any(name.pairs.keys() & {"space", "desc"} for name in images)
    if not is_derived and (
        further & _DENOISED_BY_XCPD or any(name.suffix == "outliers" for name in files)
    ):
        return (
            f"{folder}: is XCP-D's output, but has no parcel series (*_timeseries.tsv). Run XCP-D "
            "with --atlases, or give the fMRIPrep output that it read."
        )
    if not is_derived and any(name.suffix == "relmat" for name in files):
        return (
            f"{folder}: has connectivity matrices but no parcel series (*_timeseries.tsv), which "
            "a spectrum needs. Copy those too, or give fMRIPrep's output."
        )
    in_space = [name for name in files if name.suffix == "bold" and spaces.rank(name) is not None]
    if described := sorted(further & {name.pairs.get("desc") for name in in_space}):
        return (
            f"{folder}: its BOLD images in {wanted} are desc-{' and desc-'.join(described)}, which "
            "were processed further, and mbbn denoises the desc-preproc image itself. Give "
            f"fMRIPrep's output with that image ({option}), or extract parcel series from these "
            "and convert them with `mbbn-tools import-series`."
        )
    if not images and any(
        n.suffix == "boldref" or n.pairs.get("desc") == "confounds" for n in files
    ):
        return (
            f"{folder}: has other outputs of fMRIPrep but no preprocessed BOLD, as after a crash "
            f"or --level minimal. Run fMRIPrep again with --level full {option}."
        )
    if not is_derived and further:
        return (
            f"{folder}: has only BOLD images that were processed further (desc-{min(further)}). "
            "Give fMRIPrep's output, with its desc-preproc images."
        )
    if not is_derived:
        return (
            f"{folder}: has no preprocessed run. Give fMRIPrep's output folder, a raw dataset with "
            "one under derivatives/, or a dataset of *_atlas-<A>_stat-mean_timeseries.tsv."
        )
    there = sorted(
        {
            join({k: v for k, v in name.pairs.items() if k in ("space", "cohort", "res", "den")})
            + f" ({name.extension})"
            for name in images
        }
    )
    return (
        f"{folder}: has no preprocessed {'CIFTI' if spaces.cifti else 'NIfTI'} run in {wanted}, "
        f"which the atlas needs. It has: {', '.join(kind.strip() for kind in there)}. Run fMRIPrep "
        f"with {option}, or give --atlas a file in one of these spaces."
    )
