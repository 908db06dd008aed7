"""The experiments by name. Each is imported only when it is run."""

from pkgutil import resolve_name

from voltfold.models.experiments.experiment import Experiment

EXPERIMENTS = {
    "ieee14": "pnde.grids:ieee14",
    "rts96": "pnde.grids:rts96",
    "fput": "pnde.fput:experiment",
    "n-pendulum": "pnde.pendulum:experiment",
    "damped-pendulum": "hybrid.damped_pendulum:experiment",
    "rlc": "hybrid.rlc:experiment",
    "reaction-diffusion": "hybrid.reaction_diffusion:experiment",
    "double-pendulum": "hybrid.double_pendulum:experiment",
}


def load_experiment(name: str) -> Experiment:
    experiment: Experiment = resolve_name(f"{__package__}.{EXPERIMENTS[name]}")
    return experiment
