"""Merges one patch's change onto a tree, file by file: edits, new files, deletions, renames and modes.

Each file is first looked for where upstream has moved it. If its text then conflicts, or the file is gone, the
functions that the patch edits are looked for elsewhere before that counts as a conflict.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xlapatch.carry.history import ALIKE
from xlapatch.carry.merge import markers, merge, side_text
from xlapatch.carry.target import Function, TargetTree
from xlapatch.carry.verdicts import Conflict, MergeResult, Method, Note
from xlapatch.diffs.lines import Edit, edits_meeting, keep_edits, line_edits, map_range, splice, texts_of
from xlapatch.repo.objects import MissingObject
from xlapatch.source.outline import Address, Scope, address_of, head_at, scope_of, scopes_named, text_of
from xlapatch.source.tokens import similarity
from xlapatch.system.memo import remembered
from xlapatch.system.text import lines_of
from xlapatch.system.trees import Change, File, FileChange, Overlay, change_between, obstacle

_PATH_TAKEN = "upstream has another file at this path"


def carry_change(change: Change, target_tree: TargetTree) -> MergeResult:
    """Merge a change onto the target tree and return the result. The tree is not modified."""
    merger = _ChangeMerger(target_tree)
    for file in sorted(change, key=lambda file: file.new is not None):  # Deletions may make room.
        merger.carry(file)
    return merger.finish()


def stack(change: Change, target_tree: TargetTree) -> None:
    """Merge a change into the target tree itself, unless it conflicts."""
    result = carry_change(change, target_tree)
    if not result.conflicts:
        target_tree.accept(change, result.change)


class _ChangeMerger:
    def __init__(self, target_tree: TargetTree) -> None:
        self._target_tree = target_tree
        self._tree = Overlay(target_tree.tree)
        self._renames: dict[str, str] = {}
        self._notes: list[Note] = []
        self._conflicts: list[Conflict] = []
        self._marked: dict[str, File | None] = {}
        self._unmerged: set[str] = set()

    def carry(self, file: FileChange) -> None:
        conflicts = len(self._conflicts)
        if file.old and file.new:
            self._edit(file, file.old, file.new)
        elif file.new:
            self._create(file, file.new)
        elif file.old:
            self._delete(file, file.old)
        if len(self._conflicts) > conflicts:
            self._unmerged.add(file.old_path)

    def finish(self) -> MergeResult:
        change = change_between(self._target_tree.tree, self._tree.writes, self._renames)
        for file in change:
            if file.takes_new_path and (why := obstacle(self._tree, file.new_path)):
                self._conflicts.append(Conflict(file.new_path, why))
                self._unmerged.add(file.old_path)
        notes = tuple(dict.fromkeys(self._notes))
        return MergeResult(change, notes, tuple(self._conflicts), self._marked, frozenset(self._unmerged))

    def _create(self, file: FileChange, new: File) -> None:
        place = self._target_tree.place_new(file)
        if not place.sure:
            self._note(Method.GUESSED_MOVE, place.path, f"its folder moved, so {file.new_path} goes too")
        if present := self._tree.get(place.path):
            if present.data != new.data:
                self._conflict(place.path, _PATH_TAKEN, None, new, present)
                return
            self._already_there(place.path)
        self._tree.write({place.path: new})

    def _delete(self, file: FileChange, old: File) -> None:
        path, present = self._find(file)
        if not present:
            self._already_there(path)
            return
        if present.data != old.data:
            self._note(Method.EDITED_DELETION, path, "upstream edited this file, which the patch deletes")
        self._tree.write({path: None})

    def _edit(self, file: FileChange, old: File, new: File) -> None:
        path, present = self._find(file)
        renames = file.old_path != file.new_path
        if renames and not present:
            path, present = file.new_path, self._tree.get(file.new_path)
        if not present:
            only_edits_text = not renames and old.mode == new.mode and old.mergeable and new.mergeable
            if not (only_edits_text and self._relocate(file, None, line_edits(old.data, new.data))):
                self._conflict(file.new_path, "upstream deleted this file", old, new, None)
            return

        if renames:
            if path == file.new_path:
                self._already_there(path)
            elif taken := self._tree.get(file.new_path):
                self._conflict(file.new_path, _PATH_TAKEN, old, new, taken)
                return
            else:
                self._rename(file, path, present)
            path = file.new_path
        if old.mode != new.mode:
            if present.mode == new.mode:
                self._already_there(path)
            elif present.mode != old.mode:
                self._conflict(path, "upstream changed this file's type", old, new, present)
                return
            self._tree.write({path: replace(present, mode=new.mode)})
        if old.data != new.data:
            self._merge(file, path, old, new, present)

    def _rename(self, file: FileChange, path: str, present: File) -> None:
        if path != file.old_path:
            self._note(Method.GUESSED_MOVE, path, f"the patch renames it to {file.new_path} instead")
        self._renames[file.new_path] = path
        self._tree.write({path: None, file.new_path: present})

    def _merge(self, file: FileChange, path: str, old: File, new: File, present: File) -> None:
        """`present` is the target's file as it was before the patch changed its mode, which may make it a link."""
        mode = (self._tree.get(path) or present).mode
        if present.data == new.data:
            self._already_there(path)
        elif present.data == old.data and (present.mergeable or not old.mergeable):
            self._tree.write({path: File(new.data, mode)})
        elif not (old.mergeable and new.mergeable and present.mergeable):
            self._conflict(path, "upstream changed this binary file or link too", old, new, present)
        elif not (merged := merge(path, old.data, new.data, present.data)).conflicts:
            self._tree.write({path: File(merged.data, mode)})
            self._notes += merged.notes
        elif not self._relocate(file, path, merged.unmerged):
            self._conflicts += merged.conflicts
            self._marked[path] = File(merged.data, mode)

    def _relocate(self, file: FileChange, path: str | None, unmerged: Sequence[Edit]) -> bool:
        """Merge each function with an `unmerged` edit wherever it now is. Change nothing unless all find their place.

        `path` is where the file is in the target, if anywhere.
        """
        old, new = texts_of(file)
        functions = _functions_of(old, new, tuple(unmerged))
        if functions is None:
            return False

        trial, notes, edits = Overlay(self._tree), list[Note](), line_edits(old, new)
        others = sorted(set(edits).difference(*(_edits_inside(edits, function) for function in functions)))
        if path and others and (present := trial.get(path)):
            merged = merge(path, old, keep_edits(old, new, others), present.data)
            if merged.conflicts:
                return False
            trial.write({path: replace(present, data=merged.data)})
            notes += merged.notes
        for function in functions:
            try:
                new_paths = list(self._target_tree.files_that_have(Function(function.name), file.old_path))
            except MissingObject:
                return False
            if not (found := _merge_function(trial, path, new_paths, file, function)):
                return False
            notes += found
        self._tree.write(trial.writes)
        self._notes += notes
        return True

    def _find(self, file: FileChange) -> tuple[str, File | None]:
        if file.old_path in self._target_tree.tree.writes and self._tree.get(file.old_path) == file.old:
            return file.old_path, file.old  # An earlier patch left it just as this one expects.
        version = self._target_tree.find(file.old_path)
        if not version or not (present := self._tree.get(version.path)):
            return file.old_path, None
        if not version.sure:
            self._note(Method.GUESSED_MOVE, version.path, f"{file.old_path} probably moved to {version.path}")
        elif version.path != file.old_path:
            self._note(Method.MOVED_FILE, version.path, f"{file.old_path} moved to {version.path}")
        return version.path, present

    def _note(self, method: Method, path: str, text: str) -> None:
        self._notes.append(Note(method, path, text))

    def _already_there(self, path: str) -> None:
        self._note(Method.ALREADY_THERE, path, "upstream already has this file's change")

    def _conflict(self, path: str, why: str, old: File | None, new: File, present: File | None) -> None:
        """Record a conflict over a whole file."""
        sides = (old, new, present)
        if all(side.mergeable for side in sides if side):
            texts = [side.data if side else b"" for side in sides]
            self._conflicts.append(Conflict(path, why, 0, "", *map(side_text, texts)))
            self._marked[path] = replace(new, data=markers(*texts))
        else:
            self._conflicts.append(Conflict(path, why))
            self._marked[path] = File(markers(b"", b"Replace this file with the one that should result.\n", b""))


def _edits_inside(edits: Sequence[Edit], function: Scope) -> list[Edit]:
    """Pick the edits that start in a function. One that inserts just above it does not."""
    nearby = edits_meeting(edits, function.start + 1, function.end - 1)
    return [edit for edit in nearby if edit.start >= function.start]


@remembered
def _functions_of(old: bytes, new: bytes, unmerged: tuple[Edit, ...]) -> list[Scope] | None:
    """List the functions that `unmerged` are in. Return None if one is in none, or an edit runs out of its function."""
    functions = set()
    for edit in unmerged:
        if not (scope := scope_of(old, edit)):
            return None
        functions.add(scope)
    for scope in functions:
        if any(edit.end > scope.end for edit in _edits_inside(line_edits(old, new), scope)):
            return None
    return sorted(functions, key=lambda scope: scope.start)


def _merge_function(
    tree: Overlay, own_path: str | None, new_paths: Sequence[str], change: FileChange, function: Scope
) -> list[Note]:
    """Merge the edits to one function into `tree`, and return the notes on that. Return none if it cannot be done.

    Exactly one definition must be able to be the function, since a wrong guess would patch other code.
    """
    old, new = texts_of(change)
    found = []
    for path in filter(None, dict.fromkeys((own_path, *new_paths))):
        if file := tree.get(path):
            found += [(match, path, file) for match in _definitions(old, function, file.data, path == own_path)]
    candidates = [candidate for candidate in found if candidate[0].same_address] or found
    if len(candidates) != 1:
        return []

    [((scope, _, method), path, file)] = candidates
    start, end = map_range(line_edits(old, new), function.start, function.end)
    merged = merge(path, text_of(old, function), b"".join(lines_of(new)[start:end]), text_of(file.data, scope))
    if merged.conflicts:
        return []
    lines = splice(lines_of(file.data), [(scope.start, scope.end, [merged.data])])
    tree.write({path: replace(file, data=b"".join(lines))})
    return [Note(method, path, f"{function.name} moved to {path}:{scope.start + 1}"), *merged.notes]


class _Definition(NamedTuple):
    """A definition that may be the patch's function."""

    scope: Scope
    same_address: bool
    method: Method
    """`THREE_WAY` if it is surely the same function, and only has another place in its file."""


@remembered
def _definitions(old: bytes, function: Scope, data: bytes, in_own_file: bool) -> list[_Definition]:
    """Find what `function` of the text `old` may have become in `data`."""
    name, before, own_address = function.name, text_of(old, function), _address(old, function)
    siblings = [scope for scope in scopes_named(old, name, any_class=True) if scope != function]
    sibling_addresses = [_address(old, scope) for scope in siblings]
    found = []
    for scope in scopes_named(data, name, any_class=True):
        text, address = text_of(data, scope), _address(data, scope)
        score = similarity(before, text)
        same_address = in_own_file and address == own_address and address not in sibling_addresses
        # An overload, or the same method of another class, that was there all along is not where ours went.
        is_sibling = address != own_address and address in sibling_addresses
        for sibling in siblings:
            if text_of(old, sibling) != before:
                is_sibling |= sibling.name == scope.name != name or similarity(text_of(old, sibling), text) >= score
        is_itself = same_address or (in_own_file and scope.name == name and not siblings)
        if same_address or ((score >= ALIKE or is_itself) and not is_sibling):
            method = Method.THREE_WAY if is_itself and score >= ALIKE else Method.MOVED_FUNCTION
            found.append(_Definition(scope, same_address, method))
    return found


def _address(data: bytes, scope: Scope) -> Address:
    return *address_of(data, scope.start), head_at(data, scope.start)
