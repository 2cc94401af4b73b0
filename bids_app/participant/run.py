"""What a worker does with one run: read it, analyse it, and store the results.

The analysis itself, from denoising to the model, is `features.analysis.analyse_run`. A run that is
stored already gets only the features that it lacks.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from bids_app.atlases.catalogue import load_atlas
from bids_app.errors import InputError
from bids_app.features.analysis import RunAnalysis, analyse_run, denoise_run
from bids_app.inputs.extracted import ExtractedRun
from bids_app.inputs.fmriprep import read_image_run
from bids_app.inputs.timeseries import read_series_run
from bids_app.io.checksums import Checksum, sha256
from bids_app.measures import Output
from bids_app.models.inference import Origin
from bids_app.participant.job import Job
from bids_app.references import Methods
from bids_app.reports.card import describe_target
from bids_app.signals.bands import band_run
from bids_app.store.derivative import participant_lock, report_path
from bids_app.store.record import RunRecord, Source
from bids_app.store.stored import StoredRun
from bids_app.store.writer import RunResults, add_outputs, write_run
from bids_app.version import __version__

if TYPE_CHECKING:
    from bids_app.models.base import Model


def process_run(job: Job) -> None:
    if stored := job.current_result():
        _add_features(job, stored)
        return
    # Decompression releases the GIL, so a worker reads its first image while PyTorch is imported.
    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(read_run, job, job.features)
        model = job.open_model(job.device)
        extracted, sources = reading.result()
    task, knees = job.files.data.pairs.get("task"), job.settings.knees
    analysis = analyse_run(
        extracted,
        job.context,
        job.features,
        model,
        Origin(job.participant, task, job.age, sources[0].sha256, sex=job.sex),
        min_coverage=job.settings.min_coverage,
        cutoffs_hz=(knees[0], knees[1]) if knees else None,
    )
    record = _record(job, extracted, sources, analysis, model)
    results = RunResults(
        extracted,
        analysis.banded,
        analysis.denoised.coverage,
        analysis.spectrum,
        analysis.outputs,
        analysis.inference,
        model.card if model else None,
    )
    with participant_lock(job.output_dir, job.participant):
        # A job beside ours may have stored this run in the meantime, with other features.
        if not (stored := job.current_result()):
            report = report_path(job.output_dir, job.participant)
            write_run(job.record_path, record, results, report)
    if stored:
        _add_features(job, stored)


def read_run(job: Job, features: Iterable[str] = ()) -> tuple[ExtractedRun, tuple[Source, ...]]:
    """The run with what these of the job's `features` need, and the files that it comes from.

    Time stamps are taken first, and a checksum no later than its file is read: a file that changes
    meanwhile then counts as changed.
    """
    data_path, *other_paths = job.source_paths(job.features)
    data = Source.unread(data_path, job.dataset)
    others = [Source.of(path, job.dataset) for path in other_paths]
    limits = job.settings.dummy_scans, job.settings.fd_threshold
    atlas = load_atlas(job.atlas, job.context.space) if job.atlas else None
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
    return extracted, (data, *others)


def _add_features(job: Job, stored: StoredRun) -> None:
    """Compute the features that a finished run lacks and those that follow them, in its bands."""
    if not (missing := job.missing_features(stored)):
        return
    features = job.keeping_features_of(stored).features
    missing = [name for name, f in features.items() if {name, *f.follows} & {*missing}]
    job = replace(job, features={name: features[name] for name in (*job.features, *missing)})
    context = replace(job.context, features=features, knees=stored.record.knees)
    extracted, sources = read_run(job, missing)
    banded = band_run(denoise_run(extracted, job.settings.min_coverage).run, stored.cutoffs_hz())
    outputs = [
        output
        for name in missing
        for output in job.features[name].compute(extracted, banded, context)
    ]
    with participant_lock(job.output_dir, job.participant):
        if latest := job.current_result():  # A job beside ours may have added others.
            by_uri = {source.uri: source for source in latest.record.sources + sources}
            record = _with_features(
                replace(latest.record, sources=(*by_uri.values(),)), job, outputs
            )
            report = report_path(job.output_dir, job.participant)
            add_outputs(job.record_path, record, outputs, extracted, report)


def _record(
    job: Job,
    extracted: ExtractedRun,
    sources: tuple[Source, ...],
    analysis: RunAnalysis,
    model: "Model | None",
) -> RunRecord:
    kept, methods = extracted.timeline.kept, {}
    if model:
        methods["model"] = Methods.joined([model.methods(), describe_target(model.card)])
        if model.cutoffs_method:
            methods["cutoffs"] = Methods(model.cutoffs_method)
    record = RunRecord(
        software_version=__version__,
        stem=job.stem,
        entities=job.files.data.entities(),
        sources=sources,
        settings=job.settings,
        parcels_checksum=extracted.parcels.checksum,
        age=job.age,
        sex=job.sex,
        repetition_time=extracted.repetition_time,
        regressors=list(extracted.regressors.columns),
        source_denoising=extracted.denoising,
        volumes=len(kept),
        kept_volumes=int(kept.sum()),
        mean_fd=extracted.timeline.mean_fd,
        knees=analysis.spectrum.knees,
        voxel_size=list(extracted.voxel_size) if extracted.voxel_size else None,
        signature=analysis.denoised.signature,
        notices=list(extracted.notices),
        methods=methods,
    )
    return _with_features(record, job, analysis.outputs)


def _with_features(record: RunRecord, job: Job, outputs: Sequence[Output]) -> RunRecord:
    """The record with the features' settings, and the methods and notices of their `outputs`."""
    settings = {name: asdict(feature) for name, feature in job.features.items()}
    methods = {
        name: feature.methods(of_feature)
        for name, feature in job.features.items()
        if (of_feature := [output for output in outputs if output.measure.feature == name])
    }
    notices = [notice for output in outputs for notice in output.sidecar.get("Notices", ())]
    return replace(
        record,
        features=record.features | settings,
        methods=record.methods | methods,
        notices=list(dict.fromkeys(record.notices + notices)),
    )
