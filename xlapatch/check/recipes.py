"""Finds a compiler, and the flags with which it compiles a file of XLA against a wheel's headers."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch import processes
from xlapatch.check.bridge import bridge
from xlapatch.check.wheel import Wheel
from xlapatch.errors import Unavailable

ROOT = "\0root"
"""Stands for the view's folder, so that a recipe is the same for every view and every run."""
INCLUDE_FLAGS = ("-I", "-iquote", "-isystem", "-idirafter")
_INSTALL = "Install clang (apt install clang, dnf install clang) or g++; or pass --cxx with a C++17 compiler."
# Headers of these would stand in for the system's own.
_NOT_SEARCHED = re.compile("python_.*|cuda_cccl|pypi_.*")


@dataclass(frozen=True)
class Recipe:
    command: tuple[str, ...]
    """The compiler and its flags."""
    folder: Path
    bridged: bool = False


def find_compiler(given: str | None) -> str:
    """XLA is built with clang, so that is preferred."""
    given = given or os.environ.get("CXX")
    names = [given] if given else [*_versioned("clang++"), "g++", "c++"]
    if found := next(filter(None, map(shutil.which, names)), None):
        return os.path.abspath(found)
    raise Unavailable(f"the compiler {given} is not installed" if given else "no C++ compiler is installed", _INSTALL)


def _versioned(name: str) -> list[str]:
    """`name`, and then Debian's `name-19` and the like, newest first."""
    found = {path.name for folder in os.get_exec_path() for path in Path(folder).glob(f"{name}-[0-9][0-9]")}
    return [name, *sorted(found, reverse=True)]


def from_wheel(wheel: Wheel, compiler: str, includes: Sequence[Path]) -> Recipe:
    external, mlir = wheel.include / "external", wheel.include / "external/llvm-project/mlir/include"
    llvm = next((folder for folder in includes if (folder / "llvm/ADT").is_dir()), None) or _system_llvm()
    bridging = bridge(mlir, llvm) if llvm else None
    # The wheel's MLIR comes before the user's folders, since its generated headers go with it.
    first = [ROOT, f"{ROOT}/third_party/tsl", wheel.include, mlir, bridging, *includes, llvm]
    projects = [wheel.include / "xla/mlir_hlo", *sorted(external.glob("*"))]
    last = [folder for project in projects if not _NOT_SEARCHED.fullmatch(project.name) for folder in _roots(project)]
    # Objects must agree with the wheel's code on Eigen's alignment and on what NDEBUG leaves out of classes.
    flags = ["-std=c++17", "-w", "-DNDEBUG", "-fPIC", "-fvisibility-inlines-hidden"]
    flags += ["-mavx"] if os.uname().machine == "x86_64" else []
    search = [*(f"-I{folder}" for folder in dict.fromkeys(first) if folder), *(f"-idirafter{it}" for it in last)]
    return Recipe((compiler, *flags, *search), wheel.root, bool(bridging))


def _roots(project: Path) -> Iterator[Path]:
    for folder in (project, project / "include", project / "src", project / "cuda"):
        yield from [folder] if folder.is_dir() else []
    yield from sorted(project.glob("_virtual_includes/*"))


def _system_llvm() -> Path | None:
    lines: list[str] = []
    program = next(filter(None, map(shutil.which, _versioned("llvm-config"))), None)
    if program and processes.run([program, "--includedir"], lines.append, timeout=30) == 0 and lines:
        return Path(lines[0]) if Path(lines[0], "llvm/ADT").is_dir() else None
    return None
