"""`test_generic_governor` also holds it against PSS/E's ESAC1A."""

import numpy as np
import pytest

from grid_cases.devices.open_loop import FIELD_PU, lags, response, step_response
from voltfold.grid_cases.devices.exciters.dc_exciter import DcExciter


@pytest.mark.parametrize("constant", [1.0, -0.05])
def test_a_small_step_follows_its_transfer_function(constant):
    exciter, forward = DcExciter(exciter_constant=constant), np.polymul(lags(0.05), [0.5, constant])
    loop = np.polyadd(np.polymul(forward, lags(1)), [50 * 0.06, 0])
    expected = 0.001 * step_response(50 * lags(1), np.polymul(loop, lags(0.02)))
    assert response(exciter, "field_voltage", dv=-0.001) == pytest.approx(expected, abs=1e-6)


def test_its_ceiling_is_where_saturation_takes_all_that_the_regulator_gives():
    exciter = DcExciter(output_max_pu=5, saturation_knee_pu=1, saturation_gain=0.5)
    field_pu = FIELD_PU + response(exciter, "field_voltage", dv=-0.5)[-1]
    assert field_pu == pytest.approx(3)  # 3 + 0.5 (3 - 1)^2 = 5
