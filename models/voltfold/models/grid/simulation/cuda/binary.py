"""Compiles a kernel for a kind of GPU, which need not be there, and keeps it on disk.

Numba's own launch and cache work only with a GPU at hand. This way the very binary that a GPU gets,
and the parameters that it is given, can be checked on any machine.
"""

import hashlib
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda, types

from voltfold.models.grid.simulation.cpu.kernels.jit import SOURCE_DIGEST
from voltfold.models.grid.simulation.cuda import WARP
from voltfold.models.grid.simulation.cuda.device import Kernel
from voltfold.models.grid.simulation.kernel_cache import kept

Capability = tuple[int, int]  # (9, 0) is an H100's
KERNEL_NAME = "run_scenarios"
WARPS_AT_ONCE, REGISTERS = 16, 128  # on a multiprocessor, and what that leaves each thread


def numba_type(value: Any) -> Any:
    """Of an argument: a tensor, a number, or a record or tuple of such."""
    if isinstance(value, torch.Tensor):
        item = getattr(types, str(value.dtype).removeprefix("torch."))
        return types.Array(item, value.ndim, "C")
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([numba_type(field) for field in value], type(value))
    return {bool: types.boolean, int: types.int64, float: types.float64}[type(value)]


def parameters(value: Any) -> Iterator[bool | int | float]:
    """Flattened, as a Numba kernel takes them."""
    if isinstance(value, torch.Tensor):
        if not value.is_contiguous():
            raise ValueError("The kernel takes only contiguous arrays.")
        item_bytes, no_owner = value.element_size(), (0, 0)
        yield from (*no_owner, value.numel(), item_bytes, value.data_ptr(), *value.shape)
        yield from (stride * item_bytes for stride in value.stride())
    elif isinstance(value, tuple):
        for field in value:
            yield from parameters(field)
    else:
        yield value


def compile_ptx(kernel: Kernel, signature: tuple[Any, ...], capability: Capability) -> str:
    # For the functions that a kernel calls, Numba ignores `cc` and asks the driver.
    target = SimpleNamespace(compute_capability=capability)
    with patch("numba.cuda.dispatcher.get_current_device", lambda: target):
        code, _ = cuda.compile(
            kernel.make(kernel.source),
            signature,
            device=False,
            abi="numba",
            cc=capability,
            output="ltoir",  # optimised as a whole, a call loses the arguments that it does not use
            launch_bounds=(WARP, WARPS_AT_ONCE),
        )
    options = LinkerOptions(arch=_arch(capability), link_time_optimization=True, ptx=True)
    linked = Linker(ObjectCode.from_ltoir(code), options=options).link("ptx")
    ptx = bytes(linked.code).decode().rstrip("\0")
    [name] = re.findall(r"\.entry (\w+)", ptx)  # it spells out every argument's type
    rolled = '.address_size 64\n.pragma "nounroll";'  # as `keep_loops_rolled`, for the assembler
    return ptx.replace(name, KERNEL_NAME).replace(".address_size 64", rolled)


def assemble(ptx: str, capability: Capability) -> bytes:
    """A driver could do this too, but only one that is as new as the compiler."""
    options = LinkerOptions(arch=_arch(capability), max_register_count=REGISTERS)
    return bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)


def _arch(capability: Capability) -> str:
    return "sm_{}{}".format(*capability)


def binary_for(kernel: Kernel, signature: tuple[Any, ...], capability: Capability) -> bytes:
    here = Path(__file__).parent
    sources = [file.read_bytes() for file in sorted(here.glob("*.py"))]
    compilers = version("numba"), version("numba-cuda")
    key = repr((SOURCE_DIGEST, sources, kernel.source, compilers, signature, capability))
    name = f"cuda-{hashlib.sha256(key.encode()).hexdigest()[:32]}.cubin"
    return kept(name, lambda: assemble(compile_ptx(kernel, signature, capability), capability))
