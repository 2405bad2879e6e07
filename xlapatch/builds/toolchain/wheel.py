"""A TensorFlow wheel, as a source of XLA's third-party headers, generated headers and compiled code.

Its layout, its C++ standard and its standard library all change from time to time, so each is read from the wheel.
"""

import contextlib
import hashlib
import mmap
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xlapatch.builds.toolchain import index
from xlapatch.builds.toolchain.views import TSL, View
from xlapatch.errors import BadInput
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import locked
from xlapatch.system.remarks import tell

_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*==[\w.+!]+")
_WANTED = re.compile(r"tensorflow/(include/.+|libtensorflow_\w+\.so[.\d]*)")
_NIGHTLIES = re.compile(r"[a-z0-9_-]+[-_]nightly[a-z_-]*")
_OWN_HEADERS = {"xla": "xla", "tsl": f"{TSL}tsl"}
"""Each folder of the wheel's that holds XLA's own headers, and where a checkout has it."""
_NOT_SEARCHED = re.compile(r"python_.*|cuda_cccl|.*pypi_.*")
"""The headers of these projects would stand in for the system's own."""
_ROOTS = ("include", "src", "cuda", "_virtual_includes/*", "*/*/_virtual_includes/*")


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

    @property
    def mlir(self) -> Path | None:
        return next(self.include.glob("external/*/mlir/include"), None)

    def dependency_folders(self) -> Iterator[Path]:
        """List the folders from which the headers of XLA's dependencies are included."""
        for project in [self.include / "xla/mlir_hlo", *sorted(self.include.glob("external/*"))]:
            name = project.name.rstrip("+").rpartition("+")[2]  # Bzlmod writes `protobuf+` and `xla++extension+name`.
            if project.is_dir() and not _NOT_SEARCHED.fullmatch(name):
                yield project
                for pattern in _ROOTS:
                    yield from sorted(project.glob(pattern))
        yield from self.include.glob("external/*/libcudacxx/include")  # CUDA's headers for 16-bit floats need it.
        for nccl in self.include.glob("external/*nccl*/include/nccl.h"):
            yield _with_prefix(nccl.parent, "third_party/nccl")

    @cached_property
    def llvm_release(self) -> int | None:
        """The last release of LLVM before the wheel's own, which calls itself by the number of the next.

        The next release will not do: by then LLVM may have dropped what the wheel's MLIR still uses.
        """
        if version := re.search(r"(\d+)\.0\.0git", self._text_around(".0.0git")):
            return int(version[1]) - 1
        return None

    @property
    def clang_release(self) -> int | None:
        """The release of the clang that compiled the wheel."""
        if version := re.search(r"clang version (\d+)", self._text_around("clang version ")):
            return int(version[1])
        return None

    @property
    def serves_gpus(self) -> bool:
        """Whether it has a table of the PJRT C API for GPUs. The CPU wheels and those before April 2026 do not."""
        return bool(self._text_around("GetGpuPjrtApi"))

    @cached_property
    def uses_libcxx(self) -> bool:
        return bool(self._text_around("_ZNSt3__112basic_string"))

    @cached_property
    def standard(self) -> str:
        """From C++20 on, Abseil's SourceLocation is the standard library's, which shows in the wheel's symbols."""
        if self._text_around("St3__115source_location") or self._text_around("St15source_location"):
            return "c++20"
        return "c++17"

    @property
    def cuda_release(self) -> int | None:
        for header in self.include.glob("external/*/include/cuda.h"):
            if version := re.search(rb"#define CUDA_VERSION (\d+)", header.read_bytes()):
                return int(version[1]) // 1000
        return None

    def _text_around(self, wanted: str) -> str:
        """Find the last place where a library holds `wanted`. Return it with three bytes each side, or nothing."""

        def search(library: Path) -> str:
            with library.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                start = data.rfind(wanted.encode())
                if start < 0:
                    return ""
                return data[max(start - 3, 0) : start + len(wanted) + 3].decode("ascii", "ignore")

        return " ".join(cache.remembered(wanted, library, search) for library in self.libraries).strip()

    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each library, by its name."""
        return {library.name: cache.remembered("sha256", library, _sha256) for library in self.libraries}


def _with_prefix(headers: Path, prefix: str) -> Path:
    """Make a folder that has `headers` under `prefix`, as Bazel's `include_prefix` does."""
    folder = CacheFolder.BRIDGES.made() / cache.key(headers, prefix)
    (folder / prefix).parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / prefix).symlink_to(headers)
    return folder


def _sha256(library: Path) -> str:
    with library.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class WheelSource:
    """One certain wheel, which may not be downloaded yet."""

    name: str
    path: Path | None = None
    """Its file, or its installed `tensorflow` folder. Without one, `name` is what pip is asked for."""

    @property
    def identity(self) -> object:
        """Changes whenever the wheel's code does."""
        if not self.path:
            return self.name
        if self.path.is_dir():
            return Wheel(self.name, self.path).checksums()
        return cache.remembered("sha256", self.path, _sha256)

    @property
    def folder(self) -> Path:
        """Where it is once it is unpacked."""
        if not self.path:
            return CacheFolder.WHEELS.path / self.name
        if self.path.is_dir():
            return self.path
        return CacheFolder.WHEELS.path / cache.key(self.path, cache.stamp(self.path))


def follows_commit(spec: str) -> bool:
    """Return True if `spec` is a package of nightlies, which stands for another wheel at each commit."""
    return bool(_NIGHTLIES.fullmatch(spec))


def locate(spec: str, relative_to: Path, day: str | None = None) -> WheelSource:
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
    target = source.folder
    if not target.is_dir():
        with locked(CacheFolder.WHEELS.made()):
            if not target.is_dir():  # Another command may have got it meanwhile.
                _get(source, target)
    if target != source.path:
        target.touch()
        CacheFolder.WHEELS.evict()
    return Wheel(source.name, target)


def _get(source: WheelSource, target: Path) -> None:
    for left in target.parent.glob(".part-*"):  # From a command that was killed.
        shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=".part-", dir=target.parent) as scratch:
        file = source.path or index.download(source.name, Path(scratch))
        _unpack(file, Path(scratch))
        Path(scratch, "tensorflow").rename(target)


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


@dataclass(frozen=True)
class Match:
    compared: int
    differing: tuple[str, ...]
    """Paths in the checkout."""


def compare(wheel: Wheel, stock: View) -> Match:
    """A header that the wheel has and the checkout lacks is not compared, since most of those are generated."""
    compared = 0
    differing = []
    for path, header in wheel.own_headers().items():
        ours = stock.read(path)
        if ours is not None:
            compared += 1
            if ours != header.read_bytes():
                differing.append(path)
    return Match(compared, tuple(sorted(differing)))
