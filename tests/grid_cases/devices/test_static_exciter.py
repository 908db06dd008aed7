import numpy as np
import pytest

from grid_cases.devices.open_loop import FIELD_PU, TIME_S, lags, response, step_response
from grid_cases.devices.psse_cases import (
    SEXS,
    errors_against,
    needs_traces,
    saturation,
)
from voltfold.grid_cases.devices.exciters.static_exciter import StaticExciter


@needs_traces
def test_it_follows_psses_sexs():
    errors = errors_against("sexs", **saturation(0.1, 0.8), exciter=SEXS)
    assert max(errors.values()) < 0.01


def test_a_small_step_follows_its_transfer_function():
    exciter = StaticExciter(lead_s=1, lag_s=4, feedback_gain_s=0.03, feedback_s=0.8)
    forward = 50 * lags(1), lags(4, 0.05)
    loop = np.polyadd(np.polymul(forward[1], lags(0.8)), np.polymul(forward[0], [0.03, 0]))
    expected = step_response(np.polymul(forward[0], lags(0.8)), np.polymul(loop, lags(0.02)))
    assert response(exciter, "field_voltage", dv=-0.01) == pytest.approx(0.01 * expected, abs=1e-6)


@pytest.mark.parametrize(("bus_fed_share", "ceiling_pu"), [(0, 6), (1, 3)])
def test_it_stays_at_its_ceiling_in_a_dip_and_does_not_wind_up(bus_fed_share, ceiling_pu):
    exciter = StaticExciter(transducer_s=0, bus_fed_share=bus_fed_share)
    rise = response(exciter, "field_voltage", dv=-0.5, until_s=5)
    assert FIELD_PU + rise[(TIME_S > 0.3) & (TIME_S < 5)] == pytest.approx(ceiling_pu)
    falling = (ceiling_pu - FIELD_PU) * np.exp(-(TIME_S[TIME_S >= 5] - 5) / 0.05)
    assert rise[TIME_S >= 5] == pytest.approx(falling, abs=1e-5)
