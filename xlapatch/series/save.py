"""Turns a checkout's edits into a patch, or into more of one. No file of the work tree changes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, MergeResult, RebuiltPatch, Verdict
from xlapatch.checkout.apply import open_work_tree, series_writes, write_checkout
from xlapatch.checkout.open import Checkout, as_stored
from xlapatch.checkout.reconcile import CheckoutPlan
from xlapatch.checkout.state import AppliedSeries, CheckoutState, Touched
from xlapatch.diffs.mail import quoted
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import FULL_CONTEXT, write_diff
from xlapatch.errors import BadInput, Problem, Refused, Unavailable, did_you_mean
from xlapatch.manifest.edit import extended, updated
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import Selection, select
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.series.importing.enter import check_name
from xlapatch.series.load import Series, load_series, writes_in
from xlapatch.series.rewrite import rewrite
from xlapatch.system.folder import FolderTree
from xlapatch.system.lock import locked
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import Change, File, Overlay, Tree, change_between, writes_of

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


def save(path: Path, xla: Path, request: SaveRequest, tell: Callable[[str], None]) -> Saved:
    """Save the edits of the checkout `xla` in the series whose manifest is at `path`."""
    with locked(path.parent, tell):
        series = load_series(path)
        with open_work_tree(xla, tell, may_fetch=not request.dry_run) as checkout:
            return _save(series, checkout, request)


def _save(series: Series, checkout: Checkout, request: SaveRequest) -> Saved:
    old, name = series.manifest, request.name
    manifest, entry = _with_entry(old, request)
    edits = _find_edits(checkout, request.paths)
    if not edits:
        hint = "Edit its files first. Those that git ignores must be named."
        raise Refused(f"{checkout.root} has no edits to save", hint)
    revisions = checkout.revisions(old.xla, request.objects)
    history, commit = revisions.history, revisions.commit
    back = history.histories(commit, history.base) if history and commit else None
    series = replace(series, on=series.on | _on(old, checkout, name))
    files = _fold(series, checkout.at_base(old.xla, request.objects), back, edits, entry, request.context)

    paths = {it.name: manifest.folder / it.file for it in manifest.patches if it.file and it.name in files}
    patches = series.patches | {it: parse_patch(data, str(paths[it])) for it, data in files.items()}
    new = replace(series, manifest=manifest, patches=patches, on=series.on | {name})
    _prove(series, new, revisions, checkout, edits, name)
    if not request.dry_run:
        contents = {paths[it]: data for it, data in files.items()} | {manifest.path: manifest.raw}
        Transaction(manifest.folder.resolve()).commit(writes_in(manifest, contents))
        write_checkout(checkout, CheckoutPlan(), _adopting(checkout, edits, series, new, name))
    created = len(manifest.patches) > len(old.patches)
    return Saved(name, entry.file or "", created, tuple(writes_of(edits)), tuple(it for it in files if it != name))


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
    entry = Entry(name, reason, file=f"patches/{name}.patch", kind=request.kind)
    if os.path.lexists(manifest.folder / (entry.file or "")):
        raise Refused(f"{entry.file} exists, and is not that patch", "Use another name, or move the file away.")
    return extended(manifest, [entry]), entry


def _on(manifest: Manifest, checkout: Checkout, name: str) -> set[str]:
    """The patches that are applied, whatever the manifest says, and the one that is being saved."""
    applied = checkout.state.applied.patches if checkout.state.applied else ()
    return {entry.name for entry in manifest.patches if entry.name in (name, *applied) and not entry.retired}


def _prove(old: Series, new: Series, revisions: Revisions, checkout: Checkout, edits: Change, name: str) -> None:
    """Raise unless what the new series does to this checkout, beyond what the old one did, is exactly the edits."""
    before, after = old.carry(revisions), new.carry(revisions)
    failed = {it.entry.name for it in after if it.verdict.fails} - {it.entry.name for it in before if it.verdict.fails}
    was, now = (Overlay(revisions.target, series_writes(outcomes)) for outcomes in (before, after))
    difference = change_between(was, {path: now.get(path) for path in (*was.writes, *now.writes)})
    again = carry_change(difference, TargetTree(_as_applied(checkout), None))
    if failed or again.conflicts or writes_of(again.change) != writes_of(edits):
        hint = f"{_NOTHING_SAVED} Save them as a new patch, or run `xlapatch rebase` onto the checkout's commit first."
        raise Refused(f"saved in {name}, the edits would not come back the same when the series is applied", hint)


def _adopting(checkout: Checkout, edits: Change, old: Series, new: Series, name: str) -> CheckoutState:
    """The state in which the edits are xlapatch's work, so that `unapply` takes them off."""
    files, stock, disk = dict(checkout.state.files), checkout.stock(), FolderTree(checkout.root)
    for path, file in writes_of(edits).items():
        first = Touched(stock.get(path), file, disk.permissions(path) if file else None)
        files[path] = replace(files.get(path, first), patched=file)
    applied = checkout.state.applied or AppliedSeries("", (), Selection())
    was_current = applied.digest == old.digest_with(applied.selection) if checkout.state.applied else not old.on
    selection = applied.selection
    if selection.only and name not in old.patches:
        selection = replace(selection, only=(*selection.only, name))
    # Edits of a patch that is not applied leave the checkout as no selection would.
    is_current = was_current and name in select(new.manifest, selection)
    digest = (new.digest_with(selection) if is_current else None) or ""
    names = tuple(dict.fromkeys((*applied.patches, name)))
    kept = {path: touched for path, touched in files.items() if touched.stock != touched.patched}
    return CheckoutState(replace(applied, digest=digest, patches=names, selection=selection), kept)


def _as_applied(checkout: Checkout) -> Overlay:
    """The checkout as xlapatch left it. A file that the user has put back to stock then counts as edited."""
    return Overlay(checkout.stock(), {path: touched.patched for path, touched in checkout.state.files.items()})


def _find_edits(checkout: Checkout, only: Sequence[str]) -> Change:
    """Find the user's edits, in the files and folders `only` if any are given.

    Those start at the current folder if that leads into the checkout, or else at its root.
    """
    applied, disk, paths = _as_applied(checkout), FolderTree(checkout.root), set(checkout.state.files)
    if checkout.repo and (commit := checkout.stock_commit):
        paths |= {path for path in worktree.maybe_changed(checkout.repo, commit) if not path.endswith("/")}
    elif not only:
        hint = "Use a git checkout. Here only files that the series has changed can be saved, and only by name."
        raise Unavailable(f"{checkout.root} has no history to tell your edits by", hint)
    wanted = [_inside(checkout.root, path) for path in only]
    if checkout.repo:  # A file that git ignores is taken if it is named.
        paths.update(path for path in wanted if path != "." and not applied.get(path) and disk.get(path))
    writes = {
        path: _stored(disk.get(path), applied.get(path))
        for path in paths
        if not wanted or any(_covers(it, path) for it in wanted)
    }
    change = change_between(applied, writes, _renames(applied, writes))
    edited = [path for file in change for path in (file.old_path, file.new_path)]
    hint = "Nothing was saved. `git status` in the checkout lists the files."
    idle = [path for path in wanted if not any(_covers(path, it) for it in edited)]
    BadInput.raise_for([Problem(f"{path} has no edits to save", hint) for path in idle])
    return change


def _inside(root: Path, given: str) -> str:
    path = Path(os.path.abspath(given))
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    is_from_here = path.is_relative_to(root) and (os.path.lexists(path) or Path.cwd().is_relative_to(root))
    inside = os.path.normpath(path.relative_to(root) if is_from_here else given)
    if os.path.isabs(inside) or inside.split("/")[0] == "..":
        raise BadInput(f"{given} is not in the checkout at {root}", "Give a path inside it.")
    return inside


def _covers(folder: str, path: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def _stored(present: File | None, before: File | None) -> File | None:
    return replace(present, data=as_stored(present.data, before)) if present and before else present


def _renames(applied: Tree, writes: dict[str, File | None]) -> dict[str, str]:
    gone = {old.oid: path for path, file in writes.items() if not file and (old := applied.get(path)) and old.data}
    return {path: gone[file.oid] for path, file in writes.items() if file and file.oid in gone}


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
    merged = carry_change(edits, TargetTree(tree, back))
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
