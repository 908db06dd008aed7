"""No name, id or archive reaches outside the data directory, or makes one that cannot be moved."""

import io
import re
import stat
import zipfile
from urllib.parse import quote

import pytest
from click.testing import CliRunner

from service.stored.kept_data import KEPT
from voltfold.service.cli import main

SECRET = "beside the data directory"


@pytest.fixture
def outside(kept, data_dir):
    """Checks that no file has changed, be it next to the data directory or in it."""
    (data_dir.parent / "outside").mkdir()
    for name in ("grid.json", "job.json", "log.txt", "dataset.json"):
        (data_dir.parent / "outside" / name).write_text(SECRET)
    (data_dir.parent / "outside.json").write_text(SECRET)

    def files():
        return {
            path: path.is_file() and path.read_bytes()
            for path in data_dir.parent.rglob("*")
            if path.name != ".lock"
        }

    before = files()
    yield data_dir.parent / "outside"
    assert files() == before


def bad_names(outside):
    escapes = "..", ".", "../../outside", str(outside), "..\\..\\outside", "..%2f..%2foutside"
    return *escapes, "C:outside", "a\0b", "a\n", "x" * 300, ".lock", "CON", "nul.txt", "local."


def assert_refused(reply):
    assert reply.status_code in (404, 405, 409, 422), (reply.url, reply.text)
    assert reply.headers["content-type"] == "application/problem+json"
    assert SECRET not in reply.text


def test_every_route_refuses_them_in_its_path(app, client, outside, kept):
    archive = {"file": (KEPT / kept / "exported.zip").read_bytes()}
    bodies = {
        "aliases/{alias}": {"json": {"version": 1}},
        "variants": {"json": {"name": "variant", "dynamics": {}}},
        "versions": {"files": archive},
        "runs": {"files": archive},
    }
    sound = {"{name}": "local", "{alias}": "staging"}
    for template, methods in app.openapi()["paths"].items():
        body = next((body for end, body in bodies.items() if template.endswith(end)), {})
        for slot in re.findall(r"{\w+}", template):
            for name in bad_names(outside):
                # Dots too, or the client would resolve them itself.
                path = template.replace(slot, quote(name, safe="").replace(".", "%2e"))
                path = re.sub(r"{\w+}", lambda other: sound.get(other[0], "1"), path)
                for method in methods:
                    assert_refused(client.request(method, path, **body))


def test_every_route_refuses_them_in_its_body(client, outside):
    train = {"kind": "train", "model": "new", "grid": "triangle"}
    for name in bad_names(outside):
        jobs = (
            *(train | {field: name} for field in ("model", "grid", "dataset")),
            {"kind": "train", "model": name, "system": "fput"},
            {"kind": "train", "model": "new", "system": name},
            *({"kind": kind, "model": name} for kind in ("study", "augment")),
        )
        for path, body in (
            *(("jobs", job) for job in jobs),
            ("schedules", {"cron": "0 2 * * *", "job": jobs[0]}),
            ("schedules", {"cron": "0 2 * * *", "job": train, "timezone": name}),
            ("rollouts", {"model": name, "scenarios": [{}]}),
            ("rollouts", {"model": f"local@{name}", "scenarios": [{}]}),
            ("simulations", {"grid": name, "scenarios": [{}]}),
            ("systems/fput/rollouts", {"model": name, "scenarios": [{"state": [0] * 8}]}),
            ("grids/triangle/variants", {"name": name, "dynamics": {}}),
        ):
            assert_refused(client.post(f"/v1/{path}", json=body))
        assert_refused(client.get("/v1/systems/fput/example", params={"model": name}))
        for path, form, field in (
            ("grids", {"name": name}, "name"),
            ("datasets", {"name": name, "grid": "triangle"}, "name"),
            ("datasets", {"name": "new", "grid": name}, "grid"),
        ):
            reply = client.post(f"/v1/{path}", data=form, files={"file": b"x"})
            assert_refused(reply)
            assert reply.json()["field"] == field


def test_every_command_refuses_them(data_dir, outside, kept):
    file = str(KEPT / kept / "exported.zip")
    for name in bad_names(outside):
        for words in (
            *(["models", verb, name] for verb in ("promote", "rollback", "delete")),
            ["models", "promote", "local@1", "--alias", name],
            ["models", "import", name, file],
            ["models", "export", name, str(outside / "model.zip")],
            ["import", file, "--name", name],
            ["dataset", "add", file, "--name", name, "--grid", "triangle"],
            ["dataset", "add", file, "--name", "new", "--grid", name],
            ["train", "--grid", name],
            ["train", "--grid", "triangle", "--model", name],
            ["train", "--grid", "triangle", "--dataset", name],
            ["train-fleet", "--grid", "inverters", "--model", name],
            ["augment", "--model", name],
            ["rollout", "--model", name],
        ):
            result = CliRunner().invoke(main, [*words, "--data-dir", str(data_dir)])
            assert re.search("is not a name|there is no", result.output), (words, result)


def test_a_name_that_differs_only_in_case_is_refused(client, outside, kept):
    archive = {"file": (KEPT / kept / "exported.zip").read_bytes()}
    for reply in (
        client.post("/v1/grids/triangle/variants", json={"name": "IEEE14", "dynamics": {}}),
        client.post("/v1/datasets", data={"name": "Steps", "grid": "triangle"}, files=archive),
        client.post("/v1/jobs", json={"kind": "train", "model": "Local", "grid": "triangle"}),
        client.post("/v1/models/Local/versions", files=archive),
    ):
        assert (reply.status_code, "only in case" in reply.text) == (409, True)


@pytest.mark.parametrize("prefix", ["../../../", "{outside}/", "..\\..\\", "C:\\", "a/" * 3000])
def test_the_entries_of_an_archive_are_only_labels(kept, client, data_dir, prefix):
    outside, buffer = data_dir.parent / "outside", io.BytesIO()
    with (
        zipfile.ZipFile(KEPT / kept / "exported.zip") as sound,
        zipfile.ZipFile(buffer, "w") as odd,
    ):
        link = zipfile.ZipInfo("a")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        odd.writestr(link, str(data_dir.parent))
        for name in sound.namelist():
            odd.writestr(prefix.format(outside=outside) + name, sound.read(name))
        odd.writestr(prefix.format(outside=outside) + "run.csv", "time_s\n0\n")
    files = {"file": ("../../outside", buffer.getvalue())}
    assert client.post("/v1/models/copy/versions", files=files).status_code == 201
    assert_refused(client.post("/v1/datasets", data={"name": "a", "grid": "ieee14"}, files=files))
    assert list(data_dir.parent.iterdir()) == [data_dir]
    assert not [path for path in data_dir.rglob("*") if path.is_symlink()]
