"""The damped pendulum, tested on slower pendulums than it was trained on."""

from voltfold.models.experiments.experiment import Experiment
from voltfold.models.experiments.hybrid.study import Study
from voltfold.models.systems.hybrid.damped_pendulum import plugin
from voltfold.models.systems.hybrid.parts import Budget

study = Study(
    plugin=plugin,
    full=Budget(
        runs=1000,
        epochs=1000,
        batch_size=100,
        learning_rate=2e-3,
        encoder_width=150,
        correction_width=150,
        augmentation_epochs=1000,
        held_out_runs=100,
    ),
    variables=("angle (rad)", "angular speed (rad/s)"),
    published_errors={
        "APHYNITY": ("6 ± 2", "66 ± 9"),
        "APHYNITY+": ("6 ± 2", "10 ± 4"),
        "HVAE": ("3 ± 1", "117 ± 10"),
        "HVAE+": ("2 ± 1", "11 ± 2"),
    },
    notes=("F_a is a force that vanishes at rest, so that it cannot pass for a part of gravity.",),
)

experiment = Experiment("Expert augmentation on the damped pendulum", study.run, seeds=3)
