"""Tells which code depends on the layout of LLVM's classes.

A wheel's LLVM is some commit between two releases, and its headers are not in the wheel. A release's headers are near
enough to compile with, but a class may have another size there. So code that holds such a class must not be run.
"""

import functools
import mmap
import os
import re
from collections.abc import Collection
from typing import IO

from xlapatch.system.text import decode

DUMP_FLAGS = ["-Xclang", "-fdump-record-layouts"]
"""They have clang print every class that it lays out, with all that is nested in it."""
_STABLE = ("llvm::StringRef", "llvm::ArrayRef", "llvm::MutableArrayRef")
"""Each is a pointer and a length, in every release."""
_NOT_LISTED = ("llvm::", "std::", "absl::", "__gnu_cxx::", "(lambda ")
_RECORD = b"*** Dumping AST Record Layout\n"
_MEMBER = re.compile(rb"\|  +(?:const )?(?:class|struct|union) (llvm::\w+)([^\n]*)")
_HOLDS_NOTHING = re.compile(rb"(\(empty\)|[*&] ?(const )?\w+)$")
_ARGUMENTS = re.compile(r"<[^<>]*>")
_NAME = re.compile(r"((?:\w+::)*\w+)( const)?([*&]?)")
_ANONYMOUS = "(anonymous namespace)::"


def dependent_classes(dump: IO[bytes]) -> tuple[str, ...]:
    """From the output of `DUMP_FLAGS`, the classes that have one of LLVM's inside, without template arguments."""
    if not os.fstat(dump.fileno()).st_size:
        return ()
    holders = set()
    with mmap.mmap(dump.fileno(), 0, access=mmap.ACCESS_READ) as text:
        for member in _MEMBER.finditer(text):
            if member[1].decode() not in _STABLE and not _HOLDS_NOTHING.search(member[2]):
                start = text.rfind(_RECORD, 0, member.start()) + len(_RECORD)
                heading = decode(text[start : text.find(b"\n", start)], "replace")
                holders.add(heading.partition("| ")[2].partition(" ")[2].replace(_ANONYMOUS, ""))
    plain = {name for name in holders if "<" not in name}
    # A template that holds only what it is given, as std::optional does, is judged by its arguments where it is used.
    templates = {name for name in holders - plain if not _mentioned(name.partition("<")[2], plain, by_value=True)}
    return tuple(sorted({without_arguments(name) for name in plain | templates if not name.startswith(_NOT_LISTED)}))


def used_by_definition(signature: str, classes: tuple[str, ...]) -> str | None:
    """The class of LLVM's, or of `classes`, that the function with this demangled name may reach into."""
    signature = signature.replace(_ANONYMOUS, "")
    if signature.startswith("_Z"):  # c++filt is older than the compiler, and could not read it.
        return _spelled_in(signature, classes)
    if not _first_look(classes).search(signature):
        return None
    own = _mentioned(without_arguments(signature), classes, by_value=False)
    return own or _mentioned(signature, classes, by_value=True)


def used_by_call(signature: str, classes: tuple[str, ...]) -> str | None:
    """Likewise for a call into the wheel. Its caller needs a layout for LLVM's own functions, and to make an object."""
    name = without_arguments(signature.replace(_ANONYMOUS, "")).partition("(")[0]
    owner, _, member = name.rpartition("::")
    if name.startswith("llvm::") or member.lstrip("~") == owner.rpartition("::")[2]:
        return _mentioned(name, classes, by_value=False)
    return None


def _spelled_in(symbol: str, classes: tuple[str, ...]) -> str | None:
    """Find a class that a mangled name may mention. It spells each part of a name once, after that part's length."""
    if "4llvm" in symbol:
        return "one of LLVM's classes"
    return next((name for name in classes if all(f"{len(part)}{part}" in symbol for part in name.split("::"))), None)


@functools.cache
def _first_look(classes: tuple[str, ...]) -> re.Pattern[str]:
    """Passes over the thousands of names that cannot mention one of `classes`."""
    return re.compile(
        "|".join({"llvm::", *(re.escape(name) for name in classes if not name.startswith("mlir::")), "mlir::"})
    )


def _mentioned(text: str, classes: Collection[str], *, by_value: bool) -> str | None:
    for name, _, indirection in _NAME.findall(text):
        if by_value and indirection:
            continue
        parts = name.split("::")
        for owner in ("::".join(parts[:length]) for length in range(1, len(parts) + 1)):
            if owner in _STABLE:
                break
            if owner in classes or owner.startswith("llvm::"):
                return owner
    return None


def without_arguments(name: str) -> str:
    """A C++ name without its template arguments."""
    count = 1
    while count:
        name, count = _ARGUMENTS.subn("", name)
    return name
