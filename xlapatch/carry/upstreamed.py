"""Goes through a patch edit by edit: each is proven to be in the target, or is still to be carried.

Nothing else can make a patch `upstreamed`, or leave one of its edits out.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

from xlapatch.carry.change import carry_change
from xlapatch.carry.proof import EditProof, State, states_of
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import Conflict, MergeResult, Method
from xlapatch.diffs.lines import Edit, edits_meeting, keep_edits, line_edits, lines_of, texts_of
from xlapatch.repo.objects import MissingObject
from xlapatch.source.languages import Language
from xlapatch.source.outline import scope_at
from xlapatch.source.tokens import is_statement
from xlapatch.system.memo import remembered
from xlapatch.system.text import spelt_out
from xlapatch.system.trees import Change, FileChange

_MOST_DIFFERENCE_LINES = 24
_SHORTEST_TELLING_LINE = 13


class _FileProof:
    """The state of each edit to one file. One that is deleted or is no text has none; the merge compares it whole."""

    def __init__(self, file: FileChange, target_tree: TargetTree, language: Language) -> None:
        self.file = file
        self.old, self.new = texts_of(file)
        self._target_tree = target_tree
        self._language = language
        self._is_text = bool(file.new) and all(side.mergeable for side in (file.old, file.new) if side)

        self.path = file.new_path
        """Where the file is in the target."""
        version = target_tree.find(file.old_path) if file.old else target_tree.place_new(file)
        if version and target_tree.tree.get(version.path):
            self.path = version.path
        self.text: bytes | None = None
        """What the target has there, unless that is nothing, or no file of the same kind."""
        present = target_tree.tree.get(self.path)
        if self._is_text and present and present.mergeable and file.new and (file.old or present.mode == file.new.mode):
            self.text = present.data

    @cached_property
    def states(self) -> dict[Edit, State]:
        if not self._is_text:
            return {}
        if self.text is None:
            return dict.fromkeys(line_edits(self.old, self.new), State.MISSING)
        states = states_of(self._language, self.old, self.new, self.text)
        moved = [edit for edit, state in states.items() if state is State.PROVEN and self._only_moved(edit)]
        return states | dict.fromkeys(moved, State.MISSING)

    def _only_moved(self, edit: Edit) -> bool:
        """Return True if `edit` deletes a function which upstream has only moved to another file."""
        if edit.added:
            return False
        deleted = _functions_within(self.old, edit.start, edit.end)
        try:
            return any(any(self._target_tree.files_that_gained(self.file.old_path, name)) for name in deleted)
        except MissingObject:
            return True

    def edits(self, *wanted: State) -> list[Edit]:
        return [edit for edit, state in self.states.items() if state in wanted]

    def changes_a_statement(self, edit: Edit) -> bool:
        lines = *lines_of(self.old)[edit.start : edit.end], *lines_of(self.new)[edit.new_start : edit.new_end]
        return any(map(is_statement, lines))

    def with_only(self, *wanted: State) -> FileChange | None:
        """Return the file's change with just those edits, or None if nothing is left of it."""
        file, edits = self.file, self.edits(*wanted)
        if not file.new or len(edits) == len(self.states):
            return file
        rest = replace(file, new=replace(file.new, data=keep_edits(self.old, self.new, edits)))
        if file.old and (rest.old != rest.new or rest.takes_new_path):
            return rest
        return None

    def difference(self) -> Iterator[bytes]:
        """Write a diff from the patch's lines to the target's, for the edits that are not proven."""
        missing, path = self.edits(State.MISSING), self.path.encode(errors="surrogateescape")
        if not missing:
            return
        if self.text is None:
            yield b"upstream has no such file: " + path
            return
        ours, theirs, since = lines_of(self.new), lines_of(self.text), line_edits(self.new, self.text)
        added = {line.strip() for edit in missing for line in ours[edit.new_start : edit.new_end]}
        telling = {line for line in added if len(line) >= _SHORTEST_TELLING_LINE}
        shown = [edit for own in missing for edit in edits_meeting(since, own.new_start, own.new_end)]
        shown += [
            edit for edit in since if telling.intersection(map(bytes.strip, theirs[edit.new_start : edit.new_end]))
        ]
        for edit in dict.fromkeys(shown):
            yield b"@@ %s:%d" % (path, edit.new_start + 1)
            yield from (b"-" + line for line in ours[edit.start : edit.end])
            yield from (b"+" + line for line in theirs[edit.new_start : edit.new_end])


class PatchProof:
    """What a tree is proven to have of a patch's change."""

    def __init__(self, change: Change, target_tree: TargetTree) -> None:
        self._change = change
        self._target_tree = target_tree

    @cached_property
    def _files(self) -> list[_FileProof]:
        """Read the files as code. If the patch changes none, its comments are the point, or else its layout."""
        for language in (None, Language.COMMENTS, Language.TEXT):
            files = self._read_as(language)
            if any(file.edits(State.PROVEN, State.MISSING) for file in files):
                break
        return files

    def _read_as(self, language: Language | None) -> list[_FileProof]:
        return [_FileProof(file, self._target_tree, language or Language.of(file.new_path)) for file in self._change]

    def _count(self, *wanted: State) -> int:
        return sum(len(file.edits(*wanted)) for file in self._files)

    def _merge(self, *wanted: State) -> MergeResult:
        return carry_change(tuple(filter(None, (file.with_only(*wanted) for file in self._files))), self._target_tree)

    @property
    def is_whole(self) -> bool:
        """Whether the target has every edit, and every deletion, rename and change of mode as well."""
        if self._count(State.MISSING):
            return False
        rest = self._merge(State.MISSING)
        return not rest.change and not rest.conflicts

    @property
    def has_a_part(self) -> bool:
        """Whether the target has more of the patch than an include or a dep, which anyone might have added."""
        return any(file.changes_a_statement(edit) for file in self._files for edit in file.edits(State.PROVEN))

    @cached_property
    def contradicted(self) -> set[tuple[str, Edit]]:
        """The edits whose old statements the target has, in the place where the new ones should be."""
        found = set()
        for file in self._read_as(None):
            if file.text:
                edits = _contradicted(Language.of(file.path), file.old, file.new, file.text)
                found |= {(file.file.old_path, edit) for edit in edits}
        return found

    def rest(self) -> MergeResult:
        """Merge every edit that the target is not proven to have."""
        result = self._merge(State.MISSING, State.COSMETIC)
        for file in self._files:
            if proven := file.edits(State.PROVEN):
                text = f"upstream already has {len(proven)} of the edits to this file"
                result = result.noting(Method.ALREADY_THERE, text, file.path)
        text = f"upstream has {self._count(State.PROVEN)} of its {self._count(State.PROVEN, State.MISSING)} edits"
        return result.noting(Method.ALREADY_THERE, text)

    def unproven(self) -> MergeResult:
        """Make a conflict of each edit that is not proven. This is for when a merge finds nothing left to do."""
        why = "upstream has these lines, but the code around them differs"
        doubtful = [file for file in self._files if file.edits(State.MISSING)]
        return MergeResult(
            conflicts=tuple(Conflict(file.path, why) for file in doubtful),
            marked={file.path: self._target_tree.tree.get(file.path) for file in doubtful},
            unmerged=frozenset(file.file.old_path for file in doubtful),
        )

    def difference(self) -> str:
        """Write a short diff from the patch's lines to the target's, for the edits that are not proven."""
        lines = list(islice((line for file in self._files for line in file.difference()), _MOST_DIFFERENCE_LINES + 1))
        if len(lines) > _MOST_DIFFERENCE_LINES:
            lines[-1] = b"..."
        return spelt_out(b"".join(line.rstrip(b"\r\n") + b"\n" for line in lines))


@remembered
def _functions_within(text: bytes, start: int, end: int) -> list[str]:
    scopes = {scope_at(text, index) for index in range(start, end)}
    return sorted(scope.name for scope in scopes if scope and start <= scope.start and scope.end <= end)


@remembered
def _contradicted(language: Language, old: bytes, new: bytes, version: bytes) -> list[Edit]:
    """List the edits that remove a statement, and whose undoing `version` is proven to have."""
    theirs, undoing = line_edits(old, version), EditProof(language, new, old, version)
    found = []
    for edit in line_edits(old, new):
        start, end, new_start, new_end = edit
        is_intact = any(map(is_statement, lines_of(old)[start:end])) and not edits_meeting(theirs, start + 1, end - 1)
        if is_intact and undoing.state(Edit(new_start, new_end, start, end)) is State.PROVEN:
            found.append(edit)
    return found
