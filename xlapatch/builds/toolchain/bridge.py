"""Lets a wheel's MLIR headers be read with the headers of an older LLVM.

The wheels leave LLVM's headers out, and XLA follows LLVM's main branch, so the newest release is always behind.
What is written here gives the right types and the wrong behaviour. Code that uses it must not be run.
"""

import re
from pathlib import Path

from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import replace_file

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
_MAP = "llvm/ADT/DenseMap.h"
_RESERVED_KEYS = (b"getEmptyKey", b"getTombstoneKey")
_NO_KEY = b"(*(KeyT *)nullptr)"
_SYMBOLS = re.compile(rb"4llvm(?:12DenseMapBase|8Repeated)")


def bridge(mlir: Path, llvm: Path) -> Path | None:
    """A folder to search before `llvm`, if the two need one."""

    def text(path: Path) -> bytes:
        return path.read_bytes() if path.is_file() else b""

    files = {}
    if _REPEATED.encode() in text(mlir / "mlir/IR/TypeRange.h") and not (llvm / _REPEATED).exists():
        files[_REPEATED] = _REPEATED_TEXT
    # Newer keys have no reserved values, so the map must not ask them for any.
    type_id, original = text(mlir / "mlir/Support/TypeID.h"), text(llvm / _MAP)
    lacking = [name for name in _RESERVED_KEYS if type_id and name not in type_id]
    if lacking and (edited := re.sub(rb"KeyInfoT::(?:%s)\(\)" % b"|".join(lacking), _NO_KEY, original)) != original:
        files[_MAP] = edited
    if not files:
        return None
    folder = CacheFolder.BRIDGES.made() / cache.key(sorted(files.items()))
    for path, content in files.items():
        if not (folder / path).is_file():
            replace_file(folder / path, content)
    return folder


def is_used_by(compiled: Path) -> bool:
    return bool(_SYMBOLS.search(compiled.read_bytes()))
