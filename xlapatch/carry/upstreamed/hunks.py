"""Measures how much of a patch a version of the source holds, whatever its layout and comments.

A patch is cut into hunks, usually one for each edit. A hunk is the tokens, and pairs of tokens, that it gains and
loses. A version holds a hunk to the degree that it has gained and lost the same ones in the same function.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, filterfalse, pairwise, repeat
from typing import NamedTuple

from xlapatch.carry.text.tokens import WORD, list_item, tokens
from xlapatch.diffs.lines import Edit, edits_meeting, line_edits, lines_of, texts_of
from xlapatch.diffs.scopes import Scope, scope_of
from xlapatch.system import limits
from xlapatch.system.memo import remembered
from xlapatch.system.trees import Change, FileChange

Features = Counter[bytes]
Terms = dict[bytes, float]
_COMMENT = (b"//", b"# ", b"#\t")
_BRACKETS = frozenset(bytes([byte]) for byte in b"(){}[];,.:#")
_BREAKS = frozenset((b";", b"{", b"}", b","))  # No pair spans two statements or items, so their order is free.
_STATEMENT_END = re.compile(rb"\n(?<=[;{},]\n)")
_MOST_SIBLINGS = 50
_JOIN = b"\n"


@lru_cache(maxsize=256)
def _features(text: bytes, comments: bool) -> Features:
    return Counter(chain.from_iterable(map(_statement_features, _STATEMENT_END.split(text), repeat(comments))))


@lru_cache(maxsize=4096)  # The versions of a file have nearly all of their statements in common.
def _statement_features(text: bytes, comments: bool) -> tuple[bytes, ...]:
    words = [token for token in tokens(text) if comments or not token.startswith(_COMMENT)]
    pairs = [left + _JOIN + right for left, right in pairwise(words) if left not in _BREAKS and right != b"#"]
    return *filterfalse(_BRACKETS.__contains__, words), *pairs


@dataclass(frozen=True, eq=False)
class _Hunk:
    old: bytes
    new: bytes
    edits: tuple[Edit, ...]
    scope: Scope | None
    gained: Features
    lost: Features
    comments: bool

    @cached_property
    def weight(self) -> int:
        return self.gained.total() + self.lost.total()

    @cached_property
    def gained_words(self) -> frozenset[bytes]:
        return frozenset(feature for feature in self.gained if _JOIN not in feature)

    @cached_property
    def lost_words(self) -> frozenset[bytes]:
        return frozenset(feature for feature in self.lost if _JOIN not in feature)

    @cached_property
    def novel_words(self) -> frozenset[bytes]:
        """The gained words that the file did not have anywhere."""
        return frozenset(word for word in self.gained_words if word not in self.old)

    @cached_property
    def lines(self) -> tuple[Sequence[bytes], Sequence[bytes]]:
        """The removed lines and the added lines."""
        old, new = lines_of(self.old), lines_of(self.new)
        removed = [line for edit in self.edits for line in old[edit.start : edit.end]]
        return removed, [line for edit in self.edits for line in new[edit.new_start : edit.new_end]]

    @property
    def only_lists(self) -> bool:
        return all(list_item(line) or not line.strip() for side in self.lines for line in side)


class TokenHunk(NamedTuple):
    """A hunk, as the number of its file in the patch and its own number there."""

    file: int
    number: int
    weight: int
    only_lists: bool


class Held(NamedTuple):
    share: float
    whole: bool
    """Every name, number and operator of the hunk is there."""


@dataclass(frozen=True)
class Presence:
    """How much of each hunk of a patch one version of the source holds."""

    hunks: dict[TokenHunk, Held]

    @property
    def weight(self) -> int:
        return sum(hunk.weight for hunk in self.hunks)

    @property
    def share(self) -> float:
        return sum(hunk.weight * held.share for hunk, held in self.hunks.items()) / self.weight if self.weight else 0

    @property
    def whole(self) -> bool:
        return bool(self.hunks) and all(held.whole for held in self.hunks.values())


class Hunks:
    """A patch's change, cut into hunks. Comments count only in a patch that changes nothing else."""

    def __init__(self, change: Change) -> None:
        self._texts = [texts_of(file) if _is_text(file) else (b"", b"") for file in change]
        self.comments = not any(weight for texts in self._texts for weight, _ in _sizes(*texts, False))
        sizes = [_sizes(*texts, self.comments) for texts in self._texts]
        self._hunks = [[TokenHunk(at, number, *size) for number, size in enumerate(it)] for at, it in enumerate(sizes)]

    def held_in(self, file: int, version: bytes, *, anywhere: bool = False) -> list[Held]:
        """Measure how much of each hunk of a file is in a version of it; with `anywhere`, even in another function."""
        return _measure(*self._texts[file], self.comments, version, anywhere)

    def presence(self, files: Iterable[list[Held]]) -> Presence:
        """Put together what `held_in` says of each file."""
        return Presence(
            {hunk: held for pair in zip(self._hunks, files, strict=True) for hunk, held in zip(*pair, strict=True)}
        )

    def terms(self, file: int) -> tuple[Terms, Terms]:
        """Weigh the words and whole lines that a file gains, and those that it loses."""
        return _terms(*self._texts[file], self.comments)

    def total(self, file: int) -> float:
        """Add up the weights of a file's terms."""
        return _total(*self._texts[file], self.comments)


def _is_text(file: FileChange) -> bool:
    return all(side.mergeable and len(side.data) <= limits.SOURCE_BYTES for side in (file.old, file.new) if side)


@remembered
def _sizes(old: bytes, new: bytes, comments: bool) -> list[tuple[int, bool]]:
    return [(hunk.weight, hunk.only_lists) for hunk in _cut(old, new, comments)]


@remembered
def _measure(old: bytes, new: bytes, comments: bool, version: bytes, anywhere: bool) -> list[Held]:
    return [_held_in(hunk, version, anywhere) for hunk in _cut(old, new, comments)]


@remembered
def _total(old: bytes, new: bytes, comments: bool) -> float:
    return sum(sum(side.values()) for side in _terms(old, new, comments))


@lru_cache(maxsize=64)
def _terms(old: bytes, new: bytes, comments: bool) -> tuple[Terms, Terms]:
    """A word that is new to the file tells most."""
    lost: Terms = {}
    gained: Terms = {}
    for hunk in _cut(old, new, comments):
        for weights, words, lines in zip((lost, gained), (hunk.lost_words, hunk.gained_words), hunk.lines, strict=True):
            for token in sorted(words):
                weights |= dict.fromkeys(WORD.findall(token), 3 if token in hunk.novel_words else 0.5)
            weights |= {text: 1 for line in lines if len(text := line.strip()) > 8}
    return gained, lost


@lru_cache(maxsize=128)
def _cut(old_text: bytes, new_text: bytes, comments: bool) -> list[_Hunk]:
    old, new = lines_of(old_text), lines_of(new_text)
    by_scope: dict[Scope | None, list[_Hunk]] = {}
    for edit in line_edits(old_text, new_text):
        before = _features(b"".join(old[edit.start : edit.end]), comments)
        after = _features(b"".join(new[edit.new_start : edit.new_end]), comments)
        scope = scope_of(old_text, edit)
        scope = scope if scope and edit.end <= scope.end else None
        if before != after or (before and comments):
            hunk = _Hunk(old_text, new_text, (edit,), scope, after - before, before - after, comments)
            _add(by_scope.setdefault(scope, []), hunk)
    return [hunk for hunks in by_scope.values() for hunk in hunks]


def _add(siblings: list[_Hunk], hunk: _Hunk) -> None:
    """Add a hunk, or join it to one with the same code. Apart, one upstream line would count for both."""
    for index in range(max(len(siblings) - _MOST_SIBLINGS, 0), len(siblings)):
        other = siblings[index]
        pairs = ((hunk.gained, other.gained), (hunk.gained, other.lost), (hunk.lost, other.gained))
        if any(_mostly_shared(one, two) for one, two in pairs):
            gained, lost = hunk.gained + other.gained, hunk.lost + other.lost
            siblings[index] = replace(other, edits=other.edits + hunk.edits, gained=gained - lost, lost=lost - gained)
            return
    siblings.append(hunk)


def _mostly_shared(one: Features, other: Features) -> bool:
    smaller = min(len(one), len(other))
    return smaller >= 2 and 3 * len(one.keys() & other.keys()) > 2 * smaller


def _held_in(hunk: _Hunk, version: bytes, anywhere: bool) -> Held:
    """Measure how much of `hunk` is in this version of its file; with `anywhere`, even in another function."""
    old_text = hunk.old
    if version == old_text or not hunk.weight:
        return Held(0, False)
    old, new = lines_of(old_text), lines_of(version)
    start, end = hunk.edits[0].start, hunk.edits[-1].end
    telling = sorted(hunk.novel_words or hunk.gained_words, key=lambda word: (-len(word), word))[:4]
    gained: Features = Counter()
    here_before: list[bytes] = []
    here_after: list[bytes] = []
    edits = line_edits(old_text, version)
    if hunk.scope and not anywhere:
        edits = edits_meeting(edits, min(start, hunk.scope.start), max(end, hunk.scope.end))
    for edit in edits:
        here = edit.start <= end and edit.end >= start
        near = hunk.scope and edit.start < hunk.scope.end and edit.end > hunk.scope.start
        if here:
            here_before += old[edit.start : edit.end]
            here_after += new[edit.new_start : edit.new_end]
        elif hunk.gained and (near or anywhere or not hunk.scope):
            added = b"".join(new[edit.new_start : edit.new_end])
            if any(word in added for word in telling) or (near and not hunk.novel_words):
                before = _features(b"".join(old[edit.start : edit.end]), hunk.comments)
                gained.update(_surplus(hunk.gained, _features(added, hunk.comments), before))
    before_here, after_here = (_features(b"".join(lines), hunk.comments) for lines in (here_before, here_after))
    gained.update(_surplus(hunk.gained, after_here, before_here))
    gained &= hunk.gained
    lost = Counter(_surplus(hunk.lost, before_here, after_here)) & hunk.lost
    # Lines that went when a whole function was moved or rewritten say nothing of a patch that only deletes them.
    own_size = _features(b"".join(hunk.lines[0]), hunk.comments).total()
    if not hunk.gained and before_here.total() + after_here.total() > 3 * own_size + 20:
        lost.clear()
    share = (gained.total() + lost.total()) / hunk.weight
    return Held(share, share >= 0.85 and hunk.gained_words <= gained.keys() and hunk.lost_words <= lost.keys())


def _surplus(wanted: Features, more: Features, fewer: Features) -> dict[bytes, int]:
    return {key: count for key in wanted.keys() & more.keys() if (count := more[key] - fewer.get(key, 0)) > 0}
