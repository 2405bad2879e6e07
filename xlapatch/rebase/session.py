"""The record of a rebase that has stopped: its target, the user's choices, and what was handed out at each stop."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.diffs.paths import refusal
from xlapatch.errors import Unavailable
from xlapatch.manifest.keys import NAME_PATTERN
from xlapatch.project.bump import BumpOptions
from xlapatch.system.store import Format
from xlapatch.system.trees import File

FOLDER = ".xlapatch-rebase"
RECORD = ".session.json"


@dataclass(frozen=True)
class StoredFile:
    oid: str
    mode: int

    @classmethod
    def of(cls, file: File | None) -> "StoredFile | None":
        return cls(file.oid, file.mode) if file else None


@dataclass(frozen=True)
class Handout:
    """What the user was given at one stop. With the files as they are now, this makes a `Resolution`."""

    edits: str
    keys: tuple[str, ...]
    preimages: dict[str, StoredFile | None]
    extra: tuple[str, ...]
    below: dict[str, StoredFile | None]
    """What the earlier patches made of the target, which is the preimage of any file that the user brings in."""
    doubts: dict[str, tuple[str, ...]]
    conflicted: bool


@dataclass(frozen=True)
class Session:
    onto: str
    series: str = ""
    """In version 1, a digest of the manifest and patches when the rebase began."""
    xla: str = ""
    jax_ref: str | None = None
    accept_all: bool = False
    accepted: tuple[str, ...] = ()
    to_edit: tuple[str, ...] = ()
    """The patches to stop at in any case."""
    skipped: tuple[str, ...] = ()
    stopped_at: str | None = None
    opened: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """The stops of version 1 that are not in `handouts` yet: each one's files, and the content they were made from."""
    handouts: dict[str, Handout] = field(default_factory=dict)
    confirmed: tuple[str, ...] = ()
    """The stops whose files `--continue` has taken."""
    to_redo: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    retired: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    squashed: dict[str, str] = field(default_factory=dict)
    """For each revert or fix-up, the patch that it goes into."""
    shown: dict[str, str] = field(default_factory=dict)
    """For each result that was last shown for review, a digest of it."""
    merge_driver: str | None = None
    tree: str | None = None
    resolutions: str | None = None
    """The folder that resolutions are remembered in."""
    bump: BumpOptions = field(default_factory=BumpOptions)


SESSION = Format(
    Session,
    version=2,
    key="version",
    damage="the record of the rebase is damaged",
    remedy="Run `xlapatch rebase --abort`, which keeps your files, and start again. Finished resolutions are reused.",
)


def read_session(folder: Path) -> Session | None:
    """Read the session beside the manifest in `folder`, if there is one. Raises Unavailable if it is damaged."""
    path = folder / FOLDER / RECORD
    session = SESSION.read(path)
    if not session:
        return None
    stops = {name: list(files) for name, files in session.opened.items()}
    stops |= {name: list(handout.preimages) for name, handout in session.handouts.items()}
    names_fit = all(re.fullmatch(NAME_PATTERN, name) for name in stops)
    paths_fit = not any(refusal(file) for files in stops.values() for file in files)
    if not (names_fit and paths_fit and re.fullmatch("[0-9a-f]{40}", session.onto)):
        raise SESSION.damaged(path)
    if session.opened and not session.resolutions:  # Version 1 took the files of every stop but the last.
        confirmed = tuple(name for name in session.opened if name != session.stopped_at)
        return replace(session, confirmed=confirmed, to_edit=without(session.to_edit, *confirmed))
    return session


def under_way(folder: Path) -> Session | None:
    """Return the session beside the manifest in `folder`, if any. One that is damaged has an empty `onto`."""
    try:
        return read_session(folder)
    except (Unavailable, OSError):
        return Session("")


def plus(names: tuple[str, ...], *more: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*names, *more)))


def without(names: tuple[str, ...], *others: str) -> tuple[str, ...]:
    return tuple(name for name in names if name not in others)
