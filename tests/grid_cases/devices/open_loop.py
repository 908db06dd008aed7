"""A control on its own, integrated by SciPy, and the step response that it should have."""

from copy import copy
from functools import reduce

import numpy as np
from scipy import signal
from scipy.integrate import solve_ivp

from voltfold.grid_cases.devices.expressions import Phasor
from voltfold.grid_cases.devices.model import Signals, States
from voltfold.grid_cases.devices.program import Program

TIME_S = np.linspace(0, 10, 201)
NOMINAL_RAD_S, POWER_PU, FIELD_PU = 377.0, 0.8, 2.0


def response(control, output, *, until_s=np.inf, dv=0.0, speed_pu=0.0, dp=0.0, setpoint_step=0.0):
    """How far one of the unit's signals moves, after steps of others that last `until_s`."""
    start = Signals(Phasor(1.0, 0.0), Phasor(POWER_PU, 0.0), NOMINAL_RAD_S)
    start.mechanical_power, start.field_voltage = POWER_PU, FIELD_PU
    start.start, start.field_current = start, FIELD_PU
    at_rest, names = vars(control.initialise(start)), list(control.state_sizes())

    def evaluated(time_s, state):
        unit = copy(start)
        if time_s < until_s:
            unit.voltage, unit.current = Phasor(1 + dv, 0.0), Phasor(POWER_PU + dp, 0.0)
            unit.speed_rad_s, unit.setpoint_step = speed_pu * NOMINAL_RAD_S, setpoint_step
        rates = control.rates(States(**at_rest | dict(zip(names, state, strict=True))), unit)
        moved = getattr(unit, output) - getattr(start, output)
        return _numbers([*(rates[name] for name in names), moved])

    first, options = _numbers([at_rest[name] for name in names]), {"rtol": 1e-9, "atol": 1e-11}
    path = solve_ivp(lambda *at: evaluated(*at)[:-1], (0, 10), first, "LSODA", TIME_S, **options).y
    return np.array([evaluated(*at)[-1] for at in zip(TIME_S, path.T, strict=True)])


def _numbers(expressions):
    return Program.of(expressions, []).stacked(())


def lags(*times_s):
    """The product of (1 + s T), as a polynomial."""
    return reduce(np.polymul, ([each, 1] for each in times_s), np.ones(1))


def step_response(numerator, denominator):
    return signal.step((numerator, denominator), T=TIME_S)[1]
