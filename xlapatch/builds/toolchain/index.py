"""Gets packages from the package index with pip, which knows the user's index, proxy and credentials.

pip is a dependency of xlapatch's own, so neither its environment nor the one that is built for has to come with it.
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from xlapatch.errors import Unavailable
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
_CHECK_INDEX = "Check the network, and pip's settings."


def pip_command(*words: str, python: str | Path = sys.executable) -> list[str]:
    """Spell a command that runs xlapatch's own pip on behalf of `python`."""
    command = [sys.executable, "-u", "-P", "-m", "pip", "--disable-pip-version-check", "--no-input"]
    if python != sys.executable:
        command.append(f"--python={python}")
    return [*command, *words]


def versions(package: str, *options: str, python: str = sys.executable) -> list[str]:
    """List the versions of `package` that `python` could install, oldest first."""
    command = pip_command("index", "versions", "--no-cache-dir", "--only-binary=:all:", *options, python=python)
    listing = processes.capture([*command, package])
    if found := re.search(r"^Available versions: (.+)", listing.text, re.MULTILINE):
        return sorted(found[1].split(", "), key=Version)
    raise _cannot_download(f"a list of the versions of {package}", listing.lines, _CHECK_INDEX)


def nightlies(package: str) -> list[str]:
    """List the nightlies that pip could install here, oldest first, each as `NAME==VERSION`."""
    found = [f"{package}=={version}" for version in versions(package, "--pre") if day_of(version)]
    if not found:
        raise Unavailable(f"the index has no nightlies of {package}", "Pass --wheel with NAME==VERSION.")
    return sorted(found, key=day_of)


def day_of(name: str) -> str:
    """Return the ISO date in a nightly's name, or nothing for another wheel."""
    if found := re.search(r"\.dev(\d{4})(\d\d)(\d\d)\b", name):
        return "-".join(found.groups())
    return ""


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
    lines = []

    def on_line(line: str) -> None:
        lines.append(line)
        if size := _SIZE.search(line):  # pip states this before it starts.
            tell(f"Downloading {requirement}: {size[1]}. It is kept in {folder.parent}. Ctrl-C stops this.")

    options = ("--no-deps", "--no-cache-dir", "--only-binary=:all:", "--progress-bar=off", f"--dest={folder}")
    processes.capture(pip_command("download", *options, requirement), on_line)
    if wheel := next(folder.glob("*.whl"), None):
        return wheel
    hint = "Check the network. Old nightlies get deleted: pass --wheel with another version, or with a .whl file."
    raise _cannot_download(requirement, lines, hint)


def install(requirements: Sequence[str], folder: Path, python: str) -> None:
    """Put `requirements`, and all that they need, in a folder of their own."""
    options = ("--only-binary=:all:", "--no-compile", f"--target={folder}")
    code, lines = processes.capture(pip_command("install", *options, *requirements, python=python))
    if code != 0:
        raise _cannot_download(", ".join(requirements), lines, _CHECK_INDEX)


def _cannot_download(what: str, lines: Sequence[str], hint: str) -> Unavailable:
    reason = "".join(lines[-1:])
    return Unavailable(f"pip cannot download {what}: {reason}", hint, network=pip_lost_network(lines))


def pip_lost_network(lines: Sequence[str]) -> bool:
    """Return True if pip's output shows that it failed because the network did."""
    return any(map(_NETWORK_FAILED.search, lines)) and not any(map(_OTHER_CAUSE.search, lines))
