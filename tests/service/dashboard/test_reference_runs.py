"""The loop with the user's simulator, from a study's unsure rows to the next study."""

import json
import re

import pytest
from playwright.sync_api import expect

from service.dashboard.browsing import (
    SLOW,
    attach,
    choose,
    open_study,
    press,
    region,
    result_of,
    run_study,
    saved,
    unfold,
)
from service.studies.test_reference_runs import STUDY, first_version, recorded, true_grid
from voltfold.service.registry.promotion import publish


@pytest.fixture
def learned(served):
    grid, upload, candidate = first_version()
    served.grids.add(grid)
    served.datasets.create("runs", grid, upload)
    publish(served.models, "mine", candidate)
    yield
    served.deletions.delete_model_and_aliases("mine")
    served.deletions.delete_dataset("runs")
    served.deletions.delete_grid(grid.name)


def test_unsure_rows_are_exported_compared_learned_and_studied_again(learned, page, served):
    open_study(page, **STUDY)
    unsure = result_of(page)["verdicts"]["unsure"]
    unfold(page, f"Settle the {unsure} unsure")
    page.get_by_label("Runs", exact=True).fill("3")
    name, listing = saved(page, "Export events.json")
    assert (name, len(json.loads(listing))) == ("events.json", 3)
    expect(page.get_by_role("table", name="Runs to make")).to_contain_text("run_03.csv")

    page.get_by_role("link", name="Compare them with the model").click()
    trip = {"events": [{"type": "trip_branch", "at_s": 0.1, "branch": "1"}], "t_end_s": 1}
    attach(page, "Reference runs", "a.zip", recorded(json.dumps({"a.csv": trip}), true_grid(1)))
    press(page, "Compare")
    expect(page.get_by_role("alert")).to_contain_text("more wrong than it says")

    attach(page, "Reference runs", "runs.zip", recorded(listing))
    page.get_by_label("Curves at buses").fill("4, 5")
    press(page, "Compare")
    page.get_by_role("button", name="run_02.csv").click()
    chosen = region(page, "Chosen run")
    expect(chosen).to_contain_text(re.compile(r"run_02.csv.*Fault through 0.5 pu"))
    choose(page, "Bus", "5")
    expect(chosen.locator("canvas")).to_have_count(3)
    lowest = chosen.get_by_role("row", name="Lowest voltage").locator(".number").all_inner_texts()
    assert float(lowest[0].strip("! ")) == pytest.approx(float(lowest[1]), abs=1e-3)
    assert len(served.datasets.contents("runs").runs) == 6

    press(page, "Add the runs and retrain")
    page.get_by_role("link", name="Repeat the study with mine@2").click(**SLOW)
    assert len(served.datasets.contents("runs").runs) == 9
    run_study(page)
    assert result_of(page)["model"] == "mine@2"
    expect(page.get_by_text(re.compile(r"Since the last study: \d+ better"))).to_be_visible()
    page.goto("/#/models?name=mine&version=2")
    expect(region(page, "Card of mine@2")).to_contain_text("Started frommine@1")
    page.get_by_label("Start from the present version").check()
    with page.expect_response("**/v1/jobs") as reply:
        press(page, "Train")
    assert reply.value.json()["request"]["start_from"] == "mine"
