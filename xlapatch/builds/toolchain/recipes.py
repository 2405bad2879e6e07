"""Finds a compiler, and the flags with which it compiles a file of XLA against a wheel's headers."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.builds.toolchain.bridge import bridge
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Unavailable
from xlapatch.system import cache, processes

ROOT = "\0root"
"""Stands for the view's folder, so that a recipe is the same for every view and every run."""
INCLUDE_FLAGS = ("-I", "-iquote", "-isystem", "-idirafter")
_INSTALL = "Install clang (apt install clang, dnf install clang) or g++; or pass --cxx with a C++17 compiler."
# Headers of these would stand in for the system's own.
_NOT_SEARCHED = re.compile("python_.*|cuda_cccl|pypi_.*")
_CATCH = re.compile(rb"\bcatch\s*\(")


@dataclass(frozen=True)
class Recipe:
    command: tuple[str, ...]
    """The compiler and its flags."""
    folder: Path
    identity: str
    """What `identify` says of the compiler."""
    links: bool = False
    """Whether its objects can be linked with a wheel."""
    bridged: bool = False

    @property
    def is_clang(self) -> bool:
        return is_clang(self.identity)

    def for_source(self, text: bytes) -> "Recipe":
        """Leave out the code that cleans up after an exception, unless the file catches one, as XLA seldom does.

        Whether clang writes that code for a call depends on the order of the file's functions. So it would make
        functions that a patch leaves alone look changed.
        """
        if self.is_clang and self.links and not _CATCH.search(text):
            return replace(self, command=(*self.command, "-fignore-exceptions"))
        return self


def find_compiler(given: str | None) -> str:
    """XLA is built with clang, so that is preferred."""
    given = given or os.environ.get("CXX")
    names = [given] if given else [*versioned("clang++"), "g++", "c++"]
    if found := next(filter(None, map(shutil.which, names)), None):
        return os.path.abspath(found)
    raise Unavailable(f"the compiler {given} is not installed" if given else "no C++ compiler is installed", _INSTALL)


def identify(compiler: str) -> str:
    """The compiler's file, and its version too, since it may be a script that calls another."""
    return "\n".join([*processes.capture([compiler, "--version"], timeout=60).lines, cache.stamp(Path(compiler))])


def is_clang(identity: str) -> bool:
    return "clang version" in identity


def versioned(name: str) -> list[str]:
    """`name`, and then Debian's `name-19` and the like, newest first."""
    found = {path.name for folder in os.get_exec_path() for path in Path(folder).glob(f"{name}-[0-9][0-9]")}
    return [name, *sorted(found, reverse=True)]


def from_wheel(wheel: Wheel, compiler: str, includes: Sequence[Path]) -> Recipe:
    external, mlir = wheel.include / "external", wheel.include / "external/llvm-project/mlir/include"
    llvm = next((folder for folder in includes if (folder / "llvm/ADT").is_dir()), None)
    bridging = bridge(mlir, llvm) if llvm else None
    # The wheel's MLIR comes before the user's folders, since its generated headers go with it.
    first = [ROOT, f"{ROOT}/third_party/tsl", wheel.include, mlir, bridging, *includes]
    projects = [wheel.include / "xla/mlir_hlo", *sorted(external.glob("*"))]
    last = [folder for project in projects if not _NOT_SEARCHED.fullmatch(project.name) for folder in _roots(project)]
    search = [f"-I{folder}" for folder in dict.fromkeys(first) if folder]
    search += [f"-idirafter{folder}" for folder in (f"{ROOT}/xla/mlir_hlo", *last)]
    # Objects must agree with the wheel's code on Eigen's alignment and on what NDEBUG leaves out of classes.
    flags = ["-std=c++17", "-w", "-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64", "-fPIC", "-fvisibility-inlines-hidden"]
    flags += ["-mavx"] if os.uname().machine == "x86_64" else []
    # With these, two objects of one file can be compared function by function, whichever folder each was made in.
    flags += ["-ffunction-sections", "-fdata-sections", f"-fmacro-prefix-map={ROOT}/="]
    # Nested functions that must be inlined get their stack slots in an order that depends on the rest of the file, so
    # their callers would look changed. The system's headers spell the attribute with underscores, and so keep it.
    flags.append("-Dalways_inline=unused")
    return Recipe((compiler, *flags, *search), wheel.root, identify(compiler), links=True, bridged=bool(bridging))


def _roots(project: Path) -> Iterator[Path]:
    yield from filter(Path.is_dir, (project, project / "include", project / "src", project / "cuda"))
    yield from sorted(project.glob("_virtual_includes/*"))
