"""The cuda engine's rate on a GPU, beside the compiled engine's on the CPU.

    make cuda-install && .venv/bin/python -m benchmarks.gpu

Each rollout is 10 s from a perturbed start, sampled every 0.1 s. A time runs from scenarios that
have been checked to voltages in the host's memory, and is the median of a few runs.
"""

import statistics
import time

import click
import numpy as np
import torch

from voltfold.grid_cases.sampling import Sampler
from voltfold.grid_cases.scenario import Scenario, sample_times
from voltfold.models.grid.cuda.engine import NOT_INSTALLED, is_installed
from voltfold.models.grid.model_file import read_model
from voltfold.models.grid.rollouts import Plan
from voltfold.models.grid.self_check import disagreement
from voltfold.models.threads import core_count
from voltfold.service.store.models import PRETRAINED

BATCHES = {"ieee14-droop": (1, 1024, 16_384, 65_536), "rts96": (1, 1024, 16_384)}
TIME_S, DISTINCT_STARTS, REPEATS = sample_times(10, 0.1), 1024, 5


@click.command(help=__doc__.partition("\n")[0])
@click.option("--device", default="cuda:0", show_default=True)
def main(device: str) -> None:
    if not torch.cuda.is_available():
        click.echo("There is no CUDA GPU here, so there is nothing to measure.")
        return
    if not is_installed():
        raise click.ClickException(NOT_INSTALLED)
    click.echo(f"{torch.cuda.get_device_name(device)} beside {core_count()} cores\n")
    click.echo("| Model | Batch | GPU, rollouts/s | CPU, rollouts/s | Largest difference, pu |")
    click.echo("|---|---:|---:|---:|---:|")
    for name, sizes in BATCHES.items():
        model = read_model(PRETRAINED / name)
        if difference := disagreement(model, "cuda", device):
            raise click.ClickException(f"With {name} the GPU is wrong: {difference}.")
        starts = Sampler(model.grid, 0).starts(DISTINCT_STARTS)
        for size in sizes:
            scenarios = [Scenario(starts[k % len(starts)]) for k in range(size)]
            engines = model.engine("cuda", device), model.engine("compiled")
            plans = [model.plan(scenarios, TIME_S, engine, False) for engine in engines]
            rates = " | ".join(f"{size / _median_s(plan):,.0f}" for plan in plans)
            ours, cpu = (plan.run().voltages[-DISTINCT_STARTS:] for plan in plans)
            click.echo(f"| {name} | {size:,} | {rates} | {np.nanmax(np.abs(ours - cpu)):.0e} |")


def _median_s(plan: Plan) -> float:
    """The first run also allocates the memory, and does not count."""
    times_s = []
    for _ in range(1 + REPEATS):
        began_s = time.perf_counter()
        plan.run()
        times_s.append(time.perf_counter() - began_s)
    return statistics.median(times_s[1:])


if __name__ == "__main__":
    main()
