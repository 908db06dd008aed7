"""The binary that a GPU would get, and the parameters of its launch. No GPU is needed."""

import re
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import coo_array

from cuda_simulator import HostMemory
from machine_grids import corrected, machines, model_of, redispatched
from small_grids import ring, shipped
from voltfold.grid_cases.devices.inverters.saturating_droop import SaturatingDroop
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.devices.program import NUMPY, Instruction, Program
from voltfold.grid_cases.devices.unit import Unit
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.scenarios.events import Fault
from voltfold.grid_cases.scenarios.scenario import Scenario, sample_times
from voltfold.models.grid.simulation.cpu.engine import CompiledEngine
from voltfold.models.grid.simulation.cuda.codegen import dispatch_source
from voltfold.models.grid.simulation.cuda.device import Kernel
from voltfold.models.grid.simulation.cuda.engine import CudaEngine, is_installed
from voltfold.models.grid.simulation.rollouts import plan_rollouts

if not is_installed():
    pytest.skip("the cuda extra is missing", allow_module_level=True)

import numba
from numba.cuda.descriptor import cuda_target

from voltfold.models.grid.simulation.cuda import binary
from voltfold.models.grid.simulation.cuda.entry import kernel_for

H100 = 9, 0
MOST_PARAMETER_BYTES = 32_764  # of a kernel, since CUDA 12.1
TIME_S = sample_times(1, 0.1)


def recording(host):
    """An engine that launches nothing, and the list of the arguments that it would have."""
    launches = []
    return CudaEngine(host, HostMemory(lambda _, __, given: launches.append(given))), launches


def launched(plan):
    engine, launches = recording(plan.engine)
    engine.run(plan.batch)
    return launches[0]


def of_model(name, *scenarios, unit_outputs=False):
    model = shipped(name)
    return model.plan(scenarios, TIME_S, model.engine(), unit_outputs)


def kernel_of(units):
    return Kernel(kernel_for, dispatch_source(units))


def signature(arguments):
    return tuple(map(binary.numba_type, arguments))


def every_operation():
    """Units whose programs have all that a kernel may meet."""
    last = Unit("3", 1.0, SaturatingDroop())
    units = machines().assemble([*corrected().units.units[:2], last])
    used = {i.operation for each in units.equations for i in each.rates.instructions}
    assert set(NUMPY) - used <= {"arctan2", "divide"}
    return units


@pytest.fixture(scope="module")
def arguments():
    return launched(of_model("ieee14-droop", Scenario()))


def test_the_kernel_compiles_for_an_h100_and_takes_what_the_launch_gives(
    arguments, tmp_path, monkeypatch
):
    compiled, compile_ptx = [], binary.compile_ptx
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(
        binary, "compile_ptx", lambda *given: compiled.append(compile_ptx(*given)) or compiled[-1]
    )
    source = kernel_of(every_operation())
    cubin, from_disk = (binary.binary_for(source, signature(arguments), H100) for _ in range(2))
    [ptx] = compiled
    assert cubin == from_disk
    assert cubin.startswith(b"\x7fELF")
    assert f".text.{binary.KERNEL_NAME}\0".encode() in cubin

    declared = re.findall(rf"\.param \.(\w+) .*{binary.KERNEL_NAME}_param_\d+", ptx)
    kinds = {bool: "u8", int: "u64", float: "f64"}
    assert declared == [kinds[type(value)] for value in binary.parameters(arguments)]
    assert 8 * len(declared) <= MOST_PARAMETER_BYTES
    assert ".extern" not in ptx  # nothing is left to link, such as an allocator

    monkeypatch.setattr(binary, "compile_ptx", lambda *_: "")
    monkeypatch.setattr(binary, "assemble", lambda *_: b"another")
    assert binary.binary_for(kernel_of(ring().units), signature(arguments), H100) != cubin


@pytest.mark.parametrize("damage", [lambda _: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_binary_is_compiled_again(damage, tmp_path, monkeypatch):
    compiled = []
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(binary, "compile_ptx", lambda *given: compiled.append(given))
    monkeypatch.setattr(binary, "assemble", lambda *_: b"whole")
    binary.binary_for(Kernel(print, ""), (), H100)
    [file] = tmp_path.rglob("*.cubin")
    file.write_bytes(damage(file.read_bytes()))
    assert [binary.binary_for(Kernel(print, ""), (), H100) for _ in range(2)] == [b"whole"] * 2
    assert len(compiled) == 2


def test_the_units_numbers_do_not_change_the_binary():
    light, heavy = (
        model_of(ring(), [ClassicalMachine(inertia_s=inertia_s)] * 3).units for inertia_s in (2, 9)
    )
    assert dispatch_source(light) == dispatch_source(heavy)


def test_an_unknown_operation_is_an_error():
    units = ring().assemble(ring().units.units)
    unknown = Program((Instruction("input", (1, 0)), Instruction("erf", (0,))), (1, 1))
    units.equations = [replace(each, emf=unknown) for each in units.equations]
    with pytest.raises(NotImplementedError, match="no operation 'erf'"):
        dispatch_source(units)


def test_an_array_is_flattened_as_numba_lays_it_out():
    tensor = torch.zeros(6, 2, 5, dtype=torch.complex128)[2:5]
    array = tensor.numpy()
    assert binary.numba_type(tensor) == numba.typeof(array)
    fields = {
        "meminfo": [0],
        "parent": [0],
        "nitems": [array.size],
        "itemsize": [array.itemsize],
        "data": [array.ctypes.data],
        "shape": array.shape,
        "strides": array.strides,
    }
    order = cuda_target.target_context.data_model_manager[binary.numba_type(tensor)]._fields
    assert list(binary.parameters(tensor)) == [value for name in order for value in fields[name]]


def test_every_model_and_scenario_launches_with_the_same_signature(arguments):
    fault = Scenario(events=(Fault(at_s=0, clear_s=0.1, bus="4"),))
    matrix = Scenario(admittance=coo_array(shipped("ieee14").grid.admittance * 1.01))
    plans = [
        of_model("ieee14-droop", fault, unit_outputs=True),
        of_model("ieee14", matrix),
        of_model("ieee14-fleet", Scenario(parameters={"1": {"k_p": 5}})),
        of_model("rts96", Scenario()),
        plan_rollouts(CompiledEngine.simulator(ring()), [Scenario()], np.zeros(1)),
        plan_rollouts(CompiledEngine.simulator(machines()), [redispatched()], np.zeros(1)),
    ]
    assert {signature(launched(plan)) for plan in plans} == {signature(arguments)}


def test_a_models_arrays_stay_on_the_device_and_a_batchs_do_not():
    plan = of_model("ieee14-droop", Scenario())
    engine, launches = recording(plan.engine)
    for _ in range(2):
        engine.run(plan.batch)
    (_, fixed, units, *_), (_, _, units_again, *_) = launches
    assert units.constants is units_again.constants
    of_the_batch = weakref.ref(fixed.loaded)
    del fixed, _
    launches.clear()
    assert of_the_batch() is None


def test_the_engine_is_refused_without_a_gpu():
    with pytest.raises(InputError, match=r"engine: cuda needs a GPU.*use compiled"):
        shipped("ieee14-droop").roll_out([Scenario()], TIME_S, engine="cuda")
