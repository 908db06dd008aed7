"""The arrays that kernels read and write. All are made in Python; kernels allocate nothing."""

from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.lanes import WIDTH, complex_lanes, real_lanes

STAGES = 7  # of the Runge-Kutta method
CURVE_TERMS = 5  # of its interpolant


class Fixed(NamedTuple):
    """What all scenarios of a grid share. Buses go by position, as in `Layout`."""

    rest_voltage: Complexes  # (position,)
    rest_per_vm: Reals  # (position,) 1 / |v|, with |v| held at the load break or above
    load_break_pu: float
    has_current_loads: bool
    mismatch_pu: float  # the load currents' tolerance at outputs
    rounding_pu: float  # a residual up to this is put down to rounding
    power_scale: float  # turns a tolerance on the states into one on the load currents
    states_per_source: int
    source_at: Indices  # (position,) or -1
    source_position: Indices  # (source,)
    source_admittance: Complexes  # (source,) 1/z; 0 where the source holds its bus's voltage
    per_rating: Reals  # (source,)
    rest_power: Complexes  # (source,) per unit of rating
    rest_vm: Reals  # (source,)
    rest_emf: Reals  # (source,) magnitude
    rest_state: Reals  # (source * state,) each source's Re e, Im e and hidden states
    signal_limits: Reals  # (source * signal, 2)


class Law(NamedTuple):
    """The sources' equations: physical if `kind` has entries, learned otherwise."""

    kind: Indices  # (source,)
    constants: Reals  # (source, constant)
    hidden_weights: Reals  # (source, unit, signal + 1)
    output_weights: Reals  # (source, state, signal + 1 + unit)


class Script(NamedTuple):
    """Each scenario is a run of acts. An act edits the lane's copy of `table` at a given time."""

    time_s: Reals
    tolerance: float
    table: Complexes
    scenario: Indices  # (scenario,) its index in the outputs
    emf: Complexes  # (scenario, source)
    hidden_states: Reals  # (scenario, source, state); no states if all start at rest
    own_numbers: Reals  # (scenario, source * number) as in `Batch`; no numbers if all share the law
    halt_s: Reals  # (scenario,)
    max_steps: Indices  # (scenario,)
    acts: Indices  # (scenario, 2) first, and one past the last
    act_time_s: Reals  # (act,)
    act_edits: Indices  # (act + 1,)
    edit_slot: Indices
    edit_value: Complexes


class Solver(NamedTuple):
    """Each lane's network and its solution."""

    table: Reals  # the next six are consecutive slices of this
    admittance: Reals  # (entry,)
    load_power: Reals  # (position,)
    load_current: Reals
    load_impedance: Reals
    at_zero_volts: Reals  # (position,) in the real part
    source_state: Reals  # (source,) real part: online; imaginary part: the set point's shift
    factors: Reals  # with the pivots inverted
    free: Reals  # (position,) 1 where the bus has a load equation
    source_gain: Reals  # (source,) what e adds to its row's right-hand side
    source_shunt: Reals  # (position,) 1/z of a source that is online
    emf: Reals  # (source,)
    drive: Reals  # (position,) the right-hand side without the loads
    v: Reals  # (position,)
    excess: Reals  # (position,) what the loads draw beyond their admittance at rest: the unknown
    applied: Reals  # (position,) the excess that `v` was solved for
    failed: Reals  # (1,) of the last solve
    blocks: Complexes  # (factor, 2) for one lane at a time, like the next
    trial: Complexes  # (3, position)


class Stepper(NamedTuple):
    state: Reals  # (source * state,)
    trial: Reals  # where the rates are evaluated
    slopes: Reals  # (stage * source * state,)
    curve: Reals  # (term * source * state,) over the last accepted step
    excess_after: Reals  # (position,) at that step's end
    excess_before: Reals  # (position,) at its start
    signals: Reals  # (source * signal,) at `trial`
    features: Reals  # of one source
    rates: Reals  # of one source: d|e|/dt, d(angle)/dt, hidden states
    own_numbers: Reals  # (source * number,) as in `Script`
    time_s: Reals  # (1,) like all the rest, down to `lowest`
    step_s: Reals  # to try next
    last_start_s: Reals
    last_step_s: Reals
    next_act_s: Reals
    amplitude: Reals  # the furthest that any state has been from rest
    chosen: Reals  # the lanes that the next operation is for
    running: Reals
    residual: Reals  # the largest so far
    load_break_s: Reals
    scratch: Reals  # (2,) for handing lanes to scalar code
    lowest: Reals  # (source * signal,) like the next two
    highest: Reals
    left_range_s: Reals
    next_act: Indices  # (lane,)
    steps: Indices  # (lane,)


def new_solver(layout: Layout, sources: int) -> Solver:
    buses, entries = len(layout.row), len(layout.entry_order)
    factors = layout.solved + 2 * len(layout.later)
    table = complex_lanes(entries + 4 * buses + sources)
    admittance, power, current, impedance, at_zero_volts, source_state = np.split(
        table, entries + buses * np.arange(5)
    )
    return Solver(
        table=table,
        admittance=admittance,
        load_power=power,
        load_current=current,
        load_impedance=impedance,
        at_zero_volts=at_zero_volts,
        source_state=source_state,
        factors=complex_lanes(factors),
        free=real_lanes(buses),
        source_gain=complex_lanes(sources),
        source_shunt=complex_lanes(buses),
        emf=complex_lanes(sources),
        drive=complex_lanes(buses),
        v=complex_lanes(buses),
        excess=complex_lanes(buses),
        applied=complex_lanes(buses),
        failed=real_lanes(1),
        blocks=np.zeros((factors, 2), dtype=complex),
        trial=np.zeros((3, buses), dtype=complex),
    )


def new_stepper(fixed: Fixed, law: Law, own_numbers: int = 0) -> Stepper:
    states, signals = len(fixed.rest_state), len(fixed.signal_limits)
    _, rates, features = law.output_weights.shape
    sizes = {
        "state": states,
        "trial": states,
        "slopes": STAGES * states,
        "curve": CURVE_TERMS * states,
        "signals": signals,
        "features": features,
        "rates": rates,
        "own_numbers": own_numbers,
        "scratch": 2,
        "lowest": signals,
        "highest": signals,
        "left_range_s": signals,
    }
    others = {
        "excess_after": complex_lanes(len(fixed.rest_voltage)),
        "excess_before": complex_lanes(len(fixed.rest_voltage)),
        "next_act": np.zeros(WIDTH, dtype=np.int64),
        "steps": np.zeros(WIDTH, dtype=np.int64),
    }
    return Stepper._make(
        others[name] if name in others else real_lanes(sizes.get(name, 1))
        for name in Stepper._fields
    )
