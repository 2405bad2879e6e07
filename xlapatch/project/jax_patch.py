"""Takes the patches to XLA out of a patch to JAX, and wraps a series in one.

A packager cannot patch XLA directly, because JAX's build downloads it. So conda-forge, Spack and EasyBuild patch JAX:
they add patch files to it, and add those to its rule for XLA.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from xlapatch.bazel.edit import RuleEditor
from xlapatch.bazel.jax import MODULE, REVISION, WORKSPACE_RULE, rule_file, tree_reader
from xlapatch.bazel.starlark import path_of
from xlapatch.carry.rebuild import rebuild
from xlapatch.diffs.mail import Origin, origin_of, write_mail
from xlapatch.diffs.model import ADDED, CONTEXT, REMOVED, Patch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput, Refused
from xlapatch.repo.commits import OWN_ADDRESS, OWN_NAME
from xlapatch.series.rewrite import plain_prose
from xlapatch.system.text import decode
from xlapatch.system.trees import File, Overlay, Tree, change_between, writes_of

_FOLDER = "third_party/xla"
_RULE_FILES = (WORKSPACE_RULE, MODULE)
# TensorFlow keeps XLA itself in that folder, and XLA has no such files at its top.
_ONLY_IN_JAX = re.compile(rf"{_FOLDER}/(workspace\.bzl|revision\.bzl|[^/]+\.(patch|diff))")
_PATCH_LABEL = re.compile(r"""["']((?:@\w*)?//[^"'\s]+\.(?:patch|diff))["']""")
_LISTS_PATCHES = re.compile(
    rb"""\s*(["'].*\.(patch|diff)["'],?|(patch_file|patches) = \[.*|\],?|patch_strip = 1,)?\s*(#.*)?\s*"""
)
_PIN = re.compile(rb"""(?:XLA_COMMIT *= *["']|/xla/archive/|["']xla-)([0-9a-f]{40})""")
_OWN_MESSAGE = Origin("Patch XLA", "Add our patches to the XLA that JAX builds with.", OWN_NAME, OWN_ADDRESS)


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


def unwrap(outer: Patch) -> tuple[dict[str, bytes], list[str]]:
    """Take the patch files out of a patch to JAX, whose paths are stripped. Return them with notes for the user."""
    files, listed = _inner_files(outer), _listed(outer)
    if not files:
        hint = f"Only a patch that adds patch files under {_FOLDER} can be imported."
        raise BadInput("is a patch to JAX itself, and it adds no patch to XLA", hint, outer.source)
    notes = [f"Left out, as it is a change to JAX itself: {path}" for path in _other_paths(outer)]
    for path in dict.fromkeys((*files, *listed)):
        if path not in listed:
            notes.append(f"Imported, although the patch does not add it to JAX's rule: {path}")
        elif path not in files:
            notes.append(f"Left out, as the patch lists it but does not hold it: {path}")
    return files, notes


def pin_shown_by(outer: Patch) -> str | None:
    """Find XLA's commit in the lines that a patch shows of JAX's rule, which are too few to parse."""
    lines = (line for _, line in _lines_in(outer, (*_RULE_FILES, REVISION)) if line[0] != REMOVED)
    found = _PIN.search(b"".join(lines))
    return found[1].decode() if found else None


def wrap(patches: Mapping[str, bytes], jax: Tree, earlier: Patch | None, notes: list[str]) -> bytes:
    """Write the patch that adds these files to `jax`, after its own patches.

    `earlier` is the patch to JAX that it replaces. Its message and its other changes to JAX are kept, and `notes`
    gets a line for each edit that is not.
    """
    tree, origin = Overlay(jax), Origin()
    if earlier:
        notes += _keep_other_changes(earlier, tree)
        origin = origin_of(earlier)
    files = {f"{_FOLDER}/{name}": File(data) for name, data in patches.items()}
    if taken := next((path for path in files if tree.get(path)), None):
        raise Refused(f"this JAX has a file {taken} already", "Give that patch another name in the manifest.")
    tree.write(files)
    editor = RuleEditor(rule_file(tree_reader(tree)), tree_reader(tree))
    if not editor.set_patches([*editor.pin.patches, *files], 1) or (files and editor.pin.strip != 1):
        hint = "Export with --format quilt, and add the files to that rule by hand."
        raise Refused("the patches cannot be added to JAX's rule for XLA", hint, editor.pin.where)
    tree.write({path: replace(tree.get(path) or File(b""), data=data) for path, data in editor.files.items()})
    change = change_between(jax, tree.writes)
    if not change:
        raise Refused("no patch of the series changes this JAX's XLA", "That JAX needs no patch.")
    if not origin.subject:
        message = write_mail(_OWN_MESSAGE)
    elif origin.address:
        message = write_mail(replace(origin, commit=""))
    else:
        message = plain_prose(origin.subject, origin.body)
    return message + write_diff(change)


def _keep_other_changes(earlier: Patch, tree: Overlay) -> list[str]:
    """Make in `tree` what `earlier` does to JAX besides patching XLA. Return a note for each edit that is lost."""
    outer = relative_to_jax(earlier)
    if not outer:
        raise BadInput("is not a patch to JAX's rule for XLA", "Give the patch that was imported.", earlier.source)
    if others := _other_paths(outer):
        made = rebuild(_only(outer, others), [tree], lambda oid: None)
        if made.misfits:
            hint = "Bring that part up to date, or move it to a patch of its own."
            raise Refused(f"its change to {made.misfits[0][0]} does not fit this JAX", hint, outer.source)
        tree.write(writes_of(made.change))
    lines = _lines_in(outer, _RULE_FILES)
    edited = {path for path, line in lines if line[0] != CONTEXT and not _LISTS_PATCHES.fullmatch(line, 1)}
    return [
        f"{outer.source} does more to {path} than list patches. Those edits were not kept." for path in sorted(edited)
    ]


def _inner_files(outer: Patch) -> dict[str, bytes]:
    """Find the patches to XLA that `outer` makes from nothing: first those that it lists, in order."""
    beside = (file.path for file in outer.files if _ONLY_IN_JAX.fullmatch(file.path) and not file.path.endswith(".bzl"))
    files = {}
    for path in (*_listed(outer), *beside):
        try:
            made = rebuild(_only(outer, [path]), [_NoFiles()], lambda oid: None)
        except BadInput:  # It does not change that file, or deletes it again.
            continue
        if not made.misfits and (new := made.change[0].new) and new.data:
            files[path] = new.data
    return files


def _other_paths(outer: Patch) -> list[str]:
    """List the files of JAX itself that `outer` changes."""
    return sorted({file.path for file in outer.files} - {*_inner_files(outer), *_RULE_FILES})


def _listed(outer: Patch) -> list[str]:
    """List the patch files whose labels `outer` adds to the rule for XLA."""
    labels = defaultdict[int, Counter[str]](Counter)
    for file, line in _lines_in(outer, _RULE_FILES):
        for label in _PATCH_LABEL.findall(decode(line, "replace").partition("#")[0]):
            path = path_of(label, "", ("jax", "__main__"))
            if path and (file == WORKSPACE_RULE or path.startswith(f"{_FOLDER}/")):  # MODULE.bazel has others too.
                labels[line[0]][path] += 1
    return list(labels[ADDED] - labels[REMOVED])


def _lines_in(patch: Patch, paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """List the lines of the hunks in these files, each with its file's path."""
    return (
        (file.path, line) for file in patch.files if file.path in paths for hunk in file.hunks for line in hunk.body
    )


def _only(patch: Patch, paths: Collection[str]) -> Patch:
    """Leave out the sections of every other file."""
    parts = (replace(part, files=tuple(file for file in part.files if file.path in paths)) for part in patch.parts)
    return replace(patch, parts=tuple(parts))
