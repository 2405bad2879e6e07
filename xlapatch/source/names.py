"""Reads the names that a source file mentions, declares and uses.

This matches patterns and parses nothing, so it serves files that need macros or generated headers to compile. It
relies on XLA's formatting: `Type* name` and `Type *name` declare a name, and `left * right` does not.
"""

import builtins
import keyword
import os
import re
from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from xlapatch.source.declarations import NOT_TYPES, Code, Declaration, Kind, Reference
from xlapatch.source.includes import imports_in, includes_in
from xlapatch.source.languages import Language
from xlapatch.source.outline import last_word, line_at, scopes_named, text_of
from xlapatch.source.targets import loads_in
from xlapatch.source.tokens import code_of, occurrences, words_of
from xlapatch.system.memo import Memo

P = ParamSpec("P")
T = TypeVar("T")
Runs = tuple[range, ...]
"""Some runs of a file's lines, by their indexes."""

_TYPED_NAME = re.compile(
    rb"(\b\w++|\)(?=>))(?>[>*&]|\.\.\.)*+\s++[*&]*+(?=([A-Za-z_]\w*+)\s*+(?:final\b\s*|[A-Z_]{4,}\([^()]*\)\s*)?"
    rb"(?!\([^;{]{0,2000}?\)[\s\w&]{0,40}?\b(?:override|final)\b)"  # An override needs its base's method.
    rb"(?:[=(;{,)\[]|:(?!:)))"
)
_ENUM = re.compile(rb"enum\s+[\s\w:]{0,160}\{([^{}]*)\}")
_ENUMERATOR = re.compile(rb"(?:\A|[,;])\s*+([A-Za-z_]\w*)")
_LISTED = re.compile(rb"^ +([kA-Z]\w*)(?: =|,?$)", re.MULTILINE)
_LISTED_BY_MACRO = re.compile(rb"\\\n\s*+\w+\((k[A-Z]\w*)")
_UNTYPED_NAMES = re.compile(
    rb"#[ \t]*define[ \t]+(\w+(?:\([^)]*)?)"  # A macro and its parameters.
    rb"|(?:typename|class) (\w+)>"  # A template's last parameter.
    rb"|auto[ &]*\[([\w\s,]+)\]"  # A structured binding.
    rb"|TEST\w*\(\s*\w+,\s*(\w+)"
    rb"|[\[,]\s*+&?(\w+) =|, [*&]?(\w+);"  # A lambda's capture, or a second variable of one type.
    rb"|\(\*(\w+)\)\("  # A pointer to a function.
)
_PROTO_NAME = re.compile(rb"\b(message|enum|oneof|service|rpc)\s+(\w+)|\b(?:([\w.]++)>?\s++)?(\w++)\s*+=\s*(-?\d+)")
_ACCESSORS = b"% set_% has_% add_% clear_% mutable_% release_% %_size %_case"
_BINDING = re.compile(
    rb"\b(?:def|class)\s+(\w+(?:\([^)]*)?)|^[ \t]*+([\w, ]+?)(?::[^=\n]+)? =(?!=)"
    rb"|\b(?:for|lambda)\s([\w\s,()]{1,200}?)(?:\bin\b|:)"
    rb"|\bas\s+(\w+)|\bimport\s+(\([^)]*|[^\n]*)",
    re.MULTILINE,
)
_USE = re.compile(rb"(?:\b(\w++)::|(\.|->))?\b([A-Za-z_]\w*+)(\(| ?=(?!=))?")
_EXTERNAL = re.compile(rb"\b(?:std|absl|llvm|testing)::[\w:]+|\b(?:u?int\w+|size|ptrdiff)_t\b")
_KEYWORDS = NOT_TYPES.union(b"auto bool char const double float for if int long static switch this void while".split())
_TYPE_HEAD = re.compile(rb"(?:class|struct|enum|union|using) (?>[^;{}=:]|::)*+(?=[{=:])")
_BUILT_IN = frozenset(map(str.encode, (*keyword.kwlist, *dir(builtins))))


class Uses(NamedTuple):
    """The identifiers that some lines use and do not declare. In C++, some of them are sorted further."""

    names: frozenset[bytes]
    variables: frozenset[bytes] = frozenset()
    """Those that stand alone, and are spelt as XLA spells a parameter or a local variable."""
    macros: frozenset[bytes] = frozenset()
    """Those in capitals that are called."""
    members: frozenset[bytes] = frozenset()
    """Those that follow `.` or `->`, and stand nowhere else."""


def is_common_word(name: bytes) -> bool:
    """Tell whether another library may well have a member of this name, as with `push_back` and `unlock`."""
    return name[:1].islower() and len(re.findall(rb"[A-Z]*[a-z0-9]+", name)) <= 2


def recalled(question: Callable[Concatenate["Source", P], T]) -> Callable[Concatenate["Source", P], T]:
    """Keep in the file's memo the answers of a function that depends on nothing but a `Source` and plain values."""

    @wraps(question)
    def recall(source: "Source", /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (source.key, question.__name__, *args, *kwargs.values())
        return source.memo.recall(key, lambda: question(source, *args, **kwargs))

    return recall


@lru_cache(maxsize=64)
def source_of(data: bytes, language: Language = Language.CPP) -> "Source":
    return Source(lambda: data, language, Memo())


class Source:
    """A file, or some of its lines. Each fact is worked out when it is first asked for.

    The memo knows the file by its hash, `oid`. So the facts that an earlier run learnt are recalled, and the file may
    go unread.
    """

    def __init__(self, read: Callable[[], bytes], language: Language, memo: Memo, oid: str | None = None) -> None:
        self._read = read
        self.language = language
        self.memo = memo
        self.key = f"{language.name} {oid}"

    @property
    def is_known(self) -> bool:
        """Whether this run or an earlier one has read the file."""
        return self.memo.knows((self.key, "includes"))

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
    def cpp(self) -> Code:
        return Code(self.code)

    @cached_property
    def words(self) -> frozenset[bytes]:
        """The words of the code. Those of a `.proto` file are the C++ names that it generates."""
        return frozenset(self._spaced_words().split())

    @recalled
    def _spaced_words(self) -> bytes:
        """One string is far quicker to store and load than a set."""
        if self.language is Language.PROTO:
            return b" ".join(names for names, _ in self._generated)
        return b" ".join(words_of(self.code))

    @recalled
    def type_heads(self) -> bytes:
        """Return a short text that has the name of every type which the file defines."""
        return b" ".join(_TYPE_HEAD.findall(self.code))

    @recalled
    def includes(self) -> list[str]:
        if self.language is Language.PROTO:
            return imports_in(self.data)
        return includes_in(self.data, with_angles=True)

    @recalled
    def mentions(self, name: bytes) -> bool:
        return (name in self.data or self.language is Language.PROTO) and name in self.words

    @recalled
    def other_mentions(self, name: bytes) -> int:
        """Count the mentions of a name in C++ that are not read as declarations."""
        declared_on = {declaration.line for declaration in self.declarations(name)}
        return sum(line_at(self.code, offset) not in declared_on for offset in occurrences(self.code, name))

    def declares(self, name: bytes) -> bool:
        """Tell whether the file itself brings a name about, which an override or a method's definition does not."""
        return any(not found.overrides and not found.is_qualified for found in self.declarations(name))

    @recalled
    def exports(self, name: bytes) -> bool:
        """Tell whether the file declares a name for other code to use. An override needs its base's method."""
        if self.language is Language.TEXT:
            return name in self.data  # TableGen, which generates headers.
        is_declared = any(found.is_visible and not found.overrides for found in self.declarations(name))
        return is_declared or name in _LISTED_BY_MACRO.findall(self.code)

    @recalled
    def declarations(self, name: bytes) -> list[Declaration]:
        """List the declarations of one name. In Python and Starlark, that is the line which binds it."""
        if self.language is Language.CPP:
            return list(self.cpp.declarations(name))
        if self.language is Language.PROTO:
            return [declaration for names, declaration in self._generated if b" %b " % name in names]
        binds = re.compile(rb"\s*(?:(?:def|class) %b\b|%b =)" % (name, name))
        found = [Declaration(Kind.VARIABLE, text, at) for at, text in enumerate(self.code_lines) if binds.match(text)]
        if not found and name in self.declared():  # It is loaded, imported or a parameter.
            return [Declaration(Kind.GENERATED, line=-1)]
        return found

    @recalled
    def identities(self, name: bytes) -> Counter[Hashable]:
        """Count the declarations of one name, by what stays the same when one only moves within the file."""
        return Counter(declaration.identity for declaration in self.declarations(name))

    @recalled
    def declared(self) -> frozenset[bytes]:
        """Every name that seems to be declared. This is a quick and generous guess, which serves for fragments too."""
        if self.language is Language.PROTO:
            return self.words
        if self.language is not Language.CPP:
            return _captured_words(_BINDING, self.code).union(os.fsencode(load.alias) for load in loads_in(self.data))
        typed = (name for type_, name in _TYPED_NAME.findall(self.code) if type_ not in NOT_TYPES)
        enumerators = map(_ENUMERATOR.findall, _ENUM.findall(self.code))
        listed = _LISTED_BY_MACRO.findall(self.code)
        return _captured_words(_UNTYPED_NAMES, self.code).union(typed, listed, *enumerators)

    @cached_property
    def _generated(self) -> list[tuple[bytes, Declaration]]:
        """Each field, value and type of a proto, after the C++ names that protoc makes of it, between spaces."""
        generated = []
        for match in _PROTO_NAME.finditer(self.code):
            line = line_at(self.code, match.end() - 1)
            keyword, type_name, field_type, field, number = match.groups(b"")
            name = type_name or field
            names = b" %b k%b %b " % (name, name.title().replace(b"_", b""), _ACCESSORS.replace(b"%", name.lower()))
            # A field is told by its type and its number.
            generated.append((names, Declaration(Kind.GENERATED, b"%b%b = %b" % (keyword, field_type, number), line)))
        return generated

    @recalled
    def references(self, names: frozenset[bytes], runs: Runs) -> list[Reference]:
        """Read the mentions of these names in some lines of C++, but for those that declare one."""
        lines = set().union(*runs)
        found = (reference for name in sorted(names) for reference in self.cpp.references(name, lines))
        return sorted(found, key=lambda reference: reference.line)

    def function(self, name: str) -> "Source":
        """Return the code of a function, with that of its overloads."""
        return source_of(self._function_code(name))

    @recalled
    def _function_code(self, name: str) -> bytes:
        if not name:
            return b""
        return b"".join(text_of(self.code, scope) for scope in scopes_named(self.code, name))

    @recalled
    def has_local(self, function: str, name: bytes) -> bool:
        """Tell whether a function has a parameter or a local variable of this name."""
        return name != last_word(function).encode() and name in self.function(function).declared()

    @recalled
    def declared_in(self, runs: Runs) -> frozenset[bytes]:
        """List the names that some lines may declare. Those lines may be in the middle of an enum."""
        code = self.code_in(runs)
        return source_of(code, self.language).declared().union(_LISTED.findall(code))

    def code_in(self, runs: Runs) -> bytes:
        """Return the code of some runs of lines, with the end of a statement between two runs."""
        return b"\n;\n".join(b"\n".join(self.code_lines[run.start : run.stop]) for run in runs) + b"\n"

    @recalled
    def uses(self, runs: Runs) -> Uses:
        code = self.code_in(runs)
        own, found = source_of(code, self.language).declared(), _USE.findall(code)
        if self.language is not Language.CPP:  # Nothing in this file declares an attribute or a keyword argument.
            names = frozenset(name for _, member, name, after in found if not member and b"=" not in after)
            return Uses(names - own - _BUILT_IN)
        members, others, variables, macros = (set[bytes]() for _ in range(4))
        for qualifier, member, name, after in found:
            if member:
                members.add(name)
            else:
                others.update((qualifier or name, name))
            if after == b"(" and name.isupper():
                macros.add(name)
            elif after != b"(" and not qualifier and not member and name.islower() and not name.endswith(b"_"):
                variables.add(name)
        names = frozenset(members | others) - own - words_of(b" ".join(_EXTERNAL.findall(code))) - _KEYWORDS
        return Uses(names, names & variables, names & macros, names - others)


def _captured_words(pattern: re.Pattern[bytes], code: bytes) -> frozenset[bytes]:
    """List the words in all the groups of all the matches."""
    return words_of(b" ".join(map(b" ".join, pattern.findall(code))))
