"""A request for parameter estimates, and its reply. HTTP and the command line share both."""

from voltfold.grid_cases.strict import Strict
from voltfold.models.grid.estimation.estimates import estimate_trust_reasons
from voltfold.models.grid.estimation.model import by_bus
from voltfold.models.grid.surrogate.trust import ASSUMED
from voltfold.service.api.schemas.rollouts import TrustReport, trust_report
from voltfold.service.inference.requests import WindowIn
from voltfold.service.registry.store import ModelStore

ByBus = dict[str, dict[str, float]]


class EstimateRequest(WindowIn):
    model: str
    """A fleet model: `name` (its production version), `name@3` or `name@alias`."""
    refine: bool = False
    """Also fit the decoder to the window, starting from the encoder's result."""
    accept_assumed: bool = False
    """Judge the estimate as if the grid's assumed devices had been stated."""


class EstimateReply(Strict):
    model: str
    """The version that answered."""
    parameters: ByBus
    """By source bus, in the form that a scenario takes. Without those that are `too_quiet`."""
    uncertainty: ByBus
    """One standard deviation of each, in its own unit."""
    too_quiet: list[str]
    """Source buses that move too little in this window to tell their parameters."""
    refined: bool
    noise_pu: float
    """As measured in the window: on each part of each voltage, at 50 Hz."""
    trust: TrustReport
    notes: list[str]
    """What was done to the window."""


def ask_estimate(
    window: WindowIn, models: ModelStore, reference: str, *, refine: bool, accept_assumed: bool
) -> EstimateReply:
    version = models.resolve(reference)
    model = models.load(version)
    grid, fleet = model.grid, model.fleet_or_refuse()
    found = model.estimate(window.on(grid), refine=refine)
    quiet = [s.bus for s, is_quiet in zip(grid.sources, found.too_quiet, strict=True) if is_quiet]
    parameters, uncertainty = (
        {bus: own for bus, own in by_bus(grid, values).items() if bus not in quiet}
        for values in (found.parameters, found.parameters * found.relative_deviation)
    )
    reasons = estimate_trust_reasons(fleet, found)
    if not accept_assumed and model.dynamics_assumed:
        reasons.append(ASSUMED)
    return EstimateReply(
        model=str(version),
        parameters=parameters,
        uncertainty=uncertainty,
        too_quiet=quiet,
        refined=refine,
        noise_pu=found.noise_pu,
        trust=trust_report(reasons),
        notes=list(found.notes),
    )
