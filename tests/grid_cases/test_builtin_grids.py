"""Against figures computed independently of this code, and against the paper's released grid."""

from dataclasses import replace

import numpy as np
import pandapower
import pytest
from pandapower.networks import case39

from small_grids import load_mismatch_pu, ring
from voltfold.grid_cases.analysis.manifold import ambient_forcing, random_forces
from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.network.grid_file import dump_grid, load_grid
from voltfold.grid_cases.network.power_balance import generation_jacobian, generation_pu
from voltfold.grid_cases.stored import UnreadableError


@pytest.mark.parametrize(
    ("name", "bus", "voltage"),
    [
        ("ieee14", "1", 0.9949145460 + 0.1007226202j),
        ("ieee14", "8", 0.9867389602 - 0.1623152010j),
        ("ieee14", "14", 0.9216004110 - 0.2087628695j),
        ("rts96", "101", 0.98025346 - 0.19774516j),
        ("rts96", "306", 0.87677855 - 0.28811366j),
        ("rts96", "325", 0.98686535 + 0.15472051j),
    ],
)
def test_operating_points(name, bus, voltage):
    grid = BUILTIN_GRIDS[name]()
    assert grid.operating_point[grid.bus_rows[bus]] == pytest.approx(voltage, abs=1e-8)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # pandapower's, about its own case
def test_ieee39_has_the_power_flow_of_pandapowers_case():
    net = case39()
    pandapower.runpp(net, tolerance_mva=1e-9, numba=False)
    true = net.res_bus.vm_pu * np.exp(1j * np.radians(net.res_bus.va_degree))
    assert BUILTIN_GRIDS["ieee39-machines"]().operating_point == pytest.approx(
        true.to_numpy(), abs=1e-8
    )


def test_rts96_has_the_papers_size():
    grid = BUILTIN_GRIDS["rts96"]()
    assert (grid.size, len(grid.load_rows), len(grid.branches)) == (74, 40, 121)
    assert grid.slacks == ("400",)


def test_eigenvalues_of_ieee14():
    values = np.linalg.eigvals(linearise_devices(BUILTIN_GRIDS["ieee14"]()).rates)
    expected = [-832183, -619290, -513376, -450581, -357403, -295601, -160313, -65774]
    assert np.sort(values.real) == pytest.approx(np.array(expected) * 1e-7, abs=1e-7)


@pytest.mark.parametrize("name", BUILTIN_GRIDS)
def test_ambient_forcing_moves_along_the_constraints(name):
    grid = BUILTIN_GRIDS[name]()
    starts = ambient_forcing(grid, random_forces(grid, 5, np.random.default_rng(0)))
    assert load_mismatch_pu(grid, grid.admittance.toarray(), starts) < 1e-11
    assert (starts[:, grid.slack_rows] == 1).all()
    assert (np.abs(starts - grid.operating_point).max(axis=1) > 0.1).all()


@pytest.mark.parametrize("scale", [1.0, 0.5], ids=["above the load break", "below it"])
def test_the_jacobian_is_that_of_the_power_balance(scale):
    grid, rng = ring(), np.random.default_rng(1)
    v, rows = scale * grid.operating_point, np.arange(grid.size)
    move = 1e-6 * rng.standard_normal(2 * grid.size)
    step = move[: grid.size] + 1j * move[grid.size :]
    after, before = (generation_pu(grid.admittance, grid.loads, v + s) for s in (step, -step))
    change = generation_jacobian(grid.admittance, grid.loads, v, rows, rows) @ move
    assert change == pytest.approx(
        np.r_[(after - before).real, (after - before).imag] / 2, abs=1e-13
    )


def test_a_load_is_an_impedance_below_the_break():
    loads = replace(ring().loads, break_pu=0.8)
    at_break, at_half = (loads.consumption_pu(np.full(6, vm)) for vm in (0.8, 0.4))
    assert at_break[3] == pytest.approx((0.6 + 0.2j) * (0.6 + 0.2 * 0.8 + 0.2 * 0.64))
    assert at_half == pytest.approx(at_break / 4)


def test_a_stored_grid_reads_back_to_the_last_bit():
    grid = load_grid(dump_grid(ring()))
    assert (grid.operating_point == ring().operating_point).all()
    assert (grid.admittance_values == ring().admittance_values).all()
    assert (grid.sources, grid.branches) == (ring().sources, ring().branches)


def test_a_grid_from_a_later_release_is_refused():
    later = dump_grid(ring()).replace(b'"format_version":2', b'"format_version":3')
    with pytest.raises(UnreadableError, match="upgrade Voltfold"):
        load_grid(later)
