"""The Dormand-Prince 5(4) pair with its interpolant, and the rules for its step size."""

import numpy as np

NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
# Row i combines the earlier slopes into stage i. The last row is the solution itself, so its slope
# is the next step's first.
STAGE_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
ERROR_WEIGHTS = np.array(
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
)
# The interpolant is the cubic through both ends' values and slopes, plus this times s^2 (1 - s)^2.
DENSE_OUTPUT_WEIGHTS = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)

FIRST_STEP_S = 0.02
SMALLEST_STEP_S = 1e-9
# A scenario may use up the steps allowed for this much of its future, and no more. So a stiff one
# ends as soon on a long horizon as on a short one.
STEPS_AHEAD_S = 10.0
SAFETY, MOST_SHRINK, MOST_GROWTH = 0.9, 0.2, 5.0

# A step's error may be `tolerance` times the furthest that a state has been from equilibrium. So a
# small disturbance is followed as closely as a large one, and an undisturbed grid stays put.
LARGEST_AMPLITUDE = 0.1
SMALLEST_ERROR = 1e-10
UNBOUNDED_AMPLITUDE = 1e3  # in pu or rad/s: far beyond anything that a phasor model describes
