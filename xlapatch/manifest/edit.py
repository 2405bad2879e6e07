"""Changes a manifest's values in place. Comments, order, quoting, line ends and encoding stay as they are."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from xlapatch.errors import BadInput, Refused
from xlapatch.manifest import nodes
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.nodes import Items, Node, Pairs, Scalar
from xlapatch.manifest.schema import Entry, Manifest, Retired

Value = str | bool | Mapping[str, str] | None
# Text that no YAML reader takes for a number, a boolean or syntax.
_PLAIN = re.compile(r"(?!(?i:true|false|yes|no|on|off|null|y|n)$)(?!\d+(e\d+)?$|0[box])\w[\w./+-]*(?: [\w./+()'-]+)*")


@dataclass(frozen=True)
class KeyEdit:
    """Gives `key` a value, or with None removes it, in the mapping at `place`, such as `("patches", 3)`."""

    place: tuple[str | int, ...]
    key: str
    value: Value


def edit_manifest(manifest: Manifest, settings: Iterable[KeyEdit]) -> bytes:
    """The new bytes. The caller should read them back, since an alias can share one value between two places."""
    source = str(manifest.path)
    text = nodes.decode(manifest.raw, source)
    root = nodes.parse(text, source, exact_offsets=True)
    newline = "\r\n" if "\r\n" in text else "\n"
    splices = [splice for setting in settings if (splice := _splice(text, *_find(root, setting, source)))]
    splices.sort(key=lambda splice: splice[:2])
    for start, end, new in reversed(splices):
        text = text[:start] + new.replace("\n", newline) + text[end:]
    return text.encode(nodes.encoding_of(manifest.raw))


def indent_of(text: str, mapping: Pairs) -> str:
    start = mapping.pairs[0][0].start
    return " " * len(text[text.rfind("\n", 0, start) + 1 : start].lstrip("\ufeff"))


def pair_of(mapping: Pairs, name: str) -> tuple[Node, Node] | None:
    return next(((key, value) for key, value in mapping.pairs if isinstance(key, Scalar) and key.text == name), None)


def _find(root: Node | None, setting: KeyEdit, source: str) -> tuple[Pairs, KeyEdit]:
    """The mapping to edit. A top-level section that is absent or empty is set as a whole."""
    node = root
    for step in setting.place:
        if isinstance(step, int):
            node = node.items[step] if isinstance(node, Items) else None
        else:
            pair = pair_of(node, step) if isinstance(node, Pairs) else None
            node = pair[1] if pair else None
    if isinstance(node, Pairs) and node.pairs:
        return node, setting
    if len(setting.place) == 1 and isinstance(root, Pairs) and isinstance(setting.value, str):
        return root, KeyEdit((), str(setting.place[0]), {setting.key: setting.value})
    hint = "Write that part out as plain `key: value` lines, then run the command again."
    raise BadInput(f"cannot find where to put '{setting.key}'", hint, source)


def _splice(text: str, mapping: Pairs, setting: KeyEdit) -> tuple[int, int, str] | None:
    pair = pair_of(mapping, setting.key)
    indent = indent_of(text, mapping)
    if not pair:
        return _add(text, mapping, setting, indent) if setting.value is not None else None
    key, value = pair
    end = end_of(text, key, value)
    if setting.value is not None:
        style = value.style if isinstance(value, Scalar) else ""
        new = render(setting.value, indent, flow=True, style=style)
        in_place = key.end < value.start < end  # Not an alias, whose node lies elsewhere, and not an empty value.
        return (value.start, end, new) if in_place else (key.end, end, f": {new}")
    index = [other is key for other, _ in mapping.pairs].index(True)
    if mapping.flow and index:
        return end_of(text, *mapping.pairs[index - 1]), end, ""
    if mapping.flow or not index:
        return key.start, mapping.pairs[1][0].start, ""
    line_start, line_end = text.rfind("\n", 0, key.start), line_end_at(text, end)
    comment = text[end:line_end].strip()
    return (key.start, line_end, comment) if comment else (line_start - (text[line_start - 1] == "\r"), line_end, "")


def _add(text: str, mapping: Pairs, setting: KeyEdit, indent: str) -> tuple[int, int, str]:
    assert setting.value is not None
    end, value = end_of(text, *mapping.pairs[-1]), render(setting.value, indent, flow=mapping.flow)
    if mapping.flow:
        return end, end, f", {setting.key}: {value}"
    position = line_end_at(text, end)
    return position, position, f"\n{indent}{setting.key}:{'' if value.startswith(chr(10)) else ' '}{value}"


def end_of(text: str, key: Node, value: Node) -> int:
    """Where a pair's text ends, short of the blank lines that a block scalar takes with it."""
    if alias := re.compile(r"\s*:\s*\*[^\s,\]}]+").match(text, key.end):
        return alias.end()
    return key.start + len(text[key.start : value.end].rstrip())


def line_end_at(text: str, position: int) -> int:
    found = re.compile(r"\r?\n").search(text, position)
    return found.start() if found else len(text)


def render(value: str | bool | Mapping[str, str], indent: str, *, flow: bool, style: str = "") -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        pairs = [f"{key}: {render(item, indent, flow=flow)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}" if flow else "".join(f"\n{indent}  {pair}" for pair in pairs)
    if re.fullmatch("[0-9]", value):  # A strip level.
        return value
    if not _PLAIN.fullmatch(value) or re.fullmatch(r"[\d._+-]+", value):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return f"{style}{value}{style}" if style == '"' or (style == "'" and "'" not in value) else value


def append_entries(manifest: Manifest, entries: Sequence[Mapping[str, str]]) -> bytes:
    """The new bytes, with `entries` at the end of `patches`, laid out like those before them."""
    text = nodes.decode(manifest.raw, str(manifest.path))
    root = nodes.parse(text, str(manifest.path), exact_offsets=True)
    assert isinstance(root, Pairs)
    pair = pair_of(root, "patches")
    listed = pair[1] if pair and isinstance(pair[1], Items) and pair[1].items else None
    if root.flow or (listed and listed.flow):
        new = ", ".join(render(entry, "", flow=True) for entry in entries)
        if listed:
            start, end, new = listed.items[-1].end, listed.items[-1].end, f", {new}"
        else:
            start, end = (pair[0].end, end_of(text, *pair)) if pair else (end_of(text, *root.pairs[-1]),) * 2
            new = f": [{new}]" if pair else f", patches: [{new}]"
    elif listed:
        last = listed.items[-1]
        last_end = end_of(text, *last.pairs[-1]) if isinstance(last, Pairs) and not last.flow else last.end
        start = end = line_end_at(text, last_end)
        dashes = list(re.finditer(r"(\n[ \r]*)?\n( *- +)(?:#.*)?", text[: last.start]))
        is_spaced = len(listed.items) > 1 and any(dash[1] for dash in dashes if dash.start() > listed.items[0].start)
        lead = dashes[-1][2] if dashes else "  - "
        new = "".join("\n" * is_spaced + _block(entry, lead) for entry in entries)
    else:
        indent = indent_of(text, root)
        new = "".join(_block(entry, f"{indent}  - ") for entry in entries)
        value_end = end_of(text, *(pair or root.pairs[-1]))
        start, end = pair[0].end if pair else line_end_at(text, value_end), line_end_at(text, value_end)
        new = f":{text[value_end:end].removeprefix(':')}{new}" if pair else f"\n{indent}patches:{new}"
    text = text[:start] + new.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[end:]
    return text.encode(nodes.encoding_of(manifest.raw))


def _block(entry: Mapping[str, str], lead: str) -> str:
    lines = (f"{key}: {render(value, '', flow=False)}" for key, value in entry.items())
    return f"\n{lead}" + f"\n{' ' * len(lead)}".join(lines)


def updated(old: Manifest, new: Manifest) -> bytes:
    """The text of `old` with the values of `new`, which lists the same patches."""
    data = edit_manifest(old, _settings(old, new))
    with contextlib.suppress(BadInput):
        if _meaning(parse_manifest(data, old.path)) == _meaning(new):
            return data
    hint = "Nothing was changed. Write `base`, `enabled` and `retired` without YAML anchors or merges."
    raise Refused("cannot be edited in place without changing its meaning", hint, str(old.path))


def extended(old: Manifest, entries: Sequence[Entry]) -> Manifest:
    """`old` with `entries`, whose files need not exist yet, at the end."""
    plain = Entry("", "")
    keys = ("name", "file", "kind", "reason", "strip", "upstream", "base")
    given = [{key: str(getattr(it, key)) for key in keys if getattr(it, key) != getattr(plain, key)} for it in entries]
    data = append_entries(old, given)
    with contextlib.suppress(BadInput):
        new = parse_manifest(data, old.path, [it.file for it in (*old.patches, *entries) if it.file])
        if _meaning(new) == _meaning(replace(old, patches=(*old.patches, *entries))):
            return new
    hint = "Nothing was changed. Write `patches` as a plain list, with no YAML anchors or merges."
    raise Refused("cannot be added to in place without changing its meaning", hint, str(old.path))


def _settings(old: Manifest, new: Manifest) -> Iterator[KeyEdit]:
    places: list[tuple[str | int, ...]] = [("xla",), ("jax",), *(("patches", n) for n in range(len(old.patches)))]
    for place, before, after in zip(
        places, (old.xla, old.jax, *old.patches), (new.xla, new.jax, *new.patches), strict=True
    ):
        for key, value in vars(after).items():
            if value != getattr(before, key):
                given = (
                    {name: text for name, text in asdict(value).items() if text}
                    if isinstance(value, Retired)
                    else value
                )
                yield KeyEdit(place, key, given)


def _meaning(manifest: Manifest) -> Manifest:
    return replace(manifest, raw=b"", patches=tuple(replace(entry, line=0) for entry in manifest.patches))
