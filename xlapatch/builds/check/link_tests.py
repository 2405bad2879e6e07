"""Makes a program of one of XLA's tests, the wheel, and whatever else of the checkout the wheel lacks.

The program is three libraries deep. First comes the series' code, which is a quick build's plugin without its glue.
Next comes the wheel, and last the test, which keeps its own functions but shares the wheel's variables.
"""

import functools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from xlapatch.builds.check.files import error_text, sources_of, why_failed
from xlapatch.builds.check.workspace import Workspace
from xlapatch.builds.quick import spelling
from xlapatch.builds.quick.guest import elf
from xlapatch.builds.quick.libraries import OF_THE_SYSTEM, Libraries
from xlapatch.builds.quick.link import Linker
from xlapatch.builds.quick.objects import demangle
from xlapatch.builds.toolchain import llvm
from xlapatch.builds.toolchain.compiler import Compiled
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.views import View
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Unavailable

_MOST_SOURCES = 40
_WORD = re.compile(r"\w+")


class CannotLink(Exception):
    def __init__(self, why: str, output: str = "") -> None:
        self.why, self.output = why, output


class ObjectFinder:
    """Compiles a test, and then the sources that define what it still needs, until nothing is missing."""

    def __init__(self, workspace: Workspace, wheel: Wheel, libraries: Libraries, common: Sequence[str]) -> None:
        self._workspace, self._wheel, self._libraries, self._common = workspace, wheel, libraries, common
        self._in_wheel = libraries.source_names()

    def objects(
        self, view: View, test: str, exported: Collection[str] = (), edited: Collection[str] = ()
    ) -> dict[str, str]:
        """Give the object of each source to link.

        `exported` are the symbols of the series' library, and `edited` the changed sources that it does not hold.
        """
        linked = self._compile(view, [test, *self._common])
        tried = set(linked)
        while True:
            missing = self._missing(linked.values(), exported)
            headers = {path for result in linked.values() for path in result.read if not os.path.isabs(path)}
            candidates = {source: header for header in sorted(headers) for source in sources_of(header)}
            candidates = {source: header for source, header in candidates.items() if source not in tried}
            wanted = {source for source in candidates if source in edited}
            wanted |= self._likely_definers(view, missing, candidates)
            if not wanted or len(tried) > _MOST_SOURCES:
                break
            tried |= wanted
            for source, result in self._compile(view, sorted(wanted)).items():
                if source in edited or missing & _symbols(result.object)[0]:
                    linked[source] = result
        if missing:
            name = spelling.brief(min(demangle(missing).values()))
            raise CannotLink(f"it cannot be linked: it uses {name}, which the wheel does not export")
        if wanted:
            raise CannotLink(f"it needs over {_MOST_SOURCES} source files that the wheel lacks")
        return {source: str(result.object) for source, result in linked.items()}

    def _compile(self, view: View, sources: Sequence[str]) -> dict[str, Compiled]:
        workspace = self._workspace
        recipe, _ = recipe_for(sources, view, self._wheel, workspace.options, workspace.compiler)
        with workspace.jobs() as submit:
            jobs = {source: submit(source, workspace.compiler.compile, recipe, view, source) for source in sources}
        results = {source: job.result() for source, job in jobs.items()}
        for source, result in results.items():
            if not result.object:
                raise CannotLink(f"it needs {source}, and {why_failed(result, 'that fails')}", error_text(result))
            if recipe.bridged and llvm.uses_bridge(Path(result.object)):
                raise CannotLink(f"{source} uses LLVM's containers, and these LLVM headers are too old to run")
        return results

    def _missing(self, linked: Collection[Compiled], exported: Collection[str]) -> set[str]:
        tables = [_symbols(result.object) for result in linked]
        needed = {symbol for _, undefined in tables for symbol in undefined}
        needed = needed.difference(exported, *(defined for defined, _ in tables))
        foreign = (symbol for symbol in needed if not OF_THE_SYSTEM.fullmatch(symbol))
        return {symbol for symbol in foreign if not self._libraries.symbol(symbol).is_exported}

    def _likely_definers(self, view: View, symbols: Collection[str], candidates: Mapping[str, str]) -> set[str]:
        """Guess a source for each symbol: one that has every word of its name, as its header does."""
        if not symbols:
            return set()
        words = {
            source: _words(text) & _words(view.read(header) or b"")
            for source, header in candidates.items()
            if (text := view.read(source))
        }
        ranked = sorted(words, key=lambda source: os.path.basename(source) in self._in_wheel)
        guesses = set()
        for signature in demangle(symbols).values():
            name = set(_WORD.findall(spelling.brief(signature).rpartition(" for ")[2]))
            guesses.update([source for source in ranked if name <= words[source]][:1])
        return guesses


@functools.cache
def _words(text: bytes) -> frozenset[str]:
    return frozenset(_WORD.findall(text.decode("latin-1")))


@functools.cache
def _symbols(path: str) -> tuple[set[str], set[str]]:
    """Return the symbols that an object gives to others, and those that it must have from them."""
    shared = [symbol for symbol in elf.Elf(path).symbols() if symbol.binding != elf.LOCAL]
    defined = {symbol.name for symbol in shared if symbol.section != elf.UNDEF}
    return defined, {symbol.name for symbol in shared if symbol.binding == elf.GLOBAL} - defined


def link_program(linker: Linker, objects: Collection[str], series: Path | None) -> Path:
    """Link a test's objects in the linker's folder, behind the library of the series' code if there is one."""
    test, program = linker.folder / "test.so", linker.folder / "test"
    options, *libraries = linker.with_wheel
    if series:
        libraries.insert(0, str(series))
    try:
        linker.run("-shared", "-Wl,-Bsymbolic-functions", *objects, *linker.with_wheel, "-o", str(test))
        linker.run("-Wl,--allow-shlib-undefined", options, *libraries, str(test), "-o", str(program))
    except Unavailable as error:
        raise CannotLink("it cannot be linked", error.problems[0].message.partition("\n")[2]) from None
    return program
