"""Finds or fetches googletest and LLVM's FileCheck, and runs a program that was linked with googletest.

googletest is compiled from its source, since a packaged library may have another standard library than the wheel.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.builds.check.workspace import Answer
from xlapatch.builds.toolchain import packages, recipes
from xlapatch.builds.toolchain.compiler import Compiler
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


@dataclass(frozen=True)
class CaseResult:
    """One `TEST`, by the name that googletest gives it."""

    name: str
    answer: Answer
    seconds: float = 0
    output: str = ""
    broken_by: str | None = None


class Googletest:
    """A copy of googletest's source, with the headers that XLA's build adds to it. `given` are the user's folders."""

    def __init__(self, view: View, given: Sequence[Path]) -> None:
        source = _find_source(given)
        patches = sorted(view.root.glob("third_party/googletest/*.patch"))
        key = cache.key(source, cache.stamp(source), [patch.read_bytes() for patch in patches])
        root = CacheFolder.HEADERS.made() / f"googletest-{key}"
        if not root.is_dir():
            with drafting(root) as draft:
                for part in _PARTS:
                    shutil.copytree(source / part, draft / part)
                for patch in patches:
                    _patch_headers(draft, patch)
        self._includes = (*(root / part / folder for part in _PARTS for folder in ("include", "")), DRIVER)
        self.sources = [str(DRIVER / "test_main.cc"), *(str(root / part / file) for part, file in _PARTS.items())]
        """What every test is linked with."""

    def added_to(self, options: ToolchainOptions) -> ToolchainOptions:
        return replace(options, includes=(*options.includes, *self._includes))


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


class Program:
    """A linked test. It runs at the root of `view`, with the variables that Bazel would set."""

    def __init__(self, compiler: Compiler, view: View, path: Path, file_check: str) -> None:
        self._compiler, self._view, self._path = compiler, view, path
        self._settings = {
            "TEST_TMPDIR": path.parent,
            "TEST_SRCDIR": view.root.parent,
            "TEST_WORKSPACE": view.root.name,
            "XLAPATCH_FILECHECK": file_check,
        }
        self.was_killed = False

    def run(self, is_wanted: Callable[[str], bool]) -> tuple[CaseResult, ...]:
        """Run the wanted tests. If the program ends before they do, it is started again for the rest."""
        code, listing = self._start("--gtest_list_tests")
        if code != 0:
            return (CaseResult(OUTSIDE, Answer.FAILS, output=_tail(listing)),)
        pending = _shard(list(filter(is_wanted, _names_in(listing))))
        results: dict[str, CaseResult] = {}
        while pending:
            flags = self._path.with_name("flags")
            flags.write_text(f"--gtest_filter={':'.join(pending)}\n", encoding="utf-8")
            code, output = self._start(f"--gtest_flagfile={flags}")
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
        command = ["env", *(f"--unset={name}" for name in _OWN_VARIABLES)]
        command += [f"{name}={value}" for name, value in self._settings.items()]
        command += [str(self._path), "--gtest_color=no", "--gtest_brief=0", "--gtest_print_time=1", option]
        code, output = self._compiler.run(command, self._view.root, _RUN_SECONDS)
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
