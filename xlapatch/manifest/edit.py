"""Changes a manifest in place. Comments, order, quoting, line ends and encoding stay as they are.

Each change is a splice of the text. The result is read back, and refused unless it means what was asked for: an alias
shares its value, so one splice may change two entries.
"""

import bisect
import contextlib
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import yaml

from xlapatch.errors import BadInput, Refused
from xlapatch.manifest import nodes
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.nodes import Items, Node, Pairs
from xlapatch.manifest.schema import Entry, Manifest, Retired
from xlapatch.system.text import LINE_END, Splice, decode, spliced

_Setting = tuple[str | int, str, Any]  # A section's name or an entry's position, a key, and its new value.
_SECTIONS = ("xla", "jax", "check")
_FIRST_KEYS = ("name", "file", "kind", "reason")
# Text that no YAML reader takes for a number, a boolean or syntax.
_PLAIN = re.compile(
    r"(?!(?i:true|false|yes|no|on|off|null|y|n)$)(?!\d+e\d+$|[\d._+-]+$|0[box])\w[\w./+-]*(?: [\w./+()'-]+)*"
)
_ALIAS = re.compile(r"\s*:\s*\*[^\s,\]}]+")
_DASH_BELOW_COMMENTS = re.compile(r"^(?:[ \t]*#.*\n)*(?P<indent> *)-(?=\s)", re.MULTILINE)
_DASH = re.compile(r"(?P<blank>\n *)?\n(?P<lead> *- +)(?:#.*)?")


class _NotEditable(Exception):
    """The entries do not stand on lines as git counts them."""


def rewritten(old: Manifest, new: Manifest) -> Manifest:
    """Return `old` with its text edited to mean `new`. The patch files need not exist yet.

    Entries are matched by name, and may be changed, added, removed and reordered. An entry's comments go with it.
    """
    with contextlib.suppress(BadInput, _NotEditable):
        result = parse_manifest(_edited(old, new), old.path)
        if _meaning(result) == _meaning(new):
            return result
    hint = "Nothing was changed. Write it as plain `key: value` lines and lists, with no YAML anchors or merges."
    raise Refused("cannot be edited in place without changing its meaning", hint, str(old.path))


def _meaning(manifest: Manifest) -> Manifest:
    return replace(manifest, raw=b"", patches=tuple(replace(entry, line=0) for entry in manifest.patches))


def _edited(old: Manifest, new: Manifest) -> bytes:
    """Edit in steps, each of which works on the text that the one before it left."""
    raw, wanted = old.raw, {entry.name: entry for entry in new.patches}
    changes = [_settings(name, getattr(old, name), getattr(new, name)) for name in _SECTIONS]
    changes += [_settings(index, entry, wanted.get(entry.name, entry)) for index, entry in enumerate(old.patches)]
    for settings in zip_longest(*changes):  # One key of a mapping at a time, so that no two splices overlap.
        raw = _Text(raw).with_settings(list(filter(None, settings)))

    positions = {entry.name: index for index, entry in enumerate(old.patches)}
    if added := [entry for entry in new.patches if entry.name not in positions]:
        raw = _Text(raw).with_entries(list(map(_keys_of, added)))
    order = [positions.setdefault(name, len(positions)) for name in wanted]
    if order != list(positions.values()):
        raw = _Text(raw).in_order(order)
    return raw


def _settings(place: str | int, before: object, after: object) -> list[_Setting]:
    return [(place, key, value) for key, value in vars(after).items() if key != "line" and value != vars(before)[key]]


def _keys_of(entry: Entry) -> dict[str, Any]:
    given = {key: value for _, key, value in _settings("", Entry("", ""), entry)}
    return {key: given[key] for key in _FIRST_KEYS if key in given} | given


class _Text:
    """A manifest's text, with every line end read as `\\n`. Each public method returns the edited bytes."""

    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._text = LINE_END.sub("\n", decode(raw))
        root = nodes.parse(self._text, "the manifest", exact_offsets=True)
        assert isinstance(root, Pairs)
        self._root = root
        listed = root.get("patches")
        self._entries = listed if isinstance(listed, Items) else Items(0, 0, 0, [], flow=False)

    def with_settings(self, settings: Sequence[_Setting]) -> bytes:
        splices = []
        for place, key, value in settings:
            mapping = self._entries.items[place] if isinstance(place, int) else self._root.get(place)
            if not isinstance(mapping, Pairs) or not mapping.pairs:  # A section that is absent is set as a whole.
                splices.append(self._set(self._root, str(place), {key: value}))
            elif value not in (None, ()):
                splices.append(self._set(mapping, key, value))
            elif pair := mapping.pair(key):
                splices.append(self._remove(mapping, *pair))
        return self._spliced(*splices)

    def with_entries(self, entries: Sequence[Mapping[str, Any]]) -> bytes:
        """Put `entries` at the end of `patches`, laid out like those before them."""
        root, items = self._root, self._entries.items
        if items and self._entries.flow:
            end = items[-1].end
            return self._spliced(Splice(end, end, ", " + ", ".join(map(_flow, entries))))
        if root.flow:
            return self._spliced(self._set(root, "patches", tuple(entries)))
        if items:
            dashes = list(_DASH.finditer(self._text, 0, items[-1].start))
            is_spaced = any(dash["blank"] for dash in dashes if dash.start() > items[0].start)
            lead = dashes[-1]["lead"] if dashes else "  - "
            end = self._lines_of_entries()[-1][1]
            return self._spliced(Splice(end, end, _blocks(entries, lead, is_spaced=is_spaced)))
        indent, pair = self._indent_of(root), root.pair("patches")
        blocks = _blocks(entries, f"{indent}  - ", is_spaced=False)
        value_end = self._end_of(*(pair or root.pairs[-1]))
        end = self._line_end(value_end)
        if not pair:
            return self._spliced(Splice(end, end, f"\n{indent}patches:{blocks}"))
        comment = self._text[value_end:end].removeprefix(":")
        return self._spliced(Splice(pair[0].end, end, f":{comment}{blocks}"))

    def in_order(self, order: Sequence[int]) -> bytes:
        """Keep only the entries at the positions in `order`, in that order. What stands between two stays put."""
        text, flow = self._text, self._entries.flow
        spans = [(item.start, item.end) for item in self._entries.items] if flow else self._lines_of_entries()
        entries = (text[slice(*spans[index])] for index in order)
        kept, first_kept = set(order), min(order, default=0)
        result, start = "", spans[0][0]
        previous_end = start
        for index, (entry_start, entry_end) in enumerate(spans):
            gap, previous_end = text[previous_end:entry_start], entry_end
            has_comment = gap.strip() and not flow  # A comment that stands alone is no part of an entry.
            if index in kept:
                if has_comment or index != first_kept:
                    result += gap
                result += next(entries)
            elif has_comment:
                result += gap.rstrip()
        if not flow and result[:1] in ("", "\n"):  # The first entry has gone, and its line goes with it.
            start -= 1
        return self._spliced(Splice(start, previous_end, result))

    def _spliced(self, *splices: Splice) -> bytes:
        """Make the splices in the bytes, where each CRLF takes one more character than here."""
        longer = [found.start() - count for count, found in enumerate(re.finditer("\r\n", decode(self._raw)))]

        def moved(offset: int) -> int:
            return offset + bisect.bisect_left(longer, offset)

        return spliced(self._raw, (Splice(moved(start), moved(end), new) for start, end, new in splices))

    def _set(self, mapping: Pairs, name: str, new: object) -> Splice:
        if pair := mapping.pair(name):
            key, value = pair
            end, rendered = self._end_of(key, value), _flow(new, getattr(value, "style", ""))
            is_block_list = isinstance(value, Items) and not value.flow
            if key.end < value.start < end and not is_block_list:  # Neither empty, nor an alias of a node elsewhere.
                return Splice(value.start, end, rendered)
            return Splice(key.end, end, f": {rendered}")
        end = self._end_of(*mapping.pairs[-1])
        if mapping.flow:
            return Splice(end, end, f", {name}: {_flow(new)}")
        end, indent = self._line_end(end), self._indent_of(mapping)
        rendered = "".join(f"\n{indent}  {pair}" for pair in _pairs(new)) or f" {_flow(new)}"
        return Splice(end, end, f"\n{indent}{name}:{rendered}")

    def _remove(self, mapping: Pairs, key: Node, value: Node) -> Splice:
        end, index = self._end_of(key, value), mapping.pairs.index((key, value))
        if not index:
            return Splice(key.start, mapping.pairs[1][0].start)
        if mapping.flow:
            return Splice(self._end_of(*mapping.pairs[index - 1]), end)
        line_end = self._line_end(end)
        if comment := self._text[end:line_end].strip():
            return Splice(key.start, line_end, comment)
        return Splice(self._text.rfind("\n", 0, key.start), line_end)

    def _lines_of_entries(self) -> list[tuple[int, int]]:
        """Find each entry's lines, with the comments right above it and those that are indented under it."""
        key = next(key for key, value in self._root.pairs if value is self._entries)
        spans, done = [], self._line_end(key.end)
        for item in self._entries.items:
            dash = _DASH_BELOW_COMMENTS.search(self._text, done)
            if not dash:
                raise _NotEditable
            end = item.end
            if isinstance(item, Pairs) and not item.flow:
                end = self._end_of(*item.pairs[-1])
            done = self._line_end(end)
            if below := re.compile(rf"(?:\n{dash['indent']} +#.*)+").match(self._text, done):
                done = below.end()
            spans.append((dash.start(), done))
        return spans

    def _indent_of(self, mapping: Pairs) -> str:
        start = mapping.pairs[0][0].start
        return " " * (start - self._text.rfind("\n", 0, start) - 1)

    def _end_of(self, key: Node, value: Node) -> int:
        """Find where a pair's text ends, short of the blank lines that a block scalar takes with it."""
        if alias := _ALIAS.match(self._text, key.end):
            return alias.end()
        return key.start + len(self._text[key.start : value.end].rstrip())

    def _line_end(self, position: int) -> int:
        end = self._text.find("\n", position)
        return len(self._text) if end < 0 else end


def _flow(value: object, style: str = "") -> str:
    """Write a value on one line. `style` is the quote that the old value had."""
    if isinstance(value, int):
        return json.dumps(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return f"{{{', '.join(_pairs(value))}}}"
    if not value.isprintable():  # JSON would escape an emoji as two halves, which YAML refuses.
        return yaml.safe_dump(value, default_style='"', width=sys.maxsize).strip()
    if style == '"' or not _PLAIN.fullmatch(value):
        return json.dumps(value, ensure_ascii=False)
    if style == "'" and "'" not in value:
        return f"'{value}'"
    return value


def _pairs(value: object) -> list[str]:
    """Write each `key: value` of a mapping. Any other value has none."""
    if isinstance(value, Retired):
        value = {name: given for name, given in vars(value).items() if given}
    if isinstance(value, dict):
        return [f"{key}: {_flow(item)}" for key, item in value.items()]
    return []


def _blocks(entries: Sequence[Mapping[str, Any]], lead: str, *, is_spaced: bool) -> str:
    """Write entries as items of a block list. `lead` is an item's indent and dash."""
    start, indent = "\n" * is_spaced + f"\n{lead}", "\n" + " " * len(lead)
    return "".join(start + indent.join(_pairs(entry)) for entry in entries)
