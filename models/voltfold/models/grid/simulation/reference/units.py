"""Evaluates a unit set's programs in torch."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from voltfold.grid_cases.devices.equations import OUTPUTS
from voltfold.grid_cases.devices.program import ARITHMETIC, Operations, Program
from voltfold.grid_cases.devices.unit_set import Group, UnitSet

TORCH: Operations = {
    **ARITHMETIC,
    "minimum": lambda a, b: torch.where(b < a, b, a),
    "maximum": lambda a, b: torch.where(b > a, b, a),
    "where": lambda sign, a, b: torch.where(sign > 0, a, b),
    "inverse_sqrt": torch.rsqrt,
    "tanh": torch.tanh,
    "round": torch.round,
    "arctan2": torch.atan2,
}


def evaluated(
    program: Program, literal: Callable[[float], Tensor], like: Tensor, *inputs: Sequence[Tensor]
) -> Tensor:
    """(result, *like.shape)."""
    results = program.evaluate(*inputs, operations={**TORCH, "literal": literal})
    return torch.stack(torch.broadcast_tensors(like, *results))[1:]


def literals_on(device: torch.device) -> Callable[[float], Tensor]:
    """Not shared between runs: autograd refuses a tensor that was made in inference mode."""
    return cache(partial(torch.tensor, dtype=torch.float64, device=device))


class TorchUnits:
    """Of one batch. States are (batch, state), and terminals (row, batch, unit)."""

    def __init__(self, units: UnitSet, constants: Tensor) -> None:
        self._units, self._literal = units, literals_on(constants.device)
        self._constants = [constants.T[group.constants].unbind() for group in units.groups]

    def emf(self, states: Tensor) -> Tensor:
        """(batch, unit)."""
        parts = states.new_zeros(2, len(self._units.units), len(states))
        for k, group in enumerate(self._units.groups):
            parts[:, group.members] = self._run(group.equations.emf, k, group, states, None)
        return torch.complex(*parts).T

    def rates_and_signals(self, states: Tensor, terminals: Tensor) -> tuple[Tensor, Tensor]:
        rates = states.new_zeros(states.T.shape)
        signals = states.new_zeros(self._units.signal_count, len(states))
        for k, group in enumerate(self._units.groups):
            results = self._run(group.equations.rates, k, group, states, terminals)
            rates[group.states] = results[: len(group.states)]
            signals[group.signals] = results[len(group.states) :]
        return rates.T, signals.T

    def aligning(self, states: Tensor, terminals: Tensor) -> Tensor:
        """What the states change by in one pass."""
        changes = states.new_zeros(states.T.shape)
        for k, group in enumerate(self._units.groups):
            if (program := group.equations.aligning).results:
                changes[group.states] = self._run(program, k, group, states, terminals)
        return changes.T

    def outputs(self, states: Tensor, terminals: Tensor) -> Tensor:
        """(batch, unit, output)."""
        outputs = states.new_zeros(OUTPUTS, len(self._units.units), len(states))
        for k, group in enumerate(self._units.groups):
            outputs[:, group.members] = self._run(
                group.equations.outputs, k, group, states, terminals
            )
        return outputs.permute(2, 1, 0)

    def _run(
        self, program: Program, k: int, group: Group, states: Tensor, terminals: Tensor | None
    ) -> Tensor:
        """(result, member, batch) of group k."""
        own = states.T[group.states].unbind()
        rows = () if terminals is None else terminals.mT[:, group.members].unbind()
        return evaluated(program, self._literal, own[0], self._constants[k], own, rows)
