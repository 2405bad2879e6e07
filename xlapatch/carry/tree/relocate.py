"""Carries the edits to a function that upstream moved, within its file or to another."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xlapatch.carry.history.files import ALIKE
from xlapatch.carry.text.merge import merge
from xlapatch.carry.text.tokens import similarity
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import Method, Note
from xlapatch.diffs.lines import Edit, keep_edits, line_edits, lines_of, map_range
from xlapatch.diffs.scopes import Scope, scope_of, scopes_named
from xlapatch.repo.objects import MissingObject
from xlapatch.system.trees import File, Overlay


def relocate(
    target_tree: TargetTree, tree: Overlay, source: str, path: str | None, old: bytes, new: bytes, stuck: Iterable[Edit]
) -> list[Note] | None:
    """Write the edits from `old` to `new` into `tree`, each function with a `stuck` edit wherever it now is.

    `source` is the file's path in the series, and `path` is where it is in `tree`, if anywhere. Gives None, and may
    leave `tree` half written, unless every edit finds its place.
    """
    lines, edits = lines_of(old), line_edits(old, new)
    scopes = {scope_of(old, edit) for edit in stuck}
    functions = sorted((scope for scope in scopes if scope), key=lambda scope: scope.start)
    if None in scopes or any(edit.end > scope.end for scope in functions for edit in edits if _inside(edit, scope)):
        return None

    notes: list[Note] = []
    others = [edit for edit in edits if not any(_inside(edit, scope) for scope in functions)]
    if others:
        file = tree.get(path) if path else None
        if not path or not file:
            return None
        merged = merge(path, old, keep_edits(old, new, others), file.data)
        if merged.conflicts:
            return None
        tree.write({path: replace(file, data=merged.data)})
        notes += merged.notes
    for scope in functions:
        start, end = map_range(edits, scope.start, scope.end)
        before, after = b"".join(lines[scope.start : scope.end]), b"".join(lines_of(new)[start:end])
        try:
            homes = target_tree.homes_of(source, scope.name)
        except MissingObject:
            return None
        found = _merge_function(tree, path, homes, scope.name, before, after, old)
        if found is None:
            return None
        notes += found
    return notes


def _inside(edit: Edit, scope: Scope) -> bool:
    return scope.start + (edit.start == edit.end) <= edit.start < scope.end


def _merge_function(
    tree: Overlay, own_path: str | None, homes: Sequence[str], name: str, before: bytes, after: bytes, old_file: bytes
) -> list[Note] | None:
    old_lines = lines_of(old_file)
    siblings = [(scope.name, _text(old_lines, scope)) for scope in scopes_named(old_file, name, any_class=True)]
    candidates: list[tuple[str, File, Scope, bool]] = []
    for path in [own_path, *homes] if own_path else homes:
        file = tree.get(path)
        for scope in scopes_named(file.data, name, any_class=True) if file else ():
            text = _text(lines_of(file.data), scope) if file else b""
            score = similarity(before, text)
            # An overload, or the same method of another class, that was there all along is not where ours went.
            taken = any(
                other != before and (other_name == scope.name != name or similarity(other, text) >= score)
                for other_name, other in siblings
            )
            itself = path == own_path and scope.name == name and len(siblings) == 1
            if file and (score >= ALIKE or itself) and not taken:
                candidates.append((path, file, scope, itself and score >= ALIKE))
    if len(candidates) != 1:
        return None

    [(path, file, scope, reordered)] = candidates
    lines = lines_of(file.data)
    merged = merge(path, before, after, _text(lines, scope))
    if merged.conflicts:
        return None
    data = b"".join((*lines[: scope.start], merged.data, *lines[scope.end :]))
    tree.write({path: replace(file, data=data)})
    method = Method.THREE_WAY if reordered else Method.MOVED_FUNCTION
    return [Note(method, path, f"{name} moved to {path}:{scope.start + 1}"), *merged.notes]


def _text(lines: Sequence[bytes], scope: Scope) -> bytes:
    return b"".join(lines[scope.start : scope.end])
