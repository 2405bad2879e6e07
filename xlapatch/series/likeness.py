"""Tells which patch is which, by the lines that each adds and removes, and pairs a branch's commits with entries.

This only decides which name a patch goes by. What a patch does to the source is always proved apart from it.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from xlapatch.checkout.branch import message_of
from xlapatch.diffs.lines import split_lines, texts_of
from xlapatch.diffs.model import ADDED, REMOVED, Patch
from xlapatch.manifest.schema import Entry
from xlapatch.series.commits import BranchCommit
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
        is_binary = any(side.binary for side in (file.old, file.new) if side)
        old, new = (b"", b"") if is_binary else texts_of(file)
        edits.update(_net(file.new_path, split_lines(old), split_lines(new)))
    return edits


def _net(path: str, old: Iterable[bytes], new: Iterable[bytes]) -> Iterator[tuple[str, int, bytes]]:
    """Count the net gain of each line, which is the same however a diff pairs the lines up."""
    name = posixpath.basename(path)  # A file may have moved to another folder.
    before, after = (Counter(line.strip() for line in lines if _WORD.search(line)) for lines in (old, new))
    yield name, 0, b""
    yield from ((name, 1, line) for line in (after - before).elements())
    yield from ((name, -1, line) for line in (before - after).elements())


def shared(one: Edits, other: Edits) -> int:
    return (one & other).total()


def is_mostly_in(part: Edits, whole: Edits) -> bool:
    return 2 * shared(part, whole) > part.total()


def reverse(edits: Edits) -> Edits:
    return Counter({(name, -sign, line): count for (name, sign, line), count in edits.items()})


@dataclass(frozen=True)
class Pairing:
    """Which entry each commit of a branch is. Commits are given by their position in the branch."""

    entries: dict[int, Entry]
    squashed: dict[str, int]
    """For an entry with no commit of its own, the commit that took in its change."""
    split_from: dict[int, str]
    """For a commit with no entry, the patch that its change was part of."""


def pair(entries: Sequence[Entry], patches: Mapping[str, Patch], commits: Sequence[BranchCommit]) -> Pairing:
    """Pair commits with entries, so that the entries keep their names, keys and comments."""
    old: dict[str, Edits] = {entry.name: Counter() for entry in entries}
    old |= {name: edits_of_patch(patch) for name, patch in patches.items()}
    new = [edits_of_change(commit.change) for commit in commits]
    paired = _match(entries, patches, commits, old, new)
    taken = {entry.name for entry in paired.values()}

    # What a commit's own patch did all along is no sign that it took in another.
    gains = list(new)
    for index, entry in paired.items():
        gains[index] = new[index] - Counter({item: count for item, count in old[entry.name].items() if item[1]})
    squashed = {}
    for entry in entries:
        if entry.name not in taken and not entry.retired:
            takers = [index for index, commit in enumerate(commits) if entry.name in commit.names]
            takers += [index for index, gain in enumerate(gains) if entry.on and is_mostly_in(old[entry.name], gain)]
            if takers:
                squashed[entry.name] = takers[0]
    split_from = {}
    for index, commit in enumerate(commits):
        if index not in paired:
            wholes = (name for name, edits in old.items() if is_mostly_in(new[index], edits))
            if source := next(filter(taken.__contains__, chain(commit.names, wholes)), None):
                split_from[index] = source
    return Pairing(paired, squashed, split_from)


def _match(
    entries: Sequence[Entry],
    patches: Mapping[str, Patch],
    commits: Sequence[BranchCommit],
    old: Mapping[str, Edits],
    new: Sequence[Edits],
) -> dict[int, Entry]:
    """Match commits and entries one to one, by the best evidence first.

    That is the line in which `apply --commit` names the patch. A commit that has lost it is known by the hash that its
    patch was imported from, or by what it changes. Only the commits left over by then are compared with each entry.
    """
    free = {entry.name: entry for entry in entries}
    origins = {entry.name: message_of(entry, patches.get(entry.name)) for entry in entries}
    by_hash, by_edits, by_subject = defaultdict(list), defaultdict(list), defaultdict(list)
    for name, origin in origins.items():
        by_hash[origin.commit].append(name)
        by_edits[frozenset(old[name].items())].append(name)
        by_subject[origin.subject].append(name)
    enabled = {entry.name for entry in entries if entry.on}

    def with_same_edits(commit: BranchCommit, edits: Edits) -> list[str]:
        names = by_edits[frozenset(edits.items())]
        return [name for name in names if name in enabled or origins[name].subject == commit.origin.subject]

    def with_same_subject(commit: BranchCommit, edits: Edits) -> list[str]:
        return [name for name in by_subject[commit.origin.subject] if name in enabled and shared(old[name], edits)]

    def alike(commit: BranchCommit, edits: Edits) -> list[str]:
        names = (name for name in free if name in enabled)
        return [name for name in names if is_mostly_in(old[name], edits) or is_mostly_in(edits, old[name])]

    evidence: list[Callable[[BranchCommit, Edits], Sequence[str]]] = [
        lambda commit, _: commit.names[:1],
        lambda commit, _: by_hash[commit.origin.commit],
        lambda commit, _: commit.names,
        with_same_edits,
        with_same_subject,
        alike,
    ]
    positions = {name: position for position, name in enumerate(free)}
    paired: dict[int, Entry] = {}
    for candidates_of in evidence:
        candidates = [
            (-shared(old[name], new[index]), index, positions[name], name)
            for index, commit in enumerate(commits)
            if index not in paired
            for name in candidates_of(commit, new[index])
            if name in free
        ]
        for _, index, _, name in sorted(candidates):
            if index not in paired and name in free:
                paired[index] = free.pop(name)
    return paired
