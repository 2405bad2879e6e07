"""Reads the sections, symbols and relocations of an x86-64 ELF file.

A wheel's libraries have nearly two million symbols, and one object of XLA has a hundred thousand relocations.
pyelftools needs minutes for those, and binutils does not show a section's bytes beside its relocations.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

# The values are the ELF specification's, and so are the names but for their prefixes.
SYMTAB, RELA, NOBITS, DYNSYM, INIT_ARRAY, GROUP, SYMTAB_SHNDX = 2, 4, 8, 11, 14, 17, 18
WRITE, ALLOC, EXECINSTR, MERGE, STRINGS, EXCLUDE = 1, 2, 4, 0x10, 0x20, 0x80000000
LOCAL, GLOBAL = 0, 1
FUNC, SECTION, FILE = 2, 3, 4
UNDEF, PROTECTED = 0, 3
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_X86_64 = 62
_RESERVED, _XINDEX = 0xFF00, 0xFFFF


class Section(NamedTuple):
    name_at: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    binding: int
    type: int
    visibility: int
    """0 is the default, the only one that lets the loader choose another library's definition."""
    section: int
    value: int


class Elf:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises ValueError for any other kind of file."""
        with open(path, "rb") as stream:
            self.data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        if self.data[:6] != b"\x7fELF\x02\x01" or self.data[18] != _X86_64:
            raise ValueError(f"{path} is not an ELF file for x86-64")
        self.headers_at, count, names = struct.unpack_from("<Q12xHH", self.data, 0x28)
        first = Section(*SECTION_HEADER.unpack_from(self.data, self.headers_at))  # It holds what 16 bits cannot.
        headers = self.data[self.headers_at : self.headers_at + (count or first.size) * SECTION_HEADER.size]
        self.sections = [Section(*fields) for fields in SECTION_HEADER.iter_unpack(headers)]
        if names == _XINDEX:
            names = first.link
        self._section_names = self.sections[names]

    def first(self, kind: int) -> Section | None:
        return next((section for section in self.sections if section.type == kind), None)

    def content(self, section: Section) -> bytes:
        if section.type == NOBITS:
            return b""
        return self.data[section.offset : section.offset + section.size]

    def string(self, section: Section, at: int) -> bytes:
        start = section.offset + at
        return self.data[start : self.data.find(b"\0", start)]

    def name_of(self, section: Section) -> str:
        return self.string(self._section_names, section.name_at).decode()

    def symbols(self, kind: int = SYMTAB, *, local: bool = False, of_type: int | None = None) -> Iterator[Symbol]:
        """The symbols of the table in order: all, or only the local ones. A stripped file has none in `SYMTAB`."""
        table, extended = self.first(kind), self.first(SYMTAB_SHNDX)
        if not table:
            return
        names = self.sections[table.link]
        if local:
            table = table._replace(size=table.info * SYMBOL.size)
        entries = self.content(table)
        for index, (name_at, info, other, section, value, _) in enumerate(SYMBOL.iter_unpack(entries)):
            if of_type is not None and info & 0xF != of_type:
                continue
            if section == _XINDEX and extended:
                (section,) = struct.unpack_from("<I", self.data, extended.offset + 4 * index)
            elif section >= _RESERVED:
                section = -1
            yield Symbol(self.string(names, name_at).decode(), info >> 4, info & 0xF, other & 3, section, value)

    def relocations(self, section: Section) -> Iterator[tuple[int, int, int, int]]:
        """The offset, type, index of the symbol and addend of each entry in a `RELA` section."""
        return _RELOCATION.iter_unpack(self.content(section))

    def extent_of(self, name: str) -> range:
        """Find the addresses of a symbol that the file defines, even a local one, without reading all the others."""
        table = self.first(SYMTAB)
        if not table:
            return range(0)
        for name_at in self._places(self.sections[table.link], name.encode() + b"\0"):
            for at in self._places(table, struct.pack("<I", name_at)):
                if at % SYMBOL.size == 0:
                    *_, section, value, size = SYMBOL.unpack_from(self.data, table.offset + at)
                    if section != UNDEF:
                        return range(value, value + size)
        return range(0)

    def _places(self, section: Section, wanted: bytes) -> Iterator[int]:
        at = section.offset - 1
        while (at := self.data.find(wanted, at + 1, section.offset + section.size)) >= 0:
            yield at - section.offset
