"""`voltfold serve --device cuda`, as its users reach it."""

import numpy as np
import pytest
from benchmarks.server import started_server

from gpus import GPU, needs_cuda_extra, needs_gpu
from small_grids import shipped
from voltfold.client import Client
from voltfold.grid_cases.scenarios.sampling import Sampler

pytestmark = [needs_gpu, needs_cuda_extra]
MODEL = "ieee14-droop"


@pytest.fixture(scope="module")
def server():
    with started_server(device=GPU) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(str(server.client.base_url)) as client:
        yield client


def starts(count):
    return np.resize(Sampler(shipped(MODEL).grid, 0).starts(100), (count, 14))


def test_a_batch_of_several_slices_runs_on_the_gpu_and_agrees_with_the_cpu(server, client):
    ours = client.rollouts(MODEL, starts(15_000), t_end_s=10, dt_s=0.1)
    assert f'_count{{device="{GPU}"}} 1.0' in server.client.get("/metrics").text
    cpu = client.rollouts(MODEL, starts(100), t_end_s=10, dt_s=0.1, engine="compiled")
    assert np.abs(ours.voltages[:100] - cpu.voltages).max() < 1e-8
    assert (ours.voltages.reshape(150, *cpu.voltages.shape) == ours.voltages[:100]).all()

    alone = client.rollouts(MODEL, starts(1), t_end_s=10, dt_s=0.1)
    assert (alone.voltages[0] == ours.voltages[0]).all()


def test_the_torch_engine_runs_there_too(client):
    ours, cpu = (
        client.rollouts(MODEL, starts(3), t_end_s=1, dt_s=0.1, engine=engine, fine=True)
        for engine in ("torch", "compiled")
    )
    assert np.abs(ours.voltages - cpu.voltages).max() < 1e-4
