"""Recognises the patches of a source that the series has had before, however they have been rewritten since.

A patch file records the commit that it was imported from, and keeps that line through any rewrite. If the fork has
rewritten its branch, a commit is known by its subject and its author's date, together with the lines that it changes.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from xlapatch.diffs.mail import Origin, origin_of
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput
from xlapatch.manifest.load import load_manifest
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.project.importing.incoming import Incoming
from xlapatch.series.likeness import Edits, edits_of_patch, is_mostly_in, reverse, shared
from xlapatch.series.write import backups_of


@dataclass(frozen=True)
class Recognised:
    """Each patch of the source is given by its position."""

    names: dict[int, str] = field(default_factory=dict)
    """The entry that each one is."""
    differing: set[int] = field(default_factory=set)
    """Those that are another version of their entry."""
    removed: set[int] = field(default_factory=set)
    """The commits that were imported once. Those without an entry have been dropped or squashed."""


class _Traits(NamedTuple):
    name: str
    origin: Origin
    edits: Edits


def recognise(manifest: Manifest, patches: Sequence[Incoming]) -> Recognised:
    new = [_traits(incoming.name, incoming.patch) for incoming in patches]
    old = {entry: _traits(entry.name, patch) for entry, patch in patches_of(manifest)}
    by_hash = {}
    for index, traits in enumerate(new):
        if entry := next((entry for entry in old if _is_same_commit(old[entry], traits)), None):
            by_hash[index] = entry
    names, differing = {index: entry.name for index, entry in by_hash.items()}, set()
    for index, traits in enumerate(new):
        entry = by_hash.get(index) or _rewritten(manifest, old, names.values(), traits, new[:index])
        if not entry:
            continue
        names[index] = entry.name
        # The very commit that was imported has no news, whatever has become of its patch. An mbox may have grown.
        may_differ = index not in by_hash or len(patches[index].patch.parts) > 1
        if may_differ and entry in old and old[entry].edits != traits.edits:
            differing.add(index)
    return Recognised(names, differing, _removed(manifest, new, by_hash))


def _traits(name: str, patch: Patch) -> _Traits:
    return _Traits(name, origin_of(patch), edits_of_patch(patch))


def patches_of(manifest: Manifest) -> Iterator[tuple[Entry, Patch]]:
    """Read every patch that can be read, the retired ones too."""
    for entry in manifest.patches:
        if entry.file:
            with suppress(BadInput):
                yield entry, read_patch(manifest.folder / entry.file, entry.file)


def _rewritten(
    manifest: Manifest,
    old: Mapping[Entry, _Traits],
    taken: Collection[str],
    traits: _Traits,
    earlier: Sequence[_Traits],
) -> Entry | None:
    """Find the entry that a patch is another form of. `earlier` are those before it in the source."""
    for position, entry in enumerate(manifest.patches):
        if entry not in old:  # A retired entry may have nothing left but its words.
            is_same = bool(entry.retired) and (entry.reason, entry.name) == (traits.origin.subject, traits.name)
        elif is_same := _is_rewrite(old[entry], traits):
            later = [old[other] for other in manifest.patches[position:] if entry.on and other.on and other in old]
            # If the entry was reverted since, this patch brings it back.
            others = [other.edits for other in (*later[1:], *earlier) if other.edits != traits.edits]
            is_same = reverse(traits.edits) not in others
        if is_same and entry.name not in taken:
            return entry
    return None


def _is_same_commit(old: _Traits, new: _Traits) -> bool:
    if not new.origin.commit or old.origin.commit != new.origin.commit:
        return False
    # People copy one patch's header above another's diff, so the hash alone is not enough.
    return old.origin.subject == new.origin.subject or shared(old.edits, new.edits) > 0


def _is_rewrite(old: _Traits, new: _Traits) -> bool:
    if (old.origin.subject, old.origin.date) != (new.origin.subject, new.origin.date):
        return False
    if not new.origin.date:
        return old.name == new.name and old.edits == new.edits
    return is_mostly_in(old.edits, new.edits) and is_mostly_in(new.edits, old.edits)


def _removed(manifest: Manifest, new: Sequence[_Traits], by_hash: Mapping[int, Entry]) -> set[int]:
    """Find the commits of a branch that lie between imported ones, or that a backup of the series has."""
    imported = [index for index, entry in by_hash.items() if entry.kind != "backport"]  # Those came one at a time.
    if not imported:
        return set()
    backed_up = set[str]()
    for path in backups_of(manifest):
        with suppress(BadInput):
            backed_up.update(origin_of(patch).commit for _, patch in patches_of(load_manifest(path, needs_files=False)))
    backed_up.discard("")
    between = range(min(imported), max(imported))
    return {index for index, traits in enumerate(new) if index in between or traits.origin.commit in backed_up}
