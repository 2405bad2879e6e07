"""Where each value's sharding came from, for `run` and `test`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from xlapatch.cli.output.tables import table_line
from xlapatch.cli.output.terminal import SCHEMA, printable, say, tell, tidy_path
from xlapatch.run.origins import Function, ShardingOrigin

_FILE_STEM = "shardings"
_MOST_STEPS = 5
_WIDEST = 30


def publish(functions: Sequence[Function], folder: Path, *, quietly: bool = False) -> None:
    """Write the report into `folder`, as text and as JSON, and print the text."""
    text = "\n".join(printable(line) for function in functions for line in _lines(function))
    (folder / f"{_FILE_STEM}.txt").write_text(text, errors="backslashreplace")
    data = {"schema": SCHEMA, "functions": [asdict(function) for function in functions]}
    (folder / f"{_FILE_STEM}.json").write_text(json.dumps(data, indent=2) + "\n")
    if not functions:
        tell("Shardy dumped nothing. That takes JAX 0.7.1 or newer, Shardy rather than GSPMD, and several devices.")
    elif not quietly:
        print(text)
        say(f"This report is also in {tidy_path(folder / _FILE_STEM)}.txt and .json.")


def _lines(function: Function) -> Iterator[str]:
    yield function.name + (f", on the mesh {function.mesh}" if function.mesh else "")
    rows = [(value.value, value.shape, value.sharding) for value in function.values]
    formats = [f"<{min(_WIDEST, max(map(len, column)))}" for column in zip(*rows, strict=True)]
    for row, value in zip(rows, function.values, strict=True):
        yield "  " + table_line(row, formats)
        yield from (f"      {_origin(origin)}" for origin in value.origins)
    yield ""


def _origin(origin: ShardingOrigin) -> str:
    steps = list(origin.through)
    if len(steps) > _MOST_STEPS:
        steps[2:-2] = [f"{len(steps) - 4} more"]
    way = f"from {origin.source}" if origin.source else "is given here"
    return f"{origin.axis} {way}" + (f", through {', '.join(steps)}" if steps else "")
