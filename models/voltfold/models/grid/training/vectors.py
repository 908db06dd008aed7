"""Weights as the flat vectors that a Gauss-Newton step works on."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.arrays import Reals
from voltfold.models.grid.surrogate.local_weights import (
    HOLDS_BUS,
    Weights,
    fold_source,
    own_and_shared,
    source_slopes,
)

IMPEDANCE_PARAMETERS = 2


class Vectors:
    """One row per source, `own`, and one `shared` vector.

    A source's *folded* parameters go in the order: r, x, hidden weights, output weights.
    """

    def __init__(self, like: Weights) -> None:
        self._like = like
        self._own_names, self._shared_names = own_and_shared(like)
        self._rates, signals = like["linear"].shape[1:]
        self._hidden_shape = like["bias"].shape[-1], signals + 1

    def of(self, weights: Weights) -> tuple[Tensor, Tensor]:
        own = torch.cat([weights[name].flatten(1) for name in self._own_names], dim=1)
        shared = [weights[name].flatten() for name in self._shared_names]
        return own, torch.cat([own.new_zeros(0), *shared])

    def weights(self, own: Tensor, shared: Tensor) -> Weights:
        return self._like | self._named(own, shared)

    def folded(self, own: Tensor, shared: Tensor) -> Reals:
        """(source, folded parameter)."""
        return np.asarray(torch.vmap(self._fold, (0, None, 0))(own, shared, self._like[HOLDS_BUS]))

    def unpacked(self, folded: Reals) -> tuple[Reals, Reals, Reals]:
        """The impedance (r, x), hidden weights and output weights, of one source or of all."""
        edges = np.cumsum([IMPEDANCE_PARAMETERS, np.prod(self._hidden_shape)])
        impedance, hidden, output = (part.copy() for part in np.split(folded, edges, axis=-1))
        lead = folded.shape[:-1]
        return (
            impedance,
            hidden.reshape(*lead, *self._hidden_shape),
            output.reshape(*lead, self._rates, -1),
        )

    def folding_slopes(self, own: Tensor, shared: Tensor) -> Reals:
        """(source, folded parameter, own then shared)."""
        return self._derivative(self._fold, own, shared)

    def rest_slopes(self, own: Tensor, shared: Tensor) -> Reals:
        """(source, rate, signal, own then shared): of the rates' slopes at the operating point."""
        return self._derivative(
            lambda own, shared, holds: source_slopes(self._named(own, shared), holds), own, shared
        )

    def _derivative(self, of: Callable[..., Tensor], own: Tensor, shared: Tensor) -> Reals:
        by_each = torch.func.jacrev(of, argnums=(0, 1))
        parts = torch.vmap(by_each, (0, None, 0))(own, shared, self._like[HOLDS_BUS])
        return torch.cat(parts, dim=-1).numpy()

    def _fold(self, own: Tensor, shared: Tensor, holds_bus: Tensor) -> Tensor:
        parts = fold_source(self._named(own, shared), holds_bus)
        return torch.cat([part.flatten() for part in parts])

    def _named(self, own: Tensor, shared: Tensor) -> Weights:
        return self._split(own, self._own_names, 1) | self._split(shared, self._shared_names, 0)

    def _split(self, vector: Tensor, names: tuple[str, ...], source_axes: int) -> Weights:
        shapes = [self._like[name].shape[source_axes:] for name in names]
        parts = vector.split([shape.numel() for shape in shapes], dim=-1) if names else ()
        return {
            name: part.reshape(*vector.shape[:-1], *shape)
            for name, part, shape in zip(names, parts, shapes, strict=True)
        }
