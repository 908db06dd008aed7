"""From a window to each source's parameters, how sure they are, and its state at the end."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from voltfold.grid_cases.arrays import Complexes, Flags, Reals
from voltfold.grid_cases.devices.learned.neural_droop import DE
from voltfold.grid_cases.scenarios.scenario import Window
from voltfold.models.grid.estimation.calculus import MODES, calculus
from voltfold.models.grid.estimation.least_squares import INPUTS, SMALLEST_RATE, as_windows
from voltfold.models.grid.estimation.model import MARGINS, POSTERIOR, Fleet, parameters_of, rates_of
from voltfold.models.grid.estimation.trust_reasons import (
    parameter_doubts,
    range_doubts,
    window_doubts,
)
from voltfold.models.grid.estimation.window import Reading, read_window
from voltfold.models.hybrid.system import OBSERVED, Windows

UNKNOWN = 0.3  # above this relative standard deviation, an estimate is withheld
# Noise alone also seems to obey a droop law, as it is on both sides of the equation.
LEAST_SWING_OVER_NOISE = 3.0
LIVELY_SHARE = 0.1  # of the largest swing: pieces with less are checked, but not fitted
LEAST_NOISE_PU = 1e-6  # the calculus itself is no more exact
# A window is explained if what is left is within this many noises, plus this share of the swing.
MISFIT_NOISES, MISFIT_SHARE = 2.0, 0.005
LAST_SAMPLES = 16  # that the final state is fitted to
_TO_LOG_PARAMETERS = np.array([[1.0, -1.0], [0.0, -1.0]])  # from ln a and ln b


@dataclass(frozen=True, eq=False)
class ParameterEstimate:
    """By source. Where the window is too quiet to tell, the parameters are the nominal ones."""

    parameters: Reals  # (source, parameter)
    relative_deviation: Reals  # (source, parameter) one standard deviation
    too_quiet: Flags
    code: Reals  # (source, code)
    voltages: Complexes  # (bus,) at the window's end, the sources' with the noise fitted out
    speed_rad_s: Reals  # the hidden state, at the window's end
    noise_pu: float
    parameter_doubts: dict[int, str]  # by source: what is wrong with its parameters alone
    window_doubts: list[str]  # what no choice of parameters would mend
    notes: tuple[str, ...]


class _Guess(NamedTuple):
    log_rates: Reals  # (source, 2)
    deviation: Reals  # (source, parameter) relative


def estimate(
    fleet: Fleet, window: Window, signal_limits: Reals | None, *, refine: bool
) -> ParameterEstimate:
    reading = read_window(fleet.grid, window)
    windows, by_piece = as_windows(reading.signals, fleet.noise_pu), (reading.pieces, -1)
    noise = max(reading.noise_pu, LEAST_NOISE_PU) / fleet.noise_pu  # in the observations' units
    energy = windows[OBSERVED][:, :MODES].square().mean(dim=1).numpy().reshape(by_piece) + 1e-12
    # Once a swing has died away, further pieces add only the noise's own bias.
    lively = energy >= LIVELY_SHARE**2 * energy.max(axis=0)
    read, code = _encode(fleet, windows, energy * lively / (energy * lively).sum(axis=0))
    if reading.pieces > 1:  # a quiet piece cannot tell its own weights
        drive = np.tile(np.exp(read.log_rates[:, :1]), (reading.pieces, 1))
        windows = as_windows(reading.signals, fleet.noise_pu, drive)
    observed = windows[OBSERVED].numpy().reshape(*by_piece, 2, MODES)
    z_a = torch.tensor(code).repeat(reading.pieces, 1)
    terms = fleet.decoder.fit_terms(windows, z_a).numpy().reshape(*by_piece, 2, MODES)
    magnitude = fleet.decoder.magnitude_modes(windows, z_a).numpy().reshape(*by_piece, MODES)
    counted = terms * lively[..., None, None]
    fitted = _fit(counted, observed[:, :, 0], read.log_rates, noise * reading.reuse**0.5)

    angle = np.einsum("sk,pskm->psm", np.exp(fitted.log_rates), terms)
    misfit, swing = (  # (piece, source, angle or magnitude)
        np.sqrt((values**2).mean(axis=3))
        for values in (observed - np.stack([angle, magnitude], axis=2), observed)
    )
    unexplained = (misfit > MISFIT_NOISES * max(noise, 0.5) + MISFIT_SHARE * swing).any(axis=(0, 2))
    quiet = swing[..., 0].max(axis=0) < LEAST_SWING_OVER_NOISE * noise
    quiet |= (fitted.deviation > UNKNOWN).any(axis=1)
    read = read._replace(deviation=np.maximum(read.deviation, fitted.deviation))
    answer = fitted if refine else read
    deviation = np.hypot(answer.deviation, float(fleet.weights[MARGINS][int(refine)]))
    apart = np.abs((answer.log_rates - fitted.log_rates) @ _TO_LOG_PARAMETERS.T) / deviation
    parameters = np.where(quiet[:, None], fleet.nominal, parameters_of(np.exp(answer.log_rates)))
    code = np.where(quiet[:, None], fleet.code, code)
    voltages, speed = _final_state(fleet, reading, windows, parameters, code)
    return ParameterEstimate(
        parameters=parameters,
        relative_deviation=deviation,
        too_quiet=quiet,
        code=code,
        voltages=voltages,
        speed_rad_s=speed,
        noise_pu=reading.noise_pu,
        parameter_doubts=parameter_doubts(fleet, quiet, deviation.max(axis=1), apart.max(axis=1)),
        window_doubts=window_doubts(fleet, reading, unexplained, signal_limits),
        notes=reading.notes,
    )


def estimate_doubts(fleet: Fleet, read: ParameterEstimate) -> list[str]:
    """Why an estimate is outside what the model was validated on; empty if it is inside."""
    told = np.where(read.too_quiet[:, None], np.nan, read.parameters)
    return [*read.window_doubts, *read.parameter_doubts.values(), *range_doubts(fleet, told)]


def _encode(fleet: Fleet, windows: Windows, shares: Reals) -> tuple[_Guess, Reals]:
    """The pieces' answers, pooled by their `shares` (piece, source); and z_a."""

    def by_piece(values: torch.Tensor) -> Reals:
        return np.asarray(values.numpy().reshape(*shares.shape, -1) * shares[..., None])

    encoding = fleet.encoder.encode(fleet.decoder.summary(windows))
    spread = encoding.latent.log_deviation.exp() * fleet.encoder.prior.spread
    variance = (by_piece(spread * fleet.weights[POSTERIOR]) ** 2).sum(axis=0)
    guess = _Guess(
        by_piece(encoding.z_e.log()).sum(axis=0), np.sqrt(variance @ _TO_LOG_PARAMETERS.T**2)
    )
    return guess, by_piece(encoding.z_a).sum(axis=0)


def _fit(terms: Reals, angle: Reals, start: Reals, noise: float) -> _Guess:
    """The decoder is linear in z_e, so one Gauss-Newton step from the encoder's answer is exact.

    That answer also serves as a weak prior, with a deviation of its own size.
    """
    rates = np.exp(start)
    scaled = terms * rates[..., None] / noise
    information = np.einsum("pskm,pslm->skl", scaled, scaled) + np.eye(2)
    pull = np.einsum("pskm,psm->sk", scaled, angle / noise - scaled.sum(axis=2))
    covariance = np.linalg.pinv(information, hermitian=True)
    fitted = np.maximum(rates * (1 + (covariance @ pull[..., None])[..., 0]), SMALLEST_RATE / 10)
    slopes = _TO_LOG_PARAMETERS * (rates / fitted)[:, None]
    return _Guess(np.log(fitted), np.sqrt(np.einsum("sik,skl,sil->si", slopes, covariance, slopes)))


def _final_state(
    fleet: Fleet, reading: Reading, windows: Windows, parameters: Reals, code: Reals
) -> tuple[Complexes, Reals]:
    """Plays the last piece back, and fits its unknown start to the last few samples."""
    grid, operators, last = fleet.grid, calculus(), slice(-len(parameters), None)
    inputs, step_s = windows[INPUTS][last], reading.signals.step_s[-1]
    z_e, z_a = torch.tensor(rates_of(parameters)), torch.tensor(code)
    acceleration, magnitude_rate = (rate.numpy() for rate in fleet.decoder.rates(inputs, z_e, z_a))
    turned = acceleration @ operators.twice[-LAST_SAMPLES:].T * step_s**2
    grown = magnitude_rate @ operators.once[-LAST_SAMPLES:].T * step_s
    rest = reading.signals.angle[last, -LAST_SAMPLES:] - turned
    drift, offset = np.polyfit(step_s * np.arange(1 - LAST_SAMPLES, 1), rest.T, 1)
    de = grown[:, -1] + (inputs[:, -LAST_SAMPLES:, DE].numpy() - grown).mean(axis=1)
    voltages, at_rest = reading.last_voltages.copy(), grid.operating_point[grid.source_rows]
    voltages[grid.source_rows] = (
        at_rest * (1 + de / np.abs(at_rest)) * np.exp(1j * (offset + turned[:, -1]))
    )
    return voltages, drift + acceleration @ operators.once[-1] * step_s
