"""The paper's table 1: voltage error, power error and cost of each method on a grid."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voltfold.grid_cases.analysis.small_signal import linearise_devices
from voltfold.grid_cases.arrays import Complexes, Reals
from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.network.network import Network
from voltfold.grid_cases.scenarios.sampling import Sampler
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.experiments.experiment import (
    Cell,
    Experiment,
    Panel,
    Plot,
    Report,
    Setup,
    Table,
)
from voltfold.models.experiments.pnde.contest import EVALUATIONS_PER_STEP, NOTHING_CHANGES
from voltfold.models.grid.simulation.reference.dense_system import DenseNetwork, DenseSystem
from voltfold.models.grid.simulation.reference.networks import Networks
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.dense import DEPTH, RUNS, DenseFit
from voltfold.models.grid.training.simulated import VALIDATION, perturbed_starts, simulate
from voltfold.models.grid.training.train import train_local
from voltfold.models.ode.neural import Method, integrate
from voltfold.models.progress import Progress

METHODS = Method("nde"), *(Method("snde", gamma) for gamma in (0.1, 1, 10, 100)), Method("pnde")
TIME_S, TEST_RUNS, TOLERANCE = sample_times(10, 0.1), 100, 1e-6
LOCAL_RUNS = 30
# Voltage MSE, power MSE and evaluations. The paper rounds three power errors to 0; for those this
# is the uncertainty that it prints beside the 0.
PUBLISHED: dict[str, dict[str, tuple[Cell, Cell, Cell]]] = {
    "ieee14": {
        "NDE": (3.4e-4, 2.2e-1, 129),
        "SNDE 0.1": (3.0e-4, 1.1e-1, 135),
        "SNDE 1": (2.7e-4, 1.1e-2, 141),
        "SNDE 10": (2.7e-4, 3e-4, 273),
        "SNDE 100": (2.7e-4, "0 ± 1.6e-04", 1899),
        "PNDE": (2.7e-4, "0 ± 7e-07", 135),
    },
    "rts96": {
        "NDE": (3.3e-3, 4.0, 411),
        "SNDE 0.1": (3.1e-3, 1.86, 411),
        "SNDE 1": (2.8e-3, 1.7e-1, 411),
        "SNDE 10": (2.5e-3, 5e-3, 411),
        "SNDE 100": (2.5e-3, "0 ± 9e-04", 2199),
        "PNDE": (2.5e-3, "0 ± 1.7e-06", 405),
    },
}
NOTES = {
    "ieee14": "Bus 8 holds 1 pu; the authors' code passes its reactive power as its voltage.",
    "rts96": "The authors' RTS-96 is not public. This one has droop inverters, whose frequencies"
    " are hidden states that no dense model can see.",
}


@dataclass(frozen=True)
class DenseTraining:
    runs: int
    width: int
    free_epochs: int
    constrained_epochs: int


DEFAULT, FULL = DenseTraining(RUNS, 128, 150, 2), DenseTraining(100, 512, 5000, 100)


class Prediction(NamedTuple):
    label: str
    voltages: Complexes  # (run, time, bus)
    evaluations: float | None = None


class Errors(NamedTuple):
    voltage: Reals  # (time,) mean squares, in pu^2
    power: Reals
    evaluations: float | None


def run(name: str, setup: Setup) -> Report:
    grid, size = BUILTIN_GRIDS[name](), FULL if setup.full else DEFAULT
    sizes = DenseTraining(
        max(10, setup.scaled(size.runs)),
        size.width,
        setup.scaled(size.free_epochs),
        setup.scaled(size.constrained_epochs),
    )
    setup.progress.report(0, "simulating test runs")
    count = min(TEST_RUNS, setup.scaled(TEST_RUNS))
    starts = perturbed_starts(Sampler(grid, (VALIDATION, 1)), count)
    true = simulate(grid, starts, TIME_S)
    results = {each.label: [_errors(grid, true, each)] for each in _trivial(grid, true[:, 0])}
    local_runs = max(10, setup.scaled(LOCAL_RUNS))
    for seed, progress in zip(setup.seeds, setup.progress.parts(len(setup.seeds)), strict=True):
        for each in (
            *_dense(grid, true[:, 0], sizes, seed, setup.device, progress.part(0, 0.75)),
            _bus_local(grid, starts, local_runs, seed, progress.part(0.75, 1)),
        ):
            results.setdefault(each.label, []).append(_errors(grid, true, each))
    return Report(
        f"Dense: {sizes.runs} runs of 10 s, {DEPTH} x {sizes.width}, {sizes.free_epochs} epochs"
        f" without the constraints and {sizes.constrained_epochs} with. Bus-local: {local_runs}"
        " runs without events.",
        [_table(name, count, results)],
        [Plot("errors", [[_panel(name, results, each) for each in ("voltage", "power")]])],
        [
            NOTES[name],
            "The slack is left out of the state, so that the projection cannot move it.",
            "Dense models are fitted to whole runs, not to segments of four steps.",
            "Their networks read only the sources' voltages, from which the loads' follow.",
        ],
    )


def _trivial(grid: Grid, starts: Complexes) -> list[Prediction]:
    held = np.repeat(starts[:, None], len(TIME_S), axis=1)
    return [
        Prediction(NOTHING_CHANGES, held),
        Prediction(
            "jump to the operating point", np.broadcast_to(grid.operating_point, held.shape)
        ),
        Prediction("true equations, linearised", linearise_devices(grid).rollout(starts, TIME_S)),
    ]


def _dense(
    grid: Grid, starts: Complexes, sizes: DenseTraining, seed: int, device: str, progress: Progress
) -> Iterator[Prediction]:
    settings = TrainingSettings(runs=sizes.runs, width=sizes.width, seed=seed)
    shared = DenseFit.prepared(grid, settings, device)
    shared.fit(Method("nde"), sizes.free_epochs, progress.part(0, 0.4), last=False)
    for method, part in zip(METHODS, progress.part(0.4, 1).parts(len(METHODS)), strict=True):
        own = shared.with_network(deepcopy(shared.network))
        own.fit(method, sizes.constrained_epochs, part.part(0, 0.5), last=True)
        part.report(0.5, f"testing {method}")
        yield from _tested(grid, own.network, method, starts)


@torch.no_grad()
def _tested(
    grid: Grid, network: DenseNetwork, method: Method, starts: Complexes
) -> Iterator[Prediction]:
    """As the paper tests: adaptive steps, and nothing solved back, but for the extra row."""
    system, calls = DenseSystem(grid, network.double()), []
    projection = system.projection(Networks.of([Network.base_case(grid)], system.device))
    field = method.field(network, projection)
    field.register_forward_hook(lambda *_: calls.append(1))
    start = system.voltage_state(system.tensor(starts))
    states = integrate(field, start, system.tensor(TIME_S), tolerance=TOLERANCE).unbind(dim=1)

    def prediction(label: str, samples: Iterable[Tensor]) -> Prediction:
        voltages = torch.stack([system.voltages(u) for u in samples], dim=1)
        return Prediction(label, voltages.cpu().numpy(), len(calls))

    yield prediction(str(method), states)
    if method.name == "pnde":
        yield prediction("PNDE, solved back", (projection.restore(u, 2) for u in states))


def _bus_local(
    grid: Grid, starts: list[Scenario], runs: int, seed: int, progress: Progress
) -> Prediction:
    settings = TrainingSettings(runs=runs, events=False, seed=seed)
    weights = train_local(grid, settings, progress)[0].weights
    rollouts = Surrogate(grid, "bus-local", weights).fine.roll_out(starts, TIME_S)
    evaluations = EVALUATIONS_PER_STEP * float(rollouts.traces.steps.mean())
    return Prediction("bus-local PNDE", rollouts.voltages, evaluations)


def _errors(grid: Grid, true: Complexes, prediction: Prediction) -> Errors:
    """Means over real and imaginary parts; the power is that of the load buses."""
    admittance = Network.base_case(grid).admittance.toarray()

    def load_power(voltages: Complexes) -> Complexes:
        return np.asarray(voltages * (voltages @ admittance.T).conj())[..., grid.load_rows]

    voltages = prediction.voltages
    differences = voltages - true, load_power(voltages) - load_power(grid.operating_point)
    voltage, power = ((abs(each) ** 2).mean(axis=(0, 2)) / 2 for each in differences)
    return Errors(voltage, power, prediction.evaluations)


def _table(name: str, count: int, results: dict[str, list[Errors]]) -> Table:
    rows = []
    for label, seeds in results.items():
        voltage, power, evaluations = zip(*seeds, strict=True)
        ours = (
            float(np.mean(voltage)),
            float(np.mean(power)),
            None if None in evaluations else round(np.mean(evaluations)),
        )
        pairs = zip(ours, PUBLISHED[name].get(label, (None,) * 3), strict=True)
        rows.append([label, *(cell for pair in pairs for cell in pair)])
    measures = "Voltage MSE", "Power MSE", "Evaluations"
    return Table(
        "errors",
        f"Over {count} unseen starts and 101 times in 10 s, in pu^2.",
        ["Model", *(title for measure in measures for title in (measure, "Published"))],
        rows,
    )


def _panel(name: str, results: dict[str, list[Errors]], measure: str) -> Panel:
    curves = {
        label: (TIME_S[1:], np.mean([getattr(each, measure)[1:] for each in seeds], axis=0))
        for label, seeds in results.items()
    }
    # The trivial predictors meet the constraints exactly, which a logarithmic axis cannot show.
    shown = {label: curve for label, curve in curves.items() if curve[1].all()}
    return Panel(name, "time (s)", f"{measure} MSE (pu^2)", shown, log_y=True)


ieee14 = Experiment("The IEEE 14-bus grid", partial(run, "ieee14"))
rts96 = Experiment("The RTS-96 grid", partial(run, "rts96"))
