"""Learns the machines from ANDES's recorded runs alone, and hands the model to a server."""

import io
import zipfile
from functools import partial
from pathlib import Path

import httpx
from benchmarks.machine_sets import RecordedSet
from benchmarks.speed.andes_process import installed_version
from benchmarks.speed.harness.cache import COST, Entry, training_code
from benchmarks.speed.harness.setup import NotMeasuredError, Setup
from benchmarks.speed.reference_runs import RUNS_FILE, grid_in, recorded, recordings_entry

from voltfold.grid_cases.recordings.reading import read_dataset
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import train
from voltfold.models.model_file import model_files
from voltfold.models.progress import Progress

_retrained: set[Entry] = set()  # several parts use one model


def model_entry(cache: Path, case: str) -> Entry:
    recordings = recordings_entry(cache, case).folder.name
    return Entry.of(cache, f"model-{case}", recordings, training_code())


def learned(setup: Setup, case: str) -> Entry:
    """Records and trains what the cache lacks."""
    if installed_version() is None:
        raise NotMeasuredError("needs ANDES: `pip install -e '.[andes]'`")
    model = model_entry(setup.cache, case)
    if setup.quick and not model.exists:
        raise NotMeasuredError("needs one run without `--quick`, which trains the model")
    if not model.exists or (setup.retrain and model not in _retrained):
        model.make(partial(_learn, recorded(setup.cache, case).folder, case))
        _retrained.add(model)
    return model


def seen_and_held_out(setup: Setup, case: str) -> tuple[RecordedSet, RecordedSet]:
    return RecordedSet.read(recorded(setup.cache, case).folder).split()


def upload(client: httpx.Client, case: str, model: Entry) -> str:
    """Returns the version's name."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in model.folder.iterdir():
            if file.name != COST:
                archive.write(file, file.name)
    reply = client.post(f"/v1/models/{case}/versions", files={"file": content.getvalue()})
    return reply.raise_for_status().json()["model"]


def _learn(recordings: Path, case: str, folder: Path) -> None:
    """With default settings, and without the runs that are held out."""
    grid = grid_in(recordings, case)
    RecordedSet.read(recordings).split()[0].save(seen := folder / RUNS_FILE)
    trained = train(grid, TrainingSettings(), Progress(), dataset=read_dataset(seen, grid))
    seen.unlink()
    for name, content in model_files(*trained).items():
        (folder / name).write_bytes(content)
