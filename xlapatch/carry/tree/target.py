"""The tree that a series is being carried onto, and where each of the series' files is in it."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise

from xlapatch.carry.history.commit_range import FileVersion, Waypoint
from xlapatch.carry.history.files import ALIKE, FileHistories
from xlapatch.carry.text.tokens import similarity
from xlapatch.diffs.scopes import last_word, scopes_named
from xlapatch.system.trees import Change, FileChange, Overlay, Tree, writes_of

_MOST_FILES_SEARCHED = 300
_SOURCES = (".cc", ".h", ".cu", ".c", ".inc")


class TargetTree:
    """`tree` is what lies at `position` on the route of `histories`. Without history, files stay at their paths."""

    def __init__(self, tree: Tree, histories: FileHistories | None, position: int | None = None) -> None:
        self.tree = Overlay(tree)
        self.histories = histories
        self._position = position
        self._placed: dict[str, str] = {}
        self._homes: dict[tuple[str, str], list[str]] = {}

    @classmethod
    def along(cls, histories: FileHistories, position: int) -> "TargetTree":
        return cls(Waypoint(histories.commit_range, position), histories, position)

    def following(self, histories: FileHistories | None) -> "TargetTree":
        """The same tree, reached by another route: for a patch that has a base of its own."""
        other = TargetTree(self.tree.below, histories)
        other.tree, other._placed = self.tree, self._placed
        return other

    @property
    def position(self) -> int:
        return (
            len(self.histories.commit_range.steps) if self._position is None and self.histories else self._position or 0
        )

    def accept(self, written: Change, carried: Change) -> None:
        """Add a patch, so that later ones land on top of it and find the files that it made or renamed."""
        self.tree.write(writes_of(carried))
        made = {file.new_path for file in carried if file.takes_new_path}
        for file in written:
            if file.takes_new_path:
                path = file.new_path if file.new_path in made else self.place_new(file).path
                if path in made:
                    self._placed[file.new_path] = path

    def find(self, path: str) -> FileVersion | None:
        """Where the file that the series knows as `path` is; None if upstream deleted it."""
        if path in self._placed or not self.histories:
            return FileVersion(0, self._placed.get(path, path), None)
        version = self.histories.at(path, self.position)
        return version if version.blob else None

    def place_new(self, file: FileChange) -> FileVersion:
        """Where a new file belongs: where upstream has it already, or where the rest of its folder went."""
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
        along = [self.histories.at(path, self.position) for path in islice(siblings, 8)]
        folders = Counter(posixpath.dirname(version.path) for version in along if version.blob).most_common(1)
        return FileVersion(0, posixpath.join(folders[0][0], name), None, sure=False) if folders else here

    def homes_of(self, path: str, function: str) -> list[str]:
        """The other files that `function` may have moved to from `path`."""
        if (path, function) not in self._homes:
            self._homes[path, function] = list(self._search(path, 0, function))
        return self._homes[path, function]

    def _search(self, path: str, since: int, function: str) -> Iterator[str]:
        """A function has moved only if the commit that took it from one file gave it to another."""
        if not self.histories:
            return
        commit_range = self.histories.commit_range
        word = last_word(function).encode()

        def has(version: FileVersion) -> bool:
            text = commit_range.text(version)
            return word in text and any(scopes_named(text, function, any_class=True))

        along = [version for version in self.histories.of(path, since) if version.position <= self.position]
        if has(along[-1]):
            yield from [along[-1].path] if since else []
            return
        before, after = next(((one, other) for one, other in reversed(list(pairwise(along))) if has(one)), (None, None))
        if not before or not after:
            return
        kinds = _SOURCES if before.path.endswith(_SOURCES) else (posixpath.splitext(path)[1] or "BUILD",)
        others = [other for other in commit_range.step_to(after.position).changes if other.endswith(kinds)]
        others.sort(key=lambda other: -len(posixpath.commonprefix([other, before.path])))
        versions = [
            (commit_range.version_at(other, after.position - 1), commit_range.version_at(other, after.position))
            for other in others[:_MOST_FILES_SEARCHED]
            if other not in (before.path, after.path)
        ]
        commit_range.repo.want([new.blob.oid for _, new in versions if new.blob])
        for gainer in (new for old, new in versions if has(new) and not has(old)):
            # If a namesake left another file in the same commit, the one that arrived may be that.
            losers = (old for old, new in versions if not has(new) and has(old))
            score = similarity(commit_range.text(before), commit_range.text(gainer))
            if all(similarity(commit_range.text(loser), commit_range.text(gainer)) < score for loser in losers):
                yield from self._search(gainer.path, after.position, function)
