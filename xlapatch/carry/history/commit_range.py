"""Lists the commits that lead from one revision to another, what each path held at each, and what each changed.

A position is a number of steps taken: 0 is the start, and `len(steps)` is the end. The steps are read once, so finding
a path at any position reads no folder listings.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from xlapatch.carry.text.tokens import WORD
from xlapatch.repo.history import CommitStep, steps_between
from xlapatch.repo.objects import Blob, Repo
from xlapatch.system.trees import File


class FileVersion(NamedTuple):
    """A file, from the position where it took this path and content."""

    position: int
    path: str
    blob: Blob | None
    sure: bool = True
    """False once a move had to be guessed."""

    @property
    def oid(self) -> str | None:
        return self.blob.oid if self.blob else None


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

    def position_of(self, commit: str) -> int | None:
        """Find where the step that makes, or undoes, `commit` ends."""
        return self._commit_positions.get(commit)

    @cached_property
    def _commit_positions(self) -> dict[str | None, int]:
        return {step.commit: position for position, step in enumerate(self.steps, 1)}

    def version_at(self, path: str, position: int) -> FileVersion:
        earlier = self.positions.get(path, [])[: bisect_right(self.positions.get(path, []), position)]
        blob = self.step_to(earlier[-1]).blob_after(path) if earlier else self.start_tree.blob(path)
        return FileVersion(position, path, blob)

    def versions_after(self, version: FileVersion) -> list[FileVersion]:
        """List the later versions at the same path."""
        positions = self.positions.get(version.path, [])
        later = positions[bisect_right(positions, version.position) :]
        return [FileVersion(at, version.path, self.step_to(at).blob_after(version.path), version.sure) for at in later]

    def download(self, paths: Iterable[str]) -> None:
        """In a partial clone that may fetch, get every version at `paths` in one request rather than one a file."""
        if self.repo.may_fetch:
            self.prefetch(version for path in paths for version in self.versions_after(FileVersion(0, path, None)))

    def prefetch(self, versions: Iterable[FileVersion]) -> None:
        self.repo.want([version.blob.oid for version in versions if version.blob])

    def text(self, version: FileVersion) -> bytes:
        return self.repo.file(version.blob, version.path).data if version.blob else b""


class TreeAt(NamedTuple):
    """The tree at a position in a commit range."""

    commit_range: CommitRange
    position: int

    def get(self, path: str) -> File | None:
        blob = self.commit_range.version_at(path, self.position).blob
        return self.commit_range.repo.file(blob, path) if blob else None

    def files_under(self, folder: str) -> Iterator[str]:
        return self.commit_range.repo.tree(self.commit_range.commit_at(self.position)).files_under(folder)


@dataclass(frozen=True)
class Lines:
    text: bytes
    """The lines, sorted and each once."""

    @cached_property
    def lines(self) -> frozenset[bytes]:
        return frozenset(self.text.splitlines())

    @property
    def terms(self) -> list[bytes]:
        """The lines without their indentation, and their words. Keeping them would take too much memory."""
        return [*map(bytes.strip, self.text.splitlines()), *WORD.findall(self.text)]


@dataclass(frozen=True)
class Delta:
    """The lines that one commit left a file with more of, and fewer of.

    This is far cheaper than a diff, and serves to choose which of thousands of commits deserve a closer look.
    """

    added: Lines
    removed: Lines

    @classmethod
    def between(cls, old: bytes, new: bytes) -> "Delta":
        # Most paragraphs are the same in both, and there are far fewer of them than of lines.
        paragraphs = _surpluses(_paragraphs(old), _paragraphs(new))
        removed, added = _surpluses(*(Counter(b"\n".join(side).splitlines()) for side in paragraphs))
        return cls(*(Lines(b"\n".join(sorted(set(side) - {b""}))) for side in (added, removed)))

    @property
    def inverse(self) -> "Delta":
        return Delta(self.removed, self.added)

    def shares_half_of(self, other: "Delta") -> bool:
        shared = len(self.added.lines & other.added.lines) + len(self.removed.lines & other.removed.lines)
        return 2 * shared >= len(other.added.lines) + len(other.removed.lines)


KnownDeltas = dict[tuple[str | None, str | None], Delta]


@lru_cache(maxsize=2)  # What comes after one commit comes before the next.
def _paragraphs(text: bytes) -> Counter[bytes]:
    return Counter(text.split(b"\n\n"))


def _surpluses(old: Counter[bytes], new: Counter[bytes]) -> tuple[list[bytes], list[bytes]]:
    """List what each side has more of than the other, as many times as it has more."""
    growth = {item: new.get(item, 0) - old.get(item, 0) for item, _ in old.items() ^ new.items()}
    fewer, more = ([item for item, count in growth.items() for _ in range(sign * count)] for sign in (-1, 1))
    return fewer, more
