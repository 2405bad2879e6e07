"""Take the series off the checkout, restoring each file's exact bytes and mode. Your own edits are kept.

This undoes what was applied, whatever the manifest says now; with --xla it needs no manifest at all.
"""

import argparse

from xlapatch.cli import options

EXAMPLE = "xlapatch unapply --xla ../xla"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_manifest(parser)
    options.add_xla(parser)
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from xlapatch.checkout.apply import require_work_tree, unapply_series
    from xlapatch.checkout.open import open_checkout
    from xlapatch.manifest.schema import sibling
    from xlapatch.report import apply
    from xlapatch.report.terminal import tell

    folder = options.given_xla(args) or sibling(options.manifest_path(args), "xla")
    with open_checkout(folder, tell, may_fetch=not args.dry_run) as checkout:
        require_work_tree(checkout)
        done = unapply_series(checkout, dry_run=args.dry_run)
    patches = checkout.state.applied.patches if checkout.state.applied else ()
    (apply.show_unapplied_json if args.json else apply.show_unapplied)(checkout.root, patches, done, args.dry_run)
    return 0
