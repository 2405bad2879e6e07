"""Finds a compiler, and the flags with which it compiles a file of XLA against a wheel's headers."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.builds.toolchain.views import TSL
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Unavailable
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import replace_file

ROOT = "\0root"
"""Stands for the view's folder, so that a recipe is the same for every view and every run."""
INCLUDE_FLAGS = ("-I", "-iquote", "-isystem", "-idirafter")
_CATCH = re.compile(rb"\bcatch\s*\(")
_NEW_NAMES = 18
"""From this release on, clang puts more of a template's parameters in the name of its symbol."""
_TRIAL = """\
#include <string>
#if __cplusplus > 201703L
#include <source_location>
auto place = std::source_location::current();
#endif
int main() { return std::string().size(); }
"""


@dataclass(frozen=True)
class ToolchainOptions:
    wheel: str | None = None
    compiler: str | None = None
    includes: tuple[Path, ...] = ()
    jobs: int | None = None

    def identity(self) -> object:
        """Changes whenever a compiler that may be chosen does, or a header in one of the user's folders."""
        headers = [(str(path), cache.stamp(path)) for folder in self.includes for path in sorted(folder.rglob("*"))]
        return [identify(compiler) for compiler in installed_compilers(self.compiler)], headers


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
    """Whether LLVM's headers were edited to fit the wheel's MLIR."""

    @property
    def is_clang(self) -> bool:
        return is_clang(self.identity)

    @property
    def linker(self) -> list[str]:
        """The command that links its objects."""
        return [self.command[0], *(word for word in self.command if word.startswith("-stdlib="))]

    def defining(self, macros: Sequence[str]) -> "Recipe":
        return replace(self, command=(*self.command, *(f"-D{macro}=1" for macro in macros)))

    def for_source(self, text: bytes) -> "Recipe":
        """Leave out the code that cleans up after an exception, unless the file catches one, as XLA seldom does.

        Whether clang writes that code for a call depends on the order of the file's functions. So it would make
        functions that a patch leaves alone look changed.
        """
        if self.is_clang and self.links and not _CATCH.search(text):
            return replace(self, command=(*self.command, "-fignore-exceptions"))
        return self


def installed_compilers(given: str | None) -> list[str]:
    """List the compilers to choose from, the best first. XLA is built with clang, so that is preferred."""
    names = [*versioned("clang++"), "g++", "c++"]
    if given := given or os.environ.get("CXX"):
        names = [given]
    return [os.path.abspath(path) for name in names if (path := shutil.which(name))]


def find_compiler(given: str | None) -> str:
    if found := installed_compilers(given):
        return found[0]
    hint = "Install clang (apt install clang, dnf install clang) or g++; or pass --cxx with a C++ compiler."
    if given := given or os.environ.get("CXX"):
        raise Unavailable(f"the compiler {given} is not installed", hint)
    raise Unavailable("no C++ compiler is installed", hint)


def compiler_for(wheel: Wheel, given: str | None) -> str:
    """Choose a compiler that has the wheel's language and standard library, and if it can, its names for symbols."""
    find_compiler(given)
    compilers = installed_compilers(given)
    if (wheel.clang_release or 0) >= _NEW_NAMES:
        compilers.sort(key=lambda compiler: _clang_release(compiler) < _NEW_NAMES)
    for compiler in compilers:
        if _can_build([compiler, *_language(wheel)]):
            return compiler
    suffix = ""
    if wheel.clang_release:
        suffix = f"-{wheel.clang_release}"
    packages = f"clang{suffix}"
    if wheel.uses_libcxx:
        packages += f" libc++{suffix}-dev libc++abi{suffix}-dev"
    tried = ", ".join(map(os.path.basename, compilers))
    message = f"{wheel.name} needs a compiler that can use {' '.join(_language(wheel))}, and {tried} cannot"
    raise Unavailable(message, f"Run: apt install {packages}\nA nearby release of clang will do. --cxx chooses one.")


def _clang_release(compiler: str) -> int:
    if found := re.search(r"clang version (\d+)", identify(compiler)):
        return int(found[1])
    return 0


def advice_on_names(recipe: Recipe, wheel: Wheel) -> str:
    """Say so if a symbol may seem to be missing only because the compiler spells it otherwise than the wheel's did."""
    if _clang_release(recipe.command[0]) < _NEW_NAMES <= (wheel.clang_release or 0):
        return f" (a clang before {_NEW_NAMES} names some templates otherwise than the wheel, so install a later one)"
    return ""


def _language(wheel: Wheel) -> list[str]:
    flags = [f"-std={wheel.standard}"]
    if wheel.uses_libcxx:
        flags.append("-stdlib=libc++")
    return flags


def _can_build(command: Sequence[str]) -> bool:
    """Only a success is remembered, since installing a library mends a failure without changing the compiler."""
    mark = CacheFolder.ANSWERS.path / cache.key(command, identify(command[0]))
    if not mark.is_file():
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "trial.cc").write_text(_TRIAL)
            if processes.capture([*command, "trial.cc"], cwd=Path(scratch)).code != 0:
                return False
        replace_file(mark, b"")
    return True


def identify(compiler: str) -> str:
    """The compiler's file, and its version too, since it may be a script that calls another."""
    return "\n".join([*processes.capture([compiler, "--version"], timeout=60).lines, cache.stamp(Path(compiler))])


def is_clang(identity: str) -> bool:
    return "clang version" in identity


def versioned(name: str) -> list[str]:
    """`name`, and then Debian's `name-19` and the like, newest first."""
    found = {path.name for folder in os.get_exec_path() for path in Path(folder).glob(f"{name}-[0-9][0-9]")}
    return [name, *sorted(found, reverse=True)]


def from_wheel(wheel: Wheel, compiler: str, includes: Sequence[Path], bridge: Path | None) -> Recipe:
    # The wheel's MLIR comes before the user's folders, since its generated headers go with it.
    first = [ROOT, f"{ROOT}/{TSL}".rstrip("/"), wheel.include, wheel.mlir, bridge, *includes]
    search = [f"-I{folder}" for folder in dict.fromkeys(first) if folder]
    search += [f"-idirafter{folder}" for folder in (f"{ROOT}/xla/mlir_hlo", *wheel.dependency_folders())]
    # Objects must agree with the wheel's code on Eigen's alignment and on what NDEBUG leaves out of classes.
    flags = [*_language(wheel), "-w", "-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64", "-fPIC", "-fvisibility-inlines-hidden"]
    if os.uname().machine == "x86_64":
        flags.append("-mavx")
    # With these, two objects of one file can be compared function by function, whichever folder each was made in.
    flags += ["-ffunction-sections", "-fdata-sections", f"-fmacro-prefix-map={ROOT}/="]
    flags += ["-g1", "-gdwarf-4", f"-fdebug-prefix-map={ROOT}/="]  # A crash can then name its line.
    # Nested functions that must be inlined get their stack slots in an order that depends on the rest of the file, so
    # their callers would look changed. The system's headers spell the attribute with underscores, and so keep it.
    flags.append("-Dalways_inline=unused")
    return Recipe((compiler, *flags, *search), wheel.root, identify(compiler), links=True, bridged=bool(bridge))
