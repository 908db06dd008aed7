"""Which studies get a GPU. The CPU's engine and kernels stand in for its own."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from gpus import GPU, needs_cuda_extra, needs_gpu
from service.studies.study_calls import finish, rows_of, run, submit
from voltfold.grid_cases.errors import InputError
from voltfold.models.grid.screening.metrics.figures import read_on_cpu
from voltfold.models.grid.simulation.cuda import engine
from voltfold.service.gpu_check import GpuCheck
from voltfold.service.studies import gpu_choice
from voltfold.service.studies.gpu_choice import LEAST_BUS_SECONDS, screening_gpu


@dataclass(frozen=True)
class StandIn:
    batches: list
    off_pu: float = 0.0
    least_batch: int = 1
    is_optional: bool = False
    device = SimpleNamespace(memory=GPU)

    def largest_batch(self, samples, grid):
        return 1000

    def engine(self, host, keeps_curves):
        return host

    def read(self, given, out):
        self.batches.append(len(out.busiest))
        read_on_cpu(given, out)
        out.peaks.value[:, 0] += self.off_pu


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(check=GpuCheck(None, 256), batches=[], off_pu=0.0)
    monkeypatch.setattr(gpu_choice, "training_device", lambda d: "cpu" if d == "cpu" else GPU)
    monkeypatch.setattr(gpu_choice, "check_gpu", lambda *_: gpu.check)
    monkeypatch.setattr(gpu_choice, "_gpu_named", lambda _: StandIn(gpu.batches, gpu.off_pu))
    monkeypatch.setattr(gpu_choice, "CHECKED_S", 0.2)
    monkeypatch.setattr(engine, "is_installed", lambda: True)
    gpu_choice._checked.cache_clear()
    yield gpu
    gpu_choice._checked.cache_clear()


def test_auto_sends_only_large_batches_of_a_long_study_and_cuda_all(gpu):
    assert screening_gpu("cpu", 1e12) is screening_gpu("auto", LEAST_BUS_SECONDS - 1) is None
    assert not gpu.batches  # nothing was checked for those
    assert screening_gpu("auto", LEAST_BUS_SECONDS).least_batch == 256
    assert screening_gpu("cuda", 1).least_batch == 1
    assert len(gpu.batches) == 1


def test_auto_does_without_a_gpu_that_is_slower(gpu):
    gpu.check = GpuCheck()
    assert screening_gpu("auto", 1e12) is None


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"check": GpuCheck("it is broken")}, "it is broken"),
        ({"off_pu": 2e-3}, "vm_min_pu differs"),
    ],
)
def test_a_gpu_with_other_rollouts_or_other_figures_gets_no_study(gpu, fault, words):
    vars(gpu).update(fault)
    assert screening_gpu("auto", 1e12) is None
    with pytest.raises(InputError, match=f"device: .*failed its check.*{words}.*--device auto"):
        screening_gpu("cuda", 1e12)


def test_a_job_follows_its_workers_device(gpu, client, services):
    expected, job_id = rows_of(client, run(client)), submit(client).json()["id"]
    finish(services, job_id, "cuda")
    assert rows_of(client, f"/v1/jobs/{job_id}") == expected
    assert len(expected) in gpu.batches
    assert f"run on {GPU}" in services.jobs.log_tail(job_id)


def test_auto_finishes_a_study_on_the_cpu_when_its_gpu_fails(gpu, client, services, monkeypatch):
    def out_of_memory(*_):
        gpu.batches.append("failed")
        raise RuntimeError("CUDA out of memory")

    gpu.check = GpuCheck(None, 1)
    expected = rows_of(client, run(client))
    monkeypatch.setattr(gpu_choice, "LEAST_BUS_SECONDS", 0)
    assert screening_gpu("auto", 1)  # it passes its check first
    monkeypatch.setattr(StandIn, "read", out_of_memory)
    job_id = submit(client).json()["id"]
    finish(services, job_id, "auto")
    assert rows_of(client, f"/v1/jobs/{job_id}") == expected
    assert "failed" in gpu.batches
    assert not screening_gpu("cuda", 1).is_optional


@needs_gpu
@needs_cuda_extra
def test_a_real_gpu_passes_the_check_for_studies():
    assert screening_gpu(GPU, 1).least_batch == 1
