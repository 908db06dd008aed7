"""No request does the warm-up's work."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from service.api.calls import send

HERE = Path(__file__).parent


def test_no_request_compiles_and_no_question_imports(data_dir):
    paths = [str(HERE.parents[1] / folder) for folder in ("", "support")]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    ran = subprocess.run(
        [sys.executable, HERE / "every_request.py", data_dir],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout) == {"compilations": 0, "imported": []}


def test_an_early_request_waits_for_the_warm_up(client, services, monkeypatch):
    asked, is_set = threading.Event(), services.warming_up.is_set
    monkeypatch.setattr(services.warming_up, "is_set", lambda: asked.set() or is_set())
    services.warming_up.set()
    with ThreadPoolExecutor(1) as thread:
        early = thread.submit(send, client, {})
        assert asked.wait(120)
        assert client.get("/healthz").status_code == 200
        assert (early.done(), services.workers.cpu.load) == (False, 0)
        services.warm_up()
        assert early.result().status_code == 200


def test_a_warm_up_that_takes_too_long_is_a_503(client, services, set_limits):
    set_limits(warm_up_wait_s=1)
    services.warming_up.set()
    reply = send(client, {})
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert "(VOLTFOLD_MAX_WARM_UP_WAIT_S); /readyz" in reply.json()["detail"]


def test_a_warm_up_that_fails_does_not_pass_for_one_that_goes_on(client, services, monkeypatch):
    monkeypatch.setattr(services.models, "names", lambda: 1 / 0)
    services.warm_up()
    reply = client.get("/readyz")
    assert (reply.status_code, "failed" in reply.json()["detail"]) == (503, True)
