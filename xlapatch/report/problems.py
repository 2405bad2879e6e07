"""Errors and warnings, on standard error."""

import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import Literal

from xlapatch.errors import Problem, XlapatchError
from xlapatch.report.output import paint, print_json, printable


def show(problems: Iterable[Problem], level: Literal["error", "warning"]) -> None:
    sys.stdout.flush()
    label = paint(f"{level}:", "red" if level == "error" else "yellow", sys.stderr)
    for problem in problems:
        print(label, printable(str(problem)), file=sys.stderr)
        for line in problem.hint.splitlines():
            print(" ", printable(line), file=sys.stderr)


def show_json(error: XlapatchError) -> None:
    print_json({"exit": error.exit_code, "errors": [asdict(problem) for problem in error.problems]})
