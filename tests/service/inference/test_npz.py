"""Our npz writer, read by NumPy and checked by `zipfile`."""

import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from voltfold.client.npz import read_npz
from voltfold.service.inference import npz
from voltfold.service.inference.npz import NpzWriter, zipped

KINDS = st.sampled_from([bool, np.int64, np.float64, np.complex128, "U3"])
ANY_ARRAY = arrays.arrays(KINDS, arrays.array_shapes(min_dims=0, min_side=0, max_side=12))


def read(pieces):
    file = io.BytesIO(b"".join(pieces))
    assert zipfile.ZipFile(file).testzip() is None
    file.seek(0)
    return dict(np.load(file))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.dictionaries(st.text("abω_", min_size=1), ANY_ARRAY.map(np.transpose), min_size=1))
def test_any_arrays_come_back(given):
    found = read(zipped(given))
    assert list(found) == list(given)
    for name, array in given.items():
        assert_array_equal(found[name], array, strict=True)


def test_parts_are_stacked_and_their_text_is_padded():
    numbers = np.random.default_rng(0).random((3000, 4))[:, ::2]
    words, writer = [np.array(["ok"] * 2000), np.array(["no_solution", ""])], NpzWriter()
    pieces = [*writer.stacked("a", np.split(numbers, [1, 2000])), *writer.stacked("b", words)]
    found = read([*pieces, writer.close()])
    assert_array_equal(found["a"], numbers)
    assert_array_equal(found["b"], np.concatenate(words), strict=True)


@pytest.mark.parametrize("from_bytes", [0, 200, 800, 1500])
def test_numpy_and_the_client_read_the_64_bit_records(monkeypatch, from_bytes):
    monkeypatch.setattr(npz, "ZIP64_FROM_BYTES", from_bytes)
    given = {"before": np.arange(3), "large": np.arange(100.0), "after": np.array(["ok"])}
    pieces = zipped(given)
    for found in (read(pieces), read_npz(map(bytes, pieces))):
        assert {name: array.tolist() for name, array in found.items()} == {
            name: array.tolist() for name, array in given.items()
        }


def test_a_reply_may_pass_4_gib(tmp_path):
    writer, zeros, count = NpzWriter(), np.zeros(2**20), 513
    with (tmp_path / "reply.npz").open("wb") as file:
        file.write(writer.begin("voltages", zeros.dtype, (count, len(zeros))))
        for _ in range(count):
            file.seek(len(writer.rows(zeros)), io.SEEK_CUR)  # a hole, which takes no room
        file.writelines([writer.end(), *writer.array("status", ["ok"]), writer.close()])
    with np.load(tmp_path / "reply.npz") as found:
        assert found.zip.getinfo("voltages.npy").file_size == 128 + count * zeros.nbytes > 2**32
        assert found["status"].tolist() == ["ok"]
