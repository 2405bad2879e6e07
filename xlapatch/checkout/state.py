"""The records that xlapatch keeps of a checkout. docs/checkout.md gives their format.

The state holds each touched file as it was and as it was patched, so `unapply` needs neither the manifest nor git's
objects.
"""

import io
import re
import struct
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlapatch.diffs.paths import refusal
from xlapatch.manifest.selection import Selection
from xlapatch.system.store import Format
from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK, File

STATE_FILE = "state.zip"
EARLIER_STATE_FILE = "unapplied.zip"
"""The state that `unapply` last ended. A stash or a branch may still bring that series back."""
HEAD_MOVE_FILE = "head.json"
_INDEX_FILE = "state.json"
_BAD_ARCHIVE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    RuntimeError,
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_BRANCH = re.compile(r"refs/heads/[^\0- \ud800-\udc7f\udd00-\udfff]+")
_INDEX_ENTRIES = re.compile(r"([0-7]+ [0-9a-f]{40}\t[^\0\ud800-\udc7f\udd00-\udfff]+\0)*")


@dataclass(frozen=True)
class Touched:
    stock: File | None
    patched: File | None
    permissions: int | None = None
    """Those that the file had before it was first written."""
    sparse: bool = False
    """Whether a sparse checkout had left the file out."""
    reset: bool = False
    """Whether the series was seen to be gone from the file, by no edit of the user's."""


@dataclass(frozen=True)
class Branch:
    """What `apply --commit` made, and where HEAD was before."""

    ref: str
    tip: str
    paths: tuple[str, ...]
    origin: str
    origin_ref: str | None

    @property
    def is_well_formed(self) -> bool:
        names_fit = _are_well_formed((self.tip, self.origin), (self.ref, self.origin_ref))
        return names_fit and not any(map(refusal, self.paths))


@dataclass(frozen=True)
class AppliedSeries:
    digest: str
    """The digest of the series, as `Series.digest` gives it."""
    patches: tuple[str, ...]
    selection: Selection
    branch: Branch | None = None


@dataclass(frozen=True)
class CheckoutState:
    applied: AppliedSeries | None = None
    files: dict[str, Touched] = field(default_factory=dict)

    @property
    def patches(self) -> tuple[str, ...]:
        return self.applied.patches if self.applied else ()

    @property
    def branch(self) -> Branch | None:
        """The branch that `apply --commit` made, wherever HEAD is now."""
        return self.applied.branch if self.applied else None


@dataclass(frozen=True)
class HeadMove:
    """A move of HEAD and the index onto or off xlapatch's branch, which follows the change of the files.

    git cannot make the move part of the file transaction. So the transaction writes it down, and it is then carried out
    by steps that can all be repeated. If the process dies, the next command that writes finishes them.
    """

    leaves: str
    commit: str
    ref: str | None
    """The branch to be on, which is made or moved to `commit`. None detaches HEAD."""
    index_entries: str
    deletes: str | None = None
    """A branch to delete, if it is still at `leaves`."""
    leaves_ref: str | None = None
    """The branch that HEAD was on, or `HEAD` if it was detached. Release 1 recorded neither this nor `replaces`."""
    replaces: str | None = None
    """Where `ref` was, if it existed."""

    @property
    def is_well_formed(self) -> bool:
        names_fit = _are_well_formed((self.leaves, self.commit), (self.ref, self.deletes))
        return names_fit and bool(_INDEX_ENTRIES.fullmatch(self.index_entries))


def _are_well_formed(commits: tuple[str, ...], branches: tuple[str | None, ...]) -> bool:
    return all(map(_COMMIT.fullmatch, commits)) and all(name is None or _BRANCH.fullmatch(name) for name in branches)


@dataclass(frozen=True)
class _IndexedFile:
    """A `Touched` as it is stored, with `[blob id, mode]` in place of each file."""

    stock: list[Any] | None
    patched: list[Any] | None
    permissions: int | None
    sparse: bool
    reset: bool = False


@dataclass(frozen=True)
class _Index:
    applied: AppliedSeries | None
    files: dict[str, _IndexedFile]


HEAD_MOVE = Format(
    HeadMove,
    key="version",
    damage="the record of an interrupted change of branch is damaged",
    remedy="Delete it, and look at `git status` in the checkout: you may have to switch branches yourself.",
)
_INDEX = Format(
    _Index,
    key="version",
    damage="the record of the applied series is damaged",
    remedy="Move it away. In a git checkout, `xlapatch apply` then takes over the files that are already patched.",
    indent=None,
)


def dump_state(state: CheckoutState) -> File:
    contents: dict[str, bytes] = {}

    def store(file: File | None) -> list[Any] | None:
        if not file:
            return None
        contents[file.oid] = file.data
        return [file.oid, file.mode]

    files = {}
    for path, touched in sorted(state.files.items()):
        stock, patched = store(touched.stock), store(touched.patched)
        files[path] = _IndexedFile(stock, patched, touched.permissions, touched.sparse, touched.reset)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {_INDEX_FILE: _INDEX.dump(_Index(state.applied, files)), **contents}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return File(buffer.getvalue())


def load_state(path: Path) -> CheckoutState:
    if not path.exists():
        return CheckoutState()
    stream = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(stream) as archive:
            index = _INDEX.parse(archive.read(_INDEX_FILE), path)

            def fetch(stored: list[Any] | None) -> File | None:
                if not stored:
                    return None
                oid, mode = stored
                if mode not in (REGULAR, EXECUTABLE, SYMLINK):
                    raise _INDEX.damaged(path)
                return File(archive.read(oid), int(mode))

            files = {}
            for name, indexed in index.files.items():
                stock, patched = fetch(indexed.stock), fetch(indexed.patched)
                files[name] = Touched(stock, patched, indexed.permissions, indexed.sparse, indexed.reset)
    except _BAD_ARCHIVE:
        raise _INDEX.damaged(path) from None
    state = CheckoutState(index.applied, files)
    if any(map(refusal, files)) or (state.branch and not state.branch.is_well_formed):
        raise _INDEX.damaged(path)
    return state
