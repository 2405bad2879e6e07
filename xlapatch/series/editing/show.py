"""Gathers what there is to say of one patch, and its diff with context, whatever its file holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.checkout.open import identify
from xlapatch.diffs.mail import Origin, origin_of
from xlapatch.diffs.model import ADDED, REMOVED, FileDiff, Patch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import parse_patch, read_patch
from xlapatch.diffs.write import write_diff, write_file_diff
from xlapatch.errors import Unavailable
from xlapatch.manifest.lint import read_patches
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import check_names
from xlapatch.repo.objects import Repo
from xlapatch.series.editing.dependents import Dependent, Stack, requiring


@dataclass(frozen=True)
class ShowRequest:
    name: str
    xla: Path
    context: int
    objects: Repo | None = None
    fetch: bool = False


@dataclass(frozen=True)
class FileSummary:
    path: str
    old_path: str | None
    """The earlier path of a file that is renamed or copied."""
    status: str
    added: int
    removed: int
    binary: bool


@dataclass(frozen=True)
class Shown:
    entry: Entry
    base: str
    origin: Origin = Origin()  # noqa: RUF009  (frozen)
    files: Sequence[FileSummary] = ()
    diff: bytes = b""
    dependents: Sequence[Dependent] = ()
    as_written: str | None = None
    """Why the diff has only the context that the file holds, if that is so."""


def show(manifest: Manifest, request: ShowRequest) -> Shown:
    """Rebuild a patch at its base to give it context. If that cannot be done, give the patch as it is written."""
    check_names(manifest, [request.name])
    entry = next(entry for entry in manifest.patches if entry.name == request.name)
    shown = Shown(entry, entry.base or manifest.xla.base, dependents=requiring(manifest.patches, [entry.name]))
    if not entry.file or not (path := manifest.folder / entry.file).is_file():
        return shown
    patch = read_patch(path, str(path))
    files = strip_paths(patch, detect_strip(patch) if entry.strip is None else entry.strip).files
    summaries, diff = [_summary(file) for file in files], b"".join(map(write_file_diff, files))
    shown = replace(shown, origin=origin_of(patch), files=summaries, diff=diff)
    if entry.retired:
        return replace(shown, as_written="it is retired")
    try:
        return _rebuilt(shown, manifest, patch, request)
    except Unavailable as error:
        return replace(shown, as_written=error.problems[0].message)


def _rebuilt(shown: Shown, manifest: Manifest, patch: Patch, request: ShowRequest) -> Shown:
    name = request.name
    revisions = identify(request.xla, may_fetch=request.fetch).at_base(manifest.xla, request.objects)
    written = rebuild_series(manifest.patches, read_patches(manifest, ()).patches, [name], revisions)
    if misfits := written[name].rebuilt.misfits:
        return replace(shown, as_written=f"it does not fit {misfits[0][0]} at its base: {misfits[0][1]}")
    diff = write_diff(written[name].rebuilt.change, context=request.context)
    files = [_summary(file) for file in strip_paths(parse_patch(diff, patch.source), 1).files]
    dependents = Stack(manifest.patches, written, revisions).dependents([name], accept_review=True)
    return replace(shown, files=files, diff=diff, dependents=dependents)


def _summary(file: FileDiff) -> FileSummary:
    added, removed = (sum(line[0] == tag for hunk in file.hunks for line in hunk.body) for tag in (ADDED, REMOVED))
    if file.renames or file.copies:
        status, old_path = "renamed" if file.renames else "copied", file.old_path
    else:
        status, old_path = "new" if not file.old_path else "changed" if file.new_path else "deleted", None
    return FileSummary(file.path, old_path, status, added, removed, bool(file.binary))
