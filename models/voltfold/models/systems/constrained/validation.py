"""A model's errors on a system's held-out runs, and the rollouts that they vouch for."""

import torch
from torch import Tensor

from voltfold.models.systems.card import SystemValidation
from voltfold.models.systems.constrained.flow import Flow
from voltfold.models.systems.constrained.runs import VALIDATION, draw_starts, simulate, times_until

HELD_OUT_RUNS = 40
MONITORED_SAMPLES = 50  # of any run, whatever its output times
SMALLEST_ERROR = 1e-4  # errors below this are the integrator's, so they count alike
BAD_ERROR = 0.1
MARGIN = 1.5


def validate(flow: Flow) -> tuple[SystemValidation, float]:
    """The scores, and the largest defect of a rollout that is `inside`."""
    system = flow.system
    starts = draw_starts(system, HELD_OUT_RUNS, VALIDATION)
    time_s = times_until(system.horizon_s, MONITORED_SAMPLES)
    true, ours = simulate(system, starts, time_s), flow.run(starts, time_s).states
    finished = ours.isfinite().all(dim=2).all(dim=1)
    mse, held_mse = ((other - true).square().mean(dim=(1, 2)) for other in (ours, true[:, :1]))
    error = (mse / held_mse.clamp(min=1e-30)).sqrt()
    # A run that fails counts as no better than "nothing changes", nor than any that finished.
    error = torch.where(finished, error, error.nan_to_num(1).max().clamp(min=1))
    metrics = {
        "runs": len(starts),
        "failed_runs": int((~finished).sum()),
        "worst_error": float(error.max()),
        "nothing_changes_mse": float(held_mse.mean()),
    }
    if finished.any():
        metrics["mse"] = float(mse[finished].mean())
        metrics["max_residual"] = float(largest_residual(flow, ours[finished]).max())
    typical = float(error.clamp(min=SMALLEST_ERROR).log().mean().exp())
    scores = SystemValidation(typical_error=typical, horizon_s=system.horizon_s, figures=metrics)
    return scores, defect_limit(flow.defect(ours), error)


def largest_residual(flow: Flow, runs: Tensor) -> Tensor:
    """(batch,) over the samples before a stop; 0 without constraints."""
    residuals = flow.residuals(runs).abs().masked_fill(runs.isnan().any(dim=2, keepdim=True), 0)
    return torch.nn.functional.pad(residuals.flatten(1), (0, 1)).amax(dim=1)


def defect_limit(defect: Tensor, error: Tensor) -> float:
    """A little above the defects of the good runs, and well below that of any bad one."""
    good = (error <= BAD_ERROR) & defect.isfinite()
    if not good.any():
        return 0.0
    lowest_bad = float(torch.where(good, torch.inf, defect).min())
    return min(MARGIN * float(defect[good].max()), lowest_bad / MARGIN)
