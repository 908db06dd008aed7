"""Versions, aliases, rollback and deletion."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from voltfold.grid_cases.errors import InputError
from voltfold.service.cli import main
from voltfold.service.jobs.records import Job, Use, now
from voltfold.service.registry.store import PRODUCTION, ModelStore, ModelVersion

QUESTION = {"model": "mine", "t_end_s": 0.2, "dt_s": 0.1, "scenarios": [{}]}


def point(client, alias, version, name="mine"):
    return client.put(f"/v1/models/{name}/aliases/{alias}", json={"version": version})


@contextmanager
def room_for(size):
    """Longer writes are cut off by the kernel, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_version_is_served_by_number_and_by_alias(client, add):
    add(), add()
    assert client.post("/v1/rollouts", json=QUESTION).status_code == 404
    assert point(client, "staging", 2).json()["aliases"] == {"staging": 2}
    point(client, PRODUCTION, 1)
    for reference, served in {"mine": 1, "mine@2": 2, "mine@staging": 2}.items():
        reply = client.post("/v1/rollouts", json=QUESTION | {"model": reference})
        assert reply.json()["model"] == f"mine@{served}"
    assert client.get("/v1/models/mine").json()["cards"]["2"]["grid"] == "ieee14"


@pytest.mark.parametrize(
    ("name", "alias", "version", "status"),
    [
        ("mine", PRODUCTION, 2, 404),
        ("mien", PRODUCTION, 1, 404),
        ("mine", "2", 1, 422),
        ("mine", "a@b", 1, 422),
        ("mine", PRODUCTION, True, 422),
        ("mine", PRODUCTION, 10**400, 422),
    ],
)
def test_a_bad_alias_changes_nothing(client, add, models, data_dir, name, alias, version, status):
    add()
    assert point(client, alias, version, name).status_code == status
    assert models.aliases("mine") == {}
    assert [path.name for path in (data_dir / "models").iterdir()] == ["mine"]


def test_an_alias_cannot_point_at_a_damaged_version(client, add, models, data_dir):
    add(alias=PRODUCTION)
    models.load(add())  # which this replica could go on serving from memory
    (data_dir / "models/mine/versions/2/grid.json").write_text("{}")
    assert "checksums" in point(client, PRODUCTION, 2).json()["detail"]
    assert models.aliases("mine") == {PRODUCTION: 1}


def test_each_rollback_goes_one_production_version_further_back(client, add, models):
    add(alias=PRODUCTION), add(), add(alias=PRODUCTION), add(alias=PRODUCTION)
    add(alias=PRODUCTION)
    models.delete("mine", 4)
    replies = [client.post("/v1/models/mine/rollback").json() for _ in range(3)]
    assert [reply["aliases"][PRODUCTION] for reply in replies[:2]] == [3, 1]
    assert (replies[2]["status"], models.aliases("mine")) == (409, {PRODUCTION: 1})


def test_a_rollback_that_expects_other_versions_changes_nothing(client, add, models):
    def roll_back(**expected):
        return client.post("/v1/models/mine/rollback", json=expected)

    for _ in range(4):
        add(alias=PRODUCTION)
    assert client.get("/v1/models/mine").json()["rollback_version"] == 3
    assert roll_back(from_version=4, to_version=3).json()["aliases"] == {PRODUCTION: 3}
    again = roll_back(from_version=4).json()
    assert (again["status"], again["field"]) == (409, "from_version")
    models.delete("mine", 2)
    assert "leads to mine@1" in roll_back(from_version=3, to_version=2).json()["detail"]
    assert models.aliases("mine") == {PRODUCTION: 3}
    assert roll_back().json()["aliases"] == {PRODUCTION: 1}
    assert client.get("/v1/models/mine").json()["rollback_version"] is None


def test_a_model_in_production_goes_only_with_its_aliases_and_if_unneeded(client, add, models):
    add(alias=PRODUCTION), add(alias="staging")
    assert client.delete("/v1/models/mine").status_code == 409
    job = {"kind": "study", "model": "mine@staging"}
    schedule = client.post("/v1/schedules", json={"cron": "0 2 * * *", "job": job}).json()["id"]
    for name in ("mine", "ieee14"):
        assert client.delete(f"/v1/models/{name}?with_aliases=true").status_code == 409
        assert models.aliases(name)[PRODUCTION] == 1
    client.delete(f"/v1/schedules/{schedule}")
    assert client.delete("/v1/models/mine?with_aliases=true").status_code == 204
    assert (add().number, models.versions("mine"), models.aliases("mine")) == (3, [3], {})


def test_a_built_in_model_can_be_succeeded_and_returned_to_but_not_deleted(client, models):
    shipped = ModelVersion("ieee14", 1)
    version = models.add("ieee14", models.load(shipped), models.card(shipped))
    models.set_alias(PRODUCTION, version)
    assert "built in" in client.delete("/v1/models/ieee14/versions/1").json()["detail"]
    assert (version.number, models.roll_back("ieee14")) == (2, shipped)


def test_a_replica_follows_alias_changes_without_a_failed_request(client, add, data_dir):
    versions, elsewhere = [add(alias=PRODUCTION), add(0.02)], ModelStore(data_dir)
    done = threading.Event()

    def served():
        return client.post("/v1/rollouts", json=QUESTION).json().get("model")

    def keep_asking():
        seen = {served()}
        while not done.is_set():
            seen.add(served())
        return seen

    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(keep_asking)
        try:
            for version in versions * 15:
                elsewhere.set_alias(PRODUCTION, version)
                assert served() == str(version)
        finally:
            done.set()
    assert seen.result() <= {"mine@1", "mine@2"}


def test_nothing_in_use_can_be_deleted(client, add, services):
    add(alias=PRODUCTION), add(), add()
    uses = (Use(kind="model", name="mine@2"),)
    services.jobs.create(Job(id="study", request={}, uses=uses, created=now()))
    for path, words in {
        "/versions/1": "in use as 'production'",
        "/versions/2": "needed by job study",
        "": "needed by job study",
    }.items():
        problem = client.delete(f"/v1/models/mine{path}").json()
        assert (problem["status"], words in problem["detail"]) == (409, True)
    services.jobs.cancel("study")
    assert client.delete("/v1/models/mine").status_code == 409
    assert services.models.versions("mine") == [1, 2, 3]
    assert [client.delete("/v1/models/mine/versions/2").status_code for _ in "ab"] == [204, 404]
    assert client.delete("/v1/models/mine/aliases/production").status_code == 204
    assert client.delete("/v1/models/mine").status_code == 204
    assert client.get("/v1/models/mine").status_code == 404
    assert add().number == 4


def test_writers_at_the_same_time_get_numbers_of_their_own(add):
    add()
    with ThreadPoolExecutor(6) as pool:
        assert sorted(v.number for v in pool.map(lambda _: add(), range(12))) == [*range(2, 14)]


def test_a_write_that_fails_part_way_leaves_the_registry_as_it_was(add, models, data_dir):
    add(alias=PRODUCTION), add(alias=PRODUCTION), add()

    def stored():
        return {path: path.is_file() and path.read_bytes() for path in data_dir.rglob("*")}

    before = stored()
    for change, room in (
        (add, 10),
        (add, len(before[data_dir / "models/mine/versions/1/manifest.json"])),  # one file fits
        (lambda: models.set_alias(PRODUCTION, ModelVersion("mine", 3)), 10),
        (lambda: models.roll_back("mine"), 10),
    ):
        with pytest.raises(OSError, match="File too large"), room_for(room):
            change()
        assert stored() == before


def test_damaged_aliases_of_one_model_hide_no_other(client, add, data_dir):
    add(alias=PRODUCTION)
    (data_dir / "models/mine/aliases.json").write_text("")
    listing = client.get("/v1/models").json()
    assert "ieee14" in [model["name"] for model in listing["models"]]
    assert "aliases.json of 'mine' cannot be read" in listing["unreadable"]["mine"]


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(
        st.tuples(st.sampled_from(["add", "add", "alias", "back", "delete"]), st.integers(1, 3)),
        min_size=4,
        max_size=14,
    )
)
def test_no_number_is_reused_and_no_alias_dangles(tmp_path_factory, candidate, steps):
    models, made, given_out = ModelStore(tmp_path_factory.mktemp("data")), candidate(), []
    for step, number in steps:
        with suppress(InputError):
            match step:
                case "add":
                    given_out.append(models.add("mine", made.model, made.card).number)
                case "alias":
                    models.set_alias(PRODUCTION, ModelVersion("mine", number))
                case "back":
                    models.roll_back("mine")
                case "delete":
                    models.delete("mine", number)
        assert set(models.aliases("mine").values()) <= set(models.versions("mine"))
    assert given_out == [*range(1, len(given_out) + 1)]


def test_the_command_line_manages_models(data_dir, tmp_path, models):
    def run(*words, exit_code=0):
        result = CliRunner().invoke(main, ["models", *words, "--data-dir", str(data_dir)])
        assert result.exit_code == exit_code, result.output
        return result.output

    file = str(tmp_path / "model.zip")
    run("export", "ieee14", file)
    for number in (1, 2):
        assert f"Saved mine@{number}" in run("import", "mine", file)
        run("promote", f"mine@{number}")
    assert "in use" in run("delete", "mine@2", exit_code=1)
    assert "Nothing was changed" in run("rollback", "mine", "--from-version", "1", exit_code=1)
    assert "mine@1 is now production" in run("rollback", "mine", "--to-version", "1")
    run("delete", "mine@2")
    [line] = [line for line in run("list").splitlines() if line.startswith("mine")]
    assert (line.split()[0], line.split()[-1]) == ("mine@1", PRODUCTION)
    run("delete", "mine", "--all")
    assert "mine" not in run("list")
