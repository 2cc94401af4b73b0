"""The expected correlation and the forecast in a person's report. `report.html` draws them."""

from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from bids_app.families.boldcast.description import EXPECTED, FORECAST, FORECAST_ERROR
from bids_app.features.correlation import CORRELATION
from bids_app.reports.page import render
from bids_app.reports.participant.charts import (
    DIVERGING,
    Axis,
    arrange,
    as_png,
    between,
    line,
    shade,
)
from bids_app.store.stored import StoredRun

_LEFT, _RIGHT, _DRAWN_PARCELS, _TRACE_HEIGHT = 70, 885, 3, 90


def forecast_section(run: StoredRun) -> Markup:
    arrangement = arrange(run.parcels())
    order = arrangement.order
    matrices = {
        "Measured in this run": run.matrix(CORRELATION.name, "broadband"),
        "Expected from more data": run.matrix(EXPECTED.name, "broadband"),
    }
    page = render(
        Path(__file__).with_suffix(".html"),
        expected=EXPECTED,
        maps={k: as_png(shade(m[order][:, order], -1, 1), DIVERGING) for k, m in matrices.items()},
        ramp=as_png(shade(np.linspace(-1, 1, 64)[None], -1, 1), DIVERGING),
        scale=Axis(-1, 1, 330, 570),
        arrangement=arrangement,
        forecast=_forecast(run) if run.measure(FORECAST.name) else None,
    )
    return Markup(page)


def _forecast(run: StoredRun) -> dict[str, Any]:
    series, kept = run.series(), run.motion()["censored"].to_numpy() == 0
    output, error = run.output(FORECAST.name), run.values(FORECAST_ERROR.name, "error")
    forecast, about = output.values["forecast"], output.sidecar
    history = np.where(kept[:, None], series, np.nan)[-about["HistoryVolumes"] :]
    before = run.record.repetition_time * np.arange(1 - len(history), 1)
    after = run.record.repetition_time * np.arange(1, len(forecast) + 1)
    time, names, traces = Axis(before[0], after[-1], _LEFT, _RIGHT), run.parcels().names, []
    drawable = np.flatnonzero(np.isfinite(forecast[0]))
    for number, some in enumerate(np.array_split(drawable, min(_DRAWN_PARCELS, len(drawable)))):
        parcel = some[len(some) // 2]
        mean, reach = np.nanmean(history[:, parcel]), 3 * np.nanstd(history[:, parcel])
        y = Axis(
            mean - reach,
            mean + reach,
            _TRACE_HEIGHT * (number + 1) + 10,
            _TRACE_HEIGHT * number + 30,
        )
        values, margin = forecast[:, parcel], error[:, parcel]
        traces.append(
            {
                "name": names[parcel],
                "y": y,
                "measured": line(time, y, before, history[:, parcel]),
                "generated": line(time, y, np.r_[0, after], np.r_[history[-1, parcel], values]),
                "band": between(time, y, after, values - margin, values + margin),
            }
        )
    return {"about": about, "time": time, "traces": traces, "skill": _skill(about)}


def _skill(about: Any) -> dict[str, Any]:
    skill, margin, noise = (
        np.array(about[key], float)
        for key in ("SkillByStep", "SkillMarginByStep", "WhiteNoiseSkillByStep")
    )
    steps = np.arange(1, len(skill) + 1)
    x = Axis(0.5, len(skill) + 0.5, _LEFT, _RIGHT)
    low, high = np.nanmin([-0.05, *(skill - margin)]), np.nanmax([0.1, *(skill + margin), *noise])
    y = Axis(low, high, 150, 10)
    return {
        "x": x,
        "y": y,
        "curve": line(x, y, steps, skill),
        "band": between(x, y, steps, skill - margin, skill + margin),
        "noise": line(x, y, steps, noise),
    }
