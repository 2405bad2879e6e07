"""Recognises the patches of a source that the series has had before, however they have been rewritten since.

A patch file records the commit that it was imported from, and keeps that line through any rewrite. If the fork has
rewritten its branch, a commit is known by its subject and its author's date, together with the lines that it changes.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from xlapatch.diffs.mail import Origin, origin_of
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput
from xlapatch.manifest.load import load_manifest
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.project.importing.found import Incoming
from xlapatch.series.editing.backup import backups_of
from xlapatch.series.editing.likeness import Edits, edits_of_patch, is_mostly_in, reverse, shared


@dataclass(frozen=True)
class Known:
    names: dict[int, str]
    """For a patch of the source, by its position, the entry that it is."""
    differing: set[int]
    """Those of `names` that are another version of their entry."""
    removed: set[int]
    """The commits that were imported once, and then dropped or squashed."""


@dataclass(frozen=True)
class _Traits:
    name: str
    origin: Origin
    edits: Edits

    @classmethod
    def of(cls, name: str, patch: Patch) -> "_Traits":
        return cls(name, origin_of(patch), edits_of_patch(patch))


def recognise(manifest: Manifest, patches: Sequence[Incoming]) -> Known:
    new = [_Traits.of(it.name, it.patch) for it in patches]
    old = {entry: _Traits.of(entry.name, patch) for entry, patch in _patches_of(manifest)}
    found: dict[int, Entry] = {}
    for index, it in enumerate(new):
        if same := [entry for entry, traits in old.items() if _is_same_commit(traits, it)]:
            found[index] = same[0]
    by_hash = dict(found)

    applied = [traits for entry, traits in old.items() if entry.on]
    for index, it in enumerate(new):
        for entry in manifest.patches:
            if index in found or entry in found.values():
                continue
            if entry not in old:  # A retired entry may have nothing left but its words.
                if entry.retired and entry.reason == it.origin.subject and entry.name == it.name:
                    found[index] = entry
            elif _is_rewrite(old[entry], it):
                later = applied[applied.index(old[entry]) + 1 :] if entry.on else []
                if reverse(it.edits) not in (
                    other.edits for other in (*later, *new[:index]) if other.edits != it.edits
                ):
                    found[index] = entry  # Otherwise it was reverted, and this brings it back.

    # The very commit that was imported has no news, whatever has become of its patch. An mbox may have gained mails.
    rewritten = (index for index in found if index not in by_hash or len(patches[index].patch.parts) > 1)
    differing = {index for index in rewritten if found[index] in old and old[found[index]].edits != new[index].edits}
    removed = _removed(manifest, new, by_hash) - found.keys()
    return Known({index: entry.name for index, entry in found.items()}, differing, removed)


def _patches_of(manifest: Manifest) -> Iterator[tuple[Entry, Patch]]:
    """Read every patch that can be read, the retired ones too."""
    for entry in manifest.patches:
        if entry.file:
            with suppress(BadInput):
                yield entry, read_patch(manifest.folder / entry.file, entry.file)


def _is_same_commit(old: _Traits, new: _Traits) -> bool:
    # People copy one patch's header above another's diff, so the hash alone is not enough.
    is_related = old.origin.subject == new.origin.subject or shared(old.edits, new.edits) > 0
    return bool(new.origin.commit) and old.origin.commit == new.origin.commit and is_related


def _is_rewrite(old: _Traits, new: _Traits) -> bool:
    if (old.origin.subject, old.origin.date) != (new.origin.subject, new.origin.date):
        return False
    if not new.origin.date:
        return old.name == new.name and old.edits == new.edits
    return is_mostly_in(old.edits, new.edits) and is_mostly_in(new.edits, old.edits)


def _removed(manifest: Manifest, new: Sequence[_Traits], by_hash: dict[int, Entry]) -> set[int]:
    """Find the commits of a branch that lie between imported ones, or that a backup of the series has."""
    imported = [index for index, entry in by_hash.items() if entry.kind != "backport"]  # Those came one at a time.
    if not imported:
        return set()
    removed = set(range(min(imported), max(imported)))
    for path in backups_of(manifest):
        with suppress(BadInput):
            commits = {origin_of(patch).commit for _, patch in _patches_of(load_manifest(path, needs_files=False))}
            removed.update(index for index, it in enumerate(new) if it.origin.commit and it.origin.commit in commits)
    return removed
