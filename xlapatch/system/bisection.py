"""Finds by bisection where something turns true: the first commit that breaks a patch, lacks a name or fails a test."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TypeVar

T = TypeVar("T")


def first_true(items: Sequence[T], holds: Callable[[T], bool]) -> int:
    """Return the index of the first item that `holds` for, or `len(items)`. It must hold for all later ones too."""
    # Halving a power of two tests the same items again when more have been added, so the memo knows the answers.
    count = 2 ** len(items).bit_length()
    last_false, _ = first_bad(count, lambda position, _: position > len(items) or holds(items[position - 1]))
    return last_false


def first_bad(count: int, test: Callable[[int, int], bool | range]) -> tuple[int, int]:
    """Find the last position known to be good and the first known to be bad. 0 is good, and `count` is bad.

    `test` gets a position and how many are still in question. It tells whether that one is bad, or else gives the
    positions around it that cannot be tested.
    """
    good, bad, skipped = 0, count, set[int]()
    while untested := [position for position in range(good + 1, bad) if position not in skipped]:
        # Take the middle of the longest stretch, since commits that cannot be tested come in runs.
        stretches = groupby(enumerate(untested), lambda pair: pair[1] - pair[0])
        longest = max((list(stretch) for _, stretch in stretches), key=len)
        _, position = longest[len(longest) // 2]
        answer = test(position, len(untested))
        if isinstance(answer, range):
            skipped.update((position, *answer))
        elif answer:
            bad = position
        else:
            good = position
    return good, bad
