"""What all views share: keys, outages, colours and the wording of messages."""

import ast
import re
from pathlib import Path

from playwright.sync_api import expect

import voltfold
from service.dashboard.browsing import (
    press,
    region,
    serving,
    verdict,
    what_if,
)
from voltfold.service.api.access import Access
from voltfold.service.api.app import create_app

READ, ADMIN = "read-0123456789abcdef", "admin-0123456789abcdef"


def test_a_server_with_keys_asks_for_one_and_keeps_it_out_of_links(page, served):
    def enter(key):
        page.get_by_label("API key", exact=True).fill(key)
        page.keyboard.press("Enter")

    with serving(create_app(served, Access(READ, ADMIN))) as url:
        page.goto(f"{url}/#/models")
        enter("wrong")
        expect(page.get_by_role("alert")).to_contain_text("does not know that key")
        enter(READ)
        page.get_by_role("link", name="What-if", exact=True).click()
        expect(verdict(page)).to_be_visible()
        expect(region(page, "Response")).to_contain_text("Largest difference from the simulator")
        page.get_by_role("link", name="Screening").click()
        press(page, "Run study")
        expect(page.get_by_role("alert")).to_contain_text("needs the admin key")
        page.expected += 401, 403
        assert not [address for address in [page.url, *page.requests] if READ in address]
        page.goto("about:blank")


def test_a_server_that_is_away_can_be_tried_again(page):
    page.route("**/v1/schedules", lambda route: route.abort())
    page.goto("/#/schedules")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.expected.append("ERR_FAILED")
    page.unroute("**/v1/schedules")
    press(page, "Try again")
    expect(region(page, "New schedule")).to_be_visible()


def test_a_switch_to_dark_mode_repaints_the_charts_and_keeps_what_was_typed(page):
    what_if(page, bus="4")
    expect(region(page, "Response")).to_contain_text("Largest difference from the simulator")
    page.get_by_label("Load (MW)").fill("123")
    canvas = page.locator("canvas").first.element_handle()
    light = canvas.evaluate("canvas => canvas.toDataURL()")
    page.emulate_media(color_scheme="dark")
    page.wait_for_function("([canvas, light]) => canvas.toDataURL() !== light", arg=[canvas, light])
    expect(page.get_by_label("Load (MW)")).to_have_value("123")


def messages_in(path):
    """The sentences in a source file's code, with `x` for each value."""
    tree = ast.parse(path.read_text())
    wrappers = [node for node in ast.walk(tree) if isinstance(node, ast.Expr | ast.JoinedStr)]
    inner = {id(child) for node in wrappers for child in ast.iter_child_nodes(node)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(
                getattr(part, "value", "") if isinstance(part, ast.Constant) else "x"
                for part in node.values
            )
        elif (
            isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in inner
        ):
            yield node.value


def test_no_message_of_the_server_reaches_the_page_with_a_route_or_a_forms_field(page):
    foreign = re.compile(
        r"/v1/|\b(t_end_s|accept_assumed|load_break_pu|tolerance_pu|sources_out)\b"
    )
    files = [file for root in voltfold.__path__ for file in Path(root).rglob("*.py")]
    messages = [
        message
        for file in files
        if not {"cli", "client"} & set(file.parts) and foreign.search(file.read_text())
        for message in messages_in(file)
        if foreign.search(message) and message.endswith(".") and message.count(" ") > 3
    ]
    assert len(messages) > 20
    page.goto("/#/jobs")
    in_words = """async (all) => {
        const { plain } = await import("/dashboard/parts/messages.js");
        return all.map((each) => plain(each));
    }"""
    assert [text for text in page.evaluate(in_words, messages) if foreign.search(text)] == []
    own = "file: 'load_model' and load_model.csv are missing."
    assert page.evaluate(in_words, [own]) == [own.capitalize()]
