"""Files and trees in memory: what every other package reads and hands on.

Paths are relative, with `/`, and decoded as the operating system decodes them, so any bytes survive.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from xlapatch.system.limits import MIB

REGULAR = 0o100644
EXECUTABLE = 0o100755
SYMLINK = 0o120000


class _BlobIds:
    """The latest blob ids, by the identity of their content. One text passes through many `File`s, and is hashed once.

    An entry holds its content, so no other object can take that identity.
    """

    _MOST_BYTES = 24 * MIB

    def __init__(self) -> None:
        self._known: dict[int, tuple[bytes, str]] = {}
        self._bytes = 0

    def of(self, data: bytes) -> str:
        if known := self._known.get(id(data)):
            return known[1]
        digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
        digest.update(data)
        oid = digest.hexdigest()
        self._known[id(data)] = data, oid
        self._bytes += len(data) + 256  # That is about what the entry itself takes.
        if self._bytes > self._MOST_BYTES:
            self._known, self._bytes = {}, 0
        return oid


_BLOB_IDS = _BlobIds()


@dataclass(frozen=True)
class File:
    """Content and a git mode. A symbolic link's content is its target."""

    data: bytes
    mode: int = REGULAR

    @cached_property
    def oid(self) -> str:
        """The id that git gives this content."""
        return _BLOB_IDS.of(self.data)

    @property
    def binary(self) -> bool:
        return b"\0" in self.data[:8000]  # git's own test

    @property
    def mergeable(self) -> bool:
        return self.mode != SYMLINK and not self.binary


@dataclass(frozen=True)
class FileChange:
    """What one patch does to one file. `old` is None for a new file, and `new` for a deleted one."""

    old_path: str
    new_path: str
    old: File | None
    new: File | None

    @property
    def takes_new_path(self) -> bool:
        return bool(self.new) and (not self.old or self.old_path != self.new_path)


Change = tuple[FileChange, ...]
Writes = Mapping[str, File | None]


def writes_of(*changes: Change) -> dict[str, File | None]:
    """Return what the changes leave at each path when they are made in order."""
    writes: dict[str, File | None] = {}
    for change in changes:
        writes |= {file.old_path: None for file in change} | {file.new_path: file.new for file in change}
    return writes


def parents(path: str) -> Iterator[str]:
    """The folders above `path`, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


class Tree(Protocol):
    def get(self, path: str) -> File | None:
        """The file at `path`, or None for a folder or nothing."""

    def files_under(self, folder: str) -> Iterator[str]:
        """The paths of the files below `folder`, at any depth."""


class Overlay:
    """A tree with some files replaced, added or deleted."""

    def __init__(self, below: Tree, writes: Writes | None = None) -> None:
        self.below = below
        self.writes: dict[str, File | None] = {}
        self._folders: set[str] = set()
        self.write(writes or {})

    def write(self, writes: Writes) -> None:
        self.writes.update(writes)
        for path in writes:
            if path.rpartition("/")[0] not in self._folders:
                self._folders.update(parents(path))

    def get(self, path: str) -> File | None:
        if path in self.writes:
            return self.writes[path]
        return self.below.get(path)

    def files_under(self, folder: str) -> Iterator[str]:
        yield from (path for path in self.below.files_under(folder) if path not in self.writes)
        if folder in self._folders:
            yield from (path for path, file in self.writes.items() if file and path.startswith(folder + "/"))


def obstacle(tree: Tree, path: str) -> str | None:
    """Say what stops `tree` from holding a file at `path`, if anything."""
    for folder in parents(path):
        if file := tree.get(folder):
            return f"{folder} is a {'symbolic link' if file.mode == SYMLINK else 'file'}, not a folder"
    if any(tree.files_under(path)):
        return f"{path} is a folder"
    return None


def change_between(tree: Tree, writes: Writes, renames: Mapping[str, str] | None = None) -> Change:
    """Return what `writes` does to `tree`. `renames` suggests an old path for some new ones."""
    sources = {
        old: new
        for new, old in (renames or {}).items()
        if writes.get(new) and not tree.get(new) and old in writes and not writes[old] and tree.get(old)
    }
    origins = {new: old for old, new in sources.items()}
    files = []
    for path in sorted(writes.keys() - sources.keys()):
        old_path = origins.get(path, path)
        old = tree.get(old_path)
        if old != writes[path] or old_path != path:
            files.append(FileChange(old_path, path, old, writes[path]))
    return tuple(files)
