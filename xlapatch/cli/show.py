"""Print a patch: its entry, its author and prose, the patches that need it, and its diff.

The diff is made anew at the patch's base, so it has context even if the file has none.
"""

import argparse

from xlapatch.cli import options
from xlapatch.cli.report import show as report
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.manifest.load import load_manifest
from xlapatch.series.editing.show import ShowRequest, show

EXAMPLE = "xlapatch show replicate-rng --context 10"


def configure(parser: argparse.ArgumentParser) -> None:
    options.offer_names(parser.add_argument("name", metavar="NAME"))
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    context_help = f"lines of it around each change (default: {FULL_CONTEXT})"
    parser.add_argument("--context", type=_lines, default=FULL_CONTEXT, metavar="N", help=context_help)
    parser.add_argument("--stat", action="store_true", help="print the summary, and leave out the diff")
    options.add_fetch(parser)
    options.add_json(parser)


def _lines(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of lines")
    return int(text)


def run(args: argparse.Namespace) -> int:
    manifest = load_manifest(options.manifest_path(args))
    objects = options.objects(args, may_fetch=args.fetch)
    shown = show(
        manifest, ShowRequest(args.name, options.xla_folder(args, manifest), args.context, objects, args.fetch)
    )
    if args.json:
        report.show_json(shown)
    else:
        report.show(shown, with_diff=not args.stat)
    return 0
