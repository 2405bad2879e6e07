"""Run a program on the built jaxlib, with flag profiles and a compilation cache of that build's own.

The program needs no change. Its exit status and its signals pass through.
"""

import argparse
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.builds import installed
from xlapatch.cli import options
from xlapatch.cli.output.tables import table_line
from xlapatch.cli.output.terminal import SCHEMA, printable, say, show_problems, tell, tidy_path
from xlapatch.errors import BadInput, Problem
from xlapatch.flags import VARIABLE, split_flags
from xlapatch.flags.profiles import environment_after
from xlapatch.manifest.schema import RunSection
from xlapatch.run import Guest, activated, become, dumping, end_as, prepare, shardings, wait_for
from xlapatch.system.processes import find_python
from xlapatch.system.store import plain

EXAMPLE = "xlapatch run --profile transformer -- python train.py\n  xlapatch run --dump-sharding dump -- python step.py"
_MOST_STEPS = 5
_WIDEST = 30


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_profiles(parser)
    add = parser.add_argument
    add("--baseline", action="store_true", help="run on the same quick build without any patch")
    add("--dump-sharding", type=Path, metavar="DIR", help="dump there, then tell where each sharding came from")
    options.add_program(parser)

    add = parser.add_argument_group("profiler").add_argument
    add("--profiler", choices=["off", "trace", "signal", "server"], help="default: the manifest's, else off")
    add("--trace-dir", default="xlapatch-trace", metavar="DIR", help="default: %(default)s")
    add("--trace-seconds", type=options.duration, default=5, metavar="T", help="for signal (default: 5)")
    add("--port", type=int, choices=range(1, 65536), default=9999, metavar="N", help="for server (default: 9999)")

    places = parser.add_argument_group(options.PLACES)
    add_python(places, "to put first on the PATH")
    options.add_manifest(places)


def add_python(parser: options.Options, purpose: str) -> None:
    help_text = f"the Python or venv {purpose} (default: ${installed.PYTHON}, else the installed build)"
    parser.add_argument("--python", metavar="PATH", default=os.environ.get(installed.PYTHON), help=help_text)


def warn(warning: Problem) -> None:
    show_problems([warning], "warning")


def run(args: argparse.Namespace) -> int:
    command = options.program(args)
    if not command:
        raise BadInput("there is no command to run", "Put it after --, as in: xlapatch run -- python train.py")
    manifest = options.manifest_if_any(args)
    build = installed.chosen(args.python, manifest)
    if args.baseline:
        if not build or not build.unpatched:
            hint = "Run `xlapatch build --quick --install`, or name an environment with stock JAX with --python alone."
            raise BadInput("--baseline needs a quick build", hint)
        args.python = str(build.unpatched)
        build = installed.of_python(args.python)
    environment = environment_after(args.profile, manifest, os.environ, warn)
    if dropped := split_flags(environment.get(VARIABLE, "")).dropped:
        warn(Problem(f"XLA ignores {VARIABLE} from '{dropped[:60]}' on", "`xlapatch flags` tells why."))
    if args.python:
        python = find_python(args.python)
        environment |= activated(environment, Path(python))
        if command[0] in ("python", "python3"):
            command[0] = python  # Its folder may hold other Pythons too.
    elif build:
        environment |= activated(environment, build.python)
    else:
        tell("No build is installed, so the command finds its own jaxlib. See `xlapatch build --install`.")
    if args.dump_sharding:
        environment |= dumping(environment, args.dump_sharding)
    environment = prepare(environment, _guest(args, manifest.run if manifest else RunSection(), build), warn)

    if not args.dump_sharding:
        become(command, environment)
    args.dump_sharding.mkdir(parents=True, exist_ok=True)
    earlier = shardings.dumps_in(args.dump_sharding)
    status = wait_for(command, environment)
    report_shardings(shardings.functions_in(args.dump_sharding, earlier), args.dump_sharding)
    return end_as(status)


def _guest(args: argparse.Namespace, settings: RunSection, build: installed.Installed | None) -> Guest:
    profiler = args.profiler or settings.profiler
    guest = Guest(settings.cache_variables, profiler, os.path.abspath(args.trace_dir), args.trace_seconds, args.port)
    if build:
        guest.build = build.fingerprint
        guest.plugin = str(build.package or "")
    return guest


def report_shardings(functions: Sequence[shardings.Function], folder: Path, *, quietly: bool = False) -> None:
    """Write where each sharding came from into `folder`, as text and as JSON, and print the text."""
    text = "\n".join(printable(line) for function in functions for line in _lines(function))
    (folder / "shardings.txt").write_text(text, errors="backslashreplace")
    data = json.dumps({"schema": SCHEMA, "functions": functions}, indent=2, default=plain)
    (folder / "shardings.json").write_text(data + "\n")
    if not functions:
        tell("Shardy dumped nothing. That takes JAX 0.7.1 or newer, Shardy rather than GSPMD, and several devices.")
    elif not quietly:
        print(text)
        say(f"This report is also in {tidy_path(folder / 'shardings.txt')} and .json.")


def _lines(function: shardings.Function) -> Iterator[str]:
    yield ", on the mesh ".join(filter(None, (function.name, function.mesh)))
    rows = [(value.value, value.shape, value.sharding) for value in function.values]
    formats = [f"<{min(_WIDEST, max(map(len, column)))}" for column in zip(*rows, strict=True)]
    for row, value in zip(rows, function.values, strict=True):
        yield "  " + table_line(row, formats)
        for origin in value.origins:
            yield f"      {origin.axis} {_way(origin)}"
    yield ""


def _way(origin: shardings.ShardingOrigin) -> str:
    if not origin.source:
        return "is given here"
    steps = list(origin.through)
    if not steps:
        return f"from {origin.source}"
    if len(steps) > _MOST_STEPS:
        steps[2:-2] = [f"{len(steps) - 4} more"]
    return f"from {origin.source}, through {', '.join(steps)}"
