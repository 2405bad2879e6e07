"""Compile the C++ files that the series touches, and run the patches' pass tests.

Third-party headers come from the checkout's compile_commands.json, or else from
a TensorFlow wheel. The series need not be applied, and the checkout is not
changed. Exit 3 means that nothing failed, but something could not be checked.
"""

import argparse
from pathlib import Path

from xlapatch.builds.check.check import CheckRequest, check
from xlapatch.cli import options, toolchain_options
from xlapatch.cli.output.progress import gauge
from xlapatch.cli.report import check as checked
from xlapatch.errors import BadInput

EXAMPLE = "xlapatch check\n  xlapatch check --only disable-dot-merger --wheel tf-nightly"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    options.add_selection(parser)
    toolchain_options.add_toolchain(parser)
    add = parser.add_argument
    add("--compile-commands", type=Path, metavar="FILE", help="default: the one at the top of the checkout, if any")
    add("--no-pass-tests", action="store_true", help="only compile")
    add("--accept-review", action="store_true", help="also check `review` and `partial` results")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    series = options.series(args)
    if args.compile_commands and not args.compile_commands.is_file():
        raise BadInput(f"{args.compile_commands} is not a file", "Give --compile-commands a compile_commands.json.")
    request = CheckRequest(
        folder=options.xla_folder(args, series.manifest),
        objects=options.objects(args, may_fetch=False),
        toolchain=toolchain_options.toolchain(args),
        database=args.compile_commands,
        pass_tests=not args.no_pass_tests,
        accept_review=args.accept_review,
    )
    with gauge("Checking") as progress:
        report = check(series, request, progress)
    (checked.show_json if args.json else checked.show)(report)
    return report.exit_code
