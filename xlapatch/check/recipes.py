"""How to compile a file of XLA: with a wheel's headers, or as the user's compile_commands.json says."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch import processes
from xlapatch.check.bridge import bridge
from xlapatch.check.wheel import Wheel
from xlapatch.errors import BadInput, Unavailable

ROOT = "\0root"
"""Stands for the view's folder, so that a recipe is the same for every view and every run."""
INCLUDE_FLAGS = ("-I", "-iquote", "-isystem", "-idirafter")
_INSTALL = "Install clang (apt install clang, dnf install clang) or g++; or pass --cxx with a C++17 compiler."
_OUTPUTS = ("-o", "-MF", "-MT", "-MQ", "-MJ", "--serialize-diagnostics")
_DROPPED = re.compile(r"-c|-MM?D|-MP|-o.+|-M[FTQJ].+|-f(diagnostics-color.*|color-diagnostics)|-save-temps.*")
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


class Database:
    """A compile_commands.json."""

    def __init__(self, path: Path, checkout: Path, compiler: str | None, includes: Sequence[Path]) -> None:
        self._checkout, self._compiler, self._includes = checkout, compiler, includes
        self._entries: dict[str, tuple[Path, str, str | list[str]]] = {}
        try:
            for entry in json.loads(path.read_bytes()):
                folder = path.parent.absolute() / entry["directory"]
                inside = self._inside(folder / entry["file"])
                if inside and inside not in self._entries:
                    self._entries[inside] = (folder, entry["file"], entry.get("arguments") or entry["command"])
        except (ValueError, LookupError, TypeError) as error:
            hint = "It must be a list of entries with directory, file, and arguments or command. Generate it again."
            raise BadInput(f"is not a compilation database: {error!r}", hint, str(path)) from None
        if not self._entries:
            raise BadInput(f"has no file under {checkout}", "Generate it in this checkout, or use --wheel.", str(path))

    def _inside(self, path: Path) -> str | None:
        real = Path(os.path.realpath(path))
        return str(real.relative_to(self._checkout)) if real.is_relative_to(self._checkout) else None

    def recipe(self, path: str) -> Recipe:
        """A file that is not listed, as a new one is not, gets the flags of its nearest neighbour."""
        nearest = max(self._entries, key=lambda known: len(os.path.commonpath([known, path])))
        folder, file, command = self._entries[nearest]
        try:
            compiler, *words = shlex.split(command) if isinstance(command, str) else command
        except ValueError as error:
            raise BadInput(f"the command for {file} cannot be read: {error}", "Generate the database again.") from None
        if os.path.basename(compiler) in ("ccache", "sccache"):
            compiler, *words = words
        compiler = find_compiler(self._compiler or (str(folder / compiler) if "/" in compiler else compiler))
        flags = self._flags(iter(words), folder, os.path.realpath(folder / file))
        return Recipe((compiler, f"-iquote{ROOT}", *flags, *(f"-idirafter{it}" for it in self._includes)), folder)

    def _flags(self, words: Iterator[str], folder: Path, source: str) -> Iterator[str]:
        for word in words:
            if word in _OUTPUTS:
                next(words, None)
            elif word == "-include":
                yield from (word, self._in_view(folder / next(words, "")))
            elif flag := next((flag for flag in INCLUDE_FLAGS if word.startswith(flag)), None):
                yield flag + self._in_view(folder / (word.removeprefix(flag) or next(words, "")))
            elif not _DROPPED.fullmatch(word) and (word.startswith("-") or os.path.realpath(folder / word) != source):
                yield word

    def _in_view(self, path: Path) -> str:
        return os.path.normpath(f"{ROOT}/{inside}") if (inside := self._inside(path)) else str(path)
