"""The manual's links lead somewhere, and its commands are ones that xlapatch takes."""

import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from xlapatch.cli.main import COMMANDS, build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links_of(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    targets = (child.attrs["href"] for child in inline if child.type == "link_open")
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def anchors_of(page):
    tokens = tokens_of(page)
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_of(page):
    scripts = (token.content for token in tokens_of(page) if token.type == "fence" and token.info == "sh")
    for line in "".join(scripts).replace("\\\n", " ").splitlines():
        for command in re.split(r" (?:&&|\||>) ", line):
            if command.startswith("xlapatch "):
                yield shlex.split(command, comments=True)[1:]


@each_page
def test_each_link_leads_to_a_page_and_a_heading(page):
    for name, anchor in links_of(page):
        target = page.parent / name if name else page
        assert target.is_file()
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"


@each_page
def test_each_command_is_taken(page):
    for words in commands_of(page):
        assert build_parser(words).parse_args(words).command == words[0]


def test_the_readme_leads_to_every_page():
    assert {ROOT / name for name, _ in links_of(PAGES[0])} >= set(PAGES[1:])


def test_every_command_is_listed():
    listed = re.findall(r"`xlapatch (\w+)", (ROOT / "docs/commands.md").read_text())
    assert set(listed) == set(COMMANDS)
