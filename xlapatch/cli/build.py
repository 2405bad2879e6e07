"""Build jaxlib wheels from the patched checkout, with JAX's own build.py.

The series is applied on top of JAX's own patches to XLA. The wheels' version
holds a fingerprint of the source and options, and a fingerprint that was built
before is not built again. Options after `--` go to Bazel.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from xlapatch.cli import options
from xlapatch.errors import BadInput

if TYPE_CHECKING:
    from xlapatch.build.plan import Request
    from xlapatch.build.run import Built
    from xlapatch.manifest.schema import Manifest

EXAMPLE = "xlapatch build --dry-run\n  xlapatch build --backend cuda --install -- --jobs=32"
MIN_FREE = {"cpu": 20, "cuda": 50, "rocm": 50}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    options.add_selection(parser)
    options.add_json(parser)

    what = parser.add_argument_group("what to build").add_argument
    what("--jax", type=Path, metavar="DIR", help="default: ../jax from the manifest, cloned at jax.ref if absent")
    what("--backend", choices=MIN_FREE, default="cpu", help="also build its plugin wheels (default: %(default)s)")
    what("--python", metavar="PATH", help="the Python to build for (default: this one)")
    what("--allow-mismatch", action="store_true", help="build even if XLA is not at the commit that JAX pins")
    what("--accept-review", action="store_true", help="also apply `review` and `partial` results")
    what("--rebuild", action="store_true", help="run Bazel even if this fingerprint was built before")
    what("--dry-run", action="store_true", help="print the plan; write and download nothing")

    how = parser.add_argument_group("how").add_argument
    how("--bazel", metavar="FILE", help="default: bazelisk or bazel on the PATH")
    how("--remote-cache", metavar="URL", help="a Bazel remote cache")
    how("--remote-executor", metavar="URL", help="a Bazel cluster to hand the work to")
    how("--no-disk-cache", action="store_true", help="turn Bazel's disk cache off")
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
    from xlapatch.build import install, installed, tools
    from xlapatch.build.run import Built, copy_out
    from xlapatch.report import built as report
    from xlapatch.report.output import tell

    if args.source and (not args.install or args.dry_run):
        raise BadInput("--from only installs a finished build", "Use it with --install, and without --dry-run.")
    manifest = options.manifest_path(args)
    built = Built(args.source, install.read_build(args.source), cached=True) if args.source else _build(args)
    if isinstance(built, int):
        return built
    if args.out:
        copy_out(built, args.out)
    environment = None
    if args.install and not built.failure:
        environment = install.install(built.folder, built.record, tools.find_python(args.python), tell)
        installed.make_current(manifest, environment)
    if args.json:
        report.show_json(built, environment)
    else:
        report.show(built, environment, options.repeated(args))
    return 1 if built.failure else 0


def _build(args: argparse.Namespace) -> "Built | int":
    """The build; or the exit status, when there is to be none."""
    from xlapatch.build import tools
    from xlapatch.build.plan import Plan, plan_build
    from xlapatch.build.run import already_built, build
    from xlapatch.report import applied
    from xlapatch.report import built as report
    from xlapatch.report.output import tell
    from xlapatch.report.progress import gauge

    series = options.series(args)
    plan = plan_build(series, _request(args, series.manifest), tell)
    if not isinstance(plan, Plan):
        applied.show_as(plan, options.repeated(args), json=args.json, dry_run=args.dry_run)
        return 1
    cached = None if args.rebuild else already_built(plan)
    if not args.json:
        report.show_plan(plan, cached=bool(cached))
    if args.dry_run:
        if args.json:
            report.show_plan_json(plan, cached=bool(cached))
        else:
            report.show_command(plan)
        return 0
    if args.install:
        tools.require_environments(plan.python)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)  # A bad path shows now rather than in hours.
    with gauge("Building") as progress:
        return cached or build(series, plan, tell, progress, again=args.rebuild)


def _request(args: argparse.Namespace, manifest: "Manifest") -> "Request":
    from xlapatch.build.command import Choices, joined
    from xlapatch.build.plan import Request

    remote = {"--remote_cache": args.remote_cache, "--remote_executor": args.remote_executor}
    bazel = (*(f"{name}={url}" for name, url in remote.items() if url), *args.bazel_option, *joined(args.passed))
    startup, build = tuple(args.bazel_startup_option), tuple(args.build_option)
    return Request(
        xla=options.xla_folder(args, manifest),
        jax=args.jax or manifest.sibling("jax"),
        choices=Choices(args.backend, bazel, startup, build, not args.no_disk_cache),
        python=args.python,
        bazel=args.bazel,
        objects=options.objects(args, may_fetch=not args.dry_run),
        allow_mismatch=args.allow_mismatch,
        accept_review=args.accept_review,
        dry_run=args.dry_run,
        min_free=MIN_FREE[args.backend] if args.min_free is None else args.min_free,
    )
