"""A dataset only grows, and stays tied to its grid."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from grid_cases.recordings.samples import assert_run, fault, many_runs, ring, step, trip
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.recordings.reading import read_upload
from voltfold.grid_cases.recordings.runs import runs_digest
from voltfold.grid_cases.stored import UnreadableError
from voltfold.service.errors import ConflictError, NotFoundError
from voltfold.service.storage import files
from voltfold.service.storage.datasets import DatasetStore
from voltfold.service.storage.grids import GridStore


def trips(*branches):
    return read_upload(many_runs([[trip(branch)] for branch in branches]), ring())


@pytest.fixture
def store(data_dir, grid):
    store = DatasetStore(data_dir)
    store.create("runs", grid, trips(1, 2))
    return store


def test_runs_read_back_to_the_last_bit(store, data_dir):
    dataset = DatasetStore(data_dir).load("runs")
    assert runs_digest(dataset.runs) == runs_digest([each.run for each in trips(1, 2).runs])
    assert dataset.noise_pu == pytest.approx(1e-8 / 12**0.5, rel=0.2)
    assert (store.names(), store.grid_of("runs")) == (["runs"], "ring")
    assert (store.on_grid("ring"), store.on_grid("ieee14")) == (["runs"], [])


def test_the_same_file_names_again_lose_nothing(store, grid):
    store.append("runs", grid, trips(3, 4))
    runs = store.load("runs").runs
    assert [run.name for run in runs[::2]] == ["run_0.csv", "run_0.csv (upload 2)"]
    for run, branch in zip(runs, (1, 2, 3, 4), strict=True):
        assert_run(run, [trip(branch)])


def test_a_run_that_is_already_stored_is_not_added_again(store, grid):
    contents = store.append("runs", grid, trips(3, 1))
    assert [run.events[0].branch for run in store.load("runs").runs] == ["1", "2", "3"]
    assert "it is a copy of run_0.csv" in contents.uploads[-1].report[0]


def test_earlier_runs_show_a_wrong_event_in_a_later_upload(store, grid):
    store.append("runs", grid, read_upload(many_runs([[fault(n)] for n in range(1, 7)]), grid))
    wrong = read_upload(many_runs([[step(2)]], [[step(2, dp_mw=-12.0)]]), grid)
    with pytest.raises(InputError, match="source at bus 2"):
        store.append("runs", grid, wrong)
    assert len(store.load("runs").runs) == 8


def test_several_writers_lose_nothing_and_add_nothing_twice(store, grid, data_dir):
    uploads = [trips(branch) for branch in (3, 4, 5, 3, 4, 5)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda each: DatasetStore(data_dir).append("runs", grid, each), uploads))
    runs = store.load("runs").runs
    assert sorted(run.events[0].branch for run in runs) == list("12345")
    assert len({run.name for run in runs}) == 5


def test_a_full_disk_leaves_the_dataset_as_it_was(store, grid, monkeypatch):
    upload, write = trips(3), files._write

    def until_the_arrays(path, content):
        if path.suffix == ".npz":
            raise OSError("No space left on device")
        write(path, content)

    monkeypatch.setattr(files, "_write", until_the_arrays)
    for name, change in ("runs", store.append), ("other", store.create):
        with pytest.raises(OSError, match="No space"):
            change(name, grid, upload)
    assert (store.names(), len(store.load("runs").runs)) == (["runs"], 2)


def test_a_replaced_grid_is_noticed(store, grid, data_dir):
    grids, other = GridStore(data_dir), replace(grid, frequency_hz=60.0)
    grids.delete("ring")
    grids.add(other)
    with pytest.raises(ConflictError, match="deleted or replaced"):
        store.load("runs")
    with pytest.raises(ConflictError, match="another grid"):
        store.append("runs", other, trips(3))


def from_a_later_release(folder):
    path = folder / "upload.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 3}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "runs.npz").write_bytes(b"PK"), "runs.npz is damaged"),
        (lambda folder: shutil.rmtree(folder / "2"), "2/upload.json is missing"),
        (lambda folder: shutil.rmtree(folder / "3"), "3/upload.json is missing"),
        (from_a_later_release, "upgrade Voltfold"),
    ],
)
def test_damage_is_an_error_and_not_fewer_runs(store, grid, data_dir, damage, message):
    for branch in 3, 4:
        store.append("runs", grid, trips(branch))
    damage(data_dir / "datasets" / "runs")
    with pytest.raises(UnreadableError, match=f"Dataset 'runs' cannot be read: .*{message}"):
        store.load("runs")


def test_a_deleted_dataset_takes_no_more_runs(store, grid):
    store.delete("runs")
    with pytest.raises(NotFoundError):
        store.append("runs", grid, trips(3))
    assert store.names() == []
