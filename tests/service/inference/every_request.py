"""Sends every kind of question to a warm app, and prints what that made Numba and Python load.

It needs a process of its own, in which no other test has loaded anything before.
"""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from fastapi.testclient import TestClient
from numba.core.codegen import Codegen

from grid_cases.importers.samples import branch, bus, case, gen
from service.api.calls import (
    MODEL,
    NUDGE,
    admittance,
    as_json,
    as_npz,
    event,
    history_after,
    one,
    parts,
    with_events,
)
from stated_machines import CONTROLLED
from voltfold.service.api.app import create_app
from voltfold.service.services import Services

FLEET, OUTPUTS = "ieee14-fleet", ["polar", "sources", "units", "branches"]
TUNED = {"parameters": {"3": {"tau_p_s": 0.7}}}
SWING = {"voltages": {b: {"va_degree": a} for b, a in zip("1368", (8, -6, -14, -6), strict=True)}}
EVENTS = with_events(
    event("fault", 0.1, bus="4", clear_s=0.2),
    event("trip_branch", 0.2, branch="7"),
    event("load_step", 0.2, bus="9", dp_mw=5),
    event("setpoint_step", 0.3, bus="1", dp_mw=5),
    event("trip_source", 0.3, bus="8"),
)


def ask_the_shipped_models(client):
    linked = admittance()
    linked[np.ix_([0, 13], [0, 13])] += np.array([[-1j, 1j], [1j, -1j]])
    matrices = [NUDGE | {"admittance": parts(y)} for y in (admittance(7), linked)]
    for target in ({"model": MODEL}, {"model": "ieee14"}, {"model": FLEET}, {"grid": MODEL}):
        for scenario in ({}, NUDGE, EVENTS, NUDGE | {"start": "nearest"}, *matrices):
            one(client, scenario, **target)
        as_npz(client, NUDGE, EVENTS, {}, *matrices, **target)
        as_json(client, NUDGE, EVENTS, outputs=OUTPUTS, **target)
    as_npz(client, {}, model="rts96")
    for model in (MODEL, FLEET):
        as_npz(client, NUDGE, EVENTS, model=model, fine=True)
    as_npz(client, *[NUDGE] * 100, dt_s=0.001)
    as_npz(client, NUDGE, t_end_s=1, dt_s=1)
    for target in ({"model": FLEET}, {"grid": MODEL}):
        as_npz(client, TUNED, {}, **target)
    window = history_after(client, SWING)
    as_npz(client, {"history": window}, TUNED | {"history": window}, model=FLEET)
    estimate = client.post("/v1/estimates", json={"model": FLEET, "refine": True} | window)
    estimate.raise_for_status()


def ask_what_is_new(client, services, libraries):
    as_npz(client, NUDGE, t_end_s=0.1, engine="torch")  # few use it, so no start imports it
    triangle = case(
        buses=[bus(1, 3), bus(2, 2), bus(3, pd=80, qd=20)],
        gens=[gen(1, pmax=100), gen(2, pg=30, pmax=50)],
        branches=[branch(1, 2), branch(2, 3), branch(1, 3)],
    )
    form = {"name": "new", "frequency_hz": 50}
    client.post("/v1/grids", data=form, files={"file": triangle}).raise_for_status()
    machines = {"name": "machines", "dynamics": {"all": CONTROLLED.model_dump()}}
    client.post("/v1/grids/new/variants", json=machines).raise_for_status()
    # Adding a grid compiles its kinds of unit, and nothing else.
    libraries[:] = [name for name in libraries if not name.startswith("voltfold_")]
    as_npz(client, {"parameters": {"2": {"inertia_s": 3}}}, grid="machines", outputs=OUTPUTS)
    as_npz(client, {}, grid="machines")
    as_npz(client, {"voltages": {"2": {"va_degree": 5}}}, {}, grid="new", outputs=OUTPUTS)
    shipped = services.models.resolve(MODEL)
    added = services.models.add("new", services.models.load(shipped), services.models.card(shipped))
    as_npz(client, NUDGE, model=str(added))


def main(data_dir):
    services = Services.at(data_dir, "cpu")
    with TestClient(create_app(services), base_url="http://localhost") as client:
        assert services.ready.wait(600)
        before = set(sys.modules)
        libraries, create = [], Codegen.create_library

        def noted(codegen, name):
            libraries.append(name)
            return create(codegen, name)

        # All code gets a library: the units', and what Numba compiles or loads from its cache.
        with patch.object(Codegen, "create_library", noted):
            ask_the_shipped_models(client)
            compilations, libraries[:] = len(libraries), []
            imported = sorted(set(sys.modules) - before)
            ask_what_is_new(client, services, libraries)
    print(json.dumps({"compilations": compilations + len(libraries), "imported": imported}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
