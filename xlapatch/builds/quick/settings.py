"""Finds where a file's meaning depends on how Bazel compiles it.

A wheel does not say which macros each of its files was compiled with. So code under `#if GOOGLE_CUDA` can be compiled
here neither on nor off, and a patch that changes a target's flags cannot be followed.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from xlapatch.bazel.files import BUILD_FILES, read_targets
from xlapatch.builds.quick.includes import CODE_FOLDERS
from xlapatch.errors import BadInput
from xlapatch.system.trees import Tree

_FLAG_KEYS = ("copts", "cxxopts", "defines", "local_defines", "alwayslink")
_DEFINED_BY_BAZEL = re.compile(rb'"(?:-D)?([A-Z][A-Z0-9]*_[A-Z0-9_]+)["=]')
_SETTLED = re.compile(r"PLATFORM_\w+|IS_MOBILE_PLATFORM")
"""These have one value on Linux, whatever Bazel is told."""
_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(if|elif|endif)((?:.*\\\n)*.*)", re.MULTILINE)


@dataclass(frozen=True)
class Conditional:
    """The lines from an `#if` to its `#endif`, counted from 0."""

    macro: str
    start: int
    end: int


class BazelMacros:
    """The macros that some BUILD or .bzl file of the checkout may define."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    @cached_property
    def _names(self) -> set[str]:
        paths = (path for folder in CODE_FOLDERS for path in self._tree.files_under(folder))
        files = (self._tree.get(it) for it in paths if it.endswith(".bzl") or posixpath.basename(it) in BUILD_FILES)
        return {name.decode() for file in files if file for name in _DEFINED_BY_BAZEL.findall(file.data)}

    def conditionals(self, text: bytes) -> Iterator[Conditional]:
        """Find the conditionals in `text` that test such a macro."""
        open_ones: list[tuple[int, list[str]]] = []
        for directive in _DIRECTIVE.finditer(text):
            line = text.count(b"\n", 0, directive.start())
            if directive[1] == b"if":
                open_ones.append((line, []))
            if open_ones and directive[1] == b"endif":
                start, words = open_ones.pop()
                unsettled = (word for word in words if not _SETTLED.fullmatch(word))
                if macro := next((word for word in unsettled if word in self._names), None):
                    yield Conditional(macro, start, line)
            elif open_ones:
                open_ones[-1][1].extend(map(bytes.decode, re.findall(rb"\w+", directive[2].partition(b"//")[0])))


def changed_flags(old: bytes, new: bytes) -> str | None:
    """How two versions of a BUILD file compile a target differently, as `copts of NAME`; or None if they do not."""
    try:
        before, after = ({target.name: target for target in read_targets(text)} for text in (old, new))
        for name in sorted(before.keys() & after.keys()):
            for key in _FLAG_KEYS:
                if before[name].syntax(key) != after[name].syntax(key):
                    return f"`{key}` of {name}"
    except (BadInput, RecursionError):
        return "what cannot be read"
    return None
