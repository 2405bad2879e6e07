"""Finds the upstream commits that brought in some of a patch.

The source is measured just before and just after each likely commit. Measuring the newest source alone would miss a
patch that upstream has edited since.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.text.tokens import WORD
from xlapatch.carry.upstreamed.hunks import Presence, TokenHunk, cut, held_in
from xlapatch.carry.upstreamed.links import Links, pull_of
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.repo.objects import Commit, MissingObject

_LEAST_OVERLAP = 0.4
_MOST_CANDIDATES = 3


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
    """Looks for one patch in one range of commits."""

    def __init__(self, written: RebuiltPatch, histories: FileHistories) -> None:
        self.change = written.rebuilt.change
        self.hunks = cut(self.change)
        self.histories = histories
        self.links = Links(written)
        self._commit_range = histories.commit_range

    def presence(self, position: int, *, anywhere: bool = False) -> Presence:
        def text(hunk: TokenHunk) -> bytes:
            found = self.histories.at(hunk.file.old_path, position)
            return self._commit_range.text(found if found.blob else self.histories.at(hunk.file.new_path, position))

        return Presence({hunk: held_in(hunk, text(hunk), anywhere=anywhere) for hunk in self.hunks})

    def candidates(self) -> list[Candidate]:
        """List the commits that brought in some of the patch, the likeliest first."""
        overlaps = self.overlaps()
        steps = {at: step for at in overlaps if not (step := self._commit_range.step_to(at)).undoes}
        ranked = sorted(steps, key=lambda position: (-overlaps[position], -position))
        commits = {position: self._commit_range.repo.commit(steps[position].arrives_at) for position in ranked}
        links = {at: self._link(commit) if steps[at].commit else None for at, commit in commits.items()}
        chosen = [position for position in ranked if links[position]][:_MOST_CANDIDATES]
        chosen += [at for at in ranked[:_MOST_CANDIDATES] if overlaps[at] >= _LEAST_OVERLAP and at not in chosen]
        found = []
        for position in chosen:
            link, commit = links[position], commits[position] if steps[position].commit else None
            try:
                after = self.presence(position, anywhere=bool(link))
                if after.share > 0.2:
                    before = self.presence(position - 1, anywhere=bool(link))
                    same_author = bool(commit and self.links.same_author(commit))
                    found.append(Candidate(position, commit, link, same_author, before, after))
            except MissingObject:
                continue
        return sorted(found, key=lambda found: -found.gain - (0.25 if found.link else 0))

    def pull_requests(self) -> Candidate | None:
        """Measure as one commit the pull requests that the patch says it is, provided that all of them have landed."""
        if not self.links.pulls:
            return None
        repo, steps = self._commit_range.repo, {at: self._commit_range.step_to(at) for at in sorted(self.overlaps())}
        commits = {at: repo.commit(step.commit) for at, step in steps.items() if step.commit and not step.undoes}
        landed = {pull: at for at, commit in commits.items() if (pull := pull_of(commit)) in self.links.pulls}
        if landed.keys() != self.links.pulls:
            return None
        first, last = min(landed.values()), max(landed.values())
        numbers = ", ".join(f"#{pull}" for pull in sorted(self.links.pulls, key=int))
        link = f"upstream merged each pull request that the patch names: {numbers}"
        try:
            before, after = (self.presence(at, anywhere=True) for at in (first - 1, last))
        except MissingObject:
            return None
        return Candidate(last, commits[last], link, self.links.same_author(commits[last]), before, after)

    def _link(self, commit: Commit) -> str | None:
        return self.links.is_origin(commit) or self.links.named_by(commit)

    def overlaps(self, *, undoing: bool = False) -> dict[int, float]:
        """Map each position where one of the patch's files changed to the share of the patch's words in the change."""
        overlaps: defaultdict[int, float] = defaultdict(float)
        total = 0.0
        for file in self.change:
            hunks = [hunk for hunk in self.hunks if hunk.file == file]
            gained, lost = _weights(hunks, gained=True), _weights(hunks, gained=False)
            total += sum(gained.values()) + sum(lost.values())
            for before, after in pairwise(self.histories.of(file.old_path)):
                try:
                    delta = self.histories.delta(before, after)
                except MissingObject:
                    overlaps[after.position] += 0
                    continue
                more, fewer = (delta.removed, delta.added) if undoing else (delta.added, delta.removed)
                overlaps[after.position] += sum(map(gained.__getitem__, gained.keys() & more.terms))
                overlaps[after.position] += sum(map(lost.__getitem__, lost.keys() & fewer.terms))
        return {position: overlap / total if total else 0 for position, overlap in overlaps.items()}


def _weights(hunks: list[TokenHunk], *, gained: bool) -> dict[bytes, float]:
    """Weigh the words and whole lines to look for. A word that is new to the file tells most."""
    weights: dict[bytes, float] = {}
    for hunk in hunks:
        removed, added = hunk.lines
        for token in hunk.gained_words if gained else hunk.lost_words:
            weights |= dict.fromkeys(WORD.findall(token), 3 if token in hunk.novel_words else 0.5)
        weights |= {text: 1 for line in (added if gained else removed) if len(text := line.strip()) > 8}
    return weights
