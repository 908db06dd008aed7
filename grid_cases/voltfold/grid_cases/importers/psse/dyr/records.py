"""A DYR file's records: a bus, a model's name, a unit's id, its values and a slash."""

import re
from dataclasses import dataclass

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.psse.raw.records import values_of
from voltfold.grid_cases.text import quotable

USER_WRITTEN = "USRMDL"
_USER_HEADER = 7  # its name, two codes of its role, and four counts
# Before these were standard, PSS/E shipped them as user-written models with the same values.
# REPCTA1 is REPCA1 beside a torque controller.
_SHIPPED = re.compile(r"(RE(?:GC|EC|PC))T?_?([AB])(?:U?1)?")
_WECC_MODELS = "REGCA", "REECA", "REECB", "REPCA"
_NAME = re.compile(r"[A-Za-z][\w$#-]{1,31}")
_BUS = re.compile(r"-?[0-9]{1,12}")
_START = re.compile(r"""\s*+-?[0-9]++[\s,]*+['"][A-Za-z]\w{3,15} *+['"]""")
_BEFORE_SLASH = re.compile(r"""(?:'[^']{0,80}'|"[^"]{0,80}"|[^/])*+""")
_TIGHT_QUOTES = re.compile(r"'[^']{0,80}'")
_FILE_MARKS = str.maketrans("", "", "\ufeff\x1a")  # also within files that were joined
_COMMENTS = "@!", "!", "#", "*", "%"


def refusal(problem: str) -> InputError:
    return InputError("dyr", quotable(problem))


@dataclass(frozen=True)
class Record:
    line: int
    bus: str  # a number without its sign, if it is one
    name: str  # of its model, as the file spells it
    id: str
    values: list[str]
    connection: str = ""  # of a user-written model: IC, which gives its role, or its keyword

    @property
    def model(self) -> str:
        return self.name.upper()

    @property
    def unit(self) -> str:
        return f"{self.bus}:{self.id}"

    def __str__(self) -> str:
        return f"line {self.line}: the {self.model} record of unit {self.unit}"

    def refusal(self, problem: str) -> InputError:
        return refusal(f"{self} {problem}.")


def read_records(text: str) -> tuple[list[Record], list[int]]:
    """Also the lines between the records that hold other text."""
    records, stray, first, values = [], [], 0, list[str]()
    for number, line in enumerate(re.split(r"\r\n?|\n", text.translate(_FILE_MARKS)), 1):
        if line.lstrip().startswith(_COMMENTS):
            continue
        data = _BEFORE_SLASH.match(line)[0]  # type: ignore[index]
        own = values_of(_TIGHT_QUOTES.sub(r"\g<0> ", data))
        if len(values) > 1 and _START.match(line):
            raise _record(first, values).refusal(
                f"does not end in a slash before line {number}, where the next one starts"
            )
        if not values and any(own) and not _starts_record(own, data):
            stray.append(number)
        elif values or any(own):
            first = first if values else number
            values += own
        if values and data != line:
            records.append(_record(first, values))
            values = []
    if values:
        raise _record(first, values).refusal(
            "does not end in a slash, so the file is cut short. Send the whole file"
        )
    return records, stray


def unit_id(text: str) -> str:
    return "".join(text.split()).upper() or "1"


def bus_number(text: str) -> str:
    return str(abs(int(text))) if _BUS.fullmatch(text) else text


def _starts_record(values: list[str], line: str) -> bool:
    return bool(re.match(r"[-+.0-9]", values[0])) or (len(values) > 1 and f"'{values[1]}" in line)


def _record(line: int, values: list[str]) -> Record:
    if len(values) < 2 or not _NAME.fullmatch(values[1]):
        raise refusal(
            f"line {line}: a record starts with a bus number and a model's name, such as"
            f" 101 'GENROU', but this one with {' '.join(values[:2])!r}. Check for a missing line"
            " or a stray slash before it, and that this is the whole DYR file."
        )
    bus, name, id, *rest = [*values, ""] if len(values) == 2 else values
    keyword, connection = name.upper(), ""
    if keyword == USER_WRITTEN and len(rest) > 1:
        name, connection, rest = rest[0], rest[1] or "0", rest[_USER_HEADER:]
    elif keyword.startswith("USR") and keyword != USER_WRITTEN:  # of other equipment
        names = (text for text in values[2:6] if len(text) > 2 and _NAME.fullmatch(text))
        name, connection = next(names, name), keyword
    if (shipped := _SHIPPED.fullmatch(name.upper())) and "".join(shipped.groups()) in _WECC_MODELS:
        name, connection = f"{shipped[1]}{shipped[2]}1", ""
    return Record(line, bus_number(bus), name, unit_id(id), rest, connection)
