"""Finds what ties a commit to a patch apart from its content: a hash, a pull request, a subject or an author.

Upstream imports a pull request as one commit, `PR #N: title`, with the original messages in its body. A backport of
that commit keeps those words, so the numbers that they give are the patch's own. Any other number is only a mention.
"""

import re
from functools import lru_cache

from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.diffs.mail import origin_of
from xlapatch.repo.objects import Commit

_TAGS = re.compile(r"^(?:\s*(?:\[[^]]*\]:?|PR #\d+:|fixup!))+|(?:\s*\(#\d+\))+\s*$")
_FORKS_NUMBER = re.compile(r"(?:\s*\(#\d+\))+\s*$")
_SHORTEST_SUBJECT = 8
_REVERT = re.compile(r"^(\[.*\] *)?(Reverts?|Roll(ing)? ?back)\b|^This reverts commit", re.M | re.I)
_IMPORTED = re.compile(r"^(?:[*-] +|\[[^]]*\] *)*PR #(\d+):|^Merging this change closes #(\d+)", re.M)
# A paragraph that says what the patch is a copy of, such as "Backport of #12, #13 and #14".
_BACKPORT = re.compile(r"\b(?:back-?ports?|cherry.?picks?)\b(?:(?!\n\n(?![*-] ))(?:.|\n))*", re.I)
_PULL = re.compile(r"(?:/pull/|(?<![\w/])#|xla#|\bPRs? )(\d+)\b")
_HASH = re.compile(r"\b[0-9a-f]{7,40}\b")


class Links:
    def __init__(self, written: RebuiltPatch) -> None:
        self._origin = origin = origin_of(written.patch)
        self._subject = _plain(_TAGS.sub("", origin.subject))
        link, message = written.entry.upstream or "", f"{_FORKS_NUMBER.sub('', origin.subject)}\n\n{origin.body}"
        copied = " ".join(_BACKPORT.findall(f"{message}\n\n{written.entry.reason}"))
        picked = re.findall(r"cherry picked from commit ([0-9a-f]{7,40})|xla@([0-9a-f]{7,40})", origin.body)
        self._commits = tuple(filter(None, (origin.commit, *map("".join, picked), *_HASH.findall(link))))
        own = [*re.findall(r"/pull/(\d+)", link), *map("".join, _IMPORTED.findall(message))]
        self.pulls = frozenset(own or _PULL.findall(copied))
        """The numbers of the pull requests that the patch says it is, or is a backport of."""

    def is_origin(self, commit: Commit) -> str | None:
        """Say in words how the patch itself names `commit` as what it is."""
        if self._commits and commit.oid.startswith(self._commits):
            return "the patch was taken from this commit"
        if (pull := pull_of(commit)) in self.pulls:
            return f"it is the patch's pull request, #{pull}"
        return None

    def named_by(self, commit: Commit) -> str | None:
        """Say in words how the message of `commit` names the patch."""
        if any(oid in commit.message for oid in self._commits if len(oid) == 40) and not is_revert(commit):
            return "its message names the patch's commit"
        if len(self._subject.strip()) >= _SHORTEST_SUBJECT and self._subject in _plain(commit.message):
            return "its message holds the patch's subject"
        return None

    def same_author(self, commit: Commit) -> bool:
        origin = self._origin
        return bool(origin.address) and (origin.address == commit.address or origin.author == commit.author)


def pull_of(commit: Commit) -> str | None:
    """Return the number of the pull request that `commit` imports."""
    pull = re.match(r"PR #(\d+):", commit.subject)
    return pull[1] if pull else None


def is_revert(commit: Commit) -> bool:
    return bool(_REVERT.search(commit.message))


@lru_cache(maxsize=4096)
def _plain(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", text.lower())) + " "
