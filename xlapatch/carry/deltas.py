"""A quick summary of what one commit did to one file, for choosing which of thousands deserve a closer look."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from xlapatch.carry.route import Route, Stop
from xlapatch.carry.tokens import WORD
from xlapatch.repo.objects import Blob


@dataclass(frozen=True)
class Lines:
    lines: frozenset[bytes]

    @cached_property
    def terms(self) -> frozenset[bytes]:
        """The lines without their indentation, and their words."""
        return frozenset((*map(bytes.strip, self.lines), *WORD.findall(b"\n".join(self.lines))))


@dataclass(frozen=True)
class Delta:
    """The lines that a file has more of, and fewer of."""

    added: Lines
    removed: Lines

    @property
    def inverse(self) -> "Delta":
        return Delta(self.removed, self.added)

    def shares_half_of(self, other: "Delta") -> bool:
        shared = len(self.added.lines & other.added.lines) + len(self.removed.lines & other.removed.lines)
        return 2 * shared >= len(other.added.lines) + len(other.removed.lines)


class Deltas:
    """Shared by all the routes through one repository."""

    def __init__(self) -> None:
        self._known: dict[tuple[Blob | None, Blob | None], Delta] = {}

    def between(self, route: Route, before: Stop, after: Stop) -> Delta:
        key = before.blob, after.blob
        if key not in self._known:
            old, new = (Counter(text.splitlines()) for text in _middles(route.text(before), route.text(after)))
            changed = {line for line, _ in old.items() ^ new.items()}
            added = frozenset(line for line in changed if new.get(line, 0) > old.get(line, 0))
            self._known[key] = Delta(Lines(added), Lines(frozenset(changed - added)))
        return self._known[key]


def _middles(old: bytes, new: bytes) -> tuple[bytes, bytes]:
    """Both texts without the whole lines that they start and end with alike."""
    from rapidfuzz.distance import Postfix, Prefix

    start = old.rfind(b"\n", 0, Prefix.similarity(old, new)) + 1
    old, new = old[start:], new[start:]
    cut = old.find(b"\n", len(old) - Postfix.similarity(old, new))
    tail = len(old) - cut if cut >= 0 else 0
    return old[: len(old) - tail], new[: len(new) - tail]
