"""Find the upstream commit that broke COMMAND, and the patches that it takes to break it.

COMMAND runs in a checkout of xlapatch's own, with the series carried onto each
commit. Exit 0 means good, 125 means that the commit cannot be tested, and any
other means bad. Without a command, `xlapatch check` decides. Run the same
bisect again to go on after an interruption.

With --quick, only commits that have a TensorFlow wheel are tried. COMMAND runs
on a quick build of each, and is `xlapatch test` unless you give another.
"""

import argparse

from xlapatch.automation.bisect.search import bisect_series
from xlapatch.automation.bisect.trial import BisectRequest
from xlapatch.cli import options
from xlapatch.cli.report import bisect
from xlapatch.errors import BadInput

EXAMPLE = (
    "xlapatch bisect --good 5a9e73cbd9 --bad main\n  xlapatch bisect --good v1 --bad v2 --quick -- xlapatch test -k mlp"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--good", required=True, metavar="REV", help="a commit at which it works")
    parser.add_argument("--bad", required=True, metavar="REV", help="a later one at which it does not")
    options.add_manifest(parser)
    options.add_workspace(parser)
    options.add_selection(parser)
    parser.add_argument("--quick", action="store_true", help="run it on a quick build, at commits that have a wheel")
    parser.add_argument("--backend", choices=["cpu", "cuda"], help="with --quick, what to build for (default: cpu)")
    parser.add_argument(
        "--wheel", metavar="SPEC", help="with --quick, the package of nightlies; default: check.wheel's"
    )
    parser.add_argument("--timeout", type=options.duration, metavar="T", help="a run that takes longer is bad: 90s, 2h")
    parser.add_argument("--restart", action="store_true", help="forget the results of an earlier try")
    options.add_json(parser)
    options.add_program(parser)


def run(args: argparse.Namespace) -> int:
    if (args.backend or args.wheel) and not args.quick:
        raise BadInput("--backend and --wheel are only for a quick build", "Add --quick, or leave them out.")
    series, quick = options.series(args), (args.backend or "cpu") if args.quick else None
    request = BisectRequest(args.good, args.bad, options.program(args), args.timeout, args.restart, quick, args.wheel)
    answer = bisect_series(series, options.workspace(args, series.manifest), request)
    if args.json:
        bisect.show_json(answer)
    else:
        bisect.show(answer)
    return 0 if len(answer.candidates) == 1 else 1
