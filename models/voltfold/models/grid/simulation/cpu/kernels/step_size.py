"""Step size control: the allowed local error, and the length of the next step."""

from voltfold.models.grid.simulation.cpu.kernels.arithmetic import larger, smaller, update
from voltfold.models.grid.simulation.cpu.kernels.jit import inlined
from voltfold.models.grid.simulation.cpu.kernels.lanes import Lanes, but_not, get, sqrt
from voltfold.models.grid.simulation.cpu.kernels.records import EventTable, Stepper
from voltfold.models.ode import dormand_prince as rk

LARGEST_AMPLITUDE = 1.0  # as `rk.LARGEST_AMPLITUDE`
# Explicit Runge-Kutta steps add negative damping. Against the disturbance alone, steps would grow
# as a swing dies, until they sustained it. So the error is also held to a share of the swing: the
# states' third difference over a step, which offsets and drift hardly affect. That limits a step to
# about one radian of the dominant mode, where it changes the damping ratio by 0.0002.
SWING_SHARE = 5e-3
SWING_MEMORY = 0.7  # from step to step; it bridges the phases at which the difference is zero
QUIETEST_SHARE = 5e-3  # of the error that the disturbance allows: no swing asks for less


@inlined
def allowed_error(events: EventTable, amplitude: Lanes, swing: Lanes) -> Lanes:
    most = smaller(LARGEST_AMPLITUDE, amplitude) * events.tolerance
    wanted = larger(most * QUIETEST_SHARE, smaller(most, swing * SWING_SHARE))
    return larger(rk.SMALLEST_ERROR, wanted)


@inlined
def choose_next_step(
    work: Stepper, lanes: Lanes, step_s: Lanes, error: Lanes, unsolved: Lanes
) -> None:
    """Shrinks at once, and grows by the fourth root of what the error allows.

    The error of an oscillation comes and goes with its phase. A step that followed it at once
    would be refused one time in five.
    """
    # The power -3/16 stands in for the textbook -1/5, because square roots vectorise.
    root = sqrt(sqrt(sqrt(error + 1e-30)))
    ideal_s = step_s / (root * sqrt(root))
    cautious_s = smaller(ideal_s, get(work.optimal_step_s, 0))
    optimal_step_s = cautious_s * sqrt(sqrt(ideal_s / cautious_s))
    next_s = larger(step_s * rk.MOST_SHRINK, optimal_step_s * rk.SAFETY)
    update(work.optimal_step_s, 0, but_not(lanes, unsolved), optimal_step_s)
    update(work.step_s, 0, lanes, smaller(step_s * rk.MOST_GROWTH, next_s))
