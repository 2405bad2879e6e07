"""Makes a program of one of XLA's tests, and runs it.

The program is three libraries deep. First comes the series' code, which is a quick build's plugin without its glue.
Next comes the wheel, and last the test, which keeps its own functions but shares the wheel's variables. googletest is
compiled from its source, since a packaged library may have another standard library than the wheel.
"""

import functools
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path

from xlapatch.builds.check.files import error_text, sources_of, why_failed
from xlapatch.builds.check.workspace import Answer, Workspace
from xlapatch.builds.quick import spelling
from xlapatch.builds.quick.guest import elf
from xlapatch.builds.quick.libraries import OF_THE_SYSTEM, Libraries
from xlapatch.builds.quick.link import Linker
from xlapatch.builds.quick.objects import demangle
from xlapatch.builds.toolchain import llvm, packages, recipes
from xlapatch.builds.toolchain.compiler import Compiled, Compiler
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.packages import Package
from xlapatch.builds.toolchain.recipes import ToolchainOptions
from xlapatch.builds.toolchain.views import View
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import BadInput, Unavailable
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import drafting

DRIVER = Path(__file__).parent / "driver"
INSTALLED = Path("/usr/src/googletest")
_PARTS = {"googletest": "src/gtest-all.cc", "googlemock": "src/gmock-all.cc"}
OUTSIDE = "(outside any test)"
"""Stands for a test when the program fails as it starts or ends."""
_OWN_VARIABLES = ("XLA_FLAGS", "GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_OUTPUT", "GTEST_FAIL_FAST")
_ENDINGS = {"FAILED": Answer.FAILS, "SKIPPED": Answer.SKIPPED}
_SUMMARY = re.compile(r"^\[=+\] \d+ tests? from .* ran\.", re.MULTILINE)
_RUN_SECONDS = 1800
_MOST_OUTPUT = 4000
_MOST_SOURCES = 40
_WORD = re.compile(r"\w+")


@dataclass
class CaseResult:
    """One `TEST`, by the name that googletest gives it."""

    name: str
    answer: Answer
    seconds: float = 0
    output: str = ""
    broken_by: str | None = None


class CannotLink(Unavailable):
    """One test cannot be made into a program. The hint is what the compiler or the linker printed."""


def with_googletest(options: ToolchainOptions, view: View) -> tuple[ToolchainOptions, list[str]]:
    """Add googletest's headers, as XLA's build patches them. Also list the sources that every test is linked with."""
    source = _find_source(options.includes)
    patches = sorted(view.root.glob("third_party/googletest/*.patch"))
    key = cache.key(source, cache.stamp(source), [patch.read_bytes() for patch in patches])
    root = CacheFolder.HEADERS.made() / f"googletest-{key}"
    if not root.is_dir():
        with drafting(root) as draft:
            for part in _PARTS:
                shutil.copytree(source / part, draft / part)
            for patch in patches:
                _patch_headers(draft, patch)
    includes = (root / part / folder for part in _PARTS for folder in ("include", ""))
    sources = [str(DRIVER / "test_main.cc"), *(str(root / part / file) for part, file in _PARTS.items())]
    return replace(options, includes=(*options.includes, *includes, DRIVER)), sources


def _find_source(given: Sequence[Path]) -> Path:
    for folder in (*given, INSTALLED):
        if all((folder / part / file).is_file() for part, file in _PARTS.items()):
            return folder
    kept = CacheFolder.HEADERS.path / "googletest"
    package = Package(packages.from_apt, "googletest", [f"usr/src/googletest/{part}" for part in _PARTS])
    packages.obtain(kept, [package], "googletest", "Pass --include with a clone of github.com/google/googletest.")
    return kept


def _patch_headers(root: Path, patch: Path) -> None:
    """Apply a patch's changes to the headers, such as the macro ASSERT_OK. The rest of it is for Bazel."""
    outside_any_clone = {**os.environ, "GIT_DIR": os.devnull}
    applied = processes.capture(["git", "apply", "--include=*/include/*", patch], cwd=root, env=outside_any_clone)
    if applied.code != 0:
        hint = "Pass --include with a clone of googletest, at the commit that XLA's MODULE.bazel names."
        raise Unavailable(f"XLA's {patch.name} does not fit this googletest: {applied.text}", hint)


def find_file_check(wheel: Wheel) -> str:
    """Find a FileCheck on the PATH, or else fetch that of the wheel's LLVM."""
    for name in recipes.versioned("FileCheck"):
        if installed := shutil.which(name):
            return os.path.abspath(installed)
    release = wheel.llvm_release
    kept = CacheFolder.HEADERS.path / f"filecheck-{release}"
    choices = [
        Package(packages.from_apt, f"llvm-{release}-tools", [f"usr/lib/llvm-{release}/bin/FileCheck"]),
        Package(packages.from_conda, f"llvmdev={release}", ["libexec/llvm/FileCheck"]),
    ]
    packages.obtain(kept, choices, "FileCheck", "Put any recent FileCheck on the PATH: apt install llvm-19-tools")
    program = kept / "FileCheck"
    trial = processes.capture([program, "--version"])
    if trial.code != 0:
        raise Unavailable(f"{program} does not run here: {trial.text}", "Put another FileCheck on the PATH.")
    return str(program)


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
            candidates = {
                source: header for header in sorted(headers) for source in sources_of(header) if source not in tried
            }
            wanted = self._likely_definers(view, missing, candidates) | (candidates.keys() & edited)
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
        """Find the symbols that these objects need, and that neither they, the series nor the wheel give."""
        defined, needed = set(exported), set()
        for result in linked:
            gives, needs = _symbols(result.object)
            defined |= gives
            needed |= needs
        foreign = filterfalse(OF_THE_SYSTEM.fullmatch, needed - defined)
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


class Program:
    """A linked test. It runs at the root of `view`, with the variables that Bazel would set."""

    def __init__(self, compiler: Compiler, view: View, path: Path, file_check: str) -> None:
        self._compiler, self._root = compiler, view.root
        self._flag_file = path.with_name("flags")
        self._command = [
            "env",
            *(f"--unset={name}" for name in _OWN_VARIABLES),
            f"TEST_TMPDIR={path.parent}",
            f"TEST_SRCDIR={view.root.parent}",
            f"TEST_WORKSPACE={view.root.name}",
            f"XLAPATCH_FILECHECK={file_check}",
            str(path),
            "--gtest_color=no",
            "--gtest_brief=0",
            "--gtest_print_time=1",
        ]
        self.was_killed = False

    def run(self, is_wanted: Callable[[str], bool]) -> tuple[CaseResult, ...]:
        """Run the wanted tests. If the program ends before they do, it is started again for the rest."""
        code, listing = self._start("--gtest_list_tests")
        if code != 0:
            return (CaseResult(OUTSIDE, Answer.FAILS, output=_tail(listing)),)
        pending = _shard(list(filter(is_wanted, _names_in(listing))))
        results: dict[str, CaseResult] = {}
        while pending:
            self._flag_file.write_text(f"--gtest_filter={':'.join(pending)}\n", encoding="utf-8")
            code, output = self._start(f"--gtest_flagfile={self._flag_file}")
            cases = list(_read_cases(output))
            has_ended = _SUMMARY.search(output)
            if (code != 0 or not has_ended) and not any(case.answer is Answer.FAILS for case in cases):
                cases.append(CaseResult(OUTSIDE, Answer.FAILS, output=_tail(output)))
            for case in cases:
                if case.name not in results or case.answer is Answer.FAILS:  # GTEST_REPEAT runs each many times.
                    results[case.name] = case
            rest = [name for name in pending if name not in results]
            if has_ended or rest == pending:  # Any that are left are disabled, or cannot be reached.
                break
            pending = rest
        return tuple(results.values())

    def _start(self, option: str) -> tuple[int | None, str]:
        code, output = self._compiler.run([*self._command, option], self._root, _RUN_SECONDS)
        self.was_killed |= code in (None, -9)
        return code, output


def _names_in(listing: str) -> list[str]:
    names = []
    for suite, tests in re.findall(r"^(\S+\.)(?:  #.*)?((?:\n  \S.*)+)", listing, re.MULTILINE):
        names += [suite + line.split()[0] for line in tests.strip().split("\n")]
    return names


def _shard(names: list[str]) -> list[str]:
    """Take this machine's share, as googletest would. Left to itself, it would deal them anew after each crash."""
    total, index = os.environ.get("GTEST_TOTAL_SHARDS", "1"), os.environ.get("GTEST_SHARD_INDEX", "0")
    if not (total.isdecimal() and index.isdecimal() and int(index) < int(total)):
        raise BadInput(f"there is no shard {index} of {total}", "Set GTEST_SHARD_INDEX below GTEST_TOTAL_SHARDS.")
    return names[int(index) :: int(total)]


def _read_cases(output: str) -> Iterator[CaseResult]:
    for part in output.split("[ RUN      ] ")[1:]:
        name, _, text = part.partition("\n")
        end = re.search(rf"\[ +(OK|FAILED|SKIPPED) +\] {re.escape(name)}(?:, where .*)? \((\d+) ms\)", text)
        if not end:
            last_words = _tail(text.partition("Note: Google Test filter")[0])
            yield CaseResult(name, Answer.FAILS, output=f"It crashes, or does not end.\n{last_words}")
        elif end[1] == "OK":
            yield CaseResult(name, Answer.PASSES, int(end[2]) / 1000)
        else:
            yield CaseResult(name, _ENDINGS[end[1]], int(end[2]) / 1000, text[: end.start()].strip()[:_MOST_OUTPUT])


def _tail(text: str) -> str:
    return text[-_MOST_OUTPUT:].strip()
