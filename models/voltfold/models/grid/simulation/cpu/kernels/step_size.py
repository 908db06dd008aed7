"""Step size control: the allowed local error, and the length of the next step."""

from voltfold.models.grid.simulation.cpu.kernels.arithmetic import larger, smaller, update
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import Lanes, but_not, get, sqrt
from voltfold.models.grid.simulation.cpu.kernels.records import EventTable, Fixed, Method, Stepper
from voltfold.models.ode import dormand_prince as rk

LARGEST_AMPLITUDE = 1.0  # as `rk.LARGEST_AMPLITUDE`
# Explicit Runge-Kutta steps add negative damping. Against the disturbance alone, steps would grow
# as a swing dies, until they sustained it. So the error is also held to a share of the swing: the
# states' third difference over a step, which offsets and drift hardly affect. That limits a step to
# about one radian of the dominant mode, where it changes the damping ratio by 0.0002.
SWING_SHARE = 5e-3
SWING_MEMORY = 0.7  # from step to step; it bridges the phases at which the difference is zero
QUIETEST_SHARE = 5e-3  # of the error that the disturbance allows: no swing asks for less
# A stabilised pair's estimate overstates the error of a fast lag, and a short step comes from one.
# So a control counts fully only in steps of this length.
CONTROL_STEP_S = 0.1
MOST_LEEWAY = 4.0  # for a control, as a factor: its field voltage is an output too
LIMIT_SHARE = 0.5  # the usual pair's estimate understates the error where a control meets its limit
SURE_SHARE = 0.75  # of the step that the last error allows; phases move that by less


@inlined
def _tolerated(events: EventTable, amplitude: Lanes) -> Lanes:
    return smaller(LARGEST_AMPLITUDE, amplitude) * events.tolerance


@inlined
def allowed_emf_error(
    fixed: Fixed, events: EventTable, amplitude: Lanes, swing: Lanes, step_s: Lanes
) -> Lanes:
    """Of the states that set an emf."""
    most, shortness = _tolerated(events, amplitude), larger(1.0, fixed.method.swing_step_s / step_s)
    swing = swing * (shortness * shortness) * (shortness * shortness)
    wanted = larger(most * QUIETEST_SHARE, smaller(most, swing * SWING_SHARE))
    return larger(fixed.smallest_error, wanted)


@inlined
def allowed_control_error(
    fixed: Fixed, events: EventTable, amplitude: Lanes, step_s: Lanes
) -> Lanes:
    """Of all other states."""
    most = _tolerated(events, amplitude)
    if not fixed.method.is_stabilised:
        return larger(fixed.smallest_error, most * LIMIT_SHARE)
    leeway = smaller(MOST_LEEWAY, larger(1.0, CONTROL_STEP_S / step_s))
    return larger(fixed.smallest_error, most * leeway)


@inlined
def choose_next_step(
    method: Method, work: Stepper, lanes: Lanes, step_s: Lanes, error: Lanes, unsolved: Lanes
) -> None:
    """Shrinks at once, and grows by the fourth root of what the error allows, unless that is much.

    The error of an oscillation comes and goes with its phase. A step that followed it at once
    would be refused one time in five.
    """
    # The power -3/16 stands in for the textbook -1/5, because square roots vectorise.
    root = sqrt(sqrt(sqrt(error + 1e-30)))
    ideal_s = step_s / (root * sqrt(root))
    cautious_s = smaller(ideal_s, get(work.optimal_step_s, 0))
    optimal_step_s = larger(cautious_s * sqrt(sqrt(ideal_s / cautious_s)), ideal_s * SURE_SHARE)
    next_s = larger(step_s * rk.MOST_SHRINK, optimal_step_s * rk.SAFETY)
    longest_s = smaller(method.longest_step_s, step_s * rk.MOST_GROWTH)
    update(work.optimal_step_s, 0, but_not(lanes, unsolved), optimal_step_s)
    update(work.step_s, 0, lanes, smaller(longest_s, next_s))
