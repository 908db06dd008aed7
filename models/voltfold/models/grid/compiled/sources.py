"""From a solved network to each source's local signals, and from those to its states' rates."""

from voltfold.grid_cases.devices import (
    ANGLE_RATE,
    DE,
    DP,
    DQ,
    DV,
    MAGNITUDE_RATE,
    MEASURED_SIGNALS,
    VOLTAGE_RATES,
)
from voltfold.models.grid.compiled.elimination import Layout
from voltfold.models.grid.compiled.fixed_point import network_power
from voltfold.models.grid.compiled.jit import inlined
from voltfold.models.grid.compiled.lanes import (
    WIDTH,
    Lanes,
    above,
    conj,
    get,
    pair,
    put,
    splat,
    sqrt,
    squared,
    where,
)
from voltfold.models.grid.compiled.physics import physical_rates
from voltfold.models.grid.compiled.records import Fixed, Law, Solver, Stepper


@inlined
def _terminal_power(layout: Layout, fixed: Fixed, net: Solver, source: int) -> Lanes:
    i, admittance = fixed.source_position[source], fixed.source_admittance[source]
    if admittance == 0:
        return network_power(layout, fixed, net, i)
    v = get(net.v, i)
    return v * conj((get(net.emf, source) - v) * admittance)


@inlined
def _learned_rates(law: Law, source: int, work: Stepper) -> None:
    _, units, inputs = law.hidden_weights.shape
    features = work.features
    for unit in range(units):
        z = splat(law.hidden_weights[source, unit, inputs - 1])
        for j in range(inputs - 1):
            z += get(features, j) * law.hidden_weights[source, unit, j]
        put(features, inputs + unit, z / sqrt(z * z + 1.0))
    for rate in range(len(work.rates)):
        total = splat(0.0)
        # The same sum either way, so a scenario's result does not depend on the branch.
        if len(work.own_numbers):
            first = (source * len(work.rates) + rate) * (inputs + units)
            for j in range(inputs + units):
                total += get(features, j) * get(work.own_numbers, first + j)
        else:
            for j in range(inputs + units):
                total += get(features, j) * law.output_weights[source, rate, j]
        put(work.rates, rate, total)


@inlined
def evaluate_sources(
    layout: Layout, fixed: Fixed, law: Law, net: Solver, work: Stepper, stage: int
) -> None:
    """At `work.trial`, for which the network has been solved. Fills the stage's slopes."""
    states, features = fixed.states_per_source, work.features
    signals = MEASURED_SIGNALS + states - VOLTAGE_RATES
    put(features, signals, 1.0)
    for source, i in enumerate(fixed.source_position):
        first, switches = source * states, get(net.source_state, source)
        online = above(switches.real, 0.0)
        power = _terminal_power(layout, fixed, net, source) * fixed.per_rating[source]
        shift = switches.imag * fixed.per_rating[source]
        emf = get(net.emf, source)
        magnitude = sqrt(squared(emf))
        vm = magnitude if fixed.source_admittance[source] == 0 else sqrt(squared(get(net.v, i)))
        put(features, DP, power.real - shift - fixed.rest_power[source].real)
        put(features, DQ, power.imag - fixed.rest_power[source].imag)
        put(features, DV, vm - fixed.rest_vm[source])
        put(features, DE, magnitude - fixed.rest_emf[source])
        for j in range(states - VOLTAGE_RATES):
            put(features, MEASURED_SIGNALS + j, get(work.trial, first + VOLTAGE_RATES + j))
        for j in range(signals):
            put(work.signals, source * signals + j, where(online, get(features, j), 0.0))

        if len(law.kind):
            put(work.scratch, 0, shift)
            for lane in range(WIDTH):
                setpoint = fixed.rest_power[source] + work.scratch[0, lane]
                rest_emf = fixed.rest_emf[source]
                physical_rates(law, source, setpoint, rest_emf, work, lane)
        else:
            _learned_rates(law, source, work)

        turn = emf * pair(get(work.rates, MAGNITUDE_RATE) / magnitude, get(work.rates, ANGLE_RATE))
        put(work.rates, 0, turn.real)
        put(work.rates, 1, turn.imag)
        for j in range(states):
            slope = where(online, get(work.rates, j), 0.0)
            put(work.slopes, stage * len(work.state) + first + j, slope)
