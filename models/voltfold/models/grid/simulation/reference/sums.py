"""Sums over groups of rows, with the same rounding every time.

On a GPU `index_add` adds in whatever order its threads arrive. `embedding_bag` gives each sum to
one thread, which adds its terms in order.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Indices


class Sums(NamedTuple):
    terms: Tensor  # rows, by group
    starts: Tensor  # (group,) into `terms`

    @classmethod
    def by(cls, group_of_row: Indices, groups: int, device: torch.device) -> Self:
        terms = np.argsort(group_of_row, kind="stable")
        starts = np.searchsorted(group_of_row[terms], np.arange(groups))
        return cls(torch.tensor(terms, device=device), torch.tensor(starts, device=device))

    def of(self, rows: Tensor) -> Tensor:
        """Real (row, ...) to (group, ...). An empty group comes to zero."""
        sums = torch.nn.functional.embedding_bag(
            self.terms, rows.flatten(1), self.starts, mode="sum"
        )
        return sums.view(len(self.starts), *rows.shape[1:])
