"""Gives a wheel the LLVM headers that it leaves out: those of the nearest release, bridged to fit its MLIR."""

import contextlib
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.builds.toolchain import packages
from xlapatch.builds.toolchain.packages import Package
from xlapatch.builds.toolchain.recipes import versioned
from xlapatch.errors import Unavailable
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import replace_file
from xlapatch.system.remarks import tell

_FOLDERS = ("llvm", "llvm-c")
_REPEATED = b"""\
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
_ISA_RANGE = b"""
#ifndef XLAPATCH_ISA_RANGE
#define XLAPATCH_ISA_RANGE
namespace llvm {
template <typename To, typename Range>
auto make_isa_range(Range&& range) {
  auto is_one = [](auto&& item) { return isa<To>(item); };
  auto as_one = [](auto&& item) -> decltype(auto) { return cast<To>(item); };
  return map_range(make_filter_range(range, is_one), as_one);
}
}
#endif
"""
_BRIDGED_SYMBOLS = re.compile(rb"4llvm(?:12DenseMapBase|8Repeated|9MapVector)")


def release_of(folder: Path) -> int | None:
    """The major version of the headers in `folder`."""
    if found := re.search(rb"#define LLVM_VERSION_MAJOR (\d+)", _text(folder / "llvm/Config/llvm-config.h")):
        return int(found[1])
    return None


def among(folders: Sequence[Path]) -> Path | None:
    """Find the first of `folders` that holds LLVM's headers."""
    return next((folder for folder in folders if (folder / "llvm/ADT").is_dir()), None)


def _text(path: Path) -> bytes:
    if path.is_file():
        return path.read_bytes()
    return b""


def find(release: int | None) -> Path | None:
    """Headers of `release` that are in the cache or installed. Without a release, the newest that are installed."""
    if release and release_of(kept := _prefix(release) / "include") == release:
        return kept
    for program in filter(None, map(shutil.which, versioned("llvm-config"))):
        code, lines = processes.capture([program, "--includedir"], timeout=30)
        if code == 0 and lines:
            folder = Path(lines[0])
            if (folder / "llvm/ADT").is_dir() and release in (None, release_of(folder)):
                return folder
    return None


def obtain(release: int) -> Path:
    """Return the folder of the headers of `release`, or of the release before it if nobody has packaged that one.

    LLVM's main branch takes a new number weeks before the release that it leaves behind is made. The older headers are
    no less safe, since code that depends on the layout of LLVM's classes is never run.
    """
    try:
        return download(release)
    except Unavailable as error:
        older = find(release - 1)
        if not older and not error.problems[0].network:
            with contextlib.suppress(Unavailable):
                older = download(release - 1)
        if not older:
            raise
    tell(f"The headers of LLVM {release} cannot be had, so those of LLVM {release - 1} are used.")
    return older


def download(release: int) -> Path:
    """Put the headers of `release` in the cache, and return their folder."""
    prefix, package = _prefix(release), f"llvmdev={release}"
    choices = [
        Package(
            packages.from_apt, f"llvm-{release}-dev", [f"usr/include/{name}-{release}/{name}" for name in _FOLDERS]
        ),
        Package(packages.from_conda, package, [f"include/{name}" for name in _FOLDERS]),
    ]
    if (prefix / "include").is_dir() and release_of(prefix / "include") != release:  # The hint's command was cut short.
        shutil.rmtree(prefix)
    command = shlex.join(["micromamba", *packages.conda_words(package, prefix)])
    hint = f"Run: {command}\nOr pass --include with a folder that has them."
    packages.obtain(prefix / "include", choices, f"the headers of LLVM {release}", hint)
    return prefix / "include"


def _prefix(release: int) -> Path:
    return CacheFolder.HEADERS.made() / f"llvm-{release}"


def bridge(mlir: Path | None, llvm: Path | None) -> Path | None:
    """Make a folder to search before `llvm`, if the wheel's MLIR uses what those headers do not have yet.

    XLA follows LLVM's main branch, so the newest release is always behind. What is written here gives the right types
    and may give the wrong behaviour, so code that uses it must not be run.
    """
    if not (mlir and llvm):
        return None
    files = {path: text for path, text in _bridging_files(mlir, llvm) if text != _text(llvm / path)}
    if not files:
        return None
    folder = CacheFolder.BRIDGES.made() / cache.key(sorted(files.items()))
    for path, text in files.items():
        if not (folder / path).is_file():
            replace_file(folder / path, text)
    return folder


def _bridging_files(mlir: Path, llvm: Path) -> Iterator[tuple[str, bytes]]:
    path = "llvm/ADT/Repeated.h"
    if path.encode() in _text(mlir / "mlir/IR/TypeRange.h"):
        yield path, _text(llvm / path) or _REPEATED

    # Newer keys have no reserved values, so the map must not ask them for any.
    path = "llvm/ADT/DenseMap.h"
    type_id = _text(mlir / "mlir/Support/TypeID.h")
    if lacking := [name for name in (b"getEmptyKey", b"getTombstoneKey") if type_id and name not in type_id]:
        yield path, re.sub(rb"KeyInfoT::(?:%s)\(\)" % b"|".join(lacking), b"(*(KeyT *)nullptr)", _text(llvm / path))

    path = "llvm/ADT/MapVector.h"
    if re.search(rb"unsigned N>\s+class MapVector", _text(mlir / "mlir/Support/LLVM.h")):
        yield path, re.sub(rb"(, 0>)(>\s+class MapVector)", rb"\1, unsigned = 0\2", _text(llvm / path))

    path = "llvm/ADT/STLExtras.h"
    extras = _text(llvm / path)
    if b"make_isa_range" in _text(mlir / "mlir/IR/Block.h") and b"make_isa_range" not in extras:
        yield path, b'#include "llvm/Support/Casting.h"\n' + extras + _ISA_RANGE


def uses_bridge(compiled: Path) -> bool:
    return bool(_BRIDGED_SYMBOLS.search(compiled.read_bytes()))
