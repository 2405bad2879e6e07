"""The collectives that a model calls for, and how a compiled program is held to them."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from xlapatch.suite.hlo import Collective
from xlapatch.suite.job import Traffic

_LISTED = 8
_Group = tuple[str, bool]
"""A kind of collective, and whether it is inside a loop. Each is counted by itself."""


@dataclass(frozen=True)
class Term:
    """`count` collectives of one kind, whose results hold `bytes` on one device between them."""

    kind: str
    count: int
    bytes: int
    why: str = ""
    in_loop: bool = False
    axis: str | None = None
    """Along which the devices of each group lie. `Setting.over` sets it. Without one, any groups will do."""

    def __neg__(self) -> "Term":
        return replace(self, count=-self.count, bytes=-self.bytes)


@dataclass(frozen=True)
class Difference:
    """A way in which today's compiler is known to depart from a formula, as terms to add to it.

    It is exact, not a tolerance. A compiler that no longer has it passes too.
    """

    why: str
    terms: Sequence[Term]


_Item = TypeVar("_Item", Term, Collective)


def traffic(found: Sequence[Collective]) -> tuple[Traffic, ...]:
    return tuple(Traffic(*group, *_sum(_among(found, group))) for group in _groups(found))


def match(found: Sequence[Collective], formula: Sequence[Term], known: Sequence[Difference]) -> list[Difference] | None:
    """Return the fewest known differences that make `formula` equal what was found, or None when none do."""
    for chosen in _subsets(known):
        if not _wrong_groups(found, adjusted(formula, chosen)):
            return list(chosen)
    return None


def explain(found: Sequence[Collective], formula: Sequence[Term], known: Sequence[Difference]) -> list[str]:
    """Return the lines of a diagnosis, against whichever of the allowed programs is nearest."""
    # Among equals the one with the most differences wins, since that is what a stock compiler emits.
    allowed = (adjusted(formula, chosen) for chosen in reversed(_subsets(known)))
    terms = min(allowed, key=lambda terms: len(_wrong_groups(found, terms)))
    lines = []
    for group in _wrong_groups(found, terms):
        wanted, there = _among(terms, group), _among(found, group)
        lines += [_title(*group), f"  expected {_total(wanted)}"]
        lines += [f"    {term.count:+}, {term.bytes:+,} bytes: {term.why}" for term in wanted]
        lines.append(f"  found {_total(there)}")
        odd = _unaccounted(there, wanted) or there
        lines += [f"    {one.text}" for one in odd[:_LISTED]]
        if len(odd) > _LISTED:
            lines.append(f"    and {len(odd) - _LISTED} more")
    return lines


def misplaced(found: Sequence[Collective], axes: Sequence[str], terms: Sequence[Term]) -> list[str]:
    """Return the lines of a diagnosis, if collectives that match `terms` in count and bytes join the wrong devices.

    `axes` tells along which axis each of `found` lies.
    """
    placed = [Term(one.kind, 1, one.bytes, one.text, one.in_loop, axis) for one, axis in zip(found, axes, strict=True)]
    lines = []
    for group in _groups(placed):
        wanted, there = _among(terms, group), _among(placed, group)
        expected, seen = _by_axis(wanted), _by_axis(there)
        if expected != seen and all(term.axis for term in wanted):
            lines.append(f"the devices of {_title(*group)}")
            lines += [f"  expected {total} over {axis}" for axis, total in expected.items()]
            lines += [f"  found {total} over {axis}" for axis, total in seen.items()]
            odd = [f"    {one.why}, over {one.axis}" for one in there if seen[one.axis] != expected.get(one.axis)]
            lines += odd[:_LISTED]
    return lines


def adjusted(formula: Sequence[Term], chosen: Sequence[Difference]) -> list[Term]:
    """Return the formula with the terms of the `chosen` differences added."""
    return [*formula, *(replace(term, why=difference.why) for difference in chosen for term in difference.terms)]


def _subsets(known: Sequence[Difference]) -> list[Sequence[Difference]]:
    return [chosen for size in range(len(known) + 1) for chosen in itertools.combinations(known, size)]


def _groups(items: Sequence[Term | Collective]) -> list[_Group]:
    return sorted({(item.kind, item.in_loop) for item in items})


def _among(items: Sequence[_Item], group: _Group) -> list[_Item]:
    return [item for item in items if (item.kind, item.in_loop) == group]


def _wrong_groups(found: Sequence[Collective], terms: Sequence[Term]) -> list[_Group]:
    return [group for group in _groups([*found, *terms]) if _sum(_among(found, group)) != _sum(_among(terms, group))]


def _title(kind: str, in_loop: bool) -> str:
    if in_loop:
        return f"{kind} inside a loop"
    return kind


def _by_axis(terms: Sequence[Term]) -> dict[str | None, str]:
    totals = {term.axis: _total([other for other in terms if other.axis == term.axis]) for term in terms}
    return {axis: total for axis, total in totals.items() if total != "none"}


def _sum(items: Sequence[_Item]) -> tuple[int, int]:
    return sum(item.count for item in items), sum(item.bytes for item in items)


def _total(items: Sequence[_Item]) -> str:
    count, size = _sum(items)
    if count or size:
        return f"{count}, of {size:,} bytes"
    return "none"


def _unaccounted(found: Sequence[Collective], wanted: Sequence[Term]) -> list[Collective]:
    """Return what is left of `found` once each term has claimed the collectives of its size."""
    sizes: Counter[float] = Counter()
    for term in wanted:
        if term.count:
            sizes[term.bytes / term.count] += term.count
    left = []
    for one in found:
        sizes[one.bytes] -= 1
        if sizes[one.bytes] < 0:
            left.append(one)
    return left
