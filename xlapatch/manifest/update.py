"""Gives a manifest new values by the fewest edits to its text, and proves that the text now means just those."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, replace

from xlapatch.errors import BadInput, Refused
from xlapatch.manifest.edit import Setting, edit_manifest
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.schema import Manifest, Retired


def updated(old: Manifest, new: Manifest) -> bytes:
    """The text of `old` with the values of `new`, which lists the same patches."""
    data = edit_manifest(old, _settings(old, new))
    with contextlib.suppress(BadInput):
        if _meaning(parse_manifest(data, old.path)) == _meaning(new):
            return data
    hint = "Nothing was changed. Write `base`, `enabled` and `retired` without YAML anchors or merges."
    raise Refused("cannot be edited in place without changing its meaning", hint, str(old.path))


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
