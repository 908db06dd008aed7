"""A cached kernel is used only if it is whole and up to date. Otherwise it is compiled again."""

import ast
import ctypes
import errno
import inspect
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from llvmlite import ir
from numba.core import caching
from numba.core.registry import cpu_target
from numba.extending import is_jitted

from voltfold.models.grid.simulation import kernel_cache
from voltfold.models.grid.simulation.cpu import machine_code
from voltfold.models.grid.simulation.cpu.kernels import entry, jit
from voltfold.models.grid.training.playback import kernel as playback


def new_kernel(factor=3):
    """As a new process would make it."""

    @jit.entry_point
    def scaled(x):
        return factor * x

    return scaled


def was_loaded(factor=3):
    kernel = new_kernel(factor)
    assert kernel(2.0) == 2 * factor
    return bool(kernel.stats.cache_hits)


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def one_bit_wrong(content):
    """In the machine code, if it has some, which no unpickling would notice."""
    place = content.find(b"\x7fELF") + 80 if b"\x7fELF" in content else 0
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def test_a_process_waits_for_another_that_compiles_the_same_kernel(folder, monkeypatch):
    """That other one is played by this one, while it would sleep."""
    other, waits = new_kernel(), []
    assert other._cache.load_overload((numba.float64,), cpu_target.target_context) is None
    monkeypatch.setattr(kernel_cache.time, "sleep", lambda _: waits.append(other(2.0)))
    assert was_loaded()
    assert waits == [6.0]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda b: b[: len(b) // 2], lambda b: bytes(len(b)), one_bit_wrong]
)
def test_a_damaged_file_is_compiled_again_and_replaced(folder, suffix, damage):
    assert [was_loaded(), was_loaded()] == [False, True]
    [file] = folder.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [was_loaded(), was_loaded()] == [False, True]


def test_a_programs_code_is_loaded_unless_it_is_damaged_or_another_programs(folder, monkeypatch):
    def answer_and_files(number):
        """As a new process would get it."""
        monkeypatch.setattr(machine_code, "_libraries", {})
        module = cpu_target.target_context.create_module("test")
        function = ir.Function(module, ir.FunctionType(ir.IntType(64), []), machine_code.FUNCTION)
        ir.IRBuilder(function.append_basic_block()).ret(ir.IntType(64)(number))
        answer = ctypes.CFUNCTYPE(ctypes.c_int64)(machine_code.address_in(number, lambda: module))()
        return answer, {file: file.stat().st_mtime_ns for file in folder.rglob("*.bin")}

    first = answer_and_files(7)
    assert (first[0], answer_and_files(7)) == (7, first)
    [file] = first[1]
    file.write_bytes(damaged := one_bit_wrong(file.read_bytes()))
    assert (answer_and_files(7)[0], answer_and_files(8)[0]) == (7, 8)
    assert file.read_bytes() != damaged


def test_with_no_writable_folder_it_is_compiled_and_the_log_says_so(monkeypatch, caplog):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", no_space)
    assert not was_loaded()
    assert "NUMBA_CACHE_DIR" in caplog.text


def test_a_full_disk_fails_no_call_even_with_a_damaged_index(folder, monkeypatch):
    was_loaded()
    next(folder.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", no_space)
    assert not was_loaded()


def test_a_save_that_fails_half_way_does_not_leave_another_kernel_in_its_place(folder, monkeypatch):
    was_loaded(3)
    next(folder.rglob("*.nbi")).unlink()  # so its file's number is free again
    with monkeypatch.context() as full:
        full.setattr(caching.IndexDataCacheFile, "_save_data", no_space)
        was_loaded(5)
    assert [was_loaded(5), was_loaded(5)] == [False, True]


def files_compiled_into(function, found):
    """Its own, and those that it imports a constant, a module or a function from, recursively."""
    module = inspect.getmodule(function)
    if function in found:
        return set()
    found.add(function)
    files, nodes = {Path(module.__file__)}, ast.parse(inspect.getsource(module)).body
    origins = {
        alias.asname or alias.name: sys.modules[node.module]
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("voltfold")
        for alias in node.names
    }
    for name in set(function.__code__.co_names) & set(vars(module)):
        if is_jitted(value := vars(module)[name]):
            files |= files_compiled_into(value.py_func, found)
        elif name in origins:
            files.add(Path((value if inspect.ismodule(value) else origins[name]).__file__))
    return files


@pytest.mark.parametrize("kernel", [entry.run_scenarios, playback.play])
def test_the_key_of_each_cached_kernel_covers_all_that_it_calls(kernel):
    files = files_compiled_into(kernel.py_func, set())
    assert len(files) > 4
    assert files <= {*jit._FILES, Path(inspect.getfile(kernel.py_func))}
    assert isinstance(kernel._cache, type(new_kernel()._cache))


def test_the_training_kernels_key_changes_with_the_code_that_it_calls(monkeypatch):
    def key_after_import():
        scope = {"__name__": playback.__name__, "__file__": playback.__file__}
        exec(compile(inspect.getsource(playback), playback.__file__, "exec"), scope)
        return scope["play"]._cache._index_key((), playback.play.targetctx.codegen())

    before = key_after_import()
    assert key_after_import() == before
    monkeypatch.setattr(jit, "SOURCE_DIGEST", "of other sources")
    assert key_after_import() != before


ADDS_ONE = """
import sys
from typing import NamedTuple
import numpy as np
from voltfold.models.grid.simulation.cpu.kernels.jit import entry_point, kernel
from voltfold.models.grid.simulation.cpu.kernels.lanes import get, put
from voltfold.models.grid.simulation.cpu.kernels.references import by_reference

class Record(NamedTuple):
    values: np.ndarray

@kernel
def add_one(record):
    for row in range(2):
        put(record.values, row, get(record.values, row) + 1.0)

@entry_point
def run(record, lanes):
    add_one(by_reference(record, lanes))

for kind in sys.argv[1:]:
    values = np.ones((8, 1), kind)
    run(Record(values), (0,))
    assert values.ravel().tolist() == [2, 2, 1, 1, 1, 1, 1, 1], (kind, values)
"""


def test_precisions_that_other_processes_compiled_keep_their_own_code(tmp_path):
    (tmp_path / "adds_one.py").write_text(ADDS_ONE)
    for kinds in (["float64"], ["float32", "float64"]):
        subprocess.run([sys.executable, "-m", "adds_one", *kinds], cwd=tmp_path, check=True)
