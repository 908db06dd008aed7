"""Checks a user's window, and gives the voltage and the current at each source's terminal."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter

from voltfold.grid_cases.arrays import Complexes, Flags, Indices, Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.grid_cases.recordings.checks.balance import roughness_pu
from voltfold.grid_cases.recordings.frequency_offset import frequency_offset_hz
from voltfold.grid_cases.scenarios.scenario import Window
from voltfold.grid_cases.scenarios.timeline import window_timeline
from voltfold.grid_cases.wording import some_of
from voltfold.models.grid.estimation.state_estimation import reconciled

SHORTEST_S, LONGEST_S, MOST_SAMPLES = 1.9, 60.0, 20_000
LONGEST_GAP_S = 0.045  # 25 Hz, or a missing frame at 50 Hz
LOST_FRAME_S, LOST_SHARE = (
    0.085,
    0.1,
)  # a slower rate may lose single frames, for this share of time
STEP_S = 0.02  # faster samples are averaged down to about this
AT_EVENT_S = 2e-4  # a sample this close to an event may show either side of it
SAME_EVENT_S = 0.01  # changes this close count as one, if no sample lies between them
VOLTAGE_RANGE_PU = 0.2, 2.0  # of each bus's highest magnitude
JUMP_OVER_BEND, SMALLEST_JUMP_PU, MOST_JUMPS = 8.0, 1e-4, 12
SIGNIFICANT = 4.0  # standard deviations


@dataclass(frozen=True, eq=False)
class Reading:
    grid: Grid  # or a snapshot
    time_s: Reals  # (sample,) from the window's first
    networks: list[Network]  # each has a sample
    sources: Indices  # those that were measured
    voltage: Complexes  # (sample, those)
    current: Complexes
    noise_pu: float  # on each part of each voltage
    # Whether the powers and the frequency are measured as the grid's set points are given.
    is_exact: bool
    last_voltages: Complexes | None  # (bus,); terminals do not tell them
    untimed: tuple[int, ...]  # networks that start at a jump for which no event is listed
    notes: tuple[str, ...]

    @property
    def parts(self) -> list[slice]:
        return _parts(self.time_s, self.networks)


def read_window(grid: Grid, window: Window, *, checked: bool = True) -> Reading:
    """A simulated window need not be `checked` against the load equations."""
    rows = np.arange(grid.size) if window.rows is None else window.rows
    time_s, voltages = _times(window), np.asarray(window.voltages, dtype=complex)
    timeline, notes = window_timeline(grid, window), list[str]()
    first = timeline.networks[0]
    _check_voltages(
        grid, window, rows, grid.source_rows[first.online & ~first.dead[grid.source_rows]]
    )
    if timeline.islanding:
        raise InputError(
            "events" if window.events else "admittance",
            f"{timeline.islanding.detail} End the window before that.",
        )
    kept = _away_from_events(time_s, timeline.networks)
    time_s, voltages = time_s[kept], voltages[kept]
    networks, untimed = _sampled(time_s, timeline.networks), tuple[int, ...]()
    if window.power_pu is not None:
        sources = np.array([grid.source_at(grid.bus_ids[row], "terminal.bus") for row in rows])
        current = _current(window.power_pu[kept], voltages)
        signals = np.c_[voltages, current / grid.ratings_pu[sources]]
        networks, untimed = _with_jumps(time_s, signals, networks, notes)
    turn = _frame(grid, time_s, voltages, rows, _parts(time_s, networks)[0], notes)[:, None]
    if window.power_pu is not None:
        terminal, current, last, is_exact = voltages / turn, current / turn, None, False
        noise_pu = float(np.median(roughness_pu(terminal, 6)))
    else:
        parts = list(zip(networks, _parts(time_s, networks), strict=True))
        clock_s = time_s + window.time_s[0]
        found = reconciled(grid, clock_s, voltages / turn, rows, parts, notes, checked=checked)
        voltages, noise_pu, is_exact = found
        power = [generation_pu(n.admittance, n.loads, voltages[own]) for n, own in parts]
        sources, terminal = np.arange(len(grid.sources)), voltages[:, grid.source_rows]
        current, last = _current(np.concatenate(power)[:, grid.source_rows], terminal), voltages[-1]
    reading = Reading(
        *(grid, time_s, networks, sources, terminal, current),
        *(noise_pu, is_exact, last, untimed, tuple(notes)),
    )
    return _averaged(reading)


def _current(power_pu: Complexes, voltage: Complexes) -> Complexes:
    return np.divide(power_pu, voltage, out=np.zeros_like(voltage), where=voltage != 0).conj()


def _parts(time_s: Reals, networks: list[Network]) -> list[slice]:
    edges = time_s.searchsorted([network.start_s for network in networks]).tolist()
    return list(map(slice, edges, [*edges[1:], len(time_s)]))


def _times(window: Window) -> Reals:
    """From the first."""
    time_s = np.asarray(window.time_s, dtype=float)
    if len(time_s) > MOST_SAMPLES:
        raise InputError("time_s", f"has more than {MOST_SAMPLES:,} samples; send fewer.")
    if not (np.abs(time_s) < 1e11).all():
        raise InputError("time_s", "must be finite, and in seconds.")
    gaps_s = np.diff(time_s)
    if (gaps_s < 0).any():
        k = int(np.argmax(gaps_s < 0)) + 1
        raise InputError(f"time_s[{k}]", "is earlier than the one before; times must rise.")
    if not SHORTEST_S <= gaps_s.sum() <= LONGEST_S:
        raise InputError(
            "time_s",
            f"spans {gaps_s.sum():g} s. Send from 2 s to {LONGEST_S:g} s of measurements, with the"
            " times in seconds.",
        )
    lost_s = gaps_s[gaps_s > LONGEST_GAP_S].sum()
    if gaps_s.max() > LOST_FRAME_S or lost_s > LOST_SHARE * gaps_s.sum():
        raise InputError(
            f"time_s[{gaps_s.argmax() + 1}]",
            f"comes {gaps_s.max():.3g} s after the one before, too long to follow the swings."
            f" Sample at 25 Hz or more. A few gaps may last up to {LOST_FRAME_S:g} s.",
        )
    return np.asarray(time_s - time_s[0])


def _check_voltages(grid: Grid, window: Window, rows: Indices, running: Indices) -> None:
    """`running` are the rows of the sources that run at its start."""
    field, voltages = "voltages" if window.power_pu is None else "terminal", window.voltages
    if voltages.shape != (len(window.time_s), len(rows)):
        raise InputError(
            field,
            f"needs {len(window.time_s)} rows, one for each time, of {len(rows)} values, one for"
            " each bus.",
        )
    vm_pu, (low, high) = np.abs(voltages), VOLTAGE_RANGE_PU
    is_dark = (vm_pu.max(axis=0) <= low) & np.isin(rows, running)
    if len(odd := np.argwhere(~(vm_pu < high) | is_dark)):
        sample, column = odd[0]
        raise InputError(
            field,
            f"bus {grid.bus_ids[rows[column]]} is at {vm_pu[sample, column]:.3g} pu in row"
            f" {sample}. Give per unit values, or kilovolts as vm_kv.",
        )
    if window.power_pu is None and len(missing := np.setdiff1d(running, rows)):
        raise InputError(
            "bus_ids",
            f"lacks the source at bus {some_of(grid.bus_ids[row] for row in missing)}. Send the"
            " voltages of all sources' buses, or one unit's terminal with both p_mw and q_mvar.",
        )


def _away_from_events(time_s: Reals, networks: tuple[Network, ...]) -> Flags:
    """Also without all but the last of samples at one time."""
    kept = np.diff(time_s, append=np.inf) > 1e-6
    for network in networks[1:]:
        kept &= np.abs(time_s - network.start_s) > AT_EVENT_S
    return kept


def _sampled(time_s: Reals, networks: tuple[Network, ...]) -> list[Network]:
    found, start_s = list[Network](), None
    for network, own in zip(networks, _parts(time_s, list(networks)), strict=True):
        start_s = network.start_s if start_s is None else start_s
        if own.stop == own.start:
            continue
        if network.start_s - start_s > SAME_EVENT_S:
            raise InputError(
                "events",
                f"no sample shows the grid between its changes {start_s:.6g} s and"
                f" {network.start_s:.6g} s into the window. Sample faster, or start after them.",
            )
        found.append(network if found else Network(float(time_s[0]), network.state))
        start_s = None
    return found


def _with_jumps(
    time_s: Reals, signals: Complexes, networks: list[Network], notes: list[str]
) -> tuple[list[Network], tuple[int, ...]]:
    """A terminal shows events that its owner may not know of. No curve must be drawn across one."""
    gaps_s = np.diff(time_s)
    slopes = np.diff(signals, axis=0) / gaps_s[:, None]
    bends = np.pad(np.linalg.norm(np.diff(slopes, axis=0), axis=1), 1, mode="edge")
    size = np.minimum(bends[:-1], bends[1:])  # a jump bends the curve into it and out of it
    usual = np.maximum(median_filter(bends, 21, mode="mirror")[1:], np.median(bends))
    is_jump = (size > JUMP_OVER_BEND * usual) & (size * gaps_s > SMALLEST_JUMP_PU)
    is_jump &= (size > np.linalg.norm(slopes, axis=1) / 2) & (size == maximum_filter1d(size, 3))
    is_jump[[own.stop - 1 for own in _parts(time_s, networks)[:-1]]] = False
    starts_s = (time_s[:-1] + gaps_s / 2)[is_jump].tolist()
    if len(starts_s) > MOST_JUMPS:
        raise InputError(
            "terminal",
            f"jumps {len(starts_s)} times where no event is listed, first {starts_s[0]:.3g} s into"
            " the window. Take out the bad frames, or list the events.",
        )
    if starts_s:
        listed = some_of(f"{start_s:.3g}" for start_s in starts_s)
        notes.append(f"The terminal jumps {listed} s into the window; list those events' times.")
    added = [Network(s, [n for n in networks if n.start_s < s][-1].state) for s in starts_s]
    ordered = sorted(networks + added, key=lambda network: network.start_s)
    return ordered, tuple(map(ordered.index, added))


def _frame(
    grid: Grid, time_s: Reals, voltages: Complexes, rows: Indices, first: slice, notes: list[str]
) -> Complexes:
    """(sample,) how the window's frame turns against the grid's.

    An infinite bus shows that, and so does a start at rest. A grid with no infinite bus has no
    fixed angle, so there the window keeps its last angles, from which a rollout goes on.
    """
    shown = voltages * grid.live_voltages[rows].conj()
    if (is_slack := np.isin(rows, grid.slack_rows)).any():
        shown, first = shown[:, is_slack], slice(None)
    noise_pu = float(np.median(roughness_pu(shown, 6)))
    offset_hz = frequency_offset_hz(time_s[first], shown[first], noise_pu)
    if offset_hz:
        notes.append(f"A frequency offset of {1e3 * offset_hz:+.3g} mHz is removed.")
    turn = np.exp(2j * np.pi * offset_hz * (time_s - time_s[-1]))
    if not grid.slacks:
        return np.asarray(turn)
    shown = shown[first] / turn[first, None]
    angle = np.angle(shown.sum())
    is_still = np.abs(shown - shown.mean(axis=0)).mean() < SIGNIFICANT * noise_pu + 1e-6
    is_clear = abs(angle) > SIGNIFICANT * noise_pu / shown.size**0.5
    return np.asarray(turn * np.exp(1j * angle * (is_clear and (is_still or is_slack.any()))))


def _averaged(reading: Reading) -> Reading:
    """Over steps of about `STEP_S`, never across an event. The last sample stays as it is."""
    time_s = reading.time_s
    if np.diff(time_s).min() > STEP_S / 2 + 1e-6:
        return reading
    firsts = [len(time_s) - 1]
    for own in reading.parts:
        steps = np.floor((time_s[own] - time_s[own.start]) / STEP_S + 1e-6)
        firsts += (own.start + np.unique(steps, return_index=True)[1]).tolist()
    starts = np.unique(firsts)
    counts = np.diff(starts, append=len(time_s))
    voltage, current = (
        np.asarray(np.add.reduceat(each, starts) / counts[:, None], complex)
        for each in (reading.voltage, reading.current)
    )
    return replace(
        reading,
        time_s=np.add.reduceat(time_s, starts) / counts,
        voltage=voltage,
        current=current,
        noise_pu=reading.noise_pu / counts.mean() ** 0.5,
        notes=(*reading.notes, f"The window was resampled to {1 / STEP_S:g} Hz."),
    )
