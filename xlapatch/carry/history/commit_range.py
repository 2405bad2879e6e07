"""The way through history from one commit to another, and what each path held along it.

A position is a number of steps taken: 0 is the start, and `len(steps)` is the end.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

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
            for path in step.changes:
                positions[path].append(position)
        return dict(positions)

    def step_to(self, position: int) -> CommitStep:
        return self.steps[position - 1]

    def commit_at(self, position: int) -> str:
        return self.step_to(position).arrives_at if position else self.start

    def position_of(self, commit: str) -> int | None:
        """Where the step that makes, or undoes, `commit` ends."""
        return self._commit_positions.get(commit)

    @cached_property
    def _commit_positions(self) -> dict[str | None, int]:
        return {step.commit: position for position, step in enumerate(self.steps, 1)}

    def version_at(self, path: str, position: int) -> FileVersion:
        earlier = self.positions.get(path, [])[: bisect_right(self.positions.get(path, []), position)]
        blob = self.step_to(earlier[-1]).changes[path][1] if earlier else self.start_tree.blob(path)
        return FileVersion(position, path, blob)

    def versions_after(self, version: FileVersion) -> list[FileVersion]:
        """The later versions at the same path."""
        positions = self.positions.get(version.path, [])
        later = positions[bisect_right(positions, version.position) :]
        return [FileVersion(at, version.path, self.step_to(at).changes[version.path][1], version.sure) for at in later]

    def download(self, paths: Iterable[str]) -> None:
        """In a partial clone that may fetch, get every version at `paths` in one request rather than one a file."""
        if self.repo.may_fetch:
            versions = (version for path in paths for version in self.versions_after(FileVersion(0, path, None)))
            self.repo.want([version.blob.oid for version in versions if version.blob])

    def file(self, version: FileVersion) -> File | None:
        return self.repo.file(version.blob, version.path) if version.blob else None

    def text(self, version: FileVersion) -> bytes:
        return self.repo.file(version.blob, version.path).data if version.blob else b""


class Waypoint:
    """The tree at a position on a route. Finding a file in it reads no folder listings."""

    def __init__(self, commit_range: CommitRange, position: int) -> None:
        self._commit_range = commit_range
        self._position = position

    def get(self, path: str) -> File | None:
        return self._commit_range.file(self._commit_range.version_at(path, self._position))

    def files_under(self, folder: str) -> Iterator[str]:
        return self._commit_range.repo.tree(self._commit_range.commit_at(self._position)).files_under(folder)
