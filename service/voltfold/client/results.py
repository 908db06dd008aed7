"""What rollouts and estimates return. A result that cannot be relied on says so as it is made."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from voltfold.client.errors import refusal, warn
from voltfold.client.npz import Arrays
from voltfold.client.scenarios import Complexes

Reals = NDArray[np.float64]
Texts = NDArray[np.str_]
Status = Literal["ok", "islanded", "no_solution", "diverged"]
Trust = Literal["inside", "outside"]


@dataclass(frozen=True, eq=False, repr=False)
class _Curves:
    origin: str
    """The model version that answered, or the grid that was simulated."""
    engine: str
    """The one that ran: `compiled`, `cuda` or `torch`. Empty if the server does not say."""
    time_s: Reals
    voltages: Complexes
    """Per unit, with time and bus as the last axes. NaN after a stop."""
    bus_ids: list[str]
    source_buses: list[str]
    """The columns of the sources' `outputs`, if there are any; like the next two."""
    unit_ids: list[str]
    branch_ids: list[str]
    outputs: Arrays
    """The reply's other arrays, such as `max_residual_pu` and `source_frequency_hz`."""

    @property
    def vm_pu(self) -> Reals:
        return np.abs(self.voltages)

    @property
    def va_degree(self) -> Reals:
        return np.asarray(np.angle(self.voltages, deg=True))

    def at(self, bus: str | int) -> Complexes:
        """The voltages of one bus, by its id."""
        if str(bus) not in self.bus_ids:
            raise refusal("bus", f"{bus!r} is not in bus_ids; name it in the request's buses.")
        return self.voltages[..., self.bus_ids.index(str(bus))]


@dataclass(frozen=True, eq=False, repr=False)
class Rollout(_Curves):
    """One scenario's. Its voltages are time by bus."""

    status: Status
    detail: str
    """Why it stopped."""
    stopped_at_s: float
    """NaN if it did not."""
    trust: Trust
    reasons: str
    """Why it is `outside` of what the model was validated on."""
    error_estimate: float
    """An estimated bound on the RMS error, as a share of that of "nothing changes". NaN where the
    model has none, and for a simulation."""

    @property
    def reliable(self) -> bool:
        """It ran to the end and is `inside`. This does not say that the grid is secure."""
        return self.status == "ok" and self.trust == "inside"

    def __repr__(self) -> str:
        state = _state(self.status, self.stopped_at_s, self.detail, self.trust, self.reasons)
        return f"<Rollout of {self.origin}, voltages {self.voltages.shape}: {state}>"


@dataclass(frozen=True, eq=False, repr=False)
class _Outcomes:
    """Each has one entry for each scenario, as in `Rollout`."""

    status: Texts
    detail: Texts
    stopped_at_s: Reals
    trust: Texts
    reasons: Texts

    @property
    def reliable(self) -> NDArray[np.bool_]:
        """Which ran to the end and are `inside`. This does not say that the grid is secure."""
        return np.asarray((self.status == "ok") & (self.trust == "inside"))

    def __len__(self) -> int:
        return len(self.status)

    def _outcome(self, index: int) -> dict[str, Any]:
        return {name: getattr(self, name)[index].item() for name in _Outcomes.__annotations__}

    def _summary(self) -> str:
        doubtful = np.flatnonzero(~self.reliable)
        if not len(doubtful):
            return "all ok and inside"
        first, stopped = _state(**self._outcome(doubtful[0])), np.sum(self.status != "ok")
        if len(self) == 1:
            return first
        return (
            f"{len(doubtful)} of {len(self)} are not `reliable` ({stopped} stopped,"
            f" {len(doubtful) - stopped} outside). Scenario {doubtful[0]}: {first}"
        )

    def _announced(self, origin: str) -> Self:
        if not self.reliable.all():
            warn(f"{origin}: {self._summary()}")
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Rollouts(_Curves, _Outcomes):
    """Its voltages are scenario by time by bus. An index gives one `Rollout`, with no copy."""

    error_estimate: Reals

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        origin = str(arrays.pop("model" if "model" in arrays else "grid"))
        return cls(
            origin=origin,
            engine=str(arrays.pop("engine")[0]) if "engine" in arrays else "",
            time_s=arrays.pop("time_s"),
            voltages=arrays.pop("voltages"),
            bus_ids=_popped_ids(arrays, "bus_ids"),
            source_buses=_popped_ids(arrays, "source_buses"),
            unit_ids=_popped_ids(arrays, "unit_ids"),
            branch_ids=_popped_ids(arrays, "branch_ids"),
            error_estimate=arrays.pop("error_estimate"),
            **_popped_outcomes(arrays),
            outputs=arrays,
        )._announced(origin)

    def __getitem__(self, index: int) -> Rollout:
        if not isinstance(index, int | np.integer):
            raise TypeError("Rollouts take one index; slice or mask `voltages` instead.")
        return Rollout(
            self.origin,
            self.engine,
            self.time_s,
            self.voltages[index],
            self.bus_ids,
            self.source_buses,
            self.unit_ids,
            self.branch_ids,
            {name: array[index] for name, array in self.outputs.items()},
            **self._outcome(index),
            error_estimate=float(self.error_estimate[index]),
        )

    def __iter__(self) -> Iterator[Rollout]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<Rollouts of {self.origin}, voltages {self.voltages.shape}: {self._summary()}>"


@dataclass(frozen=True, eq=False, repr=False)
class SystemRollouts(_Outcomes):
    """Of a plugin system."""

    origin: str
    time_s: Reals
    states: Reals
    """Scenario by time by state. NaN after a stop."""
    outputs: Arrays

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        origin = str(arrays.pop("model"))
        del arrays["system"]
        return cls(
            origin=origin,
            time_s=arrays.pop("time_s"),
            states=arrays.pop("states"),
            **_popped_outcomes(arrays),
            outputs=arrays,
        )._announced(origin)

    def __repr__(self) -> str:
        return f"<Rollouts of {self.origin}, states {self.states.shape}: {self._summary()}>"


@dataclass(frozen=True)
class Estimate:
    origin: str
    parameters: dict[str, Any]
    """By source bus, or for a plugin system by name. A scenario takes them as they are."""
    trust: Trust
    reasons: str
    outputs: dict[str, Any]
    """The reply's other fields, such as `uncertainty` and `too_quiet`."""

    @classmethod
    def of(cls, reply: dict[str, Any]) -> Self:
        origin, trust = reply.pop("model"), reply.pop("trust")
        reasons = " ".join(trust["reasons"])
        if trust["level"] != "inside":
            warn(f"{origin}: {_OUTSIDE} {reasons}")
        return cls(origin, reply.pop("parameters"), trust["level"], reasons, reply)


_OUTSIDE = "outside of what the model was validated on."


def _state(status: str, stopped_at_s: float, detail: str, trust: str, reasons: str) -> str:
    if status != "ok":
        return f"stopped at {stopped_at_s:g} s, {status}. {detail}"
    return "ok and inside" if trust == "inside" else f"{_OUTSIDE} {reasons}"


def _popped_outcomes(arrays: Arrays) -> dict[str, Any]:
    arrays["reasons"] = arrays.pop("trust_reasons")
    return {name: arrays.pop(name) for name in _Outcomes.__annotations__}


def _popped_ids(arrays: Arrays, name: str) -> list[str]:
    return list(arrays.pop(name).tolist()) if name in arrays else []
