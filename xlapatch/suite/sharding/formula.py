"""The collectives that a model calls for, and how a compiled program is held to them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from xlapatch.suite.hlo import Collective
from xlapatch.suite.results import Traffic

_LISTED = 8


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
    """The fewest known differences that make `formula` equal what was found, or None when none do."""
    totals = _totals(_as_terms(found))
    for chosen in _subsets(known):
        if _totals(adjusted(formula, chosen)) == totals:
            return list(chosen)
    return None


def explain(found: Sequence[Collective], formula: Sequence[Term], known: Sequence[Difference]) -> list[str]:
    """The lines of a diagnosis, against whichever of the allowed programs is nearest."""
    totals = _totals(_as_terms(found))

    def wrong_keys(chosen: Sequence[Difference]) -> list[tuple[str, bool]]:
        expected = _totals(adjusted(formula, chosen))
        return sorted(key for key in {*expected, *totals} if expected.get(key) != totals.get(key))

    # Among equals the one with the most differences wins, since that is what a stock compiler emits.
    nearest = min(reversed(list(_subsets(known))), key=lambda chosen: len(wrong_keys(chosen)))
    terms = adjusted(formula, nearest)
    lines = []
    for kind, in_loop in wrong_keys(nearest):
        wanted = [term for term in terms if (term.kind, term.in_loop) == (kind, in_loop)]
        there = [one for one in found if (one.kind, one.in_loop) == (kind, in_loop)]
        lines.append(kind + (" inside a loop" if in_loop else ""))
        lines.append(f"  expected {_sum(wanted)}")
        lines += [f"    {term.count:+}, {term.bytes:+,} bytes: {term.why}" for term in wanted]
        lines.append(f"  found {_sum(_as_terms(there))}")
        odd = _unaccounted(there, wanted) or there
        lines += [f"    {one.text}" for one in odd[:_LISTED]]
        if len(odd) > _LISTED:
            lines.append(f"    and {len(odd) - _LISTED} more")
    return lines


def misplaced(found: Sequence[Collective], axes: Sequence[str], terms: Sequence[Term]) -> list[str]:
    """The lines of a diagnosis, if collectives that match `terms` in count and bytes join the wrong devices.

    `axes` tells along which axis each of `found` lies.
    """
    lines = []
    for kind, in_loop in _totals(terms):
        wanted = [term for term in terms if (term.kind, term.in_loop) == (kind, in_loop)]
        there = [
            (one, axis) for one, axis in zip(found, axes, strict=True) if (one.kind, one.in_loop) == (kind, in_loop)
        ]
        expected = _by_axis(wanted)
        seen = _by_axis(Term(kind, 1, one.bytes, axis=axis) for one, axis in there)
        if expected != seen and None not in {term.axis for term in wanted}:
            lines.append(f"the devices of {kind}" + (" inside a loop" if in_loop else ""))
            lines += [f"  expected {total} over {axis}" for axis, total in expected.items()]
            lines += [f"  found {total} over {axis}" for axis, total in seen.items()]
            odd = [f"    {one.text}, over {axis}" for one, axis in there if seen[axis] != expected.get(axis)]
            lines += odd[:_LISTED]
    return lines


def _by_axis(terms: Iterable[Term]) -> dict[str | None, str]:
    groups = defaultdict(list)
    for term in terms:
        groups[term.axis].append(term)
    return {axis: total for axis, group in groups.items() if (total := _sum(group)) != "none"}


def _subsets(known: Sequence[Difference]) -> Iterable[Sequence[Difference]]:
    return (chosen for size in range(len(known) + 1) for chosen in itertools.combinations(known, size))


def adjusted(formula: Sequence[Term], chosen: Sequence[Difference]) -> list[Term]:
    """The formula with the terms of the `chosen` differences added."""
    return [*formula, *(replace(term, why=difference.why) for difference in chosen for term in difference.terms)]


def _as_terms(found: Iterable[Collective]) -> list[Term]:
    return [Term(one.kind, 1, one.bytes, in_loop=one.in_loop) for one in found]


def _totals(terms: Iterable[Term]) -> dict[tuple[str, bool], tuple[int, int]]:
    totals: dict[tuple[str, bool], tuple[int, int]] = {}
    for term in terms:
        count, size = totals.get((term.kind, term.in_loop), (0, 0))
        totals[term.kind, term.in_loop] = (count + term.count, size + term.bytes)
    return {key: total for key, total in totals.items() if total != (0, 0)}


def _sum(terms: Sequence[Term]) -> str:
    count, size = sum(term.count for term in terms), sum(term.bytes for term in terms)
    return f"{count}, of {size:,} bytes" if count or size else "none"


def _unaccounted(found: Sequence[Collective], wanted: Sequence[Term]) -> list[Collective]:
    """What is left of `found` once each term has claimed the collectives of its size."""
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
