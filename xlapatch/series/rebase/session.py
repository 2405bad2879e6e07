"""The scratch folder of a rebase that has stopped for the user: `.session.json`, and a folder for each such patch."""

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from xlapatch.carry.text.merge import END_MARK, OURS_MARK
from xlapatch.diffs.paths import refusal
from xlapatch.errors import BadInput, Problem, Refused, Unavailable
from xlapatch.series.load import Series
from xlapatch.system.folder import FolderTree
from xlapatch.system.store import from_json
from xlapatch.system.transaction import Write
from xlapatch.system.trees import File, Tree, Writes

FOLDER = ".xlapatch-rebase"
VERSION = 1
_RECORD = f"{FOLDER}/.session.json"
_EDITOR_LITTER = ("~", ".swp", ".swo", ".orig", ".bak", "#", ".DS_Store")
_ABORT = "Run `xlapatch rebase --abort` and start again, after copying out any resolutions that you want."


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
    version: int = VERSION

    def writes(self) -> dict[str, Write]:
        record = File(json.dumps(asdict(self), indent=1).encode())
        return {_RECORD: Write(record), f"{FOLDER}/.gitignore": Write(File(b"*\n"))}


def digest_of(series: Series) -> str:
    contents = (series.manifest.raw, *(patch.raw for patch in series.patches.values()))
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()


def load_session(folder: Path) -> Session | None:
    if not (folder / _RECORD).exists():
        return None
    try:
        session = from_json(Session, json.loads((folder / _RECORD).read_bytes()))
    except (ValueError, TypeError):
        raise Unavailable("the record of the rebase is damaged", _ABORT, str(folder / _RECORD)) from None
    if session.version > VERSION:
        raise Unavailable("was written by a newer xlapatch", "Upgrade xlapatch.", str(folder / _RECORD))
    return session


def check_unchanged(session: Session, series: Series) -> None:
    if session.series != digest_of(series):
        raise Refused("the manifest or a patch has changed since the rebase began", _ABORT)


def closing_writes(folder: Path) -> dict[str, Write]:
    """Ends the session in the same transaction as the rebase."""
    return {_RECORD: Write(None)} if (folder / _RECORD).exists() else {}


def discard(folder: Path) -> bool:
    found = (folder / FOLDER).is_dir()
    if found:
        shutil.rmtree(folder / FOLDER)
    return found


def opening_writes(name: str, files: Writes) -> dict[str, Write]:
    return {f"{FOLDER}/{name}/{path}": Write(file) for path, file in files.items() if file}


def read_resolution(folder: Path, session: Session, name: str, below: Tree) -> Writes:
    """The files as the user left them. One that the user deleted is to be deleted."""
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
