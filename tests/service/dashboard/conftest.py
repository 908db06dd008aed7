"""The dashboard in a real browser, against a real server. Any console error fails a test."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from service.dashboard.browsing import SLOW, serving
from service.jobs.deployment import DEADLINE_S
from skipping import skip_unless_in_ci
from stated_machines import stated_card, stated_model, three_machines
from voltfold.service.api.app import create_app
from voltfold.service.services import Services

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        skip_unless_in_ci("Chromium is not installed")
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=path, **SLOW)
        yield started
        started.close()


@pytest.fixture(scope="package")
def served(browser, tmp_path_factory):
    """The running server's services."""
    started = Services.at(tmp_path_factory.mktemp("data"), "cpu")
    started.start()
    assert started.ready.wait(DEADLINE_S)
    yield started
    started.stop()


@pytest.fixture(scope="package")
def address(served):
    with serving(create_app(served)) as url:
        yield url


@pytest.fixture
def page(browser, address):
    """A test takes the errors that it expects out of `page.errors`, or lists those of which any
    number may come in `page.expected`. Every question gets a yes."""
    context = browser.new_context(
        base_url=address, viewport={"width": 1280, "height": 800}, timezone_id="Asia/Kolkata"
    )
    context.set_default_timeout(60_000)
    opened = context.new_page()
    opened.errors, opened.expected, opened.requests, opened.questions = [], [], [], []
    opened.on("console", lambda said: said.type == "error" and opened.errors.append(said.text))
    opened.on("pageerror", lambda error: opened.errors.append(str(error)))
    opened.on("request", lambda request: opened.requests.append(request.url))
    opened.on("dialog", lambda dialog: (opened.questions.append(dialog.message), dialog.accept()))
    yield opened
    images = opened.locator("main img").count()
    opened.close()
    for kind in ("schedules", "jobs"):
        for each in context.request.get(f"/v1/{kind}").json()[kind]:
            context.request.post(f"/v1/{kind}/{each['id']}/cancel")
            context.request.delete(f"/v1/{kind}/{each['id']}")
    context.close()
    errors = [e for e in opened.errors if not any(str(status) in e for status in opened.expected)]
    assert (errors, images) == ([], 0)
    ours = re.compile(r"(blob:)?http://127\.0\.0\.1:")
    assert [url for url in opened.requests if not ours.match(url)] == []


@pytest.fixture
def machines(served):
    """Three machines, under the name that the dashboard opens on. Ask for it before `page`."""
    grid, models = three_machines(), served.models
    served.grids.add(grid)
    before = models.production("ieee39-machines")
    version = models.add("ieee39-machines", stated_model(grid, spread=0.002), stated_card(grid))
    models.set_alias("production", version)
    yield version
    models.set_alias("production", before)
    served.deletions.delete_model("ieee39-machines", version.number)
    served.deletions.delete_grid(grid.name)
