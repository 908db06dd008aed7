"""Lays a window out for each source's playback, with what is known of how the source starts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.recordings.checks.balance import roughness_pu
from voltfold.models.grid.estimation.window import SHORTEST_S, SIGNIFICANT, Reading
from voltfold.models.grid.training.playback.data import LOWEST_READABLE_PU, SourceData
from voltfold.models.grid.training.playback.segments import interpolated

SPLINE_DEGREE, FEWEST_ROWS = 3, 25
AT_REST_SHARE = 0.03  # of a source's movement: the most that it may move before the first event
# Of the rating: how far its set point may be from the grid's, if the measurements are not exact;
# and from the mean of a swing at its terminal.
SETPOINT_DOUBTS = 0.02, 0.2
LEAST_SWING_OVER_NOISE = 2.0  # noise alone seems to obey a swing equation: it is on both sides
SPEED_PER_CURRENT = 10.0  # in a swing: rad/s for each per unit of the rating
LEAST_NOISE_SHARE = 1e-6  # of the rating; the interpolation is no more exact


class Terminal(NamedTuple):
    """Of one source. Currents are on the grid's base."""

    source: int
    data: SourceData
    retimed: list[SourceData]  # each with one untimed jump later by its standard deviation
    time_s: Reals  # (row,) of the playback's residuals
    lively: int  # rows, after which there is only noise
    is_quiet: bool  # it never stands out from the noise
    movement_pu: float  # the RMS change of its current, in the frame of its voltage
    noise_pu: float  # on each part of the current
    voltage_noise_pu: float
    unrest_pu: float  # about how far its current is from equilibrium at the start; 0 at rest
    setpoint_doubt_pu: float


def terminals_of(reading: Reading) -> list[Terminal]:
    """Of the sources that run for long enough in it."""
    grid, time_s, first = reading.grid, reading.time_s, reading.parts[0]
    ratings_pu, voltage = grid.ratings_pu[reading.sources], reading.voltage
    own = reading.current * np.exp(-1j * np.angle(voltage))
    noise_pu = np.hypot(roughness_pu(own, 6), LEAST_NOISE_SHARE * ratings_pu)
    before, count = own[first].mean(axis=0), first.stop
    movement_pu = _rms(own - before)
    variance = _rms(own[first] - before) ** 2 / max(1 - 1 / count, 0.5) / 2
    is_still = variance < noise_pu**2 * (1 + SIGNIFICANT / count**0.5)
    unrest_pu = np.sqrt(variance) * ~is_still
    voltage_noise_pu = roughness_pu(voltage, 6)
    if count > 2:  # it may also start with a steady power, and a frequency of its own
        centred_s = time_s[first] - time_s[first].mean()
        turning = np.abs(centred_s @ np.angle(voltage[first] * voltage[0].conj()))
        turning *= turning > SIGNIFICANT * np.linalg.norm(centred_s) * (voltage_noise_pu + 1e-6)
        speed_rad_s = turning / (centred_s @ centred_s)
    else:
        speed_rad_s = np.zeros(len(before))

    # At rest, its own set points are a better guide than the grid's, unless they agree.
    stated = np.stack([each[reading.sources] for each in grid.terminals])
    measured = np.stack([voltage[first].mean(axis=0), reading.current[first].mean(axis=0)])
    turned = stated * np.exp(1j * np.angle(measured[0] / stated[0]))
    agrees = np.abs(measured - turned)[1] < SIGNIFICANT * noise_pu / count**0.5
    rests = (unrest_pu < AT_REST_SHARE * movement_pu) & ((count > 2) | agrees)
    rests &= count < len(time_s)
    moving, doubt_pu = stated, (not reading.is_exact) * SETPOINT_DOUBTS[0] * ratings_pu
    if reading.last_voltages is None:
        mean = np.stack([np.abs(voltage).mean(axis=0), own.mean(axis=0)])
        moving, doubt_pu = mean * np.exp(1j * np.angle(voltage[0])), SETPOINT_DOUBTS[1] * ratings_pu
    is_stated = agrees & reading.is_exact
    equilibrium = np.where(rests, np.where(is_stated, turned, measured), moving)
    doubt_pu = np.where(rests, ~is_stated * noise_pu / count**0.5 + 10 * unrest_pu, doubt_pu)
    away = np.abs(own - equilibrium[1] * np.exp(-1j * np.angle(equilibrium[0]))) ** 2
    turned_rad = np.abs(np.angle(voltage[1:] * voltage[:-1].conj()).sum(axis=0))
    governed_pu = turned_rad / time_s[-1] / SPEED_PER_CURRENT * ratings_pu
    unrest_pu = np.where(rests, 3 * unrest_pu, np.sqrt(away.mean(axis=0) + governed_pu**2))
    slip_pu = rests * speed_rad_s * ratings_pu / SPEED_PER_CURRENT
    unrest_pu, doubt_pu = unrest_pu + slip_pu, doubt_pu + slip_pu

    is_lively = uniform_filter1d(away, 25, axis=0) > (2 * LEAST_SWING_OVER_NOISE * noise_pu) ** 2
    last_s = np.maximum(np.where(is_lively, time_s[:, None], 0).max(axis=0), SHORTEST_S + 0.2)
    is_quiet = [
        np.std(own[time_s <= until_s, k].real) < LEAST_SWING_OVER_NOISE * noise_pu[k]
        for k, until_s in enumerate(last_s)
    ]
    layouts = [reading, *(_retimed(reading, network) for network in reading.untimed)]
    laid_out = [_laid_out(each, equilibrium, rests.tolist()) for each in layouts]
    found = []
    for k, (data, *retimed) in enumerate(zip(*laid_out, strict=True)):
        rows_s = data.elapsed_s[data.weight_s * data.readable > 0]
        lively = int(rows_s.searchsorted(last_s[k], side="right"))
        figures = movement_pu, noise_pu, voltage_noise_pu, unrest_pu, doubt_pu
        rows = rows_s, lively, bool(is_quiet[k])
        if lively >= FEWEST_ROWS:
            found.append(
                Terminal(
                    int(reading.sources[k]),
                    data,
                    retimed,
                    *rows,
                    *(float(each[k]) for each in figures),
                )
            )
    return found


def _rms(values: Complexes) -> Reals:
    return np.asarray(np.sqrt((np.abs(values) ** 2).mean(axis=0)))


def _retimed(reading: Reading, index: int) -> Reading:
    networks, after = reading.networks.copy(), reading.parts[index].start
    later_s = float(reading.time_s[after] - networks[index].start_s) / 3**0.5
    networks[index] = Network(networks[index].start_s + later_s, networks[index].state)
    return replace(reading, networks=networks)


def _laid_out(reading: Reading, equilibrium: Complexes, rests: list[bool]) -> list[SourceData]:
    """Every sample counts alike, as the fit weighs the residuals itself."""
    time_s, networks = reading.time_s, reading.networks
    ends_s = [*(network.start_s for network in networks[1:]), time_s[-1]]
    segments = [
        interpolated(
            n, time_s[own], end_s, reading.voltage[own], reading.current[own], SPLINE_DEGREE
        )
        for n, own, end_s in zip(networks, reading.parts, ends_s, strict=True)
        if end_s > n.start_s
    ]
    lengths = [len(each.sampled) for each in segments]
    voltage, current = (np.concatenate([each[k] for each in segments], axis=1) for k in (3, 4))
    readable = np.array(
        [
            each.network.whole[reading.sources]
            & (np.abs(each.voltage).mean(axis=(1, 2)) > LOWEST_READABLE_PU)
            for each in segments
        ]
    ).repeat(lengths, axis=0)
    shifts_pu = np.array([each.network.setpoint_shift_pu[reading.sources] for each in segments])
    shared = SourceData(
        run_steps=np.array([0, sum(lengths)]),
        elapsed_s=np.concatenate([each.knots_s[:-1] for each in segments]),
        step_s=np.concatenate([np.diff(each.knots_s) for each in segments]),
        follows_event=np.concatenate([np.arange(length) == 0 for length in lengths]),
        weight_s=np.concatenate([each.sampled for each in segments]).astype(float),
        voltage=voltage[0],
        current=current[0],
        readable=readable[:, 0],
        setpoint_step_pu=np.zeros(0),
        starts_in_equilibrium=np.zeros(0, dtype=bool),
        equilibrium_voltage=0j,
        equilibrium_current=0j,
        impedance_pu=0j,
        base_mva=reading.grid.base_mva,
    )
    return [
        shared._replace(
            voltage=voltage[k],
            current=current[k],
            readable=readable[:, k],
            # Set points that were measured include any step from before the window.
            setpoint_step_pu=(shifts_pu[:, k] - at_rest * shifts_pu[0, k]).repeat(lengths),
            starts_in_equilibrium=np.array([at_rest]),
            equilibrium_voltage=complex(equilibrium[0, k]),
            equilibrium_current=complex(equilibrium[1, k]),
        )
        for k, at_rest in enumerate(rests)
    ]
