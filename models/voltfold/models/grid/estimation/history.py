"""The state at a window's end, from which a rollout goes on."""

from typing import NamedTuple

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Window
from voltfold.models.grid.estimation.estimator import Estimate, Estimator
from voltfold.models.grid.estimation.fit import SourceFit
from voltfold.models.grid.estimation.regression import Posterior
from voltfold.models.grid.estimation.trust_reasons import window_reasons
from voltfold.models.grid.surrogate.ensemble import DRAWS

OTHER_DISPATCH_SHARE = 0.05  # of a source's rating
NOISE_MARGIN = 1.2


class History(NamedTuple):
    """Arrays begin with the best guess, and go on with `DRAWS` that the window allows as well."""

    estimate: Estimate
    multiples: Reals  # (guess, source, name)
    moved_states: Reals  # (guess, state) less the equilibrium
    error: float  # by what the model does not follow in the window, as a share of the movement
    reasons: list[str]


def read_history(estimator: Estimator, grid: Grid, window: Window, *, refine: bool) -> History:
    """All states of all units are those at the end of the playback."""
    if window.power_pu is not None:
        raise InputError(
            "terminal", "does not tell the other units' states; send the sources' voltages."
        )
    found = estimator.estimate(grid, window, "refined" if refine else "encoder")
    tuning, last = estimator.tuning, found.reading.networks[-1]
    if last.state.faulted:
        raise InputError("events", "a fault is still on at the window's end; end it after that.")
    units, rng = grid.with_set_points(tuning.units), np.random.default_rng(0)
    multiples = np.ones((1 + DRAWS, *tuning.values.shape))
    states = np.full((1 + DRAWS, units.state_count), np.nan)
    reasons, unfollowed, movement = window_reasons(estimator, found), 0.0, 1e-30
    for fit in estimator.fits(found.reading):
        source, terminal, model = fit.terminal.source, fit.terminal, fit.model
        if each := found.sources.get(source):
            fit, vector, posterior = each.fit, each.vector, each.posterior
        else:  # it keeps its own parameters
            posterior = fit.linearised(np.zeros(fit.size)).posterior
            vector = fit.given(posterior, np.zeros(len(model.names)))
        vectors = _guesses(fit, vector, posterior, bool(each) * found.factors.mean(), rng)
        errors, final = fit.played(vectors)
        states[:, model.state_rows] = final.T
        multiples[:, source, model.has] = np.exp(fit.logs(vectors))
        data = terminal.data
        stated_pu = grid.source_power_pu[source] - fit.setpoint_offset_pu(vector)
        apart_pu = abs(data.equilibrium_voltage * data.equilibrium_current.conjugate() - stated_pu)
        noise = 2 * (NOISE_MARGIN * fit.noise_pu) ** 2
        unfollowed += max(np.mean(np.abs(errors[:, 0]) ** 2) - noise, 0) + apart_pu**2
        movement += terminal.movement_pu**2
        if (
            apart_pu > OTHER_DISPATCH_SHARE * model.rating_pu
            or last.online[source] != last.whole[source]
        ):
            reasons.append(
                f"Source at bus {grid.sources[source].bus}: its dispatch in the window is not the"
                " rollout's. Name the snapshot that it was measured at."
            )
    parameters = tuning.units.parameters * tuning.factors(multiples[:, units.source])
    moved = np.nan_to_num(states - units.initial_values(parameters).equilibrium)
    return History(found, multiples, moved, float(unfollowed / movement) ** 0.5, reasons)


def _guesses(
    fit: SourceFit, vector: Reals, posterior: Posterior, width: float, rng: np.random.Generator
) -> Reals:
    variances, axes = np.linalg.eigh(posterior.covariance)
    draws = rng.choice([-1.0, 1.0], (DRAWS, fit.size)) * variances.clip(min=0) ** 0.5 @ axes.T
    return np.vstack([vector, vector + width * draws])
