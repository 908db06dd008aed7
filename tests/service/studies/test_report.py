"""A study as one HTML page."""

import re
import shutil
from dataclasses import replace

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from service.api.calls import event, refusal
from service.studies.study_calls import rows_of, run, submit
from skipping import skip_unless_in_ci
from stated_machines import stated_card, stated_model, three_machines
from voltfold.grid_cases.network.elements import BusLabel
from voltfold.service.cli import main

MARKUP = '<img src="x"><script>1</script>'
STUDY = {"model": "mine@1", "t_end_s": 2, "contingencies": "faults"}
SNAPSHOTS = "/v1/grids/three-machines/snapshots"


@pytest.fixture
def client(client, services):
    labels = {bus: BusLabel(MARKUP, 230.0) for bus in three_machines().bus_ids}
    grid = replace(three_machines(), bus_labels=labels)
    services.grids.add(grid)
    services.models.add("mine", stated_model(grid, spread=0.002), stated_card(grid))
    client.post(SNAPSHOTS, json={"name": "noon", "dispatch": {"load_scale": 1.05}})
    return client


def words_of(client, study, **query):
    page = client.get(f"{study}/report", params=query).raise_for_status().text
    return " ".join(re.sub(r"<[^>]+>", " ", page).split()), page.count("<svg")


def test_a_browser_shows_every_row_and_users_text_as_text(client, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        skip_unless_in_ci("Chromium is not installed")
    limits = {
        "recovery_envelope": [{"after_s": 0, "vm_pu": 0.8}, {"after_s": 1, "vm_pu": 0.9}],
        "voltage_levels": [{"min_kv": 200, "vm_max_pu": 1.15}],
        "angle_spread_degree": 170,
    }
    study = run(client, **STUDY, snapshot="noon", limits=limits, critical_clearing=True)
    (file := tmp_path / "report.html").write_bytes(client.get(f"{study}/report").content)
    with sync_playwright() as playwright:
        page, seen = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda said: seen.append(said.text))
        page.goto(file.as_uri())
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins
        assert page.evaluate("document.documentElement.scrollWidth") <= 688
        assert (seen, page.locator("img, script").count()) == ([file.as_uri()], 0)
        shown = page.locator(".ranked tbody").all_inner_texts()
        text, charts = page.inner_text("body"), page.locator("svg").count()
    for row, cells in zip(rows_of(client, study), shown, strict=True):
        assert all(
            part in cells for part in (row["name"], row["verdict"], f"{row['vm_max_pu']:.3f}")
        )
    assert charts == 18
    for words in (f"Bus 3 {MARKUP}", "1.15 pu from 200 kV", "0.9 pu at 1 s", "least damped modes"):
        assert words in text


def test_it_outlives_the_snapshot_and_the_model(client):
    study = run(client, **STUDY, snapshot="noon")
    before, charts = words_of(client, study)
    kept = re.search(r"What was studied.*Curves of the worst cases", before)[0]
    assert (charts, "typical error" in kept, "noon" in kept, " 210 " in kept) == (18, *[True] * 3)
    for path, why in ((f"{SNAPSHOTS}/noon", "Snapshot noon is"), ("/v1/models/mine", "mine@1 is")):
        client.delete(path).raise_for_status()
        after, charts = words_of(client, study)
        assert (charts, kept in after, f"{why} no longer" in after) == (0, True, True)


def test_another_grid_of_the_same_name_gives_no_curves(client, services):
    services.grids.add(replace(three_machines(), name="own"))
    study = run(client, model=None, grid="own")
    words, charts = words_of(client, study)
    assert (charts, "Stated devices 2 round rotor" in words) == (18, True)
    client.delete("/v1/grids/own").raise_for_status()
    services.grids.add(replace(three_machines(), name="own", frequency_hz=50.0))
    assert words_of(client, study)[1] == 0


def test_a_cut_table_says_what_it_leaves_out(client):
    study = run(client, monte_carlo={"count": 20}, limits={"vm_min_pu": 1.1})
    words, _ = words_of(client, study, rows=3)
    assert "worst 3 of 20 scenarios. Of the others, 17 are not secure" in words
    assert "The share of insecure draws is 100% (83% to 100%)" in words
    refusal(client.get(f"{submit(client).headers['location']}/report"), 409)


def test_a_transfer_limit_is_shown(client):
    scenario = {"name": "Tie", "events": [event("trip_branch", 0, branch="4")]}
    transfer = {"from": ["3"], "to": ["2"], "max_mw": 10}
    study = run(client, model="mine@1", scenarios=[scenario], transfer=transfer, redispatch={})
    assert "Secure up to 10 MW , the most that was tried" in words_of(client, study)[0]


def test_the_command_line_saves_one(data_dir, tmp_path):
    options = "--model", "ieee14-droop", "--t-end-s", 1, "--report", tmp_path / "study.html"
    CliRunner().invoke(main, ["study", *map(str, options), "--data-dir", str(data_dir)])
    assert "ieee14-droop@1 was trained on" in (tmp_path / "study.html").read_text()
