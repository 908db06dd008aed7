"""Small grids for the importers' tests."""

import pandapower as pp
import pytest

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers import import_grid


def bus(number, kind=1, pd=0, qd=0, gs=0, bs=0, va=0):
    return f"{number} {kind} {pd} {qd} {gs} {bs} 1 1 {va} 20 1 1.1 0.9"


def gen(at, pg=0, qg=0, vg=1, status=1, mbase=100, pmax=0, qmax=0):
    return f"{at} {pg} {qg} {qmax} -{qmax} {vg} {mbase} {status} {pmax} 0"


def branch(start, end, r=0, x=0.1, b=0, tap=0, shift=0, status=1):
    return f"{start} {end} {r} {x} {b} 0 0 0 {tap} {shift} {status}"


def case(buses=None, gens=None, branches=None, tail=""):
    """By default 50 MW behind 0.1 pu of reactance. The bus table starts on line 3."""
    tables = {
        "bus": buses or [bus(1, 3), bus(2, pd=50)],
        "gen": gens or [gen(1)],
        "branch": branches or [branch(1, 2)],
    }
    text = "function mpc = sample\nmpc.baseMVA = 100;\n"
    for name, rows in tables.items():
        text += f"mpc.{name} = [\n" + "".join(f"  {row};\n" for row in rows) + "];\n"
    return text + tail


def read(text, **options):
    return import_grid("sample", text.encode() if isinstance(text, str) else text, **options)


def problem_of(text):
    with pytest.raises(InputError) as caught:
        read(text)
    assert caught.value.field == "file"
    return caught.value.problem


def voltage(grid, bus_id):
    return grid.operating_point[grid.bus_rows[str(bus_id)]]


def reported(grid, *words):
    return any(all(word in line for word in words) for line in grid.report)


def cable(net, start, end, **changes):
    figures = {"length_km": 3, "r_ohm_per_km": 0.2, "x_ohm_per_km": 0.12, "c_nf_per_km": 280}
    return pp.create_line_from_parameters(net, start, end, max_i_ka=0.4, **figures | changes)


def feeder():
    """110 kV bus 10, a transformer, and a ring of 20 kV buses 7, 3 and 5."""
    net = pp.create_empty_network(sn_mva=10, f_hz=60, add_stdtypes=False)
    pp.create_buses(net, 4, [110, 20, 20, 20], index=[10, 7, 3, 5])
    pp.create_ext_grid(net, 10, vm_pu=1.02, va_degree=5)
    pp.create_transformer_from_parameters(
        net, 10, 7, 25, 110, 20, 0.3, 12, 14, 0.07, shift_degree=150, index=2,
        tap_side="hv", tap_neutral=0, tap_pos=-2, tap_step_percent=1.5, tap_changer_type="Ratio",
    )  # fmt: skip
    for index, ends in {4: (7, 3), 1: (3, 5), 9: (5, 7)}.items():
        cable(net, *ends, index=index)
    pp.create_loads(net, [3, 5], p_mw=[4, 2], q_mvar=[1, 0.5])
    return net
