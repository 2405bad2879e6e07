"""Merges a region three ways by tokens, for two edits to one line and for code that upstream has reformatted.

White space takes no part in the merge. It is put back afterwards, as upstream has it unless the patch changed it.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from xlapatch.carry.text.regions import Region, Side
from xlapatch.carry.text.tokens import spaced_tokens, tokens
from xlapatch.diffs.lines import Edit, diff, line_edits, split_lines

_LEAST_KEPT = 0.5  # Of the base's tokens. Below that, upstream rewrote the code, and matching brackets mean nothing.


class _Stream:
    """Tokens, and the gap before each. One more gap follows the last token."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self.text = b"".join(lines)

    @cached_property
    def tokens(self) -> list[bytes]:
        return tokens(self.text)

    @cached_property
    def gaps(self) -> list[bytes]:
        return [gap for gap, _ in spaced_tokens(self.text)] + [self.text[len(self.text.rstrip()) :]]

    @cached_property
    def line_starts(self) -> list[int]:
        """The index of each line's first token. No token spans two lines."""
        return list(accumulate((len(tokens(line)) for line in split_lines(self.text)), initial=0))

    def starts_line(self, index: int) -> bool:
        return index == 0 or b"\n" in self.gaps[index]


def merge_tokens(region: Region) -> bytes | None:
    base, ours, theirs = _Stream(region.old), _Stream(region.text(region.ours)), _Stream(region.text(region.theirs))
    if not theirs.text or len(theirs.tokens) < _LEAST_KEPT * len(base.tokens):
        return None
    their_edits = diff(base.tokens, theirs.tokens)
    kept = len(base.tokens) - sum(edit.end - edit.start for edit in their_edits)
    if kept < _LEAST_KEPT * len(base.tokens) or not (our_edits := _edits_line_by_line(base, ours)):
        return None

    whole = Region(base.tokens, 0, len(base.tokens), Side(ours.tokens, our_edits), Side(theirs.tokens, their_edits))
    if not all(_compatible(part, base, ours, theirs) for part in whole.split(touching=True)):
        return None
    out: list[bytes] = []
    done = at_ours = at_theirs = 0
    after_our_tokens = False

    def gap() -> bytes:
        # Our own gap ends our tokens, for they may end in a comment. Elsewhere upstream's layout wins unless we set it.
        mine = ours.gaps[at_ours]
        return mine if after_our_tokens or mine != base.gaps[done] else theirs.gaps[at_theirs]

    def copy_common(end: int) -> None:
        nonlocal done, at_ours, at_theirs, after_our_tokens
        while done < end:
            out.extend((gap(), base.tokens[done]))
            done, at_ours, at_theirs, after_our_tokens = done + 1, at_ours + 1, at_theirs + 1, False

    for part in whole.split(touching=False):
        copy_common(part.start)
        mine, other = part.text(part.ours), part.text(part.theirs)
        stream, first, chosen = (theirs, at_theirs, other) if part.theirs.edits else (ours, at_ours, mine)
        for index, token in enumerate(chosen):
            out.extend((stream.gaps[first + index] if index else gap(), token))
        done, at_ours, at_theirs = part.end, at_ours + len(mine), at_theirs + len(other)
        after_our_tokens = stream is ours and bool(chosen)
    copy_common(len(base.tokens))
    return b"".join(out) + gap()


def _edits_line_by_line(base: _Stream, ours: _Stream) -> list[Edit]:
    """Our edits to tokens, each kept within the lines that we changed, so that whole lines stay whole."""
    edits = []
    for lines in line_edits(base.text, ours.text):
        start, new_start = base.line_starts[lines.start], ours.line_starts[lines.new_start]
        old = base.tokens[start : base.line_starts[lines.end]]
        new = ours.tokens[new_start : ours.line_starts[lines.new_end]]
        edits += [Edit(start + a, start + b, new_start + c, new_start + d) for a, b, c, d in diff(old, new)]
    return edits


def _compatible(part: Region, base: _Stream, ours: _Stream, theirs: _Stream) -> bool:
    """Whether edits that meet can stand together: they are the same, or ours inserts whole lines between theirs."""
    if not (part.ours.edits and part.theirs.edits):
        return True
    overlaps = list(part.split(touching=False))
    if any(overlap.ours.edits and overlap.theirs.edits for overlap in overlaps):
        return len(overlaps) == 1 and part.text(part.ours) == part.text(part.theirs)
    return all(
        edit.start == edit.end
        and base.starts_line(edit.start)
        and ours.starts_line(edit.new_end)
        and all(theirs.starts_line(o.new_start if o.start == edit.start else o.new_end) for o in part.theirs.edits)
        for edit in part.ours.edits
    )
