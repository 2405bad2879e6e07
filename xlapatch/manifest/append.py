"""Adds entries to a manifest's text, in the layout that it has."""

import re
from collections.abc import Mapping, Sequence

from xlapatch.manifest import nodes
from xlapatch.manifest.edit import end_of, indent_of, line_end_at, pair_of, render
from xlapatch.manifest.nodes import Items, Pairs
from xlapatch.manifest.schema import Manifest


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
