"""Find and read the input: fMRIPrep's output, parcel time series, and phenotypic tables.

`layout` locates a dataset, `listing` indexes its files, and `discovery` picks one file for each
run. `fmriprep` or `timeseries` then reads that file into an `extracted.ExtractedRun`.
"""
