"""Runs all sources together against a linearised run, with the derivatives of the result.

Each source's state is de, the angle of e and its hidden states.
"""

from typing import Any, NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Indices, Reals
from voltfold.grid_cases.devices import DE, MEASURED_SIGNALS, VOLTAGE_RATES
from voltfold.models.grid.training.playback import compiled, source_rates
from voltfold.models.grid.training.recorded.loop_tapes import Coupling, LoopTape
from voltfold.models.grid.training.vectors import IMPEDANCE_PARAMETERS

SINGLE: Any = np.float32  # for derivatives, which only steer the search


class Path(NamedTuple):
    misses: Reals  # (step, 2 source) the model's e less the recorded one, at the step's end
    features: Reals  # (step, 2, source, feature) signals, 1, units: their mean, and their fall


def run_loop(
    at_rest: Reals, tape: LoopTape, coupling: Coupling, hidden: Reals, output: Reals
) -> Path:
    """`at_rest` is each source's de and angle at the operating point."""
    sources, states, features = output.shape
    steps, state = len(tape.step_s), np.zeros((sources, states))
    start = at_rest if tape.starts_at_rest else coupling.emf[0, 0]
    state[:, :VOLTAGE_RATES] = start.reshape(sources, VOLTAGE_RATES)
    path = Path(np.zeros((steps, 2 * sources)), np.zeros((steps, 2, sources, features)))
    _integrate(tape, coupling, hidden, output, state, path)
    return path


@compiled
def _integrate(
    tape: LoopTape, coupling: Coupling, hidden: Reals, output: Reals, state: Reals, path: Path
) -> None:
    """By classical Runge-Kutta steps."""
    sources, states, count = output.shape
    trial, k = np.zeros((sources, states)), np.zeros((4, sources, states))
    features, measured, miss = np.zeros(count), np.zeros(DE), np.zeros(2 * sources)
    for step, step_s in enumerate(tape.step_s):
        for stage in range(4):
            point, share = (stage + 1) // 2, (2 if 0 < stage < 3 else 1) / 6
            for s in range(sources):
                for j in range(states):
                    trial[s, j] = state[s, j] + step_s * point / 2 * k[stage - 1, s, j]
                for j in range(2):
                    miss[2 * s + j] = trial[s, j] - coupling.emf[step, point, 2 * s + j]
            for s in range(sources):
                if not tape.online[step, s]:
                    k[stage, s] = 0
                    continue
                for j in range(DE):
                    total = tape.inputs[step, point, s, j]
                    for other in range(2 * sources):
                        total += coupling.feedback[step, s, j, other] * miss[other]
                    measured[j] = total
                source_rates(hidden[s], output[s], measured, trial[s], features, k[stage, s])
                for j in range(count):
                    path.features[step, 0, s, j] += share * features[j]
                    path.features[step, 1, s, j] += ((stage == 0) - (stage == 3)) * features[j]
        for s in range(sources):
            for j in range(states):
                state[s, j] += (
                    step_s / 6 * (k[0, s, j] + 2 * (k[1, s, j] + k[2, s, j]) + k[3, s, j])
                )
            for j in range(2):
                path.misses[step, 2 * s + j] = state[s, j] - coupling.emf[step, 2, 2 * s + j]


def miss_slopes(
    tape: LoopTape, coupling: Coupling, hidden: Reals, output: Reals, path: Path
) -> Reals:
    """(check, source, 2 source, folded parameter): of the misses, by each source's parameters.

    The equations are held at their mean over each step.
    """
    sources, states, _ = output.shape
    units, inputs = hidden.shape[1:]
    size, steps = sources * states, tape.check_steps
    of_emf = (np.arange(sources)[:, None] * states + np.arange(2)).ravel()
    hidden, output, features, feedback, emf_slopes = (
        array.astype(SINGLE)
        for array in (hidden, output, path.features, coupling.feedback, coupling.emf_slopes)
    )
    flatness = (1 - features[:, 0, :, inputs:] ** 2).clip(min=0) ** 1.5
    by_unit = output[:, :, inputs:] * flatness[:, :, None]  # (step, source, rate, unit)
    by_signal = output[:, :, : inputs - 1] + by_unit @ hidden[:, :, :-1]
    by_signal *= tape.online[:, :, None, None]
    by_miss = (by_signal[..., :DE] @ feedback).reshape(-1, size, 2 * sources)
    carry, gather = _transitions(tape, _by_state(by_signal, by_miss, of_emf))

    by_impedance = by_miss.reshape(-1, size, sources, 2).swapaxes(1, 2) @ emf_slopes[:, 1]
    from_impedance = -(gather[:, :, :1] @ by_impedance[steps]).sum(axis=1)
    # From here on: (check, source, term, ...), where the terms are each step's mean and fall.
    gather = gather.reshape(len(steps), -1, size, sources, states).transpose(0, 3, 1, 2, 4)
    through_units = gather @ by_unit[steps.repeat(2, axis=1)].swapaxes(1, 2)
    features = features[steps].reshape(len(steps), -1, sources, output.shape[2]).swapaxes(1, 2)

    edge = IMPEDANCE_PARAMETERS + units * inputs
    slopes = np.zeros((sources, size, edge + output[0].size), SINGLE)
    result = np.empty((len(steps), sources, 2 * sources, slopes.shape[2]), SINGLE)
    own = np.arange(sources)
    if not tape.starts_at_rest:
        slopes.reshape(sources, sources, states, -1)[own, own, :2, :2] = emf_slopes[0, 0]
    for check, seen in enumerate(features):
        slopes = carry[check] @ slopes
        slopes[..., :IMPEDANCE_PARAMETERS] += from_impedance[check]
        slopes[..., IMPEDANCE_PARAMETERS:edge] += _outer(through_units[check], seen[..., :inputs])
        slopes[..., edge:] += _outer(gather[check], seen)
        result[check] = slopes[:, of_emf]
    direct = emf_slopes[steps[:, -1], 2]
    result.reshape(len(steps), sources, sources, 2, -1)[:, own, own, :, :2] -= direct
    return result


def _by_state(by_signal: Reals, by_miss: Reals, of_emf: Indices) -> Reals:
    """(step, state, state) for all sources together."""
    steps, sources, states, _ = by_signal.shape
    blocks, own = np.zeros((steps, sources, states, sources, states), SINGLE), np.arange(sources)
    local = np.zeros((sources, steps, states, states))
    local[..., 0] = by_signal[..., DE].swapaxes(0, 1)
    local[..., VOLTAGE_RATES:] = by_signal[..., MEASURED_SIGNALS:].swapaxes(0, 1)
    blocks[:, own, :, own, :] = local
    matrix = blocks.reshape(steps, sources * states, -1)
    matrix[:, :, of_emf] += by_miss
    return matrix


def _transitions(tape: LoopTape, by_state: Reals) -> tuple[Reals, Reals]:
    """From check to check: what becomes of a change of state, and of a rate's mean and fall."""
    identity = np.eye(by_state.shape[1], dtype=SINGLE)
    step_s = tape.step_s[:, None, None].astype(SINGLE)
    scaled = by_state * step_s
    falling = scaled @ (identity / 6 + scaled / 24)
    series = identity + scaled @ (identity / 2 + falling)
    falling = (falling + scaled @ scaled / 24) / 2
    # The padding, step -1, has no length.
    carries = np.r_[identity + scaled @ series, identity[None]]
    gathers = np.pad(np.stack([series * step_s, falling * step_s], 1), [(0, 1), *[(0, 0)] * 3])
    steps = tape.check_steps
    carry, gather = carries[steps[:, -1]], gathers[steps]
    for earlier in reversed(range(steps.shape[1] - 1)):
        gather[:, earlier] = carry[:, None] @ gather[:, earlier]
        carry = carry @ carries[steps[:, earlier]]
    return carry, gather


def _outer(effects: Reals, features: Reals) -> Reals:
    """(source, term, state, a) and (source, term, b) to (source, state, a b), summed over terms."""
    sources, steps, size, width = effects.shape
    product = effects.reshape(sources, steps, size * width).mT @ features
    return product.reshape(sources, size, width * features.shape[2])
