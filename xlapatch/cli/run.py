"""Run a program on the built jaxlib, with flag profiles and a compilation cache of that build's own.

The program needs no change. Its exit status and its signals pass through.
"""

import argparse
import os
from pathlib import Path

from xlapatch.builds import installed
from xlapatch.cli import options
from xlapatch.cli.output import terminal
from xlapatch.cli.output.terminal import tell
from xlapatch.cli.report import shardings
from xlapatch.errors import BadInput
from xlapatch.flags.profiles import environment_after
from xlapatch.manifest.schema import RunSection
from xlapatch.run import environment, origins, program
from xlapatch.system.processes import find_python

EXAMPLE = "xlapatch run --profile transformer -- python train.py\n  xlapatch run --dump-sharding dump -- python step.py"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_profiles(parser)
    add = parser.add_argument
    python = f"the Python or venv to put first on the PATH (default: ${installed.PYTHON}, else the installed build)"
    add("--python", metavar="PATH", default=os.environ.get(installed.PYTHON) or None, help=python)
    add("--dump-sharding", type=Path, metavar="DIR", help="dump there, then tell where each sharding came from")
    profiler = parser.add_argument_group("profiler").add_argument
    profiler("--profiler", choices=["off", "trace", "signal", "server"], help="default: the manifest's, else off")
    profiler("--trace-dir", type=Path, default=Path("xlapatch-trace"), metavar="DIR", help="default: %(default)s")
    profiler("--trace-seconds", type=options.duration, default=5, metavar="T", help="for signal (default: 5)")
    profiler("--port", type=int, choices=range(1, 65536), default=9999, metavar="N", help="for server (default: 9999)")
    options.add_program(parser)


def run(args: argparse.Namespace) -> int:
    command = options.program(args)
    if not command:
        raise BadInput("there is no command to run", "Put it after --, as in: xlapatch run -- python train.py")
    manifest = options.manifest_if_any(args)
    settings = manifest.run if manifest else RunSection()
    build = installed.chosen(args.python, manifest)
    python = Path(find_python(args.python)) if args.python else build.python if build else None
    if not python:
        tell(
            "No build is installed, so this runs on the jaxlib that the command finds. See `xlapatch build --install`."
        )
    if python and args.python and command[0] in ("python", "python3"):
        command = [str(python), *command[1:]]  # Its folder may hold other Pythons too.
    prepared = environment.prepare(
        environment_after(args.profile, manifest, os.environ, lambda it: terminal.show_problems([it], "warning")),
        python,
        build.fingerprint if build else None,
        settings.cache_variables,
        environment.Profiling(args.profiler or settings.profiler, args.trace_dir, args.trace_seconds, args.port),
        args.dump_sharding,
        build.package if build else None,
    )
    terminal.show_problems(prepared.warnings, "warning")
    if not args.dump_sharding:
        program.become(command, prepared.environment)
    args.dump_sharding.mkdir(parents=True, exist_ok=True)
    earlier = origins.dumps_in(args.dump_sharding)
    status = program.wait_for(command, prepared.environment)
    shardings.publish(list(origins.functions_in(args.dump_sharding, earlier)), args.dump_sharding)
    return program.end_as(status)
