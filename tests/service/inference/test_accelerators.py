"""GPUs that torch counts but cannot use. There is none here: torch's answers are stood in for."""

import subprocess
import sys
import warnings

import pytest
import torch

from service.api.calls import send
from voltfold.grid_cases.errors import InputError
from voltfold.service import accelerators as devices
from voltfold.service.accelerators import gpus_for, training_device
from voltfold.service.services import Services


def old_driver():
    warnings.warn("The NVIDIA driver on your system is too old", stacklevel=1)
    return False


def old_card(gpu):
    if gpu == "cuda:0":
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider")


@pytest.fixture(params=[(old_driver, "driver on your system"), (lambda: True, "no kernel image")])
def cause(request, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", request.param[0])
    monkeypatch.setattr(devices, "_first_operation", old_card)
    return request.param[1]


@pytest.fixture
def services(data_dir, cause):
    services = Services.at(data_dir, "auto")
    yield services
    services.stop()


def test_auto_serves_and_trains_on_the_cpu_and_says_why(client, services, cause, caplog):
    services.warm_up()
    assert client.get("/readyz").json() == {"status": "ready", "devices": ["cpu"]}
    assert send(client, {}).status_code == 200
    assert training_device("auto") == "cpu"
    assert cause in caplog.text
    assert "Using the CPU" in caplog.text


@pytest.mark.parametrize("device", ["cuda", "cuda:0"])
@pytest.mark.parametrize("choose", [gpus_for, training_device])
def test_asking_for_such_a_gpu_is_an_error_with_its_cause_and_a_way_out(cause, choose, device):
    with pytest.raises(InputError, match=f"cannot use cuda:0 .*{cause}.*--device cpu"):
        choose(device)


def test_a_sound_card_beside_it_is_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_first_operation", old_card)
    assert gpus_for("auto") == gpus_for("cuda") == ["cuda:1"]
    assert training_device("auto") == "cuda:1"


def test_the_first_operation_itself_runs():
    devices._first_operation("cpu")
    with pytest.raises((RuntimeError, AssertionError)):
        devices._first_operation("cuda:99")


# torch's own rule for what goes to Triton, put on the CPU, with a Triton that has no C compiler.
WITHOUT_A_COMPILER = """
import pytest, torch
from torch._native import registry
from torch._native.ops.bmm_outer_product.triton_impl import _is_outer_product
from voltfold.models.projection import Projection
from voltfold.service import accelerators as devices

def triton(*_):
    raise RuntimeError("Failed to find C compiler")

def train(constraints):
    u = torch.ones(4, 3, requires_grad=True)
    Projection(lambda u: u[:, :constraints] ** 2 - 4).restore(u).sum().backward()

registry.register_op_override("triton", "aten", "bmm", "CPU", _is_outer_product, triton)
registry._register_all_overrides()
for constraints in (1, 2):  # the first meets it forward, the second backward
    with pytest.raises(RuntimeError, match="C compiler"):
        train(constraints)
torch.cuda.device_count, devices._problem = lambda: 1, lambda gpu: None
assert devices.training_device("auto") == "cuda:0"
train(1), train(2)
"""


@pytest.mark.skipif(not hasattr(torch, "_native"), reason="this torch hands nothing to Triton")
def test_work_on_a_gpu_needs_no_c_compiler():
    ran = subprocess.run([sys.executable, "-c", WITHOUT_A_COMPILER], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
