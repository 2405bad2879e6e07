"""Turns a checkout's edits into a patch, or into more of one. No file of the work tree changes.

The edits are merged back from the checkout's commit to the series' base, and put into the patch there. The later
patches are refitted. Nothing is written until the new series is proved to give the edited files back.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xlapatch.carry.change import carry_change
from xlapatch.carry.history import FileHistories
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import RebuiltChange
from xlapatch.checkout.apply import open_work_tree, series_writes, write_with_state
from xlapatch.checkout.edits import Edits, find_edits
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.state import AppliedSeries, CheckoutState, Touched
from xlapatch.diffs.model import Patch
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import FULL_CONTEXT, write_diff
from xlapatch.errors import BadInput, Refused, did_you_mean
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import Selection, select
from xlapatch.series import rule
from xlapatch.series.load import Request, Series
from xlapatch.series.rewrite import later_in_same_files, plain_prose, refit
from xlapatch.series.write import SeriesEdit, check_name, plan_edit
from xlapatch.system.folder import FolderTree
from xlapatch.system.trees import Change, FileChange, Overlay, change_between, parents, writes_of

_NOTHING_SAVED = "Nothing was changed, and your edits are as they were."


@dataclass(frozen=True)
class Saved:
    created: bool
    edits: Edits
    carried: Sequence[str]
    """The later patches whose files were rewritten."""
    edit: SeriesEdit


def entry_to_save(manifest: Manifest, name: str, reason: str, kind: str | None) -> Entry:
    """Return the entry that the patch `name` is to have: its own, brought up to date, or else a new one."""
    check_name(name)
    reason = reason.strip()
    for entry in manifest.patches:
        if entry.name.lower() != name.lower():
            continue
        if entry.retired:
            raise BadInput(f"the name {entry.name} is taken by a retired patch", "Use another.")
        if entry.name != name:
            raise BadInput(f"the name {entry.name} is taken", "Use another.")
        # Whatever it was written against, it is about to be rewritten against the series' base.
        return replace(entry, reason=reason or entry.reason, kind=kind or entry.kind, base=None)
    if not reason:
        hint = did_you_mean(name, (entry.name for entry in manifest.patches), "")
        hint += " For a new patch, add --reason 'WHY IT EXISTS'."
        raise BadInput(f"no patch is named {name} yet", hint.strip())
    file = rule.new_patch_file(manifest, name)
    if os.path.lexists(manifest.folder / file):
        raise Refused(f"{file} exists, and is not that patch", "Use another name, or move the file away.")
    strip = rule.strip_level(manifest)
    return Entry(name, reason, file=file, kind=kind, strip=None if strip == 1 else strip)


def save(series: Series, request: Request, entry: Entry, paths: Sequence[str], context: int) -> Saved:
    """Save the edits of `paths`, or of all files, in the patch of `entry`. `context` is the width for a new patch.

    The caller holds the lock of the manifest's folder.
    """
    manifest, name = series.manifest, entry.name
    entries = {listed.name: listed for listed in manifest.patches}
    created = name not in entries
    wanted = replace(manifest, patches=tuple((entries | {name: entry}).values()))
    with open_work_tree(request.xla, may_fetch=not request.dry_run, read_only=request.dry_run) as checkout:
        returned = checkout.with_returned_series()
        if series.matches(returned.state.applied):
            checkout = returned
        edits = find_edits(checkout, paths, _own_files(manifest, checkout), amending=not created)

        # What is applied counts as on, whatever the manifest says.
        on = (name, *checkout.state.patches)
        series = replace(series, on=series.on.union(each for each in on if each in series.patches))
        revisions = checkout.revisions(manifest.xla, request.objects)
        base = checkout.at_base(manifest.xla, request.objects)
        way_back = None
        if revisions.history and revisions.commit:
            way_back = revisions.history.histories(revisions.commit, revisions.history.base)
        if created:
            changed = {name: _new_patch(series, entry, base, way_back, edits.change, context)}
        else:
            changed = _amended(series, entry, base, way_back, edits.change)

        new = Series(wanted, series.patches | changed, series.selection, series.on | {name})
        _prove(series, new, revisions, edits, name)
        edit = plan_edit(manifest, wanted, {each: patch.raw for each, patch in changed.items()})
        if not request.dry_run:
            write_with_state(checkout, manifest.folder, edit.writes, _adopting(checkout, edits, series, new, name))
    return Saved(created, edits, [each for each in changed if each != name], edit)


def _own_files(manifest: Manifest, checkout: Checkout) -> Callable[[str], bool]:
    """Make a test for the paths in the checkout that are the series' own, where the manifest is kept inside it."""
    folder = manifest.folder.resolve()
    names = [manifest.path.name, "patches", "profiles", manifest.xla.rule, *manifest.files, *folder.glob(".xlapatch*")]
    own = {os.path.relpath(folder / name, checkout.root) for name in names if name}
    if checkout.root in folder.parents:
        inside = str(folder.relative_to(checkout.root))
        if all(path.startswith(tuple(own)) for path in checkout.stock().files_under(inside)):  # XLA has no such folder.
            own.add(inside)
    return lambda path: not own.isdisjoint((path, *parents(path)))


def _new_patch(
    series: Series, entry: Entry, base: Revisions, way_back: FileHistories | None, edits: Change, context: int
) -> Patch:
    """Write the edits as a patch on top of the enabled ones."""
    manifest = series.manifest
    enabled = {each.name for each in manifest.patches if each.on}
    outcomes = carry_series(manifest.patches, series.rebuild(base), enabled, base)
    change = _merged_back(edits, Overlay(base.target, series_writes(outcomes)), way_back, "the series")
    if manifest.xla.rule:
        context = max(context, FULL_CONTEXT)  # Bazel misplaces bare hunks.
    data = plain_prose(entry.reason) + write_diff(change, context=context, strip=rule.strip_level(manifest))
    return parse_patch(data, str(manifest.folder / (entry.file or "")))


def _amended(
    series: Series, entry: Entry, base: Revisions, way_back: FileHistories | None, edits: Change
) -> dict[str, Patch]:
    """Put the edits into the patch of `entry`. Return each patch that changes, which later ones may."""
    name, entries = entry.name, series.manifest.patches
    rebuilt = series.rebuild(base)
    end = [each.name for each in entries].index(name) + 1
    on = {each.name for each in entries[:end] if each.on or each.name in (name, *entry.requires)} & rebuilt.keys()
    *below, outcome = carry_series(entries[:end], rebuilt, on, base)
    if not outcome.verdict.carries:
        raise Refused(f"{name} does not apply to the base", f"{_NOTHING_SAVED} See `xlapatch status {name}`.")

    tree = Overlay(base.target, series_writes(below))
    more = _merged_back(edits, Overlay(tree, writes_of(outcome.change)), way_back, name)
    renames = {file.new_path: file.old_path for file in (*outcome.change, *more) if file.new_path != file.old_path}
    change = change_between(tree, writes_of(outcome.change, more), renames)
    if not change:
        raise Refused(f"the edits undo all of {name}", f"{_NOTHING_SAVED} Retire or delete its entry instead.")

    stale = later_in_same_files(rebuilt, {name: more})
    rebuilt[name] = replace(rebuilt[name], rebuilt=RebuiltChange(change), base=None)
    refitted = refit(entries, series.patches, rebuilt, base, stale | {name}, accept_review=True)
    for later, result in refitted.outcomes.items():
        if later in stale and later in series.on and result.verdict.fails:
            hint = f"{_NOTHING_SAVED} Save them into {later}, or as a new patch."
            raise Refused(f"with these edits in {name}, the later patch {later} no longer fits", hint)
    return {each: patch for each, patch in refitted.patches.items() if patch.raw != series.patches[each].raw}


def _merged_back(edits: Change, tree: Overlay, way_back: FileHistories | None, onto: str) -> Change:
    """Merge the edits onto `tree`. A merge that needs review will do, since `_prove` checks the result."""
    target = TargetTree(tree, way_back)
    if way_back:  # A file that the series made has no history to be followed along.
        checked_out = way_back.start_tree
        paths = [file.old_path for file in edits if file.old and not checked_out.blob(file.old_path)]
        made = tuple(FileChange(path, path, None, file) for path in paths if (file := tree.get(path)))
        target.accept(made, made)
    merged = carry_change(edits, target)
    if merged.conflicts:
        conflict = merged.conflicts[0]
        hint = (
            f"{_NOTHING_SAVED} They change lines that come from a later patch, or from upstream since the base."
            " Save them into that patch, or run `xlapatch rebase` onto the checkout's commit first."
        )
        raise Refused(f"the edits do not fit {onto} at the base: {conflict.why}", hint, conflict.path)
    if not merged.change:
        raise Refused(f"{onto} has these edits already", f"{_NOTHING_SAVED} `xlapatch apply` takes them over.")
    return merged.change


def _prove(old: Series, new: Series, revisions: Revisions, edits: Edits, name: str) -> None:
    """Raise unless what the new series does to this checkout, beyond what the old one did, is exactly the edits."""
    before, after = old.carry(revisions), new.carry(revisions)
    failed_before = {outcome.entry.name for outcome in before if outcome.verdict.fails}
    fails = any(outcome.verdict.fails and outcome.entry.name not in failed_before for outcome in after)
    was = Overlay(revisions.target, series_writes(before))
    now = Overlay(revisions.target, series_writes(after))
    difference = change_between(was, {path: now.get(path) for path in (*was.writes, *now.writes)})
    again = carry_change(difference, TargetTree(edits.before, None))
    if fails or again.conflicts or writes_of(again.change) != writes_of(edits.change):
        hint = f"{_NOTHING_SAVED} Save them as a new patch, or run `xlapatch rebase` onto the checkout's commit first."
        raise Refused(f"saved in {name}, the edits would not come back the same when the series is applied", hint)


def _adopting(checkout: Checkout, edits: Edits, old: Series, new: Series, name: str) -> CheckoutState:
    """Return the state in which the edits are xlapatch's work, so that `unapply` takes them off."""
    state, stock, disk = checkout.state, checkout.stock(), FolderTree(checkout.root)
    files = {path: replace(touched, reset=path in edits.reset) for path, touched in state.files.items()}
    writes = writes_of(edits.change)
    for path, file in writes.items():
        last = files.get(path) or Touched(None, None, disk.permissions(path) if file else None)
        files[path] = replace(last, stock=stock.get(path), patched=file, reset=False)

    applied = state.applied or AppliedSeries("", (), Selection())
    is_current = not old.on
    if state.applied:
        is_current = old.matches(applied) and writes.keys().isdisjoint(edits.reset)
    patches = applied.patches
    if edits.reset and len(edits.reset) == len(state.files) and not checkout.branch:  # The whole series is off.
        patches, is_current = (), False
    selection = applied.selection
    if selection.only and name not in old.patches:
        selection = replace(selection, only=(*selection.only, name))
    digest = ""
    if is_current and name in select(new.manifest, selection):
        digest = new.digest_with(selection) or ""
    applied = AppliedSeries(digest, tuple(dict.fromkeys((*patches, name))), selection, applied.branch)
    files = {path: touched for path, touched in files.items() if touched.stock != touched.patched}
    return CheckoutState(applied, files)
