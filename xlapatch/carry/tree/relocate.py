"""Merges the edits to a function that upstream moved, within its file or to another.

Each function is merged on its own, and only if exactly one definition can be it. A wrong guess would patch other code.
"""

from collections.abc import Sequence
from dataclasses import replace

from xlapatch.carry.history.files import ALIKE
from xlapatch.carry.text.merge import merge
from xlapatch.carry.text.tokens import similarity
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import Method, Note
from xlapatch.diffs.blocks import Address, address_of, head_at
from xlapatch.diffs.lines import Edit, keep_edits, line_edits, lines_of, map_range, splice, texts_of
from xlapatch.diffs.scopes import Scope, scope_of, scopes_named
from xlapatch.repo.objects import MissingObject
from xlapatch.system.trees import File, FileChange, Overlay


def relocate(target_tree: TargetTree, tree: Overlay, change: FileChange, path: str | None) -> list[Note] | None:
    """Write `change` into `tree`, with each function whose edits conflict merged wherever it now is.

    `path` is where the file is in `tree`, if anywhere. Return None, and perhaps leave `tree` half written, unless
    every edit finds its place.
    """
    old, new = texts_of(change)
    edits, file = line_edits(old, new), tree.get(path) if path else None
    unmerged = merge(path, old, new, file.data).unmerged if path and file else edits
    scopes = {scope_of(old, edit) for edit in unmerged}
    functions = sorted((scope for scope in scopes if scope), key=lambda scope: scope.start)
    if None in scopes or any(edit.end > scope.end for scope in functions for edit in edits if _inside(edit, scope)):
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


def _merge_function(
    tree: Overlay, own_path: str | None, new_paths: Sequence[str], change: FileChange, function: Scope
) -> list[Note] | None:
    (old, new), name = texts_of(change), function.name
    start, end = map_range(line_edits(old, new), function.start, function.end)
    before, after = _text(old, function), b"".join(lines_of(new)[start:end])
    siblings = [(scope.name, _text(old, scope)) for scope in scopes_named(old, name, any_class=True)]
    candidates: list[tuple[str, File, Scope, bool]] = []
    exact: list[tuple[str, File, Scope, bool]] = []
    addresses = {_address(old, scope) for scope in scopes_named(old, name, any_class=True)}
    own = _address(old, function)
    for path in [own_path, *new_paths] if own_path else new_paths:
        if not (file := tree.get(path)):
            continue
        for scope in scopes_named(file.data, name, any_class=True):
            text = _text(file.data, scope)
            score = similarity(before, text)
            # An overload, or the same method of another class, that was there all along is not where ours went.
            taken = any(
                other != before and (other_name == scope.name != name or similarity(other, text) >= score)
                for other_name, other in siblings
            )
            address = _address(file.data, scope)
            same = path == own_path and address == own and len(addresses) == len(siblings)
            itself = same or (path == own_path and scope.name == name and len(siblings) == 1)
            if same:
                exact.append((path, file, scope, score >= ALIKE))
            if (score >= ALIKE or itself) and not taken and address not in addresses - {own}:
                candidates.append((path, file, scope, itself and score >= ALIKE))
    candidates = exact or candidates
    if len(candidates) != 1:
        return None

    [(path, file, scope, reordered)] = candidates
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
