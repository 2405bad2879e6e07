"""What a wheel's libraries define, and which of their calls the dynamic loader can send elsewhere."""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.quick.guest import elf
from xlapatch.errors import Unavailable
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder

_GPU_TABLE = "_ZN4pjrt10gpu_plugin13GetGpuPjrtApiEv"
_HINT = "Use the Linux x86-64 wheel of tensorflow or tf-nightly, not the CPU one."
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
        offsets = {path.name: file.address_of(_GPU_TABLE) for path, file in zip(paths, self._files, strict=True)}
        if not any(offsets.values()):
            raise Unavailable("the wheel does not hold the PJRT C API", _HINT)
        self.api = next(Address(library, offset) for library, offset in offsets.items() if offset)
        """The function that gives the wheel's table of the PJRT C API. It is local, so only its address finds it."""

    def source_names(self) -> set[str]:
        """The names, without their folders, of the files that the libraries were compiled from."""
        return {symbol.name for file in self._files for symbol in file.symbols(local=True, of_type=elf.FILE)}

    def symbol(self, name: str) -> WheelSymbol:
        query = "SELECT library, exported, local, slot FROM symbols WHERE name = ?"
        rows = self.index().execute(query, (_key(name),)).fetchall()
        slots = tuple(Address(self._paths[library].name, slot) for library, _, _, slot in rows if slot is not None)
        return WheelSymbol(any(row[1] for row in rows), any(row[2] for row in rows), slots)

    def index(self) -> sqlite3.Connection:
        """Open the index of the symbols. Making it takes ten seconds, once for each wheel."""
        if not self._index:
            path = CacheFolder.SYMBOLS.made() / f"{cache.key([(it, cache.stamp(it)) for it in self._paths])}.sqlite"
            if not path.is_file():
                self._write_index(path)
            path.touch()
            CacheFolder.SYMBOLS.evict()
            self._index = sqlite3.connect(path)
        return self._index

    def _write_index(self, path: Path) -> None:
        draft = path.with_name(f".{path.stem}.{os.getpid()}")
        try:
            with contextlib.closing(sqlite3.connect(draft)) as database, database:
                database.execute("CREATE TABLE symbols (name, library, exported, local, slot)")
                for library, file in enumerate(self._files):
                    database.executemany("INSERT INTO symbols VALUES (?, ?, ?, ?, ?)", _rows(library, file))
                database.execute("CREATE INDEX by_name ON symbols (name)")
            draft.replace(path)
        except sqlite3.OperationalError as error:
            raise Unavailable(str(error), "Check the free disk space, and build again.", str(path)) from None
        finally:
            draft.unlink(missing_ok=True)


def _open(path: Path) -> elf.Elf:
    try:
        file = elf.Elf(path)
    except ValueError as error:
        raise Unavailable(str(error), _HINT) from None
    if not file.first(elf.SYMTAB):
        raise Unavailable(f"{path} is stripped, so it does not tell which functions are local to it", _HINT)
    return file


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
