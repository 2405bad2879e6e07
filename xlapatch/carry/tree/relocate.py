"""Merges the edits to a function that upstream moved, within its file or to another.

Each function is merged on its own, and only if exactly one definition can be it. A wrong guess would patch other code.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xlapatch.carry.history.files import ALIKE
from xlapatch.carry.text.merge import merge
from xlapatch.carry.text.tokens import similarity
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import Method, Note
from xlapatch.diffs.blocks import Address, address_of, head_at
from xlapatch.diffs.lines import Edit, edits_meeting, keep_edits, line_edits, lines_of, map_range, splice, texts_of
from xlapatch.diffs.scopes import Scope, scope_of, scopes_named
from xlapatch.repo.objects import MissingObject
from xlapatch.system.memo import remembered
from xlapatch.system.trees import FileChange, Overlay


def relocate(target_tree: TargetTree, tree: Overlay, change: FileChange, path: str | None) -> list[Note] | None:
    """Write `change` into `tree`, with each function whose edits conflict merged wherever it now is.

    `path` is where the file is in `tree`, if anywhere. Return None, and perhaps leave `tree` half written, unless
    every edit finds its place.
    """
    old, new = texts_of(change)
    edits, file = line_edits(old, new), tree.get(path) if path else None
    unmerged = merge(path, old, new, file.data).unmerged if path and file else edits
    functions = _functions_of(old, new, tuple(unmerged))
    if functions is None:
        return None

    notes: list[Note] = []
    others = [edit for edit in edits if not any(_inside(edit, scope) for scope in functions)]
    if others:
        if not path or not file:
            return None
        merged = merge(path, old, keep_edits(old, new, others), file.data)
        if merged.conflicts:
            return None
        tree.write({path: replace(file, data=merged.data)})
        notes += merged.notes
    for scope in functions:
        try:
            new_paths = target_tree.files_that_gained(change.old_path, scope.name)
        except MissingObject:
            return None
        found = _merge_function(tree, path, new_paths, change, scope)
        if found is None:
            return None
        notes += found
    return notes


def _inside(edit: Edit, scope: Scope) -> bool:
    return scope.start + (edit.start == edit.end) <= edit.start < scope.end


@remembered
def _functions_of(old: bytes, new: bytes, unmerged: tuple[Edit, ...]) -> list[Scope] | None:
    """List the functions that `unmerged` are in. Return None if one is in none, or an edit runs out of its function."""
    scopes = {scope_of(old, edit) for edit in unmerged}
    functions = sorted((scope for scope in scopes if scope), key=lambda scope: scope.start)
    edits = line_edits(old, new)
    for scope in functions:
        if any(edit.end > scope.end for edit in edits_meeting(edits, scope.start, scope.end) if _inside(edit, scope)):
            return None
    return None if None in scopes else functions


class _Definition(NamedTuple):
    """A definition that may be the patch's function."""

    scope: Scope
    same_address: bool
    only_reordered: bool


@remembered
def _definitions(old: bytes, function: Scope, data: bytes, in_own_file: bool) -> list[_Definition]:
    """Find what `function` of the text `old` may have become in `data`."""
    name, before, own = function.name, _text(old, function), _address(old, function)
    siblings = list(scopes_named(old, name, any_class=True))
    others = [_address(old, scope) for scope in siblings if scope != function]
    found = []
    for scope in scopes_named(data, name, any_class=True):
        text, address = _text(data, scope), _address(data, scope)
        score, same = similarity(before, text), in_own_file and address == own and own not in others
        # An overload, or the same method of another class, that was there all along is not where ours went.
        taken = (address != own and address in others) or any(
            _text(old, other) != before
            and (other.name == scope.name != name or similarity(_text(old, other), text) >= score)
            for other in siblings
        )
        itself = same or (in_own_file and scope.name == name and len(siblings) == 1)
        if same or ((score >= ALIKE or itself) and not taken):
            found.append(_Definition(scope, same, itself and score >= ALIKE))
    return found


def _merge_function(
    tree: Overlay, own_path: str | None, new_paths: Sequence[str], change: FileChange, function: Scope
) -> list[Note] | None:
    (old, new), name = texts_of(change), function.name
    start, end = map_range(line_edits(old, new), function.start, function.end)
    before, after = _text(old, function), b"".join(lines_of(new)[start:end])
    files = ((path, tree.get(path)) for path in ([own_path, *new_paths] if own_path else new_paths))
    found = [
        (path, file, it)
        for path, file in files
        if file
        for it in _definitions(old, function, file.data, path == own_path)
    ]
    candidates = [candidate for candidate in found if candidate[2].same_address] or found
    if len(candidates) != 1:
        return None

    [(path, file, (scope, _, reordered))] = candidates
    merged = merge(path, before, after, _text(file.data, scope))
    if merged.conflicts:
        return None
    data = b"".join(splice(lines_of(file.data), [(scope.start, scope.end, [merged.data])]))
    tree.write({path: replace(file, data=data)})
    method = Method.THREE_WAY if reordered else Method.MOVED_FUNCTION
    return [Note(method, path, f"{name} moved to {path}:{scope.start + 1}"), *merged.notes]


def _address(data: bytes, scope: Scope) -> Address:
    return (*address_of(data, scope.start), head_at(data, scope.start))


def _text(data: bytes, scope: Scope) -> bytes:
    return b"".join(lines_of(data)[scope.start : scope.end])
