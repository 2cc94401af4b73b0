"""From the participant level's options to the runs, their atlas and their people's ages."""

import logging
from dataclasses import dataclass

from bids_app.atlases.catalogue import DEFAULT_ATLAS, TABLE_EXTENSIONS, load_atlas, resolve_atlas
from bids_app.atlases.spaces import fitting_spaces
from bids_app.cohort.study_tables import load_phenotypes
from bids_app.errors import InputError
from bids_app.inputs.discovery import image_runs, series_runs
from bids_app.inputs.fmriprep import read_confounds
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import Listing, RunFiles
from bids_app.inputs.series_atlas import choose_series_atlas, find_series_atlas
from bids_app.inputs.strategies import Strategy, choose_strategy, named_strategies
from bids_app.io.names import atlas_label
from bids_app.models.folder import DEFAULT_MODEL
from bids_app.workflows.participant_options import ParticipantOptions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FoundRuns:
    """The selected runs, and by name why others are `unusable`. Time series have no `strategy`."""

    runs: list[RunFiles]
    unusable: dict[str, str]
    atlas_label: str
    atlas: str | None
    strategy: Strategy | None


@dataclass(frozen=True)
class ListedFacts:
    """The age in years, the mean displacement in mm, and `female` or `male`."""

    age: float | None
    mean_fd: float | None
    sex: str | None


def find_runs(options: ParticipantOptions, dataset: Dataset) -> FoundRuns:
    listing = Listing(dataset, options.selection)
    labels = listing.series_atlases()
    return _find_series(options, listing, labels) if labels else _find_images(options, listing)


def _find_images(options: ParticipantOptions, listing: Listing) -> FoundRuns:
    atlas = resolve_atlas(options.selection.atlas or DEFAULT_ATLAS)
    if atlas.endswith(TABLE_EXTENSIONS):
        _ = load_atlas(atlas).image_geometry  # A faulty table should not fail run after run.
    label = atlas_label(atlas)
    runs, unusable = image_runs(listing, fitting_spaces(atlas, options.space))
    strategy = choose_strategy(options.denoise_strategy)
    if strategy.name not in named_strategies():  # A typing error should not fail run after run.
        read_confounds(runs[0]).columns(strategy.columns)
    return FoundRuns(runs, unusable, label, atlas, strategy)


def _find_series(options: ParticipantOptions, listing: Listing, labels: list[str]) -> FoundRuns:
    root = listing.dataset.root
    label = choose_series_atlas(root, labels, options.selection.atlas)
    runs, unusable = series_runs(listing, label, options.space, " ".join(options.denoise_strategy))
    atlas = find_series_atlas(root, runs[0].data, options.selection.atlas) if runs else None
    space = runs[0].data.pairs.get("space") if runs else None
    has_places = atlas is not None and load_atlas(atlas, space).parcels.coordinates is not None
    if runs and not has_places and options.model == DEFAULT_MODEL:
        logger.warning(
            "The parcels of %s have no coordinates, so no run gets a score or a brain figure. "
            "Give --atlas the image that these series were made with, or a table with the "
            "columns index, name, x, y and z.",
            label,
        )
    return FoundRuns(runs, unusable, label, atlas, None)


def find_listed_facts(
    options: ParticipantOptions, dataset: Dataset, runs: list[RunFiles]
) -> list[ListedFacts]:
    """What the dataset's tables say of each run's person, at that run's session."""
    visits = [(run.data.pairs["sub"], run.data.pairs.get("ses")) for run in runs]
    try:
        table = load_phenotypes(
            dataset,
            {label for label, _ in visits},
            options.participants_file,
            roles=("age", "mean_fd", "sex"),
        )
    except InputError as problem:
        logger.warning("Ages are unknown, so none is checked against the model's. %s", problem)
        return [ListedFacts(None, None, None)] * len(runs)
    by_session = {}
    for session in {session for _, session in visits}:
        own = table.for_session(session)
        columns = own.years(), own.millimetres(), own.sexes()
        by_session[session] = [column.dropna().to_dict() for column in columns]
    return [
        ListedFacts(*(column.get(label) for column in by_session[session]))
        for label, session in visits
    ]
