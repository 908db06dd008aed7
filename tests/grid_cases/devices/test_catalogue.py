"""What every device model must do. A new model's file is found, and tested, with no entry here."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from stated_machines import three_machines, with_device
from voltfold.grid_cases.devices.catalogue import (
    CONTROLS,
    GENERATORS,
    INVERTER_CONTROLS,
    ROLES,
    models_in,
)
from voltfold.grid_cases.devices.exciters.static_exciter import StaticExciter
from voltfold.grid_cases.devices.inverters.regca1 import Regca1
from voltfold.grid_cases.devices.learned.correction import Correction
from voltfold.grid_cases.devices.learned.learned_droop import LearnedDroop
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop, output_weights_for
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine
from voltfold.grid_cases.devices.model import OPTIONAL
from voltfold.grid_cases.devices.unit import Unit, parameter_fields
from voltfold.grid_cases.devices.unit_set import Terminals, UnitSet
from voltfold.grid_cases.importers.dynamics import Dynamics
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid

seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def variants(model):
    """With its defaults, with every optional part, and with none."""
    optional = [name for name, marks in parameter_fields(model).items() if OPTIONAL in marks]
    yield "defaults", model()
    if optional:
        full = {name: getattr(model(), name) or 0.2 + k / 100 for k, name in enumerate(optional)}
        yield "full", model(**full)
        bare = {}
        for name in optional:
            with suppress(ValidationError):  # it needs one of several
                model(**bare, **{name: 0})
                bare[name] = 0
        yield "bare", model(**bare)


def stated_devices():
    """A control is put on a round rotor, or on a converter."""
    for folder in (*GENERATORS, *CONTROLS):
        for name, model in models_in(folder).items():
            for variant, device in variants(model):
                if folder in INVERTER_CONTROLS:
                    device = Regca1(
                        **{"electrical_control": {"type": "reecb1"}, ROLES[folder]: device}
                    )
                elif folder in CONTROLS:
                    controls = {"exciter": StaticExciter(), folder.removesuffix("s"): device}
                    device = RoundRotorMachine(**controls)
                yield f"{name}-{variant}", device


def learned_units():
    normal = np.random.default_rng(0).standard_normal
    hidden = normal((3, 6))
    output = output_weights_for(normal((3, 5)), hidden, normal((3, 3)))
    droop = NeuralDroop(x_pu=0.2, hidden_weights=hidden.tolist(), output_weights=output.tolist())
    correction = Correction(
        filter_weights=normal((2, 6)).tolist(),
        filter_lags_s=(0.1, 2),
        hidden_weights=normal((3, 6)).tolist(),
        biases=normal(3).tolist(),
        output_weights=normal((3, 9)).tolist(),
    )
    yield "neural_droop", Unit("1", 2.0, droop)
    bends = {name: normal((2, 3)).tolist() for name in ("power_bend", "speed_bend")}
    bent = LearnedDroop(k_p=5, tau_p_s=1, voltage_slopes=(0, -0.05, -0.5), **bends)
    yield "learned_droop", Unit("1", 2.0, bent)
    yield "correction", Unit("1", 2.0, RoundRotorMachine(), correction)


STATED = dict(stated_devices())
UNITS = {name: Unit("1", 2.0, device) for name, device in STATED.items()} | dict(learned_units())
# Power is per unit of the rating. Some of these lie beyond the controls' limits.
operating_points = st.tuples(
    st.floats(0.85, 1.15), st.floats(-3.1, 3.1), st.floats(-0.2, 1.5), st.floats(-0.3, 1)
)


def at(unit, vm_pu, va_rad, p_pu, q_pu):
    voltage = np.array([vm_pu * np.exp(1j * va_rad)])
    current = np.conj(unit.rating_pu * complex(p_pu, q_pu) / voltage)
    return UnitSet([unit], np.zeros(1, int), Terminals(voltage, current), 60.0)


def evaluated(units, program, values):
    [group] = units.groups
    inputs = values.constants[0, group.constants], values.states[0, group.states]
    results = getattr(group.equations, program).stacked((1,), *inputs, units.terminal_rows(group))
    return results[:, 0]


@pytest.mark.parametrize("name", UNITS)
@seeded
@given(point=operating_points)
def test_it_rests_at_any_operating_point(name, point):
    units = at(UNITS[name], *point)
    values = units.initial_values()
    assert evaluated(units, "rates", values) == pytest.approx(0, abs=1e-9)
    assert complex(*evaluated(units, "emf", values)) == pytest.approx(units.thevenin_emf()[0])


@pytest.mark.parametrize("name", UNITS)
@seeded
@given(point=operating_points, scale=st.floats(0.7, 1.3), turn_rad=st.floats(-3, 3))
def test_it_starts_with_the_emf_that_it_is_given(name, point, scale, turn_rad):
    units = at(UNITS[name], *point)
    emf = units.thevenin_emf() * scale * np.exp(1j * turn_rad)
    voltage = units.operating_point.voltage * np.exp(1j * turn_rad)
    values = units.initial_values(thevenin_emf=emf[None], voltage=voltage[None])
    assert complex(*evaluated(units, "emf", values)) == pytest.approx(emf[0], rel=1e-10)


@pytest.mark.parametrize("name", STATED)
def test_it_can_be_stated_as_json_and_stored(name):
    text = json.dumps({"all": STATED[name].model_dump(mode="json")})
    grid = with_device(three_machines(), "2", Dynamics.model_validate_json(text).all)
    assert load_grid(dump_grid(grid)).sources[1].device == STATED[name]


def test_the_learned_models_above_are_all_that_there_are():
    assert dict(learned_units()).keys() == models_in("learned").keys()
