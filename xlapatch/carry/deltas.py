"""A quick summary of what one commit did to one file, for choosing which of thousands deserve a closer look."""

from collections import Counter
from dataclasses import dataclass

from xlapatch.carry.route import Route, Stop
from xlapatch.repo.objects import Blob


@dataclass(frozen=True)
class Delta:
    """The lines that a file has more of, and fewer of, sorted."""

    added: bytes
    removed: bytes

    @property
    def inverse(self) -> "Delta":
        return Delta(self.removed, self.added)

    def shares_half_of(self, other: "Delta") -> bool:
        pairs = [(self.added, other.added), (self.removed, other.removed)]
        shared = sum(len(set(mine.splitlines()).intersection(its.splitlines())) for mine, its in pairs)
        return 2 * shared >= sum(len(its.splitlines()) for _, its in pairs)


class Deltas:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._known: dict[tuple[Blob | None, Blob | None], Delta] = {}

    def between(self, before: Stop, after: Stop) -> Delta:
        key = before.blob, after.blob
        if key not in self._known:
            old, new = (Counter(text.splitlines()) for text in _middles(*map(self._route.text, (before, after))))
            changed = sorted({line for line, _ in old.items() ^ new.items()})
            added = b"\n".join(line for line in changed if new[line] > old[line])
            self._known[key] = Delta(added, b"\n".join(line for line in changed if new[line] < old[line]))
        return self._known[key]


def _middles(old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """Both texts without the whole lines that they start and end with alike."""
    from rapidfuzz.distance import Postfix, Prefix

    start = old.rfind(b"\n", 0, Prefix.similarity(old, new)) + 1
    old, new = old[start:], new[start:]
    cut = old.find(b"\n", len(old) - Postfix.similarity(old, new))
    tail = len(old) - cut if cut >= 0 else 0
    return old[: len(old) - tail], new[: len(new) - tail]
