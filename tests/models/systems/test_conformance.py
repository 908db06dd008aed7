"""Every built-in plugin passes the checks that outside ones are asked to."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from voltfold.models.systems.conformance import (
    CHECKS,
    Specimen,
    the_equations_agree_with_each_other,
)
from voltfold.models.systems.fput import Fput
from voltfold.models.systems.n_pendulum import Pendulum
from voltfold.models.systems.registry import load_plugin

TINY = {"runs": 4, "epochs": 1}
SPECIMENS = {
    "fput": ("fput", {"segments": 8}),
    "n-pendulum": ("n-pendulum", {"arms": 1}),
    "n-pendulum in angles": ("n-pendulum", {"arms": 1, "coordinates": "angles"}),
    "damped-pendulum": ("damped-pendulum", {}),
    "rlc": ("rlc", {"method": "hvae"}),
    "reaction-diffusion": ("reaction-diffusion", {}),
    "double-pendulum": ("double-pendulum", {}),
}


def made_up_videos(folder):
    """In the layout of IBM's files: the pixels of three markers, here of gently swinging arms."""
    time_s = np.arange(1600)[:, None] / 400
    for number in range(21):
        arms = [590, 450] * np.exp(0.5j * np.sin(time_s * [7, 9] + number))
        points = 1200 + 1200j + np.c_[np.zeros(len(arms)), arms.cumsum(axis=1)]
        rows = np.stack([points.real, points.imag], axis=2).reshape(-1, 6)
        np.savetxt(folder / f"{number}.csv", rows, delimiter=",", fmt="%.2f")
    return folder


@pytest.fixture(scope="module", params=SPECIMENS)
def specimen(request, tmp_path_factory):
    system, settings = SPECIMENS[request.param]
    folder = (
        made_up_videos(tmp_path_factory.mktemp("measured")) if system == "double-pendulum" else None
    )
    plugin = load_plugin(system)
    if plugin.kind == "hybrid":
        plugin = replace(plugin, budget=replace(plugin.budget, held_out_runs=4))
    with pytest.MonkeyPatch.context() as patch:
        for length in "run_s", "horizon_s":
            patch.setattr(Pendulum, length, 0.4)
        yield Specimen.trained(plugin, folder, **TINY | settings)


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(specimen, check):
    check(specimen)


def test_no_built_in_system_is_left_out():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert {name for name, _ in SPECIMENS.values()} == set(
        project["entry-points"]["voltfold.systems"]
    )


def test_a_wrong_jacobian_does_not_conform(monkeypatch):
    specimen, right = Specimen.trained("fput", segments=8, **TINY), Fput.jacobian
    monkeypatch.setattr(Fput, "jacobian", lambda *arguments: 2 * right(*arguments))
    with pytest.raises(AssertionError, match="wrong jacobian"):
        the_equations_agree_with_each_other(specimen)
