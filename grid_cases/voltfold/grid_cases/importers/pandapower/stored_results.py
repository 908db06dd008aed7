"""Compares a solution with the results that the user's net holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from voltfold.grid_cases.importers.pandapower.elements import Net, Table
from voltfold.grid_cases.importers.pandapower.power_flow import Start
from voltfold.grid_cases.importers.validation import TOLERANCE_PU


@dataclass(frozen=True)
class StoredResults:
    res_bus: Table  # in the order of the net's buses; NaN where there is no result

    @classmethod
    def of(cls, res_bus: Any, net: Net) -> Self | None:
        try:
            table = res_bus[["vm_pu", "va_degree"]].reindex(net.bus.index).astype(float)
        except (AttributeError, KeyError, TypeError, ValueError):
            return None
        table = table[(table.abs() < 1e6).all(axis=1)].reindex(net.bus.index)
        return cls(table) if table.shape[1] == 2 and (table.vm_pu > 0).any() else None

    @property
    def start(self) -> Start:
        """A little off, since pandapower would stop at once without a look at the ZIP shares."""
        return {
            "init_vm_pu": (1.001 * self.res_bus.vm_pu.fillna(1)).tolist(),
            "init_va_degree": self.res_bus.va_degree.fillna(0).tolist(),
        }

    def gaps_pu(self, solved: Net) -> Table:
        """By bus. Angles count across lines only, as runpp may have left out the phase shifts."""
        ours, theirs = solved.res_bus, self.res_bus
        turn = np.exp(1j * np.radians(ours.va_degree - theirs.va_degree))
        lines = solved.line[solved.res_line.i_from_ka * solved.res_line.i_to_ka > 1e-12]
        across = (turn[lines.from_bus] - turn[lines.to_bus].to_numpy()).abs()
        return pd.concat([(ours.vm_pu - theirs.vm_pu).abs(), across]).astype(float).fillna(0)

    def match(self, solved: Net | None) -> bool:
        return solved is not None and self.gaps_pu(solved).max() <= TOLERANCE_PU


def unsaved_options(net: Net, saved: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """What the user may have passed to runpp, which a net does not keep.

    None switches a part of the net off, since results from before that part was added would match.
    """

    def has(tables: str, *columns: str) -> bool:
        return any(net[t].reindex(columns=columns).notna().any(axis=None) for t in tables.split())

    curves = "q_capability_characteristic" in net
    for name, value, matters in (
        ("enforce_q_lims", True, curves or has("gen sgen", "min_q_mvar", "max_q_mvar")),
        ("enforce_p_lims", True, has("gen sgen", "min_p_mw", "max_p_mw")),
        (
            "distributed_slack",
            True,
            len(net.gen) and net.gen.get("slack_weight", np.zeros(0)).any(),
        ),
        ("consider_line_temperature", True, has("line", "temperature_degree_celsius")),
        ("trafo_model", "pi", len(net.trafo) + len(net.trafo3w)),
    ):
        if matters and name not in saved:
            yield {name: value}
