"""Schaefer atlases in the TemplateFlow folder. Only `fetch_schaefer` uses the network."""

import os
from pathlib import Path

from platformdirs import user_cache_dir

from bids_app.atlases.spaces import ADULT_MNI
from bids_app.errors import InputError, did_you_mean

_SIZES = (100, 200, 300, 400, 500, 600, 800, 1000)  # TemplateFlow has no 700 or 900.
SCHAEFER = {f"Schaefer{size}": f"{size}Parcels17Networks" for size in _SIZES}


def templateflow_home() -> Path:
    """Importing `templateflow` would write to this folder, which a compute node may not allow."""
    return Path(os.environ.get("TEMPLATEFLOW_HOME", user_cache_dir("templateflow")))


def schaefer_files(name: str, space: str) -> tuple[Path, Path]:
    """The image and the table of one template. Empty files are TemplateFlow's placeholders."""
    home = templateflow_home()
    folder = home / f"tpl-{space}"
    ending = f"atlas-Schaefer2018_desc-{SCHAEFER[name]}_dseg"
    table = folder / f"tpl-{space}_{ending}.tsv"
    for resolution in ("01", "02"):
        image = folder / f"tpl-{space}_res-{resolution}_{ending}.nii.gz"
        if all(path.is_file() and path.stat().st_size for path in (image, table)):
            return image, table
    raise InputError(
        f"{name} for {space} is not in the TemplateFlow folder {home}. Run `mbbn-tools fetch "
        f"{name}` once where there is a network, such as a login node, with the same "
        "TEMPLATEFLOW_HOME."
    )


def fetch_schaefer(name: str) -> list[Path]:
    """Download the atlas for both adult MNI templates, and return the images."""
    if name not in SCHAEFER:
        raise InputError(
            f"'{name}' cannot be fetched.{did_you_mean(name, SCHAEFER)} "
            f"TemplateFlow has {', '.join(SCHAEFER)}."
        )
    try:
        from templateflow import api

        for space in ADULT_MNI:
            query = {"atlas": "Schaefer2018", "desc": SCHAEFER[name], "suffix": "dseg"}
            api.get(space, resolution=1, extension=".nii.gz", **query)
            api.get(space, extension=".tsv", **query)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{name} could not be fetched from TemplateFlow ({error}). Run `mbbn-tools fetch "
            f"{name}` where there is a network, such as a login node, with a TEMPLATEFLOW_HOME "
            "that can be written to."
        ) from error
    return [schaefer_files(name, space)[0] for space in ADULT_MNI]
