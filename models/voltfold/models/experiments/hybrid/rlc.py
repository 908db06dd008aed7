"""The RLC circuit, tested on larger inductances and capacitances than it was trained on."""

from voltfold.models.experiments.experiment import Experiment
from voltfold.models.experiments.hybrid.study import Study
from voltfold.models.systems.hybrid.parts import Budget
from voltfold.models.systems.hybrid.rlc import plugin

study = Study(
    plugin=plugin,
    full=Budget(
        runs=3000,
        epochs=1000,
        batch_size=100,
        learning_rate=2e-3,
        encoder_width=200,
        correction_width=200,
        augmentation_epochs=1000,
        held_out_runs=1000,
    ),
    variables=("capacitor's voltage (V)", "current (A)"),
    published_errors={
        "APHYNITY": ("2 ± 0", "27 ± 2"),
        "APHYNITY+": ("2 ± 0", "3 ± 1"),
        "HVAE": ("2 ± 0", "32 ± 10"),
        "HVAE+": ("2 ± 0", "2 ± 0"),
    },
    notes=(
        "The resistor adds -R I / L to dI/dt, as in a circuit; the authors' code has -R I / (L C).",
        "F_a is a voltage in the loop, so that it is the same for any L.",
    ),
)

experiment = Experiment("Expert augmentation on the RLC circuit", study.run, seeds=3)
