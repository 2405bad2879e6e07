"""Wraps a series in a patch to JAX, which adds the patch files to JAX and lists them in its rule for XLA."""

import re
from collections.abc import Mapping
from dataclasses import replace

from xlapatch.bazel.edit import RuleEditor
from xlapatch.bazel.jax import rule_file, tree_reader
from xlapatch.carry.rebuild import rebuild
from xlapatch.diffs.mail import Origin, origin_of, write_mail
from xlapatch.diffs.model import CONTEXT, Patch
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput, Refused
from xlapatch.project.importing.nested import FOLDER, RULE_FILES, inner_files, only, relative_to_jax
from xlapatch.repo.commits import OWN_ADDRESS, OWN_NAME
from xlapatch.series.rewrite import plain_prose
from xlapatch.system.trees import File, Overlay, Tree, change_between, writes_of

JAX_FILE = "xla-patches.patch"
_LISTS_PATCHES = re.compile(
    rb"""\s*(["'].*\.(patch|diff)["'],?|(patch_file|patches) = \[.*|\],?|patch_strip = 1,)?\s*(#.*)?\s*"""
)
_OWN_MESSAGE = Origin("Patch XLA", "Add our patches to the XLA that JAX builds with.", OWN_NAME, OWN_ADDRESS)


def wrap(patches: Mapping[str, bytes], jax: Tree, earlier: Patch | None) -> tuple[bytes, list[str]]:
    """Write the patch that adds these files to `jax`, after its own patches. Return it with notes for the user.

    `earlier` is the patch to JAX that it replaces. Its message and its other changes to JAX are kept.
    """
    tree, notes = Overlay(jax), list[str]()
    if earlier:
        _keep_other_changes(earlier, tree, notes)
    files = {f"{FOLDER}/{name}": File(data) for name, data in patches.items()}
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
    return _message(earlier) + write_diff(change), notes


def _keep_other_changes(earlier: Patch, tree: Overlay, notes: list[str]) -> None:
    outer = relative_to_jax(earlier)
    if not outer:
        raise BadInput("is not a patch to JAX's rule for XLA", "Give the patch that was imported.", earlier.source)
    others = {file.path for file in outer.files} - {*inner_files(outer), *RULE_FILES}
    for file in outer.files:
        changed = (line[1:] for hunk in file.hunks for line in hunk.body if line[0] != CONTEXT)
        if file.path in RULE_FILES and not all(map(_LISTS_PATCHES.fullmatch, changed)):
            notes.append(f"{outer.source} does more to {file.path} than list patches. Those edits were not kept.")
    if others:
        made = rebuild(only(outer, others), [tree], lambda oid: None)
        if made.misfits:
            hint = "Bring that part up to date, or move it to a patch of its own."
            raise Refused(f"its change to {made.misfits[0][0]} does not fit this JAX", hint, outer.source)
        tree.write(writes_of(made.change))


def _message(earlier: Patch | None) -> bytes:
    origin = origin_of(earlier) if earlier else Origin()
    if origin.address or not origin.subject:
        return write_mail(replace(origin, commit="") if origin.subject else _OWN_MESSAGE)
    return plain_prose(origin.subject, origin.body)
