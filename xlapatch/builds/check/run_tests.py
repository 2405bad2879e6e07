"""Runs XLA's own C++ tests on the patched code, and those that fail on stock code too.

The series' code replaces the wheel's by the rules of a quick build. Where those refuse a file, no test is run.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from xlapatch.builds.check import build_files
from xlapatch.builds.check.files import check_file
from xlapatch.builds.check.googletest import (
    OUTSIDE,
    CannotLink,
    CaseResult,
    ObjectFinder,
    Program,
    find_file_check,
    link_program,
    with_googletest,
)
from xlapatch.builds.check.workspace import Answer, Library, Workspace, kept_run, why_not_linkable
from xlapatch.builds.failure import Failure
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.link import PATCHED, Linker
from xlapatch.builds.quick.reach import Reach
from xlapatch.builds.quick.replacement import Replacement
from xlapatch.builds.quick.replacer import MOST_INCLUDERS, ChangedCode, Replacer, Unbuildable
from xlapatch.builds.quick.triage import GPU
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.views import View
from xlapatch.builds.toolchain.wheel import compare
from xlapatch.carry.blame import touching
from xlapatch.errors import BadInput, Unavailable
from xlapatch.manifest.breaks import Breaks
from xlapatch.source.languages import HEADERS, SOURCES
from xlapatch.system.folder import FolderTree
from xlapatch.system.remarks import tell
from xlapatch.system.store import Format


@dataclass
class XlaTestResult:
    """One file of tests."""

    path: str
    answer: Answer
    why: str = ""
    output: str = ""
    cases: tuple[CaseResult, ...] = ()


_RESULT = Format(XlaTestResult)
_PREFIXES = ("GTEST_", "TF_", "XLA_")
_NEEDS_DEVICE = "it runs on a device, and so needs Bazel"


def choose_tests(named: Sequence[str], code: ChangedCode, view: View) -> dict[str, bool]:
    """List the tests of the `named` files and folders, or else of the changed files.

    Each is True if it was named or is changed itself, so that not running it is a gap in the check.
    """
    paths = [file.new_path for file in code.change if file.new and file.new_path.endswith((*SOURCES, *HEADERS))]
    if named:
        paths = [path for name in named for path in _named_files(name, view)]
    tests = {test: test in paths for path in paths for test in build_files.tests_of(path, view)}
    if not tests:
        tell("None of XLA's C++ tests belongs to the changed files. Name some after --tests.")
    return tests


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


def run_chosen(
    workspace: Workspace, code: ChangedCode, library: Library | None, tests: dict[str, bool], picks: Sequence[str]
) -> list[XlaTestResult]:
    """Run the files that `choose_tests` gave. `picks` are the patterns of -k."""
    # The user's own edits and commits are on trial too, so here stock means the commit itself.
    stock = code.stock_view(workspace.stock.root.parent)
    workspace = replace(workspace, stock=stock, touched=frozenset(file.new_path for file in code.change))
    results, runnable = [], []
    for test, is_required in tests.items():
        if not build_files.needs_device(test, workspace.patched):
            runnable.append(test)
        elif is_required:
            results.append(XlaTestResult(test, Answer.UNCHECKED, _NEEDS_DEVICE))
        else:
            results.append(XlaTestResult(test, Answer.SKIPPED, _NEEDS_DEVICE))
    if not runnable:
        return results
    try:
        library = library and replace(library, match=compare(library.wheel, stock))
        if why := why_not_linkable(library):
            raise Unavailable(why)
        assert library
        return results + _Runner(workspace, code, library, picks).run(runnable)
    except Unavailable as error:
        return results + [_unchecked(test, error) for test in runnable]


def _unchecked(test: str, error: Unavailable) -> XlaTestResult:
    problem = error.problems[0]
    return XlaTestResult(test, Answer.UNCHECKED, problem.message, problem.hint)


class _Runner:
    def __init__(self, workspace: Workspace, code: ChangedCode, library: Library, picks: Sequence[str]) -> None:
        options, common = with_googletest(workspace.options, workspace.patched)
        self._scratch = workspace.patched.root.parent
        self._code, self._wheel, self._recipe, self._picks = code, library.wheel, library.recipe, picks
        self._workspace = replace(workspace, options=options)
        self._libraries = Libraries(library.wheel.libraries)
        self._finder = ObjectFinder(self._workspace, library.wheel, self._libraries, common)
        self._file_check = ""

    def run(self, tests: Sequence[str]) -> list[XlaTestResult]:
        workspace, view = self._workspace, self._workspace.patched
        recipe, _ = recipe_for(tests, view, self._wheel, workspace.options, workspace.compiler)
        read = {path for test in tests for path in workspace.compiler.scan(recipe, view, test).read}
        replacements = self._replace(read)
        if isinstance(replacements, Failure):
            return [XlaTestResult(test, Answer.FAILS, replacements.message, replacements.text) for test in tests]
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
                results.append(_unchecked(file.path, error))
        if any(source.endswith("/filecheck.cc") for objects in programs.values() for source in objects):
            self._file_check = find_file_check(self._wheel)
        with workspace.jobs() as submit:
            runs = [submit(test, self._run_one, test, view, objects, series) for test, objects in programs.items()]
        for run in runs:
            results.append(run.result())
            self._excuse_stock_failures(run.result())
        return results

    def _replace(self, read: Collection[str]) -> dict[str, Replacement] | Failure:
        """Compile the series' files as a quick build does. Raises Unavailable if that would refuse one."""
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
            replacer = Replacer(code, files, self._wheel, workspace.options, self._scratch, workspace.compiler)
            replaced = replacer.run(workspace.progress)
        except Unbuildable as refusal:
            path, why = min(refusal.reasons.items())
            whose = ", ".join(touching(code.outcomes, path)) or "the series"
            raise Unavailable(f"{whose} cannot be linked in: {path} {why}") from None
        if isinstance(replaced, Failure):
            return replaced
        return replaced.replacements

    def _variables(self) -> list[tuple[str, str]]:
        """List the variables that may change a result: googletest's, XLA's, and any that a changed file names."""
        texts = b"".join(file.new.data for file in self._code.change if file.new)
        names = (name for name in os.environ if name.startswith(_PREFIXES) or b'"%b"' % os.fsencode(name) in texts)
        return [(name, os.environ[name]) for name in sorted(names)]

    def _linker(self) -> Linker:
        return Linker(self._recipe, self._wheel, Path(tempfile.mkdtemp(dir=self._scratch)))

    def _excuse_stock_failures(self, result: XlaTestResult) -> None:
        """Run the failures again, from the stock file on stock code. So a test that the series adds must pass."""
        failed = {case.name: case for case in result.cases if case.answer is Answer.FAILS}
        stock = self._workspace.stock
        if failed and stock.read(result.path) is not None:
            with contextlib.suppress(CannotLink):
                objects = self._finder.objects(stock, result.path)
                for case in self._run_one(result.path, stock, objects, None, list(failed)).cases:
                    if case.answer is Answer.FAILS and case.name in failed:
                        failed[case.name].answer = Answer.FAILS_ON_STOCK

    def _run_one(
        self, test: str, view: View, objects: dict[str, str], series: Path | None, only: Collection[str] = (OUTSIDE,)
    ) -> XlaTestResult:
        """Link and run a file's tests, or recall their results. `only` names the tests; with OUTSIDE, all are run."""
        source = self._code.source  # A test may read any file of the checkout.
        inputs = [*objects.values(), self._file_check, source.commit]
        if series:
            inputs += [source.digest, hashlib.sha256(series.read_bytes()).hexdigest()]
        kept = kept_run(self._wheel, inputs, self._variables(), self._picks, only)
        if known := _RESULT.recall(kept):
            return known
        try:
            linked = link_program(self._linker(), objects.values(), series)
        except CannotLink as error:
            return _unchecked(test, error)
        program = Program(self._workspace.compiler, view, linked, self._file_check)
        cases = program.run(lambda name: _is_picked(name, self._picks) and (OUTSIDE in only or name in only))
        result = XlaTestResult(test, Answer.PASSES, cases=cases)
        if not program.was_killed:
            _RESULT.write(kept, result)
        return result


def _is_picked(name: str, picks: Sequence[str]) -> bool:
    return not picks or any(fnmatchcase(name, f"*{pick}*") for pick in picks)


def judge(results: Sequence[XlaTestResult], breaks: Breaks, *, is_narrowed: bool) -> tuple[list[str], bool]:
    """Give each file that was run its answer. A failure that a patch is meant to cause does not count against it.

    `is_narrowed` says that paths or patterns chose the tests. Return a sentence for each pattern of `breaks` that
    breaks nothing, and whether such a choice left no test to run.
    """
    failed = {}
    for result in results:
        for case in result.cases:
            if case.answer in (Answer.PASSES, Answer.FAILS):
                failed[case.name] = case.answer is Answer.FAILS
            if case.answer is Answer.FAILS and (patch := breaks.patch_for(case.name)):
                case.answer, case.broken_by = Answer.BROKEN, patch
        if result.answer is Answer.PASSES:
            result.answer, result.why = _answer_for({case.answer for case in result.cases})
    is_narrowed = is_narrowed or any(map(os.environ.get, ("GTEST_FILTER", "GTEST_TOTAL_SHARDS")))
    ran_all = not is_narrowed and all(result.cases or result.answer is Answer.SKIPPED for result in results)
    return breaks.stale(failed, ran_all=ran_all), is_narrowed and not failed


def _answer_for(cases: set[Answer]) -> tuple[Answer, str]:
    if Answer.FAILS in cases:
        return Answer.FAILS, ""
    if cases & {Answer.PASSES, Answer.BROKEN}:
        return Answer.PASSES, ""
    if Answer.FAILS_ON_STOCK in cases:
        return Answer.UNCHECKED, "it fails on stock code too"
    return Answer.SKIPPED, "none of its tests ran"
