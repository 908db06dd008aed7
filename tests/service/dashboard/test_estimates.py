"""The Estimates view: from a grid's own devices to a version that holds an estimate."""

import json
import re

import pytest
from playwright.sync_api import expect

from augmented_machines import LISTED, as_csv, true_run, window_of
from service.dashboard.browsing import SLOW, attach, choose, press, region


def test_a_grid_is_augmented_and_a_window_is_read_compared_and_stored(machines, page, served):
    def quickly(route):
        route.continue_(post_data=route.request.post_data_json | {"runs": 40, "epochs": 3})

    page.goto("/#/estimates?model=ieee39-machines")
    expect(region(page, "Estimates")).to_contain_text(f"{machines} has no encoder yet")
    choose(page, "Model", "grid:three-machines")
    page.get_by_label("Name of the new model").fill("plant")
    page.route("**/v1/jobs", quickly)
    press(page, "Augment")
    expect(region(page, "Measured window")).to_be_visible(**SLOW)

    run = true_run()
    attach(page, "Window file", "fault.csv", as_csv(window_of(run), run.grid.bus_ids))
    press(page, "Estimate")
    expect(page.get_by_role("alert")).to_contain_text("add the events file")
    assert "422" in page.errors.pop()
    attach(page, "Events file", "events.json", json.dumps(LISTED).encode())
    press(page, "Estimate")
    rows = page.get_by_role("table", name="Estimated parameters").locator("tbody tr")
    expect(rows.nth(1)).to_contain_text(re.compile(r"2\.2 ± .*was 4 \(.45%\).*was 0\.05"))
    rows.nth(1).click()
    power = region(page, "Measured and modelled power")
    expect(power).to_contain_text("Unit at bus 2")
    expect(power.locator("canvas")).to_have_count(2)
    before_mw, after_mw = map(float, re.findall(r"off by ([\d.]+) MW", power.inner_text()))
    assert after_mw < before_mw / 10

    press(page, "Store as a new version")
    expect(region(page, "Parameters")).to_contain_text("Stored as plant@2")
    stored = served.models.load(served.models.resolve("plant@2"))
    assert stored.tuning.values[:, 0] == pytest.approx([3.1, 2.2, 4.5], rel=0.01)
    served.deletions.delete_model_and_aliases("plant")
