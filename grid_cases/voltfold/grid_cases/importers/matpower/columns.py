"""MATPOWER's names for the columns of its tables."""

from enum import IntEnum

PQ, PV, REF, ISOLATED = 1, 2, 3, 4


class Bus(IntEnum):
    BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, VA = range(9)


class Gen(IntEnum):
    GEN_BUS, PG, QG, QMAX, QMIN, VG, MBASE, GEN_STATUS, PMAX = range(9)


class Line(IntEnum):
    F_BUS, T_BUS, BR_R, BR_X, BR_B, RATE_A, RATE_B, RATE_C, TAP, SHIFT, BR_STATUS = range(11)


PMIN = BASE_KV = 9  # of `Gen` and of `Bus`, which may end before it


class Dc(IntEnum):
    F_BUS, T_BUS, BR_STATUS, PF, PT, QF, QT, VF, VT = range(9)
    LOSS0, LOSS1 = 15, 16


# PowerModels' own tables.
class Switch(IntEnum):
    F_BUS, T_BUS, PSW, QSW, STATE, THERMAL_RATING, STATUS = range(7)


class Storage(IntEnum):
    STORAGE_BUS, PS, QS = range(3)
    STATUS = 16


def _numbered(names: str, first: int) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), start=first)}


# What MATPOWER's index functions return, in their order, which is not that of the columns.
INDEX_FUNCTIONS = {
    "idx_bus": _numbered("PQ PV REF NONE", 1)
    | {column.name: column + 1 for column in Bus}
    | _numbered("BASE_KV ZONE VMAX VMIN LAM_P LAM_Q MU_VMAX MU_VMIN", 10),
    "idx_gen": {column.name: column + 1 for column in Gen}
    | _numbered("PMIN", 10)
    | _numbered("MU_PMAX MU_PMIN MU_QMAX MU_QMIN", 22)
    | _numbered("PC1 PC2 QC1MIN QC1MAX QC2MIN QC2MAX RAMP_AGC RAMP_10 RAMP_30 RAMP_Q APF", 11),
    "idx_brch": {column.name: column + 1 for column in Line}
    | _numbered("PF QF PT QT MU_SF MU_ST", 14)
    | _numbered("ANGMIN ANGMAX", 12)
    | _numbered("MU_ANGMIN MU_ANGMAX", 20),
    "idx_cost": _numbered("PW_LINEAR POLYNOMIAL", 1)
    | _numbered("MODEL STARTUP SHUTDOWN NCOST COST", 1),
}
