"""Every relative link in the project's Markdown files leads to a file that exists, and to a heading that it has."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATTERNS = ("*.md", "docs/**/*.md", "deploy/**/*.md", "wardcast/shipped/*/*.md")
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))


def read_prose(page: Path) -> str:
    """Return a page's text without its code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page: Path) -> set[str]:
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_relative_links(page: Path) -> list[str]:
    links = re.findall(r"\]\(([^)\s]+)\)", read_prose(page))
    return [link for link in links if not re.match(r"\w+:", link)]


def resolves(link: str, page: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_relative_link_resolves(page):
    assert [link for link in list_relative_links(page) if not resolves(link, page)] == []


def test_the_index_links_to_every_page_of_the_manual():
    index = ROOT / "docs" / "README.md"
    linked = {(index.parent / link.partition("#")[0]).resolve() for link in list_relative_links(index)}
    assert {page.resolve() for page in index.parent.rglob("*.md") if page != index} - linked == set()
