"""Take patches out of the series: their entries and their files.

Later patches are fitted to what is left. If one cannot do without a dropped
patch, it is named and nothing changes. A copy of the series is kept first.
"""

import argparse

from xlapatch.cli import options
from xlapatch.cli.report import editing
from xlapatch.manifest.schema import sibling
from xlapatch.series.editing.drop import DropRequest, drop

EXAMPLE = "xlapatch drop disable-dot-merger --dry-run"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.offer_names(add("names", nargs="+", metavar="NAME"))
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    add("--with-dependents", action="store_true", help="also drop the patches that depend on these")
    add("--accept-review", action="store_true", help="keep a later patch by a merge that you should read")
    add("--dry-run", action="store_true", help="say what would be dropped, and write nothing")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = options.manifest_path(args)
    request = DropRequest(
        names=options.names(args.names),
        xla=options.given_xla(args) or sibling(path, "xla"),
        objects=options.objects(args, may_fetch=args.fetch),
        with_dependents=args.with_dependents,
        accept_review=args.accept_review,
        fetch=args.fetch,
        dry_run=args.dry_run,
    )
    dropped = drop(path, request)
    if args.json:
        editing.show_dropped_json(dropped, dry_run=args.dry_run)
    else:
        editing.show_dropped(dropped, options.repeated(args), dry_run=args.dry_run)
    return 0
