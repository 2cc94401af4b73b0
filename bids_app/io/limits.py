"""The limits of what is accepted as input. Each maximum lies well above real use."""

from bids_app.errors import InputError

MAX_VOLUMES = 20_000
MAX_VOXELS = 200_000_000
MAX_GRAYORDINATES = 2_000_000
MAX_PARCELS = 2_000
MAX_HEADER_BYTES = 250_000_000
MAX_COLUMNS = 25_000
MAX_TABLE_BYTES = 256 * 2**20
REPETITION_TIMES = (0.1, 10.0)
KNEE_RANGE_HZ = (0.001, 5)
#: By default, a parcel counts if this share of its voxels is in the brain mask.
MIN_COVERAGE = 0.5


def refuse_above(limit: int, count: int, what: str, source: object) -> None:
    """Raise if `source` has more than `limit` of `what`."""
    if count > limit:
        raise InputError(
            f"{source}: {count:,} {what} are past the limit of {limit:,}. "
            "Check that this is the right file and that it is not damaged."
        )


def check_repetition_time(seconds: float, source: object) -> None:
    """Refuse a repetition time that no fMRI run has, since it would move every knee."""
    shortest, longest = REPETITION_TIMES
    if not shortest <= seconds <= longest:
        raise InputError(
            f"{source}: a repetition time of {seconds:g} is not between {shortest:g} and "
            f"{longest:g}. Give RepetitionTime in seconds, not milliseconds."
        )
