"""Screening on a GPU, in the CUDA simulator, and compiled for an H100, against the CPU's."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from cuda_simulator import HostMemory, in_the_simulator, simulators_process
from gpus import GPU, needs_cuda_extra, needs_gpu
from small_grids import islanding, shipped
from stated_machines import stated_model, three_machines
from voltfold.grid_cases.scenarios.events import Fault, TripBranch, TripSource
from voltfold.grid_cases.scenarios.scenario import Scenario
from voltfold.models.grid.screening.batches import batches
from voltfold.models.grid.screening.contingencies import FaultSettings, cleared_faults
from voltfold.models.grid.screening.criteria import EnvelopePoint, Limits, Measures
from voltfold.models.grid.screening.gpu import ScreeningGpu
from voltfold.models.grid.screening.metrics import samples
from voltfold.models.grid.screening.metrics.figures import figures_of, read_on_cpu
from voltfold.models.grid.screening.metrics.supplies import Supplies
from voltfold.models.grid.screening.screener import Screener
from voltfold.models.grid.simulation.cuda.device import OnDevice, with_arrays

pytestmark = needs_cuda_extra
H100 = 9, 0
LIMITS = Limits(vm_min_pu=0.8, recovery_envelope=(EnvelopePoint(after_s=0.01, vm_pu=0.8),))


@pytest.fixture(scope="module")
def process():
    with simulators_process() as pool:
        yield pool


@pytest.fixture(scope="module")
def given_and_figures():
    """Of runs with a fault, a tripped unit, a dead bus, a stop and rated branches."""
    model, kept = shipped("ieee14-droop"), []
    rated = tuple(replace(branch, ratings_mva=(100.0,)) for branch in model.grid.branches)
    stories = [
        (Fault(at_s=0, clear_s=0.1, bus="4"), TripBranch(at_s=0.1, branch="7")),
        (TripSource(at_s=0, bus="3"), *(TripBranch(at_s=0.1, branch=id) for id in ("17", "20"))),
        islanding(0.1),
    ]
    scenarios = [Scenario(events=events) for events in stories]
    times = samples.Samples.between((0.0, 0.1), 3.7, 0.1, 0.5)
    rollouts = model.roll_out(scenarios, times.time_s, unit_outputs=True)
    supplies = Supplies.of(replace(model.grid, branches=rated), model.units)

    def read(given, out):
        kept.append(given)
        read_on_cpu(given, out)

    shares = np.full(3, 0.01)
    figures = figures_of(rollouts, scenarios, times, supplies, LIMITS, Measures(), shares, read)
    return kept[0], figures


def flat(record):
    arrays = []
    with_arrays(record, arrays.append)
    return arrays


def assert_alike(ours, cpu, tolerance):
    """On a CPU, the ensemble may run in single precision."""
    assert [each.verdict for each in ours] == [each.verdict for each in cpu]
    shares = ([each.error_share for each in own] for own in (ours, cpu))
    np.testing.assert_allclose(*shares, rtol=0.02, atol=10 * tolerance)
    for name in cpu[0].readings:
        got, wanted = ([each.readings[name].value for each in own] for own in (ours, cpu))
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, err_msg=name)


def read_there(device, given, out):
    ScreeningGpu(device).read(given, out)
    return out


def test_threads_read_the_same_figures_as_the_cpu(process, given_and_figures):
    """The simulator runs plain Python, and so also checks every index."""
    given, cpu = given_and_figures
    blank = with_arrays(cpu, lambda array: np.full_like(array, -7))
    ours = process.submit(in_the_simulator, read_there, given, blank).result()
    assert np.isfinite(cpu.loading_percent[:2]).all()
    for got, wanted in zip(flat(ours), flat(cpu), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-14)


def briefly(device, of_model):
    """On the device and on the CPU; and the kernels that were launched."""
    samples.FINER_S, launches = (), []  # each sample takes the simulator long

    def launch(kernel, warps, arguments):
        launches.append(kernel.make.__name__)
        device.launch(kernel, warps, arguments)

    subject = stated_model(three_machines(), spread=0.01) if of_model else three_machines()
    scenarios = [Scenario(events=(Fault(at_s=0, clear_s=0.01, bus="16"),))]
    screener = Screener(subject, LIMITS, Measures(), 0.02, spacings_s=(0.05,))
    on_gpu = replace(screener, gpu=ScreeningGpu(replace(device, launch=launch)))
    return on_gpu.screen(scenarios), screener.screen(scenarios), launches


@pytest.mark.parametrize(("of_model", "rollouts"), [(False, 1), (True, 2)])
def test_a_grid_a_model_and_its_ensemble_are_screened_as_on_the_cpu(process, of_model, rollouts):
    ours, cpu, launches = process.submit(in_the_simulator, briefly, of_model).result()
    assert_alike(ours, cpu, 1e-7)
    assert launches == ["_rollout_kernel"] * rollouts + ["_figures_kernel"]


def test_the_curves_stay_on_the_device():
    model = shipped("ieee14-droop")
    engine = ScreeningGpu(HostMemory(lambda *_: None)).engine(model.engine(), True)
    traces = engine.run(model.plan([Scenario()] * 3, np.arange(4.0), engine, True).batch)
    assert [name for name, each in traces._asdict().items() if isinstance(each, OnDevice)] == [
        "voltages",
        "units",
    ]
    assert isinstance(traces.voltages[1:], OnDevice)
    traces.voltages[:], traces.units[np.int64(1), np.int64(2) :] = 1, np.nan
    traces.voltages[np.int64(1), np.int64(2) :] = complex(np.nan, np.nan)
    stopped = np.isnan(traces.voltages[:, np.array([0, 3])]).all(axis=2)
    assert stopped.tolist() == [[False, False], [False, True], [False, False]]


def test_the_figures_compile_for_an_h100(given_and_figures):
    from voltfold.models.grid.simulation.cuda import binary

    (given, figures), launches = given_and_figures, []
    read_there(
        HostMemory(lambda *each: launches.append(each)), given, with_arrays(figures, np.copy)
    )
    [(kernel, warps, arguments)] = launches
    ptx = binary.compile_ptx(kernel, tuple(map(binary.numba_type, arguments)), H100)
    assert binary.assemble(ptx, H100).startswith(b"\x7fELF")
    declared = re.findall(rf"\.param \.(\w+) .*{binary.KERNEL_NAME}_param_\d+", ptx)
    assert declared == [{int: "u64", float: "f64"}[type(v)] for v in binary.parameters(arguments)]
    assert (warps, ".extern" in ptx) == (1, False)


def test_only_large_enough_batches_go_there_in_equal_parts_that_fit():
    grid, still = shipped("ieee14-droop").grid, dict(enumerate([Scenario()] * 1000))
    gpu = ScreeningGpu(HostMemory(None, budget_bytes=2**22), least_batch=100)
    late = {-k: Scenario(events=islanding(1)) for k in range(1, 100)}
    found = batches(still | late, grid, 5.0, 0.05, 0.5, gpu)
    most = gpu.largest_batch(len(found[0].samples.time_s), grid)
    assert 334 <= most < 500
    sizes = [(len(each.numbers), each.on_gpu) for each in found]
    assert sizes == [(334, True), (334, True), (332, True), (99, False)]


@needs_gpu
@pytest.mark.parametrize("of_model", [False, True])
def test_a_real_gpu_finds_what_the_cpu_finds_and_keeps_no_memory(of_model):
    from voltfold.models.grid.simulation.cuda.gpu import gpu_named

    model = shipped("ieee39-machines")
    faults = cleared_faults(model.grid, model.units.source_impedance_pu, FaultSettings(x_pu=0.05))
    scenarios = [Scenario(events=each.events) for each in faults]
    screener = Screener(model if of_model else model.grid, LIMITS, Measures(), 5.0)
    on_gpu = replace(screener, gpu=ScreeningGpu(gpu_named(GPU)))
    once, held_bytes = on_gpu.screen(scenarios), torch.cuda.memory_allocated(GPU)
    assert_alike(once, screener.screen(scenarios), 1e-3)
    assert repr(on_gpu.screen(scenarios * 20)[-len(scenarios) :]) == repr(once)
    assert torch.cuda.memory_allocated(GPU) <= held_bytes + 2**20
