"""The two searches of a bisection. They know nothing of git or of patches."""

import itertools
from collections.abc import Callable, Sequence


def first_bad(count: int, test: Callable[[int, int], bool | range]) -> tuple[int, int]:
    """The last position known to be good and the first known to be bad, given that 0 is good and `count` is bad.

    `test` gets a position and how many are still in question. It tells whether that one is bad, or else gives the
    positions around it that cannot be tested.
    """
    good, bad, skipped = 0, count, set[int]()
    while left := [position for position in range(good + 1, bad) if position not in skipped]:
        # The middle of the longest stretch, since commits that cannot be tested come in runs.
        runs = (list(run) for _, run in itertools.groupby(enumerate(left), lambda item: item[1] - item[0]))
        longest = max(runs, key=len)
        position = longest[len(longest) // 2][1]
        answer = test(position, len(left))
        if isinstance(answer, range):
            skipped.update((position, *answer))
        else:
            good, bad = (good, position) if answer else (position, bad)
    return good, bad


def fewest(items: Sequence[str], suffices: Callable[[list[str]], bool]) -> list[str]:
    """Some of `items` that suffice, and of which none can be dropped. All of them together are known to."""
    kept, size = list(items), len(items)
    while size:
        before = len(kept)
        for chunk in [kept[start : start + size] for start in range(0, len(kept), size)][::-1]:
            if suffices(rest := [item for item in kept if item not in chunk]):
                kept = rest
        size = (size + 1) // 2 if size > 1 else int(0 < len(kept) < before)
    return kept
