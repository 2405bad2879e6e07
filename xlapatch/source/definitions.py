"""Lists what may stand only once in its place: a field's number, a `case`, a local, a BUILD attribute or a `load`."""

import ast
import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from operator import eq, itemgetter
from typing import NamedTuple

from xlapatch.errors import BadInput
from xlapatch.source.declarations import Code, Declaration, Kind, parameter_type
from xlapatch.source.languages import Language, is_build_file
from xlapatch.source.names import Runs, Source, recalled
from xlapatch.source.outline import line_at, scope_at, squeezed, surroundings_at, text_of
from xlapatch.source.targets import Label, labels_in, loads_in, parse_starlark
from xlapatch.source.tokens import split_arguments, without_comments
from xlapatch.system.text import decode

_FIELD = re.compile(rb"\b(\w+)\s*=\s*(-?\d+)\s*[;\[]")
_RESERVED = re.compile(rb"\breserved\s([^;]*);")
_RESERVED_ITEM = re.compile(rb'"(\w+)"|(\d+)(?:\s+to\s+(\d+))?')
_PROTO_TYPE = re.compile(rb"\b(?:message|enum)\s+(\w+)\s*\{")
_NEXT_NUMBER = re.compile(rb"//\s*next (?:id|tag|field|number)\W*(\d+)", re.IGNORECASE)
_LARGEST_ORDINARY_NUMBER = 18_999  # protoc keeps the next thousand for itself.
_MOST_FREE_NUMBERS = 50
_CASE = re.compile(rb"\b(?:case\s+(?:\w+::)*([^\s:;\"][^:;]*)|default):(?!:)")
_ENUM = re.compile(rb"\benum\b[\s\w:]*\{")
_ENUMERATOR = re.compile(rb"(\w+)(?: ?= ?(.*))?")
_TARGET_NAME = re.compile(rb'^(?:    |\w+\()name = "([^"\n]+)"', re.MULTILINE)


class Definition(NamedTuple):
    what: str
    """What must be unique, in words."""
    place: Hashable
    """Where it must be unique."""
    line: int
    name: str = ""
    """What has that number or value."""
    branch: Sequence[Hashable] = ()
    """The conditions that it is under, outermost first."""
    free_numbers: Sequence[int] = ()
    """For a number in a proto, the next ones that its message or enum has not taken."""


@recalled
def doubled(source: Source, path: str, runs: Runs) -> list[tuple[Definition, Definition]]:
    """Pair each definition on these lines with another that it clashes with."""
    lines = set().union(*runs)
    alike = defaultdict(list)
    for definition in definitions(source, path, runs):
        alike[definition.what, definition.place].append(definition)
    pairs = {}
    for group in alike.values():
        for ours in (definition for definition in group if definition.line in lines):
            # Two under different conditions may never meet, so one must hold wherever the other does.
            others = (other for other in group if other.line != ours.line and all(map(eq, ours.branch, other.branch)))
            if other := next(others, None):
                pairs[ours.what, frozenset((ours.line, other.line))] = ours, other
    return sorted(pairs.values(), key=lambda pair: (pair[0].line, pair[0].what))


def definitions(source: Source, path: str, runs: Runs) -> list[Definition]:
    """List the definitions on these lines, and at least all the others that they could clash with."""
    if source.language is Language.PROTO:
        return list(_proto_definitions(Code(without_comments(source.data, Language.PROTO)), source.data))
    if source.language is Language.CPP:
        found = [*_declared(source, runs), *_enumerator_values(source.cpp)]
        if _CASE.search(source.code_in(runs)):
            found += _cases(source.cpp)
        return [definition._replace(branch=_around(source, definition.line, b"#")) for definition in found]
    if source.language is Language.STARLARK:
        return list(_starlark_definitions(source.data, path, runs))
    return []


def _around(source: Source, line: int, kind: bytes) -> tuple[bytes, ...]:
    return tuple(head for head in surroundings_at(source.data, line) if head.startswith(kind))


def _proto_definitions(code: Code, data: bytes) -> Iterator[Definition]:
    taken: dict[int, list[tuple[int, int, str]]] = {}  # By the brace of a message: each number, its line and its name.
    for offset, name, numbers in sorted(_proto_entries(code), key=itemgetter(0)):
        block, line = code.block_at(offset), code.line_at(offset)
        if code.type_of(block)[0] == b"oneof":
            block = code.block_at(block)
        if name:
            yield Definition(f"the name {decode(name)}", block, line)
        taken.setdefault(block, []).extend((number, line, decode(name) or "reserved") for number in numbers)
    for block, entries in taken.items():
        keyword, owner = code.type_of(block)
        if not entries or (keyword == b"enum" and b"allow_alias" in code.text[block : code.text.find(b"}", block)]):
            continue
        scope = scope_at(data, entries[0][1])
        body = text_of(data, scope) if scope and scope.name == decode(owner) else b""
        free = _free_numbers({number for number, _, _ in entries}, body)
        for number, line, name_text in entries:
            yield Definition(f"the number {number} of {decode(owner)}", block, line, name_text, free_numbers=free)


def _free_numbers(taken: set[int], body: bytes) -> list[int]:
    """Count on from the number that a comment announces, or else from the highest. A gap may once have been used."""
    first = max(map(int, _NEXT_NUMBER.findall(body)), default=0)
    if not first or first in taken:
        first = 1 + max((number for number in taken if number < _LARGEST_ORDINARY_NUMBER), default=0)
    return [number for number in range(first, first + _MOST_FREE_NUMBERS) if number not in taken]


def _proto_entries(code: Code) -> Iterator[tuple[int, bytes, Sequence[int]]]:
    """Find each field, value, type and reserved item: its offset, its name if it has one, and its numbers."""
    for field in _FIELD.finditer(code.text):
        if not re.search(rb"\boption\b|\[", code.statement_before(field.start())):
            yield field.start(), field[1], [int(field[2])]
    for type_ in _PROTO_TYPE.finditer(code.text):
        yield type_.start(), type_[1], []
    for reserved in _RESERVED.finditer(code.text):
        for name, first, last in _RESERVED_ITEM.findall(reserved[1]):
            end = min(int(last or first or 0), _LARGEST_ORDINARY_NUMBER) + 1
            yield reserved.start(), name, range(int(first or end), end)


def _declared(source: Source, runs: Runs) -> Iterator[Definition]:
    for name in sorted(source.declared_in(runs)):
        for declaration in source.declarations(name):
            if what := _unique_part(name, declaration):
                place = declaration.block or (declaration.owner, _around(source, declaration.line, b"namespace"))
                yield Definition(decode(what), place, declaration.line)


def _unique_part(name: bytes, declaration: Declaration) -> bytes | None:
    """Spell what tells a declaration from others of its name. Return None for one that C++ allows to be repeated."""
    if declaration.kind is Kind.ALIAS or declaration.type.startswith(b"extern"):
        return None
    if declaration.kind is not Kind.FUNCTION:
        return name
    if declaration.template or not (declaration.owner or declaration.ending.endswith(b"{")):
        return None
    types = b", ".join(map(parameter_type, declaration.parameters))
    signature = b"%b(%b)" % (name, types)
    if declaration.ending.startswith(b"const"):
        signature += b" const"
    return signature


def _cases(code: Code) -> Iterator[Definition]:
    for case in _CASE.finditer(code.text):
        label = f"case {decode(squeezed(case[1]))}" if case[1] else "default"
        yield Definition(f"the label `{label}`", code.block_at(case.start()), code.line_at(case.start()))


def _enumerator_values(code: Code) -> Iterator[Definition]:
    """List each enumerator's value. One that is no plain number is known by its spelling, and ends the counting."""
    for enum in _ENUM.finditer(code.text):
        offset, owner = enum.end(), decode(code.type_of(enum.end() - 1)[1])
        following = "0"
        for enumerator in filter(None, map(_ENUMERATOR.match, split_arguments(code.text, offset)[0])):
            offset = code.text.find(enumerator[1], offset)
            value, following = decode(enumerator[2] or b"") or following, ""
            with contextlib.suppress(ValueError):
                value, following = str(int(value, 0)), str(int(value, 0) + 1)
            if value:
                name = decode(enumerator[1])
                yield Definition(f"the value {value} of {owner}", enum.end(), code.line_at(offset), name)


def _starlark_definitions(data: bytes, path: str, runs: Runs) -> Iterator[Definition]:
    for load in loads_in(data):
        yield Definition(f"the load of {load.alias}", "", load.line)
    if is_build_file(path):
        for name in _TARGET_NAME.finditer(data):
            yield Definition(f"the target {decode(name[1])}", "", line_at(data, name.start()))
    for scope in {scope_at(data, index) for run in runs for index in run}:
        try:  # Only the edited targets are parsed, and blank lines keep their numbers true.
            statements = parse_starlark(b"\n" * scope.start + text_of(data, scope), path) if scope else []
        except BadInput:
            continue
        for node in (node for statement in statements for node in ast.walk(statement)):
            yield from _in_arguments(node, posixpath.dirname(path))


def _in_arguments(node: ast.AST, package: str) -> Iterator[Definition]:
    """List the attributes of a call, and the labels of an attribute or a variable."""
    if isinstance(node, ast.Call):
        for keyword in node.keywords:
            yield Definition(f"the attribute {keyword.arg}", (node.lineno, node.col_offset), keyword.lineno - 1)
    elif isinstance(node, ast.keyword | ast.Assign):
        for string, branch in _listed_strings(node.value, ()):
            if labels_in(b'"%b"' % str(string.value).encode(errors="replace")):
                label = Label.parse(str(string.value), package)
                yield Definition(f"the label {label}", (node.lineno, node.col_offset), string.lineno - 1, branch=branch)


def _listed_strings(node: ast.expr, branch: tuple[int, ...]) -> Iterator[tuple[ast.Constant, tuple[int, ...]]]:
    """Find the items of the lists in an expression. Each argument of a macro and arm of a `select` is a branch."""
    match node:
        case ast.List(items):
            yield from ((item, branch) for item in items if isinstance(item, ast.Constant))
        case ast.BinOp(left, _, right):
            yield from (*_listed_strings(left, branch), *_listed_strings(right, branch))
        case ast.Call(args=arms) | ast.Dict(values=arms):
            for arm in arms:
                yield from _listed_strings(arm, (*branch, arm.lineno, arm.col_offset))
