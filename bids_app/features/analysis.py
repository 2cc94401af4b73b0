"""Everything that is computed from one denoised run: its spectrum, features, and the model's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from bids_app.errors import InputError
from bids_app.features.correlation import correlate
from bids_app.measures import Output
from bids_app.models.inference import Inference, Origin, RunData
from bids_app.signals.bands import BandedRun, band_run
from bids_app.signals.knees import (
    USUAL_KNEES,
    SpectrumFit,
    check_cutoffs,
    choose_cutoffs,
    fit_spectrum,
)
from bids_app.signals.run import Run

if TYPE_CHECKING:
    from bids_app.models.base import Model

MIN_PARCELS = 3

ComputeFeature = Callable[[BandedRun], list[Output]]


@dataclass(frozen=True)
class RunAnalysis:
    """One run's results. `outputs` are the model's, then correlation, then the features'."""

    spectrum: SpectrumFit
    banded: BandedRun
    inference: Inference | None
    outputs: list[Output]


@lru_cache(maxsize=1)
def cached_model(name_or_dir: str, checksum: str, device: str, card: bytes = b"") -> "Model":
    """The model with this checksum, loaded once in a process.

    The checksum leaves out part of the card, so a process that outlives a command gives its text.
    """
    from bids_app.models.registry import load_model  # Only now, as PyTorch is slow to import.

    model = load_model(name_or_dir, device)
    if model.card.checksum != checksum:
        raise InputError(f"{name_or_dir}: the model changed while it was in use. Run again.")
    return model


def analyse_run(
    run: Run,
    model: "Model | None",
    origin: Origin,
    features: Mapping[str, ComputeFeature],
    *,
    regressors: np.ndarray | None = None,
    pass_band: tuple[float | None, float | None] | None = None,
    cutoffs_hz: tuple[float, float] | None = None,
) -> RunAnalysis:
    """Fit the knees through the `regressors` that were projected out, split, and run the model."""
    if run.covered.sum() < MIN_PARCELS:
        raise InputError(
            f"{run.covered.sum()} of {len(run.labels)} parcels have a signal, and {MIN_PARCELS} "
            "are needed. Check that the mask and the atlas lie where the brain is."
        )
    spectrum = fit_spectrum(run, regressors, pass_band)
    if cutoffs_hz is not None:
        check_cutoffs(spectrum.knees, cutoffs_hz)

    @cache
    def split(chosen: tuple[float, float] | None) -> BandedRun:
        return band_run(run, chosen or choose_cutoffs(spectrum.knees, USUAL_KNEES))

    computed, inference, banded = {}, None, None
    if model:
        model.check(run.labels, run.coordinates)
        computed = {name: features[name](split(cutoffs_hz)) for name in model.features}
        needed = {output.measure.name: output for some in computed.values() for output in some}
        prepared = model.prepare(RunData(run, spectrum.knees, origin, cutoffs_hz, needed))
        inference = model.infer(prepared, origin)
        cutoffs_hz = model.cutoffs_hz(prepared) or cutoffs_hz
        banded = model.shared_bands(prepared)
    # A model may read only part of the run, or filter it in its own way. Features never do.
    banded = banded or split(cutoffs_hz)
    outputs = [*(inference.outputs if inference else ()), correlate(banded)]
    for name, compute in features.items():
        outputs += computed[name] if name in computed else compute(banded)
    return RunAnalysis(spectrum, banded, inference, outputs)
