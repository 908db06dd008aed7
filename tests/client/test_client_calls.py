"""Against a real `voltfold serve`."""

import json
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from socket import socket
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from augmented_machines import as_csv
from grid_cases.importers.samples import case
from service.api import calls
from service.api.calls import MODEL, NUDGE, admittance, event, islanding, load_mismatch_pu
from service.jobs.deployment import QUICK
from voltfold.client import Client, VoltfoldError, VoltfoldWarning, connection, jobs, transport
from voltfold.grid_cases.scenarios.scenario import Window

TRIP = event("trip_branch", branch="7")
ENDLESS = {name: value for name, value in QUICK.items() if name != "kind"} | {"epochs": 100_000}


def busy(retry_after="1"):
    headers = {"Content-Type": "application/problem+json", "Retry-After": retry_after}
    return 503, headers, json.dumps({"detail": "The queue is full."}).encode()


def lost(_):
    return None


@pytest.fixture
def pauses(monkeypatch):
    """Those between retries, which pass at once."""
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=lambda: 1 + sum(taken))
    monkeypatch.setattr(connection, "time", clock)
    return taken


def test_a_rollout_is_that_of_plain_json(client, server):
    expected = calls.one(server.http, NUDGE | {"events": [TRIP]}, outputs=["sources", "polar"])
    few = {np.int64(3): 0.95 * np.exp(-1j * np.radians(12))}
    run = client.rollout(MODEL, voltages=few, events=[TRIP], t_end_s=2, outputs=["sources"])
    np.testing.assert_allclose(run.voltages, calls.complex_of(expected["voltages"]), atol=1e-10)
    np.testing.assert_allclose(run.va_degree, expected["voltages"]["va_degree"], atol=1e-8)
    np.testing.assert_allclose(run.outputs["source_p_mw"], expected["sources"]["p_mw"], atol=1e-7)
    np.testing.assert_array_equal(abs(run.at(4)), run.vm_pu[:, 3])
    assert (run.origin, run.source_buses) == (f"{MODEL}@1", ["1", "3", "6", "8"])
    assert (run.status, run.trust, run.reliable) == ("ok", "inside", True)


def test_chosen_buses_come_in_single_precision(client):
    whole = client.rollout(MODEL, events=[TRIP], t_end_s=2)
    run = client.rollout(MODEL, events=[TRIP], t_end_s=2, buses=np.r_[9, 4], precision="single")
    assert (run.bus_ids, run.engine, "engine" in run.outputs) == (["9", "4"], "compiled", False)
    np.testing.assert_array_equal(run.at(4), whole.at(4).astype(np.complex64), strict=True)
    assert client.simulation(MODEL, t_end_s=2, buses=[]).voltages.shape == (21, 0)


def test_units_and_the_error_estimate_are_those_of_plain_json(client, server):
    expected = calls.one(server.http, {"events": [TRIP]}, outputs=["units"])
    runs = client.rollouts(MODEL, [{}, {"events": [TRIP]}], t_end_s=2, outputs=["units"])
    assert runs.unit_ids == runs[1].unit_ids == [unit["id"] for unit in client.grid(MODEL).units]
    np.testing.assert_array_equal(runs[1].outputs["unit_p_mw"], expected["units"]["p_mw"])
    assert runs.error_estimate[1] == runs[1].error_estimate == expected["trust"]["error_estimate"]
    assert np.isnan(client.simulation(MODEL, t_end_s=1).error_estimate)


def test_a_streamed_batch_starts_from_its_rows_and_meets_the_load_equations(client):
    grid = client.grid(MODEL)
    np.testing.assert_allclose(grid.admittance, admittance(), atol=1e-12)
    starts = np.tile(grid.operating_point, (1500, 1)).copy(order="F")
    starts[:, 2] *= np.exp(1j * np.linspace(-0.05, 0.05, len(starts)))
    runs = client.rollouts(MODEL, starts)
    assert runs.voltages.shape == (len(starts), 101, 14)
    np.testing.assert_allclose(runs.at("3")[:, 0], starts[:, 2], atol=1e-12)
    assert np.abs(load_mismatch_pu(runs.voltages[::50], admittance())).max() < 1e-9
    alone = client.rollout(MODEL, voltages=starts[-1])
    np.testing.assert_allclose(runs[-1].voltages, alone.voltages, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.csr_array])
def test_a_matrix_goes_to_each_scenario_without_its_own(client, form):
    lopsided = admittance(7)
    lopsided[3, 6] *= 1.01  # shows a transposed matrix
    runs = client.simulations(MODEL, [{}, {"admittance": admittance()}], admittance=form(lopsided))
    for run, matrix in zip(runs, (lopsided, admittance()), strict=True):
        assert np.abs(load_mismatch_pu(run.voltages, matrix)).max() < 1e-9


def test_a_matrix_of_a_smaller_grid_is_refused_wherever_it_goes(client):
    small = {"admittance": admittance()[:13, :13]}
    for call in (
        lambda: client.rollout(MODEL, **small),
        lambda: client.study(MODEL, scenarios=[small]),
        lambda: client.estimate("ieee14-fleet", [0], np.ones((1, 14), complex), **small),
    ):
        with pytest.raises(VoltfoldError, match=r"admittance.shape: is \(13, 13\) but needs 14"):
            call()


def test_stopped_and_outside_rollouts_warn_at_the_callers_line(client):
    island = {"events": islanding()}
    wild = {"voltages": {"3": {"va_degree": -80}}}
    with pytest.warns(VoltfoldWarning, match=r"2 of 3 .*\(1 stopped, 1 outside") as caught:
        runs = client.rollouts(MODEL, [{}, island, wild])
    assert caught[0].filename == __file__
    assert runs.reliable.tolist() == [True, False, False]
    assert (runs[1].status, runs[1].stopped_at_s) == ("islanded", 0.5)
    assert np.isnan(runs[1].voltages[-1]).all()
    assert "stopped at 0.5 s, islanded" in repr(runs[1])
    with pytest.warns(VoltfoldWarning, match="outside of what the model") as caught:
        run = client.rollout(MODEL, **wild)
    assert run.reasons
    assert run.reasons in str(caught[0].message)


@pytest.mark.parametrize(
    ("question", "status", "field"),
    [
        ({"voltages": np.ones(13, complex)}, 422, "scenarios[0].voltages.re"),
        ({"t_end": 5}, 422, "t_end"),
        ({"voltages": np.ones(14)}, None, "voltages"),
        ({"voltages": {"3": {"vm_pu": np.nan}}}, None, "scenarios[0].voltages.3.vm_pu"),
        ({"admittance": admittance()[:13]}, None, "admittance"),
        ({"events": [object()]}, None, "request"),
    ],
)
def test_a_refusal_names_its_field(client, question, status, field):
    with pytest.raises(VoltfoldError) as caught:
        client.rollout(MODEL, **question)
    assert (caught.value.status, caught.value.field) == (status, field)
    assert str(caught.value).startswith(f"{field}: ")


@pytest.mark.parametrize(
    "name", ["", "..", "../models", "ieee14/", "ieee14?a", "ieee14#", "%69eee14"]
)
def test_a_name_is_never_read_as_more_of_the_url(client, name):
    with pytest.raises(VoltfoldError) as caught:
        client.grid(name)
    assert repr(name) in caught.value.detail


def test_an_estimate_finds_the_parameters_and_its_window_can_be_continued(client):
    true = {bus: {"k_p": 7.5, "tau_p_s": 0.8} for bus in (1, 3, 6, 8)}
    swing = {bus: {"va_degree": angle} for bus, angle in ((1, 8), (3, -6), (8, -6))}
    run = client.simulation(MODEL, voltages=swing, parameters=true, t_end_s=2, dt_s=0.02)
    estimate = client.estimate("ieee14-fleet", run.time_s, run.voltages, refine=True)
    assert estimate.parameters["3"] == pytest.approx(true[3], rel=0.05)
    later = client.rollout("ieee14-fleet", history={"time_s": run.time_s, "voltages": run.voltages})
    np.testing.assert_allclose(later.voltages[0], run.voltages[-1], atol=1e-3)


def test_a_window_in_a_file_is_read_with_its_events_and_its_column_map(client, tmp_path):
    true = {bus: {"k_p": 7.5, "tau_p_s": 0.8} for bus in (1, 3, 6, 8)}
    events = [{"type": "fault", "at_s": 0.21, "clear_s": 0.31, "bus": "4", "x_pu": 0.2}]
    run = client.simulation(MODEL, events=events, parameters=true, t_end_s=2, dt_s=0.02)
    text = as_csv(Window(run.time_s, run.voltages), run.bus_ids)
    (file := tmp_path / "window.csv").write_bytes(text.replace(b"vm_pu_3,", b"NORTH,"))
    given = {"events": events, "columns": {"NORTH": "vm_pu_3"}, "refine": True}
    estimate = client.estimate_from_file("ieee14-fleet", file, **given)
    assert estimate.parameters["3"] == pytest.approx(true[3], rel=0.05)
    with pytest.raises(VoltfoldError, match=r"\b3\b"):
        client.estimate_from_file("ieee14-fleet", file, events=events)


def test_a_load_model_is_a_word_or_shares(client, tmp_path):
    (path := tmp_path / "two.m").write_text(case())
    for load_model, words in (
        ("current", "P and Q as constant current"),
        ({"p": {"power": np.float32(0.25), "current": 0.75}}, "P as 25% constant power + 75%"),
    ):
        assert words in client.add_grid("two", path, load_model=load_model).report[-1]
        client.delete_grid("two")
    for wrong in ("zip", {}, {"p": {"power": 2}}, {"p": {"power": np.nan}}, {"p": {"power": 1j}}):
        with pytest.raises(VoltfoldError) as refused:
            client.add_grid("two", path, load_model=wrong)
        assert refused.value.field == "load_model"


def test_a_pandapower_net_becomes_a_grid_and_arrays_its_recordings(client):
    with warnings.catch_warnings(action="ignore"):
        import pandapower
        from pandapower.networks import case9

        pandapower.runpp(net := case9(), numba=False)
    grid = client.add_grid("nine", net, frequency_hz=60, dynamics={"all": {"type": "classical"}})
    rows = [grid.bus_rows[str(bus)] for bus in net.bus.index]
    np.testing.assert_allclose(abs(grid.operating_point[rows]), net.res_bus.vm_pu, atol=1e-6)
    assert (grid.frequency_hz, grid.sources[0]["device"]["type"]) == (60, "classical")
    variant = client.add_variant("nine-droop", "nine", {"all": {"type": "droop"}})
    assert variant.sources[0]["device"]["type"] == "droop"
    with pytest.raises(VoltfoldError, match="it holds a Grid where"):
        client.train("nine", grid=variant)

    events = [[event("load_step", bus=4, dp_mw=dp_mw)] for dp_mw in (5, 10, 15)]
    runs = client.simulations(
        "nine", [{"events": e} for e in events], t_end_s=1, dt_s=0.02, accept_assumed=True
    )
    axes = {"time_s": runs.time_s, "bus_ids": runs.bus_ids}
    client.add_dataset(
        "steps", axes | {"voltages": runs.voltages[:2]}, grid="nine", events=events[:2]
    )
    last = axes | {"voltages": runs.voltages[1:]}
    with pytest.raises(VoltfoldError, match="held=") as refused:
        client.add_runs("steps", last, events=[[], events[2]])
    held = str(refused.value).partition("held=")[2].split()[0]
    client.add_runs("steps", held=held, events=[[], events[2]], leave_out_failed=True)
    assert len(client.dataset("steps")["runs"]) == 3

    client.delete_dataset("steps")
    client.delete_grid("nine")
    assert "steps" not in client.datasets()
    assert {"nine", "nine-droop"}.intersection(client.grids()) == {"nine-droop"}


def test_models_are_exported_imported_and_aliased(client, tmp_path):
    client.export_model(MODEL, 1, tmp_path / "model.zip")
    for version in (1, 2):
        assert client.import_model("copy", tmp_path / "model.zip")["version"] == version
        client.set_alias("copy", version)
    assert client.rollout("copy").origin == "copy@2"
    with pytest.raises(VoltfoldError, match="Nothing was changed"):
        client.roll_back("copy", from_version=1)
    assert client.roll_back("copy")["aliases"] == {"production": 1}
    client.delete_model("copy", 2)
    assert client.model("copy")["versions"] == [1]
    client.delete_alias("copy", "production")
    client.set_alias("copy", 1, "staging")
    client.delete_model("copy", with_aliases=True)
    assert "copy" not in [model["name"] for model in client.models()]


def test_verdicts_come_in_the_order_of_their_scenarios(client):
    collapse = {"type": "load_step", "at_s": 0, "bus": "14", "dp_mw": 5000}
    rows = client.verdicts(None, [{}, {"events": [collapse]}], grid=MODEL, t_end_s=2)
    assert [row["verdict"] for row in rows] == ["secure", "insecure"]


def test_a_schedule_is_paused_resumed_and_deleted(client):
    made = client.add_schedule("0 2 29 2 *", {"kind": "study", "model": MODEL})
    assert client.pause_schedule(made["id"])["paused"]
    assert client.resume_schedule(made["id"]) in client.schedules()
    client.delete_schedule(made["id"])
    assert made["id"] not in [schedule["id"] for schedule in client.schedules()]


def test_waiting_on_a_study_survives_a_restart_and_gives_all_rows(
    client, server, monkeypatch, capsys
):
    monkeypatch.setattr(jobs, "PAGE_ROWS", 2)
    scenarios = [{"admittance": sparse.coo_array(admittance(k))} for k in (3, 7, 10)]
    study = client.study(MODEL, scenarios=scenarios, t_end_s=2)
    server.kill("server")
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(study.wait)
        server.start()
        assert sum(waiting.result()["verdicts"].values()) == 3
    shown = capsys.readouterr().err
    assert "waiting for the server" in shown
    assert "study 100%" in shown
    rows = client.job(study.id).rows()
    assert sorted(row["scenario"] for row in rows) == [0, 1, 2]
    run = client.rollout(MODEL, t_end_s=2, dt_s=0.01, **study.scenario(rows[0]["scenario"]))
    assert run.vm_pu.min() == pytest.approx(rows[0]["vm_min_pu"], abs=1e-4)


def test_ctrl_c_and_a_timeout_leave_the_job_and_say_how_to_find_it(client, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    job = client.train("endless", **ENDLESS)
    way_back = f"client.job({job.id!r})"
    try:
        with pytest.raises(VoltfoldError, match="time to wait is over") as late:
            job.wait(0)
        monkeypatch.setattr(
            jobs, "time", SimpleNamespace(sleep=interrupt, monotonic=time.monotonic)
        )
        with pytest.raises(KeyboardInterrupt) as interrupted:
            job.wait()
        assert way_back in late.value.detail
        assert way_back in interrupted.value.__notes__[0]
        assert job.state()["status"] in ("queued", "running")
    finally:
        job.cancel()
    with pytest.raises(VoltfoldError, match="was cancelled"):
        job.wait()
    job.delete()
    assert job.id not in [each["id"] for each in client.jobs()]


def test_a_job_that_fails_raises_with_its_error(client, server):
    first = client.train("endless", **ENDLESS)  # keeps the next one waiting
    name = client.add_variant("damaged", MODEL, {}).name
    job = client.train("never", grid=name)
    (server.data_dir / "grids" / name / "grid.json").write_text("{")
    first.cancel()
    with pytest.raises(VoltfoldError, match=f"Job {job.id} failed") as caught:
        job.wait(progress=False)
    assert job.state()["error"] in caught.value.detail


def test_a_system_is_trained_rolled_out_and_estimated(client, server):
    assert "rlc" in [system["name"] for system in client.systems()]
    with pytest.warns(VoltfoldWarning, match="circuit@1 is stored but was not promoted"):
        client.train("circuit", system="rlc", runs=8, epochs=1).wait(progress=False)
    with pytest.raises(VoltfoldError, match=r"^ranges: "):
        client.augment("circuit@1", ranges={"k_p": np.array([1, 2])})
    example = server.http.get("/v1/systems/rlc/example", params={"model": "circuit@1"}).json()
    starts = np.array([example["scenarios"][0]["state"]])
    with warnings.catch_warnings(action="ignore", category=VoltfoldWarning):  # it is a poor model
        first = client.system_rollouts("rlc", "circuit@1", starts, dt_s=0.1)
        history = {"time_s": first.time_s, "states": first.states[0]}
        estimate = client.system_estimate("rlc", "circuit@1", **history)
        runs = client.system_rollouts("rlc", "circuit@1", [{"history": history}])
    np.testing.assert_allclose(first.states[:, 0], starts)
    np.testing.assert_allclose(runs.states[:, 0], first.states[:, -1])
    assert estimate.parameters
    for name, value in estimate.parameters.items():
        assert runs.outputs[f"parameter_{name}"] == pytest.approx([value])


def test_503_is_tried_again_after_the_time_that_it_names(relay, pauses):
    in_a_minute = format_datetime(datetime.now(UTC) + timedelta(seconds=60), usegmt=True)
    relay.faults += [busy("3"), busy(in_a_minute), busy("soon")]
    assert relay.client.add_variant("patient", MODEL, {}).name == "patient"
    assert [round(pause, -1) for pause in pauses] == [0, 60, 0]
    assert 3 <= pauses[0] < 3.2


@pytest.mark.parametrize(("retry_after", "tries"), [("4", 3), ("3600", 1)])
def test_retries_end_with_the_servers_own_words(relay, pauses, retry_after, tries):
    relay.faults += [busy(retry_after)] * 10
    with (
        Client(relay.url, "the-key", retry_s=10) as client,
        pytest.raises(VoltfoldError, match=r"^The queue is full\.$") as caught,
    ):
        client.rollout(MODEL)
    assert caught.value.status == 503
    assert [headers["X-API-Key"] for headers in relay.seen] == ["the-key"] * tries


def test_a_spoiled_reply_is_asked_for_again_but_not_for_ever(client, relay, pauses):
    def changed(content):
        return content[:500] + bytes([content[500] ^ 1]) + content[501:]

    relay.faults += [lambda content: content[:-1], changed]
    run = relay.client.rollout(MODEL, **NUDGE)
    np.testing.assert_array_equal(run.voltages, client.rollout(MODEL, **NUDGE).voltages)
    relay.faults += [changed] * 4
    with pytest.raises(VoltfoldError, match="cut short or damaged"):
        relay.client.rollout(MODEL)
    assert len(relay.seen) == 6


def test_a_job_whose_reply_is_lost_is_made_once(client, relay, pauses):
    relay.faults += [lost, (504, {}, b"")]
    job = relay.client.train("once", **ENDLESS)
    job.cancel()
    assert [each["id"] for each in client.jobs() if each["request"]["model"] == "once"] == [job.id]


@pytest.mark.parametrize("fault", [lost, (503, {"Retry-After": "1"}, b"from a proxy")])
def test_another_change_that_may_have_been_made_is_not_repeated(client, relay, pauses, fault):
    relay.faults.append(fault)
    with pytest.raises(VoltfoldError, match="may have taken effect"):
        relay.client.add_schedule("0 3 29 2 *", {"kind": "study", "model": MODEL})
    assert len(relay.seen) == 1
    made = [each for each in client.schedules() if each["cron"] == "0 3 29 2 *"]
    assert len(made) == (fault is lost)
    for schedule in made:
        client.delete_schedule(schedule["id"])


def test_the_environments_proxy_is_used_with_its_login_but_not_for_this_machine(
    relay, url, monkeypatch
):
    monkeypatch.setenv("http_proxy", relay.url.replace("://", "://me:p%40ss@"))
    monkeypatch.setenv("no_proxy", "other.invalid")
    relay.faults.append((200, {}, b'{"grids": [{"name": "far"}]}'))
    with Client("http://you:word@voltfold.invalid") as far, Client(url) as near:
        assert far.grids() == ["far"]
        assert MODEL in near.grids()
    [seen] = relay.seen
    assert (seen["Host"], seen["Authorization"]) == ("voltfold.invalid", "Basic eW91OndvcmQ=")
    assert seen["Proxy-Authorization"] == "Basic bWU6cEBzcw=="


def test_a_change_whose_reply_a_proxy_loses_is_not_repeated(relay, pauses, monkeypatch):
    monkeypatch.setenv("http_proxy", relay.url)
    relay.faults += [(200, {}, b'{"grids": []}'), (200, {}, None), (204, {}, b"")]
    with Client("http://voltfold.invalid") as far:
        far.grids()
        with pytest.raises(VoltfoldError, match="may have taken effect"):
            far.delete_grid("none")
    assert len(relay.seen) == 2


def test_calls_in_a_row_share_a_connection(client, monkeypatch):
    monkeypatch.setattr(transport, "_KEEP_ALIVE_S", np.inf)
    starts = np.tile(client.grid(MODEL).operating_point, (800, 1))
    made, connect = [], socket.connect
    monkeypatch.setattr(socket, "connect", lambda *given: made.append(1) or connect(*given))
    for count in (1, len(starts), 1):
        client.rollouts(MODEL, starts[:count])
        with pytest.raises(VoltfoldError, match="no grid"):
            client.grid("none")
    assert not made


def test_a_study_takes_a_list_and_gives_its_changes_and_redispatches(client, tmp_path):
    (file := tmp_path / "list.csv").write_text("name,branch\nOne,1\nNone,99\n")
    settings = {"contingency_list": file, "t_end_s": 2}
    first = client.study(grid=MODEL, **settings)
    second = client.study(grid=MODEL, **settings, limits={"frequency_max_hz": 50.05})
    for study in (first, second):
        with pytest.warns(VoltfoldWarning, match="Not simulated.*None"):
            study.wait(progress=False)
    changes = second.changes()
    assert (changes["since"], changes["counts"]["worse"]) == (first.id, 1)
    [best] = second.redispatches(0, count=1)
    assert best["severity"] < second.rows()[0]["severity"]


def test_a_study_gives_its_report_and_its_next_runs_to_compare_with(client, tmp_path):
    study = client.study(MODEL, elements="sources", t_end_s=2, limits={"settling_s": 5})
    study.report(page := tmp_path / "study.html", rows=2)
    assert "worst 2 of 4 scenarios" in page.read_text()
    study.next_runs(listing := tmp_path / "events.json", count=1)
    [asked] = (events := json.loads(listing.read_text())).values()
    run = client.simulation(MODEL, events=asked["events"], t_end_s=asked["t_end_s"], dt_s=0.02)
    arrays = {"time_s": run.time_s, "bus_ids": run.bus_ids, "voltages": run.voltages}
    [found] = client.compare(MODEL, arrays, events=events, buses=[3])["runs"]
    assert (found["swing_error"] < 0.05, found["curves"]["buses"]) == (True, ["3"])
