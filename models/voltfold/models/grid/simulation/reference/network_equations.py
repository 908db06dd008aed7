"""Solves a batch of networks for their voltages, by Newton's method on dense matrices."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voltfold.models.grid.simulation.reference.networks import Networks, complex_form, real_form
from voltfold.models.grid.simulation.reference.system import largest
from voltfold.models.projection import solve_each

# Each round lets the loads' admittances follow the voltage so many times, then tries Newton.
RELAXING_STEPS = (1, 10, 40, 160)
NEWTON_STEPS = 8
CONVERGED_STEP_PU = 1e-6  # what is left after it is about its square, and one more step follows


@dataclass(frozen=True, eq=False)
class NetworkEquations:
    """A bus's currents add up to zero, unless its voltage is held. Tensors are (batch, bus)."""

    networks: Networks
    shunt: Tensor  # this and the next are the units' Norton equivalents
    injection: Tensor
    is_held: Tensor  # by a slack, an ideal source or a short circuit
    held_voltage: Tensor

    def solved(self, equilibrium_voltage: Tensor) -> Tensor:
        """NaN where there is no solution.

        Only the last step is differentiated, which gives the solution's exact derivative.
        """
        with torch.no_grad():
            v = self._searched(equilibrium_voltage)
        return self._newton_step(v)

    def power_mismatch(self, v: Tensor) -> Tensor:
        mismatch = v * self._residual(v).conj()
        # With no load break, a load at 0 V has no current but still wants its power.
        starved = (self.networks.break_pu == 0) & (v.abs() < 1e-9)
        mismatch = torch.where(starved, self.networks.loads[:, 0].conj(), mismatch)
        return torch.where(self.is_held & v.isfinite(), 0, mismatch)

    def _searched(self, guess: Tensor) -> Tensor:
        """From the loads' admittances in equilibrium, which leads to the upper solution."""
        found = torch.full_like(guess, torch.nan)
        sought = (self.injection + self.held_voltage).isfinite().all(dim=1)
        for count in RELAXING_STEPS:
            for _ in range(count):
                admittance = self.networks.load_admittance(guess)
                guess = self._step(guess, admittance, torch.zeros_like(admittance))
            v = guess
            for _ in range(NEWTON_STEPS):
                earlier, v = v, self._newton_step(v)
                settled = sought & (largest(v - earlier) < CONVERGED_STEP_PU)
                found, sought = torch.where(settled[:, None], v, found), sought & ~settled
                if not sought.any():
                    return found
        return found

    def _residual(self, v: Tensor) -> Tensor:
        outflow = self.networks.outflow(v) + self.shunt * v - self.injection
        return torch.where(self.is_held, v - self.held_voltage, outflow)

    def _newton_step(self, v: Tensor) -> Tensor:
        return self._step(v, *self.networks.load_jacobian(v))

    def _step(self, v: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """For loads with this Jacobian, as in `Networks.load_jacobian`."""
        free = ~self.is_held
        by_v = self.networks.admittance * free[..., None]
        by_v = by_v + torch.where(free, a + self.shunt, 1).diag_embed()
        by_conj_v = (b * free).diag_embed()
        both = torch.cat([by_v + by_conj_v, 1j * (by_v - by_conj_v)], dim=-1)
        jacobian = torch.cat([both.real, both.imag], dim=-2)
        return v - complex_form(solve_each(jacobian, real_form(self._residual(v))))
