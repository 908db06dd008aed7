import numpy as np
import pytest

from grid_cases.devices.open_loop import lags, response, step_response
from grid_cases.devices.psse_cases import (
    SEXS,
    errors_against,
    needs_traces,
    saturation,
)
from voltfold.grid_cases.devices.stabilisers.generic_stabiliser import GenericStabiliser


@needs_traces
def test_it_follows_psses_ieeest():
    ieeest = GenericStabiliser(speed_gain=100, washout_s=1.65, lead_1_s=0, lag_1_s=0.02)
    machine = saturation(0.1, 0.8) | {"exciter": SEXS}
    assert max(errors_against("ieeest", **machine, stabiliser=ieeest).values()) < 0.01
    assert errors_against("ieeest", **machine)["field_voltage_pu_102"] > 0.05


@pytest.mark.parametrize(("step", "size"), [({"speed_pu": 1e-4}, 1e-3), ({"dp": 1e-3}, -2e-3)])
def test_a_small_step_follows_its_transfer_function(step, size):
    stabiliser = GenericStabiliser(
        power_gain=-2, washout_s=3, lead_2_s=0.3, lag_2_s=0.1, lead_3_s=0.5, lag_3_s=2
    )
    expected = step_response(np.polymul([3, 0], lags(0.2, 0.3, 0.5)), lags(3, 0.05, 0.1, 2))
    ours = response(stabiliser, "stabiliser_output", **step)
    assert ours == pytest.approx(size * expected, abs=1e-7)


@pytest.mark.parametrize("sign", [1, -1])
def test_its_output_is_limited(sign):
    ours = response(GenericStabiliser(), "stabiliser_output", speed_pu=sign * 0.05)
    assert ours == pytest.approx(sign * 0.1)
