"""Refuses frames that break the load equations, with the likeliest cause."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from voltfold.grid_cases.arrays import or_zero
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.load_model import EXAMPLE, read_load_model
from voltfold.grid_cases.network.loads import DEFAULT_BREAK_PU
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.checks.balance import Allowance, Equations
from voltfold.grid_cases.recordings.checks.frames import Frames
from voltfold.grid_cases.scenarios.events import CloseBranch, TripBranch
from voltfold.grid_cases.scenarios.switching import apply_event

USUAL_LOAD_MODELS = "impedance", "current", "power", EXAMPLE


def check_load_equations(frames: Frames, allowance: Allowance) -> None:
    for index, segment in enumerate(frames.segments):
        if violation := allowance.violation(frames.errors_pu[segment]):
            bad = slice(segment.start + violation.start, segment.start + violation.stop)
            row, amount = worst_mismatch(frames, frames.equations[index], bad)
            until = f" to {frames.when(bad.stop - 1)}" if bad.stop - bad.start > 1 else ""
            error_pu = np.abs(frames.errors_pu[bad]).max()
            raise InputError(
                frames.name,
                f"the load equations do not hold {'from' if until else 'at'}"
                f" {frames.when(bad.start)}{until}: {amount}. The voltages are off by up to"
                f" {error_pu:.2g} pu, with noise of {allowance.noise_pu:.1g} pu."
                f" {_cause(frames, index, bad, row, allowance)}",
            )


def worst_mismatch(frames: Frames, equations: Equations, bad: slice) -> tuple[int, str]:
    """The row that is most to blame, and in words by how much."""
    grid, network, v = frames.grid, equations.network, frames.voltages[bad]
    stray_pu = np.abs(or_zero(v)).mean(axis=0) * network.at_zero_volts
    if stray_pu.max() > 0.5 * np.abs(equations.errors_pu(v)).mean(axis=0).max():
        row = int(stray_pu.argmax())
        state = "shorted" if network.shorted[row] else "dead"
        return row, f"bus {grid.bus_ids[row]} should be {state} and is at {stray_pu[row]:.3g} pu"
    power = equations.unexplained_load_pu(v)
    # A swinging mismatch has no mean, and a noisy one no telling frame; smoothing serves both.
    parts = np.array([part.mean(axis=0) for part in np.array_split(power, -(-len(v) // 16))])
    # Noise makes more power at a bus with larger admittances.
    weight = np.sqrt(np.maximum(np.abs(network.admittance.diagonal()), 1e-9))
    row = int((np.abs(parts) ** 2 / weight).mean(axis=0).argmax())
    mva = parts[np.abs(parts[:, row]).argmax(), row] * grid.base_mva
    return row, (
        f"bus {grid.bus_ids[row]} draws {mva.real:+.3g} MW and {mva.imag:+.3g} Mvar more than the"
        " grid and the events account for"
    )


def _cause(frames: Frames, index: int, bad: slice, row: int, allowance: Allowance) -> str:
    v, segment = frames.voltages[bad], frames.segments[index]
    fitting = []
    for network, cause in _alternatives(frames, index, bad, row):
        errors_pu = Equations(frames.grid, network).errors_pu(v)
        if allowance.violation(errors_pu) is None:
            fitting.append((float(np.linalg.norm(errors_pu)), cause))
    if fitting:  # under noise, several may
        return min(fitting, key=lambda each: each[0])[1]
    bus, loads = frames.grid.bus_ids[row], frames.equations[index].network.loads
    lowest_pu = np.abs(v[:, row]).min()
    breaks = loads.power_pu[row] or loads.current_pu[row]
    if lowest_pu < max(loads.break_pu, DEFAULT_BREAK_PU) and breaks:
        return (
            f"Bus {bus} is down to {lowest_pu:.2f} pu: check the fault's impedance, that the grid"
            " was imported with the simulator's load_model, and that its load_break_pu of"
            f" {loads.break_pu:g} is where the simulator's loads turn into impedances."
        )
    if len(v) == 1 < segment.stop - segment.start:
        return "A single frame is likely a bad value; blank it or delete the row."
    if index and bad.start == segment.start:
        return (
            f"Check the place and size of the event at {frames.changes_s[index - 1]:.15g} s,"
            " whether another is missing, and that the grid was imported with the simulator's"
            " load_model."
        )
    return (
        f"Likely an event at or near bus {bus} is missing, or the grid was not imported with the"
        " simulator's load_model. If the error is within the accuracy of the recording, raise"
        " tolerance_pu."
    )


def _alternatives(
    frames: Frames, index: int, bad: slice, row: int
) -> Iterator[tuple[Network, str]]:
    """Other networks that the frames may fit, each with what that would mean."""
    grid, network = frames.grid, frames.equations[index].network
    segment = frames.segments[index]
    if index and bad.start == segment.start:
        event = f"the event at {frames.changes_s[index - 1]:.15g} s"
        yield (
            frames.equations[index - 1].network,
            f"These frames fit the grid as it was before {event}: it happened later, or never.",
        )
    if index < len(frames.changes_s) and bad.stop == segment.stop:
        event = f"the event at {frames.changes_s[index]:.15g} s"
        yield (
            frames.equations[index + 1].network,
            f"These frames fit the grid as it is after {event}: it happened earlier.",
        )
    loads = network.loads
    for break_pu in sorted({0.0, 0.5, 0.6, DEFAULT_BREAK_PU, 0.8} - {loads.break_pu}):
        yield (
            network.with_loads(replace(loads, break_pu=break_pu)),
            f"These frames fit load_break_pu={break_pu:g}, and the grid has {loads.break_pu:g}:"
            " import the grid again with the simulator's value.",
        )
    yield from _other_load_models(grid, network)
    for at in np.flatnonzero((grid.branch_rows == row).any(axis=1)):
        branch, closed = grid.branches[at].id, network.branch_pu[at, 1] != 0
        switch = (TripBranch if closed else CloseBranch)(at_s=0, branch=branch)
        switched = Network(network.start_s, apply_event(grid, network.state, switch))
        if switched.islands.max() == network.islands.max():  # else there is nothing to solve
            yield (
                switched,
                f"These frames fit the grid with branch {branch} {'open' if closed else 'closed'}:"
                f" a {switch.type} event is likely missing, or names another branch.",
            )


def _other_load_models(grid: Grid, network: Network) -> Iterator[tuple[Network, str]]:
    """The network as other imports would give it, so that following the advice ends the refusal."""
    own, vm_pu = grid.loads, np.abs(grid.operating_point)
    steps_pu = network.loads.power_pu - own.power_pu
    for given in USUAL_LOAD_MODELS:
        model = read_load_model(given)
        loads, fit = model.applied(own, vm_pu), f"These frames fit loads with {model}"
        # The grid's own break comes first, and so wins where the voltages cannot tell.
        breaks_pu = [own.break_pu] + ([] if given == "impedance" else [0.0, DEFAULT_BREAK_PU])
        for break_pu in dict.fromkeys(breaks_pu):
            also = "" if break_pu == own.break_pu else f" and load_break_pu={break_pu:g}"
            other = replace(loads, power_pu=loads.power_pu + steps_pu, break_pu=break_pu)
            yield (
                network.with_loads(other),
                f"{fit}: import the grid again with load_model={given}{also}.",
            )
        if steps_pu.any() and given != "power":
            yield (
                network.with_loads(model.applied(network.loads, vm_pu)),
                f"{fit}, the load steps too. A load_step is constant power under any load_model:"
                f" simulate it as such, on a grid imported with load_model={given}.",
            )
