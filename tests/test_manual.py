"""The manual's links, anchors and paths lead somewhere, and the README lists every page."""

import re
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
SOURCE_ROOTS = "grid_cases", "models", "service"
FOLDERS = *SOURCE_ROOTS, "benchmarks", "docker", "docs", "examples", "tests", ".ci"
# A word of relative path characters that is no part of a URL, a route or a home directory.
WORD = re.compile(r"(?<![\w./~:{}@=-])[\w.][\w./-]*")
PLACEHOLDER = re.compile(r"(^|/)(NAME|ID|N)\b")  # as in the data directory's `models/NAME/`

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def blocks_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline(blocks):
    return [token for block in blocks for token in block.children or ()]


def links_in(page, blocks):
    """The file and the anchor of each relative link or image."""
    for token in inline(blocks):
        if (url := token.attrGet("href") or token.attrGet("src")) and "://" not in url:
            path, _, anchor = url.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    """As GitHub derives them from the headings."""
    blocks = blocks_of(page)
    titles = (blocks[k + 1].content for k, each in enumerate(blocks) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def code_in(page):
    blocks = blocks_of(page)
    spans = [token.content for token in inline(blocks) if token.type == "code_inline"]
    return "\n".join(spans + [block.content for block in blocks if block.info == "sh"])


def is_repository_path(word):
    in_a_folder = "/" in word and word.removeprefix("./").split("/")[0] in FOLDERS
    return (in_a_folder or word.endswith(("/", ".py", ".js"))) and not PLACEHOLDER.search(word)


def module_exists(name):
    """The Python documented for users is in `voltfold`, and the benchmarks' is in the root."""
    roots = [ROOT / root for root in SOURCE_ROOTS] if name.startswith("voltfold") else [ROOT]
    paths = [root.joinpath(*name.split(".")) for root in roots]
    return any(path.is_dir() or path.with_suffix(".py").is_file() for path in paths)


@each_page
def test_links_and_anchors_resolve(page):
    for target, anchor in links_in(page, blocks_of(page)):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{target.name} has no #{anchor}"


@each_page
def test_paths_and_modules_exist(page):
    """A path in code is from the repository's root. Link to a file to show it by a shorter name."""
    words = WORD.findall(code_in(page))
    assert not [word for word in words if is_repository_path(word) and not (ROOT / word).exists()]
    modules = re.compile(r"benchmarks\.|voltfold\.(grid_cases|models|service|client)\b")
    assert not [word for word in words if modules.match(word) and not module_exists(word)]


def test_the_readmes_table_lists_every_page():
    blocks = blocks_of(readme := ROOT / "README.md")
    cells = [blocks[k + 1] for k, block in enumerate(blocks) if block.type == "td_open"]
    assert set(MANUAL) <= {target for target, _ in links_in(readme, cells)}
