"""Take the series off the checkout, and keep your own edits.

Each file gets its exact bytes and mode back. This undoes what was applied,
whatever the manifest says now, so with --xla it needs no manifest.
"""

import argparse
from dataclasses import asdict

from xlapatch.checkout.apply import open_work_tree, unapply_series
from xlapatch.cli import options
from xlapatch.cli.apply import count_files, warn_of_edits
from xlapatch.cli.output.terminal import count, print_json, say, show_problems, tidy_path
from xlapatch.manifest.schema import sibling

EXAMPLE = "xlapatch unapply --xla ../xla"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")
    options.add_places(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    folder = options.given_xla(args) or sibling(options.manifest_path(args), "xla")
    with open_work_tree(folder, may_fetch=not args.dry_run, read_only=args.dry_run) as checkout:
        unapplied = unapply_series(checkout, dry_run=args.dry_run)
    show_problems(unapplied.warnings, "warning")
    done, root = unapplied.done, tidy_path(checkout.root)
    if args.json:
        patches = [{"name": name} for name in unapplied.patches]
        print_json({"path": str(checkout.root), "dry_run": args.dry_run, "patches": patches, **asdict(done)})
        return 0
    if not (unapplied.patches or done.written or done.deleted or done.branch):
        say(f"Nothing to do: no series is applied to {root}.")
        return 0
    warn_of_edits(done)
    took, left = "Took", "Switched back, and deleted"
    if args.dry_run:
        took, left = "Would take", "Would switch back and delete"
    say(f"{took} {count(len(unapplied.patches), 'patch')} off {root}: {count_files(done)}.")
    if done.branch:
        say(f"{left} the branch {done.branch}.")
    return 0
