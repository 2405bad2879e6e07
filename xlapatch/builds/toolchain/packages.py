"""Unpacks a package of Debian's or conda-forge's into a folder, and installs nothing on the system.

A package manager does the download, since it knows the user's mirror and checks the package's checksum.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import Problem, Unavailable
from xlapatch.system import processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import locked
from xlapatch.system.remarks import tell

_CONDAS = ("micromamba", "mamba", "conda")
_NETWORK_FAILED = re.compile(
    r"failure resolving|(Could not|Couldn't|Unable to) (connect|resolve)|CONNECTION FAILED", re.I
)


@dataclass(frozen=True)
class Package:
    unpack: Callable[[str, Path, str], None]
    """`from_apt` or `from_conda`."""
    name: str
    wanted: Sequence[str]
    """The files or folders of it to keep."""


def obtain(folder: Path, packages: Sequence[Package], what: str, hint: str) -> None:
    """Fill `folder` from the first of `packages` that can be had, unless it exists. `what` names its content."""
    failures: list[Problem] = []
    with locked(CacheFolder.HEADERS.made()):
        for package in packages:
            if not folder.is_dir():
                try:
                    _keep(package, folder, what)
                except Unavailable as error:
                    failures += error.problems
    if not folder.is_dir():
        causes = "; ".join(failure.message for failure in failures)
        raise Unavailable(f"{what} cannot be had: {causes}", hint, network=any(failure.network for failure in failures))


def _keep(package: Package, folder: Path, what: str) -> None:
    with tempfile.TemporaryDirectory(prefix=".part-", dir=CacheFolder.HEADERS.path) as scratch:
        files, draft = Path(scratch, "files"), Path(scratch, "kept")
        package.unpack(package.name, files, what)
        draft.mkdir()
        for path in package.wanted:
            if not (files / path).exists():
                raise Unavailable(f"{package.name} has no {path}", "")
            (files / path).rename(draft / os.path.basename(path))
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)


def from_apt(package: str, target: Path, what: str) -> None:
    listing = _run(["apt-get", "download", "--print-uris", package], target.parent)
    found = re.search(r"^'.+' (\S+) (\d+) \w+:\w+$", listing, re.MULTILINE)
    if not found:
        raise Unavailable(f"apt-get lists no {package}", "")
    _announce(package, int(found[2]), what)
    _run(["apt-get", "download", package], target.parent)
    _run(["dpkg-deb", "--extract", found[1], target.name], target.parent)


def from_conda(package: str, target: Path, what: str) -> None:
    program = next(filter(shutil.which, _CONDAS), _CONDAS[0])
    command = [program, *conda_words(package, target)]
    plan = _run([*command, "--dry-run", "--json"], target.parent)
    try:
        downloads = json.JSONDecoder().raw_decode(plan, plan.index("{"))[0]["actions"].get("FETCH", [])
    except (ValueError, LookupError):
        raise Unavailable(f"{program} lists no {package}", "") from None
    for download in downloads:
        _announce(download["fn"], download["size"], what)
    _run(command, target.parent)


def conda_words(package: str, prefix: Path) -> list[str]:
    channel = ["--override-channels", "--channel", "conda-forge"]
    return ["create", "--yes", "--no-deps", "--prefix", str(prefix), *channel, package]


def _announce(package: str, size: int, what: str) -> None:
    tell(f"Downloading {package} for {what}: {size / 1e6:,.0f} MB. It is kept in {CacheFolder.HEADERS.path}.")


def _run(command: Sequence[str], folder: Path) -> str:
    if not shutil.which(command[0]):
        raise Unavailable(f"{command[0]} is not installed", "")
    code, lines = processes.capture(command, cwd=folder, env={**os.environ, "LC_ALL": "C"})
    if code != 0:
        errors = [line.strip() for line in lines if re.match(r"E: |error|critical", line, re.IGNORECASE)]
        cause = re.sub(r"\w+://\S+ *", "", next(iter(errors), "it failed"))  # An address may hold a password.
        raise Unavailable(f"{command[0]}: {cause}", "", network=any(map(_NETWORK_FAILED.search, lines)))
    return "\n".join(lines)
