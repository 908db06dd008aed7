"""Turns the voltages that a user gives into a state that meets the load equations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voltfold.grid_cases.arrays import Complexes, Flags, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.grid import Grid
from voltfold.grid_cases.manifold import Manifold
from voltfold.grid_cases.power_balance import generation_pu
from voltfold.grid_cases.scenario import Scenario
from voltfold.grid_cases.timeline import Timeline
from voltfold.models.grid.compiled.engine import CompiledEngine
from voltfold.models.grid.device_law import DeviceLaw
from voltfold.models.grid.engine import Batch
from voltfold.models.grid.traces import FINISHED

LARGEST_VOLTAGE_PU = 1e6
SMALLEST_MOVE_PU = 1e-6
ROUNDING_PU = 1e-3  # of an operating point that is sent back beside a matrix


@dataclass(frozen=True, eq=False)
class Starts:
    voltages: Complexes  # (scenario, bus)
    emf: Complexes  # (scenario, source)
    correction_pu: Reals  # (scenario,) the most that any given voltage had to move
    solved: Flags  # (scenario,)


def consistent_starts(
    grid: Grid,
    impedance_pu: Complexes,
    scenarios: Sequence[Scenario],
    timelines: Sequence[Timeline],
) -> Starts:
    """Without voltages, a scenario starts with the sources as they are at the operating point."""
    count = len(scenarios)
    starts = Starts(
        voltages=np.tile(grid.operating_point, (count, 1)),
        emf=np.tile(grid.emf_pu(impedance_pu), (count, 1)),
        correction_pu=np.zeros(count),
        solved=np.ones(count, dtype=bool),
    )
    members = [index for index, scenario in enumerate(scenarios) if scenario.voltages is not None]
    if not members:
        return starts
    given = _checked(grid, scenarios, members)
    kept, solved = given[:, grid.source_rows], np.ones(len(members), dtype=bool)
    for k, index in enumerate(members):
        if scenarios[index].start == "nearest":
            nearest = _nearest(grid, timelines[index], given[k])
            solved[k] = nearest is not None
            kept[k] = kept[k] if nearest is None else nearest[grid.source_rows]
    voltages, loads_solved = _solve_loads(grid, [timelines[index] for index in members], kept)
    solved &= loads_solved
    voltages[~solved] = grid.operating_point
    emf = voltages[:, grid.source_rows]
    if impedance_pu.any():
        for k, index in enumerate(members):
            network = timelines[index].before_events
            power = generation_pu(network.admittance, network.loads, voltages[k])[grid.source_rows]
            emf[k] += impedance_pu * np.conj(power / emf[k])
    starts.voltages[members], starts.emf[members], starts.solved[members] = voltages, emf, solved
    starts.correction_pu[members] = np.where(solved, np.abs(voltages - given).max(axis=1), 0)
    _refuse_lost_moves(grid, scenarios, members, given, starts.correction_pu[members])
    return starts


def _checked(grid: Grid, scenarios: Sequence[Scenario], members: list[int]) -> Complexes:
    def refuse(culprits: Flags | list[bool], problem: str) -> None:
        if np.any(culprits):
            raise InputError(f"scenarios[{members[int(np.argmax(culprits))]}].voltages", problem)

    lists = [np.asarray(scenarios[index].voltages) for index in members]
    refuse(
        [np.shape(voltages) != (grid.size,) for voltages in lists],
        f"needs {grid.size} values, one for each of the grid's bus_ids.",
    )
    given = np.array(lists, dtype=complex)
    refuse(~(np.abs(given) < LARGEST_VOLTAGE_PU).all(axis=1), "must be finite, and per unit.")
    refuse(
        (np.abs(given[:, grid.source_rows]) < 1e-9).any(axis=1), "a source's voltage cannot be 0."
    )
    return given


def _refuse_lost_moves(
    grid: Grid,
    scenarios: Sequence[Scenario],
    members: list[int],
    given: Complexes,
    correction_pu: Reals,
) -> None:
    """Load voltages that already suit a changed matrix are no move, and lose nothing."""
    moved = np.abs(given - grid.operating_point)
    nearest = np.array([scenarios[index].start == "nearest" for index in members])
    at_sources = moved[:, grid.source_rows].max(axis=1, initial=0)
    at_loads = moved[:, grid.load_rows].max(axis=1, initial=0)
    counted = np.where(nearest, np.maximum(at_sources, at_loads), at_sources)
    largest = moved.max(axis=1)
    # Sources that differ only by the rounding of a typed value have not been moved.
    lost = (largest > SMALLEST_MOVE_PU) & (counted <= np.minimum(1e-4, 0.01 * largest))
    lost &= correction_pu > 0.1 * largest
    lost &= np.array([scenarios[index].history is None for index in members])
    lost &= (largest > ROUNDING_PU) | [scenarios[index].admittance is None for index in members]
    if lost.any():
        raise InputError(
            f"scenarios[{members[int(lost.argmax())]}].voltages",
            "only load buses or the slack are moved. Their voltages follow from the sources', so"
            " this would have no effect. To disturb a load, send a load_step event; to move the"
            ' whole grid towards these load voltages, set "start": "nearest". The slack cannot be'
            " moved.",
        )


def _nearest(grid: Grid, timeline: Timeline, given: Complexes) -> Complexes | None:
    target = np.where(timeline.before_events.dead, 0, given)
    target[grid.slack_rows] = grid.operating_point[grid.slack_rows]
    return Manifold.of(grid, timeline.before_events).nearest(target)


def _solve_loads(
    grid: Grid, timelines: list[Timeline], terminals: Complexes
) -> tuple[Complexes, Flags]:
    """A rollout of no length, with every source holding its bus at the given voltage."""
    networks = {id(timeline.before_events): timeline.before_events for timeline in timelines}
    still = {key: Timeline(network, (network,), None, False) for key, network in networks.items()}
    batch = Batch(
        timelines=[still[id(timeline.before_events)] for timeline in timelines],
        voltages=np.empty((len(timelines), 0), dtype=complex),  # the compiled engine reads only emf
        emf=terminals,
        halt_s=np.full(len(timelines), np.inf),
        time_s=np.zeros(1),
    )
    traces = CompiledEngine.learned(grid, DeviceLaw.frozen(len(grid.sources))).run(batch)
    return traces.voltages[:, 0], traces.ending == FINISHED
