"""Measures how much of a patch a version of the source holds, whatever its layout and comments.

A patch is cut into hunks, usually one for each edit. A hunk is the features that it gains and loses: its tokens, and
pairs of tokens. A version holds a hunk to the degree that it has gained and lost the same ones in the same function.
These shares find candidates and make suggestions. They prove nothing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, filterfalse, pairwise, repeat
from typing import NamedTuple

from xlapatch.carry.history import Delta
from xlapatch.carry.regions import are_items
from xlapatch.diffs.lines import edits_meeting, line_edits, lines_of, texts_of
from xlapatch.source.outline import Scope, scope_of
from xlapatch.source.tokens import WORD, tokens, words_of
from xlapatch.system import limits
from xlapatch.system.memo import remembered
from xlapatch.system.trees import Change

Features = Counter[bytes]
_COMMENT = (b"//", b"# ", b"#\t")
_BRACKETS = frozenset(bytes([byte]) for byte in b"(){}[];,.:#")
_BREAKS = frozenset((b";", b"{", b"}", b","))  # No pair spans two statements or items, so their order is free.
_STATEMENT_END = re.compile(rb"\n(?<=[;{},]\n)")
_JOIN = b"\n"  # Between the tokens of a pair.
_MOST_SIBLINGS = 50
_NEARLY_ALL = 0.85
_words_of_file = lru_cache(maxsize=4)(words_of)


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


class FileHunks(NamedTuple):
    """A patch's change to one file. With `comments`, those are features too."""

    old: bytes
    new: bytes
    comments: bool

    def shares_in(self, version: bytes, *, anywhere: bool = False) -> list[HunkShare]:
        """Measure how much of each hunk is in a version of the file; with `anywhere`, even in another function."""
        return _measure(*self, version, anywhere)

    def overlap(self, delta: Delta) -> float:
        """Add up the weights of the words and whole lines that a commit added or removed just as this change does."""
        total = 0.0
        for weights, text in zip(_terms(*self), delta, strict=True):
            terms = *map(bytes.strip, text.splitlines()), *WORD.findall(text)
            total += sum(map(weights.__getitem__, weights.keys() & terms))
        return total

    @property
    def whole_overlap(self) -> float:
        return _whole_overlap(*self)


def hunks_of(change: Change) -> list[FileHunks]:
    """Cut each file of a change into hunks. Comments count only in a patch that changes nothing else."""
    texts = []
    for file in change:
        is_text = all(side.mergeable and len(side.data) <= limits.SOURCE_BYTES for side in (file.old, file.new) if side)
        texts.append(texts_of(file) if is_text else (b"", b""))
    comments = not any(_changes_code(*pair) for pair in texts)
    return [FileHunks(*pair, comments) for pair in texts]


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
        old, new, scope = lines_of(self.old), lines_of(version), self.scope
        edits = line_edits(self.old, version)
        if scope and not anywhere:
            edits = edits_meeting(edits, min(self.start, scope.start), max(self.end, scope.end))
        telling = sorted(self.novel_words or self.gained_words, key=lambda word: (-len(word), word))[:4]
        removed_here: list[bytes] = []
        added_here: list[bytes] = []
        elsewhere: Features = Counter()
        for start, end, new_start, new_end in edits:
            is_near = scope and start < scope.end and end > scope.start
            if start <= self.end and end >= self.start:
                removed_here += old[start:end]
                added_here += new[new_start:new_end]
            elif self.gained and (is_near or anywhere or not scope):
                added = b"".join(new[new_start:new_end])
                if any(word in added for word in telling) or (is_near and not self.novel_words):
                    elsewhere.update(_surplus(self.gained, self._features([added]), self._features(old[start:end])))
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
        removed, added = list(lines_of(old)[edit.start : edit.end]), list(lines_of(new)[edit.new_start : edit.new_end])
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
def _measure(old: bytes, new: bytes, comments: bool, version: bytes, anywhere: bool) -> list[HunkShare]:
    return [hunk.share_in(version, anywhere) for hunk in _cut(old, new, comments)]


@remembered
def _whole_overlap(old: bytes, new: bytes, comments: bool) -> float:
    return sum(sum(weights.values()) for weights in _terms(old, new, comments))


@lru_cache(maxsize=64)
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


def _mostly_shared(one: Features, other: Features) -> bool:
    smaller = min(len(one), len(other))
    return smaller >= 2 and 3 * len(one.keys() & other.keys()) > 2 * smaller


def _surplus(wanted: Features, more: Features, fewer: Features) -> Features:
    """Count the `wanted` features that `more` has more of than `fewer`."""
    return +Counter({feature: more[feature] - fewer[feature] for feature in wanted.keys() & more.keys()})
