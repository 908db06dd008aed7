"""Jobs that run in the test's own process, and plugins that are installed for one test."""

import pytest

from voltfold.models.systems.registry import forget_plugins
from voltfold.service.jobs.child import run_attempt


@pytest.fixture
def run_job(client, services, data_dir):
    """Submits over HTTP, does what a runner would, and gives the result."""

    def run(**request):
        reply = client.post("/v1/jobs", json=request)
        assert reply.status_code == 202, reply.text
        job = services.jobs.save(services.jobs.get(reply.json()["id"]), status="running", attempt=1)
        run_attempt(data_dir, job.id, 1, "cpu")
        ended = client.get(f"/v1/jobs/{job.id}").json()
        assert ended["status"] == "succeeded", ended["error"]
        return ended["result"]

    return run


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An empty folder on the import path. Fill it before the first look at the plugins."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    forget_plugins()
    yield folder
    forget_plugins()
