"""What ties an upstream commit to a patch, apart from its content."""

import re

from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Patch
from xlapatch.manifest.schema import Entry
from xlapatch.repo.objects import Commit

_TAGS = re.compile(r"^(?:\s*(?:\[[^]]*\]:?|PR #\d+:|fixup!))+|(?:\s*\(#\d+\))+\s*$")
_SHORTEST_SUBJECT = 8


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
