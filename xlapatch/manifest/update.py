"""Gives a manifest new values by the fewest edits to its text, and proves that the text now means just those."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from xlapatch.errors import BadInput, Refused
from xlapatch.manifest.append import append_entries
from xlapatch.manifest.edit import Setting, edit_manifest
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.schema import Entry, Manifest, Retired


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


def _settings(old: Manifest, new: Manifest) -> Iterator[Setting]:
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
                yield Setting(place, key, given)


def _meaning(manifest: Manifest) -> Manifest:
    return replace(manifest, raw=b"", patches=tuple(replace(entry, line=0) for entry in manifest.patches))
