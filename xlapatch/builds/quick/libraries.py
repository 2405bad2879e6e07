"""What a wheel's libraries define, and which of their calls the dynamic loader can send elsewhere."""

import contextlib
import hashlib
import re
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.quick.guest import elf
from xlapatch.errors import Unavailable
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import drafting

_GPU_TABLE = "_ZN4pjrt10gpu_plugin13GetGpuPjrtApiEv"
_HINT = "Use the Linux x86-64 wheel of tensorflow or tf-nightly, not the CPU one."
OF_THE_SYSTEM = re.compile(
    r"(?!_Z)[a-z_].*|_Z(n[wa]|d[la]).*|_Z(T[VIST])?(N[KRO]*)?(S[a-z]|9__gnu_cxx|10__cxxabi).*|_ZTI.{1,3}"
)
"""The symbols of the C and C++ libraries."""
_NAMED = re.compile(r"<([\w$.]+)(?:@[^>]*)?>$", re.MULTILINE)
_REACHES_OUT = re.compile(r"call|\*%|\*0x|%rip|%fs")
"""What an instruction has if it calls, jumps through a pointer, or uses a global or thread-local variable."""
_Row = tuple[int, int, bool, bool, int | None]


@dataclass(frozen=True)
class Address:
    library: str
    offset: int


@dataclass(frozen=True)
class WheelSymbol:
    is_exported: bool
    is_local: bool
    """Whether some library binds it to a definition of its own, which no plugin can replace."""
    slots: tuple[Address, ...]
    """In each library that reaches it through the loader, a place where the loader puts its address."""


class Libraries:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._files = paths, [_open(path) for path in paths]
        self._index: sqlite3.Connection | None = None
        offsets = {path.name: file.extent_of(_GPU_TABLE).start for path, file in zip(paths, self._files, strict=True)}
        self.api = next((Address(library, offset) for library, offset in offsets.items() if offset), None)
        """The function that gives the wheel's table of the PJRT C API. It is local, so only its address finds it.

        Wheels from before April 2026 have none, and neither do the CPU wheels.
        """

    def source_names(self) -> set[str]:
        """The names, without their folders, of the files that the libraries were compiled from."""
        return {name for path in self._paths for name in cache.remembered("files", path, _source_names).split("\n")}

    def symbol(self, name: str) -> WheelSymbol:
        query = "SELECT library, exported, local, slot FROM symbols WHERE name = ?"
        rows = self.index().execute(query, (_key(name),)).fetchall()
        slots = tuple(Address(self._paths[library].name, slot) for library, _, _, slot in rows if slot is not None)
        return WheelSymbol(any(row[1] for row in rows), any(row[2] for row in rows), slots)

    def provides(self, name: str) -> bool:
        """Return True if the wheel, or a library of the system's, has some definition of a symbol."""
        found = self.symbol(name)
        return found.is_exported or found.is_local or bool(OF_THE_SYSTEM.fullmatch(name))

    def used_by(self, function: str) -> list[str]:
        """List what the wheel's machine code for `function` calls or refers to, once for each time that it does."""
        return _NAMED.findall(self._instructions(function))

    def only_computes(self, function: str) -> bool:
        """Return True if the wheel's machine code for `function` touches nothing but what its caller hands it."""
        code = re.sub(rf"<{re.escape(function)}\+\w+>", "", self._instructions(function))
        return bool(code) and "<" not in code and not _REACHES_OUT.search(code)

    def _instructions(self, function: str) -> str:
        def disassemble(library: Path) -> str:
            extent = self._files[self._paths.index(library)].extent_of(function)
            if not extent:
                return ""
            span = (f"--start-address={extent.start}", f"--stop-address={extent.stop}")
            code = processes.capture(["objdump", "--disassemble", "--no-show-raw-insn", *span, library]).text
            return "".join(re.findall(r":\t(.*\n)", f"{code}\n"))

        return "".join(cache.remembered(f"code of {function}", path, disassemble) for path in self._paths)

    def index(self) -> sqlite3.Connection:
        """Open the index of the symbols. Making it takes ten seconds, once for each wheel."""
        if not self._index:
            stamps = [(library, cache.stamp(library)) for library in self._paths]
            path = CacheFolder.SYMBOLS.made() / f"{cache.key(stamps)}.sqlite"
            if not path.is_file():
                self._write_index(path)
            path.touch()
            CacheFolder.SYMBOLS.evict()
            self._index = sqlite3.connect(path)
        return self._index

    def _write_index(self, path: Path) -> None:
        try:
            with drafting(path) as draft, contextlib.closing(sqlite3.connect(draft)) as database, database:
                database.execute("CREATE TABLE symbols (name, library, exported, local, slot)")
                for library, file in enumerate(self._files):
                    database.executemany("INSERT INTO symbols VALUES (?, ?, ?, ?, ?)", _rows(library, file))
                database.execute("CREATE INDEX by_name ON symbols (name)")
        except sqlite3.OperationalError as error:
            raise Unavailable(str(error), "Check the free disk space, and build again.", str(path)) from None


def _open(path: Path) -> elf.Elf:
    try:
        file = elf.Elf(path)
    except ValueError as error:
        raise Unavailable(str(error), _HINT) from None
    if not file.first(elf.SYMTAB):
        raise Unavailable(f"{path} is stripped, so it does not tell which functions are local to it", _HINT)
    return file


def _source_names(library: Path) -> str:
    return "\n".join(symbol.name for symbol in elf.Elf(library).symbols(local=True, of_type=elf.FILE))


def _key(name: str) -> int:
    """The names themselves would make the index ten times as large."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), signed=True)


def _rows(library: int, file: elf.Elf) -> Iterator[_Row]:
    for symbol in file.symbols(local=True):
        if symbol.type != elf.FILE:
            yield _key(symbol.name), library, False, True, None
    tables = (section for section in file.sections if section.type == elf.RELA)
    slots = {index: at for table in tables for at, _, index, addend in file.relocations(table) if not addend}
    # A library that was linked with -Bsymbolic has no relocation for any function of its own.
    relocated = (symbol for index, symbol in enumerate(file.symbols(elf.DYNSYM)) if index in slots)
    binds_itself = not any(symbol.section != elf.UNDEF and symbol.type == elf.FUNC for symbol in relocated)
    for index, symbol in enumerate(file.symbols(elf.DYNSYM)):
        is_defined = symbol.section != elf.UNDEF
        is_local = is_defined and (bool(symbol.visibility) or (binds_itself and symbol.type == elf.FUNC))
        yield _key(symbol.name), library, is_defined, is_local, slots.get(index)
