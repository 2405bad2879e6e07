"""Try the series on today's upstream, test it, and write a report.

The stages are fetch, status, flags, apply, check, quick-build, quick-test,
build, install, test and report. It works in checkouts of its own, and changes
none of your files. A call without `fetch` takes up the last run in DIR, perhaps
from another machine; a run that was killed goes on where it stopped.
"""

import argparse
import shlex
from collections.abc import Collection
from functools import partial
from pathlib import Path

from xlapatch.automation.night import PAGE, STAGES
from xlapatch.automation.nightly import run_night
from xlapatch.automation.stages import COMMANDS, NightlyOptions
from xlapatch.cli import options
from xlapatch.cli.nightly.report import NightReport, publish
from xlapatch.cli.output.tables import Row, colour_of, commit_line, table
from xlapatch.cli.output.terminal import print_json, say, suggest, tidy_path
from xlapatch.errors import BadInput, did_you_mean

EXAMPLE = """xlapatch nightly --out night --follow wheel
  xlapatch nightly --out night --stages build --with build='--backend cuda'"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the reports, logs, wheels and history")
    follow_help = "the XLA that JAX pins, the newest wheel's, XLA's tracked branch, or the series' base (default: jax)"
    add("--follow", choices=["jax", "wheel", "xla", "base"], default="jax", help=follow_help)
    add("--stages", default=",".join(STAGES), metavar="A,B", help="run only these (default: all)")
    with_help = "more options for that stage's command"
    add("--with", dest="more", metavar="STAGE=ARGS", help=with_help, action="append", default=[])
    options.add_json(parser)

    add = parser.add_argument_group("what the night is built on").add_argument
    add("--wheel", metavar="SPEC", help="the TensorFlow wheel, or the package of nightlies; default: check.wheel's")
    add("--jax-ref", metavar="REF", help="default: JAX's main branch; with --follow base, the manifest's jax.ref")

    add = parser.add_argument_group("running unattended").add_argument
    add("--expect", metavar="A,B", help="stages that other calls will run; the report fails if one has not begun")
    add("--time-limit", metavar="STAGE=T", help="such as build=5h", action="append", default=[])
    add("--retries", type=int, choices=range(10), default=3, metavar="N", help="when the network fails (default: 3)")
    add("--retry-wait", type=options.duration, default=30, metavar="T", help="doubled each time (default: 30s)")
    add("--keep", type=options.positive, default=7, metavar="N", help="runs whose logs and wheels stay (default: 7)")
    add("--restart", action="store_true", help="begin a new run even if the last one is unfinished or damaged")

    options.add_selection(parser)
    places = parser.add_argument_group(options.PLACES)
    options.add_workspace(places)
    places.add_argument("--jax", type=Path, metavar="DIR", help="a clone of JAX to borrow from; default: ../jax")


def run(args: argparse.Namespace) -> int:
    chosen = _options(args)
    out = args.out.resolve()
    repeated = partial(_repeated, args)
    folder, code = run_night(options.workspace(args), out, chosen, lambda folder: publish(folder, repeated))
    report = NightReport(folder, out, repeated)
    if args.json:
        print_json({**report.as_json(), "exit": code})
        return code
    _show(report)
    if "report" in chosen.stages:
        say(f"The report is {tidy_path(out / PAGE)}")
    else:
        say(f"The logs are in {tidy_path(folder.of(report.night))}")
    return code


def _repeated(args: argparse.Namespace, command: str) -> list[str]:
    """List the options that `command` needs to mean the same series. Those of --with may hold secrets, and stay out."""
    words = options.repeated(args)
    if command in ("nightly", "bisect"):
        for name in ("only", "skip", "enable"):
            if patches := getattr(args, name):
                words += [f"--{name}", ",".join(patches)]
    return words


def _show(report: NightReport) -> None:
    say(report.headline, style=colour_of(report.state))
    if report.next_command:
        suggest(*report.next_command)
    if report.reach:
        say(report.reach)
    print()
    for change in report.news:
        if change.responsible:
            say(f"{change.line}: {commit_line(change.responsible)}", hang=2)
        else:
            say(f"{change.line}.", hang=2)
    if report.news:
        print()
    rows = [Row(name, stage.state, [stage.summary, *stage.findings[:3]]) for name, stage in report.ran.items()]
    table(rows, Row("STAGE", "STATE", ["RESULT"]))
    if report.not_run:
        say(report.not_run)
    print()


def _options(args: argparse.Namespace) -> NightlyOptions:
    more: dict[str, list[str]] = {}
    limits = {}
    try:
        for given in args.more:
            name, _, words = given.partition("=")
            more.setdefault(_stage(name, COMMANDS), []).extend(shlex.split(words))
        for given in args.time_limit:
            name, _, time = given.partition("=")
            limits[_stage(name, STAGES[:-1])] = options.duration(time)
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise BadInput(str(error), "Write them as --with build='--backend cuda' and --time-limit build=5h.") from None
    return NightlyOptions(
        stages=_stages(args.stages),
        follows=args.follow,
        jax_ref=args.jax_ref,
        more=more,
        limits=limits,
        retries=args.retries,
        retry_wait=args.retry_wait,
        keep=args.keep,
        restart=args.restart,
        expected=_stages(args.expect or "fetch"),
        wheel=args.wheel,
    )


def _stages(text: str) -> list[str]:
    return [_stage(name.strip(), STAGES) for name in text.split(",")]


def _stage(name: str, known: Collection[str]) -> str:
    if name not in known:
        raise BadInput(f"'{name}' is no stage here", did_you_mean(name, known, f"Use one of: {', '.join(known)}."))
    return name
