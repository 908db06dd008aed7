"""What every plugin must get right, as checks that its own tests can run:

@pytest.mark.parametrize("check", CHECKS)
def test_conformance(specimen, check):  # a fixture that gives Specimen.trained("spring")
    check(specimen)
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.strict import Strict
from voltfold.models.model_file import model_files, read_model
from voltfold.models.progress import Progress
from voltfold.models.projection import Projection
from voltfold.models.systems.constrained.model import ConstrainedModel
from voltfold.models.systems.constrained.runs import TEST, draw_starts, simulate
from voltfold.models.systems.model import History, SystemModel, SystemScenario
from voltfold.models.systems.plugin import SystemPlugin, Work
from voltfold.models.systems.registry import load_plugin

CLOSE = 1e-4  # a batch's size changes the rounding


@dataclass(frozen=True, eq=False)
class Specimen:
    plugin: SystemPlugin
    settings: Strict
    work: Work
    model: SystemModel
    shares: list[float]  # of the progress, as its training reported them

    @classmethod
    def trained(
        cls, system: str | SystemPlugin, measurements: Path | None = None, **settings: Any
    ) -> Self:
        """No check needs a good model, so a tiny budget will do."""
        plugin = load_plugin(system) if isinstance(system, str) else system
        work, shares = Work(measurements=measurements), []
        chosen = plugin.settings(**settings)
        plugin.check(chosen, work)
        progress = Progress(lambda share, *_: shares.append(share))
        return cls(
            plugin, chosen, work, plugin.train(chosen, replace(work, progress=progress)), shares
        )

    @property
    def time_s(self) -> Reals:
        return np.linspace(0, self.model.card.validation.horizon_s / 10, 5)

    def states(self, *others: SystemScenario, model: SystemModel | None = None) -> Reals:
        """Of the example, with `others` ahead of it in the batch."""
        scenarios = [*others, self.model.example()]
        return (model or self.model).roll_out(scenarios, self.time_s)[-1].states


def the_card_describes_the_model(specimen: Specimen) -> None:
    card, plugin = specimen.model.card, specimen.plugin
    assert (card.system, card.kind) == (plugin.name, plugin.kind)
    assert (
        plugin.settings.model_validate(card.settings).model_dump() == specimen.settings.model_dump()
    )
    assert plugin.difference(card, card) is None, "a model must be able to replace itself"


def progress_rises_to_one(specimen: Specimen) -> None:
    assert (np.diff([0, *specimen.shares]) > -1e-9).all(), "the progress went back"
    assert_allclose(specimen.shares[-1], 1)


def the_example_rolls_out(specimen: Specimen) -> None:
    model = specimen.model
    model.check_sizes([model.example()])
    (trajectory,) = model.roll_out([model.example()], specimen.time_s)
    assert trajectory.status == "ok", trajectory.detail
    assert trajectory.states.shape == (len(specimen.time_s), model.card.state_size)
    assert trajectory.states.dtype == np.float64
    assert np.isfinite(trajectory.states).all()


def a_wild_scenario_is_flagged_and_harms_no_other(specimen: Specimen) -> None:
    model = specimen.model
    (usual,) = model.roll_out([model.example()], specimen.time_s)
    state = np.random.default_rng(0).uniform(-1e150, 1e150, model.card.state_size)
    wild = SystemScenario(state, parameters=usual.parameters or {})
    first, second = model.roll_out([wild, model.example()], specimen.time_s)
    assert first.trust_reasons, "a state of 1e150 passed for inside"
    assert (first.status == "ok") == np.isfinite(first.states).all(), "a NaN needs a status"
    assert_allclose(second.states, usual.states, rtol=CLOSE, atol=CLOSE)


def a_rollout_past_the_horizon_is_outside(specimen: Specimen) -> None:
    model = specimen.model
    time_s = np.array([0, 1.1 * model.card.validation.horizon_s])
    (trajectory,) = model.roll_out([model.example()], time_s)
    assert any("validated" in reason for reason in trajectory.trust_reasons), (
        trajectory.trust_reasons
    )


def the_output_times_do_not_change_the_answer(specimen: Specimen) -> None:
    (coarse,) = specimen.model.roll_out([specimen.model.example()], specimen.time_s[[0, -1]])
    assert_allclose(coarse.states[-1], specimen.states()[-1], rtol=CLOSE, atol=CLOSE)


def the_stored_model_answers_alike(specimen: Specimen) -> None:
    with TemporaryDirectory() as folder:
        for name, content in model_files(specimen.model, specimen.model.card).items():
            Path(folder, name).write_bytes(content)
        stored = read_model(Path(folder))
    assert isinstance(stored, SystemModel)
    assert_array_equal(specimen.states(model=stored), specimen.states())


def the_held_out_error_is_that_of_the_card(specimen: Specimen) -> None:
    card = specimen.model.card
    error = specimen.plugin.held_out_error(specimen.model, card, specimen.work)
    assert_allclose(error, card.validation.typical_error, rtol=1e-6)


def training_repeats_itself(specimen: Specimen) -> None:
    again = specimen.plugin.train(specimen.settings, specimen.work)
    assert again.card.data_digest == specimen.model.card.data_digest, "the runs ignore the seed"
    torch.testing.assert_close(again.weights, specimen.model.weights)


def the_equations_agree_with_each_other(specimen: Specimen) -> None:
    """Of a constrained system: the starts meet the constraints, and the true rate is tangent."""
    if not isinstance(specimen.model, ConstrainedModel):
        return
    system = specimen.model.flow.system
    starts = draw_starts(system, 4, TEST)
    assert (starts.shape, starts.dtype) == ((4, system.size), torch.float64)
    assert_allclose(system.residual(starts, starts), 0, atol=1e-9, err_msg="starts are off")
    # Not at the starts, where a system at rest would hide most mistakes.
    by_autodiff = Projection(lambda states: system.residual(states, starts))
    u = by_autodiff.restore(simulate(system, starts, torch.tensor(specimen.time_s))[:, -1])
    assert u.isfinite().all(), "the constraints are singular along a true run"
    jacobian = system.jacobian(u, starts)
    assert_allclose(jacobian, by_autodiff.jacobian_at(u), atol=1e-9, err_msg="wrong jacobian")
    rate = system.rate(u)
    assert_allclose(system.projection(starts).tangent(u, rate), rate, rtol=1e-6, atol=1e-8)
    if system.second_order:
        assert_array_equal(rate[:, : system.size // 2], u[:, system.size // 2 :])


def only_a_hybrid_model_estimates(specimen: Specimen) -> None:
    model = specimen.model
    horizon_s = model.card.validation.horizon_s
    time_s = np.linspace(0, horizon_s, 201)
    history = model.example().history or History(
        time_s, model.roll_out([model.example()], time_s)[0].states
    )
    try:
        names = set(model.estimate(history).parameters)
    except InputError:
        assert specimen.plugin.kind != "hybrid", "it refuses a history of its own"
    else:
        assert names == set(model.card.ranges) != set()


CHECKS: tuple[Callable[[Specimen], None], ...] = (
    the_card_describes_the_model,
    progress_rises_to_one,
    the_example_rolls_out,
    a_wild_scenario_is_flagged_and_harms_no_other,
    a_rollout_past_the_horizon_is_outside,
    the_output_times_do_not_change_the_answer,
    the_stored_model_answers_alike,
    the_held_out_error_is_that_of_the_card,
    training_repeats_itself,
    the_equations_agree_with_each_other,
    only_a_hybrid_model_estimates,
)
