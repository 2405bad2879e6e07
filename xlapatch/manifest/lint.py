"""Reads the patch files that a manifest lists, and finds what is wrong with them and with its other files."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from xlapatch.diffs.model import Patch, describe_leniencies
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import invisible_characters, read_patch
from xlapatch.diffs.unwrap import COMPRESSED_SUFFIXES
from xlapatch.errors import BadInput, Problem
from xlapatch.manifest.schema import NO_REASON, Entry, Manifest
from xlapatch.manifest.selection import Selection, select

PATCH_SUFFIXES = tuple(kind + packed for kind in (".patch", ".diff", ".mbox") for packed in ("", *COMPRESSED_SUFFIXES))
# Release 1 wrote "Imported from FILE." where a patch had no prose.
_NO_REASON = re.compile(r"(?i:TODO|FIXME|TBD)?\W*|Imported from (\S+|standard input|commit \w+)\.")


@dataclass(frozen=True)
class PatchFiles:
    patches: dict[str, Patch]
    """By name, with their paths as written."""
    problems: list[Problem]


def read_patches(manifest: Manifest, needed: Collection[str]) -> PatchFiles:
    """Read every patch that is not retired. One that cannot be read is a problem only if it is `needed`."""
    patches, problems = {}, list[Problem]()
    for entry in manifest.patches:
        if entry.retired or not entry.file:
            continue
        path = manifest.folder / entry.file
        try:
            patch = read_patch(path, str(path), strict=manifest.strict)
            strip_paths(patch, detect_strip(patch) if entry.strip is None else entry.strip)
            patches[entry.name] = patch
        except BadInput as error:
            if entry.name in needed:
                problems += error.problems
    return PatchFiles(patches, problems)


def lint(manifest: Manifest) -> tuple[list[Problem], list[Problem]]:
    """Check every file that the manifest names, and return the errors and the warnings."""
    from xlapatch.manifest.pass_test import read_pass_test  # Here, since `apply` loads this module and needs none.

    files = read_patches(manifest, {entry.name for entry in manifest.patches})
    errors = list(files.problems)
    try:
        select(manifest, Selection())
    except BadInput as error:
        errors += error.problems
    hint = "Give a path relative to the manifest."
    absent = [file for file in manifest.profiles if not (manifest.folder / file).is_file()]
    errors += [Problem(f"the profile {file} does not exist", hint, str(manifest.path)) for file in absent]
    for test in (entry.pass_test for entry in manifest.patches if entry.pass_test and not entry.retired):
        try:
            read_pass_test(manifest.folder / test)
        except BadInput as error:
            errors += error.problems
    warnings = [warning for patch in files.patches.values() for warning in _warnings(patch)]
    for entry in manifest.patches:
        where = f"{manifest.path}:{entry.line}"
        if lacks_reason(entry) and not entry.retired:
            warnings.append(Problem(f"{entry.name} has no reason yet", "Say in `reason` why the patch exists.", where))
        if entry.strip == 0 and entry.name in files.patches and has_git_prefixes(files.patches[entry.name]):
            hint = "Set `strip: 1`, or its new files land in a folder named b."
            warnings.append(Problem(f"{entry.name} has a/ and b/ in its paths, but `strip` is 0", hint, where))
    hint = "Add an entry for it, or delete it."
    return errors, warnings + [Problem("no entry lists this patch file", hint, path) for path in _unlisted(manifest)]


def lacks_reason(entry: Entry) -> bool:
    return entry.reason == NO_REASON or bool(_NO_REASON.fullmatch(entry.reason))


def has_git_prefixes(patch: Patch) -> bool:
    """Tell whether every old path starts with `a/`, and every new one with `b/`."""
    sides = [(file.old_path or "a/", file.new_path or "b/") for file in patch.files]
    return all(old.startswith("a/") and new.startswith("b/") for old, new in sides)


def _warnings(patch: Patch) -> list[Problem]:
    warnings = invisible_characters(patch)
    if patch.leniencies:
        hint = "Other tools may refuse it; `xlapatch export` writes a strict copy."
        warnings.append(Problem(describe_leniencies(patch.leniencies), hint, patch.source))
    for file in patch.files:
        if file.unanchored and not file.old_oid and any(h.old_start for h in file.hunks):
            message = "a hunk has neither context nor an `index` line, so only its line number places it"
            warnings.append(Problem(message, "Write the patch with `git diff`.", f"{patch.source}:{file.line}"))
    return warnings


def _unlisted(manifest: Manifest) -> list[str]:
    """Find the patch files that no entry lists, under `patches/` or beside a listed patch."""
    listed = [entry.file for entry in manifest.patches if entry.file]
    found = set((manifest.folder / "patches").rglob("*"))
    for folder in {os.path.dirname(os.path.normpath(file)) for file in listed}:
        found.update((manifest.folder / folder).glob("*"))
    known = {(manifest.folder / file).resolve() for file in listed}
    return sorted(str(path) for path in found if path.name.endswith(PATCH_SUFFIXES) and path.resolve() not in known)
