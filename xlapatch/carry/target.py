"""Holds the tree that a series is being merged onto, and finds the series' files, functions and lines in it.

A patch names a file by its path at the base. Upstream or an earlier patch may have put it elsewhere since.
"""

import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

from xlapatch.carry.history import ALIKE, CommitRange, FileHistories, FileVersion, TreeAt
from xlapatch.source.languages import SUFFIXES, Language
from xlapatch.source.outline import last_word, scopes_named
from xlapatch.source.tokens import is_statement, occurrences, similarity, words_of
from xlapatch.system.trees import Change, FileChange, Overlay, Tree, writes_of

_MOST_FILES_SEARCHED = 300
_LONGEST_LINE = 200
_SIBLINGS_ASKED = 8  # Where these few files of a folder went is taken for where the folder went.


class Function(NamedTuple):
    """A function that may have moved. Its overloads count as one."""

    name: str

    def copies_in(self, text: bytes) -> int:
        return last_word(self.name).encode() in text and any(scopes_named(text, self.name, any_class=True))


class Line(NamedTuple):
    """A line that may have moved, and been reworded a little. A copy has its `key` word, and half of all the words."""

    key: bytes
    words: frozenset[bytes]

    def copies_in(self, text: bytes) -> int:
        copies = 0
        for offset in occurrences(text, self.key):
            line = text[text.rfind(b"\n", 0, offset) + 1 : offset + _LONGEST_LINE].partition(b"\n")[0]
            words = words_of(line)
            copies += is_statement(line) and 2 * len(words & self.words) >= len(words | self.words)
        return copies


Sought = Function | Line


class TargetTree:
    """The tree at `position` in the range of `histories`, by default its end. With no history, no file has moved."""

    def __init__(self, tree: Tree, histories: FileHistories | None, position: int | None = None) -> None:
        self.tree = Overlay(tree)
        self.histories = histories
        self._position = position
        self._placed: dict[str, str] = {}
        """Where the files that earlier patches made or renamed have gone, by their paths in those patches."""

    @classmethod
    def at_position(cls, histories: FileHistories, position: int) -> "TargetTree":
        return cls(TreeAt(histories, position), histories, position)

    def following(self, histories: FileHistories | None) -> "TargetTree":
        """Return the same tree as reached through other commits, for a patch that has a base of its own."""
        other = TargetTree(self.tree.below, histories)
        other.tree, other._placed = self.tree, self._placed
        return other

    @property
    def position(self) -> int:
        if self._position is None and self.histories:
            return len(self.histories.steps)
        return self._position or 0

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
        return version.blob and version

    def place_new(self, file: FileChange) -> FileVersion:
        """Tell where a new file belongs: where upstream has it already, or where the rest of its folder went."""
        histories, path = self.histories, file.new_path
        here = FileVersion(0, path, None)
        if not histories or not file.new or not histories.steps or self.tree.get(path):
            return here
        base = histories.start_tree
        version = histories.at(path, self.position)
        if version.blob and not base.blob(path):
            is_ours = similarity(file.new.data, histories.text(version)) >= ALIKE
            return version if is_ours else here

        folder, name = posixpath.split(path)
        if not folder or any(self.tree.below.files_under(folder)):
            return here
        siblings = (other for other in base.files_under(folder) if posixpath.dirname(other) == folder)
        moved = [histories.at(sibling, self.position) for sibling in islice(siblings, _SIBLINGS_ASKED)]
        folders = Counter(posixpath.dirname(version.path) for version in moved if version.blob)
        if not folders:
            return here
        return FileVersion(0, posixpath.join(max(folders, key=folders.__getitem__), name), None, sure=False)

    def files_that_have(self, sought: Sought, path: str, others: int = 0, since: int = 0) -> Iterator[str]:
        """List the files that now have what was in `path` at the position `since`, beside `others` that were like it.

        It has moved only if the commit that took it from one file gave it to another. It is followed on from there.
        """
        if not self.histories:
            return
        commit_range = self.histories
        copies = partial(_copies, commit_range, sought)
        versions = [version for version in self.histories.of(path, since) if version.position <= self.position]
        losses = ((before, after) for after, before in pairwise(reversed(versions)) if copies(before) > copies(after))
        is_here = copies(versions[-1]) > others
        if (is_here and not others) or not (loss := next(losses, None)):
            if is_here:
                yield versions[-1].path
            return
        before, after = loss
        question = "gainers", sought, commit_range.commit_at(after.position - 1), commit_range.commit_at(after.position)
        search = partial(_gainers, commit_range, sought, before, after)
        for gainer, had in commit_range.repo.memo.recall((*question, before.path, after.path), search):
            yield from self.files_that_have(sought, gainer, had, after.position)


def _copies(commit_range: CommitRange, sought: Sought, version: FileVersion) -> int:
    question = "copies", sought, version.oid
    return commit_range.repo.memo.recall(question, lambda: sought.copies_in(commit_range.text(version)))


def _gainers(
    commit_range: CommitRange, sought: Sought, before: FileVersion, after: FileVersion
) -> list[tuple[str, int]]:
    """Find the files that got something in the commit which took it from `before`, and how many like it each had."""
    copies, text = partial(_copies, commit_range, sought), commit_range.text
    suffixes = SUFFIXES.get(Language.of(before.path)) or posixpath.splitext(before.path)[1]
    paths = [path for path in commit_range.step_to(after.position).paths if path.endswith(suffixes)]
    paths.sort(key=lambda path: -len(posixpath.commonprefix([path, before.path])))
    changes = {
        commit_range.version_at(path, after.position): commit_range.version_at(path, after.position - 1)
        for path in paths[:_MOST_FILES_SEARCHED]
        if path not in (before.path, after.path)
    }
    commit_range.prefetch(changes)
    found = []
    for gainer, earlier in changes.items():
        if copies(gainer) and copies(gainer) > copies(earlier):
            # If a namesake left another file in the same commit, the one that arrived may be that.
            losers = (old for new, old in changes.items() if not copies(new) and copies(old))
            score, *rival_scores = (similarity(text(version), text(gainer)) for version in (before, *losers))
            if all(rival < score for rival in rival_scores):
                found.append((gainer.path, copies(earlier)))
    return found
