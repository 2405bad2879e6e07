"""Add patches to the manifest, and create it if there is none. SOURCE is one of:

  fix.patch, -, URL           a patch or an mbox: a file, standard input, a download
  123, a pull request's URL   that pull request, as one patch
  a commit's hash             a backport of it; with --revert, its reverse
  A..B, a fork's branch       one patch for each commit
  series                      a quilt series
  WORKSPACE, *.bzl, MODULE.bazel   the pin and the patches of the rule that fetches XLA

Patches in TensorFlow's layout are moved to XLA's.
"""

import argparse
from pathlib import Path

from xlapatch.cli import options
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import FILE_NAME, sibling
from xlapatch.report import import_
from xlapatch.report.terminal import tell
from xlapatch.series.importing.enter import ImportRequest, import_patches

EXAMPLE = "xlapatch import WORKSPACE\n  xlapatch import 0be9bbf396 --revert --reason 'It slows our all-gathers.'"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE")
    options.add_manifest(parser)
    options.add_xla(parser)
    add = parser.add_argument
    add("--name", metavar="N", help="the patch's name; for several, what their names start with")
    add("--reason", metavar="R", help="why it is needed (default: its subject)")
    add("--revert", action="store_true", help="undo the commit instead")
    add("--base", metavar="REV", help="the commit that the patches were written against, if the source does not say")
    add("--remote", metavar="URL", help="fetch the branch, commit or pull request from this fork")
    add("--dry-run", action="store_true", help="say what would be imported, and write nothing")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    try:
        path = options.manifest_path(args)
    except BadInput:
        given = options.given_manifest(args) or Path(FILE_NAME)
        path = given / FILE_NAME if given.is_dir() else given
    created = not path.exists()
    request = ImportRequest(
        source=args.source,
        xla=options.given_xla(args) or sibling(path, "xla"),
        name=args.name,
        reason=args.reason,
        base=args.base,
        remote=args.remote,
        revert=args.revert,
        fetch=args.fetch,
        dry_run=args.dry_run,
    )
    what, result = import_patches(path, request, tell)
    if args.json:
        import_.show_imported_json(result, created=created, dry_run=args.dry_run)
    else:
        import_.show_imported(result, what, options.repeated(args), created=created, dry_run=args.dry_run)
    return 0
