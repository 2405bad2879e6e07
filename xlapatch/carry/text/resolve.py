"""Merges a region that both sides edited, where a merge of lines would give up.

The two may have made the same edit, changed one list, changed neighbouring lines or changed different words of a line.
Each of these is a guess at what they meant, so the method is returned too, and most lead to the verdict `review`.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from xlapatch.carry.text.regions import Region
from xlapatch.carry.text.token_merge import merge_tokens
from xlapatch.carry.text.tokens import is_statement, list_item, tokens
from xlapatch.carry.verdicts import Method
from xlapatch.diffs.lines import splice, split_lines
from xlapatch.diffs.scopes import scope_at


class Resolution(NamedTuple):
    methods: set[Method]
    lines: list[bytes]


def resolve(region: Region) -> Resolution | None:
    """Make both sides' edits to `region`, or return None when they cannot both hold."""
    if whole := _same_edit(region) or _merge_lists(region):
        return whole
    parts, methods = [], set[Method]()
    for part in region.split(touching=False):
        found = _overlapping(part) if part.ours.edits and part.theirs.edits else _beside(part, region)
        if not found:
            return None
        parts.append((part.start, part.end, found.lines))
        methods |= found.methods
    return Resolution(methods, splice(region.base, parts, region.start, region.end))


def _words(lines: Sequence[bytes]) -> list[bytes]:
    return tokens(b"".join(lines))


def _holds(outer: Sequence[bytes], inner: Sequence[bytes]) -> bool:
    """Whether the lines `inner` are somewhere in `outer`, give or take their indentation."""
    wanted, found = (b"\n%s\n" % b"\n".join(filter(None, map(bytes.strip, side))) for side in (inner, outer))
    return any(map(bytes.isalnum, _words(inner))) and wanted in found


def _same_edit(region: Region) -> Resolution | None:
    ours, theirs = region.text(region.ours), region.text(region.theirs)
    if ours == theirs and not any(map(is_statement, ours + region.old)):
        # Two people adding the same include, dep, guard or comment is no sign that upstream took the patch.
        return Resolution({Method.THREE_WAY}, theirs)
    same = ours == theirs or _words(ours) == _words(theirs) != _words(region.old)
    return Resolution({Method.ALREADY_THERE}, theirs) if same else None


def _beside(part: Region, whole: Region) -> Resolution:
    """Take the edit of one side, which only borders on the other's."""
    if not part.ours.edits:
        return Resolution(set(), part.text(part.theirs))
    ours = part.text(part.ours)
    if not part.old and _holds(whole.text(whole.theirs), ours) and not _holds(whole.old, ours):
        return Resolution({Method.ALREADY_THERE}, [])
    return Resolution({Method.ADJACENT}, ours)


def _overlapping(part: Region) -> Resolution | None:
    if found := _same_edit(part) or _merge_lists(part):
        return found
    ours, theirs = part.text(part.ours), part.text(part.theirs)
    if len(part.ours.edits) == len(part.theirs.edits) == 1:
        first, second = sorted((part.ours.edits[0], part.theirs.edits[0]))
        if first[:2] == second[:2] and (found := _one_within_other(ours, theirs)):
            return found
        if not part.old:
            return None if _defined(ours) & _defined(theirs) else Resolution({Method.ADJACENT}, theirs + ours)
        if first.start < second.start < first.end < second.end and not _words(part.base[second.start : first.end]):
            # The two edits share only white space.
            sides = (part.ours, part.theirs) if first is part.ours.edits[0] else (part.theirs, part.ours)
            return Resolution({Method.ADJACENT}, [*sides[0].added(first), *sides[1].added(second)])
    merged = merge_tokens(part)
    if merged is None:
        return None
    lines = split_lines(merged)
    return Resolution({Method.ALREADY_THERE if lines == theirs else Method.TOKENS}, lines)


def _one_within_other(ours: list[bytes], theirs: list[bytes]) -> Resolution | None:
    """Take the longer side, if both put the same lines in one place and one put more."""
    if _holds(theirs, ours):
        return Resolution({Method.ALREADY_THERE}, theirs)
    return Resolution({Method.ALREADY_THERE, Method.ADJACENT}, ours) if _holds(ours, theirs) else None


def _defined(lines: list[bytes]) -> set[str]:
    """Name the functions and variables that the outermost of `lines` define or set."""
    margin = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    lines = [line[margin:] or line for line in lines]
    defining = (index for index, line in enumerate(lines) if b"=" in line or line.rstrip().endswith((b"{", b":")))
    return {scope.name for index in defining if (scope := scope_at(b"".join(lines), index))}


def _merge_lists(region: Region) -> Resolution | None:
    """Add up each side's additions to and removals from a list. Includes and BUILD deps are sets, usually sorted."""
    old, ours, theirs = region.old, region.text(region.ours), region.text(region.theirs)
    if not all(list_item(line) or not line.strip() for line in old + ours + theirs):
        return None
    before, wanted, present = (set(filter(None, map(list_item, lines))) for lines in (old, ours, theirs))
    added, removed = wanted - before, before - wanted
    replaced_differently = removed - present and added - present and present - before - wanted
    if replaced_differently or not (added or removed):
        return None
    lines = [line for line in theirs if list_item(line) not in removed]
    items = [item for line in theirs if (item := list_item(line))]
    in_order = not any(_sorts_after(one, other) for one, other in pairwise(items) if one.startswith(b'"'))
    for line in ours:
        if (item := list_item(line)) and item in added - present:
            later = (index for index, other in enumerate(lines) if in_order and _sorts_after(list_item(other), item))
            last = max((index + 1 for index, other in enumerate(lines) if other.strip()), default=0)
            lines.insert(next(later, last), line)
    if lines == theirs:
        return Resolution({Method.ALREADY_THERE}, lines)
    return Resolution({Method.LIST, Method.ALREADY_THERE} if added & present else {Method.LIST}, lines)


def _sorts_after(other: bytes | None, item: bytes) -> bool:
    def key(text: bytes) -> tuple[int, list[bytes]]:
        # buildifier puts `:local` before `//package` before `@repository`; system headers come first.
        group = next((rank for rank, start in enumerate((b'":', b'"//', b'"@')) if text.startswith(start)), 3)
        return -1 if text.endswith(b">") else group, text.rstrip(b'">').split(b":")

    return other is not None and key(other) > key(item)
