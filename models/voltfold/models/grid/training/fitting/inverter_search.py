"""Finds an inverter's kind: a droop, or else the smallest neural droop that does well."""

import numpy as np

from voltfold.grid_cases.devices.learned.neural_droop import DE, DP, DQ, DV, W
from voltfold.models.grid.training.fitting.inverter_parts import DROOP, NEURAL_DROOPS
from voltfold.models.grid.training.fitting.kind import Kind, Values
from voltfold.models.grid.training.fitting.least_squares import Fit
from voltfold.models.grid.training.fitting.search import FROM_SCRATCH_S, Search

GOAL = 3e-4  # a larger network is tried while the error is above this
HOPELESS = 5  # times the best error so far: no network makes up for that
NETWORK_ITERATIONS = 60


def try_droop(search: Search) -> Fit:
    """Also from a start with the inertia of a machine."""
    starts: list[Values] = [{}, {"k_p": 5, "tau_p_s": 3}]
    droop = search.fitted(Kind((DROOP,)), starts[:1], FROM_SCRATCH_S)
    if search.error(droop) > GOAL:
        other = search.fitted(droop.kind, starts[1:], FROM_SCRATCH_S)
        droop = other if search.is_better(other, droop) else droop
    search.offer(droop)
    return droop


def try_neural_droops(search: Search, rng: np.random.Generator) -> None:
    droop = try_droop(search)
    without, with_inertia = (_linear(search, states, droop.values) for states in (0, 1))
    linear = with_inertia if search.is_better(with_inertia, without) else without
    states = 1 if linear is with_inertia else 0
    _add_neurons(search, linear, states, rng)
    if states and search.error() > 10 * GOAL:
        _add_neurons(search, _linear(search, 5, droop.values), 5, rng)


def _linear(search: Search, states: int, droop: Values) -> Fit:
    fit = search.fitted(Kind((NEURAL_DROOPS[states, 0],)), [droop], FROM_SCRATCH_S[1:])
    search.offer(fit)
    return fit


def _add_neurons(search: Search, fit: Fit, states: int, rng: np.random.Generator) -> None:
    """Each network starts from the last, with more neurons that as yet do nothing."""
    for (its_states, neurons), part in NEURAL_DROOPS.items():
        is_hopeless = search.error(fit) > HOPELESS * search.error() and len(fit.values["biases"])
        if its_states != states or not neurons or search.error() < GOAL or is_hopeless:
            continue
        values = fit.values
        more, signals = neurons - len(values["biases"]), values["inputs"].shape[1]
        # Each starts out on one signal, as most nonlinearities of a device are limits on one.
        speed, voltage = W if states else DE, DV if search.site.impedance else DE
        leading = np.eye(signals)[np.resize([DP, speed, DP, speed, DQ, voltage], more)]
        inputs = leading * rng.uniform(0.5, 1.5, (more, 1)) + 0.03 * rng.standard_normal(
            leading.shape
        )
        values |= {
            "inputs": np.r_[values["inputs"], inputs],
            "biases": np.r_[values["biases"], rng.uniform(-1, 1, more)],
            "by_neuron": np.pad(values["by_neuron"], [(0, 0), (0, more)]),
        }
        fit = search.fitted(Kind((part,)), [values], iterations=NETWORK_ITERATIONS)
        search.offer(fit)
