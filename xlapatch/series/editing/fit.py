"""Writes the patches of an edited series so that each makes a given change, and proves that they do.

A patch keeps its bytes whenever it still makes its change. The proof is the computation that `apply` runs.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import CarriedPatch, RebuiltChange, RebuiltPatch
from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip
from xlapatch.diffs.read import parse_patch
from xlapatch.errors import Refused
from xlapatch.manifest.schema import Entry
from xlapatch.series.rewrite import rewrite
from xlapatch.system.trees import Change, Overlay, Tree, writes_of


def carry_readable(entries: Sequence[Entry], patches: Mapping[str, Patch], revisions: Revisions) -> list[CarriedPatch]:
    """Carry the enabled patches. One that cannot be rebuilt counts as off, so a broken series can still be edited."""
    written = rebuild_series(entries, patches, (), revisions)
    return carry_series(entries, written, {it.name for it in entries if it.on and it.name in written}, revisions)


def tree_under(name: str, changes: Mapping[str, Change], base: Tree) -> Overlay:
    """Return the base with the changes that come before `name` on top."""
    tree = Overlay(base)
    for other, change in changes.items():
        if other == name:
            break
        tree.write(writes_of(change))
    return tree


def refitted(entry: Entry, patch: Patch, change: Change, tree: Overlay) -> Patch:
    """Return `patch` if it makes `change` on `tree`, or else a patch with its prose and context width that does."""
    strip = detect_strip(patch, tree) if entry.strip is None else entry.strip
    # Context must match the tree itself. A patch that only merges onto it would fail in Bazel and in quilt.
    stack = Overlay(tree) if patch.context else tree
    data = rewrite(RebuiltPatch(entry, patch, strip, RebuiltChange(change)), change, stack)
    return patch if data == patch.raw else parse_patch(data, patch.source)


def fit_series(
    entries: Sequence[Entry],
    patches: Mapping[str, Patch],
    changes: Mapping[str, Change],
    revisions: Revisions,
    *,
    stale: Collection[str],
    accept_review: bool = False,
) -> tuple[tuple[Entry, ...], dict[str, Patch]]:
    """Return entries and patches that make `changes`, in order, at the base of `revisions`.

    The patches in `stale` are fitted to their change. Any other is left alone unless the proof finds it wrong.
    """
    listed, fitted, done = {entry.name: entry for entry in entries}, dict(patches), set[str]()
    while True:
        for name in stale:
            if name in done:
                hint = "Nothing was changed. Write the patch again with `git format-patch`."
                raise Refused(f"{name} cannot be written so that the series gives the right files", hint)
            listed[name] = replace(listed[name], base=None)
            tree = tree_under(name, changes, revisions.base)
            fitted[name] = refitted(listed[name], fitted[name], changes[name], tree)
            done.add(name)
        outcomes = {it.entry.name: it for it in carry_readable(list(listed.values()), fitted, revisions)}
        wrong = [name for name, change in changes.items() if not _makes(outcomes[name], change, accept_review)]
        if not wrong:
            return tuple(listed.values()), fitted
        stale = wrong[:1]  # The later ones may be wrong only because this one is.


def _makes(outcome: CarriedPatch, change: Change, accept_review: bool) -> bool:
    return (outcome.verdict.safe or accept_review) and writes_of(outcome.change) == writes_of(change)
