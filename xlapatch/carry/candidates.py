"""Finds the upstream commits that brought in some of a patch, by their content and by what their messages say.

The source is measured just before and just after each likely commit. Measuring the newest source alone would miss a
patch that upstream has edited since.
"""

import contextlib
import re
from collections import defaultdict
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from xlapatch.carry.history import FileHistories, FileVersion
from xlapatch.carry.resemblance import FileHunks, HunkShare, Presence, hunks_of
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.diffs.lines import key_of
from xlapatch.diffs.mail import origin_of
from xlapatch.repo.objects import Commit, MissingObject
from xlapatch.system.memo import hash_of

_LEAST_OVERLAP = 0.4
_LEAST_SHARE = 0.2
_MOST_CANDIDATES = 3
_WORTH_OF_A_LINK = 0.25  # As a share of the patch.
_SHORTEST_SUBJECT = 8
_TAGS = re.compile(r"^(?:\s*(?:\[[^]]*\]:?|PR #\d+:|fixup!))+")
_FORKS_NUMBER = re.compile(r"(?:\s*\(#\d+\))+\s*$")
_REVERT = re.compile(r"^(\[.*\] *)?(Reverts?|Roll(ing)? ?back)\b|^This reverts commit", re.M | re.I)
_IMPORTED = re.compile(r"^(?:[*-] +|\[[^]]*\] *)*PR #(\d+):|^Merging this change closes #(\d+)", re.M)
# A paragraph that says what the patch is a copy of, such as "Backport of #12, #13 and #14".
_BACKPORT = re.compile(r"\b(?:back-?ports?|cherry.?picks?)\b(?:(?!\n\n(?![*-] ))(?:.|\n))*", re.I)
_PULL = re.compile(r"(?:/pull/|(?<![\w/])#|xla#|\bPRs? )(\d+)\b")
_PICKED = re.compile(r"(?:cherry picked from commit |xla@)([0-9a-f]{7,40})")
_HASH = re.compile(r"\b[0-9a-f]{7,40}\b")


class Candidate(NamedTuple):
    """A commit that may have taken a patch."""

    start: int
    """The position before it. Several commits may be measured as one."""
    position: int
    commit: Commit | None
    """None where the clone lacks the history."""
    link: str | None
    """What ties it to the patch apart from its content, in words."""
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

    @cached_property
    def hunks(self) -> list[FileHunks]:
        """The hunks of each file in `change`."""
        return hunks_of(self.change)

    def candidates(self) -> list[Candidate]:
        """List the commits that brought in some of the patch, the likeliest first."""
        overlaps, links = self._overlaps, self._links
        ranked = sorted(links, key=lambda position: (overlaps[position], position), reverse=True)
        chosen = [position for position in ranked if links[position]][:_MOST_CANDIDATES]
        chosen += [position for position in ranked[:_MOST_CANDIDATES] if overlaps[position] >= _LEAST_OVERLAP]
        found = filter(None, (self._measure(position, position, links[position]) for position in dict.fromkeys(chosen)))
        return sorted(found, key=lambda candidate: -candidate.gain - _WORTH_OF_A_LINK * bool(candidate.link))

    def pull_requests(self) -> Candidate | None:
        """Measure as one commit the pull requests that the patch says it is, provided that all of them have landed."""
        landed = {}
        for position, link in sorted(self._links.items()):
            if link and (commit := self.commit_at(position)) and (pull := _pull_of(commit)) in self._origin.pulls:
                landed[pull] = position
        if not landed or landed.keys() != self._origin.pulls:
            return None
        numbers = ", ".join(f"#{pull}" for pull in sorted(landed, key=int))
        link = f"upstream merged each pull request that the patch names: {numbers}"
        return self._measure(min(landed.values()), max(landed.values()), link)

    def _measure(self, first: int, last: int, link: str | None) -> Candidate | None:
        """Measure the commits from the position `first` to `last` as one."""
        with contextlib.suppress(MissingObject):
            after = self.presence(last, anywhere=bool(link))
            if after.share > _LEAST_SHARE:
                before, commit = self.presence(first - 1, anywhere=bool(link)), self.commit_at(last)
                same_author = bool(commit and self._origin.is_by(commit))
                return Candidate(first - 1, last, commit, link, same_author, before, after)
        return None

    def presence(self, position: int, *, anywhere: bool = False) -> Presence:
        """Measure how much of the patch the source holds at `position`; with `anywhere`, even in other functions."""
        shares = []
        for file, hunks in zip(self.change, self.hunks, strict=True):
            version = self.histories.at(file.old_path, position)
            if not version.blob:
                version = self.histories.at(file.new_path, position)
            question = "shares", key_of(file), hunks.comments, version.oid, anywhere
            shares += self._repo.memo.recall(question, partial(self._shares, hunks, version, anywhere))
        return Presence(shares)

    def _shares(self, hunks: FileHunks, version: FileVersion, anywhere: bool) -> list[HunkShare]:
        return hunks.shares_in(self._commit_range.text(version), anywhere=anywhere)

    def commit_at(self, position: int) -> Commit | None:
        oid = self._commit_range.step_to(position).commit
        return self._repo.commit(oid) if oid else None

    @cached_property
    def _origin(self) -> "_Origin":
        return _Origin(self._written)

    @cached_property
    def _links(self) -> dict[int, str | None]:
        """For each commit that changed one of the patch's files, what ties it to the patch."""
        entry, memo = self._written.entry, self._repo.memo
        patch = hash_of(repr((self._written.patch.parts[0].prose, entry.upstream, entry.reason)).encode())
        steps = ((position, self._commit_range.step_to(position)) for position in self._overlaps)
        commits = {position: step.commit for position, step in steps if not step.undoes}
        self._repo.want_commits(oid for oid in commits.values() if oid and not memo.knows(("link", patch, oid)))
        return {at: oid and memo.recall(("link", patch, oid), partial(self._link, oid)) for at, oid in commits.items()}

    def _link(self, oid: str) -> str | None:
        return self._origin.link_to(self._repo.commit(oid))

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
            key = key_of(file)
            for position, (before, after) in self.histories.changes(file.old_path).items():
                if position > undoing_after:
                    question = "overlap", key, self.hunks[number].comments, undoing, before.oid, after.oid
                    answer = partial(self._overlap, number, position, undoing)
                    overlaps[position] += 0
                    with contextlib.suppress(MissingObject):
                        overlaps[position] += self._repo.memo.recall(question, answer)
        if not overlaps:
            return {}
        whole = sum(hunks.whole_overlap for hunks in self.hunks) or 1
        return {position: overlap / whole for position, overlap in overlaps.items()}

    def _overlap(self, number: int, position: int, undoing: bool) -> float:
        delta = self.histories.delta(self.change[number].old_path, position)
        return self.hunks[number].overlap(delta.inverse if undoing else delta)


class _Origin:
    """What a patch says of where it came from: hashes, pull requests, a subject and an author.

    Upstream imports a pull request as one commit, `PR #N: title`, with the original messages in its body. A backport of
    that commit keeps those words, so the numbers that they give are the patch's own. Any other is only a mention.
    """

    def __init__(self, written: RebuiltPatch) -> None:
        self._mail = mail = origin_of(written.patch)
        subject, link = _FORKS_NUMBER.sub("", mail.subject), written.entry.upstream or ""
        self._subject = _plain(_TAGS.sub("", subject))
        self._commits = tuple(filter(None, (mail.commit, *_PICKED.findall(mail.body), *_HASH.findall(link))))
        message = f"{subject}\n\n{mail.body}"
        own = [*re.findall(r"/pull/(\d+)", link), *map("".join, _IMPORTED.findall(message))]
        copied = " ".join(_BACKPORT.findall(f"{message}\n\n{written.entry.reason}"))
        self.pulls = frozenset(own or _PULL.findall(copied))
        """The numbers of the pull requests that the patch says it is, or is a backport of."""

    def link_to(self, commit: Commit) -> str | None:
        """Say in words how the patch names `commit`, or how that names the patch."""
        if commit.oid.startswith(self._commits):
            return "the patch was taken from this commit"
        if (pull := _pull_of(commit)) in self.pulls:
            return f"it is the patch's pull request, #{pull}"
        if any(oid in commit.message for oid in self._commits if len(oid) == 40) and not is_revert(commit):
            return "its message names the patch's commit"
        if len(self._subject.strip()) >= _SHORTEST_SUBJECT and self._subject in _plain(commit.message):
            return "its message holds the patch's subject"
        return None

    def is_by(self, commit: Commit) -> bool:
        mail = self._mail
        return bool(mail.address) and (mail.address == commit.address or mail.author == commit.author)


def _pull_of(commit: Commit) -> str:
    """Return the number of the pull request that `commit` imports, or nothing."""
    return "".join(re.findall(r"^PR #(\d+):", commit.subject))


def is_revert(commit: Commit) -> bool:
    return bool(_REVERT.search(commit.message))


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", text.lower())) + " "
