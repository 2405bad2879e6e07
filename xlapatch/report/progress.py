"""A progress bar for work that turns out to be slow."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xlapatch.report.output import tell

_PATIENCE_SECONDS = 0.5
_LOG_SECONDS = 10


@contextmanager
def meter(title: str, total: int) -> Iterator[Callable[[str], None]]:
    """Gives a function to call as each of `total` items begins. A log gets a line now and then, and no bar."""
    started = logged = time.monotonic()
    done = 0
    bar: Any = None

    def advance(item: str) -> None:
        nonlocal done, logged, bar
        now = time.monotonic()
        if sys.stderr.isatty() and now - started > _PATIENCE_SECONDS:
            bar = bar or stack.enter_context(_bar(title, total))
            bar.update(bar.task_ids[0], completed=done, item=item[:30])
        elif not sys.stderr.isatty() and now - logged > _LOG_SECONDS:
            logged = now
            tell(f"{title}: {done * 100 // total}%")
        done += 1

    with ExitStack() as stack:
        yield advance


def _bar(title: str, total: int) -> Any:
    from rich import progress
    from rich.console import Console

    columns = (title, progress.BarColumn(20), progress.TaskProgressColumn(), progress.TextColumn("{task.fields[item]}"))
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5)
    bar.add_task(title, total=total, item="")
    return bar
