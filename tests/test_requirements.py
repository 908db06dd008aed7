"""What pyproject.toml lets pip install."""

import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def by_name(lines):
    return {each.name: each for each in map(Requirement, lines)}


def test_no_python_is_allowed_that_the_pinned_torch_lacks():
    named = {
        line.rpartition(" ")[2]
        for line in metadata.metadata("torch").get_all("Classifier")
        if line.startswith("Programming Language :: Python :: 3.")
    }
    allowed = set(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{k}" for k in range(30)))
    assert "3.11" in allowed
    assert allowed <= named


def test_the_cuda_extra_allows_no_bindings_that_cuda_core_refuses():
    pytest.importorskip("cuda.core", reason="the cuda extra is not installed")
    core = by_name(PROJECT["optional-dependencies"]["cuda"])["cuda-core"]
    [bindings] = [
        each.specifier
        for each in map(Requirement, metadata.requires("cuda-core"))
        if each.name == "cuda-bindings"
        and any(each.marker.evaluate({"extra": extra}) for extra in core.extras)
    ]
    assert "13.4.0" not in bindings
    assert metadata.version("cuda-bindings") in bindings
