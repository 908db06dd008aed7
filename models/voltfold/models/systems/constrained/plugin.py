"""Makes a `ConstrainedSystem` into a plugin that trains, validates and serves."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import digest
from voltfold.models.systems.card import SystemCard, SystemKind
from voltfold.models.systems.constrained.fitting import Fitting
from voltfold.models.systems.constrained.flow import Flow
from voltfold.models.systems.constrained.model import DEFECT_LIMIT, ConstrainedModel
from voltfold.models.systems.constrained.network import LearnedRate
from voltfold.models.systems.constrained.runs import training_runs
from voltfold.models.systems.constrained.settings import ConstrainedSettings
from voltfold.models.systems.constrained.system import ConstrainedSystem
from voltfold.models.systems.constrained.validation import validate
from voltfold.models.systems.model import SystemModel
from voltfold.models.systems.plugin import SystemPlugin, Work

MOST_TRAINING_VALUES = 2**27  # a gigabyte, and a few times that while fitting
SEGMENT_EPOCHS_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class ConstrainedPlugin(SystemPlugin):
    kind: ClassVar[SystemKind] = "constrained"

    build: Callable[[Any], ConstrainedSystem]  # from an instance of `options`
    options: type[ConstrainedSettings] = ConstrainedSettings
    learning_options: tuple[str, ...] = ()  # added fields that leave the true system as it is

    @property
    def settings(self) -> type[ConstrainedSettings]:
        return self.options

    def check(self, settings: ConstrainedSettings, work: Work) -> None:
        if "gamma" in settings.model_fields_set and settings.method != "snde":
            raise InputError("gamma", 'applies only with "method": "snde"; leave it out.')
        system = self.build(settings)
        most = int(MOST_TRAINING_VALUES * system.sample_s / system.run_s / system.size)
        if settings.runs > most:
            raise InputError("runs", f"can be {most} at most for a system of this size.")

    def train(self, settings: ConstrainedSettings, work: Work) -> ConstrainedModel:
        started = time.monotonic()
        self.check(settings, work)
        system, method = self.build(settings), settings.chosen_method
        work.progress.report(0, "simulating training runs")
        runs = training_runs(system, settings.runs, settings.seed)
        network = LearnedRate(system, settings.width, settings.depth, settings.seed)
        fitting = Fitting(network, runs, settings.seed)
        fitting.fit_rates(method, settings.epochs, work.part(0.1, 0.7))
        fitting.fit_segments(method, segment_epochs(settings.epochs), work.part(0.7, 0.9))
        work.progress.report(0.9, "validating")
        flow = Flow(network, method)
        validation, defect_limit = validate(flow)
        card = SystemCard(
            system=self.name,
            kind=self.kind,
            settings=settings.model_dump(mode="json"),
            state_size=system.size,
            state_layout=system.layout,
            data_digest=digest(runs.numpy().tobytes()),
            validation=validation,
            training_s=round(time.monotonic() - started, 1),
        )
        work.progress.report(1, "done")
        return ConstrainedModel(card, flow, defect_limit)

    def restore(self, card: SystemCard, weights: dict[str, Tensor]) -> ConstrainedModel:
        settings = self.options.model_validate(card.settings)
        system, weights = self.build(settings), dict(weights)
        if (card.state_size, card.validation.horizon_s) != (system.size, system.horizon_s):
            raise ValueError("its state size or its horizon is not the system's")
        defect_limit = float(weights.pop(DEFECT_LIMIT))
        # Or a few bytes of manifest could ask for gigabytes.
        if (settings.depth - 1) * settings.width**2 > sum(t.numel() for t in weights.values()):
            raise ValueError("its weights are too few for its width and depth")
        network = LearnedRate(system, settings.width, settings.depth)
        network.load_state_dict(weights)
        return ConstrainedModel(card, Flow(network, settings.chosen_method), defect_limit)

    def held_out_error(self, model: SystemModel, card: SystemCard, work: Work) -> float:
        """The runs depend on the system alone, which `difference` has compared."""
        assert isinstance(model, ConstrainedModel)
        return validate(model.flow)[0].typical_error

    def difference(self, card: SystemCard, rival: SystemCard) -> str | None:
        ours, theirs = (self.options.model_validate(each.settings) for each in (card, rival))
        learning = {*ConstrainedSettings.model_fields, *self.learning_options}
        for name, value in ours:
            if name not in learning and value != (other := getattr(theirs, name)):
                return f"that one has {name} = {other} and this one {value}"
        if theirs.method == "pnde" != ours.method:
            return f"that one meets the constraints exactly, and an {ours.method.upper()} does not"
        return None


def segment_epochs(epochs: int) -> int:
    return max(1, round(SEGMENT_EPOCHS_SHARE * epochs))
