from dataclasses import replace

import numpy as np
import pytest

from grid_cases.devices.open_loop import FIELD_PU, TIME_S, lags, response, step_response
from grid_cases.devices.psse_cases import (
    SEXS,
    errors_against,
    needs_traces,
    saturation,
    three_buses,
)
from stated_machines import with_impedance_loads
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.exciters.static_exciter import StaticExciter
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine
from voltfold.grid_cases.network.grid import Branch, Source
from voltfold.grid_cases.network.power_flow import solve_power_flow


@needs_traces
def test_it_follows_psses_sexs():
    errors = errors_against("sexs", three_buses(**saturation(0.1, 0.8), exciter=SEXS))
    assert max(errors.values()) < 0.01


def exst1_case():
    """Its GENSAL has no dampers, so a round rotor can stand in. Its HYGOV is left out."""
    exst1 = StaticExciter(
        transducer_s=0.01,
        error_limit_pu=5,
        lead_s=10,
        lag_s=20,
        avr_gain=200,
        amplifier_s=0.1,
        output_min_pu=0,
        bus_fed_share=1,
    )
    machine = RoundRotorMachine(
        inertia_s=3.5,
        damping_pu=4,
        td_transient_s=8,
        tq_transient_s=999,
        x_leakage_pu=0.1,
        exciter=exst1,
        **dict.fromkeys(("xd_pu", "xq_pu"), 2.1),
        **dict.fromkeys(("xd_transient_pu", "xq_transient_pu", "x_subtransient_pu"), 0.4),
    )

    def transformer(start, end, x_pu, first, second):
        y, mutual = 1 / (1j * x_pu), -1 / (1j * x_pu * first * second)
        return Branch(start + end, start, end, (y / first**2, mutual, mutual, y / second**2))

    # The infinite bus, 0, lies behind the equivalent's reactance.
    lines = [(1, 4, 0, 0.0554), (1, 4, 0, 0.0554), (0, 1, 0, 0.01)]
    grid = series_grid("lines", [0, 1, 4], lines, {}, {}, 0, ())
    infinite = 1.08 + 0.01j * np.conj((12 + 4.1924j) / 1.08)
    transformers = transformer("2", "4", 0.016, 1, 1.04), transformer("4", "3", 0.004, 0.99, 1)
    grid = replace(
        grid,
        frequency_hz=60.0,
        bus_ids=tuple("01234"),
        bus_rows={bus: int(bus) for bus in "01234"},
        branches=grid.branches + transformers,
        shunts_pu=np.eye(5)[3] * 6j,
        loads=grid.loads.constant_power(np.eye(5)[3] * (15 + 7.5j)),
        sources=(Source("2", 5.0, machine),),
        operating_point=np.array([infinite, 1.08, 1.01, 1, 1]),
    )
    return with_impedance_loads(solve_power_flow(grid, np.array([3.0])))


@needs_traces
def test_it_follows_psses_exst1():
    errors = errors_against("exst1", exst1_case())
    assert max(errors["vm_pu_2"], errors["vm_pu_3"]) < 0.05  # the machine is only a stand-in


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
