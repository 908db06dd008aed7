"""Turns the voltages that a user gives into a state that meets the load equations."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from voltfold.grid_cases.analysis.manifold import Manifold
from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.devices.learned.neural_droop import NeuralDroop
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.devices.unit_set import Terminals, UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import Timeline, by_snapshot
from voltfold.models.grid.simulation.engine import Batch, Engine
from voltfold.models.grid.simulation.traces import FINISHED, Traces
from voltfold.models.threads import stop_if_abandoned

LARGEST_VOLTAGE_PU = 1e6
SMALLEST_MOVE_PU = 1e-6
ROUNDING_PU = 1e-3  # of an operating point that is sent back beside a matrix
ALIKE_FACTOR = 3.0  # rounding alone can set two corrections this far apart


class Starts(NamedTuple):
    voltages: Complexes  # (scenario, bus)
    emf: Complexes  # (scenario, source) the Thevenin emf; NaN to start in equilibrium
    correction_pu: Reals  # (scenario,) the most that any given voltage had to move
    offset_mw: Reals  # (scenario,) the furthest that a source's power is from its set point
    solved: Flags  # (scenario,)
    # (scenario,) where the voltages are still as given, and only `emf` holds. The engine's first
    # sample is the start, so solving for it beforehand would be the same work twice.
    pending: Flags

    def part(self, first: int, end: int) -> "Starts":
        return Starts._make([values[first:end] for values in self])

    def completed(self, timelines: Sequence[Timeline], traces: Traces) -> "Starts":
        """With none pending, from what the engine made of them."""
        if not self.pending.any():
            return self
        found = self.pending & (traces.samples > 0)
        failed = self.pending ^ found
        voltages = np.where(found[:, None], traces.voltages[:, 0], self.voltages)
        correction_pu = np.where(found, np.abs(voltages - self.voltages).max(1), self.correction_pu)
        offset_mw = self.offset_mw.copy()
        for grid, members in by_snapshot(timelines).items():
            if np.count_nonzero(failed):
                voltages[members[failed[members]]] = grid.operating_point
            own = members[found[members]]
            networks = [timelines[k].before_events for k in own.tolist()]
            offset_mw[own] = _offset_mw(grid, terminals_under(grid, networks, voltages[own]))
        none = np.zeros(len(found), dtype=bool)
        return Starts(voltages, self.emf, correction_pu, offset_mw, self.solved & ~failed, none)


def consistent_starts(
    engine: Engine, scenarios: Sequence[Scenario], timelines: Sequence[Timeline], sampled: Flags
) -> Starts:
    """Without voltages, a scenario starts with the sources as they are at its operating point.

    `sampled` are the scenarios that will have a sample at t = 0, with no event before it.
    """
    groups = by_snapshot(timelines)
    if len(groups) == 1:
        return _of_one_snapshot(engine, scenarios, timelines, sampled)
    starts = _in_equilibrium(engine.grid, len(scenarios))
    for members in groups.values():
        listed = members.tolist()
        own = [scenarios[k] for k in listed], [timelines[k] for k in listed], sampled[members]
        try:
            for whole, part in zip(starts, _of_one_snapshot(engine, *own), strict=True):
                whole[members] = part
        except InputError as error:
            raise error.among(listed) from None
    return starts


def _of_one_snapshot(
    engine: Engine, scenarios: Sequence[Scenario], timelines: Sequence[Timeline], sampled: Flags
) -> Starts:
    grid, impedance_pu, count = timelines[0].grid, engine.units.source_impedance_pu, len(scenarios)
    indices = [index for index, scenario in enumerate(scenarios) if scenario.voltages is not None]
    if not indices:
        return _in_equilibrium(grid, count)
    members, given = np.array(indices), _checked(grid, scenarios, indices)
    nearest = np.array([scenarios[index].start == "nearest" for index in indices])
    lost_above_pu = _lost_above_pu(grid, scenarios, members, given, nearest)
    own = [(scenarios[index], timelines[index]) for index in indices]
    either = np.array([t.matrix_changed and not s.history for s, t in own])
    pending = sampled[members] & ~nearest & ~either & np.isinf(lost_above_pu)
    pending &= engine.solves_starts and not np.count_nonzero(impedance_pu)
    if np.count_nonzero(pending) == count:  # as in most large batches
        return Starts(
            given, given[:, grid.source_rows], np.zeros(count), np.zeros(count), pending, pending
        )
    starts = _in_equilibrium(grid, count)
    starts.pending[members] = pending
    starts.voltages[members], starts.emf[members] = given, given[:, grid.source_rows]
    if pending.all():
        return starts
    members, given, nearest, either, lost_above_pu = (
        values[~pending] for values in (members, given, nearest, either, lost_above_pu)
    )
    networks = [timelines[index].before_events for index in members.tolist()]
    units = grid.with_set_points(engine.units)
    try:
        for k in _before_their_matrices(engine, grid, networks, given, either):
            networks[k] = Network.base_case(grid)
        voltages, solved = _solved(engine, grid, networks, given, nearest)
    except InputError as error:
        raise error.among(members.tolist()) from None
    starts.voltages[members], starts.solved[members] = voltages, solved
    terminals = terminals_under(grid, networks, voltages)
    starts.emf[members], starts.offset_mw[members] = (
        units.thevenin_emf(terminals),
        _offset_mw(grid, terminals),
    )
    starts.correction_pu[members] = np.where(solved, np.abs(voltages - given).max(axis=1), 0)
    lost = starts.correction_pu[members] > lost_above_pu
    if lost.any():
        raise InputError(
            f"scenarios[{members[lost.argmax()]}].voltages",
            "only load buses or the slack are moved. Their voltages follow from the sources', so"
            " this would have no effect. To disturb a load, send a load_step event; to move the"
            ' whole grid towards these load voltages, set "start": "nearest". The slack cannot be'
            " moved.",
        )
    return starts


def _before_their_matrices(
    engine: Engine, grid: Grid, networks: list[Network], given: Complexes, either: Flags
) -> list[int]:
    """Of those that may be `either`, the voltages that do not meet their matrix's load equations.

    A change between two sources shows in no load equation. Then they are from before it if that
    leaves the sources' internal voltages much nearer to their equilibrium.
    """
    chosen, units = either.nonzero()[0], grid.with_set_points(engine.units)
    if not len(chosen):
        return []
    given, corrections_pu, moves_pu = given[chosen], [], []
    for reading in ([networks[k] for k in chosen], [Network.base_case(grid)] * len(chosen)):
        try:
            voltages, solved = _solved(
                engine, grid, reading, given, np.zeros(len(chosen), dtype=bool)
            )
        except InputError as error:
            raise error.among(chosen.tolist()) from None
        corrections_pu.append(np.where(solved, np.abs(voltages - given).max(axis=1), np.inf))
        moved = units.thevenin_emf(terminals_under(grid, reading, voltages)) - units.thevenin_emf()
        moves_pu.append(np.linalg.norm(moved, axis=1))
    under_pu, before_pu = (each + SMALLEST_MOVE_PU for each in corrections_pu)
    meets_matrix = under_pu <= np.minimum(ROUNDING_PU, ALIKE_FACTOR * before_pu)
    meets_both = meets_matrix & (before_pu <= ALIKE_FACTOR * under_pu)
    rests_before = ALIKE_FACTOR * moves_pu[1] < moves_pu[0]
    return list(chosen[~meets_matrix | (meets_both & rests_before)].tolist())


def _in_equilibrium(grid: Grid, count: int) -> Starts:
    return Starts(
        voltages=grid.operating_point[None].repeat(count, axis=0),
        emf=np.full((count, len(grid.sources)), complex(np.nan)),
        correction_pu=np.zeros(count),
        offset_mw=np.zeros(count),
        solved=np.ones(count, dtype=bool),
        pending=np.zeros(count, dtype=bool),
    )


def _checked(grid: Grid, scenarios: Sequence[Scenario], members: list[int]) -> Complexes:
    def refusal(culprits: ArrayLike, problem: str) -> InputError:
        return InputError(f"scenarios[{members[int(np.argmax(culprits))]}].voltages", problem)

    rows = [np.asarray(scenarios[index].voltages) for index in members]
    if {row.shape for row in rows} != {(grid.size,)}:
        misshapen = [row.shape != (grid.size,) for row in rows]
        raise refusal(misshapen, f"needs {grid.size} values, one for each of the grid's bus_ids.")
    given = np.concatenate(rows, dtype=complex, casting="unsafe").reshape(-1, grid.size)
    vm_pu = np.abs(given)
    if not (sound := vm_pu < LARGEST_VOLTAGE_PU).all():
        raise refusal(~sound.all(axis=1), "must be finite, and per unit.")
    if (zero := vm_pu[:, grid.source_rows[Network.base_case(grid).online]] < 1e-9).any():
        raise refusal(zero.any(axis=1), "a source's voltage cannot be 0.")
    return given


def _lost_above_pu(
    grid: Grid, scenarios: Sequence[Scenario], members: Indices, given: Complexes, nearest: Flags
) -> Reals:
    """The correction above which all that a scenario moved would be lost; mostly infinite.

    Load voltages that already suit a changed matrix are no move, need no correction and lose
    nothing.
    """
    # Bus by scenario, as NumPy is slow to reduce short rows.
    moved = np.abs(given - grid.operating_point).T.copy()
    counted, largest = moved[grid.source_rows].max(axis=0, initial=0), moved.max(axis=0)
    if nearest.any():
        at_loads = moved[grid.load_rows].max(axis=0, initial=0)
        counted = np.where(nearest, np.maximum(counted, at_loads), counted)
    # Sources that differ only by the rounding of a typed value have not been moved.
    at_risk = (largest > SMALLEST_MOVE_PU) & (counted <= np.minimum(1e-4, 0.01 * largest))
    for k in at_risk.nonzero()[0]:
        scenario = scenarios[members[k]]
        rounded = largest[k] <= ROUNDING_PU and scenario.admittance is not None
        at_risk[k] = scenario.history is None and not rounded
    return np.where(at_risk, 0.1 * largest, np.inf)


def _solved(
    engine: Engine, grid: Grid, networks: list[Network], given: Complexes, nearest: Flags
) -> tuple[Complexes, Flags]:
    """`grid` is the engine's, or a snapshot of that."""
    kept, solved = given[:, grid.source_rows], np.ones(len(given), dtype=bool)
    for k in nearest.nonzero()[0]:
        stop_if_abandoned()
        found = _nearest(grid, networks[k], given[k])
        solved[k] = found is not None
        kept[k] = kept[k] if found is None else found[grid.source_rows]
    voltages, loads_solved = _solve_loads(_holding_engine(engine.grid), grid, networks, kept)
    solved &= loads_solved
    voltages[~solved] = grid.operating_point
    return voltages, solved


def _offset_mw(grid: Grid, terminals: Terminals) -> Reals:
    power_pu = (terminals.voltage * terminals.current.conj() - grid.source_power_pu).real
    return np.asarray(np.abs(power_pu).max(axis=1, initial=0) * grid.base_mva)


def terminals_under(grid: Grid, networks: Sequence[Network], voltages: Complexes) -> Terminals:
    """The sources' voltages and currents, given each scenario's network and voltages."""
    rows, sharing = grid.source_rows, defaultdict(list)
    for k, network in enumerate(networks):
        sharing[network].append(k)
    terminal = voltages.take(rows, axis=1)
    vm_pu, current = np.abs(terminal), np.empty_like(terminal)
    if grid.has_units_out:  # on a dead bus, as in `Grid.terminals`
        terminal = np.where(terminal == 0, 1, terminal)
    for network, listed in sharing.items():
        members = slice(None) if len(sharing) == 1 else np.array(listed)
        to_load = np.conj(network.loads.at(rows).consumption_pu(vm_pu[members]) / terminal[members])
        current[members] = (network.admittance @ voltages[members].T)[rows].T + to_load
    return Terminals(terminal, current)


def _nearest(grid: Grid, network: Network, given: Complexes) -> Complexes | None:
    target = np.where(network.dead, 0, given)
    target[grid.slack_rows] = grid.operating_point[grid.slack_rows]
    return Manifold.of(grid, network).nearest(target)


def _solve_loads(
    engine: Engine, grid: Grid, networks: list[Network], terminals: Complexes
) -> tuple[Complexes, Flags]:
    """A rollout of no length, with every source holding its bus at the given voltage."""
    still = {network: Timeline(grid, network, (network,), None, False) for network in set(networks)}
    batch = Batch(
        timelines=[still[network] for network in networks],
        voltages=np.empty((len(networks), 0), dtype=complex),  # the compiled engine reads none
        initial=engine.units.initial_values(thevenin_emf=np.where(terminals == 0, 1, terminals)),
        halt_s=np.full(len(networks), np.inf),
        time_s=np.zeros(1),
    )
    traces = engine.run(batch)
    return traces.voltages[:, 0], traces.ending == FINISHED


@lru_cache(maxsize=32)
def _holding_engine(grid: Grid) -> Engine:
    # Only now, so that a model can be read and listed without Numba.
    from voltfold.models.grid.simulation.cpu.engine import CompiledEngine

    return CompiledEngine(grid, holding_units(grid))


def holding_units(grid: Grid) -> UnitSet:
    """Each holds its bus's voltage where it starts."""
    still = NeuralDroop()
    return grid.assemble([Unit(source.bus, source.rating_pu, still) for source in grid.sources])
