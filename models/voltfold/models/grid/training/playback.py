"""Runs one source alone on its measured inputs, with the derivatives of its errors.

No network is solved, so a pass over all runs takes a fraction of a second. The state is de, the
angle of e and the hidden states. Parameters are the folded ones of `vectors`.
"""

import cmath
import math
from collections.abc import Callable

import numpy as np
from numba import njit

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices import DE, MEASURED_SIGNALS, VOLTAGE_RATES
from voltfold.models.grid.training.tapes import Tapes
from voltfold.models.grid.training.vectors import IMPEDANCE_PARAMETERS

compiled: Callable[[Callable[..., None]], Callable[..., None]] = njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"contract"}
)


@compiled
def source_rates(
    hidden: Reals, output: Reals, measured: Reals, state: Reals, features: Reals, rates: Reals
) -> None:
    units, inputs = hidden.shape
    for j in range(DE):
        features[j] = measured[j]
    features[DE], features[inputs - 1] = state[0], 1.0
    for j in range(len(state) - VOLTAGE_RATES):
        features[MEASURED_SIGNALS + j] = state[VOLTAGE_RATES + j]
    for unit in range(units):
        z = 0.0
        for j in range(inputs):
            z += hidden[unit, j] * features[j]
        features[inputs + unit] = z / math.sqrt(1 + z * z)
    for rate in range(len(rates)):
        total = 0.0
        for j in range(len(features)):
            total += output[rate, j] * features[j]
        rates[rate] = total


@compiled
def _rate_slopes(
    hidden: Reals, output: Reals, features: Reals, by_state: Reals, by_weight: Reals
) -> None:
    """At the point that `features` were computed for."""
    units, inputs = hidden.shape
    states = len(output)
    for rate in range(states):
        by_state[rate, 0] = output[rate, DE]
        for j in range(states - VOLTAGE_RATES):
            by_state[rate, VOLTAGE_RATES + j] = output[rate, MEASURED_SIGNALS + j]
        for unit in range(units):
            flatness = 1 - features[inputs + unit] ** 2
            pull = output[rate, inputs + unit] * flatness * math.sqrt(max(flatness, 0.0))
            by_state[rate, 0] += pull * hidden[unit, DE]
            for j in range(states - VOLTAGE_RATES):
                by_state[rate, VOLTAGE_RATES + j] += pull * hidden[unit, MEASURED_SIGNALS + j]
            for j in range(inputs):
                by_weight[rate, IMPEDANCE_PARAMETERS + unit * inputs + j] = pull * features[j]
        first = IMPEDANCE_PARAMETERS + hidden.size + rate * len(features)
        for j in range(len(features)):
            by_weight[rate, first + j] = features[j]


@compiled
def _advance(
    by_state: Reals, by_weight: Reals, start: Reals, at: Reals, step_s: float, end: Reals
) -> None:
    """end = start + step (by_state at + by_weight), for the derivatives by the parameters."""
    for rate in range(len(start)):
        for p in range(start.shape[1]):
            end[rate, p] = start[rate, p] + step_s * by_weight[rate, p]
        for j in range(len(start)):
            pull = step_s * by_state[rate, j]
            for p in range(start.shape[1]):
                end[rate, p] += pull * at[j, p]


@compiled
def _measure(tapes: Tapes, source: int, check: int, z: complex, seen: Reals, by_z: Reals) -> None:
    """de and the angle of e = v + z i, unwrapped from the last `seen`, and their slopes by z."""
    current, rest_current = tapes.current[source, check], tapes.rest[source, 1]
    emf, rest = tapes.voltage[source, check] + z * current, tapes.rest[source, 0] + z * rest_current
    seen[0] = abs(emf) - abs(rest)
    seen[1] += cmath.phase(emf * cmath.exp(-1j * seen[1]))
    turn = current * emf.conjugate() / abs(emf)
    stretch = turn - rest_current * rest.conjugate() / abs(rest)
    by_z[0, 0], by_z[0, 1] = stretch.real, -stretch.imag
    by_z[1, 0], by_z[1, 1] = turn.imag / abs(emf), turn.real / abs(emf)


@compiled
def play(
    tapes: Tapes,
    source: int,
    z: complex,
    hidden: Reals,
    output: Reals,
    errors: Reals,
    slopes: Reals,
) -> None:
    """Fills `errors` (check, 2) and, unless it is empty, `slopes` (check, 2, parameter).

    The state takes classical Runge-Kutta steps. Its derivatives only steer the search, so they make
    do with the midpoint rule.
    """
    states, count = len(output), slopes.shape[2]
    state, trial, k = np.zeros(states), np.zeros(states), np.zeros((4, states))
    features, seen, by_z = np.zeros(output.shape[1]), np.zeros(2), np.zeros((2, 2))
    by_state, by_weight = np.zeros((states, states)), np.zeros((states, count))
    sensitivity, middle = np.zeros((states, count)), np.zeros((states, count))
    for run in range(len(tapes.run_steps) - 1):
        if math.isnan(tapes.current[source, tapes.run_checks[run]].real):
            continue
        state[:], sensitivity[:], seen[:] = 0, 0, 0
        _measure(tapes, source, tapes.run_checks[run], z, seen, by_z)
        state[0], state[1] = seen[0], seen[1]
        if len(slopes):
            sensitivity[:2, :2] = by_z
        for step in range(tapes.run_steps[run], tapes.run_steps[run + 1]):
            step_s = tapes.step_s[step]
            for stage in range(4):
                point = (stage + 1) // 2
                for j in range(states):
                    trial[j] = state[j] + (step_s * point / 2 * k[stage - 1, j] if stage else 0.0)
                source_rates(
                    hidden, output, tapes.inputs[source, step, point], trial, features, k[stage]
                )
                if stage == 2 and len(slopes):
                    _rate_slopes(hidden, output, features, by_state, by_weight)
                    _advance(by_state, by_weight, sensitivity, sensitivity, step_s / 2, middle)
                    _advance(by_state, by_weight, sensitivity, middle, step_s, sensitivity)
            for j in range(states):
                state[j] += step_s / 6 * (k[0, j] + 2 * k[1, j] + 2 * k[2, j] + k[3, j])
            check = tapes.check_after[step]
            if check < 0 or math.isnan(tapes.current[source, check].real):
                continue
            _measure(tapes, source, check, z, seen, by_z)
            for j in range(2):
                errors[check, j] = state[j] - seen[j]
                if len(slopes):
                    for p in range(count):
                        slopes[check, j, p] = sensitivity[j, p] - (by_z[j, p] if p < 2 else 0.0)
