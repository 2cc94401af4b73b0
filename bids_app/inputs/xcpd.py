from bids_app.inputs.series_metadata import without_hashes as without_hashes
