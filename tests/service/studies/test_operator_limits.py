"""Loading, voltage levels, the recovery envelope, modes, names and lists, through the API."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from service.api.calls import as_npz, event, refusal
from service.studies.study_calls import finish, rows_of, run, submit
from stated_machines import stated_card, stated_model, three_machines
from voltfold.grid_cases.builtin.series_grid import series_grid
from voltfold.grid_cases.devices.machines.classical import ClassicalMachine
from voltfold.grid_cases.network.elements import BusLabel
from voltfold.service.cli import main

GRID = "three-machines"
STUDY = {"model": "mine@1", "t_end_s": 3, "default_limits": False}
TRIP = {"events": [event("trip_branch", 0, branch="4")]}
FAULT = {
    "events": [event("fault", 0.1, clear_s=0.25, bus="17"), event("trip_branch", 0.25, branch="4")]
}
RATINGS_MVA = [0, 200, 200, 40, 40]


@pytest.fixture
def client(client, services):
    grid = three_machines()
    labels = {bus: BusLabel(None, 20) for bus in "123"}
    labels |= {"3": BusLabel("Dam", 20), "16": BusLabel("West", 230), "17": BusLabel("=East", 230)}
    pairs = zip(grid.branches, RATINGS_MVA, strict=True)
    grid = replace(
        grid, branches=tuple(replace(b, ratings_mva=(mva,)) for b, mva in pairs), bus_labels=labels
    )
    services.grids.add(grid)
    services.models.add("mine", stated_model(grid, spread=0.01), stated_card(grid))
    return client


def row_of(client, scenario, **limits):
    return rows_of(client, run(client, **STUDY, scenarios=[scenario], limits=limits))[0]


def simulated(client, scenario, **options):
    return as_npz(client, scenario, grid=GRID, t_end_s=3, dt_s=0.001, **options)


def test_loading_is_the_busier_ends_power_at_the_end_and_has_a_margin(client):
    flows = simulated(client, TRIP, outputs=["branches"])
    [p_from, q_from, p_to, q_to] = (
        next(flows[name] for name in flows if name.endswith(end))[0, -1, 4]
        for end in ("p_from_mw", "q_from_mvar", "p_to_mw", "q_to_mvar")
    )
    true = 100 * max(np.hypot(p_from, q_from), np.hypot(p_to, q_to)) / 40
    row = row_of(client, TRIP, loading_percent=100)
    assert (row["loading_percent"], row["broken"]) == (
        pytest.approx(true, rel=1e-3),
        ["loading_percent"],
    )
    assert (row["loading_branch"], row["loading_branch_name"]) == ("5", "West - =East")
    assert "at branch 5 (West - =East), above the limit of 100 %" in row["reasons"][0]
    assert row_of(client, TRIP, loading_percent=true)["verdict"] == "unsure"
    assert row_of(client, TRIP, loading_percent=1.1 * true)["verdict"] == "secure"

    matrix = three_machines().admittance.toarray() * 1.001
    changed = {"admittance": {"re": matrix.real.tolist(), "im": matrix.imag.tolist()}}
    assert "branch flows" in row_of(client, changed, loading_percent=500)["reasons"][0]


def test_each_bus_is_judged_by_the_limits_of_its_voltage_level(client):
    lowest = np.abs(simulated(client, TRIP)["voltages"][0]).min(axis=0)
    machines, network = lowest[:3].min(), lowest[3:].min()
    assert network < machines - 0.01
    level = {"min_kv": 100, "vm_min_pu": network - 0.02}
    row = row_of(client, TRIP, vm_min_pu=machines - 0.005, voltage_levels=[level])
    assert (row["verdict"], row["vm_min_pu"]) == ("secure", pytest.approx(machines, abs=1e-4))
    row = row_of(client, TRIP, voltage_levels=[level | {"vm_min_pu": network + 0.005}])
    assert (row["broken"], row["vm_min_bus_name"]) == (["vm_min_pu"], "=East")
    assert row["vm_min_limit_pu"] == network + 0.005
    row = row_of(
        client, TRIP, vm_min_pu=machines - 0.005, voltage_levels=[level | {"vm_min_pu": None}]
    )
    assert row["verdict"] == "secure"


def test_a_star_point_is_no_bus_for_voltage_limits(client, services):
    grid = three_machines()
    star = {"17": "t:star"}
    services.grids.add(
        replace(
            grid,
            name="star",
            bus_ids=(*grid.bus_ids[:-1], "t:star"),
            bus_rows={star.get(bus, bus): row for bus, row in grid.bus_rows.items()},
            branches=tuple(replace(b, to_bus=star.get(b.to_bus, b.to_bus)) for b in grid.branches),
        )
    )
    [row] = rows_of(client, run(client, **STUDY | {"model": None}, grid="star", scenarios=[{}]))
    assert (row_of(client, {})["vm_min_bus"], row["vm_min_bus"]) == ("17", "16")


def test_the_margin_above_an_envelope_is_that_of_a_fine_simulation(client):
    curves = simulated(client, FAULT)
    since_s, vm_pu = curves["time_s"] - 0.25, np.abs(curves["voltages"][0]).min(axis=1)
    for points in ([(0, 0.5), (0.333, 0.5), (0.333, 0.95)], [(0.12, 0.85), (1, 0.9)], [(0, 0.6)]):
        floor_pu = np.interp(since_s + 1e-9, *zip(*points, strict=True), left=np.nan)
        true = np.nanmin(vm_pu - floor_pu)
        envelope = [{"after_s": after_s, "vm_pu": pu} for after_s, pu in points]
        row = row_of(client, FAULT, recovery_envelope=envelope)
        low, high = row["ranges"]["envelope_margin_pu"]
        assert low < true == pytest.approx(row["envelope_margin_pu"], abs=1e-3)
        assert true < high
    assert row["verdict"] == "secure"
    late = [{"after_s": 20, "vm_pu": 1.1}]
    assert row_of(client, FAULT, recovery_envelope=late)["verdict"] == "unsure"
    assert (
        row_of(client, FAULT, recovery_envelope=[late[0] | {"after_s": 1}])["verdict"] == "insecure"
    )


def test_limits_that_apply_to_nothing_or_contradict_are_refused(client):
    point = {"after_s": 1, "vm_pu": 0.8}
    cases = [
        ({"voltage_levels": [{"min_kv": 400, "vm_min_pu": 0.9}]}, "20, 230 kV"),
        ({"voltage_levels": [{"min_kv": 100}, {"min_kv": 10}]}, "overlap"),
        ({"vm_max_pu": 1.1, "voltage_levels": [{"vm_min_pu": 1.1}]}, "must be below"),
        ({"recovery_envelope": [point, point | {"after_s": 0}]}, "order"),
    ]
    for limits, cause in cases:
        assert cause in refusal(submit(client, **STUDY, limits=limits))[1]
    assert "no branch ratings" in refusal(submit(client, limits={"loading_percent": 100}))[1]


def test_one_machines_mode_is_the_swing_equations_before_and_after_a_trip(client, services):
    machine = ClassicalMachine(inertia_s=4, damping_pu=6)
    lines = [(1, 2, 0, 0.4), (1, 2, 0, 0.4)]
    services.grids.add(series_grid("one", [1, 2], lines, {}, {2: (0.6, machine)}, 1, ()))

    def expected(x_pu):
        v = np.exp(1j * np.arcsin(0.6 * x_pu))
        emf = v + machine.impedance_pu * (v - 1) / (1j * x_pu)
        stiffness = emf.real / (x_pu + machine.impedance_pu.imag)
        value = np.roots([8, 6, 2 * np.pi * 50 * stiffness])[0]
        return pytest.approx(
            [abs(value.imag) / (2 * np.pi), -100 * value.real / abs(value)], rel=1e-4
        )

    study = STUDY | {"model": None, "grid": "one", "elements": "branches"}
    path = run(client, **study, limits={"mode_damping_percent": 20})
    [[mode]] = [each["modes"] for each in client.get(path).json()["result"]["modes"]]
    row = rows_of(client, path)[0]
    assert [mode["frequency_hz"], mode["damping_percent"]] == expected(0.2)
    assert [row["mode_frequency_hz"], row["mode_damping_percent"]] == expected(0.4)
    assert (row["broken"], [u["unit"] for u in mode["units"]]) == (
        ["mode_damping_percent"],
        ["2:1"],
    )


def test_a_models_modes_name_the_units_and_leave_out_those_that_are_off(client):
    off = {"load_scale": 0.7, "sources_out": ["2"], "branches_out": ["2"]}
    client.post(f"/v1/grids/{GRID}/snapshots", json={"name": "off", "dispatch": off})
    modes = {"count": 9, "after_contingencies": True}
    path = run(client, **STUDY, snapshot="off", scenarios=[{}], modes=modes)
    [found] = client.get(path).json()["result"]["modes"]
    mode = found["modes"][0]
    sides = sorted([(u["unit"], u["name"]) for u in mode[side]] for side in ("units", "against"))
    assert (found["snapshot"], sides) == ("off", [[("1:1", None)], [("3:1", "Dam")]])
    assert rows_of(client, path)[0]["mode_frequency_hz"] == pytest.approx(mode["frequency_hz"])

    kick = {"snapshot": "off", "events": [event("fault", 0, clear_s=0.01, bus="17", x_pu=1)]}
    speed = as_npz(client, kick, grid=GRID, t_end_s=4, dt_s=0.001, outputs=["units"])
    apart = np.subtract(*speed["unit_speed_deviation_pu"][0, 500:, ::2].T)
    zeros_s = np.flatnonzero(np.diff(np.sign(np.diff(apart)))) / 1000
    low_hz, high_hz = mode["frequency_range_hz"]
    assert low_hz < 0.5 / np.diff(zeros_s[: 1 + (len(zeros_s) - 1) // 2 * 2]).mean() < high_hz


LIST = "name;type;id\nSüd;line;4\nDam;generator;3\nGone;line;99\nDouble;line;4\nDouble;line;5\n"


def test_a_list_from_a_form_is_studied_and_what_is_left_out_is_named(client, services):
    for name, out in (("all", []), ("repairs", ["4"])):
        stored = {"name": name, "dispatch": {"branches_out": out}}
        client.post(f"/v1/grids/{GRID}/snapshots", json=stored).raise_for_status()
    form = {"settings": json.dumps(STUDY | {"snapshots": ["all", "repairs"]})}
    reply = client.post("/v1/studies", data=form, files={"contingency_list": LIST.encode("cp1252")})
    finish(services, reply.json()["id"])
    path = reply.headers["location"]
    rows, result = rows_of(client, path), client.get(path).json()["result"]
    assert sorted((row["snapshot"], row["name"], len(row["events"])) for row in rows) == [
        *[("all", "Dam", 1), ("all", "Double", 2), ("all", "Süd", 1)],
        *[("repairs", "Dam", 1), ("repairs", "Double", 1)],
    ]
    left_out = [(each["name"], each["line"], each["snapshots"]) for each in result["not_simulated"]]
    assert left_out == [("Süd", 2, ["repairs"]), ("Gone", 4, ["all", "repairs"])]
    assert "Gone" in result["notes"][0]
    assert client.get(f"{path}/scenarios/4").json()["events"][0]["branch"] == "5"

    foreign = {"text": "branch\n99"}
    assert "no branch '99'" in refusal(submit(client, **STUDY, contingency_list=foreign))[1]


def test_the_command_takes_a_list_with_faults_and_shows_names(client, data_dir, tmp_path):
    (file := tmp_path / "list.csv").write_text(LIST, encoding="utf-16")
    options = "--contingencies", "faults", "--t-end-s", 2, "--out", tmp_path / "out.csv"
    given = "study", "--model", "mine@1", "--contingency-list", file, "--data-dir", data_dir
    said = CliRunner().invoke(main, list(map(str, (*given, *options)))).output
    assert "left out Gone (line 4): The grid has no branch '99'." in said
    assert "Süd: Fault on branch 4 (16-17, West - =East) at bus 16 (West)" in said
    assert "3:1 (Dam)" in said
    table = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (len(table), "'=East" in {row["vm_min_bus_name"] for row in table}) == (5, True)
    assert [e["at_s"] for e in json.loads(table[0]["events"])] == [0, 0.1, 0.1]
