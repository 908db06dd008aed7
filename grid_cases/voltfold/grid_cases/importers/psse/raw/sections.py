"""Splits a RAW file into its sections and their records."""

import re
from collections import defaultdict
from dataclasses import dataclass
from math import ceil

from voltfold.grid_cases.importers.messages import refusal
from voltfold.grid_cases.importers.psse.raw.layouts import OFTEN_LEFT_OUT, VERSIONS, sections_of
from voltfold.grid_cases.importers.psse.raw.records import Record, values_of
from voltfold.grid_cases.limit import Limit

ZERO_IMPEDANCE_THRESHOLD_PU = 1e-4  # PSS/E's THRSHZ, unless the file states another
_HEADER = re.compile(r"\s*+(?:@![^\r\n]*+\s*+)*+[01][,; \t]++[\d.]++[,;/\s]")
_VERSION_IN_COMMENT = re.compile(r"/.{0,40}?PSS\S{0,5}E[- ]*(\d\d)", re.IGNORECASE)
_THRESHOLD = re.compile(r"\s*+GENERAL.{0,200}?THRSHZ\s*=\s*(\d*\.?\d+(?:E-\d+)?)", re.IGNORECASE)
_BUS = re.compile(r"""\s*+\d++[\s,]++(?:'.{0,80}'|".{0,80}"|[^,]*+,)[\s,]*+[\d.]++[\s,]++\d""")
_END = re.compile(r"\s*+0[\s,]*+(?:/|$)")
_NAME_AT_END = re.compile(r"END OF (.{1,30}?)(?: DEVICE)? DATA", re.IGNORECASE)
_VERSION_BY_BUS_VALUES = {11: 30, 9: 32, 13: 33}


@dataclass(frozen=True)
class RawFile:
    version: int
    header: Record
    zero_impedance_pu: float
    records: defaultdict[str, list[Record]]  # by section


def is_raw(text: str) -> bool:
    return _HEADER.match(text) is not None


def read_sections(text: str, buses: Limit) -> RawFile:
    lines = _Lines(text)
    first_number, first = lines.take("header")
    if ";" in first.partition("/")[0]:
        raise refusal(
            f"line {first_number}: semicolons part the values, as a spreadsheet saves them. A RAW"
            " file needs commas, and points as decimal marks."
        )
    header = Record("header", VERSIONS[0], first_number, values_of(first))
    if header.integer("IC"):
        raise header.refusal("has IC = 1: this only lists changes to a case. Save the whole case")
    for _ in range(2):  # the title, whose lines may be blank
        if not any(start.match(lines.peek()) for start in (_BUS, _END, _THRESHOLD)):
            lines.take("title")
    version = lines.version = _version(header, first, lines.peek())
    threshold_pu = ZERO_IMPEDANCE_THRESHOLD_PU
    if (version >= 34 and not _BUS.match(lines.peek())) or _END.match(lines.peek()):
        while not _END.match(line := lines.take("system-wide")[1]):
            if stated := _THRESHOLD.match(line):
                threshold_pu = float(stated[1])

    records: defaultdict[str, list[Record]] = defaultdict(list)
    for section in sections_of(version):
        if section in OFTEN_LEFT_OUT and not lines.peek():
            break
        while (record := lines.first_of_record(section)) is not None:
            record.more = _further_lines(record, lines)
            records[section].append(record)
        if records[section]:
            _check_name_at_end(records[section][0], lines)
        if section == "bus":
            buses.check(len(records[section]), "file")
    return RawFile(version, header, threshold_pu, records)


def _version(header: Record, header_line: str, first_bus: str) -> int:
    """Up to version 30 the header has no place for it."""
    in_comment = _VERSION_IN_COMMENT.search(header_line)
    guess = int(in_comment[1]) if in_comment else 0
    version = header.integer("REV") or guess
    version = version or _VERSION_BY_BUS_VALUES.get(len(values_of(first_bus)), 0)
    if version not in VERSIONS:
        raise refusal(
            f"line {header.line}: this RAW file is of version {version or 'unknown'}, and versions"
            f" {VERSIONS[0]} to {VERSIONS[-1]} are read. Save it as one of those, which the third"
            " value of this line then states."
        )
    return version


def _check_name_at_end(record: Record, lines: "_Lines") -> None:
    """One lost line of 0 would make switched shunts pass for FACTS, which only a comment shows."""
    later = sections_of(lines.version)
    later = later[later.index("area") :]
    found = _NAME_AT_END.search(lines.latest)
    named = {section.lower(): section for section in later}.get(found[1].lower() if found else "")
    if record.kind in later and named not in (None, record.kind):
        raise record.refusal(
            f"is in a section that the file calls {named} data. Before it, a line with the 0 that"
            " ends a section is missing or one too many, or the first line has the wrong version"
        )


class _Lines:
    """Those that are neither blank nor comments."""

    def __init__(self, text: str) -> None:
        every = re.split(r"\r*\n|\r", re.sub(r"\r{3,}", "\r", text.partition("\x1a")[0]))
        self._ahead = [
            (number, line)
            for number, line in enumerate(every, start=1)
            if line.strip() and not line.lstrip().startswith("@!")
        ][::-1]
        self._last = self._ahead[0][0] if self._ahead else 1
        self.version, self.latest = 0, ""

    def peek(self) -> str:
        return self._ahead[-1][1] if self._ahead else ""

    def take(self, section: str) -> tuple[int, str]:
        if not self._ahead:
            raise refusal(
                f"line {self._last}: the file ends in the {section} data, so it is truncated. Send"
                " the whole file, which ends in a line with only Q."
            )
        number, self.latest = self._ahead.pop()
        return number, self.latest

    def first_of_record(self, section: str) -> Record | None:
        """None at the section's end. After a Q, all sections are at their end."""
        while self.peek().lstrip().startswith("/"):
            self.take(section)
        values = values_of(self.peek())
        if values[:1] in (["Q"], ["q"]) and not any(values[1:]):
            return None
        number, _ = self.take(section)
        if values[:1] == ["0"]:
            return None
        return self._record(section, section, number, values)

    def further(self, kind: str, first: Record) -> Record:
        number, line = self.take(first.kind)
        if _END.match(line) and self._ahead and first.kind != "GNE":
            raise first.refusal(f"has too few lines: its section ends on line {number}")
        return self._record(kind, first.kind, number, values_of(line))

    def _record(self, kind: str, section: str, number: int, values: list[str]) -> Record:
        if not self._ahead:  # a record cannot be the last line, and is probably cut short
            self.take(section)
        return Record(kind, self.version, number, values)


def _further_lines(first: Record, lines: _Lines) -> list[Record]:
    def take(*kinds: str) -> list[Record]:
        return [lines.further(kind, first) for kind in kinds]

    def repeat(kind: str, count: float) -> list[Record]:
        return [lines.further(kind, first) for _ in range(ceil(count))]

    match first.kind:
        case "transformer" if first.integer("K"):
            return take("three-winding impedance", "winding", "winding", "winding")
        case "transformer":
            return take("two-winding impedance", "winding", "second winding")
        case "two-terminal DC":
            return repeat("converter", 2)
        case "VSC DC":
            return repeat("VSC converter", 2)
        case "multi-terminal DC":
            converters = repeat("multi-terminal converter", first.integer("NCONV"))
            repeat("DC network", first.integer("NDCBS") + first.integer("NDCLN"))
            return converters
        case "impedance correction" if lines.version >= 34:
            more: list[Record] = []
            while _table_goes_on(more[-1] if more else first, lines.peek()):
                more += take("correction points")
            return more
        case "GNE":
            counts = first.values[3 + max(first.integer("NTERM"), 0) :][:3]
            status = take("GNE status")
            for count in counts:  # of its real, integer and text values, which go ten to a line
                repeat("GNE values", first.parsed("a count", count or "0") / 10)
            return status
    return []


def _table_goes_on(last: Record, following: str) -> bool:
    """It has six points of three values to a line, and ends in a point of zeros."""
    full = len(last.values) >= 18 and any(last.parsed("F", v or "0") for v in last.values[-3:])
    return full and not _END.match(following)
