"""Start a manifest in the current folder: an empty one, or Alpa's series."""

import argparse
from pathlib import Path

from xlapatch.cli import options
from xlapatch.cli.output.terminal import print_json, say, suggest
from xlapatch.manifest import schema
from xlapatch.series import init

EXAMPLE = "xlapatch init --alpa"


def configure(parser: argparse.ArgumentParser) -> None:
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--alpa", action="store_true", help="write out the shipped manifest and patches")
    help_text = "the commit that patches will be written against; default: the checkout's HEAD, else Alpa's base"
    start.add_argument("--base", metavar="REV", help=help_text)
    places = parser.add_argument_group(options.PLACES)
    options.add_xla(places)
    places.add_argument("--manifest", type=Path, metavar="FILE", help="the file to write; default: manifest.yaml")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    path = options.new_manifest_path(args.manifest)
    if args.alpa:
        files = init.alpa_files(path.name)
    else:
        files = {path.name: init.empty_manifest(args.base, options.given_xla(args) or schema.sibling(path, "xla"))}
    init.write_new(path.parent, files)
    if args.json:
        print_json({"manifest": str(path), "written": [str(path.parent / name) for name in files]})
        return 0
    for name in files:
        say(f"Wrote {path.parent / name}")
    if args.alpa:
        suggest("apply", *options.repeated(args))
    else:
        say("Add patches with `xlapatch import SOURCE`, or edit the checkout and run `xlapatch save NAME`.")
        suggest("import", "--help")
    return 0
