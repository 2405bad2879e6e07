"""Starts, continues and aborts a rebase, with the manifest's folder locked."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.carry.revisions import Revisions
from xlapatch.checkout.open import identify
from xlapatch.errors import BadInput, Refused, XlapatchError
from xlapatch.project.bump import BumpOptions, NightlyOf
from xlapatch.rebase import full_tree
from xlapatch.rebase.choices import NOT_STOPPED, Choices
from xlapatch.rebase.fates import Rebase
from xlapatch.rebase.fixups import Fixups
from xlapatch.rebase.markers import ConflictSide
from xlapatch.rebase.memory import Memory, default_folder
from xlapatch.rebase.merge_tools import open_mergetool
from xlapatch.rebase.move import rebase, reopen
from xlapatch.rebase.resolutions import Resolution
from xlapatch.rebase.scratch import Scratch
from xlapatch.rebase.session import FOLDER, Session, plus, read_session, without
from xlapatch.series.load import Series, load_series
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.lock import locked

Meter = Callable[[int], AbstractContextManager[Callable[[str], None]]]
NO_DRIVER = "none"
_NO_REBASE = ("no rebase is under way", "Start one with `xlapatch rebase --onto REV`.")


@dataclass(frozen=True)
class RebaseRequest:
    target: Upstream | None
    """None to take up the rebase that is under way."""
    xla: Path | None
    default_xla: Path
    """The checkout to use when neither `xla` nor a rebase that is under way names one."""
    resume: bool = False
    """Whether to take the files of the stop as they are."""
    choices: Choices = field(default_factory=Choices)
    side: ConflictSide | None = None
    side_paths: tuple[str, ...] = ()
    mergetool: str | None = None
    """The tool to open. If it is empty, git chooses."""
    merge_driver: str | None = None
    tree: Path | None = None
    for_check: bool = False
    """Whether the tree is about to be compiled, so that it must be up to date and free of markers."""
    resolutions: Path | None = None
    bump: BumpOptions = field(default_factory=BumpOptions)
    nightly_of: NightlyOf | None = None
    fetch: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class RebaseRun:
    series: Series
    revisions: Revisions
    result: Rebase
    earlier: Session | None
    """The session as the command found it."""

    @property
    def is_where_it_was(self) -> bool:
        """Whether the rebase has stopped at the same patch as before, with the same conflicts."""
        stop, earlier = self.result.stop, self.earlier
        if not stop or not earlier or stop.name != earlier.stopped_at or self.result.kept:
            return False
        return stop.name not in earlier.handouts or earlier.handouts[stop.name].keys == stop.keys


def run_rebase(path: Path, request: RebaseRequest, meter: Meter) -> RebaseRun:
    """Start a rebase of the manifest at `path`, or take up the one that is under way."""
    with locked(path.parent):
        earlier = read_session(path.parent)
        _check_request(request, earlier, path.parent)
        series, scratch = load_series(path), Scratch(path.parent)
        revisions, session = _open(series, request, earlier, scratch)
        assert revisions.history
        repo, stopped_at = revisions.history.repo, session.stopped_at
        session = full_tree.collect_edits(session, scratch, dry_run=request.dry_run)
        session = request.choices.made_in(session, series, lambda: Fixups(series.rebuild(revisions), revisions.base))

        if request.side or request.mergetool is not None:
            stop, session = reopen(series, revisions, session, scratch, dry_run=request.dry_run)
            if request.side:
                scratch.write(stop.name, stop.taking(request.side, request.side_paths))
            else:
                open_mergetool(stop, scratch.root / stop.name, repo, request.mergetool or "")
        if request.resume and stopped_at and not request.choices.settles(stopped_at):
            confirmed, to_edit = plus(session.confirmed, stopped_at), without(session.to_edit, stopped_at)
            session = replace(session, confirmed=confirmed, to_edit=to_edit)

        with meter(len(series.manifest.patches)) as progress:
            dry_run, nightly_of = request.dry_run, request.nightly_of
            result = rebase(
                series, revisions, session, progress, dry_run=dry_run, scratch=scratch, nightly_of=nightly_of
            )
        if session.tree and not request.dry_run and (earlier or result.is_under_way):
            full_tree.refresh(result, series.manifest, scratch, repo)
        run = RebaseRun(series, revisions, result, earlier)
        if result.stop and (request.for_check or (request.resume and run.is_where_it_was)):
            Refused.raise_for(result.stop.problems(str(scratch.root)))
        return run


def _check_request(request: RebaseRequest, earlier: Session | None, folder: Path) -> None:
    if not request.target and not earlier:
        raise BadInput(*_NO_REBASE)
    if request.target and earlier:
        hint = "Finish it with `xlapatch rebase --continue`, or drop it with `xlapatch rebase --abort`."
        raise Refused(f"a rebase onto {earlier.onto[:10]} is under way, in {folder / FOLDER}", hint)
    if (request.side or request.mergetool is not None) and not (earlier and earlier.stopped_at):
        raise BadInput(*NOT_STOPPED)
    if request.for_check and not (earlier and (earlier.tree or request.tree)):
        raise BadInput("--check needs a rebase that has stopped, and its whole tree", "At a stop, add --tree DIR.")
    if request.mergetool is not None and request.dry_run:
        raise BadInput("a merge tool changes files, so it cannot be part of a dry run", "Leave out one of the two.")


def _open(
    series: Series, request: RebaseRequest, earlier: Session | None, scratch: Scratch
) -> tuple[Revisions, Session]:
    """Find the target, and give the session the settings of this command."""
    folder = request.xla or (Path(earlier.xla) if earlier else request.default_xla)
    target = request.target or Upstream(earlier.onto if earlier else None)
    revisions = revisions_for(target, series.manifest, identify(folder, may_fetch=request.fetch), None)
    assert revisions.commit and revisions.history  # There is a target, so `revisions_for` has found history.
    session = earlier or Session(revisions.commit, xla=str(folder.absolute()), jax_ref=target.jax_ref)
    if request.resolutions or not session.resolutions:
        resolutions = request.resolutions or default_folder(revisions.history.repo, series.manifest.folder)
        session = replace(session, resolutions=str(resolutions.absolute()))
    if request.merge_driver:
        session = replace(session, merge_driver=None if request.merge_driver == NO_DRIVER else request.merge_driver)
    if request.tree and str(request.tree.resolve()) != session.tree:
        full_tree.check_folder(request.tree, scratch)
        session = replace(session, tree=str(request.tree.resolve()))
    return revisions, replace(session, bump=session.bump.updated(request.bump))


@dataclass(frozen=True)
class Aborted:
    remembered: tuple[str, ...]
    """The patches whose resolutions a later rebase will find."""
    kept: tuple[Path, ...]
    tree: str | None


def abort(folder: Path, xla: Path | None, *, dry_run: bool) -> Aborted:
    """End the rebase beside the manifest in `folder`. This needs neither the manifest nor a readable session."""
    with locked(folder):
        scratch, session, answers = Scratch(folder), None, dict[str, Resolution]()
        if not scratch.root.is_dir():
            raise BadInput(*_NO_REBASE)
        with contextlib.suppress(XlapatchError):  # What cannot be remembered is kept as files.
            session = read_session(folder)
            if session and session.resolutions and (repo := identify(xla or Path(session.xla)).repo):
                with contextlib.suppress(XlapatchError):  # Those edits stay in the tree.
                    session = full_tree.collect_edits(session, scratch, dry_run=dry_run)
                answers = scratch.resolutions(session, repo.tree(session.onto))
        if not dry_run:
            for answer in answers.values():
                assert session and session.resolutions
                Memory(Path(session.resolutions)).remember(answer)
            scratch.close(answers, {})
        remembered = tuple(name for name, answer in answers.items() if answer.edited)
        return Aborted(remembered, tuple(scratch.kept), session.tree if session else None)
