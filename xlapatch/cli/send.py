"""Make a branch for a pull request: the patch on upstream's tip, as a commit of yours with its title and prose.

Several names, or a patch that requires others, give a commit each. Nothing is
pushed, and HEAD and the work tree stay as they are.
"""

import argparse

from xlapatch.cli import options
from xlapatch.cli.report import send as report
from xlapatch.manifest.schema import sibling
from xlapatch.series.editing.send import SendRequest, send

EXAMPLE = "xlapatch send faster-cse --fetch && git -C ../xla push my-fork faster-cse"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.offer_names(add("names", nargs="+", metavar="NAME"))
    options.add_manifest(parser)
    options.add_xla(parser)
    add("--branch", metavar="NAME", help="the branch to make (default: the patch's name)")
    add("--upstream", metavar="REV", help="the commit to build on (default: the tip of xla.track)")
    add("--accept-review", action="store_true", help="also send `review` and `partial` results")
    add("--dry-run", action="store_true", help="say what would be made, and write nothing")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = options.manifest_path(args)
    request = SendRequest(
        names=options.names(args.names),
        xla=options.given_xla(args) or sibling(path, "xla"),
        branch=args.branch,
        upstream=args.upstream,
        accept_review=args.accept_review,
        fetch=args.fetch,
        dry_run=args.dry_run,
    )
    show = report.show_json if args.json else report.show
    show(send(path, request), dry_run=args.dry_run)
    return 0
