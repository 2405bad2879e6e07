"""Works out which entry each commit of a branch is, so that entries keep their names, keys and comments.

A commit's message is the best witness, since `apply --commit` names the patch there. One that was reworded or split
may have lost that line, and is then known by what it changes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xlapatch.checkout.branch import message_of
from xlapatch.diffs.model import Patch
from xlapatch.manifest.schema import Entry
from xlapatch.series.editing.likeness import Edits, edits_of_change, edits_of_patch, is_mostly_in, shared
from xlapatch.series.editing.sync.commits import BranchCommit


@dataclass(frozen=True)
class Pairing:
    """Commits are given by their position in the branch."""

    entries: dict[int, Entry]
    squashed: dict[str, int]
    """For an entry with no commit of its own, the commit that took in its change."""
    split_from: dict[int, str]
    """For a commit with no entry, the patch that its change was part of."""


def pair(entries: Sequence[Entry], patches: Mapping[str, Patch], commits: Sequence[BranchCommit]) -> Pairing:
    old: dict[str, Edits] = {it.name: Counter() for it in entries}
    old |= {name: edits_of_patch(patch) for name, patch in patches.items()}
    new = [edits_of_change(commit.change) for commit in commits]
    candidates = []
    for position, entry in enumerate(entries):
        origin = message_of(entry, patches.get(entry.name))
        for index, commit in enumerate(commits):
            edits, common = old[entry.name], shared(old[entry.name], new[index])
            same_subject = commit.origin.subject == origin.subject
            witnesses = (
                commit.names[:1] == (entry.name,),
                commit.origin.commit == origin.commit,
                entry.name in commit.names,
                edits == new[index] and (entry.on or same_subject),
                entry.on and same_subject and common > 0,
                entry.on and (is_mostly_in(edits, new[index]) or is_mostly_in(new[index], edits)),
            )
            if any(witnesses):
                candidates.append((witnesses.index(True), -common, index, position))

    paired: dict[int, Entry] = {}
    taken: set[str] = set()
    for _, _, index, position in sorted(candidates):
        if index not in paired and entries[position].name not in taken:
            paired[index] = entries[position]
            taken.add(entries[position].name)

    squashed, split_from = {}, {}
    for entry in entries:
        if entry.name not in taken and not entry.retired:
            # What a commit's own patch did all along is no sign that it took in another.
            gains = [edits - _lines(old[paired[at].name]) if at in paired else edits for at, edits in enumerate(new)]
            takers = [index for index, commit in enumerate(commits) if entry.name in commit.names]
            takers += [index for index, gain in enumerate(gains) if entry.on and is_mostly_in(old[entry.name], gain)]
            if takers:
                squashed[entry.name] = takers[0]
    for index, commit in enumerate(commits):
        sources = [name for name in commit.names if name in taken]
        sources += [it.name for it in entries if it.name in taken and is_mostly_in(new[index], old[it.name])]
        if index not in paired and sources:
            split_from[index] = sources[0]
    return Pairing(paired, squashed, split_from)


def _lines(edits: Edits) -> Edits:
    return Counter({item: count for item, count in edits.items() if item[1]})
