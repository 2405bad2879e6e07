"""Check the manifest and every patch file, without a checkout.

It warns of a patch file that no entry lists, an entry that has no reason yet, a stale checksum, and a rule
that disagrees with the manifest or with another rule.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial

from xlapatch.cli import options
from xlapatch.cli.output.terminal import count, print_json, say, show_problems
from xlapatch.diffs.model import describe_leniencies
from xlapatch.diffs.read import invisible_characters
from xlapatch.errors import BadInput, Problem
from xlapatch.manifest.load import PATCH_SUFFIXES, has_git_prefixes, load_manifest, read_patches
from xlapatch.manifest.pass_test import read_pass_test
from xlapatch.manifest.schema import Manifest
from xlapatch.manifest.selection import Selection, select
from xlapatch.series import rule

EXAMPLE = "xlapatch lint --strict"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")
    options.add_manifest(parser.add_argument_group(options.PLACES))
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    manifest = load_manifest(options.manifest_path(args))
    errors, warnings = _errors(manifest), [*_warnings(manifest), *rule.disagreements(manifest)]
    code = BadInput.exit_code if errors else int(args.strict and bool(warnings))
    if args.json:
        print_json({"exit": code, "errors": BadInput.json_for(errors), "warnings": BadInput.json_for(warnings)})
        return code
    show_problems(errors, "error")
    show_problems(warnings, "warning")
    found = (count(len(manifest.patches), "patch"), count(len(errors), "error"), count(len(warnings), "warning"))
    say(f"{manifest.path}: {', '.join(found)}.")
    return code


def _errors(manifest: Manifest) -> list[Problem]:
    """Check every file that the manifest names."""
    checks: list[Callable[[], object]] = [
        partial(read_patches, manifest, {entry.name for entry in manifest.patches}),
        partial(select, manifest, Selection()),
    ]
    for entry in manifest.patches:
        if entry.pass_test and not entry.retired:
            checks.append(partial(read_pass_test, manifest.folder / entry.pass_test))
    errors = list[Problem]()
    for check in checks:
        try:
            check()
        except BadInput as error:
            errors += error.problems
    for file in manifest.profiles:
        if not (manifest.folder / file).is_file():
            hint = "Give a path relative to the manifest."
            errors.append(Problem(f"the profile {file} does not exist", hint, str(manifest.path)))
    return errors


def _warnings(manifest: Manifest) -> Iterator[Problem]:
    patches = read_patches(manifest)
    for entry in manifest.patches:
        where = f"{manifest.path}:{entry.line}"
        if entry.lacks_reason and not entry.retired:
            yield Problem(f"{entry.name} has no reason yet", "Say in `reason` why the patch exists.", where)
        if not (patch := patches.get(entry.name)):
            continue
        yield from invisible_characters(patch)
        if patch.leniencies:
            hint = "Other tools may refuse it; `xlapatch export` writes a strict copy."
            yield Problem(describe_leniencies(patch.leniencies), hint, patch.source)
        if entry.strip == 0 and has_git_prefixes(patch):
            hint = "Set `strip: 1`, or its new files land in a folder named b."
            yield Problem(f"{entry.name} has a/ and b/ in its paths, but `strip` is 0", hint, where)
        for file in patch.files:
            if file.unanchored and not file.old_oid and any(hunk.old_start for hunk in file.hunks):
                message = "a hunk has neither context nor an `index` line, so only its line number places it"
                yield Problem(message, "Write the patch with `git diff`.", f"{patch.source}:{file.line}")
    for path in _unlisted(manifest):
        yield Problem("no entry lists this patch file", "Add an entry for it, or delete it.", path)


def _unlisted(manifest: Manifest) -> list[str]:
    """Find the patch files that no entry lists, under `patches/` or beside a listed patch."""
    listed = [entry.file for entry in manifest.patches if entry.file]
    found = set((manifest.folder / "patches").rglob("*"))
    for folder in {os.path.dirname(os.path.normpath(file)) for file in listed}:
        found.update((manifest.folder / folder).glob("*"))
    known = {(manifest.folder / file).resolve() for file in listed}
    return sorted(str(path) for path in found if path.name.endswith(PATCH_SUFFIXES) and path.resolve() not in known)
