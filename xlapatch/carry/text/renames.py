"""Finds identifiers that upstream renamed throughout a file, and that a patch's own lines still use."""

import re
from collections import defaultdict

from xlapatch.carry.text.regions import Side
from xlapatch.carry.text.tokens import IDENTIFIER, spaced_tokens, tokens
from xlapatch.diffs.lines import diff, lines_of

_MOST_LINES = 30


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
