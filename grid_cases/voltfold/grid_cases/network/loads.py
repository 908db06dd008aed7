"""How much power the loads draw at a given voltage."""

from dataclasses import dataclass

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Indices, Reals

DEFAULT_BREAK_PU = 0.7
# Keeps 0/0 away from dead buses when the break is switched off.
SMALLEST_VM_PU = 1e-15


@dataclass(frozen=True, eq=False)
class Loads:
    """Each bus consumes S = power + current |v| + impedance |v|^2; positive is consumption.

    Constant power has no solution near a short circuit, so below `break_pu` a load keeps the
    admittance that it has at `break_pu`.
    """

    power_pu: Complexes  # (bus,)
    current_pu: Complexes  # (bus,)
    impedance_pu: Complexes  # (bus,)
    break_pu: float = DEFAULT_BREAK_PU

    @classmethod
    def constant_power(cls, power_pu: Complexes, break_pu: float = DEFAULT_BREAK_PU) -> "Loads":
        return cls(power_pu, np.zeros_like(power_pu), np.zeros_like(power_pu), break_pu)

    def at(self, rows: Indices) -> "Loads":
        return Loads(
            self.power_pu[rows], self.current_pu[rows], self.impedance_pu[rows], self.break_pu
        )

    def consumption_pu(self, vm_pu: Reals) -> Complexes:
        """(..., bus) to (..., bus)."""
        held = np.maximum(vm_pu, max(self.break_pu, SMALLEST_VM_PU))
        at_held = self.power_pu + held * (self.current_pu + held * self.impedance_pu)
        return np.asarray(at_held * (vm_pu / held) ** 2)

    def rows_below_break(self, vm_pu: Reals) -> Indices:
        """Those that draw less than stated there. The break does not change an impedance."""
        affected = (self.power_pu != 0) | (self.current_pu != 0)
        return np.flatnonzero(affected & (vm_pu < self.break_pu))

    def derivative_pu(self, vm_pu: Reals) -> Complexes:
        """d(consumption)/d|v|."""
        above = self.current_pu + 2 * vm_pu * self.impedance_pu
        below = 2 * self.consumption_pu(vm_pu) / np.maximum(vm_pu, SMALLEST_VM_PU)
        return np.where(vm_pu >= self.break_pu, above, below)
