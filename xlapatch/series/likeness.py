"""Tells which patch is which, by the lines that each adds and removes, and pairs a branch's commits with entries.

This only decides which name a patch goes by. What a patch does to the source is always proved apart from it.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from xlapatch.checkout.branch import message_of
from xlapatch.diffs.lines import texts_of
from xlapatch.diffs.model import ADDED, REMOVED, Patch
from xlapatch.manifest.schema import Entry
from xlapatch.series.commits import BranchCommit
from xlapatch.system.text import split_lines
from xlapatch.system.trees import Change

Edits = Counter[tuple[str, int, bytes]]
"""For each file's name: the lines that it gains (+1) and loses (-1), and one item (0) for being changed at all."""
_WORD = re.compile(rb"\w")


def edits_of_patch(patch: Patch) -> Edits:
    edits: Edits = Counter()
    for file in patch.files:
        old, new = ([line for hunk in file.hunks for line in hunk.side(tag)] for tag in (REMOVED, ADDED))
        edits.update(_net(file.path, old, new))
    return edits


def edits_of_change(change: Change) -> Edits:
    edits: Edits = Counter()
    for file in change:
        old, new = texts_of(file)
        if any(side.binary for side in (file.old, file.new) if side):
            old = new = b""
        edits.update(_net(file.new_path, split_lines(old), split_lines(new)))
    return edits


def _net(path: str, old: Iterable[bytes], new: Iterable[bytes]) -> Iterator[tuple[str, int, bytes]]:
    """Count the net gain of each line, which is the same however a diff pairs the lines up."""
    name = posixpath.basename(path)  # A file may have moved to another folder.
    before, after = Counter(map(bytes.strip, old)), Counter(map(bytes.strip, new))
    yield name, 0, b""
    for sign, lines in (1, after - before), (-1, before - after):
        yield from ((name, sign, line) for line in lines.elements() if _WORD.search(line))


def _files(edits: Edits) -> set[str]:
    return {name for name, _, _ in edits}


def only_lines(edits: Edits) -> Edits:
    return Counter({(name, sign, line): count for (name, sign, line), count in edits.items() if sign})


def shared(one: Edits, other: Edits) -> int:
    return (one & other).total()


def is_mostly_in(part: Edits, whole: Edits) -> bool:
    return 2 * shared(part, whole) > part.total()


def reverse(edits: Edits) -> Edits:
    return Counter({(name, -sign, line): count for (name, sign, line), count in edits.items()})


class Pairing:
    """Works out which entry each commit of a branch is, so that the entries keep their names, keys and comments.

    The best evidence is the line in which `apply --commit` names the patch. A commit that has lost it is known by the
    hash that its patch was imported from, or by what it changes. Commits are given by their position in the branch.
    """

    def __init__(self, entries: Sequence[Entry], patches: Mapping[str, Patch], commits: Sequence[BranchCommit]) -> None:
        self.entries: dict[int, Entry] = {}
        self._commits = commits
        self._free = {entry.name: entry for entry in entries}
        self._positions = {name: position for position, name in enumerate(self._free)}
        self._new = [edits_of_change(commit.change) for commit in commits]
        self._old: dict[str, Edits] = {name: Counter() for name in self._free}
        self._old |= {name: edits_of_patch(patch) for name, patch in patches.items()}
        self._origins = {entry.name: message_of(entry, patches.get(entry.name)) for entry in entries}
        by_hash, by_file = defaultdict(list), defaultdict(list)
        for name, origin in self._origins.items():
            by_hash[origin.commit].append(name)
            for file in _files(self._old[name]):
                by_file[file].append(name)
        # A commit is compared only with the patches that change one of its files.
        self._near = [{name for file in _files(edits) for name in by_file[file]} for edits in self._new]
        self._pair(lambda index: commits[index].names[:1])
        self._pair(lambda index: by_hash[commits[index].origin.commit])
        self._pair(lambda index: commits[index].names)
        self._pair(self._with_same_edits)
        self._pair(self._with_same_subject)
        self._pair(self._alike)

    def _pair(self, candidates_of: Callable[[int], Sequence[str]]) -> None:
        """Pair the free commits with their candidates one to one, those with the most in common first."""
        candidates = [
            (-shared(self._old[name], edits), index, self._positions[name], name)
            for index, edits in enumerate(self._new)
            if index not in self.entries
            for name in candidates_of(index)
            if name in self._free
        ]
        for _, index, _, name in sorted(candidates):
            if index not in self.entries and name in self._free:
                self.entries[index] = self._free.pop(name)

    def _free_near(self, index: int) -> list[Entry]:
        return [self._free[name] for name in self._near[index] if name in self._free]

    def _has_subject(self, index: int, entry: Entry) -> bool:
        return self._origins[entry.name].subject == self._commits[index].origin.subject

    def _with_same_edits(self, index: int) -> list[str]:
        same = (entry for entry in self._free_near(index) if self._old[entry.name] == self._new[index])
        return [entry.name for entry in same if entry.on or self._has_subject(index, entry)]

    def _with_same_subject(self, index: int) -> list[str]:
        return [entry.name for entry in self._free_near(index) if entry.on and self._has_subject(index, entry)]

    def _alike(self, index: int) -> list[str]:
        old, new = self._old, self._new[index]
        names = (entry.name for entry in self._free_near(index) if entry.on)
        return [name for name in names if is_mostly_in(old[name], new) or is_mostly_in(new, old[name])]

    def squashed(self, unseen: Collection[str]) -> dict[str, int]:
        """For each entry with no commit of its own, find the commit that took in its change.

        A patch that the branch is not known to have had, which is one of `unseen`, must be in that commit whole.
        """
        named, found = dict[str, int](), dict[str, int]()
        for index, commit in enumerate(self._commits):
            gain = self._new[index]
            if own := self.entries.get(index):  # What its own patch did all along is no sign that it took in another.
                gain = gain - only_lines(self._old[own.name])
            for name in commit.names:
                if name in self._free and not self._free[name].retired:
                    named.setdefault(name, index)
            for entry in self._free_near(index):
                edits = self._old[entry.name]
                is_whole = only_lines(edits) and edits <= gain
                if entry.on and (is_whole or (entry.name not in unseen and is_mostly_in(edits, gain))):
                    found.setdefault(entry.name, index)
        return found | named

    def split_from(self, index: int) -> str | None:
        """For a commit with no entry, find the patch that its change was part of."""
        near = sorted(self._near[index], key=self._positions.__getitem__)
        wholes = (name for name in near if is_mostly_in(self._new[index], self._old[name]))
        names = chain(self._commits[index].names, wholes)
        return next((name for name in names if name in self._old and name not in self._free), None)
