"""Reads what each mention of one name in C++ is: a declaration, with its class and types, or a reference to one.

This looks only at the statement around each mention, and at the heads of the braces that hold it. So it needs no
macros or generated headers, and costs little in a long file. What it cannot read, it leaves out.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache, cached_property
from typing import NamedTuple

from xlapatch.source.outline import line_at, scope_at
from xlapatch.source.tokens import occurrences, split_arguments, words_of

NOT_TYPES = frozenset(
    b"return else case new delete throw goto do co_return public protected private and or not sizeof operator".split()
)
_LONGEST_STATEMENT = 600
_ATTRIBUTE = re.compile(rb"alignas\([^()]*\)|ABSL_DEPRECAT\w+\([^()]*\)|\[\[[^][]*\]\]")
_DEFINE = re.compile(rb"(#define \w+)((?:.*\\\r?\n)*.*)")
_ANGLES = re.compile(rb"(?:(?<=\w)|(?<=template ))<[^<>]*>")
_HIDDEN = b"\x01"
"""Stands for each character of a list of template arguments."""
_QUALIFIERS = re.compile(rb"\b(?:\w++\x01*::)*(\w++)\x01*::\Z")
# A type starts its statement, or follows a bracket, a comma or a label. `a * b` and `a && b` are no types.
_TYPE = re.compile(
    rb"(?:\A|[(),\]]|(?<!:):(?!:))\s*+(template \x01+\s*)?((?> [*&]+\Z|[\w\s\x01]|::|\.\.\.|(?<!\s)[*&])*+)\Z"
)
_TYPE_HEAD = re.compile(
    rb"\b(enum(?: class| struct)?|class|struct|union|message|oneof)\b\s*(?:[A-Z_]{4,}\s+)?(?:\w+::)*(\w*)"
)
_BEFORE_USE = (b".", b"->", b"(", b"!", b"= ", b"return ")
_MAY_FOLLOW = re.compile(rb"\s*+(?:[(=;{},)\[]|:(?!:)|final\b|[A-Z_]{4,}[ (;])")
_BASES = re.compile(rb"\s*(?:final\s*)?(:[^;{]*)?\{")
_ALIASED = re.compile(rb"[^=;]*=([^;]*)")
_ENDING = re.compile(rb"[^;{]*.?")
_SUBJECT = re.compile(rb"\b(\w++)(?:\([^()]*\))?\s*(?:\.|->)\Z")
_CONSTRUCTS = re.compile(rb"(?:make_unique|make_shared|AddPass)<[\w:]*\Z")
_IN_STD_CALL = re.compile(rb"std::\w+\x01*\((?:[^()]|\([^()]*\))*\Z")


class Kind(Enum):
    FUNCTION = auto()
    CLASS = auto()
    """Also an enum."""
    ALIAS = auto()
    VARIABLE = auto()
    """Also a parameter, a member, an enumerator or a macro."""
    GENERATED = auto()
    """Something that protoc declares, of which only the name is known."""


class Declaration(NamedTuple):
    kind: Kind
    text: bytes = b""
    line: int = 0
    owner: bytes = b""
    """The class or enum that it is a member of."""
    type: bytes = b""
    """A variable's type, a function's result, a class's bases, or what an alias stands for."""
    parameters: tuple[bytes, ...] = ()
    template: tuple[bytes, ...] = ()
    """The parameters of its template."""
    ending: bytes = b""
    """What follows a function's parameters or a variable's name, up to and including its `;` or `{`."""
    block: int | None = None
    """For a local variable or a parameter, the offset of the brace in which it is known."""
    is_qualified: bool = False
    """Whether it only defines what a class or a namespace declares elsewhere."""

    @property
    def identity(self) -> tuple[bytes, ...]:
        """What stays the same when a declaration only moves within its file."""
        return self.owner, self.text, *self.template

    @property
    def is_visible(self) -> bool:
        """Whether it brings the name to code outside its own function."""
        return self.block is None and not self.is_qualified

    @property
    def overrides(self) -> bool:
        return not words_of(self.ending).isdisjoint((b"override", b"final"))

    @property
    def is_virtual(self) -> bool:
        return self.overrides or self.type.startswith(b"virtual")


class Reference(NamedTuple):
    name: bytes
    line: int
    function: str = ""
    """The name of the definition that it is in."""
    qualifier: bytes = b""
    """The word before `::`; or in the arguments of a macro outside any function, the first of those."""
    access: bytes = b""
    """`.` or `->`, if it names a member."""
    subject: "Reference | None" = None
    """The variable or the call before that sign."""
    arguments: int | None = None
    """How many it is given, if it is called or constructed."""
    template_arguments: int | None = None
    is_discarded: bool = False
    """Whether it is a call that ends its statement and whose result goes nowhere."""
    is_in_std_call: bool = False
    overrides: bool = False
    """Whether it is a method of the class `qualifier`, which needs one like it in a base class."""


class Code:
    """C++ or a proto, without its comments and strings."""

    def __init__(self, code: bytes) -> None:
        self.text = _ATTRIBUTE.sub(lambda match: b"\n" * match[0].count(b"\n"), code)
        self.text = _DEFINE.sub(rb"\1;\2;", self.text)  # A macro's name and its body each end as a statement does.
        self.type_of = cache(self._read_type)

    @cached_property
    def _braces(self) -> tuple[list[int], list[int]]:
        """The offset of each brace, and the innermost brace that is open before the first and after each."""
        offsets = [match.start() for match in re.finditer(rb"[{}]", self.text)]
        innermost, opened = [-1], [-1]
        for offset in offsets:
            if self.text.startswith(b"{", offset):
                opened.append(offset)
            elif len(opened) > 1:
                opened.pop()
            innermost.append(opened[-1])
        return offsets, innermost

    def block_at(self, offset: int) -> int:
        """Return the offset of the innermost brace that is open at `offset`, or -1."""
        offsets, innermost = self._braces
        return innermost[bisect_left(offsets, offset)]

    def line_at(self, offset: int) -> int:
        return line_at(self.text, offset)

    def statement_before(self, offset: int) -> bytes:
        text = self.text[max(offset - _LONGEST_STATEMENT, 0) : offset]
        return text[max(map(text.rfind, b";{}")) + 1 :]

    def _read_type(self, block: int) -> tuple[bytes, bytes]:
        """Return the keyword and the name of the class, enum or message that a brace opens. Else both are empty."""
        head = _hide_templates(self.statement_before(max(block, 0)))
        match = _TYPE_HEAD.search(head)
        if not match or re.search(rb"[(=]", head[match.end() :]):
            return b"", b""
        return match[1], match[2]

    def _is_in_function(self, block: int) -> bool:
        if block < 0 or self.type_of(block)[0]:
            return False
        return not re.search(rb'\bnamespace\b|extern ""', self.statement_before(block))

    def declarations(self, name: bytes) -> Iterator[Declaration]:
        for offset in occurrences(self.text, name):
            yield from self._declarations_at(name, offset)

    def _declarations_at(self, name: bytes, offset: int) -> Iterator[Declaration]:
        if not _MAY_FOLLOW.match(self.text, offset + len(name)) or self.text.endswith(_BEFORE_USE, 0, offset):
            return
        before = self.statement_before(offset)
        block = self.block_at(offset)
        keyword, owner = self.type_of(block)
        plain = Declaration(Kind.VARIABLE, name, self.line_at(offset), owner)
        if before.endswith(b"#define "):
            yield plain._replace(owner=b"")
        elif keyword.startswith(b"enum") and before.rstrip()[-1:] in b",":
            yield plain
            if keyword == b"enum":  # Its values are known around it too.
                yield plain._replace(owner=self.type_of(self.block_at(block))[1])
        elif declaration := self._typed_declaration(plain, before, offset + len(name), block):
            yield declaration

    def _typed_declaration(self, plain: Declaration, before: bytes, end: int, block: int) -> Declaration | None:
        """Read the name that ends at `end`, if nothing but a type stands before it."""
        name, hidden = plain.text, _hide_templates(before)
        if hidden.endswith(b"::") and (qualifiers := _QUALIFIERS.search(hidden)):
            hidden, plain = hidden[: qualifiers.start()], plain._replace(owner=qualifiers[1], is_qualified=True)
        typed = _TYPE.search(hidden)
        if not typed or words_of(typed[2]) & (NOT_TYPES | {b"friend", b"namespace"}):
            return None
        type_ = b" ".join(before[typed.start(2) : typed.end()].split())
        template = _template_arguments(before[typed.start(1) : typed.end(1)].removeprefix(b"template "))
        found = plain._replace(text=b"%b %b" % (type_, name), type=type_, template=template or ())
        if type_ == b"using" or _TYPE_HEAD.fullmatch(found.text):
            return self._type_declaration(found, end)
        has_parameters = self.text.startswith(b"(", end)
        is_constructor = has_parameters and name == found.owner and b"(" not in hidden
        if words_of(type_) <= {b"const", b"constexpr", b"static"} and not is_constructor:
            return None
        if hidden.count(b"(") > hidden.count(b")") and b"ASSIGN_OR_RETURN(" not in hidden:
            return found._replace(block=end + len(self._ending(end)) - 1)
        if self._is_in_function(block):
            return found._replace(block=block, ending=self._ending(end))
        if not has_parameters:
            return found._replace(ending=self._ending(end))
        parameters, end = _arguments(self.text, end + 1)
        text = b"%b(%b)" % (found.text.strip(), b", ".join(parameters))
        return found._replace(kind=Kind.FUNCTION, text=text, parameters=parameters, ending=self._ending(end).strip())

    def _ending(self, offset: int) -> bytes:
        """Return the rest of a statement or of a block's head, with the sign that ends it."""
        return b"".join(_ENDING.findall(self.text, offset, offset + _LONGEST_STATEMENT)[:1])

    def _type_declaration(self, found: Declaration, end: int) -> Declaration | None:
        """Read a class, an enum or an alias. One that is only announced, or taken from a namespace, is none."""
        if found.type == b"using" and (aliased := _ALIASED.match(self.text, end)):
            type_ = b" ".join(aliased[1].split())
            return found._replace(kind=Kind.ALIAS, text=b"%b = %b" % (found.text, type_), type=type_)
        if not (bases := _BASES.match(self.text, end)):
            return None
        return found._replace(kind=Kind.CLASS, type=bases[1] or b"", is_qualified=False)

    def references(self, name: bytes, lines: set[int]) -> Iterator[Reference]:
        """Read the mentions of `name` on these lines that need a declaration somewhere else."""
        for offset in occurrences(self.text, name):
            line = self.line_at(offset)
            if line not in lines:
                continue
            declaration = next(self._declarations_at(name, offset), None)
            if not declaration:
                yield self._reference_at(name, offset, line)
            elif declaration.overrides:
                count = len(declaration.parameters)
                yield Reference(name, line, qualifier=declaration.owner, arguments=count, overrides=True)

    def _reference_at(self, name: bytes, offset: int, line: int) -> Reference:
        before = self.statement_before(offset)
        hidden, scope = _hide_templates(before), scope_at(self.text, line)
        reference = Reference(name, line, scope.name if scope else "", is_in_std_call=bool(_IN_STD_CALL.search(hidden)))
        if access := re.search(rb"(?:\.|->)\Z", before):
            reference = reference._replace(access=access[0])
            if subject := _SUBJECT.search(before):
                reference = reference._replace(
                    subject=self._reference_at(subject[1], offset - len(before) + subject.start(), line)
                )
        elif qualifiers := _QUALIFIERS.search(hidden):
            reference = reference._replace(qualifier=qualifiers[1])
        elif not self._is_in_function(self.block_at(offset)) and (macro := re.match(rb"\s*[A-Z_]+\(\s*(\w+),", before)):
            reference = reference._replace(qualifier=macro[1])
        return self._with_arguments(reference, before, offset)

    def _with_arguments(self, reference: Reference, before: bytes, offset: int) -> Reference:
        """Count what a name is given: by a call, by the declaration of a variable, or by a function that makes one."""
        end = offset + len(reference.name)
        after = self.text[offset : end + _LONGEST_STATEMENT]
        if template := _template_arguments(after[len(reference.name) :]):
            reference = reference._replace(template_arguments=len(template))
        opening = rb"\w+\x01*\("
        if _CONSTRUCTS.search(before):
            opening = rb"\w+\x01*>\("
        elif self._is_in_function(self.block_at(offset)):
            opening = rb"\w+\x01*(?: \w+)?\("
        if not (call := re.match(opening, _hide_templates(after))):
            return reference
        arguments, end = _arguments(self.text, offset + call.end())
        is_discarded = self.text.startswith(b";", end) and not re.search(rb"=|\breturn\b|<<", before)
        return reference._replace(arguments=len(arguments), is_discarded=is_discarded)


def _hide_templates(text: bytes) -> bytes:
    """Cover each list of template arguments, so that its commas and brackets mean nothing. Offsets stay true."""
    while b"<" in text and (hidden := _ANGLES.sub(lambda match: _HIDDEN * len(match[0]), text)) != text:
        text = hidden
    return text


def _template_arguments(text: bytes) -> tuple[bytes, ...] | None:
    """Split the list in angle brackets with which `text` starts."""
    hidden = _hide_templates(b"T" + text)[1:]
    length = len(hidden) - len(hidden.lstrip(_HIDDEN))
    if not length:
        return None
    return _arguments(text[1 : length - 1] + b")", 0)[0]


def _arguments(code: bytes, start: int) -> tuple[tuple[bytes, ...], int]:
    """Split as `split_arguments` does, but not at a comma in a list of template arguments."""
    parts, end = split_arguments(code, start)
    arguments: list[bytes] = []
    for part in parts:
        if arguments and re.search(rb"\w<(?![<=])", _hide_templates(arguments[-1])):
            arguments[-1] += b", " + part
        else:
            arguments.append(part)
    return tuple(arguments), end


def accepts(parameters: tuple[bytes, ...], count: int) -> bool:
    """Tell whether a function or a template with these parameters can be given `count` arguments."""
    required = [parameter for parameter in parameters if b"=" not in parameter and b"..." not in parameter]
    if required == [b"void"]:
        return count == 0
    return len(required) <= count and (count <= len(parameters) or b"..." in b"".join(parameters))


def parameter_name(parameter: bytes) -> bytes:
    return parameter.partition(b"=")[0].removeprefix(parameter_type(parameter)).strip()


def parameter_type(parameter: bytes) -> bytes:
    """Leave out a parameter's name and its default."""
    declared = parameter.partition(b"=")[0].strip()
    return re.sub(rb"(?<!const)(?<=[\w>*&])(?: |(?<=[*&]))[a-z_]\w*\Z", b"", declared)


def outer_names(type_: bytes) -> list[bytes]:
    """List the words of a type that are outside its template arguments."""
    return re.findall(rb"\w+", _hide_templates(type_))
