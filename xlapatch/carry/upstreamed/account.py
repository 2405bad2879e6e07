"""Accounts for each edit of a patch in the target: it is proven to be there, or it is still to be carried."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice

from xlapatch.carry.text.proof import Proof, Standing, standings
from xlapatch.carry.text.statements import Syntax
from xlapatch.carry.text.tokens import is_statement
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import Conflict, MergeResult, Method, Note
from xlapatch.diffs.lines import Edit, edits_meeting, keep_edits, line_edits, lines_of, texts_of
from xlapatch.diffs.scopes import scope_at
from xlapatch.repo.objects import MissingObject
from xlapatch.system.memo import remembered
from xlapatch.system.text import spelt_out
from xlapatch.system.trees import Change, FileChange

_MOST_DIFFERENCE_LINES = 24


class FileAccount:
    def __init__(self, file: FileChange, target_tree: TargetTree, syntax: Syntax) -> None:
        self.file = file
        self._target_tree = target_tree
        self._syntax = syntax
        version = target_tree.find(file.old_path) if file.old else target_tree.place_new(file)
        self.path = version.path if version and target_tree.tree.get(version.path) else file.new_path
        """Where the file is in the target."""
        self._is_text = bool(file.new) and all(side.mergeable for side in (file.old, file.new) if side)
        present = target_tree.tree.get(self.path)
        is_like = present and file.new and present.mergeable and (file.old or present.mode == file.new.mode)
        self.text = present.data if present and is_like and self._is_text else None
        """What the target has there, unless that is nothing, or no file of the same kind."""

    @cached_property
    def standings(self) -> dict[Edit, Standing]:
        """The standing of each edit. A file that is deleted or is no text has none, and the merge compares it whole."""
        old, new = texts_of(self.file)
        if self.text is None:
            return dict.fromkeys(line_edits(old, new) if self._is_text else (), Standing.MISSING)
        found = standings(self._syntax, old, new, self.text)
        moved = [edit for edit, standing in found.items() if standing is Standing.THERE and self._only_moved(edit)]
        return found | dict.fromkeys(moved, Standing.MISSING)

    def _only_moved(self, edit: Edit) -> bool:
        """Tell whether `edit` deletes a function which upstream has only moved to another file."""
        deleted = () if edit.added else _functions_within(texts_of(self.file)[0], edit.start, edit.end)
        with contextlib.suppress(MissingObject):
            return any(self._target_tree.files_that_gained(self.file.old_path, name) for name in deleted)
        return True

    def edits(self, *wanted: Standing) -> list[Edit]:
        return [edit for edit, standing in self.standings.items() if standing in wanted]

    def lines(self, edit: Edit) -> list[bytes]:
        """The lines that `edit` removes and adds."""
        old, new = map(lines_of, texts_of(self.file))
        return [*old[edit.start : edit.end], *new[edit.new_start : edit.new_end]]

    def with_only(self, *wanted: Standing) -> FileChange | None:
        """Return the file's change with just those edits, or None if nothing is left of it."""
        file, edits = self.file, self.edits(*wanted)
        if not file.new or len(edits) == len(self.standings):
            return file
        if not file.old:
            return None
        rest = replace(file, new=replace(file.new, data=keep_edits(*texts_of(file), edits)))
        return rest if rest.old != rest.new or rest.old_path != rest.new_path else None


class Account:
    def __init__(self, change: Change, target_tree: TargetTree) -> None:
        self._target_tree = target_tree
        self._change = change

    @cached_property
    def files(self) -> list[FileAccount]:
        """Read the files as code. If the patch changes none, its comments are the point, or else its layout."""
        for syntax in (None, Syntax.COMMENTS, Syntax.TEXT):
            files = [FileAccount(it, self._target_tree, syntax or Syntax.of(it.new_path)) for it in self._change]
            if any(it.edits(Standing.THERE, Standing.MISSING) for it in files):
                break
        return files

    def count(self, *wanted: Standing) -> int:
        return sum(len(it.edits(*wanted)) for it in self.files)

    @property
    def whole(self) -> bool:
        """Whether the target has every edit, and every deletion, rename and change of mode as well."""
        if self.count(Standing.MISSING):
            return False
        rest = self._merge(Standing.MISSING)
        return not rest.change and not rest.conflicts

    @property
    def has_a_part(self) -> bool:
        """Whether the target has more of the patch than an include or a dep, which anyone might have added."""
        return any(any(map(is_statement, it.lines(edit))) for it in self.files for edit in it.edits(Standing.THERE))

    @cached_property
    def contradicted(self) -> frozenset[tuple[str, Edit]]:
        """The edits whose old statements the target has, in the place where the new ones should be."""
        files = (FileAccount(file, self._target_tree, Syntax.TEXT) for file in self._change)
        return frozenset(
            (it.file.old_path, edit)
            for it in files
            if it.text
            for edit in _contradicted(Syntax.of(it.path), *texts_of(it.file), it.text)
        )

    def rest(self) -> MergeResult:
        """Merge every edit that the target is not proven to have."""
        result = self._merge(Standing.MISSING, Standing.IDLE)
        there, edits = self.count(Standing.THERE), self.count(Standing.THERE, Standing.MISSING)
        notes = [
            Note(Method.ALREADY_THERE, it.path, f"upstream already has {len(found)} of the edits to this file")
            for it in self.files
            if (found := it.edits(Standing.THERE))
        ]
        result = replace(result, notes=(*result.notes, *notes))
        return result.noting(Method.ALREADY_THERE, f"upstream has {there} of its {edits} edits")

    def unproven(self) -> MergeResult:
        """Make a conflict of each edit that is not proven. This is for when a merge finds nothing left to do."""
        why = "upstream has these lines, but the code around them differs"
        doubtful = [it for it in self.files if it.edits(Standing.MISSING)]
        conflicts = tuple(Conflict(it.path, why) for it in doubtful)
        files = {it.path: self._target_tree.tree.get(it.path) for it in doubtful}
        return MergeResult((), (), conflicts, files, frozenset(it.file.old_path for it in doubtful))

    def difference(self) -> str:
        """Write a short diff from the patch's lines to the target's, for the edits that are not proven."""
        lines = list(islice(chain.from_iterable(map(_difference, self.files)), _MOST_DIFFERENCE_LINES + 1))
        if len(lines) > _MOST_DIFFERENCE_LINES:
            lines[-1] = b"..."
        return spelt_out(b"".join(line.rstrip(b"\r\n") + b"\n" for line in lines))

    def _merge(self, *wanted: Standing) -> MergeResult:
        return carry_change(tuple(filter(None, (it.with_only(*wanted) for it in self.files))), self._target_tree)


@remembered
def _functions_within(text: bytes, start: int, end: int) -> list[str]:
    scopes = {scope_at(text, index) for index in range(start, end)}
    return sorted(scope.name for scope in scopes if scope and start <= scope.start and scope.end <= end)


@remembered
def _contradicted(syntax: Syntax, old: bytes, new: bytes, version: bytes) -> list[Edit]:
    theirs, undoing = line_edits(old, version), Proof(syntax, new, old, version)
    removals = (it for it in line_edits(old, new) if any(map(is_statement, lines_of(old)[it.start : it.end])))
    intact = (edit for edit in removals if not edits_meeting(theirs, edit.start + 1, edit.end - 1))
    return [it for it in intact if undoing.standing(Edit(it.new_start, it.new_end, it.start, it.end)) is Standing.THERE]


def _difference(account: FileAccount) -> Iterator[bytes]:
    missing, path = account.edits(Standing.MISSING), account.path.encode(errors="surrogateescape")
    if not missing:
        return
    if account.text is None:
        yield b"upstream has no such file: " + path
        return
    new = texts_of(account.file)[1]
    ours, theirs = lines_of(new), lines_of(account.text)
    added = {text for edit in missing for line in ours[edit.new_start : edit.new_end] if len(text := line.strip()) > 12}
    since = line_edits(new, account.text)
    here = {edit: None for own in missing for edit in edits_meeting(since, own.new_start, own.new_end)}
    elsewhere = (it for it in since if not added.isdisjoint(map(bytes.strip, theirs[it.new_start : it.new_end])))
    for edit in chain(here, (edit for edit in elsewhere if edit not in here)):
        yield b"@@ %s:%d" % (path, edit.new_start + 1)
        yield from (b"-" + line for line in ours[edit.start : edit.end])
        yield from (b"+" + line for line in theirs[edit.new_start : edit.new_end])
