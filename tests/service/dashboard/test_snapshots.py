"""Snapshots on the page: stored under Data, and picked and edited in What-if."""

import re

import pytest
from playwright.sync_api import expect

from grid_cases.importers.samples import branch, bus, case, gen
from service.dashboard.browsing import add_grid, attach, choose, press, region, verdict, what_if


def triangle(load_mw, *more):
    buses = [bus(1, 3), bus(2, 2), bus(3, pd=load_mw), *(bus(k, pd=1) for k in more)]
    lines = [branch(1, 2), branch(2, 3), branch(1, 3), *(branch(3, k) for k in more)]
    return case(buses, [gen(1, pmax=200), gen(2, pg=30, pmax=50)], lines)


def test_snapshots_are_uploaded_refused_pruned_and_deleted(page, served):
    def upload(name, text):
        page.get_by_label("Snapshot name").fill(name)
        attach(page, "Case file", "case.m", text.encode())
        press(page, "Upload snapshot")

    add_grid(page, "triangle", triangle(80))
    page.goto("/#/data?grid=triangle")
    upload("other", triangle(80, 4))
    differences = page.get_by_role("alert").get_by_role("listitem")
    expect(differences.first).to_contain_text(re.compile("Buses that the grid lacks.*4"))
    assert "422" in page.errors.pop()
    for name, load_mw in {"night": 40, "noon": 90, "peak": 100}.items():
        upload(name, triangle(load_mw))
        expect(region(page, f"Snapshot {name}")).to_contain_text(f"{load_mw}.0 MW")
    names = page.get_by_role("table", name="Snapshots").get_by_role("link")
    expect(names).to_have_text(["peak", "noon", "night"])
    page.get_by_label("Keep the newest").fill("2")
    press(page, "Prune")
    expect(names).to_have_text(["peak", "noon"])
    names.last.click()
    press(page, "Delete snapshot")
    expect(names).to_have_text(["peak"])
    assert list(served.snapshots.listed("triangle")[0]) == ["peak"]


@pytest.mark.parametrize("subject", ["ieee39-machines", "grid:three-machines"])
def test_an_edited_operating_point_is_run_stored_and_picked(machines, page, subject):
    what_if(page, subject, t_end_s=2, bus="16")
    changes = region(page, "Changes to the operating point")
    press(page, "Edit the operating point")
    expect(page.get_by_label("Draws (MW)")).to_have_attribute("placeholder", "90.0")
    page.get_by_label("Draws (MW)").fill("100")
    press(page, "Set load")
    choose(page, "Bus", "3")
    page.get_by_label("Output (MW)").fill("65")
    press(page, "Set unit")
    choose(page, "Branch", "4")
    press(page, "Take out")
    expect(page.locator(".branch.open")).to_have_count(1)
    expect(changes).to_contain_text(re.compile(r"To balance, sources move: bus 1 by \+5\.\d MW"))
    choose(page, "Bus", "2")
    press(page, "Take unit out")
    expect(changes).to_contain_text(re.compile(r"bus 1 by \+7\d\.\d MW"))
    page.reload()
    expect(verdict(page)).to_be_visible()
    page.get_by_label("Snapshot name").fill("edited")
    press(page, "Store as snapshot")
    expect(page.get_by_role("combobox", name="Snapshot")).to_have_value("edited")
    expect(changes).to_be_hidden()
    expect(page.locator(".branch.open")).to_have_count(1)
    stored = page.request.get("/v1/grids/three-machines/snapshots/edited").json()
    assert stored["units_out"] == ["2:1"]
    assert (stored["loads"][0]["p_mw"], stored["units"][2]["p_mw"]) == pytest.approx((100, 65))
    vm_pu = abs(complex(*(stored["operating_point"][part][1] for part in ("re", "im"))))
    expect(page.locator("[data-bus='2']")).to_contain_text(f"{vm_pu:.3f}")
    choose(page, "Snapshot", "")
    expect(page.locator(".branch.open")).to_have_count(0)
