"""Starts, continues and aborts a rebase, and keeps its scratch folder.

That folder exists while a rebase has stopped for the user. It holds `.session.json`, and a folder for each patch that
the user was given to edit.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.carry.revisions import Revisions
from xlapatch.carry.text.merge import END_MARK, OURS_MARK
from xlapatch.checkout.open import identify
from xlapatch.diffs.paths import refusal
from xlapatch.errors import BadInput, Problem, Refused
from xlapatch.manifest.selection import check_names
from xlapatch.series.load import Series, load_series
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.folder import FolderTree
from xlapatch.system.lock import locked
from xlapatch.system.store import Format
from xlapatch.system.transaction import Write
from xlapatch.system.trees import File, Tree, Writes

FOLDER = ".xlapatch-rebase"
_RECORD = f"{FOLDER}/.session.json"
_EDITOR_LITTER = ("~", ".swp", ".swo", ".orig", ".bak", "#", ".DS_Store")
_ABORT = "Run `xlapatch rebase --abort` and start again, after copying out any resolutions that you want."
_NO_REBASE = ("no rebase is under way", "Start one with `xlapatch rebase --onto REV`.")


@dataclass(frozen=True)
class RebaseRequest:
    target: Upstream
    xla: Path | None
    default_xla: Path
    """The checkout to use when neither `xla` nor a rebase that is under way names one."""
    resume: bool
    skip: bool
    accept_all: bool
    accepted: tuple[str, ...]
    to_edit: tuple[str, ...]
    fetch: bool


@dataclass(frozen=True)
class Session:
    onto: str
    series: str
    """A digest of the manifest and patches when the rebase began."""
    xla: str
    jax_ref: str | None = None
    accept_all: bool = False
    accepted: tuple[str, ...] = ()
    to_edit: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    stopped_at: str | None = None
    opened: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """For each patch that was handed to the user, in order: its files, and the content that each was made from."""

    def writes(self) -> dict[str, Write]:
        return {_RECORD: Write(File(_SESSION.dump(self))), f"{FOLDER}/.gitignore": Write(File(b"*\n"))}


_SESSION = Format(Session, key="version", damage="the record of the rebase is damaged", remedy=_ABORT)


@contextmanager
def open_session(
    path: Path, request: RebaseRequest, tell: Callable[[str], None]
) -> Iterator[tuple[Series, Revisions, Session]]:
    """Lock the manifest's folder, and start a rebase or take up the one that is under way."""
    with locked(path.parent, tell):
        series, earlier = load_series(path), _SESSION.read(path.parent / _RECORD)
        _check_request(request, series, earlier)
        folder = request.xla or (Path(earlier.xla) if earlier else request.default_xla)
        target = Upstream(earlier.onto) if earlier else request.target
        revisions = revisions_for(target, series.manifest, identify(folder, may_fetch=request.fetch), None)
        assert revisions.commit  # There is a target, so `revisions_for` has found history.
        session = earlier or Session(revisions.commit, _digest_of(series), str(folder.absolute()), target.jax_ref)
        if request.skip and session.stopped_at:
            session = replace(session, skipped=(*session.skipped, session.stopped_at))
        session = replace(
            session,
            accept_all=session.accept_all or request.accept_all,
            accepted=session.accepted + request.accepted,
            to_edit=session.to_edit + request.to_edit,
        )
        yield series, revisions, session


def _check_request(request: RebaseRequest, series: Series, earlier: Session | None) -> None:
    check_names(series.manifest, (*request.accepted, *request.to_edit))
    if request.resume or request.skip:
        if not earlier:
            raise BadInput(*_NO_REBASE)
        if earlier.series != _digest_of(series):
            raise Refused("the manifest or a patch has changed since the rebase began", _ABORT)
        if request.skip and not earlier.stopped_at:
            raise BadInput("the rebase has not stopped at a patch", "To stop at one, use `--continue --edit NAME`.")
    elif earlier:
        hint = "Finish it with `xlapatch rebase --continue`, or drop it with `xlapatch rebase --abort`."
        raise Refused(f"a rebase onto {earlier.onto[:10]} is under way, in {series.manifest.folder / FOLDER}", hint)


def _digest_of(series: Series) -> str:
    contents = (series.manifest.raw, *(patch.raw for patch in series.patches.values()))
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()


def abort(folder: Path, tell: Callable[[str], None], *, dry_run: bool) -> None:
    """Forget the rebase that is under way in the manifest's folder."""
    with locked(folder, tell):
        if not (folder / FOLDER).is_dir():
            raise BadInput(*_NO_REBASE)
        if not dry_run:
            discard(folder)


def closing_writes(folder: Path) -> dict[str, Write]:
    """The writes that end the session, so that it ends in the same transaction as the rebase."""
    return {_RECORD: Write(None)} if (folder / _RECORD).exists() else {}


def discard(folder: Path) -> None:
    if (folder / FOLDER).is_dir():
        shutil.rmtree(folder / FOLDER)


def opening_writes(name: str, files: Writes) -> dict[str, Write]:
    return {f"{FOLDER}/{name}/{path}": Write(file) for path, file in files.items() if file}


def read_resolution(folder: Path, session: Session, name: str, below: Tree) -> Writes:
    """Read a patch's files as the user left them. One that the user deleted is to be deleted."""
    root, opened = folder / FOLDER / name, session.opened[name]
    tree = FolderTree(root)
    if not root.is_dir() and opened:
        raise Refused(f"{root} is gone", "Run `xlapatch rebase --skip` to go on without the patch, or --abort.")
    added = [path for path in tree.files_under("") if not path.endswith(_EDITOR_LITTER)]
    files = {path: tree.get(path) for path in (*opened, *added)}
    hint = "Edit it to what upstream's file should become, or delete it if the file should not exist."
    unresolved = [
        Problem("still has conflict markers", hint, f"{root / path}:{line}")
        for path, file in files.items()
        if file and (line := _marker_line(file.data))
    ]
    Refused.raise_for(unresolved)
    BadInput.raise_for([Problem(why, "Delete it.", str(root / path)) for path in files if (why := refusal(path))])
    for path, oid in opened.items():
        if (file.oid if (file := below.get(path)) else None) != oid:
            raise Refused(f"an earlier patch was resolved anew after {name} was, and both change {path}", _ABORT)
    return files


def _marker_line(data: bytes) -> int | None:
    marks = (OURS_MARK, END_MARK, b"||||||| base")
    return next((number for number, line in enumerate(data.split(b"\n"), 1) if line.startswith(marks)), None)
