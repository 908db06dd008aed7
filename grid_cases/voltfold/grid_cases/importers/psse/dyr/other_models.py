"""Which part of a unit a model stands for, where we have no equations for it."""

import re

from voltfold.grid_cases.importers.psse.dyr.records import Record

# These have the generator's role.
GENERATORS = MACHINE, INVERTER, GRID_FORMING = "machine", "inverter", "grid-forming inverter"
# These act through another part, which is then only assumed to be right.
THROUGH_EXCITER, THROUGH_GOVERNOR, THROUGH_INVERTER = (
    "limiter",
    "load controller",
    "converter control",
)
NOT_OF_A_UNIT = "other equipment"

# By the start of their names in PSS/E's model library. The first match counts.
_BY_NAME = {
    MACHINE: "GEN|CGEN|FRECHG|CIMTR|WT[12]G",
    GRID_FORMING: "REGFM",
    INVERTER: "REGC|WT[34]G|PVGU|DERA|CBEST|CDSMS|CSMES|CSTAT|CSVGN|GEWTG",
    "electrical_control": "REEC|WT[34]E|PVEU|GEWTE",
    "plant_control": "REPC|REAX|PLNTB",
    THROUGH_INVERTER: "WT|PANEL|IRRAD|GEWT",
    "stabiliser": "PSS|STAB|IEE2ST|IVOST|OSTB|PTIST|BEPSST|SYNAX",
    THROUGH_EXCITER: "MAXEX|MNLEX|OEL|UEL|SCL|COMP|CCOMP|IEEEVC|REMCMP|VFT[12]",
    "exciter": r"ES[ADSU]|EX(?!TL)|IEEE?[TX]\d|AC\d|DC\d|ST\d|SCRX|REX|URST|URHIDT|BBSEX|CELIN"
    "|BUDCZT|EMAC|IVOEX",
    THROUGH_GOVERNOR: "LCFB",
    "governor": "GGOV|TGOV|HYG|GAST|IEEEG|DEGOV|PIDGOV|WEHGOV|WESGOV|WPIDHY|WSHY|WSIEG|CRCMGV"
    "|BBGOV|IVOGO|TURCZT|TWDM|UR[GC]S|H6E|UCB|UHRSG",
    NOT_OF_A_UNIT: "CIM[56W]|CLOD|CMLD|IEEL|LDFR|EXTL|ACMT|LDS[H3T]|LVS[H3]|DLSH|UVUF"
    "|VTG|FRQ|CDC|CEEL|CHIG|CHESVC|CHAAUT|CMDW|MTDC|VSCDC|HVDC|CSSCS|CHSVC|CSTCN"
    "|SVSMO|SWSHN|ABBSVC|CRANI|OLTC|OLPS|DIS?T|CIROS|DPDT|RXR|SCGAP|SLLP|SLNOS|SLYPN|TIOCR|LOEXR"
    "|PAUX|CPAA|DCCAUX|DCVRF|FCTAX|HVDCA|RBKEL|RUNBK|SQBAU|PLBVF|SAT2|SWCAP",
}
# IC, in a user-written model's record.
_BY_CONNECTION = {
    "1": MACHINE,
    "2": THROUGH_EXCITER,
    "3": "stabiliser",
    "4": "exciter",
    "5": "governor",
    "6": THROUGH_EXCITER,
    "7": THROUGH_EXCITER,
    "8": THROUGH_GOVERNOR,
    "9": THROUGH_EXCITER,
    "10": THROUGH_EXCITER,
    "101": INVERTER,
    **dict.fromkeys(map(str, range(102, 110)), THROUGH_INVERTER),
    "102": "electrical_control",
    "107": "plant_control",
}


def kind_of(record: Record) -> str | None:
    """One of the above, or a control's role. None if neither its name nor its record tells."""
    if record.connection.startswith("USR"):  # such as USRLOD, for a load
        return NOT_OF_A_UNIT
    by_name = (kind for kind, names in _BY_NAME.items() if re.match(names, record.model))
    return _BY_CONNECTION.get(record.connection) or next(by_name, None)
