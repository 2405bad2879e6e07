"""Holds the tree that a series is being merged onto, and finds the series' files and functions in it.

A patch names a file by its path at the base. Upstream or an earlier patch may have put it elsewhere since.
"""

import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise

from xlapatch.carry.history.commit_range import CommitRange, FileVersion, TreeAt
from xlapatch.carry.history.files import ALIKE, FileHistories
from xlapatch.carry.text.tokens import similarity
from xlapatch.diffs.scopes import last_word, scopes_named
from xlapatch.system.trees import Change, FileChange, Overlay, Tree, writes_of

_MOST_FILES_SEARCHED = 300
_SOURCES = (".cc", ".h", ".cu", ".c", ".inc")


class TargetTree:
    """The tree at `position` in the range of `histories`, by default its end. With no history, no file has moved."""

    def __init__(self, tree: Tree, histories: FileHistories | None, position: int | None = None) -> None:
        self.tree = Overlay(tree)
        self.histories = histories
        self._position = position
        self._placed: dict[str, str] = {}
        self._gained_by: dict[tuple[str, str], list[str]] = {}

    @classmethod
    def at_position(cls, histories: FileHistories, position: int) -> "TargetTree":
        return cls(TreeAt(histories.commit_range, position), histories, position)

    def following(self, histories: FileHistories | None) -> "TargetTree":
        """Return the same tree as reached through other commits, for a patch that has a base of its own."""
        other = TargetTree(self.tree.below, histories)
        other.tree, other._placed = self.tree, self._placed
        return other

    @property
    def position(self) -> int:
        if self._position is not None:
            return self._position
        return len(self.histories.commit_range.steps) if self.histories else 0

    def accept(self, written: Change, carried: Change) -> None:
        """Add a patch, so that later ones merge on top of it and find the files that it made or renamed."""
        self.tree.write(writes_of(carried))
        made = {file.new_path for file in carried if file.takes_new_path}
        for file in written:
            if file.takes_new_path:
                path = file.new_path if file.new_path in made else self.place_new(file).path
                if path in made:
                    self._placed[file.new_path] = path

    def find(self, path: str) -> FileVersion | None:
        """Find the file that the series knows as `path`. Return None if upstream deleted it."""
        if path in self._placed or not self.histories:
            return FileVersion(0, self._placed.get(path, path), None)
        version = self.histories.at(path, self.position)
        return version if version.blob else None

    def place_new(self, file: FileChange) -> FileVersion:
        """Tell where a new file belongs: where upstream has it already, or where the rest of its folder went."""
        here = FileVersion(0, file.new_path, None)
        if not self.histories or not file.new or not self.histories.commit_range.steps or self.tree.get(file.new_path):
            return here
        commit_range, (folder, name) = self.histories.commit_range, posixpath.split(file.new_path)
        version = self.histories.at(file.new_path, self.position)
        if version.blob and not commit_range.start_tree.blob(file.new_path):
            return version if similarity(file.new.data, commit_range.text(version)) >= ALIKE else here
        if not folder or any(self.tree.below.files_under(folder)):
            return here
        siblings = (path for path in commit_range.start_tree.files_under(folder) if posixpath.dirname(path) == folder)
        moved = [self.histories.at(path, self.position) for path in islice(siblings, 8)]
        folders = Counter(posixpath.dirname(version.path) for version in moved if version.blob).most_common(1)
        return FileVersion(0, posixpath.join(folders[0][0], name), None, sure=False) if folders else here

    def files_that_gained(self, path: str, function: str) -> list[str]:
        """List the other files that `function` may have moved to from `path`."""
        if (path, function) not in self._gained_by:
            self._gained_by[path, function] = list(self._search(path, 0, function))
        return self._gained_by[path, function]

    def _search(self, path: str, since: int, function: str) -> Iterator[str]:
        """Follow a function from file to file. It moved only if the commit that took it from one gave it to another."""
        if not self.histories:
            return
        commit_range = self.histories.commit_range
        has = partial(_has_function, commit_range, function)

        versions = [version for version in self.histories.of(path, since) if version.position <= self.position]
        if has(versions[-1]):
            if since:
                yield versions[-1].path
            return
        loss = next((pair for pair in reversed(list(pairwise(versions))) if has(pair[0])), None)
        if not loss:
            return
        question = (
            "gainers",
            function,
            commit_range.commit_at(loss[1].position - 1),
            commit_range.commit_at(loss[1].position),
            loss[0].path,
            loss[1].path,
        )
        for gainer in commit_range.repo.memo.recall(question, lambda: list(_gainers(commit_range, function, *loss))):
            yield from self._search(gainer, loss[1].position, function)


def _has_function(commit_range: CommitRange, function: str, version: FileVersion) -> bool:
    def answer() -> bool:
        text = commit_range.text(version)
        return last_word(function).encode() in text and any(scopes_named(text, function, any_class=True))

    return commit_range.repo.memo.recall(("has function", function, version.oid), answer)


def _gainers(commit_range: CommitRange, function: str, before: FileVersion, after: FileVersion) -> Iterator[str]:
    """Find the files that got a function in the commit which took it from `before`."""
    has = partial(_has_function, commit_range, function)
    kinds = _SOURCES if before.path.endswith(_SOURCES) else (posixpath.splitext(before.path)[1] or "BUILD",)
    others = [other for other in commit_range.step_to(after.position).paths if other.endswith(kinds)]
    others.sort(key=lambda other: -len(posixpath.commonprefix([other, before.path])))
    changed = [
        (commit_range.version_at(other, after.position - 1), commit_range.version_at(other, after.position))
        for other in others[:_MOST_FILES_SEARCHED]
        if other not in (before.path, after.path)
    ]
    commit_range.prefetch(new for _, new in changed)
    for gainer in (new for old, new in changed if has(new) and not has(old)):
        # If a namesake left another file in the same commit, the one that arrived may be that.
        losers = (old for old, new in changed if not has(new) and has(old))
        score = similarity(commit_range.text(before), commit_range.text(gainer))
        if all(similarity(commit_range.text(loser), commit_range.text(gainer)) < score for loser in losers):
            yield gainer.path
