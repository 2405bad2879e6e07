"""Takes the patches to XLA out of a patch to JAX.

A packager cannot patch XLA directly, because JAX's build downloads it. So conda-forge, Spack and EasyBuild patch JAX:
they add patch files to it, and add those to its rule for XLA.
"""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from xlapatch.bazel.files import path_of
from xlapatch.carry.rebuild import rebuild
from xlapatch.diffs.model import ADDED, REMOVED, Patch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import parse_patch
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import NO_REASON
from xlapatch.project.importing.found import Found, described
from xlapatch.system.text import decode
from xlapatch.system.trees import File

FOLDER = "third_party/xla"
RULE_FILES = (f"{FOLDER}/workspace.bzl", "MODULE.bazel")
# TensorFlow keeps XLA itself in that folder, and XLA has no such files at its top.
_ONLY_IN_JAX = re.compile(rf"{FOLDER}/(workspace\.bzl|revision\.bzl|[^/]+\.(patch|diff))")
_LABEL = re.compile(r"""["']((?:@\w*)?//[^"'\s]+)["']""")
_PIN = re.compile(r"""(?:XLA_COMMIT *= *["']|/xla/archive/|["']xla-)([0-9a-f]{40})""")


class _NoFiles:
    def get(self, path: str) -> File | None:
        return None

    def files_under(self, folder: str) -> Iterator[str]:
        return iter(())


def relative_to_jax(patch: Patch) -> Patch | None:
    """Strip the paths of a patch to JAX's rule for XLA. Return None for any other patch."""
    for level in dict.fromkeys((detect_strip(patch), 1)):
        names = (file.path.split("/", level)[-1] for file in patch.files)
        if any(map(_ONLY_IN_JAX.fullmatch, names)):
            return strip_paths(patch, level)
    return None


def inner_files(outer: Patch) -> dict[str, bytes]:
    """Find the patches to XLA that `outer`, whose paths are stripped, adds: first those that it lists, in order."""
    beside = (file.path for file in outer.files if _ONLY_IN_JAX.fullmatch(file.path) and not file.path.endswith(".bzl"))
    contents = {path: _created(outer, path) for path in dict.fromkeys((*_listed(outer), *beside))}
    return {path: data for path, data in contents.items() if data}


def only(patch: Patch, paths: Collection[str]) -> Patch:
    """Leave out the sections of every other file."""
    parts = (replace(part, files=tuple(it for it in part.files if it.path in paths)) for part in patch.parts)
    return replace(patch, parts=tuple(parts))


def unwrap(outer: Patch, *, has_base: bool) -> Found:
    """Read a patch to JAX, whose paths are stripped, as a source."""
    files, listed = inner_files(outer), _listed(outer)
    if not files:
        hint = f"Only a patch that adds patch files under {FOLDER} can be imported."
        raise BadInput("is a patch to JAX, and it adds no patch to XLA", hint, outer.source)
    patches = []
    for path, data in files.items():
        incoming = replace(described(parse_patch(data, f"{outer.source}, {path}"), posixpath.basename(path)), strip=1)
        if incoming.reason == NO_REASON and len(files) == 1:
            incoming = replace(incoming, reason=described(outer, None).reason)
        patches.append(incoming)
    others = dict.fromkeys(it.path for it in outer.files if it.path not in files and it.path not in RULE_FILES)
    notes = [f"Left out, as it is a change to JAX itself: {path}" for path in others]
    notes += [f"Imported, although the patch does not add it to JAX's rule: {it}" for it in files if it not in listed]
    notes += [f"Left out, as the patch lists it but does not hold it: {it}" for it in listed if it not in files]
    pin = None if has_base else next((found[1] for line in _new_lines(outer) if (found := _PIN.search(line))), None)
    if not has_base and not pin:
        notes.append(
            "The patch does not say which XLA it is for. If the base below is not it, pass --jax-ref or --base."
        )
    return Found(f"the patch to JAX {outer.source}", patches, pin, notes=notes)


def _new_lines(outer: Patch) -> Iterator[str]:
    files = (file for file in outer.files if file.path in (*RULE_FILES, f"{FOLDER}/revision.bzl"))
    return (decode(line, "replace") for file in files for hunk in file.hunks for line in hunk.side(ADDED))


def _listed(outer: Patch) -> list[str]:
    """List the patch files whose labels `outer` adds to the rule for XLA."""
    paths: dict[int, list[str]] = {ADDED: [], REMOVED: []}
    for file in (file for file in outer.files if file.path in RULE_FILES):
        for line in (line for hunk in file.hunks for line in hunk.body if line[0] in paths):
            for label in _LABEL.findall(decode(line, "replace").partition("#")[0]):
                path = path_of(label, "", ("jax", "__main__")) or ""
                is_for_xla = file.path.startswith(FOLDER) or path.startswith(f"{FOLDER}/")  # MODULE.bazel has others.
                if is_for_xla and path.endswith((".patch", ".diff")):
                    paths[line[0]].append(path)
    return [path for path in dict.fromkeys(paths[ADDED]) if paths[ADDED].count(path) > paths[REMOVED].count(path)]


def _created(outer: Patch, path: str) -> bytes | None:
    """Return the content of a file that `outer` makes from nothing."""
    try:
        made = rebuild(only(outer, [path]), [_NoFiles()], lambda oid: None)
    except BadInput:  # It does not change that file, or deletes it again.
        return None
    return made.change[0].new.data if not made.misfits and made.change[0].new else None
