from dataclasses import replace

import numpy as np
import pytest

from grid_cases.devices.open_loop import POWER_PU, TIME_S, lags, response, step_response
from grid_cases.devices.psse_cases import errors_against, needs_traces
from stated_machines import three_machines, unit_curves
from voltfold.grid_cases.devices.exciters.dc_exciter import DcExciter
from voltfold.grid_cases.devices.governors.generic_governor import GenericGovernor
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.scenarios.events import TripSource


@needs_traces
def test_it_follows_psses_tgov1():
    tgov1 = GenericGovernor(
        valve_s=0.2, valve_min_pu=0.1, valve_max_pu=1.2, reheater_s=0.8, fast_share=0.3 / 0.8
    )
    # With no rectifier loading and no demagnetising, an ESAC1A is a DC exciter.
    esac1a = DcExciter(
        transducer_s=0.01,
        lag_s=0.1,
        avr_gain=200,
        output_min_pu=-7,
        output_max_pu=7,
        exciter_s=1.333,
        feedback_gain_s=0.02,
        feedback_s=0.8,
    )
    [error] = errors_against("tgov1", governor=tgov1, exciter=esac1a).values()
    [without] = errors_against("tgov1", exciter=esac1a).values()
    assert error < 0.01
    assert without > 3 * error


@pytest.mark.parametrize("fast_share", [0.3, -2])
def test_small_steps_follow_its_transfer_function(fast_share):
    governor = GenericGovernor(relay_s=0.1, chest_s=0.3, fast_share=fast_share)
    lead, turbine_s = lags(7 * fast_share), (0.4, 0.3, 7)
    slower = response(governor, "mechanical_power", speed_pu=-0.005)
    assert slower == pytest.approx(0.1 * step_response(lead, lags(0.1, *turbine_s)), abs=1e-6)
    asked = response(governor, "mechanical_power", setpoint_step=0.1)
    assert asked == pytest.approx(0.1 * step_response(lead, lags(*turbine_s)), abs=1e-6)


@pytest.mark.parametrize(("speed_pu", "limit_pu"), [(-0.1, 1), (0.1, 0)])
def test_its_valve_stops_at_its_limit_and_does_not_wind_up(speed_pu, limit_pu):
    rise = response(GenericGovernor(reheater_s=0), "mechanical_power", speed_pu=speed_pu, until_s=5)
    returning = (limit_pu - POWER_PU) * np.exp(-(TIME_S - 5).clip(min=0) / 0.4)
    assert rise[TIME_S > 1] == pytest.approx(returning[TIME_S > 1], abs=1e-6)


@pytest.mark.parametrize(("speed_pu", "rate_per_s"), [(-0.1, 0.01), (0.1, -0.05)])
def test_its_valve_moves_no_faster_than_its_rate_limits(speed_pu, rate_per_s):
    governor = GenericGovernor(reheater_s=0, opening_pu_per_s=0.01, closing_pu_per_s=0.05)
    rise = response(governor, "mechanical_power", speed_pu=speed_pu)
    assert rise == pytest.approx(rate_per_s * TIME_S, abs=1e-6)


def test_the_frequency_settles_where_the_droops_make_up_a_loss():
    machine = ClassicalMachine(damping_pu=5, governor=GenericGovernor(valve_max_pu=2, reheater_s=1))
    grid = three_machines()
    grid = replace(grid, sources=tuple(replace(s, device=machine) for s in grid.sources))
    ours = unit_curves(grid, [TripSource(at_s=1, bus="3")], 80, 80)
    rise_pu = np.diff(ours["p_mw"], axis=0)[0, :2] / (100 * grid.ratings_pu[:2])
    assert ours["speed_deviation_pu"][-1, :2] == pytest.approx(-rise_pu / (1 / 0.05 + 5), rel=1e-4)
