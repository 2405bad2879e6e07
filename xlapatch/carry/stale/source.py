"""Reads the names that a source file mentions, declares and includes.

This matches patterns and parses nothing, so it serves files that need macros or generated headers to compile. It
relies on XLA's formatting: `Type* name` and `Type *name` declare a name, and `left * right` does not.
"""

import os
import posixpath
import re
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from functools import cached_property, lru_cache
from typing import TypeVar

from xlapatch.bazel.files import BUILD_FILES
from xlapatch.system.memo import Memo

T = TypeVar("T")


class Language(Enum):
    CPP = (".cc", ".h", ".cu", ".cuh", ".c", ".cpp", ".hpp", ".inc", ".def")
    PROTO = (".proto",)
    STARLARK = (".bzl", ".bazel", ".BUILD")
    PYTHON = (".py",)


_MOST_SEARCHES = 50  # Beyond this many names, reading all of a file's declarations once is quicker.
INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_IMPORT = re.compile(rb'^import (?:public )?"([^"\n]+)"', re.MULTILINE)

# Each alternative starts with a literal, which lets the search skip ahead, and none can fail once it has started.
_STRING = rb""""(?:[^"\\\n]|\\.)*+"?|'(?<!\w')(?:[^'\\\n]|\\.)*+'?"""
_CPP_PROSE = re.compile(
    rb"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?<=R")(\w{0,16})\(.*?(?:\)\1"|\Z)|%s"""
    rb"|#[ \t]*(?:include|if|el|endif|pragma|undef|error|warning)[^\n]*" % _STRING,
    re.DOTALL,
)
_PYTHON_PROSE = re.compile(
    rb'#[^\n]*|""".*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|%s' % _STRING.replace(rb"(?<!\w')", b""), re.DOTALL
)
_SPACE_FOR_SIGNS = bytes(byte if re.match(rb"\w", bytes([byte])) else ord(" ") for byte in range(256))

_TYPED_NAME = re.compile(
    rb"(\b\w++|\)(?=>))(?:[>*&]|\.\.\.)*+\s++[*&]*+(?=([A-Za-z_]\w*+)\s*+(?:final\b\s*|[A-Z_]{4,}\([^()]*\)\s*)?"
    rb"([=(;{,)\[>]|:(?!:)))"
)
_NOT_TYPES = frozenset(
    b"return else case new delete throw goto do co_return public protected private and or not sizeof operator".split()
)
_OVERRIDE = re.compile(rb"[^;{]{0,2000}?\)[\s\w&]{0,40}?\b(?:override|final)\b")
_NOT_PARAMETER = re.compile(rb"\b([a-z_][a-z0-9_]*+)\s*+[(<=;{]")
_MACRO = re.compile(rb"#[ \t]*define[ \t]+(\w+)(\([^)]*\))?")
_ENUM = re.compile(rb"enum\s+(?:(?:class|struct)\s+)?(\w*)[\s\w:]{0,80}\{([^{}]*)\}")
_ENUMERATOR = re.compile(rb"(?:\A|[,;])\s*+([A-Za-z_]\w*)")
_LISTED_BY_MACRO = re.compile(rb"\\\n\s*+\w+\((k[A-Z]\w*)")
_OTHER_LOCALS = re.compile(
    rb"auto[ &]*\[([\w\s,]+)\]|TEST\w*\(\s*\w+,\s*(\w+)|[\[,]\s*+&?(\w+) =|, [*&]?(\w+);|\(\*(\w+)\)\("
)
_PROTO_NAME = re.compile(rb"\b(?:message|enum|oneof|service|rpc)\s+(\w+)|\b(\w+)\s*=\s*-?\d")
_ACCESSORS = (b"%s", b"set_%s", b"has_%s", b"add_%s", b"clear_%s", b"mutable_%s", b"release_%s", b"%s_size", b"%s_case")
LOAD = re.compile(rb"^load\(([^)]*)\)", re.MULTILINE)
_BINDING = re.compile(
    rb"\b(?:def|class)\s+(\w+(?:\([^)]*)?)|^[ \t]*+([\w, ]+?)(?::[^=\n]+)? =(?!=)"
    rb"|\b(?:for|lambda)\s([\w\s,()]{1,200}?)(?:\bin\b|:)"
    rb"|\bas\s+(\w+)|\bimport\s+(\([^)]*|[^\n]*)",
    re.MULTILINE,
)


def language_of(path: str) -> Language | None:
    if posixpath.basename(path) in BUILD_FILES:
        return Language.STARLARK
    return next((language for language in Language if path.endswith(language.value)), None)


def words_of(text: bytes) -> frozenset[bytes]:
    return frozenset(text.translate(_SPACE_FOR_SIGNS).split())


@lru_cache(maxsize=64)
def source_of(data: bytes, language: Language) -> "Source":
    return Source(lambda: data, language)


class Source:
    """A file, or some of its lines. Each fact is worked out when it is first asked for.

    Given a memo and the file's hash, the facts that an earlier run learnt are recalled, and the file may go unread.
    """

    def __init__(self, read: Callable[[], bytes], language: Language, memo: Memo | None = None, oid: str = "") -> None:
        self._read = read
        self.language = language
        self._memo = memo or Memo()
        self._oid = oid
        self._names_asked = 0

    def recall(self, question: Hashable, answer: Callable[[], T]) -> T:
        """Return a fact that depends on nothing but this file."""
        return self._memo.recall(("source", self._oid, self.language.name, question), answer)

    @property
    def is_known(self) -> bool:
        return self._memo.knows(("source", self._oid, self.language.name, "includes"))

    @cached_property
    def data(self) -> bytes:
        return self._read()

    @cached_property
    def code(self) -> bytes:
        """The text without its comments, strings and conditional directives. Every line keeps its number."""
        prose = _CPP_PROSE if self.language in (Language.CPP, Language.PROTO) else _PYTHON_PROSE
        return prose.sub(lambda match: b"\n" * match[0].count(b"\n") or b" ", self.data)

    @cached_property
    def words(self) -> frozenset[bytes]:
        """The words of the code. Those of a `.proto` file are the C++ names that it generates."""

        def words() -> bytes:
            return b" ".join(self.exported if self.language is Language.PROTO else words_of(self.code))

        return frozenset(self.recall("words", words).split())

    @property
    def includes(self) -> list[str]:
        return self.recall("includes", self._includes)

    def _includes(self) -> list[str]:
        if self.language is Language.PROTO:
            return [os.fsdecode(path).removesuffix(".proto") + ".pb.h" for path in _IMPORT.findall(self.data)]
        # The includes come first, and the search for the last one is far quicker than the pattern.
        end = self.data.find(b"\n", self.data.rfind(b"include") + 1) % (len(self.data) + 1)
        return list(map(os.fsdecode, INCLUDE.findall(self.data, 0, end)))

    @cached_property
    def not_parameters(self) -> frozenset[bytes]:
        """The lower-case words that are somewhere called, assigned or declared otherwise than as a parameter."""
        return frozenset(
            self.recall("not parameters", lambda: b" ".join(set(_NOT_PARAMETER.findall(self.code)))).split()
        )

    def _occurrences(self, name: bytes) -> Iterator[tuple[int, int]]:
        """Find where `name` starts and ends in the code, each time that it is a whole word."""
        code, start = self.code, -1
        while (start := code.find(name, start + 1)) >= 0:
            end = start + len(name)
            if not (code[start - 1 : start] + code[end : end + 1]).translate(_SPACE_FOR_SIGNS).strip():
                yield start, end

    def exports(self, name: bytes) -> bool:
        return self.recall(("exports", name), lambda: name in self._about(name).exported)

    def declares(self, name: bytes) -> bool:
        return self.recall(("declares", name), lambda: name in self._about(name).declared)

    def _about(self, name: bytes) -> "Source":
        """Cut a long C++ file down to the statements that mention `name`, which are far quicker to read."""
        self._names_asked += 1
        if self.language is not Language.CPP or self._names_asked > _MOST_SEARCHES:
            return self
        code, parts, end = self.code, [], 0
        for start, _ in self._occurrences(name):
            if start >= end:
                end = code.find(b";", start) % (len(code) + 1) + 1
                parts.append(code[code.rfind(b";", 0, start) + 1 : end])
        return source_of(b"\n".join(parts), self.language)

    @property
    def exported(self) -> frozenset[bytes]:
        """The names that are declared for other code to use: types, functions, variables, enumerators and macros."""
        return self._declarations[0]

    @property
    def declared(self) -> frozenset[bytes]:
        """Every name that seems to be declared, which takes in parameters and the names of tests."""
        return self._declarations[1]

    @property
    def enums(self) -> dict[bytes, set[bytes]]:
        """The enumerators of each enum, by its name."""
        return self.recall("enums", self._enums)

    def _enums(self) -> dict[bytes, set[bytes]]:
        enums: dict[bytes, set[bytes]] = {}
        for name, body in _ENUM.findall(self.code):
            enums.setdefault(name, set()).update(_ENUMERATOR.findall(body))
        return enums

    @cached_property
    def _declarations(self) -> tuple[frozenset[bytes], frozenset[bytes]]:
        local: set[bytes] = set()
        if self.language is Language.CPP:
            exported, local = self._cpp_declarations()
        elif self.language is Language.PROTO:
            exported = self._generated_names()
        else:
            loaded = words_of(b" ".join(re.findall(rb'"\w+"|\w+ =', b" ".join(LOAD.findall(self.data)))))
            exported = set(loaded | words_of(b" ".join(map(b" ".join, _BINDING.findall(self.code)))))
        return frozenset(exported), frozenset(exported | local)

    def _cpp_declarations(self) -> tuple[set[bytes], set[bytes]]:
        code = self.code
        exported = {name for names in self.enums.values() for name in names}.union(_LISTED_BY_MACRO.findall(code))
        local = set(words_of(b" ".join(map(b" ".join, _OTHER_LOCALS.findall(code)))))
        for name, parameters in _MACRO.findall(code):
            exported.add(name)
            local |= words_of(parameters)
        for match in _TYPED_NAME.finditer(code):
            before, name, after = match.groups()
            if before in _NOT_TYPES or (after == b">" and before not in (b"typename", b"class")):
                continue
            if after == b"(" and _OVERRIDE.match(code, match.end()):
                continue  # An override declares nothing new. It needs the method of its base class.
            (local if after in b",)>" or before == b"namespace" else exported).add(name)
        return exported, local

    def _generated_names(self) -> set[bytes]:
        names = set()
        for kind, field in _PROTO_NAME.findall(self.code):
            name = kind or field
            names |= {name, b"k" + name.title().replace(b"_", b"")}
            names.update(accessor % name.lower() for accessor in _ACCESSORS)
        return names
