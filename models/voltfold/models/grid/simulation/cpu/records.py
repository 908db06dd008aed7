"""The arrays that kernels read and write. All are made in Python; kernels allocate nothing.

The *states* are each source's Re e and Im e, then each source's hidden states, then a spare one if
that makes their number even, as loops take two at a time.
"""

from typing import NamedTuple

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.models.grid.simulation.cpu.elimination import Slots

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
    hidden_states: int  # of each source
    driven: Slots  # the solved positions with a source, or next to a held one
    source_at: Indices  # (position,) or -1
    source_position: Slots  # (source,)
    holds_bus: Flags  # (source,) it has no impedance
    source_admittance: Complexes  # (source,) 1/z; 0 where the source holds its bus's voltage
    per_rating: Reals  # (source,)
    rest_power: Complexes  # (source,) per unit of rating
    rest_vm: Reals  # (source,)
    rest_emf: Reals  # (source,) magnitude
    rest_state: Reals  # (state,)
    signal_limits: Reals  # (source * signal, 2)
    # Buses that have no load in any scenario are passed over, which changes no result.
    has_load: Flags  # (position,)
    loaded: Slots  # the solved positions that have one


class Law(NamedTuple):
    """The sources' equations: physical if `kind` has entries, learned otherwise."""

    kind: Indices  # (source,)
    constants: Reals  # (source, constant)
    hidden_weights: Reals  # (source, unit, signal + 1)
    output_weights: Reals  # (source, rate, signal + 1 + unit)


class EventTable(NamedTuple):
    """Each scenario is a run of span. An event edits the lane's copy of `table` at a given time."""

    time_s: Reals
    tolerance: float
    table: Complexes
    scenario: Indices  # (scenario,) its index in the outputs
    emf: Complexes  # (scenario, source)
    hidden_states: Reals  # (scenario, source, state); no states if all start at rest
    own_numbers: Reals  # (scenario, source * number) as in `Batch`; no numbers if all share the law
    halt_s: Reals  # (scenario,)
    max_steps: Indices  # (scenario,)
    max_steps_per_s: float
    span: Indices  # (scenario, 2) first, and one past the last
    event_time_s: Reals  # (event,)
    event_edits: Indices  # (event + 1,)
    edit_slot: Indices
    edit_value: Complexes


class Solver(NamedTuple):
    """Each lane's network and its solution.

    The fixed point works on rows that are divided by their pivots, so its currents are voltages.
    """

    table: Reals  # the next six are consecutive slices of this
    admittance: Reals  # (entry,)
    load_power: Reals  # (position,)
    load_current: Reals
    load_impedance: Reals
    at_zero_volts: Reals  # (position,) in the real part
    source_state: Reals  # (source,) real part: online; imaginary part: the set point's shift
    free: Reals  # (position,) 1 where the bus has a load equation
    source_gain: Reals  # (source,) what e adds to its row's right-hand side
    source_shunt: Reals  # (position,) 1/z of a source that is online
    per_pivot: Reals  # (solved,)
    lower: Reals  # (term,) of `Layout.forward`
    upper: Reals  # (term,) of `Layout.backward`
    power_gain: Reals  # (loaded,) this and the next turn |v| and v into the compensation
    current_gain: Reals
    pivot_size: Reals  # (loaded,) squared
    emf: Reals  # (source,) the first of `Stepper.trial`, and not a copy
    drive: Reals  # (solved,) the right-hand side without the loads
    v: Reals  # (position,)
    compensation: (
        Reals  # (loaded,) what the loads draw beyond their admittance at rest: the unknown
    )
    applied: Reals  # (solved,) the guess of the compensation that `v` is solved for
    residual: Reals  # (loaded,) `compensation` less that guess
    blocks: Reals  # (factor * 2,) this and the rest are for `newton`
    point: Reals  # (position,)
    change: Reals  # (solved,)
    saved: Reals


class Stepper(NamedTuple):
    state: Reals  # (state,)
    trial: Reals  # where the rates are evaluated
    slopes: Reals  # (stage * state,)
    curve: Reals  # (followed / 2 * term,) complex: the last accepted step, of the states in a dense_output
    compensation_after: Reals  # (loaded,) at that step's end
    compensation_before: Reals  # (loaded,) at its start
    features: Reals  # (source * (signal + 1 + unit),) at `trial`
    per_magnitude: Reals  # (source,) 1 / |e|
    own_numbers: Reals  # (source * number,) as in `EventTable`
    # A dense_output is what a sample is solved from: the states that it needs, and a guess of the compensation.
    dense_output: Reals  # (followed + 2 * loaded,)
    buffer: Reals  # (window * dense_output,)
    lowest: Reals  # (source * signal,) like the next two
    highest: Reals
    left_range_s: Reals
    time_s: Reals  # (1,) like all the rest
    step_s: Reals  # to try next
    bearable_s: Reals  # the step that would just meet the tolerance, by the last few errors
    last_start_s: Reals
    last_step_s: Reals
    amplitude: Reals  # the furthest that any state has been from rest
    swing: Reals  # see `step_size`
    unsolved: Reals  # 1 if the last step that was refused had a stage with no solution
    next_event: Reals
    next_event_s: Reals
    buffered: Reals  # how many samples
    next_sample_s: Reals
    written: Reals  # how many samples
    steps: Reals
    max_steps: Reals
    halt_s: Reals
    running: Reals
    ending: Reals
    stopped_at_s: Reals
    max_residual: Reals
    load_break_s: Reals
