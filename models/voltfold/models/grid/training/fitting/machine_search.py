"""Finds a machine's kind by stepwise selection: a part stays if the held-out runs support it."""

from collections.abc import Iterable
from itertools import product

import numpy as np

from voltfold.grid_cases.devices.learned.correction import SIGNALS
from voltfold.models.grid.training.fitting import following_parts
from voltfold.models.grid.training.fitting import machine_parts as parts
from voltfold.models.grid.training.fitting.kind import Kind, Part, Values
from voltfold.models.grid.training.fitting.least_squares import Fit
from voltfold.models.grid.training.fitting.search import FROM_NEARBY_S, FROM_SCRATCH_S, Search

_RATES = "governor.opening_pu_per_s", "governor.closing_pu_per_s"
_RATES_PER_S = 5, 0.2, 0.1, 0.06, 0.035, 0.02, 0.012, 0.007, 0.003
# The values that are tried for each limit, the widest first.
LIMITS = {
    "exciter.output_max_pu": (100, 10, 7, 5, 4, 3, 2.2, 1.5, 1, 0.7),
    "exciter.output_min_pu": (-30, -8, -4, -2, -1, -0.5, 0),
    "exciter.error_limit_pu": (2, 0.35, 0.2, 0.1),
    "exciter.bus_fed_share": (0, 1),
    "governor.headroom_pu": (1, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0),
    "governor.footroom_pu": (1, 0.5, 0.25, 0.1, 0.05, 0.02, 0.005, 0),
    **dict.fromkeys(_RATES, _RATES_PER_S),
    "stabiliser.limit_pu": (0.3, 0.1, 0.05, 0.035, 0.02),
}
WIDE_OPEN = {name: values[0] for name, values in LIMITS.items()}
TRIED_LIMITS: list[Values] = [
    *({name: value} for name, values in LIMITS.items() for value in values),
    *following_parts.TRIED,
    # These mostly come in pairs.
    *(dict.fromkeys(_RATES, rate) for rate in _RATES_PER_S),
    *({"exciter.output_max_pu": v, "exciter.output_min_pu": -v} for v in (7, 5, 3, 1.5, 1, 0.7)),
]
EXCITERS = parts.DC_EXCITER, parts.STATIC_EXCITER
STABILISERS = parts.SPEED_STABILISER, parts.POWER_STABILISER
RESTARTS = [
    (parts.STATIC_EXCITER, parts.REGULATOR_EXTRAS["static_exciter"]),
    (parts.GOVERNOR, parts.GOVERNOR_LAGS),
    (parts.DC_EXCITER,),
]
# Where fits of a part start, beside its typical values.
STARTS: dict[Part, list[Values]] = {
    **following_parts.STARTS,
    parts.DC_EXCITER: [
        {"exciter_constant": 1, "avr_gain": 30},
        {"exciter_constant": 0, "output_max_pu": 1.2, "output_min_pu": -1.2, "bus_fed_share": 1},
    ],
    parts.STATIC_EXCITER: [
        {"output_max_pu": 30, "output_min_pu": -20},
        {"avr_gain": 15, "amplifier_s": 0.3},
    ],
    parts.SATURATION: [{"saturation_gain": 1}, {"saturation_gain": 30}],
    parts.SPEED_STABILISER: [{"speed_gain": 1}, {"speed_gain": 10, "limit_pu": 0.05}],
    parts.POWER_STABILISER: [{"power_gain": -0.01}, {"power_gain": -0.5, "lead_1_share": 0}],
}


def is_detailed(fit: Fit) -> bool:
    return parts.ROUND_ROTOR in fit.kind.parts


def is_machine(fit: Fit) -> bool:
    return fit.kind.parts[0] in (parts.CLASSICAL, parts.ROUND_ROTOR)


def relative_size(search: Search) -> float:
    """By how much its base must grow to give it a usual inertia and transient reactance."""
    fitted = search.begun(Kind((parts.CLASSICAL,)), {}, FROM_SCRATCH_S).values
    usual = {name: prior.typical for name, prior in parts.CLASSICAL.priors.items()}
    return float(np.sqrt(fitted["inertia_s"] / usual["inertia_s"] * usual["x_pu"] / fitted["x_pu"]))


def try_classical(search: Search) -> Fit:
    search.offer(classical := _classical(search))
    return classical


def _classical(search: Search) -> Fit:
    start = {"x_pu": abs(search.site.impedance) * search.site.size or 0.3}
    return search.fitted(Kind((parts.CLASSICAL,)), [start], FROM_SCRATCH_S)


def try_governor(search: Search, classical: Fit) -> None:
    kind = classical.kind.plus(parts.GOVERNOR)
    search.offer(with_limits(search, search.fitted(kind, [classical.values], FROM_NEARBY_S)))


def try_detailed(search: Search, classical: Fit) -> None:
    """With all parts at once, as a fit that lacks one bends the others to make up for it."""
    fits = []
    for exciter, stabiliser in product(EXCITERS, STABILISERS):
        kind = Kind((parts.ROUND_ROTOR,)).plus(
            parts.SATURATION, exciter, parts.GOVERNOR, parts.GOVERNOR_LAGS, stabiliser
        )
        starts = [{"inertia_s": classical.values["inertia_s"]}] * 2
        for part in (parts.SATURATION, exciter, stabiliser):
            starts = [starts_of(start, part)[k] for k, start in enumerate(starts)]
        fits += [search.begun(kind, start, FROM_SCRATCH_S) for start in starts]
    fits.sort(key=lambda fit: np.log(fit.squares + np.median(fit.squares)).mean())
    for fit in fits[:2]:
        search.offer(with_limits(search, search.fitted(fit.kind, [fit.values])))


def improve(search: Search) -> bool:
    """Tries each change of one part. Whether that helped much."""
    before = search.error() * search.worst_error()
    for step in (
        _try_without_limits,
        _try_saturation,
        _try_stabilisers,
        _try_exciters,
        _try_extras,
    ):
        for fit in step(search, search.best):
            search.offer(fit)
    search.offer(with_limits(search, search.best))
    return search.error() * search.worst_error() < 0.5 * before


def borrow(search: Search, donor: Fit) -> bool:
    """The units of a grid often have the same make of controls."""
    own = search.best.values
    kept = {name: own[name] for name in ("inertia_s", "x_share") if name in own}
    machine = {
        name: value for name, value in own.items() if "." not in name and is_detailed(search.best)
    }
    controls = {name: value for name, value in donor.values.items() if name not in LIMITS}
    starts = [donor.values | kept, controls | machine]
    return search.offer(with_limits(search, search.fitted(donor.kind, starts, FROM_NEARBY_S)))


def restart(search: Search, attempt: int, rng: np.random.Generator) -> bool:
    """One control starts afresh from a draw of its prior, to get out of a local minimum."""
    fresh = RESTARTS[attempt % len(RESTARTS)]
    role = fresh[0].role
    kind = search.best.kind.without(role).plus(*fresh)
    others = {n: v for n, v in search.best.values.items() if not n.startswith(f"{role}.")}
    draws = [kind.values(0.7 * rng.standard_normal(len(kind.bounds[0]))) for _ in range(3)]
    starts = [{n: v for n, v in draw.items() if n not in LIMITS} | others for draw in draws]
    return search.offer(with_limits(search, search.fitted(kind, starts, FROM_NEARBY_S)))


def prune(search: Search) -> None:
    """Drops each part that the rest can do without. A static exciter is the simpler one."""
    if parts.DC_EXCITER in search.best.kind.parts:
        search.offer(_with_exciter(search, search.best, parts.STATIC_EXCITER))
    for part in reversed(search.best.kind.parts[1:]):
        kind = search.best.kind
        if part not in kind.parts:
            continue
        is_model = part.words and part.role
        roles = (part.role, "stabiliser") if part.role == "exciter" else (part.role,)
        smaller = (
            kind.without(*roles) if is_model else Kind(tuple(p for p in kind.parts if p != part))
        )
        search.offer(search.fitted(smaller, [search.best.values], iterations=12))


def settle_limits(search: Search) -> None:
    fit = search.fitted(search.best.kind, [search.best.values], least_gain=0.01)
    search.adopt(with_limits(search, fit))


def starts_of(values: Values, part: Part) -> list[Values]:
    """The part starts afresh."""
    prefix = f"{part.role}." * bool(part.role)
    others = {name: v for name, v in values.items() if name.removeprefix(prefix) not in part.priors}
    return [
        others | {prefix + name: v for name, v in start.items()} for start in STARTS.get(part, [{}])
    ]


def with_limits(search: Search, fit: Fit) -> Fit:
    for _ in range(6):
        if (start := search.scanned(fit, TRIED_LIMITS)) is None:
            break
        if not search.is_better(limited := search.fitted(fit.kind, [start], iterations=12), fit):
            break
        fit = limited
    return fit


def _try_without_limits(search: Search, fit: Fit) -> Iterable[Fit]:
    """A fit with a wrong limit has bent its gains and lags, so no scan finds the right one."""
    linear = search.on_quiet_runs(fit.kind, fit.values | WIDE_OPEN)
    for _ in range(3):
        begun = Fit(fit.kind, fit.kind.vector(linear), fit.squares)
        linear = search.scanned(begun, TRIED_LIMITS) or linear
    yield with_limits(search, search.fitted(fit.kind, [linear]))


def _try_saturation(search: Search, fit: Fit) -> Iterable[Fit]:
    if parts.SATURATION not in fit.kind.parts:
        kind = fit.kind.plus(parts.SATURATION)
        yield search.fitted(kind, starts_of(fit.values, parts.SATURATION), FROM_NEARBY_S)


def _try_stabilisers(search: Search, fit: Fit) -> Iterable[Fit]:
    values = {name: v for name, v in fit.values.items() if not name.startswith("stabiliser.")}
    for part in STABILISERS:
        kind = fit.kind.without("stabiliser").plus(part)
        yield search.fitted(kind, starts_of(values, part), FROM_NEARBY_S)


def _try_exciters(search: Search, fit: Fit) -> Iterable[Fit]:
    return (_with_exciter(search, fit, part) for part in EXCITERS)


def _with_exciter(search: Search, fit: Fit, part: Part) -> Fit:
    """Afresh, and from the regulator that it has."""
    kind = fit.kind.without("exciter").plus(part)
    values = {name: v for name, v in fit.values.items() if not name.startswith("exciter.")}
    starts = starts_of(values, part) + [fit.values] * (part not in fit.kind.parts)
    return with_limits(search, search.fitted(kind, starts, FROM_NEARBY_S))


def _try_extras(search: Search, fit: Fit) -> Iterable[Fit]:
    [exciter] = {part.model for part in fit.kind.parts if part.role == "exciter"}
    starts = {
        parts.REGULATOR_EXTRAS[exciter]: [{"exciter.lead_share": 1}],
        parts.GOVERNOR_LAGS: [{"governor.valve_s": 0.5 * fit.values["governor.valve_s"]}],
    }
    for part, changes in starts.items():
        if part not in search.best.kind.parts:
            kind, values = search.best.kind.plus(part), search.best.values
            yield search.fitted(kind, [values | each for each in changes])


def try_corrected_classical(search: Search, rng: np.random.Generator) -> None:
    """Rotor circuits can mimic part of a plant's own swing, and so keep a correction from it."""
    try_correction(search, _classical(search), rng)


def try_correction(search: Search, expert: Fit, rng: np.random.Generator) -> None:
    """The expert is held at first, so that the correction takes up only what that leaves."""
    kind = expert.kind.plus(parts.LEARNED_CORRECTION)
    weights = {
        f"correction.{name}": 0.5 * rng.standard_normal(prior.shape)
        for name, prior in parts.LEARNED_CORRECTION.priors.items()
        if name in ("filter_weights", "hidden_weights", "biases")
    }
    # Two filters start as an oscillator near 1.3 Hz, as the units of a plant swing apart.
    weights["correction.filter_weights"][:, SIGNALS:] = [[0, 4, 0], [-4, 0, 0], [0, 0, 0]]
    weights["correction.filter_lags_s"] = np.array([0.5, 0.5, 1.0])
    start = kind.vector(expert.values | weights)
    first = search.problem(kind).only("correction").fit(start, 8)
    search.offer(search.fitted(kind, [first.values], iterations=25))
