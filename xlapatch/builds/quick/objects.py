"""An object file as a graph of its functions and variables, and how two such objects differ.

The compiler is told to put each function and variable in a section of its own, and to optimise nothing. So a section
stands for one thing in the source, and its relocations name all that it calls or reads.
"""

import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from xlapatch.builds.quick.guest import elf

# clang numbers lambdas and private variables through the whole file, so adding one renames all that follow.
_SERIAL_NUMBER = re.compile(r"\d+\$_\d+|\.\d+$")
_HANDLER_TABLE = ".gcc_except_table"


@dataclass(eq=False)
class Definition:
    """One function or variable. A file's static initialisers share a section, and so are one."""

    section: int
    content: tuple[object, ...]
    """All of it but for what it refers to."""
    is_code: bool
    is_state: bool
    """Whether it can change while the program runs."""
    name: str = ""
    symbols: list[str] = field(default_factory=list)
    """The names by which other files can refer to it."""
    is_weak: bool = False
    """True for what is inline or a template: every file that uses it has a copy."""
    is_hidden: bool = False
    """Whether the file's code refers to it directly, so that the wheel's cannot stand in for it."""
    references: list["Definition | str"] = field(default_factory=list)
    """What is private to the file is given itself, and all else by its symbol."""

    @property
    def symbols_used(self) -> list[str]:
        return [reference for reference in self.references if isinstance(reference, str)]


class ObjectFile:
    def __init__(self, path: Path) -> None:
        self._elf = elf.Elf(path)
        self._symbols = list(self._elf.symbols())
        self._names = [self._elf.name_of(section) for section in self._elf.sections]
        definitions = filter(None, map(self._definition, range(len(self._names))))
        self._by_section = {definition.section: definition for definition in definitions}
        self.defined: dict[str, Definition] = {}
        self._read_symbols()
        self._read_references()
        lists = (index for index, section in enumerate(self._elf.sections) if section.type == elf.INIT_ARRAY)
        self._lists = [self._by_section[index] for index in lists]
        self.initialisers = [function for entry in self._lists for function in self.used_by(entry)]
        self._users: dict[Definition, list[Definition]] = defaultdict(list)
        for user in self._by_section.values():
            for used in self.used_by(user):
                self._users[used].append(user)

    def used_by(self, user: Definition) -> list[Definition]:
        found = []
        for reference in user.references:
            if isinstance(reference, Definition):
                found.append(reference)
            elif reference in self.defined:
                found.append(self.defined[reference])
        return found

    @cached_property
    def mentioned(self) -> set[str]:
        """The symbols that the file shares with others, whether it defines them or not."""
        return {symbol.name for symbol in self._symbols if symbol.binding != elf.LOCAL}

    @property
    def undefined(self) -> set[str]:
        return self.mentioned - self.defined.keys()

    def users_of(self, used: Definition) -> list[Definition]:
        return self._users[used]

    def rewritten(self, imported: Collection[str], exported: Collection[str], run: Collection[Definition]) -> bytes:
        """The file as the plugin needs it.

        The wheel is left to define `imported`, `exported` can be seen from outside even if it is inline, and no
        initialiser runs but those in `run`.
        """
        data, table = bytearray(self._elf.data), self._elf.first(elf.SYMTAB)
        assert table
        for index, symbol in enumerate(self._symbols):
            at = table.offset + index * elf.SYMBOL.size
            name_at, info, _, *place = elf.SYMBOL.unpack_from(data, at)
            if symbol.binding != elf.LOCAL and symbol.name in imported:
                elf.SYMBOL.pack_into(data, at, name_at, elf.GLOBAL << 4 | symbol.type, 0, elf.UNDEF, 0, 0)
            elif symbol.binding != elf.LOCAL and symbol.visibility and symbol.name in exported:
                elf.SYMBOL.pack_into(data, at, name_at, info, elf.PROTECTED, *place)
        # The linker keeps the first group of a name. If that no longer defines its symbol, every use would be null.
        for section in self._elf.sections:
            if section.type == elf.GROUP and self._symbols[section.info].name in imported:
                data[section.offset] = 0  # It is then a plain group, which displaces no other.
        for entry in self._lists:
            if not any(function in run for function in self.used_by(entry)):
                section = self._elf.sections[entry.section]
                at = self._elf.headers_at + entry.section * elf.SECTION_HEADER.size
                elf.SECTION_HEADER.pack_into(data, at, *section._replace(flags=section.flags | elf.EXCLUDE))
        return bytes(data)

    def _definition(self, index: int) -> Definition | None:
        section, name = self._elf.sections[index], self._names[index]
        if not section.flags & elf.ALLOC or section.flags & elf.MERGE or name == ".eh_frame":
            return None
        is_state = bool(section.flags & elf.WRITE) and not name.startswith((".data.rel.ro", ".init_array"))
        content = (section.size, self._elf.content(section))
        return Definition(index, content, bool(section.flags & elf.EXECINSTR), is_state)

    def _read_symbols(self) -> None:
        for symbol in self._symbols:
            definition = self._by_section.get(symbol.section)
            if not definition or symbol.type == elf.SECTION:
                continue
            definition.name = symbol.name
            if symbol.binding != elf.LOCAL:
                definition.symbols.append(symbol.name)
                definition.is_weak = symbol.binding != elf.GLOBAL
                definition.is_hidden = bool(symbol.visibility)
                self.defined[symbol.name] = definition
            elif definition.is_state:  # Two variables with one first value are still two.
                definition.content += (_SERIAL_NUMBER.sub("", symbol.name),)
            elif symbol.name.startswith("_ZTS"):  # The name of a type, as text.
                definition.content = (_SERIAL_NUMBER.sub("", symbol.name),)

    def _read_references(self) -> None:
        for section in self._elf.sections:
            if section.type == elf.RELA and (user := self._by_section.get(section.info)):
                relocations = self._elf.relocations(section)
                user.content += tuple((at, kind, self._refer(user, to, addend)) for at, kind, to, addend in relocations)
        # Only the unwinder's own table refers to a function's exception handlers.
        tables = {name: index for index, name in enumerate(self._names) if name.startswith(_HANDLER_TABLE)}
        for index, function in self._by_section.items():
            if table := tables.get(_HANDLER_TABLE + self._names[index].removeprefix(".text")):
                function.references.append(self._by_section[table])

    def _refer(self, user: Definition, index: int, addend: int) -> object:
        """Note what one relocation refers to, and return the rest of its meaning."""
        symbol = self._symbols[index]
        if symbol.binding != elf.LOCAL:
            user.references.append(symbol.name)
            return symbol.name, addend
        if symbol.section in self._by_section:
            user.references.append(self._by_section[symbol.section])
            return symbol.value + addend
        # It is a literal in a pool, where its place depends on all the others.
        pool, at = self._elf.sections[symbol.section], symbol.value
        if symbol.type == elf.SECTION:
            at, addend = addend, 0
        if pool.flags & elf.STRINGS and pool.entry_size == 1:
            return self._elf.string(pool, at), addend
        end = at + pool.entry_size
        if pool.flags & elf.STRINGS:
            end = pool.size
        return self._elf.data[pool.offset + at : pool.offset + end], addend


def sharing_state(path: Path, is_exported: Callable[[str], bool]) -> bytes:
    """Rewrite an object that is linked whole, so that it uses the wheel's copy of each inline variable."""
    file = ObjectFile(path)
    variables = (name for name, part in file.defined.items() if part.is_weak and part.is_state and not part.is_hidden)
    return file.rewritten(set(filter(is_exported, variables)), (), file.initialisers)


def demangle(symbols: Iterable[str]) -> dict[str, str]:
    """Give each symbol's name as C++ writes it."""
    names = {symbol: symbol for symbol in symbols}
    if mangled := [symbol for symbol in names if symbol.startswith("_Z")]:
        output = subprocess.check_output(["c++filt", "--no-recurse-limit"], input="\n".join(mangled), text=True)
        names.update(zip(mangled, output.splitlines(), strict=True))
    return names


def differences(pairs: Iterable[tuple[Definition, Definition]]) -> set[Definition]:
    """Compare each stock definition with its patched twin, and return the patched ones that differ.

    What is private to a file has no reliable name. So it is paired by who refers to it, and compared in its turn.
    """
    pending = list(pairs)
    seen, differing = set(pending), set()
    while pending:
        stock, patched = pending.pop()
        if stock.content != patched.content or len(stock.references) != len(patched.references):
            differing.add(patched)
            continue
        for old, new in zip(stock.references, patched.references, strict=True):
            if isinstance(old, Definition) and isinstance(new, Definition) and (old, new) not in seen:
                seen.add((old, new))
                pending.append((old, new))
    return differing
