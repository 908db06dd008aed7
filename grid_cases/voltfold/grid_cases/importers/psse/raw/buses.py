"""A RAW file's buses, and the loads and shunts on them."""

from dataclasses import dataclass

import numpy as np

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.importers.messages import refusal
from voltfold.grid_cases.importers.psse.raw.records import Record
from voltfold.grid_cases.importers.psse.raw.sections import RawFile
from voltfold.grid_cases.network.elements import BusLabel
from voltfold.grid_cases.network.loads import Loads

LOAD, GENERATOR, SWING, DISCONNECTED = 1, 2, 3, 4


@dataclass
class Buses:
    """In the file's order, followed by the star points of three-winding transformers."""

    labels: dict[str, BusLabel]
    types: dict[str, int]
    voltages: dict[str, complex]  # as stored

    @classmethod
    def of(cls, file: RawFile) -> "Buses":
        buses = cls({}, {}, {})
        areas = {area.integer("I"): area.text("ARNAME") for area in file.records["area"]}
        for record in file.records["bus"]:
            bus, area = str(abs(record.integer("I", None))), record.integer("AREA", 1)
            if bus in buses.types:
                raise record.refusal(f"repeats bus {bus}; give each bus its own number")
            label = BusLabel.of(record.text("NAME"), record.number("BASKV"), area, areas.get(area))
            kind = record.code("IDE", (LOAD, GENERATOR, SWING, DISCONNECTED))
            buses.add(bus, label, kind, record.number("VM"), record.number("VA"))
        if not buses.types:
            raise refusal("this RAW file has no bus records. Send a whole case.")
        return buses

    def add(self, bus: str, label: BusLabel, kind: int, vm_pu: float, va_degree: float) -> None:
        self.labels[bus], self.types[bus] = label, kind
        self.voltages[bus] = (vm_pu if vm_pu > 0 else 1) * np.exp(1j * np.radians(va_degree))

    def named(self, record: Record, name: str) -> str:
        """A minus sign only marks the metered end."""
        bus = str(abs(record.integer(name, None)))
        if bus not in self.types:
            raise record.refusal(f"has {name} = {bus}, a bus that the bus data do not list")
        return bus


def loads_of(file: RawFile, buses: Buses, rows: dict[str, int], base_mva: float) -> Loads:
    """On the buses that have a row."""
    parts_mva = np.zeros((len(rows), 3), dtype=complex)
    for load in file.records["load"]:
        bus = buses.named(load, "I")
        if load.is_on("STATUS") and bus in rows:
            distributed = load.pair("DGENP", "DGENQ") if load.integer("DGENF") else 0
            # YQ is a susceptance: unlike QL and IQ, it is negative for an inductive load.
            admittance = load.pair("YP", "YQ").conjugate()
            power = load.pair("PL", "QL") - distributed
            parts_mva[rows[bus]] += power, load.pair("IP", "IQ"), admittance
    power_pu, current_pu, impedance_pu = parts_mva.T.copy() / base_mva
    return Loads(power_pu, current_pu, impedance_pu, break_pu=0.0)


def shunts_of(file: RawFile, buses: Buses, rows: dict[str, int], base_mva: float) -> Complexes:
    """A switched shunt stays where the file has it. In version 30 a fixed one is in its bus."""
    fixed = [*file.records["bus"], *(r for r in file.records["fixed shunt"] if r.is_on("STATUS"))]
    switched = [record for record in file.records["switched shunt"] if record.is_on("STAT")]
    shunts_mva = np.zeros(len(rows), dtype=complex)
    for record in fixed + switched:
        if (bus := buses.named(record, "I")) in rows:
            shunts_mva[rows[bus]] += record.pair("GL", "BL") + 1j * record.number("BINIT")
    return np.asarray(shunts_mva / base_mva, dtype=complex)
