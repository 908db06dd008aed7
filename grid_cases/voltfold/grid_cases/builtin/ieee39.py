"""The IEEE 39-bus New England system: ten synchronous machines with their controls.

The network and the dispatch are pandapower's `case39`. The machines' data are the usual ones for
this system (Athay, Podmore and Virmani, 1979), with a q axis completed at bus 30. Subtransient
data, saturation and all controls are typical values, chosen here.
"""

from dataclasses import replace

import numpy as np

from voltfold.grid_cases.devices.exciters.dc_exciter import DcExciter
from voltfold.grid_cases.devices.exciters.static_exciter import StaticExciter
from voltfold.grid_cases.devices.governors.generic_governor import GenericGovernor
from voltfold.grid_cases.devices.machines.round_rotor import RoundRotorMachine
from voltfold.grid_cases.devices.stabilisers.generic_stabiliser import GenericStabiliser
from voltfold.grid_cases.network.elements import Branch, Source
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.power_flow import solve_power_flow

BUSES, BASE_MVA, REFERENCE_BUS = 39, 100.0, 31
# From bus, to bus, r, x, charging, and the tap ratio at the from end.
BRANCHES = [
    (1, 2, 0.0035, 0.0411, 0.6987, 1.0),
    (1, 39, 0.001, 0.025, 0.75, 1.0),
    (2, 3, 0.0013, 0.0151, 0.2572, 1.0),
    (2, 25, 0.007, 0.0086, 0.146, 1.0),
    (2, 30, 0.0, 0.0181, 0.0, 1.025),
    (3, 4, 0.0013, 0.0213, 0.2214, 1.0),
    (3, 18, 0.0011, 0.0133, 0.2138, 1.0),
    (4, 5, 0.0008, 0.0128, 0.1342, 1.0),
    (4, 14, 0.0008, 0.0129, 0.1382, 1.0),
    (5, 6, 0.0002, 0.0026, 0.0434, 1.0),
    (5, 8, 0.0008, 0.0112, 0.1476, 1.0),
    (6, 7, 0.0006, 0.0092, 0.113, 1.0),
    (6, 11, 0.0007, 0.0082, 0.1389, 1.0),
    (6, 31, 0.0, 0.025, 0.0, 1.07),
    (7, 8, 0.0004, 0.0046, 0.078, 1.0),
    (8, 9, 0.0023, 0.0363, 0.3804, 1.0),
    (9, 39, 0.001, 0.025, 1.2, 1.0),
    (10, 11, 0.0004, 0.0043, 0.0729, 1.0),
    (10, 13, 0.0004, 0.0043, 0.0729, 1.0),
    (10, 32, 0.0, 0.02, 0.0, 1.07),
    (12, 11, 0.0016, 0.0435, 0.0, 1.006),
    (12, 13, 0.0016, 0.0435, 0.0, 1.006),
    (13, 14, 0.0009, 0.0101, 0.1723, 1.0),
    (14, 15, 0.0018, 0.0217, 0.366, 1.0),
    (15, 16, 0.0009, 0.0094, 0.171, 1.0),
    (16, 17, 0.0007, 0.0089, 0.1342, 1.0),
    (16, 19, 0.0016, 0.0195, 0.304, 1.0),
    (16, 21, 0.0008, 0.0135, 0.2548, 1.0),
    (16, 24, 0.0003, 0.0059, 0.068, 1.0),
    (17, 18, 0.0007, 0.0082, 0.1319, 1.0),
    (17, 27, 0.0013, 0.0173, 0.3216, 1.0),
    (19, 20, 0.0007, 0.0138, 0.0, 1.06),
    (19, 33, 0.0007, 0.0142, 0.0, 1.07),
    (20, 34, 0.0009, 0.018, 0.0, 1.009),
    (21, 22, 0.0008, 0.014, 0.2565, 1.0),
    (22, 23, 0.0006, 0.0096, 0.1846, 1.0),
    (22, 35, 0.0, 0.0143, 0.0, 1.025),
    (23, 24, 0.0022, 0.035, 0.361, 1.0),
    (23, 36, 0.0005, 0.0272, 0.0, 1.0),
    (25, 26, 0.0032, 0.0323, 0.531, 1.0),
    (25, 37, 0.0006, 0.0232, 0.0, 1.025),
    (26, 27, 0.0014, 0.0147, 0.2396, 1.0),
    (26, 28, 0.0043, 0.0474, 0.7802, 1.0),
    (26, 29, 0.0057, 0.0625, 1.029, 1.0),
    (28, 29, 0.0014, 0.0151, 0.249, 1.0),
    (29, 38, 0.0008, 0.0156, 0.0, 1.025),
]
LOADS_MVA = {
    1: 97.6 + 44.2j,
    3: 322 + 2.4j,
    4: 500 + 184j,
    7: 233.8 + 84j,
    8: 522 + 176.6j,
    9: 6.5 - 66.6j,
    12: 8.53 + 88j,
    15: 320 + 153j,
    16: 329 + 32.3j,
    18: 158 + 30j,
    20: 680 + 103j,
    21: 274 + 115j,
    23: 247.5 + 84.6j,
    24: 308.6 - 92.2j,
    25: 224 + 47.2j,
    26: 139 + 17j,
    27: 281 + 75.5j,
    28: 206 + 27.6j,
    29: 283.5 + 26.9j,
    31: 9.2 + 4.6j,
    39: 1104 + 250j,
}
# By bus: MW, and the voltage in pu. The reference unit supplies what is missing.
DISPATCH = {
    30: (250.0, 1.0499),
    31: (0.0, 0.982),
    32: (650.0, 0.9841),
    33: (632.0, 0.9972),
    34: (508.0, 1.0123),
    35: (650.0, 1.0494),
    36: (560.0, 1.0636),
    37: (540.0, 1.0275),
    38: (830.0, 1.0265),
    39: (1000.0, 1.03),
}
# By bus: MVA, then on that rating H, Xd, Xq, X'd, X'q, T'd0 and T'q0. Bus 39 stands for New York.
MACHINES = {
    30: (1000, 4.2, 1.0, 0.69, 0.31, 0.5, 10.2, 1.5),
    31: (1000, 3.03, 2.95, 2.82, 0.697, 1.7, 6.56, 1.5),
    32: (1000, 3.58, 2.495, 2.37, 0.531, 0.876, 5.7, 1.5),
    33: (1000, 2.86, 2.62, 2.58, 0.436, 1.66, 5.69, 1.5),
    34: (600, 4.33, 4.02, 3.72, 0.792, 0.996, 5.4, 0.44),
    35: (1000, 3.48, 2.54, 2.41, 0.5, 0.814, 7.3, 0.4),
    36: (1000, 2.64, 2.95, 2.92, 0.49, 1.86, 5.66, 1.5),
    37: (1000, 2.43, 2.9, 2.8, 0.57, 0.911, 6.7, 0.41),
    38: (1000, 3.45, 2.106, 2.05, 0.57, 0.587, 4.79, 1.96),
    39: (10000, 5.0, 2.0, 1.9, 0.6, 0.8, 7.0, 0.7),
}
WITH_STATIC_EXCITER = 32, 34, 35, 37, 38  # and with a stabiliser; the others have DC exciters
REPORT = (
    "IEEE 39-bus New England system, from pandapower's case39. There is no infinite bus.",
    "Round-rotor machines (Athay et al., 1979) with typical exciters, governors and stabilisers.",
    "Loads are constant impedances in a transient.",
)


def ieee39() -> Grid:
    power_pu, start = np.zeros(BUSES, dtype=complex), np.ones(BUSES, dtype=complex)
    power_pu[np.array(list(LOADS_MVA)) - 1] = np.array(list(LOADS_MVA.values())) / BASE_MVA
    start[np.array(list(DISPATCH)) - 1] = [vm_pu for _, vm_pu in DISPATCH.values()]
    sources = tuple(
        Source(str(bus), MACHINES[bus][0] / BASE_MVA, _machine(bus)) for bus in MACHINES
    )
    flat = Grid(
        name="ieee39-machines",
        base_mva=BASE_MVA,
        frequency_hz=60.0,
        bus_ids=tuple(str(row + 1) for row in range(BUSES)),
        bus_rows={str(row + 1): row for row in range(BUSES)},
        branches=tuple(_branch(str(number), *row) for number, row in enumerate(BRANCHES, 1)),
        shunts_pu=np.zeros(BUSES, dtype=complex),
        loads=Loads.constant_power(power_pu),
        sources=tuple(source for source in sources if source.bus != str(REFERENCE_BUS)),
        slacks=(str(REFERENCE_BUS),),
        operating_point=start,
        report=REPORT,
    )
    solved = solve_power_flow(
        flat, np.array([DISPATCH[int(s.bus)][0] for s in flat.sources]) / BASE_MVA
    )
    impedance_pu = power_pu / np.abs(solved.operating_point) ** 2
    loads = Loads(np.zeros_like(power_pu), np.zeros_like(power_pu), impedance_pu)
    return replace(solved, sources=sources, slacks=(), loads=loads, swing_buses=solved.slacks)


def _branch(id: str, start: int, end: int, r: float, x: float, b: float, tap: float) -> Branch:
    y = 1 / complex(r, x)
    return Branch(
        id, str(start), str(end), ((y + 0.5j * b) / tap**2, -y / tap, -y / tap, y + 0.5j * b)
    )


def _machine(bus: int) -> RoundRotorMachine:
    _, inertia_s, xd, xq, xd_transient, xq_transient, td_s, tq_s = MACHINES[bus]
    is_static = bus in WITH_STATIC_EXCITER
    return RoundRotorMachine(
        inertia_s=inertia_s,
        damping_pu=1.0,
        xd_pu=xd,
        xq_pu=xq,
        xd_transient_pu=xd_transient,
        xq_transient_pu=xq_transient,
        x_subtransient_pu=round(0.65 * xd_transient, 3),
        x_leakage_pu=round(0.45 * xd_transient, 3),
        td_transient_s=td_s,
        tq_transient_s=tq_s,
        saturation_gain=1.5,
        exciter=StaticExciter(avr_gain=80, output_max_pu=7, bus_fed_share=1)
        if is_static
        else DcExciter(avr_gain=40, output_max_pu=7, saturation_gain=0.2),
        governor=GenericGovernor(),
        stabiliser=GenericStabiliser(lead_1_s=0.3, lead_2_s=0.15, lag_2_s=0.05)
        if is_static
        else None,
    )
