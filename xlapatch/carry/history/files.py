"""Follows a file along a route, by its content and not by its name.

A move is judged at the commit that made it, where the two versions are most alike. So a file that was renamed many
times and edited in between is still followed, and another file that later takes its path is not mistaken for it.
"""

import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise

from xlapatch.carry.history.commit_range import CommitRange, FileVersion
from xlapatch.carry.history.deltas import Delta, Deltas
from xlapatch.carry.text.tokens import kept, similarity, substance
from xlapatch.repo.objects import MissingObject

ALIKE = 0.5  # git's own threshold for a rename.
_FAINTLY_ALIKE = 0.2
_STUB = 0.2  # The share of a file that a forwarding header may keep.
_MOST_CANDIDATES = 400
_MOST_RIVALS = 20


class FileHistories:
    def __init__(self, commit_range: CommitRange, deltas: Deltas) -> None:
        self.commit_range = commit_range
        self._deltas = deltas
        self._histories: dict[tuple[str, int], list[FileVersion]] = {}

    def of(self, path: str, position: int = 0) -> Sequence[FileVersion]:
        """Every version of the file that is at `path` at `position`, from there on."""
        if (path, position) not in self._histories:
            versions = [self.commit_range.version_at(path, position)]
            while more := self._next_stretch(versions):
                versions += more
            self._histories[path, position] = versions
            self.commit_range.repo.want([version.blob.oid for version in versions if version.blob])
        return self._histories[path, position]

    def at(self, path: str, position: int, since: int = 0) -> FileVersion:
        versions = self.of(path, since)
        return versions[bisect_right(versions, position, key=lambda version: version.position) - 1]

    def delta(self, before: FileVersion, after: FileVersion) -> Delta:
        return self._deltas.between(self.commit_range, before, after)

    def _next_stretch(self, versions: list[FileVersion]) -> list[FileVersion]:
        """The versions up to and including the file's next move, deletion or return."""
        last = versions[-1]
        later = self.commit_range.versions_after(last)
        if not last.blob:
            returns = (
                version
                for version in later
                if version.blob and (len(versions) == 1 or self._alike(versions[-2], version))
            )
            return [back] if (back := next(returns, None)) else []
        alive = next((index for index, version in enumerate(later) if not version.blob), len(later))
        if moved := self._move_behind_stub([last, *later[:alive]]):
            return [version for version in later if version.position < moved.position] + [moved]
        if alive == len(later):
            return later
        return [*later[:alive], self._successor([last, *later][alive], later[alive]) or later[alive]]

    def _alike(self, one: FileVersion, other: FileVersion) -> bool:
        return one.blob == other.blob or similarity(self.commit_range.text(one), self.commit_range.text(other)) >= ALIKE

    def _move_behind_stub(self, versions: list[FileVersion]) -> FileVersion | None:
        """Where the content went, if it left this path while a file stayed there."""
        text = self.commit_range.text
        try:
            if len(versions) == 1 or kept(text(versions[0]), text(versions[-1])) > ALIKE:
                return None
            self.commit_range.repo.want([version.blob.oid for version in versions if version.blob])
            gutted = (pair for pair in pairwise(versions) if kept(*map(text, pair)) <= _STUB)
            return next(filter(None, (self._successor(*pair) for pair in gutted)), None)
        except MissingObject:
            return None

    def _successor(self, before: FileVersion, after: FileVersion) -> FileVersion | None:
        """The file that took over the content of `before` at the step that leads to `after`."""
        changes = self.commit_range.step_to(after.position).changes
        others = [path for path, (_, new) in changes.items() if new and path != before.path]
        same = [path for path in others if changes[path][1] == before.blob != changes[path][0]]
        if same:
            path = _by_name(before.path, same)[0]
            return FileVersion(after.position, path, before.blob, before.sure)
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
            return (
                self.commit_range.version_at(guesses[0], after.position)._replace(sure=False)
                if len(guesses) == 1
                else None
            )

    def _best(self, before: FileVersion, after: FileVersion, paths: Iterable[str]) -> FileVersion | None:
        commit_range, position = self.commit_range, after.position
        candidates = [
            commit_range.version_at(path, position) for path in _by_name(before.path, paths)[:_MOST_CANDIDATES]
        ]
        commit_range.repo.want([version.blob.oid for version in (before, *candidates) if version.blob])
        old, scored = commit_range.text(before), []
        floor = max(_FAINTLY_ALIKE, similarity(old, commit_range.text(after)))
        for version in candidates:
            score = similarity(old, commit_range.text(version))
            # A file that was already this much like ours is a look-alike, and not where ours went.
            if score >= floor and score > 2 * similarity(
                old, commit_range.text(commit_range.version_at(version.path, position - 1))
            ):
                scored.append((score, version))
        scored.sort(key=lambda item: -item[0])
        scored = [
            (score, version) for score, version in scored[:_MOST_RIVALS] if not self._has_rival(before, version, score)
        ]
        if not scored:
            return None
        score, best = scored[0]
        if score < ALIKE and len(substance(old) & substance(commit_range.text(best))) < 3:
            return None
        alone = len(scored) == 1 or scored[1][0] < 0.8 * score
        return best._replace(sure=before.sure and alone and score >= ALIKE)

    def _has_rival(self, before: FileVersion, candidate: FileVersion, score: float) -> bool:
        """Whether `candidate` is more like another file that the same commit deleted."""
        changes = self.commit_range.step_to(candidate.position).changes
        deleted = [path for path, (_, new) in changes.items() if not new and path != before.path]
        rivals = [
            self.commit_range.version_at(path, candidate.position - 1) for path in _by_name(candidate.path, deleted)
        ]
        self.commit_range.repo.want([version.blob.oid for version in rivals[:_MOST_RIVALS] if version.blob])
        text = self.commit_range.text(candidate)
        return any(similarity(self.commit_range.text(rival), text) > score for rival in rivals[:_MOST_RIVALS])

    def _earlier_copy(self, before: FileVersion, after: FileVersion) -> FileVersion | None:
        """A large move is often made in two commits: one copies the file, and a later one removes the original."""
        commit_range, name = self.commit_range, "/" + posixpath.basename(before.path)
        forwarded = re.findall(r'#include "([^"]+)"', commit_range.text(after).decode(errors="replace"))
        copies = [
            path for path in commit_range.positions if path.endswith(name) and not commit_range.start_tree.blob(path)
        ]
        for path in _by_name(before.path, {*forwarded, *copies} - {before.path})[:_MOST_RIVALS]:
            copy = commit_range.version_at(path, after.position)
            if copy.blob and self._alike(before, copy) and (path in forwarded or self._born_of(before.path, path)):
                return copy._replace(sure=before.sure and path in forwarded)
        return None

    def _born_of(self, original: str, copy: str) -> bool:
        commit_range = self.commit_range
        birth = commit_range.positions[copy][0]
        moved_here = any(
            posixpath.basename(path) == posixpath.basename(copy) and not new
            for path, (_, new) in commit_range.step_to(birth).changes.items()
        )
        texts = (commit_range.text(commit_range.version_at(path, birth)) for path in (original, copy))
        return not moved_here and similarity(*texts) >= 0.8


def _by_name(path: str, others: Iterable[str]) -> list[str]:
    """`others`, those most like `path` first."""
    from rapidfuzz.fuzz import ratio

    name = posixpath.basename(path)
    return sorted(others, key=lambda other: (-ratio(name, posixpath.basename(other)), -ratio(path, other), other))
