"""What a study finds beyond its table: at snapshots, since the last one, and margins."""

import re

from playwright.sync_api import expect

from service.dashboard.browsing import (
    SLOW,
    add_snapshot,
    choose,
    group,
    open_study,
    press,
    ranked_rows,
    region,
    result_of,
    run_study,
    unfold,
    verdict,
)

TRIP = {"name": "Tie trips", "events": [{"type": "trip_branch", "at_s": 0, "branch": "4"}]}
# The east imports over branches 4 and 5, so the trip hurts more as its own unit 3 gives less.
SPREAD = {"t_end_s": 2, "default_limits": False, "limits": {"angle_spread_degree": 45}}
IMPORTING = {"sources": {"3": {"p_mw": 30}}}


def test_studies_at_snapshots_say_what_changed_and_a_schedule_takes_the_newest(
    machines, page, served
):
    add_snapshot(page, "calm", {"sources": {"3": {"p_mw": 70}}})
    add_snapshot(page, "peak", IMPORTING)
    open_study(page, model=str(machines), scenarios=[{}, TRIP], snapshot="calm", **SPREAD)
    expect(page.get_by_role("combobox", name="Snapshot")).to_have_value("calm")
    choose(page, "Snapshot", "The newest")
    run_study(page)
    expect(page.get_by_role("heading", name=f"study of {machines} at peak")).to_be_visible()
    expect(page.get_by_text("Since the last study: 1 worse")).to_be_visible()
    changed = page.get_by_role("table", name="Changed verdicts")
    expect(changed).to_contain_text(re.compile("worseTie trips✓ secure calm✕ insecure peak"))
    page.get_by_role("button", name=re.compile("^secure")).click()
    expect(region(page, "Chosen scenario")).not_to_contain_text("Tie trips")
    changed.get_by_role("button").click()
    expect(region(page, "Chosen scenario")).to_contain_text("Tie trips")

    choose(page, "Snapshot", "Several…")
    group(page, "Snapshots to study").get_by_role("button", name="All").click()
    run_study(page)
    expect(ranked_rows(page)).to_have_count(4)
    expect(ranked_rows(page).first).to_contain_text("At peak")
    unfold(page, "2 snapshots, 1 with an insecure scenario")
    counts = page.get_by_role("table", name="Verdicts by snapshot").get_by_role("row", name="peak")
    expect(counts.locator(".number")).to_have_text(["1", "0", "1"])
    choose(page, "Model", "ieee14-droop")
    expect(page.get_by_role("combobox", name="Snapshot")).to_have_text("The grid's own")

    page.goto("/#/schedules")
    choose(page, "Job", "Study")
    expect(page.get_by_role("combobox", name="Snapshot")).to_have_value("@latest")
    page.get_by_label("Run for").fill("0.5")
    press(page, "Add schedule")
    page.get_by_role("link", name="at the newest snapshot").click()
    add_snapshot(page, "night", {"load_scale": 0.9})
    [schedule] = served.schedules.all()[0]
    served.schedules.fire_due(schedule.next_run)
    served.reconciler.wake()
    page.get_by_role("link", name="secure at night").click(**SLOW)
    expect(region(page, "Chosen scenario")).to_contain_text("At the snapshot night")


def test_a_transfer_limit_names_its_scenario_and_opens_at_the_limit(machines, page):
    open_study(page, model=str(machines), scenarios=[{}, TRIP], **SPREAD)
    page.get_by_label("Find transfer limit").check()
    group(page, "Units that raise their output").get_by_label("2:1").check()
    press(page, "Run study")
    expect(page.get_by_role("alert")).to_contain_text("at least one unit in each group")
    group(page, "Units that lower it").get_by_label("3:1").check()
    run_study(page)
    limit_mw = result_of(page)["transfer_limit_mw"]
    assert 0 < limit_mw < 60
    found = page.get_by_role("status", name="Transfer limit")
    expect(found).to_contain_text(
        f"The transfer limit is {limit_mw:g} MW. The shift is from units 2 to units 3"
    )
    expect(found).to_contain_text("The limiting scenario is Tie trips")
    expect(page.get_by_text(f"limit is {limit_mw:g} MW")).to_have_count(1)
    expect(group(page, "Units that lower it").get_by_label("3:1")).to_be_checked()
    page.get_by_role("link", name="Open it at the limit").click()
    changes = region(page, "Changes to the operating point")
    expect(changes).to_contain_text(f"Unit 3 is set to {60 - limit_mw:g} MW")
    expect(region(page, "Events")).to_contain_text("Trip branch 4")


def test_a_redispatch_is_tried_in_what_if_and_in_the_whole_study(machines, page):
    add_snapshot(page, "peak", IMPORTING)
    open_study(page, model=str(machines), elements="branches", snapshot="peak", **SPREAD)
    chosen = region(page, "Chosen scenario")
    ranked_rows(page).filter(has_text="branch 4").click()
    expect(verdict(page)).to_contain_text("Insecure")
    press(page, "Find redispatches")
    best = page.get_by_role("table", name="Redispatches").locator("tbody tr").first
    expect(best).to_contain_text(re.compile(r"Raise bus 3 and lower bus \d by .*✓ secure"), **SLOW)
    best.get_by_role("link", name="Try it in What-if").click()
    expect(region(page, "Changes to the operating point")).to_contain_text("Unit 3 is set to")
    expect(verdict(page)).to_contain_text("Secure")
    page.go_back()
    best.get_by_role("button", name="Study all with it").click()
    expect(page.get_by_role("heading", name="at peak, redispatched")).to_be_visible(**SLOW)
    ranked_rows(page).filter(has_text="branch 4").click(**SLOW)
    expect(chosen).to_contain_text("Unit 3 is set to")
    expect(verdict(page)).to_contain_text("Secure")
    expect(chosen).not_to_contain_text("Find redispatches")
