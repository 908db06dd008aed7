"""The plugin that the docs show, with the learner that the pendulum's tests leave out."""

import re
from pathlib import Path

from voltfold.models.systems.hybrid.training.runs import runs_of
from voltfold.models.systems.hybrid.training.scoring import score
from voltfold.models.systems.plugin import Work

PAGE = Path(__file__).parents[4] / "docs" / "plugins" / "hybrid.md"


def test_the_documented_plugin_learns_and_augmentation_mends_its_shifted_error():
    module = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], module)
    plugin = module["plugin"]
    plain = plugin.train(plugin.settings(method="hvae"), Work())
    augmented = plugin.augment(plain, {}, Work(), seed=0, epochs=30)
    assert plain.card.validation.figures["parameter_error"] < 0.04
    assert plain.card.validation.typical_error < 0.1
    runs = runs_of(plugin, "test", 100, None)
    before, after = (score(model.learner, runs).parameter_error for model in (plain, augmented))
    assert after < min(0.1, before / 2)
