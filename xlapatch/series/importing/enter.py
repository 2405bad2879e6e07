"""Carries out `import`: reads the source, starts a manifest if there is none, and enters the patches in it."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.checkout.open import identify
from xlapatch.diffs.paths import detect_strip
from xlapatch.errors import BadInput, Refused, Unavailable
from xlapatch.manifest.edit import extended
from xlapatch.manifest.keys import NAME_PATTERN
from xlapatch.manifest.load import load_manifest, parse_manifest
from xlapatch.manifest.schema import Entry, Manifest, Xla
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.series.importing.sources import Commits, Found, Incoming, read_source
from xlapatch.series.importing.tensorflow import to_xla
from xlapatch.series.init import empty_manifest, fixed_revision
from xlapatch.series.load import writes_in
from xlapatch.system.lock import locked
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import Tree


@dataclass(frozen=True)
class ImportRequest:
    source: str
    xla: Path
    name: str | None = None
    reason: str | None = None
    base: str | None = None
    remote: str | None = None
    revert: bool = False
    fetch: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Imported:
    manifest: Manifest
    entries: list[Entry]
    left_out: list[str]
    """Files that have no counterpart in XLA."""
    notes: list[str]


def import_patches(path: Path, request: ImportRequest, tell: Callable[[str], None]) -> tuple[str, Imported]:
    """Add the source's patches to the manifest at `path`. Return the source in words, and what came of it."""
    if request.name is not None:
        check_name(request.name)
    xla = load_manifest(path).xla if path.exists() else Xla("")
    has_clone = worktree.is_repository(request.xla)

    def commits() -> Commits:
        if not has_clone:
            hint = "If it is a file, check its path. For a commit, a branch or a pull request, pass --xla with a clone."
            raise Unavailable(f"{request.source} is not a file, and there is no clone of XLA at {request.xla}", hint)
        return Commits(Repo(request.xla, may_fetch=request.fetch), xla, request.remote)

    found = read_source(request.source, commits, xla.url if has_clone else None, revert=request.revert)
    if request.base and (found.base or any(patch.base for patch in found.patches)):
        raise BadInput(f"{found.what} says what its patches were written against", "Leave --base out.")
    if base := request.base or found.base:
        found = replace(found, base=fixed_revision(base, request.xla))

    if not request.dry_run:
        path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.nullcontext() if request.dry_run else locked(path.parent, tell):
        if path.exists():  # Read again, since a download may have taken a while.
            manifest = load_manifest(path)
        else:
            manifest = parse_manifest(empty_manifest(found.base, request.xla, found.url), path)
        written_on = replace(manifest.xla, base=found.base or manifest.xla.base)
        tree = functools.cache(lambda: identify(request.xla, may_fetch=request.fetch).at_base(written_on).base)
        return found.what, _enter(manifest, found, tree, request)


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadInput(f"a patch cannot be named '{name}'", "Use letters, digits and . _ + -, and start with a letter.")


def _enter(manifest: Manifest, found: Found, base: Callable[[], Tree], request: ImportRequest) -> Imported:
    """Give each patch an entry and a file. The requested name is the patch's, or for several the start of theirs."""
    name, reason = request.name, (request.reason or "").strip()
    left_out, notes, patches = list[str](), list(found.notes), []
    for incoming in found.patches:
        patch, foreign = to_xla(incoming.patch, incoming.strip, base)
        left_out += foreign
        if patch is incoming.patch:
            patches.append(incoming)
        elif patch:
            patches.append(replace(incoming, patch=patch, strip=1, listed_at=None))
    if left_out and not patches:
        raise Refused(f"{found.what} changes no file of XLA: {', '.join(left_out)}", "Nothing was imported.")

    listed = [entry for entry in manifest.patches if entry.file and (manifest.folder / entry.file).is_file()]
    known = {(manifest.folder / (entry.file or "")).read_bytes(): entry.name for entry in listed}
    entries, files = list[Entry](), {}
    for incoming in patches:
        if incoming.patch.raw in known:
            notes.append(f"Left out, as the series has it already: {known[incoming.patch.raw]}")
            continue
        wanted = f"{name}-{incoming.name}"[:190] if name and len(patches) > 1 else name or incoming.name
        entry = _entry(manifest, entries, incoming, wanted, must_keep_name=wanted == name)
        own_base = incoming.base or found.base
        is_other = own_base and not own_base.startswith(manifest.xla.base)
        entries.append(replace(entry, reason=reason or entry.reason, base=own_base if is_other else None))
        files[manifest.folder / (entry.file or "")] = incoming.patch.raw
    new = extended(manifest, entries) if entries else manifest
    if not request.dry_run:
        Transaction(manifest.folder.resolve()).commit(writes_in(manifest, {**files, manifest.path: new.raw}))
    return Imported(new, entries, list(dict.fromkeys(left_out)), notes)


def _entry(manifest: Manifest, earlier: list[Entry], incoming: Incoming, wanted: str, *, must_keep_name: bool) -> Entry:
    others = (*manifest.patches, *earlier)
    names = {entry.name.lower() for entry in others}
    used = {os.path.normpath(entry.file).lower() for entry in others if entry.file}
    in_place = _beside(manifest, incoming.listed_at)
    for name in itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2))):
        file = in_place if in_place and in_place.lower() not in used else f"patches/{name}.patch"
        path = manifest.folder / file
        is_free = not os.path.lexists(path) or (path.is_file() and path.read_bytes() == incoming.patch.raw)
        if name.lower() not in names and file.lower() not in used and is_free:
            break
        if must_keep_name:
            raise BadInput(f"the name {name}, or the file {file}, is taken", "Give another --name.")
    # Without git's headers the level would be guessed from the tree, so the source's word is kept.
    is_evident = incoming.strip == detect_strip(incoming.patch) and all(
        file.from_git or file.path.startswith(("a/", "b/")) for file in incoming.patch.files
    )
    strip = None if is_evident else incoming.strip
    return Entry(name, incoming.reason.strip(), 0, file, incoming.kind, strip, upstream=incoming.upstream)


def _beside(manifest: Manifest, path: Path | None) -> str | None:
    relative = os.path.relpath(path.resolve(), manifest.folder.resolve()) if path else None
    return relative if relative and not relative.startswith("../") else None
