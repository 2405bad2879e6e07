"""Gives a wheel the LLVM headers that it leaves out: those of the nearest release, bridged to fit the wheel's MLIR.

A package manager does the download, since it knows the user's mirror and checks the package's checksum.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.builds.toolchain.recipes import versioned
from xlapatch.errors import Problem, Unavailable
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import locked, replace_file
from xlapatch.system.remarks import tell

_FOLDERS = ("llvm", "llvm-c")
_CONDAS = ("micromamba", "mamba", "conda")
_NETWORK_FAILED = re.compile(
    r"failure resolving|(Could not|Couldn't|Unable to) (connect|resolve)|CONNECTION FAILED", re.I
)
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
    prefix = _prefix(release)
    failures: list[Problem] = []
    with locked(prefix.parent):
        for fetch in (_from_apt, _from_conda):
            if release_of(prefix / "include") == release:
                break
            with tempfile.TemporaryDirectory(prefix=".part-", dir=prefix.parent) as scratch:
                try:
                    _keep(list(fetch(release, Path(scratch))), Path(scratch), prefix)
                except Unavailable as error:
                    failures += error.problems
    if release_of(prefix / "include") != release:
        command = shlex.join(["micromamba", *_conda_words(release, prefix)])
        hint = f"Run: {command}\nOr pass --include with a folder that has them."
        causes = "; ".join(failure.message for failure in failures)
        network = any(failure.network for failure in failures)
        raise Unavailable(f"the headers of LLVM {release} are missing: {causes}", hint, network=network)
    return prefix / "include"


def _prefix(release: int) -> Path:
    return CacheFolder.HEADERS.made() / f"llvm-{release}"


def _announce(package: str, size: int) -> None:
    folder = CacheFolder.HEADERS.path
    tell(f"Downloading {package} for LLVM's headers: {size / 1e6:,.0f} MB. They are kept in {folder}.")


def _keep(folders: Sequence[Path], scratch: Path, prefix: Path) -> None:
    if not all(folder.is_dir() for folder in folders):
        raise Unavailable("the package does not hold them", "")
    draft = scratch / "kept/include"
    draft.mkdir(parents=True)
    for folder in folders:
        folder.rename(draft / folder.name)
    shutil.rmtree(prefix, ignore_errors=True)
    draft.parent.rename(prefix)


def _from_apt(release: int, scratch: Path) -> Iterator[Path]:
    package = f"llvm-{release}-dev"
    listing = _run(["apt-get", "download", "--print-uris", package], scratch)
    if not (found := re.search(r"^'.+' (\S+) (\d+) \w+:\w+$", listing, re.MULTILINE)):
        raise Unavailable(f"apt-get lists no {package}", "")
    _announce(package, int(found[2]))
    _run(["apt-get", "download", package], scratch)
    _run(["dpkg-deb", "--extract", found[1], "files"], scratch)
    return (scratch / f"files/usr/include/{name}-{release}/{name}" for name in _FOLDERS)


def _from_conda(release: int, scratch: Path) -> Iterator[Path]:
    program = next(filter(shutil.which, _CONDAS), _CONDAS[0])
    command = [program, *_conda_words(release, scratch / "files")]
    plan = _run([*command, "--dry-run", "--json"], scratch)
    try:
        wanted = json.JSONDecoder().raw_decode(plan, plan.index("{"))[0]["actions"].get("FETCH", [])
    except (ValueError, LookupError):
        raise Unavailable(f"{program} lists no llvmdev {release}", "") from None
    for package in wanted:
        _announce(package["fn"], package["size"])
    _run(command, scratch)
    return (scratch / "files/include" / name for name in _FOLDERS)


def _conda_words(release: int, prefix: Path) -> list[str]:
    channel = ["--override-channels", "--channel", "conda-forge"]
    return ["create", "--yes", "--no-deps", "--prefix", str(prefix), *channel, f"llvmdev={release}"]


def _run(command: Sequence[str], folder: Path) -> str:
    if not shutil.which(command[0]):
        raise Unavailable(f"{command[0]} is not installed", "")
    lines: list[str] = []
    if processes.run(command, lines.append, cwd=folder, env={**os.environ, "LC_ALL": "C"}) != 0:
        errors = [line.strip() for line in lines if re.match(r"E: |error|critical", line, re.IGNORECASE)]
        cause = re.sub(r"\w+://\S+ *", "", next(iter(errors), "it failed"))  # An address may hold a password.
        raise Unavailable(f"{command[0]}: {cause}", "", network=any(map(_NETWORK_FAILED.search, lines)))
    return "\n".join(lines)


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
