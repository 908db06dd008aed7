"""Solves a batch of sparse network equations, all on one pattern.

A load's current depends on conj(v) too, so an entry is a real 2 x 2 block. Blocks are stored as
(slot, row, column, batch). Only the core is pivoted; the callers' residual checks catch a bad pivot
in a round. No operation mixes members, so a singular one spoils no other.
"""

import torch
from torch import Tensor

from voltfold.models.grid.simulation.reference.rounds import Plan, Round, Updates
from voltfold.models.projection import solve_each


class SparseSolver:
    def __init__(self, plan: Plan, matrix: Tensor) -> None:
        """`matrix` is (batch, entry) complex, on the plan's pattern."""
        self._plan = plan
        entries = matrix.index_select(1, plan.entries)
        self._matrix = entries.real.new_zeros(plan.core.slots.stop, 2, 2, len(matrix))
        self._matrix.index_copy_(0, plan.entry_slots, _blocks(entries, 1j * entries))

    def cancelling(self, residual: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """The x with residual + matrix x + a x + b conj(x) = 0. All are (batch, solved bus)."""
        plan, blocks = self._plan, self._matrix.clone()
        own = _blocks(
            torch.cat([a + b, residual], dim=1),
            torch.cat([1j * (a - b), torch.zeros_like(residual)], dim=1),
        )
        blocks.index_copy_(0, plan.bus_slots, blocks.index_select(0, plan.bus_slots).add_(own))
        for part in plan.rounds:
            _eliminate(blocks, part)
        x = blocks.new_zeros(len(plan.positions) + 1, 2, len(residual))
        x[-1, 0].fill_(1)  # what the right-hand sides, as a column, are multiplied by
        x[-1 - plan.core_buses : -1] = _solve_core(blocks, plan)
        for part in reversed(plan.rounds):
            known = x.index_select(0, part.column_of_upper).unsqueeze(2)
            x[part.buses] = part.row_sums.of(_product(blocks[part.upper], known).squeeze(2))
        return torch.complex(*x.index_select(0, plan.positions).unbind(1)).T


def _blocks(of_one: Tensor, of_i: Tensor) -> Tensor:
    """The maps that take 1 and i to these, which are (batch, slot) complex."""
    return torch.view_as_real(torch.stack([of_one, of_i])).permute(2, 3, 0, 1)


def _product(left: Tensor, right: Tensor) -> Tensor:
    first, second = left.unsqueeze(3).unbind(2)
    top, bottom = right.unsqueeze(1).unbind(2)
    return (first * top).addcmul_(second, bottom)


def _update(blocks: Tensor, updates: Updates) -> None:
    if len(updates.lower):
        lower, upper = blocks.index_select(0, updates.lower), blocks.index_select(0, updates.upper)
        blocks[updates.slots].add_(updates.sums.of(_product(lower, upper)))


def _eliminate(blocks: Tensor, part: Round) -> None:
    """Leaves each pivot's row so that its x is the sum of its entries times their columns' x."""
    _update(blocks, part.updates)
    a, b, c, d = blocks[part.pivots].flatten(1, 2).unbind(1)
    minus_inverse = torch.stack([d, -b, -c, a], dim=1).div_((b * c - a * d)[:, None])
    scales = minus_inverse.index_select(0, part.pivot_of_upper).unflatten(1, (2, 2))
    upper = blocks[part.upper]
    upper.copy_(_product(scales, upper))


def _solve_core(blocks: Tensor, plan: Plan) -> Tensor:
    """(core bus, 2, batch)."""
    _update(blocks, plan.core)
    buses, batch = plan.core_buses, blocks.shape[-1]
    core = blocks[plan.core.slots].view(buses, buses + 1, 2, 2, batch)
    # In two copies, since torch transposes a plain matrix faster than five axes.
    by_member = core.permute(1, 3, 0, 2, 4).flatten(0, 3).T.contiguous()
    columns = by_member.view(batch, 2 * buses + 2, 2 * buses)
    return -solve_each(columns[:, :-2].mT, columns[:, -2]).T.view(buses, 2, batch)
