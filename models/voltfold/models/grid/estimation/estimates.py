"""From a window to each source's parameters, how sure they are, and its state at the end."""

from dataclasses import dataclass

import numpy as np
import torch

from voltfold.grid_cases.arrays import Complexes, Flags, Reals
from voltfold.grid_cases.devices.learned.neural_droop import DE
from voltfold.grid_cases.scenarios.scenario import Window
from voltfold.models.grid.estimation.calculus import MODES, calculus
from voltfold.models.grid.estimation.least_squares import INPUTS, as_windows
from voltfold.models.grid.estimation.model import MARGINS, Fleet, parameters_of, rates_of
from voltfold.models.grid.estimation.refinement import TO_LOG_PARAMETERS, refine_rates
from voltfold.models.grid.estimation.trust_reasons import (
    LARGEST_APART,
    ROUGH,
    parameter_reasons,
    range_reasons,
    window_reasons,
)
from voltfold.models.grid.estimation.window import Reading, read_window
from voltfold.models.hybrid.system import OBSERVED, Windows

UNKNOWN = 0.3  # above this relative standard deviation, an estimate is withheld
# Noise alone also seems to obey a droop law, as it is on both sides of the equation.
LEAST_SWING_OVER_NOISE = 3.0
LIVELY_SHARE = 0.1  # of the largest swing: pieces with less are checked, but not fitted
MUCH_NOISE = 2.0  # times that of the training runs
LEAST_NOISE_PU = 1e-6  # the calculus itself is no more exact
# A window is explained if what is left is within this many noises, plus this share of the swing.
MISFIT_NOISES, MISFIT_SHARE = 2.0, 0.005
LAST_SAMPLES = 16  # that the final state is fitted to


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
    parameter_reasons: dict[int, str]  # by source: what is wrong with its parameters alone
    rollout_reasons: dict[int, str]  # likewise for a rollout, whose curves have no interval
    window_reasons: list[str]  # what no choice of parameters would mend
    notes: tuple[str, ...]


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
        drive = np.tile(np.exp(read[:, :1]), (reading.pieces, 1))
        windows = as_windows(reading.signals, fleet.noise_pu, drive)
    observed = windows[OBSERVED].numpy().reshape(*by_piece, 2, MODES)
    z_a = torch.tensor(code).repeat(reading.pieces, 1)
    terms = fleet.decoder.fit_terms(windows, z_a).numpy().reshape(*by_piece, 2, MODES)
    magnitude = fleet.decoder.magnitude_modes(windows, z_a).numpy().reshape(*by_piece, MODES)
    fitted = refine_rates(windows, terms, lively, read, noise * reading.reuse**0.5)

    # A rollout has only the decoder, so that alone must be able to follow the window.
    counted = terms * lively[..., None, None]
    inverse = np.linalg.pinv((counted @ counted.mT).sum(axis=0), hermitian=True)
    closest = np.einsum("skl,pslm,psm->sk", inverse, counted, observed[:, :, 0])
    angle = np.einsum("sk,pskm->psm", closest, terms)
    misfit, swing = (  # (piece, source, angle or magnitude)
        np.sqrt((values**2).mean(axis=3))
        for values in (observed - np.stack([angle, magnitude], axis=2), observed)
    )
    unexplained = (misfit > MISFIT_NOISES * max(noise, 0.5) + MISFIT_SHARE * swing).any(axis=(0, 2))
    quiet = swing[..., 0].max(axis=0) < LEAST_SWING_OVER_NOISE * noise
    quiet |= (fitted.deviation > UNKNOWN).any(axis=1)
    answer = fitted.log_rates if refine else read
    deviation = np.hypot(fitted.deviation, float(fleet.weights[MARGINS][int(refine) :].max()))
    # The encoder cannot tell when it is wrong, but its distance from the fit can.
    apart = answer - fitted.log_rates
    stated = np.hypot(deviation, apart @ TO_LOG_PARAMETERS.T)
    rough, mistuned = stated.max(axis=1) > ROUGH, (np.abs(apart) > LARGEST_APART).any(axis=1)
    # Much noise blurs the final state too, which leaves less of a rollout's error to these.
    for_rollouts = ROUGH if noise < MUCH_NOISE else ROUGH / 2
    parameters = np.where(quiet[:, None], fleet.nominal, parameters_of(np.exp(answer)))
    code = np.where(quiet[:, None], fleet.code, code)
    voltages, speed = _final_state(fleet, reading, windows, parameters, code)
    return ParameterEstimate(
        parameters=parameters,
        relative_deviation=stated,
        too_quiet=quiet,
        code=code,
        voltages=voltages,
        speed_rad_s=speed,
        noise_pu=reading.noise_pu,
        parameter_reasons=parameter_reasons(fleet, quiet, deviation.max(axis=1), rough),
        rollout_reasons=parameter_reasons(
            fleet, quiet, deviation.max(axis=1), rough | mistuned, for_rollouts
        ),
        window_reasons=window_reasons(fleet, reading, unexplained | fitted.stepped, signal_limits),
        notes=reading.notes,
    )


def estimate_trust_reasons(fleet: Fleet, read: ParameterEstimate) -> list[str]:
    """Why an estimate is outside what the model was validated on; empty if it is inside."""
    told = np.where(read.too_quiet[:, None], np.nan, read.parameters)
    return [*read.window_reasons, *read.parameter_reasons.values(), *range_reasons(fleet, told)]


def _encode(fleet: Fleet, windows: Windows, shares: Reals) -> tuple[Reals, Reals]:
    """ln z_e and z_a: the pieces' answers, pooled by their `shares` (piece, source)."""

    def pooled(values: torch.Tensor) -> Reals:
        return np.asarray((values.numpy().reshape(*shares.shape, -1) * shares[..., None]).sum(0))

    encoding = fleet.encoder.encode(fleet.decoder.summary(windows))
    return pooled(encoding.z_e.log()), pooled(encoding.z_a)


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
    residual = reading.signals.angle[last, -LAST_SAMPLES:] - turned
    drift, offset = np.polyfit(step_s * np.arange(1 - LAST_SAMPLES, 1), residual.T, 1)
    de = grown[:, -1] + (inputs[:, -LAST_SAMPLES:, DE].numpy() - grown).mean(axis=1)
    voltages, in_equilibrium = reading.last_voltages.copy(), grid.operating_point[grid.source_rows]
    voltages[grid.source_rows] = (
        in_equilibrium * (1 + de / np.abs(in_equilibrium)) * np.exp(1j * (offset + turned[:, -1]))
    )
    return voltages, drift + acceleration @ operators.once[-1] * step_s
