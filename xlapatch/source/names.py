"""Reads the names that a source file mentions, declares and uses.

This matches patterns and parses nothing, so it serves files that need macros or generated headers to compile. It
relies on XLA's formatting: `Type* name` and `Type *name` declare a name, and `left * right` does not.
"""

import builtins
import keyword
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

from xlapatch.source.declarations import NOT_TYPES, Code, Declaration, Kind, Reference
from xlapatch.source.includes import imports_in, includes_in
from xlapatch.source.languages import Language
from xlapatch.source.outline import last_word, line_numbers, scopes_named, text_of
from xlapatch.source.targets import loads_in
from xlapatch.source.tokens import code_of, occurrences, words_of
from xlapatch.system.memo import Memo

T = TypeVar("T")

_MOST_SEARCHES = 50  # Beyond this many names, reading all of a file's declarations once is quicker.
_TYPED_NAME = re.compile(
    rb"(\b\w++|\)(?=>))(?:[>*&]|\.\.\.)*+\s++[*&]*+(?=([A-Za-z_]\w*+)\s*+(?:final\b\s*|[A-Z_]{4,}\([^()]*\)\s*)?"
    rb"([=(;{,)\[>]|:(?!:)))"
)
_OVERRIDE = re.compile(rb"[^;{]{0,2000}?\)[\s\w&]{0,40}?\b(?:override|final)\b")
_MACRO = re.compile(rb"#[ \t]*define[ \t]+(\w+)(\([^)]*\))?")
_ENUM = re.compile(rb"enum\s+[\s\w:]{0,160}\{([^{}]*)\}")
_ENUMERATOR = re.compile(rb"(?:\A|[,;])\s*+([A-Za-z_]\w*)")
_LISTED = re.compile(rb"^ +([kA-Z]\w*)(?: =|,?$)", re.MULTILINE)
_LISTED_BY_MACRO = re.compile(rb"\\\n\s*+\w+\((k[A-Z]\w*)")
_OTHER_LOCALS = re.compile(
    rb"auto[ &]*\[([\w\s,]+)\]|TEST\w*\(\s*\w+,\s*(\w+)|[\[,]\s*+&?(\w+) =|, [*&]?(\w+);|\(\*(\w+)\)\("
)
_PROTO_NAME = re.compile(rb"\b(message|enum|oneof|service|rpc)\s+(\w+)|\b(?:([\w.]++)>?\s++)?(\w++)\s*+=\s*(-?\d+)")
_ACCESSORS = (b"%s", b"set_%s", b"has_%s", b"add_%s", b"clear_%s", b"mutable_%s", b"release_%s", b"%s_size", b"%s_case")
_BINDING = re.compile(
    rb"\b(?:def|class)\s+(\w+(?:\([^)]*)?)|^[ \t]*+([\w, ]+?)(?::[^=\n]+)? =(?!=)"
    rb"|\b(?:for|lambda)\s([\w\s,()]{1,200}?)(?:\bin\b|:)"
    rb"|\bas\s+(\w+)|\bimport\s+(\([^)]*|[^\n]*)",
    re.MULTILINE,
)
_USE = re.compile(rb"(?:\b(\w++)::|(\.|->))?\b([A-Za-z_]\w*+)(\(| ?=(?!=))?")
_EXTERNAL = re.compile(rb"\b(?:std|absl|llvm|testing)::[\w:]+|\b(?:u?int\w+|size|ptrdiff)_t\b")
_KEYWORDS = NOT_TYPES.union(b"auto bool char const double float for if int long static switch this void while".split())
_TYPE_NAME = re.compile(rb"(?:class|struct|enum|union|using) [^;{}=]*")
_BUILT_IN = frozenset(map(str.encode, (*keyword.kwlist, *dir(builtins))))


class Uses(NamedTuple):
    """The identifiers that some of a file's lines use and do not declare, sorted by how they are used."""

    names: set[bytes]
    bare: set[bytes]
    """Those that are neither qualified, nor members, nor called."""
    called: set[bytes]
    members: set[bytes]
    """Those that follow `.` or `->`, and stand nowhere else."""


def is_variable(name: bytes) -> bool:
    """Tell whether XLA's style would give this name to a parameter or a local variable. A member's ends with `_`."""
    return name.islower() and not name.endswith(b"_")


def is_common_word(name: bytes) -> bool:
    """Tell whether another library may well have a member of this name, as with `push_back` and `unlock`."""
    return name[:1].islower() and len(re.findall(rb"[A-Z]*[a-z0-9]+", name)) <= 2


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
        self._functions: dict[str, Source] = {}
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
    def type_words(self) -> frozenset[bytes]:
        """Some words, among which are the names of all the types that the file declares."""
        if self.language is Language.PROTO:
            return self.words
        return self._recall_words("type words", lambda: words_of(b" ".join(_TYPE_NAME.findall(self.code))))

    def _recall_words(self, question: Hashable, answer: Callable[[], frozenset[bytes]]) -> frozenset[bytes]:
        """Remember a set of words as one string, which is far quicker to store and load."""
        return frozenset(self.recall(question, lambda: b" ".join(answer())).split())

    @property
    def includes(self) -> list[str]:
        if self.language is Language.PROTO:
            return self.recall("includes", lambda: imports_in(self.data))
        return self.recall("includes", lambda: includes_in(self.data, with_angles=True))

    def mentions(self, name: bytes) -> bool:
        return self.recall(("mentions", name), lambda: self._may_have(name) and name in self.words)

    def other_mentions(self, name: bytes) -> int:
        """Count the mentions of a name in C++ that are not read as declarations."""

        def count() -> int:
            declared_on = {declaration.line for declaration in self.declarations(name)}
            return sum(line not in declared_on for _, line in self.cpp.mentions(name))

        return self.recall(("other mentions", name), count)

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

    @cached_property
    def _names(self) -> tuple[set[bytes], set[bytes]]:
        """The exported names, and the local ones."""
        if self.language is Language.CPP:
            return self._cpp_names()
        if self.language is Language.PROTO:
            return set(self._generated), set()
        loaded = {os.fsencode(load.alias) for load in loads_in(self.data)}
        return loaded | _captured_words(_BINDING, self.code), set()

    def _cpp_names(self) -> tuple[set[bytes], set[bytes]]:
        code = self.code
        exported = set(_LISTED_BY_MACRO.findall(code)).union(*map(_ENUMERATOR.findall, _ENUM.findall(code)))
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

    @cached_property
    def _generated(self) -> dict[bytes, list[Declaration]]:
        """The C++ names that protoc makes of each field, value and type. A field is told by its type and its number."""
        generated: dict[bytes, list[Declaration]] = {}
        matches = list(_PROTO_NAME.finditer(self.code))
        for match, line in zip(matches, line_numbers(self.code, map(re.Match.end, matches)), strict=True):
            keyword, type_name, field_type, field, number = match.groups(b"")
            name = type_name or field
            declaration = Declaration(Kind.GENERATED, b"%b%b = %b" % (keyword, field_type, number), line)
            for made in {name, b"k" + name.title().replace(b"_", b""), *(form % name.lower() for form in _ACCESSORS)}:
                generated.setdefault(made, []).append(declaration)
        return generated

    @cached_property
    def cpp(self) -> Code:
        return Code(self.code)

    def declarations(self, name: bytes) -> list[Declaration]:
        """List the declarations of one name. In Python and Starlark, that is the line which binds it."""
        return self.recall(("declarations", name), lambda: self._read_declarations(name))

    def _read_declarations(self, name: bytes) -> list[Declaration]:
        if self.language is Language.CPP:
            return list(self.cpp.declarations(name))
        if self.language is Language.PROTO:
            return self._generated.get(name, [])
        binds = re.compile(rb"\s*(?:(?:def|class) %b\b|%b =)" % (name, name))
        found = [Declaration(Kind.VARIABLE, text, at) for at, text in enumerate(self.code_lines) if binds.match(text)]
        if not found and self.exports(name):  # It is loaded, imported or a parameter.
            return [Declaration(Kind.GENERATED, line=-1)]
        return found

    def references(self, names: Iterable[bytes], runs: Sequence[range]) -> list[Reference]:
        """Read the mentions of these names in some lines of C++, but for those that declare one."""
        wanted = sorted(names)
        if not runs:
            return []

        def read() -> list[Reference]:
            lines = set().union(*runs)
            found = (reference for name in wanted for reference in self.cpp.references(name, lines))
            return sorted(found, key=lambda reference: reference.line)

        return self.recall(("references", *wanted, *runs), read)

    def function(self, name: str) -> "Source":
        """Return the code of a function, with that of its overloads."""
        if name not in self._functions:
            text = self.recall(("function", name), lambda: b"".join(self._bodies(name)))
            self._functions[name] = Source(lambda: text, self.language, self._memo, f"{self._key[1]} {name}")
        return self._functions[name]

    def _bodies(self, name: str) -> list[bytes]:
        return [text_of(self.code, scope) for scope in scopes_named(self.code, name)] if name else []

    def has_local(self, function: str, name: bytes) -> bool:
        """Tell whether a function has a parameter or a local variable of this name."""
        body = self.function(function)
        return name != last_word(function).encode() and name in body._recall_words("declared", lambda: body.declared)

    def declared_in(self, runs: Sequence[range]) -> frozenset[bytes]:
        """List the names that some lines may declare. Those lines may be in the middle of an enum."""

        def read() -> frozenset[bytes]:
            code = self.code_in(runs)
            return source_of(code, self.language).declared.union(_LISTED.findall(code))

        return self._recall_words(("declared", *runs), read)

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
            external = words_of(b" ".join(_EXTERNAL.findall(code))) | _KEYWORDS
        return Uses(names - own - external, bare - own, called, names - not_members)


def _captured_words(pattern: re.Pattern[bytes], code: bytes) -> set[bytes]:
    """List the words in all the groups of all the matches."""
    return set(words_of(b" ".join(map(b" ".join, pattern.findall(code)))))
