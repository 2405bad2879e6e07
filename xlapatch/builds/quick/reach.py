"""Works out from the source alone which files a change can reach. An `#include` under an `#if` counts too."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, cached_property

from xlapatch.builds.toolchain.llvm_layouts import without_arguments
from xlapatch.source import tokens
from xlapatch.source.includes import IncludeGraph, reached_from
from xlapatch.source.languages import HEADERS, SOURCES, Language
from xlapatch.system.trees import FileChange, Tree

CODE_FOLDERS = ("xla", "third_party/tsl/tsl")
_CPU_FOLDERS = ("xla/service/cpu/", "xla/backends/cpu/", "xla/pjrt/cpu/", "xla/pjrt/plugin/xla_cpu/")
_TEST = re.compile(r"(^|/)(tests?|testlib|testing|benchmarks)/|_(test|benchmark|fuzzer)(_base|_utils?|_lib)?\.[a-z.]+$")
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_STRING_OR_SIGN = re.compile(r"""'(?:\\.|[^'\\\n])'|"(?:\\.|[^"\\\n])*"|[;{}()]""")
_BLOCK = re.compile(r"\b(namespace|class|struct|union|enum|extern)\b[^(=]*$")
_FUNCTION = re.compile(r"[^=(]*[\w*&]\s*[\s*&](?![A-Z_]+\b)(\w+)\s*\((?![*&])")
_NOT_PLAIN = re.compile(r"\b(virtual|override|final|operator|explicit|friend|using|typedef)\b|[~#]")
_CALLED_UNNAMED = re.compile(r"c?r?begin|c?r?end|data|size|empty|swap|get|Absl\w+|hash_value")
"""The language and the libraries call functions of these names on a file's behalf."""
_VIRTUAL = re.compile(rb"virtual\b[^;{}(]*\b(\w+)\s*\(")
_MOST_NAMES = 30
"""A change that spreads to more functions than this is taken to reach every includer."""


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


class Reach:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._graph = IncludeGraph(tree)
        self._included_by = cache(self._graph.included_by)
        self._virtual_methods = cache(self._find_virtual_methods)

    def affected_by(self, header: FileChange) -> list[str]:
        """List the source files, but for tests, that may be compiled differently once `header` has changed.

        Those are its includers. If only plain functions changed, it is just the includers that can name one.
        """
        found = self._including([header.new_path])
        if header.old and header.new:
            names = _changed_functions(header.old.data, header.new.data)
            if names is not None and names.isdisjoint(self._virtual_methods(header.new_path)):
                found &= self._including(self._calling(names, reached_from(found, self._included_by)))
        return sorted(path for path in found if path.endswith((*SOURCES, ".cu")) and not is_test(path))

    def serves_cpu(self, path: str) -> bool:
        """Return True if the CPU compiler or runtime may use what `path` declares, defines or generates."""
        return _stem(path) in self._stems_for_cpu

    def _including(self, paths: Iterable[str]) -> set[str]:
        return reached_from(paths, self._includers.__getitem__)

    def _calling(self, names: set[str], paths: Collection[str]) -> set[str]:
        """Find those of `paths` that may call one of `names`.

        A plain function in a header is compiled only where it is called. So if it has one of the names, its own name is
        looked for in turn, and the header's other includers are spared.
        """
        found = set()
        while len(names) <= _MOST_NAMES:
            callers = set()
            for path in paths:
                text = self._graph.text(path)
                if path in found or not _has_any(text, names):
                    continue
                # A class that is instantiated in one place has all its methods compiled there, called or not.
                if not path.endswith(HEADERS) or b"extern template" in text:
                    found.add(path)
                    continue
                for member in _members(text):
                    if _has_any(_without_own_name(member).encode("latin-1"), names):
                        caller = _function_name(member)
                        if not caller or caller in self._virtual_methods(path):
                            found.add(path)
                        else:
                            callers.add(caller)
            if callers <= names:
                return found
            names = names | callers
        return set(paths)

    def _find_virtual_methods(self, header: str) -> set[str]:
        """Name those that `header` can see. A method overrides one of its base class's without having to say so."""
        included = reached_from([header], self._included_by)
        return {name.decode() for path in included for name in _VIRTUAL.findall(self._graph.text(path))}

    @cached_property
    def _files(self) -> list[str]:
        paths = (path for folder in CODE_FOLDERS for path in self._tree.files_under(folder))
        return [path for path in paths if path.endswith((*SOURCES, *HEADERS, ".cu", ".cuh"))]

    @cached_property
    def _includers(self) -> defaultdict[str, set[str]]:
        return self._graph.includers(self._files)

    @cached_property
    def _stems_for_cpu(self) -> set[str]:
        """A header stands for the source file of its name too."""
        by_stem = defaultdict(list)
        for path in self._files:
            by_stem[_stem(path)].append(path)

        def used_by(stem: str) -> Iterator[str]:
            return (_stem(header) for path in by_stem[stem] for header in self._included_by(path))

        own = (path for path in self._files if path.startswith(_CPU_FOLDERS))
        return reached_from((_stem(path) for path in own if not is_test(path) and "/tools/" not in path), used_by)


def _stem(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _changed_functions(old: bytes, new: bytes) -> set[str] | None:
    """Name the plain functions that differ between two versions of a header. Return None if anything else does."""
    functions, rest = [], []
    for text in (old, new):
        others: list[str] = []
        declared = set()
        for member in _members(text):
            if name := _function_name(member):
                declared.add((name, member, len(others)))  # The last tells which class or `#if` it is in.
            else:
                others.append(member)
        functions.append(declared)
        rest.append(others)
    if rest[0] != rest[1]:
        return None
    return {name for name, _, _ in functions[0] ^ functions[1]}


def _members(header: bytes) -> Iterator[str]:
    """Split a header into its declarations, with classes and namespaces laid flat. Comments and includes go."""
    code = tokens.without_comments(header, Language.CPP).decode("latin-1")
    code = re.sub(r"(?m)^[ \t]*#[ \t]*include.*", "", code)
    code = _DIRECTIVE.sub(r"\g<0>;", code)
    code = re.sub(r"\b(public|protected|private)\s*:(?!:)", "", code)
    start = depth = 0
    for sign in _STRING_OR_SIGN.finditer(code):
        opens_block = sign[0] == "{" and not depth and _BLOCK.search(without_arguments(code[start : sign.start()]))
        if sign[0] in "({" and not opens_block:
            depth += 1
        elif sign[0] in ")}" and depth:
            depth -= 1
        if not depth and sign[0] in ";{}":
            yield " ".join(code[start : sign.end()].split())
            start = sign.end()
    yield code[start:].strip()


def _function_name(member: str) -> str | None:
    """Name the function that `member` declares or defines, if it is one that only a use of its name can call."""
    head = without_arguments(member.partition("{")[0])
    found = _FUNCTION.match(head)
    if not found or _NOT_PLAIN.search(head) or _CALLED_UNNAMED.fullmatch(found[1]):
        return None
    type_words = set(re.findall(r"\w+", head[: found.start(1)])) - {"template", "inline", "constexpr", "static"}
    if not type_words:  # It is a constructor.
        return None
    return found[1]


def _without_own_name(member: str) -> str:
    """To declare a function is not to call it."""
    if declared := _FUNCTION.match(without_arguments(member.partition("{")[0])):
        return re.sub(rf"\b{declared[1]}\b", "", member, count=1)
    return member


def _has_any(text: bytes, names: set[str]) -> bool:
    return any(next(tokens.occurrences(text, name.encode()), None) is not None for name in names)
