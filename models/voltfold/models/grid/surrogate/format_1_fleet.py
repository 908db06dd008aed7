"""Opens a fleet model of format 1.

Its decoder becomes learned droops. Its encoder has a first layer of its own, made for 2 s of all
voltages with no event: least squares on the frequency loop dw/dt = -a dp - b w, in integral form.
It still reads such windows, so that they get the answers that they got. Augmentation replaces it.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.interpolate import make_interp_spline, make_lsq_spline

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.learned.learned_droop import LearnedDroop
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.network.grid import Grid
from voltfold.models.grid.estimation.window import Reading
from voltfold.models.grid.surrogate.weights import FLEET_NOISE, Weights, weights_of
from voltfold.models.hybrid.encoder import Encoder, Prior

_SAMPLES, _MODES, _DEGREE, _PIECES = 101, 32, 5, 45
_FEATURES, _CODES, _WIDTH, _CODE_REACH = 27, 2, 48, 0.03
_POWER_BENDS, _SPEED_BENDS, _RATES = (1.0, 2.5), (0.5, 1.2), (0.02, 100.0)


def migrated_fleet(grid: Grid, stored: Weights) -> Weights:
    """The encoder's weights keep their names."""
    own = {name.removeprefix("system."): t.astype(float) for name, t in stored.items()}
    units = []
    for source, code in zip(grid.sources, _CODE_REACH * np.tanh(own["fleet.code"]), strict=True):
        output = own["output"] + np.tensordot(code, own["output_by_code"], 1)
        power, speed = np.stack([own["steepness"], own["bias"], output], axis=2).tolist()
        droop = LearnedDroop(
            **source.device.model_dump(include={"k_p", "tau_p_s"}),
            power_bend=power,
            speed_bend=speed,
            voltage_slopes=(own["voltage"] + code @ own["voltage_by_code"]).tolist(),
        )
        units.append(Unit(source.bus, source.rating_pu, droop))
    encoder = {name: t for name, t in stored.items() if name.startswith("encoder.")}
    return (
        weights_of(grid.assemble(units)) | encoder | {f"encoder.{FLEET_NOISE}": stored[FLEET_NOISE]}
    )


class FleetEncoder(NamedTuple):
    network: Encoder
    noise_pu: float  # that it was trained with

    @classmethod
    def of(cls, weights: Weights) -> Self | None:
        if FLEET_NOISE not in weights:
            return None
        prior = Prior(torch.ones(2), torch.ones(2))
        network = Encoder.of_perceptrons(prior, _FEATURES, _CODES, _WIDTH, anchored=True).double()
        network.requires_grad_(False).load_state_dict(
            {k: torch.tensor(weights[k]) for k in weights.keys() - {FLEET_NOISE}}
        )
        return cls(network, float(weights[FLEET_NOISE]))

    def parameters(self, reading: Reading) -> Reals | None:
        """(source, 2) k_p and tau_p_s; None if the window is not of its kind."""
        if not (reading.last_voltages is not None and len(reading.networks) == 1):
            return None
        if reading.time_s[-1] > 2.1 or reading.networks[0].setpoint_shift_pu.any():
            return None
        a, b = self.network.encode(torch.tensor(_features(reading, self.noise_pu))).z_e.numpy().T
        return np.column_stack([a / b, 1 / b])


@cache
def _operators() -> tuple[Reals, ...]:
    """With time in samples. The modes see neither a constant nor a ramp."""
    times, identity = np.arange(_SAMPLES, dtype=float), np.eye(_SAMPLES)
    curve = make_interp_spline(times, identity, _DEGREE)
    once, twice = (curve.antiderivative(order)(times) for order in (1, 2))
    line = np.linalg.qr(np.c_[np.ones(_SAMPLES), times])[0]
    shapes, gain, _ = np.linalg.svd(twice - line @ (line.T @ twice))
    modes, knots = shapes.T[:_MODES], np.linspace(0, _SAMPLES - 1, _PIECES + 1)
    smooth = make_lsq_spline(times, identity, np.pad(knots, _DEGREE, mode="edge"), _DEGREE)
    return modes, modes @ once, modes @ twice, smooth.derivative()(times), gain[:_MODES]


def _features(reading: Reading, noise_pu: float) -> Reals:
    grid, matrix = reading.grid, reading.networks[0].admittance
    modes, once, twice, slope, gain = _operators()
    times_s, step_s = np.linspace(0, reading.time_s[-1], _SAMPLES, retstep=True)
    measured = np.stack([reading.voltage, reading.voltage * reading.current.conj()])
    voltage, power = make_interp_spline(reading.time_s, measured, _DEGREE, axis=1)(times_s)
    change, at_rest = ((power - grid.source_power_pu) / grid.ratings_pu).T, grid.terminals.voltage
    angle, de = np.unwrap(np.angle(voltage / at_rest).T), (abs(voltage) - abs(at_rest)).T
    dp, dq, speed, rows = change.real, change.imag, angle @ slope.T / step_s, grid.source_rows
    stiffness = (-matrix.diagonal()[rows].imag / grid.ratings_pu)[:, None]
    ties = abs(matrix[rows][:, np.setdiff1d(np.arange(grid.size), grid.slack_rows)])
    noise_gain = (np.sqrt((ties**2).sum(axis=1)) / grid.ratings_pu)[:, None]

    bends = [_bend(dp, size) for size in _POWER_BENDS] + [_bend(speed, s) for s in _SPEED_BENDS]
    terms = -np.stack([dp, speed, *bends], axis=1) @ twice.T * step_s**2
    drive, broad = np.full((len(angle), 1), 2.0), np.full((len(angle), 2), _RATES[1])
    for _ in range(3):  # a mode's weight depends on a
        reach = drive * step_s**2
        variance = 1 + 2 * reach * stiffness * np.diag(twice @ modes.T)
        weights = np.maximum(variance + (reach * noise_gain * gain) ** 2, 0.1) ** -0.5 / noise_pu
        design, observed = terms * weights[:, None], (angle @ modes.T * weights)[..., None]
        plain = _solver(design[:, :2], broad)
        drive = (plain @ observed)[:, 0].clip(*_RATES)
    bent = _solver(design[:, :4], np.c_[broad, 0.5 * drive.repeat(2, axis=1)])
    by_plain, by_bent = (plain @ observed)[..., 0], (bent @ observed)[..., 0]
    rates = by_bent[:, :2].clip(*_RATES)
    voltage_terms = np.stack([dp, dq, de], axis=1) @ once.T * step_s / noise_pu
    slopes = _solver(voltage_terms, np.array([[0.3, 0.3, 3.0]])) @ (de @ modes.T)[..., None]
    leaks = plain @ design[:, 2:].mT * rates[:, None, [0, 0, 1, 1]] / rates[..., None]
    sizes = np.sqrt((np.stack([dp, dq, speed], axis=1) ** 2).mean(axis=2))
    unsure = np.linalg.norm(np.concatenate([plain, bent[:, :2]], axis=1), axis=2) + 1e-9
    ratios = np.c_[by_plain / rates - 1, by_bent[:, 2:] / rates[:, :1], leaks.reshape(len(dp), -1)]
    parts = np.log(rates), np.arcsinh(ratios), sizes, np.log(sizes + 0.01)
    return np.hstack([*parts, np.log(unsure / np.tile(rates, 2)), slopes[..., 0] / noise_pu])


def _bend(values: Reals, size: float) -> Reals:
    return np.asarray(values - values / np.sqrt(1 + (values / size) ** 2))


def _solver(design: Reals, expected: Reals) -> Reals:
    """(row, term, mode): from observations to coefficients, by ridge regression."""
    ridge = np.eye(design.shape[1]) / expected[:, None] ** 2
    return np.asarray(np.linalg.solve(design @ design.mT + ridge, design), dtype=float)
