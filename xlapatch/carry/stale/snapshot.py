"""Looks up includes and Bazel labels in one tree, and lists the headers that a file can see there."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from weakref import WeakKeyDictionary

from xlapatch.bazel.files import BUILD_FILES
from xlapatch.carry.stale.source import Language, Source, language_of, source_of
from xlapatch.repo.objects import CommitTree, MissingObject, Repo
from xlapatch.system.trees import Tree, Writes, parents

_GENERATED = re.compile(r"(?:\.grpc)?\.pb\.h$")
_MOST_LISTED = 3000
_MOST_NEIGHBOURS = 12
_UNREAD = Source(b"", Language.CPP)


class _Known:
    """What has been read of one tree, which every patch of a series shares."""

    def __init__(self) -> None:
        self.exists: dict[str, bool] = {}
        self.folders: dict[str, list[str]] = {}
        self.headers: dict[str, tuple[Source, list[str]]] = {}


_KNOWN: WeakKeyDictionary[Tree, _Known] = WeakKeyDictionary()


class Snapshot:
    """A tree of upstream's, with the files that the series has written over it."""

    def __init__(self, tree: Tree, writes: Writes, repo: Repo | None = None) -> None:
        self._tree = tree
        self._writes = writes
        self._repo = repo
        self._known = _KNOWN.setdefault(tree, _Known())

    @property
    def stock(self) -> "Snapshot":
        """The same tree without the series."""
        return Snapshot(self._tree, {}, self._repo)

    def has(self, path: str) -> bool:
        if path in self._writes:
            return self._writes[path] is not None
        if path not in self._known.exists:
            tree = self._tree
            self._known.exists[path] = bool(tree.blob(path) if isinstance(tree, CommitTree) else tree.get(path))
        return self._known.exists[path]

    def has_folder(self, folder: str) -> bool:
        return any(self._tree.files_under(folder))

    def neighbours(self, path: str) -> list[str]:
        """List a few other files of the same kind in the same folder, those with the most similar names first."""
        folder, suffix = posixpath.dirname(path), posixpath.splitext(path)[1]
        if folder not in self._known.folders:
            below = islice(self._tree.files_under(folder), _MOST_LISTED) if folder else ()
            self._known.folders[folder] = list(below)
        others = [other for other in self._known.folders[folder] if other != path and other.endswith(suffix)]
        is_test = "_test." in path
        others.sort(key=lambda other: (("_test." in other) != is_test, -len(posixpath.commonprefix([other, path]))))
        return others[:_MOST_NEIGHBOURS]

    def is_patched(self, path: str) -> bool:
        return path in self._writes

    def text(self, path: str) -> bytes:
        """Return a file's content, which is empty if there is no such file."""
        file = self._writes[path] if path in self._writes else self._tree.get(path)
        return file.data if file else b""

    def source(self, path: str) -> Source:
        return source_of(self.text(path), language_of(path) or Language.CPP)

    def mentions(self, path: str, name: bytes) -> bool:
        """Whether the code of a file has the word `name`."""
        return name in self.text(path) and name in self.source(path).words

    def build_file(self, package: str) -> str | None:
        return next(filter(self.has, (posixpath.join(package, name) for name in BUILD_FILES)), None)

    def resolve(self, include: str, written_in: str) -> str | None:
        """Find the file that an include names, or the `.proto` that generates it. Return None if it is not here."""
        name = _GENERATED.sub(".proto", include)
        if name.startswith("/") or ".." in name.split("/"):
            return None
        if self.has(name):
            return name
        roots = (f"third_party/{name.partition('/')[0]}", *parents(written_in))
        return next(filter(self.has, (f"{root}/{name}" for root in roots)), None)

    def visible_from(self, path: str) -> Iterator[tuple[str, Source | None]]:
        """List a file and all that it includes, nearest first. A header that a partial clone lacks has no source."""
        level, seen = [path], {path}
        while level:
            self._prefetch(level)
            following = []
            for header in level:
                source, includes = self._header(header)
                yield header, None if source is _UNREAD else source
                following += includes
            level = [header for header in dict.fromkeys(following) if header not in seen]
            seen.update(level)

    def _header(self, path: str) -> tuple[Source, list[str]]:
        if path in self._writes:
            return self._read(path)
        if path not in self._known.headers:
            self._known.headers[path] = self.stock._read(path)
        return self._known.headers[path]

    def _read(self, path: str) -> tuple[Source, list[str]]:
        try:
            source = self.source(path)
        except MissingObject:
            return _UNREAD, []
        return source, [found for include in source.includes if (found := self.resolve(include, path))]

    def _prefetch(self, paths: list[str]) -> None:
        if self._repo and isinstance(self._tree, CommitTree):
            blobs = [self._tree.blob(path) for path in paths if path not in self._known.headers]
            self._repo.want([blob.oid for blob in blobs if blob])
