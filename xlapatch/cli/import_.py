"""Add patches to the manifest, and create it if there is none. SOURCE is one of:

  fix.patch, -, URL           a patch or an mbox: a file, standard input, a download
  123, a pull request's URL   that pull request, as one patch
  a commit's hash             a backport of it; with --revert, its reverse
  A..B, a fork's branch       one patch for each commit
  another manifest.yaml       its patches, with their keys and tests
  a patch to JAX              the patches to XLA that it adds; give --jax-ref or --base
  series                      a quilt series
  WORKSPACE, *.bzl, MODULE.bazel   the pin and the patches of the rule that fetches XLA

A patch that the series has had before is left out. Patches in TensorFlow's
layout are moved to XLA's.
"""

import argparse

from xlapatch.cli import options
from xlapatch.cli.report import import_
from xlapatch.manifest.schema import sibling
from xlapatch.project.importing.enter import ImportRequest, import_patches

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
    add(
        "--only", nargs="+", action="extend", default=[], metavar="NAME", help="take just these of the source's patches"
    )
    add("--split", choices=["file", "folder"], help="make a patch for each file, or each folder, that a patch changes")
    add("--depth", type=options.positive, metavar="N", help="with --split folder, go only this many folders deep")
    options.add_jax_ref(parser, parser)
    add(
        "--run-commands",
        action="store_true",
        help="run a rule's patch_cmds in a scratch copy, and make a patch of each",
    )
    add("--dry-run", action="store_true", help="say what would be imported, and write nothing")
    options.add_fetch(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = options.manifest_to_write(args)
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
        only=options.names(args.only),
        split=args.split,
        depth=args.depth,
        jax=options.target(args, None),
        run_commands=args.run_commands,
    )
    what, result = import_patches(path, request)
    if args.json:
        import_.show_imported_json(result, created=created, dry_run=args.dry_run)
    else:
        import_.show_imported(result, what, options.repeated(args), created=created, dry_run=args.dry_run)
    return 0
