"""Carries new patches onto the top of a series, when they were written on top of something else."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xlapatch.carry.rebuild import rebuild_series
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.verdicts import RebuiltPatch, Verdict
from xlapatch.diffs.model import Patch
from xlapatch.manifest.lint import read_patches
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.series.editing.fit import carry_readable, refitted


def put_on_top(
    manifest: Manifest,
    settled: Sequence[Entry],
    entries: Sequence[Entry],
    patches: Mapping[str, Patch],
    revisions: Revisions,
    written: Mapping[str, RebuiltPatch],
) -> tuple[list[Entry], dict[str, Patch], dict[str, Verdict]]:
    """Make an ordinary patch of each of `entries` that carries safely. Return them all, and the others' verdicts.

    They go above the manifest's patches and the new ones in `settled`. `written` has those that were rebuilt in the
    series that they come from. Any other is rebuilt at its own base.
    """
    carrier = Carrier(revisions)
    below = read_patches(manifest, ()).patches | dict(patches)
    for outcome in carry_readable((*manifest.patches, *settled), below, revisions):
        carrier.accept(outcome)
    rebuilt = rebuild_series(entries, patches, (), revisions) | dict(written)
    result, fitted, unsettled = [], dict(patches), {}
    for entry in entries:
        if entry.name in rebuilt:
            base = rebuilt[entry.name].base
            outcome = carrier.attempt(
                replace(rebuilt[entry.name], entry=entry, base=None if base == revisions.base_commit else base)
            )
            if outcome.verdict.safe:
                entry = replace(entry, base=None)
                fitted[entry.name] = refitted(entry, patches[entry.name], outcome.change, carrier.target_tree.tree)
            else:
                unsettled[entry.name] = outcome.verdict
            # A later patch may build only on one that is settled, since the others may yet change.
            carrier.accept(outcome if entry.on and outcome.verdict.safe else replace(outcome, verdict=Verdict.OFF))
        result.append(entry)
    return result, fitted, unsettled
