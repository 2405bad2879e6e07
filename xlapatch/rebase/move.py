"""Moves a series to a new base: rewrites its patch files and its manifest together, or writes out a stop."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.carry.revisions import Revisions
from xlapatch.errors import Refused
from xlapatch.manifest.edit import updated
from xlapatch.manifest.schema import Entry, Manifest, Retired
from xlapatch.project.bump import NightlyOf, finish_bump
from xlapatch.rebase.decide import Decider
from xlapatch.rebase.fates import Fate, Moved, Rebase
from xlapatch.rebase.left_behind import leave_chains_whole
from xlapatch.rebase.resolutions import Resolution
from xlapatch.rebase.scratch import Scratch
from xlapatch.rebase.session import Session, plus, without
from xlapatch.rebase.stop import Stop, digest_of_edits
from xlapatch.repo.objects import Repo
from xlapatch.series.editing.backup import back_up
from xlapatch.series.editing.deleting import delete_files
from xlapatch.series.editing.links import absorbing, relinked
from xlapatch.series.load import Series, writes_in
from xlapatch.series.rule import RuleUpdate
from xlapatch.system.transaction import Transaction

_TAKEN_OUT = (Fate.DROPPED, Fate.SQUASHED)


def rebase(
    series: Series,
    revisions: Revisions,
    session: Session,
    progress: Callable[[str], None],
    *,
    dry_run: bool = False,
    scratch: Scratch | None = None,
    nightly_of: NightlyOf | None = None,
) -> Rebase:
    """Move each patch, and write the new series or else the scratch folder. The caller holds the folder's lock."""
    assert revisions.history
    manifest = series.manifest
    scratch = scratch or Scratch(manifest.folder)
    decider = Decider(series, revisions, session, scratch)
    for entry in manifest.patches:
        progress(entry.name)
        decider.move(entry)
    moved, stop, answers = leave_chains_whole(decider.moved), decider.stop, decider.answers

    finished = all(it.fate.is_settled for it in moved)
    if finished:
        fixups = decider.fixups.reverts(it.name for it in moved if it.data)
    else:
        asking = [stop.name] if stop else [it.name for it in moved if it.fate is Fate.NEEDS_REVIEW]
        pairs = dict.fromkeys(pair for name in asking for pair in decider.fixups.around(name))
        fixups = [it for it in pairs if decider.is_carried(it.name) and decider.is_carried(it.target)]
    left_out = [
        f"{name}/{path}" for name, it in answers.items() for path in scratch.paths(name) if path not in it.files
    ]
    session = replace(decider.session, stopped_at=None)
    if stop:
        session = _hand_out(stop, answers.get(stop.name), session, scratch)
    else:
        unread = (it for it in moved if it.fate is Fate.NEEDS_REVIEW)
        session = replace(session, shown={it.name: digest_of_edits(it.outcome.change) for it in unread})
    result = Rebase(revisions.history.base, session.onto, moved, finished, session, stop, (), fixups, left_out=left_out)

    if finished:
        result = _with_new_series(result, manifest, revisions.history.repo, nightly_of)
    if dry_run:
        return result

    if any(not write.file for write in result.writes.values()) or (finished and _taken_out(result)):
        backup, copies = back_up(manifest)
        result = replace(result, backup=backup, writes={**result.writes, **copies})
    _remember(decider, session)
    if finished and scratch.has_session:
        scratch.close(answers if decider.memory else {}, result.writes)
    elif finished:
        Transaction(manifest.folder.resolve()).commit(result.writes)
    elif result.is_under_way:
        scratch.commit(session)
    return replace(result, to_edit=_files_to_edit(stop, scratch.root), kept=scratch.kept)


def reopen(
    series: Series, revisions: Revisions, session: Session, scratch: Scratch, *, dry_run: bool
) -> tuple[Stop, Session]:
    """Bring the files of the session's stop up to date, without going on. Raises Refused if it would stop elsewhere."""
    name = session.stopped_at or ""
    held = replace(session, to_edit=plus(session.to_edit, name))
    decider = Decider(series, revisions, held, scratch)
    for entry in series.manifest.patches:
        if not decider.stop:
            decider.move(entry)
    if not decider.stop or decider.stop.name != name:
        raise Refused(f"the rebase no longer stops at {name}", "`xlapatch rebase --show` tells where it stands.")
    session = replace(decider.session, to_edit=session.to_edit)
    session = _hand_out(decider.stop, decider.answers.get(name), session, scratch)
    if not dry_run:
        _remember(decider, session)
        scratch.commit(session)
    return decider.stop, session


def _remember(decider: Decider, session: Session) -> None:
    """Put the user's answers in the memory. This comes before any other write, so that a kill loses nothing."""
    if decider.memory:
        for name, answer in decider.answers.items():
            decider.memory.remember(replace(answer, confirmed=name in session.confirmed))


def _files_to_edit(stop: Stop | None, root: Path) -> list[Path]:
    """List the stop's files that have markers, or all of them if none has."""
    if not stop:
        return []
    paths = [path for path in stop.files if stop.marker_in(path)] or [path for path, it in stop.files.items() if it]
    return [root / stop.name / path for path in paths]


def _hand_out(stop: Stop, answer: Resolution | None, session: Session, scratch: Scratch) -> Session:
    """Put the stop's files in the scratch folder. What the user wrote there and is not in them is set aside."""
    name = stop.name
    if answer:
        redone = name in session.to_redo
        lost = [path for path, file in answer.files.items() if file.edited and (redone or path in stop.replay.unused)]
        earlier: Sequence[str] = list(answer.files)
    else:
        lost = earlier = scratch.paths(name)
    scratch.keep(name, [*lost, *(path for path in stop.files if path not in earlier)])
    scratch.write(name, dict.fromkeys(earlier) | dict(stop.files))
    scratch.store([*map(stop.preimage, stop.files), *stop.below.writes.values()])
    return replace(
        session,
        stopped_at=name,
        handouts=session.handouts | {name: stop.handout()},
        confirmed=without(session.confirmed, name),
        to_redo=without(session.to_redo, name),
    )


def _with_new_series(result: Rebase, manifest: Manifest, repo: Repo, nightly_of: NightlyOf | None) -> Rebase:
    """Plan the writes of a finished rebase: the patches, the manifest, and the project's rule."""
    files = {
        manifest.folder / it.outcome.entry.file: it.data
        for it in result.patches
        if it.fate is Fate.REWRITTEN and it.data and it.outcome.entry.file
    }
    new, notes = _new_manifest(manifest, result)
    bump = finish_bump(manifest, new, repo, result.session.bump, coming=files, nightly_of=nightly_of)
    deleted = delete_files(bump.manifest, _taken_out(result), bump.rule)
    update = bump.rule.then(RuleUpdate(left=deleted.left))
    writes = writes_in(manifest, {manifest.path: updated(manifest, bump.manifest)} | files)
    writes |= update.writes | deleted.writes
    return replace(result, writes=writes, bump=replace(bump, rule=update), notes=notes)


def _taken_out(result: Rebase) -> list[Entry]:
    return [it.outcome.entry for it in result.patches if it.fate in _TAKEN_OUT]


def _new_manifest(manifest: Manifest, result: Rebase) -> tuple[Manifest, list[str]]:
    """Return the values of the new manifest, and notes on the keys that were lost with the entries that go."""
    entries = {it.name: _new_entry(it, result) for it in result.patches if it.fate not in _TAKEN_OUT}
    successors = {it.name: it.follows for it in result.patches if it.fate is Fate.SQUASHED and it.follows}
    notes = []
    for it in result.patches:
        if into := successors.get(it.name):
            entries[into], lost = absorbing(entries[into], it.outcome.entry)
            notes += lost
    patches = tuple(entries.values())
    if len(patches) < len(result.patches):
        patches, lost = relinked(patches, successors)
        notes += lost
    jax = replace(manifest.jax, ref=result.session.jax_ref or manifest.jax.ref)
    return replace(manifest, xla=replace(manifest.xla, base=result.onto), jax=jax, patches=patches), notes


def _new_entry(moved: Moved, result: Rebase) -> Entry:
    entry = moved.outcome.entry
    if moved.fate is Fate.RETIRED:
        if moved.commit:
            return replace(entry, retired=Retired(moved.commit.commit, moved.commit.subject or None))
        why = "Nothing was left of it once its conflicts were resolved." if moved.by_hand else "The base has it."
        by_name = entry.name in result.session.retired or moved.outcome.suggestion
        return replace(entry, retired=Retired(result.onto, "It was retired in a rebase." if by_name else why))
    if moved.fate is Fate.LEFT_BEHIND:
        return replace(entry, enabled=False, base=entry.base or result.old_base)
    return entry if entry.retired else replace(entry, base=None)
