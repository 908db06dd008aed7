"""What the browser tests do again and again."""

import json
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


def attach(page, label, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.get_by_label(label).set_input_files(file)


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
