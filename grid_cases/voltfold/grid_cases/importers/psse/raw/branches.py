"""A RAW file's lines, switching devices and transformers as two-ports on the system base."""

import cmath
import math
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.importers.messages import about
from voltfold.grid_cases.importers.psse.raw.buses import LOAD, Buses
from voltfold.grid_cases.importers.psse.raw.records import Record
from voltfold.grid_cases.importers.psse.raw.sections import RawFile
from voltfold.grid_cases.network.elements import STAR, Branch, in_any_order, stated_ratings

# Stands for zero impedance. Unlike merged buses it can be tripped, and each unit keeps its bus.
JUMPER_PU = 1e-7j
SAME_VOLTAGE_PU = 2e-6  # as files round their angles
PAIRS = "1-2", "2-3", "3-1"
WINDING_OUT = {2: 2, 3: 3, 4: 1}  # by STAT
PHASE_CONTROL = 3, 5  # values of COD
RATIOS = 0.5, 1.5  # a correction table that goes beyond these is one of angles


def branches_of(file: RawFile, buses: Buses, base_mva: float, report: list[str]) -> list[Branch]:
    """Lines, then transformers, each in the file's order. Adds the star points to `buses`."""
    reader = _Reader(file, buses, base_mva)
    records = file.records
    branches = [reader.line(each) for each in records["branch"] + records["switching device"]]
    for record in records["transformer"]:
        three = record.integer("K") != 0
        branches += reader.three_windings(record) if three else [reader.two_windings(record)]
    report += about(
        f"Branches of zero impedance, given {JUMPER_PU.imag:g} pu so that events can switch them",
        reader.jumpers,
    )
    report += about("Branches that repeat another's buses and circuit, renamed", reader.renamed)
    report += about(
        "Impedance correction tables that a transformer names and the file lacks, so not applied",
        sorted(reader.lacking),
    )
    return branches


def two_port(
    impedance_pu: complex, from_ratio: complex = 1, to_ratio: float = 1, *shunts_pu: complex
) -> tuple[complex, complex, complex, complex]:
    """An impedance between two ideal transformers, and a shunt at each bus."""
    y, (at_from, at_to) = 1 / impedance_pu, shunts_pu or (0j, 0j)
    return (
        y / abs(from_ratio) ** 2 + at_from,
        -y / (from_ratio.conjugate() * to_ratio),
        -y / (from_ratio * to_ratio),
        y / to_ratio**2 + at_to,
    )


class _Reader:
    def __init__(self, file: RawFile, buses: Buses, base_mva: float) -> None:
        self.buses, self.base_mva, self.threshold_pu = buses, base_mva, file.zero_impedance_pu
        self.version = file.version
        self.tables = {
            record.integer("I"): _points(record, file.version)
            for record in file.records["impedance correction"]
        }
        self.jumpers: list[str] = []
        self.renamed: list[str] = []
        self.lacking: set[int] = set()
        self._uses: dict[str, int] = {}

    def line(self, record: Record) -> Branch:
        id, (start, end) = self._identity(record, "IJ")
        impedance_pu = complex(record.number("R"), record.number("X", None))
        # PSS/E solves such a line as a jumper. Other programs do not, which their voltages show.
        drop_pu = abs(self.buses.voltages[start] - self.buses.voltages[end])
        tiny = not impedance_pu.real and abs(impedance_pu) <= self.threshold_pu
        if tiny and drop_pu < SAME_VOLTAGE_PU:
            impedance_pu = 0j
        charging_pu = 0.5j * record.number("B")
        shunts_pu = charging_pu + record.pair("GI", "BI"), charging_pu + record.pair("GJ", "BJ")
        admittance_pu = two_port(self._nonzero(id, impedance_pu), 1, 1, *shunts_pu)
        closed = record.code("STAT", (0, 1, 2)) != 0  # 2 is a switch that is stuck closed
        return _labelled(Branch(id, start, end, admittance_pu, closed), record, record)

    def two_windings(self, record: Record) -> Branch:
        id, (start, end) = self._identity(record, "IJ")
        _, first, second = record.more
        impedance_pu = self._impedance_pu(record, "1-2") * self._correction(record, first, start)
        admittance_pu = two_port(
            self._nonzero(id, impedance_pu),
            self._ratio(record, first, start),
            abs(self._ratio(record, second, end)),
            self._magnetising_pu(record, start),
            0j,
        )
        return _labelled(Branch(id, start, end, admittance_pu, record.is_on("STAT")), record, first)

    def three_windings(self, record: Record) -> list[Branch]:
        """Each from its bus to the star point."""
        id, ends = self._identity(record, "IJK")
        measured, *windings = record.more
        star, status = id + STAR, record.code("STAT", range(5))
        label = replace(self.buses.labels[ends[0]], name=record.text("NAME") or None, base_kv=None)
        self.buses.add(star, label, LOAD, measured.number("VMSTAR"), measured.number("ANSTAR"))
        factors = np.array([self._correction(record, *w) for w in zip(windings, ends, strict=True)])
        between_pu = np.array([self._impedance_pu(record, pair) for pair in PAIRS])
        if record.integer("ZCOD"):  # the tables correct the impedances from bus to bus
            between_pu, factors = between_pu * factors, np.ones(3)
        star_pu = (between_pu.sum() / 2 - np.roll(between_pu, -1)) * factors
        branches = []
        for k, (winding, bus) in enumerate(zip(windings, ends, strict=True), start=1):
            admittance_pu = two_port(
                self._nonzero(f"{id}:{k}", complex(star_pu[k - 1])),
                self._ratio(record, winding, bus),
                1,
                self._magnetising_pu(record, bus) if k == 1 else 0j,
                0j,
            )
            closed = status != 0 and WINDING_OUT.get(status) != k
            branch = Branch(f"{id}:{k}", bus, star, admittance_pu, closed)
            branches.append(_labelled(branch, record, winding))
        return branches

    def _identity(self, record: Record, names: str) -> tuple[str, list[str]]:
        ends = [self.buses.named(record, name) for name in names]
        if len(set(ends)) < len(ends):
            raise record.refusal("joins a bus to itself")
        id = "-".join([*ends, record.id("CKT")])
        uses = self._uses[in_any_order(id)] = self._uses.get(in_any_order(id), 0) + 1
        if uses > 1:
            id = f"{id}#{uses}"
            self.renamed.append(id)
        return id, ends

    def _nonzero(self, id: str, impedance_pu: complex) -> complex:
        if abs(impedance_pu) >= abs(JUMPER_PU):
            return impedance_pu
        self.jumpers.append(id)
        return JUMPER_PU

    def _ratio(self, record: Record, winding: Record, bus: str) -> complex:
        """WINDV is per unit of the bus's base voltage, in kV, or per unit of NOMV."""
        code = record.code("CW", (1, 2, 3))
        if code == 2:
            base_kv = self._base_kv(record, bus)
            ratio = winding.positive("WINDV", base_kv) / base_kv
        else:
            ratio = winding.positive("WINDV", 1)
            ratio *= self._nominal_pu(record, winding, bus) if code == 3 else 1
        return cmath.rect(ratio, math.radians(winding.number("ANG")))

    def _nominal_pu(self, record: Record, winding: Record, bus: str) -> float:
        if not winding.number("NOMV"):
            return 1.0
        return winding.positive("NOMV", 0) / self._base_kv(record, bus)

    def _base_kv(self, record: Record, bus: str) -> float:
        if (base_kv := self.buses.labels[bus].base_kv) is None:
            raise record.refusal(f"gives a voltage in kV, but bus {bus} has no base voltage BASKV")
        return base_kv

    def _impedance_pu(self, record: Record, pair: str) -> complex:
        """Given on the system's base, on the winding's, or as load loss in W and magnitude."""
        measured, code = record.more[0], record.code("CZ", (1, 2, 3))
        r, x = measured.number(f"R{pair}"), measured.number(f"X{pair}", None)
        if code == 1:
            return complex(r, x)
        own_mva = measured.positive(f"SBASE{pair}", self.base_mva)
        if code == 3:
            r /= 1e6 * own_mva
            if abs(x) < abs(r):
                raise measured.refusal(
                    f"has a load loss R{pair} of {r:g} pu, more than its whole impedance X{pair}."
                    " With CZ = 3, give the loss in watts"
                )
            x = math.copysign(math.sqrt(x * x - r * r), x)
        return complex(r, x) * self.base_mva / own_mva

    def _magnetising_pu(self, record: Record, bus: str) -> complex:
        """At the first winding's bus. Given so, or as no-load loss in W and exciting current."""
        given = record.pair("MAG1", "MAG2")
        if record.code("CM", (1, 2)) == 1 or not given:
            return given
        own_mva = record.more[0].positive("SBASE1-2", self.base_mva)
        conductance = given.real / (1e6 * own_mva)
        # Data sheets often give the loss alone.
        susceptance = -math.sqrt(max(given.imag**2 - conductance**2, 0))
        nominal_pu = self._nominal_pu(record, record.more[1], bus)
        return complex(conductance, susceptance) * own_mva / self.base_mva / nominal_pu**2

    def _correction(self, record: Record, winding: Record, bus: str) -> complex:
        """The factor on the impedance at the winding's ratio or, for a phase shifter, its angle."""
        number = winding.integer("TAB")
        at, factors = self.tables.get(number, ([], []))
        if not at:
            self.lacking.update({number} - {0})
            return 1
        shifts = self.version >= 34 and abs(winding.integer("COD")) in PHASE_CONTROL
        if shifts or at[0] < RATIOS[0] or at[-1] > RATIOS[1]:
            position = winding.number("ANG")
        elif record.integer("CW") == 3:
            position = winding.positive("WINDV", 1)
        else:
            position = abs(self._ratio(record, winding, bus))
        return complex(np.interp(position, at, factors))


def _points(record: Record, version: int) -> tuple[list[float], list[complex]]:
    """A correction table's ratios or angles, in rising order, and its factors."""
    texts = record.values[1:] + [value for line in record.more for value in line.values]
    numbers = [record.parsed("T or F", text or "0") for text in texts]
    width = 3 if version >= 34 else 2
    starts = range(0, len(numbers) - 1, width)
    points = {numbers[k]: f for k in starts if (f := complex(*numbers[k + 1 : k + width]))}
    return sorted(points), [points[at] for at in sorted(points)]


def _labelled(branch: Branch, record: Record, rated: Record) -> Branch:
    ratings_mva = stated_ratings(rated.number(f"RATE{k}") for k in (1, 2, 3))
    return replace(branch, name=record.text("NAME") or None, ratings_mva=ratings_mva)
