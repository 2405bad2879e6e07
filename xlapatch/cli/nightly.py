"""Try the series on today's upstream, and write a report that leads with what changed.

The stages are fetch, status, flags, apply, check, quick-build, quick-test,
build, install, test and report. It works in checkouts of its own, and changes
none of your files. A call without `fetch` takes up the last run in DIR, perhaps
from another machine; a run that was killed goes on where it stopped.
"""

import argparse
import shlex
from collections.abc import Collection
from pathlib import Path

from xlapatch.automation.nightly.job import run_night
from xlapatch.automation.nightly.night import STAGES
from xlapatch.automation.nightly.stage_run import COMMANDS, NightlyOptions
from xlapatch.cli import options
from xlapatch.cli.output.terminal import print_json
from xlapatch.cli.report.nightly import formats
from xlapatch.cli.report.nightly.summary import NightReport
from xlapatch.errors import BadInput, did_you_mean

EXAMPLE = "xlapatch nightly --out night\n  xlapatch nightly --out night --stages build --with build='--backend cuda'"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the reports, logs, wheels and history")
    add("--stages", metavar="A,B", help="run only these (default: all)")
    add("--expect", metavar="A,B", help="stages that other calls will run; the report fails if one has not begun")
    follow_help = "the XLA that JAX pins, the newest wheel's, XLA's tracked branch, or the series' base (default: jax)"
    add("--follow", choices=["jax", "wheel", "xla", "base"], default="jax", help=follow_help)
    add("--wheel", metavar="SPEC", help="the TensorFlow wheel, or the package of nightlies; default: check.wheel's")
    add("--jax-ref", metavar="REF", help="default: JAX's main branch; with --follow base, the manifest's jax.ref")
    options.add_manifest(parser)
    options.add_workspace(parser)
    add("--jax", type=Path, metavar="DIR", help="a clone of JAX to borrow objects from; default: ../jax")
    options.add_selection(parser)
    with_help = "more options for that stage's command"
    add("--with", dest="more", metavar="STAGE=ARGS", help=with_help, action="append", default=[])
    add("--time-limit", metavar="STAGE=T", help="such as build=5h", action="append", default=[])
    add("--retries", type=int, choices=range(10), default=3, metavar="N", help="when the network fails (default: 3)")
    add("--retry-wait", type=options.duration, default=30, metavar="T", help="doubled each time (default: 30s)")
    add("--keep", type=options.positive, default=7, metavar="N", help="runs whose logs and wheels stay (default: 7)")
    add("--restart", action="store_true", help="begin a new run even if the last one is unfinished or damaged")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    chosen, series, out = _options(args), options.series(args), args.out.resolve()
    folder, code = run_night(series, options.workspace(args, series.manifest), out, chosen, formats.publish)
    if args.json:
        print_json({**NightReport(folder, out).as_json(), "exit": code})
    else:
        formats.show(NightReport(folder, out), published="report" in chosen.stages)
    return code


def _options(args: argparse.Namespace) -> NightlyOptions:
    stages = STAGES if args.stages is None else _stages(args.stages)
    more: dict[str, list[str]] = {}
    limits = {}
    try:
        for name, _, words in (given.partition("=") for given in args.more):
            more.setdefault(_stage(name, COMMANDS), []).extend(shlex.split(words))
        for name, _, time in (given.partition("=") for given in args.time_limit):
            limits[_stage(name, STAGES[:-1])] = options.duration(time)
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise BadInput(str(error), "Write them as --with build='--backend cuda' and --time-limit build=5h.") from None
    return NightlyOptions(
        stages=stages,
        follows=args.follow,
        jax_ref=args.jax_ref,
        more=more,
        limits=limits,
        retries=args.retries,
        retry_wait=args.retry_wait,
        keep=args.keep,
        restart=args.restart,
        expected=_stages(args.expect) if args.expect else (),
        wheel=args.wheel,
    )


def _stages(text: str) -> list[str]:
    return [_stage(name.strip(), STAGES) for name in text.split(",")]


def _stage(name: str, known: Collection[str]) -> str:
    if name not in known:
        raise BadInput(f"'{name[:20]}' is no stage here", did_you_mean(name, known, f"Use one of: {', '.join(known)}."))
    return name
