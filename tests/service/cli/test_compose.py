"""The compose file against the commands that it runs. No Docker engine is needed."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from voltfold.service.api.access import Access
from voltfold.service.cli import main

ROOT = Path(__file__).parents[3]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@pytest.mark.parametrize("name", ["api", "worker", "gpu-worker"])
def test_each_container_runs_a_real_command_on_the_shared_volume(name):
    service = SERVICES[name]
    command, *options = service["command"]
    understood = main.commands[command].make_context(command, options).params
    assert understood["device"] == ("cuda:0" if "gpu" in service.get("profiles", []) else "auto")
    assert service["volumes"] == ["data:/data"]
    assert ("VOLTFOLD_ADMIN_KEY" in service["environment"]) == (name == "api")


def test_only_the_api_is_published_and_by_default_on_loopback():
    published = {name: s["ports"] for name, s in SERVICES.items() if "ports" in s}
    assert published == {"api": ["${VOLTFOLD_PUBLISH:-127.0.0.1:8000}:8000"]}


def test_generated_secrets_are_usable_private_and_never_overwritten(tmp_path):
    script = shutil.copytree(ROOT / "docker", tmp_path / "docker") / "make-env.sh"
    subprocess.run(["sh", script], check=True, capture_output=True)
    written = (tmp_path / ".env").read_text()
    secrets = dict(line.split("=") for line in written.splitlines())
    assert len(Access.from_environment(secrets).keys) == 2
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    assert subprocess.run(["sh", script], capture_output=True).returncode == 1
    assert (tmp_path / ".env").read_text() == written
