"""The records that xlapatch keeps of a checkout. docs/checkout.md gives their format.

The state holds each touched file as it was and as it was patched, so `unapply` needs neither the manifest nor git's
objects.
"""

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlapatch.manifest.selection import Selection
from xlapatch.system.store import Format
from xlapatch.system.trees import File

STATE_FILE = "state.zip"
HEAD_MOVE_FILE = "head.json"
_INDEX_FILE = "state.json"


@dataclass(frozen=True)
class Touched:
    stock: File | None
    patched: File | None
    permissions: int | None = None
    """Those that the file had before it was first written."""
    sparse: bool = False
    """Whether a sparse checkout had left the file out."""


@dataclass(frozen=True)
class Branch:
    """What `apply --commit` made, and where HEAD was before."""

    ref: str
    tip: str
    paths: tuple[str, ...]
    origin: str
    origin_ref: str | None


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


@dataclass(frozen=True)
class HeadMove:
    """A move of HEAD and the index onto or off xlapatch's branch, which follows the change of the files.

    git cannot make the move part of the file transaction. So the transaction writes it down, and it is then carried out
    by steps that can all be repeated. If the process dies, the next command finishes them.
    """

    leaves: str
    commit: str
    ref: str | None
    """The branch to be on, which is made or moved to `commit`. None detaches HEAD."""
    index_entries: str
    deletes: str | None = None


@dataclass(frozen=True)
class _IndexedFile:
    """A `Touched` as it is stored, with `[blob id, mode]` in place of each file."""

    stock: list[Any] | None
    patched: list[Any] | None
    permissions: int | None
    sparse: bool


@dataclass(frozen=True)
class _Index:
    applied: AppliedSeries | None
    files: dict[str, _IndexedFile]


HEAD_MOVE = Format(HeadMove, key="version")
_INDEX = Format(
    _Index,
    key="version",
    damage="the record of the applied series is damaged",
    remedy="Move it away. In a git checkout, `xlapatch apply` then takes over the files that are already patched.",
)


def dump_state(state: CheckoutState) -> File:
    contents: dict[str, bytes] = {}

    def store(file: File | None) -> list[Any] | None:
        if not file:
            return None
        contents[file.oid] = file.data
        return [file.oid, file.mode]

    files = {
        path: _IndexedFile(store(it.stock), store(it.patched), it.permissions, it.sparse)
        for path, it in sorted(state.files.items())
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {_INDEX_FILE: _INDEX.dump(_Index(state.applied, files)), **contents}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return File(buffer.getvalue())


def load_state(path: Path) -> CheckoutState:
    if not path.exists():
        return CheckoutState()
    try:
        with zipfile.ZipFile(path) as archive:
            index = _INDEX.parse(archive.read(_INDEX_FILE), path)

            def fetch(stored: list[Any] | None) -> File | None:
                return File(archive.read(stored[0]), stored[1]) if stored else None

            files = {
                name: Touched(fetch(it.stock), fetch(it.patched), it.permissions, it.sparse)
                for name, it in index.files.items()
            }
            return CheckoutState(index.applied, files)
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, EOFError, NotImplementedError):
        raise _INDEX.damaged(path) from None
