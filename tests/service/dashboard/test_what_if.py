"""The What-if view."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from grid_cases.importers.samples import branch, bus, case, gen
from service.dashboard.browsing import (
    add_grid,
    another_version,
    click_branch,
    press,
    refuse,
    region,
    verdict,
    what_if,
)
from stated_machines import CLEARED_FAULT, three_machines, unit_curves


def test_what_if_answers_each_click_and_its_link_gives_the_same_view(page):
    page.goto("/#/what-if?model=ieee14-droop")
    response, events, bus_4 = (
        region(page, "Response"),
        region(page, "Events"),
        page.locator("[data-bus='4']"),
    )
    expect(response).to_contain_text("inside what the model was validated on")
    page.get_by_role("combobox", name="Bus").select_option("3")
    expect(page.get_by_label("Through (pu)")).to_have_value("0.2")  # it holds its bus
    page.get_by_role("combobox", name="Bus").select_option("")
    click_branch(page, "7")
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


def test_it_opens_on_machines_with_a_cleared_fault_that_is_secure(page):
    page.goto("/#/what-if")
    expect(page.get_by_role("combobox", name="Model")).to_have_value("ieee39-machines")
    events = region(page, "Events")
    expect(events).to_contain_text(re.compile("Bolted fault at bus 3 for 100 ms.*0.6 s: Trip"))
    expect(verdict(page)).to_contain_text("Secure")
    for _ in range(2):
        events.get_by_role("button").first.click()
    page.reload()
    expect(events).to_contain_text("None yet")


def test_machines_show_their_rotor_angles(machines, page):
    what_if(page, str(machines), [event.model_dump() for event in CLEARED_FAULT])
    response = region(page, "Response")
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


def test_a_model_of_recordings_is_not_shown_beside_the_simulator(page, served):
    version = another_version(served, "recorded", dataset="my-runs")
    page.goto(f"/#/what-if?model={version}")
    expect(region(page, "Response")).to_contain_text("no simulator to compare with")
    expect(page.locator("canvas")).to_have_count(2)
    assert not [url for url in page.requests if "simulations" in url]
    page.goto(f"/#/screening?model={version}")
    expect(page.get_by_role("combobox", name="Model")).to_have_value(str(version))
    expect(page.get_by_label("Simulate the unsure")).to_be_hidden()


def test_a_collapse_is_called_insecure_with_the_studys_figures(page):
    events = [{"type": "load_step", "at_s": 0.5, "bus": "14", "dp_mw": 5000}]
    what_if(page, events=events, bus="1")
    asked = {"model": "ieee14-droop", "scenarios": [{"events": events}]}
    [row] = page.request.post("/v1/verdicts", data=asked).json()["rows"]
    expect(verdict(page)).to_contain_text(re.compile("Insecure.*below the limit of 0.8 pu"))
    lowest = page.get_by_role("table", name="Figures").get_by_role("row", name="Lowest voltage")
    expect(lowest).to_contain_text(f"! {row['vm_min_pu']:.3f}")
    expect(region(page, "Response")).to_contain_text("Bus 14 (worst)")
    page.get_by_text("Limits", exact=True).click()
    page.get_by_label("V min").fill("0.5")
    page.keyboard.press("Tab")
    expect(verdict(page)).to_contain_text("below the limit of 0.5 pu")


def test_the_chart_of_many_buses_has_the_lowest_and_the_highest_at_every_time(page):
    # The fault pulls 80 buses to 0. Bus 118 is far from it, and is the lowest only afterwards.
    buses = [bus(1, 3), *(bus(k, pd=0.1) for k in range(2, 118)), bus(118, pd=1)]
    lines = [branch(1 if k == 2 or k > 82 else 2, k) for k in range(2, 119)]
    add_grid(page, "many", case(buses, [gen(1)], lines), load_model="impedance")
    events = [
        {"type": "fault", "at_s": 0.1, "clear_s": 0.2, "bus": "2"},
        {"type": "load_step", "at_s": 0.5, "bus": "118", "dp_mw": 0, "dq_mvar": 60},
    ]
    page.goto("/#/jobs")
    page.evaluate("""() => {
        window.drawn = [];
        const construct = (Plot, given) => (drawn.push(given[1]), new Plot(...given));
        uPlot = new Proxy(uPlot, { construct });
    }""")
    with page.expect_response("**/v1/simulations") as reply:
        what_if(page, "grid:many", events, t_end_s=1, bus="2")
    expect(region(page, "Response").locator("canvas").first).to_be_visible()
    parts = reply.value.json()["rollouts"][0]["voltages"]
    vm_pu, lines = np.hypot(parts["re"], parts["im"]), np.array(page.evaluate("drawn[0].slice(1)"))
    assert len(lines) < 50
    assert vm_pu[-1].argmin() == 117
    for extreme in (np.min, np.max):
        assert extreme(lines, axis=0) == pytest.approx(extreme(vm_pu, axis=1), abs=1e-9)


def test_a_fault_is_cleared_by_a_trip_and_the_line_then_recloses(page):
    what_if(page, bus="4")
    events = region(page, "Events")
    page.get_by_role("button", name="Fault", exact=True).dblclick()
    expect(page.get_by_label("Next event")).to_have_value("0.6")
    click_branch(page, "7", click_count=2)
    expect(events.get_by_role("button")).to_have_count(2)
    press(page, "Close branch")
    expect(events).to_contain_text(
        re.compile(r"0\.5 s: Bolted fault.*0\.6 s: Trip branch 7.*1\.1 s: Close branch 7")
    )
    events.get_by_role("button").first.dblclick()
    expect(events.get_by_role("button")).to_have_count(2)
    page.get_by_label("Next event").fill("11")
    press(page, "Step load")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("^Event 3, time: .*“Run for”"))
    page.expected.append(422)


def test_a_bus_or_a_branch_from_its_list_is_marked_and_brought_into_view(page):
    what_if(page, "rts96", t_end_s=1)
    page.get_by_role("button", name="Zoom in").click(click_count=5)
    for name, mark in (("Bus", ".bus.chosen .shape"), ("Branch", ".branch.chosen .wire")):
        for index in (1, 70):
            page.get_by_role("combobox", name=name).select_option(index=index)
            frame, box = (page.locator(each).bounding_box() for each in (".diagram", mark))
            for start, size in (("x", "width"), ("y", "height")):
                assert 0 < box[start] + box[size] / 2 - frame[start] < frame[size]


def test_a_busy_server_leaves_the_curves_that_it_did_give(page):
    refuse(page, "/v1/simulations")
    refuse(page, "/v1/verdicts")
    what_if(page)
    response = region(page, "Response")
    expect(response).to_contain_text("No simulator curve. The server is busy.")
    expect(response).to_contain_text("No verdict. The server is busy.")
    expect(response.locator("canvas")).to_have_count(2)
