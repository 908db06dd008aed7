"""On a bare GPU machine: installs what is missing, runs the CUDA tests, then the GPU benchmark.

It needs only Python and pip. The machine's own packages stay as they are, and are used where their
versions will do, so its build of torch is not replaced. The rest goes into .venv-gpu.

For a machine with no network, first run `make gpu-wheels` on one that has, and take .wheels along.
"""

import argparse
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import time
import tomllib
import venv
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV, WHEELS = ROOT / ".venv-gpu", ROOT / ".wheels"
# The tests leave the benchmark its time, and the whole ends within ten minutes.
TESTS_END_S, END_S = 400, 590
MOST_TEST_PROCESSES = 8
TOOLS = ["editables", "hatchling", "httpx", "hypothesis", "psutil", "pytest", "pytest-xdist"]
# Nothing here imports a net, and its bounds would replace the machine's NumPy, SciPy and pandas.
LEFT_OUT = {"pandapower"}
# Hundreds of MB, which an image for GPUs has. Those that need them travel without their needs.
IN_AN_IMAGE = {"matplotlib", "numba", "numpy", "pandas", "scipy", "torch"}
NEEDING_THOSE = {"cuda-core", "numba-cuda", "torchdiffeq"}
BINDINGS = "cuda-bindings==13.*"  # cuda-core wants a newer one than torch brings
PLATFORMS = [f"manylinux_2_{minor}_x86_64" for minor in range(5, 29)] + ["manylinux2014_x86_64"]


def requirements() -> dict[str, str]:
    """By the package's name."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [*project["dependencies"], *project["optional-dependencies"]["cuda"], *TOOLS]
    by_name = {re.match(r"[\w.-]+", line)[0]: line for line in lines}
    return {name: line for name, line in by_name.items() if name not in LEFT_OUT}


def pip_arguments(installed: set[str], *, offline: bool) -> list[str]:
    lines = requirements()
    if "numba-cuda" in installed:  # then so are its CUDA libraries, though perhaps not as wheels
        lines["numba-cuda"] = _bare(lines["numba-cuda"])
    pins = [] if "torch" in installed else ["--constraint", "constraints.txt"]
    return [*lines.values(), *pins, *["--no-index", "--find-links", str(WHEELS)] * offline]


def gpu_test_files() -> list[str]:
    """Only these are collected, as others import what is not installed here."""
    files = sorted((ROOT / "tests").rglob("test_*.py"))
    return [str(file) for file in files if re.search(r"^from gpus import", file.read_text(), re.M)]


def has_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU")


def install() -> Path:
    """Returns the new environment's Python."""
    venv.create(VENV, symlinks=True)
    own = Path(sysconfig.get_path("purelib", "venv", {"base": VENV}))
    # --system-site-packages would miss them where this Python is itself in a virtual environment.
    folders = [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in folders]
    (own / "machine.pth").write_text("".join(lines))
    installed = {(each.name or "").lower().replace("_", "-") for each in metadata.distributions()}
    pip = [python := VENV / "bin" / "python", "-m", "pip", "install", "--quiet"]
    for arguments in (
        pip_arguments(installed, offline=WHEELS.is_dir()),
        ["--no-deps", "--no-build-isolation", "--editable", "."],
    ):
        if subprocess.run([*pip, *arguments], cwd=ROOT).returncode:
            sys.exit(
                "pip could not install what is missing; its message is above. If this machine has"
                " no network, run `make gpu-wheels` on one that has, and bring .wheels along."
            )
    return python


def step(title: str, command: list[str | Path], deadline_s: float) -> bool:
    """Whether it passed in time. One that is late ends with all that it has started."""
    print(f"\n## {title}\n", flush=True)
    began_s = time.monotonic()
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
        try:
            outcome = "failed" if process.wait(max(0, deadline_s - began_s)) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    print(f"{title}: {outcome} after {time.monotonic() - began_s:.0f} s.", flush=True)
    return outcome == "passed"


def run() -> None:
    began_s = time.monotonic()
    if not has_gpu():
        sys.exit("There is no NVIDIA GPU here (nvidia-smi lists none). Nothing was run.")
    python, workers = install(), str(min(MOST_TEST_PROCESSES, os.cpu_count() or 1))
    if subprocess.run([python, "-c", "import torch; torch.zeros(1, device='cuda')"]).returncode:
        sys.exit("torch cannot use this GPU. It needs a CUDA 13 build, and driver 580 or newer.")
    benchmark = [python, "-u", "-m", "benchmarks.gpu"]
    tests = [python, "-m", "pytest", "-v", "-m", "gpu", "-n", workers, *gpu_test_files()]
    passed = [
        step("Compiling", [*benchmark, "--only-compile"], began_s + TESTS_END_S),
        step("The CUDA tests", tests, began_s + TESTS_END_S),
        step("The benchmark", benchmark, began_s + END_S),
    ]
    if not all(passed):
        sys.exit("Not every step passed. If the tests did not, do not rely on the figures.")


def download_wheels(python_version: str) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary", ":all:"]
    pip += ["--python-version", python_version, *(f"--platform={each}" for each in PLATFORMS)]
    wanted = {name: line for name, line in requirements().items() if name not in IN_AN_IMAGE}
    alone = [_bare(wanted.pop(name)) for name in NEEDING_THOSE]
    shutil.rmtree(WHEELS, ignore_errors=True)
    for arguments in ([*wanted.values(), BINDINGS], ["--no-deps", *alone]):
        subprocess.run([*pip, "--dest", WHEELS, *arguments], check=True)


def _bare(requirement: str) -> str:
    return re.sub(r"\[.*\]", "", requirement)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels-for", metavar="3.12", help="only download wheels for this Python")
    if version := parser.parse_args().wheels_for:
        download_wheels(version)
    else:
        run()
