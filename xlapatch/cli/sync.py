"""Make the series equal to a branch of the checkout, with one patch for each commit above the base.

Make the branch with `apply --commit`, and edit it with any tool: squash, split,
reorder, reword, drop, or rebase it onto a new base. Entries keep their names,
keys and comments, and a patch that did not change keeps its bytes.
"""

import argparse

from xlapatch.cli import options
from xlapatch.cli.report import editing
from xlapatch.manifest.schema import sibling
from xlapatch.series.editing.sync.sync import SyncRequest, sync

EXAMPLE = "xlapatch sync xlapatch/series --dry-run"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("branch", metavar="BRANCH")
    options.add_manifest(parser)
    options.add_xla(parser)
    parser.add_argument("--base", metavar="REV", help="the commit that the patches stand on (default: detected)")
    parser.add_argument("--dry-run", action="store_true", help="say what would change, and write nothing")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = options.manifest_path(args)
    xla = options.given_xla(args) or sibling(path, "xla")
    synced = sync(path, SyncRequest(args.branch, xla, args.base, args.fetch, args.dry_run))
    if args.json:
        editing.show_synced_json(synced, args.branch, dry_run=args.dry_run)
    else:
        editing.show_synced(synced, args.branch, options.repeated(args), dry_run=args.dry_run)
    return 0
