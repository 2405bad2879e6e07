"""What a source of patches holds, before it has a place in the manifest."""

import itertools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip
from xlapatch.errors import BadInput, Refused
from xlapatch.manifest.edit import extended
from xlapatch.manifest.keys import NAME_PATTERN
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.series.importing.tensorflow import to_xla
from xlapatch.series.load import writes_in
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import Tree

_LONGEST_NAME = 52


@dataclass(frozen=True)
class Incoming:
    patch: Patch
    name: str
    reason: str
    kind: str | None = None
    upstream: str | None = None
    base: str | None = None
    """Where it is not the same for the whole source."""
    strip: int | None = None
    listed_at: Path | None = None
    """The file, if another tool's list names it. Beside the manifest, it is used where it lies."""


@dataclass(frozen=True)
class Found:
    what: str
    """The source, in words."""
    patches: list[Incoming]
    base: str | None = None
    """What the patches were written against, if the source says."""
    url: str | None = None
    notes: list[str] = field(default_factory=list)


def name_from_subject(subject: str) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"^PR #\d+:|\(#\d+\)$", "", subject).lower())
    name = "-".join(words)
    return (name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME + 1].rsplit("-", 1)[0]) or "patch"


def name_from_file(name: str) -> str:
    stem = re.sub(r"^\d{4,}-(?=.)", "", re.sub(r"\.(patch|diff|mbox|txt)$", "", name))
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", stem).lstrip(".+-")[:190] or "patch"


@dataclass(frozen=True)
class Imported:
    manifest: Manifest
    entries: list[Entry]
    left_out: list[str]
    """Files that have no counterpart in XLA."""
    notes: list[str]


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadInput(f"a patch cannot be named '{name}'", "Use letters, digits and . _ + -, and start with a letter.")


def enter(
    manifest: Manifest, found: Found, base: Callable[[], Tree], name: str | None, reason: str | None, *, dry_run: bool
) -> Imported:
    """`name` is the patch's; or for several, what their names start with. The caller holds the folder's lock."""
    left_out, notes, patches = list[str](), list(found.notes), []
    for incoming in found.patches:
        patch, foreign = to_xla(incoming.patch, incoming.strip, base)
        left_out += foreign
        if patch:
            patches.append(
                incoming if patch is incoming.patch else replace(incoming, patch=patch, strip=1, listed_at=None)
            )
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
        entries.append(
            replace(entry, reason=(reason or "").strip() or entry.reason, base=own_base if is_other else None)
        )
        files[manifest.folder / (entry.file or "")] = incoming.patch.raw
    new = extended(manifest, entries) if entries else manifest
    if not dry_run:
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
