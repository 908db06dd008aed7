"""Plugins from other packages: the documented one, and broken ones."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from voltfold.models.systems.conformance import CHECKS, Specimen
from voltfold.models.systems.registry import system_names

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "voltfold-rigid-body"
COPY = (
    "from dataclasses import replace\nfrom voltfold.models.systems.fput import plugin as fput\n"
    "plugin = replace(fput, {})"
)


def offer(site, name, code):
    module = f"offer_{site.parent.name}"
    (site / f"{module}.py").write_text(code)
    metadata = site / "stranger-2.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: stranger\nVersion: 2.0\n")
    (metadata / "entry_points.txt").write_text(f"[voltfold.systems]\n{name} = {module}:plugin\n")
    importlib.invalidate_caches()
    return module


def test_the_docs_show_the_whole_example():
    page = (ROOT / "docs" / "plugins" / "constrained.md").read_text()
    assert (EXAMPLE / "pyproject.toml").read_text() in page
    assert (EXAMPLE / "rigid_body.py").read_text() in page


def test_the_example_installs_trains_and_is_served(site, tmp_path, client, run_job):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")  # a build leaves files behind
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-cache-dir", *offline
    subprocess.run([*pip, "--target", site, source], check=True)
    importlib.invalidate_caches()
    assert client.get("/v1/systems/rigid-body").json()["package"] == "voltfold-rigid-body 1.0"

    result = run_job(kind="train", model="top", system="rigid-body", runs=30, epochs=10)
    assert result["promoted"], result["reason"]
    body = {"model": "top", "scenarios": [{"state": [0.28, 0, 0.96]}]}
    (rollout,) = client.post("/v1/systems/rigid-body/rollouts", json=body).json()["rollouts"]
    momentum = np.array(rollout["states"])
    assert np.linalg.norm(momentum, axis=1) == pytest.approx(1, abs=1e-12)
    # The energy is no constraint, so only a model that has learned the motion keeps it.
    energy = (momentum**2 / [2, 1, 0.7]).sum(axis=1)
    assert energy == pytest.approx(energy[0], rel=0.05)
    assert momentum[:, 0].min() < -0.2

    specimen = Specimen.trained("rigid-body", runs=4, epochs=2)
    for check in CHECKS:
        check(specimen)


@pytest.mark.parametrize(
    ("name", "code", "why"),
    [
        ("bad", "import no_such_module", "ModuleNotFoundError"),
        ("bad", "raise SystemExit(3)", "SystemExit"),
        ("bad", "plugin = 7", "neither a ConstrainedPlugin nor a HybridPlugin"),
        ("bad", COPY.format("name='bad', api_version=2"), "version 2 of the plugin interface"),
        ("bad", COPY.format("name='other'"), "calls itself 'other'"),
        ("rlc", COPY.format("name='rlc'"), "more than one package"),
    ],
)
def test_a_broken_plugin_is_named_and_the_others_are_served(site, client, name, code, why):
    offer(site, name, code)
    listing = client.get("/v1/systems").json()
    assert list(listing["broken"]) == [name]
    assert "fput" in [system["name"] for system in listing["systems"]]
    refusal = client.post("/v1/jobs", json={"kind": "train", "model": "m", "system": name})
    assert refusal.status_code == 422
    for text in listing["broken"][name], refusal.json()["detail"]:
        assert f"plugin {name!r}" in text
        assert "stranger 2.0" in text
        assert why in text


def test_a_plugin_is_imported_only_when_it_is_asked_for(site, client):
    module = offer(site, "twin", COPY.format("name='twin'"))
    assert "twin" in system_names()
    assert client.get("/v1/systems/fput").status_code == 200
    assert module not in sys.modules
    assert client.get("/v1/systems/twin").status_code == 200
    assert module in sys.modules
