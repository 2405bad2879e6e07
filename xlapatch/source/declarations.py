"""Reads the names that a source file mentions, declares and uses.

This matches patterns and parses nothing, so it serves files that need macros or generated headers to compile. It
relies on XLA's formatting: `Type* name` and `Type *name` declare a name, and `left * right` does not.
"""

import builtins
import keyword
import os
import re
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

from xlapatch.source.includes import imports_in, includes_in
from xlapatch.source.languages import Language
from xlapatch.source.targets import loads_in
from xlapatch.source.tokens import code_of, occurrences, words_of
from xlapatch.system.memo import Memo

T = TypeVar("T")

_MOST_SEARCHES = 50  # Beyond this many names, reading all of a file's declarations once is quicker.
_TYPED_NAME = re.compile(
    rb"(\b\w++|\)(?=>))(?:[>*&]|\.\.\.)*+\s++[*&]*+(?=([A-Za-z_]\w*+)\s*+(?:final\b\s*|[A-Z_]{4,}\([^()]*\)\s*)?"
    rb"([=(;{,)\[>]|:(?!:)))"
)
NOT_TYPES = frozenset(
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
_BINDING = re.compile(
    rb"\b(?:def|class)\s+(\w+(?:\([^)]*)?)|^[ \t]*+([\w, ]+?)(?::[^=\n]+)? =(?!=)"
    rb"|\b(?:for|lambda)\s([\w\s,()]{1,200}?)(?:\bin\b|:)"
    rb"|\bas\s+(\w+)|\bimport\s+(\([^)]*|[^\n]*)",
    re.MULTILINE,
)
_USE = re.compile(rb"(?:\b(\w++)::|(\.|->))?\b([A-Za-z_]\w*+)(\(| ?=(?!=))?")
_QUALIFIED = re.compile(rb"\b([A-Z]\w*+)::(?=(\w+))")
_EXTERNAL = re.compile(rb"\b(?:std|absl|llvm|testing)::([\w:]+)")
_BUILT_IN = frozenset(map(str.encode, (*keyword.kwlist, *dir(builtins))))


class Uses(NamedTuple):
    """The identifiers that some of a file's lines use and do not declare, sorted by how they are used."""

    names: set[bytes]
    bare: set[bytes]
    """Those that are neither qualified, nor members, nor called."""
    called: set[bytes]
    members: set[bytes]
    """Those that follow `.` or `->`, and stand nowhere else."""
    qualified: set[tuple[bytes, bytes]]
    """Each pair such as `Type::kValue`."""


def is_variable(name: bytes) -> bool:
    """Tell whether XLA's style would give this name to a parameter or a local variable. A member's ends with `_`."""
    return name.islower() and not name.endswith(b"_")


def generated_names(name: bytes) -> set[bytes]:
    """List the C++ names that protoc makes of a field, a value or a type."""
    return {name, b"k" + name.title().replace(b"_", b""), *(accessor % name.lower() for accessor in _ACCESSORS)}


@lru_cache(maxsize=64)
def source_of(data: bytes, language: Language = Language.CPP) -> "Source":
    return Source(lambda: data, language, Memo())


class Source:
    """A file, or some of its lines. Each fact is worked out when it is first asked for.

    The memo knows the file by its hash, `oid`. So the facts that an earlier run learnt are recalled, and the file may
    go unread.
    """

    def __init__(self, read: Callable[[], bytes], language: Language, memo: Memo, oid: str = "") -> None:
        self._read = read
        self.language = language
        self._memo = memo
        self._key = ("source", oid, language.name)
        self._names_asked = 0

    def recall(self, question: Hashable, answer: Callable[[], T]) -> T:
        """Return a fact that depends on nothing but this file."""
        return self._memo.recall((*self._key, question), answer)

    @property
    def is_known(self) -> bool:
        """Whether this run or an earlier one has read the file."""
        return self._memo.knows((*self._key, "includes"))

    @cached_property
    def data(self) -> bytes:
        return self._read()

    @cached_property
    def code(self) -> bytes:
        return code_of(self.data, self.language)

    @cached_property
    def code_lines(self) -> list[bytes]:
        return self.code.split(b"\n")

    @cached_property
    def words(self) -> frozenset[bytes]:
        """The words of the code. Those of a `.proto` file are the C++ names that it generates."""
        if self.language is Language.PROTO:
            return self._recall_words("words", lambda: self.exported)
        return self._recall_words("words", lambda: words_of(self.code))

    @cached_property
    def not_parameters(self) -> frozenset[bytes]:
        """The lower-case words that are somewhere called, assigned or declared otherwise than as a parameter."""
        return self._recall_words("not parameters", lambda: frozenset(_NOT_PARAMETER.findall(self.code)))

    def _recall_words(self, question: str, answer: Callable[[], frozenset[bytes]]) -> frozenset[bytes]:
        """Remember a set of words as one string, which is far quicker to store and load."""
        return frozenset(self.recall(question, lambda: b" ".join(answer())).split())

    @property
    def includes(self) -> list[str]:
        if self.language is Language.PROTO:
            return self.recall("includes", lambda: imports_in(self.data))
        return self.recall("includes", lambda: includes_in(self.data, with_angles=True))

    def mentions(self, name: bytes) -> bool:
        return self.recall(("mentions", name), lambda: self._may_have(name) and name in self.words)

    def exports(self, name: bytes) -> bool:
        return self.recall(("exports", name), lambda: self._may_have(name) and name in self._about(name).exported)

    def declares(self, name: bytes) -> bool:
        return self.recall(("declares", name), lambda: name in self._about(name).declared)

    def _may_have(self, name: bytes) -> bool:
        return self.language is Language.PROTO or name in self.data

    def _about(self, name: bytes) -> "Source":
        """Cut a long C++ file down to the statements that mention `name`, which are far quicker to read."""
        self._names_asked += 1
        if self.language is not Language.CPP or self._names_asked > _MOST_SEARCHES:
            return self
        code, parts, end = self.code + b";", [], 0
        for start in occurrences(code, name):
            if start >= end:
                end = code.find(b";", start) + 1
                parts.append(code[code.rfind(b";", 0, start) + 1 : end])
        return source_of(b"\n".join(parts))

    @property
    def exported(self) -> frozenset[bytes]:
        """The names that are declared for other code to use: types, functions, variables, enumerators and macros."""
        return frozenset(self._names[0])

    @property
    def declared(self) -> frozenset[bytes]:
        """Every name that seems to be declared, which takes in parameters and the names of tests."""
        return self.exported | self._names[1]

    @property
    def enums(self) -> dict[bytes, set[bytes]]:
        """The enumerators of each enum, by its name."""
        return self.recall("enums", self._read_enums)

    def _read_enums(self) -> dict[bytes, set[bytes]]:
        enums: dict[bytes, set[bytes]] = {}
        for name, body in _ENUM.findall(self.code):
            enums.setdefault(name, set()).update(_ENUMERATOR.findall(body))
        return enums

    @cached_property
    def _names(self) -> tuple[set[bytes], set[bytes]]:
        """The exported names, and the local ones."""
        if self.language is Language.CPP:
            return self._cpp_names()
        if self.language is Language.PROTO:
            return set().union(*map(generated_names, _captured_words(_PROTO_NAME, self.code))), set()
        loaded = {os.fsencode(load.alias) for load in loads_in(self.data)}
        return loaded | _captured_words(_BINDING, self.code), set()

    def _cpp_names(self) -> tuple[set[bytes], set[bytes]]:
        code = self.code
        exported = set(_LISTED_BY_MACRO.findall(code)).union(*self.enums.values())
        local = _captured_words(_OTHER_LOCALS, code)
        for name, parameters in _MACRO.findall(code):
            exported.add(name)
            local |= words_of(parameters)
        for match in _TYPED_NAME.finditer(code):
            before, name, after = match.groups()
            if before in NOT_TYPES or (after == b">" and before not in (b"typename", b"class")):
                continue
            if after in b",)>" or before == b"namespace":
                local.add(name)
            elif not (after == b"(" and _OVERRIDE.match(code, match.end())):  # An override needs its base's method.
                exported.add(name)
        return exported, local

    def code_in(self, runs: Sequence[range]) -> bytes:
        """Return the code of some runs of lines, with the end of a statement between two runs."""
        return b"\n;\n".join(b"\n".join(self.code_lines[run.start : run.stop]) for run in runs) + b"\n"

    def uses(self, runs: Sequence[range]) -> Uses:
        return self.recall(("uses", *runs), lambda: self._read_uses(self.code_in(runs)))

    def _read_uses(self, code: bytes) -> Uses:
        names, not_members, bare, called = (set[bytes]() for _ in range(4))
        for qualifier, member, name, after in set(_USE.findall(code)):
            if self.language is not Language.CPP and (member or after.endswith(b"=")):
                continue  # An attribute or a keyword argument, which nothing in this file declares.
            names.update(filter(None, (qualifier, name)))
            if not member:
                not_members.update((qualifier, name))
            if after == b"(":
                called.add(name)
            elif not qualifier and not member:
                bare.add(name)
        own, external = source_of(code, self.language).declared, _BUILT_IN
        if self.language is Language.CPP:
            external = words_of(b" ".join(_EXTERNAL.findall(code)))
        return Uses(names - own - external, bare - own, called, names - not_members, set(_QUALIFIED.findall(code)))


def _captured_words(pattern: re.Pattern[bytes], code: bytes) -> set[bytes]:
    """List the words in all the groups of all the matches."""
    return set(words_of(b" ".join(map(b" ".join, pattern.findall(code)))))
