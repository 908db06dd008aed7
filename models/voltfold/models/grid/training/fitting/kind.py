"""A kind of unit, and the coordinates in which its parameters are fitted."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.catalogue import CONTROLS, GENERATORS, models_in
from voltfold.grid_cases.devices.equations import Equations, equations_of
from voltfold.grid_cases.devices.model import OPTIONAL
from voltfold.grid_cases.devices.unit import (
    CORRECTION,
    GENERATOR,
    Unit,
    parameter_fields,
    qualified,
)
from voltfold.models.grid.surrogate.weights import unit_from
from voltfold.models.grid.training.playback.replay import Variants

ROLES = (
    GENERATOR,
    *("exciter", "governor", "stabiliser"),
    *("electrical_control", "plant_control"),
    CORRECTION,
)
USUAL_REACTANCE_PU = 0.22
Values = dict[str, Any]  # of coordinates by qualified name, or of one model's parameters by name


class Prior(NamedTuple):
    """A normal distribution of a coordinate, or of its logarithm, cut off at the bounds."""

    typical: float
    spread: float
    low: float = -math.inf
    high: float = math.inf
    is_logarithmic: bool = False
    shape: tuple[int, ...] = ()

    def standardised(self, value: Any) -> Any:
        """In standard deviations from the typical value."""
        offset = np.log(value / self.typical) if self.is_logarithmic else value - self.typical
        return offset / self.spread


def positive(typical: float, spread: float, low: float, high: float) -> Prior:
    return Prior(typical, spread, low, high, is_logarithmic=True)


class Site(NamedTuple):
    """What is known of a unit before any fit, per unit of its rating."""

    bus: str
    rating_pu: float
    size: float  # how large it really is. Coordinates are on this base.
    power: float  # the highest at which the grid or a run starts
    impedance: complex  # as the events show it; 0 if it holds its bus
    swings: tuple[float, ...] = (1, 1, 1, 1)  # how far p, q, |v| and the speed in rad/s move
    current: complex = 0.5  # the largest at such a start: active, and reactive into the grid
    others: tuple[Unit, ...] = ()  # stated units on its bus
    substeps: int = 1  # of the longest step of its playback
    # How far the lowest start's power and reactive current lie below those two.
    power_span: float = 0.0
    reactive_span: float = 0.0

    @property
    def base_pu(self) -> float:
        """How large its whole source really is."""
        return self.rating_pu * self.size + sum(u.rating_pu * size_of(u) for u in self.others)


def size_of(stated: Unit) -> float:
    """As a multiple of its rating. The equivalent of a whole region may be rated at 100 MVA."""
    impedance_pu = abs(stated.generator.impedance_pu)
    has_reactance = impedance_pu and not stated.generator.follows_grid
    return USUAL_REACTANCE_PU / impedance_pu if has_reactance else 1.0


@dataclass(frozen=True, eq=False)
class Part:
    """A model, or some more of its parameters."""

    role: str
    model: str  # its type
    words: str
    priors: Mapping[str, Prior]
    # From its role's coordinates, each (variant, *shape), to parameters of the same form.
    parameters: Callable[[SimpleNamespace, Site], Values]


@dataclass(frozen=True)
class Kind:
    """A vector of coordinates is in standard deviations of the priors."""

    parts: tuple[Part, ...]

    def plus(self, *parts: Part) -> "Kind":
        return Kind(tuple(sorted((*self.parts, *parts), key=lambda part: ROLES.index(part.role))))

    def without(self, *roles: str) -> "Kind":
        return Kind(tuple(part for part in self.parts if part.role not in roles))

    @property
    def roles(self) -> set[str]:
        return {part.role for part in self.parts}

    @property
    def words(self) -> str:
        return ", ".join(part.words for part in self.parts if part.words)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        return {
            qualified(p.role, name): prior for p in self.parts for name, prior in p.priors.items()
        }

    @cached_property
    def has_network(self) -> bool:
        return any(n.endswith("biases") and prior.shape[0] for n, prior in self.priors.items())

    @cached_property
    def places(self) -> dict[str, slice]:
        ends = np.cumsum([0, *(math.prod(prior.shape) for prior in self.priors.values())]).tolist()
        return dict(zip(self.priors, map(slice, ends, ends[1:]), strict=True))

    @cached_property
    def _columns(self) -> Reals:
        """The first five fields of each coordinate's prior."""
        rows = [prior[:5] for prior in self.priors.values() for _ in range(math.prod(prior.shape))]
        return np.array(rows, dtype=float).reshape(-1, 5).T

    @cached_property
    def bounds(self) -> tuple[Reals, Reals]:
        low, high = ({name: prior[k] for name, prior in self.priors.items()} for k in (2, 3))
        return self._standardised(low), self._standardised(high)

    def vector(self, values: Values, others: Reals | None = None) -> Reals:
        """What is not given is as in the vector `others`, or else typical."""
        return self._standardised(values, others).clip(*self.bounds)

    def _standardised(self, values: Values, others: Reals | None = None) -> Reals:
        vector = np.zeros(self._columns.shape[1]) if others is None else others.copy()
        for name in values.keys() & self.priors.keys():
            vector[self.places[name]] = np.ravel(self.priors[name].standardised(values[name]))
        return vector

    def values(self, vectors: Reals) -> Values:
        """Any leading axes are kept."""
        typical, spread, _, _, is_logarithmic = self._columns
        offset = vectors * spread
        flat = np.where(is_logarithmic, typical * np.exp(offset * is_logarithmic), typical + offset)
        return {
            name: flat[..., place].reshape((*flat.shape[:-1], *prior.shape))
            if prior.shape
            else flat[..., place.start]
            for (name, prior), place in zip(self.priors.items(), self.places.values(), strict=True)
        }

    def _parameters(self, vectors: Reals, site: Site) -> dict[tuple[str, ...], Any]:
        """By (role, type, name), on the source's rating. Each is (variant, *shape) or a number."""
        by_role = {part.role: SimpleNamespace() for part in self.parts}
        for name, value in self.values(vectors).items():
            role, _, own = name.rpartition(".")
            setattr(by_role[role], own, value)
        return {
            (part.role, part.model, name): value
            for part in self.parts
            for name, value in part.parameters(by_role[part.role], site).items()
        }

    def named_parameters(self, vectors: Reals, site: Site) -> dict[str, Reals]:
        """Those that mean something to an engineer, each (variant,)."""
        parameters = self._parameters(vectors, site).items()
        named = {qualified(role, name): v for (role, _, name), v in parameters if np.ndim(v) == 1}
        if self.parts[0].model == "neural_droop":  # whose droop is folded into its weights
            loops = {n: v for n, v in self.values(vectors).items() if n.startswith(("k_", "tau_"))}
            return loops | named
        return named

    def unit(self, vector: Reals, site: Site) -> Unit:
        own = {}
        for key, value in self._parameters(vector[None], site).items():
            own[key] = _allowed(value[0] if np.ndim(value) else value, *_limits(*key[1:])).tolist()
        return unit_from(site.bus, site.rating_pu, own)

    def variants(self, vectors: Reals, site: Site) -> Variants:
        typical, equations, limits = _equations(self, site.impedance == 0)
        table = typical.parameters[:, None].repeat(len(vectors), axis=1)
        for (role, _, name), value in self._parameters(vectors, site).items():
            rows = value.reshape(len(vectors), value[0].size).T if np.ndim(value) > 1 else value
            table[equations.parameters[qualified(role, name)]] = rows
        table, places = _allowed(table, *limits[..., None]), equations.parameters
        if typical.generator.follows_grid:
            return Variants(equations, table, np.full(len(vectors), typical.generator.impedance_pu))
        reactance = table[places.get("x_subtransient_pu") or places["x_pu"]][0]
        resistance = table[places["r_pu"]][0] if "r_pu" in places else 0
        return Variants(equations, table, resistance + 1j * reactance)


def _allowed(value: Any, low: Any, high: Any, is_optional: Any) -> Reals:
    """An optional parameter is never exactly 0, at which its part would leave the equations."""
    value = np.clip(value, low, high)
    return np.asarray(value + 1e-12 * (value == 0) * is_optional)


@lru_cache(maxsize=1024)
def _equations(kind: Kind, holds_bus: bool) -> tuple[Unit, Equations, Reals]:
    """Of a typical unit. Also the `_limits` of each of its parameters, (3, parameter)."""
    site = Site("", 1.0, 1.0, 0.5, 0j if holds_bus else 0.2j)
    structure = (typical := kind.unit(kind.vector({}), site)).structure
    limits = [
        _limits(model.model_fields["type"].default, name)
        for _, model, shapes in structure.parts
        for name, shape in shapes
        for _ in range(math.prod(shape))
    ]
    return typical, equations_of(structure), np.array(limits, dtype=float).T


@cache
def _limits(model: str, name: str) -> tuple[float, float, bool]:
    marks = parameter_fields(models_in(*GENERATORS, *CONTROLS, "learned")[model])[name]
    low = next((mark.ge for mark in marks if hasattr(mark, "ge")), -math.inf)
    high = next((mark.le for mark in marks if hasattr(mark, "le")), math.inf)
    return low, high, OPTIONAL in marks


def same(*names: str) -> Callable[[SimpleNamespace, Site], Values]:
    """For coordinates that are parameters as they stand."""
    return lambda coordinates, _: {name: getattr(coordinates, name) for name in names}
