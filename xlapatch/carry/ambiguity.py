"""Notices a merge that is clean only by luck.

Where both sides edit a run of repeated lines, such as braces and blanks, a diff can pair those lines in several ways,
and each way gives another merge. Reading the texts from the end pairs them another way; the result should be the same.
"""

from collections.abc import Sequence
from itertools import pairwise

from xlapatch.carry.regions import Region, Side
from xlapatch.diffs.lines import diff
from xlapatch.diffs.scopes import scope_of


def is_ambiguous(base_text: bytes, whole: Region, merged: Sequence[bytes]) -> bool:
    return _lacks_anchor(base_text, whole) and _merge_from_the_end(whole) not in (None, list(merged))


def _lacks_anchor(base_text: bytes, whole: Region) -> bool:
    """Whether some edit of ours has only repeated lines, and no function's end, between it and one of upstream's."""
    texts = (whole.base, whole.ours.items, whole.theirs.items)
    for one, other in pairwise(whole.split(touching=True)):
        for mine, their in ((one, other), (other, one)):
            if mine.ours.edits and their.theirs.edits:
                scope = scope_of(base_text, mine.ours.edits[0])
                apart = scope and (their.start >= scope.end or their.end <= scope.start)
                between = whole.base[one.end : other.start]
                if not apart and not any(all(text.count(line) == 1 for text in texts) for line in between):
                    return True
    return False


def _merge_from_the_end(whole: Region) -> list[bytes] | None:
    base, ours, theirs = whole.base[::-1], whole.ours.items[::-1], whole.theirs.items[::-1]
    mirrored = Region(base, 0, len(base), Side(ours, diff(base, ours)), Side(theirs, diff(base, theirs)))
    lines: list[bytes] = []
    done = 0
    for part in mirrored.split(touching=False):
        mine, other = part.text(part.ours), part.text(part.theirs)
        if part.ours.edits and part.theirs.edits and mine != other:
            return None
        lines += *base[done : part.start], *(mine if part.ours.edits else other)
        done = part.end
    return [*lines, *base[done:]][::-1]
