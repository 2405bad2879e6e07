"""Tells how alike two patches are, by the lines that they add and remove.

This only decides which name a patch goes by. What a patch does to the source is always proved apart from it.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from xlapatch.diffs.lines import split_lines, texts_of
from xlapatch.diffs.model import ADDED, REMOVED, Patch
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
