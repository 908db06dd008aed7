"""What the built-in grids share: series branches only, one slack, and 1 pu at every source."""

from collections.abc import Mapping, Sequence

import numpy as np

from voltfold.grid_cases.devices.unit import Device
from voltfold.grid_cases.network.elements import Branch, Source
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.power_flow import solve_power_flow

Line = tuple[int, int, float, float]  # from bus, to bus, r, x


def series_grid(
    name: str,
    buses: Sequence[int],
    lines: Sequence[Line],
    loads_pu: Mapping[int, complex],
    sources: Mapping[int, tuple[float, Device]],
    slack: int,
    report: tuple[str, ...],
) -> Grid:
    """`sources` gives each source bus's net active injection and its device, in row order."""
    flat = Grid(
        name=name,
        base_mva=100.0,
        frequency_hz=50.0,
        bus_ids=tuple(map(str, buses)),
        bus_rows={str(bus): row for row, bus in enumerate(buses)},
        branches=tuple(
            Branch.series(str(number), str(start), str(end), complex(r, x))
            for number, (start, end, r, x) in enumerate(lines, start=1)
        ),
        shunts_pu=np.zeros(len(buses), dtype=complex),
        loads=Loads.constant_power(np.array([loads_pu.get(bus, 0) for bus in buses], complex)),
        sources=tuple(Source(str(bus), 1.0, device) for bus, (_, device) in sources.items()),
        slacks=(str(slack),),
        operating_point=np.ones(len(buses), dtype=complex),
        report=report,
    )
    return solve_power_flow(flat, np.array([power for power, _ in sources.values()]))
