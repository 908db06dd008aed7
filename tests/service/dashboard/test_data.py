"""The Data view."""

import json
import re
from dataclasses import replace

from playwright.sync_api import expect

from grid_cases.importers.samples import branch, bus, case, gen
from grid_cases.recordings import samples as recorded
from service.dashboard.browsing import (
    EXAMPLES,
    add_snapshot,
    another_version,
    attach,
    press,
    region,
    unfold,
)
from voltfold.service.jobs.records import Job, now

# Chromium does not show a test the body of a request that has files.
NOTE_FIELDS_SENT = """() => {
    const plain = fetch;
    window.sent = [];
    window.fetch = (url, how) => (sent.push(...(how.body?.keys() ?? [])), plain(url, how));
}"""


def test_uploads_show_their_report_or_why_they_were_refused(page, served):
    page.goto("/#/data")
    page.get_by_label("Grid name").fill("mine")
    attach(page, "Grid file", "mine.m", b"not a case")
    press(page, "Upload grid")
    expect(page.get_by_role("alert")).to_contain_text("File: ")
    assert "422" in page.errors.pop()
    text = case([bus(1, 3), bus(2, pd=50), bus(3, 4)], [gen(1)], [branch(1, 2)])
    attach(page, "Grid file", "mine.m", text.encode())
    load_model = page.get_by_role("combobox", name="Load model")
    expect(load_model).to_have_value("")
    load_model.select_option("impedance")
    press(page, "Upload grid")
    expect(region(page, "Grid mine").get_by_role("listitem").first).to_be_visible()
    report = region(page, "Grid mine").get_by_role("listitem").all_inner_texts()
    assert len(report) == len(served.grids.get("mine").report)
    assert "P and Q as constant impedance" in report[-1]

    served.grids.add(recorded.ring())
    page.reload()
    name = "<b onclick=x>.csv"
    files = {
        name: recorded.text(recorded.table()),
        "events.json": json.dumps({name: recorded.EVENTS}),
    }
    page.get_by_label("Dataset name").fill("runs")
    page.get_by_label("Recorded on").select_option("ring")
    attach(page, "Recordings file", "runs.zip", recorded.zipped(files))
    press(page, "Upload recordings")
    expect(page.get_by_role("table", name="Runs")).to_contain_text("<b onclick=x>")
    attach(page, "More runs", "runs.zip", recorded.zipped(files))
    press(page, "Add runs")
    expect(region(page, "Recordings runs")).to_contain_text("it is a copy")

    page.get_by_role("link", name="Train a model on these recordings").click()
    page.get_by_label("Model name").fill("ring")
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("has 1")  # of runs: so the grid was right
    assert "422" in page.errors.pop()

    page.goto("/#/data?grid=ring")
    press(page, "Delete grid")
    expect(page.get_by_role("alert")).to_contain_text("the dataset runs")
    assert "409" in page.errors.pop()
    page.get_by_role("link", name="runs", exact=True).click()
    press(page, "Delete recordings")
    expect(region(page, "Recordings")).to_contain_text("None yet")
    served.deletions.delete_grid("ring")


def test_runs_at_a_snapshot_are_mapped_and_a_failed_one_is_left_out_with_no_second_upload(
    page, served
):
    served.grids.add(replace(recorded.ring(), name="mapped"))
    add_snapshot(page, "noon", {}, "mapped")
    happened = {f"run_{bus}.csv": [recorded.step(bus)] for bus in (4, 5, 6)}
    tables = {name: recorded.table(recorded.simulated(each)) for name, each in happened.items()}
    files = {
        name: recorded.text(rows).replace("vm_pu_1", "NORTH").replace("vm_pu_2", "SOUTH")
        for name, rows in tables.items()
    }
    listed = happened | {"run_5.csv": [recorded.trip(1)]}
    listed["run_6.csv"] = {"snapshot": "noon", "events": listed["run_6.csv"]}
    page.goto("/#/data?grid=mapped")
    page.get_by_label("Dataset name").fill("mapped-runs")
    attach(page, "Recordings file", "runs.zip", recorded.zipped(files))
    unfold(page, "Options")
    attach(page, "Events file", "events.json", json.dumps(listed).encode())
    attach(page, "Column map", "columns.json", b'{"SOUTH": "vm_pu_2"}')
    press(page, "Add column")
    page.get_by_label("Title").fill("NORTH")
    page.get_by_label("At bus").fill("1")
    press(page, "Upload recordings")
    expect(page.get_by_role("alert")).to_contain_text("the load equations do not hold")
    expect(page.get_by_role("alert")).not_to_contain_text("held")
    assert ("422" in page.errors.pop(), served.datasets.on_grid("mapped")) == (True, [])
    page.evaluate(NOTE_FIELDS_SENT)
    press(page, "Leave out the failed runs")
    runs = page.get_by_role("table", name="Runs").locator("tbody tr")
    expect(runs).to_have_text([re.compile("run_4.*the grid's own"), re.compile("run_6.*noon")])
    expect(region(page, "Recordings mapped-runs")).to_contain_text("run_5.csv")
    assert {"held", "file"} & set(page.evaluate("sent")) == {"held"}
    served.deletions.delete_dataset("mapped-runs")


def test_what_is_damaged_is_named_and_can_be_deleted(page, served):
    data_dir, version = served.jobs.data_dir, another_version(served, "broken")
    served.jobs.create(
        Job(id="lost-job", request={"kind": "augment"}, created=now(), status="failed")
    )
    for view, name, file in (
        ("data", "lost-grid", "grids/lost-grid/grid.json"),
        ("data", "lost-runs", "datasets/lost-runs/dataset.json"),
        ("jobs", "lost-job", "jobs/lost-job/job.json"),
        ("schedules", "lost-plan", "schedules/lost-plan.json"),
        ("models", str(version), "models/broken/versions/1/manifest.json"),
    ):
        (data_dir / file).parent.mkdir(parents=True, exist_ok=True)
        (data_dir / file).write_text("{")
        page.goto(f"/#/{view}?for={name}")
        expect(page.get_by_role("alert")).to_contain_text("damaged")
        press(page, f"Delete {name}")
        expect(page.get_by_role("alert")).to_have_count(0)
        assert not (data_dir / file).exists()


def test_a_raw_and_a_dyr_file_go_from_the_upload_to_curves(page):
    page.goto("/#/data")
    page.get_by_label("Grid name").fill("areas")
    for label, ending in (("Grid file", "raw"), ("DYR file", "dyr")):
        page.get_by_label(label).set_input_files(EXAMPLES / f"two_area.{ending}")
    press(page, "Upload grid")
    expect(region(page, "Grid areas")).to_contain_text("GENROU (4)")
    page.get_by_role("link", name="Try a disturbance on it").click()
    page.get_by_role("combobox", name="Bus").select_option(label="8 MIDPOINT (load)")
    press(page, "Fault")
    expect(region(page, "Events")).to_contain_text("at bus 8 MIDPOINT")
    expect(page.get_by_role("combobox", name="Branch")).to_contain_text(
        re.compile(r"7-8-1 \(.* MIDPOINT\)")
    )
    expect(page.locator("[data-bus='8']")).to_contain_text("▼0.000")
    expect(region(page, "Response").locator("canvas")).to_have_count(3)


def test_an_uploads_end_is_told_wherever_the_user_has_gone(page):
    held, messages = [], page.get_by_label("Messages")
    page.route(
        "**/v1/grids",
        lambda route: held.append(route) if route.request.method == "POST" else route.continue_(),
    )
    sound = case([bus(1, 3), bus(2, pd=50)], [gen(1)], [branch(1, 2)])
    for text, words in (("not a case", "failed. File: "), (sound, "succeeded")):
        page.goto("/#/data")
        page.get_by_label("Grid name").fill("slow")
        attach(page, "Grid file", "slow.m", text.encode())
        press(page, "Upload grid")
        page.get_by_role("link", name="Jobs").click()
        expect(region(page, "Jobs")).to_be_visible()
        held.pop().continue_()
        expect(messages).to_contain_text(f"“Upload grid” {words}")
        assert page.url.endswith("jobs")
        press(page, "Dismiss")
    assert "422" in page.errors.pop()
