"""The manual's links lead somewhere, and it names the whole public interface."""

import re

import pytest
from places import ROOT

import rnn_profiler_magic
from rnn_profiler_magic.frontends import options

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    """Return the page without its fenced code, where brackets and `#` are not Markdown."""
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the anchors that GitHub gives to the page's headings."""
    found = []
    for heading in re.findall(r"(?m)^#+ (.*)", prose(page)):
        found.append(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-"))
    return {f"{x}-{n}" if (n := found[:i].count(x)) else x for i, x in enumerate(found)}


def relative_links(page):
    links = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [link for link in links if "://" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Use `--resume`\n```\n# code\n```\n[a](#use---resume) [b](#code) [c](gone.md)\n"
    )
    assert [x for x in relative_links(page) if not resolves(page, x)] == ["#code", "gone.md"]


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in relative_links(ROOT / "README.md")}
    assert [page.name for page in PAGES[1:] if page not in linked] == []


def test_the_reference_has_every_option_and_public_name():
    reference = prose(ROOT / "docs" / "reference.md")
    parser = options.Parser(add_help=False)
    options.add_notebooks_own(parser)
    options.add_to(parser)
    documented = re.findall(r"(?m)^\| `(-[a-z-]+)[^`]*` \| (?!`)", reference)
    assert sorted(documented) == sorted(parser._option_string_actions)
    assert [x for x in rnn_profiler_magic.__all__ if not re.search(rf"`{x}[`(]", reference)] == []
