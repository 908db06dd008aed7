"""A trained grid model, and the engines that can run it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.devices.unit_set import UnitSet
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network, with_matrix
from voltfold.grid_cases.scenarios.scenario import Scenario, Window
from voltfold.models.grid.estimation.settings import TrainedEncoder
from voltfold.models.grid.simulation.engine import (
    FINE_TOLERANCE,
    MODEL_TOLERANCE,
    Engine,
)
from voltfold.models.grid.simulation.rollouts import (
    RolloutPlan,
    Rollouts,
    ScenarioUnits,
    plan_rollouts,
)
from voltfold.models.grid.simulation.starts import holding_units
from voltfold.models.grid.surrogate.trust import Envelope, Trust
from voltfold.models.grid.surrogate.tuning import Tuning
from voltfold.models.grid.surrogate.weights import LearnedUnits, Weights, fit_of, learned_units

# The engines and the estimator are imported when they are first used. They bring Numba and torch,
# which take seconds that most commands can do without.
if TYPE_CHECKING:
    from voltfold.models.grid.estimation.estimator import Estimate, Estimator

Architecture = Literal["bus-local", "dense"]
EngineName = Literal["compiled", "torch", "cuda"]
STEPS_ERROR_FACTOR = 10.0  # from one step's tolerance to a rollout's error: lasting swings add up


@dataclass(frozen=True, eq=False)
class Surrogate:
    grid: Grid
    architecture: Architecture
    weights: Weights
    envelope: Envelope | None = None  # until it has been validated
    tolerance: float = MODEL_TOLERANCE
    dynamics_assumed: bool = False  # as on its card
    fit_record: bytes = b""  # how training came by each unit, for a later one to start from
    encoder: TrainedEncoder | None = None
    _engines: dict[tuple[str, str], Engine] = field(default_factory=dict, init=False)

    @cached_property
    def fine(self) -> "Surrogate":
        """The same model in smaller steps, whose error is then the model's and not the steps'."""
        return replace(self, tolerance=FINE_TOLERANCE)

    @cached_property
    def _learned(self) -> LearnedUnits:
        if self.architecture == "bus-local":
            return learned_units(self.grid, self.weights)
        units = holding_units(self.grid)
        return LearnedUnits(units, np.zeros((0, len(units.parameters))))

    @property
    def units(self) -> UnitSet:
        """One for each source. A dense model has none of its own: its sources hold their buses."""
        return self._learned.units

    @property
    def ensemble(self) -> Reals:
        """(member, parameter)."""
        return self._learned.ensemble

    @cached_property
    def fits(self) -> list["Surrogate"]:
        """If it has an ensemble: itself and each member, as models that nothing vouches for."""
        count = len(self.ensemble) and 1 + len(self.ensemble)
        return [
            replace(self, weights=fit_of(self.weights, k), envelope=None, encoder=None)
            for k in range(count)
        ]

    def trust(self, rollouts: Rollouts, *, always_run_ensemble: bool = False) -> Trust:
        assert self.envelope is not None, "stored models are validated"
        trust = self.envelope.assess(rollouts, self.ensemble, always=always_run_ensemble)
        # It was calibrated in fine steps.
        return trust._replace(error=np.maximum(trust.error, STEPS_ERROR_FACTOR * self.tolerance))

    @cached_property
    def tuning(self) -> Tuning:
        return Tuning(self.grid, self.units, self._limits)

    @cached_property
    def estimator(self) -> "Estimator":
        from voltfold.models.grid.estimation.estimator import Estimator

        if self.encoder is None:
            raise InputError(
                "model",
                "has no encoder, which estimates need. An augment job, or `voltfold augment`, gives"
                " it one.",
            )
        return Estimator(self.tuning, self.encoder)

    def estimate(
        self, window: Window, *, refine: bool = False, snapshot: Grid | None = None
    ) -> "Estimate":
        return self.estimator.estimate(
            snapshot or self.grid, window, "refined" if refine else "encoder"
        )

    @property
    def _limits(self) -> Reals | None:
        return self.envelope.limits if self.envelope else None

    @property
    def fastest_engine(self) -> EngineName:
        return "compiled" if self.architecture == "bus-local" else "torch"

    def engine(self, name: EngineName | None = None, device: str = "cpu") -> Engine:
        key = name or self.fastest_engine, device
        if key not in self._engines:
            self._engines[key] = self._new_engine(*key)
        return self._engines[key]

    def roll_out(
        self,
        scenarios: Sequence[Scenario],
        time_s: Reals,
        *,
        engine: EngineName | None = None,
        device: str = "cpu",
        unit_outputs: bool = False,
        stops_at_pole_slip: bool = False,
    ) -> Rollouts:
        chosen = self.engine(engine, device)
        return self.plan(scenarios, time_s, chosen, unit_outputs, stops_at_pole_slip).run()

    def plan(
        self,
        scenarios: Sequence[Scenario],
        time_s: Reals,
        engine: Engine,
        unit_outputs: bool,
        stops_at_pole_slip: bool = False,
    ) -> RolloutPlan:
        if self.architecture == "dense":
            self._refuse_network_changes(scenarios)
        scenarios, devices = self._own_devices(scenarios)
        return plan_rollouts(
            engine,
            scenarios,
            time_s,
            unit_outputs=unit_outputs,
            signal_limits=self._limits,
            devices=devices,
            monitors_swing=True,
            stops_at_pole_slip=stops_at_pole_slip,
        )

    def _own_devices(
        self, scenarios: Sequence[Scenario]
    ) -> tuple[Sequence[Scenario], ScenarioUnits | None]:
        """None where there are none, or where `plan_rollouts` is to refuse them."""
        if self.architecture == "dense" or self.envelope is None:
            return scenarios, None
        if self.encoder is None and not any(s.parameters or s.uncertainty for s in scenarios):
            return scenarios, None
        from voltfold.models.grid.estimation.scenarios import resolve_scenarios

        return resolve_scenarios(self.tuning, self.encoder and self.estimator, scenarios)

    def _new_engine(self, name: EngineName, device: str) -> Engine:
        if name == "torch":
            return self._torch_engine(device)
        if self.architecture == "dense":
            raise InputError("engine", "a dense model runs only on the torch engine.")
        from voltfold.models.grid.simulation.cpu.engine import CompiledEngine

        compiled = CompiledEngine(self.grid, self.units, self.tolerance)
        if name == "cuda":
            from voltfold.models.grid.simulation.cuda.engine import CudaEngine

            return CudaEngine.on(compiled, device)
        return compiled

    def _torch_engine(self, device: str) -> Engine:
        from voltfold.models.grid.simulation.reference.dense_system import DenseNetwork, DenseSystem
        from voltfold.models.grid.simulation.reference.engine import TorchEngine

        dense = None
        if self.architecture == "dense":
            dense = DenseSystem(self.grid, DenseNetwork.of(self.weights).double().to(device))
        return TorchEngine(self.grid, self.units, self.tolerance, device, dense)

    def _refuse_network_changes(self, scenarios: Sequence[Scenario]) -> None:
        """A dense model never sees the network: it would answer smoothly, and wrongly."""
        grid, base = self.grid, Network.base_case(self.grid)
        way_out = (
            "a dense model knows only the network that it was trained on; use a bus-local one."
        )
        for index, scenario in enumerate(scenarios):
            try:
                if scenario.snapshot:
                    raise InputError(
                        "snapshot",
                        "a dense model knows only the operating point that it was trained at; use"
                        " a bus-local one.",
                    )
                if scenario.events:
                    raise InputError("events", way_out)
                if scenario.admittance is not None:
                    given = with_matrix(base, scenario.admittance)
                    if given.pattern != grid.pattern or not np.allclose(
                        given.admittance_values, grid.admittance_values, rtol=1e-6, atol=0
                    ):
                        raise InputError("admittance", way_out)
            except InputError as error:
                raise error.within(f"scenarios[{index}]") from None
