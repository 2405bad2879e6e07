"""Finds the upstream commits that brought in some of a patch.

The source is measured just before and just after each likely commit. Measuring the newest source alone would miss a
patch that upstream has edited since.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.text.tokens import WORD
from xlapatch.carry.upstreamed.hunks import Held, TokenHunk, cut, held_in
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.manifest.schema import Entry
from xlapatch.repo.objects import Commit, MissingObject
from xlapatch.system.trees import Change

_LEAST_OVERLAP = 0.4
_MOST_CANDIDATES = 3


@dataclass(frozen=True)
class Presence:
    hunks: Sequence[TokenHunk]
    held: Sequence[Held]

    @property
    def share(self) -> float:
        total = sum(hunk.weight for hunk in self.hunks)
        return sum(hunk.weight * held.share for hunk, held in self.pairs()) / total if total else 0

    @property
    def whole(self) -> bool:
        return bool(self.held) and all(held.whole for held in self.held)

    def pairs(self) -> Iterator[tuple[TokenHunk, Held]]:
        return zip(self.hunks, self.held, strict=True)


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


def _plain(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", text.lower())) + " "


class Links:
    def __init__(self, entry: Entry, patch: Patch) -> None:
        self._origin = origin = origin_of(patch)
        self._subject = _plain(_TAGS.sub("", origin.subject))
        link = entry.upstream or ""
        picked = re.findall(r"cherry picked from commit ([0-9a-f]{7,40})", origin.body)
        self._commits = tuple(filter(None, (origin.commit, *picked, *re.findall(r"\b[0-9a-f]{7,40}\b", link))))
        self._pulls = {*re.findall(r"/pull/(\d+)", link), *re.findall(r"^PR #(\d+):", origin.subject)}

    def strong(self, commit: Commit) -> str | None:
        """In words, how `commit` names this very patch."""
        if self._commits and commit.oid.startswith(self._commits):
            return "the patch was taken from this commit"
        if any(oid in commit.message for oid in self._commits if len(oid) == 40) and not is_revert(commit):
            return "its message names the patch's commit"
        if (pull := re.match(r"PR #(\d+):", commit.subject)) and pull[1] in self._pulls:
            return f"it is the patch's pull request, #{pull[1]}"
        if len(self._subject.strip()) >= _SHORTEST_SUBJECT and self._subject in _plain(commit.message):
            return "its message holds the patch's subject"
        return None

    def same_author(self, commit: Commit) -> bool:
        origin = self._origin
        return bool(origin.address) and (origin.address == commit.address or origin.author == commit.author)


def is_revert(commit: Commit) -> bool:
    return bool(
        re.search(r"^(\[.*\] *)?(Reverts?|Roll(ing)? ?back)\b|^This reverts commit", commit.message, re.M | re.I)
    )


class Search:
    def __init__(self, change: Change, links: Links, histories: FileHistories) -> None:
        self.hunks = cut(change)
        self._change = change
        self._links = links
        self._histories = histories
        self._commit_range = histories.commit_range

    def presence(self, position: int, *, anywhere: bool = False) -> Presence:
        def version(hunk: TokenHunk) -> bytes:
            version = self._histories.at(hunk.file.old_path, position)
            return self._commit_range.text(
                version if version.blob else self._histories.at(hunk.file.new_path, position)
            )

        return Presence(self.hunks, [held_in(hunk, version(hunk), anywhere=anywhere) for hunk in self.hunks])

    def candidates(self) -> list[Candidate]:
        """The commits that brought in some of the patch, the likeliest first."""
        overlaps = self.overlaps()
        steps = {at: step for at in overlaps if not (step := self._commit_range.step_to(at)).undoes}
        ranked = sorted(steps, key=lambda position: (-overlaps[position], -position))
        commits = {position: self._commit_range.repo.commit(steps[position].arrives_at) for position in ranked}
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
            hunks = [hunk for hunk in self.hunks if hunk.file == file]
            gained = _weights(hunks, lambda hunk: hunk.gained_words, 1)
            lost = _weights(hunks, lambda hunk: hunk.lost_words, 0)
            total += sum(gained.values()) + sum(lost.values())
            for before, after in pairwise(self._histories.of(file.old_path)):
                try:
                    delta = self._histories.delta(before, after)
                except MissingObject:
                    overlaps[after.position] += 0
                    continue
                more, fewer = (delta.removed, delta.added) if undoing else (delta.added, delta.removed)
                overlaps[after.position] += sum(map(gained.__getitem__, gained.keys() & more.terms))
                overlaps[after.position] += sum(map(lost.__getitem__, lost.keys() & fewer.terms))
        return {position: overlap / total if total else 0 for position, overlap in overlaps.items()}


def _weights(
    hunks: list[TokenHunk], words_of: Callable[[TokenHunk], frozenset[bytes]], side: int
) -> dict[bytes, float]:
    """Words and whole lines to look for. A word that is new to the file tells most."""
    weights: dict[bytes, float] = {}
    for hunk in hunks:
        for token in words_of(hunk):
            weights |= dict.fromkeys(WORD.findall(token), 3 if token in hunk.novel_words else 0.5)
        weights |= {text: 1 for line in hunk.lines[side] if len(text := line.strip()) > 8}
    return weights


_TAGS = re.compile(r"^(?:\s*(?:\[[^]]*\]:?|PR #\d+:|fixup!))+|(?:\s*\(#\d+\))+\s*$")
_SHORTEST_SUBJECT = 8
