"""A GPU worker is ready only if it agrees with the CPU. Engines on the CPU stand in for its own."""

import threading
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from service.api.calls import MODEL, NUDGE, admittance, as_json, as_npz, parts, refusal, send
from small_grids import shipped
from voltfold.grid_cases.errors import InputError
from voltfold.models.grid.simulation.cuda import engine as cuda_engine
from voltfold.models.grid.simulation.traces import UNBOUNDED
from voltfold.models.grid.surrogate import self_check
from voltfold.models.grid.surrogate.model import Surrogate
from voltfold.models.grid.surrogate.self_check import break_even_batch, disagreement
from voltfold.service import accelerators as devices
from voltfold.service.gpu_check import GpuCheck, check_gpu
from voltfold.service.inference import batch_policy, predictor, warm_up
from voltfold.service.inference.workers import Workers
from voltfold.service.services import Services

GPU = "cuda:0"


@dataclass(eq=False)
class Altered:
    sound: object
    alter: object

    def __getattr__(self, name):
        return getattr(self.sound, name)

    def run(self, batch):
        return self.alter(self.sound, batch)


def at_rest(engine, batch):
    """Ignores the starts."""
    return engine.run(replace(batch, initial=engine.units.initial_values()))


def too_slow(engine, batch):
    """By 1%: a smooth curve that meets the network equations, and is wrong."""
    units = engine.grid.assemble(engine.units.units)
    for unit in range(len(units.units)):
        units.parameters[units.parameter_place(unit, "output_weights")] *= 0.99
    return replace(engine, units=units).run(batch)


def one_warp(engine, batch):
    traces = engine.run(batch)
    traces.voltages[32:] = np.nan
    return traces


def giving_up(engine, batch):
    traces = engine.run(batch)
    traces.ending[-1] = UNBOUNDED
    return traces


def crashing(engine, batch):
    raise RuntimeError("an illegal memory access was encountered")


@pytest.fixture(autouse=True)
def _one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "_problem", lambda _: None)
    monkeypatch.setattr(self_check, "TIMED_BATCHES", ())


@pytest.fixture
def altered(monkeypatch):
    """Takes what each engine of the one GPU does in place of a sound run."""
    ways, new_engine = {}, Surrogate._new_engine

    def as_altered(name, sound):
        return Altered(sound, ways[name]) if name in ways else sound

    def stand_in(model, name, device):
        if device != GPU:
            return new_engine(model, name, device)
        return as_altered(name, new_engine(model, "compiled", "cpu"))

    monkeypatch.setattr(cuda_engine, "is_installed", lambda: True)
    monkeypatch.setattr(Surrogate, "_new_engine", stand_in)
    monkeypatch.setattr(cuda_engine.CudaEngine, "on", lambda host, _: as_altered("cuda", host))
    predictor._simulator.cache_clear()
    yield ways
    predictor._simulator.cache_clear()


@pytest.fixture
def device():
    return "cuda"


@pytest.fixture
def services(data_dir, altered, device):
    services = Services.at(data_dir, device)
    yield services
    services.stop()


def ask(client, **fields):
    return client.post("/v1/rollouts", json={"model": MODEL, "scenarios": [{}], **fields})


def test_a_sound_gpu_is_ready_and_gets_the_bus_local_models(client, services):
    services.warm_up()
    assert client.get("/readyz").json() == {"status": "ready", "devices": ["cpu", GPU]}
    assert services.workers.choose(shipped(MODEL), None) == (services.workers.gpus[0], "cuda")
    assert send(client, {}).status_code == 200


@pytest.mark.parametrize(
    ("engine", "way", "reason"),
    [
        ("cuda", too_slow, "with the model ieee14-droop, the voltages differ by"),
        ("torch", too_slow, "the voltages differ by"),
        ("cuda", crashing, "it raised RuntimeError"),
    ],
)
def test_a_wrong_engine_is_not_ready_and_answers_nothing(
    client, services, altered, engine, way, reason
):
    altered[engine] = way
    services.warm_up()
    for reply in (client.get("/readyz"), ask(client, engine=engine)):
        assert reply.status_code == 503
        assert f"The {engine} engine on {GPU} failed" in reply.json()["detail"]
        assert reason in reply.json()["detail"]
    assert ask(client, engine="compiled").status_code == 200


@pytest.mark.parametrize("device", ["auto"])
def test_auto_is_ready_without_the_engines_that_fail(client, services, altered, caplog):
    altered.update(cuda=crashing, torch=too_slow)
    services.warm_up()
    assert client.get("/readyz").status_code == 200
    assert f"The torch engine on {GPU} failed" in caplog.text
    assert services.workers.choose(shipped(MODEL), "torch") == (services.workers.cpu, "torch")
    assert send(client, {}).status_code == 200
    assert ask(client, engine="cuda").status_code == 503


@pytest.mark.parametrize(
    ("way", "reason"),
    [(at_rest, "voltages differ"), (one_warp, "missing"), (giving_up, "diverged instead of ok")],
)
def test_the_check_notices_each_kind_of_fault(altered, way, reason):
    altered["cuda"] = way
    assert reason in disagreement(replace(shipped(MODEL)), "cuda", GPU)


@pytest.mark.parametrize(
    ("launch_s", "each_s", "expected", "timed"),
    [
        (10, 0.01, 64, [64]),
        (300, 0.01, 512, [64, 512]),
        (1000, 0.5, 4096, [64, 2048, 4096]),
        (0, 0.9, None, [64, 128, 256, 512, 1024, 2048, 4096, 8192]),  # not clearly faster
        (10_000, 0, None, [64]),
    ],
)
def test_the_break_even_batch_is_the_first_that_is_clearly_faster(
    monkeypatch, launch_s, each_s, expected, timed
):
    """On a clock of its own, by which the CPU takes 1 s for each scenario."""
    clock_s, sizes = [], []

    def on_the_gpu(_, batch):
        compiling_s = 0 if sizes else 1e6
        sizes.append(len(batch.timelines))
        clock_s.append(compiling_s + launch_s + each_s * sizes[-1])

    monkeypatch.undo()
    monkeypatch.setattr(self_check, "perf_counter", lambda: sum(clock_s))
    engine = shipped(MODEL).engine()
    cpu = Altered(engine, lambda _, batch: clock_s.append(len(batch.timelines)))
    assert break_even_batch(cpu, Altered(engine, on_the_gpu)) == expected
    assert sorted(set(sizes)) == timed


def test_a_gpu_that_is_wrong_only_on_machines_fails(altered):
    altered["cuda"] = lambda engine, batch: (
        at_rest(engine, batch) if engine.grid.size == 39 else engine.run(batch)
    )
    assert "with the model ieee39-machines, the voltages differ" in check_gpu("cuda", GPU).problem


def test_the_real_torch_engine_passes(monkeypatch):
    monkeypatch.setattr(self_check, "ROUNDS", 1)
    assert disagreement(shipped(MODEL), "torch", "cpu") is None


@pytest.fixture
def gpu_batches(client, services, altered, monkeypatch):
    """The sizes of those that a GPU runs, which was measured to pay from 64 scenarios."""
    sizes, model = [], services.models.load(services.models.resolve(MODEL))
    model._engines.pop(("cuda", GPU), None)  # a shipped model outlives a test
    altered["cuda"] = lambda engine, batch: sizes.append(len(batch.timelines)) or engine.run(batch)
    monkeypatch.setattr(warm_up, "check_gpu", lambda *_: GpuCheck(None, 64))
    warm_up._check_gpus(services.workers)
    return sizes


def after_compiling(services):
    services.workers.gpus[0]._for_compiling.submit(int).result()


@pytest.mark.parametrize("device", ["auto"])
@pytest.mark.parametrize("target", [{"model": MODEL}, {"grid": MODEL}])
def test_auto_sends_a_large_batch_to_a_gpu_that_pays(
    client, services, altered, gpu_batches, monkeypatch, target
):
    def engine_of(*scenarios, **fields):
        return as_json(client, *scenarios, t_end_s=0.2, **target, **fields)["engine"]

    assert f'voltfold_break_even_batch{{device="{GPU}"}} 64.0' in client.get("/metrics").text
    compiled, run = threading.Event(), altered["cuda"]
    altered["cuda"] = lambda *given: compiled.wait(60) and run(*given)
    assert engine_of(*[{}] * 64) == "compiled"  # without a wait for the GPU's kernel
    compiled.set()
    after_compiling(services)
    gpu_batches.clear()
    assert engine_of(*[{}] * 63) == engine_of(*[{}] * 64, engine="compiled") == "compiled"
    assert engine_of(*[{}] * 63, {"admittance": parts(admittance(3))}) == "compiled"
    assert not gpu_batches
    assert engine_of(*[{}] * 64) == engine_of({}, engine="cuda") == "cuda"
    assert gpu_batches == [64, 1]

    # Too many slices would not pay, and a request whose slices would not fit stays on the CPU.
    small = replace(batch_policy.POLICIES["cuda"], slice_values=1)
    monkeypatch.setitem(batch_policy.POLICIES, "cuda", small)
    assert set(as_npz(client, *[{}] * 130, t_end_s=0.2, **target)["engine"]) == {"cuda"}
    assert gpu_batches[2:] == [96, 34]
    monkeypatch.setattr(batch_policy, "MOST_SLICE_VALUES", 95 * 3 * 28)
    assert engine_of(*[{}] * 130) == "compiled"


@pytest.mark.parametrize("device", ["auto"])
def test_units_that_a_gpu_cannot_run_stay_on_the_cpu(
    client, services, altered, gpu_batches, caplog
):
    altered["cuda"] = crashing
    for _ in range(2):
        assert as_json(client, *[NUDGE] * 64, t_end_s=0.2)["engine"] == "compiled"
        after_compiling(services)
    assert caplog.text.count("which stay on the CPU") == 1


@pytest.mark.parametrize("device", ["auto"])
@pytest.mark.parametrize("target", [{"model": MODEL}, {"grid": MODEL}])
def test_auto_answers_from_the_cpu_when_its_gpu_fails_later(
    client, services, altered, gpu_batches, caplog, target
):
    def answer():
        return as_json(client, *[NUDGE] * 64, t_end_s=0.2, **target)

    failures, sound = [], altered["cuda"]
    altered["cuda"] = lambda *given: (crashing if failures else sound)(*given)
    expected = answer()
    after_compiling(services)
    assert (expected["engine"], answer()["engine"]) == ("compiled", "cuda")
    failures.append(True)
    assert answer() == expected
    assert "A batch failed on the cuda engine" in caplog.text


@pytest.mark.parametrize("device", ["cpu"])
def test_a_simulation_refuses_an_engine_that_it_cannot_have(client, monkeypatch):
    monkeypatch.undo()
    for engine in ("cuda", "torch"):
        assert refusal(send(client, {}, grid=MODEL, engine=engine))[0] == "engine"


def test_auto_keeps_bus_local_models_on_the_cpu_until_a_gpu_is_known_to_pay(altered):
    workers = Workers("auto")
    assert workers.faster_gpu(100_000) is None
    assert workers.choose(shipped(MODEL), None) == (workers.cpu, "compiled")
    assert workers.choose(shipped(MODEL), "cuda") == (workers.gpus[0], "cuda")


def test_without_the_extra_models_run_on_the_cpu_and_the_log_says_why(monkeypatch, caplog):
    monkeypatch.setattr(cuda_engine, "is_installed", lambda: False)
    workers = Workers("cuda")
    assert workers.choose(shipped(MODEL), None) == (workers.cpu, "compiled")
    assert "pip install '.[cuda]'" in caplog.text
    with pytest.raises(InputError, match=r"engine: .*pip install '\.\[cuda\]'"):
        replace(shipped(MODEL)).engine("cuda", GPU)
