"""The record of a rebase that has stopped: its target, the user's choices, and the files of each stop."""

import contextlib
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlapatch.diffs.paths import refusal
from xlapatch.errors import BadInput, Refused, Unavailable
from xlapatch.manifest.schema import NAME_PATTERN, Manifest
from xlapatch.manifest.selection import check_names
from xlapatch.series.load import Series
from xlapatch.system.folder import read_file
from xlapatch.system.store import Format
from xlapatch.system.trees import File

FOLDER = ".xlapatch-rebase"
RECORD = ".session.json"
OBJECTS = ".objects"
_HOW_TO_STOP = "To stop at any patch, use `xlapatch rebase --edit NAME`."

Names = tuple[str, ...]
Doubts = dict[str, tuple[str, ...]]
"""The reasons to review a result, by the path of each file. Those about the whole patch are under the empty path."""


class Objects:
    """A folder that holds the files which a record names. Each is compressed, and named by its id."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contents: dict[str, bytes] = {}
        self.to_write: dict[str, File] = {}
        """The files, by their names, that the folder lacks. They must be written no later than the record."""

    def _read(self, oid: str) -> bytes | None:
        if oid not in self._contents:
            with contextlib.suppress(OSError, zlib.error):
                packed = read_file(self._folder / oid)
                if packed and File(data := zlib.decompress(packed.data)).oid == oid:
                    self._contents[oid] = data
        return self._contents.get(oid)

    def fetch(self, stored: dict[str, Any]) -> File:
        """Read back what `store` returned this for. Raises ValueError if it is missing or damaged."""
        data = self._read(stored["oid"])
        if data is None:
            raise ValueError(stored)
        return File(data, int(stored["mode"]))

    def store(self, file: File) -> dict[str, Any]:
        if self._read(file.oid) is None:
            self._contents[file.oid] = file.data
            self.to_write[file.oid] = File(zlib.compress(file.data, 1))
        return {"oid": file.oid, "mode": file.mode}


@dataclass
class ConflictFiles:
    """The files that the user was given at one stop. With the files as they are now, they make a `Resolution`."""

    edits: str
    keys: Names
    preimages: dict[str, File | None]
    extra: set[str]
    """The paths that the patch does not touch, and that the user brought in."""
    below: dict[str, File | None]
    """What the earlier patches made of the target, which is the preimage of any file that the user brings in."""
    doubts: Doubts
    conflicted: bool


@dataclass(frozen=True)
class Choices:
    """The patches that one command names, under each of its options."""

    accept: set[str]
    edit: set[str]
    redo: set[str]
    keep: set[str]
    skip: set[str]
    drop: set[str]
    retire: set[str]
    squash: set[str]


@dataclass
class BumpOptions:
    """The options for the end of a pin bump. Any command of the rebase may give them."""

    checksum: str | None = None
    fetch: bool = False
    delete_retired: bool = False
    pr_text: str | None = None
    """The absolute path of the file for the pull request's text."""


@dataclass
class Session:
    """The fields are those of `.session.json`, so none can be renamed."""

    onto: str
    series: str = ""
    """In version 1, a digest of the manifest and patches when the rebase began."""
    xla: str = ""
    jax_ref: str | None = None
    accept_all: bool = False
    accepted: set[str] = field(default_factory=set)
    to_edit: set[str] = field(default_factory=set)
    """The patches to stop at in any case."""
    skipped: set[str] = field(default_factory=set)
    stopped_at: str | None = None
    opened: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """The stops of version 1 that are not in `handouts` yet: each one's files, and the content they were made from."""
    handouts: dict[str, ConflictFiles] = field(default_factory=dict)
    """The files of each stop so far, by the patch's name."""
    confirmed: set[str] = field(default_factory=set)
    """The stops whose files `--continue` has taken."""
    to_redo: set[str] = field(default_factory=set)
    kept: set[str] = field(default_factory=set)
    retired: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)
    squashed: dict[str, str] = field(default_factory=dict)
    """For each revert or fix-up, the patch that it goes into."""
    shown: dict[str, str] = field(default_factory=dict)
    """For each result that was last shown for review, a digest of it."""
    merge_driver: str | None = None
    tree: str | None = None
    resolutions: str | None = None
    """The folder that resolutions are remembered in."""
    bump: BumpOptions = field(default_factory=BumpOptions)
    trimmed: set[str] = field(default_factory=set)
    """The patches that upstream took in part, and that are carried as only the rest."""
    manifest: str = ""
    """The manifest's file name. A session of an earlier release lacks this and the next two."""
    base: str = ""
    patches: Names = ()
    """The names and files of the manifest's entries, at the last command."""

    def belong_to(self, manifest: Manifest, base: str) -> None:
        """Record which series is being moved. Raises Refused if the rebase was begun for another.

        That may be another file in the folder, or the same file after a switch of the project's branch. A manifest
        that was only edited has the same base, and still some of the patches.
        """
        own = manifest.path.with_name(self.manifest or manifest.path.name)
        if own.resolve() != manifest.path.resolve():
            hint = f"Add `--manifest {own}`, or end that rebase with `xlapatch rebase --abort`."
            raise Refused(f"the rebase that is under way is of {self.manifest}, and not of {manifest.path.name}", hint)
        patches = tuple(word for entry in manifest.patches for word in (entry.name, entry.file) if word)
        known = {*self.patches, *self.handouts, *self.opened}
        if self.base not in ("", base) or (known and known.isdisjoint(patches)):
            hint = "Put that manifest back; or run `xlapatch rebase --abort`, which remembers your resolutions."
            raise Refused("has another base or other patches than when the rebase began", hint, str(manifest.path))
        self.manifest, self.base, self.patches = own.name, base, patches

    def current_stop(self) -> str:
        if not self.stopped_at:
            raise BadInput("the rebase has not stopped at a patch", _HOW_TO_STOP)
        return self.stopped_at

    def previous_stop(self, series: Series) -> str:
        stops = []
        for entry in series.manifest.patches:
            if entry.name == self.stopped_at:
                break
            if entry.name in self.handouts | self.opened:
                stops.append(entry.name)
        if not stops:
            raise BadInput("the rebase has no earlier stop", _HOW_TO_STOP)
        return stops[-1]

    def choose(self, choices: Choices, series: Series) -> None:
        """Record the choices of one command. They replace any earlier choice for the same patch."""
        edit = choices.edit | choices.redo
        wanted = edit | choices.keep
        groups = (wanted, choices.drop, choices.retire, choices.squash, choices.skip)
        named = set().union(*groups)
        check_names(series.manifest, sorted((named | choices.accept) - choices.skip))
        for name in sorted(named):
            if sum(name in group for group in groups) > 1:
                raise BadInput(f"two options say different things about {name}", "Name it in one of them.")
            if name in edit and name not in series.patches:
                hint = "Delete `retired` from its entry, or correct what `xlapatch lint` reports."
                raise BadInput(f"{name} is retired, or its file cannot be read", hint)
            self.squashed.pop(name, None)
        unwanted = named - wanted
        self.accepted |= choices.accept
        self.to_edit = (self.to_edit - unwanted) | edit
        self.to_redo = (self.to_redo - unwanted) | choices.redo
        self.kept = (self.kept - unwanted) | wanted
        self.trimmed -= choices.keep
        self.skipped = (self.skipped - named) | choices.skip
        self.dropped = (self.dropped - named) | choices.drop
        self.retired = (self.retired - named) | choices.retire

    def confirm(self, name: str) -> None:
        """Record that the files of a stop are to be taken as they are."""
        self.confirmed.add(name)
        self.to_edit.discard(name)


SESSION = Format(
    Session,
    version=2,
    key="version",
    damage="the record of the rebase is damaged",
    remedy="Run `xlapatch rebase --abort`, which keeps your files, and start again. Finished resolutions are reused.",
)


def read_session(folder: Path) -> Session | None:
    """Read the session beside the manifest in `folder`, if there is one. Raises Unavailable if it is damaged."""
    record = folder / FOLDER / RECORD
    if not record.is_file():
        return None
    session = SESSION.parse(record.read_bytes(), record, Objects(folder / FOLDER / OBJECTS).fetch)
    if not re.fullmatch("[0-9a-f]{40}", session.onto):
        raise SESSION.damaged(record)
    stops = session.opened | {name: files.preimages for name, files in session.handouts.items()}
    for name, paths in stops.items():
        if not re.fullmatch(NAME_PATTERN, name) or any(map(refusal, paths)):
            raise SESSION.damaged(record)
        if not session.resolutions and name != session.stopped_at:  # Version 1 took every stop but the last.
            session.confirm(name)
    return session


def under_way(folder: Path) -> Session | None:
    """Return the session beside the manifest in `folder`, if any. One that is damaged has an empty `onto`."""
    try:
        return read_session(folder)
    except (Unavailable, OSError):
        return Session("")
