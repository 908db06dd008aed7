"""A file that is damaged, or from a later release, takes its own item out of service: no more."""

import itertools
import json
import os
import re
import shutil

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from service.stored.kept_data import KEPT, LISTINGS, answers_of, ask, assert_as_recorded
from voltfold.grid_cases.stored import UnreadableError, digest
from voltfold.service.jobs.checkpoint_files import dump_checkpoint, load_checkpoint
from voltfold.service.jobs.child import run_attempt
from voltfold.service.registry.aliases import ModelState

_SECONDS = itertools.count(1)


def other_digit(content):
    """The kind of damage that leaves a document valid."""
    digits = [found.start() for found in re.finditer(rb"\d", content)]
    at = digits[-1] if digits else len(content) // 2
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def newer(content):
    return re.sub(rb'("format_version": ?)\d', rb"\g<1>9", content, count=1)


DAMAGE = {
    "empty": lambda _: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "a flipped bit": other_digit,
    "a list": lambda _: b"[]",
    "no fields": lambda _: b'{"format_version": 1}',
    "missing": lambda _: None,
}
# One file of each kind. The first that matches is taken.
FILES = [
    "grids/machines/grid.json",
    *(f"datasets/steps/{name}" for name in ("dataset.json", "grid.json", "runs.npz")),
    "datasets/steps/2/upload.json",
    "models/local/aliases.json",
    "models/local/versions/2/origin.json",
    "models/local/versions/2/grid.json",
    *(
        f"models/{model}/versions/1/{name}"
        for model in ("local", "fleet", "lattice")
        for name in ("manifest.json", "weights.safetensors")
    ),
    *(f"jobs/*Z/{name}" for name in ("job.json", "results/summary.json", "results/ranking.bin")),
    "jobs/*Z/results/shard-0.jsonl",
    "schedules/*.json",
]


def write(path, content):
    """With new times, which is all that tells a running server to read a model again."""
    path.unlink(missing_ok=True) if content is None else path.write_bytes(content)
    for changed in (path, path.parent)[content is None :]:
        os.utime(changed, (0, next(_SECONDS)))


def complaints(client, questions):
    """Each answer is either as recorded or a problem; gives the problems and the listings' own."""
    found = []
    for question in questions:
        status, answer = ask(client, question)
        if status != 200:
            assert (answer["status"], "cannot be read" in answer["detail"]) == (500, True), answer
            found.append(answer["detail"])
        elif not (isinstance(answer, dict) and answer.get("unreadable")):
            assert_as_recorded(answer, question)
    return found


def unreadable(client, kind):
    return client.get(f"/v1/{kind}").raise_for_status().json()["unreadable"]


def item_of(kept, data_dir, pattern):
    path = min(data_dir.glob(pattern))
    kind, name = path.relative_to(data_dir).parts[:2]
    return path, kind, [q for q in answers_of(kept) if q["item"] == f"{kind}/{name}"]


@pytest.mark.parametrize("pattern", FILES)
def test_damage_is_reported_and_never_gives_a_wrong_answer(kept, client, data_dir, pattern):
    path, kind, questions = item_of(kept, data_dir, pattern)
    sound = path.read_bytes()
    for how, damage in DAMAGE.items():
        if (how, kind) == ("missing", "schedules") or (how, path.stem) == ("no fields", "origin"):
            continue  # that is a deleted schedule, and a version that no job made
        write(path, damage(sound))
        problems = complaints(client, questions)
        assert problems if "results" in pattern else len(unreadable(client, kind)) == 1, how
    write(path, sound)
    assert (complaints(client, questions), unreadable(client, kind)) == ([], {})


def test_the_server_gets_ready_and_serves_the_rest(kept, client, services, data_dir):
    spared = ("grids/triangle", "datasets/on-built-in", "models/recorded", "models/circuit")
    for pattern in (*FILES, "models/dense/versions/1/weights.safetensors"):
        path = min(data_dir.glob(pattern))
        path.unlink(), path.mkdir()
    (data_dir / "grids/notes.txt").write_text("Not a grid.")
    services.warm_up()
    services.reconciler.sweep()
    assert [client.get(path).status_code for path in ("/readyz", "/metrics")] == [200, 200]
    assert all(unreadable(client, kind) for kind in LISTINGS)
    assert complaints(client, [q for q in answers_of(kept) if q["item"] in spared]) == []
    assert [job.status for job in services.jobs.unfinished()] == ["queued", "queued"]


@pytest.mark.parametrize("model", ["recorded", "dense", "fleet", "lattice", "circuit"])
def test_bad_weights_are_refused_even_with_the_right_checksum(kept, client, data_dir, model):
    path, _, questions = item_of(kept, data_dir, f"models/{model}/versions/1/weights.safetensors")
    sound, card = safetensors.torch.load(path.read_bytes()), path.with_name("manifest.json")
    manifest = json.loads(card.read_bytes())
    del manifest["sha256"]
    name = max(sound, key=lambda name: sound[name].numel())
    rollouts = [question for question in questions if question["path"].endswith("rollouts")]
    for tensors in (
        sound | {name: sound[name] * torch.nan},
        sound | {name: sound[name][1:].clone()},
        {other: tensor for other, tensor in sound.items() if other != name},
    ):
        write(path, safetensors.torch.save(tensors))
        write(card, json.dumps(manifest | {"weights_digest": digest(path.read_bytes())}).encode())
        assert len(complaints(client, rollouts)) == 1


@pytest.mark.parametrize("pattern", [name for name in FILES if name.endswith(".json")])
def test_a_newer_file_is_refused_and_left_as_it_is(kept, client, data_dir, pattern):
    path, kind, questions = item_of(kept, data_dir, pattern)
    write(path, later := newer(path.read_bytes()))
    said = [*complaints(client, questions), *unreadable(client, kind).values()]
    assert said
    if pattern == "models/local/versions/2/grid.json" or "results" in pattern:
        return  # the manifest, and the job's record, say whose these are
    assert all("upgrade Voltfold" in text for text in said)
    item = f"/v1/{questions[0]['item'].removesuffix('.json')}"
    client.put(f"{item}/aliases/production", json={"version": 1})
    for tail in ("/cancel", "/pause", "/rollback"):
        client.post(item + tail)
    for tail in ("/aliases/production", "/aliases/staging", "/versions/1", "/versions/2", ""):
        client.delete(item + tail)
    assert path.read_bytes() == later


def test_nothing_is_deleted_that_a_newer_schedule_may_need(kept, client, data_dir):
    path = min(data_dir.glob("schedules/*.json"))
    write(path, newer(path.read_bytes()))
    assert client.delete("/v1/grids/machines").status_code == 409


@pytest.mark.parametrize("pattern", [FILES[0], FILES[1], "jobs/*Z/job.json", FILES[-1]])
def test_a_damaged_item_can_be_deleted(kept, client, data_dir, pattern):
    path, kind, questions = item_of(kept, data_dir, pattern)
    write(path, b"")
    assert client.delete(questions[0]["path"]).status_code == 204
    assert unreadable(client, kind) == {}


def test_damaged_aliases_leave_the_numbers_working_and_can_be_set_afresh(kept, client, data_dir):
    write(data_dir / "models/local/aliases.json", None)
    [by_number] = [q for q in answers_of(kept) if (q["body"] or {}).get("model") == "local@1"]
    assert complaints(client, [by_number]) == []
    reply = client.put("/v1/models/local/aliases/production", json={"version": 2})
    assert reply.json()["aliases"] == {"production": 2}


def test_the_alias_of_a_lost_version_does_not_pass_to_the_next(kept, client, data_dir):
    shutil.rmtree(data_dir / "models/recorded/versions/1")
    archive = (KEPT / kept / "exported.zip").read_bytes()
    assert (
        client.post("/v1/models/recorded/versions", files={"file": archive}).json()["version"] == 2
    )


@pytest.mark.parametrize("damage", [other_digit, newer])
def test_a_study_makes_a_damaged_shard_again_and_keeps_a_newer(kept, services, data_dir, damage):
    [job] = [job for job in services.jobs.unfinished() if job.request["kind"] == "study"]
    shards = services.jobs.folder(job.id) / "checkpoints/shards"
    path = shards / ("plan.json" if damage is newer else "shard-0.jsonl")
    write(path, content := damage(path.read_bytes()))
    services.jobs.save(job, status="running", attempt=2)
    run_attempt(data_dir, job.id, 2, "cpu")
    job = services.jobs.get(job.id)
    if damage is newer:
        assert ("upgrade Voltfold" in job.error, path.read_bytes()) == (True, content)
    else:
        assert job.status == "succeeded"
        assert content != (shards.parent.parent / "results/shard-0.jsonl").read_bytes()


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.integers(0, 7))
def test_no_flipped_bit_changes_what_a_document_or_a_checkpoint_says(at, bit):
    state = ModelState(aliases={"production": 12}, earlier_production=(3, 7))
    tensors = {"weight": torch.arange(6.0).reshape(2, 3), "epoch": torch.tensor(4)}
    for content, read, meaning in (
        (state.dump(), ModelState.read, state),
        (
            dump_checkpoint(tensors),
            lambda c: dump_checkpoint(load_checkpoint(c)),
            dump_checkpoint(tensors),
        ),
    ):
        flipped = bytearray(content)
        flipped[at % len(content)] ^= 1 << bit
        assert read(content) == meaning
        with pytest.raises(UnreadableError):
            read(bytes(flipped))
