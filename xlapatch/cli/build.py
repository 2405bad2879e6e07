"""Build the patched compiler: in minutes with --quick, or as jaxlib's wheels.

A quick build compiles only the changed files, and links them with a TensorFlow
wheel into a plugin that stock JAX loads. A full build runs JAX's own build.py,
and options after `--` go to Bazel. Either puts the series on top of JAX's own
patches to XLA. Its version holds a fingerprint of the source and options, and
a fingerprint that was built before is not built again.
"""

import argparse
import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.builds import built, disk, install, installed
from xlapatch.builds.built import LOG_NAME, Built, BuiltSource, Kind, Record, distance_text
from xlapatch.builds.failure import Failure
from xlapatch.builds.full import build, plan_build
from xlapatch.builds.jax_build import FullOptions, JaxCheckout, joined
from xlapatch.builds.python import find_python
from xlapatch.builds.quick.build import build_quick
from xlapatch.builds.quick.plan import QuickOptions, QuickPlan, plan_quick
from xlapatch.builds.quick.replacer import MOST_INCLUDERS
from xlapatch.builds.toolchain.wheel import WheelSource, locate
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.cli import options
from xlapatch.cli.apply import show_patches
from xlapatch.cli.output.terminal import (
    count,
    gauge,
    print_json,
    printable,
    quote,
    say,
    show_problems,
    suggest,
    tidy_path,
)
from xlapatch.errors import BadInput, Problem, Unavailable
from xlapatch.system.secrets import hide
from xlapatch.system.store import plain
from xlapatch.system.text import some

EXAMPLE = "xlapatch build --quick --install\n  xlapatch build --backend cuda --install -- --jobs=32"
MIN_FREE = {"cpu": 20, "cuda": 50, "rocm": 50}
_ONLY_QUICK = ("wheel", "nearest_wheel", "include", "cxx", "jobs", "max_includers", "no_jax")
_ONLY_FULL = (
    *("bazel", "remote_cache", "remote_executor", "no_disk_cache", "min_free", "cache_limit"),
    *("bazel_option", "bazel_startup_option", "build_option", "passed"),
)
_MOST_NAMES = 4


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--quick", action="store_true", help="a plugin of the changed files and a TensorFlow wheel, with no Bazel")
    add("--install", action="store_true", help="install the build in an environment that `test` and `run` will use")
    add("--nearest-wheel", action="store_true", help="with --quick: build at the nearest commit that has a wheel")
    add("--backend", choices=MIN_FREE, default="cpu", help="also build for these GPUs (default: %(default)s)")
    add("--dry-run", action="store_true", help="print the plan; write and download nothing")
    add("--rebuild", action="store_true", help="build even if this fingerprint was built before")

    selection = options.add_selection(parser)
    selection.add_argument("--accept-review", action="store_true", help="also apply `review` and `partial` results")

    places = options.add_places(parser, objects=True)
    add = places.add_argument
    add("--jax", type=Path, metavar="DIR", help="default: ../jax from the manifest, cloned at jax.ref if absent")
    add("--python", metavar="PATH", help="the Python to build for (default: this one)")
    add("--from", dest="source", type=Path, metavar="DIR", help="with --install: take the build that --out wrote")

    output = options.add_output(parser)
    output.add_argument("--out", type=Path, metavar="DIR", help="copy the wheels, their record and the log here")

    quick = parser.add_argument_group("a quick build")
    options.add_toolchain(quick)
    budget = f"the most files to compile for including a changed header (default: {MOST_INCLUDERS})"
    quick.add_argument("--max-includers", type=options.positive, metavar="N", help=budget)
    quick.add_argument("--no-jax", action="store_true", help="leave out JAX's own patches, and need no JAX checkout")

    add = parser.add_argument_group("a full build").add_argument
    add("--allow-mismatch", action="store_true", help="build even if XLA is not at the commit that JAX pins")
    add("--bazel", metavar="FILE", help="default: bazelisk or bazel on the PATH")
    add("--remote-cache", metavar="URL", help="a Bazel remote cache")
    add("--remote-executor", metavar="URL", help="a Bazel cluster to hand the work to")
    add("--no-disk-cache", action="store_true", help="turn Bazel's disk cache off")
    limit = f"afterwards, cut that cache to this size (default: {disk.BAZEL_GIGABYTES})"
    add("--cache-limit", type=options.positive, metavar="GB", help=limit)
    add("--min-free", type=float, metavar="GB", help="the free disk to insist on (default: 20 for cpu, else 50)")
    for flag, whose in (("bazel", "`bazel build`"), ("bazel-startup", "Bazel's startup"), ("build", "build.py")):
        help_text = f"an option for {whose}; write it as --{flag}-option=--name=value"
        add(f"--{flag}-option", action="append", default=[], metavar="OPT", help=help_text)
    add("passed", nargs="*", metavar="-- BAZEL_OPTION", help="more options for `bazel build`")


def run(args: argparse.Namespace) -> int:
    _check_options(args)
    manifest = options.manifest_path(args)
    if args.out and not args.dry_run:
        built.prepare_out(args.out)  # A bad folder shows now rather than in hours.
    result, wheel = _build(args)
    if not result:
        return 0
    hint = "See whether the edit is only of comments, or under an `#if` that is false."
    idle = [Problem("is edited, but none of its compiled code changes", hint, path) for path in result.record.idle]
    show_problems(idle, "warning")
    disk.prune_builds(result.folder)
    if args.out:
        built.copy_out(result, args.out)
    environment = None
    if args.install and not result.failure:
        environment = install.install(result, find_python(args.python), wheel)
        installed.make_current(manifest, environment)
    log = result.folder.absolute() / LOG_NAME
    if args.json:
        outcome = {"log": log if log.is_file() else None, "environment": environment, "failure": result.failure}
        print_json(_as_json(result, dry_run=False) | outcome)
    elif result.failure:
        _show_failure(result.failure, log)
    else:
        _show_build(result, environment, options.repeated(args))
    if result.failure and result.failure.cause == Unavailable.cause:
        return Unavailable.exit_code
    return int(bool(result.failure))


def _check_options(args: argparse.Namespace) -> None:
    if args.source:
        if not args.install or args.dry_run:
            raise BadInput("--from only installs a finished build", "Use it with --install, and without --dry-run.")
        return
    misplaced: Sequence[str] = _ONLY_QUICK
    kind, step = "quick", "add --quick"
    if args.quick:
        misplaced, kind, step = _ONLY_FULL, "full", "drop --quick"
    for name in misplaced:
        if getattr(args, name):
            flag = f"--{name.replace('_', '-')}".replace("--passed", "an option after `--`")
            raise BadInput(f"{flag} is only for a {kind} build", f"Leave it out, or {step}.")


def _build(args: argparse.Namespace) -> tuple[Built | None, WheelSource | None]:
    """Return the build, which a dry run has none of, and the TensorFlow wheel that it is on, if that is known."""
    if args.source:
        return built.read_copy(args.source), args.wheel and locate(args.wheel, Path())
    if args.quick:
        return _quick(args)
    return _full(args), None


def _quick(args: argparse.Namespace) -> tuple[Built | None, WheelSource]:
    series = options.series(args)
    jax = None
    if not args.no_jax:
        jax = args.jax or series.manifest.sibling("jax")
    most_includers = args.max_includers or MOST_INCLUDERS
    choices = QuickOptions(jax, args.backend, most_includers, options.toolchain(args), args.python, args.nearest_wheel)
    plan = plan_quick(series, options.request(args, series.manifest, may_fetch=not args.dry_run), choices)
    wheel = plan.inputs.choice.wheel
    earlier = _earlier_build(args, plan.folder)
    if not args.json:
        _show_quick_plan(plan, dry_run=args.dry_run, cached=bool(earlier))
    elif args.dry_run:
        planned = Built(plan.folder, plan.record, bool(earlier))
        print_json(_as_json(planned, dry_run=True) | {"sources": sorted(plan.files.sources)})
    if args.dry_run:
        return None, wheel
    with gauge("Compiling") as progress:
        return earlier or build_quick(plan, progress, again=args.rebuild), wheel


def _full(args: argparse.Namespace) -> Built | None:
    series = options.series(args)
    remote = {"--remote_cache": args.remote_cache, "--remote_executor": args.remote_executor}
    bazel = (*(f"{name}={url}" for name, url in remote.items() if url), *args.bazel_option, *joined(args.passed))
    choices = FullOptions(
        jax=args.jax or series.manifest.sibling("jax"),
        backend=args.backend,
        bazel_options=bazel,
        startup_options=args.bazel_startup_option,
        build_options=args.build_option,
        disk_cache=not args.no_disk_cache,
        python=args.python,
        bazel=args.bazel,
        allow_mismatch=args.allow_mismatch,
        min_free=MIN_FREE[args.backend] if args.min_free is None else args.min_free,
    )
    plan = plan_build(series, options.request(args, series.manifest, may_fetch=not args.dry_run), choices)
    earlier = _earlier_build(args, plan.folder)
    planned = Built(plan.folder, plan.record)
    if earlier:  # Release 1 spelt the version of the same build differently.
        planned = Built(plan.folder, replace(plan.record, version=earlier.record.version), cached=True)
    command = [hide(word) for word in plan.command]
    if not args.json:
        _show_plan(planned.record, plan.outcomes, plan.request.xla, plan.jax)
        _line("Wheels", tidy_path(plan.folder) + ", where they are built already" * planned.cached)
        print()
    if args.dry_run:
        if args.json:
            print_json(_as_json(planned, dry_run=True) | {"cwd": plan.jax.root, "command": command})
        else:
            _show_command(command, plan.jax.root)
        return None
    if earlier:
        return earlier
    try:
        with gauge("Building") as progress:
            return build(series, plan, progress, again=args.rebuild)
    finally:  # A build that fails or runs out of time fills the cache too.
        disk.prune_bazel(args.cache_limit or disk.BAZEL_GIGABYTES)


def _earlier_build(args: argparse.Namespace, folder: Path) -> Built | None:
    if args.rebuild:
        return None
    return built.find(folder)


def _show_plan(record: Record, outcomes: Sequence[CarriedPatch], xla: Path, jax: JaxCheckout | None) -> None:
    if outcomes:
        show_patches(outcomes)
        print()
    _line("XLA", f"{tidy_path(xla)} {_source(record.xla)}")
    if record.distance:
        _line("", f"That is {distance_text(record.distance)}")
    if record.pin and record.xla.commit != record.pin:
        _line("", f"JAX pins {record.pin[:12]} instead")
    if jax:
        _line("JAX", f"{tidy_path(jax.root)} {_source(record.jax)}")
    _line("Version", f"{record.version}, for {record.options.backend} and Python {record.options.python}")


def _show_command(command: Sequence[str], folder: Path) -> None:
    say(f"Would run, in {tidy_path(folder)}:")
    words = [printable(shlex.quote(word)) for word in command]
    print(" \\\n    ".join(["  " + " ".join(words[:4]), *words[4:]]))


def _show_quick_plan(plan: QuickPlan, *, dry_run: bool, cached: bool) -> None:
    inputs = plan.inputs
    _show_plan(plan.record, plan.code.outcomes, plan.code.xla, inputs.jax)
    _line("Wheel", inputs.choice.wheel.name)
    _line("Runs on", f"JAX {inputs.release}, {inputs.why_release}")
    print()
    if not dry_run:
        return
    verb = "Would compile"
    if cached:
        verb = "Already compiled"
    say(f"{verb} {count(len(plan.files.sources), 'file')}:", style="bold")
    for path, causes in sorted(plan.files.sources.items()):
        if path not in causes:
            path += f", which includes {', '.join(causes)}"
        say(path, indent=2, hang=4)
    print()
    _show_left_out(plan.record)
    if not cached:
        say("Only compiling them shows whether the wheel will call each changed function.")


def _line(label: str, text: str) -> None:
    say(f"{label:8} {text}", hang=9)


def _source(source: BuiltSource) -> str:
    text = "with no history"
    if source.commit:
        text = f"at {source.commit[:12]}"
    if source.edits:
        text += f", with your edits of {some(source.edits, _MOST_NAMES)}"
    return text


def _show_left_out(record: Record) -> None:
    if record.left_out:
        say("Left out:", style="bold")
        for entry in record.left_out:
            whose = ", ".join(entry.patches) or "your edit"
            say(f"{whose}: {' '.join(filter(None, (entry.path, entry.why)))}", indent=2, hang=4)
        print()


def _show_build(result: Built, environment: Path | None, repeated: Sequence[str]) -> None:
    record = result.record
    did = f"Built in {_duration(record.seconds or 0)}:"
    if result.cached:
        did = "Already built:"
    if record.kind is Kind.QUICK:
        _show_changed(record)
        _show_left_out(record)
        at = f"XLA {str(record.xla.commit)[:12]} ({distance_text(record.distance)})"
        say(f"{did} a plugin on {record.tensorflow}, of {at}, in {tidy_path(result.folder)}")
    else:
        say(f"{did} {count(len(record.wheels), 'wheel')} in {tidy_path(result.folder)}")
        for wheel in record.wheels:
            say(wheel.file, indent=2)
    if environment:
        say(f"Installed and tried in {tidy_path(environment)}")
        suggest("test", *repeated)
    else:
        say("Add --install to put the build in an environment for `xlapatch test` and `run`.")


def _show_changed(record: Record) -> None:
    if any(record.changed.values()):
        say("Changed:", style="bold")
        for path, names in sorted(record.changed.items()):
            if names:
                say(f"{posixpath.basename(path)}: {some(names, _MOST_NAMES)}", indent=2, hang=4)
        print()


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s"


def _show_failure(failure: Failure, log: Path) -> None:
    say(f"Failed: {failure.message}.", style="red")
    if failure.text.strip():
        quote(failure.text)
    place = f"{failure.path}:{failure.line}"
    if failure.patch:
        say(f"The patch {failure.patch} wrote {place}.", style="bold")
    elif failure.touched_by:
        say(f"No patch wrote {place}, but the file is changed by {', '.join(failure.touched_by)}.")
    elif failure.path:
        say(f"No patch changes {failure.path}.")
    say(f"The full log is {tidy_path(log)}")


def _as_json(result: Built, *, dry_run: bool) -> dict[str, object]:
    """Here `patches` is the order in which they go on, as `apply --jax` lists it."""
    record = result.record
    state = {"dry_run": dry_run, "built": not (dry_run or result.failure), "cached": result.cached}
    return state | plain(record) | {"patches": record.jax_patches + record.patches, "folder": result.folder.absolute()}
