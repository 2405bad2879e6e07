"""Reads `#include` lines, and follows them through a tree. A line under an `#if` counts too."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import TypeVar

from xlapatch.system.trees import Tree, parents

T = TypeVar("T", bound=Hashable)
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*(["<])([^">\n]+)[">]')
_IMPORT = re.compile(rb'^import (?:public )?"([^"\n]+)\.proto"', re.MULTILINE)
_GENERATED = re.compile(r"(?:\.grpc)?\.pb\.h$")


def includes_in(text: bytes, *, with_angles: bool = False) -> list[str]:
    """List the names that C++ includes in quotes, and in angle brackets too if asked."""
    names = []
    for match in _INCLUDE.finditer(text):  # A pattern anchored at each line's start would take ten times longer.
        before = text[text.rfind(b"\n", 0, match.start()) + 1 : match.start()]
        if not before.strip() and (with_angles or match[1] == b'"'):
            names.append(os.fsdecode(match[2]))
    return names


def imports_in(proto: bytes) -> list[str]:
    """List the files that a `.proto` imports, by the names of their generated headers."""
    return [os.fsdecode(stem) + ".pb.h" for stem in _IMPORT.findall(proto)]


def as_included(path: str, like: str) -> str:
    """Spell the include of the file at `path`. For a `.proto`, `like` is an include of the same generated kind."""
    if generated := _GENERATED.search(like):
        path = path.removesuffix(".proto") + generated[0]
    return re.sub(r"^third_party/([^/]+)/(?=\1/)", "", path)


def reached_from(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """Return `starts`, and all that any number of steps to a neighbour leads to."""
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


class IncludeGraph:
    """Says which file each include of a tree names."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._exists: dict[str, bool] = {}
        self._roots = cache(self._find_roots)

    def has(self, path: str) -> bool:
        if path not in self._exists:
            self._exists[path] = self._look_for(path)
        return self._exists[path]

    def _look_for(self, path: str) -> bool:
        return self.tree.get(path) is not None

    def has_folder(self, folder: str) -> bool:
        return any(self.tree.files_under(folder))

    def text(self, path: str) -> bytes:
        """Return a file's content, which is empty if there is no such file."""
        if file := self.tree.get(path):
            return file.data
        return b""

    def resolve(self, include: str, written_in: str) -> str | None:
        """Find the file that an include names, or the `.proto` that generates it. Return None if it is not here."""
        if "./" not in include and self.has(include):
            return include
        name, folder = _GENERATED.sub(".proto", include), posixpath.dirname(written_in)
        if "./" in name:
            name = posixpath.normpath(posixpath.join(folder, name))
        if name.startswith(("/", "../")):
            return None
        if self.has(name):
            return name
        roots = [folder]
        if "/" in name:
            roots = self._roots(name.partition("/")[0], folder)
        return next(filter(self.has, (posixpath.join(root, name) for root in roots)), None)

    def resolve_all(self, includes: Iterable[str], written_in: str) -> list[str]:
        """Find those of the files that are in the tree."""
        return [path for include in includes if (path := self.resolve(include, written_in))]

    def _find_roots(self, first: str, folder: str) -> list[str]:
        """List the other folders from which a file in `folder` may include a path that starts with the folder `first`.

        Those are a subproject above it, such as `xla/mlir_hlo`, and a copy of a library, such as `third_party/tsl`.
        `xla` itself is none: `tsl/a.h` is not `xla/tsl/a.h`.
        """
        roots = (folder, *parents(folder), f"third_party/{first}")
        return [root for root in roots if "/" in root and self.has_folder(f"{root}/{first}")]

    def included_by(self, path: str) -> list[str]:
        """List what a file includes directly. A header that is not in the tree is given as it is written."""
        return [self.resolve(name, path) or name for name in includes_in(self.text(path))]

    def includers(self, paths: Iterable[str]) -> defaultdict[str, set[str]]:
        """Map each header to those of `paths` that include it directly."""
        includers = defaultdict(set)
        for path in paths:
            for header in self.included_by(path):
                includers[header].add(path)
        return includers
