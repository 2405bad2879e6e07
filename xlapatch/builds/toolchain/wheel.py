"""A TensorFlow wheel, as a source of XLA's third-party headers, generated headers and compiled code."""

import hashlib
import mmap
import re
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xlapatch.builds.toolchain import index
from xlapatch.builds.toolchain.views import View
from xlapatch.errors import BadInput
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder
from xlapatch.system.lock import locked
from xlapatch.system.remarks import tell

_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*==[\w.+!]+")
_WANTED = re.compile(r"tensorflow/(include/.+|libtensorflow_\w+\.so[.\d]*)")
_NIGHTLIES = re.compile(r"[a-z0-9_-]+[-_]nightly[a-z_-]*")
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

    def own_headers(self) -> dict[str, Path]:
        """Find the headers of XLA itself, generated ones too, by the path that each would have in a checkout."""
        return {
            f"{folder}/{header.relative_to(self.include / name)}": header
            for name, folder in _OWN_HEADERS.items()
            for header in (self.include / name).rglob("*.h")
        }

    @cached_property
    def llvm_release(self) -> int | None:
        """The last release of LLVM before the wheel's own, which calls itself by the number of the next.

        The next release will not do: by then LLVM may have dropped what the wheel's MLIR still uses.
        """
        versions = (cache.remembered("llvm", library, _llvm_version) for library in self.libraries)
        return next((int(version) - 1 for version in versions if version), None)

    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each library, by its name."""
        return {library.name: cache.remembered("sha256", library, _sha256) for library in self.libraries}


def _llvm_version(library: Path) -> str:
    with library.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = data.find(b".0.0git")
        found = re.search(rb"\d+$", data[max(end - 3, 0) : max(end, 0)])
    return found[0].decode() if found else ""


def _sha256(library: Path) -> str:
    with library.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class Match:
    compared: int
    differing: tuple[str, ...]
    """Paths in the checkout."""


@dataclass(frozen=True)
class WheelSource:
    """One certain wheel, which may not be downloaded yet."""

    name: str
    path: Path | None = None
    """Its file, or its installed `tensorflow` folder. Without one, `name` is what pip is asked for."""

    @property
    def identity(self) -> object:
        """Changes whenever the wheel's code does."""
        if self.path and self.path.is_dir():
            return Wheel(self.name, self.path).checksums()
        return cache.remembered("sha256", self.path, _sha256) if self.path else self.name


def follows_commit(spec: str) -> bool:
    """Whether `spec` is a package of nightlies, which stands for another wheel at each commit."""
    return bool(_NIGHTLIES.fullmatch(spec))


def locate(spec: str, relative_to: Path, day: str | None) -> WheelSource:
    """`spec` is `NAME==VERSION`, a wheel's file, an installed `tensorflow` folder, or a package of nightlies.

    Of nightlies, it picks that of `day`, the date of the checkout's commit.
    """
    path = (relative_to / spec).resolve()
    for root in (path, path / "tensorflow"):
        if (root / "include" / "xla").is_dir():
            return WheelSource(spec, root)
    if path.is_file():
        return WheelSource(path.name, path)
    if day and follows_commit(spec):
        spec = index.nightly_of(spec, day)
    if not _REQUIREMENT.fullmatch(spec):
        hint = "Give a package and its version, as in tf-nightly==2.22.0.dev20260615, or a .whl file."
        raise BadInput(f"the wheel '{spec}' is neither a file nor NAME==VERSION", hint)
    return WheelSource(spec)


def obtain(source: WheelSource) -> Wheel:
    """Download and unpack the wheel, unless that has been done."""
    spec, path = source.name, source.path
    if path and path.is_dir():
        return Wheel(spec, path)
    wheels = CacheFolder.WHEELS.made()
    target = wheels / (cache.key(path, cache.stamp(path)) if path else spec)
    if not target.is_dir():
        with locked(wheels):
            for left in wheels.glob(".part-*"):  # From a command that was killed.
                shutil.rmtree(left)
            if not target.is_dir():
                with tempfile.TemporaryDirectory(prefix=".part-", dir=wheels) as scratch:
                    _unpack(path or index.download(spec, Path(scratch)), Path(scratch))
                    Path(scratch, "tensorflow").rename(target)
                target.touch()
                CacheFolder.WHEELS.evict()
    target.touch()
    return Wheel(spec, target)


def _unpack(wheel: Path, folder: Path) -> None:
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
    for path, header in wheel.own_headers().items():
        if (ours := stock.read(path)) is not None:
            compared += 1
            differing += [path] if ours != header.read_bytes() else []
    return Match(compared, tuple(sorted(differing)))
