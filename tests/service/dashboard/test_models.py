"""The Models view, and its Train form."""

from dataclasses import replace

from playwright.sync_api import expect

from service.dashboard.browsing import another_version, press, region
from stated_machines import stated_card, stated_model, three_machines


def test_a_card_shows_each_sources_kind_and_its_own_parameters(machines, page):
    def rows(name):
        return page.get_by_role("table", name=name).get_by_role("row")

    page.goto("/#/models")
    expect(region(page, f"Card of {machines}")).to_contain_text("0.6% for a mild scenario")
    expect(rows("Sources").last).to_contain_text("round rotor, dc exciter")
    expect(rows("Generators")).to_contain_text(["Inertia H (s)", "0.25", "1.8", "1.8"])
    expect(rows("Exciters")).to_contain_text(["Gain KA", "50", "50"])
    expect(rows("Governors")).to_have_count(2)
    page.goto("/#/data?grid=three-machines")
    expect(region(page, "Grid three-machines")).to_contain_text("1 classical, 2 round rotor")


def test_a_model_that_is_not_of_a_grid_has_a_card_and_no_screening(page):
    def as_a_system(route):
        model = route.fetch().json()
        card = {key: model["cards"]["1"][key] for key in ("created", "training_s")}
        validation = {"typical_error": 0.01, "horizon_s": 5, "figures": {"drift": 0.5}}
        model["cards"]["1"] = card | {"system": "fput", "settings": {}, "validation": validation}
        route.fulfill(json=model)

    page.route("**/v1/models/rts96", as_a_system)
    page.goto("/#/models?name=rts96")
    expect(region(page, "Card of rts96@1")).to_contain_text("fput")
    page.get_by_role("link", name="Screening").click()
    models = page.get_by_role("combobox", name="Model")
    expect(models).to_contain_text("ieee14")
    expect(models.get_by_role("option", name="rts96")).to_have_text(["rts96 (simulator)"])


def test_a_card_ranks_the_stated_units_by_their_error(page, served):
    validation = served.models.card(served.models.resolve("ieee14-droop@1")).validation
    stated = validation.model_copy(update={"stated_errors": {"1:1": 0.002, "3:1": 0.05}})
    another_version(served, "checked", validation=stated)
    page.goto("/#/models?name=checked")
    rows = page.get_by_role("table", name="Stated units").locator("tbody tr")
    expect(rows).to_have_text(["3:15%", "1:10.2%"])


def test_promoting_and_rolling_back(page, served):
    version = another_version(served, "ieee14-droop")
    page.goto("/#/models?name=ieee14-droop")
    press(page, f"Promote version {version.number}")
    expect(region(page, f"Card of {version}")).to_be_visible()
    assert served.models.resolve("ieee14-droop") == version
    press(page, "Roll back to version 1")
    expect(region(page, "Card of ieee14-droop@1")).to_be_visible()
    assert served.models.resolve("ieee14-droop").number == 1
    page.get_by_role("link", name=str(version)).click()
    press(page, "Delete version")
    expect(region(page, "Card of ieee14-droop@1")).to_be_visible()
    assert served.models.versions("ieee14-droop") == [1]


def test_a_stale_page_does_not_roll_back_a_second_time(page, served):
    for _ in range(3):
        served.models.set_alias("production", another_version(served, "stale"))
    page.goto("/#/models?name=stale")
    expect(region(page, "Card of stale@3")).to_be_visible()
    served.models.roll_back("stale")
    press(page, "Roll back to version 2")
    expect(page.get_by_role("alert")).to_contain_text("stale@2 is in production now")
    expect(page.get_by_role("button", name="Roll back to version 1")).to_be_visible()
    assert page.questions == ["Return stale from version 3 to version 2?"]
    assert ("409" in page.errors.pop(), served.models.resolve("stale").number) == (True, 2)


def test_a_model_in_production_and_then_its_grid_can_be_deleted(page, served):
    grid = replace(three_machines(), name="doomed-grid")
    served.grids.add(grid)
    served.models.set_alias("production", another_version(served, "doomed"))
    served.models.add("doomed", stated_model(grid), stated_card(grid))
    page.goto("/#/data?grid=doomed-grid")
    page.get_by_role("link", name="doomed", exact=True).click()
    press(page, "Promote version 2")
    expect(region(page, "Card of doomed@2")).to_be_visible()
    assert "ANOTHER GRID, doomed-grid" in page.questions.pop()

    page.get_by_text("Delete this model").click()
    page.get_by_label("Type its name").fill("other")
    press(page, "Delete model")
    expect(page.get_by_role("alert")).to_contain_text("Type doomed")
    page.get_by_label("Type its name").fill("doomed")
    press(page, "Delete model")
    expect(region(page, "Card of ieee39-machines@1")).to_be_visible()
    page.goto("/#/data?grid=doomed-grid")
    press(page, "Delete grid")
    expect(page.get_by_text("Choose or upload a grid")).to_be_visible()
    assert {"doomed", "doomed-grid"}.isdisjoint({*served.models.names(), *served.grids.names()})


def test_a_version_that_is_no_better_than_nothing_says_so(page, served):
    validation = served.models.card(served.models.resolve("ieee14-droop@1")).validation
    useless = validation.model_copy(update={"typical_error": 1.0})
    version = another_version(served, "useless", validation=useless)
    for view in ("what-if?model=", "screening?model=", "models?name=useless&for="):
        page.goto(f"/#/{view}{version}")
        expect(page.get_by_role("alert")).to_contain_text("too inaccurate to use")
    expect(page.get_by_role("table", name="Versions")).to_contain_text("! 100%")
    page.get_by_role("link", name="ieee14-droop").click()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_train_form_starts_from_the_model_on_show(page, served):
    source = page.get_by_role("combobox", name="Learn from")
    page.goto("/#/models?name=rts96")
    expect(page.get_by_label("Model name")).to_have_value("rts96")
    expect(source).to_have_value("grid:rts96")
    another_version(served, "orphan", dataset="deleted-runs")
    page.goto("/#/models?name=orphan")
    expect(page.get_by_label("Model name")).to_have_value("orphan")
    expect(source).to_have_value("")
    source.select_option("grid:ieee14-droop")
    expect(region(page, "Train")).to_contain_text("Simulated runs leave those out")
