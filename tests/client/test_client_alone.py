"""What needs no server."""

import io
import pickle
import socket
import subprocess
import sys
import threading
import tracemalloc
import zipfile

import numpy as np
import orjson
import pytest

from service.jobs.deployment import free_port
from voltfold.client import Client, VoltfoldError
from voltfold.client.npz import DamagedError, read_npz
from voltfold.client.uploads import recordings_file
from voltfold.client.wire import to_json
from voltfold.service.inference.npz import zipped

ARRAYS = {
    "voltages": np.arange(12).reshape(2, 3, 2) * (1 + 2j),
    "model": np.array("mine@1"),
    "status": np.array(["ok", "no_solution"]),
    "nothing": np.zeros((2, 0), dtype=bool),
}
FILE = b"".join(zipped(ARRAYS))


def in_chunks(content, size):
    return (content[start : start + size] for start in range(0, len(content), size))


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


def test_importing_it_loads_nothing_heavy():
    code = "import sys; from voltfold.client import Client; Client(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split())
    assert "voltfold.client" in loaded
    heavy = "torch numba pandapower pandas scipy fastapi pydantic voltfold.service voltfold.models"
    assert not loaded.intersection(heavy.split())


@pytest.mark.parametrize("size", [1, 7, 64, len(FILE)])
def test_a_reply_reads_as_numpy_reads_it_however_it_arrives(size):
    found = read_npz(in_chunks(FILE, size))
    with np.load(io.BytesIO(FILE)) as expected:
        assert_same(found, expected)
    assert all(array.flags.writeable and array.flags.aligned for array in found.values())


def test_a_reply_that_is_cut_anywhere_or_goes_on_is_refused():
    for content in (*(FILE[:size] for size in range(len(FILE))), FILE + b"\0"):
        with pytest.raises(DamagedError):
            read_npz([content])


@pytest.mark.filterwarnings("ignore")  # NumPy's, about some of the spoiled headers
def test_no_changed_byte_gives_other_arrays():
    rng, refused = np.random.default_rng(0), 0
    for place in range(len(FILE)):
        content = bytearray(FILE)
        content[place] ^= int(rng.integers(1, 256))
        try:
            assert_same(read_npz([bytes(content)]), ARRAYS)
        except DamagedError:
            refused += 1
    assert refused > len(FILE) / 2  # the rest are dates and the like


def test_a_large_reply_is_in_memory_once():
    content = b"".join(zipped({"voltages": np.ones(10**6, dtype=complex)}))
    tracemalloc.start()
    try:
        read_npz(in_chunks(content, 2**16))
        assert tracemalloc.get_traced_memory()[1] < 1.05 * len(content)
    finally:
        tracemalloc.stop()


def test_numbers_are_sent_exactly_from_any_layout():
    values = np.random.default_rng(0).normal(size=(3, 4))
    sent = orjson.loads(to_json({"a": values, "b": values.T, 3: np.int64(4), "d": np.array(0.1)}))
    assert sent == {"a": values.tolist(), "b": values.T.tolist(), "3": 4, "d": 0.1}


@pytest.mark.parametrize("bad", [np.nan, np.float32("inf"), np.array([1, np.nan])[::-1]])
def test_nan_is_never_sent_as_a_field_left_out(bad):
    assert to_json({"name": "null", "limit": None})
    with pytest.raises(VoltfoldError, match=r"^scenarios\[1\].vm_pu: holds NaN"):
        to_json({"scenarios": [{}, {"vm_pu": bad}]})


def test_of_a_folder_only_the_recordings_are_sent(tmp_path):
    for name in ("a.CSV", "more/b.csv", "events.json", "notes.docx", ".git/c.csv", "keys.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    with zipfile.ZipFile(io.BytesIO(recordings_file(tmp_path))) as archive:
        assert archive.namelist() == ["a.CSV", "events.json", "more/b.csv"]


def test_an_absent_server_is_told_at_once_and_without_its_password(monkeypatch):
    monkeypatch.setattr("time.sleep", pytest.fail)
    with (
        Client(f"http://me:secret@127.0.0.1:{free_port()}") as client,
        pytest.raises(VoltfoldError, match="is `voltfold serve` running") as caught,
    ):
        client.grids()
    assert "secret" not in f"{caught.value} {client}"


@pytest.mark.parametrize(
    ("arguments", "field"), [(["localhost:8000"], "url"), (["http://localhost", "a\nb"], "key")]
)
def test_a_bad_url_or_key_is_named_by_an_error_that_pickles(arguments, field):
    with pytest.raises(VoltfoldError) as caught:
        Client(*arguments)
    assert pickle.loads(pickle.dumps(caught.value)).field == field


def test_a_silent_server_is_given_up_on_and_so_is_one_without_tls():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"

        def answer_in_plain_text():
            with silent.accept()[0] as connection:
                connection.recv(2**16)
                connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer_in_plain_text).start()
        for scheme, words in (("https", "Cannot reach"), ("http", "raise timeout_s")):
            with (
                Client(f"{scheme}://{address}", timeout_s=0.05, retry_s=0) as client,
                pytest.raises(VoltfoldError, match=words),
            ):
                client.grids()
