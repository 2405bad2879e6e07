"""Turns a checkout's edits into a patch, or into more of one. No file of the work tree changes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xlapatch.adopt.edits import as_applied, find_edits
from xlapatch.adopt.enter import check_name
from xlapatch.adopt.fold import NOTHING_SAVED, fold
from xlapatch.carry.change import carry_change
from xlapatch.carry.ground import Ground
from xlapatch.carry.landing import Landing
from xlapatch.checkout.apply import record_state, require_work_tree, series_writes
from xlapatch.checkout.place import Checkout
from xlapatch.checkout.state import Applied, State, Touched
from xlapatch.diffs.mail import quoted
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.disk.folder import FolderTree
from xlapatch.disk.transaction import Transaction
from xlapatch.errors import BadInput, Refused, did_you_mean
from xlapatch.manifest.load import parse_manifest
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import Selection, select
from xlapatch.manifest.update import extended, updated
from xlapatch.repo.objects import Repo
from xlapatch.series.load import Series, writes_in
from xlapatch.trees import Change, Overlay, change_between, writes_of


@dataclass(frozen=True)
class Request:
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


def save(series: Series, checkout: Checkout, request: Request) -> Saved:
    """The caller holds the locks on the checkout and on the manifest's folder."""
    require_work_tree(checkout)
    old, name = series.manifest, request.name
    manifest, entry = _with_entry(old, request)
    edits = find_edits(checkout, request.paths)
    if not edits:
        raise Refused(
            f"{checkout.root} has no edits to save", "Edit its files first. Those that git ignores must be named."
        )
    ground = checkout.ground(old.xla, request.objects)
    back = ground.history.trails(ground.commit, ground.history.base) if ground.history and ground.commit else None
    series = replace(series, on=series.on | _on(old, checkout, name))
    header = quoted(entry.reason.encode(errors="replace")) + b"\n\n"
    files = fold(series, checkout.at_base(old.xla, request.objects), back, edits, entry, header, request.context)

    paths = {it.name: manifest.folder / it.file for it in manifest.patches if it.file and it.name in files}
    patches = series.patches | {it: parse_patch(data, str(paths[it])) for it, data in files.items()}
    new = replace(series, manifest=manifest, patches=patches, on=series.on | {name})
    _prove(series, new, ground, checkout, edits, name)
    if not request.dry_run:
        contents = {paths[it]: data for it, data in files.items()} | {manifest.path: manifest.raw}
        Transaction(manifest.folder.resolve()).commit(writes_in(manifest, contents))
        record_state(checkout, _adopting(checkout, edits, series, new, name))
    created = len(manifest.patches) > len(old.patches)
    return Saved(name, entry.file or "", created, tuple(writes_of(edits)), tuple(it for it in files if it != name))


def _with_entry(manifest: Manifest, request: Request) -> tuple[Manifest, Entry]:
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


def _prove(old: Series, new: Series, ground: Ground, checkout: Checkout, edits: Change, name: str) -> None:
    """What the new series does to this checkout, beyond what the old one did, must be exactly the edits."""
    before, after = old.carry(ground), new.carry(ground)
    failed = {it.entry.name for it in after if it.verdict.fails} - {it.entry.name for it in before if it.verdict.fails}
    was, now = (Overlay(ground.target, series_writes(outcomes)) for outcomes in (before, after))
    difference = change_between(was, {path: now.get(path) for path in (*was.writes, *now.writes)})
    again = carry_change(difference, Landing(as_applied(checkout), None))
    if failed or again.clashes or writes_of(again.change) != writes_of(edits):
        hint = f"{NOTHING_SAVED} Save them as a new patch, or run `xlapatch rebase` onto the checkout's commit first."
        raise Refused(f"saved in {name}, the edits would not come back the same when the series is applied", hint)


def _adopting(checkout: Checkout, edits: Change, old: Series, new: Series, name: str) -> State:
    """The state in which the edits are xlapatch's work, so that `unapply` takes them off."""
    files, stock, disk = dict(checkout.state.files), checkout.stock(), FolderTree(checkout.root)
    for path, file in writes_of(edits).items():
        first = Touched(stock.get(path), file, disk.permissions(path) if file else None)
        files[path] = replace(files.get(path, first), patched=file)
    applied = checkout.state.applied or Applied("", (), Selection())
    was_current = applied.digest == old.digest_with(applied.selection) if checkout.state.applied else not old.on
    selection = applied.selection
    if selection.only and name not in old.patches:
        selection = replace(selection, only=(*selection.only, name))
    # Edits of a patch that is not applied leave the checkout as no selection would.
    is_current = was_current and name in select(new.manifest, selection)
    digest = (new.digest_with(selection) if is_current else None) or ""
    names = tuple(dict.fromkeys((*applied.patches, name)))
    kept = {path: touched for path, touched in files.items() if touched.stock != touched.patched}
    return State(replace(applied, digest=digest, patches=names, selection=selection), kept)
