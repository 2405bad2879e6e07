"""Keeps patches usable that stay at an old base while the ones around them move on."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from xlapatch.carry.rebuild import rebuild
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import RebuiltPatch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import Manifest
from xlapatch.rebase.fates import Fate, Moved
from xlapatch.system.trees import Change, Tree


def leave_chains_whole(moved: Sequence[Moved]) -> list[Moved]:
    """Leave a disabled patch at the old base if one that builds on it stays, or that one could not be read again."""
    needed: dict[str | None, str] = {}
    result = []
    for it in reversed(moved):
        entry = it.outcome.entry
        if entry.name in needed and not entry.on and it.data:
            it = Moved(it.outcome, Fate.LEFT_BEHIND, follows=needed[entry.name])
        if it.fate is Fate.LEFT_BEHIND:
            needed |= dict.fromkeys((it.outcome.blocked_by, *entry.requires), entry.name)
        result.append(it)
    return result[::-1]


def reread(written: RebuiltPatch, manifest: Manifest, earlier: Sequence[Moved], revisions: Revisions) -> RebuiltPatch:
    """Rebuild a patch that does not fit its old base, on that base with the earlier patches carried back to it."""
    history = revisions.history
    assert history and written.base
    old_base = TargetTree(history.repo.tree(written.base), None)
    for moved in earlier:
        other = moved.outcome.written
        if other and (other.entry.on or other.base == written.base):
            change, start = other.rebuilt.change, other.base or history.base
        else:
            change, start = _of_retired(moved, manifest, old_base.tree), written.base
        result = carry_change(change, old_base.following(history.histories(start, written.base)))
        old_base.accept(change, result.change)
    rebuilt = rebuild(strip_paths(written.patch, written.strip), [old_base.tree], revisions.find_blob)
    return written if rebuilt.misfits else replace(written, rebuilt=rebuilt)


def _of_retired(moved: Moved, manifest: Manifest, tree: Tree) -> Change:
    """Read a retired patch, if its file is still there and fits `tree`."""
    entry = moved.outcome.entry
    with contextlib.suppress(BadInput):
        if entry.retired and entry.file:
            patch = read_patch(manifest.folder / entry.file, entry.file)
            strip = detect_strip(patch, tree) if entry.strip is None else entry.strip
            rebuilt = rebuild(strip_paths(patch, strip), [tree], lambda oid: None)
            return () if rebuilt.misfits else rebuilt.change
    return ()
