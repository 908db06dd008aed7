"""Each source's own signals, from a window of bus voltages and the network."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.power_balance import generation_pu
from voltfold.models.grid.estimation.calculus import SAMPLES, calculus


class Signals(NamedTuple):
    """One row for each source in each window, the sources running fastest."""

    inputs: Reals  # (row, sample, signal) as a `DeviceLaw` takes them: dp, dq, dv, de, w
    angle: Reals  # (row, sample) from the operating point's
    step_s: Reals  # (row,)
    stiffness: Reals  # (row,) d(dp)/d(own angle)
    noise_gain: Reals  # (row,) the noise on dp, over that on each part of each voltage


def local_signals(grid: Grid, admittance: csr_array, voltages: Complexes, step_s: float) -> Signals:
    """`voltages` is (window, sample, bus). For sources that hold their bus's voltage."""
    rows, equilibrium = grid.source_rows, grid.operating_point
    voltages = voltages.copy()
    voltages[..., grid.slack_rows] = equilibrium[
        grid.slack_rows
    ]  # known better than it is measured
    power = generation_pu(admittance, grid.loads, voltages)[..., rows]
    change = (power - grid.source_power_pu) / grid.ratings_pu
    own = voltages[..., rows]
    dp, dq, de, angle = (
        values.swapaxes(1, 2).reshape(-1, SAMPLES)
        for values in (
            change.real,
            change.imag,
            np.abs(own) - np.abs(equilibrium[rows]),
            np.unwrap(np.angle(own / equilibrium[rows]), axis=1),
        )
    )
    speed = angle @ calculus().slope.T / step_s
    moving = np.setdiff1d(np.arange(grid.size), grid.slack_rows)
    ties = np.sqrt((abs(admittance[rows][:, moving]) ** 2).sum(axis=1))
    return Signals(
        inputs=np.stack([dp, dq, de, de, speed], axis=-1),
        angle=angle,
        step_s=np.full(len(angle), step_s),
        stiffness=np.tile(-admittance.diagonal()[rows].imag / grid.ratings_pu, len(voltages)),
        noise_gain=np.tile(ties / grid.ratings_pu, len(voltages)),
    )
