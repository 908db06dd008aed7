"""The IEEE Reliability Test System 1996: three equal areas and their ties, with droop inverters.

Impedances and loads: Grigg et al., IEEE Transactions on Power Systems 14(3), 1999, as published in
PGLib-OPF v23.07 (copyright 1999 IEEE, CC BY 4.0). Changed here: taps, charging and shunts are left
out, and an infinite bus is added.
"""

from voltfold.grid_cases.builtin.series_grid import Line, series_grid
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.devices.unit import Device
from voltfold.grid_cases.network.grid import Grid

AREAS = (100, 200, 300)
AREA_LINES: list[Line] = [
    (1, 2, 0.003, 0.014),
    (1, 3, 0.055, 0.211),
    (1, 5, 0.022, 0.085),
    (2, 4, 0.033, 0.127),
    (2, 6, 0.05, 0.192),
    (3, 9, 0.031, 0.119),
    (3, 24, 0.002, 0.084),
    (4, 9, 0.027, 0.104),
    (5, 10, 0.023, 0.088),
    (6, 10, 0.014, 0.061),
    (7, 8, 0.016, 0.061),
    (8, 9, 0.043, 0.165),
    (8, 10, 0.043, 0.165),
    (9, 11, 0.002, 0.084),
    (9, 12, 0.002, 0.084),
    (10, 11, 0.002, 0.084),
    (10, 12, 0.002, 0.084),
    (11, 13, 0.006, 0.048),
    (11, 14, 0.005, 0.042),
    (12, 13, 0.006, 0.048),
    (12, 23, 0.012, 0.097),
    (13, 23, 0.011, 0.087),
    (14, 16, 0.005, 0.059),
    (15, 16, 0.002, 0.017),
    (15, 21, 0.006, 0.049),
    (15, 21, 0.006, 0.049),
    (15, 24, 0.007, 0.052),
    (16, 17, 0.003, 0.026),
    (16, 19, 0.003, 0.023),
    (17, 18, 0.002, 0.014),
    (17, 22, 0.014, 0.105),
    (18, 21, 0.003, 0.026),
    (18, 21, 0.003, 0.026),
    (19, 20, 0.005, 0.04),
    (19, 20, 0.005, 0.04),
    (20, 23, 0.003, 0.022),
    (20, 23, 0.003, 0.022),
    (21, 22, 0.009, 0.068),
]
# By branch id.
TIES: dict[int, Line] = {
    12: (107, 203, 0.042, 0.161),
    24: (113, 215, 0.01, 0.075),
    41: (123, 217, 0.01, 0.074),
    118: (325, 121, 0.012, 0.097),
    119: (318, 223, 0.013, 0.104),
    120: (323, 325, 0.0, 0.009),
    121: (113, 400, 0.0, 0.01),
}
AREA_LOADS_MVA = {
    1: 108 + 22j,
    2: 97 + 20j,
    3: 180 + 37j,
    4: 74 + 15j,
    5: 71 + 14j,
    6: 136 + 28j,
    7: 125 + 25j,
    8: 171 + 35j,
    9: 175 + 36j,
    10: 195 + 40j,
    13: 265 + 54j,
    14: 194 + 39j,
    15: 317 + 64j,
    16: 100 + 20j,
    18: 333 + 68j,
    19: 181 + 37j,
    20: 128 + 26j,
}
# Bus: (dispatch in pu, tau_p in s).
AREA_GENERATORS = {
    1: (1.72, 11.6),
    2: (1.72, 11.6),
    7: (2.4, 8.4),
    13: (2.853, 8.4),
    14: (0.0, 1.0),
    15: (2.15, 17.0),
    16: (1.55, 3.0),
    18: (4.0, 5.0),
    21: (4.0, 5.0),
    22: (3.0, 21.0),
    23: (6.6, 9.0),
}
DISPATCH_SHARE = 0.967  # matches generation to load and losses, so that the slack is nearly idle
REPORT = (
    "IEEE RTS-96 with series branches only: no shunts, line charging or taps.",
    "Data: Grigg et al. 1999, from PGLib-OPF v23.07 (copyright 1999 IEEE, CC BY 4.0).",
    "Bus 400 is an added infinite bus. A source's power is its bus's net injection.",
)


def rts96() -> Grid:
    buses = [area + bus for area in AREAS for bus in range(1, 25)] + [325, 400]
    lines = [(area + start, area + end, r, x) for area in AREAS for start, end, r, x in AREA_LINES]
    for branch_id, tie in TIES.items():
        lines.insert(branch_id - 1, tie)
    loads = {area + bus: mva / 100 for area in AREAS for bus, mva in AREA_LOADS_MVA.items()}
    sources: dict[int, tuple[float, Device]] = {}
    for area in AREAS:
        for bus, (dispatch_pu, tau_p_s) in AREA_GENERATORS.items():
            net_pu = DISPATCH_SHARE * dispatch_pu - loads.pop(area + bus, 0j).real
            sources[area + bus] = net_pu, Droop(k_p=5, tau_p_s=tau_p_s, k_q=0.1, tau_q_s=8, x_pu=0)
    return series_grid("rts96", buses, lines, loads, sources, slack=400, report=REPORT)
