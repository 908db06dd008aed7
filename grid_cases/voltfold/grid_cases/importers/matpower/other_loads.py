"""Loads outside the bus table: DC lines' converters, dispatchable loads and storage."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.importers.matpower.case import Case
from voltfold.grid_cases.importers.matpower.columns import PMIN, Dc, Gen, Storage
from voltfold.grid_cases.importers.messages import about


def dispatchable(gen: Reals) -> Flags:
    """(gen,) the rows that MATPOWER's `isload` takes for loads."""
    if gen.shape[1] <= PMIN:
        return np.zeros(len(gen), dtype=bool)
    return np.asarray((gen[:, PMIN] < 0) & (gen[:, Gen.PMAX] == 0))


@dataclass(frozen=True)
class OtherLoads:
    """Those in service. The two ends of each of `dc_lines` come first."""

    dc_lines: Indices  # rows of `dcline`
    buses: Indices  # (load,)
    drawn_pu: Complexes  # (load,)
    vm_pu: Reals  # (load,) what it holds in the power flow if its bus is PV; else not above 0

    @classmethod
    def of(cls, case: Case, live: Flags, report: list[str]) -> Self:
        used = (case.dcline[:, Dc.BR_STATUS] > 0) & (case.dcline[:, Dc.PF] != 0)
        used &= live[case.dcline_buses].all(axis=1)
        priced = dispatchable(case.gen) & (case.gen[:, Gen.GEN_STATUS] > 0) & live[case.gen_buses]
        storing = (case.storage[:, Storage.STATUS] > 0) & live[case.storage_buses]
        for subject, rows in (
            ("DC lines dropped as idle, incomplete, out of service or not energised", ~used),
            ("DC lines whose converters count as loads", used),
            ("Generators with PMIN < 0 and PMAX = 0, which are dispatchable loads", priced),
            ("Storage counted in its bus's load", storing),
        ):
            report += about(f"{subject}, by row", np.flatnonzero(rows) + 1)
        dc, gen, storage = case.dcline[used], case.gen[priced], case.storage[storing]
        sent_mw = dc[:, Dc.PF]
        received_mw = sent_mw - dc[:, Dc.LOSS0] - dc[:, Dc.LOSS1] * sent_mw
        drawn_mva = np.r_[
            (np.c_[sent_mw, -received_mw] - 1j * dc[:, [Dc.QF, Dc.QT]]).ravel(),
            -gen[:, Gen.PG] - 1j * gen[:, Gen.QG],
            storage[:, Storage.PS] + 1j * storage[:, Storage.QS],
        ]
        ends = case.dcline_buses[used].ravel()
        return cls(
            np.flatnonzero(used),
            np.r_[ends, case.gen_buses[priced], case.storage_buses[storing]],
            drawn_mva / case.base_mva,
            np.r_[dc[:, [Dc.VF, Dc.VT]].ravel(), gen[:, Gen.VG], np.zeros(len(storage))],
        )

    @property
    def converter_buses(self) -> Indices:
        return self.buses[: 2 * len(self.dc_lines)]

    @property
    def regulating(self) -> Indices:
        """Of those on each bus that can hold its voltage, the first."""
        able = np.flatnonzero(self.vm_pu > 0)
        return able[np.unique(self.buses[able], return_index=True)[1]]
