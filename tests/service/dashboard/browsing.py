"""What the browser tests do again and again."""

import json
import re
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import uvicorn
from playwright.sync_api import expect

from service.jobs.deployment import DEADLINE_S, wait_for

EXAMPLES = Path(__file__).parents[3] / "examples"
SLOW = {"timeout": 1000 * DEADLINE_S}  # for jobs, and for compiling the engine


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


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def group(page, name):
    return page.get_by_role("group", name=name, exact=True)


def unfold(page, words):
    page.locator("summary").filter(has_text=words).last.click()


def saved(page, button):
    """The name and the text of the file that a button saves."""
    with page.expect_download() as download:
        press(page, button)
    return download.value.suggested_filename, Path(download.value.path()).read_text()


def attach(page, label, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.get_by_label(label).and_(page.locator("input")).set_input_files(file)


def another_version(services, name, **changes):
    first = services.models.resolve("ieee14-droop@1")
    card = services.models.card(first).model_copy(update=changes)
    return services.models.add(name, services.models.load(first), card)


def choose(page, name, option):
    page.get_by_role("combobox", name=name, exact=True).select_option(option)


def verdict(page):
    return page.get_by_role("status", name="Verdict")


def ranked_rows(page):
    return page.get_by_role("table", name="Ranked scenarios").locator("tbody tr")


def open_study(page, **fields):
    """Submits one through the API, and waits for its table."""
    reply = page.request.post("/v1/jobs", data={"kind": "study", "model": "ieee14-droop"} | fields)
    assert reply.ok, reply.text()
    page.goto(f"/#/screening?job={reply.json()['id']}")
    expect(ranked_rows(page).first).to_be_visible(**SLOW)


def run_study(page):
    """Submits the form, and waits for the new table."""
    with page.expect_response("**/v1/jobs") as reply:
        press(page, "Run study")
    assert reply.value.ok, reply.value.text()
    page.wait_for_url(re.compile(f"{reply.value.json()['id']}.*row="), **SLOW)


def result_of(page):
    """Of the study on show."""
    return page.request.get(f"/v1/jobs/{re.findall('job=([^&]+)', page.url)[0]}").json()["result"]


def add_snapshot(page, name, dispatch, grid="three-machines"):
    reply = page.request.post(
        f"/v1/grids/{grid}/snapshots", data={"name": name, "dispatch": dispatch}
    )
    assert reply.ok, reply.text()


def what_if(page, model="ieee14-droop", events=(), **state):
    page.goto(f"/#/what-if?{urlencode({'model': model, 'events': json.dumps(events), **state})}")


def click_branch(page, branch, **how):
    box = page.locator(f"[data-branch='{branch}'] .wire").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, **how)


def add_grid(page, name, text, **fields):
    file = {"name": "case.m", "mimeType": "text/plain", "buffer": text.encode()}
    assert page.request.post("/v1/grids", multipart={"name": name, "file": file, **fields}).ok


def refuse(page, path):
    """From now on, the server seems to answer that route with a 503."""
    page.expected.append(503)
    problem = {"detail": "The server is busy."}
    page.route(f"**{path}", lambda route: route.fulfill(status=503, json=problem))
