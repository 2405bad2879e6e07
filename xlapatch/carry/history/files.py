"""Follows a file through a commit range, by its content and not by its name.

A move is judged at the commit that made it, where the two versions are most alike. So a file that was renamed many
times and edited in between is still followed, and another file that later takes its path is not mistaken for it.
"""

import os
import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

from xlapatch.carry.history.commit_range import CommitRange, Delta, FileVersion, KnownDeltas, Lines
from xlapatch.carry.text.tokens import kept, similarity, substance
from xlapatch.repo.objects import MissingObject

ALIKE = 0.5  # git's own threshold for a rename.
_FAINTLY_ALIKE = 0.2
_STUB = 0.2  # The share of a file that a forwarding header may keep.
_MOST_CANDIDATES = 400
_MOST_RIVALS = 20


class FileHistories:
    def __init__(self, commit_range: CommitRange, deltas: KnownDeltas) -> None:
        self.commit_range = commit_range
        self._text = commit_range.text
        self._memo = commit_range.repo.memo
        self._announced: set[str] = set()
        self._deltas = deltas  # Shared by all the ranges in one repository.
        self._histories: dict[tuple[str, int], list[FileVersion]] = {}

    def of(self, path: str, position: int = 0) -> Sequence[FileVersion]:
        """List every version of the file that is at `path` at `position`, from there on."""
        if (path, position) not in self._histories:
            versions = [self.commit_range.version_at(path, position)]
            while more := self._next_stretch(versions):
                versions += more
            self._histories[path, position] = versions
            if self.commit_range.repo.may_fetch:
                self.commit_range.prefetch(versions)
        return self._histories[path, position]

    def at(self, path: str, position: int, since: int = 0) -> FileVersion:
        versions = self.of(path, since)
        return versions[bisect_right(versions, position, key=lambda version: version.position) - 1]

    def changes(self, path: str) -> list[tuple[FileVersion, FileVersion]]:
        """List the versions before and after each change to a file, and have git start on those that are new."""
        pairs = list(pairwise(self.of(path)))
        if path not in self._announced:
            self._announced.add(path)
            self.commit_range.prefetch(chain.from_iterable(pair for pair in pairs if not self.knows_delta(*pair)))
        return pairs

    def knows_delta(self, before: FileVersion, after: FileVersion) -> bool:
        return self._memo.knows(("delta", before.oid, after.oid))

    def delta(self, before: FileVersion, after: FileVersion) -> Delta:
        def texts() -> tuple[bytes, bytes]:
            delta = Delta.between(self._text(before), self._text(after))
            return delta.added.text, delta.removed.text

        key = before.oid, after.oid
        if key not in self._deltas:
            self._deltas[key] = Delta(*map(Lines, self._memo.recall(("delta", *key), texts)))
        return self._deltas[key]

    def _kept(self, before: FileVersion, after: FileVersion) -> float:
        return self._memo.recall(("kept", before.oid, after.oid), lambda: kept(self._text(before), self._text(after)))

    def _next_stretch(self, versions: list[FileVersion]) -> list[FileVersion]:
        """List the versions up to and including the file's next move, deletion or return."""
        last = versions[-1]
        later = self.commit_range.versions_after(last)
        if not last.blob:
            for version in later:
                if version.blob and (len(versions) == 1 or self._alike(versions[-2], version)):
                    return [version]
            return []
        alive = next((index for index, version in enumerate(later) if not version.blob), len(later))
        if moved := self._move_behind_stub([last, *later[:alive]]):
            return [version for version in later if version.position < moved.position] + [moved]
        if alive == len(later):
            return later
        return [*later[:alive], self._successor([last, *later][alive], later[alive]) or later[alive]]

    def _alike(self, one: FileVersion, other: FileVersion) -> bool:
        return one.blob == other.blob or similarity(self._text(one), self._text(other)) >= ALIKE

    def _move_behind_stub(self, versions: list[FileVersion]) -> FileVersion | None:
        """Find where the content went, if it left this path while a file stayed there."""
        try:
            if len(versions) == 1 or self._kept(versions[0], versions[-1]) > ALIKE:
                return None
            gutted = (pair for pair in pairwise(versions) if self._kept(*pair) <= _STUB)
            return next(filter(None, (self._successor(*pair) for pair in gutted)), None)
        except MissingObject:
            return None

    def _successor(self, before: FileVersion, after: FileVersion) -> FileVersion | None:
        """Find the file that took over the content of `before` at the step that leads to `after`."""
        commit_range = self.commit_range
        question = ("successor", commit_range.start, commit_range.commit_at(after.position), before, after)
        return self._memo.recall(question, lambda: self._find_successor(before, after))

    def _find_successor(self, before: FileVersion, after: FileVersion) -> FileVersion | None:
        changes = self.commit_range.step_to(after.position).changes
        others = [path for path, (_, new) in changes.items() if new and path != before.path]
        same = [path for path in others if changes[path][1] == before.blob != changes[path][0]]
        if same:
            return self._nearest(before.path, same, after.position, 1)[0]._replace(sure=before.sure)
        suffix = posixpath.splitext(before.path)[1]
        name = posixpath.basename(before.path)
        namesakes = [path for path in others if posixpath.basename(path) == name]
        added = [path for path in others if not changes[path][0] and posixpath.splitext(path)[1] == suffix]
        try:
            found = self._best(before, after, namesakes) or self._best(before, after, added)
            if not (found and found.sure):
                found = self._best(before, after, {*namesakes, *added}) or found
            return found or self._earlier_copy(before, after)
        except MissingObject:
            guesses = [path for path in namesakes if not changes[path][0]]
            if len(guesses) != 1:
                return None
            return self.commit_range.version_at(guesses[0], after.position)._replace(sure=False)

    def _best(self, before: FileVersion, after: FileVersion, paths: Iterable[str]) -> FileVersion | None:
        """Choose among `paths` the one whose content is most like that of `before`."""
        candidates = self._nearest(before.path, paths, after.position, _MOST_CANDIDATES)
        self.commit_range.prefetch((before, *candidates))
        old, scored = self._text(before), []
        floor = max(_FAINTLY_ALIKE, similarity(old, self._text(after)))
        for version in candidates:
            score = similarity(old, self._text(version))
            # A file that was already this much like ours is a look-alike, and not where ours went.
            if score >= floor and score > 2 * similarity(old, self._text_at(version.path, after.position - 1)):
                scored.append((score, version))
        scored.sort(key=lambda item: -item[0])
        scored = [(score, it) for score, it in scored[:_MOST_RIVALS] if not self._has_rival(before, it, score)]
        if not scored:
            return None
        score, best = scored[0]
        if score < ALIKE and len(substance(old) & substance(self._text(best))) < 3:
            return None
        alone = len(scored) == 1 or scored[1][0] < 0.8 * score
        return best._replace(sure=before.sure and alone and score >= ALIKE)

    def _has_rival(self, before: FileVersion, candidate: FileVersion, score: float) -> bool:
        """Whether `candidate` is more like another file that the same commit deleted."""
        changes = self.commit_range.step_to(candidate.position).changes
        deleted = [path for path, (_, new) in changes.items() if not new and path != before.path]
        rivals = self._nearest(candidate.path, deleted, candidate.position - 1, _MOST_RIVALS)
        self.commit_range.prefetch(rivals)
        text = self._text(candidate)
        return any(similarity(self._text(rival), text) > score for rival in rivals)

    def _earlier_copy(self, before: FileVersion, after: FileVersion) -> FileVersion | None:
        """Find a copy made before the original was removed, since a large move is often made in two commits."""
        name, start = "/" + posixpath.basename(before.path), self.commit_range.start_tree
        forwarded = {os.fsdecode(path) for path in re.findall(rb'#include "([^"]+)"', self._text(after))}
        copies = {path for path in self.commit_range.positions if path.endswith(name) and not start.blob(path)}
        for copy in self._nearest(before.path, (forwarded | copies) - {before.path}, after.position, _MOST_RIVALS):
            sure = copy.path in forwarded
            if copy.blob and self._alike(before, copy) and (sure or self._began_as_copy(before.path, copy.path)):
                return copy._replace(sure=before.sure and sure)
        return None

    def _began_as_copy(self, original: str, copy: str) -> bool:
        added_at, name = self.commit_range.positions[copy][0], posixpath.basename(copy)
        changes = self.commit_range.step_to(added_at).changes
        moved_here = any(posixpath.basename(path) == name and not new for path, (_, new) in changes.items())
        return not moved_here and similarity(self._text_at(original, added_at), self._text_at(copy, added_at)) >= 0.8

    def _text_at(self, path: str, position: int) -> bytes:
        return self._text(self.commit_range.version_at(path, position))

    def _nearest(self, path: str, others: Iterable[str], position: int, most: int) -> list[FileVersion]:
        """Return the versions at `position` of those `others` whose names are most like `path`, the nearest first."""
        from rapidfuzz.fuzz import ratio

        name = posixpath.basename(path)
        ranked = sorted(others, key=lambda other: (-ratio(name, posixpath.basename(other)), -ratio(path, other), other))
        return [self.commit_range.version_at(other, position) for other in ranked[:most]]
