"""Simulates the detailed IEEE 39 case that ANDES ships, one request for each line of its input.

ANDES is under the GPL, so it is imported here and nowhere else. This script runs in a process of
its own, and imports nothing of Voltfold. A request and its answer are each one line of JSON:

    {}                                {"matpower": the network at its operating point}
    {"events", "t_end_s", "step_s"}   {"time_s", "vm_pu", "va_rad", "cpu_s", "finished"}

Events are those of Voltfold's API, and loads are impedances. With a `step_s` of null, ANDES
takes its default step.
"""

import json
import math
import os
import sys
import time
from typing import Any

CASE = "ieee39/ieee39_full.xlsx"


def refuse_network(event: str, _arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        raise PermissionError("The benchmark gives ANDES no network.")


def solved_case(events: list[dict[str, Any]]) -> Any:
    import andes

    system = andes.load(andes.get_case(CASE), setup=False, no_output=True, default_config=True)
    system.runtime.numba = 1  # off by default, and nearly twice as fast
    system.Toggle.u.v = [0] * system.Toggle.n  # the case comes with a disturbance of its own
    for event in events:
        add_event(system, event)
    system.setup()
    if not system.PFlow.run():
        raise RuntimeError("The power flow did not converge.")
    return system


def add_event(system: Any, event: dict[str, Any]) -> None:
    at_s = event["at_s"]
    match event["type"]:
        case "trip_branch":
            line = system.Line.idx.v[int(event["branch"]) - 1]
            system.add("Toggle", model="Line", dev=line, t=at_s)
        case "fault":
            bus, impedance = int(event["bus"]), {"rf": event["r_pu"], "xf": event["x_pu"]}
            system.add("Fault", bus=bus, tf=at_s, tc=event["clear_s"], **impedance)
        case other:
            raise ValueError(f"There is no translation for the event {other!r}.")


def simulate(events: list[dict[str, Any]], t_end_s: float, step_s: float | None) -> dict[str, Any]:
    """Only the time steps are timed: not the loading, the power flow or the initialisation."""
    system = solved_case(events)
    settings = system.TDS.config
    settings.tf, settings.tstep, settings.no_tqdm = t_end_s, step_s or settings.tstep, 1
    system.TDS.init()
    before_s = time.process_time()
    finished = system.TDS.run(no_summary=True)
    cpu_s = time.process_time() - before_s
    series = system.dae.ts
    return {
        "time_s": series.t.tolist(),
        "vm_pu": series.y[:, system.Bus.v.a].tolist(),
        "va_rad": series.y[:, system.Bus.a.a].tolist(),
        "cpu_s": cpu_s,
        "finished": bool(finished),
    }


def matpower_text() -> str:
    """What a user would export for Voltfold. It says nothing about the machines."""
    system = solved_case([])
    mva, buses, line = system.config.mva, system.Bus, system.Line

    def total(model: Any, name: str, bus: int) -> float:
        pairs = zip(model.bus.v, getattr(model, name).v, strict=True)
        return mva * sum(value for at, value in pairs if at == bus)

    bus_rows, gen_rows = [], []
    for bus, vm, va, kv in zip(buses.idx.v, buses.v.v, buses.a.v, buses.Vn.v, strict=True):
        kind = 3 if bus in system.Slack.bus.v else 2 if bus in system.PV.bus.v else 1
        load = [total(system.PQ, name, bus) for name in ("p0", "q0")]
        shunt = [total(system.Shunt, name, bus) for name in ("g", "b")]
        bus_rows.append([bus, kind, *load, *shunt, 1, vm, math.degrees(va), kv, 1, 1.1, 0.9])
        if kind > 1:
            power = [total(system.Slack if kind == 3 else system.PV, x, bus) for x in "pq"]
            gen_rows.append([bus, *power, 999, -999, vm, mva, 1, 999, 0])
    columns = line.bus1, line.bus2, line.r, line.x, line.b, line.tap, line.phi
    branch_rows = [
        [*series, 0, 0, 0, tap, math.degrees(shift), 1, -360, 360]
        for *series, tap, shift in zip(*(column.v for column in columns), strict=True)
    ]
    lines = ["function mpc = grid", "mpc.version = '2';", f"mpc.baseMVA = {mva};"]
    for name, rows in (("bus", bus_rows), ("gen", gen_rows), ("branch", branch_rows)):
        lines += [f"mpc.{name} = [", *(" ".join(f"{x:.12g}" for x in r) + ";" for r in rows), "];"]
    return "\n".join(lines) + "\n"


def main() -> None:
    sys.addaudithook(refuse_network)
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # what ANDES prints must not get among the answers
        for line in sys.stdin:
            request = json.loads(line)
            answer = simulate(**request) if request else {"matpower": matpower_text()}
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
