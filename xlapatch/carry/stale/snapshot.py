"""Looks up includes and Bazel packages in one tree, and lists the headers that a file can see there."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from weakref import WeakKeyDictionary

from xlapatch.bazel.files import BUILD_FILES
from xlapatch.carry.stale.source import Language, Source, language_of, source_of
from xlapatch.repo.objects import Blob, CommitTree, MissingObject, Repo
from xlapatch.system.trees import Tree, Writes, parents

_GENERATED = re.compile(r"(?:\.grpc)?\.pb\.h$")
_MOST_LISTED = 3000
_MOST_NEIGHBOURS = 12


@dataclass
class _Known:
    """What has been read of one tree, which every patch of a series shares."""

    exists: dict[str, bool] = field(default_factory=dict)
    roots: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    folders: dict[str, list[str]] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    includes: dict[str, list[str] | None] = field(default_factory=dict)


_KNOWN: WeakKeyDictionary[Tree, _Known] = WeakKeyDictionary()


class SourceTree:
    """A tree of upstream's, with the files that the series has written over it. `repo` has it, if it is a commit."""

    def __init__(self, tree: Tree, writes: Writes, repo: Repo | None = None) -> None:
        self._tree = tree
        self._writes = writes
        self._repo = repo
        self._known = _KNOWN.get(tree) or _KNOWN.setdefault(tree, _Known())
        self._written: dict[str, Source] = {}

    @cached_property
    def stock(self) -> "SourceTree":
        """The same tree without the series."""
        return SourceTree(self._tree, {}, self._repo)

    def is_patched(self, path: str) -> bool:
        return path in self._writes

    def has(self, path: str) -> bool:
        if path in self._writes:
            return self._writes[path] is not None
        if path not in self._known.exists:
            tree = self._tree
            self._known.exists[path] = bool(tree.blob(path) if isinstance(tree, CommitTree) else tree.get(path))
        return self._known.exists[path]

    def has_folder(self, folder: str) -> bool:
        return any(self._tree.files_under(folder))

    def text(self, path: str) -> bytes:
        """Return a file's content, which is empty if there is no such file."""
        file = self._writes[path] if path in self._writes else self._tree.get(path)
        return file.data if file else b""

    def source(self, path: str) -> Source:
        sources = self._written if path in self._writes else self._known.sources
        if path not in sources:
            repo, language = self._repo, language_of(path) or Language.CPP
            if repo and (file := self._writes.get(path)):
                sources[path] = Source(lambda: file.data, language, repo.memo, file.oid)
            elif repo and (blob := self._blob(path)):
                sources[path] = Source(lambda: repo.file(blob, path).data, language, repo.memo, blob.oid)
            else:
                sources[path] = source_of(self.text(path), language)
        return sources[path]

    def _blob(self, path: str) -> Blob | None:
        return self._tree.blob(path) if isinstance(self._tree, CommitTree) and path not in self._writes else None

    def mentions(self, path: str, name: bytes) -> bool:
        """Whether the code of a file has the word `name`."""
        source = self.source(path)
        return source.recall(("mentions", name), lambda: name in source.data and name in source.words)

    def neighbours(self, path: str) -> list[str]:
        """List a few other files of the same kind in the same folder, those with the most similar names first."""
        folder, suffix = posixpath.dirname(path), posixpath.splitext(path)[1]
        if folder not in self._known.folders:
            self._known.folders[folder] = list(islice(self._tree.files_under(folder), _MOST_LISTED)) if folder else []
        others = [other for other in self._known.folders[folder] if other != path and other.endswith(suffix)]
        is_test = "_test." in path
        others.sort(key=lambda other: (("_test." in other) != is_test, -len(posixpath.commonprefix([other, path]))))
        self._prefetch(others[:_MOST_NEIGHBOURS], only_to_download=True)
        return others[:_MOST_NEIGHBOURS]

    def build_file(self, package: str) -> str | None:
        return next(filter(self.has, (posixpath.join(package, name) for name in BUILD_FILES)), None)

    def resolve(self, include: str, written_in: str) -> str | None:
        """Find the file that an include names, or the `.proto` that generates it. Return None if it is not here."""
        name = _GENERATED.sub(".proto", include) if include.endswith(".pb.h") else include
        if name.startswith("/") or "../" in name:
            return None
        if self.has(name):
            return name
        roots = self._roots(name.partition("/")[0] if "/" in name else "", written_in.rpartition("/")[0])
        return next(filter(self.has, (f"{root}/{name}" for root in roots)), None) if roots else None

    def _roots(self, first: str, folder: str) -> list[str]:
        """List the other folders from which a file in `folder` may include a path that starts with the folder `first`.

        Those are a subproject above it, such as `xla/mlir_hlo`, and a copy of a library, such as `third_party/tsl`.
        `xla` itself is none: `tsl/a.h` is not `xla/tsl/a.h`.
        """
        if not first:
            return [folder] if folder else []
        roots = self._known.roots
        if (first, folder) not in roots:
            root = folder or f"third_party/{first}"
            above = self._roots(first, next(parents(folder), "")) if folder else []
            is_root = "/" in root and self.has_folder(f"{root}/{first}")
            roots[first, folder] = [root, *above] if is_root else above
        return roots[first, folder]

    def visible_from(self, path: str) -> Iterator[tuple[str, Source | None]]:
        """List a file and all that it includes, nearest first. A header that a partial clone lacks has no source."""
        level, seen = [path], {path}
        while level:
            self._prefetch([header for header in level if header not in self._known.includes])
            following: list[str] = []
            for header in level:
                includes = self._includes(header)
                yield header, None if includes is None else self.source(header)
                following += includes or ()
            level = [header for header in dict.fromkeys(following) if header not in seen]
            seen.update(level)

    def _includes(self, path: str) -> list[str] | None:
        if path in self._writes:
            return self._resolve_all(path)
        if path not in self._known.includes:
            self._known.includes[path] = self.stock._resolve_all(path)
        return self._known.includes[path]

    def _resolve_all(self, path: str) -> list[str] | None:
        try:
            includes = self.source(path).includes
        except MissingObject:
            return None
        return [found for include in includes if (found := self.resolve(include, path))]

    def _prefetch(self, paths: list[str], *, only_to_download: bool = False) -> None:
        if self._repo and (self._repo.may_fetch or not only_to_download):
            blobs = [self._blob(path) for path in paths if not self.source(path).is_known]
            self._repo.want([blob.oid for blob in blobs if blob])
