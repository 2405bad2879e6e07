"""The progress of slow work, as a bar on standard error. A pipe or a log gets none of it."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xlapatch.cli.output.terminal import printable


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
