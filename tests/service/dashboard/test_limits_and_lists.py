"""An operator's own limits and contingency lists, and the figures and names that go with them."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from service.dashboard.browsing import (
    attach,
    choose,
    group,
    press,
    ranked_rows,
    region,
    result_of,
    run_study,
    unfold,
    verdict,
    what_if,
)
from stated_machines import three_machines
from voltfold.grid_cases.network.elements import BusLabel

LIST = "name;type;id\nSüd;line;4\nGone;line;99\n"
TRIP = [{"type": "trip_branch", "at_s": 0.1, "branch": "4"}]


@pytest.fixture
def rated(served):
    """A grid with names, base voltages and ratings. Ask for it before `page`."""
    grid = three_machines()
    labels = {"1": BusLabel("Coal", 20), "2": BusLabel("Gas", 20), "3": BusLabel("Dam", 20)}
    labels |= {"16": BusLabel("West", 230), "17": BusLabel("East", 230)}
    branches = (replace(b, ratings_mva=(40 if b.id in "45" else 200,)) for b in grid.branches)
    served.grids.add(replace(grid, name="rated", branches=tuple(branches), bus_labels=labels))
    yield "grid:rated"
    served.deletions.delete_grid("rated")


def add_row(page, title, noun, values):
    press(page, f"Add {noun}")
    for label, value in values.items():
        group(page, title).get_by_label(label).last.fill(str(value))
    page.keyboard.press("Tab")


def test_a_list_from_a_file_is_judged_by_loading_and_an_envelope_with_names(rated, page):
    page.goto("/#/screening?grid=rated")
    choose(page, "Scenarios", "Outages in a file")
    attach(page, "Contingency file", "list.csv", LIST.encode("cp1252"))
    page.get_by_label("Run for").fill("2")
    unfold(page, "Limits")
    page.get_by_label("Loading").fill("100")
    for after_s, vm_pu in ((0, 0.7), (1, 0.85)):
        add_row(page, "Recovery envelope", "point", {"After": after_s, "At least": vm_pu})
    run_study(page)
    assert [point["vm_pu"] for point in result_of(page)["recovery_envelope"]] == [0.7, 0.85]
    expect(ranked_rows(page)).to_have_text([re.compile(r"insecureSüd.*! 1\d\d\.\d")])
    expect(page.get_by_text(re.compile("^Over 2 s.*envelope 0.7 pu at 0 s → 0.85"))).to_be_visible()
    expect(page.get_by_text("Type “off” there to judge by the envelope alone")).to_be_visible()
    chosen = region(page, "Chosen scenario")
    expect(chosen.get_by_role("row", name="Branch loading")).to_contain_text("5 (West \u2013 East)")
    expect(chosen.get_by_role("figure").first).to_contain_text("Envelope")
    unfold(page, "Not simulated: 1 of the list")
    expect(page.get_by_role("table", name="Not simulated")).to_contain_text("Gone3The grid has no")
    mode = result_of(page)["modes"][0]["modes"][0]
    unfold(page, f"Least damped mode: {mode['frequency_hz']:.2f} Hz")
    sides = page.get_by_role("table", name="Modes").locator("tbody tr").first.get_by_role("cell")
    for place, side in ((2, "units"), (3, "against")):
        expect(sides.nth(place)).to_contain_text("{name} ({unit}".format(**mode[side][0]))

    # The form still has the list and the envelope.
    choose(page, "Scenarios", "Faults in a file")
    page.get_by_label("V min").fill("off")
    page.get_by_label("Find modes").check()
    page.get_by_label("Also the weakest after each scenario").check()
    run_study(page)
    assert result_of(page)["limits"].keys() & {"vm_min_pu", "envelope_margin_pu"} == {
        "envelope_margin_pu"
    }
    expect(ranked_rows(page)).to_have_text([re.compile("Süd: Fault on branch 4")] * 2)
    judged = page.get_by_role("table", name="Mode after the events").inner_text()
    page.get_by_role("link", name="Open in What-if").click()
    expect(group(page, "Recovery envelope").get_by_label("At least").last).to_have_value("0.85")
    expect(page.get_by_role("table", name="Mode after the events")).to_have_text(
        judged, use_inner_text=True
    )


def test_what_if_judges_by_voltage_level_and_shows_loading_and_the_mode(rated, page):
    what_if(page, rated, TRIP, t_end_s=2)
    expect(verdict(page)).to_contain_text("Secure")
    figures = page.get_by_role("table", name="Figures")
    expect(figures.get_by_role("row", name="Branch loading")).to_contain_text("Branch 5")
    unfold(page, "Limits")
    add_row(page, "Limits by voltage level", "level", {"From": 400, "Lowest": 0.999})
    expect(region(page, "Response")).to_contain_text(re.compile("voltage level 1: .* 20, 230 kV"))
    page.expected.append(422)
    page.get_by_label("From (kV)").fill("100")
    page.keyboard.press("Tab")
    expect(verdict(page)).to_contain_text("(East), below the limit of 0.999 pu")
    expect(figures.get_by_role("row", name="Lowest voltage")).to_contain_text("≥ 0.999")
    expect(region(page, "Limits")).to_contain_text("at 100 kV and above V min ≥ 0.999 pu")
    group(page, "Limits by voltage level").get_by_role("button", name="Remove").click()
    expect(verdict(page)).to_contain_text("Secure")

    page.get_by_label("V max").fill("1.o5")  # a slip must not switch the limit off
    page.keyboard.press("Tab")
    expect(region(page, "Response")).to_contain_text("No verdict. Limits, V max")
    press(page, "Reset limits")
    page.get_by_label("Find the least damped mode").check()
    expect(page.get_by_role("table", name="Mode after the events")).to_contain_text("Gas (2:1)")
