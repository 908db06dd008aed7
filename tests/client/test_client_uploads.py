"""Uploads past the size of a form's text field."""

from service.api.test_limits import TRIANGLE
from voltfold.client import client as client_module


def test_dynamics_of_over_a_megabyte_arrive(client, tmp_path, monkeypatch):
    to_json = client_module.to_json  # padded, as a grid with so many machines is slow to import
    monkeypatch.setattr(client_module, "to_json", lambda given: to_json(given) + b" " * 2**21)
    (path := tmp_path / "triangle.m").write_text(TRIANGLE)
    grid = client.add_grid("long", path, frequency_hz=50, dynamics={"all": {"type": "classical"}})
    client.delete_grid("long")
    assert {source["device"]["type"] for source in grid.sources} == {"classical"}
