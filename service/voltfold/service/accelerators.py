"""What `--device` stands for on this machine."""

import ctypes
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from voltfold.grid_cases.errors import InputError

_WAY_OUT = "Update NVIDIA's driver, or install a build of torch that suits the driver and the card"

log = logging.getLogger(__name__)


def gpus_for(device: str) -> list[str]:
    """`auto` and `cuda` are all GPUs that torch can use, `cuda:1` is one, `cpu` is none."""
    return list(_usable_gpus(device))


def training_device(device: str) -> str:
    """Training uses one device: the first of those GPUs, or else the CPU."""
    return next(_usable_gpus(device), "cpu")


def _usable_gpus(device: str) -> Iterator[str]:
    if device == "cpu" or (device == "auto" and "torch" not in sys.modules and not _has_driver()):
        return
    import torch

    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    chosen = [gpu for gpu in present if device in ("auto", "cuda", gpu)]
    if not chosen and device != "auto":
        raise InputError(
            "device", f"there is no {device!r} here; use {', '.join(['auto', 'cpu', *present])}."
        )
    failed = 0
    for gpu in chosen:
        if (problem := _problem(gpu)) is None:
            _do_without_triton()
            yield gpu
            continue
        failed += 1
        words = f"torch {torch.__version__} cannot use {gpu} ({problem}). {_WAY_OUT}"
        if failed == len(chosen) and device != "auto":
            raise InputError("device", f"{words}; or use --device cpu.")
        log.warning("%s. %s", words, "Using the CPU." if failed == len(chosen) else "Skipping it.")


def _has_driver() -> bool:
    """NVIDIA's or AMD's. Without one, torch would take seconds to import and find no GPU."""
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    return Path("/dev/kfd").exists()


def _problem(gpu: str) -> str | None:
    """torch also counts GPUs whose driver is too old for it, or that it has no code for."""
    import torch

    with warnings.catch_warnings(record=True) as said:  # it gives its reasons as warnings
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                _first_operation(gpu)
                return None
            problem = "CUDA is not available"
        except Exception as error:  # of the driver or of a library, whatever it is called
            problem = str(error).strip().partition("\n")[0] or type(error).__name__
    return " ".join("; ".join([problem, *(str(each.message) for each in said)]).split())


def _first_operation(gpu: str) -> None:
    """With one of torch's own kernels and one of cuBLAS's. Reading the result waits for both."""
    import torch

    ones = torch.ones(2, 2, dtype=torch.float64, device=gpu)
    (ones @ ones).sum().item()


def _do_without_triton() -> None:
    """From 2.13 on, torch hands batched outer products to Triton, which needs a C compiler.

    The gradient of every batched solve is one. Without Triton, cuBLAS does them.
    """
    import torch

    if native := getattr(torch.backends, "python_native", None):
        native.triton.enabled = False
