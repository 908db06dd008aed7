"""Real models of one grid that differ in quality, validated over a short horizon."""

from dataclasses import replace
from functools import cache

import pytest

from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.validation import validate
from voltfold.models.model_file import read_card, read_model
from voltfold.models.progress import Progress
from voltfold.service.registry.promotion import Candidate
from voltfold.service.registry.store import PRETRAINED

HORIZON_S = 1.0


@cache
def _candidate(off):
    shipped, card = read_model(PRETRAINED / "ieee14"), read_card(PRETRAINED / "ieee14")
    weights = {
        name: tensor * (1 + off) if name.endswith("output_weights") else tensor
        for name, tensor in shipped.weights.items()
    }
    model, validation = validate(
        Surrogate(shipped.grid, "bus-local", weights), HORIZON_S, Progress()
    )
    settings = card.settings.model_copy(update={"horizon_s": HORIZON_S})
    card = card.model_copy(update={"validation": validation, "settings": settings})
    return Candidate(model, card)


@pytest.fixture
def candidate():
    """The built-in `ieee14` model with its gains off by a share, and any changes to its card."""

    def make(off=0.0, **card):
        found = _candidate(off)
        return replace(found, card=found.card.model_copy(update=card))

    return make


@pytest.fixture
def models(services):
    return services.models


@pytest.fixture
def add(models, candidate):
    """Adds a version of `mine`."""

    def add(off=0.0, alias=None, **card):
        made = candidate(off, **card)
        version = models.add("mine", made.model, made.card)
        if alias:
            models.set_alias(alias, version)
        return version

    return add
