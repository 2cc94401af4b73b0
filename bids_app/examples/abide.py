"""Downloading ABIDE I's parcel series and laying them out as a time-series dataset.

The data are from Di Martino et al. (2014), as processed with C-PAC by the Preprocessed
Connectomes Project (Craddock et al. 2013), without band-pass or global-signal regression.
"""

import urllib.request
from collections.abc import Callable, Collection
from http.client import HTTPException
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.filebasedimages import ImageFileError
from nilearn.datasets import fetch_abide_pcp

from bids_app.atlases.parcels import Parcels
from bids_app.atlases.volume import VolumeAtlas
from bids_app.errors import InputError
from bids_app.io.atomic import holds_result, replacing, write_json
from bids_app.io.nifti import read_volume
from bids_app.io.tables import read_json, write_table

URL = "https://s3.amazonaws.com/fcp-indi/data/Projects/ABIDE_Initiative"
ATLASES = ("CC200", "HO")
DESCRIPTION = {
    "Name": "ABIDE I (Preprocessed Connectomes Project)",
    "BIDSVersion": "1.10.0",
    "DatasetType": "derivative",
    "License": "CC BY-NC-SA",
    "GeneratedBy": [{"Name": "C-PAC"}],
}
# The files carry no repetition time. Seconds, by site.
_SITES_BY_REPETITION_TIME = {
    1.5: "OLIN PITT",
    1.667: "LEUVEN_1 LEUVEN_2",
    2.0: "CALTECH CMU NYU SDSU STANFORD TRINITY UM_1 UM_2 USM YALE",
    2.2: "SBL",
    2.5: "KKI OHSU",
    3.0: "MAX_MUN UCLA_1 UCLA_2",
}
_PEOPLE_PER_REQUEST = 20


def repetition_time(site: str, volumes: int) -> float:
    """Seconds. CMU scanned some people faster, and those scans have 316 volumes."""
    if (site, volumes) == ("CMU", 316):
        return 1.5
    for seconds, sites in _SITES_BY_REPETITION_TIME.items():
        if site in sites.split():
            return seconds
    raise InputError(f"'{site}' is no site of ABIDE I, so its TR is unknown. Check --url.")


def fetch_abide(
    root: Path, ids: Collection[int] | None, url: str, progress: Callable[[int, int], None]
) -> int:
    """Add the people with these ABIDE ids, or everyone, to the dataset in `root`.

    Downloads stay in `root/sourcedata`, so an interrupted call resumes. Returns how many people
    the dataset holds.
    """
    _claim(root)
    try:
        everyone = _download(root, url, [])["phenotypic"].set_index("SUB_ID")
        if unknown := sorted(set(ids or ()) - set(everyone.index)):
            raise InputError(f"ABIDE has no series for id {unknown[0]}. Check the id.")
        parcels = {atlas: _fetch_atlas(root, atlas, url) for atlas in ATLASES}
        wanted = everyone.index if ids is None else sorted(set(ids))
        needed = [int(person) for person in wanted if not _is_complete(root, person)]
        for start in range(0, len(needed), _PEOPLE_PER_REQUEST):
            some = needed[start : start + _PEOPLE_PER_REQUEST]
            _fetch_people(root, url, some, parcels)
            progress(start + len(some), len(needed))
    except (ValueError, KeyError, ImageFileError) as error:
        raise InputError(
            f"A download in {root / 'sourcedata'} is damaged ({error}). Delete that folder and "
            "run the same command again."
        ) from None
    except (OSError, HTTPException) as error:
        raise InputError(
            f"Could not download ABIDE from {url} into {root} ({error}). Run the same command "
            "again, on a machine with a network; it goes on where it stopped."
        ) from None
    present = everyone[[_is_complete(root, person) for person in everyone.index]]
    write_table(root / "participants.tsv", _phenotypes(present))
    return len(present)


def _claim(root: Path) -> None:
    description = root / "dataset_description.json"
    holds_result(root, description.name, is_ours=lambda path: read_json(path) == DESCRIPTION)
    write_json(description, DESCRIPTION)


def _download(root: Path, url: str, derivatives: list[str], **filters: list[int]) -> dict:
    return fetch_abide_pcp(
        root / "sourcedata",
        derivatives=derivatives,
        quality_checked=False,
        url=url,
        verbose=0,
        **filters,
    )


def _fetch_atlas(root: Path, atlas: str, url: str) -> Parcels:
    """The atlas of the series, whose columns follow its ids, with a table of centroids."""
    path = root / "atlases" / f"atlas-{atlas}" / f"atlas-{atlas}_dseg.nii.gz"
    if not path.exists():
        source = f"{url}/Resources/{atlas.lower()}_roi_atlas.nii.gz"
        with urllib.request.urlopen(source, timeout=60) as response, replacing(path) as partial:
            partial.write_bytes(response.read())
            nib.load(partial)
    values = read_volume(path)[0]
    ids = np.unique(values[values > 0].round()).astype(int)
    centroids = VolumeAtlas.read(path, ids).centroids().round(1)
    parcels = Parcels(ids, tuple(f"{atlas}_{i}" for i in ids), coordinates=centroids)
    write_table(path.with_name(f"atlas-{atlas}_dseg.tsv"), parcels.table())
    return parcels


def _fetch_people(root: Path, url: str, ids: list[int], parcels: dict[str, Parcels]) -> None:
    derivatives = {atlas: f"rois_{atlas.lower()}" for atlas in ATLASES}
    fetched = _download(root, url, list(derivatives.values()), SUB_ID=ids)
    for atlas, derivative in derivatives.items():
        for person, series in zip(
            fetched["phenotypic"].itertuples(), fetched[derivative], strict=True
        ):
            sidecar = _sidecar(root, person.SUB_ID, atlas)
            table = pd.DataFrame(series, columns=parcels[atlas].names)
            write_table(sidecar.with_suffix(".tsv"), table)
            write_json(sidecar, {"RepetitionTime": repetition_time(person.SITE_ID, len(series))})


def _participant(person: int) -> str:
    return f"sub-{person:07}"


def _sidecar(root: Path, person: int, atlas: str) -> Path:
    name = _participant(person)
    return root / name / "func" / f"{name}_task-rest_atlas-{atlas}_stat-mean_timeseries.json"


def _is_complete(root: Path, person: int) -> bool:
    sidecars = [_sidecar(root, person, atlas) for atlas in ATLASES]
    return all(path.exists() and path.with_suffix(".tsv").exists() for path in sidecars)


def _phenotypes(source: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "participant_id": source.index.map(_participant),
            "diagnosis": source["DX_GROUP"].map({1: "autism", 2: "control"}),
            "age": source["AGE_AT_SCAN"],
            "sex": source["SEX"].map({1: "M", 2: "F"}),
            "site": source["SITE_ID"],
            "fiq": source["FIQ"].where(source["FIQ"] > 0),  # -9999 stands for missing
            "mean_fd": source["func_mean_fd"],
        }
    )
