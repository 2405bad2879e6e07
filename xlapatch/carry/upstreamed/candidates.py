"""Finds the upstream commits that brought in some of a patch.

The source is measured just before and just after each likely commit. Measuring the newest source alone would miss a
patch that upstream has edited since.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial

from xlapatch.carry.history.commit_range import FileVersion
from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.upstreamed.hunks import Held, Hunks, Presence
from xlapatch.carry.upstreamed.links import Links, pull_of
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.diffs.lines import key_of
from xlapatch.repo.objects import Commit, MissingObject
from xlapatch.system.memo import hash_of

_LEAST_OVERLAP = 0.4
_LEAST_SHARE = 0.2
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
        self.histories = histories
        self._written = written
        self._commit_range = histories.commit_range
        self._repo = histories.commit_range.repo
        self._keys = [key_of(file) for file in self.change]

    @cached_property
    def hunks(self) -> Hunks:
        return Hunks(self.change)

    def presence(self, position: int, *, anywhere: bool = False) -> Presence:
        return self.hunks.presence(self._held_at(number, position, anywhere) for number in range(len(self.change)))

    def _held_at(self, number: int, position: int, anywhere: bool) -> list[Held]:
        version = self.histories.at(self.change[number].old_path, position)
        if not version.blob:
            version = self.histories.at(self.change[number].new_path, position)
        question = ("held", self._keys[number], self.hunks.comments, version.oid, anywhere)
        return self._repo.memo.recall(
            question, lambda: self.hunks.held_in(number, self._commit_range.text(version), anywhere=anywhere)
        )

    def candidates(self) -> list[Candidate]:
        """List the commits that brought in some of the patch, the likeliest first."""
        overlaps, links = self._overlaps, self._links_found
        ranked = sorted(links, key=lambda position: (-overlaps[position], -position))
        chosen = [position for position in ranked if links[position]][:_MOST_CANDIDATES]
        chosen += [at for at in ranked[:_MOST_CANDIDATES] if overlaps[at] >= _LEAST_OVERLAP and at not in chosen]
        found = filter(None, (self._measure(position, position, links[position]) for position in chosen))
        return sorted(found, key=lambda found: -found.gain - (0.25 if found.link else 0))

    def pull_requests(self) -> Candidate | None:
        """Measure as one commit the pull requests that the patch says it is, provided that all of them have landed."""
        commits = {at: self._commit_at(at) for at, link in sorted(self._links_found.items()) if link}
        if not commits:
            return None
        pulls = self._links.pulls
        landed = {pull: at for at, commit in commits.items() if commit and (pull := pull_of(commit)) in pulls}
        if not pulls or landed.keys() != pulls:
            return None
        numbers = ", ".join(f"#{pull}" for pull in sorted(pulls, key=int))
        link = f"upstream merged each pull request that the patch names: {numbers}"
        return self._measure(min(landed.values()), max(landed.values()), link)

    def _measure(self, first: int, last: int, link: str | None) -> Candidate | None:
        try:
            after = self.presence(last, anywhere=bool(link))
            if after.share <= _LEAST_SHARE:
                return None
            before, commit = self.presence(first - 1, anywhere=bool(link)), self._commit_at(last)
        except MissingObject:
            return None
        return Candidate(last, commit, link, bool(commit and self._links.same_author(commit)), before, after)

    def _commit_at(self, position: int) -> Commit | None:
        oid = self._commit_range.step_to(position).commit
        return self._repo.commit(oid) if oid else None

    @cached_property
    def _links(self) -> Links:
        return Links(self._written)

    @cached_property
    def _links_found(self) -> dict[int, str | None]:
        """For each commit that changed one of the patch's files, what ties it to the patch."""
        steps = {at: step for at in self._overlaps if not (step := self._commit_range.step_to(at)).undoes}
        entry = self._written.entry
        patch = hash_of(repr((self._written.patch.parts[0].prose, entry.upstream, entry.reason)).encode())
        questions = {at: ("link", patch, step.commit) for at, step in steps.items()}
        unread = (steps[at].commit for at, question in questions.items() if not self._repo.memo.knows(question))
        self._repo.want_commits(filter(None, unread))
        return {at: self._repo.memo.recall(question, partial(self._link, at)) for at, question in questions.items()}

    def _link(self, position: int) -> str | None:
        commit = self._commit_at(position)
        return self._links.is_origin(commit) or self._links.named_by(commit) if commit else None

    @cached_property
    def _overlaps(self) -> dict[int, float]:
        return self.overlaps()

    def overlaps(self, *, undoing_after: int = 0) -> dict[int, float]:
        """Map each position where one of the patch's files changed to the share of the patch's words in the change.

        With `undoing_after`, measure instead how much of the patch each change after that position takes out.
        """
        undoing = bool(undoing_after)
        overlaps: defaultdict[int, float] = defaultdict(float)
        for number, file in enumerate(self.change):
            for before, after in self.histories.changes(file.old_path):
                if after.position <= undoing_after:
                    continue
                question = ("overlap", self._keys[number], self.hunks.comments, undoing, before.oid, after.oid)
                try:
                    overlaps[after.position] += self._repo.memo.recall(
                        question, partial(self._overlap, number, before, after, undoing)
                    )
                except MissingObject:
                    overlaps[after.position] += 0
        total = sum(map(self.hunks.total, range(len(self.change)))) if overlaps else 0
        return {position: overlap / total if total else 0 for position, overlap in overlaps.items()}

    def _overlap(self, number: int, before: FileVersion, after: FileVersion, undoing: bool) -> float:
        delta = self.histories.delta(before, after)
        changed = (delta.removed, delta.added) if undoing else (delta.added, delta.removed)
        pairs = zip(self.hunks.terms(number), changed, strict=True)
        return sum(sum(map(terms.__getitem__, terms.keys() & lines.terms)) for terms, lines in pairs)
