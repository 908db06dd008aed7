"""The requests of the load, by the client that sends them."""

import httpx
from benchmarks.soak.ledger import Question
from benchmarks.speed.harness.client import JSON, NPZ, Document, from_starts, trip

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.grid_cases.scenarios.sampling import Sampler

GRID, FLEET = "ieee14-droop", "ieee14-fleet"
SERVED = "served"  # the model whose production alias is moved each second
RETRAINED = GRID  # the model whose new versions are promoted by their training jobs
PLUGIN_MODEL, SYSTEM = "lattice", "fput"
ROLLOUTS, SEED = "/v1/rollouts", 20


def starts(count: int, grid: str = GRID) -> list[Document]:
    return from_starts(Sampler(BUILTIN_GRIDS[grid](), SEED).starts(count))


def singles() -> list[Question]:
    """Alike enough to be merged, and each with an answer of its own."""
    return [
        Question("single", ROLLOUTS, {"model": model, "scenarios": [start], "fine": fine}, accept)
        for model in (SERVED, RETRAINED)
        for start in starts(15)
        for accept, fine in ((JSON, False), (NPZ, False), (JSON, True))
    ]


def mistakes() -> list[Question]:
    """The first two are merged with the singles, whom they must not harm."""
    wrong: list[tuple[Document, int]] = [
        ({"scenarios": [{"events": [trip("99", 1)]}]}, 422),
        ({"scenarios": [{"voltages": {"14": {"vm_pu": 0.9}}}]}, 422),
        ({"scenarios": [{"voltages": {"re": [1]}}]}, 422),
        ({"model": "nobody"}, 404),
        ({"t_end_s": 3600, "dt_s": 1e-6}, 413),
    ]
    sound = {"model": SERVED, "scenarios": [{}]}
    return [
        Question("mistake", ROLLOUTS, sound | fields, status=status) for fields, status in wrong
    ]


def larger(client: httpx.Client) -> list[Question]:
    outages = [{"events": [trip(str(number), 0.5)]} for number in range(1, 21)]
    everything = {"scenarios": outages, "outputs": ["polar", "sources", "branches"]}
    swing = {"grid": GRID, "t_end_s": 2, "dt_s": 0.02, "scenarios": starts(1)}
    seen = client.post("/v1/simulations", json=swing).raise_for_status().json()
    window = {"time_s": seen["time_s"], "voltages": seen["rollouts"][0]["voltages"]}
    return [
        Question("batch, JSON", ROLLOUTS, {"model": SERVED, "scenarios": starts(100)}),
        Question("batch, npz", ROLLOUTS, {"model": SERVED, "scenarios": starts(1000)}, NPZ),
        Question("outages", ROLLOUTS, {"model": RETRAINED} | everything),
        Question("outages", ROLLOUTS, {"model": "rts96", "scenarios": outages}, NPZ),
        Question("simulation", "/v1/simulations", swing),
        Question("simulation", "/v1/simulations", {"grid": GRID} | everything, NPZ),
        Question("estimate", "/v1/estimates", {"model": FLEET} | window),
        Question("history", ROLLOUTS, {"model": FLEET, "scenarios": [{"history": window}]}),
        _of_the_plugin(client),
    ]


def _of_the_plugin(client: httpx.Client) -> Question:
    example = client.get(f"/v1/systems/{SYSTEM}/example", params={"model": f"{PLUGIN_MODEL}@1"})
    body = example.raise_for_status().json() | {"t_end_s": 1}
    return Question("plugin", f"/v1/systems/{SYSTEM}/rollouts", body)
