"""Finds the upstream commits that brought in some of a patch.

The source is measured just before and just after each likely commit. Measuring the newest source alone would miss a
patch that upstream has edited since.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xlapatch.carry.links import Links
from xlapatch.carry.pieces import Held, Piece, cut, held_in
from xlapatch.carry.tokens import WORD
from xlapatch.carry.trails import Trails
from xlapatch.repo.objects import Commit, MissingObject
from xlapatch.trees import Change

_LEAST_OVERLAP = 0.4
_MOST_CANDIDATES = 3


@dataclass(frozen=True)
class Presence:
    pieces: Sequence[Piece]
    held: Sequence[Held]

    @property
    def share(self) -> float:
        total = sum(piece.weight for piece in self.pieces)
        return sum(piece.weight * held.share for piece, held in self.pairs()) / total if total else 0

    @property
    def whole(self) -> bool:
        return bool(self.held) and all(held.whole for held in self.held)

    def pairs(self) -> Iterator[tuple[Piece, Held]]:
        return zip(self.pieces, self.held, strict=True)


@dataclass(frozen=True)
class Candidate:
    position: int
    commit: Commit | None
    """None where the clone lacks the history."""
    link: str | None
    same_author: bool
    before: Presence
    after: Presence

    @property
    def gain(self) -> float:
        return self.after.share - self.before.share


class Search:
    def __init__(self, change: Change, links: Links, trails: Trails) -> None:
        self.pieces = cut(change)
        self._change = change
        self._links = links
        self._trails = trails
        self._route = trails.route

    def presence(self, position: int, *, anywhere: bool = False) -> Presence:
        def version(piece: Piece) -> bytes:
            stop = self._trails.at(piece.file.old_path, position)
            return self._route.text(stop if stop.blob else self._trails.at(piece.file.new_path, position))

        return Presence(self.pieces, [held_in(piece, version(piece), anywhere=anywhere) for piece in self.pieces])

    def candidates(self) -> list[Candidate]:
        """The commits that brought in some of the patch, the likeliest first."""
        overlaps = self.overlaps()
        steps = {at: step for at in overlaps if not (step := self._route.step_to(at)).undoes}
        ranked = sorted(steps, key=lambda position: (-overlaps[position], -position))
        commits = {position: self._route.repo.commit(steps[position].arrives_at) for position in ranked}
        links = {at: self._links.strong(commit) if steps[at].commit else None for at, commit in commits.items()}
        chosen = [position for position in ranked if links[position]][:_MOST_CANDIDATES]
        chosen += [at for at in ranked[:_MOST_CANDIDATES] if overlaps[at] >= _LEAST_OVERLAP and at not in chosen]
        found = []
        for position in chosen:
            link, commit = links[position], commits[position] if steps[position].commit else None
            try:
                after = self.presence(position, anywhere=bool(link))
                if after.share > 0.2:
                    before = self.presence(position - 1, anywhere=bool(link))
                    same_author = bool(commit and self._links.same_author(commit))
                    found.append(Candidate(position, commit, link, same_author, before, after))
            except MissingObject:
                continue
        return sorted(found, key=lambda found: -found.gain - (0.25 if found.link else 0))

    def overlaps(self, *, undoing: bool = False) -> dict[int, float]:
        """For each position where one of the patch's files changed, the share of the patch's words in that change."""
        overlaps: defaultdict[int, float] = defaultdict(float)
        total = 0.0
        for file in self._change:
            pieces = [piece for piece in self.pieces if piece.file == file]
            gained = _weights(pieces, lambda piece: piece.gained_words, 1)
            lost = _weights(pieces, lambda piece: piece.lost_words, 0)
            total += sum(gained.values()) + sum(lost.values())
            for before, after in pairwise(self._trails.of(file.old_path)):
                try:
                    delta = self._trails.delta(before, after)
                except MissingObject:
                    overlaps[after.position] += 0
                    continue
                more, fewer = (delta.removed, delta.added) if undoing else (delta.added, delta.removed)
                overlaps[after.position] += sum(map(gained.__getitem__, gained.keys() & more.terms))
                overlaps[after.position] += sum(map(lost.__getitem__, lost.keys() & fewer.terms))
        return {position: overlap / total if total else 0 for position, overlap in overlaps.items()}


def _weights(pieces: list[Piece], words_of: Callable[[Piece], frozenset[bytes]], side: int) -> dict[bytes, float]:
    """Words and whole lines to look for. A word that is new to the file tells most."""
    weights: dict[bytes, float] = {}
    for piece in pieces:
        for token in words_of(piece):
            weights |= dict.fromkeys(WORD.findall(token), 3 if token in piece.novel_words else 0.5)
        weights |= {text: 1 for line in piece.lines[side] if len(text := line.strip()) > 8}
    return weights
