"""Replaces a name in some of a file's lines, as the person who renamed it would have."""

import re
from collections.abc import Iterable, Mapping

from xlapatch.carry.stale.source import Language, source_of
from xlapatch.carry.text.tokens import list_item
from xlapatch.diffs.lines import split_lines


def replace_identifiers(text: bytes, language: Language, runs: Iterable[range], names: Mapping[bytes, bytes]) -> bytes:
    """Rename identifiers in the code of these lines. Comments and strings stay as they are."""
    if not names:
        return text
    lines, code = split_lines(text), split_lines(source_of(text, language).code)
    any_name = rb"\b(%b)\b" % b"|".join(map(re.escape, names))
    used = re.compile(any_name)
    comment = rb"//.*|/\*.*?\*/" if language is Language.CPP else rb"#.*"
    token = re.compile(rb'%b|"(?:[^"\\\n]|\\.)*+"|%b' % (comment, any_name))
    for index in (index for run in runs for index in run if index < len(code) and used.search(code[index])):
        lines[index] = token.sub(lambda match: names[match[1]] if match[1] else match[0], lines[index])
    return b"".join(lines)


def replace_paths(text: bytes, runs: Iterable[range], names: Mapping[bytes, bytes]) -> bytes:
    """Replace includes or labels in these lines. A list that was sorted stays so, and gets no item twice."""
    if not names:
        return text
    lines = split_lines(text)
    quoted = re.compile(rb'(?<=["<])(?:%b)(?=[">])' % b"|".join(map(re.escape, names)))
    changed = {}
    for index in (index for run in runs for index in run):
        if (line := quoted.sub(lambda match: names[match[0]], lines[index])) != lines[index]:
            changed[index] = line
    for block in reversed(_lists(lines, changed)):
        lines[block.start : block.stop] = _relist(lines, block, changed)
    return b"".join(lines)


def _lists(lines: list[bytes], indexes: Iterable[int]) -> list[range]:
    """Find the run of list items around each of these lines, in order."""
    blocks: list[range] = []
    for index in sorted(indexes):
        if blocks and index in blocks[-1]:
            continue
        start, end = index, index + 1
        if list_item(lines[index]):
            while start > 0 and list_item(lines[start - 1]):
                start -= 1
            while end < len(lines) and list_item(lines[end]):
                end += 1
        blocks.append(range(start, end))
    return blocks


def _relist(lines: list[bytes], block: range, changed: Mapping[int, bytes]) -> list[bytes]:
    items = [lines[index] for index in block if index not in changed]
    for index in (index for index in block if index in changed):
        line, old = changed[index], lines[index]
        if list_item(line) in map(list_item, items):
            continue
        was_in_order = index == block.start or _order(lines[index - 1]) <= _order(old)
        if was_in_order and lines[block.stop - 1].endswith(b"\n"):
            earlier = [at for at, item in enumerate(items, 1) if _order(item) <= _order(line) and _kin(item, line)]
            kin = [at for at, item in enumerate(items) if _kin(item, line)]
            place = earlier[-1] if earlier else kin[0] if kin else index - block.start
        else:
            place = index - block.start
        items.insert(place, line)
    return items


def _order(line: bytes) -> tuple[int, list[bytes]]:
    """Sort includes as clang-format does, and labels as buildifier does."""
    item = list_item(line) or line
    if item.startswith(b"#"):
        return 0, [item]
    label = item.strip(b'"')
    rank = 1 if label.startswith(b":") else 2 if label.startswith(b"//") else 3 if label.startswith(b"@") else 0
    return rank, re.split(rb"[.:]", label)


def _kin(one: bytes, other: bytes) -> bool:
    """Whether two items are sorted together. XLA orders includes by library first, and not by the alphabet."""
    return b"#" not in one.lstrip()[:1] or one.partition(b"/")[0] == other.partition(b"/")[0]
