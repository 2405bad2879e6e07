"""Check the manifest and every patch file, without a checkout.

It warns of a patch file that no entry lists, an entry that has no reason yet, a stale checksum, and a rule
that disagrees with the manifest or with another rule.
"""

import argparse

from xlapatch.cli import options
from xlapatch.cli.output.terminal import count, print_json, say, show_problems
from xlapatch.errors import BadInput
from xlapatch.manifest.lint import lint
from xlapatch.manifest.load import load_manifest
from xlapatch.series import rule

EXAMPLE = "xlapatch lint --strict"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")
    options.add_manifest(parser.add_argument_group(options.PLACES))
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    manifest = load_manifest(options.manifest_path(args))
    errors, warnings = lint(manifest)
    warnings += rule.disagreements(manifest)
    code = BadInput.exit_code if errors else int(args.strict and bool(warnings))
    if args.json:
        print_json({"exit": code, "errors": BadInput.json_for(errors), "warnings": BadInput.json_for(warnings)})
        return code
    show_problems(errors, "error")
    show_problems(warnings, "warning")
    found = (count(len(manifest.patches), "patch"), count(len(errors), "error"), count(len(warnings), "warning"))
    say(f"{manifest.path}: {', '.join(found)}.")
    return code
