"""The record of the series that a checkout was given, and how each of its files compares with that record today.

The record holds each touched file as it was and as it was patched, so `unapply` needs neither the manifest nor git's
objects. docs/checkout.md gives its format. The user may since have stashed, reset, committed, switched or pulled, so
whether a file has the series' change is always read from the file.
"""

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from xlapatch.carry.merge import merge
from xlapatch.diffs.lines import line_edits
from xlapatch.diffs.paths import refusal
from xlapatch.manifest.selection import Selection
from xlapatch.system.store import Format
from xlapatch.system.text import lines_of
from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK, File

STATE_FILE = "state.zip"
EARLIER_STATE_FILE = "unapplied.zip"
"""The state that `unapply` last ended. A stash or a branch may still bring that series back."""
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
_WORD = re.compile(rb"\w")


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
        names_fit = are_well_formed((self.tip, self.origin), (self.ref, self.origin_ref))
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
    """The fields are those of `state.json`, and have no defaults, so that a record which lacks one is damaged."""

    applied: AppliedSeries | None
    files: dict[str, Touched]

    @property
    def patches(self) -> tuple[str, ...]:
        return self.applied.patches if self.applied else ()

    @property
    def branch(self) -> Branch | None:
        """The branch that `apply --commit` made, wherever HEAD is now."""
        return self.applied.branch if self.applied else None


NOTHING_APPLIED = CheckoutState(None, {})


def are_well_formed(commits: tuple[str, ...], branches: tuple[str | None, ...]) -> bool:
    return all(map(_COMMIT.fullmatch, commits)) and all(name is None or _BRANCH.fullmatch(name) for name in branches)


_INDEX = Format(
    CheckoutState,
    key="version",
    damage="the record of the applied series is damaged",
    remedy="Move it away. In a git checkout, `xlapatch apply` then takes over the files that are already patched.",
    indent=None,
)


def dump_state(state: CheckoutState) -> File:
    contents = {}

    def store(file: File) -> tuple[str, int]:
        contents[file.oid] = file.data
        return file.oid, file.mode

    index = _INDEX.dump(replace(state, files=dict(sorted(state.files.items()))), store)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {_INDEX_FILE: index, **contents}.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return File(buffer.getvalue())


def load_state(path: Path) -> CheckoutState:
    def fetch(stored: tuple[str, int]) -> File:
        oid, mode = stored
        if mode not in (REGULAR, EXECUTABLE, SYMLINK):
            raise _INDEX.damaged(path)
        return File(archive.read(oid), int(mode))

    if not path.exists():
        return NOTHING_APPLIED
    try:
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
            state = _INDEX.parse(archive.read(_INDEX_FILE), path, fetch)
    except _BAD_ARCHIVE:
        raise _INDEX.damaged(path) from None
    if any(map(refusal, state.files)) or (state.branch and not state.branch.is_well_formed):
        raise _INDEX.damaged(path)
    return state


class Presence(Enum):
    """How much of the series' change a version of a file has."""

    WHOLE = auto()
    PART = auto()
    NONE = auto()
    UNCLEAR = auto()
    """The lines in question are neither the stock ones nor the patched ones."""

    @property
    def is_some(self) -> bool:
        return self in (Presence.WHOLE, Presence.PART)


@dataclass(frozen=True)
class PatchedFile:
    """A file that xlapatch recorded patching, as it is today."""

    path: str
    recorded: Touched
    stock: File | None
    """The version in the commit that the series goes on top of."""
    present: File | None
    """The version in the work tree, as git sees it."""

    @cached_property
    def presence(self) -> Presence:
        return presence(self.recorded, self.present)

    @property
    def is_missing(self) -> bool:
        """Whether the work tree lacks all of the series' change."""
        if self.presence is Presence.UNCLEAR:
            return same_content(self.present, self.stock)
        return self.presence is Presence.NONE

    @property
    def lacks_a_hunk(self) -> bool:
        """Whether the work tree has a part of the series' change, and the stock lines in place of another part."""
        stock, patched, present = self.recorded.stock, self.recorded.patched, self.present
        if not (stock and patched and present) or self.presence is not Presence.PART:
            return False
        return Presence.NONE in _presence_of_hunks(stock.data, patched.data, as_stored(present.data, patched))

    @property
    def is_in_head(self) -> bool:
        """Whether the series' change is there because a commit has it, so that taking the series off leaves it."""
        if self.stock == self.recorded.stock or self.is_missing:
            return False
        return presence(self.recorded, self.stock).is_some

    @property
    def expected(self) -> File | None:
        """What the file would be with the series and no edit of the user's."""
        if moved := on_stock(self.path, self.recorded, self.stock):
            return moved.patched
        if self.is_in_head:
            return self.stock
        return self.recorded.patched

    @property
    def is_edited(self) -> bool:
        return not same_content(self.present, self.expected)


def presence(touched: Touched, file: File | None) -> Presence:
    """Tell how much of the change from `touched.stock` to `touched.patched` is in `file`."""
    stock, patched = touched.stock, touched.patched
    if file and stock and patched and stock.data == patched.data:  # The series changes only the mode.
        return Presence.WHOLE if file.mode == patched.mode else Presence.NONE
    if same_content(file, patched):
        return Presence.WHOLE
    if same_content(file, stock) or not patched:
        return Presence.NONE
    if not file or not are_mergeable(file, stock or file, patched):
        return Presence.UNCLEAR
    data = as_stored(file.data, patched)
    if not stock:
        return _presence_of_lines(patched.data, data)
    hunks = _presence_of_hunks(stock.data, patched.data, data)
    if len(hunks) == 1:
        return hunks.pop()
    return Presence.UNCLEAR if hunks <= {Presence.NONE, Presence.UNCLEAR} else Presence.PART


def _presence_of_lines(made: bytes, data: bytes) -> Presence:
    """Tell how much of a file that the series made is in `data`."""
    lines = set(filter(bytes.strip, made.splitlines()))
    kept = lines.intersection(data.splitlines())
    if not kept:
        return Presence.UNCLEAR
    return Presence.WHOLE if kept == lines else Presence.PART


def _presence_of_hunks(stock: bytes, patched: bytes, data: bytes) -> set[Presence]:
    """Look at the place of each hunk, and see whether `data` agrees there with the patched text or the stock one."""
    from_stock, from_patched = _Differences(stock, data), _Differences(patched, data)
    lines, found = lines_of(patched), set()
    for hunk in line_edits(stock, patched):
        added = range(hunk.new_start, hunk.new_end)
        is_patched, is_stock = from_patched.spares(added), from_stock.spares(range(hunk.start, hunk.end))
        if is_patched and is_stock:  # Among repeated lines both can seem so. The nearer text decides.
            is_patched = from_patched.size < from_stock.size
        if is_patched:
            found.add(Presence.WHOLE)
        elif is_stock:
            found.add(Presence.NONE)
        elif any(index not in from_patched.changed and _WORD.search(lines[index]) for index in added):
            found.add(Presence.PART)
        else:
            found.add(Presence.UNCLEAR)
    return found


class _Differences:
    """The lines of one text that another changes, and the gaps between lines where it adds some."""

    def __init__(self, old: bytes, new: bytes) -> None:
        edits = line_edits(old, new)
        growing = [edit for edit in edits if edit.added > edit.end - edit.start]
        self.changed = {index for edit in edits for index in range(edit.start, edit.end)}
        self.filled = {gap for edit in growing for gap in range(edit.start, edit.end + 1)}
        self.size = sum(edit.end - edit.start + edit.added for edit in edits)

    def spares(self, lines: range) -> bool:
        """Tell whether `lines` are all still there. For an empty range, tell whether that gap is still empty."""
        if not lines:
            return lines.start not in self.filled
        return self.changed.isdisjoint(lines)


def moved_to(touched: Touched, candidates: Mapping[str, File]) -> str | None:
    """Find the candidate that is most like the patched file, if that is at least half alike and has its change."""
    assert touched.patched
    lines = set(touched.patched.data.splitlines())
    likeness = {}
    for path, file in candidates.items():
        other = set(file.data.splitlines())
        common = len(lines & other)
        if 2 * common >= max(len(lines), len(other), 1) and presence(touched, file).is_some:
            likeness[path] = common
    return max(likeness, key=likeness.__getitem__, default=None)


def on_stock(path: str, touched: Touched, stock: File | None) -> Touched | None:
    """Carry a record over to another stock version of its file, or return None if the series' change does not fit."""
    old, patched = touched.stock, touched.patched
    if stock == old:
        return touched
    if presence(touched, stock) is Presence.WHOLE:
        return replace(touched, stock=stock, patched=stock)
    if not (old and patched and stock and are_mergeable(old, patched, stock)):
        return None
    merged = merge(path, old.data, patched.data, stock.data)
    if merged.conflicts:
        return None
    mode = stock.mode if patched.mode == old.mode else patched.mode
    return replace(touched, stock=stock, patched=File(merged.data, mode))


def are_mergeable(*files: File) -> bool:
    return all(file.mergeable for file in files)


def same_content(present: File | None, expected: File | None) -> bool:
    """Whether a file on disk is `expected`, but for what git or the file system does to modes and line ends."""
    if not present or not expected:
        return present == expected
    return as_stored(present.data, expected) == expected.data


def as_stored(data: bytes, like: File) -> bytes:
    """Return `data` without the CRLF line ends that `core.autocrlf` gives a checked-out file."""
    has_only_crlf = b"\r" in data and data.count(b"\r\n") == data.count(b"\n")
    if has_only_crlf and like.mergeable and b"\r\n" not in like.data:
        return data.replace(b"\r\n", b"\n")
    return data
