"""The Python API, with imports, the atlas and the model already loaded.

Each side imports what it needs in its own process, so that its memory is its own.
"""

from collections.abc import Iterator
from pathlib import Path

from isal import igzip

import bids_app
from benchmarks.harness import Result, time_function
from benchmarks.inputs import CIFTI, Scan, atlas_file, parcel_series, placed_series, repetition_time
from bids_app.signals.bands import band_run
from bids_app.signals.knees import choose_cutoffs, fit_spectrum
from validation.spectra import as_run


def extract(bold, mask, atlas):
    return lambda: bids_app.extract(bold, mask, atlas)


def inflate(bold):
    """Only inflate the file, with the fastest library that we know, and keep nothing."""

    def work():
        with igzip.open(bold) as file:
            while file.read(2**18):  # `readinto` would copy once more.
                pass

    return work


def peer_extract(bold, mask, atlas):
    from benchmarks import reference

    if mask is None:
        return lambda: reference.surface_means(bold, atlas)
    masker = reference.NiftiLabelsMasker(atlas, mask_img=mask, standardize=None, reports=False)
    return lambda: masker.fit_transform(bold)


def extraction(inputs: Path) -> Iterator[Result]:
    for scan, parcels, peer in (
        (Scan(2, 196, background=True), 360, "inflating alone"),
        (Scan(2, 196), 360, "inflating alone"),
        (Scan(3, 150), 100, "inflating alone"),
        (Scan(3, 1200), 1000, "inflating alone"),
        (Scan(3, 150, ".nii"), 100, "nilearn"),
        (Scan(2, 1200, CIFTI), 400, "nibabel and NumPy"),
    ):
        atlas = atlas_file(inputs, parcels, scan.extension == CIFTI)
        files = (scan.bold(inputs), scan.mask(inputs), atlas)
        work, ours = (
            f"`extract`: {scan}, {parcels:,} parcels",
            time_function(extract, *files, repeats=3),
        )
        if scan.extension == ".nii.gz":
            yield Result(work, ours, peer, time_function(inflate, files[0], repeats=3))
        else:
            yield Result(work, ours, peer, time_function(peer_extract, *files, repeats=2))


def split(volumes, parcels):
    run = as_run(parcel_series(volumes, parcels), repetition_time(volumes))
    return lambda: band_run(run, choose_cutoffs(fit_spectrum(run).knees, (0.055, 0.11)))


def analyse(volumes, parcels, atlas):
    series = placed_series(volumes, bids_app.atlas_parcels(atlas).coordinates)
    return lambda: bids_app.analyse(series, repetition_time(volumes), atlas)


def peer(function, volumes, parcels):
    from benchmarks import reference

    series = parcel_series(volumes, parcels)
    return lambda: getattr(reference, function)(series, repetition_time(volumes))


def analysis(inputs: Path) -> Iterator[Result]:
    for size in ((200, 360), (5000, 360)):
        yield Result(
            "Knees and bands: {:,} volumes, {} parcels".format(*size),
            time_function(split, *size),
            "SciPy, iminuit, nitime",
            time_function(peer, "split_bands", *size, repeats=2),
        )
    for size in ((150, 100), (1200, 1000)):
        yield Result(
            "`analyse`: {:,} volumes, {:,} parcels".format(*size),
            time_function(analyse, *size, atlas_file(inputs, size[1]), repeats=3),
            "reference",
            time_function(peer, "analyse", *size, repeats=2),
        )
