"""Tells how a rebase changed the lines that each patch adds and removes, and keeps that for a later request."""

import contextlib
import difflib
from dataclasses import dataclass
from pathlib import Path

from xlapatch.diffs.lines import line_edits, lines_of
from xlapatch.errors import BadInput
from xlapatch.rebase.fates import Fate, Moved, Rebase
from xlapatch.system.cache import CacheFolder, name_for
from xlapatch.system.store import Format
from xlapatch.system.text import spelt_out
from xlapatch.system.trees import Change


@dataclass(frozen=True)
class Interdiffs:
    base: str
    onto: str
    patches: dict[str, str]


_INTERDIFFS = Format(Interdiffs)


def interdiff(moved: Moved) -> str:
    """Return a diff between the lines that the patch used to add and remove, and those that it does now."""
    if moved.fate is not Fate.REWRITTEN or not moved.outcome.written:
        return ""
    before, after = _changed_lines(moved.outcome.written.rebuilt.change), _changed_lines(moved.outcome.change)
    lines = list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]
    return "".join(f"{line}\n" for line in lines if not line.startswith("@"))


def interdiffs_of(result: Rebase) -> Interdiffs:
    return Interdiffs(result.old_base, result.onto, {it.name: text for it in result.patches if (text := interdiff(it))})


def save(manifest: Path, interdiffs: Interdiffs) -> None:
    if interdiffs.patches or interdiffs.base != interdiffs.onto:  # A rebase onto the same base may only add a checksum.
        with contextlib.suppress(OSError):  # The rebase is done, and git has the old patches too.
            _INTERDIFFS.write(_place(manifest), interdiffs)
            CacheFolder.INTERDIFFS.evict()


def last(manifest: Path) -> Interdiffs:
    """Return the interdiffs of the manifest's last finished rebase."""
    found = _INTERDIFFS.recall(_place(manifest))
    if not found:
        hint = "Add --onto REV --dry-run to see what a rebase would change."
        raise BadInput("no rebase of this manifest is on record", hint)
    return found


def _place(manifest: Path) -> Path:
    return CacheFolder.INTERDIFFS.path / f"{name_for(manifest.resolve(), 16)}.json"


def _changed_lines(change: Change) -> list[str]:
    lines = []
    for file in sorted(change, key=lambda file: file.new_path.rpartition("/")[2]):
        lines.append(f"in {file.new_path}")
        old, new = (side.data if side and not side.binary else b"" for side in (file.old, file.new))
        for edit in line_edits(old, new):
            tagged = [b"-" + line for line in lines_of(old)[edit.start : edit.end]]
            tagged += [b"+" + line for line in lines_of(new)[edit.new_start : edit.new_end]]
            lines += [spelt_out(line).rstrip("\r\n") for line in tagged]
    return lines
