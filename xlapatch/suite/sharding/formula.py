"""The collectives that a model calls for, and how a compiled program is held to them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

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


def traffic(found: Iterable[Collective]) -> tuple[Traffic, ...]:
    return tuple(Traffic(*key, *total) for key, total in sorted(_totals(_as_terms(found)).items()))


def match(found: Sequence[Collective], formula: Sequence[Term], known: Sequence[Difference]) -> list[Difference] | None:
    """Return the fewest known differences that make `formula` equal what was found, or None when none do."""
    totals = _totals(_as_terms(found))
    for chosen in _subsets(known):
        if _totals(adjusted(formula, chosen)) == totals:
            return list(chosen)
    return None


def explain(found: Sequence[Collective], formula: Sequence[Term], known: Sequence[Difference]) -> list[str]:
    """Return the lines of a diagnosis, against whichever of the allowed programs is nearest."""
    totals = _totals(_as_terms(found))

    def wrong_groups(terms: Sequence[Term]) -> list[_Group]:
        return sorted({group for group, _ in _totals(terms).items() ^ totals.items()})

    # Among equals the one with the most differences wins, since that is what a stock compiler emits.
    terms = min(
        (adjusted(formula, chosen) for chosen in reversed(_subsets(known))), key=lambda terms: len(wrong_groups(terms))
    )
    lines = []
    for group in wrong_groups(terms):
        wanted = [term for term in terms if _group(term) == group]
        there = [one for one in found if _group(one) == group]
        lines.append(_title(*group))
        lines.append(f"  expected {_sum(wanted)}")
        lines += [f"    {term.count:+}, {term.bytes:+,} bytes: {term.why}" for term in wanted]
        lines.append(f"  found {_sum(_as_terms(there))}")
        odd = _unaccounted(there, wanted) or there
        lines += [f"    {one.text}" for one in odd[:_LISTED]]
        if len(odd) > _LISTED:
            lines.append(f"    and {len(odd) - _LISTED} more")
    return lines


def misplaced(found: Sequence[Collective], axes: Sequence[str], terms: Sequence[Term]) -> list[str]:
    """Return the lines of a diagnosis, if collectives that match `terms` in count and bytes join the wrong devices.

    `axes` tells along which axis each of `found` lies.
    """
    lines = []
    for group in _totals(terms):
        wanted = [term for term in terms if _group(term) == group]
        there = [(one, axis) for one, axis in zip(found, axes, strict=True) if _group(one) == group]
        expected = _by_axis(wanted)
        seen = _by_axis(Term(one.kind, 1, one.bytes, axis=axis) for one, axis in there)
        if expected != seen and all(term.axis for term in wanted):
            lines.append(f"the devices of {_title(*group)}")
            lines += [f"  expected {total} over {axis}" for axis, total in expected.items()]
            lines += [f"  found {total} over {axis}" for axis, total in seen.items()]
            odd = [f"    {one.text}, over {axis}" for one, axis in there if seen[axis] != expected.get(axis)]
            lines += odd[:_LISTED]
    return lines


def adjusted(formula: Sequence[Term], chosen: Sequence[Difference]) -> list[Term]:
    """Return the formula with the terms of the `chosen` differences added."""
    return [*formula, *(replace(term, why=difference.why) for difference in chosen for term in difference.terms)]


def _group(one: Term | Collective) -> _Group:
    return one.kind, one.in_loop


def _title(kind: str, in_loop: bool) -> str:
    if in_loop:
        return f"{kind} inside a loop"
    return kind


def _by_axis(terms: Iterable[Term]) -> dict[str | None, str]:
    groups = defaultdict(list)
    for term in terms:
        groups[term.axis].append(term)
    return {axis: total for axis, group in groups.items() if (total := _sum(group)) != "none"}


def _subsets(known: Sequence[Difference]) -> list[Sequence[Difference]]:
    return [chosen for size in range(len(known) + 1) for chosen in itertools.combinations(known, size)]


def _as_terms(found: Iterable[Collective]) -> list[Term]:
    return [Term(one.kind, 1, one.bytes, in_loop=one.in_loop) for one in found]


def _totals(terms: Iterable[Term]) -> dict[_Group, tuple[int, int]]:
    """Add up the count and the bytes of each group."""
    totals: dict[_Group, tuple[int, int]] = {}
    for term in terms:
        count, size = totals.get(_group(term), (0, 0))
        totals[_group(term)] = (count + term.count, size + term.bytes)
    return {group: total for group, total in totals.items() if any(total)}


def _sum(terms: Sequence[Term]) -> str:
    count = sum(term.count for term in terms)
    size = sum(term.bytes for term in terms)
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
