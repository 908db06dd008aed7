"""Which sections a RAW file of each version has, and PSS/E's names for their records' values."""

from functools import cache
from typing import NamedTuple

VERSIONS = range(30, 36)

_RATES = "RATE1 RATE2 RATE3"
_TWELVE_RATES = " ".join(f"RATE{k}" for k in range(1, 13))
_LINKS = "area, two-terminal DC, VSC DC"
_GROUPS = (
    "impedance correction, multi-terminal DC, multi-section line, zone, transfer, owner, FACTS"
)
_FIRST, _LAST = "bus, load, fixed shunt, generator, branch", f"{_LINKS}, {_GROUPS}, switched shunt"
# By the first version that has them. Substations only show how a bus is built, and are not read.
_SECTIONS = {
    30: f"bus, load, generator, branch, transformer, {_LINKS}, switched shunt, {_GROUPS}",
    31: f"{_FIRST}, transformer, {_LAST}",
    32: f"{_FIRST}, transformer, {_LAST}, GNE",
    33: f"{_FIRST}, transformer, {_LAST}, GNE, induction machine",
    34: f"{_FIRST}, switching device, transformer, {_LAST}, GNE, induction machine",
}
OFTEN_LEFT_OUT = "GNE", "induction machine"

# Up to the last value that is used. A record may end after the bar, and the rest takes defaults.
_MACHINE = "MBASE ZR ZX RT XT GTAP STAT RMPCT PT PB"
_OWNERS = "O1 F1 O2 F2 O3 F3 O4 F4"
_CONTROL = "RMA RMI VMA VMI NTP TAB"
_VALUES = {
    "header": {30: "IC | SBASE REV XFRRAT NXFRAT BASFRQ"},
    "bus": {
        30: "I NAME BASKV IDE | GL BL AREA ZONE VM VA",
        31: "I NAME BASKV IDE | AREA ZONE OWNER VM VA",
    },
    "load": {
        30: "I ID STATUS AREA ZONE PL QL | IP IQ YP YQ",
        34: "I ID STATUS AREA ZONE PL QL | IP IQ YP YQ OWNER SCALE INTRPT DGENP DGENQ DGENF",
    },
    "fixed shunt": {31: "I ID STATUS GL BL |"},
    "generator": {
        30: f"I ID PG QG | QT QB VS IREG {_MACHINE} {_OWNERS} WMOD WPF",
        35: f"I ID PG QG | QT QB VS IREG NREG {_MACHINE} BASLOD {_OWNERS} WMOD WPF",
    },
    "branch": {
        30: f"I J CKT R X | B {_RATES} GI BI GJ BJ STAT",
        34: f"I J CKT R X | B NAME {_TWELVE_RATES} GI BI GJ BJ STAT",
    },
    "switching device": {34: f"I J CKT X | {_TWELVE_RATES} STAT NSTAT MET STYPE NAME"},
    "transformer": {30: f"I J K CKT | CW CZ CM MAG1 MAG2 NMETR NAME STAT {_OWNERS} VECGRP ZCOD"},
    "two-winding impedance": {30: "R1-2 X1-2 | SBASE1-2"},
    "three-winding impedance": {
        30: "R1-2 X1-2 SBASE1-2 R2-3 X2-3 SBASE2-3 R3-1 X3-1 | SBASE3-1 VMSTAR ANSTAR"
    },
    "winding": {
        30: f"WINDV | NOMV ANG {_RATES} COD CONT {_CONTROL}",
        34: f"WINDV | NOMV ANG {_TWELVE_RATES} COD CONT {_CONTROL}",
        35: f"WINDV | NOMV ANG {_TWELVE_RATES} COD CONT NOD {_CONTROL}",
    },
    "second winding": {30: "WINDV | NOMV"},
    "area": {30: "I | ISW PDES PTOL ARNAME"},
    "two-terminal DC": {30: "NAME MDC RDC SETVL VSCHD | VCMOD RCOMP"},
    "converter": {30: "IBUS NB ANMX ANMN RC XC EBAS | TR TAP"},
    "VSC DC": {30: "NAME MDC RDC |"},
    "VSC converter": {
        30: "IBUS TYPE MODE DCSET | ACSET ALOSS BLOSS MINLOSS SMAX IMAX PWF MAXQ MINQ"
    },
    "impedance correction": {30: "I |"},
    "multi-terminal DC": {30: "NAME NCONV NDCBS NDCLN | MDC VCONV"},
    "multi-terminal converter": {30: "IBUS NB ANMX ANMN RC XC EBAS TR TAP TPMX TPMN TSTP SETVL |"},
    "FACTS": {30: "NAME I | J MODE PDES QDES VSET SHMX"},
    "switched shunt": {
        30: "I MODSW VSWHI VSWLO SWREM RMPCT RMIDNT BINIT |",
        32: "I MODSW ADJM STAT VSWHI VSWLO SWREM RMPCT RMIDNT BINIT |",
        35: "I ID MODSW ADJM STAT VSWHI VSWLO SWREM NREG RMPCT RMIDNT BINIT |",
    },
    "GNE": {32: "NAME MODEL NTERM |"},
    "induction machine": {
        33: "I ID STAT SCODE DCODE AREA ZONE OWNER TCODE BCODE MBASE RATEKV PCODE PSET |"
    },
}


class Layout(NamedTuple):
    places: dict[str, int]
    required: int


def sections_of(version: int) -> list[str]:
    return _in_version(_SECTIONS, version).split(", ")


@cache
def layout_of(kind: str, version: int) -> Layout:
    """Empty for a record whose values are not used."""
    required, optional = map(
        str.split, _in_version(_VALUES.get(kind, {0: "|"}), version).split("|")
    )
    return Layout({name: k for k, name in enumerate(required + optional)}, len(required))


def _in_version(by_first_version: dict[int, str], version: int) -> str:
    return by_first_version[max(first for first in by_first_version if first <= version)]
