"""IBM's filmed double pendulum, tested at a higher energy than it was trained on."""

from voltfold.models.experiments.experiment import Experiment
from voltfold.models.experiments.hybrid.study import Study
from voltfold.models.systems.hybrid.double_pendulum import plugin
from voltfold.models.systems.hybrid.parts import Budget

study = Study(
    plugin=plugin,
    full=Budget(
        runs=20_000,
        epochs=100,
        batch_size=100,
        learning_rate=2e-3,
        encoder_width=300,
        correction_width=300,
        copies=5,
        augmentation_epochs=100,
        held_out_runs=20_000,
    ),
    variables=("upper arm (rad)", "lower arm (rad)"),
    methods=("expert", "aphynity", "hvae"),
    published_errors={
        "expert alone": ("186 ± 1", "222 ± 3"),
        "APHYNITY": ("106 ± 41", "147 ± 61"),
        "APHYNITY+": ("71 ± 10", "72 ± 10"),
    },
    published_log_mse={
        "expert alone": ("-3.9 ± 0.4", "-2.8 ± 0.4"),
        "APHYNITY": ("-5.2 ± 0.8", "-3.4 ± 0.4"),
        "APHYNITY+": ("-5.3 ± 0.5", "-4.4 ± 0.3"),
    },
    notes=(
        'Data: "Double Pendulum Chaotic" by A. Asseman, T. Kornuta and A. Ozcan (IBM Research,'
        " 2018), under CDLA-Sharing-1.0.",
        "The rates pass through zero, so their error is the mean absolute error over their mean"
        " size. The paper's formula is not known, and its figures cannot be compared with ours.",
        "The paper prints 2.8 for the expert's test log-MSE, which cannot exceed 1.39; it is shown"
        " here as -2.8.",
        "F_a has the form of a mechanical system's forces, with learned functions of the bend.",
        "Augmentation covers lower rates up to 40 rad/s, where the authors stop at 30.",
    ),
)

experiment = Experiment("Expert augmentation on a real double pendulum", study.run, seeds=1)
