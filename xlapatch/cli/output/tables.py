"""The pieces that terminal reports are made of: a table, a commit, a conflict, a diff."""

import textwrap
from collections.abc import Sequence
from itertools import takewhile, zip_longest
from typing import NamedTuple

from xlapatch.carry.revisions import CommitInfo
from xlapatch.carry.verdicts import Conflict
from xlapatch.cli.output.terminal import paint, printable, say, width

_COLOURS = {
    "green": "clean merged unchanged rewritten compiles passes passed",
    "yellow": "review partial needs-review left-behind unchecked refused "
    "attention network timed-out unavailable interrupted",
    "cyan": "upstreamed retired dropped squashed broken",
    "red": "conflict blocked needs-editing waiting fails failed",
    "dim": "off not-run skipped",
}
_WIDEST_NAME = 28
_LONGEST_SIDE = 24
_LEAD = 3


class Row(NamedTuple):
    name: str
    word: str
    text: Sequence[str] = ()


def colour_of(word: str) -> str:
    return next((colour for colour, words in _COLOURS.items() if word in words.split()), "")


def table_line(cells: Sequence[str], formats: Sequence[str], styles: Sequence[str] = (), gap: str = "  ") -> str:
    """Lay out one row of any table. Each cell has a format, such as `<12` or `>8`, and may have a style."""
    padded = [format(cell, spec) for cell, spec in zip(cells, formats, strict=True)]
    return gap.join(paint(cell, style) for cell, style in zip_longest(padded, styles, fillvalue="")).rstrip()


def table(rows: Sequence[Row], header: Row | None = None) -> None:
    """Print names, each with a coloured word and wrapped text. No name or path is broken across lines."""
    if header:
        rows = [header, *rows]
    names = max((len(row.name) for row in rows if len(row.name) <= _WIDEST_NAME), default=0)
    words = max((len(row.word) for row in rows), default=0)
    formats, margin = (f"<{names}", f"<{words}", ""), names + words + 4
    wrapper = textwrap.TextWrapper(max(width() - margin, 20), break_long_words=False, break_on_hyphens=False)
    for row in rows:
        first, *more = [line for text in row.text for line in wrapper.wrap(printable(text))] or [""]
        styles = ("bold", "bold", "bold") if row is header else ("", colour_of(row.word))
        name = row.name
        if len(name) > names:
            print(name)
            name = ""
        if len(first) > wrapper.width:
            first, more = "", [first, *more]
        print(table_line((name, row.word, first), formats, styles))
        for line in more:  # A word that is too long for the column starts further left.
            print(" " * max(min(margin, width() - len(line)), 2) + line)


def commit_line(commit: CommitInfo) -> str:
    line = f"{commit.commit[:10]} {commit.date} {commit.subject}"
    if commit.undone:
        return f"lacks {line}"
    return line


def shortened(text: str, columns: int) -> str:
    """Cut `text` between words to fit. The first word is kept however long it is."""
    text = printable(text)
    lines = textwrap.wrap(text, max(columns - 4, 1), break_long_words=False, break_on_hyphens=False)
    if len(text) <= columns or len(lines) < 2:
        return text
    return f"{lines[0]} ..."


def place_of(conflict: Conflict) -> str:
    if conflict.line:
        return f"{conflict.path}:{conflict.line}"
    return conflict.path


def show_conflict(conflict: Conflict) -> None:
    place = place_of(conflict)
    if conflict.function:
        place += f", in {conflict.function}"
    say(place, indent=2, hang=2, style="bold")
    say(conflict.why, indent=4)
    if conflict.ours or conflict.theirs:
        # Where upstream deleted or rewrote a long stretch, start a little above the patch's own lines.
        pairs = zip(conflict.base.splitlines(), conflict.ours.splitlines(), strict=False)
        above = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))) - _LEAD
        _show_side("base", conflict.base, "dim", above)
        _show_side("patch", conflict.ours, "green", above)
        _show_side("upstream", conflict.theirs, "magenta", 0)


def _show_side(label: str, text: str, style: str, above: int) -> None:
    lines = text.splitlines() or ["(nothing)"]
    if above > _LEAD:
        lines[:above] = [f"({above} lines above)"]
    if len(lines) > _LONGEST_SIDE:
        lines[_LONGEST_SIDE:] = [f"({len(lines) - _LONGEST_SIDE} more lines)"]
    for line in lines:
        print(f"    {label:>8} | {paint(line, style)}")
        label = ""


def show_diff(diff: str) -> None:
    styles = {"+++ ": "bold", "--- ": "bold", "+": "green", "-": "red", "@": "cyan"}
    for line in diff.split("\n")[:-1]:
        if not line.startswith(("index ", "diff --git")):
            style = styles.get(line[:4]) or styles.get(line[:1], "")
            print("  " + paint(line.removesuffix("\r"), style))
