"""Simulates a case that ANDES ships, one request for each line of its input.

ANDES is under the GPL, so it is imported here and nowhere else. This script runs in a process of
its own, and imports nothing of Voltfold. A request and its answer are each one line of JSON:

    {"case", "dispatch"}                       {"matpower": the network at its operating point}
    the same, "eigenvalues": true              {"re", "im"}
    the same, "events", "t_end_s", "step_s"    {"time_s", "vm_pu", "va_rad", "finished",
                                                "rotor_spread_degree", "cpu_s", "whole_cpu_s"}

Events and the dispatch are as in Voltfold's API, and loads are impedances. With a `step_s` of null,
ANDES takes its default step. A `scale`, such as {"30": {"inertia_s": 0.5}}, multiplies a unit's
parameters, and the answer's `parameters` are those that ran, on each unit's rating.
"""

import json
import math
import os
import sys
import time
from typing import Any

Document = dict[str, Any]


def refuse_network(event: str, _arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        raise PermissionError("The benchmark gives ANDES no network.")


def solved_case(
    case: str, dispatch: Document, events: list[Document], scale: Document | None = None
) -> Any:
    import andes

    system = andes.load(andes.get_case(case), setup=False, no_output=True, default_config=True)
    system.runtime.numba = 1  # off by default, and nearly twice as fast
    system.Toggle.u.v = [0] * system.Toggle.n  # the case comes with a disturbance of its own
    for event in events:
        add_event(system, event)
    redispatch(system, dispatch)
    system.ran_with = rescale(system, scale) if scale else {}
    system.setup()
    if not system.PFlow.run():
        raise RuntimeError("The power flow did not converge.")
    return system


def redispatch(system: Any, dispatch: Document) -> None:
    """Only `load_scale`, `branches_out`, and the sources' `p_mw` and `vm_pu`."""
    for branch in dispatch.get("branches_out", ()):
        system.Line.u.v[int(branch) - 1] = 0
    for power in (system.PQ.p0, system.PQ.q0):
        power.v = [pu * dispatch.get("load_scale", 1) for pu in power.v]
    for bus, change in dispatch.get("sources", {}).items():
        model = system.PV if int(bus) in system.PV.bus.v else system.Slack
        k = model.bus.v.index(int(bus))
        model.p0.v[k] = change.get("p_mw", model.p0.v[k] * system.config.mva) / system.config.mva
        model.v0.v[k] = change.get("vm_pu", model.v0.v[k])


def rescale(system: Any, scale: Document) -> Document:
    """For round rotors with TGOV1N governors and IEEEX1 exciters, as in the IEEE 39 case."""
    machines, governors, exciters, found = system.GENROU, system.TGOV1N, system.IEEEX1, {}
    for bus, multiples in scale.items():
        k = machines.bus.v.index(int(bus))
        places = {
            "inertia_s": (machines.M.v, k),
            "droop_pu": (governors.R.v, governors.syn.v.index(machines.idx.v[k])),
            "avr_gain": (exciters.KA.v, exciters.syn.v.index(machines.idx.v[k])),
        }
        for name, (values, place) in places.items():
            values[place] *= multiples.get(name, 1)
        found[bus] = {name: float(values[place]) for name, (values, place) in places.items()}
        found[bus]["inertia_s"] /= 2  # M is 2H
    return found


def add_event(system: Any, event: Document) -> None:
    at_s = event["at_s"]
    match event["type"]:
        case "trip_branch":
            line = system.Line.idx.v[int(event["branch"]) - 1]
            system.add("Toggle", model="Line", dev=line, t=at_s)
        case "trip_source":
            machine = system.GENROU.idx.v[system.GENROU.bus.v.index(int(event["bus"]))]
            system.add("Toggle", model="GENROU", dev=machine, t=at_s)
        case "fault":
            bus, impedance = int(event["bus"]), {"rf": event["r_pu"], "xf": event["x_pu"]}
            system.add("Fault", bus=bus, tf=at_s, tc=event["clear_s"], **impedance)
        case other:
            raise ValueError(f"There is no translation for the event {other!r}.")


def simulate(
    case: str,
    dispatch: Document,
    events: list[Document],
    t_end_s: float,
    step_s: float | None,
    scale: Document | None = None,
) -> Document:
    """`cpu_s` is of the time steps alone. `whole_cpu_s` adds the loading of the case, its power
    flow and the initialisation, but not the start of Python or the import of ANDES."""
    began_s = time.process_time()
    system = solved_case(case, dispatch, events, scale)
    settings = system.TDS.config
    settings.tf, settings.tstep, settings.no_tqdm = t_end_s, step_s or settings.tstep, 1
    if any(event["type"] == "trip_source" for event in events):
        settings.criteria = 0  # its test for a loss of synchronism counts the tripped rotor
    system.TDS.init()
    before_s = time.process_time()
    finished = system.TDS.run(no_summary=True)
    ended_s = time.process_time()
    series = system.dae.ts
    rotors_rad = series.x[:, system.GENROU.delta.a[system.GENROU.u.v > 0]]  # not of tripped units
    return {
        "time_s": series.t.tolist(),
        "vm_pu": series.y[:, system.Bus.v.a].tolist(),
        "va_rad": series.y[:, system.Bus.a.a].tolist(),
        "rotor_spread_degree": math.degrees((rotors_rad.max(1) - rotors_rad.min(1)).max()),
        "cpu_s": ended_s - before_s,
        "whole_cpu_s": ended_s - began_s,
        "finished": bool(finished),
        "parameters": system.ran_with,
    }


def eigenvalues(case: str, dispatch: Document) -> Document:
    system = solved_case(case, dispatch, [])
    system.EIG.run()
    return {"re": system.EIG.mu.real.tolist(), "im": system.EIG.mu.imag.tolist()}


def matpower_text(case: str, dispatch: Document) -> str:
    """What a user would export for Voltfold. Of the machines it gives only the ratings."""
    system = solved_case(case, dispatch, [])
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
            source = system.Slack if kind == 3 else system.PV
            power, rating = [total(source, x, bus) for x in "pq"], total(source, "Sn", bus) / mva
            gen_rows.append([bus, *power, rating, -rating, vm, rating, 1, rating, 0])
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
            if request.pop("eigenvalues", False):
                answer = eigenvalues(**request)
            elif "events" in request:
                answer = simulate(**request)
            else:
                answer = {"matpower": matpower_text(**request)}
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
