"""Lets a wheel's MLIR headers be read with the headers of an older LLVM.

The wheels leave LLVM's headers out, and XLA follows LLVM's main branch, so the newest release is always behind.
What is written here gives the right types and the wrong behaviour. Code that uses it must not be run.
"""

import re
from pathlib import Path

from xlapatch.check import cache
from xlapatch.disk.folder import replace_file

_REPEATED = "llvm/ADT/Repeated.h"
_REPEATED_TEXT = b"""\
#pragma once
#include <cstddef>
namespace llvm {
template <typename T>
struct alignas(8) Repeated {
  T storage;
  std::size_t count;
  std::size_t size() const { return count; }
  const T& value() const { return storage; }
};
}
"""
_TOMBSTONE = b"getTombstoneKey"
_SYMBOLS = re.compile(rb"4llvm(?:12DenseMapBase|8Repeated)")


def bridge(mlir: Path, llvm: Path) -> Path | None:
    """A folder to search before `llvm`, if the two need one."""

    def text(path: Path) -> bytes:
        return path.read_bytes() if path.is_file() else b""

    files = {}
    if _REPEATED.encode() in text(mlir / "mlir/IR/TypeRange.h") and not (llvm / _REPEATED).exists():
        files[_REPEATED] = _REPEATED_TEXT
    type_id = text(mlir / "mlir/Support/TypeID.h")
    if type_id and _TOMBSTONE not in type_id:  # Newer keys have no tombstone, so the maps must not ask for one.
        for header in (llvm / "llvm/ADT").glob("*.h"):
            if b"::" + _TOMBSTONE in (content := text(header)):
                files[f"llvm/ADT/{header.name}"] = content.replace(b"::" + _TOMBSTONE, b"::getEmptyKey")
    if not files:
        return None
    folder = cache.folder("bridges") / cache.key(sorted(files.items()))
    for path, content in files.items():
        if not (folder / path).is_file():
            replace_file(folder / path, content)
    return folder


def is_used_by(compiled: Path) -> bool:
    return bool(_SYMBOLS.search(compiled.read_bytes()))
