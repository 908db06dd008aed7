"""Rollouts and a study on a GPU, beside the same work on that machine's CPU.

`make gpu` runs this after the CUDA tests. The machines meet faults that a trip clears, and the
droop grids start from perturbed voltages. A time in process runs from scenarios that have been
checked to voltages in the host's memory. One over HTTP adds the error estimates, and all of the
server's and the client's work.
"""

import statistics
import time
from collections.abc import Callable, Sized
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from typing import NamedTuple

import click
import numpy as np
import torch
from benchmarks.machine_sets import Events
from benchmarks.server import started_server
from benchmarks.speed import reference_runs
from benchmarks.speed.harness import report
from benchmarks.speed.harness.client import Document, our_voltages, staggered, study_rows
from benchmarks.speed.harness.report import Verdict, figure, spread
from benchmarks.speed.harness.setup import SEED
from benchmarks.speed.reference_runs import draw_runs, scenario_of

from voltfold.client import Client
from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cuda.engine import NOT_INSTALLED, is_installed
from voltfold.models.grid.surrogate.model import EngineName, Surrogate
from voltfold.models.model_file import read_model
from voltfold.models.threads import core_count
from voltfold.service.registry.store import PRETRAINED


class Load(NamedTuple):
    model: str
    batch: int
    t_end_s: float = reference_runs.T_END_S
    dt_s: float | None = 0.1  # a study chooses its own


MACHINES, GOAL_PER_S, GOAL_GPU = "ieee39-machines", 100_000, "H100"
DROOPS = Load("ieee14-droop", 65_536, 10), Load("rts96", 16_384, 10)
MACHINE_LOADS = *(Load(MACHINES, n) for n in (1, 1024, 65_536)), Load(MACHINES, 8192, dt_s=0.02)
HTTP_LOADS, STUDY = (Load(MACHINES, 16_384), *DROOPS), Load(MACHINES, 32_768, dt_s=None)
DISTINCT_STARTS, REPEATS, TRIAL_BATCH = 1024, 3, 16
TITLES = [
    "Model",
    "Batch",
    "Run, s",
    "Samples every, s",
    "Device, a second",
    "CPU, a second",
    "Ratio",
]


class Comparison(NamedTuple):
    load: Load
    device_per_s: list[float]
    cpu_per_s: list[float]
    difference: str

    @property
    def rate_per_s(self) -> float:
        return statistics.median(self.device_per_s)

    @property
    def cells(self) -> list[str]:
        model, batch, t_end_s, dt_s = self.load
        rates = spread(self.device_per_s), spread(self.cpu_per_s)
        ratio = figure(self.rate_per_s / statistics.median(self.cpu_per_s))
        return [
            f"`{model}`",
            f"{batch:,}",
            f"{t_end_s:g}",
            str(dt_s or ""),
            *rates,
            ratio,
            self.difference,
        ]


@click.command(help=__doc__)
@click.option(
    "--device",
    default="cuda:0",
    show_default=True,
    help="`cpu` tries this command out on tiny batches, with the CPU on both sides.",
)
@click.option("--only-compile", is_flag=True, help="Compiles the shipped models, side by side.")
def main(device: str, only_compile: bool) -> None:
    if device != "cpu" and not torch.cuda.is_available():
        raise click.ClickException("There is no CUDA GPU here, so there is nothing to measure.")
    if device != "cpu" and not is_installed():
        raise click.ClickException(NOT_INSTALLED)
    if only_compile:
        _compile_all(device)
    else:
        _measure(device)


def _measure(device: str) -> None:
    """Each table is printed as soon as it is known, the most wanted first."""

    def table(title: str, compare: Callable[[Load], Comparison], *loads: Load) -> float:
        """Returns the machines' best rate."""
        most = TRIAL_BATCH if device == "cpu" else np.inf
        found = [compare(load._replace(batch=min(load.batch, most))) for load in loads]
        report.paragraph(f"### {title}")
        report.table([*TITLES, "Difference"], [each.cells for each in found])
        return max((each.rate_per_s for each in found if each.load.model == MACHINES), default=0)

    name = "No GPU: the CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    report.paragraph(f"{name} beside {core_count()} cores. Medians of {REPEATS}, with their range.")
    engine_per_s = table("Real machines, in process", partial(_in_process, device), *MACHINE_LOADS)
    table("Droop grids, in process", partial(_in_process, device), *DROOPS)
    with (
        started_server(device=device) as server,
        started_server(device="cpu") as without,
        Client(str(server.client.base_url)) as client,
        Client(str(without.client.base_url)) as cpu_client,
    ):
        clients = [client, cpu_client]
        report.paragraph(f"The server was ready in {figure(server.ready_s)} s.")
        http_per_s = table("Over HTTP", partial(_over_http, device, clients), *HTTP_LOADS)
        table("A study, from submission to table", partial(_study, device, clients), STUDY)
    goal = Verdict(
        f"≥ {GOAL_PER_S:,} rollouts of `{MACHINES}` a second in process, on an {GOAL_GPU}",
        f"{figure(engine_per_s)} in process and {figure(http_per_s)} over HTTP. {name}",
        engine_per_s >= GOAL_PER_S if GOAL_GPU in name else None,
    )
    report.table(["Goal", "Measured", "Verdict"], [goal.cells])


def _in_process(device: str, load: Load) -> Comparison:
    model, given = _shipped(load.model), _scenarios(load)
    scenarios = [scenario_of(s["events"]) if isinstance(s, dict) else Scenario(s) for s in given]
    on_cpu = model.plan(scenarios, sample_times(load.t_end_s, load.dt_s), model.engine(), False)
    plans = replace(on_cpu, engine=model.engine(_engine_on(device), device)), on_cpu
    return _compared(load, [lambda p=p: p.run().voltages for p in plans], _voltages_differ)


def _over_http(device: str, clients: list[Client], load: Load) -> Comparison:
    request = {"model": load.model, "t_end_s": load.t_end_s, "dt_s": load.dt_s}
    request["scenarios"] = _scenarios(load)
    runs = [
        partial(our_voltages, client, request | {"engine": _engine_on(where)})
        for client, where in zip(clients, (device, "cpu"), strict=True)
    ]
    return _compared(load, runs, _voltages_differ)


def _study(device: str, clients: list[Client], load: Load) -> Comparison:
    """Random branch faults, each with a load step of its own."""
    settings = {"model": load.model, "t_end_s": load.t_end_s, "contingencies": "faults"}
    settings["monte_carlo"] = {"count": load.batch, "load_step_mw": 20}
    runs = [partial(study_rows, client, **settings) for client in clients]
    comparison = _compared(load, runs, _verdicts_differ)
    log = clients[0].job(clients[0].jobs()[0]["id"]).log()
    if device != "cpu" and "run on cuda" not in log:
        raise RuntimeError(f"The study did not use the GPU. Its log:\n{log}")
    return comparison


def _compared(
    load: Load, runs: list[Callable[[], Sized]], differ: Callable[..., str]
) -> Comparison:
    """The first run on each side also allocates memory. It is compared, and not timed."""
    difference, rates = differ(*(run() for run in runs)), ([], [])
    for _ in range(REPEATS):
        for run, values in zip(runs, rates, strict=True):
            began_s = time.perf_counter()
            values.append(len(run()) / (time.perf_counter() - began_s))
    return Comparison(load, *rates, difference)


def _voltages_differ(ours: Complexes, cpu: Complexes) -> str:
    if not (np.isfinite(ours[:, -1]).all() and np.isfinite(cpu[:, -1]).all()):
        raise RuntimeError("A rollout stopped early, which would make it look fast.")
    return f"{np.abs(ours[-DISTINCT_STARTS:] - cpu[-DISTINCT_STARTS:]).max():.0e} pu"


def _verdicts_differ(ours: list[Document], cpu: list[Document]) -> str:
    one, other = ({(row["scenario"], row["verdict"]) for row in rows} for rows in (ours, cpu))
    return f"{len(one - other)} verdicts"


def _scenarios(load: Load) -> list[Document] | Complexes:
    """As the client takes them."""
    if load.model == MACHINES:
        return [{"events": events} for events in staggered(_faults(), load.batch)]
    grid = _shipped(load.model).grid
    return np.resize(Sampler(grid, SEED).starts(DISTINCT_STARTS), (load.batch, grid.size))


@cache
def _faults() -> list[Events]:
    """Those that the model vouches for: a pole slip would magnify rounding, or end a run early."""
    model = _shipped(MACHINES)
    runs = [events for events in draw_runs(model.grid) if events[0]["type"] == "fault"]
    inside = model.trust(model.roll_out(list(map(scenario_of, runs)), reference_runs.TIME_S)).inside
    return [events for events, is_inside in zip(runs, inside, strict=True) if is_inside]


def _compile_all(device: str) -> None:
    """Into the cache on disk. A server would compile one after another, for minutes."""
    work = {(folder.name, device) for folder in PRETRAINED.iterdir()} | {(MACHINES, "cpu")}
    with ProcessPoolExecutor(min(len(work), core_count()), get_context("spawn")) as pool:
        list(pool.map(_compile, *zip(*work, strict=True)))


def _compile(name: str, device: str) -> None:
    _shipped(name).roll_out([Scenario()], np.zeros(1), engine=_engine_on(device), device=device)


def _engine_on(device: str) -> EngineName:
    return "compiled" if device == "cpu" else "cuda"


@cache
def _shipped(name: str) -> Surrogate:
    return read_model(PRETRAINED / name)


if __name__ == "__main__":
    main()
