"""The transfer limit of Kundur's two areas, from a learned model and by bisection with ANDES.

    python -m benchmarks.transfer ../shared/recordings/kundur [--design]

Units 1 and 2 raise their output and units 3 and 4 lower theirs, and the swing bus makes up the
losses. The model learns from the folder's runs, which are all at the base dispatch. The search was
developed on the `--design` cases, and never on the others.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import numpy as np
from benchmarks.machine_sets import RecordedSet
from benchmarks.speed.andes_process import Andes, installed_version, running_andes
from pydantic import TypeAdapter

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.reading import read_dataset
from voltfold.grid_cases.scenarios.events import Event
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.grid_cases.stored import digest
from voltfold.models.grid.screening.criteria import Limits, Measures
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.screening.transfer import Transfer, TransferLimit, transfer_limit
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.training.train import train
from voltfold.models.progress import NO_PROGRESS
from voltfold.service.stores import Stores

ANDES_CASE, STEP_S, T_END_S = "kundur/kundur_full.xlsx", 1 / 120, 5.0
BASE_MW, MAX_MW, RESOLUTION_MW = 700.0, 800.0, 0.4
MOST_BELOW = 0.03


def trips(at_s: float, *branches: str) -> list[dict[str, Any]]:
    return [{"type": "trip_branch", "at_s": at_s, "branch": branch} for branch in branches]


def fault(bus: str, duration_s: float, *branches: str) -> list[dict[str, Any]]:
    clear_s = round(0.21 + duration_s, 3)
    short = {"type": "fault", "at_s": 0.21, "clear_s": clear_s, "bus": bus, "r_pu": 0, "x_pu": 1e-3}
    return [short, *trips(clear_s, *branches)]


def unit_trip(bus: str) -> list[dict[str, Any]]:
    return [{"type": "trip_source", "at_s": 0.21, "bus": bus}]


class Case(NamedTuple):
    scenarios: list[list[dict[str, Any]]]
    angle_degree: float = 180.0  # between any two rotors


TIE_FAULTS = [fault("7", 0.1, "5"), fault("8", 0.1, "5")]
CASES = {
    "Two tie lines trip, 180 degrees": Case([trips(0.21, "5", "6")]),
    "100 ms tie faults, 180 degrees": Case(TIE_FAULTS),
    "100 ms tie faults, 120 degrees": Case(TIE_FAULTS, 120),
    "300 ms tie fault, 180 degrees": Case([fault("7", 0.3, "5")]),
    "Unit 4 trips, 180 degrees": Case([unit_trip("4")]),
}
DESIGN_CASES = {
    "200 ms at bus 6, 180 degrees": Case([fault("6", 0.2, "3")]),
    "60 ms at bus 8, two lines, 180 degrees": Case([fault("8", 0.06, "6", "7")]),
    "140 ms at bus 5, 110 degrees": Case([fault("5", 0.14, "1")], 110),
    "80 ms at bus 8, 180 degrees": Case([fault("8", 0.08, "7")]),
    "120 ms at bus 7, 100 degrees": Case([fault("7", 0.12, "6")], 100),
    "One tie line trips, 90 degrees": Case([trips(0.21, "7")], 90),
    "Unit 2 trips, 180 degrees": Case([unit_trip("2")]),
}


def andes_is_secure(andes: Andes, case: Case, shift_mw: float) -> bool:
    signs = {"2": 1, "3": -1, "4": -1}
    sources = {bus: {"p_mw": BASE_MW + sign * shift_mw / 2} for bus, sign in signs.items()}
    run = {"dispatch": {"sources": sources}, "t_end_s": T_END_S, "step_s": STEP_S}
    answers = (andes.ask(run | {"events": events}) for events in case.scenarios)
    return all(a["finished"] and a["rotor_spread_degree"] < case.angle_degree for a in answers)


def andes_limit(andes: Andes, case: Case, cache: Path) -> tuple[float, float]:
    """A secure and an insecure shift."""
    key = digest(json.dumps([case, STEP_S, T_END_S, installed_version()]).encode())[:16]
    if not (file := cache / f"transfer-{key}.json").exists():
        low, high = 0.0, MAX_MW
        while high - low > RESOLUTION_MW:
            middle = (low + high) / 2
            low, high = (middle, high) if andes_is_secure(andes, case, middle) else (low, middle)
        file.write_text(json.dumps([low, high]))
    return tuple(json.loads(file.read_text()))


def our_limit(model: Surrogate, case: Case) -> TransferLimit:
    listed = TypeAdapter(list[tuple[Event, ...]]).validate_python(case.scenarios)
    limits = Limits(angle_spread_degree=case.angle_degree if case.angle_degree < 180 else None)
    transfer = Transfer.model_validate({"from": ["1", "2"], "to": ["3", "4"], "max_mw": MAX_MW})
    screener = Screener(model, limits, Measures(), T_END_S)
    return transfer_limit(screener, [Scenario(events=each) for each in listed], transfer)


def learned(runs: RecordedSet, data_dir: Path | None) -> Surrogate:
    if data_dir:
        models = Stores.at(data_dir).models
        return models.load(models.resolve("kundur"))
    grid = import_grid("kundur", (runs.folder / "grid.m").read_bytes(), **runs.grid_options)
    with TemporaryDirectory() as folder:
        runs.save(file := Path(folder) / "runs.npz")
        return train(grid, TrainingSettings(), NO_PROGRESS, dataset=read_dataset(file, grid))[0]


data_dir_option = click.option(
    "--data-dir", type=Path, help="Takes its model `kundur`, and trains none."
)
cache_option = click.option("--cache", default=".bench_cache", type=Path, help="For ANDES's files.")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
@click.option("--design", is_flag=True, help="Runs the cases that the search was developed on.")
@data_dir_option
@cache_option
def main(folder: Path, design: bool, data_dir: Path | None, cache: Path) -> None:
    runs = RecordedSet.read(folder)
    model, misses = learned(runs, data_dir), 0
    with running_andes(cache) as process:
        andes = replace(process, case=ANDES_CASE)
        again = andes.simulate(runs.events[0], runs.time_s, STEP_S)[0]
        swing = runs._replace(events=runs.events[:1], voltages=runs.voltages[:1]).errors(
            again[None]
        )
        print(
            f"ANDES repeats the first recorded run with a swing error of {np.ravel(swing)[0]:.2%}."
        )
        print("| Case | ANDES, MW | Limit, MW | Below by | Insecure from, MW | CPU s |")
        for name, case in (DESIGN_CASES if design else CASES).items():
            (low_mw, high_mw), began_s = andes_limit(andes, case, cache), time.process_time()
            ours = our_limit(model, case)
            below = 1 - ours.secure_mw / low_mw
            misses += not (ours.secure_mw < high_mw and below <= MOST_BELOW)
            print(
                f"| {name} | {low_mw:.1f} | {ours.secure_mw:.1f} | {below:.1%} |"
                f" {ours.insecure_mw} | {time.process_time() - began_s:.1f} |"
            )
    sys.exit(1 if misses else 0)


if __name__ == "__main__":
    main()
