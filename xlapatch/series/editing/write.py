"""Plans the transaction that writes an edited series: its manifest and patches, a backup, and the project's rule."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from xlapatch.diffs.compression import stored_as
from xlapatch.diffs.model import Patch
from xlapatch.manifest.edit import rewritten
from xlapatch.manifest.schema import Manifest
from xlapatch.series import rule
from xlapatch.series.editing.backup import back_up
from xlapatch.series.editing.deleting import delete_files
from xlapatch.series.load import writes_in
from xlapatch.system.transaction import Write


@dataclass(frozen=True)
class SeriesEdit:
    manifest: Manifest
    writes: dict[str, Write]
    """By their paths from the manifest's folder. There are none if nothing changes."""
    backup: Path | None
    """The manifest of the copy, if a patch is removed or replaced."""
    rule: rule.RuleUpdate


def plan_edit(old: Manifest, wanted: Manifest, patches: Mapping[str, Patch]) -> SeriesEdit:
    """Plan the writes that give the series the entries of `wanted`, and these patches."""
    new = rewritten(old, wanted)
    listed = ((entry.file, patches[entry.name]) for entry in new.patches if entry.file and entry.name in patches)
    files = {old.folder / file: stored_as(file, patch.raw) for file, patch in listed}
    changed = writes_in(old, files)
    names = {entry.name for entry in new.patches}
    gone = [entry for entry in old.patches if entry.name not in names]
    replaces = any((old.folder.resolve() / path).exists() for path in changed)
    backup, copies = back_up(old) if gone or replaces else (None, {})
    update = rule.keep_in_step(old, new, files)
    deleted = delete_files(new, gone, update)
    writes = copies | deleted.writes | changed | writes_in(old, {old.path: new.raw}) | update.writes
    update = update.then(rule.RuleUpdate(left=deleted.left))
    return SeriesEdit(new, writes, backup, update)
