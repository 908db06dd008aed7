"""What a screener runs scenarios on: a model, one of its fits, or the simulator."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Self, TypeVar, cast

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.scenarios.timeline import Timeline
from voltfold.grid_cases.snapshots.dispatch import Dispatch
from voltfold.grid_cases.snapshots.redispatching import redispatched
from voltfold.models.grid.screening.metrics.margins import (
    integration_error_share,
    least_error_share,
)
from voltfold.models.grid.screening.metrics.supplies import Supplies
from voltfold.models.grid.screening.modes import Mode, dispatch_after, least_damped
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import SINGLE_TOLERANCE, Engine, Precision
from voltfold.models.grid.simulation.rollouts import RolloutPlan, Rollouts, plan_rollouts
from voltfold.models.grid.surrogate.model import Surrogate

T = TypeVar("T")

SNAPSHOTS_KEPT, MODES_KEPT = 64, 4096
KEPT_FOR_LATER = 12  # engines, supplies and modes, which is enough for a few models or grids


@dataclass(frozen=True, eq=False)
class Solver:
    engine: Engine  # on the CPU
    plan: Callable[..., RolloutPlan]
    fits: Sequence[UnitSet]  # its own units, and then those of its ensemble
    tolerance: float
    error_share_at: Callable[[Grid], float]  # the least, for any scenario at a snapshot
    model: Surrogate | None = None  # that estimates each scenario's own error
    is_simulator: bool = False
    precision: Precision = "as_steps"

    @classmethod
    def of_model(cls, model: Surrogate) -> Self:
        fits = [model.units, *(fit.units for fit in model.fits[1:])]
        share_at = partial(least_error_share, model)
        return cls(model.engine(), model.plan, fits, model.tolerance, share_at, model)

    @classmethod
    def of_fits(cls, model: Surrogate) -> list[Self]:
        share_at = partial(least_error_share, model)
        return [
            cls(fit.engine(), fit.plan, [fit.units], fit.tolerance, share_at) for fit in model.fits
        ]

    @classmethod
    def of_grid(cls, grid: Grid, tolerance: float) -> Self:
        engine, share = (
            _kept(CompiledEngine.simulator, grid, tolerance),
            integration_error_share(tolerance),
        )
        return cls(engine, plan_rollouts, [engine.units], tolerance, lambda _: share, None, True)

    @cached_property
    def in_single_precision(self) -> Self:
        """Twice as fast, and with wider margins."""
        share = integration_error_share(SINGLE_TOLERANCE)
        return replace(
            self, tolerance=SINGLE_TOLERANCE, error_share_at=lambda _: share, precision="single"
        )

    def roll_out(
        self,
        scenarios: Sequence[Scenario],
        time_s: Reals,
        engine: Engine | None = None,
        *,
        stops_at_pole_slip: bool = True,
    ) -> Rollouts:
        """With the units' outputs. Its voltages are only measured, so they need not be exact."""
        options = {"unit_outputs": True, "stops_at_pole_slip": stops_at_pole_slip}
        plan = self.plan(
            scenarios=scenarios, time_s=time_s, engine=engine or self.engine, **options
        )
        return plan.in_precision(self.precision).run()

    @cached_property
    def supplies_at(self) -> Callable[[Grid], Supplies]:
        own, fits = self.engine.grid, (self.fits[0], tuple(self.fits[1:]))
        return lru_cache(SNAPSHOTS_KEPT)(lambda grid: _at(grid, own, Supplies.of, *fits))

    def modes_at(self, grid: Grid, count: int) -> list[Mode]:
        arguments = tuple(self.fits), self.error_share_at(grid), count
        return _at(grid, self.engine.grid, least_damped, *arguments)

    def modes_after(self, timeline: Timeline) -> list[Mode] | None:
        """The least damped, if there is any. None if the power flow after it is not known."""
        with suppress(InputError):
            if dispatch := dispatch_after(timeline):
                return self._modes_after(timeline.grid, dispatch.model_dump_json())
        return None

    @cached_property
    def _modes_after(self) -> Callable[[Grid, str], list[Mode]]:
        """The faults at both ends of a branch come to the same, as do all durations."""

        def find(grid: Grid, dispatch: str) -> list[Mode]:
            return self.modes_at(redispatched(grid, Dispatch.model_validate_json(dispatch)), 1)

        return lru_cache(MODES_KEPT)(find)


def _at(grid: Grid, own: Grid, find: Callable[..., T], *arguments: Any) -> T:
    """At the grid's `own` operating point, the next study will want the same."""
    return _kept(find, grid, *arguments) if grid is own else find(grid, *arguments)


def _kept(find: Callable[..., T], *arguments: Any) -> T:
    return cast(T, _found(find, arguments))


@lru_cache(KEPT_FOR_LATER)
def _found(find: Callable[..., object], arguments: tuple[Any, ...]) -> object:
    return find(*arguments)
