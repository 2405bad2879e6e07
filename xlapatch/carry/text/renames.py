"""Finds which identifiers upstream renamed, by comparing two versions of a file word by word."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

from xlapatch.carry.text.regions import Side
from xlapatch.carry.text.tokens import IDENTIFIER, spaced_tokens, tokens
from xlapatch.diffs.lines import diff, line_edits, lines_of

_MOST_LINES = 30
_AGREEMENT = 0.8
_LONGEST_CALL = 500  # In tokens.


def find_renames(base_text: bytes, their_text: bytes, ours: Side, theirs: Side) -> dict[bytes, bytes]:
    """Map each name that upstream's file has lost to the new one, where the same one stands wherever it stood."""
    base = lines_of(base_text)
    added = b"".join(line for edit in ours.edits for line in ours.added(edit))
    edits = [it for it in theirs.edits if 0 < it.end - it.start <= _MOST_LINES and it.new_start < it.new_end]
    removed = b"".join(line for edit in edits for line in base[edit.start : edit.end])
    suspects = set(IDENTIFIER.findall(removed)).intersection(tokens(added)) if removed else set()
    lost = {name for name in suspects if not _uses(their_text, name)}
    if not lost:
        return {}

    replacements: defaultdict[bytes, set[bytes]] = defaultdict(set)
    for edit in edits:
        text = b"".join(base[edit.start : edit.end])
        if any(name in text for name in lost):
            old, new = tokens(text), tokens(b"".join(theirs.added(edit)))
            changes = diff(old, new)
            if 2 * sum(change.end - change.start for change in changes) > len(old):
                continue  # A rewrite: names that end up in the same place have nothing to do with each other.
            for start, end, new_start, new_end in changes:
                if end - start == new_end - new_start == 1 and old[start] in lost:
                    replacements[old[start]].add(new[new_start])
    renames = {old: names.pop() for old, names in replacements.items() if len(names) == 1}
    return {old: new for old, new in renames.items() if IDENTIFIER.fullmatch(new) and not _uses(base_text, new)}


class Vote(Enum):
    """What an edit did to a use of a name, where it did not simply write another name."""

    REWRITTEN = auto()
    OTHER_ARGUMENTS = auto()
    """It wrote another name, and changed the number of arguments too."""


def agreed(votes: Iterable[bytes | Vote], least: int = 1) -> bytes | None:
    """Return the name that nearly all uses, and at least `least`, were changed to with nothing else changed."""
    counts = Counter(votes)
    names = Counter({vote: count for vote, count in counts.items() if isinstance(vote, bytes)})
    if not names or counts[Vote.OTHER_ARGUMENTS]:
        return None
    [(name, count)] = names.most_common(1)
    return name if count >= max(least, _AGREEMENT * names.total(), counts[Vote.REWRITTEN] + 1) else None


def substitutions(old_text: bytes, new_text: bytes, name: bytes) -> Iterator[bytes | Vote]:
    """For each use of `name` that was edited, give the identifier that took its place. Deleted lines are left out."""
    old_lines, new_lines = lines_of(old_text), lines_of(new_text)
    for edit in line_edits(old_text, new_text):
        text = b"".join(old_lines[edit.start : edit.end])
        if name not in text or edit.new_start == edit.new_end:
            continue
        old, new = _code(text), _code(b"".join(new_lines[edit.new_start : edit.new_end]))
        changes = diff(old, new)
        swaps = [change for change in changes if change.end - change.start == change.new_end - change.new_start == 1]
        rewritten = 2 * (sum(change.end - change.start for change in changes) - len(swaps)) > len(old)
        changed = {index for change in changes for index in range(change.start, change.end)}
        swapped = {swap.start: swap.new_start for swap in swaps}
        for index in sorted(index for index in changed if old[index] == name):
            at = swapped.get(index)
            requalified = old[index - 1 : index] == [b":"] and not changed.isdisjoint(range(index - 3, index))
            if at is None or rewritten or requalified or not IDENTIFIER.fullmatch(new[at]):
                yield Vote.REWRITTEN
            else:
                yield new[at] if _commas(old, index) == _commas(new, at) else Vote.OTHER_ARGUMENTS


def _code(text: bytes) -> list[bytes]:
    return [token for token in tokens(text) if not token.startswith((b"//", b"# ")) and token != b"\\"]


def _commas(words: Sequence[bytes], index: int) -> int:
    """Count the commas between the arguments of the call at `index`: -1 if it has none, or if it is no call."""
    if words[index + 1 : index + 2] not in ([b"("], [b"{"]) or words[index + 2 : index + 3] in ([b")"], [b"}"]):
        return -1
    if words[index - 1 : index] in ([b"class"], [b"struct"], [b"enum"]):
        return -1
    depth = commas = 0
    for word in words[index + 1 : index + _LONGEST_CALL]:
        depth += (word in b"([{") - (word in b")]}")
        commas += depth == 1 and word == b","
        if not depth:
            break
    return commas


def _uses(text: bytes, name: bytes) -> bool:
    """Whether `name` is a word of `text`, outside its comments."""
    start = text.find(name)
    while start >= 0:
        before, after = text[text.rfind(b"\n", 0, start) + 1 : start], text[start + len(name) : start + len(name) + 1]
        if b"// " not in before and not re.search(rb"\w", before[-1:] + after):
            return True
        start = text.find(name, start + 1)
    return False


def rename(line: bytes, old: bytes, new: bytes) -> bytes:
    renamed = b"".join(gap + (new if token == old else token) for gap, token in spaced_tokens(line))
    return renamed + line[len(line.rstrip()) :]
