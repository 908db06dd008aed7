"""The limits, modes and zeros of the standard controls, against their diagrams worked by hand."""

import numpy as np
import pytest

from grid_cases.devices.open_loop import FIELD_PU, POWER_PU, TIME_S, lags, response, step_response
from voltfold.grid_cases.devices.exciters.esac1a import Esac1a
from voltfold.grid_cases.devices.exciters.esdc1a import Esdc1a
from voltfold.grid_cases.devices.exciters.esdc2a import Esdc2a
from voltfold.grid_cases.devices.exciters.esst3a import Esst3a
from voltfold.grid_cases.devices.exciters.esst4b import Esst4b
from voltfold.grid_cases.devices.exciters.exac1 import Exac1
from voltfold.grid_cases.devices.exciters.exdc2 import Exdc2
from voltfold.grid_cases.devices.exciters.exst1 import Exst1
from voltfold.grid_cases.devices.exciters.ieeet1 import Ieeet1
from voltfold.grid_cases.devices.exciters.parts.rectifier import rectified, unrectified
from voltfold.grid_cases.devices.exciters.sexs import Sexs
from voltfold.grid_cases.devices.governors.gast import Gast
from voltfold.grid_cases.devices.governors.hygov import Hygov
from voltfold.grid_cases.devices.governors.ieeeg1 import Ieeeg1
from voltfold.grid_cases.devices.program import Program
from voltfold.grid_cases.devices.stabilisers.ieeest import Ieeest
from voltfold.grid_cases.devices.stabilisers.st2cut import St2cut

POINTS = {"saturation_e1_pu": 3, "saturation_at_e1": 0.1, "saturation_e2_pu": 4}
SELF_EXCITED = {"exciter_constant": 0, "feedback_gain_s": 0, "saturation_at_e2": 0.3, **POINTS}
IDEAL_BRIDGE = {"commutation_pu": 0, "potential_gain": 5, "transducer_s": 0}


@pytest.mark.parametrize(
    ("exciter", "dv", "field_pu"),
    [
        (Sexs(amplifier_s=0, output_max_pu=4), -0.5, 4),
        (Ieeet1(output_max_pu=5.2, saturation_at_e2=0.3, **POINTS), -0.5, 4),  # 4 (1 + 0.3)
        (Ieeet1(output_max_pu=0, feedback_gain_s=0), -0.5, FIELD_PU + 50 * 0.5),
        # KE = 0.1 VRmax / 2, so that VRmax = 4 KE + 4 SE.
        (Ieeet1(output_max_pu=1.5, **SELF_EXCITED | {"saturation_at_e1": 0.075}), -0.5, 4),
        (Exdc2(output_max_pu=8), -0.5, 4),
        (Esdc2a(output_max_pu=8), -0.5, 4),
        (Ieeet1(output_min_pu=-3), 0.5, -3),
        (Esdc1a(output_min_pu=-3), 0.5, 0),
        (Exst1(output_max_pu=8, commutation_pu=0.1), -0.5, 0.5 * 8 - 0.1 * FIELD_PU),
        (Exst1(error_min_pu=-0.02), 0.5, -0.02 * 50),
        (Exac1(commutation_pu=0.2, demagnetising_pu=0.4), -0.5, 6 - 0.8 - 0.4 / 3**0.5),
        (Exac1(), 0.5, 0),
        (Esac1a(commutation_pu=0, drive_max_pu=4), -0.5, 4 - 0.4 * FIELD_PU),
        (Esst3a(inner_max_pu=0.9, output_max_pu=99, **IDEAL_BRIDGE), -0.3, 0.9 * 5 * 0.7),
        (Esst4b(supply_max_pu=3, **IDEAL_BRIDGE), -0.2, 3),
    ],
    ids=lambda value: getattr(value, "type", None),
)
def test_an_exciter_ends_at_its_ceiling_or_its_floor(exciter, dv, field_pu):
    assert FIELD_PU + response(exciter, "field_voltage", dv=dv)[-1] == pytest.approx(
        field_pu, abs=2e-3
    )


def test_exst1_with_no_amplifier_lag_still_closes_its_feedback():
    exciter = Exst1(amplifier_s=0, transducer_s=0, lead_s=1, lag_s=4, feedback_gain_s=0.03)
    loop = np.polyadd(lags(4, 1), np.polymul(50 * lags(1), [0.03, 0]))
    expected = 0.01 * step_response(50 * lags(1, 1), loop)
    assert response(exciter, "field_voltage", dv=-0.01) == pytest.approx(expected, abs=1e-6)


def test_esst3a_with_no_inner_lag_still_closes_its_inner_loop():
    exciter = Esst3a(inner_s=0, supply_max_pu=4, **IDEAL_BRIDGE)
    expected = 0.01 * 50 * (8 * 4) / (1 + 8 * 4) * step_response([1], lags(0.05))
    assert response(exciter, "field_voltage", dv=-0.01) == pytest.approx(expected, abs=1e-6)


def test_esst4bs_integrator_stops_while_its_output_is_at_a_limit():
    exciter = Esst4b(amplifier_s=0, supply_max_pu=4, **IDEAL_BRIDGE)
    rise = response(exciter, "field_voltage", dv=-0.2, until_s=5)
    assert rise == pytest.approx(np.where(TIME_S < 5, 4 - FIELD_PU, 0), abs=1e-6)


@pytest.mark.parametrize(
    ("load", "fex"), [(0.3, 1 - 0.577 * 0.3), (0.6, (0.75 - 0.6**2) ** 0.5), (0.9, 1.732 * 0.1)]
)
def test_the_rectifier_has_the_three_modes_of_ieee_421_5(load, fex):
    output = rectified(2.0, 2 * load)
    values = Program.of([output, unrectified(output, 2 * load)], []).stacked(())
    assert values == pytest.approx([2 * fex, 2], abs=3e-4)


def test_gast_overshoots_its_load_limit_until_the_exhaust_is_hot():
    power = POWER_PU + response(Gast(load_limit_pu=0.9), "mechanical_power", speed_pu=-0.05)
    assert (power.max(), power[-1]) == pytest.approx((0.99, 0.9), abs=0.01)


def test_hygovs_small_step_follows_its_transfer_function():
    hygov = Hygov(turbine_damping_pu=0, no_load_flow_pu=0)
    start_s = POWER_PU / 1.2  # the water's, at this gate
    loop = np.polyadd(np.polymul([0.3 * 5, 0], lags(0.05)), 0.05 * lags(5))
    expected = step_response(1.2 * lags(5, -start_s), np.polymul(loop, lags(0.5, start_s / 2)))
    rise = response(hygov, "mechanical_power", speed_pu=-1e-5)
    assert rise == pytest.approx(1e-5 * expected, abs=2e-8)


def test_hygovs_gate_closes_at_its_rate_and_stops_at_its_limit():
    hygov = Hygov(
        gate_rate_per_s=0.1, gate_min_pu=0.3, water_s=1e-3, servo_s=0, turbine_damping_pu=0
    )
    power = POWER_PU + response(hygov, "mechanical_power", speed_pu=0.5)
    expected = np.maximum(POWER_PU - 1.2 * 0.1 * TIME_S, 1.2 * (0.3 - 0.08))
    assert power == pytest.approx(expected, abs=1e-3)


def test_ieeeg1s_shares_are_not_scaled_but_a_set_point_step_comes_through_whole():
    governor = Ieeeg1(chest_share=0.2, reheater_share=0.6, reheater_s=0.5, valve_max_pu=2)
    assert response(governor, "mechanical_power", speed_pu=-0.005)[-1] == pytest.approx(0.08)
    assert response(governor, "mechanical_power", setpoint_step=0.1)[-1] == pytest.approx(0.1)


PLAIN = {"lead_1_s": 0, "lag_1_s": 0, "washout_gain_s": 0, "washout_s": 0}


@pytest.mark.parametrize(
    "coefficients",
    [
        (1, 0.2, 0.5, 0.1, 0.3, 0.4),
        (0, 0, 0.5, 0.1, 0.3, 0.4),
        (1, 0, 0.5, 0, 0.3, 0.2),
        (1, 0, 0, 0, 0.3, 0),
    ],
)
def test_ieeests_filter_may_be_of_any_order(coefficients):
    a1, a2, a3, a4, a5, a6 = coefficients
    fields = dict(
        zip(("a1_s", "a2_s2", "a3_s", "a4_s2", "a5_s", "a6_s2"), coefficients, strict=True)
    )
    expected = step_response(np.trim_zeros([a6, a5, 1], "f"), np.polymul([a2, a1, 1], [a4, a3, 1]))
    output = response(Ieeest(**PLAIN, **fields), "stabiliser_output", speed_pu=1e-3)
    assert output == pytest.approx(0.01 * expected, abs=1e-7)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [(1, 0.001), (2, 0), (3, 0.002), (4, -0.002), (5, 0.003), (6, 0.09 * np.exp(-30 * TIME_S))],
)
def test_a_stabiliser_reads_the_signal_of_its_mode(mode, expected):
    stabiliser = St2cut(mode_1=0, mode_2=mode, gain_2=1, **PLAIN)
    dp = (POWER_PU + 0.002) / 1.003 - POWER_PU  # of the current
    output = response(stabiliser, "stabiliser_output", speed_pu=0.001, dp=dp, dv=0.003)
    assert output == pytest.approx(expected + 0 * TIME_S, abs=1e-7)


@pytest.mark.parametrize(
    ("stabiliser", "passed"),
    [
        (Ieeest(cutoff_above_pu=1.05, cutoff_below_pu=0.9, **PLAIN), [0, 1, 0]),
        (Ieeest(cutoff_below_pu=0.9, **PLAIN), [0, 1, 1]),
        (St2cut(cutoff_above_pu=0.05, cutoff_below_pu=-0.1, **PLAIN), [0, 1, 0]),
    ],
)
def test_a_stabiliser_is_cut_off_beyond_its_voltages(stabiliser, passed):
    outputs = [
        response(stabiliser, "stabiliser_output", speed_pu=1, dv=dv)[-1] for dv in (-0.2, 0, 0.1)
    ]
    assert outputs == pytest.approx(0.1 * np.array(passed))
