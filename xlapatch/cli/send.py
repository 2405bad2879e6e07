"""Make a branch for a pull request, with the patch as a commit on upstream's tip.

The commit is yours, and has the patch's title and prose. Several names, or a
patch that requires others, give a commit each. Nothing is pushed, and HEAD and
the work tree stay as they are.
"""

import argparse
import shlex

from xlapatch.cli import options
from xlapatch.cli.output.tables import Row, table
from xlapatch.cli.output.terminal import count, paint, print_json, say, tidy_path
from xlapatch.manifest.selection import Selection
from xlapatch.series.load import load_series
from xlapatch.series.send import send

EXAMPLE = "xlapatch send faster-cse --fetch && git -C ../xla push my-fork faster-cse"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.offer_names(add("names", nargs="+", metavar="NAME", help="the patches to send"))
    options.add_fetch(parser)
    add("--branch", metavar="NAME", help="the branch to make; default: the patch's name")
    add("--upstream", metavar="REV", help="the commit to build on; default: the tip of xla.track")
    add("--accept-review", action="store_true", help="also send `review` and `partial` results")
    add("--dry-run", action="store_true", help="say what would be made, and write nothing")
    options.add_places(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    names = options.names(args.names)
    series = load_series(options.manifest_path(args), Selection(only=names))
    branch = args.branch or names[-1]
    sent = send(series, options.request(args, series.manifest, may_fetch=args.fetch), branch, args.upstream)
    if args.json:
        report = {"path": str(sent.root), "branch": branch, "onto": sent.onto.oid, "author": sent.author}
        print_json({**report, "patches": sent.patches, "dry_run": args.dry_run})
        return 0
    table([Row(patch.name, patch.verdict, [patch.subject]) for patch in sent.patches])
    print()
    has = "would have" if args.dry_run else "has"
    onto = f"upstream's {sent.onto.oid[:10]} of {sent.onto.date}"
    say(f"The branch {branch} {has} {count(len(sent.patches), 'commit')} by {sent.author}, on {onto}.")
    if not args.dry_run:
        push = shlex.join(["git", "-C", tidy_path(sent.root), "push", "YOUR-FORK", branch])
        print(paint(f"Next: {push}", "bold"))
    return 0
