"""A quick summary of what one commit did to one file, for choosing which of thousands deserve a closer look."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache

from xlapatch.carry.history.commit_range import CommitRange, FileVersion
from xlapatch.carry.text.tokens import WORD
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

    def between(self, commit_range: CommitRange, before: FileVersion, after: FileVersion) -> Delta:
        key = before.blob, after.blob
        if key not in self._known:
            # Most paragraphs are the same in both, and there are far fewer of them than of lines.
            paragraphs = _surpluses(_paragraphs(commit_range.text(before)), _paragraphs(commit_range.text(after)))
            removed, added = _surpluses(*(Counter(b"\n".join(side).splitlines()) for side in paragraphs))
            self._known[key] = Delta(Lines(frozenset(added) - {b""}), Lines(frozenset(removed) - {b""}))
        return self._known[key]


@lru_cache(maxsize=2)  # What comes after one commit comes before the next.
def _paragraphs(text: bytes) -> Counter[bytes]:
    return Counter(text.split(b"\n\n"))


def _surpluses(old: Counter[bytes], new: Counter[bytes]) -> tuple[list[bytes], list[bytes]]:
    """What each side has more of than the other, as many times as it has more."""
    growth = {item: new.get(item, 0) - old.get(item, 0) for item, _ in old.items() ^ new.items()}
    fewer, more = ([item for item, count in growth.items() for _ in range(sign * count)] for sign in (-1, 1))
    return fewer, more
