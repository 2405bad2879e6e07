"""What every command prints: text in which other people's words cannot steer the terminal, JSON, and progress."""

import itertools
import json
import os
import re
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TextIO

from xlapatch.errors import Problem
from xlapatch.system.secrets import hide
from xlapatch.system.store import plain

if TYPE_CHECKING:
    from xlapatch.series.rule import RuleUpdate

SCHEMA = 1
_LARGEST_INDENTED = 200_000
_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "magenta": "35", "cyan": "36"}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out the control characters and undecodable bytes of `text`, and whatever else XML cannot hold."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def paint(text: str, style: str, stream: TextIO | None = None) -> str:
    """Make `text` printable, and colour it when `stream` is a terminal that wants colour."""
    text = printable(text)
    wanted = (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if wanted and style:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    return text


def width() -> int:
    """Return the columns to fill: the terminal's, within reason, and 80 in a pipe."""
    if not sys.stdout.isatty():
        return 80
    return max(40, min(shutil.get_terminal_size().columns, 120))


def say(text: str = "", *, indent: int = 0, hang: int = 0, style: str = "") -> None:
    """Print a paragraph, wrapped between words so that paths and links stay whole."""
    wrapper = textwrap.TextWrapper(width(), " " * indent, " " * (indent + hang))
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    print("\n".join(paint(line, style) for line in wrapper.wrap(printable(text))))


def heading(text: str) -> None:
    print()
    say(text, style="bold")


def quote(text: str, most_lines: int | None = None) -> None:
    """Print another program's output, indented and unwrapped, between blank lines."""
    print()
    for line in text.strip("\n").split("\n")[:most_lines]:
        print(f"  {printable(line)}".rstrip())
    print()


def count(number: int, noun: str) -> str:
    """Put a number before a noun, as in '1 patch' and '2 patches'."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("ch"):
        noun += "e"
    return f"{number:,} {noun}s"


def print_json(report: Mapping[str, object]) -> None:
    """Print a report, which may hold dataclasses and paths. A large one is not indented, as that is slow."""
    full = {"schema": SCHEMA, **report}
    text = json.dumps(full, default=_for_json)
    if len(text) < _LARGEST_INDENTED:
        text = json.dumps(full, indent=2, default=_for_json)
    print(text)


def _for_json(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    return plain(value)


def tell(message: str) -> None:
    """Print a remark that is no part of the result, and so goes to standard error."""
    sys.stdout.flush()
    print(printable(hide(message)), file=sys.stderr, flush=True)


def command_line(*words: str) -> str:
    return shlex.join(("xlapatch", *words))


def suggest(*words: str) -> None:
    """End with the command to run next. A long one is continued as a shell would have it, so it can be pasted."""
    phrases: list[str] = []
    for word in words:  # A flag stays on one line with its value.
        if word.startswith("--") or not phrases:
            phrases.append(shlex.quote(word))
        else:
            phrases[-1] += f" {shlex.quote(word)}"
    lines = ["Next: xlapatch"]
    for phrase in phrases:
        if len(lines[-1]) + len(phrase) + 3 > width():
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" {phrase}"
    print("\n".join(paint(line, "bold") for line in lines))


def tidy_path(path: str | os.PathLike[str]) -> str:
    """Return the shorter of the relative and the absolute spelling."""
    return min(os.path.relpath(path), os.path.abspath(path), key=len)


def show_problems(problems: Iterable[Problem], level: Literal["error", "warning"]) -> None:
    sys.stdout.flush()
    label = paint(f"{level}:", "red" if level == "error" else "yellow", sys.stderr)
    for problem in problems:
        print(label, printable(hide(str(problem))), file=sys.stderr)
        for line in hide(problem.hint).splitlines():
            print(" ", printable(line), file=sys.stderr)


def show_rule_update(update: "RuleUpdate", *, dry_run: bool) -> None:
    """Say what a command did to the project's own rule, and what it left for the user to do."""
    if update.done:
        print()
        say("These would change too:" if dry_run else "These changed too:")
    for line in update.done:
        say(line, indent=2, hang=2)
    if update.left:
        print()
        say("That would leave this to do:" if dry_run else "Left to do:", style="yellow")
    for problem in update.left:
        say(f"{problem}.", indent=2, hang=2, style="yellow")
        say(problem.hint, indent=4)


def can_draw_bar() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def meter(title: str, total: int) -> Iterator[Callable[[str], None]]:
    """Give a function to call as each of `total` items begins."""
    done = itertools.count()
    with gauge(title) as show:
        yield lambda item: show(next(done), total, item)


@contextmanager
def gauge(title: str, *, patience: float = 0.5) -> Iterator[Callable[[int, int, str], None]]:
    """Give a function to call with how much is done, of how much, and what. A bar shows after `patience` seconds."""
    started = time.monotonic()
    draws = can_draw_bar()
    bar: Any = None

    def show(done: int, total: int, item: str) -> None:
        nonlocal bar
        if draws and time.monotonic() - started >= patience:
            bar = bar or stack.enter_context(_bar(title))
            bar.update(bar.task_ids[0], completed=done, total=total, item=printable(item[:40]))

    with ExitStack() as stack:
        yield show


def _bar(title: str) -> Any:
    from rich import progress
    from rich.console import Console

    item = progress.TextColumn("{task.fields[item]}", markup=False)
    columns = (title, progress.BarColumn(20), progress.TaskProgressColumn(), item)
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5)
    bar.add_task(title, item="")
    return bar
