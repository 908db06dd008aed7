"""Merges the buses that PowerModels' closed switches join."""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import Indices
from voltfold.grid_cases.importers.matpower.case import Case
from voltfold.grid_cases.importers.matpower.columns import ISOLATED, PQ, Bus, Switch
from voltfold.grid_cases.importers.messages import about
from voltfold.grid_cases.network.islands import connected


def merged(case: Case, report: list[str]) -> tuple[Case, Indices]:
    """With everything moved to the first bus of its group; and (bus,) that first bus."""
    kinds = case.bus[:, Bus.BUS_TYPE]
    closed = (case.switch[:, [Switch.STATE, Switch.STATUS]] == 1).all(axis=1)
    closed &= (kinds != ISOLATED)[case.switch_buses].all(axis=1)
    report += about("Open switches, which no event can close, by row", np.flatnonzero(~closed) + 1)
    groups = connected(len(kinds), case.switch_buses[closed])
    first = np.unique(groups, return_index=True)[1][groups]
    moved = np.flatnonzero(first != np.arange(len(first)))
    bus = case.bus.copy()
    for column in (Bus.PD, Bus.QD, Bus.GS, Bus.BS):
        np.add.at(bus[:, column], first[moved], case.bus[moved, column])
    np.maximum.at(bus[:, Bus.BUS_TYPE], first[moved], kinds[moved])  # slack over PV over PQ
    bus[moved, Bus.BUS_TYPE] = PQ
    pairs = case.bus[np.c_[moved, first[moved]], Bus.BUS_I]
    report += about("Buses merged by closed switches", (f"{a:.0f} into {b:.0f}" for a, b in pairs))
    return replace(
        case,
        bus=bus,
        gen_buses=first[case.gen_buses],
        branch_buses=first[case.branch_buses],
        dcline_buses=first[case.dcline_buses],
        storage_buses=first[case.storage_buses],
    ), first
