"""Export and import. Whatever is in an archive, the answer is a working model or a refusal."""

import io
import json
import zipfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stated_machines import stated_card, stated_model, three_machines
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.stored import digest
from voltfold.models.grid.surrogate.card import TrainingSettings
from voltfold.models.grid.training.train import train
from voltfold.models.model_file import GRID, MANIFEST, WEIGHTS, model_files
from voltfold.models.progress import Progress
from voltfold.service.registry import archives
from voltfold.service.registry.store import PRETRAINED, ModelStore
from voltfold.service.stores import Stores

FILES = {name: (PRETRAINED / "ieee14" / name).read_bytes() for name in (MANIFEST, WEIGHTS, GRID)}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def edited(grid=None, weights=None, card=None):
    """An archive with changed entries, whose checksums are right all the same."""

    def changed(document, changes):
        return document | {key: change(document[key]) for key, change in (changes or {}).items()}

    files = {
        GRID: json.dumps(changed(json.loads(FILES[GRID]), grid)).encode(),
        WEIGHTS: safetensors.torch.save(changed(safetensors.torch.load(FILES[WEIGHTS]), weights)),
    }
    sums = {"grid_digest": digest(files[GRID]), "weights_digest": digest(files[WEIGHTS])}
    manifest = changed(json.loads(FILES[MANIFEST]), card) | sums
    del manifest["sha256"]
    return zipped(files | {MANIFEST: json.dumps(manifest)})


def upload(client, content):
    return client.post("/v1/models/mine/versions", files={"file": content})


@pytest.mark.parametrize("name", ModelStore(PRETRAINED / "nothing").names())
def test_an_exported_model_gives_the_same_rollouts_after_its_import(client, name):
    export = client.get(f"/v1/models/{name}/versions/1/archive")
    assert export.headers["Content-Disposition"] == f'attachment; filename="{name}-1.zip"'
    assert upload(client, export.content).json() == {"model": "mine@1", "version": 1, "notes": []}
    model = client.get("/v1/models/mine").json()
    assert (model["aliases"], model["origins"]["1"]["imported"]) == ({}, True)
    trip = {"events": [{"type": "trip_branch", "at_s": 0.1, "branch": "3"}]}
    question = {"t_end_s": 1, "dt_s": 0.5, "scenarios": [trip]}
    ours, theirs = (
        client.post("/v1/rollouts", json=question | {"model": reference}).json()["rollouts"]
        for reference in ("mine@1", name)
    )
    assert ours == theirs
    assert client.get("/v1/models/mine/versions/1/archive").content == export.content


def test_a_dense_model_is_imported_too(client, services):
    tiny = TrainingSettings(architecture="dense", width=8, epochs=1, runs=10, horizon_s=1)
    services.models.add("dense", *train(services.grids.get("ieee14"), tiny, Progress()))
    archive = client.get("/v1/models/dense/versions/1/archive").content
    assert upload(client, archive).status_code == 201


def test_the_models_grid_comes_along_and_replaces_none(client, services):
    renamed = edited(grid={"name": lambda _: "theirs"}, card={"grid": lambda _: "theirs"})
    assert upload(client, renamed).json()["notes"] == ["Its grid was added as 'theirs'."]
    assert services.grids.get("theirs").size == 14
    [note] = upload(client, edited(grid={"frequency_hz": lambda hz: hz + 10})).json()["notes"]
    assert "not the one called 'ieee14' here" in note


def test_no_path_in_an_archive_is_used(client, data_dir):
    files = {f"../../away/{name}": content for name, content in FILES.items()} | {"../extra": b"x"}
    assert upload(client, zipped(files)).status_code == 201
    assert not [path for path in data_dir.parent.rglob("*") if path.name in ("away", "extra")]


def shorter(vector):
    return {part: values[:-1] for part, values in vector.items()}


BAD = {
    "not a zip": (lambda: b"weights", "not a whole, plain zip"),
    "cut short": (lambda: zipped(FILES)[:-30], "not a whole, plain zip"),
    "a file missing": (lambda: zipped({MANIFEST: FILES[MANIFEST]}), "holds 0"),
    "two models": (lambda: zipped(FILES | {f"b/{MANIFEST}": b""}), "holds 2"),
    "bzip2": (lambda: zipped(FILES, zipfile.ZIP_BZIP2), "stored or deflated"),
    "changed weights": (lambda: zipped(FILES | {WEIGHTS: FILES[WEIGHTS] + b" "}), "checksums"),
    "a later format": (lambda: edited(card={"format_version": lambda _: 99}), "upgrade Voltfold"),
    "a path as a name": (
        lambda: edited(grid={"name": lambda _: "../x"}, card={"grid": lambda _: "../x"}),
        "misnamed",
    ),
    "too few loads": (lambda: edited(grid={"load_power_pu": shorter}), "one value for each bus"),
    "a row past the end": (
        lambda: edited(grid={"bus_rows": lambda rows: rows | {"x": 10**6}}),
        "bus_rows",
    ),
    "a source twice": (lambda: edited(grid={"sources": lambda s: [s[0], *s[:-1]]}), "of its own"),
    "a source too few": (lambda: edited(grid={"sources": lambda s: s[1:]}), "not a sound model"),
    "an assumption hidden": (
        lambda: edited(grid={"sources": lambda s: [each | {"assumed": True} for each in s]}),
        "are assumed",
    ),
    "no power flow": (
        lambda: edited(grid={"load_power_pu": lambda v: v | {"re": [2 * p for p in v["re"]]}}),
        "does not stay at its operating point",
    ),
    "NaN": (lambda: edited(weights={"expert": lambda t: t * torch.nan}), "not finite"),
    "too few ranges": (lambda: edited(weights={"signal_limits": lambda t: t[1:]}), "ranges"),
    "another architecture": (
        lambda: edited(card={"settings": lambda s: s | {"architecture": "dense"}}),
        "not a sound model",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_an_unsound_archive_is_refused_and_nothing_is_stored(client, data_dir, case):
    make, words = BAD[case]
    problem = upload(client, make()).json()
    assert (problem["status"], problem["field"]) == (422, "file")
    assert words in problem["detail"]
    assert not list(data_dir.rglob("*"))


MACHINES = stated_model(three_machines(), spread=0.01)
# Group 0 is the classical machine at the first source, and group 1 the one with all controls.
SOURCES, INERTIA = "units/0/sources", "units/0/generator/classical/inertia_s"
DROOP = "units/1/governor/generic_governor/droop_pu"


def of_machines(change, **validation):
    weights, card = change(dict(MACHINES.weights)), stated_card(MACHINES.grid)
    card = card.model_copy(update={"validation": card.validation.model_copy(update=validation)})
    return zipped(model_files(replace(MACHINES, weights=weights), card))


def changing(name, change):
    return lambda weights: weights | {name: change(weights[name])}


def renaming(old, new):
    return lambda weights: {name.replace(old, new): t for name, t in weights.items()}


def without(part):
    return lambda weights: {name: t for name, t in weights.items() if part not in name}


def copying(old, new):
    return lambda weights: weights | renaming(old, new)(weights)


def with_fits(count):
    return lambda weights: {
        name: t if name.endswith("sources") else t[:1].repeat(count, 0)
        for name, t in weights.items()
    }


MISFIT = "do not fit its sources"
BAD_UNITS = {
    "no weights": (without("units"), MISFIT),
    "a group missing": (without("units/1"), MISFIT),
    "no sources": (without(SOURCES), MISFIT),
    "a parameter missing": (without(INERTIA), MISFIT),
    "no generator": (without("1/generator"), MISFIT),
    "a stabiliser with no exciter": (without("1/exciter"), "so it needs one"),
    "a source past the end": (changing(SOURCES, lambda t: t + 3), MISFIT),
    "a source before the start": (changing(SOURCES, lambda t: t - 3), MISFIT),
    "a source in two groups": (copying("units/0", "units/9"), MISFIT),
    "a source as a fraction": (changing(SOURCES, lambda t: t + 0.5), MISFIT),
    "more sources than values": (changing(SOURCES, lambda t: t.repeat(2)), MISFIT),
    "more values than sources": (changing(INERTIA, lambda t: t.repeat(2, 1)), MISFIT),
    "a fit missing": (changing(DROOP, lambda t: t[1:]), MISFIT),
    "no fits": (with_fits(0), MISFIT),
    "too many fits": (with_fits(100), "more than 64 fits"),
    "no axis of units": (changing(DROOP, lambda t: t[:, 0]), MISFIT),
    "a list for a number": (changing(DROOP, lambda t: t[..., None]), "droop_pu"),
    "a vast layer": (changing(DROOP, lambda t: t[..., None].repeat(10**4, 2)), "in a layer"),
    "half precision": (changing(DROOP, lambda t: t.astype(np.float16)), MISFIT),
    "infinity": (changing(DROOP, lambda t: t * np.inf), "not finite"),
    "out of range": (changing(INERTIA, np.negative), "ClassicalMachine.inertia_s"),
    "a fit that divides by 0": (changing(DROOP, lambda t: t * np.eye(3, 1)), "its ensemble"),
    "an unknown model": (renaming("classical", "gentpj"), MISFIT),
    "an unknown parameter": (copying("inertia_s", "mass_kg"), "mass_kg"),
    "an unknown role": (renaming("/governor/", "/turbine/"), "turbine"),
    "a control as a correction": (renaming("/governor/", "/correction/"), MISFIT),
    "a machine as a correction": (copying("0/generator", "0/correction"), MISFIT),
    "a stray name": (copying(INERTIA, "stray"), MISFIT),
}


def test_a_model_of_machines_is_imported_with_its_ensemble(client, services):
    assert upload(client, of_machines(dict)).status_code == 201
    imported = services.models.load(services.models.resolve("mine@1"))
    assert imported.ensemble.tolist() == MACHINES.ensemble.tolist()
    problem = upload(client, of_machines(dict, calibration=None)).json()
    assert (problem["status"], "no calibration" in problem["detail"]) == (422, True)


@pytest.mark.parametrize("case", BAD_UNITS)
def test_malformed_units_are_refused_and_nothing_is_stored(client, data_dir, case):
    change, words = BAD_UNITS[case]
    problem = upload(client, of_machines(change)).json()
    assert (problem.get("status"), problem.get("field")) == (422, "file")
    assert words in problem["detail"]
    assert not list(data_dir.rglob("*"))


def test_an_archive_that_unpacks_to_too_much_is_refused(client):
    bomb = zipped(FILES | {MANIFEST: bytes(archives.MAX_BYTES[MANIFEST] + 1)})
    assert (len(bomb) < 10**5, upload(client, bomb).status_code) == (True, 413)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(0, len(zipped(FILES)) - 1), st.integers(1, 255), st.booleans())
def test_a_changed_byte_gives_the_same_model_or_a_refusal(tmp_path_factory, at, mask, near_end):
    content, stores = bytearray(zipped(FILES)), Stores.at(tmp_path_factory.mktemp("data"))
    content[-1 - at % 200 if near_end else at] ^= mask  # the directory is at the end
    with suppress(InputError):
        version, _ = archives.import_model(stores.models, stores.grids, "mine", bytes(content))
        stored = stores.models.read(version, lambda f: {n: (f / n).read_bytes() for n in FILES})
        assert stored == FILES
