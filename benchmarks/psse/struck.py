"""Strikes or falsifies a DYR file's records, and trains on runs made with the whole file."""

import io
import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.machine_sets import RecordedSet
from benchmarks.psse.measures import read_pair, scenarios_of

from voltfold.grid_cases.importers import import_grid
from voltfold.grid_cases.recordings.reading import read_dataset
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.rollouts import roll_out
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import train
from voltfold.models.progress import NO_PROGRESS

# What is replaced in kundur.dyr, and by what.
EDITS = {
    "Nothing": ("$^", ""),
    "Unit 3 is struck": (r"(?m)^ *3 '[^/]*/", ""),
    "Its exciter is struck": (r"3 'EXDC2 '[^/]*/", ""),
    "Its exciter is a model that we lack": (r"3 'EXDC2 '", "3 'ESAC8B'"),
    "Its machine is a model that we lack": (r"3 'GENROU'", "3 'GENTPJ1'"),
    "Its inertia is stated 3% too high": (r"(3 'GENROU'[^/]*?)6\.1750", r"\g<1>6.36"),
    "Its inertia is stated 30% too high": (r"(3 'GENROU'[^/]*?)6\.1750", r"\g<1>8.03"),
    "Its regulator's gain is stated doubled": (r"(3 'EXDC2 '[^/]*?)20\.000", r"\g<1>40"),
}


def struck(shared: Path) -> Iterator[str]:
    """The events, and which are for testing, are those of the recordings of kundur."""
    raw = shared / "psse" / "systems" / "kundur.raw"
    whole, runs = read_pair(raw), RecordedSet.read(shared / "recordings" / "kundur")
    scenarios = scenarios_of(whole, runs)
    made = roll_out(CompiledEngine.simulator(whole), scenarios, runs.time_s)
    seen, test = runs._replace(voltages=made.voltages, bus_ids=np.array(whole.bus_ids)).split()
    events = [[event.model_dump() for event in scenarios[k].events] for k in seen.numbers]
    seen._replace(events=events).save(upload := io.BytesIO())
    unseen = [scenarios[k] for k in test.numbers]
    yield (
        f"Change, with {len(events)} runs to train and {len(unseen)} to test | Median swing error"
        " untrained | Trained | Worst | `stated_errors` of unit 3 | Inside | Within the estimate"
        " | CPU s"
    )
    for words, (pattern, replacement) in EDITS.items():
        dyr = re.sub(pattern, replacement, raw.with_suffix(".dyr").read_text()).encode()
        grid, started_s = import_grid("kundur", raw.read_bytes(), dyr=dyr), time.process_time()
        dataset = read_dataset(upload.getvalue(), grid)
        model, card = train(grid, TrainingSettings(), NO_PROGRESS, dataset=dataset)
        cpu_s = time.process_time() - started_s
        before = test.errors(roll_out(CompiledEngine.simulator(grid), unseen, runs.time_s).voltages)
        ours = model.fine.roll_out(unseen, runs.time_s)
        errors, trust = test.errors(ours.voltages), model.fine.trust(ours)
        covered = (errors.max(axis=0) <= trust.error)[trust.inside]
        stated = card.validation.stated_errors.get("3:1")
        yield (
            f"{words} | {np.median(before[0]):.2%} | {np.median(errors[0]):.2%} |"
            f" {errors[0].max():.2%} | {'' if stated is None else f'{stated:.2%}'} |"
            f" {trust.inside.sum()} of {len(unseen)} | {covered.sum()} | {cpu_s:.0f}"
        )
