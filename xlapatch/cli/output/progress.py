"""The progress of slow work, on standard error: a bar on a terminal, and a line now and then in a log."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xlapatch.cli.output.terminal import printable, tell

_LOG_SECONDS = 10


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
    started = logged = time.monotonic()
    draws = can_draw_bar()
    bar: Any = None

    def show(done: int, total: int, item: str) -> None:
        nonlocal logged, bar
        now = time.monotonic()
        if draws and now - started >= patience:
            bar = bar or stack.enter_context(_bar(title))
            bar.update(bar.task_ids[0], completed=done, total=total, item=printable(item[:40]))
        elif not draws and now - logged > _LOG_SECONDS:
            logged = now
            tell(f"{title}: {done * 100 // max(total, 1)}% ({done:,} of {total:,})")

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
