"""The app on an empty data directory, as a user of the same machine sees it."""

import os
import warnings

import pytest

from voltfold.service.api.app import create_app
from voltfold.service.limits import PREFIX, limits
from voltfold.service.services import Services

with warnings.catch_warnings():
    # Starlette would rather have httpx2, but works as well with the httpx that the tests use.
    warnings.filterwarnings("ignore", "Using `httpx`")
    from fastapi.testclient import TestClient


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch):
    for name in [name for name in os.environ if name.startswith("VOLTFOLD_")]:
        monkeypatch.delenv(name)
    limits.cache_clear()
    yield
    limits.cache_clear()


@pytest.fixture
def set_limits(monkeypatch):
    """Through their variables, such as `set_limits(events=3)`."""

    def set_limits(**values):
        for name, value in values.items():
            monkeypatch.setenv(PREFIX + name.upper(), str(value))
        limits.cache_clear()

    return set_limits


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def services(data_dir):
    """Not started: nothing warms up and no job runs until a test calls `start`."""
    services = Services.at(data_dir, "cpu")
    yield services
    services.stop()


@pytest.fixture
def app(services):
    return create_app(services)


@pytest.fixture
def client(app):
    """`with client:` also starts the services. The default host name would be refused."""
    return TestClient(app, base_url="http://127.0.0.1:8000")
