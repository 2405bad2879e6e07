"""Finds the headers of the LLVM release that goes with a wheel, or gets them from a distribution's package.

The package manager does the download, since it knows the user's mirror and checks the package's checksum.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from xlapatch.builds.toolchain.recipes import versioned
from xlapatch.errors import Unavailable
from xlapatch.system import processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.lock import locked
from xlapatch.system.remarks import tell

FOLDERS = ("llvm", "llvm-c")
_CONDAS = ("micromamba", "mamba", "conda")
_NETWORK_FAILED = re.compile(
    r"failure resolving|(Could not|Couldn't|Unable to) (connect|resolve)|CONNECTION FAILED", re.I
)
_Announce = Callable[[str, int], None]


class _NotFetched(Exception):
    """One package manager cannot supply the headers."""


class _Unreachable(_NotFetched):
    """That is because the network failed."""


def release_of(folder: Path) -> int | None:
    """The major version of the headers in `folder`."""
    config = folder / "llvm/Config/llvm-config.h"
    found = re.search(rb"#define LLVM_VERSION_MAJOR (\d+)", config.read_bytes()) if config.is_file() else None
    return int(found[1]) if found else None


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
    prefix, causes, network = _prefix(release), [], False

    def announce(package: str, size: int) -> None:
        tell(f"Downloading {package} for LLVM's headers: {size / 1e6:,.0f} MB. They are kept in {prefix}.")

    with locked(prefix.parent):
        for fetch in (_from_apt, _from_conda):
            if release_of(prefix / "include") == release:
                break
            with tempfile.TemporaryDirectory(prefix=".part-", dir=prefix.parent) as scratch:
                try:
                    _keep(list(fetch(release, Path(scratch), announce)), Path(scratch), prefix)
                except _NotFetched as cause:
                    causes.append(str(cause))
                    network = network or isinstance(cause, _Unreachable)
    if release_of(prefix / "include") != release:
        command = shlex.join(["micromamba", *_conda_words(release, prefix)])
        hint = f"Run: {command}\nOr pass --include with a folder that has them."
        raise Unavailable(f"the headers of LLVM {release} are missing: {'; '.join(causes)}", hint, network=network)
    return prefix / "include"


def _prefix(release: int) -> Path:
    return CacheFolder.HEADERS.made() / f"llvm-{release}"


def _keep(folders: Sequence[Path], scratch: Path, prefix: Path) -> None:
    if not all(folder.is_dir() for folder in folders):
        raise _NotFetched("the package does not hold them")
    draft = scratch / "kept/include"
    draft.mkdir(parents=True)
    for folder in folders:
        folder.rename(draft / folder.name)
    shutil.rmtree(prefix, ignore_errors=True)
    draft.parent.rename(prefix)


def _from_apt(release: int, scratch: Path, announce: _Announce) -> Iterator[Path]:
    package = f"llvm-{release}-dev"
    listing = _run(["apt-get", "download", "--print-uris", package], scratch)
    if not (found := re.search(r"^'.+' (\S+) (\d+) \w+:\w+$", listing, re.MULTILINE)):
        raise _NotFetched(f"apt-get lists no {package}")
    announce(package, int(found[2]))
    _run(["apt-get", "download", package], scratch)
    _run(["dpkg-deb", "--extract", found[1], "files"], scratch)
    return (scratch / f"files/usr/include/{name}-{release}/{name}" for name in FOLDERS)


def _from_conda(release: int, scratch: Path, announce: _Announce) -> Iterator[Path]:
    program = next(filter(shutil.which, _CONDAS), _CONDAS[0])
    command = [program, *_conda_words(release, scratch / "files")]
    plan = _run([*command, "--dry-run", "--json"], scratch)
    try:
        wanted = json.JSONDecoder().raw_decode(plan, plan.index("{"))[0]["actions"].get("FETCH", [])
    except (ValueError, LookupError):
        raise _NotFetched(f"{program} lists no llvmdev {release}") from None
    for package in wanted:
        announce(package["fn"], package["size"])
    _run(command, scratch)
    return (scratch / "files/include" / name for name in FOLDERS)


def _conda_words(release: int, prefix: Path) -> list[str]:
    channel = ["--override-channels", "--channel", "conda-forge"]
    return ["create", "--yes", "--no-deps", "--prefix", str(prefix), *channel, f"llvmdev={release}"]


def _run(command: Sequence[str], folder: Path) -> str:
    if not shutil.which(command[0]):
        raise _NotFetched(f"{command[0]} is not installed")
    lines: list[str] = []
    if processes.run(command, lines.append, cwd=folder, env={**os.environ, "LC_ALL": "C"}) != 0:
        errors = [line.strip() for line in lines if re.match(r"E: |error|critical", line, re.IGNORECASE)]
        cause = re.sub(r"\w+://\S+ *", "", errors[0]) if errors else "it failed"  # An address may hold a password.
        kind = _Unreachable if any(map(_NETWORK_FAILED.search, lines)) else _NotFetched
        raise kind(f"{command[0]}: {cause}")
    return "\n".join(lines)
