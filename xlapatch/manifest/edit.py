"""Changes a manifest in place. Comments, order, quoting, line ends and encoding stay as they are.

Each change is a splice of the text. The result is read back, and refused unless it means what was asked for: an alias
shares its value, so one splice may change two entries.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import zip_longest

import yaml

from xlapatch.errors import BadInput, Refused
from xlapatch.manifest import nodes
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.nodes import Items, Node, Pairs, Scalar
from xlapatch.manifest.schema import Entry, Manifest, Retired

_Value = str | int | tuple[str, ...] | Retired | Mapping[str, "_Value"]
_Splice = tuple[int, int, str]  # The range of the text to replace, and what to put there.
_Step = Callable[[str, Pairs], list[_Splice]]
_Setting = tuple[str | int, str, _Value | None]  # A section's name or an entry's position, a key, and its new value.
_SECTIONS = ("xla", "jax", "check")
_FIRST_KEYS = ("name", "file", "kind", "reason")
# Text that no YAML reader takes for a number, a boolean or syntax.
_PLAIN = re.compile(r"(?!(?i:true|false|yes|no|on|off|null|y|n)$)(?!\d+(e\d+)?$|0[box])\w[\w./+-]*(?: [\w./+()'-]+)*")


class _NotEditable(Exception):
    """The entries do not stand on lines as git counts them."""


def rewritten(old: Manifest, new: Manifest) -> Manifest:
    """Return `old` with its text edited to mean `new`. The patch files need not exist yet.

    Entries are matched by name, and may be changed, added, removed and reordered. An entry's comments go with it.
    """
    encoding = yaml.reader.Reader(old.raw).encoding or "utf-8"
    text = old.raw.decode(encoding)  # A byte order mark stays in the text, and so is written back.
    newline = "\r\n" if "\r\n" in text else "\n"
    has_only_cr = "\r" in text and "\n" not in text
    text = re.sub(r"\r(?!\n)", newline, text)  # YAML ends a line at a lone CR too.
    with contextlib.suppress(BadInput, _NotEditable):
        for step in _steps(old, new):
            root = nodes.parse(text, str(old.path), exact_offsets=True)
            assert isinstance(root, Pairs)
            for start, end, replacement in sorted(step(text, root), key=lambda splice: splice[:2])[::-1]:
                text = text[:start] + re.sub(r"\r?\n", newline, replacement) + text[end:]
        text = text.replace("\n", "\r") if has_only_cr else text
        result = parse_manifest(text.encode(encoding), old.path, new.files)
        if _meaning(result) == _meaning(new):
            return result
    hint = "Nothing was changed. Write it as plain `key: value` lines and lists, with no YAML anchors or merges."
    raise Refused("cannot be edited in place without changing its meaning", hint, str(old.path))


def updated(old: Manifest, new: Manifest) -> bytes:
    """Return the text of `old`, edited to mean `new`."""
    return rewritten(old, new).raw


def extended(old: Manifest, entries: Sequence[Entry]) -> Manifest:
    """Return `old` with `entries` at the end. Their files need not exist yet."""
    return rewritten(old, replace(old, patches=(*old.patches, *entries)))


def _meaning(manifest: Manifest) -> Manifest:
    return replace(manifest, raw=b"", patches=tuple(replace(entry, line=0) for entry in manifest.patches))


def _steps(old: Manifest, new: Manifest) -> Iterator[_Step]:
    """Plan the edit as steps, each of which works on the text that the one before it left."""
    wanted = {entry.name: entry for entry in new.patches}
    changes = [_settings(name, getattr(old, name), getattr(new, name)) for name in _SECTIONS]
    changes += [_settings(index, it, wanted.get(it.name, it)) for index, it in enumerate(old.patches)]
    for settings in zip_longest(*changes):  # One key of a mapping at a time, so that no two splices overlap.
        yield partial(_assign, settings=[setting for setting in settings if setting])

    positions = {entry.name: index for index, entry in enumerate(old.patches)}
    if added := [entry for entry in new.patches if entry.name not in positions]:
        yield lambda text, root: [_append(text, root, [_keys_of(entry) for entry in added])]
        positions |= {entry.name: index for index, entry in enumerate(added, len(old.patches))}
    order = [positions[entry.name] for entry in new.patches]
    if order != list(range(len(positions))):
        yield partial(_arrange, order=order)


def _settings(place: str | int, before: object, after: object) -> list[_Setting]:
    changed = ((key, value) for key, value in vars(after).items() if key != "line" and value != getattr(before, key))
    return [(place, key, None if value == () else value) for key, value in changed]


def _keys_of(entry: Entry) -> dict[str, _Value]:
    given = {key: value for _, key, value in _settings("", Entry("", ""), entry) if value is not None}
    return {key: given[key] for key in _FIRST_KEYS if key in given} | given


def _assign(text: str, root: Pairs, settings: Sequence[_Setting]) -> list[_Splice]:
    splices = []
    for place, key, value in settings:
        mapping = _listed(root)[place] if isinstance(place, int) else _value_of(root, place)
        if isinstance(mapping, Pairs) and mapping.pairs:
            splices.append(_remove(text, mapping, key) if value is None else _set(text, mapping, key, value))
        elif isinstance(place, str) and value is not None:  # A section that is absent or empty is set as a whole.
            splices.append(_set(text, root, place, {key: value}))
    return splices


def _arrange(text: str, root: Pairs, order: Sequence[int]) -> list[_Splice]:
    """Keep only the entries at the positions in `order`, in that order. What stands between two entries stays put."""
    listed = _value_of(root, "patches")
    assert isinstance(listed, Items)
    spans = [(item.start, item.end) for item in listed.items] if listed.flow else _lines_of_items(text, root, listed)
    start, end = spans[0][0], spans[-1][1]
    entries = (text[slice(*spans[index])] for index in order)
    result, kept, is_first = "", set(order), True
    for index, (first, _) in enumerate(spans):
        gap = text[spans[index - 1][1] : first] if index else ""
        if index in kept and not is_first:
            result += gap
        elif gap.strip() and not listed.flow:  # A comment that stands alone is no part of an entry.
            result += gap.rstrip() if index not in kept else gap
        if index in kept:
            result, is_first = result + next(entries), False
    if not listed.flow and (not result or result.startswith(("\r", "\n"))):
        start = len(text[:start].removesuffix("\n").removesuffix("\r"))
    return [(start, end, result)]


def _lines_of_items(text: str, root: Pairs, listed: Items) -> list[tuple[int, int]]:
    """Find each entry's lines, with the comments right above it and those that are indented under it."""
    key = next(key for key, value in root.pairs if value is listed)
    spans, done = [], _line_end_at(text, key.end)
    for item in listed.items:
        dash = re.compile(r"^(?:[ \t]*#.*\n)*( *)-(?=\s)", re.MULTILINE).search(text, done)
        if not dash:
            raise _NotEditable
        end = _line_end_at(text, _end_of_item(text, item))
        below = re.compile(rf"(?:\r?\n{dash[1]} +#[^\r\n]*)*").match(text, end)
        done = below.end() if below else end
        spans.append((dash.start(), done))
    return spans


def _end_of_item(text: str, item: Node) -> int:
    return _end_of(text, *item.pairs[-1]) if isinstance(item, Pairs) and not item.flow else item.end


def _listed(root: Pairs) -> list[Node]:
    listed = _value_of(root, "patches")
    return listed.items if isinstance(listed, Items) else []


def _value_of(mapping: Pairs, name: str) -> Node | None:
    return pair[1] if (pair := _pair_of(mapping, name)) else None


def _indent_of(text: str, mapping: Pairs) -> str:
    start = mapping.pairs[0][0].start
    return " " * len(text[text.rfind("\n", 0, start) + 1 : start].lstrip("\ufeff"))


def _pair_of(mapping: Pairs, name: str) -> tuple[Node, Node] | None:
    return next(((key, value) for key, value in mapping.pairs if isinstance(key, Scalar) and key.text == name), None)


def _set(text: str, mapping: Pairs, name: str, new: _Value) -> _Splice:
    indent = _indent_of(text, mapping)
    if pair := _pair_of(mapping, name):
        key, value = pair
        end = _end_of(text, key, value)
        rendered = _render(new, indent, flow=True, style=value.style if isinstance(value, Scalar) else "")
        in_place = key.end < value.start < end  # Not an alias, whose node lies elsewhere, and not an empty value.
        if isinstance(value, Items) and not value.flow:
            in_place = False
        return (value.start, end, rendered) if in_place else (key.end, end, f": {rendered}")
    end, rendered = _end_of(text, *mapping.pairs[-1]), _render(new, indent, flow=mapping.flow)
    if mapping.flow:
        return end, end, f", {name}: {rendered}"
    position, space = _line_end_at(text, end), "" if rendered.startswith("\n") else " "
    return position, position, f"\n{indent}{name}:{space}{rendered}"


def _remove(text: str, mapping: Pairs, name: str) -> _Splice:
    pair = _pair_of(mapping, name)
    if not pair:
        return 0, 0, ""
    key, end, index = pair[0], _end_of(text, *pair), mapping.pairs.index(pair)
    if mapping.flow and index:
        return _end_of(text, *mapping.pairs[index - 1]), end, ""
    if mapping.flow or not index:
        return key.start, mapping.pairs[1][0].start, ""
    line_start, line_end = len(text[: text.rfind("\n", 0, key.start)].removesuffix("\r")), _line_end_at(text, end)
    comment = text[end:line_end].strip()
    return (key.start, line_end, comment) if comment else (line_start, line_end, "")


def _end_of(text: str, key: Node, value: Node) -> int:
    """Find where a pair's text ends, short of the blank lines that a block scalar takes with it."""
    if alias := re.compile(r"\s*:\s*\*[^\s,\]}]+").match(text, key.end):
        return alias.end()
    return key.start + len(text[key.start : value.end].rstrip())


def _line_end_at(text: str, position: int) -> int:
    found = re.compile(r"\r?\n").search(text, position)
    return found.start() if found else len(text)


def _render(value: _Value, indent: str, *, flow: bool, style: str = "") -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, tuple):
        return "[" + ", ".join(_render(item, indent, flow=True) for item in value) + "]"
    if isinstance(value, Retired):
        value = {name: given for name, given in asdict(value).items() if given}
        flow = flow or not value
    if not isinstance(value, str):
        pairs = [f"{key}: {_render(item, indent, flow=flow)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}" if flow else "".join(f"\n{indent}  {pair}" for pair in pairs)
    if not _PLAIN.fullmatch(value) or re.fullmatch(r"[\d._+-]+", value):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return f"{style}{value}{style}" if style == '"' or (style == "'" and "'" not in value) else value


def _append(text: str, root: Pairs, entries: Sequence[Mapping[str, _Value]]) -> _Splice:
    """Put `entries` at the end of `patches`, laid out like those before them."""
    pair = _pair_of(root, "patches")
    listed = pair[1] if pair and isinstance(pair[1], Items) and pair[1].items else None
    if root.flow or (listed and listed.flow):
        new = ", ".join(_render(entry, "", flow=True) for entry in entries)
        if listed:
            start, end, new = listed.items[-1].end, listed.items[-1].end, f", {new}"
        else:
            start, end = (pair[0].end, _end_of(text, *pair)) if pair else (_end_of(text, *root.pairs[-1]),) * 2
            new = f": [{new}]" if pair else f", patches: [{new}]"
    elif listed:
        last = listed.items[-1]
        start = end = _lines_of_items(text, root, listed)[-1][1]
        dashes = list(re.finditer(r"(\n[ \r]*)?\n( *- +)(?:#.*)?", text[: last.start]))
        is_spaced = len(listed.items) > 1 and any(dash[1] for dash in dashes if dash.start() > listed.items[0].start)
        gap, lead = "\n" if is_spaced else "", dashes[-1][2] if dashes else "  - "
        new = "".join(gap + _block(entry, lead) for entry in entries)
    else:
        indent = _indent_of(text, root)
        new = "".join(_block(entry, f"{indent}  - ") for entry in entries)
        value_end = _end_of(text, *(pair or root.pairs[-1]))
        start, end = pair[0].end if pair else _line_end_at(text, value_end), _line_end_at(text, value_end)
        new = f":{text[value_end:end].removeprefix(':')}{new}" if pair else f"\n{indent}patches:{new}"
    return start, end, new


def _block(entry: Mapping[str, _Value], lead: str) -> str:
    lines = (f"{key}: {_render(value, '', flow=True)}" for key, value in entry.items())
    return f"\n{lead}" + f"\n{' ' * len(lead)}".join(lines)
