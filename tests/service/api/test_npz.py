"""Our npz writer, read by NumPy and checked by `zipfile`."""

import io
import zipfile

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from voltfold.service.npz import NpzWriter, zipped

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
