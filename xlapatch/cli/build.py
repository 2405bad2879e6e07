"""Build the patched compiler: in minutes with --quick, or as jaxlib's wheels.

A quick build compiles only the changed files, and links them with a TensorFlow
wheel into a plugin that stock JAX loads. A full build runs JAX's own build.py,
and options after `--` go to Bazel. Either puts the series on top of JAX's own
patches to XLA. Its version holds a fingerprint of the source and options, and
a fingerprint that was built before is not built again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from xlapatch.builds import built, disk, install, installed
from xlapatch.builds.built import Built
from xlapatch.builds.full.build import build
from xlapatch.builds.full.command import BuildChoices, joined
from xlapatch.builds.full.plan import FullRequest, plan_build
from xlapatch.builds.python import find_python, require_environments
from xlapatch.builds.quick.build import build_quick
from xlapatch.builds.quick.plan import QuickRequest, plan_quick
from xlapatch.builds.toolchain.wheel import WheelSource, locate
from xlapatch.cli import options, toolchain_options
from xlapatch.cli.output.progress import gauge
from xlapatch.cli.report import build as report
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.schema import Manifest

EXAMPLE = "xlapatch build --quick --install\n  xlapatch build --backend cuda --install -- --jobs=32"
MIN_FREE = {"cpu": 20, "cuda": 50, "rocm": 50}
MOST_INCLUDERS = 20
_ONLY_QUICK = ("wheel", "include", "cxx", "jobs", "max_includers", "no_jax")
_ONLY_FULL = (
    *("bazel", "remote_cache", "remote_executor", "no_disk_cache", "min_free", "cache_limit"),
    *("bazel_option", "bazel_startup_option", "build_option", "passed"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    options.add_selection(parser)
    options.add_json(parser)

    what = parser.add_argument_group("what to build").add_argument
    what("--quick", action="store_true", help="a plugin of the changed files and a TensorFlow wheel, with no Bazel")
    what("--jax", type=Path, metavar="DIR", help="default: ../jax from the manifest, cloned at jax.ref if absent")
    what("--backend", choices=MIN_FREE, default="cpu", help="also build for these GPUs (default: %(default)s)")
    what("--python", metavar="PATH", help="the Python to build for (default: this one)")
    what("--allow-mismatch", action="store_true", help="build even if XLA is not at the commit that JAX pins")
    what("--accept-review", action="store_true", help="also apply `review` and `partial` results")
    what("--rebuild", action="store_true", help="build even if this fingerprint was built before")
    what("--dry-run", action="store_true", help="print the plan; write and download nothing")

    quick = parser.add_argument_group("how, with --quick")
    toolchain_options.add_toolchain(quick)
    budget = f"the most files to compile for including a changed header (default: {MOST_INCLUDERS})"
    quick.add_argument("--max-includers", type=options.positive, metavar="N", help=budget)
    no_jax = "leave JAX's own patches to XLA out, and so need no checkout of JAX"
    quick.add_argument("--no-jax", action="store_true", help=no_jax)

    how = parser.add_argument_group("how, for a full build").add_argument
    how("--bazel", metavar="FILE", help="default: bazelisk or bazel on the PATH")
    how("--remote-cache", metavar="URL", help="a Bazel remote cache")
    how("--remote-executor", metavar="URL", help="a Bazel cluster to hand the work to")
    how("--no-disk-cache", action="store_true", help="turn Bazel's disk cache off")
    limit = f"afterwards, cut that cache to this size (default: {disk.BAZEL_GIGABYTES})"
    how("--cache-limit", type=options.positive, metavar="GB", help=limit)
    how("--min-free", type=float, metavar="GB", help="the free disk to insist on (default: 20 for cpu, else 50)")
    for flag, whose in (("bazel", "`bazel build`"), ("bazel-startup", "Bazel's startup"), ("build", "build.py")):
        help_text = f"an option for {whose}; write it as --{flag}-option=--name=value"
        how(f"--{flag}-option", action="append", default=[], metavar="OPT", help=help_text)
    parser.add_argument("passed", nargs="*", metavar="-- BAZEL_OPTION", help="more options for `bazel build`")

    then = parser.add_argument_group("then").add_argument
    then("--out", type=Path, metavar="DIR", help="copy the wheels, their record and the log here")
    then("--install", action="store_true", help="install them in an environment that `test` and `run` will use")
    then("--from", dest="source", type=Path, metavar="DIR", help="with --install: take the build that --out wrote")


def run(args: argparse.Namespace) -> int:
    _check_options(args)
    manifest = options.manifest_path(args)
    if args.out and not args.dry_run:
        built.prepare_out(args.out)  # A bad folder shows now rather than in hours.
    if args.source:
        result: Built | None = built.read_copy(args.source)
        wheel = _wheel_for_copy(args)
    else:
        result, wheel = _quick(args) if args.quick else (_full(args), None)
    if result is None:
        return 0
    disk.prune_builds(result.folder)
    if args.out:
        built.copy_out(result, args.out)
    environment = None
    if args.install and not result.failure:
        environment = install.install(result, find_python(args.python), wheel)
        installed.make_current(manifest, environment)
    if args.json:
        report.show_json(result, environment)
    else:
        report.show(result, environment, options.repeated(args))
    if result.failure:
        return Unavailable.exit_code if result.failure.cause == Unavailable.cause else 1
    return 0


def _check_options(args: argparse.Namespace) -> None:
    if args.source and (not args.install or args.dry_run):
        raise BadInput("--from only installs a finished build", "Use it with --install, and without --dry-run.")
    for name in _ONLY_FULL if args.quick else _ONLY_QUICK:
        if getattr(args, name) and not args.source:
            flag = "an option after `--`" if name == "passed" else f"--{name.replace('_', '-')}"
            kind, step = ("full", "drop --quick") if args.quick else ("quick", "add --quick")
            raise BadInput(f"{flag} is only for a {kind} build", f"Leave it out, or {step}.")


def _wheel_for_copy(args: argparse.Namespace) -> WheelSource | None:
    return locate(args.wheel, Path(), None) if args.wheel else None


def _quick(args: argparse.Namespace) -> tuple[Built | None, WheelSource | None]:
    """The build, or None after a dry run; and the wheel that it is on."""
    series = options.series(args)
    request = QuickRequest(
        xla=options.xla_folder(args, series.manifest),
        jax=None if args.no_jax else args.jax or series.manifest.sibling("jax"),
        backend=args.backend,
        most_includers=args.max_includers or MOST_INCLUDERS,
        toolchain=toolchain_options.toolchain(args),
        python=args.python,
        objects=options.objects(args, may_fetch=not args.dry_run),
        accept_review=args.accept_review,
        dry_run=args.dry_run,
    )
    plan = plan_quick(series, request)
    cached = None if args.rebuild else built.find(plan.folder)
    report.show_plan_as(plan, json=args.json, cached=bool(cached))
    if args.dry_run:
        return None, None
    with gauge("Compiling") as progress:
        return cached or build_quick(series, plan, progress, again=args.rebuild), plan.wheel


def _full(args: argparse.Namespace) -> Built | None:
    """The build, or None after a dry run."""
    series = options.series(args)
    plan = plan_build(series, _request(args, series.manifest))
    cached = None if args.rebuild else built.find(plan.folder)
    if cached:  # Release 1 spelt the version of the same build differently.
        plan = replace(plan, record=replace(plan.record, version=cached.record.version))
    report.show_plan_as(plan, json=args.json, cached=bool(cached))
    if args.dry_run:
        return None
    if args.install:
        require_environments(plan.python)
    if cached:
        return cached
    try:
        with gauge("Building") as progress:
            return build(series, plan, progress, again=args.rebuild)
    finally:  # A build that fails or runs out of time fills the cache too.
        disk.prune_bazel(args.cache_limit or disk.BAZEL_GIGABYTES)


def _request(args: argparse.Namespace, manifest: Manifest) -> FullRequest:
    remote = {"--remote_cache": args.remote_cache, "--remote_executor": args.remote_executor}
    bazel = (*(f"{name}={url}" for name, url in remote.items() if url), *args.bazel_option, *joined(args.passed))
    startup, build = tuple(args.bazel_startup_option), tuple(args.build_option)
    return FullRequest(
        xla=options.xla_folder(args, manifest),
        jax=args.jax or manifest.sibling("jax"),
        choices=BuildChoices(args.backend, bazel, startup, build, not args.no_disk_cache),
        python=args.python,
        bazel=args.bazel,
        objects=options.objects(args, may_fetch=not args.dry_run),
        allow_mismatch=args.allow_mismatch,
        accept_review=args.accept_review,
        dry_run=args.dry_run,
        min_free=MIN_FREE[args.backend] if args.min_free is None else args.min_free,
    )
