"""MERGED: this file goes once the figures are drawn from `Analysis`."""

from collections.abc import Mapping
from typing import Any

from bids_app.store.analysis import AnalysisSettings


def name_level(level: str, settings: Mapping[str, Any]) -> str:
    return AnalysisSettings(**settings).name_level(level)
