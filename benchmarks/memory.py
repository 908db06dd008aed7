"""What the largest bodies cost a server in memory, at the peak and for good. Linux only.

python -m benchmarks.memory [part of a case's name ...]
"""

import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import orjson
from benchmarks.server import Server, started_server

from voltfold.grid_cases.builtin import BUILTIN_GRIDS
from voltfold.service.limits import Limits

ALLOWED_GB, KEPT_GB = 2.0, 0.3  # as in docs/deployment.md; what may stay above the idle size
VALUES, BYTES = Limits().body_values.most - 1000, Limits().body_bytes.most - 1000
NUMBER = b"0.9876543210987654"
HEADERS = {"Content-Type": "application/json", "Accept": "application/x-npz"}


def times(count: int, entry: bytes) -> bytes:
    return ((entry + b",") * count)[:-1]


def rollouts(scenarios: bytes) -> bytes:
    return b'{"model":"ieee14-droop","t_end_s":0.1,"scenarios":[%b]}' % scenarios


def study(scenarios: bytes) -> bytes:
    return b'{"kind":"study",' + rollouts(scenarios)[1:]


def long_list(count: int, entry: bytes, last: bytes = b"0") -> bytes:
    return b'{"voltages":{"im":[],"re":[%b,%b]}}' % (times(count, entry), last)


def own_matrix(values: int) -> bytes:
    """That of IEEE 14, made long by entries of 0."""
    grid = BUILTIN_GRIDS["ieee14-droop"]()
    y, more = grid.admittance_values, values // 4 - len(grid.admittance_values)
    parts = {"row": grid.pattern.rows, "col": grid.pattern.cols, "re": y.real, "im": y.imag}
    return orjson.dumps({"admittance": {k: [*v.tolist(), *[0] * more] for k, v in parts.items()}})


def unknown_keys(count: int) -> bytes:
    return b"{%b}" % b",".join(b'"key%d":0' % k for k in range(count))


UNKNOWN_BRANCH = b'{"events":[{"type":"trip_branch","at_s":0,"branch":"99"}]}'
STEP = b'{"type":"load_step","at_s":0,"bus":"4","dp_mw":0.1}'


class Case(NamedTuple):
    body: Callable[[], bytes]
    path: str = "rollouts"
    in_turn: int = 1
    at_once: int = 1


CASES = {
    "a long list, 5 times": Case(lambda: rollouts(long_list(6_000_000, b"1.0")), in_turn=5),
    "50 matrices and an unknown branch, 5 times": Case(
        lambda: rollouts(times(50, own_matrix(240_000)) + b"," + UNKNOWN_BRANCH), in_turn=5
    ),
    "a long list in a study, 5 times": Case(
        lambda: study(long_list(6_000_000, b"1.0")), "jobs", in_turn=5
    ),
    "most values, as 0": Case(lambda: rollouts(long_list(VALUES, b"0"))),
    "nearly most values, as 999": Case(lambda: rollouts(long_list(VALUES * 6 // 7, b"999"))),
    "most values, the last NaN": Case(lambda: rollouts(long_list(VALUES, b"1.0", b"NaN"))),
    "many values, as text": Case(lambda: rollouts(long_list(VALUES * 2 // 3, b'"ab"'))),
    "most values, in a matrix": Case(lambda: rollouts(own_matrix(VALUES))),
    "most values, in a study": Case(lambda: study(times(1000, own_matrix(VALUES // 1050))), "jobs"),
    "most bytes": Case(lambda: rollouts(long_list(BYTES // (len(NUMBER) + 1), NUMBER))),
    "most bytes, in one text": Case(
        lambda: rollouts(b'{"voltages":{"complex128":"%b"}}' % (b"AAAA" * (BYTES // 4)))
    ),
    "500,000 unknown keys and many values": Case(
        lambda: study(long_list(11_000_000, b"1.0")[:-1] + b"," + unknown_keys(500_000)[1:]), "jobs"
    ),
    "two million unknown keys in a study": Case(lambda: study(unknown_keys(2 * 10**6)), "jobs"),
    "a million empty objects": Case(
        lambda: rollouts(times(10, b'{"voltages":%b}' % unknown_keys(10**5).replace(b":0", b":{}")))
    ),
    "400,000 events": Case(lambda: rollouts(times(100_000, b'{"events":[%b]}' % times(4, STEP)))),
    "most values, 4 at once": Case(lambda: rollouts(long_list(VALUES, b"1.0")), at_once=4),
    "a long list, 8 at once, 3 times": Case(
        lambda: rollouts(long_list(4_000_000, b"1.0")), in_turn=3, at_once=8
    ),
    "a long list in a study, 8 at once": Case(
        lambda: study(long_list(6_000_000, b"1.0")), "jobs", at_once=8
    ),
}


def size_gb(server: Server, which: str) -> float:
    status = Path(f"/proc/{server.pid}/status").read_text()
    [kibibytes] = re.findall(rf"{which}:\s+(\d+)", status)
    return int(kibibytes) * 1024 / 1e9


def measure(server: Server, name: str, case: Case, idle_gb: float) -> bool:
    body, statuses = case.body(), set[int]()

    def post(_: int) -> int:
        reply = server.client.post(f"/v1/{case.path}", content=body, headers=HEADERS)
        if reply.status_code == 202:
            server.client.post(f"{reply.headers['location']}/cancel")
        return reply.status_code

    Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # starts the peak afresh
    with ThreadPoolExecutor(case.at_once) as clients:
        for _ in range(case.in_turn):
            statuses.update(clients.map(post, range(case.at_once)))
    server.client.get("/healthz")
    time.sleep(0.5)
    peak_gb, after_gb = size_gb(server, "VmHWM"), size_gb(server, "VmRSS")
    print(
        f"| {name} | {len(body) / 1e6:.0f} | {', '.join(map(str, sorted(statuses)))}"
        f" | {peak_gb:.2f} | {after_gb:.2f} |",
        flush=True,
    )
    return peak_gb <= ALLOWED_GB and after_gb <= idle_gb + KEPT_GB


def main(wanted: list[str]) -> None:
    chosen = {n: case for n, case in CASES.items() if not wanted or any(w in n for w in wanted)}
    with started_server() as server:
        idle_gb = size_gb(server, "VmRSS")
        print(f"Idle: {idle_gb:.2f} GB\n\n| Body | MB | Status | Peak, GB | Afterwards, GB |")
        print("|---|---|---|---|---|")
        over = [name for name, case in chosen.items() if not measure(server, name, case, idle_gb)]
    if over:
        sys.exit(f"Too much memory: {'; '.join(over)}")


if __name__ == "__main__":
    main(sys.argv[1:])
