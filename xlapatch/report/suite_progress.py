"""The suite's progress, on standard error: a bar on a terminal, and a line for each case in a log."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console

from xlapatch.report.terminal import printable
from xlapatch.suite.results import Case, Outcome
from xlapatch.suite.runner import Progress


@contextlib.contextmanager
def showing() -> Iterator[Progress]:
    console = Console(stderr=True)
    done: Counter[str] = Counter()
    columns = (bars.BarColumn(16), bars.MofNCompleteColumn(), bars.TimeElapsedColumn())
    label = bars.TextColumn("{task.description}", markup=False)
    bar = bars.Progress(*columns, label, console=console, transient=True)
    task = bar.add_task("starting JAX", total=None)

    def tell(run: str, case: Case, left: int) -> None:
        done[run] += 1
        total = done[run] + left
        text = printable(f"{'baseline: ' if run == 'baseline' else ''}{case.name} {case.outcome}")
        bar.update(task, completed=done[run], total=total, description=text)
        if case.outcome == Outcome.FAILED or not console.is_interactive:
            print(f"[{done[run]}/{total}] {text}", file=sys.stderr, flush=True)

    with bar if console.is_interactive else contextlib.nullcontext():
        yield tell
