"""Signal processing on arrays: parcel means, confound regression, spectra, bands, correlation."""
