"""Gets wheels from the package index, with pip, which knows the user's index, proxy and credentials."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from xlapatch.errors import Unavailable
from xlapatch.repo.remote import public
from xlapatch.system import processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import replace_file
from xlapatch.system.remarks import tell

_SIZE = re.compile(r"(?:Downloading|Using cached) \S+\.whl \((.+)\)")
_NETWORK_FAILED = re.compile(r"connection broken|Max retries exceeded|Read timed out|HTTP error (5\d\d|429)", re.I)
# pip also logs a lost connection that it then made again, so any other cause that it names comes first.
_OTHER_CAUSE = re.compile(
    r"from versions: \d|DO NOT MATCH THE HASHES|ResolutionImpossible|not a supported wheel on this platform"
    r"|No space left on device|Disk quota exceeded|HTTP error 40[13]|40[13] (Client )?Error|CERTIFICATE_VERIFY_FAILED"
)


def nightlies(package: str) -> list[str]:
    """List the nightlies that pip could install here, oldest first, each as `NAME==VERSION`."""
    lines = _pip(["index", "versions", "--pre", package])
    found = {f"{package}=={version}" for version in re.findall(r"[\d.]+\.dev\d{8}\b", " ".join(lines))}
    if not found:
        raise _cannot_download(f"a list of nightlies of {package}", lines)
    return sorted(found, key=lambda name: (day_of(name), name))


def day_of(name: str) -> str:
    """Return the ISO date in a nightly's name, or nothing for another wheel."""
    found = re.search(r"\.dev(\d{4})(\d\d)(\d\d)\b", name)
    return "-".join(found.groups()) if found else ""


def nightly_of(package: str, day: str) -> str:
    """Return `NAME==VERSION` for the first nightly from `day` on, which is an ISO date, or else for the newest."""
    remembered = CacheFolder.ANSWERS.path / f"{package}-{day}"
    if remembered.is_file():
        return remembered.read_text()
    listed = nightlies(package)
    name = next((name for name in listed if day_of(name) >= day), listed[-1])
    if day_of(name) >= day:  # No later upload can be a better answer.
        replace_file(remembered, name.encode())
    return name


def download(requirement: str, folder: Path) -> Path:
    def announce(line: str) -> None:
        if size := _SIZE.search(line):  # pip states this before it starts.
            tell(f"Downloading {requirement}: {size[1]}. It is kept in {folder.parent}. Ctrl-C stops this.")

    options = ("--no-deps", "--only-binary=:all:", "--progress-bar=off", f"--dest={folder}")
    lines = _pip(["download", *options, requirement], announce)
    if not (wheel := next(folder.glob("*.whl"), None)):
        raise _cannot_download(requirement, lines)
    return wheel


def _pip(words: Sequence[str], watch: Callable[[str], None] = lambda line: None) -> list[str]:
    lines: list[str] = []

    def on_line(line: str) -> None:
        lines.append(line)
        watch(line)

    quiet = ("--disable-pip-version-check", "--no-input", "--no-cache-dir")
    processes.run([sys.executable, "-u", "-P", "-m", "pip", *words, *quiet], on_line)
    return lines


def _cannot_download(what: str, lines: Sequence[str]) -> Unavailable:
    reason = re.sub(r"https?://\S+", lambda url: public(url[0]), lines[-1] if lines else "")
    hint = "Check the network. Old nightlies get deleted: pass --wheel with another version, or with a .whl file."
    return Unavailable(f"pip cannot download {what}: {reason}", hint, network=pip_lost_network(lines))


def pip_lost_network(lines: Sequence[str]) -> bool:
    """Tell from pip's output whether it failed because the network did."""
    return any(map(_NETWORK_FAILED.search, lines)) and not any(map(_OTHER_CAUSE.search, lines))
