"""Joins a unit's models, and traces them into programs.

What stays fixed during a rollout is split off as *constants*: set points, reciprocals of time
constants and the like. They are worked out beforehand, from the parameters and the operating point.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import numpy as np

from voltfold.grid_cases.devices.expressions import Number, Phasor, Value, where
from voltfold.grid_cases.devices.model import ANGLE, DeviceModel, Generator, Signals, States
from voltfold.grid_cases.devices.program import Program, needed_for
from voltfold.grid_cases.devices.unit import GENERATOR, Structure, parameter_fields, qualified

# The rows of a terminal. The current and the set point's step are on the grid's base.
# In the last two, compiled code carries values from `Equations.emf` over to `Equations.rates`.
V_RE, V_IM, I_RE, I_IM, ONLINE, SETPOINT_STEP, *CARRIED = range(TERMINAL_ROWS := 8)
# The rows of an operating point: the first four of a terminal, and then these.
E_RE, E_IM, RATING, NOMINAL_RAD_S = range(4, OPERATING_POINT_ROWS := 8)
# A unit's outputs. Powers are on the grid's base, and the speed is in rad/s less the nominal one.
POWER, REACTIVE_POWER, SPEED, ROTOR_ANGLE, FIELD_VOLTAGE = range(OUTPUTS := 5)
# After an event, `Equations.aligning` and the network's solution take so many turns.
ALIGNING_PASSES = 24


@dataclass(frozen=True, eq=False)
class Equations:
    """Of all units with one structure. Programs take and give states divided by their sizes."""

    parameters: dict[str, slice]  # by qualified name: its place among the flattened ones
    states: tuple[str, ...]  # qualified names
    angles: tuple[bool, ...]  # (state,)
    sets_emf: tuple[bool, ...]  # (state,) the speed counts as doing so, since it swings with it
    limited: tuple[tuple[str, str], ...]  # the role and the name of each limited signal
    # From (parameters, operating point):
    limits: Program  # of each of those: its value, and its lower and upper limit
    constants: Program
    equilibrium: Program
    displaced: Program  # the states, with the emf and the terminal's voltage as a third input
    # From (constants, states, terminal):
    emf: Program  # its two parts; the terminal is not read
    rates: Program  # the states' rates, then the signals that trust monitors
    outputs: Program
    aligning: Program  # what each state changes by in one pass; empty unless it follows the grid

    @property
    def signals(self) -> int:
        return len(self.rates.results) - len(self.states)


@lru_cache(maxsize=512)
def equations_of(structure: Structure) -> Equations:
    models, parameters, places = _symbolic_models(structure)
    generator = cast(Generator, models[GENERATOR])
    point, terminal = _inputs(OPERATING_POINT_ROWS), _inputs(TERMINAL_ROWS, static=False)
    per_rating, nominal_rad_s = 1 / point[RATING], point[NOMINAL_RAD_S]

    start = Signals(Phasor(*point[:2]), Phasor(*point[2:4]) * per_rating, nominal_rad_s)
    start.start, start.emf = start, Phasor(point[E_RE], point[E_IM])
    in_equilibrium, limited = dict[str, States](), list[tuple[str, str]]()
    controls = list(models)[1:]
    # Each model finds the input that gives its output, so this goes against the signals' flow.
    for role in [GENERATOR, *reversed(controls)]:
        in_equilibrium[role] = models[role].initialise(start)
        limited += [(role, each.name) for each in start.limited[len(limited) :]]
    in_equilibrium[GENERATOR].nominal_rad_s = nominal_rad_s

    sizes = {(r, name): size for r, m in models.items() for name, size in m.state_sizes().items()}
    states = dict(zip(sizes, _inputs(len(sizes), static=False), strict=True))
    x = {role: copy(values) for role, values in in_equilibrium.items()}
    for (role, name), state in states.items():
        setattr(x[role], name, state * (sizes[role, name] or 1.0))

    unit = copy(start)
    unit.emf = generator.emf(x[GENERATOR])
    unit.voltage = unit.emf if structure.holds_bus else Phasor(*terminal[:2])
    unit.current = Phasor(*terminal[2:4]) * per_rating
    unit.setpoint_step = terminal[SETPOINT_STEP] * per_rating
    unit.mechanical_power += unit.setpoint_step
    generator.measure(x[GENERATOR], unit)
    rates: dict[Value, Number] = {}
    for role in [*controls, GENERATOR]:
        for name, rate in models[role].rates(x[role], unit).items():
            scaled = rate * (1 / (sizes[role, name] or 1.0))
            rates[states[role, name]] = where(terminal[ONLINE], scaled, 0.0)

    emf = [unit.emf.real, unit.emf.imag]
    monitored = [unit.dp, unit.dq, unit.dv, 0.0 if generator.follows_grid else unit.de]
    monitored += [signal for role, model in models.items() for signal in model.monitored(x[role])]
    signals = [where(terminal[ONLINE], signal, 0.0) for signal in monitored]
    outputs = _outputs(unit, point[RATING], terminal[ONLINE])
    live = _live_states([*emf, *signals, *outputs], rates)
    keys = [key for key, state in states.items() if state in live]
    own, moving = [states[key] for key in keys], [rates[states[key]] for key in keys]
    moves = {(GENERATOR, name): by for name, by in generator.aligning(x[GENERATOR], unit).items()}
    aligning = [moves.get(key, 0.0) * (1 / (sizes[key] or 1.0)) for key in keys if moves]
    needed = needed_for([*emf, *moving, *signals, *outputs, *aligning], lambda value: value.static)
    constants = [value for value in needed if value.static]

    def starting(changes: dict[str, Number], *inputs: Sequence[Value]) -> Program:
        values = in_equilibrium | {GENERATOR: States(**vars(in_equilibrium[GENERATOR]) | changes)}
        scaled = [getattr(values[role], name) / (sizes[role, name] or 1.0) for role, name in keys]
        return Program.of(scaled, [parameters, point, *inputs])

    given, behind_emf = _inputs(4), set(needed_for(emf, lambda value: value.static))
    displaced = States(**vars(in_equilibrium[GENERATOR]), given_voltage=Phasor(*given[2:]))
    return Equations(
        parameters=places,
        states=tuple(qualified(*key) for key in keys),
        angles=tuple(sizes[key] == ANGLE for key in keys),
        sets_emf=tuple(
            states[key] in behind_emf or key == (GENERATOR, "speed_rad_s") for key in keys
        ),
        limited=tuple(limited),
        limits=Program.of([n for _, *own in start.limited for n in own], [parameters, point]),
        constants=Program.of(constants, [parameters, point]),
        equilibrium=starting({}),
        displaced=starting(generator.with_emf(displaced, Phasor(*given[:2])), given),
        emf=Program.of(emf, [constants, own, terminal]),
        rates=Program.of([*moving, *signals], [constants, own, terminal]),
        outputs=Program.of(outputs, [constants, own, terminal]),
        aligning=Program.of(aligning, [constants, own, terminal]),
    )


def _inputs(count: int, *, static: bool = True) -> list[Value]:
    return [Value("input", static=static) for _ in range(count)]


def _symbolic_models(
    structure: Structure,
) -> tuple[dict[str, DeviceModel], list[Value], dict[str, slice]]:
    """By role, with inputs for parameters. Also those inputs, and each parameter's place."""
    models, parameters, places = {}, list[Value](), {}
    switches = dict(structure.switches)
    for role, model, shapes in structure.parts:
        fields: dict[str, Any] = dict.fromkeys(parameter_fields(model), 0.0)
        for name, shape in shapes:
            values = _inputs(math.prod(shape))
            places[qualified(role, name)] = slice(len(parameters), len(parameters) + len(values))
            fields[name] = np.array(values, dtype=object).reshape(shape).tolist()
            parameters += values
        fields |= {
            name: switches[key] for name in fields if (key := qualified(role, name)) in switches
        }
        models[role] = model.model_construct(**fields)
    return models, parameters, places


def _outputs(unit: Signals, rating: Value, online: Value) -> list[Number]:
    """A unit that has tripped gives no power, and has none of the rest."""
    power, angle = unit.power * rating, unit.rotor_angle_rad
    has_field = isinstance(unit.start.field_voltage, Value)
    rest = unit.speed_rad_s, angle, unit.field_voltage if has_field else None
    return [
        *(where(online, part, 0.0) for part in (power.real, power.imag)),
        *(math.nan if value is None else where(online, value, math.nan) for value in rest),
    ]


def _live_states(results: list[Number], rates: dict[Value, Number]) -> set[Value]:
    """Those that act on the results, also through others. That of a bypassed block does not."""
    live: set[Value] = set()
    while True:
        needed = needed_for([*results, *(rates[state] for state in live)], lambda v: v.static)
        if (found := {value for value in needed if value in rates}) == live:
            return live
        live = found
