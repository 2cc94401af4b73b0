import numpy as np
import pytest

from bids_app.signals.curves import (
    RAMP,
    CurveParameters,
    ObservedSpectrum,
    curve,
    fit_curve,
    fit_spline,
)
from validation.spectra import bent

FREQUENCIES = np.geomspace(0.01, 0.3, 60)
LOGS = np.log(FREQUENCIES)
SHAPE = CurveParameters(np.log(0.04), floor=0.02, log_second=np.log(0.1), bend=-1.5)


def test_outside_its_ramp_the_spline_is_a_bent_lorentzian():
    outside = np.abs(LOGS - SHAPE.log_second) > RAMP
    expected = bent(FREQUENCIES, 0.04, 0.1, -1.5) + 0.02
    np.testing.assert_allclose(curve(LOGS, SHAPE)[0][outside], expected[outside])


@pytest.mark.parametrize("field", CurveParameters._fields)
def test_derivatives_match_finite_differences(field):
    moved = SHAPE._replace(**{field: getattr(SHAPE, field) + 1e-7})
    expected = (curve(LOGS, moved)[0] - curve(LOGS, SHAPE)[0]) / 1e-7
    derivative = curve(LOGS, SHAPE)[1 + CurveParameters._fields.index(field)]
    np.testing.assert_allclose(derivative, expected, atol=1e-5)


@pytest.mark.parametrize("fit", [fit_curve, fit_spline])
def test_a_curve_without_noise_is_recovered_at_any_height(fit):
    target = ObservedSpectrum(
        LOGS, np.eye(60), np.log(1e4 * curve(LOGS, SHAPE)[0]), np.full(60, 30.0)
    )
    bounds = {"log_first": (-5, -1), "floor": (0, 1), "log_second": (-3, -1.5), "bend": (-3, 0)}
    found = fit(target, CurveParameters(-3, 0.05, log_second=-2, bend=-0.5), bounds)
    np.testing.assert_allclose(found.parameters, SHAPE, atol=0.01)
    np.testing.assert_allclose(
        np.log(target.expected(found.parameters)), target.log_power, atol=0.01
    )
