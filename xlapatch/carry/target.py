"""Holds the tree that a series is being merged onto, and finds the series' files, functions and lines in it.

A patch names a file by its path at the base. Upstream or an earlier patch may have put it elsewhere since.
"""

import posixpath
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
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


class TargetTree:
    """The tree at `position` in the range of `histories`, by default its end. With no history, no file has moved."""

    def __init__(self, tree: Tree, histories: FileHistories | None, position: int = sys.maxsize) -> None:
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
        other = copy(self)
        other.histories = histories
        return other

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
        version = self.histories.at(path, self._position)
        return version.blob and version

    def place_new(self, file: FileChange) -> FileVersion:
        """Tell where a new file belongs: where upstream has it already, or where the rest of its folder went."""
        histories, path = self.histories, file.new_path
        here = FileVersion(0, path, None)
        if not histories or not file.new or not histories.steps or self.tree.get(path):
            return here
        base = histories.start_tree
        version = histories.at(path, self._position)
        if version.blob and not base.blob(path):
            is_ours = similarity(file.new.data, histories.text(version)) >= ALIKE
            return version if is_ours else here

        folder, name = posixpath.split(path)
        if not folder or any(self.tree.below.files_under(folder)):
            return here
        siblings = (other for other in base.files_under(folder) if posixpath.dirname(other) == folder)
        moved = [histories.at(sibling, self._position) for sibling in islice(siblings, _SIBLINGS_ASKED)]
        folders = Counter(posixpath.dirname(version.path) for version in moved if version.blob)
        if not folders:
            return here
        return FileVersion(0, posixpath.join(max(folders, key=folders.__getitem__), name), None, sure=False)

    def files_that_have(self, sought: Function | Line, path: str, others: int = 0, since: int = 0) -> Iterator[str]:
        """List the files that now have what was in `path` at the position `since`, beside `others` that were like it.

        It has moved only if the commit that took it from one file gave it to another. It is followed on from there.
        """
        if not (histories := self.histories):
            return
        recall = histories.repo.memo.recall

        def copies(version: FileVersion) -> int:
            return recall(("copies", sought, version.oid), lambda: sought.copies_in(histories.text(version)))

        versions = [version for version in histories.of(path, since) if version.position <= self._position]
        losses = ((before, after) for after, before in pairwise(reversed(versions)) if copies(before) > copies(after))
        is_here = copies(versions[-1]) > others
        if (is_here and not others) or not (loss := next(losses, None)):
            if is_here:
                yield versions[-1].path
            return
        before, after = loss
        step = histories.commit_at(after.position - 1), histories.commit_at(after.position)
        search = partial(_gainers, histories, copies, before, after)
        for gainer, had in recall(("gainers", sought, step, before.path, after.path), search):
            yield from self.files_that_have(sought, gainer, had, after.position)


def _gainers(
    commits: CommitRange, copies: Callable[[FileVersion], int], before: FileVersion, after: FileVersion
) -> list[tuple[str, int]]:
    """Find the files that got something in the commit which took it from `before`, and how many like it each had."""
    suffixes = SUFFIXES.get(Language.of(before.path)) or posixpath.splitext(before.path)[1]
    paths = [path for path in commits.step_to(after.position).paths if path.endswith(suffixes)]
    paths.sort(key=lambda path: -len(posixpath.commonprefix([path, before.path])))
    changes = {
        commits.version_at(path, after.position): commits.version_at(path, after.position - 1)
        for path in paths[:_MOST_FILES_SEARCHED]
        if path not in (before.path, after.path)
    }
    commits.prefetch(changes)
    found = []
    for gainer, earlier in changes.items():
        if copies(gainer) and copies(gainer) > copies(earlier):
            # If a namesake left another file in the same commit, the one that arrived may be that.
            losers = (old for new, old in changes.items() if not copies(new) and copies(old))
            score = commits.similarity(before, gainer)
            if all(commits.similarity(loser, gainer) < score for loser in losers):
                found.append((gainer.path, copies(earlier)))
    return found
