"""The pieces that terminal reports are made of: a table of patches, a commit, a conflict, a diff."""

import re
import textwrap
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from xlapatch.carry.verdicts import Conflict
from xlapatch.report.terminal import paint, printable, say, width
from xlapatch.series.status.report import CommitInfo

_COLOURS = {
    "green": ("clean", "merged", "unchanged", "rewritten", "compiles", "passes", "passed"),
    "yellow": (
        "review",
        "partial",
        "needs-review",
        "left-behind",
        "unchecked",
        "refused",
        "attention",
        "network",
        "timed-out",
        "unavailable",
        "interrupted",
    ),
    "cyan": ("upstreamed", "retired"),
    "red": ("conflict", "blocked", "needs-editing", "waiting", "fails", "failed"),
    "dim": ("off", "not-run"),
}
_WIDEST_NAME = 28
_LONGEST_SIDE = 24
_LEAD = 3


class Row(NamedTuple):
    name: str
    word: str
    text: Sequence[str] = ()


def colour_of(word: str) -> str:
    return next((colour for colour, words in _COLOURS.items() if word in words), "")


def table(rows: Sequence[Row], header: Row | None = None) -> None:
    """A name too long for its column gets a line to itself, so that it can still be copied whole."""
    rows = [header, *rows] if header else rows
    names = max((len(row.name) for row in rows if len(row.name) <= _WIDEST_NAME), default=0)
    words = max((len(row.word) for row in rows), default=0)
    margin = names + words + 4
    wrapper = textwrap.TextWrapper(max(width() - margin, 20), break_on_hyphens=False)
    wrapper.wordsep_simple_re = re.compile(r"( +|(?<=/)|(?<=::))")  # A path or a C++ name breaks between its parts.
    for row in rows:
        lines = [line for text in row.text for line in wrapper.wrap(printable(text))]
        name, style = row.name.ljust(names), "bold" if row is header else ""
        if len(name) > names:
            print(name)
            name = " " * names
        word = paint(row.word.ljust(words) if lines else row.word, style or colour_of(row.word))
        print(f"{paint(name, style)}  {word}" + (f"  {paint(lines[0], style)}" if lines else ""))
        for line in lines[1:]:
            print(" " * margin + line)


def commit_line(commit: CommitInfo) -> str:
    return f"{'lacks ' if commit.undone else ''}{commit.commit[:10]} {commit.date} {commit.subject}"


def show_conflict(conflict: Conflict) -> None:
    place = conflict.path + (f":{conflict.line}" if conflict.line else "")
    say(place + (f", in {conflict.function}" if conflict.function else ""), indent=2, hang=2, style="bold")
    say(conflict.why, indent=4)
    if conflict.ours or conflict.theirs:
        sides = (
            ("base", conflict.base, "dim"),
            ("patch", conflict.ours, "green"),
            ("upstream", conflict.theirs, "magenta"),
        )
        # Where upstream deleted or rewrote a long stretch, start a little above the patch's own lines.
        pairs = zip(conflict.base.splitlines(), conflict.ours.splitlines(), strict=False)
        alike = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        for label, text, style in sides:
            lines = text.splitlines() or ["(nothing)"]
            if label != "upstream" and alike > 2 * _LEAD:
                lines[: alike - _LEAD] = [f"({alike - _LEAD} lines above)"]
            if len(lines) > _LONGEST_SIDE:
                lines[_LONGEST_SIDE:] = [f"({len(lines) - _LONGEST_SIDE} more lines)"]
            for number, line in enumerate(lines):
                print(f"    {'' if number else label:>8} | {paint(line, style)}")


def show_diff(diff: str, indent: int = 2) -> None:
    styles = {"+": "green", "-": "red", "@": "cyan"}
    for line in diff.split("\n")[:-1]:
        if not line.startswith(("index ", "diff --git")):
            style = "bold" if line.startswith(("+++ ", "--- ")) else styles.get(line[:1], "")
            print(" " * indent + paint(line.removesuffix("\r"), style))
