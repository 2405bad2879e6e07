"""Lists the commits that lead from one revision to another, and follows each file's versions and moves through them.

A position is a number of steps taken: 0 is the start, and `len(steps)` is the end. The steps are read once, so finding
a path at any position reads no folder listings.

A file is followed by its content and not by its name. A move is judged at the commit that made it, where the two
versions are most alike. So a file that was renamed many times and edited in between is still followed, and another
file that later takes its path is not mistaken for it.
"""

import posixpath
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from xlapatch.repo.history import CommitStep, steps_between
from xlapatch.repo.objects import Blob, MissingObject, Repo
from xlapatch.source.includes import includes_in
from xlapatch.source.tokens import kept, similarity
from xlapatch.system.trees import File

ALIKE = 0.5  # git's own threshold for a rename.
_FAINTLY_ALIKE = 0.2
_STUB = 0.2  # The share of a file that a forwarding header may keep.
_CLOSE_SECOND = 0.8  # A move is in doubt if a second file scores this much of the best one's score.
_MOST_CANDIDATES = 400
_MOST_RIVALS = 20


class FileVersion(NamedTuple):
    """A file, from the position where it took this path and content."""

    position: int
    path: str
    blob: Blob | None
    sure: bool = True
    """False once a move had to be guessed."""

    @property
    def oid(self) -> str | None:
        return self.blob and self.blob.oid


class CommitRange:
    def __init__(self, repo: Repo, start: str, end: str) -> None:
        self.repo = repo
        self.start = start
        self.end = end
        self.start_tree = repo.tree(start)

    @cached_property
    def steps(self) -> list[CommitStep]:
        return steps_between(self.repo, self.start, self.end)

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """For each path, the positions at which it has just changed."""
        positions = defaultdict(list)
        for position, step in enumerate(self.steps, 1):
            for path in step.paths:
                positions[path].append(position)
        return dict(positions)

    def step_to(self, position: int) -> CommitStep:
        return self.steps[position - 1]

    def commit_at(self, position: int) -> str:
        return self.step_to(position).arrives_at if position else self.start

    def position_of(self, commit: str | None) -> int | None:
        """Find where the step that makes, or undoes, `commit` ends."""
        return self._commit_positions.get(commit)

    @cached_property
    def _commit_positions(self) -> dict[str | None, int]:
        return {step.commit: position for position, step in enumerate(self.steps, 1) if step.commit}

    def version_at(self, path: str, position: int) -> FileVersion:
        changes = self.positions.get(path, [])
        if earlier := bisect_right(changes, position):
            return FileVersion(position, path, self.step_to(changes[earlier - 1]).blob_after(path))
        return FileVersion(position, path, self.start_tree.blob(path))

    def versions_after(self, version: FileVersion) -> list[FileVersion]:
        """List the later versions at the same path."""
        path = version.path
        later = (position for position in self.positions.get(path, ()) if position > version.position)
        return [FileVersion(at, path, self.step_to(at).blob_after(path), version.sure) for at in later]

    def download(self, paths: Iterable[str]) -> None:
        """In a partial clone that may fetch, get every version at `paths` in one request rather than one a file."""
        if self.repo.may_fetch:
            self.prefetch(version for path in paths for version in self.versions_after(FileVersion(0, path, None)))

    def prefetch(self, versions: Iterable[FileVersion]) -> None:
        self.repo.want([version.blob.oid for version in versions if version.blob])

    def text(self, version: FileVersion) -> bytes:
        return self.repo.file(version.blob, version.path).data if version.blob else b""

    def similarity(self, one: FileVersion, other: FileVersion) -> float:
        return similarity(self.text(one), self.text(other))


class TreeAt(NamedTuple):
    """The tree at a position in a commit range."""

    commit_range: CommitRange
    position: int

    def get(self, path: str) -> File | None:
        blob = self.commit_range.version_at(path, self.position).blob
        return blob and self.commit_range.repo.file(blob, path)

    def files_under(self, folder: str) -> Iterator[str]:
        return self.commit_range.repo.tree(self.commit_range.commit_at(self.position)).files_under(folder)


class Delta(NamedTuple):
    """The lines that one commit left a file with more of, and fewer of. Each side is one text, of sorted lines.

    This is far cheaper than a diff, and serves to choose which of thousands of commits deserve a closer look.
    """

    added: bytes = b""
    removed: bytes = b""

    @classmethod
    def between(cls, old: bytes, new: bytes) -> "Delta":
        # Most paragraphs are the same in both, and there are far fewer of them than of lines.
        paragraphs = _surpluses(_paragraphs(old), _paragraphs(new))
        removed, added = _surpluses(*(Counter(b"\n".join(side).splitlines()) for side in paragraphs))
        return cls(*(b"\n".join(sorted(set(side) - {b""})) for side in (added, removed)))

    @property
    def inverse(self) -> "Delta":
        return Delta(self.removed, self.added)

    def shares_half_of(self, other: "Delta") -> bool:
        balance = 0
        for own_text, other_text in zip(self, other, strict=True):
            lines = set(other_text.splitlines())
            balance += 2 * len(lines.intersection(own_text.splitlines())) - len(lines)
        return balance >= 0


@lru_cache(maxsize=2)  # What comes after one commit comes before the next.
def _paragraphs(text: bytes) -> Counter[bytes]:
    return Counter(text.split(b"\n\n"))


def _surpluses(old: Counter[bytes], new: Counter[bytes]) -> tuple[list[bytes], list[bytes]]:
    """List what each side has more of than the other, as many times as it has more."""
    fewer, more = [], []
    for item in dict(old.items() ^ new.items()):
        growth = new.get(item, 0) - old.get(item, 0)
        fewer += [item] * -growth
        more += [item] * growth
    return fewer, more


class FileHistories(CommitRange):
    """The versions of each file in a commit range, wherever the file moves."""

    def __init__(self, repo: Repo, start: str, end: str) -> None:
        super().__init__(repo, start, end)
        self._histories: dict[tuple[str, int], list[FileVersion]] = {}
        self._changes: dict[str, dict[int, tuple[FileVersion, FileVersion]]] = {}

    def of(self, path: str, position: int = 0) -> Sequence[FileVersion]:
        """List every version of the file that is at `path` at `position`, from there on."""
        if (path, position) not in self._histories:
            versions = [self.version_at(path, position)]
            while more := self._next_stretch(versions):
                versions += more
            self._histories[path, position] = versions
            if self.repo.may_fetch:
                self.prefetch(versions)
        return self._histories[path, position]

    def at(self, path: str, position: int, since: int = 0) -> FileVersion:
        versions = self.of(path, since)
        return versions[bisect_right(versions, position, key=lambda version: version.position) - 1]

    def changes(self, path: str) -> dict[int, tuple[FileVersion, FileVersion]]:
        """Give the versions before and after each change to a file, by position. Have git start on the unread ones."""
        if path not in self._changes:
            pairs = list(pairwise(self.of(path)))
            unread = (pair for pair in pairs if not self.repo.memo.knows(("delta", pair[0].oid, pair[1].oid)))
            self.prefetch(chain.from_iterable(unread))
            self._changes[path] = {after.position: (before, after) for before, after in pairs}
        return self._changes[path]

    def delta(self, path: str, position: int) -> Delta:
        """Return what the step to `position` did to a file, which may be nothing."""
        if position not in self.changes(path):
            return Delta()
        before, after = self.changes(path)[position]
        question = "delta", before.oid, after.oid
        return self.repo.memo.recall(question, lambda: Delta.between(self.text(before), self.text(after)))

    def _next_stretch(self, versions: list[FileVersion]) -> list[FileVersion]:
        """List the versions up to and including the file's next move, deletion or return."""
        last = versions[-1]
        later = self.versions_after(last)
        if not last.blob:
            for version in later:
                if version.blob and (len(versions) == 1 or self._alike(versions[-2], version)):
                    return [version]
            return []
        alive = next((index for index, version in enumerate(later) if not version.blob), len(later))
        lifetime = [last, *later[:alive]]
        if moved := self._move_behind_stub(lifetime):
            return [version for version in later if version.position < moved.position] + [moved]
        if alive == len(later):
            return later
        deletion = later[alive]
        return [*lifetime[1:], self._successor(lifetime[-1], deletion) or deletion]

    def _alike(self, one: FileVersion, other: FileVersion) -> bool:
        return one.blob == other.blob or self.similarity(one, other) >= ALIKE

    def _kept(self, before: FileVersion, after: FileVersion) -> float:
        return self.repo.memo.recall(("kept", before.oid, after.oid), lambda: kept(self.text(before), self.text(after)))

    def _move_behind_stub(self, versions: list[FileVersion]) -> FileVersion | None:
        """Find where the content went, if it left this path while a file stayed there."""
        try:
            if len(versions) > 1 and self._kept(versions[0], versions[-1]) <= ALIKE:
                for before, after in pairwise(versions):
                    if self._kept(before, after) <= _STUB and (moved := self._successor(before, after)):
                        return moved
        except MissingObject:
            pass
        return None

    def _successor(self, before: FileVersion, after: FileVersion) -> FileVersion | None:
        """Find the file that took over the content of `before` at the step that leads to `after`."""
        question = "successor", self.start, self.commit_at(after.position), before, after
        return self.repo.memo.recall(question, lambda: self._find_successor(before, after))

    def _find_successor(self, before: FileVersion, after: FileVersion) -> FileVersion | None:
        name, suffix = posixpath.basename(before.path), posixpath.splitext(before.path)[1]
        identical, namesakes, added = set(), set(), set()
        for path, (old, new) in self.step_to(after.position).changes.items():
            if not new or path == before.path:
                continue
            if new == before.blob != old:
                identical.add(path)
            if posixpath.basename(path) == name:
                namesakes.add(path)
            if not old and posixpath.splitext(path)[1] == suffix:
                added.add(path)
        if identical:
            return self._nearest(before.path, identical, after.position)[0]._replace(sure=before.sure)
        try:
            found = self._most_alike(before, after, namesakes)
            if not (found and found.sure):
                found = self._most_alike(before, after, namesakes | added)
            return found or self._forwarded_to(before, after)
        except MissingObject:  # A partial clone lacks the contents, which leaves only the name to guess by.
            if len(guesses := namesakes & added) != 1:
                return None
            return self.version_at(guesses.pop(), after.position)._replace(sure=False)

    def _most_alike(self, before: FileVersion, after: FileVersion, paths: Iterable[str]) -> FileVersion | None:
        """Choose among `paths` the one whose content is most like that of `before`."""
        candidates = self._nearest(before.path, paths, after.position, _MOST_CANDIDATES)
        self.prefetch((before, *candidates))
        floor = max(_FAINTLY_ALIKE, self.similarity(before, after))
        scores = {}
        for version in candidates:
            score = self.similarity(before, version)
            previous = self.version_at(version.path, after.position - 1)
            # A file that was already this much like ours is a look-alike, and not where ours went.
            if score >= floor and score > 2 * self.similarity(before, previous):
                scores[version] = score
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_RIVALS]
        ranked = [version for version in ranked if not self._has_rival(before, version, scores[version])]
        if not ranked:
            return None
        best, *others = ranked
        is_alone = all(scores[other] < _CLOSE_SECOND * scores[best] for other in others)
        return best._replace(sure=before.sure and is_alone and scores[best] >= ALIKE)

    def _has_rival(self, before: FileVersion, candidate: FileVersion, score: float) -> bool:
        """Return True if `candidate` is more like another file that the same commit deleted."""
        changes = self.step_to(candidate.position).changes
        deleted = [path for path, (_, new) in changes.items() if not new and path != before.path]
        rivals = self._nearest(candidate.path, deleted, candidate.position - 1)
        self.prefetch(rivals)
        return any(self.similarity(rival, candidate) > score for rival in rivals)

    def _forwarded_to(self, before: FileVersion, stub: FileVersion) -> FileVersion | None:
        """Find the copy that a forwarding header includes, since a large move is often made in two commits."""
        included = set(includes_in(self.text(stub))) - {before.path}
        for copy in self._nearest(before.path, included, stub.position):
            if copy.blob and self._alike(before, copy):
                return copy._replace(sure=before.sure)
        return None

    def _nearest(self, path: str, others: Iterable[str], position: int, most: int = _MOST_RIVALS) -> list[FileVersion]:
        """Return the versions at `position` of those `others` whose names are most like `path`, the nearest first."""
        from rapidfuzz.fuzz import ratio

        name = posixpath.basename(path)
        ranked = sorted(others, key=lambda other: (-ratio(name, posixpath.basename(other)), -ratio(path, other), other))
        return [self.version_at(other, position) for other in ranked[:most]]
