"""Networks kept as edits, against the plain way: full matrices and a search for their islands."""

import gc
import weakref
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from large_grids import mesh, peak_bytes
from small_grids import matrix_without
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.devices.inverters.droop import Droop
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.elements import Branch, Source
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.loads import Loads
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios import switching
from voltfold.grid_cases.scenarios.events import (
    CloseBranch,
    Fault,
    LoadStep,
    SetpointStep,
    TripBranch,
    TripSource,
)
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import build_timelines, distinct
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.simulation.cpu.event_table import pack_scenarios
from voltfold.models.grid.simulation.cpu.kernels.elimination import layout_for
from voltfold.models.grid.simulation.engine import Batch


def random_grid(rng, size):
    """Two trees with a few loops; parallel, open and bridged branches among them."""
    rows = rng.permutation(size)
    parts = np.split(rows, [size // 4])
    ends = [(part[k], rng.choice(part[:k])) for part in parts for k in range(1, len(part))]
    ends += [rng.choice(parts[1], 2) for _ in range(size // 3)] + ends[:2]
    closed = len(ends)
    ends += [rng.choice(size, 2, replace=False) for _ in range(4)]
    branches = [
        replace(Branch.series(str(k), str(a), str(b), 1j * rng.uniform(0.1, 1)), in_service=on)
        for k, (a, b) in enumerate(ends)
        for on in [k < closed]
    ]
    sources = sorted({parts[1][0], *rng.choice(rows[1:], rng.integers(4))})
    return Grid(
        name="random",
        base_mva=100.0,
        frequency_hz=50.0,
        bus_ids=tuple(map(str, range(size))),
        bus_rows={str(row): row for row in range(size)},
        branches=tuple(branches),
        shunts_pu=0.01j * rng.random(size),
        loads=Loads(*(rng.random((3, size)) + 0.1j)),
        sources=tuple(Source(str(row), 1.0, Droop()) for row in sources),
        slacks=(str(rows[0]),),
        operating_point=np.ones(size, dtype=complex),
    )


def random_scenario(rng, grid):
    closed, matrix = {b.id: b.in_service for b in grid.branches}, None
    untouched = list(grid.branches)
    if rng.random() < 0.4:  # cuts up to most of the links, and adds one
        matrix, linked = grid.admittance.toarray(), rng.choice(grid.size, 2, replace=False)
        cut = grid.branch_rows[rng.random(len(closed)) < rng.choice([0.05, 0.8])]
        cut = cut[cut[:, 0] != cut[:, 1]]
        matrix[cut[:, 0], cut[:, 1]] = matrix[cut[:, 1], cut[:, 0]] = 0
        matrix[*linked] += 2j * rng.integers(2)  # in one direction only
        edited = {frozenset(map(str, ends)) for ends in (*cut, linked)}
        untouched = [b for b in untouched if frozenset([b.from_bus, b.to_bus]) not in edited]
    events, running = [], [source.bus for source in grid.sources]
    for at_s in np.sort(rng.integers(0, 4, rng.integers(7))).tolist():
        kind, bus = rng.integers(8), str(rng.integers(grid.size))
        if kind == 0:
            x_pu = 0.2 * rng.integers(2)
            events.append(Fault(at_s=at_s, clear_s=at_s + 1, bus=bus, x_pu=x_pu))
        elif kind == 1:
            events.append(LoadStep(at_s=at_s, bus=bus, dp_mw=5, dq_mvar=-3))
        elif kind == 2 and running:
            events.append(TripSource(at_s=at_s, bus=running.pop()))
        elif kind == 3 and running:
            events.append(SetpointStep(at_s=at_s, bus=running[-1], dp_mw=7))
        elif untouched:
            name = untouched[rng.integers(len(untouched))].id
            events.append((TripBranch if closed[name] else CloseBranch)(at_s=at_s, branch=name))
            closed[name] = not closed[name]
    return Scenario(admittance=None if matrix is None else coo_array(matrix), events=tuple(events))


def plain_network(grid, scenario, time_s):
    matrix = (grid.admittance if scenario.admittance is None else scenario.admittance).toarray()
    power, shorted = grid.loads.power_pu.copy(), np.zeros(grid.size, dtype=bool)
    online, shift = np.ones(len(grid.sources), dtype=bool), np.zeros(len(grid.sources))
    for event in (event for event in scenario.events if event.at_s <= time_s):
        if isinstance(event, TripBranch | CloseBranch):
            ends, sign = grid.branch_rows[int(event.branch)], 1 - 2 * isinstance(event, TripBranch)
            two_port = np.reshape(grid.branches[int(event.branch)].admittance_pu, (2, 2))
            np.add.at(matrix, np.ix_(ends, ends), sign * two_port)
            continue
        row = int(event.bus)
        if isinstance(event, Fault) and time_s < event.clear_s:
            shorted[row] |= event.x_pu == 0
            matrix[row, row] += 1 / (1j * event.x_pu) if event.x_pu else 0
        power[row] += (0.05 - 0.03j) * isinstance(event, LoadStep)
        online[grid.source_rows == row] &= not isinstance(event, TripSource)
        shift[grid.source_rows == row] += 0.07 * isinstance(event, SetpointStep)
    labels = connected_components(np.abs(matrix) > 1e-9, directed=False)[1]
    supply = np.r_[grid.slack_rows, grid.source_rows[online]]
    return matrix, power, shorted, online, shift, labels, supply


def plain_cut_off(supply, was, now):
    for island in np.unique(was[supply]):
        rows = supply[was[supply] == island]
        if len(set(now[rows])) > 1:
            return rows[now[rows] != np.bincount(now[rows]).argmax()]
    return None


def random_timelines(seed):
    rng = np.random.default_rng(seed)
    grid = random_grid(rng, int(rng.choice([8, 14, 50])))
    scenarios = [random_scenario(rng, grid) for _ in range(40)]
    return grid, scenarios, build_timelines(grid, scenarios, 5.0)


@pytest.mark.parametrize("seed", range(12))
def test_networks_islands_and_dead_buses_are_those_of_the_full_matrix(seed):
    grid, scenarios, timelines = random_timelines(seed)
    for scenario, timeline in zip(scenarios, timelines, strict=True):
        clears = [event.clear_s for event in scenario.events if isinstance(event, Fault)]
        times = sorted({-1, *(event.at_s for event in scenario.events), *clears})
        networks = {network.start_s: network for network in timeline.networks}
        was, ever_dead = plain_network(grid, Scenario(), 0)[5], np.zeros(grid.size, dtype=bool)
        for time_s in times:
            matrix, power, shorted, online, shift, now, supply = plain_network(
                grid, scenario, time_s
            )
            if (apart := plain_cut_off(supply, was, now)) is not None:
                assert timeline.first_split.at_s == max(time_s, 0)
                assert f"bus {some_of(apart)} is cut off" in timeline.first_split.detail
                break
            network, was = networks[time_s] if time_s >= 0 else timeline.before_events, now
            np.testing.assert_allclose(network.admittance.toarray(), matrix, atol=1e-12)
            np.testing.assert_allclose(network.loads.power_pu, power)
            np.testing.assert_allclose(network.setpoint_shift_pu, shift)
            assert (network.shorted == shorted).all()
            assert (network.online == online).all()
            assert (network.dead == ~np.isin(now, now[supply])).all()
            assert ((network.islands[:, None] == network.islands) == (now[:, None] == now)).all()
            ever_dead |= network.dead & (network in timeline.networks)
        else:
            assert timeline.islanding is timeline.first_split is None
            assert timeline.dead_rows.tolist() == np.flatnonzero(ever_dead).tolist()


def packed(grid, timelines):
    count, pattern = len(timelines), timelines[0].before_events.pattern
    layout, nothing = layout_for(pattern, (0,), frozenset()), np.zeros((count, 0), dtype=complex)
    batch = Batch(
        timelines, nothing, grid.units.initial_values(), np.full(count, np.inf), np.arange(6.0)
    )
    return layout, pack_scenarios(layout, grid.units, batch, np.arange(count), 1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_events_edit_the_table_into_each_network(seed):
    grid, _, found = random_timelines(seed)
    for _, group in groupby(found, key=lambda t: t.before_events.pattern):
        timelines = 2 * list(group)
        layout, events = packed(grid, timelines)
        for timeline, span in zip(timelines, events.span, strict=True):
            table = events.tables[0].copy()
            for network, event in zip(timeline.networks, range(*span), strict=True):
                edits = slice(*events.event_edits[event : event + 2])
                table[events.edit_slot[edits]] = events.edit_value[edits]
                loads, off = network.loads, network.at_zero_volts
                drawn = np.array([loads.power_pu, loads.current_pu, loads.impedance_pu]) * ~off
                whole = np.r_[
                    network.admittance_values[layout.entry_order],
                    np.vstack([drawn, off, grid.operating_point])[:, layout.row].ravel(),
                    network.online + 1j * network.setpoint_shift_pu,
                ]
                assert events.event_time_s[event] == network.start_s
                assert (table == whole).all()


def test_a_matrix_and_a_trip_come_to_the_same_network():
    grid = mesh(40)
    by_matrix = Scenario(admittance=coo_array(matrix_without(grid, "1", "37")))
    by_events = Scenario(events=tuple(TripBranch(at_s=0, branch=name) for name in ("1", "37")))
    first, second = build_timelines(grid, [by_matrix, by_events], 1)
    assert first.islanding == second.islanding is not None


def test_outages_take_no_more_memory_on_a_larger_grid():
    def bytes_per_outage(grid):
        trips = [Scenario(events=(TripBranch(at_s=1, branch=str(k)),)) for k in range(1, 302)]
        packed(grid, build_timelines(grid, trips[:1], 5))
        one = peak_bytes(lambda: packed(grid, build_timelines(grid, trips[:1], 5)))
        return (peak_bytes(lambda: packed(grid, build_timelines(grid, trips[1:], 5))) - one) / 300

    assert bytes_per_outage(mesh(2000)) < 1.2 * bytes_per_outage(mesh(200))


def test_a_grid_remembers_a_bounded_number_of_outages_and_is_not_kept_alive(monkeypatch):
    monkeypatch.setattr(switching, "MOST_REMEMBERED", 10)
    grid = mesh(40)
    trips = [Scenario(events=(TripBranch(at_s=1, branch=b.id),)) for b in grid.branches]
    build_timelines(grid, trips, 1)
    assert 0 < len(Network.base_case(grid).state.base.switched) <= 10
    alive = weakref.ref(grid)
    del grid
    gc.collect()
    assert alive() is None


def test_a_remembered_split_comes_at_its_own_time_and_with_its_own_plants():
    def splits(grid, at_s):
        trips = [Scenario(events=(TripBranch(at_s=at_s, branch=b.id),)) for b in grid.branches]
        return [
            (
                each.islanding,
                each.first_split,
                each.cut_off_sources,
                each.networks[-1].state.tripped,
            )
            for each in build_timelines(grid, trips, 2)
        ]

    known = BUILTIN_GRIDS["ieee39-machines"]()
    splits(known, 1)
    remembered = splits(known, 2)
    assert remembered == splits(replace(known), 2)
    assert {split.at_s for _, split, *_ in remembered if split} == {2}
    assert {(bool(end), bool(plants)) for end, _, plants, _ in remembered} == {
        (False, False),
        (False, True),
        (True, False),
    }


@pytest.mark.parametrize("entry", [2e15j, 1.7e308 + 1.7e308j])
def test_a_huge_matrix_entry_is_refused(entry):
    matrix = coo_array(([entry], ([0], [1])), shape=(14, 14))
    with pytest.raises(InputError, match=r"^scenarios\[1\].admittance: .*per unit"):
        build_timelines(BUILTIN_GRIDS["ieee14-droop"](), [Scenario(), Scenario(None, matrix)], 1)


@pytest.mark.parametrize("picks", [[], [0], [1, 1], [0, 1, 0], [2, 0, 2, 1]])
def test_distinct_timelines_give_back_each_scenarios_own(picks):
    scenarios = [Scenario(events=(TripBranch(at_s=k, branch="7"),)) for k in picks]
    timelines = build_timelines(BUILTIN_GRIDS["ieee14-droop"](), scenarios, 2)
    different, which = distinct(timelines)
    assert (len(different), [different[k] for k in which]) == (len(set(picks)), timelines)
