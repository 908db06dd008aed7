"""Rollouts over HTTP: by our own client, and by httpx and np.load."""

import io
import warnings
from typing import Any

import httpx
import numpy as np
import orjson

from voltfold.client import Client, Rollouts, VoltfoldWarning
from voltfold.grid_cases.arrays import Complexes

JSON, NPZ = "application/json", "application/x-npz"
Document = dict[str, Any]


def from_starts(starts: Complexes) -> list[Document]:
    return [{"voltages": {"re": v.real.tolist(), "im": v.imag.tolist()}} for v in starts]


def trip(branch: str, at_s: float) -> Document:
    return {"type": "trip_branch", "at_s": at_s, "branch": branch}


def staggered(runs: list[list[Document]], count: int) -> list[list[Document]]:
    """So many runs' events. Each copy comes a little later, so that no work can be shared."""

    def delayed(event: Document, by_s: float) -> Document:
        return event | {key: event[key] + by_s for key in ("at_s", "clear_s") if key in event}

    places = (divmod(k, len(runs)) for k in range(count))
    return [[delayed(event, 1e-4 * copy) for event in runs[run]] for copy, run in places]


def post(client: httpx.Client, request: Document, accept: str, path: str = "") -> bytes:
    """Without a `path`, a request that names a grid is a simulation."""
    path = path or ("/v1/simulations" if "grid" in request else "/v1/rollouts")
    headers = {"Content-Type": JSON, "Accept": accept}
    reply = client.post(path, content=orjson.dumps(request), headers=headers)
    if reply.is_error:
        raise RuntimeError(f"{path} answered {reply.status_code}: {reply.text}")
    return reply.content


def arrays_of(content: bytes) -> np.lib.npyio.NpzFile:
    return np.load(io.BytesIO(content))


def voltages_in(content: bytes, kind: str) -> Complexes:
    """(rollout, time, bus). Refuses a rollout that stopped early, as that would look fast."""
    if kind == NPZ:
        arrays = arrays_of(content)
        require_ok(arrays["status"].tolist())
        return arrays["voltages"]
    rollouts = orjson.loads(content)["rollouts"]
    require_ok([rollout["status"] for rollout in rollouts])
    re, im = (np.array([each["voltages"][part] for each in rollouts]) for part in ("re", "im"))
    return re + 1j * im


def voltages_for(client: httpx.Client, request: Document, kind: str = NPZ) -> Complexes:
    return voltages_in(post(client, request, kind), kind)


def by_our_client(client: Client, request: Document) -> Rollouts:
    """Its `scenarios` may also be an array of starts. Refuses a rollout that stopped early."""
    with warnings.catch_warnings(action="ignore", category=VoltfoldWarning):  # a few are `outside`
        rollouts = (client.simulations if "grid" in request else client.rollouts)(**request)
    require_ok(rollouts.status.tolist())
    return rollouts


def our_voltages(client: Client, request: Document) -> Complexes:
    return by_our_client(client, request).voltages


def in_turn(client: Client, requests: list[Document]) -> Complexes:
    """The voltages of all. A single reply is not copied, which would count as the client's work."""
    replies = [our_voltages(client, request) for request in requests]
    return replies[0] if len(replies) == 1 else np.concatenate(replies)


def study_rows(client: Client, **settings: Any) -> list[Document]:
    """From the submission to the ranked table."""
    study = client.study(**settings)
    study.wait(progress=False)
    return study.rows()


def require_ok(statuses: list[str]) -> None:
    if others := set(statuses) - {"ok"}:
        raise RuntimeError(f"A rollout did not run to its end: {', '.join(sorted(others))}.")
