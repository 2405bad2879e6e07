"""Carries out `sync`. The series changes in one transaction, and the branch and the work tree never change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.checkout import branch
from xlapatch.checkout.apply import write_with_state
from xlapatch.checkout.open import Checkout, open_checkout
from xlapatch.errors import Unavailable
from xlapatch.manifest.lint import read_patches
from xlapatch.manifest.load import load_manifest
from xlapatch.manifest.schema import Manifest
from xlapatch.manifest.selection import Selection, select
from xlapatch.project.bump import move_wheel, stale_jax_ref
from xlapatch.series.editing.sync.commits import BranchRange, read_branch
from xlapatch.series.editing.sync.plan import SyncedPatch, plan_sync
from xlapatch.series.editing.write import SeriesEdit, plan_edit
from xlapatch.series.load import Series
from xlapatch.series.rule import RuleUpdate
from xlapatch.system.lock import locked
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import writes_of


@dataclass(frozen=True)
class SyncRequest:
    branch: str
    xla: Path
    base: str | None = None
    fetch: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Synced:
    old_base: str
    base: str
    tip: str
    patches: Sequence[SyncedPatch]
    """The new series in order, and then the patches that have gone."""
    notes: Sequence[str]
    edit: SeriesEdit


def sync(path: Path, request: SyncRequest) -> Synced:
    """Make the series at `path` equal to a branch of the checkout, or raise and change nothing."""
    opened = open_checkout(request.xla, may_fetch=request.fetch, repair=not request.dry_run)
    with locked(path.parent), opened as checkout:
        manifest = load_manifest(path, needs_files=False)
        history = checkout.history(manifest.xla)
        if not history:
            raise Unavailable(
                f"{checkout.root} is not a clone of XLA", "Pass --xla with the clone that has the branch."
            )
        patches = read_patches(manifest, ()).patches  # The branch replaces a patch that cannot be read.
        subjects = {branch.message_of(entry, patches.get(entry.name)).subject for entry in manifest.patches if entry.on}
        found = read_branch(history.repo, manifest.xla, request.branch, base=request.base, subjects=subjects)
        plan = plan_sync(manifest, patches, found, history, _unseen(manifest, checkout, found))
        new = Series(plan.manifest, plan.patches, Selection(), select(plan.manifest, Selection()))
        wanted, wheel, notes = plan.manifest, RuleUpdate(), list(plan.notes)
        if found.base != history.base:
            wanted, wheel = move_wheel(wanted, history.repo, None)
            if manifest.jax.ref:
                notes.append(stale_jax_ref(manifest))
        edit = plan_edit(manifest, wanted, plan.patches)
        edit = replace(edit, rule=edit.rule.then(wheel))

        applied = checkout.state.applied
        is_ours = branch.is_recorded(checkout, found.ref)
        old = Series(manifest, patches, Selection(), frozenset())
        if applied and is_ours and edit.backup and applied.digest != old.digest_with(applied.selection):
            notes.append("The series was edited after this branch was made. Where the two differ, the branch wins.")
        if is_ours and not request.dry_run:
            writes = {path: file for change in plan.changes.values() for path, file in writes_of(change).items()}
            state = branch.adopt(checkout, found.base, found.tip, writes, new.digest, tuple(plan.changes))
            write_with_state(checkout, manifest.folder, edit.writes, state)
        elif not request.dry_run:
            Transaction(manifest.folder.resolve()).commit(edit.writes)
    return Synced(history.base, found.base, found.tip, plan.report, notes, edit)


def _unseen(manifest: Manifest, checkout: Checkout, found: BranchRange) -> set[str]:
    """Find the patches that `apply --commit` did not put on the branch: those skipped then, and those added since."""
    applied = checkout.state.applied
    if not applied or not applied.branch:
        return set()
    if applied.branch.ref != found.ref and applied.selection == Selection():
        return set()  # This branch may have any origin.
    return {entry.name for entry in manifest.patches} - set(applied.patches)
