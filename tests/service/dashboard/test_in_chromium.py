"""The dashboard in a real browser, against a real server. Any console error fails a test."""

import csv
import json
import re
import shutil
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from grid_cases.importers.samples import branch, bus, case, gen
from grid_cases.recordings import samples as recorded
from service.jobs.deployment import DEADLINE_S, wait_for
from skipping import skip_unless_in_ci
from stated_machines import stated_card, stated_model, three_machines, unit_curves
from voltfold.service.api.access import Access
from voltfold.service.api.app import create_app
from voltfold.service.jobs.records import Job, now
from voltfold.service.services import Services

EXAMPLES = Path(__file__).parents[3] / "examples"
MARKUP = '<img src=x onerror="alert(1)">'
READ, ADMIN = "read-0123456789abcdef", "admin-0123456789abcdef"
SLOW = {"timeout": 1000 * DEADLINE_S}  # for jobs, and for compiling the engine
expect.set_options(timeout=60_000)


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_for(lambda: server.started, "the server")
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        skip_unless_in_ci("Chromium is not installed")
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=path, **SLOW)
        yield started
        started.close()


@pytest.fixture(scope="module")
def services(browser, tmp_path_factory):
    started = Services.at(tmp_path_factory.mktemp("data"), "cpu")
    started.start()
    assert started.ready.wait(DEADLINE_S)
    yield started
    started.stop()


@pytest.fixture(scope="module")
def address(services):
    with serving(create_app(services)) as url:
        yield url


@pytest.fixture
def page(browser, address):
    """A test takes the errors that it expects out of `page.errors`."""
    context = browser.new_context(base_url=address, viewport={"width": 1440, "height": 900})
    context.set_default_timeout(60_000)
    opened, requests = context.new_page(), []
    opened.errors = []
    opened.on("console", lambda said: said.type == "error" and opened.errors.append(said.text))
    opened.on("pageerror", lambda error: opened.errors.append(str(error)))
    opened.on("request", lambda request: requests.append(request.url))
    opened.on("dialog", lambda dialog: dialog.accept())
    opened.requests = requests
    yield opened
    images = opened.locator("main img").count()
    context.close()
    assert (opened.errors, images) == ([], 0)
    assert [url for url in requests if not re.match(r"(blob:)?http://127\.0\.0\.1:", url)] == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def attach(page, label, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.get_by_label(label).set_input_files(file)


def another_version(services, name, **changes):
    first = services.models.resolve("ieee14-droop@1")
    card = services.models.card(first).model_copy(update=changes)
    return services.models.add(name, services.models.load(first), card)


def test_screening_from_the_form_to_a_rows_curves_and_the_csv(page):
    page.goto("/#/screening?model=ieee14-droop")
    expect(page.get_by_text("No study yet")).to_be_visible()
    page.get_by_text("Limits", exact=True).click()
    page.get_by_label("V min").fill("0.92")
    press(page, "Run study")
    rows = page.get_by_role("table", name="Ranked scenarios").locator("tbody tr")
    expect(rows).to_have_count(24, **SLOW)
    expect(rows.first).to_contain_text("insecure")

    rows.first.get_by_role("button").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    chosen = region(page, "Chosen scenario")
    expect(chosen).to_contain_text("below the limit of 0.92 pu")
    expect(chosen.locator("canvas")).to_have_count(2)
    expect(chosen).to_contain_text("Largest difference from the simulator")
    name = chosen.get_by_role("heading").inner_text()
    page.reload()
    expect(chosen.get_by_role("heading")).to_have_text(name)

    with page.expect_download() as download:
        press(page, "Download CSV")
    table = list(csv.DictReader(Path(download.value.path()).read_text().splitlines()))
    assert table[1]["name"] == name
    page.get_by_role("button", name=re.compile(r"^secure")).click()
    expect(rows).to_have_count(sum(row["verdict"] == "secure" for row in table))
    page.get_by_role("link", name="Open in What-if").click()
    expect(region(page, "Events")).to_contain_text("0 s: Trip")


def test_a_name_with_markup_shows_as_text(page):
    page.goto("/#/screening?model=ieee14-droop")
    page.get_by_role("combobox", name="Scenarios").select_option("Own list")
    page.get_by_label("as in a rollout request").fill(json.dumps([{"name": MARKUP}]))
    press(page, "Run study")
    expect(region(page, "Chosen scenario").get_by_role("heading")).to_have_text(MARKUP, **SLOW)
    expect(page.get_by_role("button", name=MARKUP)).to_be_visible()
    page.goto(f"/#/what-if?model={MARKUP}")
    expect(page.get_by_role("status").filter(has_text=MARKUP)).to_be_visible()


def test_what_if_answers_each_click_and_its_link_gives_the_same_view(page):
    page.goto("/#/what-if?model=ieee14-droop")
    response, events, bus_4 = (
        region(page, "Response"),
        region(page, "Events"),
        page.locator("[data-bus='4']"),
    )
    expect(response).to_contain_text("Inside what the model was validated on")
    page.get_by_role("combobox", name="Bus").select_option("3")
    expect(page.get_by_label("Through (pu)")).to_have_value("0.2")  # it holds its bus
    page.get_by_role("combobox", name="Bus").select_option("")
    box = page.locator("[data-branch='7'] .wire").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(events).to_contain_text("Trip branch 7")
    expect(page.locator(".branch.open")).to_have_count(1)
    bus_4.locator(".shape").click()
    press(page, "Fault")
    expect(bus_4).to_contain_text("▼0.000")
    expect(response).to_contain_text("Network residual")
    expect(response).to_contain_text("Largest difference from the simulator")
    page.get_by_role("slider").press("Home")
    expect(bus_4).not_to_contain_text("▼")
    expect(page.locator(".branch.open")).to_have_count(0)

    page.get_by_label("Load (MW)").fill("900")
    press(page, "Step load")
    expect(response).to_contain_text("Do not rely on these curves")
    listed, shared = events.inner_text(), page.url
    page.goto("about:blank")
    page.goto(shared)
    expect(events).to_have_text(listed, use_inner_text=True)
    expect(response).to_contain_text("Do not rely on these curves")


@pytest.fixture
def machines(services):
    """A model of three machines, served under the name that the dashboard opens on."""
    grid, models = three_machines(), services.models
    services.grids.add(grid)
    before = models.production("ieee39-machines")
    version = models.add("ieee39-machines", stated_model(grid, spread=0.002), stated_card(grid))
    models.set_alias("production", version)
    yield version
    models.set_alias("production", before)
    services.deletions.delete_model("ieee39-machines", version.number)
    services.deletions.delete_grid(grid.name)


def test_it_opens_on_machines_with_a_cleared_fault_and_their_rotor_angles(page, machines):
    page.goto("/#/what-if")
    response, events = region(page, "Response"), region(page, "Events")
    expect(page.get_by_role("combobox", name="Model")).to_have_value("ieee39-machines")
    expect(events).to_contain_text("Bolted fault at bus 16 for 100 ms")
    expect(events).to_contain_text("0.6 s: Trip branch 4")
    expect(response).to_contain_text(re.compile(r"Estimated error: up to [\d.]+% of"))
    angles = response.get_by_role("figure").filter(has_text="Rotor angle")
    expect(angles).to_contain_text("Simulator")
    page.get_by_role("combobox", name="Bus").select_option("2")
    expect(page.get_by_label("Through (pu)")).to_have_value("0")  # a machine can be shorted
    page.get_by_role("slider").press("Home")
    equilibrium_degree = unit_curves(three_machines())["rotor_angle_degree"][0]
    expect(angles).to_contain_text(
        f"Unit 2:1: {equilibrium_degree[1] - equilibrium_degree.mean():.3f}"
    )

    for _ in range(2):
        events.get_by_role("button").first.click()
    page.reload()
    expect(events).to_contain_text("None yet")


def test_a_card_shows_each_sources_kind_and_its_own_parameters(page, machines):
    def rows(name):
        return page.get_by_role("table", name=name).get_by_role("row")

    page.goto("/#/models")
    expect(region(page, f"Card of {machines}")).to_contain_text("0.6% for a mild scenario")
    expect(rows("Sources").last).to_contain_text("round rotor, dc exciter")
    expect(rows("Generators")).to_contain_text(["Inertia H (s)", "0.25", "1.8", "1.8"])
    expect(rows("Exciters")).to_contain_text(["Gain KA", "50", "50"])
    expect(rows("Governors")).to_have_count(2)
    page.goto("/#/data?grid=three-machines")
    expect(region(page, "Grid three-machines")).to_contain_text("1 classical, 2 round rotor")


def test_a_model_of_machines_is_screened_for_faults_unless_another_set_is_chosen(page, machines):
    page.goto("/")
    model, sets = (page.get_by_role("combobox", name=name) for name in ("Model", "Scenarios"))
    expect(sets).to_have_value("faults")
    model.select_option("ieee14-droop")
    expect(sets).to_have_value("n-1")
    sets.select_option("n-2")
    model.select_option("ieee39-machines")
    expect(sets).to_have_value("n-2")
    page.reload()
    press(page, "Run study")
    chosen = region(page, "Chosen scenario")
    expect(chosen).to_contain_text("This scenario's margin is", **SLOW)
    expect(chosen.locator("canvas")).to_have_count(3)


def test_a_model_of_recordings_is_not_shown_beside_the_simulator(page, services):
    version = another_version(services, "recorded", dataset="my-runs")
    page.goto(f"/#/what-if?model={version}")
    expect(region(page, "Response")).to_contain_text("no simulator to compare with")
    expect(page.locator("canvas")).to_have_count(2)
    assert not [url for url in page.requests if "simulations" in url]
    page.goto(f"/#/screening?model={version}")
    expect(page.get_by_role("combobox", name="Model")).to_have_value(str(version))
    expect(page.get_by_label("Simulate the unsure")).to_be_hidden()


def test_a_model_that_is_not_of_a_grid_has_a_card_and_no_screening(page):
    def as_a_system(route):
        model = route.fetch().json()
        card = {key: model["cards"]["1"][key] for key in ("created", "training_s")}
        validation = {"typical_error": 0.01, "horizon_s": 5, "figures": {"drift": 0.5}}
        model["cards"]["1"] = card | {"system": "fput", "settings": {}, "validation": validation}
        route.fulfill(json=model)

    page.route("**/v1/models/rts96", as_a_system)
    page.goto("/#/models?name=rts96")
    expect(region(page, "Card of rts96@1")).to_contain_text("fput")
    page.get_by_role("link", name="Screening").click()
    models = page.get_by_role("combobox", name="Model")
    expect(models).to_contain_text("ieee14")
    expect(models.get_by_role("option", name="rts96")).to_have_text(["rts96 (simulator)"])


def test_uploads_show_their_report_or_why_they_were_refused(page, services):
    page.goto("/#/data")
    page.get_by_label("Grid name").fill("mine")
    attach(page, "Grid file", "mine.m", b"not a case")
    press(page, "Upload grid")
    expect(page.get_by_role("alert")).to_contain_text("file")
    assert "422" in page.errors.pop()
    text = case([bus(1, 3), bus(2, pd=50), bus(3, 4)], [gen(1)], [branch(1, 2)])
    attach(page, "Grid file", "mine.m", text.encode())
    load_model = page.get_by_role("combobox", name="Load model")
    expect(load_model).to_have_value("")
    load_model.select_option("impedance")
    press(page, "Upload grid")
    expect(region(page, "Grid mine").get_by_role("listitem").first).to_be_visible()
    report = region(page, "Grid mine").get_by_role("listitem").all_inner_texts()
    assert report == list(services.grids.get("mine").report)
    assert "P and Q as constant impedance" in report[-1]

    services.grids.add(recorded.ring())
    page.reload()
    name = "<b onclick=x>.csv"
    files = {
        name: recorded.text(recorded.table()),
        "events.json": json.dumps({name: recorded.EVENTS}),
    }
    page.get_by_label("Dataset name").fill("runs")
    page.get_by_label("Recorded on").select_option("ring")
    attach(page, "Recordings file", "runs.zip", recorded.zipped(files))
    press(page, "Upload recordings")
    expect(page.get_by_role("table", name="Runs")).to_contain_text("<b onclick=x>")
    attach(page, "More runs", "runs.zip", recorded.zipped(files))
    press(page, "Add runs")
    expect(region(page, "Recordings runs")).to_contain_text("it is a copy")

    page.get_by_role("link", name="Train a model on these recordings").click()
    page.get_by_label("Model name").fill("ring")
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("has 1")  # of runs: so the grid was right
    assert "422" in page.errors.pop()

    page.goto("/#/data?grid=ring")
    press(page, "Delete grid")
    expect(page.get_by_role("alert")).to_contain_text("the dataset runs")
    assert "409" in page.errors.pop()
    page.get_by_role("link", name="runs", exact=True).click()
    press(page, "Delete recordings")
    expect(region(page, "Recordings")).to_contain_text("None yet")


def test_what_is_damaged_is_named_and_can_be_deleted(page, services):
    data_dir, version = services.jobs.data_dir, another_version(services, "broken")
    services.jobs.create(
        Job(id="lost-job", request={"kind": "augment"}, created=now(), status="failed")
    )
    for view, name, file in (
        ("data", "lost-grid", "grids/lost-grid/grid.json"),
        ("data", "lost-runs", "datasets/lost-runs/dataset.json"),
        ("jobs", "lost-job", "jobs/lost-job/job.json"),
        ("schedules", "lost-plan", "schedules/lost-plan.json"),
        ("models", str(version), "models/broken/versions/1/manifest.json"),
    ):
        (data_dir / file).parent.mkdir(parents=True, exist_ok=True)
        (data_dir / file).write_text("{")
        page.goto(f"/#/{view}?for={name}")
        expect(page.get_by_role("alert")).to_contain_text("damaged")
        press(page, f"Delete {name}")
        expect(page.get_by_role("alert")).to_have_count(0)
        assert not (data_dir / file).exists()


def test_training_shows_its_loss_and_can_be_cancelled(page, services):
    def train(epochs):
        page.goto("/#/models")
        page.get_by_label("Model name").fill("small")
        page.get_by_text("Settings", exact=True).click()
        page.get_by_role("combobox", name="Architecture").select_option("dense")
        for label, value in {"Horizon": 1, "Runs": 10, "Epochs": epochs, "Width": 8}.items():
            page.get_by_role("spinbutton", name=label).fill(str(value))
        press(page, "Train")
        return region(page, "Train small on ieee14")

    job = train(100_000)
    expect(job.get_by_role("progressbar")).to_be_visible()
    press(page, "Cancel job")
    expect(job).to_contain_text("cancelled")
    press(page, "Delete job")
    expect(region(page, "Job")).to_contain_text("Choose a job")
    assert services.jobs.counts()["cancelled"] == 0
    job = train(5)
    expect(job).to_contain_text("succeeded", **SLOW)
    expect(job.get_by_role("img", name="Training loss").locator("canvas")).to_be_visible()
    job.get_by_role("link", name="small@1").click()
    expect(region(page, "Card of small@1")).to_contain_text("dense")
    assert services.models.versions("small") == [1]


def test_promoting_and_rolling_back(page, services):
    version = another_version(services, "ieee14-droop")
    page.goto("/#/models?name=ieee14-droop")
    press(page, f"Promote version {version.number}")
    expect(region(page, f"Card of {version}")).to_be_visible()
    assert services.models.resolve("ieee14-droop") == version
    press(page, "Roll back")
    expect(region(page, "Card of ieee14-droop@1")).to_be_visible()
    assert services.models.resolve("ieee14-droop").number == 1
    page.get_by_role("link", name=str(version)).click()
    press(page, "Delete version")
    expect(page.get_by_role("region", name="Card of ieee39-machines@1")).to_be_visible()
    assert services.models.versions("ieee14-droop") == [1]


def test_a_schedule_is_added_paused_and_deleted(page, services):
    page.goto("/#/schedules")
    page.get_by_label("Cron").fill("0 2 29 2 *")
    press(page, "Add schedule")
    press(page, "Pause")
    expect(page.get_by_role("table", name="Schedules")).to_contain_text("paused")
    assert [schedule.next_run for schedule in services.schedules.all()[0]] == [None]
    press(page, "Delete")
    expect(page.get_by_text("No schedule yet")).to_be_visible()


def test_a_server_with_keys_asks_for_one_and_keeps_it_out_of_links(page, services):
    def enter(key):
        page.get_by_label("API key", exact=True).fill(key)
        page.keyboard.press("Enter")

    with serving(create_app(services, Access(READ, ADMIN))) as url:
        page.goto(f"{url}/#/what-if")
        enter("wrong")
        expect(page.get_by_role("alert")).to_contain_text("does not know that key")
        assert "401" in page.errors.pop()
        enter(READ)
        expect(region(page, "Response")).to_contain_text("Largest difference from the simulator")
        page.get_by_role("link", name="Screening").click()
        press(page, "Run study")
        expect(page.get_by_role("alert")).to_contain_text("VOLTFOLD_ADMIN_KEY")
        assert "403" in page.errors.pop()
        assert not [address for address in [page.url, *page.requests] if READ in address]
        page.goto("about:blank")


def test_a_server_that_is_away_can_be_tried_again(page):
    page.route("**/v1/schedules", lambda route: route.abort())
    page.goto("/#/schedules")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.errors.pop()
    page.unroute("**/v1/schedules")
    press(page, "Try again")
    expect(region(page, "New schedule")).to_be_visible()


def test_a_grid_on_assumed_devices_is_screened_only_once_they_are_accepted(page):
    text = case([bus(1, 3), bus(2, pd=50)], [gen(1)], [branch(1, 2), branch(1, 2)])
    file = {"name": "twin.m", "mimeType": "text/plain", "buffer": text.encode()}
    assert page.request.post("/v1/grids", multipart={"name": "twin", "file": file}).ok
    page.goto("/#/what-if?model=grid:twin")
    expect(region(page, "Response")).to_contain_text("Do not rely on these curves")
    page.get_by_label("Accept assumed dynamics").check()
    expect(region(page, "Response")).to_contain_text("Simulated from the grid's own devices")

    page.goto("/#/data?grid=twin")
    page.get_by_role("link", name="Screen this grid").click()
    page.get_by_role("combobox", name="Scenarios").select_option("Own list")
    press(page, "Run study")
    rows = page.get_by_role("table", name="Ranked scenarios").locator("tbody tr")
    expect(rows.first).to_contain_text("unsure", **SLOW)
    page.get_by_label("Accept assumed dynamics").check()
    page.get_by_text("Limits", exact=True).click()
    page.get_by_label("Default limits").uncheck()
    press(page, "Run study")
    expect(page.get_by_text("Limits: none")).to_be_visible(**SLOW)
    expect(rows.first).to_contain_text(re.compile(r"\bsecure"))
    expect(region(page, "Chosen scenario").locator("canvas")).to_have_count(2)


def test_a_raw_and_a_dyr_file_go_from_the_upload_to_curves(page):
    page.goto("/#/data")
    page.get_by_label("Grid name").fill("areas")
    for label, ending in (("Grid file", "raw"), ("DYR file", "dyr")):
        page.get_by_label(label).set_input_files(EXAMPLES / f"two_area.{ending}")
    press(page, "Upload grid")
    expect(region(page, "Grid areas")).to_contain_text("GENROU (4)")
    page.get_by_role("link", name="Try a disturbance on it").click()
    page.get_by_role("combobox", name="Bus").select_option(label="8 MIDPOINT (load)")
    press(page, "Fault")
    expect(page.locator("[data-bus='8']")).to_contain_text("▼0.000")
    expect(region(page, "Response").locator("canvas")).to_have_count(3)


def test_a_card_ranks_the_stated_units_by_their_error(page, services):
    validation = services.models.card(services.models.resolve("ieee14-droop@1")).validation
    stated = validation.model_copy(update={"stated_errors": {"1:1": 0.002, "3:1": 0.05}})
    another_version(services, "checked", validation=stated)
    page.goto("/#/models?name=checked")
    rows = page.get_by_role("table", name="Stated units").locator("tbody tr")
    expect(rows).to_have_text(["3:15%", "1:10.2%"])
