"""Turns a patch's merge into the files of a stop, with the user's resolutions replayed on them."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from posixpath import basename, normpath

from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import CLASHES, CarriedPatch, Conflict, MergeResult, Method, Note, Verdict
from xlapatch.diffs.lines import line_edits, texts_of
from xlapatch.errors import BadInput, Problem, Refused, did_you_mean
from xlapatch.rebase.conflicts import (
    ConflictSide,
    MergeDriver,
    Sides,
    conflicts_in,
    data_of,
    first_marker,
    keys_in,
    run_mergetool,
    with_side,
)
from xlapatch.rebase.resolutions import Replay, Resolution
from xlapatch.rebase.session import Doubts
from xlapatch.repo.objects import Repo
from xlapatch.system.cache import key
from xlapatch.system.text import lines_of
from xlapatch.system.trees import Change, File, FileChange, Overlay, Writes, change_between, obstacle, writes_of

_WORD = re.compile(rb"\w")
_BLANK = b" \t\r\n\0"  # A crash may leave a file full of zeros.
_ENDS_EARLY = "your version lacks the end of this file, as if it were cut short"
_UNDOES = "your version undoes what earlier patches do to this file"


class Stop:
    """One patch's files, as they were merged and as the resolutions leave them. Call `resolve` before the rest."""

    def __init__(self, carried: CarriedPatch, target: TargetTree, onto: str) -> None:
        self.name = carried.entry.name
        self.attempt = attempt = carried.attempt
        self.edits = digest_of_edits(carried.original)
        self.doubts = doubts_of(attempt, but_for=clashes_in(attempt))
        """Those that the user settles by looking. A clash lasts as long as the checks find it."""
        self.below = Overlay(target.tree.below, target.tree.writes)
        """The target with the earlier patches on it."""
        self.preimages = writes_of(attempt.change) | dict(attempt.marked)
        """The files as they were merged, with their conflicts marked."""
        self.sides: dict[str, Sides] = {}
        self._onto = onto
        self._old_paths = {file.new_path: file.old_path for file in attempt.change}
        for path in self.preimages:
            original = _original(carried.original, path, target)
            upstream = self.below.get(path) or self.below.get(self._old_paths.get(path, path))
            self.sides[path] = sides = Sides(original.old, original.new, upstream)
            if path in attempt.marked and not sides.have_only_text:
                self.preimages[path] = sides.as_one_conflict()
        self.replay = Replay(self.preimages)
        self.keys = tuple(sorted(self.replay.keys)) or (key_without_markers(self.edits, onto),)
        """What the stop's resolution is remembered by."""

    @property
    def files(self) -> Writes:
        return self.replay.files

    def preimage(self, path: str) -> File | None:
        return self.preimages.get(path, self.below.get(path))

    @property
    def edited(self) -> list[str]:
        """The files that the resolutions changed."""
        return [path for path, file in self.files.items() if file != self.preimage(path)]

    def resolve(self, own: Resolution | None, remembered: Iterable[Resolution], series: Container[str]) -> None:
        """Replay the user's resolution of this very stop, and then the newest of the others for each conflict left.

        `series` has the names of its patches. One with the same lines is this patch renamed only if it is not there.
        """
        if own:
            self.replay = self.replay.then(own, self.below, self._onto, same_patch=True)
            if self._was_given_for(own) or not self.replay.keys:
                return
        for resolution in remembered:
            if not self.replay.keys and not self._is_corrected_by(resolution):
                continue
            is_renamed = resolution.edits == self.edits and resolution.patch not in series
            same_patch = is_renamed or resolution.patch == self.name
            before = self.replay
            after = before.then(resolution, self.below, self._onto, same_patch=same_patch)
            if before.keys - after.keys or (not before.used and self.keys == resolution.keys):
                self.replay = replace(after, unused=before.unused)
                if not after.keys:
                    return

    def _is_corrected_by(self, resolution: Resolution) -> bool:
        """Return True if a stop without markers was at this patch, and not at one with the same lines elsewhere."""
        given = {path: file.preimage for path, file in resolution.files.items() if not file.extra}
        if resolution.patch == self.name:
            return given.keys() <= self.preimages.keys()
        return bool(given) and given.items() <= self.preimages.items()

    def _was_given_for(self, resolution: Resolution) -> bool:
        """Return True if the preimages are the very ones that `resolution` was made from."""
        if self.preimages.keys() - resolution.files.keys():
            return False
        return all(self.preimage(path) == file.preimage for path, file in resolution.files.items())

    @cached_property
    def markers(self) -> dict[str, int]:
        """For each file that still has a conflict marker, the line of the first."""
        return {path: line for path, file in self.files.items() if (line := first_marker(file, self._sides_of(path)))}

    def _sides_of(self, path: str) -> Sides:
        return self.sides.get(path) or Sides(None, None, self.below.get(path))

    @cached_property
    def change(self) -> Change:
        return change_between(self.below, self.files, self._old_paths)

    @property
    def certain_change(self) -> Change:
        """The change without the patch's side of the conflicts that are left."""
        side = ConflictSide.UPSTREAM
        files = {path: file and with_side(file, side, self._sides_of(path)) for path, file in self.files.items()}
        return change_between(self.below, files, self._old_paths)

    @cached_property
    def unmarked(self) -> list[Conflict]:
        """The conflicts that are not resolved, and that no marker can show."""
        found = []
        if self.files.keys() == self.preimages.keys():  # A file that was brought in may be where the edit belongs.
            found = [conflict for conflict in self.attempt.conflicts if conflict.path not in self.files]
        found += [Conflict(path, f"{path} was cut to nothing") for path in self.emptied]
        after = Overlay(self.below, writes_of(self.change))
        for file in self.change:
            if file.takes_new_path and (why := obstacle(after, file.new_path)):
                found.append(Conflict(file.new_path, why))
        return found

    @cached_property
    def emptied(self) -> list[str]:
        """The files that had text on every side and now have none, as after a save on a full disk."""
        found = []
        for path in self.edited:
            file, sides = self.files[path], [side.strip(_BLANK) for side in self._sides_of(path).texts]
            if file and not file.data.strip(_BLANK) and sides and all(sides):
                found.append(path)
        return found

    @property
    def is_resolved(self) -> bool:
        return not self.unmarked and not self.markers

    def require_resolved(self, root: Path) -> None:
        """Raise Refused with what keeps the files in the scratch folder, `root`, from being taken."""
        problems = []
        for path, line in self.markers.items():
            hint = "Edit it to what upstream's file should become, or take a side with `xlapatch rebase --take SIDE`."
            problems.append(Problem("still has conflict markers", hint, f"{root}/{self.name}/{path}:{line}"))
        for conflict in self.unmarked:
            hint = f"Correct the patch file, or put the files as they should be in {root}/{self.name}; or use --skip."
            if conflict.path in self.emptied:
                hint = f"Save it again, or delete it if it should go; `xlapatch rebase --redo {self.name}` starts over."
            problems.append(Problem(f"{self.name} is not resolved: {conflict.why}", hint))
        Refused.raise_for(problems)

    @property
    def open_doubts(self) -> Doubts:
        """The doubts that no resolution settles, and those about the resolution itself."""
        seen = self.replay.seen
        doubts = {path: texts for path, texts in self.doubts.items() if set(texts).difference(seen.get(path, ()))}
        for path in self.edited:
            if self._undoes_earlier_patches(path):
                doubts[path] = (_UNDOES,)
            elif self._ends_early(path):
                doubts[path] = (_ENDS_EARLY,)
        return doubts

    def _ends_early(self, path: str) -> bool:
        """Return True if the user's file lacks the last lines of both sides, and has fewer in their place."""
        file = self.files[path]
        sides = self._sides_of(path).texts
        if not (file and file.mergeable and sides):
            return False
        for side in sides:
            edits = line_edits(side.rstrip() + b"\n", file.data.rstrip() + b"\n")
            if not edits:
                return False
            last = edits[-1]
            if last.end <= side.rstrip().count(b"\n") or last.added >= last.end - last.start:
                return False
        return True

    def _undoes_earlier_patches(self, path: str) -> bool:
        """Return True if the user's file lacks all that earlier patches do to it, as a copy of upstream's would."""
        if path not in self.below.writes or path in self.attempt.marked:
            return False
        removed, added = map(set, changed_lines(data_of(self.below.below.get(path)), data_of(self.below.get(path))))
        gone, back = changed_lines(data_of(self.preimage(path)), data_of(self.files[path]))
        earlier = set(filter(_WORD.search, added ^ removed))
        return bool(earlier) and earlier <= added.intersection(gone) | removed.intersection(back)

    def taking(self, side: ConflictSide, words: Sequence[str]) -> Writes:
        """Take one side of each conflict in the files that `words` name, or else in all, and return those files."""
        paths = list(map(self._path_for, words)) or [path for path, file in self.files.items() if conflicts_in(file)]
        if not paths:
            hint = "To put one file back as upstream has it, name it: `xlapatch rebase --take upstream PATH`."
            raise Refused(f"{self.name} has no conflict to take a side in", hint)
        taken: dict[str, File | None] = {}
        for path in paths:
            taken |= self._taking(side, path)
        return taken

    def _taking(self, side: ConflictSide, path: str) -> Writes:
        file = self.files[path]
        sides = self._sides_of(path)
        untouched = path not in self.edited
        whole_files = {conflict.path for conflict in self.attempt.conflicts if not conflict.line}
        if untouched and path in whole_files and path in self.attempt.marked:
            return {path: getattr(sides, side)}
        if side is ConflictSide.UPSTREAM and _is_ambiguous(file):
            raise Refused(f"{path} has a line of its own that looks like a marker", "Resolve that file by hand.")
        if file and conflicts_in(file):
            return {path: with_side(file, side, sides)}
        if untouched and side is ConflictSide.UPSTREAM:
            old_path = self._old_paths.get(path, path)
            return {path: self.below.get(path), old_path: self.below.get(old_path)}
        hint = f"`xlapatch rebase --redo {self.name}` gives you the files again as they were merged."
        raise Refused(f"{path} has no conflict to take a side in", hint)

    def _path_for(self, word: str) -> str:
        """Find the file that the user means by its path in XLA, the end of that, or its path on the disk."""
        given = normpath(word)
        if given in self.files:
            return given
        longer = [path for path in self.files if path.endswith(f"/{given}")]
        if len(longer) > 1:
            raise BadInput(f"{word} may be {' or '.join(longer)}", "Give more of its path.")
        found = longer or [path for path in self.files if given.endswith(f"/{path}")]
        if not found:
            hint = did_you_mean(given, self.files, "`xlapatch rebase --show` lists its files.")
            raise BadInput(f"{word} is not one of the files of {self.name}", hint)
        return max(found, key=len)

    def open_mergetool(self, root: Path, repo: Repo, tool: str) -> None:
        """Open the conflicts in the scratch folder, `root`. If `tool` is empty, git chooses."""
        files = {}
        for path, file in self.files.items():
            sides = self._sides_of(path)
            both_are_text = sides.patch and sides.upstream and sides.have_only_text
            if both_are_text and file and conflicts_in(file) and not _is_ambiguous(file):
                files[path] = file
        if not files:
            hint = "A deleted or binary file needs --take patch or --take upstream."
            raise Refused(f"{self.name} has no conflict that a merge tool can open", hint)
        run_mergetool(files, self.sides, root / self.name, repo, tool)

    def merged_by(self, driver: MergeDriver) -> MergeResult | None:
        """Try the driver on the text files in which nothing is resolved yet. Return None if it merges none."""
        attempt = self.attempt
        merged = {}
        for path, marked in attempt.marked.items():
            sides = self.sides[path]
            suits = all(sides) and sides.have_only_text and keys_in(marked) <= keys_in(self.files[path])
            if marked and suits and (file := driver.merge(path, sides, marked.mode)):
                merged[path] = file
        if not merged:
            return None
        notes = [note for note in attempt.notes if note.path not in merged]
        notes += [Note(Method.MERGE_DRIVER, path, f"merged by {driver.name}") for path in merged]
        return replace(
            attempt,
            change=change_between(self.below, writes_of(attempt.change) | merged, self._old_paths),
            notes=tuple(notes),
            conflicts=tuple(conflict for conflict in attempt.conflicts if conflict.path not in merged),
            marked={path: file for path, file in attempt.marked.items() if path not in merged},
        )


def doubts_of(attempt: MergeResult, but_for: Container[Note] = ()) -> Doubts:
    """Say why each file's merge has to be read. A patch that conflicts has no doubts as a whole."""
    verdicts = attempt.file_verdicts
    notes = []
    for note in attempt.notes:
        still_matters = verdicts.get(note.path) is not Verdict.UPSTREAMED and (note.path or not attempt.conflicts)
        if note.method.verdict.wants_reading and still_matters:
            notes.append(note)
    if attempt.verdict.wants_reading and not notes:
        return {"": ("upstream already has a part",)}
    doubts: Doubts = {}
    for note in notes:
        if note not in but_for:
            doubts[note.path] = (*doubts.get(note.path, ()), note.text)
    return doubts


def rewrites_in(attempt: MergeResult) -> list[Note]:
    """List the notes that tell of a name which was replaced in the patch's lines."""
    new_names = [stale.replacement for stale in attempt.stale_names if stale.replacement]
    found = []
    for note in attempt.notes:
        is_replaced = note.method is Method.STALE_NAME and not set(note.text.split()).isdisjoint(new_names)
        if is_replaced or note.method is Method.RENAMED_IDENTIFIERS:
            found.append(note)
    return found


def clashes_in(attempt: MergeResult) -> list[Note]:
    """List what the checks of the merged result found and did not mend."""
    mended = rewrites_in(attempt)
    return [note for note in attempt.notes if note.method in CLASHES and note not in mended]


def diff_lines(old: bytes, new: bytes) -> list[bytes]:
    """Return a diff without context or headers: the lines that go and come, each after its `-` or `+`."""
    lines = []
    for edit in line_edits(old, new):
        lines += [b"-" + line for line in lines_of(old)[edit.start : edit.end]]
        lines += [b"+" + line for line in lines_of(new)[edit.new_start : edit.new_end]]
    return lines


def changed_lines(old: bytes, new: bytes) -> tuple[list[bytes], ...]:
    """Return the lines that are removed, and those that are added."""
    lines = diff_lines(old, new)
    return tuple([line[1:] for line in lines if line.startswith(sign)] for sign in (b"-", b"+"))


def digest_of_edits(change: Change) -> str:
    return key([(basename(file.new_path), changed_lines(*texts_of(file))) for file in change])


def key_without_markers(edits: str, onto: str) -> str:
    """Name a stop that has no markers. A correction made there is for that patch on that target alone."""
    return key(edits, onto)


def file_named(change: Change, path: str) -> FileChange:
    """Find what `change` does to `path`, or else to a file of that name in another folder. That may be nothing."""
    namesakes = [file for file in change if basename(file.new_path) == basename(path)]
    return min(namesakes, key=lambda file: file.new_path != path, default=FileChange(path, path, None, None))


def _original(change: Change, path: str, target: TargetTree) -> FileChange:
    """Find what the patch does at its base to the file that is at `path` now."""
    named = file_named(change, path)
    if named.new_path == path and named in change:
        return named
    for file in change:
        version = target.find(file.old_path) if file.old else target.place_new(file)
        if version and version.path == path:
            return file
    return named


def _is_ambiguous(file: File | None) -> bool:
    return any(conflict.ambiguous for conflict in conflicts_in(file))
