"""A TensorFlow wheel, as a source of XLA's third-party headers, generated headers and compiled code."""

import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from xlapatch import processes
from xlapatch.check import cache
from xlapatch.check.views import View
from xlapatch.disk.lock import locked
from xlapatch.errors import BadInput, Unavailable
from xlapatch.repo.remote import public

_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*==[\w.+!]+")
_WANTED = re.compile(r"tensorflow/(include/.+|libtensorflow_\w+\.so[.\d]*)")
_SIZE = re.compile(r"(?:Downloading|Using cached) \S+\.whl \((.+)\)")
# Where the wheel has the checkout's headers.
_OWN_HEADERS = {"xla": "xla", "tsl": "third_party/tsl/tsl"}


@dataclass(frozen=True)
class Wheel:
    name: str
    root: Path
    """Its `tensorflow` folder."""

    @property
    def include(self) -> Path:
        return self.root / "include"

    @property
    def libraries(self) -> list[Path]:
        return sorted(self.root.glob("libtensorflow_*.so*"))


@dataclass(frozen=True)
class Match:
    compared: int
    differing: tuple[str, ...]
    """Paths in the checkout."""


def obtain(spec: str, relative_to: Path, tell: Callable[[str], None]) -> Wheel:
    """`spec` is `NAME==VERSION`, a wheel's file, or an installed `tensorflow` folder."""
    path = (relative_to / spec).resolve()
    for root in (path, path / "tensorflow"):
        if (root / "include" / "xla").is_dir():
            return Wheel(spec, root)
    if not path.is_file() and not _REQUIREMENT.fullmatch(spec):
        hint = "Give a package and its version, as in tf-nightly==2.22.0.dev20260615, or a .whl file."
        raise BadInput(f"the wheel '{spec}' is neither a file nor NAME==VERSION", hint)
    wheels = cache.folder("wheels")
    target = wheels / (cache.key(path, cache.stamp(path)) if path.is_file() else spec)
    if not target.is_dir():
        with locked(wheels, tell):
            for left in wheels.glob(".part-*"):  # From a command that was killed.
                shutil.rmtree(left)
            if not target.is_dir():
                with tempfile.TemporaryDirectory(prefix=".part-", dir=wheels) as scratch:
                    _unpack(path if path.is_file() else _download(spec, Path(scratch), tell), Path(scratch), tell)
                    Path(scratch, "tensorflow").rename(target)
    return Wheel(path.name if path.is_file() else spec, target)


def _download(requirement: str, folder: Path, tell: Callable[[str], None]) -> Path:
    """With pip, which knows the user's index, proxy and credentials, and states the size before it starts."""
    lines: list[str] = []

    def on_line(line: str) -> None:
        lines.append(line)
        if size := _SIZE.search(line):
            tell(f"Downloading {requirement}: {size[1]}. It is kept in {folder.parent}. Ctrl-C stops this.")

    options = ("--no-deps", "--only-binary=:all:", "--no-cache-dir", "--no-input", "--progress-bar=off")
    command = [sys.executable, "-u", "-P", "-m", "pip", "download", "--disable-pip-version-check", *options]
    code = processes.run([*command, f"--dest={folder}", requirement], on_line)
    if code or not (wheel := next(folder.glob("*.whl"), None)):
        cause = re.sub(r"https?://\S+", lambda url: public(url[0]), lines[-1] if lines else "")
        hint = "Check the network. Old nightlies get deleted: pass --wheel with another version, or with a .whl file."
        raise Unavailable(f"pip cannot download {requirement}: {cause}", hint)
    return wheel


def _unpack(wheel: Path, folder: Path, tell: Callable[[str], None]) -> None:
    hint = "Use a Linux wheel of tensorflow or tf-nightly."
    try:
        with zipfile.ZipFile(wheel) as archive:
            wanted = [member for member in archive.infolist() if _WANTED.fullmatch(member.filename)]
            if not any(member.filename.startswith("tensorflow/include/xla/") for member in wanted):
                raise BadInput(f"{wheel.name} holds none of XLA's headers", hint)
            tell(f"Unpacking {sum(member.file_size for member in wanted) / 1e6:,.0f} MB from {wheel.name}.")
            archive.extractall(folder, wanted)
    except zipfile.BadZipFile as error:
        raise BadInput(f"{wheel.name} is not a whole wheel: {error}", hint) from None


def compare(wheel: Wheel, stock: View) -> Match:
    """A header that the wheel has and the checkout lacks is not compared, since most of those are generated."""
    compared, differing = 0, []
    for name, folder in _OWN_HEADERS.items():
        for header in (wheel.include / name).rglob("*.h"):
            path = f"{folder}/{header.relative_to(wheel.include / name)}"
            if (ours := stock.read(path)) is not None:
                compared += 1
                differing += [path] if ours != header.read_bytes() else []
    return Match(compared, tuple(sorted(differing)))
