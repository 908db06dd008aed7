"""Keys, and the checks that keep other machines and other sites out."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.api.calls import refusal, send
from voltfold.grid_cases.errors import InputError
from voltfold.service.api.access import Access
from voltfold.service.api.app import create_app

READ, ADMIN = "read-0123456789abcdef", "admin-0123456789abcdef"
BOTH = Access(READ, ADMIN)
VARIANT = "/v1/grids/ieee14/variants"
BODY = {"name": "copy", "dynamics": {}}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture
def connect(client, services):
    def connected(access, **options):
        return type(client)(create_app(services, access), str(client.base_url), **options)

    return connected


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.2:80", "[::1]:8000"])
def test_without_keys_this_machine_may_do_everything(client, host):
    own_page = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert client.post(VARIANT, json=BODY, headers=own_page).status_code == 201


def test_a_rebound_name_is_refused(client):
    for host in ("evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "a@localhost", ""):
        for path in ("/v1/grids", "/healthz"):
            reply = client.get(path, headers={"Host": host, "Origin": f"http://{host}"})
            assert refusal(reply, 403)[0] == "Host"


def test_a_page_on_another_site_cannot_drive_the_server(client, services):
    for origin in ("https://evil.test", "null", "", "http://127.0.0.1:3000", "http://127.0.0.1"):
        reply = client.post(VARIANT, json=BODY, headers={"Origin": origin})
        assert refusal(reply, 403)[0] == "Origin"
    assert "copy" not in services.grids.names()
    preflight = client.options(VARIANT, headers={"Origin": "https://evil.test"})
    assert "access-control-allow-origin" not in preflight.headers


def test_another_site_may_link_to_the_docs_but_not_embed_anything(client):
    elsewhere = {"Sec-Fetch-Site": "cross-site"}
    linked = client.get("/docs", headers=elsewhere | {"Sec-Fetch-Mode": "navigate"})
    assert (linked.status_code, linked.headers["x-frame-options"]) == (200, "DENY")
    embedded = client.get("/v1/grids", headers=elsewhere | {"Sec-Fetch-Mode": "no-cors"})
    assert refusal(embedded, 403)[0] == "Origin"


def test_without_keys_another_machine_is_refused_however_the_app_was_started(connect):
    remote = {"client": ("192.0.2.7", 50000)}  # only a label: the test client opens no socket
    assert "no API key" in refusal(connect(Access(), **remote).get("/v1/grids"), 403)[1]
    assert connect(BOTH, **remote).get("/v1/grids", headers=bearer(READ)).status_code == 200
    assert connect(Access(), client=("::ffff:127.0.0.1", 1)).get("/v1/grids").status_code == 200


def test_a_missing_or_wrong_key_is_a_401_that_does_not_repeat_it(connect):
    client = connect(BOTH)
    wrong = bearer(READ[:-1]), bearer(""), {"Authorization": READ}, {"X-API-Key": b"\xe9" * 20}
    for headers in ({}, *wrong):
        reply = client.get(f"/v1/grids?api_key={READ}", headers=headers)
        assert refusal(reply, 401)[0] == "Authorization"
        assert reply.headers["www-authenticate"] == "Bearer"
        assert READ[:-1] not in reply.text


@pytest.mark.parametrize("carrier", [bearer, lambda key: {"X-API-Key": key}])
def test_the_read_key_reads_and_rolls_out_and_the_admin_key_does_all(connect, carrier):
    client = connect(BOTH)
    for headers in (carrier(READ), carrier(ADMIN)):
        assert client.get("/metrics", headers=headers).status_code == 200
        assert send(client, {}, headers=headers).status_code == 200
        assert send(client, {}, headers=headers, grid="ieee14").status_code == 200
    refusal(client.post(VARIANT, json=BODY, headers=carrier(READ)), 403)
    assert client.post(VARIANT, json=BODY, headers=carrier(ADMIN)).status_code == 201


def test_every_route_is_closed_unless_it_is_known_to_be_harmless(connect):
    client = connect(BOTH)
    client.app.add_api_route("/v1/added-later", lambda: {}, methods=["POST"])
    unlocked, for_readers = set(), set()
    for pattern, operations in client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            path = re.sub(r"{\w+}", "x", pattern)
            if client.request(method, path).status_code != 401:
                unlocked.add(pattern)
            as_reader = client.request(method, path, headers=bearer(READ))
            if method != "get" and as_reader.status_code != 403:
                for_readers.add(pattern)
    assert unlocked == {"/healthz", "/readyz"}
    systems = {"/v1/systems/{name}/rollouts", "/v1/systems/{name}/estimates"}
    grids = {"/v1/rollouts", "/v1/simulations", "/v1/verdicts", "/v1/estimates"}
    grids.add("/v1/estimates/file")
    assert for_readers == grids | systems


def test_only_the_admin_key_gets_a_models_weights(connect):
    client, path = connect(BOTH), "/v1/models/ieee14-droop/versions/1/archive"
    for spelling in (path, f"{path}/", f"{path}%0A", path.replace("/v", "/%76")):
        assert "VOLTFOLD_ADMIN_KEY" in refusal(client.get(spelling, headers=bearer(READ)), 403)[1]
    assert client.get(path, headers=bearer(ADMIN)).content.startswith(b"PK")
    assert client.get("/v1/models/ieee14-droop", headers=bearer(READ)).status_code == 200


def test_the_read_key_gets_no_kind_of_file(connect):
    client, kinds = connect(BOTH), set()
    for pattern, operations in client.get("/openapi.json").json()["paths"].items():
        path = re.sub(r"{\w+}", "x", pattern)
        if "get" in operations and client.get(path, headers=bearer(READ)).status_code != 403:
            kinds.update(operations["get"]["responses"]["200"]["content"])
    assert kinds == {"application/json", "text/csv", "text/html", "text/plain"}


def test_with_only_a_read_key_nothing_can_be_changed(connect):
    reply = connect(Access(read_key=READ)).post(VARIANT, json=BODY, headers=bearer(READ))
    assert "VOLTFOLD_ADMIN_KEY" in refusal(reply, 403)[1]


def test_the_docs_load_without_a_key_or_a_cdn_and_ask_for_the_key(connect):
    client = connect(BOTH)
    page = client.get("/docs").text
    assert not re.search(r"https?://", page)
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert {client.get(asset).status_code for asset in assets} == {200}
    assert {"bearer": []} in client.get("/openapi.json").json()["security"]
    assert client.get("/static-offline-docs/%2e%2e/v1/grids").status_code == 404


def test_allowed_hosts_narrow_the_names_and_admit_a_proxys_pages(connect):
    def status(client, **headers):
        return client.get("/v1/grids", headers=bearer(READ) | headers).status_code

    anywhere, named = connect(BOTH), connect(Access(READ, ADMIN, ("grid.example.org",)))
    assert status(anywhere, Host="other.test") == 200
    assert status(anywhere, Host="other.test", Origin="https://grid.example.org") == 403
    assert status(named, Host="other.test") == 403
    assert status(named, Host="grid.example.org:8000") == status(named, Host="192.0.2.1") == 200
    assert status(named, Origin="https://grid.example.org") == 200
    assert status(named, Origin="https://grid.example.org:444") == 403


def test_keys_come_from_variables_or_files(tmp_path):
    (tmp_path / "key").write_text(f"{ADMIN}\n")
    variables = {"VOLTFOLD_API_KEY": READ, "VOLTFOLD_ADMIN_KEY_FILE": str(tmp_path / "key")}
    assert Access.from_environment(variables) == BOTH
    assert Access.from_environment({"VOLTFOLD_API_KEY": ""}, [""]) == Access()
    assert READ not in repr(BOTH)


@pytest.mark.parametrize(
    ("variables", "hosts", "field"),
    [
        ({"API_KEY": "hunter2"}, [], "VOLTFOLD_API_KEY"),
        ({"API_KEY": " " * 20}, [], "VOLTFOLD_API_KEY"),
        ({"API_KEY": READ, "ADMIN_KEY": READ}, [], "VOLTFOLD_ADMIN_KEY"),
        ({"API_KEY": READ, "API_KEY_FILE": "key"}, [], "VOLTFOLD_API_KEY"),
        ({"ADMIN_KEY_FILE": READ}, [], "VOLTFOLD_ADMIN_KEY_FILE"),
        ({"ADMIN_KEY_FILE": "/dev/null"}, [], "VOLTFOLD_ADMIN_KEY_FILE"),
        ({}, ["grid.example.org"], "allowed_hosts"),
        ({"API_KEY": READ}, ["https://grid.example.org"], "allowed_hosts"),
    ],
)
def test_unsafe_settings_are_refused_without_quoting_a_key(variables, hosts, field):
    with pytest.raises(InputError) as caught:
        Access.from_environment({f"VOLTFOLD_{k}": v for k, v in variables.items()}, hosts)
    assert caught.value.field == field
    assert not re.search(f"{READ}|hunter2", str(caught.value))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from(["localhost", "127.0.0.1", "[::1]", "localhost:8000"]),
    st.text(".:@/#?[] \n-", max_size=2),
    st.booleans(),
)
def test_no_dressing_of_a_foreign_name_passes_for_loopback(local, glue, first):
    host = f"{local}{glue}evil.test" if first else f"evil.test{glue}{local}"
    assert Access().answers_to(local)
    assert not Access().answers_to(host)
