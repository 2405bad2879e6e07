"""Turns a patch's merge into the files that a stop hands out, with the user's resolutions replayed on them."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, Conflict, MergeResult, Verdict
from xlapatch.diffs.lines import line_edits, lines_of, texts_of
from xlapatch.errors import BadInput, Problem, Refused, did_you_mean
from xlapatch.rebase.markers import ConflictSide, conflicts_in, first_marker, keys_in, with_side
from xlapatch.rebase.resolutions import Replay, Resolution, whole_file_conflict
from xlapatch.rebase.session import FOLDER, Handout, StoredFile
from xlapatch.system.cache import key
from xlapatch.system.trees import Change, File, FileChange, Overlay, Writes, change_between, obstacle, writes_of

_WORD = re.compile(rb"\w")
_UNDOES = "your version undoes what earlier patches do to this file"


@dataclass(frozen=True)
class Sides:
    """One file at the base, as the patch makes it there, and as upstream and the earlier patches have it."""

    base: File | None
    patch: File | None
    upstream: File | None

    def of(self, side: ConflictSide) -> File | None:
        return {ConflictSide.BASE: self.base, ConflictSide.PATCH: self.patch, ConflictSide.UPSTREAM: self.upstream}[
            side
        ]

    @property
    def are_text(self) -> bool:
        return all(file and file.mergeable for file in (self.base, self.patch, self.upstream))


@dataclass(frozen=True)
class Stop:
    outcome: CarriedPatch
    onto: str
    below: Overlay
    """The target with the earlier patches on it."""
    sides: Mapping[str, Sides]
    preimages: Writes
    replay: Replay

    @classmethod
    def of(cls, outcome: CarriedPatch, target_tree: TargetTree, onto: str) -> "Stop":
        attempt, below = outcome.attempt, Overlay(target_tree.tree.below, target_tree.tree.writes)
        preimages, renames = writes_of(attempt.change) | dict(attempt.marked), _renames(attempt.change)
        sides = {}
        for path in preimages:
            original = _original(outcome.original, path, target_tree)
            upstream = below.get(path) or below.get(renames.get(path, path))
            sides[path] = Sides(original.old, original.new, upstream) if original else Sides(None, None, upstream)
            if path in attempt.marked and not all(file.mergeable for file in vars(sides[path]).values() if file):
                preimages[path] = whole_file_conflict(sides[path].base, sides[path].patch, upstream)
        return cls(outcome, onto, below, sides, preimages, Replay(preimages))

    @property
    def name(self) -> str:
        return self.outcome.entry.name

    @property
    def files(self) -> Writes:
        return self.replay.files

    @cached_property
    def edits(self) -> str:
        return digest_of_edits(self.outcome.original)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(sorted(Replay(self.preimages).keys)) or (key_without_markers(self.edits, self.onto),)

    def preimage(self, path: str) -> File | None:
        return self.preimages[path] if path in self.preimages else self.below.get(path)

    def is_as_for(self, resolution: Resolution) -> bool:
        """Tell whether the files are the very ones that `resolution` was made from."""
        given = {path: file.preimage for path, file in resolution.files.items()}
        return given.keys() >= self.preimages.keys() and all(self.preimage(it) == given[it] for it in given)

    def resolved(self, own: Resolution | None, remembered: Iterable[Resolution]) -> "Stop":
        """Replay the user's answer at this very stop, and then the newest of the others for each conflict left."""
        replay = Replay(self.preimages)
        if own:
            replay = replay.then(own, self.below, self.onto, same_patch=True)
            if self.is_as_for(own) or not replay.keys:
                return replace(self, replay=replay)
        for resolution in remembered:
            same_patch = resolution.patch == self.name or resolution.edits == self.edits
            further = replay.then(resolution, self.below, self.onto, same_patch=same_patch)
            if replay.keys - further.keys or (not replay.used and set(self.keys) == set(resolution.keys)):
                replay = replace(further, unused=replay.unused)
            if replay.used and not replay.keys:
                break
        return replace(self, replay=replay)

    def marker_in(self, path: str) -> int | None:
        """Find the line of the first conflict marker that a file still has."""
        sides = self.sides.get(path) or Sides(None, None, self.below.get(path))
        return first_marker(self.files[path], sides.base, sides.patch, sides.upstream)

    @cached_property
    def change(self) -> Change:
        return change_between(self.below, self.files, _renames(self.outcome.attempt.change))

    @cached_property
    def unmarked(self) -> list[Conflict]:
        """The conflicts that are not resolved, and that no marker can show."""
        brought_in = self.files.keys() - self.preimages.keys()
        found = [it for it in self.outcome.attempt.conflicts if it.path not in self.files and not brought_in]
        after = Overlay(self.below, writes_of(self.change))
        new_paths = [file.new_path for file in self.change if file.takes_new_path]
        return found + [Conflict(path, why) for path in new_paths if (why := obstacle(after, path))]

    @property
    def is_resolved(self) -> bool:
        return not self.unmarked and not any(map(self.marker_in, self.files))

    def problems(self, root: str) -> list[Problem]:
        """Tell what keeps the files under `root`, the scratch folder, from being taken."""
        hint = "Edit it to what upstream's file should become, or take a side with `xlapatch rebase --take SIDE`."
        lines = {f"{root}/{self.name}/{path}": self.marker_in(path) for path in self.files}
        found = [Problem("still has conflict markers", hint, f"{path}:{line}") for path, line in lines.items() if line]
        hint = f"Correct the patch file, or put the files as they should be under {FOLDER}/{self.name}; or use --skip."
        return found + [Problem(f"{self.name} is not resolved: {it.why}", hint) for it in self.unmarked]

    @cached_property
    def doubts(self) -> dict[str, tuple[str, ...]]:
        return doubts_of(self.outcome.attempt)

    @property
    def open_doubts(self) -> dict[str, tuple[str, ...]]:
        """The doubts that no resolution settles, and those about the resolution itself."""
        seen = self.replay.seen
        doubts = {path: texts for path, texts in self.doubts.items() if not set(texts) <= set(seen.get(path, ()))}
        return doubts | {path: (_UNDOES,) for path in self.files if self._undoes_earlier_patches(path)}

    def _undoes_earlier_patches(self, path: str) -> bool:
        """Tell whether the user's file lacks all that earlier patches do to it, as a copy of upstream's file would."""
        file, before = self.files[path], self.preimage(path)
        if file == before or path not in self.below.writes or path in self.outcome.attempt.marked:
            return False
        removed, added = map(
            set, changed_lines(FileChange(path, path, self.below.below.get(path), self.below.get(path)))
        )
        gone, back = map(set, changed_lines(FileChange(path, path, before, file)))
        lost, restored = (
            {line for line in lines if _WORD.search(line)} for lines in (added - removed, removed - added)
        )
        return bool(lost or restored) and lost <= gone and restored <= back

    def handout(self) -> Handout:
        return Handout(
            edits=self.edits,
            keys=self.keys,
            preimages={path: StoredFile.of(self.preimage(path)) for path in self.files},
            extra=tuple(path for path in self.files if path not in self.preimages),
            below={path: StoredFile.of(file) for path, file in self.below.writes.items()},
            doubts=self.doubts,
            conflicted=bool(self.outcome.attempt.conflicts),
        )

    def taking(self, side: ConflictSide, words: Sequence[str]) -> Writes:
        """Take one side of each conflict in the files that `words` name, or else in all, and return those files."""
        paths = [self._path_for(word) for word in words] or [it for it in self.files if conflicts_in(self.files[it])]
        if not paths:
            hint = "To put one file back as upstream has it, name it: `xlapatch rebase --take upstream PATH`."
            raise Refused(f"{self.name} has no conflict to take a side in", hint)
        return {other: file for path in paths for other, file in self._taking(side, path).items()}

    def _taking(self, side: ConflictSide, path: str) -> Writes:
        file, sides, attempt = self.files[path], self.sides.get(path, Sides(None, None, None)), self.outcome.attempt
        untouched = path in self.preimages and file == self.preimages[path]
        if untouched and any(it.path == path and not it.line for it in attempt.conflicts if path in attempt.marked):
            return {path: sides.of(side)}
        if side is not ConflictSide.PATCH and any(conflict.ambiguous for conflict in conflicts_in(file)):
            raise Refused(f"{path} has a line of its own that looks like a marker", "Resolve that file by hand.")
        if file and conflicts_in(file):
            return {path: replace(file, data=with_side(file, side, sides.of(side)))}
        if untouched and side is ConflictSide.UPSTREAM:
            return {it: self.below.get(it) for it in (path, _renames(attempt.change).get(path, path))}
        hint = f"`xlapatch rebase --redo {self.name}` gives you the files again as they were merged."
        raise Refused(f"{path} has no conflict to take a side in", hint)

    def _path_for(self, word: str) -> str:
        """Find the file that the user means by its path in XLA, the end of that, or its path on the disk."""
        given = posixpath.normpath(word)
        on_disk = [path for path in self.files if given.endswith(f"/{path}")]
        found = [given] if given in self.files else [it for it in self.files if it.endswith(f"/{given}")]
        found = found or sorted(on_disk, key=len)[-1:]
        if not found:
            hint = did_you_mean(given, self.files, "`xlapatch rebase --show` lists its files.")
            raise BadInput(f"{word} is not one of the files of {self.name}", hint)
        if len(found) > 1:
            raise BadInput(f"{word} may be {' or '.join(found)}", "Give more of its path.")
        return found[0]

    def untouched_conflicts(self) -> list[str]:
        """List the text files in which no conflict has been resolved yet."""
        marked = [path for path in self.outcome.attempt.marked if self.sides[path].are_text]
        return [path for path in marked if keys_in(self.preimages[path]) <= keys_in(self.files[path])]


def doubts_of(attempt: MergeResult) -> dict[str, tuple[str, ...]]:
    """Say, for each path, why its merge has to be read. The empty path stands for a patch that has no conflict."""
    verdicts, doubts = attempt.file_verdicts, dict[str, tuple[str, ...]]()
    for note in attempt.notes:
        about_something = verdicts.get(note.path) is not Verdict.UPSTREAMED and (note.path or not attempt.conflicts)
        if note.method.verdict.wants_reading and about_something:
            doubts[note.path] = (*doubts.get(note.path, ()), note.text)
    for name in attempt.stale_names:
        if not any(name.name in text for text in doubts.get(name.path, ())):
            doubts[name.path] = (*doubts.get(name.path, ()), f"the new base lacks {name.name}")
    if attempt.verdict.wants_reading and not doubts:
        doubts[""] = ("upstream already has a part",)
    return doubts


def changed_lines(file: FileChange) -> tuple[list[bytes], list[bytes]]:
    """Return the lines that a change removes from a file, and those that it adds."""
    old, new = texts_of(file)
    edits = line_edits(old, new)
    removed = [line for edit in edits for line in lines_of(old)[edit.start : edit.end]]
    return removed, [line for edit in edits for line in lines_of(new)[edit.new_start : edit.new_end]]


def digest_of_edits(change: Change) -> str:
    return key([(posixpath.basename(file.new_path), changed_lines(file)) for file in change])


def key_without_markers(edits: str, onto: str) -> str:
    """Name a stop that has no markers. A correction made there is for that patch on that target alone."""
    return key(edits, onto)


def _renames(change: Change) -> dict[str, str]:
    return {file.new_path: file.old_path for file in change}


def _original(change: Change, path: str, target_tree: TargetTree) -> FileChange | None:
    """Find what the patch does at its base to the file that is at `path` now."""
    for file in change:
        if file.new_path == path:
            return file
    for file in change:
        version = target_tree.find(file.old_path) if file.old else target_tree.place_new(file)
        if version and version.path == path:
            return file
    return next((file for file in change if posixpath.basename(file.new_path) == posixpath.basename(path)), None)
