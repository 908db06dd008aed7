"""PSS/E's contingency description file."""

import re
from collections.abc import Iterator

from voltfold.grid_cases.contingency_lists.entries import (
    Action,
    ContingencyList,
    Entry,
    at_power_factor,
    bus_of,
    change_load,
    disconnect_bus,
    refusal,
    switch_between,
    trip_unit,
    unsupported,
)
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.wording import some_of

LONGEST_LINE = 1000
# A quote inside a word is part of it. A slash that starts a word starts a comment.
_WORD = re.compile(r"""(['"])(.*?)\1(?=[\s/]|$)|(/.*)|(\S+)""")
_SPACE = "\0"  # stands for one within quotes while a line is matched

_OPEN, _BUS = "(?:OPEN|TRIP|DISCONNECT)", r"(?:BUS )?(\S+)"
_ENDS = rf"{_BUS} TO {_BUS}(?: TO {_BUS})?(?: (?:CIRCUITS?|CKT) (\S+))?"
_CHANGES = "SET|INCREASE|RAISE|CHANGE|ALTER|MODIFY|DECREASE|REDUCE"
_AMOUNT = r"([-+]?(?:\d+\.?\d*|\.\d+)) ?(MW|PERCENT|%)"
_BRANCH, _WINDING, _WHOLE_BUS, _UNIT, _SET_LOAD, _MOVE_LOAD = (
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"({_OPEN}|CLOSE) (?:BRANCH|LINE) FROM {_ENDS}",
        rf"({_OPEN}|CLOSE) THREEWINDING AT {_ENDS}",
        rf"{_OPEN} BUS (\S+)",
        rf"(?:REMOVE|{_OPEN}) (?:MACHINE|UNIT) (\S+) FROM {_BUS}",
        rf"({_CHANGES}) BUS (\S+) LOAD (TO|BY) {_AMOUNT}",
        rf"MOVE {_AMOUNT} LOAD FROM {_BUS} TO {_BUS}",
    )
)
_ALL_LOADS = re.compile(rf"(?:REMOVE|{_OPEN}) LOAD (?:(\S+) )?FROM {_BUS}", re.IGNORECASE)
_HARMLESS = "END", "BUSNUMBERS", "BUSNAMES"

Line = tuple[int, list[str]]  # its number, and its words


def read_con(text: str) -> ContingencyList:
    entries, lines, dispatches = list[Entry](), _lines(text), list[int]()
    for number, words in lines:
        first = words[0].upper()
        if first == "CONTINGENCY":
            actions = [_action(own) for own in _block(number, lines, dispatches)]
            name = _restored(words[1]) if words[1:] else ""
            entries.append(Entry(name or f"Line {number}", number, actions))
        elif first == "SKIP":  # exceptions to the automatic lists, which are not made
            _block(number, lines, dispatches)
        elif _opens_dispatch(words):
            dispatches.append(number)
            _block(number, lines, [])
        elif first not in _HARMLESS:
            why = "This statement is not read outside a CONTINGENCY block."
            if first in ("SINGLE", "DOUBLE", "BUSDOUBLE", "PARALLEL"):
                why = 'Subsystems are not read. Study the whole grid by "contingencies": "n-1".'
            entries.append(Entry(_restored(" ".join(words)), number, [unsupported(why)]))
    remark = (
        f"The list's DISPATCH at line {some_of(dispatches)} is not applied. In a transient, the"
        " governors make up what is lost."
    )
    return ContingencyList(entries, [remark] * bool(dispatches))


def _lines(text: str) -> Iterator[Line]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.lstrip().startswith(("/", "!", "#")) or line.upper().split()[:1] == ["COM"]:
            continue
        if len(line.strip()) > LONGEST_LINE:
            raise refusal(f"line {number} is over {LONGEST_LINE} characters long.")
        found = (each for each in _WORD.finditer(line.strip()) if not each[3])
        if words := [each[4] or _SPACE.join(each[2].split()) or _SPACE for each in found]:
            yield number, words


def _restored(word: str) -> str:
    return word.replace(_SPACE, " ").strip()


def _opens_dispatch(words: list[str]) -> bool:
    return "DISPATCH" in (word.upper() for word in (words[-1], *words[1:2]))


def _block(start: int, lines: Iterator[Line], dispatches: list[int]) -> list[str]:
    """Its statements up to its END, without any block that says how to redispatch."""
    statements, in_dispatch = list[str](), False
    for number, words in lines:
        if (first := words[0].upper()) == "CONTINGENCY":
            break
        if first == "END" and not in_dispatch:
            return statements
        if in_dispatch:
            in_dispatch = first != "END"
        elif in_dispatch := _opens_dispatch(words):
            dispatches.append(number)
            statements += [" ".join(words[:-1])] * (first not in ("DEFAULT", "DISPATCH"))
        else:
            statements.append(" ".join(words))
    raise refusal(f"the block that starts in line {start} has no END. Is the file truncated?")


def _action(statement: str) -> Action:
    def parts(pattern: re.Pattern[str]) -> list[str]:
        found = pattern.fullmatch(statement)
        return [_restored(part) for part in found.groups("")] if found else []

    if found := parts(_BRANCH) or parts(_WINDING):
        verb, *ends, circuit = found
        close, is_winding = verb.upper() == "CLOSE", not parts(_BRANCH)
        buses = [bus for bus in ends if bus]
        return switch_between(buses, circuit or "1", close=close, first_winding=is_winding)
    if found := parts(_WHOLE_BUS):
        return disconnect_bus(found[0])
    if found := parts(_UNIT):
        return trip_unit(found[1], found[0])
    if found := parts(_SET_LOAD):
        verb, bus, how, amount, unit = found
        kept = how.upper() == "BY"
        sign = -1 if kept and verb.upper() in ("DECREASE", "REDUCE") else 1
        return change_load(bus, lambda mva: kept * mva + sign * _part(mva, amount, unit))
    if found := parts(_MOVE_LOAD):
        return _moved(*found)
    if found := parts(_ALL_LOADS):
        if not found[0]:
            return change_load(found[1], lambda _: 0j)
        return unsupported(
            f"A bus's loads are kept as one sum, so load {found[0]} at bus {found[1]} is not known."
            f" Write SET BUS {found[1]} LOAD TO the MW that remain."
        )
    return unsupported(f"There is no event for `{_restored(statement)}`.")


def _part(drawn_mva: complex, amount: str, unit: str) -> complex:
    if unit.upper() != "MW":
        return drawn_mva * float(amount) / 100
    return at_power_factor(drawn_mva, float(amount))


def _moved(amount: str, unit: str, source: str, target: str) -> Action:
    def events(grid: Grid) -> list[Event]:
        drawn_mva = complex(grid.demand_pu[grid.bus_rows[bus_of(grid, source)]]) * grid.base_mva
        part_mva = _part(drawn_mva, amount, unit)
        less = change_load(source, lambda mva: mva - part_mva)
        return less(grid) + change_load(target, lambda mva: mva + part_mva)(grid)

    return events
