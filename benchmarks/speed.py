"""Rollouts over HTTP beside SUNDIALS IDA, on the same starts and the same cores.

    make bench-install && .venv/bin/python -m benchmarks.speed

A time over HTTP runs from the starts as an array to the voltages as an array, so it includes the
client's encoding and decoding. Nothing is timed before it has been compiled and run once.
"""

import io
import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import click
import httpx
import numpy as np
import orjson
import psutil
from benchmarks import ida
from benchmarks.server import running_server

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.sampling import Sampler
from voltfold.grid_cases.scenario import sample_times
from voltfold.models.threads import core_count

T_END_S, DT_S, SEED = 10.0, 0.1, 2048
TARGET_GRID, TARGET_RATIO = "ieee14-droop", 10
# IDA solves one start after another, so a share of the batch gives its rate on the larger grid.
IDA_SHARE = {"ieee14-droop": 1.0, "rts96": 1 / 16}
MODEL, SIMULATOR, BASELINE = "model, over HTTP", "simulator, over HTTP", "IDA"


@dataclass
class Contender:
    run: Callable[[Complexes], Complexes]  # (start, bus) to (start, time, bus)
    starts: Complexes
    rates_per_s: list[float] = field(default_factory=list)
    cpu_ms: list[float] = field(default_factory=list)  # per rollout, of all processes

    def measure(self) -> None:
        cpu_before_s, before_s = _cpu_s(), time.perf_counter()
        self.run(self.starts)
        self.rates_per_s.append(len(self.starts) / (time.perf_counter() - before_s))
        self.cpu_ms.append(1000 * (_cpu_s() - cpu_before_s) / len(self.starts))

    @property
    def rate_per_s(self) -> float:
        return statistics.median(self.rates_per_s)


@click.command(help=__doc__.partition("\n")[0])
@click.option("--grid", "grids", multiple=True, type=click.Choice(list(IDA_SHARE)))
@click.option("--rollouts", default=2048, type=click.IntRange(min=1), show_default=True)
@click.option("--repeats", default=5, type=click.IntRange(min=1), show_default=True)
def main(grids: tuple[str, ...], rollouts: int, repeats: int) -> None:
    click.echo(
        f"{core_count()} cores, {platform.machine()}, load {os.getloadavg()[0]:.1f}."
        f" {T_END_S:g} s, a sample every {DT_S:g} s. Medians of {repeats}, with the range."
    )
    with running_server() as client, ExitStack() as stack:
        # One pool each, so that every process is sure to have compiled before it is timed.
        spawn = multiprocessing.get_context("spawn")
        cores = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(core_count())]
        ratios = {g: _race(client, cores, g, rollouts, repeats) for g in grids or IDA_SHARE}
    if ratios.get(TARGET_GRID, TARGET_RATIO) < TARGET_RATIO:
        raise click.ClickException(f"{TARGET_GRID} is under {TARGET_RATIO} times IDA's rate.")


def _race(
    client: httpx.Client, cores: list[ProcessPoolExecutor], grid: str, rollouts: int, repeats: int
) -> float:
    """Prints one grid's table, and returns the model's rate as a multiple of IDA's."""
    starts = Sampler(BUILTIN_GRIDS[grid](), SEED).starts(rollouts)
    common = starts[: max(len(cores), round(IDA_SHARE[grid] * rollouts))]
    contenders = {
        MODEL: Contender(partial(_over_http, client, "/v1/rollouts", {"model": grid}), starts),
        SIMULATOR: Contender(
            partial(_over_http, client, "/v1/simulations", {"grid": grid}), starts
        ),
        BASELINE: Contender(partial(_by_ida, cores, grid), common),
    }
    voltages = {name: contender.run(common) for name, contender in contenders.items()}
    for _ in range(repeats):  # in turns, so that a change in the machine's load hits all alike
        for contender in contenders.values():
            contender.measure()

    ida_rate = contenders[BASELINE].rate_per_s
    click.echo(f"\n{grid}; errors are against the simulator, on {len(common)} starts\n")
    click.echo("| | Rollouts | Per second | Times IDA | CPU ms each | MSE, pu^2 | Worst, pu |")
    click.echo("|---" * 7 + "|")
    for name, c in contenders.items():
        error = np.abs(voltages[name] - voltages[SIMULATOR])
        errors = f"{np.mean(error**2) / 2:.1e} | {error.max():.1e}" if error.any() else "- | -"
        click.echo(
            f"| {name} | {len(c.starts)} | {c.rate_per_s:.0f} ({min(c.rates_per_s):.0f} to"
            f" {max(c.rates_per_s):.0f}) | {c.rate_per_s / ida_rate:.1f} |"
            f" {statistics.median(c.cpu_ms):.2f} | {errors} |"
        )
    return contenders[MODEL].rate_per_s / ida_rate


def _over_http(
    client: httpx.Client, path: str, target: dict[str, str], starts: Complexes
) -> Complexes:
    scenarios = [{"voltages": {"re": v.real.tolist(), "im": v.imag.tolist()}} for v in starts]
    body = orjson.dumps({**target, "t_end_s": T_END_S, "dt_s": DT_S, "scenarios": scenarios})
    headers = {"Content-Type": "application/json", "Accept": "application/x-npz"}
    reply = client.post(path, content=body, headers=headers).raise_for_status()
    with np.load(io.BytesIO(reply.content)) as arrays:
        if (arrays["status"] != "ok").any():  # a rollout that stops early would look fast
            raise RuntimeError(f"{path} did not finish every rollout.")
        return np.asarray(arrays["voltages"])


def _by_ida(cores: list[ProcessPoolExecutor], grid: str, starts: Complexes) -> Complexes:
    time_s, shares = sample_times(T_END_S, DT_S), np.array_split(starts, len(cores))
    running = [c.submit(ida.solve, grid, time_s, s) for c, s in zip(cores, shares, strict=True)]
    return np.concatenate([share.result() for share in running])


def _cpu_s() -> float:
    """Of this process, the server and IDA's processes."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children()))


if __name__ == "__main__":
    main()
