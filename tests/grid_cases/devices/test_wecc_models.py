"""REGCA1, REECA1, REECB1 and REPCA1: against PSS/E and ANDES, and the modes that those lack."""

import json
from pathlib import Path

import numpy as np
import pytest
from benchmarks.psse.andes_differences import as_in_andes
from benchmarks.psse.measures import psse_trace_errors, trace_errors

from grid_cases.devices.psse_cases import TRACES, needs_traces
from stated_machines import unit_curves, with_device
from voltfold.grid_cases.devices.inverters.regca1 import Regca1
from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.scenarios.events import Fault, LoadStep

ANDES = Path(__file__).parent / "andes_traces" / "inverters"
WIND = (ANDES / "wind.dyr").read_text()
SAG = LoadStep(at_s=0.1, bus="7", dp_mw=0, dq_mvar=60)
DIP = Fault(at_s=0.1, clear_s=0.2, bus="7", x_pu=0.03)


def read(dyr=WIND):
    raw = (ANDES / "plant.raw").read_bytes()
    return import_grid("plant", raw, dyr=dyr.encode(), load_model="impedance")


def terminal(event, t_end_s, dt_s=0.01, **fields):
    """The plant's voltage, and its power per unit."""
    curves = unit_curves(with_device(read(), "2", Regca1(**fields)), [event], t_end_s, dt_s)
    return np.abs(curves["voltages"][:, 0]), (curves["p_mw"] + 1j * curves["q_mvar"])[:, 0] / 100


@needs_traces
def test_a_solar_plant_follows_psse():
    assert psse_trace_errors(TRACES / "solar_plant_voltage")["vm_pu_103"] < 0.005


@pytest.mark.parametrize("case", ["wind", "holds", "solar", "power_factor"])
def test_it_follows_andes_through_a_fault_that_it_meets_at_its_current_limit(case):
    grid, events = read((ANDES / f"{case}.dyr").read_text()), ANDES.with_name("events.json")
    errors = trace_errors(as_in_andes(grid), json.loads(events.read_text()), ANDES / f"{case}.csv")
    assert len(errors) == 3
    assert max(errors.values()) < 0.005


@pytest.mark.parametrize("model", ["reeca1", "reecb1"])
def test_the_voltage_loop_restores_the_voltage_and_the_reactive_loop_the_reactive_power(model):
    control = {"type": model, "voltage_loop": 1, "voltage_integral_per_s": 40}
    vm_pu, power = terminal(SAG, 30, 1, electrical_control=control | {"reactive_loop": 0})
    assert vm_pu[-1] == pytest.approx(vm_pu[0], abs=1e-4)
    assert power[-1].imag > power[0].imag + 0.02
    vm_pu, power = terminal(SAG, 30, 1, electrical_control=control)
    assert vm_pu[-1] < vm_pu[0] - 0.004
    assert power[-1].imag == pytest.approx(power[0].imag, abs=1e-4)


def test_the_plant_holds_the_voltage_behind_a_line_or_on_a_droop_or_the_reactive_power():
    def settled(**fields):
        plant = {"type": "repca1", "integral_per_s": 10} | fields
        vm_pu, power = terminal(
            SAG, 30, 30, electrical_control={"type": "reecb1"}, plant_control=plant
        )
        return vm_pu, power

    vm_pu, power = settled(reactive_droop_pu=0.1)
    assert np.ptp(vm_pu + 0.1 * power.imag) < 1e-5 < 1e-3 < np.ptp(vm_pu)
    vm_pu, power = settled(line_drop_compensation=1, line_r_pu=0.01, line_x_pu=0.06)
    assert np.ptp(abs(vm_pu - (0.01 + 0.06j) * power.conj() / vm_pu)) < 1e-5 < 1e-3 < np.ptp(vm_pu)
    assert np.ptp(settled(voltage_control=0, integral_per_s=1)[1].imag) < 1e-5


def test_the_active_current_keeps_its_limit_for_the_hold_and_then_ramps_up():
    curve = {"active_voltage_1_pu": 0.7, "active_limit_1_pu": 0.2}
    curve |= {"active_voltage_2_pu": 0.9, "active_limit_2_pu": 1.0}
    control = {"type": "reeca1", "active_hold_s": 0.5, **curve}
    vm_pu, power = terminal(DIP, 1.5, electrical_control=control, recovery_pu_per_s=1)
    active = power.real / vm_pu
    assert active[25:66] == pytest.approx(0.2, abs=0.02)
    assert active[100] - active[80] == pytest.approx(0.2, abs=0.005)
    assert power[-1].real == pytest.approx(power[0].real, rel=0.01)


def test_an_overvoltage_takes_reactive_current_off():
    swell = SAG.model_copy(update={"dq_mvar": -300})
    vm_pu, power = terminal(swell, 0.2, overvoltage_pu=1.05, overvoltage_gain=2)
    assert vm_pu[10] > 1.07
    reactive = power.imag / vm_pu
    assert reactive[10:] - reactive[0] == pytest.approx(-2 * (vm_pu[10:] - 1.05), abs=1e-3)


@pytest.mark.parametrize(
    "spelling",
    [
        {"'REGCA1' 1": "'USRMDL' 1 'REGCAU1' 101 1 1 14 3 4"},
        {"'REECA1' 1": "'USRMDL' 1 'REECAU1' 102 0 6 45 6 9"},
        {"'REPCA1' 1": "'USRMDL' 1 'REPCTAU1' 107 0 7 27 7 9"},
        {"REGCA1": "REGCAU1", "REECA1": "REEC_A", "REPCA1": "REPCTA1"},
    ],
)
def test_their_other_spellings_are_the_same_models(spelling):
    dyr = WIND
    for usual, other in spelling.items():
        dyr = dyr.replace(usual, other)
    assert dyr != WIND
    assert read(dyr).sources == read().sources


@pytest.mark.parametrize(
    ("stated", "lacking", "role", "generic"),
    [
        ("REGCA1", "REGCB1", "", "regca1"),
        ("REECA1", "REECC1", "electrical_control", "reecb1"),
        ("REPCA1", "REPCC1", "plant_control", "repca1"),
    ],
)
def test_a_part_that_we_lack_gets_a_generic_one_and_the_others_stay(stated, lacking, role, generic):
    whole = read(WIND.replace("0 2 7 '1'", "0 0 0 '0'"))
    grid = read(WIND.replace("0 2 7 '1'", "0 0 0 '0'").replace(stated, lacking))
    unit = grid.units.units[0]
    assert grid.sources[0].assumed_roles(unit) == {role}
    assert unit.models[role].type == generic
    for other in unit.generator.controls.keys() - {role}:
        assert unit.models[other] == whole.units.units[0].models[other]
    assert any(line.startswith(f"{lacking} (1)") for line in grid.report)
