"""What a worker does with one run: read, denoise, analyse, write."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bids_app.atlases.catalogue import load_atlas
from bids_app.errors import InputError
from bids_app.features.analysis import analyse_run, cached_model
from bids_app.features.base import FeatureInput
from bids_app.inputs.extracted import ExtractedRun
from bids_app.inputs.fmriprep import read_image_run
from bids_app.inputs.timeseries import read_series_run
from bids_app.io.checksums import Checksum, sha256
from bids_app.measures import Output
from bids_app.models.inference import Origin
from bids_app.participant.job import Job
from bids_app.references import Methods
from bids_app.reports.card import describe_target
from bids_app.signals.bands import BandedRun, band_run
from bids_app.signals.denoise import clean_means
from bids_app.signals.run import Run
from bids_app.signals.signature import scan_signature
from bids_app.store.derivative import participant_lock, report_path
from bids_app.store.record import RunRecord, Source
from bids_app.store.stored import StoredRun
from bids_app.store.writer import RunResults, add_outputs, write_run
from bids_app.version import __version__

if TYPE_CHECKING:
    from bids_app.models.base import Model


@dataclass(frozen=True)
class DenoisedRun:
    """A run as it was read and as it is analysed, with each parcel's (parcels,) `coverage`."""

    sources: tuple[Source, ...]
    extracted: ExtractedRun
    run: Run
    coverage: np.ndarray

    @property
    def signature(self) -> str:
        return scan_signature(self.run, self.extracted.timeline.rows.start)


def process_run(job: Job) -> None:
    if stored := job.current_result():
        _add_features(job, stored)
        return
    # Decompression releases the GIL, so a worker reads its first image while PyTorch is imported.
    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(read_run, job, job.features)
        model = _model(job)
        denoised = reading.result()
    extracted, run, settings = denoised.extracted, denoised.run, job.settings
    task, fingerprint = job.files.data.pairs.get("task"), denoised.sources[0].sha256
    origin = Origin(job.participant, task, job.age, fingerprint, denoised.signature, job.sex)
    analysis = analyse_run(
        run,
        model,
        origin,
        {name: partial(_compute, job, name, extracted) for name in job.features},
        regressors=extracted.regressors.to_numpy(float),
        pass_band=extracted.pass_band,
        cutoffs_hz=(settings.knees[0], settings.knees[1]) if settings.knees else None,
    )
    record = RunRecord(
        software_version=__version__,
        stem=job.stem,
        entities=job.files.data.entities(),
        sources=denoised.sources,
        settings=settings,
        parcels_checksum=extracted.parcels.checksum,
        age=job.age,
        sex=job.sex,
        repetition_time=run.repetition_time,
        regressors=list(extracted.regressors.columns),
        source_denoising=extracted.denoising,
        volumes=len(run.kept),
        kept_volumes=int(run.kept.sum()),
        mean_fd=extracted.timeline.mean_fd,
        knees=analysis.spectrum.knees,
        voxel_size=list(extracted.voxel_size) if extracted.voxel_size else None,
        signature=origin.signature,
        notices=list(extracted.notices),
        methods=_model_methods(model) if model else {},
    )
    results = RunResults(
        extracted,
        analysis.banded,
        denoised.coverage,
        analysis.spectrum,
        analysis.outputs,
        analysis.inference,
        model.card if model else None,
    )
    with participant_lock(job.output_dir, job.participant):
        # A job beside ours may have stored this run in the meantime, with other features.
        if not (stored := job.current_result()):
            report = report_path(job.output_dir, job.participant)
            write_run(
                job.record_path, _with_features(record, job, results.outputs), results, report
            )
    if stored:
        _add_features(job, stored)


def read_run(job: Job, features: Iterable[str] = ()) -> DenoisedRun:
    """Read what these of the job's `features` need.

    Time stamps are taken first, and a checksum no later than its file is read: a file that changes
    meanwhile then counts as changed.
    """
    data_path, *other_paths = job.source_paths(job.features)
    data = Source.unread(data_path, job.dataset)
    others = [Source.of(path, job.dataset) for path in other_paths]
    limits = job.settings.dummy_scans, job.settings.fd_threshold
    atlas = load_atlas(job.atlas, job.files.data.pairs.get("space")) if job.atlas else None
    if atlas and atlas.checksum != job.settings.atlas_checksum:
        raise InputError(f"{job.atlas}: was changed while it was in use. Run the command again.")
    if job.strategy is None or atlas is None:
        data = replace(data, sha256=sha256(data_path))
        extracted = read_series_run(job.files, atlas.parcels if atlas else None, *limits)
    else:
        keep_voxels = any(job.features[name].needs_voxels for name in features)
        checksum = Checksum()
        extracted = read_image_run(job.files, atlas, job.strategy, *limits, keep_voxels, checksum)
        assert checksum.sha256
        data = replace(data, sha256=checksum.sha256)
    parcels, kept = extracted.parcels, extracted.timeline.kept
    regressors = extracted.regressors.to_numpy(float)
    means = clean_means(extracted.means, regressors, kept, job.settings.min_coverage)
    run = Run(means.series, extracted.repetition_time, parcels.names, parcels.coordinates, kept)
    return DenoisedRun((data, *others), extracted, run, means.coverage)


def _add_features(job: Job, stored: StoredRun) -> None:
    """Compute only the features that a finished run lacks, in the bands that it has."""
    if not (missing := job.missing_features(stored)):
        return
    denoised = read_run(job, missing)
    banded = band_run(denoised.run, stored.cutoffs_hz())
    outputs = [o for name in missing for o in _compute(job, name, denoised.extracted, banded)]
    with participant_lock(job.output_dir, job.participant):
        if latest := job.current_result():  # A job beside ours may have added others.
            report = report_path(job.output_dir, job.participant)
            sources = {source.uri: source for source in latest.record.sources + denoised.sources}
            record = replace(latest.record, sources=(*sources.values(),))
            record = _with_features(record, job, outputs)
            add_outputs(job.record_path, record, outputs, denoised.extracted, report)


def _compute(job: Job, name: str, extracted: ExtractedRun, banded: BandedRun) -> list[Output]:
    return job.features[name].compute(FeatureInput(job.dataset, job.files, extracted, banded))


def _with_features(record: RunRecord, job: Job, outputs: Sequence[Output]) -> RunRecord:
    settings = {name: asdict(feature) for name, feature in job.features.items()}
    methods = {
        name: feature.methods(own)
        for name, feature in job.features.items()
        if (own := [output for output in outputs if output.measure.feature == name])
    }
    notices = [notice for output in outputs for notice in output.sidecar.get("Notices", ())]
    return replace(
        record,
        features=record.features | settings,
        methods=record.methods | methods,
        notices=list(dict.fromkeys(record.notices + notices)),
    )


def _model_methods(model: "Model") -> dict[str, Methods]:
    cutoffs = {"cutoffs": Methods(model.cutoffs_method)} if model.cutoffs_method else {}
    return {"model": Methods.joined([model.methods(), describe_target(model.card)]), **cutoffs}


def _model(job: Job) -> "Model | None":
    if job.model is None or job.settings.model_checksum is None:
        return None
    import torch

    torch.set_num_threads(1)
    return cached_model(job.model, job.settings.model_checksum, job.device)
