"""Schemathesis against a server on loopback: no 5xx, and no reply that breaks the document.

The server is never started in full, so jobs are checked and queued but do not run. For a longer
run with a fresh seed, set OPENAPI_EXAMPLES to the number of requests for each operation.
"""

import json
import os
import random
import shutil
import socket
import threading
import zlib
from itertools import cycle, islice

import pytest
import requests
import schemathesis
import uvicorn
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from grid_cases.importers.samples import branch, bus, case, gen
from grid_cases.recordings.samples import many_runs, ring, step
from service.api.calls import MODEL, NUDGE, one
from service.stored.kept_data import KEPT
from voltfold.service.api.app import ROUTES

EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", 0))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
OPERATIONS = [
    f"{method} {route.path}"
    for router in (routes.router for routes in ROUTES)
    for route in router.routes
    if route.include_in_schema
    for method in route.methods
]
STORED = KEPT / "0.1.0"
SYSTEM_MODELS = {"fput": "lattice@1", "rlc": "circuit@1"}
FILES = {
    "grids": case(
        buses=[bus(1, 3), bus(2, 2), bus(3, pd=80, qd=20)],
        gens=[gen(1, pmax=100), gen(2, pg=30, pmax=50)],
        branches=[branch(1, 2), branch(2, 3), branch(1, 3)],
    ).encode(),
    "datasets": many_runs([[step(2)]]),
    "comparisons": many_runs([[step(2)]]),
    "models": (STORED / "exported.zip").read_bytes(),
}


def stored(kind):
    return sorted(path.stem for path in (STORED / "data" / kind).iterdir())


STUDIES = [
    path.parent.name
    for path in sorted(STORED.glob("data/jobs/*/job.json"))
    if json.loads(path.read_text())["request"]["kind"] == "study"
]
NAMES = {
    "model": ["ieee14-droop", "ieee14-fleet", "ieee14-fleet", "local@2", "dense@1", "circuit"],
    "grid": ["ieee14-droop", "ieee14", *stored("grids")],
    "dataset": stored("datasets"),
    "system": list(SYSTEM_MODELS),
    "bus": ["1", "2", "3", "4"],
    "branch": ["1", "2", "3"],
    "cron": ["0 2 * * *"],
    "timezone": ["Europe/Berlin"],
    "job_id": stored("jobs"),
    "schedule_id": stored("schedules"),
    "alias": ["production", "staging"],
    "version": [1, 2],
    "number": [0, 1],
}


def sound_bodies(client):
    """By path, a request that works. Random ones seldom do, as their fields must fit together."""
    seen = one(client, NUDGE, grid=MODEL, dt_s=0.02)["voltages"]
    window = {"time_s": [k / 50 for k in range(101)], "voltages": seen}
    examples = [
        client.get(f"/v1/systems/{system}/example", params={"model": model}).json()
        for system, model in SYSTEM_MODELS.items()
    ]
    asked = {"model": "circuit@1", "t_end_s": 5, "dt_s": 0.05}
    replay = client.post("/v1/systems/rlc/rollouts", json=examples[1] | asked).json()
    history = {"time_s": replay["time_s"], "states": replay["rollouts"][0]["states"]}
    jobs = [
        {"kind": "train", "model": "mine", "grid": MODEL},
        {"kind": "train", "model": "lattice", "system": "fput"},
        {"kind": "augment", "model": "ieee14-fleet"},
        {"kind": "study", "model": MODEL},
    ]
    return {
        "/v1/rollouts": [{"model": MODEL, "scenarios": [NUDGE]}],
        "/v1/simulations": [{"grid": MODEL, "scenarios": [NUDGE]}],
        "/v1/verdicts": [{"model": MODEL, "t_end_s": 1, "scenarios": [NUDGE]}],
        "/v1/estimates": [{"model": "ieee14-fleet"} | window],
        "/v1/systems/{name}/rollouts": [example | {"t_end_s": 0.2} for example in examples],
        "/v1/systems/{name}/estimates": [{"model": "circuit@1"} | history],
        "/v1/jobs": jobs,
        "/v1/schedules": [{"cron": "0 2 * * *", "job": job} for job in jobs],
    }


def blend(sound, random_body, rng):
    """The sound request, with about half of its places taken from the random one."""
    if isinstance(sound, dict) and isinstance(random_body, dict):
        taken = [key for key in random_body if key != "kind" and rng.random() < 0.5]
        return sound | {key: blend(sound.get(key), random_body[key], rng) for key in taken}
    if isinstance(sound, list) and isinstance(random_body, list) and random_body:
        pairs = zip(sound, cycle(random_body))
        return [
            blend(old, new, rng) if rng.random() < 2 / len(sound) else old for old, new in pairs
        ]
    return random_body


def with_real_names(value, names, rng):
    """Most names become ones that exist, or hardly a request would get past a 404."""
    if isinstance(value, list):
        return [with_real_names(each, names, rng) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() in ({"re", "im"}, {"vm_pu", "va_degree"}):
        value = {key: for_each_bus(each) for key, each in value.items()}
    return {
        key: rng.choice(names[key])
        if key in names and rng.random() < 0.9
        else with_real_names(each, names, rng)
        for key, each in value.items()
    }


def for_each_bus(values):
    if not isinstance(values, list) or len(values) > 14:
        return values
    return [for_each_bus(each) for each in islice(cycle(values or [1]), 14)]


def make_realistic(request, sound, rng):
    kind = [*request.path.split("/"), ""][2]
    names, in_path = NAMES | {"name": [f"new-{rng.randrange(1000)}"]}, {}
    if kind == "systems":
        system = "rlc" if "estimates" in request.path else rng.choice(NAMES["system"])
        sound = [body for body in sound if body["model"] == SYSTEM_MODELS[system]]
        names["model"], in_path["name"] = [SYSTEM_MODELS[system]], [system]
    elif "{name}" in request.path:
        in_path["name"] = stored(kind)
    if kind == "datasets":
        names["grid"] = ["ring"]
    if request.operation.definition.raw["tags"] in (["studies"], ["reference runs"]):
        names["job_id"] = STUDIES
    if kind in FILES and request.media_type != "application/json":
        names["file"] = [FILES[kind]]
    request.path_parameters = with_real_names(request.path_parameters, names | in_path, rng)
    request.query = with_real_names(request.query, names, rng)
    request.body = with_real_names(request.body, names, rng)
    if sound and isinstance(request.body, dict) and rng.random() < 0.8:
        alike = [body for body in sound if body.get("kind") == request.body.get("kind")]
        request.body = blend(rng.choice(alike or sound), request.body, rng)


@pytest.fixture
def url(app, services, data_dir, set_limits):
    set_limits(horizon_s=10, json_values=10**5, npz_values=10**5, study_scenarios=1000)
    shutil.copytree(STORED / "data", data_dir, dirs_exist_ok=True)
    services.grids.add(ring())
    services.ready.set()
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def test_every_operation_keeps_to_the_document(app, client, url, subtests):
    sound = sound_bodies(client)
    document = schemathesis.openapi.from_dict(app.openapi())
    # Deletions come last, so that the others find something to work on.
    for name in sorted(OPERATIONS, key=lambda name: name.startswith("DELETE")):
        method, path = name.split()
        with subtests.test(name), requests.Session() as session:
            session.trust_env = False
            try_out(document[path][method], sound.get(path, []), url, session)


def try_out(operation, sound, url, session):
    valid, invalid = (operation.as_strategy(generation_mode=m) for m in schemathesis.GenerationMode)
    rng = random.Random(None if EXAMPLES else zlib.crc32(operation.label.encode()))
    share = 1 if operation.body else 0.3

    @settings(
        max_examples=round(share * (EXAMPLES or 20)),
        derandomize=not EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.sampled_from([valid, valid, valid, invalid]).flatmap(lambda chosen: chosen))
    def holds(request):
        make_realistic(request, sound, rng)
        accept = rng.choice(["*/*", "application/json", "application/x-npz", "text/csv"])
        reply = request.call(url, session=session, headers={"Accept": accept})
        request.validate_response(reply, checks=CHECKS)
        if reply.status_code >= 400:
            assert reply.json()["status"] == reply.status_code
            assert reply.json()["detail"].startswith(reply.json()["field"])

    holds()
