"""Add patches to the manifest, and create it if there is none. SOURCE is one of:

  fix.patch, -, URL           a patch or an mbox: a file, standard input, a download
  a.patch b.patch, a folder   those patches in order; a folder's go by their names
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
from xlapatch.cli.output.terminal import count, print_json, say, suggest
from xlapatch.project.importing import Import, manifest_so_far
from xlapatch.project.importing.sources import ImportOptions

EXAMPLE = "xlapatch import WORKSPACE\n  xlapatch import 0be9bbf396 --revert --reason 'It slows our all-gathers.'"
_JSON_KEYS = ("name", "file", "reason", "kind", "strip", "upstream", "base")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", nargs="+")
    add("--name", metavar="N", help="the patch's name; for several, what their names start with")
    add("--reason", metavar="R", help="why it is needed (default: its subject)")
    add("--revert", action="store_true", help="undo the commit instead")
    add("--dry-run", action="store_true", help="say what would be imported, and write nothing")
    options.add_fetch(parser)

    base = parser.add_argument_group("the base, if the source does not say")
    base.add_argument("--base", metavar="REV", help="the commit that the patches were written against")
    options.add_jax_ref(base, base)

    add = parser.add_argument_group(options.SELECTION).add_argument
    add("--only", nargs="+", action="extend", default=[], metavar="NAME", help="take just these of the source's")
    add("--split", choices=["file", "folder"], help="make a patch for each file, or each folder, that a patch changes")
    add("--depth", type=options.positive, metavar="N", help="with --split folder, go only this many folders deep")
    add("--run-commands", action="store_true", help="run a rule's patch_cmds in a scratch copy; make a patch of each")

    places = options.add_places(parser)
    places.add_argument("--remote", metavar="URL", help="fetch the branch, commit or pull request from this fork")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    before = manifest_so_far(options.manifest_to_write(args))
    asked = ImportOptions(
        name=args.name,
        reason=args.reason,
        base=args.base,
        remote=args.remote,
        revert=args.revert,
        only=options.names(args.only),
        split=args.split,
        depth=args.depth,
        jax=options.target(args, None),
        run_commands=args.run_commands,
    )
    result = Import(before, options.request(args, before, may_fetch=args.fetch), asked)
    result.run(args.source)
    show = _show_json if args.json else _show
    show(result, args, created=not before.raw)
    return 0


def _show(result: Import, args: argparse.Namespace, *, created: bool) -> None:
    for entry in result.entries:
        say(f"{entry.name}  {entry.file}".removesuffix(f"  patches/{entry.name}.patch"), hang=4)
    if result.entries:
        print()
    for note in (*(f"Left out, as XLA has no such file: {path}" for path in result.source.left_out), *result.notes):
        say(note, hang=2, style="yellow")
    where = str(result.manifest.path)
    if created:
        where = f"a new {where}, based on {result.manifest.xla.base[:12]}"
    what = f"{count(len(result.entries), 'patch')} from {result.source.what} into {where}."
    if args.dry_run:
        say(f"Would import {what}")
    else:
        say(f"Imported {what}")
        suggest("status", *options.repeated(args))


def _show_json(result: Import, args: argparse.Namespace, *, created: bool) -> None:
    print_json(
        {
            "manifest": str(result.manifest.path),
            "created": created,
            "dry_run": args.dry_run,
            "base": result.manifest.xla.base,
            "patches": [{key: getattr(entry, key) for key in _JSON_KEYS} for entry in result.entries],
            "left_out": result.source.left_out,
            "notes": result.notes,
        }
    )
