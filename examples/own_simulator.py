"""Stands in for your own simulator: writes grid.m, one CSV file per run, and events.json.

    python examples/own_simulator.py FOLDER

Three classical machines feed a six-bus ring with two chords. The loads hold constant power. Only
NumPy and SciPy are used, and the machines' parameters go into none of the files.
"""

import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import root

BASE_MVA, FREQUENCY_HZ = 100.0, 50.0
TIME_S = np.arange(201) / 50  # 4 s at 50 frames a second
EVENT_S = 0.21

# Buses 1 to 3 have the machines, and bus 1 balances the power flow.
GENERATION_MW = np.array([0.0, 70.0, 50.0])
VM_PU = np.array([1.04, 1.03, 1.02])
LOAD_MVA = np.array([0, 10 + 3j, 0, 70 + 20j, 60 + 15j, 55 + 18j])
BRANCHES = [  # from, to, r, x, b
    (1, 4, 0.010, 0.085, 0.04),
    (4, 2, 0.017, 0.092, 0.04),
    (2, 5, 0.012, 0.100, 0.05),
    (5, 3, 0.020, 0.130, 0.06),
    (3, 6, 0.009, 0.072, 0.03),
    (6, 1, 0.025, 0.160, 0.07),
    (4, 5, 0.030, 0.170, 0.06),
    (5, 6, 0.035, 0.200, 0.08),
]

# What Voltfold has to learn, on the system's base.
INERTIA_S = np.array([8.0, 5.0, 3.5])
DAMPING_PU = np.array([24.0, 16.0, 12.0])
REACTANCE_PU = np.array([0.12, 0.18, 0.25])


def network(events: list[dict], time_s: float) -> tuple[np.ndarray, np.ndarray]:
    """The admittance matrix and the loads, per unit, under the events up to this time."""
    past = [event for event in events if event["at_s"] <= time_s]
    tripped = {int(event["branch"]) for event in past if event["type"] == "trip_branch"}
    admittance, loads = np.zeros((6, 6), dtype=complex), LOAD_MVA / BASE_MVA
    for number, (start, end, r, x, b) in enumerate(BRANCHES, 1):
        if number not in tripped:
            y, ends = 1 / complex(r, x), [start - 1, end - 1]
            admittance[np.ix_(ends, ends)] += [[y + 0.5j * b, -y], [-y, y + 0.5j * b]]
    for event in past:
        if event["type"] == "load_step":
            loads[int(event["bus"]) - 1] += complex(event["dp_mw"], event["dq_mvar"]) / BASE_MVA
        if event["type"] == "fault" and time_s < event["clear_s"]:
            row = int(event["bus"]) - 1
            admittance[row, row] += 1 / complex(event["r_pu"], event["x_pu"])
    return admittance, loads


def power_flow() -> tuple[np.ndarray, np.ndarray]:
    """The bus voltages, and the machines' complex power."""
    admittance, loads = network([], 0.0)

    def solution(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        v = np.r_[VM_PU, unknowns[5:]] * np.exp(1j * np.r_[0, unknowns[:5]])
        return v, v * np.conj(admittance @ v) + loads

    def mismatch(unknowns: np.ndarray) -> np.ndarray:
        power = solution(unknowns)[1] - np.r_[GENERATION_MW / BASE_MVA, 0, 0, 0]
        return np.r_[power.real[1:], power.imag[3:]]

    v, power = solution(root(mismatch, np.r_[np.zeros(5), np.ones(3)], tol=1e-12).x)
    return v, power[:3]


def simulate(events: list[dict], time_s: np.ndarray = TIME_S) -> np.ndarray:
    """(time, bus) complex voltages. A frame at an event's time shows the state after it."""
    start_v, start_power = power_flow()
    start_emf = start_v[:3] + 1j * REACTANCE_PU * np.conj(start_power / start_v[:3])
    machine_y = np.r_[1 / (1j * REACTANCE_PU), 0, 0, 0]

    def voltages(angle: np.ndarray, impedance: np.ndarray, loads: np.ndarray) -> np.ndarray:
        no_load = impedance @ (machine_y * np.r_[np.abs(start_emf) * np.exp(1j * angle), 0, 0, 0])
        v = no_load
        for _ in range(200):
            v, last = no_load - impedance @ np.conj(loads / v), v
            if np.abs(v - last).max() < 1e-11:
                return v
        raise RuntimeError("The voltages have collapsed.")

    def rates(_: float, state: np.ndarray, impedance: np.ndarray, loads: np.ndarray) -> np.ndarray:
        angle, slip_pu = state[:3], state[3:]
        terminal = voltages(angle, impedance, loads)[:3]
        power = np.abs(start_emf * terminal) * np.sin(angle - np.angle(terminal)) / REACTANCE_PU
        acceleration = (start_power.real - power - DAMPING_PU * slip_pu) / (2 * INERTIA_S)
        return np.r_[2 * np.pi * FREQUENCY_HZ * slip_pu, acceleration]

    changes_s = {event[key] for event in events for key in ("at_s", "clear_s") if key in event}
    state, frames = np.r_[np.angle(start_emf), np.zeros(3)], []
    for from_s, to_s in pairwise(sorted({0.0, *changes_s, time_s[-1] + 1e-9})):
        admittance, loads = network(events, from_s)
        grid = np.linalg.inv(admittance + np.diag(machine_y)), loads
        path = solve_ivp(
            rates,
            (from_s, to_s),
            state,
            "DOP853",
            args=grid,
            dense_output=True,
            rtol=1e-8,
            atol=1e-10,
        )
        frames += [voltages(path.sol(t)[:3], *grid) for t in time_s if from_s <= t < to_s]
        state = path.y[:, -1]
    return np.array(frames)


def disturbances() -> list[list[dict]]:
    """Each branch trips once; then eight load steps and eight shallow faults."""
    rng = np.random.default_rng(1)
    runs = [[{"type": "trip_branch", "at_s": EVENT_S, "branch": str(n)}] for n in range(1, 9)]
    for bus in "45624563":
        dp_mw, dq_mvar = (rng.uniform(4, 12, 2) * rng.choice([-1, 1], 2)).round(1).tolist()
        step = {"bus": bus, "dp_mw": dp_mw, "dq_mvar": dq_mvar}
        runs.append([{"type": "load_step", "at_s": EVENT_S, **step}])
    for bus in "12345645":
        clear_s = round(EVENT_S + 0.02 * int(rng.integers(4, 8)), 2)
        fault = {
            "bus": bus,
            "clear_s": clear_s,
            "r_pu": 0.0,
            "x_pu": round(rng.uniform(0.7, 1.5), 2),
        }
        runs.append([{"type": "fault", "at_s": EVENT_S, **fault}])
    return runs


def case_file() -> str:
    """The grid as a MATPOWER case."""
    tables = {
        "bus": [
            f"{number} {kind} {load.real} {load.imag} 0 0 1 1 0 220 1 1.1 0.9"
            for number, kind, load in zip(range(1, 7), (3, 2, 2, 1, 1, 1), LOAD_MVA, strict=True)
        ],
        "gen": [
            f"{number} {p_mw} 0 100 -100 {vm_pu} {BASE_MVA} 1 150 0"
            for number, p_mw, vm_pu in zip(range(1, 4), GENERATION_MW, VM_PU, strict=True)
        ],
        "branch": [" ".join(map(str, branch)) + " 0 0 0 0 0 1 -360 360" for branch in BRANCHES],
    }
    lines = ["function mpc = grid", "mpc.version = '2';", f"mpc.baseMVA = {BASE_MVA};"]
    for name, rows in tables.items():
        lines += [f"mpc.{name} = [", *(f"  {row};" for row in rows), "];"]
    return "\n".join(lines) + "\n"


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "grid.m").write_text(case_file())
    runs = {f"run_{n:02}.csv": events for n, events in enumerate(disturbances(), 1)}
    (folder / "events.json").write_text(json.dumps(runs, indent=1))
    titles = ["time_s", *(f"{q}_{bus}" for q in ("vm_pu", "va_degree") for bus in range(1, 7))]
    for name, events in runs.items():
        v = simulate(events)
        table = np.c_[TIME_S, np.abs(v), np.angle(v, deg=True)]
        np.savetxt(folder / name, table, "%.7f", ",", header=",".join(titles), comments="")
    print(f"Wrote grid.m, events.json and {len(runs)} runs to {folder}.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python own_simulator.py FOLDER")
    write(Path(sys.argv[1]))
