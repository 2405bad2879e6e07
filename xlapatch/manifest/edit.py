"""Changes a manifest's values in place. Comments, order, quoting, line ends and encoding stay as they are."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace

import yaml

from xlapatch.errors import BadInput, Refused
from xlapatch.manifest import nodes
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.nodes import Items, Node, Pairs, Scalar
from xlapatch.manifest.schema import Entry, Manifest, Retired

_Value = str | bool | Mapping[str, str]
_Splice = tuple[int, int, str]  # The range of the text to replace, and what to put there.
# Text that no YAML reader takes for a number, a boolean or syntax.
_PLAIN = re.compile(r"(?!(?i:true|false|yes|no|on|off|null|y|n)$)(?!\d+(e\d+)?$|0[box])\w[\w./+-]*(?: [\w./+()'-]+)*")


def updated(old: Manifest, new: Manifest) -> bytes:
    """Return the text of `old` with the values of `new`, which lists the same patches."""
    if result := _edit(old, new, lambda text, root: list(_changes(text, root, old, new))):
        return result.raw
    hint = "Nothing was changed. Write `base`, `enabled` and `retired` without YAML anchors or merges."
    raise Refused("cannot be edited in place without changing its meaning", hint, str(old.path))


def extended(old: Manifest, entries: Sequence[Entry]) -> Manifest:
    """Return `old` with `entries` at the end. Their files need not exist yet."""
    plain, new = Entry("", ""), replace(old, patches=(*old.patches, *entries))
    keys = ("name", "file", "kind", "reason", "strip", "upstream", "base")
    given = [{key: str(getattr(it, key)) for key in keys if getattr(it, key) != getattr(plain, key)} for it in entries]
    if result := _edit(old, new, lambda text, root: [_append(text, root, given)], new.files):
        return result
    hint = "Nothing was changed. Write `patches` as a plain list, with no YAML anchors or merges."
    raise Refused("cannot be added to in place without changing its meaning", hint, str(old.path))


def _edit(
    old: Manifest, new: Manifest, plan: Callable[[str, Pairs], list[_Splice]], coming: Collection[str] = ()
) -> Manifest | None:
    """Make the planned splices and read the result back. It may not mean `new`, as an alias shares its value."""
    encoding = yaml.reader.Reader(old.raw).encoding or "utf-8"
    text = old.raw.decode(encoding)  # A byte order mark stays in the text, and so is written back.
    root = nodes.parse(text, str(old.path), exact_offsets=True)
    assert isinstance(root, Pairs)
    newline = "\r\n" if "\r\n" in text else "\n"
    for start, end, replacement in sorted(plan(text, root), key=lambda splice: splice[:2])[::-1]:
        text = text[:start] + replacement.replace("\n", newline) + text[end:]
    with contextlib.suppress(BadInput):
        result = parse_manifest(text.encode(encoding), old.path, coming)
        if _meaning(result) == _meaning(new):
            return result
    return None


def _meaning(manifest: Manifest) -> Manifest:
    return replace(manifest, raw=b"", patches=tuple(replace(entry, line=0) for entry in manifest.patches))


def _changes(text: str, root: Pairs, old: Manifest, new: Manifest) -> Iterator[_Splice]:
    """Plan a splice for each value of `xla`, `jax` and the patches that differs."""
    xla, jax, patches = (pair[1] if (pair := _pair_of(root, name)) else None for name in ("xla", "jax", "patches"))
    listed = patches.items if isinstance(patches, Items) else [None for _ in old.patches]
    places = [("xla", xla), ("jax", jax), *(("", item) for item in listed)]
    versions = (old.xla, old.jax, *old.patches), (new.xla, new.jax, *new.patches)
    for (section, mapping), before, after in zip(places, *versions, strict=True):
        for key, value in vars(after).items():
            if value == getattr(before, key):
                continue
            if isinstance(value, Retired):
                value = {name: given for name, given in asdict(value).items() if given}
            if isinstance(mapping, Pairs) and mapping.pairs:
                yield _remove(text, mapping, key) if value is None else _set(text, mapping, key, value)
            elif section and isinstance(value, str):  # A section that is absent or empty is set as a whole.
                yield _set(text, root, section, {key: value})
            else:
                hint = "Write that part out as plain `key: value` lines, then run the command again."
                raise BadInput(f"cannot find where to put '{key}'", hint, str(old.path))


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
    if not isinstance(value, str):
        pairs = [f"{key}: {_render(item, indent, flow=flow)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}" if flow else "".join(f"\n{indent}  {pair}" for pair in pairs)
    if re.fullmatch("[0-9]", value):  # A strip level.
        return value
    if not _PLAIN.fullmatch(value) or re.fullmatch(r"[\d._+-]+", value):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return f"{style}{value}{style}" if style == '"' or (style == "'" and "'" not in value) else value


def _append(text: str, root: Pairs, entries: Sequence[Mapping[str, str]]) -> _Splice:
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
        last_end = _end_of(text, *last.pairs[-1]) if isinstance(last, Pairs) and not last.flow else last.end
        start = end = _line_end_at(text, last_end)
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


def _block(entry: Mapping[str, str], lead: str) -> str:
    lines = (f"{key}: {_render(value, '', flow=False)}" for key, value in entry.items())
    return f"\n{lead}" + f"\n{' ' * len(lead)}".join(lines)
