"""What PSS/E, ANDES, PowerFactory and Dynawo call the signals, in Voltfold's own names."""

import re
from functools import lru_cache

from voltfold.grid_cases.network.grid import Grid

# VOLT 101 [NUC-A 21.600]; a machine's channel ends in its id, and its ANGL is the rotor's.
_PSSE = re.compile(r"(VOLT|ANGL|POWR|VARS)\s*(\d{1,12})\s*\[.*\]\s*'?([^\s':]{0,12})\s*'?", re.I)
_PSSE_SIGNALS = {"VOLT": "vm_pu", "ANGL": "va_degree", "POWR": "p_pu", "VARS": "q_pu"}
_ANDES = re.compile(r"([va]) (Bus.+)", re.I)
_ANDES_SIGNALS = {"v": "vm_pu", "a": "va_radian"}
_DYNAWO = re.compile(r"NETWORK_(.+)_(Upu|U|phipu|phi)(?:_value)?", re.I)
_DYNAWO_SIGNALS = {"upu": "vm_pu", "u": "vm_kv", "phipu": "va_radian", "phi": "va_degree"}
# Its two header rows, joined. A variable is given by its description or by its short name.
_POWERFACTORY = re.compile(r"(?:.*\\)?(.+?)(?:\.ElmTerm)?: (.+) in (p\.u\.|kV|deg|rad)", re.I)
_POWERFACTORY_TIME = re.compile(r"(?:.*: )?(?:time|b:tnow) in (m?s)", re.I)
_VOLTAGE = r"(?:u1?l?|(?:positive.sequence |line.line |line.ground )*voltage)"
_POWERFACTORY_SIGNALS = {
    "vm": re.compile(rf"m:u1?l?|{_VOLTAGE}, magnitude", re.I),
    "va": re.compile(rf"m:phiu1?|{_VOLTAGE}, angle", re.I),
    "re": re.compile(rf"m:u1?r|{_VOLTAGE}, real part", re.I),
    "im": re.compile(rf"m:u1?i|{_VOLTAGE}, imaginary part", re.I),
}
_BUS_WORDS = {"bus", "b", "busbar", "node", "n", "terminal", "tn"}


def signal_of(title: str, grid: Grid) -> str | None:
    """None if the title is in no tool's style, and empty if it is but names another signal."""
    title = " ".join(title.split())
    if found := _PSSE.fullmatch(title):
        signal, bus, unit = _PSSE_SIGNALS[found[1].upper()], int(found[2]), found[3]
        is_of_a_unit = signal.startswith(("p", "q"))
        return f"{signal}_{bus}{f':{unit}' * is_of_a_unit}" if bool(unit) == is_of_a_unit else ""
    if found := _ANDES.fullmatch(title):
        return _at(_ANDES_SIGNALS[found[1].lower()], found[2].removeprefix("Bus "), grid)
    if found := _DYNAWO.fullmatch(title):
        return _at(_DYNAWO_SIGNALS[found[2].lower()], found[1], grid)
    if found := _POWERFACTORY_TIME.fullmatch(title):
        return f"time_{found[1]}"
    if found := _POWERFACTORY.fullmatch(title):
        for quantity, spelling in _POWERFACTORY_SIGNALS.items():
            if spelling.fullmatch(found[2]):
                return _at(f"{quantity}_{found[3].replace('.', '').lower()}", found[1], grid)
        return ""
    return None


def is_powerfactory_time(title: str) -> bool:
    return bool(_POWERFACTORY_TIME.fullmatch(" ".join(title[:200].split())))


def _at(signal: str, name: str, grid: Grid) -> str:
    """A bus is named by its id, by its name in the grid's file, or by its number among words."""
    words = _words(name)
    rest = [word for word in words if word not in _BUS_WORDS]
    number = rest[0] if len(rest) == 1 and rest[0].isdecimal() else None
    bus = name if name in grid.bus_rows else _buses_by_name(grid).get(words, number)
    return f"{signal}_{bus}" if bus else ""


@lru_cache(maxsize=4)
def _buses_by_name(grid: Grid) -> dict[tuple[str, ...], str | None]:
    """None for a name that several have."""
    found: dict[tuple[str, ...], str | None] = {}
    for bus, label in grid.bus_labels.items():
        if label.name:
            found[_words(label.name)] = None if _words(label.name) in found else bus
    return found


def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", name.casefold()))
