from bids_app.inputs.discovery import choose_series_atlas as choose_series_atlas
from bids_app.inputs.discovery import find_series_atlas as find_series_atlas
from bids_app.inputs.discovery import own_atlas as own_atlas
