"""Turn your edits of the checkout into a new patch, or fold them into the patch NAME.

New files count, unless git ignores them or they are an editor's leftovers. The
patch is written against the series' base, and later patches are carried over
it. The checkout's files stay as they are, and from now on `unapply` takes these
edits off too.
"""

import argparse

from xlapatch.cli import options
from xlapatch.cli.report import save as report
from xlapatch.manifest.schema import sibling
from xlapatch.series.save import SaveRequest, save

EXAMPLE = "xlapatch save faster-cse --reason 'CSE is quadratic on our models.'\n  xlapatch save faster-cse xla/service"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.offer_names(add("name", metavar="NAME"))
    add("paths", nargs="*", metavar="PATH", help="save only these files or folders")
    options.add_manifest(parser)
    options.add_xla(parser)
    options.add_objects(parser)
    add("--reason", metavar="R", help="why the patch exists; needed for a new one")
    add("--kind", choices=["incompatible", "improvement", "backport", "revert"])
    context_help = "lines of it in a new patch (default: 3)"
    add("--context", type=int, choices=range(10), default=3, metavar="N", help=context_help)
    add("--dry-run", action="store_true", help="say what would be saved, and write nothing")
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path, objects = options.manifest_path(args), options.objects(args, may_fetch=not args.dry_run)
    request = SaveRequest(args.name, args.paths, args.reason, args.kind, args.context, objects, args.dry_run)
    saved = save(path, options.given_xla(args) or sibling(path, "xla"), request)
    if args.json:
        report.show_json(saved, dry_run=args.dry_run)
    else:
        report.show(saved, options.repeated(args), dry_run=args.dry_run)
    return 0
