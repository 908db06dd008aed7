"""Metrics, request ids and the log."""

import json
import logging
from datetime import UTC, datetime

import pytest
import structlog
from prometheus_client.parser import text_string_to_metric_families

from service.api.calls import MODEL, NUDGE, event, islanding, send, with_events
from voltfold.grid_cases.errors import InputError
from voltfold.service.api.middleware import request_logging
from voltfold.service.logs import configure_logging, hide_in_logs

log = logging.getLogger("voltfold.test")


def scrape(client):
    """By name and then the labels' values, in the labels' alphabetical order."""
    return {
        (s.name.removeprefix("voltfold_"), *(s.labels[k] for k in sorted(s.labels))): s.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for s in family.samples
    }


@pytest.fixture
def logged(capsys):
    """Call it to start logging; call what it returns for the lines so far."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level

    def start(log_format="json"):
        configure_logging(log_format)
        return lambda: capsys.readouterr().err.splitlines()

    yield start
    root.handlers, root.level = handlers, level
    logging.getLogger("voltfold").setLevel(logging.NOTSET)
    logging.captureWarnings(False)
    structlog.reset_defaults()


def test_metrics_count_what_was_served(client, services):
    absurd = with_events(event("setpoint_step", bus="6", dp_mw=50_000))
    cut = with_events(*islanding())
    rollouts = send(client, {}, NUDGE, cut, absurd).json()["rollouts"]
    send(client, {}, grid=MODEL)
    send(client)
    seen = scrape(client)
    assert seen["requests_total", "POST", "/v1/rollouts", "200"] == 1
    assert seen["requests_total", "POST", "/v1/rollouts", "422"] == 1
    assert seen["request_duration_seconds_count", "/v1/rollouts"] == 2
    assert (seen["batch_size_sum", "rollout"], seen["batch_size_sum", "simulation"]) == (4, 1)
    assert (seen["queue_wait_seconds_count", "cpu"], seen["queue_depth", "cpu"]) == (2, 0)
    assert seen["rollouts_total", MODEL, "ok", "inside"] == 2
    assert seen["rollouts_total", MODEL, "islanded", "inside"] == 1
    assert seen["rollouts_total", MODEL, rollouts[3]["status"], "outside"] == 1
    assert seen["residual_pu_sum", MODEL] == max(r["max_residual_pu"] for r in rollouts)
    assert seen["jobs", "queued"] == seen["jobs", "failed"] == 0
    age = datetime.now(UTC) - services.models.card(services.models.resolve(MODEL)).created
    assert seen["model_age_seconds", MODEL] == pytest.approx(age.total_seconds(), abs=120)


def test_what_users_type_makes_no_new_series(client):
    def wander(word):
        client.get(f"/v1/grids/{word}")
        client.get(f"/{word}")
        client.request(word.upper(), "/healthz")
        send(client, {}, model=word)
        return set(scrape(client))

    wander("first")
    series = wander("second")
    assert wander("third") == series
    assert ("requests_total", "GET", "/v1/grids/{name}", "404") in series


def test_a_request_is_logged_with_its_id_and_without_its_secrets(client, logged):
    lines = logged()
    reply = client.get("/v1/grids?token=hunter2", headers={"Authorization": "Bearer hunter2"})
    client.get("/healthz")
    (line,) = [text for text in lines() if "voltfold.service" in text]
    assert "hunter2" not in line
    facts = {"path": "/v1/grids", "status": 200, "request_id": reply.headers["x-request-id"]}
    assert json.loads(line).items() >= facts.items()


def test_a_flood_of_refusals_is_counted_and_not_logged_one_by_one(
    client, services, logged, set_limits, monkeypatch
):
    set_limits(queued_requests=1)
    lines = logged()
    with services.workers.cpu.place_for_slices():
        for every_s in (1e9, 1e9, 1e9, 0):
            monkeypatch.setattr(request_logging, "REFUSAL_LOGGED_EVERY_S", every_s)
            assert send(client, {}).status_code == 503
    ours = [json.loads(text) for text in lines() if "voltfold.service" in text]
    assert [line["more_refused"] for line in ours] == [0, 2]
    assert scrape(client)["requests_total", "POST", "other", "503"] == 4


def test_a_callers_request_id_is_kept_only_if_it_is_plain(client):
    for given, kept in (("run-7.a", True), ("a b<script>", False), ("x" * 65, False)):
        reply = client.get("/nowhere", headers={"X-Request-ID": given})
        assert (reply.headers["x-request-id"] == given) is kept


def test_a_crash_is_a_500_that_points_at_its_traceback(app, client, logged):
    def broken():
        raise PermissionError("a private detail")

    app.add_api_route("/broken", broken)
    lines = logged()
    reply = client.get("/broken")
    request_id = reply.headers["x-request-id"]
    assert (reply.status_code, reply.headers["content-type"]) == (500, "application/problem+json")
    assert request_id in reply.json()["detail"]
    assert "private" not in reply.text
    first = json.loads(lines()[0])
    assert (first["request_id"], "a private detail" in first["exception"]) == (request_id, True)


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_secrets_are_hidden_and_text_cannot_forge_a_line(logged, log_format):
    lines = logged(log_format)
    hide_in_logs('key-"hunter2"')
    log.info("%s", 'a\nERROR \x1b[31m key-"hunter2"', extra={"to": "redis://:hunter2@x@cache/0"})
    structlog.get_logger("voltfold.test").info("b", to="unix:///run/r.sock?password=hunter2&db=0")
    first, second = lines()
    assert "\x1b" not in first
    assert "redis://:[hidden]@cache/0" in first
    log.error("c", exc_info=ConnectionError("redis://user:hunter2@cache"))
    assert "hunter2" not in "".join([first, second, *lines()])


def test_a_misspelt_log_setting_is_refused(monkeypatch):
    monkeypatch.setenv("VOLTFOLD_LOG_LEVEL", "loud")
    with pytest.raises(InputError, match=r"VOLTFOLD_LOG_LEVEL.*debug"):
        configure_logging()
