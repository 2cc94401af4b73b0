"""Which atlas a time-series dataset is analysed with, and where its coordinates come from."""

from contextlib import suppress
from pathlib import Path

from bids_app.atlases.catalogue import ATLAS_EXTENSIONS, known_atlas, load_atlas, resolve_atlas
from bids_app.atlases.spaces import is_adult_mni, space_of
from bids_app.errors import InputError, did_you_mean
from bids_app.inputs import halfpipe
from bids_app.inputs.series_columns import as_in_atlas
from bids_app.inputs.timeseries import read_series_table
from bids_app.io.names import Name, match_atlas


def choose_series_atlas(root: Path, labels: list[str], given: str | None) -> str:
    """Which of a dataset's atlases `--atlas` means."""
    if given and (label := match_atlas(given, labels)):
        return label
    if len(labels) == 1 and (not given or given.endswith(ATLAS_EXTENSIONS) or known_atlas(given)):
        return labels[0]  # Each table's columns must still match the given atlas.
    cause = f"has no series of the atlas '{given}'" if given else "has several atlases"
    raise InputError(
        f"{root}: {cause}.{did_you_mean(given or '', labels)} "
        f"Choose with --atlas among {', '.join(labels)}."
    )


def find_series_atlas(root: Path, table: Name, given: str | None) -> str | None:
    """The given file, the dataset's own copy, or an atlas that we know by that name."""
    label = str(table.atlas)
    if given and (given.endswith(ATLAS_EXTENSIONS) or not match_atlas(given, [label])):
        return resolve_atlas(given)
    if own := own_atlas(root, label):
        return own
    if image := halfpipe.find_atlas(root, label):
        with suppress(InputError):  # HALFpipe needs no table of names, but we do.
            load_atlas(str(image))
            return str(image)
    if known := known_atlas(label):
        # Others use these labels too, for parcels with other names and in another order.
        with suppress(InputError):
            parcels = load_atlas(known).parcels
            if {*as_in_atlas(read_series_table(table).columns, parcels)} <= {*parcels.names}:
                return known
    return None


def own_atlas(root: Path, label: str) -> str | None:
    """The dataset's copy of an atlas: an image in MNI space, for centroids, or else its table."""
    folders = (root / "atlases", root / "sourcedata" / "atlases")
    names = [Name.of(path) for folder in folders for path in sorted(folder.rglob("*_dseg.*"))]
    names = [name for name in names if name.atlas == label]
    images = [
        name
        for name in names
        if name.extension in (".nii.gz", ".nii") and is_adult_mni(space_of(name) or "MNI")
    ]
    tables = [name for name in names if name.extension == ".tsv"]
    return str((images or tables)[0].path) if tables else None
