"""Holds what every check is given: a patch's files, and the two trees in which their names are looked up.

One tree is the base with the patch as it was written. The other is the target with the patch as it was merged.
"""

import contextlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import chain, islice, tee
from typing import cast

from xlapatch.carry.checks.history import History, Removal
from xlapatch.carry.verdicts import NameKind
from xlapatch.diffs.lines import line_edits, texts_of
from xlapatch.repo.history import CommitStep
from xlapatch.repo.objects import Blob, CommitTree, MissingObject, Repo
from xlapatch.source.includes import IncludeGraph
from xlapatch.source.languages import Language
from xlapatch.source.names import Runs, Source
from xlapatch.source.tokens import words_of
from xlapatch.system import limits
from xlapatch.system.memo import Memo
from xlapatch.system.text import lines_of
from xlapatch.system.trees import Change, File, FileChange, Overlay, Tree, Writes, writes_of

_MOST_LISTED = 3000
_MOST_NEIGHBOURS = 12


class StockTree(IncludeGraph):
    """A tree of upstream's. `repo` has it, if it is a commit. What is read of it serves every patch of a series."""

    def __init__(self, tree: Tree, repo: Repo | None) -> None:
        super().__init__(tree)
        self._repo = repo
        self._memo = repo.memo if repo else Memo()
        self.source = cache(self._source)
        self.source_of = cache(self._source_of)
        self.headers_of = cache(self._headers_of)
        self.neighbours = cache(self._neighbours)

    def _blob(self, path: str) -> Blob | None:
        if isinstance(self.tree, CommitTree):
            return self.tree.blob(path)
        return None

    def _look_for(self, path: str) -> bool:
        return bool(self._blob(path) or self.tree.get(path))

    def _source(self, path: str) -> Source:
        if blob := self._blob(path):
            return Source(lambda: self.text(path), Language.of(path), self._memo, blob.oid)
        return self._source_of(path, File(self.text(path)))

    def _source_of(self, path: str, file: File) -> Source:
        return Source(lambda: file.data, Language.of(path), self._memo, file.oid)

    def _headers_of(self, path: str) -> list[str]:
        """List the files of this tree that a file includes directly."""
        return self.resolve_all(self.source(path).includes(), path)

    def prefetch(self, paths: Iterable[str]) -> None:
        """Have git start on those of these files that have never been read."""
        if self._repo:
            blobs = (self._blob(path) for path in paths if not self.source(path).is_known)
            self._repo.want([blob.oid for blob in blobs if blob])

    def _neighbours(self, path: str) -> list[str]:
        """List a few other files of the same kind in the same folder, those with the most similar names first."""
        folder, suffix = posixpath.dirname(path), posixpath.splitext(path)[1]
        if not folder:
            return []
        listed = islice(self.tree.files_under(folder), _MOST_LISTED)
        others = [other for other in listed if other != path and other.endswith(suffix)]
        is_test = "_test." in path
        others.sort(key=lambda other: (("_test." in other) != is_test, -len(posixpath.commonprefix([other, path]))))
        del others[_MOST_NEIGHBOURS:]
        self.prefetch(others)
        return others


stock_tree = cast("Callable[[Tree, Repo | None], StockTree]", lru_cache(maxsize=4)(StockTree))


class PatchedTree(IncludeGraph):
    """A tree of upstream's, with the files that the series has written over it."""

    def __init__(self, stock: StockTree, writes: Writes) -> None:
        super().__init__(Overlay(stock.tree, writes))
        self.stock = stock
        self.writes = writes
        self._walks: dict[str, Iterator[tuple[str, Source | None]]] = {}

    def with_change(self, change: Change) -> "PatchedTree":
        return PatchedTree(self.stock, {**self.writes, **writes_of(change)})

    def has(self, path: str) -> bool:
        if path in self.writes:
            return self.writes[path] is not None
        return self.stock.has(path)

    def has_folder(self, folder: str) -> bool:
        return self.stock.has_folder(folder)

    def source(self, path: str) -> Source:
        if path in self.writes:
            return self.stock.source_of(path, self.writes[path] or File(b""))
        return self.stock.source(path)

    def visible_from(self, path: str) -> Iterator[tuple[str, Source | None]]:
        """List a file and all that it includes, nearest first. A header that a partial clone lacks has no source."""
        if path not in self._walks:
            [self._walks[path]] = tee(self._walk(path), 1)
        return copy(self._walks[path])  # Each caller starts anew, and the walk goes only as far as any has needed.

    def _walk(self, path: str) -> Iterator[tuple[str, Source | None]]:
        level, seen = [path], {path}
        while level:
            self.stock.prefetch(header for header in level if header not in self.writes)
            following: list[str] = []
            for header in level:
                try:
                    if header in self.writes:
                        following += self.resolve_all(self.source(header).includes(), header)
                    else:
                        following += self.stock.headers_of(header)
                except MissingObject:
                    yield header, None
                else:
                    yield header, self.source(header)
            level = [header for header in dict.fromkeys(following) if header not in seen]
            seen.update(level)

    def unseen_from(self, path: str, names: Collection[bytes]) -> set[bytes]:
        """Return those of `names` that the file at `path` cannot see. If a header cannot be read, there are none."""
        unseen = set(names)
        for header, source in self.visible_from(path):
            if not source or not unseen:
                return set()
            found = unseen & source.words
            if found and header in self.writes:  # That the series uses a name is no sign that the name exists.
                stock = self.stock.source(header)
                found = {name for name in found if name in stock.words or source.declares(name)}
            unseen -= found
        return unseen

    def declaring_file(self, path: str, name: bytes) -> str | None:
        """Find which of upstream's files declares a name, among those that the file at `path` can see."""
        for header, source in self.visible_from(path):
            stock = self.stock.source(header)
            if source and name in stock.words and stock.exports(name):
                return header
        return None


@dataclass(frozen=True)
class PatchedFile:
    """A source file that a patch edits or makes."""

    path: str
    language: Language
    text: bytes
    change: FileChange

    @cached_property
    def added(self) -> Runs:
        """The lines that the patch adds, by their indexes in the patched file."""
        return added_runs(*texts_of(self.change))

    @cached_property
    def added_text(self) -> bytes:
        lines = lines_of(self.text)
        return b"".join(lines[index] for run in self.added for index in run)

    @cached_property
    def added_names(self) -> frozenset[bytes]:
        """The words of the added lines, and the paths and labels that they have in quotes or angle brackets."""
        return words_of(self.added_text).union(re.findall(rb'["<]([^"<>\s]+)(?=[">])', self.added_text))


def added_runs(old: bytes, new: bytes) -> Runs:
    return tuple(range(edit.new_start, edit.new_end) for edit in line_edits(old, new) if edit.added)


def is_source(file: File) -> bool:
    return file.mergeable and len(file.data) <= limits.SOURCE_BYTES


@lru_cache(maxsize=256)  # Each later patch asks again about one that is left out.
def patched_files(change: Change) -> list[PatchedFile]:
    files = []
    for file in change:
        language = Language.of(file.new_path)
        if file.new and is_source(file.new) and language is not Language.TEXT:
            files.append(PatchedFile(file.new_path, language, file.new.data, file))
    return files


@dataclass(frozen=True)
class Comparison:
    """One patch, as it was written on the base and as it was merged onto the target."""

    base: PatchedTree
    unpatched: PatchedTree
    """The target with the earlier patches, but not this one."""
    target: PatchedTree
    written: Mapping[str, PatchedFile]
    left_out: Sequence[tuple[str, PatchedFile]]
    """The files of the earlier patches that are retired or off, each after its patch's name. `base` has them."""
    history: History | None

    def written_as(self, file: PatchedFile) -> PatchedFile | None:
        """Find the file of the patch that `file` is: the one at its path, or else the one of its name."""
        name = posixpath.basename(file.path)
        namesakes = (other for other in self.written.values() if posixpath.basename(other.path) == name)
        return self.written.get(file.path) or next(namesakes, None)

    def origin(self, file: PatchedFile, name: bytes) -> PatchedFile | None:
        """Find the file in which the patch wrote `name`. Upstream may have moved those lines to `file` since."""
        files = chain([self.written_as(file)], self.written.values())
        return next((other for other in files if other and name in other.added_names), None)

    def left_out_with(self, path: str | None, text: bytes = b"") -> str | None:
        """Name the retired or disabled patch that changes the file at `path`, and adds `text` to it."""
        return next((patch for patch, file in self.left_out if file.path == path and text in file.added_text), None)

    def removal(self, path: str, has: Callable[[Source], bool]) -> Removal | None:
        """Find where `has` turns false for a file of the base. Return None too if the history is not at hand."""
        with contextlib.suppress(MissingObject):
            if self.history:
                return self.history.removal(self.history.at_base(path), has)
        return None


@dataclass(frozen=True)
class MissingName:
    """A name that a patch uses, and that the base has and the target lacks."""

    name: bytes
    step: CommitStep | None = None
    """The step of history at which it went."""
    replacement: bytes | None = None
    kind: NameKind = NameKind.IDENTIFIER
    declared_in: str | None = None
    """A header of the target that has the name, but which the patched file does not include."""
    only_in: str | None = None
    """The retired or disabled patch that has the name."""
    lines: Runs = ()
    """For a local variable, the added lines in its function. Any other name is stale in all the added lines."""
