"""The IEEE 14-bus network as the paper on projected neural differential equations uses it."""

from collections.abc import Sequence

from voltfold.grid_cases.builtin.series_grid import Line, series_grid
from voltfold.grid_cases.devices.inverters.saturating_droop import SaturatingDroop
from voltfold.grid_cases.devices.inverters.virtual_oscillator import VirtualOscillator
from voltfold.grid_cases.devices.unit import Device
from voltfold.grid_cases.network.grid import Grid

LINES: list[Line] = [
    (1, 2, 0.01938, 0.05917),
    (1, 5, 0.05403, 0.22304),
    (2, 3, 0.04699, 0.19797),
    (2, 4, 0.05811, 0.17632),
    (2, 5, 0.05695, 0.17388),
    (3, 4, 0.06701, 0.17103),
    (4, 5, 0.01335, 0.04211),
    (4, 7, 0.0, 0.20912),
    (4, 9, 0.0, 0.55618),
    (5, 6, 0.0, 0.25202),
    (6, 11, 0.09498, 0.19890),
    (6, 12, 0.12291, 0.25581),
    (6, 13, 0.06615, 0.13027),
    (7, 8, 0.0, 0.17615),
    (7, 9, 0.0, 0.11001),
    (9, 10, 0.03181, 0.08450),
    (9, 14, 0.12711, 0.27038),
    (10, 11, 0.08205, 0.19207),
    (12, 13, 0.22092, 0.19988),
    (13, 14, 0.17093, 0.34802),
]
# Bus 4's reactive load and bus 6's injection follow the paper, not other copies of this case.
LOADS_PU = {
    4: 0.478 + 0j,
    5: 0.076 + 0.016j,
    9: 0.295 + 0.166j,
    10: 0.09 + 0.058j,
    11: 0.035 + 0.018j,
    12: 0.061 + 0.016j,
    13: 0.135 + 0.058j,
    14: 0.149 + 0.05j,
}
INJECTIONS_PU = {1: 2.32, 3: -0.942, 6: -0.122, 8: 0.0}
REPORT = (
    "IEEE 14-bus network with series branches only: no shunts, line charging or taps.",
    "Bus 2 is an infinite bus. A source's power is its bus's net injection.",
)


def ieee14() -> Grid:
    return _with_devices("ieee14", [VirtualOscillator()] * len(INJECTIONS_PU))


def ieee14_droop() -> Grid:
    return _with_devices("ieee14-droop", [SaturatingDroop(tau_p_s=tau) for tau in (1, 1, 5, 0.5)])


def _with_devices(name: str, devices: Sequence[Device]) -> Grid:
    sources = {
        bus: (power, device)
        for (bus, power), device in zip(INJECTIONS_PU.items(), devices, strict=True)
    }
    return series_grid(name, range(1, 15), LINES, LOADS_PU, sources, slack=2, report=REPORT)
