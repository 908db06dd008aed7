"""The shipped models beside SUNDIALS IDA and the paper's dense PNDE, on the same starts."""

import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import httpx
import numpy as np
from benchmarks.server import running_server
from benchmarks.speed import ida, torch_peers
from benchmarks.speed.harness import report
from benchmarks.speed.harness.client import from_starts, our_voltages, voltages_for
from benchmarks.speed.harness.plot import BESIDE_IDA, Point, draw
from benchmarks.speed.harness.race import (
    LONGEST_RACE_S,
    Contender,
    race,
    separate_processes,
    shared_out,
)
from benchmarks.speed.harness.report import Verdict, break_even, figure, spread
from benchmarks.speed.harness.setup import DT_S, GRIDS, SEED, T_END_S, TIME_S, Setup

from voltfold.client import Client
from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.engine import MODEL_TOLERANCE, SIMULATOR_TOLERANCE, Engine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.model_file import read_card
from voltfold.models.threads import core_count
from voltfold.service.registry.store import PRETRAINED

TARGET_RATIO, TARGET_MSE = {"ieee14-droop": 30, "rts96": 60}, 1e-6
OUR_TOLERANCES = [MODEL_TOLERANCE * factor for factor in (20, 4, 1, 0.2, 0.02)]
REFERENCE_TOLERANCE, CHECKED_STARTS = 1e-10, 64
# Rollouts in a batch of the slower solvers: enough that a larger one would not help them.
IDA_BATCH = {"ieee14-droop": 256, "rts96": 64}
DENSE_BATCH = {"ieee14-droop": 512, "rts96": 64}
TORCH_BATCH = {"ieee14-droop": 32, "rts96": 2}
OVER_HTTP, IN_PROCESS = "Model, over HTTP", "Model, in process"
AFTER_A_PAUSE, PLAIN_CLIENT = "Model, over HTTP after a pause", "Model, by httpx and np.load"
PLAIN_SINGLE = "Model, by httpx and np.load, as complex64"
NO_SERVER = "httpx and np.load alone, on a stored reply"
# Those with hundreds of MB of results.
PRIMED = OVER_HTTP, PLAIN_CLIENT, PLAIN_SINGLE, NO_SERVER, IN_PROCESS
READ_BYTES = 2**16  # the most that httpx reads at a time
TORCH, SIMULATOR = "Model, torch engine", "Simulator, over HTTP"
DENSE, IDA_DENSE, IDA_SPARSE = "Dense PNDE", "IDA, dense Jacobian", "IDA, sparse Jacobian"
Solve = Callable[[Complexes], Complexes]  # (start, bus) to (start, time, bus)


@dataclass(frozen=True)
class Entrant:
    name: str
    tolerance: float
    solve: Solve
    batch: int


def run(setup: Setup) -> list[Verdict]:
    points, verdicts = {}, []
    with running_server() as client, separate_processes(core_count()) as cores:
        for grid in GRIDS:
            points[grid], own = _on_grid(grid, client, cores, setup)
            verdicts += own
    draw(points, file := setup.figure.with_stem(f"{setup.figure.stem}-ida"), BESIDE_IDA)
    report.paragraph(f"![Error against time per rollout]({file.name})")
    report.note(f"wrote {file}")
    return verdicts


def _entrants(
    grid: str, client: httpx.Client, cores: list[ProcessPoolExecutor], setup: Setup
) -> list[Entrant]:
    def on_cores(solve: Callable[..., Complexes], *arguments: object, **options: object) -> Solve:
        return partial(shared_out, cores, partial(solve, grid, *arguments, **options))

    def compiled(tolerance: float) -> Solve:
        return partial(_in_process, CompiledEngine(model.grid, model.units, tolerance))

    model, dense = torch_peers.shipped(grid), torch_peers.trained_dense(grid, setup)
    ours, idas, torchs = setup.size((2048, IDA_BATCH[grid], TORCH_BATCH[grid]), (256, 8, 2))
    by_dense, own = on_cores(torch_peers.by_dense_pnde, dense), Client(str(client.base_url))
    return [
        *(
            Entrant(name, MODEL_TOLERANCE, partial(_by_our_client, own, grid), ours)
            for name in (AFTER_A_PAUSE, OVER_HTTP)
        ),
        *(
            Entrant(name, MODEL_TOLERANCE, partial(_over_http, by, {"model": grid, **more}), ours)
            for name, by, more in (
                (PLAIN_CLIENT, client, {}),
                (PLAIN_SINGLE, client, {"precision": "single"}),
                (NO_SERVER, _repeating_its_first_reply(client), {}),
            )
        ),
        *(
            Entrant(IN_PROCESS, tolerance, compiled(tolerance), ours)
            for tolerance in setup.size(OUR_TOLERANCES, (OUR_TOLERANCES[0], MODEL_TOLERANCE))
        ),
        Entrant(TORCH, MODEL_TOLERANCE, on_cores(torch_peers.by_torch_engine), torchs),
        Entrant(
            SIMULATOR, SIMULATOR_TOLERANCE, partial(_over_http, client, {"grid": grid}), ours // 4
        ),
        Entrant(DENSE, torch_peers.DENSE_TOLERANCE, by_dense, setup.size(DENSE_BATCH[grid], 2)),
        *(
            Entrant(name, each, on_cores(ida.solve, TIME_S, tolerance=each, sparse=sparse), idas)
            for name, sparse in ((IDA_DENSE, False), (IDA_SPARSE, True))
            for each in setup.size((1e-3, 1e-4, 1e-5, 1e-6), (1e-4, 1e-6))
        ),
    ]


def _on_grid(
    grid: str, client: httpx.Client, cores: list[ProcessPoolExecutor], setup: Setup
) -> tuple[list[Point], list[Verdict]]:
    entrants = _entrants(grid, client, cores, setup)
    report.note(f"racing {len(entrants)} contenders on {grid}")
    model, batches = torch_peers.shipped(grid), [entrant.batch for entrant in entrants]
    starts = Sampler(model.grid, SEED).starts(max(batches))
    tight = partial(ida.solve, grid, TIME_S, tolerance=REFERENCE_TOLERANCE, sparse=True)
    true = shared_out(cores, tight, starts[: setup.size(CHECKED_STARTS, 2)])
    field = {
        (e.name, e.tolerance): Contender(partial(e.solve, starts[: e.batch]), e.name in PRIMED)
        for e in entrants
    }
    firsts = {key: each.warm_up()[: len(true)].copy() for key, each in field.items()}
    errors = {key: np.abs(first - true[: len(first)]) for key, first in firsts.items()}
    race(field.values(), setup)

    ours, yardstick = field[OVER_HTTP, MODEL_TOLERANCE], field[IDA_SPARSE, ida.TOLERANCE]
    report.paragraph(
        f"`{grid}`. Errors are on up to {len(true)} starts, against IDA at a tolerance of"
        f" {REFERENCE_TOLERANCE:.0e}. Predicting that nothing changes has an MSE of"
        f" {_mse(np.abs(true - true[:, :1])):.1e}. A solver takes no further turn after"
        f" {LONGEST_RACE_S} s."
    )
    report.table(
        [
            "Solver",
            "Tolerance",
            "Batch",
            "A second",
            "Times sparse IDA",
            "CPU ms each",
            "MSE",
            "Worst, pu",
        ],
        [
            [
                *(name, f"{tolerance:.0e}", each.rollouts, spread(each.rates_per_s)),
                *map(
                    figure, (each.rate_per_s / yardstick.rate_per_s, statistics.median(each.cpu_ms))
                ),
                *(f"{measure(errors[name, tolerance]):.1e}" for measure in (_mse, np.max)),
            ]
            for (name, tolerance), each in field.items()
        ],
    )
    _print_payback(grid, field, setup)
    points = [
        Point(key[0], f"{key[1]:.0e}", 1000 / each.rate_per_s, _mse(errors[key]))
        for key, each in field.items()
        if key[0] not in (AFTER_A_PAUSE, PLAIN_SINGLE, NO_SERVER)
    ]

    simulated = _in_process(CompiledEngine.simulator(model.grid), starts)
    mse, target = _mse(np.abs(ours.run() - simulated)), TARGET_RATIO[grid]
    own, paused, plain, single, bound = (
        field[name, MODEL_TOLERANCE].rate_per_s / yardstick.rate_per_s
        for name in (OVER_HTTP, AFTER_A_PAUSE, PLAIN_CLIENT, PLAIN_SINGLE, NO_SERVER)
    )
    return points, [
        Verdict(
            f"`{grid}` over HTTP at ≥ {target} times sparse IDA, MSE ≤ {TARGET_MSE:.0e}",
            f"{figure(own)} times ({figure(paused)} after a pause); MSE {mse:.1e} on all"
            f" {len(starts)} starts, against the simulator",
            own >= target and mse <= TARGET_MSE,
        ),
        Verdict(
            f"`{grid}` by httpx and np.load at ≥ {target} times sparse IDA",
            f"{figure(plain)} times ({figure(single)} as complex64; {figure(bound)} if the server"
            " and the socket took no time)",
            plain >= target and mse <= TARGET_MSE,
        ),
    ]


def _print_payback(grid: str, field: dict[tuple[str, float], Contender], setup: Setup) -> None:
    budget, rows = torch_peers.dense_settings(setup), []
    for label, key, training_s in (
        ("Shipped model", (OVER_HTTP, MODEL_TOLERANCE), read_card(PRETRAINED / grid).training_s),
        (
            f"{DENSE}, {budget.epochs} epochs on {budget.runs} runs",
            (DENSE, torch_peers.DENSE_TOLERANCE),
            torch_peers.dense_entry(grid, setup).cost["wall_s"],
        ),
    ):
        theirs_s = [1 / field[name, ida.TOLERANCE].rate_per_s for name in (IDA_DENSE, IDA_SPARSE)]
        counts = [break_even(training_s, each, 1 / field[key].rate_per_s) for each in theirs_s]
        rows.append([label, figure(training_s), *counts])
    report.table(["Training", "Seconds", "Rollouts to pay it back: dense IDA", "Sparse IDA"], rows)


def _mse(distance_pu: np.ndarray) -> float:
    """Over real and imaginary parts, as everywhere in the docs."""
    return float(np.mean(distance_pu**2) / 2)


def _by_our_client(client: Client, model: str, starts: Complexes) -> Complexes:
    request = {"model": model, "scenarios": starts, "t_end_s": T_END_S, "dt_s": DT_S}
    return our_voltages(client, request)


def _over_http(client: httpx.Client, subject: dict[str, str], starts: Complexes) -> Complexes:
    times = {"t_end_s": T_END_S, "dt_s": DT_S}
    return voltages_for(client, {**subject, **times, "scenarios": from_starts(starts)})


def _repeating_its_first_reply(client: httpx.Client) -> httpx.Client:
    """Leaves what no server can shorten or overlap: writing JSON, joining the reads, np.load."""
    reads: list[bytes] = []

    def answer(request: httpx.Request) -> httpx.Response:
        if not reads:
            reply = client.post(request.url, content=request.content, headers=request.headers)
            reads.extend(reply.raise_for_status().iter_bytes(READ_BYTES))
        return httpx.Response(200, content=iter(reads))

    return httpx.Client(base_url=client.base_url, transport=httpx.MockTransport(answer))


def _in_process(engine: Engine, starts: Complexes) -> Complexes:
    return roll_out(engine, list(map(Scenario, starts)), TIME_S).voltages
