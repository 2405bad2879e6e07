"""Goes through a patch edit by edit: each is proven to be in the target, or is still to be carried.

Nothing else can make a patch `upstreamed`, or leave one of its edits out.
"""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain, islice

from xlapatch.carry.change import carry_change
from xlapatch.carry.merge import merge
from xlapatch.carry.proof import EditProof, State, states_of
from xlapatch.carry.target import Line, TargetTree
from xlapatch.carry.verdicts import Conflict, MergeResult, Method, RebuiltPatch
from xlapatch.diffs.lines import Edit, edits_meeting, keep_edits, line_edits, texts_of
from xlapatch.repo.objects import MissingObject
from xlapatch.source.languages import Language
from xlapatch.source.statements import statements
from xlapatch.source.tokens import WORD, is_statement, substance, words_of
from xlapatch.system.memo import remembered
from xlapatch.system.text import lines_of, spelt_out
from xlapatch.system.trees import Change, FileChange, writes_of

_MOST_DIFFERENCE_LINES = 24
_SHORTEST_TELLING_LINE = 13
_MOST_LINES_FOLLOWED = 4
Amendments = Mapping[str, Sequence[bytes]]
"""For some files of a patch, the text after each later patch that edits at the same lines."""


def amendments_of(change: Change, later: Sequence[RebuiltPatch]) -> Amendments:
    own = {file.new_path: file for file in change}
    amendments: dict[str, list[bytes]] = {}
    for file in (file for patch in later for file in patch.rebuilt.change if file.old_path in own):
        _, made = _lines_at_edits(*texts_of(own[file.old_path]))
        edited, _ = _lines_at_edits(*texts_of(file))
        if made & edited:
            amendments.setdefault(file.old_path, []).append(texts_of(file)[1])
    return amendments


@lru_cache(maxsize=512)
@remembered
def _lines_at_edits(old: bytes, new: bytes) -> tuple[frozenset[bytes], frozenset[bytes]]:
    """List the telling lines that are edited or lie next to an edit, before the change and after it."""
    before, after = list[bytes](), list[bytes]()
    for start, end, new_start, new_end in line_edits(old, new):
        before += lines_of(old)[max(start - 1, 0) : end + 1]
        after += lines_of(new)[max(new_start - 1, 0) : new_end + 1]
    return substance(b"".join(before)), substance(b"".join(after))


class FileProof:
    """The state of each edit to one file. One that is deleted or is no text has none; the merge compares it whole."""

    def __init__(self, file: FileChange, patch: "PatchProof", language: Language) -> None:
        self.file = file
        self.old, self.new = texts_of(file)
        self._patch = patch
        self._language = language
        self._is_text = bool(file.new) and all(side.mergeable for side in (file.old, file.new) if side)

        self.path = file.new_path
        """Where the file is in the target."""
        target_tree = patch.target_tree
        version = target_tree.find(file.old_path) if file.old else target_tree.place_new(file)
        if version and target_tree.tree.get(version.path):
            self.path = version.path
        self.text: bytes | None = None
        """What the target has there, unless that is nothing, or no file of the same kind."""
        present = target_tree.tree.get(self.path)
        if self._is_text and present and present.mergeable and file.new and (file.old or present.mode == file.new.mode):
            self.text = present.data

    @cached_property
    def _as_it_looks(self) -> dict[Edit, State]:
        """The state of each edit, going by this one file and this one patch."""
        if not self._is_text:
            return {}
        if self.text is None:
            return dict.fromkeys(line_edits(self.old, self.new), State.MISSING)
        return states_of(self._language, self.old, self.new, self.text)

    @cached_property
    def moved(self) -> dict[Edit, str]:
        """The deletions that look done, but whose lines upstream has only moved, each with the file that has them."""
        done = (edit for edit, state in self._as_it_looks.items() if state is State.PROVEN)
        return {edit: path for edit in done if self._only_deletes(edit) and (path := self.moved_to(edit))}

    @cached_property
    def states(self) -> dict[Edit, State]:
        states = self._as_it_looks | dict.fromkeys(self.moved, State.MISSING)
        for amended in self._patch.amendments.get(self.file.new_path, ()):
            missing = tuple(edit for edit, state in states.items() if state is State.MISSING and edit not in self.moved)
            if missing and self.text:
                texts = self.old, self.new, amended, self.text
                found = _there_as_amended(self._language, *texts, missing, self._patch.was_taken)
                states |= dict.fromkeys(found, State.PROVEN)
        return states

    def _only_deletes(self, edit: Edit) -> bool:
        return edit.start < edit.end and not statements(self._language, b"".join(edit.added_in(self.new)))

    def moved_to(self, edit: Edit) -> str | None:
        """Name a file in which upstream still has one of the more telling lines that `edit` removes."""
        for sought in _telling_lines(self.old, b"".join(edit.removed_from(self.old))):
            if sought.copies_in(self._patch.added_text):
                continue  # The patch itself moves it.
            others = sought.copies_in(self.new)
            try:
                for path in self._patch.target_tree.files_that_have(sought, self.file.old_path, others):
                    if path != self.path or self._only_deletes(edit):  # Otherwise it may be upstream's replacement.
                        return path
            except MissingObject:
                return self.path
        return None

    def edits(self, *wanted: State) -> list[Edit]:
        return [edit for edit, state in self.states.items() if state in wanted]

    @cached_property
    def contradicted(self) -> list[Edit]:
        """The edits whose old statements the target has, in the place where the new ones should be."""
        return contradicted(Language.of(self.path), self.old, self.new, self.text) if self.text else []

    def with_only(self, edits: Sequence[Edit]) -> FileChange | None:
        """Return the file's change with just those edits, or None if nothing is left of it."""
        file = self.file
        if not file.new or len(edits) == len(self.states):
            return file
        rest = replace(file, new=replace(file.new, data=keep_edits(self.old, self.new, edits)))
        if file.old and (rest.old != rest.new or rest.takes_new_path):
            return rest
        return None

    def difference(self) -> Iterator[bytes]:
        """Write a diff from the patch's lines to the target's, for the edits that are not proven."""
        missing, path = self.edits(State.MISSING), os.fsencode(self.path)
        if not missing:
            return
        if self.text is None:
            yield b"upstream has no such file: " + path
            return
        since = line_edits(self.new, self.text)
        added = {line.strip() for edit in missing for line in edit.added_in(self.new)}
        telling = {line for line in added if len(line) >= _SHORTEST_TELLING_LINE}
        shown = [edit for own in missing for edit in edits_meeting(since, own.new_start, own.new_end)]
        shown += [edit for edit in since if telling.intersection(map(bytes.strip, edit.added_in(self.text)))]
        for edit in dict.fromkeys(shown):
            yield b"@@ %s:%d" % (path, edit.new_start + 1)
            yield from (b"-" + line for line in edit.removed_from(self.new))
            yield from (b"+" + line for line in edit.added_in(self.text))


FileEdit = tuple[FileProof, Edit]


@dataclass
class PatchProof:
    """What a tree is proven to have of a patch's change.

    With `was_taken`, an edit that a later patch takes out again is not missed either.
    """

    change: Change
    target_tree: TargetTree
    amendments: Amendments = field(default_factory=dict)
    was_taken: bool = False

    @cached_property
    def files(self) -> list[FileProof]:
        """Read the files as code. If the patch changes none, its comments are the point, or else its layout."""
        for language in (None, Language.COMMENTS, Language.TEXT):
            files = [FileProof(file, self, language or Language.of(file.new_path)) for file in self.change]
            if any(file.edits(State.PROVEN, State.MISSING) for file in files):
                break
        return files

    @cached_property
    def added_text(self) -> bytes:
        lines = (edit.added_in(new) for old, new in map(texts_of, self.change) for edit in line_edits(old, new))
        return b"".join(chain.from_iterable(lines))

    def edits(self, *wanted: State) -> set[FileEdit]:
        return {(file, edit) for file in self.files for edit in file.edits(*wanted)}

    def merge(self, edits: Collection[FileEdit]) -> MergeResult:
        """Merge just these edits, with the patch's deletions, renames and changes of mode."""
        change = (file.with_only([edit for edit in file.states if (file, edit) in edits]) for file in self.files)
        result = carry_change(tuple(filter(None, change)), self.target_tree)
        for file in self.files:
            for edit, path in file.moved.items():
                if (file, edit) not in edits:
                    continue
                alone = merge(file.path, file.old, keep_edits(file.old, file.new, [edit]), file.text or b"")
                if not alone.conflicts:  # The merge takes the deletion for done.
                    why = f"upstream moved the lines that the patch deletes, and has them in {path}"
                    result = self._with_conflict(result, file, path, why)
        return result

    def _with_conflict(self, result: MergeResult, file: FileProof, path: str, why: str) -> MergeResult:
        """Add a conflict that no marker can show. The user is given the file at `path` to look at."""
        merged = writes_of(result.change).get(path) or self.target_tree.tree.get(path)
        return replace(
            result,
            conflicts=tuple(dict.fromkeys((*result.conflicts, Conflict(path, why)))),
            marked={path: merged, **result.marked},
            unmerged=result.unmerged | {file.file.old_path},
        )

    @property
    def is_whole(self) -> bool:
        """Whether the target has every edit, and every deletion, rename and change of mode as well."""
        return not any(file.edits(State.MISSING) for file in self.files) and not self.merge(()).paths

    @property
    def has_a_part(self) -> bool:
        """Whether the target has more of the patch than an include or a dep, which anyone might have added."""
        proven = self.edits(State.PROVEN)
        return any(
            is_statement(line)
            for file, edit in proven
            for line in (*edit.removed_from(file.old), *edit.added_in(file.new))
        )

    @property
    def is_contradicted(self) -> bool:
        return any(file.contradicted for file in self.files)

    def rest(self) -> MergeResult:
        """Merge every edit that the target is not proven to have. If that changes nothing, each is a conflict."""
        if not self.has_a_part:
            result = self.merge(self.edits(*State))
        else:
            result = self.merge(self.edits(State.MISSING, State.COSMETIC))
            for file in self.files:
                if proven := file.edits(State.PROVEN):
                    text = f"upstream already has {len(proven)} of the edits to this file"
                    result = result.noting(Method.ALREADY_THERE, text, file.path)
            proven_count, count = len(self.edits(State.PROVEN)), len(self.edits(State.PROVEN, State.MISSING))
            result = result.noting(Method.ALREADY_THERE, f"upstream has {proven_count} of its {count} edits")
        if not result.paths:
            result = MergeResult()
            for file in self.files:
                if file.edits(State.MISSING):
                    why = "upstream has these lines, but the code around them differs"
                    result = self._with_conflict(result, file, file.path, why)
        return result

    def difference(self) -> str:
        """Write a short diff from the patch's lines to the target's, for the edits that are not proven."""
        lines = list(islice((line for file in self.files for line in file.difference()), _MOST_DIFFERENCE_LINES + 1))
        if len(lines) > _MOST_DIFFERENCE_LINES:
            lines[-1] = b"..."
        return spelt_out(b"".join(line.rstrip(b"\r\n") + b"\n" for line in lines))


@remembered
def _telling_lines(text: bytes, part: bytes) -> list[Line]:
    """Pick the statements of `part` that are easiest to follow, which are those with the rarest words of `text`."""
    lines = set()
    for line in filter(is_statement, substance(part)):
        if (words := words_of(line)) and not line.startswith((b"return", b"break", b"continue")):
            lines.add(Line(min(words, key=lambda word: (_word_counts(text)[word], -len(word), word)), words))
    return sorted(lines, key=lambda line: (_word_counts(text)[line.key], line.key))[:_MOST_LINES_FOLLOWED]


@lru_cache(maxsize=8)
def _word_counts(text: bytes) -> Counter[bytes]:
    return Counter(WORD.findall(text))


@remembered
def _there_as_amended(
    language: Language, old: bytes, new: bytes, amended: bytes, version: bytes, edits: tuple[Edit, ...], was_taken: bool
) -> list[Edit]:
    """Pick the `edits` at which a later patch edits too, if `version` has all that the two patches make of them."""
    proof, joint_edits = EditProof(language, old, amended, version), line_edits(old, amended)
    found = []
    for edit in edits:
        if not edits_meeting(line_edits(new, amended), edit.new_start, edit.new_end):
            continue
        together = edits_meeting(joint_edits, edit.start, edit.end)
        if not together:  # The later patch has moved the lines, or else taken them out.
            lines = substance(b"".join(edit.added_in(new)))
            together = [other for other in joint_edits if lines.intersection(map(bytes.strip, other.added_in(amended)))]
        states = set(map(proof.state, together))
        if State.MISSING not in states and (State.PROVEN in states or was_taken):
            found.append(edit)
    return found


@remembered
def contradicted(language: Language, old: bytes, new: bytes, version: bytes) -> list[Edit]:
    """List the edits that remove a statement, and whose undoing `version` is proven to have."""
    theirs, undoing = line_edits(old, version), EditProof(language, new, old, version)
    found = []
    for edit in line_edits(old, new):
        start, end, new_start, new_end = edit
        is_intact = any(map(is_statement, edit.removed_from(old))) and not edits_meeting(theirs, start + 1, end - 1)
        if is_intact and undoing.state(Edit(new_start, new_end, start, end)) is State.PROVEN:
            found.append(edit)
    return found
