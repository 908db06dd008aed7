"""How loads follow the voltage in a transient, from the operating point."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import fsum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals, from_parts
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.text import quotable

SUM_TOLERANCE = 1e-5  # lets thirds with five or six decimals through
LONGEST_TEXT = 2000
EXAMPLE = '{"p": {"current": 1}, "q": {"impedance": 1}}'
WHAT_IS_TAKEN = f"must be impedance, current, power, or shares as JSON, such as {EXAMPLE}"

GivenLoadModel = str | Mapping[str, Mapping[str, float]]


class Shares(NamedTuple):
    """Of the consumption at the operating point, in the order of `Loads`. They add up to 1."""

    power: float = 0.0
    current: float = 0.0
    impedance: float = 0.0

    def __str__(self) -> str:
        used = {kind: share for kind, share in self._asdict().items() if share}
        if len(used) == 1:
            return f"constant {next(iter(used))}"
        return " + ".join(f"{100 * share:.4g}% constant {kind}" for kind, share in used.items())


@dataclass(frozen=True)
class LoadModel:
    """A part that is None stays as the loads have it."""

    p: Shares | None
    q: Shares | None

    def __str__(self) -> str:
        if self.p == self.q:
            return f"P and Q as {self.p}"
        return f"P as {self.p or 'in the file'}, and Q as {self.q or 'in the file'}"

    def applied(self, loads: Loads, vm_pu: Reals) -> Loads:
        """Loads that draw at `vm_pu` what `loads` draw there, the break aside."""
        own = np.array([loads.power_pu, loads.current_pu, loads.impedance_pu])
        scale = vm_pu ** np.arange(3)[:, None]
        drawn = (own * scale).sum(axis=0)
        p = own.real if self.p is None else np.outer(self.p, drawn.real) / scale
        q = own.imag if self.q is None else np.outer(self.q, drawn.imag) / scale
        power, current, impedance = map(from_parts, p, q)
        return Loads(power, current, impedance, loads.break_pu)


def read_load_model(given: GivenLoadModel) -> LoadModel:
    """From a word, or from shares as a mapping or as JSON."""
    content = _from_text(given) if isinstance(given, str) else given
    if not isinstance(content, Mapping) or not content:
        raise _refusal(f"{WHAT_IS_TAKEN}; got {_shown(given)}.")
    for part in content:
        if part not in ("p", "q"):
            raise _refusal(f"{_shown(part)} is not a known field; give p, q or both: {EXAMPLE}.")
    p, q = (_shares(part, content[part]) if part in content else None for part in "pq")
    return LoadModel(p, q)


def _from_text(text: str) -> object:
    text = text.strip()
    if text in Shares._fields:
        return {"p": {text: 1}, "q": {text: 1}}
    if not text.startswith("{") or len(text) > LONGEST_TEXT:
        return None
    try:
        return json.loads(text, object_pairs_hook=_each_key_once)
    except (json.JSONDecodeError, RecursionError) as error:
        raise _refusal(f"is not valid JSON ({error}); write shares as in {EXAMPLE}.") from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    for key in keys:
        if keys.count(key) > 1:
            raise _refusal(f"has the key {_shown(key)} twice in one object; give it once.")
    return dict(pairs)


def _shares(part: str, given: object) -> Shares:
    if not isinstance(given, Mapping):
        raise _refusal(f"{part} must hold shares, as in {EXAMPLE}; got {_shown(given)}.")
    for kind, share in given.items():
        if kind not in Shares._fields:
            raise _refusal(
                f"{_shown(kind)} is not a known field of {part}; use impedance, current or power."
            )
        if isinstance(share, bool) or not isinstance(share, Real) or share < 0 or not share <= 1:
            raise _refusal(f"{part}.{kind} must be a number from 0 to 1; got {_shown(share)}.")
    total = fsum(given.values())
    if round(abs(total - 1), 12) > SUM_TOLERANCE:
        raise _refusal(f"the shares of {part} must add up to 1, but add up to {total:.9g}.")
    # What rounding left over would move the operating point.
    return Shares(**{kind: float(share) / total for kind, share in given.items()})


def _shown(value: object) -> str:
    return repr(value)[:80]


def _refusal(problem: str) -> InputError:
    return InputError("load_model", quotable(problem))
