"""Changed pandapower nets, as snapshots and as matrices."""

import numpy as np
import pandapower as pp
import pytest

from grid_cases.importers.samples import feeder
from voltfold.client import VoltfoldError

SIMULATED = {"t_end_s": 0.2, "accept_assumed": True}


@pytest.fixture
def net(client):
    """With a switch on a cable, a spur behind another, and a closed bus coupler."""
    net = feeder()
    coupled, spur = pp.create_buses(net, 2, 20, index=[1, 2])
    pp.create_switch(net, 3, 1, "l", index=0)
    pp.create_switch(net, 5, coupled, "b", index=1)
    net.line.loc[9, "from_bus"] = coupled
    line = pp.create_line_from_parameters(net, 3, spur, 1, 0.2, 0.1, 250, 0.4)
    pp.create_switch(net, 3, line, "l", index=2)
    pp.create_transformer3w_from_parameters(
        net, 10, 3, pp.create_bus(net, 10), 110, 20, 10, 20, 10, 10, 10, 10, 10, 0.3, 0.3, 0.3, 9,
        0.1, shift_mv_degree=150,
    )  # fmt: skip
    client.add_grid("feeder", net)
    yield net
    client.delete_grid("feeder")


def solved_voltages(net, bus_ids):
    pp.runpp(net, calculate_voltage_angles=True, tolerance_mva=1e-10, numba=False)
    voltages = (net.res_bus.vm_pu * np.exp(1j * np.radians(net.res_bus.va_degree))).fillna(0)
    return {k: voltages[int(id)] for k, id in enumerate(bus_ids) if id.isdigit()}


@pytest.mark.filterwarnings("ignore::voltfold.client.VoltfoldWarning")
def test_a_net_with_open_switches_gives_pandapowers_voltages_both_ways(client, net):
    grid = client.grid("feeder")
    np.testing.assert_allclose(grid.admittance_of(net).toarray(), grid.admittance, atol=1e-9)
    net.switch.loc[[0, 2], "closed"] = False
    expected = solved_voltages(net, grid.bus_ids)
    client.add_snapshot("feeder", "open", net)
    for way in ({"admittance": net}, {"snapshot": "open"}):
        ours = client.simulation("feeder", **way, **SIMULATED).voltages[-1]
        np.testing.assert_allclose(ours[list(expected)], list(expected.values()), atol=1e-8)

    net.switch.loc[[0, 1], "closed"] = [True, False]
    with pytest.raises(VoltfoldError, match="is separated from another bus"):
        client.simulation("feeder", admittance=net, **SIMULATED)
    with pytest.raises(VoltfoldError, match="add_snapshot first"):
        client.simulation("feeder", snapshot=net)


def test_snapshots_are_made_from_changes_and_pruned(client):
    grid = "ieee39-machines"
    client.add_snapshot(grid, "a", dispatch={"sources": {30: {"p_mw": 280}}})
    later = client.add_snapshot(grid, "b", dispatch={"load_scale": 0.99}, snapshot="a")
    assert later.sources[0]["p_mw"] == pytest.approx(280)
    run = client.rollout(grid, snapshot="@latest", t_end_s=0.2)
    np.testing.assert_allclose(run.voltages[-1], client.snapshot(grid, "b").operating_point)
    assert client.prune_snapshots(grid, keep=1) == ["a"]
    client.delete_snapshot(grid, "b")
    assert client.snapshots(grid) == []
