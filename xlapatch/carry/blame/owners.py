"""Tells which patch wrote a line of the patched source, so that a compiler's error can name the patch."""

from collections.abc import Sequence

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.diffs.lines import line_edits, texts_of


def owner_of(series: Sequence[CarriedPatch], path: str, line: int, text: bytes | None = None) -> str | None:
    """Name the patch that added `line` (from 1) of `path`, or None for a line of upstream's or of the user's.

    `text` is the file as the compiler saw it, if the user may have edited it since the series was applied.
    """
    index: int | None = line - 1
    for carried in reversed(series):
        file = next((file for file in carried.change if file.new and file.new_path == path), None)
        if not file or not file.new:
            continue
        if text is not None:
            index, text = _before(file.new.data, text, index), None
        if index is None:
            return None
        index, path = _before(*texts_of(file), index), file.old_path
        if index is None:
            return carried.entry.name
    return None


def touching(series: Sequence[CarriedPatch], path: str) -> tuple[str, ...]:
    """Name the patches that change `path`."""
    return tuple(it.entry.name for it in series if any(path in (file.old_path, file.new_path) for file in it.change))


def _before(old: bytes, new: bytes, index: int | None) -> int | None:
    """Find where line `index` of `new` is in `old`, if it is there."""
    if index is None:
        return None
    shift = 0
    for edit in line_edits(old, new):
        if index < edit.new_start:
            break
        if index < edit.new_end:
            return None
        shift = edit.end - edit.new_end
    return index + shift
