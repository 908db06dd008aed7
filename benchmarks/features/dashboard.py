"""Each feature in Chromium, from the last click until its result has been drawn."""

import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from benchmarks.features.inputs import Fields

PATIENCE_S = 120
# Playwright's own waits look ever more rarely, which would add up to a second.
_UNTIL_DRAWN = """([selector, words, patience_ms]) => new Promise((resolve, reject) => {
    const watcher = new MutationObserver(look);
    function look() {
        const found = [...document.querySelectorAll(selector)];
        const failure = document.querySelector("form [role=alert], [role=alert] button, dd .bad");
        if (found.some((node) => node.textContent.includes(words))) {
            watcher.disconnect();
            requestAnimationFrame(() => setTimeout(resolve));
        } else if (failure) reject(new Error(document.body.innerText));
    }
    watcher.observe(document.body, { childList: true, subtree: true });
    setTimeout(() => reject(new Error(document.body.innerText)), patience_ms);
    look();
})"""
_LABELS = {"file": "Grid file", "dyr": "DYR file"}
_CURVES, _TABLE = "[aria-label=Response] canvas", "[aria-label='Ranked scenarios']"


class Dashboard:
    def __init__(self, browser: Any, url: str) -> None:
        self._browser, self._url, self._page = browser, url, browser.new_page()
        self.clicked_s = 0.0  # by `time.perf_counter`

    def importing(self, name: str, **files: Path) -> None:
        self._open("data")
        self._fill({"Grid name": name} | {_LABELS[k]: file for k, file in files.items()})
        self._press("Upload grid", "h2", f"Grid {name}")

    def snapshot(self, name: str, grid: str, file: Path) -> None:
        self._open("data", grid=grid)
        self._fill({"Snapshot name": name, "Case file": file})
        self._press("Upload snapshot", "h2", f"Snapshot {name}")

    def upload(self, name: str, grid: str, file: Path) -> None:
        self._open("data", grid=grid)
        self._fill({"Dataset name": name, "Recordings file": file})
        self._press("Upload recordings", "h2", f"Recordings {name}")

    def training(self, name: str, grid: str, dataset: str) -> None:
        self._open("models", dataset=dataset)
        self._fill({"Model name": name})
        self._press("Train", "dd", f"{name}@1")

    def augmentation(self, name: str, grid: str, **more: object) -> None:
        def with_more(route: Any) -> None:  # the form has no field for the number of runs
            route.continue_(post_data=route.request.post_data_json | more)

        self._open("estimates", model=f"grid:{grid}").route("**/v1/jobs", with_more)
        self._fill({"Name of the new model": name})
        self._press("Augment", "h2", "Measured window")

    def estimate(self, _: str, model: str, file: Path, events: list[Fields]) -> None:
        (listed := file.with_suffix(".json")).write_text(json.dumps(events))
        self._open("estimates", model=model)
        self._fill({"Window file": file, "Events file": listed})
        self._press("Estimate", "[aria-label='Estimated parameters']")

    def rollout(self, _: str, model: str, events: list[Fields]) -> None:
        """With the verdict. The click removes a second event, and so asks for the fault alone."""
        again = events[0] | {"at_s": 5, "clear_s": 5.05}
        self._open("what-if", model=model, events=json.dumps([*events, again]), t_end_s=10)
        self._until(_CURVES)
        self._page.wait_for_load_state("networkidle")
        remove = self._page.locator("[aria-label=Events] button").last
        self._click(remove, "[aria-label=Response] > :not([aria-busy]) canvas")

    def simulation(self, name: str, grid: str, events: list[Fields]) -> None:
        self.rollout(name, f"grid:{grid}", events)

    def study(self, _: str, grid: str, **fields: Any) -> None:
        page, chosen = self._open("screening", grid=grid), fields.get("contingencies", "scenarios")
        page.get_by_role("combobox", name="Scenarios").select_option(chosen)
        page.get_by_label("Find critical clearing times").set_checked("critical_clearing" in fields)
        if transfer := fields.get("transfer"):
            page.locator("textarea").first.fill(json.dumps(fields["scenarios"]))
            page.get_by_label("Find transfer limit").check()
            for side, words in (("from", "Units that raise"), ("to", "Units that lower")):
                group = page.get_by_role("group", name=words)
                group.get_by_label(re.compile(rf"^{transfer[side][0]}:")).check()
        self._press("Run study", _TABLE)

    def report(self, _: str, job: str, grid: str) -> None:
        page = self._open("screening", job=job)
        self._until("[aria-label='Chosen scenario'] canvas")
        with page.expect_download(timeout=1000 * PATIENCE_S) as download:
            self._press("Download report", _TABLE)
        download.value.path()

    def first_answer(self, _: str) -> None:
        """In a new window, from a server that runs."""
        self._open("what-if")
        self._until(_CURVES)

    def _open(self, view: str, **state: object) -> Any:
        self._page.close()
        self._page = self._browser.new_page(viewport={"width": 1280, "height": 800})
        self.clicked_s = time.perf_counter()
        self._page.goto(f"{self._url}/#/{view}?{urlencode(state)}")
        return self._page

    def _fill(self, values: dict[str, str | Path]) -> None:
        for label, value in values.items():
            field = self._page.get_by_label(label).and_(self._page.locator("input"))
            field.set_input_files(value) if isinstance(value, Path) else field.fill(value)

    def _press(self, name: str, selector: str, words: str = "") -> None:
        self._click(self._page.get_by_role("button", name=name, exact=True), selector, words)

    def _click(self, button: Any, selector: str, words: str = "") -> None:
        button.click(trial=True)  # waits until it can be clicked
        self.clicked_s = time.perf_counter()
        button.dispatch_event("click")
        self._until(selector, words)

    def _until(self, selector: str, words: str = "") -> None:
        self._page.evaluate(_UNTIL_DRAWN, [selector, words, 1000 * PATIENCE_S])


@contextmanager
def opened_dashboard(url: str) -> Iterator[Dashboard | None]:
    """None without Playwright or Chromium."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium or not find_spec("playwright"):
        yield None
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as b:
        yield Dashboard(b, url)
