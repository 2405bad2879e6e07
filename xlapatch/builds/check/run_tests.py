"""Runs XLA's own C++ tests on the patched code, and those that fail on stock code too.

The series' code replaces the wheel's by the rules of a quick build. Where those refuse a file, no test is run.
"""

import hashlib
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from xlapatch.builds.check import build_files
from xlapatch.builds.check.files import check_file
from xlapatch.builds.check.googletest import Googletest, find_file_check
from xlapatch.builds.check.link_tests import CannotLink, ObjectFinder, link_program
from xlapatch.builds.check.workspace import Answer, Library, Workspace, why_not_linkable
from xlapatch.builds.failure import Failure
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.link import PATCHED, Linker
from xlapatch.builds.quick.reach import Reach
from xlapatch.builds.quick.replacement import Replacement
from xlapatch.builds.quick.replacer import MOST_INCLUDERS, ChangedCode, Replacer, Unbuildable
from xlapatch.builds.quick.triage import GPU
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.views import View
from xlapatch.carry.blame import touching
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.breaks import Breaks
from xlapatch.source.languages import HEADERS, SOURCES
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import FolderTree
from xlapatch.system.store import Format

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


@dataclass(frozen=True)
class XlaTestResult:
    """One file of tests."""

    path: str
    answer: Answer
    why: str = ""
    output: str = ""
    cases: tuple[CaseResult, ...] = ()

    @property
    def ran(self) -> list[CaseResult]:
        """The tests that say something of the series."""
        return [case for case in self.cases if case.answer not in (Answer.SKIPPED, Answer.FAILS_ON_STOCK)]


_RESULT = Format(XlaTestResult)


def choose_tests(named: Sequence[str], code: ChangedCode, view: View) -> dict[str, bool]:
    """List the tests of the `named` files and folders, or else of the changed files.

    Each is True if it was named or is changed itself, so that not running it is a gap in the check.
    """
    paths = [file.new_path for file in code.change if file.new and file.new_path.endswith((*SOURCES, *HEADERS))]
    if named:
        paths = [path for name in named for path in _named_files(name, view)]
    return {test: test in paths for path in paths for test in build_files.tests_of(path, view)}


def _named_files(name: str, view: View) -> list[str]:
    """`name` starts at the checkout's root, or else at the current folder."""
    path = os.path.normpath(name)
    if os.path.isabs(path) or path.startswith(".") or not (view.root / path).exists():
        path = os.path.relpath(os.path.realpath(name), view.checkout)
    hint = "Give --tests a file of tests, a file that has tests, or a folder: xla/service/hlo_cse_test.cc"
    if path.startswith("..") or not (view.root / path).exists():
        raise BadInput(f"{name} is not in the checkout", hint)
    files = [path]
    if (view.root / path).is_dir():
        folders = os.walk(view.root / path, followlinks=True)
        files = sorted(os.path.relpath(f"{folder}/{file}", view.root) for folder, _, names in folders for file in names)
        files = [file for file in files if file.endswith(build_files.TEST_SUFFIXES)]
    if not any(build_files.tests_of(file, view) for file in files):
        raise BadInput(f"{name} has no C++ tests", hint)
    return files


def run_tests(
    workspace: Workspace, code: ChangedCode, library: Library | None, tests: dict[str, bool], picks: Sequence[str]
) -> list[XlaTestResult]:
    """Run the files that `choose_tests` gave. `picks` are the patterns of -k."""
    results = {}
    for test, is_required in tests.items():
        if build_files.needs_device(test, workspace.patched):
            answer = Answer.UNCHECKED if is_required else Answer.SKIPPED
            results[test] = XlaTestResult(test, answer, "it runs on a device, and so needs Bazel")
        elif why := why_not_linkable(library):
            results[test] = XlaTestResult(test, Answer.UNCHECKED, why)
    if library and (runnable := [test for test in tests if test not in results]):
        try:
            results |= {result.path: result for result in _Runner(workspace, code, library, picks).run(runnable)}
        except Unavailable as error:
            problem = error.problems[0]
            results |= {test: XlaTestResult(test, Answer.UNCHECKED, problem.message, problem.hint) for test in runnable}
    return [results[test] for test in sorted(results)]


class _Runner:
    def __init__(self, workspace: Workspace, code: ChangedCode, library: Library, picks: Sequence[str]) -> None:
        googletest = Googletest(workspace.patched, workspace.options.includes)
        self._scratch = workspace.stock.root.parent
        self._code, self._library, self._picks = code, library, picks
        # The user's own edits and commits are on trial too, so here stock means the commit itself.
        self._workspace = replace(
            workspace,
            options=googletest.added_to(workspace.options),
            stock=code.stock_view(self._scratch),
            touched=frozenset(file.new_path for file in code.change),
        )
        self._libraries = Libraries(library.wheel.libraries)
        self._finder = ObjectFinder(self._workspace, library.wheel, self._libraries, googletest.sources)
        self._file_check = ""

    def run(self, tests: Sequence[str]) -> list[XlaTestResult]:
        workspace, view = self._workspace, self._workspace.patched
        recipe, _ = recipe_for(tests, view, self._library.wheel, workspace.options, workspace.compiler)
        read = {path for test in tests for path in workspace.compiler.scan(recipe, view, test).read}
        replacements = self._replace(read)
        if not isinstance(replacements, dict):
            return [replace(replacements, path=test) for test in tests]
        with workspace.jobs() as submit:
            jobs = [submit(test, check_file, workspace, test, lambda _: recipe) for test in view.longest_first(tests)]
        linker = self._linker()
        exported = linker.link_replacements(PATCHED, replacements.values())
        series = linker.folder / f"{PATCHED}.so"
        edited = {path for path in workspace.touched - replacements.keys() if view.read(path) is not None}
        results, programs = [], {}
        for file in (job.result() for job in jobs):
            if file.answer is not Answer.COMPILES:
                results.append(XlaTestResult(file.path, file.answer, file.why, file.error))
                continue
            try:
                programs[file.path] = self._finder.objects(view, file.path, exported, edited)
            except CannotLink as error:
                results.append(XlaTestResult(file.path, Answer.UNCHECKED, error.why, error.output))
        if programs and any(path.endswith("/filecheck.h") for path in read):
            self._file_check = find_file_check(self._library.wheel)
        with workspace.jobs() as submit:
            runs = [submit(test, self._run_one, test, view, objects, series) for test, objects in programs.items()]
        return results + [self._against_stock(run.result()) for run in runs]

    def _replace(self, read: Collection[str]) -> dict[str, Replacement] | XlaTestResult:
        """Compile the series' files as a quick build does, or give the result that each test has for lack of them."""
        code, workspace = self._code, self._workspace
        in_wheel = self._libraries.source_names()
        # A quick build refuses an edit of a source that the wheel lacks. A test that needs one is linked with it.
        lacking = [file for file in code.change if file.old and file.new_path.endswith(SOURCES)]
        lacking = [file for file in lacking if os.path.basename(file.new_path) not in in_wheel]
        reach = Reach(FolderTree(code.xla))
        for_gpu = (path for path in read if GPU.search(path) and not os.path.isabs(path))
        backend = "cpu" if all(map(reach.serves_cpu, for_gpu)) else "cuda"
        files = code.triage(backend, MOST_INCLUDERS, but_for=lacking)
        try:
            if files.refused:
                raise Unbuildable(files.refused)
            replacer = Replacer(code, files, self._library.wheel, workspace.options, self._scratch, workspace.compiler)
            replaced = replacer.run(workspace.progress)
        except Unbuildable as refusal:
            path, why = min(refusal.reasons.items())
            whose = ", ".join(touching(code.outcomes, path)) or "the series"
            return XlaTestResult("", Answer.UNCHECKED, f"{whose} cannot be linked in: {path} {why}")
        if isinstance(replaced, Failure):
            return XlaTestResult("", Answer.FAILS, replaced.message, replaced.text)
        return replaced.replacements

    def _linker(self) -> Linker:
        return Linker(self._library.recipe, self._library.wheel, Path(tempfile.mkdtemp(dir=self._scratch)))

    def _against_stock(self, result: XlaTestResult) -> XlaTestResult:
        """Run the failures again, from the stock file on stock code. So a test that the series adds must pass."""
        failed = [case.name for case in result.cases if case.answer is Answer.FAILS]
        stock = self._workspace.stock
        if not failed or stock.read(result.path) is None:
            return result
        try:
            again = self._run_one(result.path, stock, self._finder.objects(stock, result.path), None, failed)
        except CannotLink:
            return result
        excused = {case.name for case in again.cases if case.answer is Answer.FAILS}.intersection(failed)
        cases = (replace(case, answer=Answer.FAILS_ON_STOCK) if case.name in excused else case for case in result.cases)
        return replace(result, cases=tuple(cases))

    def _run_one(
        self, test: str, view: View, objects: Sequence[str], series: Path | None, only: Collection[str] = (OUTSIDE,)
    ) -> XlaTestResult:
        """Link and run a file's tests, or recall their results. `only` names the tests, unless it has OUTSIDE."""
        variables = sorted((name, value) for name, value in os.environ.items() if name.startswith("GTEST_"))
        inputs = [*objects, self._file_check, self._code.source.commit]  # A test may read any file of the checkout.
        if series:
            inputs += [self._code.source.digest, hashlib.sha256(series.read_bytes()).hexdigest()]
        stamps = [(path, cache.stamp(path)) for path in self._library.wheel.libraries]
        kept = CacheFolder.RUNS.made() / f"{cache.key(inputs, stamps, variables, self._picks, only)}.json"
        if known := _RESULT.recall(kept):
            return known
        try:
            program = _Program(self._workspace, view, link_program(self._linker(), objects, series), self._file_check)
        except CannotLink as error:
            return XlaTestResult(test, Answer.UNCHECKED, error.why, error.output)
        cases = program.run(lambda name: _is_picked(name, self._picks) and (OUTSIDE in only or name in only))
        result = XlaTestResult(test, Answer.PASSES, cases=cases)
        if not program.was_killed:
            _RESULT.write(kept, result)
        return result


def _is_picked(name: str, picks: Sequence[str]) -> bool:
    return not picks or any(fnmatchcase(name, f"*{pick}*") for pick in picks)


class _Program:
    """A linked test. It runs at the root of `view`, with the variables that Bazel would set."""

    def __init__(self, workspace: Workspace, view: View, path: Path, file_check: str) -> None:
        self._compiler, self._view, self._path = workspace.compiler, view, path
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


def judged(result: XlaTestResult, breaks: Breaks) -> XlaTestResult:
    """Give a file that was run its answer. A failure that a patch is meant to cause does not count against it."""
    if result.answer is not Answer.PASSES:
        return result
    cases = []
    for case in result.cases:
        if case.answer is Answer.FAILS and (patch := breaks.patch_for(case.name)):
            case = replace(case, answer=Answer.BROKEN, broken_by=patch)
        cases.append(case)
    counts = Counter(case.answer for case in cases)
    result = replace(result, cases=tuple(cases))
    if counts[Answer.FAILS]:
        return replace(result, answer=Answer.FAILS)
    if counts[Answer.PASSES] or counts[Answer.BROKEN]:
        return result
    if counts[Answer.FAILS_ON_STOCK]:
        return replace(result, answer=Answer.UNCHECKED, why="it fails on stock code too")
    return replace(result, answer=Answer.SKIPPED, why="none of its tests ran")
