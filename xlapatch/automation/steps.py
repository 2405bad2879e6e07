"""Runs a command as a step of the nightly job or of a bisection: into a log, and within a time limit."""

import contextlib
import json
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xlapatch.system import processes
from xlapatch.system.text import decode

Json = dict[str, Any]
Command = Sequence[str | Path]
Tell = Callable[[str], None]


class StepResult(NamedTuple):
    code: int | None
    """The exit status, or None if the step ran out of time."""
    report: Json | None
    tail: str
    """The last lines that it logged."""


def xlapatch_command(name: str, *options: str | Path) -> Command:
    return [*processes.XLAPATCH, name, "--json", *options]


def run_step(
    command: Command,
    log: Path,
    environment: Mapping[str, str],
    timeout: float | None,
    *,
    cwd: Path | None = None,
    prints_json: bool = True,
) -> StepResult:
    """Run `command`, add all that it prints to `log`, and read its standard output as a report if it `prints_json`."""
    tail = deque[str](maxlen=12)
    with log.open("a", encoding="utf-8", buffering=1) as stream, tempfile.TemporaryFile() as output:

        def on_line(line: str) -> None:
            tail.append(line)
            print(line, file=stream)

        stdout = output.fileno() if prints_json else None
        code = processes.run(command, on_line, cwd=cwd, env=environment, timeout=timeout, stdout=stdout, tied=True)
        output.seek(0)
        stream.write(text := decode(output.read(), "replace"))
    report = None
    with contextlib.suppress(ValueError):
        report = dict(json.loads(text))
    return StepResult(code, report, "\n".join(tail))
