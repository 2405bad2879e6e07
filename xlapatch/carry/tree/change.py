"""Merges one patch's change onto a tree, file by file: edits, new files, deletions, renames and modes.

Each file is first looked for where upstream has moved it. If its text then conflicts, or the file is gone, the
functions that the patch edits are looked for elsewhere before that counts as a conflict.
"""

from dataclasses import replace

from xlapatch.carry.text.merge import markers, merge, side_text
from xlapatch.carry.tree.relocate import relocate
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import Conflict, MergeResult, Method, Note
from xlapatch.system.trees import Change, File, FileChange, Overlay, change_between, obstacle


def carry_change(change: Change, target_tree: TargetTree) -> MergeResult:
    """Merge a change onto the target tree and return the result. The tree is not modified."""
    merger = _ChangeMerger(target_tree)
    for file in sorted(change, key=lambda file: file.new is not None):  # Deletions may make room.
        merger.carry(file)
    return merger.finish()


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
        present = self._tree.get(place.path)
        if not place.sure:
            self._note(Method.GUESSED_MOVE, place.path, f"its folder moved, so {file.new_path} goes too")
        if not present:
            self._tree.write({place.path: new})
        elif present.data == new.data:
            self._already_there(place.path)
            self._tree.write({place.path: new})
        else:
            self._conflict(place.path, "upstream has another file at this path", None, new, present)

    def _delete(self, file: FileChange, old: File) -> None:
        path, present = self._find(file)
        if not present:
            self._already_there(file.old_path)
            return
        if present.data != old.data:
            self._note(Method.EDITED_DELETION, path, "upstream edited this file, which the patch deletes")
        self._tree.write({path: None})

    def _edit(self, file: FileChange, old: File, new: File) -> None:
        path, present = self._find(file)
        renames = file.old_path != file.new_path
        if renames and not present and (present := self._tree.get(file.new_path)):
            path = file.new_path
        if not present:
            if renames or old.mode != new.mode or not self._relocate(file, None, old, new):
                self._conflict(file.new_path, "upstream deleted this file", old, new, None)
            return

        destination = file.new_path if renames else path
        if renames and path == destination:
            self._already_there(path)
        elif renames:
            if taken := self._tree.get(destination):
                self._conflict(destination, "upstream has another file at this path", old, new, taken)
                return
            if path != file.old_path:
                self._note(Method.GUESSED_MOVE, path, f"the patch renames it to {destination} instead")
            self._renames[destination] = path
            self._tree.write({path: None, destination: present})
        if old.mode != new.mode:
            if present.mode == new.mode:
                self._already_there(path)
            elif present.mode != old.mode:
                self._conflict(destination, "upstream changed this file's type", old, new, present)
                return
            self._tree.write({destination: replace(present, mode=new.mode)})
        if old.data != new.data:
            self._merge(file, destination, old, new, present)

    def _merge(self, file: FileChange, path: str, old: File, new: File, present: File) -> None:
        result = self._tree.get(path) or present
        if present.data == new.data:
            self._already_there(path)
        elif present.data == old.data and (present.mergeable or not old.mergeable):
            self._tree.write({path: replace(result, data=new.data)})
        elif not (old.mergeable and new.mergeable and present.mergeable):
            self._conflict(path, "upstream changed this binary file or link too", old, new, present)
        elif not (merged := merge(path, old.data, new.data, present.data)).conflicts:
            self._tree.write({path: replace(result, data=merged.data)})
            self._notes += merged.notes
        elif not self._relocate(file, path, old, new):
            self._conflicts += merged.conflicts
            self._marked[path] = replace(result, data=merged.data)

    def _relocate(self, file: FileChange, path: str | None, old: File, new: File) -> bool:
        if not (old.mergeable and new.mergeable):
            return False
        trial = Overlay(self._tree)
        notes = relocate(self._target_tree, trial, file, path)
        if notes is not None:
            self._tree.write(trial.writes)
            self._notes += notes
        return notes is not None

    def _find(self, file: FileChange) -> tuple[str, File | None]:
        if file.old_path in self._target_tree.tree.writes and self._tree.get(file.old_path) == file.old:
            return file.old_path, file.old  # An earlier patch left it just as this one expects.
        version = self._target_tree.find(file.old_path)
        present = self._tree.get(version.path) if version else None
        if not version or not present:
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
            base, ours, theirs = (side.data if side else b"" for side in sides)
            self._conflicts.append(Conflict(path, why, 0, "", *map(side_text, (base, ours, theirs))))
            self._marked[path] = replace(new, data=markers(base, ours, theirs))
        else:
            self._conflicts.append(Conflict(path, why))
            self._marked[path] = File(markers(b"", b"Replace this file with the one that should result.\n", b""))
