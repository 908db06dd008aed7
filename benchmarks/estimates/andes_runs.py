"""Runs of ANDES's IEEE 39 case, each with other inertias, droops and regulator gains."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from benchmarks.speed.andes_process import running_andes, sampled
from benchmarks.speed.reference_runs import draw_runs

from voltfold.grid_cases.arrays import Complexes
from voltfold.grid_cases.network.grid import Grid
from voltfold.grid_cases.scenarios.scenario import sample_times

TIME_S, STEP_S = sample_times(5.0, 0.02), 1 / 120
IN_RANGE = {"inertia_s": (0.9, 1.1), "droop_pu": (0.9, 1.1), "avr_gain": (0.9, 1.1)}
SHIFTED = {"inertia_s": (0.45, 0.8), "droop_pu": (0.55, 1.8), "avr_gain": (0.55, 1.8)}


class AndesRun(NamedTuple):
    events: list[dict[str, Any]]
    parameters: dict[str, dict[str, float]]
    voltages: Complexes  # (time, bus)


def recorded_runs(
    grid: Grid, cache: Path, scale: dict[str, tuple[float, float]], seed: int, count: int
) -> list[AndesRun]:
    """Line trips and cleared faults in turn. One that ANDES does not finish is drawn again."""
    folder = cache / "estimates"
    folder.mkdir(parents=True, exist_ok=True)
    faults = [events for events in draw_runs(grid) if len(events) == 2]
    files = [folder / f"{seed}-{number}.npz" for number in range(count)]
    with running_andes(cache) as andes:
        for number, file in enumerate(files):
            rng = np.random.default_rng((seed, number))
            while not file.exists():
                fault, trip = faults[rng.integers(len(faults))]
                events = [fault, trip] if number % 2 else [trip | {"at_s": fault["at_s"]}]
                multiples = {
                    source.bus: {n: np.exp(rng.uniform(*np.log(scale[n]))) for n in scale}
                    for source in grid.sources
                }
                request = {"events": events, "t_end_s": TIME_S[-1], "step_s": STEP_S}
                answer = andes.ask(request | {"scale": multiples})
                if (voltages := sampled(answer, events, TIME_S)) is not None:
                    labels = json.dumps([events, answer["parameters"]])
                    np.savez(file, labels=labels, voltages=voltages)
    return [AndesRun(*json.loads(str(f["labels"])), f["voltages"]) for f in map(np.load, files)]
