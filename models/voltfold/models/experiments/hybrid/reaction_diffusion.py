"""Reaction-diffusion, tested on other diffusivities than it was trained on."""

from voltfold.models.experiments.experiment import Experiment
from voltfold.models.experiments.hybrid.study import Study
from voltfold.models.systems.hybrid.parts import Budget
from voltfold.models.systems.hybrid.reaction_diffusion import plugin

study = Study(
    plugin=plugin,
    full=Budget(
        runs=2000,
        epochs=300,
        batch_size=100,
        learning_rate=2e-3,
        encoder_width=256,
        correction_width=64,
        copies=2,
        augmentation_epochs=300,
        held_out_runs=100,
    ),
    variables=("u at the first point", "v at the first point"),
    notes=(
        "The paper gives no figures for this system, only a plot.",
        "The network learns the whole reaction term, as the paper says; the authors' code leaves it"
        " only the constant k.",
        "The test range of b ends at 1e-2; the paper's 1e-1 is a misprint.",
        "F_a acts on each point alone, where the authors use 3 x 3 convolutions.",
    ),
)

experiment = Experiment("Expert augmentation on reaction-diffusion", study.run, seeds=1)
