"""Turns a checkout's edits into a patch, or into more of one. No file of the work tree changes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, MergeResult, RebuiltPatch, Verdict
from xlapatch.checkout.apply import open_work_tree, series_writes, write_with_state
from xlapatch.checkout.edits import Edits, find_edits
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.state import AppliedSeries, CheckoutState, Touched
from xlapatch.diffs.mail import quoted
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import FULL_CONTEXT, write_diff
from xlapatch.errors import BadInput, Refused, did_you_mean
from xlapatch.manifest.edit import extended, updated
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import Selection, select
from xlapatch.project.importing.enter import check_name
from xlapatch.repo.objects import Repo
from xlapatch.series import rule
from xlapatch.series.load import Series, load_series, writes_in
from xlapatch.series.rewrite import rewrite
from xlapatch.series.rule.update import RuleUpdate
from xlapatch.system.folder import FolderTree
from xlapatch.system.lock import locked
from xlapatch.system.trees import Change, FileChange, Overlay, change_between, parents, writes_of

_NOTHING_SAVED = "Nothing was changed, and your edits are as they were."


@dataclass(frozen=True)
class SaveRequest:
    name: str
    paths: Sequence[str] = ()
    reason: str | None = None
    kind: str | None = None
    context: int = FULL_CONTEXT
    objects: Repo | None = None
    dry_run: bool = False


@dataclass(frozen=True)
class Saved:
    name: str
    file: str
    created: bool
    paths: tuple[str, ...]
    carried: tuple[str, ...]
    """The later patches whose files were rewritten."""
    left_out: tuple[str, ...] = ()
    """New files that an editor or `patch` made."""
    reset: tuple[str, ...] = ()
    """Files that the series is no longer in. Its absence was not saved."""
    rule: RuleUpdate = field(default_factory=RuleUpdate)


def save(path: Path, xla: Path, request: SaveRequest) -> Saved:
    """Save the edits of the checkout `xla` in the series whose manifest is at `path`."""
    with locked(path.parent):
        series = load_series(path)
        with open_work_tree(xla, may_fetch=not request.dry_run, read_only=request.dry_run) as checkout:
            returned = checkout.with_returned_series()
            if (applied := returned.state.applied) and applied.digest == series.digest_with(applied.selection):
                checkout = returned
            return _save(series, checkout, request)


def _save(series: Series, checkout: Checkout, request: SaveRequest) -> Saved:
    old, name = series.manifest, request.name
    manifest, entry = _with_entry(old, request)
    created = len(manifest.patches) > len(old.patches)
    edits = find_edits(checkout, request.paths, _files_of(old, checkout), amending=not created)
    if not edits.change:
        hint = "Edit its files first. Those that git ignores, and editors' leftovers, must be named."
        if edits.reset:
            hint += f" That the series is gone from {edits.reset[0]} is no edit: `xlapatch apply` puts it back."
        raise Refused(f"{checkout.root} has no edits to save", hint)
    revisions = checkout.revisions(old.xla, request.objects)
    history, commit = revisions.history, revisions.commit
    back = history.histories(commit, history.base) if history and commit else None
    series = replace(series, on=series.on | _on(old, checkout, name))
    context = max(request.context, FULL_CONTEXT) if old.xla.rule else request.context  # Bazel misplaces bare hunks.
    files = _fold(series, checkout.at_base(old.xla, request.objects), back, edits.change, entry, context)

    paths = {it.name: manifest.folder / it.file for it in manifest.patches if it.file and it.name in files}
    patches = series.patches | {it: parse_patch(data, str(paths[it])) for it, data in files.items()}
    new = replace(series, manifest=manifest, patches=patches, on=series.on | {name})
    _prove(series, new, revisions, edits, name)
    contents = {paths[it]: data for it, data in files.items()}
    update = rule.keep_in_step(old, manifest, contents)
    if not request.dry_run:
        writes = writes_in(manifest, contents | {manifest.path: manifest.raw}) | update.writes
        write_with_state(checkout, manifest.folder, writes, _adopting(checkout, edits, series, new, name))
    edited, carried = tuple(writes_of(edits.change)), tuple(it for it in files if it != name)
    return Saved(name, entry.file or "", created, edited, carried, edits.leftovers, edits.reset, update)


def _files_of(manifest: Manifest, checkout: Checkout) -> Callable[[str], bool]:
    """Make a test for the paths in the checkout that are the series' own, where the manifest is kept inside it."""
    listed = [name for entry in manifest.patches for name in (entry.file, entry.pass_test) if name]
    listed += [manifest.xla.rule] if manifest.xla.rule else []
    names = [manifest.path.name, "patches", "profiles", *manifest.profiles, *listed]
    folder = manifest.folder.resolve()
    names += [path.name for path in folder.glob(".xlapatch*")]
    own = {os.path.relpath(folder / name, checkout.root) for name in names}
    if folder != checkout.root and folder.is_relative_to(checkout.root):
        inside = str(folder.relative_to(checkout.root))
        if all(path.startswith(tuple(own)) for path in checkout.stock().files_under(inside)):  # XLA has no such folder.
            own.add(inside)
    return lambda path: not own.isdisjoint((path, *parents(path)))


def _with_entry(manifest: Manifest, request: SaveRequest) -> tuple[Manifest, Entry]:
    name, reason = request.name, (request.reason or "").strip()
    check_name(name)
    old = next((entry for entry in manifest.patches if entry.name.lower() == name.lower()), None)
    if old and (old.retired or old.name != name):
        raise BadInput(f"the name {old.name} is taken" + (" by a retired patch" if old.retired else ""), "Use another.")
    if old:  # Whatever it was written against, it is about to be rewritten against the series' base.
        entry = replace(old, reason=reason or old.reason, kind=request.kind or old.kind, base=None)
        wanted = replace(manifest, patches=tuple(entry if it is old else it for it in manifest.patches))
        return parse_manifest(updated(manifest, wanted), manifest.path), entry
    if not reason:
        known = [entry.name for entry in manifest.patches]
        hint = did_you_mean(name, known, "") + " For a new patch, add --reason 'WHY IT EXISTS'."
        raise BadInput(f"no patch is named {name} yet", hint.strip())
    entry = Entry(name, reason, file=rule.new_patch_file(manifest, name), kind=request.kind)
    if os.path.lexists(manifest.folder / (entry.file or "")):
        raise Refused(f"{entry.file} exists, and is not that patch", "Use another name, or move the file away.")
    return extended(manifest, [entry]), entry


def _on(manifest: Manifest, checkout: Checkout, name: str) -> set[str]:
    """The patches that are applied, whatever the manifest says, and the one that is being saved."""
    applied = checkout.state.applied.patches if checkout.state.applied else ()
    return {entry.name for entry in manifest.patches if entry.name in (name, *applied) and not entry.retired}


def _prove(old: Series, new: Series, revisions: Revisions, edits: Edits, name: str) -> None:
    """Raise unless what the new series does to this checkout, beyond what the old one did, is exactly the edits."""
    before, after = old.carry(revisions), new.carry(revisions)
    failed = {it.entry.name for it in after if it.verdict.fails} - {it.entry.name for it in before if it.verdict.fails}
    was, now = (Overlay(revisions.target, series_writes(outcomes)) for outcomes in (before, after))
    difference = change_between(was, {path: now.get(path) for path in (*was.writes, *now.writes)})
    again = carry_change(difference, TargetTree(edits.before, None))
    if failed or again.conflicts or writes_of(again.change) != writes_of(edits.change):
        hint = f"{_NOTHING_SAVED} Save them as a new patch, or run `xlapatch rebase` onto the checkout's commit first."
        raise Refused(f"saved in {name}, the edits would not come back the same when the series is applied", hint)


def _adopting(checkout: Checkout, edits: Edits, old: Series, new: Series, name: str) -> CheckoutState:
    """The state in which the edits are xlapatch's work, so that `unapply` takes them off."""
    files, stock, disk = dict(checkout.state.files), checkout.stock(), FolderTree(checkout.root)
    files = {path: replace(touched, reset=path in edits.reset) for path, touched in files.items()}
    writes = writes_of(edits.change)
    for path, file in writes.items():
        last = files.get(path) or Touched(None, None, disk.permissions(path) if file else None)
        files[path] = replace(last, stock=stock.get(path), patched=file, reset=False)
    applied = checkout.state.applied or AppliedSeries("", (), Selection())
    if checkout.state.applied:
        was_current = applied.digest == old.digest_with(applied.selection) and writes.keys().isdisjoint(edits.reset)
    else:
        was_current = not old.on
    if edits.reset and len(edits.reset) == len(checkout.state.files) and not checkout.branch:
        applied, was_current = replace(applied, patches=()), False
    selection = applied.selection
    if selection.only and name not in old.patches:
        selection = replace(selection, only=(*selection.only, name))
    # Edits of a patch that is not applied leave the checkout as no selection would.
    is_current = was_current and name in select(new.manifest, selection)
    digest = (new.digest_with(selection) if is_current else None) or ""
    names = tuple(dict.fromkeys((*applied.patches, name)))
    kept = {path: touched for path, touched in files.items() if touched.stock != touched.patched}
    return CheckoutState(replace(applied, digest=digest, patches=names, selection=selection), kept)


def _fold(
    series: Series, base: Revisions, back: FileHistories | None, edits: Change, into: Entry, context: int
) -> dict[str, bytes]:
    """Return the new content of each patch that changes when the edits go into the patch `into`.

    `back` leads from the checkout to the base. `context` is for a new patch, which the manifest does not list yet.
    """
    written, carrier, files = series.rebuild(base), Carrier(base), dict[str, bytes]()
    tree = carrier.target_tree.tree
    for entry in series.manifest.patches:
        if not (patch := written.get(entry.name)):
            continue
        outcome = carrier.attempt(patch)
        if entry.name == into.name:
            outcome = _with_edits(outcome, patch, tree, back, edits)
            files[entry.name] = rewrite(patch, outcome.change, tree)
        elif files and not patch.base and outcome.verdict.carries:
            files[entry.name] = rewrite(patch, outcome.change, tree)
        elif files and not patch.base and entry.name in series.on and outcome.verdict.fails:
            hint = f"{_NOTHING_SAVED} Save them into {entry.name}, or as a new patch."
            raise Refused(f"with these edits in {into.name}, the later patch {entry.name} no longer fits", hint)
        is_on = entry.on or entry.name in (into.name, *into.requires)
        carrier.accept(outcome if is_on else replace(outcome, verdict=Verdict.OFF))
    if not files:
        header = quoted(into.reason.encode(errors="replace")) + b"\n\n"
        files[into.name] = header + write_diff(_carried(edits, tree, back, "the series"), context=context)
    return {name: data for name, data in files.items() if name not in written or data != written[name].patch.raw}


def _with_edits(
    outcome: CarriedPatch, patch: RebuiltPatch, tree: Overlay, back: FileHistories | None, edits: Change
) -> CarriedPatch:
    name = outcome.entry.name
    if not outcome.verdict.carries:
        raise Refused(f"{name} does not apply to the base", f"{_NOTHING_SAVED} See `xlapatch status {name}`.")
    carried = _carried(edits, Overlay(tree, writes_of(outcome.change)), back, name)
    renames = {file.new_path: file.old_path for file in (*outcome.change, *carried) if file.new_path != file.old_path}
    change = change_between(tree, writes_of(outcome.change) | writes_of(carried), renames)
    if not change:
        raise Refused(f"the edits undo all of {name}", f"{_NOTHING_SAVED} Retire or delete its entry instead.")
    return CarriedPatch(outcome.entry, Verdict.CLEAN, patch, MergeResult(change))


def _carried(edits: Change, tree: Overlay, back: FileHistories | None, onto: str) -> Change:
    """Merge the edits onto `tree`. A merge that needs review will do, since `_prove` checks the result."""
    target = TargetTree(tree, back)
    if back:  # A file that the series made has no history to be followed along.
        paths = [it.old_path for it in edits if it.old and not back.commit_range.start_tree.blob(it.old_path)]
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
