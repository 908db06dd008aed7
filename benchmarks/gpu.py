"""The engines' rates on a GPU, beside the compiled engine's on the same machine's CPU.

    make bench-install cuda-install && .venv/bin/python -m benchmarks.gpu

Each rollout is 10 s from a perturbed start that training never saw, sampled every 0.1 s. A time in
process runs from scenarios that have been checked to voltages in the host's memory. One over HTTP
includes all of the client's work.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import click
import numpy as np
import torch
from benchmarks.server import started_server
from benchmarks.speed.harness import report
from benchmarks.speed.harness.report import figure, spread
from benchmarks.speed.harness.setup import DT_S, SEED, T_END_S, TIME_S

from voltfold.client import Client
from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.cuda.engine import NOT_INSTALLED, is_installed
from voltfold.models.grid.surrogate.model import EngineName, Surrogate
from voltfold.models.model_file import read_model
from voltfold.models.threads import core_count
from voltfold.service.registry.store import PRETRAINED

BATCHES = {"ieee14-droop": (1, 1024, 16_384, 65_536), "rts96": (1, 1024, 16_384)}
DISTINCT_STARTS, REPEATS = 1024, 5

Run = Callable[[EngineName], Complexes]


@click.command(help=__doc__.partition("\n")[0])
@click.option("--device", default="cuda:0", show_default=True)
def main(device: str) -> None:
    if not torch.cuda.is_available():
        raise click.ClickException("There is no CUDA GPU here, so there is nothing to measure.")
    if not is_installed():
        raise click.ClickException(NOT_INSTALLED)
    rows = []
    with started_server(device=device) as server, Client(str(server.client.base_url)) as client:
        for name, sizes in BATCHES.items():
            model = read_model(PRETRAINED / name)
            distinct = Sampler(model.grid, SEED).starts(DISTINCT_STARTS)
            for size in sizes:
                starts = np.resize(distinct, (size, model.grid.size))
                run = _in_process(model, starts, device)
                rows.append([f"`{name}`", "in process", f"{size:,}", *_compared(run)])
            run = partial(_over_http, client, name, starts)
            rows.append([f"`{name}`", "over HTTP", f"{size:,}", *_compared(run)])
    report.paragraph(
        f"{torch.cuda.get_device_name(device)} beside {core_count()} cores."
        f" The server was ready in {figure(server.ready_s)} s."
    )
    titles = ["Model", "Way", "Batch", "GPU, a second", "CPU, a second", "Times the CPU"]
    report.table([*titles, "Largest difference, pu"], rows)


def _in_process(model: Surrogate, starts: Complexes, device: str) -> Run:
    scenarios = [Scenario(start) for start in starts]
    engines = {"cuda": model.engine("cuda", device), "compiled": model.engine("compiled")}
    plans = {name: model.plan(scenarios, TIME_S, each, False) for name, each in engines.items()}
    return lambda engine: plans[engine].run().voltages


def _over_http(client: Client, model: str, starts: Complexes, engine: EngineName) -> Complexes:
    return client.rollouts(model, starts, t_end_s=T_END_S, dt_s=DT_S, engine=engine).voltages


def _compared(run: Run) -> list[str]:
    """The first run of each engine also allocates memory. It is compared, and not timed."""
    rates: dict[EngineName, list[float]] = {"cuda": [], "compiled": []}
    ours, cpu = (run(engine)[-DISTINCT_STARTS:].copy() for engine in rates)
    if not np.isfinite(difference_pu := np.abs(ours - cpu).max()):
        raise RuntimeError("A rollout stopped early, which would make it look fast.")
    for _ in range(REPEATS):
        for engine, values in rates.items():
            began_s = time.perf_counter()
            values.append(len(run(engine)) / (time.perf_counter() - began_s))
    ratio = statistics.median(rates["cuda"]) / statistics.median(rates["compiled"])
    return [*map(spread, rates.values()), figure(ratio), f"{difference_pu:.0e}"]


if __name__ == "__main__":
    main()
