"""Follows `#include` lines through the checkout, without a compiler. A line under an `#if` counts too."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from xlapatch.builds.toolchain.units import HEADERS, SOURCES, TSL, includes_in
from xlapatch.system.trees import Tree

CODE_FOLDERS = ("xla", "third_party/tsl/tsl")
_SEARCHED = ("", TSL, "xla/mlir_hlo/")
_CPU_FOLDERS = ("xla/service/cpu/", "xla/backends/cpu/", "xla/pjrt/cpu/", "xla/pjrt/plugin/xla_cpu/")
_TEST = re.compile(r"(^|/)(tests?|testlib|testing|benchmarks)/|_(test|benchmark|fuzzer)(_base|_utils?|_lib)?\.[a-z.]+$")


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


class IncludeGraph:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def includers(self, header: str) -> list[str]:
        """The source files, but for tests, that include `header` directly or through other headers."""
        found, pending = {header}, [header]
        while pending:
            new = self._includers[pending.pop()] - found
            found |= new
            pending += new
        return sorted(path for path in found if path.endswith((*SOURCES, ".cu")) and not is_test(path))

    def serves_cpu(self, path: str) -> bool:
        """Whether the CPU compiler or runtime may use what `path` declares, defines or generates."""
        return _stem(path) in self._stems_for_cpu

    @cached_property
    def _files(self) -> frozenset[str]:
        paths = (path for folder in CODE_FOLDERS for path in self._tree.files_under(folder))
        return frozenset(path for path in paths if path.endswith((*SOURCES, *HEADERS, ".cu", ".cuh")))

    @cached_property
    def _includers(self) -> dict[str, set[str]]:
        includers = defaultdict(set)
        for path in self._files:
            for header in self._included_by(path):
                includers[header].add(path)
        return includers

    @cached_property
    def _stems_for_cpu(self) -> set[str]:
        """A header stands for the source file of its name too."""
        by_stem = defaultdict(list)
        for path in self._files:
            by_stem[_stem(path)].append(path)
        own = (path for path in self._files if path.startswith(_CPU_FOLDERS))
        pending = [_stem(path) for path in own if not is_test(path) and "/tools/" not in path]
        found = set(pending)
        while pending:
            new = {_stem(header) for path in by_stem[pending.pop()] for header in self._included_by(path)} - found
            found |= new
            pending += new
        return found

    def _included_by(self, path: str) -> Iterator[str]:
        """A header that is not in the checkout, such as a generated one, is given as it is written."""
        file = self._tree.get(path)
        for name in includes_in(file.data if file else b""):
            beside = f"{path.rpartition('/')[0]}/{name}"
            places = (posixpath.normpath(beside) if "./" in name else beside, *(folder + name for folder in _SEARCHED))
            yield next((place for place in places if place in self._files), name)


def _stem(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"
