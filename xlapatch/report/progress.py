"""A progress bar for work that turns out to be slow."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xlapatch.report.terminal import printable, tell

_PATIENCE_SECONDS = 0.5
_LOG_SECONDS = 10


@contextmanager
def meter(title: str, total: int) -> Iterator[Callable[[str], None]]:
    """Gives a function to call as each of `total` items begins."""
    done = itertools.count()
    with gauge(title) as show:
        yield lambda item: show(next(done), total, item)


@contextmanager
def gauge(title: str) -> Iterator[Callable[[int, int, str], None]]:
    """Gives a function to call with how much is done, of how much, and what. A log gets a line now and then."""
    started = logged = time.monotonic()
    bar: Any = None

    def show(done: int, total: int, item: str) -> None:
        nonlocal logged, bar
        now = time.monotonic()
        if sys.stderr.isatty() and now - started > _PATIENCE_SECONDS:
            bar = bar or stack.enter_context(_bar(title, total))
            bar.update(bar.task_ids[0], completed=done, total=total, item=printable(item[:40]))
        elif not sys.stderr.isatty() and now - logged > _LOG_SECONDS:
            logged = now
            tell(f"{title}: {done * 100 // max(total, 1)}% ({done:,} of {total:,})")

    with ExitStack() as stack:
        yield show


def _bar(title: str, total: int) -> Any:
    from rich import progress
    from rich.console import Console

    item = progress.TextColumn("{task.fields[item]}", markup=False)
    columns = (title, progress.BarColumn(20), progress.TaskProgressColumn(), item)
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5)
    bar.add_task(title, total=total, item="")
    return bar
