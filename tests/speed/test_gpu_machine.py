"""What `make gpu` does before it needs a GPU."""

import subprocess
import sys
import time

import psutil
import pytest
from benchmarks import gpu_machine


def test_without_a_gpu_it_says_so_and_installs_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpu_machine, "VENV", tmp_path / "venv")
    with pytest.raises(SystemExit, match="no NVIDIA GPU"):
        gpu_machine.run()
    assert not any(tmp_path.iterdir())


def test_it_starts_on_a_python_with_no_packages():
    command = [sys.executable, "-S", "-m", gpu_machine.__name__, "--help"]
    subprocess.run(command, cwd=gpu_machine.ROOT, check=True, capture_output=True)


def test_a_machines_own_torch_and_cuda_libraries_are_kept():
    bare = " ".join(gpu_machine.pip_arguments(set(), offline=False))
    image = " ".join(gpu_machine.pip_arguments({"torch", "numba-cuda"}, offline=True))
    for download in ("constraints.txt", "numba-cuda[cu13]"):
        assert download in bare
        assert download not in image
    assert "--no-index" in image
    assert "--no-index" not in bare


def test_a_step_that_is_late_fails_and_leaves_no_process_on_the_gpu(tmp_path, monkeypatch):
    file, wait = tmp_path / "pid", subprocess.Popen.wait

    def once_started(process, timeout=None):
        while timeout is not None and not (file.exists() and file.read_text()):
            time.sleep(0.01)
        return wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", once_started)
    assert not gpu_machine.step("Late", ["sh", "-c", f"sleep 60 & echo $! > {file}; wait"], 0)
    deadline_s = time.monotonic() + 30
    while is_running(int(file.read_text())):
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
