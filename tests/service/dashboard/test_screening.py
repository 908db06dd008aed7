"""The Screening view."""

import csv
import json
import re

from playwright.sync_api import expect

from grid_cases.importers.samples import branch, bus, case, gen
from service.dashboard.browsing import (
    SLOW,
    add_grid,
    choose,
    open_study,
    press,
    ranked_rows,
    refuse,
    region,
    saved,
    verdict,
)

MARKUP = '<img src=x onerror="alert(1)">'
MIXED = {"t_end_s": 2, "limits": {"vm_min_pu": 0.92, "settling_s": 1.9}}  # gives all verdicts


def downloaded(page):
    return list(csv.DictReader(saved(page, "Download CSV")[1].splitlines()))


def test_screening_from_the_form_to_a_rows_curves_and_the_csv(page):
    page.goto("/#/screening?model=ieee14-droop")
    expect(page.get_by_text("No study yet")).to_be_visible()
    page.get_by_text("Limits", exact=True).click()
    page.get_by_label("V min").fill("0.92")
    press(page, "Run study")
    rows = ranked_rows(page)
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

    assert downloaded(page)[1]["name"] == name
    judged = verdict(page).inner_text()
    page.get_by_role("link", name="Open in What-if").click()
    expect(region(page, "Events")).to_contain_text("0 s: Trip")
    expect(verdict(page)).to_have_text(judged, use_inner_text=True)


def test_the_table_and_the_csv_follow_the_filter(page):
    open_study(page, **MIXED)
    every = downloaded(page)
    assert len({row["verdict"] for row in every}) == 3
    for label, verdicts in {"Not secure": ("insecure", "unsure"), "secure": ("secure",)}.items():
        wanted = [row for row in every if row["verdict"] in verdicts]
        press(page, f"{label} {len(wanted)}")
        expect(ranked_rows(page).get_by_role("button")).to_have_text([r["name"] for r in wanted])
        assert downloaded(page) == wanted
    expect(page.locator("main")).not_to_contain_text("t_end_s")


def test_the_report_is_saved_and_opens_by_itself(page, browser):
    open_study(page, t_end_s=1, elements="sources")
    names = ranked_rows(page).get_by_role("button").all_inner_texts()
    file, content = saved(page, "Download report")
    assert file.endswith(".html")
    with browser.new_context(offline=True) as elsewhere:
        report = elsewhere.new_page()
        report.set_content(content)
        for name in names:
            expect(report.get_by_role("table").last.get_by_text(name, exact=True)).to_be_visible()
        expect(report.locator("svg").first).to_be_visible()


def test_the_last_studys_settings_are_in_sight_and_stay_with_its_grid(page):
    def submitted():
        with page.expect_request("**/v1/jobs") as sent:
            press(page, "Run study")
        expect(page.get_by_role("button", name="Run study")).to_be_enabled()
        return sent.value.post_data_json

    limits = {"frequency_min_hz": 49.5, "rocof_hz_per_s": None}
    open_study(page, t_end_s=1, limits=limits, elements="sources")
    form = region(page, "New study")
    expect(page.get_by_label("f min")).to_be_visible()
    expect(form).to_contain_text("Limits: f min ≥ 49.5 Hz, RoCoF off")
    expect(form).to_contain_text("Elements: sources")
    refuse(page, "/v1/jobs")
    again = submitted()
    assert (again["limits"], again["elements"]) == (limits, "sources")
    choose(page, "Model", "ieee39-machines")
    expect(page.get_by_label("f min")).to_have_value("")
    assert submitted().keys().isdisjoint({"limits", "elements"})


def test_a_row_that_the_simulator_judged_shows_the_simulators_curves(page):
    late = {"events": [{"type": "trip_branch", "at_s": 0, "branch": "7"}]}
    open_study(page, scenarios=[late], t_end_s=30, simulate_unsure=True)  # past the model's horizon
    chosen = region(page, "Chosen scenario")
    expect(chosen).to_contain_text("The verdict and the curves are the simulator's")
    expect(verdict(page)).to_contain_text("Secure")
    expect(chosen).not_to_contain_text("Do not rely")
    assert not [url for url in page.requests if "rollouts" in url]


def test_a_row_at_another_operating_point_keeps_it_in_its_curves_and_in_what_if(page):
    trip = {"events": [{"type": "trip_branch", "at_s": 0.2, "branch": "7"}]}
    open_study(
        page,
        grid="ieee14-droop",
        model=None,
        dispatch={"load_scale": 1.1},
        scenarios=[trip],
        t_end_s=1,
    )
    expect(region(page, "Chosen scenario")).to_contain_text("All loads are at 110%")
    figures = page.get_by_role("table", name="Figures")
    of_the_study = figures.inner_text()
    page.get_by_role("link", name="Open in What-if").click()
    expect(region(page, "Changes to the operating point")).to_contain_text("All loads are at 110%")
    expect(figures).to_have_text(of_the_study, use_inner_text=True)


def test_a_monte_carlo_row_says_what_happened(page):
    open_study(page, t_end_s=1, monte_carlo={"count": 3, "perturbation": 1, "load_step_mw": 30})
    expect(ranked_rows(page).first).to_contain_text(re.compile(r"Random start; 0 s: Load .* bus"))
    chosen = region(page, "Chosen scenario")
    expect(chosen).to_contain_text(re.compile(r"away from rest, by up to [\d.]+ pu at bus"))
    expect(chosen).to_contain_text(re.compile(r"Load [+\u2212][\d.]+ MW"))
    expect(chosen).to_contain_text(re.compile(r"start is up to [\d.]+ MW from the set points"))


def test_clearing_times_fit_the_page_and_are_explained(machines, page):
    open_study(page, model=str(machines), contingencies="faults", t_end_s=2, critical_clearing=True)
    table = page.get_by_role("table", name="Ranked scenarios")
    assert table.evaluate("table => table.offsetWidth <= table.parentNode.clientWidth")
    expect(table.get_by_role("columnheader", name="Clearing")).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("Clearing is the critical clearing time")).to_be_visible()
    expect(region(page, "Chosen scenario")).to_contain_text(re.compile(r"insecure from \d+ ms"))


def test_a_name_with_markup_shows_as_text(page):
    page.goto("/#/screening?model=ieee14-droop")
    page.get_by_role("combobox", name="Scenarios").select_option("Own list")
    page.get_by_label("as in a rollout request").fill(json.dumps([{"name": MARKUP}]))
    press(page, "Run study")
    expect(region(page, "Chosen scenario").get_by_role("heading")).to_have_text(MARKUP, **SLOW)
    expect(page.get_by_role("button", name=MARKUP)).to_be_visible()
    page.goto(f"/#/what-if?model={MARKUP}")
    expect(page.get_by_role("status").filter(has_text=MARKUP)).to_be_visible()


def test_a_model_of_machines_is_screened_for_faults_unless_another_set_is_chosen(machines, page):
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


def test_a_grid_on_assumed_devices_is_screened_only_once_they_are_accepted(page):
    text = case([bus(1, 3), bus(2, pd=50)], [gen(1)], [branch(1, 2), branch(1, 2)])
    add_grid(page, "twin", text)
    page.goto("/#/what-if?model=grid:twin")
    expect(region(page, "Response")).to_contain_text("Do not rely on these curves")
    expect(verdict(page)).to_contain_text("tick “Accept assumed dynamics”")
    page.get_by_label("Accept assumed dynamics").check()
    expect(region(page, "Response")).to_contain_text("Simulated from the grid's own devices")

    page.goto("/#/data?grid=twin")
    page.get_by_role("link", name="Screen this grid").click()
    page.get_by_role("combobox", name="Scenarios").select_option("Own list")
    press(page, "Run study")
    rows = ranked_rows(page)
    expect(rows.first).to_contain_text("unsure", **SLOW)
    page.get_by_label("Accept assumed dynamics").check()
    page.get_by_text("Limits", exact=True).click()
    page.get_by_label("Default limits").uncheck()
    press(page, "Run study")
    expect(page.get_by_text("Limits: none")).to_be_visible(**SLOW)
    expect(rows.first).to_contain_text(re.compile(r"\bsecure"))
    expect(region(page, "Chosen scenario").locator("canvas")).to_have_count(2)
