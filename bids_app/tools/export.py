"""Writing stored matrices as labelled tables."""

from pathlib import Path

from bids_app.options import as_paths, takes
from bids_app.store.outputs import export_folder, export_matrices
from bids_app.tools.options import ExportOptions


@takes(ExportOptions)
def export(options: ExportOptions) -> Path:
    """Write the matrices of runs or of a group analysis as labelled TSV files.

    Returns
    -------
    Path
        The folder `out`.

    Examples
    --------
    >>> folder = export("mbbn/sub-01", "tables", band="low")
    >>> [table.name for table in folder.rglob("*.tsv")]
    ['sub-01_task-rest_atlas-Blocks_stat-pearsoncorrelation_band-low_relmat.tsv']
    """
    write_tables(options)
    return Path(options.out)


def write_tables(options: ExportOptions) -> list[Path]:
    """The tables that `export` writes."""
    written = []
    for source in as_paths(options.files):
        write = export_folder if source.is_dir() else export_matrices
        written += write(source, options.band or None, Path(options.out), options.overwrite)
    return written
