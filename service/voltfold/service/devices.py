"""What `--device` stands for on this machine."""

import torch

from voltfold.grid_cases.errors import InputError


def gpus_for(device: str) -> list[str]:
    """`auto` and `cuda` are all GPUs that there are, `cuda:1` is one, `cpu` is none."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    chosen = [gpu for gpu in present if device in ("auto", "cuda", gpu)]
    if not chosen and device not in ("auto", "cpu"):
        raise InputError(
            "device", f"there is no {device!r} here; use {', '.join(['auto', 'cpu', *present])}."
        )
    return chosen


def training_device(device: str) -> str:
    """Training uses one device: the first of those GPUs, or else the CPU."""
    return next(iter(gpus_for(device)), "cpu")
