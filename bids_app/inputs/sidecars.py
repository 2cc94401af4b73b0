"""A run's JSON metadata, merged by the BIDS inheritance principle."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bids_app.errors import InputError
from bids_app.io.limits import check_repetition_time
from bids_app.io.names import Name
from bids_app.io.tables import read_json


class SidecarIndex:
    """Finds the JSON files that apply to a preprocessed file, listing each folder once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[Path, list[Name]] = {}

    def applying_to(self, name: Name) -> list[Path]:
        """From the most general to the most specific."""
        return [
            sidecar.path
            for folder in reversed(name.path.relative_to(self._root).parents)
            for sidecar in self._listing(self._root / folder)
            if sidecar.suffix in (name.suffix, "bold")
            and sidecar.applies_to(name)
            and sidecar.extension
            == (".dtseries.json" if _is_cifti_sidecar(sidecar, name) else ".json")
        ]

    def _listing(self, folder: Path) -> list[Name]:
        if folder not in self._listings:
            names = [Name.of(path) for path in sorted(folder.glob("[!.]*.json"))]
            self._listings[folder] = sorted(names, key=lambda name: len(name.pairs))
        return self._listings[folder]


def _is_cifti_sidecar(sidecar: Name, name: Name) -> bool:
    """Before 22.0, fMRIPrep ended a CIFTI file's sidecar in `.dtseries.json`."""
    return sidecar.extension == ".dtseries.json" and name.extension == ".dtseries.nii"


def read_metadata(sidecars: Sequence[Path]) -> dict[str, Any]:
    """Later files override earlier ones. The repetition time is checked where it is set.

    Without `RepetitionTime`, a numeric `SamplingFrequency` gives it.
    """
    metadata: dict[str, Any] = {}
    source = None
    for path in sidecars:
        content = read_json(path)
        metadata |= content
        source = path if "RepetitionTime" in content else source
    rate = metadata.get("SamplingFrequency")
    if source is None and isinstance(rate, int | float) and rate > 0:
        source = sidecars[-1]
        # It should be in Hz, but HALFpipe writes seconds there.
        in_seconds = "feature" in Name.of(source).pairs
        metadata["RepetitionTime"] = rate if in_seconds else round(1 / rate, 6)
    if source:
        try:
            metadata["RepetitionTime"] = float(metadata["RepetitionTime"])
        except (TypeError, ValueError):
            raise InputError(
                f"{source}: RepetitionTime is {metadata['RepetitionTime']!r}. "
                "It should be a number of seconds."
            ) from None
        check_repetition_time(metadata["RepetitionTime"], source)
    return metadata


def lacks_repetition_time(sidecars: Sequence[Path]) -> bool:
    """Whether these sidecars are valid, but give no repetition time."""
    try:
        return "RepetitionTime" not in read_metadata(sidecars)
    except InputError:  # The error is reported when that run is analysed.
        return False


def missing_repetition_time(path: Path) -> InputError:
    return InputError(
        f"{path}: no sidecar gives its RepetitionTime, and no header can be trusted for it. Add it "
        f"in seconds to {Name.of(path).stem}.json, or give the raw dataset as BIDS_DIR."
    )
