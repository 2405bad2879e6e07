"""Take the series off the checkout, restoring each file's exact bytes and mode. Your own edits are kept.

This undoes what was applied, whatever the manifest says now; with --xla it needs no manifest at all.
"""

import argparse

from xlapatch.checkout.apply import open_work_tree, unapply_series
from xlapatch.cli import options
from xlapatch.cli.output.terminal import show_problems
from xlapatch.cli.report import apply
from xlapatch.manifest.schema import sibling

EXAMPLE = "xlapatch unapply --xla ../xla"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    folder = options.given_xla(args) or sibling(options.manifest_path(args), "xla")
    with open_work_tree(folder, may_fetch=not args.dry_run, read_only=args.dry_run) as checkout:
        unapplied = unapply_series(checkout, dry_run=args.dry_run)
    show_problems(unapplied.warnings, "warning")
    show = apply.show_unapplied_json if args.json else apply.show_unapplied
    show(checkout.root, unapplied.patches, unapplied.done, args.dry_run)
    return 0
