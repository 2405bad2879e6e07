"""Holds what every check is given: a patch's files, and the two trees in which their names are looked up.

One tree is the base with the patch as it was written. The other is the target with the patch as it was merged.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, tee
from typing import cast

from xlapatch.carry.checks.history import History
from xlapatch.carry.verdicts import NameKind
from xlapatch.diffs.lines import line_edits, lines_of, texts_of
from xlapatch.repo.history import CommitStep
from xlapatch.repo.objects import Blob, CommitTree, MissingObject, Repo
from xlapatch.source.includes import IncludeGraph
from xlapatch.source.languages import Language
from xlapatch.source.names import Source, source_of
from xlapatch.source.tokens import words_of
from xlapatch.system import limits
from xlapatch.system.trees import Change, File, FileChange, Overlay, Tree, Writes, writes_of

_MOST_LISTED = 3000
_MOST_NEIGHBOURS = 12


class StockTree(IncludeGraph):
    """A tree of upstream's. `repo` has it, if it is a commit. What is read of it serves every patch of a series."""

    def __init__(self, tree: Tree, repo: Repo | None) -> None:
        super().__init__(tree)
        self.repo = repo
        self._sources: dict[str, Source] = {}
        self._headers: dict[str, list[str] | None] = {}
        self._folders: dict[str, list[str]] = {}

    def _blob(self, path: str) -> Blob | None:
        if isinstance(self.tree, CommitTree):
            return self.tree.blob(path)
        return None

    def _look_for(self, path: str) -> bool:
        return bool(self._blob(path) or self.tree.get(path))

    def source(self, path: str) -> Source:
        if path not in self._sources:
            if self.repo and (blob := self._blob(path)):
                self._sources[path] = Source(lambda: self.text(path), Language.of(path), self.repo.memo, blob.oid)
            else:
                self._sources[path] = source_of(self.text(path), Language.of(path))
        return self._sources[path]

    def headers_of(self, path: str) -> list[str] | None:
        """List the files of the tree that a file includes directly. Return None if a partial clone lacks the file."""
        if path not in self._headers:
            try:
                self._headers[path] = self.resolve_all(self.source(path).includes, path)
            except MissingObject:
                self._headers[path] = None
        return self._headers[path]

    def prefetch(self, paths: Collection[str]) -> None:
        """Have git start on those of these files that have never been read."""
        if self.repo:
            blobs = (self._blob(path) for path in paths if path not in self._headers and not self.source(path).is_known)
            self.repo.want([blob.oid for blob in blobs if blob])

    def neighbours(self, path: str) -> list[str]:
        """List a few other files of the same kind in the same folder, those with the most similar names first."""
        folder, suffix = posixpath.dirname(path), posixpath.splitext(path)[1]
        if folder and folder not in self._folders:
            self._folders[folder] = list(islice(self.tree.files_under(folder), _MOST_LISTED))
        others = [other for other in self._folders.get(folder, ()) if other != path and other.endswith(suffix)]
        is_test = "_test." in path
        others.sort(key=lambda other: (("_test." in other) != is_test, -len(posixpath.commonprefix([other, path]))))
        del others[_MOST_NEIGHBOURS:]
        if self.repo and self.repo.may_fetch:
            self.prefetch(others)
        return others


stock_tree = cast("Callable[[Tree, Repo | None], StockTree]", lru_cache(maxsize=4)(StockTree))


class PatchedTree(IncludeGraph):
    """A tree of upstream's, with the files that the series has written over it."""

    def __init__(self, stock: StockTree, writes: Writes) -> None:
        super().__init__(Overlay(stock.tree, writes))
        self.stock = stock
        self.writes = writes
        self._visible: dict[str, Iterator[tuple[str, Source | None]]] = {}
        self._sources: dict[str, Source] = {}

    def with_change(self, change: Change) -> "PatchedTree":
        return PatchedTree(self.stock, {**self.writes, **writes_of(change)})

    def has(self, path: str) -> bool:
        if path in self.writes:
            return self.writes[path] is not None
        return self.stock.has(path)

    def has_folder(self, folder: str) -> bool:
        return self.stock.has_folder(folder)

    def source(self, path: str) -> Source:
        if path not in self.writes:
            return self.stock.source(path)
        if path not in self._sources:
            if self.stock.repo and (file := self.writes[path]):
                self._sources[path] = Source(lambda: file.data, Language.of(path), self.stock.repo.memo, file.oid)
            else:
                self._sources[path] = source_of(self.text(path), Language.of(path))
        return self._sources[path]

    def _headers_of(self, path: str) -> list[str] | None:
        if path in self.writes:
            return self.resolve_all(self.source(path).includes, path)
        return self.stock.headers_of(path)

    def visible_from(self, path: str) -> Iterator[tuple[str, Source | None]]:
        """List a file and all that it includes, nearest first. A header that a partial clone lacks has no source."""
        if path not in self._visible:
            [self._visible[path]] = tee(self._walk(path), 1)
        return copy(self._visible[path])  # Each caller starts anew, and the walk goes only as far as any has needed.

    def _walk(self, path: str) -> Iterator[tuple[str, Source | None]]:
        level, seen = [path], {path}
        while level:
            self.stock.prefetch([header for header in level if header not in self.writes])
            following: list[str] = []
            for header in level:
                headers = self._headers_of(header)
                if headers is None:
                    yield header, None
                else:
                    yield header, self.source(header)
                    following += headers
            level = [header for header in dict.fromkeys(following) if header not in seen]
            seen.update(level)

    def unseen_from(self, path: str, names: Collection[bytes]) -> set[bytes]:
        """Return those of `names` that the file at `path` cannot see. If a header cannot be read, there are none."""
        unseen, patched = set(names), []
        for header, source in self.visible_from(path):
            if not source:
                return set()
            found = unseen & source.words
            if found and header in self.writes:  # That the series uses a name is no sign that the name exists.
                patched.append(source)
                found &= self.stock.source(header).words
            unseen -= found
            if not unseen:
                break
        return {name for name in unseen if not any(name in own.words and own.declares(name) for own in patched)}

    def declaring_files(self, path: str, names: set[bytes]) -> dict[bytes, str]:
        """Find which of upstream's files declares each name, among those that the file at `path` can see."""
        found: dict[bytes, str] = {}
        for header, source in self.visible_from(path):
            if len(found) == len(names):
                break
            if source:
                stock = self.stock.source(header)
                found |= {name: header for name in names & stock.words if name not in found and stock.exports(name)}
        return found


@dataclass(frozen=True)
class PatchedFile:
    """A source file that a patch edits or makes."""

    change: FileChange

    @property
    def path(self) -> str:
        return self.change.new_path

    @property
    def language(self) -> Language:
        return Language.of(self.path)

    @property
    def text(self) -> bytes:
        return texts_of(self.change)[1]

    @cached_property
    def added(self) -> list[range]:
        """The runs of lines that the patch adds, by their indexes in the patched file."""
        return [range(edit.new_start, edit.new_end) for edit in line_edits(*texts_of(self.change)) if edit.added]

    @cached_property
    def added_text(self) -> bytes:
        lines = lines_of(self.text)
        return b"".join(lines[index] for run in self.added for index in run)

    @cached_property
    def added_names(self) -> frozenset[bytes]:
        """The words of the added lines, and the paths and labels that they have in quotes or angle brackets."""
        return words_of(self.added_text).union(re.findall(rb'["<]([^"<>\s]+)(?=[">])', self.added_text))


def is_source(file: File) -> bool:
    return file.mergeable and len(file.data) <= limits.SOURCE_BYTES


def patched_files(change: Change) -> list[PatchedFile]:
    texts = (file for file in change if file.new and is_source(file.new))
    return [PatchedFile(file) for file in texts if Language.of(file.new_path) is not Language.TEXT]


@dataclass(frozen=True)
class Comparison:
    """One patch, as it was written on the base and as it was merged onto the target."""

    base: PatchedTree
    target: PatchedTree
    written: Sequence[PatchedFile]
    left_out: Sequence[tuple[str, PatchedFile]]
    """The files of the earlier patches that are retired or off, each after its patch's name. `base` has them."""
    history: History | None

    def written_as(self, file: PatchedFile) -> PatchedFile | None:
        """Find the file of the patch that `file` is: the one at its path, or else the one of its name."""
        return self._by_path.get(file.path) or self._by_name.get(posixpath.basename(file.path))

    def origin(self, file: PatchedFile, name: bytes) -> PatchedFile | None:
        """Find the file in which the patch wrote `name`. Upstream may have moved those lines to `file` since."""
        own = self._by_path.get(file.path)
        if own and name in own.added_names:
            return own
        return self._by_added_name.get(name)

    @cached_property
    def _by_path(self) -> dict[str, PatchedFile]:
        return {file.path: file for file in self.written}

    @cached_property
    def _by_name(self) -> dict[str, PatchedFile]:
        return {posixpath.basename(file.path): file for file in reversed(self.written)}

    @cached_property
    def _by_added_name(self) -> dict[bytes, PatchedFile]:
        return {name: file for file in reversed(self.written) for name in file.added_names}


@dataclass(frozen=True)
class MissingName:
    """A name that a patch uses, and that the base has and the target lacks."""

    name: bytes
    kind: NameKind = NameKind.IDENTIFIER
    step: CommitStep | None = None
    """The step of history at which it went."""
    replacement: bytes | None = None
    declared_in: str | None = None
    """A header of the target that has the name, but which the patched file does not include."""
    only_in: str | None = None
    """The retired or disabled patch that has the name."""
    lines: Sequence[range] | None = None
    """For a local variable, the added lines in its function. Any other name is stale in all the added lines."""
