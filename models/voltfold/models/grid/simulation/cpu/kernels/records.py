"""The arrays that kernels read and write. All are made in Python; kernels allocate nothing.

States and constants stand in the order of the `UnitSet`.
"""

from typing import NamedTuple

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.devices.equations import Equations
from voltfold.grid_cases.devices.program import Program
from voltfold.models.grid.simulation.cpu.kernels.elimination import Slots, Sweeps

INTERPOLANT_TERMS = 5  # of a Runge-Kutta step's interpolant
GUESS_TERMS = 4
EARLIER, START = range(2)  # in `Stepper.compensations`; each further stage's follows
EMF, RATES, OUTPUTS, ALIGNING = PROGRAMS = range(4)  # of `Equations`
BY_STATE = RATES, ALIGNING  # the results of the others go unit by unit
UNIT, FIRST_CONSTANT, FIRST_SIGNAL, FIRST_STATE = range(4)  # a unit's slots; one for each state


def program_of(equations: Equations, which: int) -> Program:
    return (equations.emf, equations.rates, equations.outputs, equations.aligning)[which]


class Method(NamedTuple):
    """An explicit Runge-Kutta pair of orders 5 and 4. Its last stage is the next step's first."""

    stage_weights: Reals  # (stage, stage) of the earlier stages' slopes; the last gives the result
    error_weights: Reals  # (stage,)
    # The interpolant is the cubic through both ends' values and slopes, plus this s^2 (1 - s)^2.
    dense_output_weights: Reals  # (stage,)
    # Each stage's first guess of the compensation, from some of `Stepper.compensations`.
    guess_rows: Slots  # (stage, term)
    guess_weights: Reals
    longest_step_s: float  # that is stable, as far as is known
    swing_step_s: float  # in a shorter step, the swing counts for less; see `step_size`
    is_stabilised: bool


class Fixed(NamedTuple):
    """What all scenarios of a grid share. Buses go by position, as in `Layout`."""

    method: Method
    load_break_pu: float
    has_current_loads: bool
    has_slack: bool
    mismatch_pu: float  # the load currents' tolerance at events, and at exact samples
    smallest_error: float  # that a step is held to
    rounding_pu: float  # a residual up to this is put down to rounding
    power_scale: float  # turns a tolerance on the states into one on the load currents
    angles: int  # so many states come first that may grow without bound
    emf_states: int  # so many, the angles included, set the emfs
    aligning_passes: int  # after each event; 0 if no unit follows the grid
    driven: Slots  # the solved positions with a unit, or next to a held one
    unit_span: Slots  # (position, 2) its first unit, and one past its last
    unit_position: Slots  # (unit,)
    holds_bus: Flags  # (unit,) it has no impedance
    by_outflow: Flags  # (unit,) its current is taken from the network's side
    follows_grid: Flags  # (unit,)
    unit_admittance: Complexes  # (unit,) 1/z; 0 where the unit holds its bus's voltage
    signal_limits: Reals  # (signal, 2)
    # Buses that have no load in any scenario are passed over, which changes no result.
    has_load: Flags  # (position,)
    loaded: Slots  # the solved positions whose load is not all impedance
    breaking: Slots  # those, and the held ones with such a load
    sweeps: Sweeps


class UnitTable(NamedTuple):
    """The units, in groups that share their equations."""

    code: Indices  # (group, program) by which `dispatch` calls it; a GPU has no use for it
    counts: Indices  # (group,) of units
    first_slot: Indices  # (group,)
    slots: Slots  # for each unit of each group, where its numbers stand
    constants: Reals  # (constant, 1) unless the scenarios have their own


class EventTable(NamedTuple):
    """Each scenario is a run of events. An event edits the lane's copy of its table at its time."""

    time_s: Reals
    tolerance: float
    has_exact_samples: bool
    monitors_swing: bool
    tables: Complexes  # (snapshot, slot) as `Solver.table`
    table_of: Indices  # (scenario,)
    scenario: Indices  # (scenario,) its index in the outputs
    # These three are (scenario, number), or (1, number) if all scenarios share them.
    constants: Reals  # no numbers if they are the `UnitTable`'s
    equilibrium: Reals
    states: Reals
    halt_s: Reals  # (scenario,)
    first_change_s: Reals  # (scenario,) of its network
    stops_at_pole_slip: Flags  # (scenario,)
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

    table: Reals  # the next seven are consecutive slices of this
    admittance: Reals  # (entry,)
    load_power: Reals  # (position,)
    load_current: Reals
    load_impedance: Reals
    at_zero_volts: Reals  # (position,) in the real part
    equilibrium_voltage: Reals  # (position,)
    unit_state: Reals  # (unit,) real part: online; imaginary part: the set point's shift
    free: Reals  # (position,) 1 where the bus has a load equation
    unit_gain: Reals  # (unit,) what e adds to its row's right-hand side
    emf_gain: Reals  # (unit,) the same, divided by the pivot
    source_shunt: Reals  # (position,) 1/z of the units that are online
    per_pivot: Reals  # (solved,)
    lower: Reals  # (term,) of `Sweeps.forward`
    upper: Reals  # (term,) of `Sweeps.backward`
    power_gain: Reals  # (loaded,) this and the next turn |v| and v into the compensation
    current_gain: Reals
    equilibrium_per_vm: Reals  # (loaded,) 1 / |v|, with |v| held at the load break or above
    pivot_size: Reals  # (loaded,) squared
    emf: Reals  # (unit,) `Stepper.emf`, and not a copy
    drive: Reals  # (solved,) the right-hand side without the loads
    v: Reals  # (position,)
    compensation: Reals  # (loaded,) what the loads draw beyond their admittance in equilibrium
    applied: Reals  # (solved,) the guess of the compensation that `v` is solved for
    residual: Reals  # (loaded,) `compensation` less that guess
    blocks: Reals  # (factor * 2,) this and the rest are for `newton`
    point: Reals  # (position,)
    change: Reals  # (solved,)
    saved: Reals
    sweep_count: Reals  # (1,)


class Stepper(NamedTuple):
    state: Reals  # (state,)
    equilibrium: Reals
    trial: Reals  # where the rates are evaluated
    slopes: Reals  # (stage * state,)
    weights: Reals  # (stage,) of those, times the step
    interpolant: Reals  # (followed / 2 * term,) complex: the interpolant of the last accepted step
    compensation_before: Reals  # (loaded,) at that step's start
    # (row * loaded,) as extrapolated to a step before this one's start, and then at each stage
    compensations: Reals
    constants: Reals  # (constant,) none if all lanes share them
    emf: Reals  # (unit * 2,) at `trial`, like the next three
    terminals: Reals  # (unit * row,)
    signals: Reals  # (signal,)
    outputs: Reals  # (unit * output,)
    equilibrium_emf: Reals  # (unit,) complex
    last_turn: Reals  # (unit,) complex: from that, at the last step's end
    turn_rad: Reals  # (unit,) so far, less what all units have in common
    # What a sample is solved from: the states that it needs, and a guess of the compensation.
    dense_output: Reals  # (followed + 2 * loaded,)
    buffer: Reals  # (window * dense_output,)
    lowest: Reals  # (signal,) like the next two
    highest: Reals
    left_range_s: Reals
    time_s: Reals  # (1,) like all the rest
    step_s: Reals  # to try next
    optimal_step_s: Reals  # the step that would just meet the tolerance, by the last few errors
    last_start_s: Reals
    last_step_s: Reals
    amplitude: Reals  # the furthest that any state has been from equilibrium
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
    first_change_s: Reals
    running: Reals
    ending: Reals
    stopped_at_s: Reals
    max_residual: Reals
    load_break_s: Reals
    swing_cosine: Reals
    spread_rad: Reals  # of `turn_rad`
    slip_rad: Reals  # the spread at which the run ends
