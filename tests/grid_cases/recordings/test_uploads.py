"""Zips, folders and npz files, their events, and runs that come twice."""

import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from grid_cases.recordings.samples import (
    EVENTS,
    TIME_S,
    assert_run,
    many_runs,
    noisy,
    npz,
    one_run,
    refusal,
    ring,
    simulated,
    step,
    table,
    text,
    trip,
    zipped,
)
from voltfold.grid_cases.limit import ArchiveLimits, Limit
from voltfold.grid_cases.recordings.reading import read_dataset, read_upload

BUS_IDS = list("123456")


def files(key="run.csv"):
    return {"run.csv": text(table()), "events.json": json.dumps({key: EVENTS})}


def arrays(**changes):
    found = {"voltages": simulated()[None], "time_s": TIME_S, "bus_ids": BUS_IDS}
    found |= {"events": json.dumps([EVENTS])} | changes
    return {key: value for key, value in found.items() if value is not None}


@pytest.mark.parametrize("folder", ["", "my runs/", "a\\b\\", "../../", "/"])
@pytest.mark.parametrize("key", ["run.csv", "RUN.CSV", "run"])
def test_a_zip_may_have_a_folder_and_litter(folder, key):
    litter = {"__MACOSX/._run.csv": b"\0\5", ".DS_Store": b"\0", "grid.m": "%", "notes.txt": "hi"}
    content = {folder + name: each for name, each in (files(key) | litter).items()}
    upload = read_upload(zipped(content | {"summary.csv": "run,nadir\n1,49.9\n"}), ring())
    (checked,) = upload.runs
    assert_run(checked.run)
    assert upload.report == (
        "summary.csv is ignored: it has no columns of voltages, and no events.",
    )


@pytest.mark.parametrize(
    "name",
    ["Störung".encode("cp850"), "Sto\N{COMBINING DIAERESIS}rung".encode()],
    ids=["Windows", "macOS"],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_names_with_accents_are_matched_however_they_are_saved(name, encoding):
    listed = json.dumps({"Störung.csv": EVENTS}, ensure_ascii=False).encode(encoding)
    stand_in = "X" * len(name)  # zipfile itself would mark the name as UTF-8, which they do not
    content = zipped({f"runs/{stand_in}.csv": text(table()), "runs/events.json": listed})
    (run,) = read_dataset(content.replace(stand_in.encode(), name), ring()).runs
    assert run.name == "Störung.csv"
    assert_run(run)


def test_a_folder_and_a_zip_on_disk_give_the_same(tmp_path):
    for name, content in files().items():
        (tmp_path / name).write_text(content)
    (tmp_path / "runs.zip").write_bytes(zipped(files()))
    for source in tmp_path, tmp_path / "runs.zip":
        (run,) = read_dataset(source, ring()).runs
        assert_run(run)


def with_header(header):
    start = b"\x93NUMPY\1\0" + struct.pack("<H", len(header))
    return zipped({"voltages.npy": start + header.encode()})


def listing(events):
    return zipped(files() | {"events.json": events})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: b"", "file: is empty"),
        (lambda: text(table()).encode(), "file: is not a zip or an npz"),
        (lambda: zipped(files())[:-40], "damaged or incomplete zip"),
        (lambda: zipped(files())[:99] + b"xx" + zipped(files())[101:], "run.csv: is damaged"),
        (lambda: zipped({"grid.m": "%"}), "holds no CSV file"),
        (lambda: zipped({"run.csv": text(table())}), "events.json: is missing"),
        (lambda: zipped(files("other.csv")), "run.csv: is not listed in events.json"),
        (lambda: zipped(files() | {"b/run.csv": ""}), "fits both b/run.csv and run.csv"),
        (lambda: zipped(files() | {"b/events.json": "{}"}), "several sets of runs"),
        (lambda: listing('{"run.csv": [],}'), "is not valid JSON"),
        (lambda: listing('{"run.csv": [], "run.csv": []}'), "has the key 'run.csv' twice"),
        (lambda: listing('{"run.csv": [], "RUN.csv": []}'), "lists one run twice"),
        (lambda: listing('{"run.csv": {}}'), "['run.csv']: must be a list of events"),
        (lambda: one_run(table(), [trip(3) | {"line": 3}]), "['run.csv'][0].line: is not a known"),
        (lambda: one_run(table(), [{"type": "trip"}]), "'trip_branch'"),
        (lambda: one_run(table(), [trip(3)] * 1001), "the limit is 1,000"),
        (lambda: npz(**arrays(events=None)), "events: is required"),
        (lambda: npz(**arrays(events="[[], []]")), "one list for each of the 1 runs"),
        (lambda: npz(**arrays(time_s=None)), "time_s: is not in the npz"),
        (lambda: npz(**arrays(time_s=TIME_S[1:])), "time_s: is (60,); it must be (61,)"),
        (lambda: npz(**arrays(voltages=np.ones((1, 61, 6)))), "must hold complex numbers"),
        (lambda: npz(**arrays(bus_ids=list("127456"))), "bus 3 of grid 'ring' is missing"),
        (lambda: npz(**arrays(bus_ids=np.array(BUS_IDS, object))), "never loaded"),
        (lambda: npz(**arrays(names=["\ud800"])), "names: is damaged"),
        (lambda: npz(**arrays(events=np.array([2**30], "u4").view("U1"))), "events: is damaged"),
        (lambda: with_header("{[]: 1}"), "voltages: is damaged"),
        (lambda: with_header("-" * 5000 + "1"), "voltages: is damaged"),
        (lambda: with_header("{'descr':'c16', 'fortran_order':False, 'shape':(0L,)}"), "is (0,)"),
        (lambda: npz(**arrays(time_s=np.full(61, np.finfo("g").max))), "has 0 usable frames"),
    ],
)
def test_an_unusable_upload_is_refused_with_the_cause(source, message):
    assert message in refusal(source())


def test_a_very_deep_folder_takes_little_memory():
    content = zipped({"a/" * 5000 + name: each for name, each in files().items()})
    grid = ring()
    tracemalloc.start()
    try:
        (run,) = read_dataset(content, grid).runs
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_run(run)
    assert peak_bytes < 10**7


def test_a_long_name_does_not_crowd_out_the_cause():
    found = refusal(one_run(table(), [trip("7" * 9000)]))
    assert found.endswith("see its branches.")
    assert len(found) < 400


def test_the_unpacked_size_and_the_number_of_files_are_bounded():
    limits = ArchiveLimits(Limit(3, "files", ""), Limit(10**5, "bytes", ""))
    bomb = zipped({"run.npy": b"0" * 10**6})
    for source in bomb, zipped({"runs.npz": bomb}):
        assert "comes to 1,000,000 bytes" in refusal(source, limits=limits)
    for count in 4, 40:
        crowd = zipped({f"{n}.csv": "" for n in range(count)})
        assert "limit of 3 files" in refusal(crowd, limits=limits)


def test_a_compression_without_a_bound_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "runs.zip", "w", zipfile.ZIP_BZIP2) as packed:
        for name, content in files().items():
            packed.writestr(name, content)
    assert "not compressed by Deflate" in refusal(tmp_path / "runs.zip")


def test_an_npz_may_have_its_own_bus_order_names_and_lengths():
    voltages = np.stack([simulated(), simulated([trip(1)])])[..., ::-1]
    time_s = np.stack([TIME_S, TIME_S])
    voltages[1, 40:], time_s[1, 40:] = np.nan, np.nan
    events = json.dumps({"short": [trip(1)], "long": EVENTS})
    content = npz(
        voltages=voltages,
        time_s=time_s,
        bus_ids=np.arange(6, 0, -1),
        names=["long", "short"],
        events=events,
    )
    long, short = read_dataset(content, ring()).runs
    assert (long.name, short.name) == ("long", "short")
    assert_run(long)
    assert_run(short, [trip(1)], TIME_S[:40])


def test_the_events_of_an_npz_may_come_beside_it():
    bare, events = npz(**arrays(events=None)), json.dumps({"scenarios": [{"events": EVENTS}]})
    assert_run(read_upload(bare, ring(), events=events.encode()).runs[0].run)
    assert_run(read_dataset(zipped({"runs.npz": bare, "events.json": events}), ring()).runs[0])


def with_second(rows, events=EVENTS):
    listed = json.dumps({"run.csv": EVENTS, "second.csv": events})
    return read_upload(zipped(files() | {"second.csv": text(rows), "events.json": listed}), ring())


@pytest.mark.parametrize(
    "rows",
    [table, lambda: table()[:40], lambda: table(simulated() * 1j)],
    ids=["same", "shorter", "turned"],
)
def test_a_copy_under_another_name_is_left_out(rows):
    upload = with_second(rows())
    assert [each.run.name for each in upload.runs] == ["run.csv"]
    assert upload.report[-1] == "second.csv is left out: it is a copy of run.csv."


def test_a_repeat_with_its_own_noise_is_kept_and_reported():
    upload = with_second(table(noisy(simulated(), 1e-4)))
    assert len(upload.runs) == 2
    assert "second.csv has the same events as run.csv, so it is no independent" in upload.report[-1]


def test_the_same_events_with_another_outcome_are_reported():
    upload = read_upload(many_runs([[step(2)], [step(2, dp_mw=15.0)]], [[step(2)]] * 2), ring())
    assert "No one model fits both" in upload.report[-1]


def test_the_same_voltages_with_other_events_are_refused():
    found = refusal(many_runs([[step(2)], [step(2)]], [[step(2)], [step(3)]]))
    assert found == "run_1.csv: has the voltages of run_0.csv but other events; one is mislabelled."
