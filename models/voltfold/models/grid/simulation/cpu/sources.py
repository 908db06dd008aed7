"""From a solved network to each source's local signals, and from those to its states' rates.

Each part is done for all sources before the next, and several sums are formed side by side. That
gives the processor independent work while it waits for a result.
"""

from voltfold.grid_cases.devices import DE, DP, DV, MEASURED_SIGNALS, VOLTAGE_RATES
from voltfold.models.grid.simulation.cpu.arithmetic import conj, squared
from voltfold.models.grid.simulation.cpu.elimination import Layout
from voltfold.models.grid.simulation.cpu.fixed_point import network_power
from voltfold.models.grid.simulation.cpu.jit import inlined
from voltfold.models.grid.simulation.cpu.lanes import (
    Lanes,
    above,
    get,
    inverse_root,
    pair,
    put,
    splat,
    where,
)
from voltfold.models.grid.simulation.cpu.physics import physical_rates
from voltfold.models.grid.simulation.cpu.records import Fixed, Law, Solver, Stepper


@inlined
def is_online(net: Solver, source: int) -> Lanes:
    return above(get(net.source_state, source).real, 0.0)


@inlined
def _measure(layout: Layout, fixed: Fixed, law: Law, net: Solver, work: Stepper) -> None:
    sources, features = len(fixed.source_position), work.features
    for source in range(sources):
        i, first = fixed.source_position[source], source * law.output_weights.shape[2]
        emf = get(net.emf, source)
        per_magnitude = inverse_root(squared(emf))
        vm = magnitude = squared(emf) * per_magnitude
        if fixed.holds_bus[source]:
            power = network_power(layout, fixed, net, i)
        else:
            v = get(net.v, i)
            power = v * conj((emf - v) * fixed.source_admittance[source])
            vm = squared(v) * inverse_root(squared(v) + 1e-30)
        power = pair(power.real - get(net.source_state, source).imag, power.imag)
        put(features, first + DP, power * fixed.per_rating[source] - fixed.rest_power[source])
        put(features, first + DV, vm - fixed.rest_vm[source])
        put(features, first + DE, magnitude - fixed.rest_emf[source])
        put(work.per_magnitude, source, per_magnitude)
        for j in range(fixed.hidden_states):
            state = get(work.trial, 2 * sources + source * fixed.hidden_states + j)
            put(features, first + MEASURED_SIGNALS + j, state)


@inlined
def _activation(z: Lanes) -> Lanes:
    return z * inverse_root(z * z + 1.0)


@inlined
def _activate_units(law: Law, work: Stepper) -> None:
    sources, units, inputs = law.hidden_weights.shape
    weights, features, last = law.hidden_weights, work.features, units - 1
    for source in range(sources if units else 0):
        first = source * (inputs + units)
        for a in range(0, units, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            z_a = z_b = z_c = z_d = splat(0.0)
            for j in range(inputs):
                feature = get(features, first + j)
                z_a += feature * weights[source, a, j]
                z_b += feature * weights[source, b, j]
                z_c += feature * weights[source, c, j]
                z_d += feature * weights[source, d, j]
            put(features, first + inputs + a, _activation(z_a))
            put(features, first + inputs + b, _activation(z_b))
            put(features, first + inputs + c, _activation(z_c))
            put(features, first + inputs + d, _activation(z_d))


@inlined
def _learned_rates(law: Law, work: Stepper, source: int, a: int) -> tuple[Lanes, Lanes, Lanes]:
    """Rate `a` and the two after it. Past the last rate, that one is repeated."""
    _, rates, count = law.output_weights.shape
    b, c = min(a + 1, rates - 1), min(a + 2, rates - 1)
    weights, own, first = law.output_weights, work.own_numbers, source * rates * count
    rate_a = rate_b = rate_c = splat(0.0)
    # The same sums either way, so a scenario's result does not depend on the branch.
    if len(own):
        for j in range(count):
            feature = get(work.features, source * count + j)
            rate_a += feature * get(own, first + a * count + j)
            rate_b += feature * get(own, first + b * count + j)
            rate_c += feature * get(own, first + c * count + j)
    else:
        for j in range(count):
            feature = get(work.features, source * count + j)
            rate_a += feature * weights[source, a, j]
            rate_b += feature * weights[source, b, j]
            rate_c += feature * weights[source, c, j]
    return rate_a, rate_b, rate_c


@inlined
def evaluate_sources(
    layout: Layout, fixed: Fixed, law: Law, net: Solver, work: Stepper, stage: int
) -> None:
    """At `work.trial`, for which the network has been solved. Fills the stage's slopes."""
    _measure(layout, fixed, law, net, work)
    _activate_units(law, work)
    sources, hidden = len(fixed.source_position), fixed.hidden_states
    slopes, first = work.slopes, stage * len(work.state)
    for source in range(sources):
        online, state = is_online(net, source), first + 2 * sources + source * hidden
        if len(law.kind):
            growth, turning, rate = physical_rates(fixed, law, net, work, source)
        else:
            growth, turning, rate = _learned_rates(law, work, source, 0)
        emf_rate = get(net.emf, source) * pair(growth * get(work.per_magnitude, source), turning)
        put(slopes, first + 2 * source, where(online, emf_rate, 0j))
        if hidden:
            put(slopes, state, where(online, rate, 0.0))
        for j in range(1, hidden, 3):
            rate_a, rate_b, rate_c = _learned_rates(law, work, source, VOLTAGE_RATES + j)
            put(slopes, state + j, where(online, rate_a, 0.0))
            put(slopes, state + min(j + 1, hidden - 1), where(online, rate_b, 0.0))
            put(slopes, state + min(j + 2, hidden - 1), where(online, rate_c, 0.0))
