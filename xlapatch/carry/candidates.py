"""Finds the upstream commits that brought in some of a patch, by their content and by what their messages say.

A patch is cut into hunks, usually one for each edit. A hunk is the features that it gains and loses: its tokens, and
pairs of tokens. A version holds a hunk to the degree that it has gained and lost the same ones in the same function,
whatever its layout and comments. These shares find candidates and make suggestions. They prove nothing.

The source is measured just before and just after each likely commit. Measuring the newest source alone would miss a
patch that upstream has edited since.
"""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain, filterfalse, pairwise, repeat
from typing import NamedTuple

from xlapatch.carry.history import Delta, FileHistories
from xlapatch.carry.regions import are_items
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.diffs.lines import edits_meeting, key_of, line_edits, texts_of
from xlapatch.diffs.mail import origin_of
from xlapatch.repo.objects import Commit, MissingObject
from xlapatch.source.outline import Scope, scope_of
from xlapatch.source.tokens import WORD, tokens, words_of
from xlapatch.system import limits
from xlapatch.system.memo import hash_of, remembered
from xlapatch.system.trees import File, FileChange

Features = Counter[bytes]
_COMMENT = (b"//", b"# ", b"#\t")
_BRACKETS = frozenset(bytes([byte]) for byte in b"(){}[];,.:#")
_BREAKS = frozenset((b";", b"{", b"}", b","))  # No pair spans two statements or items, so their order is free.
_STATEMENT_END = re.compile(rb"\n(?<=[;{},]\n)")
_JOIN = b"\n"  # Between the tokens of a pair.
_MOST_SIBLINGS = 50
_NEARLY_ALL = 0.85
_words_of_file = lru_cache(maxsize=4)(words_of)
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


class HunkShare(NamedTuple):
    """How much of one hunk a version holds."""

    weight: int
    """The number of the hunk's features."""
    only_lists: bool
    """Whether the hunk changes only includes or deps."""
    share: float
    whole: bool
    """Whether every name, number and operator of the hunk is there."""


class Presence(NamedTuple):
    """How much of each hunk of a patch one version of the source holds."""

    hunks: list[HunkShare]

    @property
    def weight(self) -> int:
        return sum(hunk.weight for hunk in self.hunks)

    @property
    def share(self) -> float:
        return sum(hunk.weight * hunk.share for hunk in self.hunks) / (self.weight or 1)

    @property
    def whole(self) -> bool:
        return bool(self.hunks) and all(hunk.whole for hunk in self.hunks)


@dataclass
class _Hunk:
    """One edit, or several with much the same code. They lie between the lines `start` and `end` of `old`."""

    old: bytes
    comments: bool
    scope: Scope | None
    start: int
    end: int
    removed: list[bytes]
    added: list[bytes]
    gained: Features
    lost: Features

    @cached_property
    def weight(self) -> int:
        return self.gained.total() + self.lost.total()

    @cached_property
    def gained_words(self) -> set[bytes]:
        return {feature for feature in self.gained if _JOIN not in feature}

    @cached_property
    def lost_words(self) -> set[bytes]:
        return {feature for feature in self.lost if _JOIN not in feature}

    @cached_property
    def novel_words(self) -> set[bytes]:
        """The gained words that the file did not have anywhere."""
        return {word for word in self.gained_words if not words_of(word) <= _words_of_file(self.old)}

    def absorb(self, other: "_Hunk") -> bool:
        """Take in a later hunk if it has much the same code. Apart, one upstream line would count for both."""
        pairs = (other.gained, self.gained), (other.gained, self.lost), (other.lost, self.gained)
        if not any(_mostly_shared(*pair) for pair in pairs):
            return False
        gained, lost = self.gained + other.gained, self.lost + other.lost
        self.gained, self.lost, self.end = gained - lost, lost - gained, other.end
        self.removed += other.removed
        self.added += other.added
        return True

    def _find_in(self, version: bytes, anywhere: bool) -> tuple[Features, Features, Features]:
        """Give the features that a version removed and added in this place, and ours that it added elsewhere."""
        edits, scope = line_edits(self.old, version), self.scope
        if scope and not anywhere:
            edits = edits_meeting(edits, min(self.start, scope.start), max(self.end, scope.end))
        telling = sorted(self.novel_words or self.gained_words, key=lambda word: (-len(word), word))[:4]
        removed_here: list[bytes] = []
        added_here: list[bytes] = []
        elsewhere: Features = Counter()
        for edit in edits:
            removed, added = edit.removed_from(self.old), edit.added_in(version)
            is_near = scope and edit.start < scope.end and edit.end > scope.start
            if edit.start <= self.end and edit.end >= self.start:
                removed_here += removed
                added_here += added
            elif self.gained and (is_near or anywhere or not scope):
                text = b"".join(added)
                if any(word in text for word in telling) or (is_near and not self.novel_words):
                    elsewhere.update(_surplus(self.gained, self._features(added), self._features(removed)))
        return self._features(removed_here), self._features(added_here), elsewhere

    def share_in(self, version: bytes, anywhere: bool) -> HunkShare:
        before, after, elsewhere = self._find_in(version, anywhere)
        gained = (elsewhere + _surplus(self.gained, after, before)) & self.gained
        lost = _surplus(self.lost, before, after) & self.lost
        # Lines that went when a whole function was moved or rewritten say nothing of a patch that only deletes them.
        if not self.gained and before.total() + after.total() > 3 * self._features(self.removed).total() + 20:
            lost.clear()
        share = (gained.total() + lost.total()) / (self.weight or 1)
        whole = share >= _NEARLY_ALL and self.gained_words <= gained.keys() and self.lost_words <= lost.keys()
        return HunkShare(self.weight, are_items(self.removed + self.added), share, whole)

    def _features(self, lines: Sequence[bytes]) -> Features:
        return _features(b"".join(lines), self.comments)


@lru_cache(maxsize=128)
def _cut(old: bytes, new: bytes, comments: bool) -> list[_Hunk]:
    by_scope: defaultdict[Scope | None, list[_Hunk]] = defaultdict(list)
    for edit in line_edits(old, new):
        removed, added = list(edit.removed_from(old)), list(edit.added_in(new))
        before, after = _features(b"".join(removed), comments), _features(b"".join(added), comments)
        if before == after:
            continue
        scope = scope_of(old, edit)
        if scope and edit.end > scope.end:
            scope = None
        hunk = _Hunk(old, comments, scope, edit.start, edit.end, removed, added, after - before, before - after)
        if not any(sibling.absorb(hunk) for sibling in by_scope[scope][-_MOST_SIBLINGS:]):
            by_scope[scope].append(hunk)
    return list(chain.from_iterable(by_scope.values()))


@remembered
def _changes_code(old: bytes, new: bytes) -> bool:
    return any(hunk.weight for hunk in _cut(old, new, False))


@remembered
def _terms(old: bytes, new: bytes, comments: bool) -> tuple[dict[bytes, float], dict[bytes, float]]:
    """Weigh the words and whole lines that a file gains, and those that it loses. A word new to the file tells most."""
    gained: dict[bytes, float] = {}
    lost: dict[bytes, float] = {}
    for hunk in _cut(old, new, comments):
        for weights, words, lines in ((gained, hunk.gained_words, hunk.added), (lost, hunk.lost_words, hunk.removed)):
            for token in sorted(words):
                weights |= dict.fromkeys(WORD.findall(token), 3 if token in hunk.novel_words else 0.5)
            weights |= {text: 1 for text in map(bytes.strip, lines) if len(text) > 8}
    return gained, lost


@lru_cache(maxsize=256)
def _features(text: bytes, comments: bool) -> Features:
    return Counter(chain.from_iterable(map(_statement_features, _STATEMENT_END.split(text), repeat(comments))))


@lru_cache(maxsize=4096)  # The versions of a file have nearly all of their statements in common.
def _statement_features(text: bytes, comments: bool) -> tuple[bytes, ...]:
    words = [token for token in tokens(text) if comments or not token.startswith(_COMMENT)]
    pairs = [left + _JOIN + right for left, right in pairwise(words) if left not in _BREAKS and right != b"#"]
    return *filterfalse(_BRACKETS.__contains__, words), *pairs


def _overlap(terms: Sequence[dict[bytes, float]], delta: Delta) -> float:
    """Add up the weights of the words and whole lines that a commit added or removed just as a patch does."""
    total = 0.0
    for weights, text in zip(terms, delta, strict=True):
        if weights:
            shared = weights.keys() & (*map(bytes.strip, text.splitlines()), *words_of(text))
            total += sum(weights[term] for term in shared)
    return total


def _source_texts(file: FileChange) -> tuple[bytes, bytes]:
    if all(side.mergeable and len(side.data) <= limits.SOURCE_BYTES for side in (file.old, file.new) if side):
        return texts_of(file)
    return b"", b""


def _mostly_shared(one: Features, other: Features) -> bool:
    smaller = min(len(one), len(other))
    return smaller >= 2 and 3 * len(one.keys() & other.keys()) > 2 * smaller


def _surplus(wanted: Features, more: Features, fewer: Features) -> Features:
    """Count the `wanted` features that `more` has more of than `fewer`."""
    return +Counter({feature: more[feature] - fewer[feature] for feature in wanted.keys() & more.keys()})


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
        self._memo = histories.repo.memo

    @cached_property
    def _comments(self) -> bool:
        """Whether comments count, which they do only in a patch that changes nothing else."""
        return not any(_changes_code(*_source_texts(file)) for file in self.change)

    def candidates(self) -> list[Candidate]:
        """List the commits that brought in some of the patch, the likeliest first."""
        overlaps, links = self.overlaps(), self._links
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
        for file in self.change:
            version = self.histories.at(file.old_path, position)
            if not version.blob:
                version = self.histories.at(file.new_path, position)
            shares += self._shares(file, version.oid, partial(self.histories.text, version), anywhere)
        return Presence(shares)

    def presence_in(self, target_tree: TargetTree) -> Presence:
        shares = []
        for file in self.change:
            version = target_tree.find(file.old_path)
            present = target_tree.tree.get(version.path if version else file.new_path) or File(b"")
            shares += self._shares(file, present.oid, partial(bytes, present.data), False)
        return Presence(shares)

    def _shares(self, file: FileChange, oid: str | None, read: Callable[[], bytes], anywhere: bool) -> list[HunkShare]:
        def measure() -> list[HunkShare]:
            text = read()
            return [hunk.share_in(text, anywhere) for hunk in _cut(*_source_texts(file), self._comments)]

        return self._memo.recall(("shares", key_of(file), self._comments, oid, anywhere), measure)

    def commit_at(self, position: int) -> Commit | None:
        oid = self.histories.step_to(position).commit
        return self.histories.repo.commit(oid) if oid else None

    @cached_property
    def _origin(self) -> "_Origin":
        return _Origin(self._written)

    @cached_property
    def _links(self) -> dict[int, str | None]:
        """For each commit that changed one of the patch's files, what ties it to the patch."""
        entry, repo = self._written.entry, self.histories.repo
        patch = hash_of(repr((self._written.patch.parts[0].prose, entry.upstream, entry.reason)).encode())
        steps = {at: self.histories.step_to(at) for file in self.change for at in self.histories.changes(file.old_path)}
        commits = {position: step.commit for position, step in steps.items() if not step.undoes}

        def link(oid: str) -> str | None:
            return self._memo.recall(("link", patch, oid), lambda: self._origin.link_to(repo.commit(oid)))

        repo.want_commits(oid for oid in commits.values() if oid and not self._memo.knows(("link", patch, oid)))
        return {position: oid and link(oid) for position, oid in commits.items()}

    def overlaps(self, *, undoing_after: int = 0) -> dict[int, float]:
        """Map each position where one of the patch's files changed to the share of the patch's words in the change.

        With `undoing_after`, measure instead how much of the patch each change after that position takes out.
        """
        if not any(self.histories.changes(file.old_path) for file in self.change):
            return {}

        def measure() -> float:
            delta = self.histories.delta(file.old_path, position)
            return _overlap(terms, delta.inverse if undoing_after else delta)

        overlaps: dict[int, float] = {}
        whole = 0.0
        for file in self.change:
            terms = _terms(*_source_texts(file), self._comments)
            whole += sum(sum(weights.values()) for weights in terms)
            question = "overlap", key_of(file), self._comments, bool(undoing_after)
            for position, (before, after) in self.histories.changes(file.old_path).items():
                if position > undoing_after:
                    overlaps.setdefault(position, 0)
                    with contextlib.suppress(MissingObject):
                        overlaps[position] += self._memo.recall((question, before.oid, after.oid), measure)
        return {position: overlap / (whole or 1) for position, overlap in overlaps.items()}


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
