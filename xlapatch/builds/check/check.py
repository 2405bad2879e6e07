"""Checks a series on a checkout: sets up its views with and without the series, and gathers the answers."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.builds.check import files, run_tests
from xlapatch.builds.check.build_files import MissingDependency, missing_dependencies
from xlapatch.builds.check.database import Database
from xlapatch.builds.check.files import FileResult
from xlapatch.builds.check.googletest import Googletest
from xlapatch.builds.check.passes import PassResult, PassRun
from xlapatch.builds.check.run_tests import XlaTests
from xlapatch.builds.check.workspace import Answer, Library, Workspace
from xlapatch.builds.quick.reach import is_test
from xlapatch.builds.quick.replacer import ChangedCode
from xlapatch.builds.quick.wheel_choice import WheelChooser
from xlapatch.builds.toolchain import recipes, wheel
from xlapatch.builds.toolchain.compiler import Compiler, Progress, forget_old_results
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.recipes import Recipe, ToolchainOptions
from xlapatch.builds.toolchain.views import make_view
from xlapatch.checkout.apply import open_work_tree, series_writes
from xlapatch.errors import Problem, Unavailable
from xlapatch.manifest.breaks import Breaks
from xlapatch.manifest.pass_test import PassTest, read_pass_test
from xlapatch.manifest.schema import Manifest
from xlapatch.series.apply import prepare
from xlapatch.series.load import Request, Series
from xlapatch.system.folder import FolderTree
from xlapatch.system.remarks import tell
from xlapatch.system.trees import Overlay

DATABASE = "compile_commands.json"


@dataclass(frozen=True)
class CheckOptions:
    toolchain: ToolchainOptions
    database: Path | None
    pass_tests: bool
    tests: Sequence[str] | None
    """The paths of --tests, which may be none; or None without that option."""
    picks: Sequence[str]
    """The patterns of -k."""


@dataclass(frozen=True)
class CheckReport:
    root: Path
    database: Path | None
    library: Library | None
    files: Sequence[FileResult]
    pass_tests: Sequence[PassResult]
    tests: XlaTests
    warnings: Sequence[MissingDependency]
    other_files: Sequence[str]
    """The files that the series touches, and that are not code to compile."""
    cached: bool
    """Whether the cache had every answer."""

    @property
    def exit_code(self) -> int:
        answers = {result.answer for results in (self.files, self.pass_tests, self.tests.files) for result in results}
        if Answer.FAILS in answers:
            return 1
        if answers & {Answer.UNCHECKED, Answer.REFUSED} or self.tests.picked_nothing:
            return Unavailable.exit_code
        return 0


def check(series: Series, request: Request, options: CheckOptions, progress: Progress) -> CheckReport:
    """Compile the files that the series touches and run the tests, without changing the checkout."""
    pass_tests = {}
    for entry in series.manifest.patches:
        if entry.pass_test and entry.name in series.on and options.pass_tests:
            pass_tests[entry.name] = read_pass_test(series.manifest.folder / entry.pass_test)
    with open_work_tree(request.xla, read_only=True) as checkout:
        revisions, outcomes, pending = prepare(series, checkout, replace(request, dry_run=True))
        # The patched view is what `apply` would leave, so the user's own edits count.
        wanted = series_writes(outcomes)
        writes = pending.writes
        paths = {*wanted, *checkout.state.files}
        stock = {path: revisions.target.get(path) for path in paths}
        patched = {path: Overlay(FolderTree(checkout.root), writes).get(path) for path in paths}
        day = code = None
        if checkout.repo and checkout.stock_commit:
            day = checkout.repo.commit(checkout.stock_commit).date
        if options.tests is not None:
            commit = WheelChooser(checkout, series.manifest, options.toolchain.wheel, "cpu").commit
            code = ChangedCode.of(checkout, commit, outcomes, writes)
    forget_old_results()
    with tempfile.TemporaryDirectory(prefix="xlapatch-check-") as scratch:
        workspace = Workspace(
            Compiler([path for path, file in wanted.items() if file and not stock[path]]),
            options.toolchain,
            progress,
            make_view(checkout.root, stock, Path(scratch, "stock")),
            make_view(checkout.root, patched, Path(scratch, "patched")),
            outcomes,
            frozenset(wanted),
        )
        return _Check(series, options, workspace, day).run(pass_tests, code)


@dataclass(frozen=True)
class _Check:
    series: Series
    options: CheckOptions
    workspace: Workspace
    day: str | None
    """The date of the checkout's commit, by which a nightly wheel is chosen."""

    def run(self, pass_tests: dict[str, PassTest], code: ChangedCode | None) -> CheckReport:
        workspace, view = self.workspace, self.workspace.patched
        paths = sorted(path for path in workspace.touched if path.endswith(files.CODE) and view.read(path) is not None)
        runs = []
        for outcome in workspace.outcomes:
            if outcome.change and outcome.entry.name in pass_tests:
                runs.append(PassRun(workspace, outcome, pass_tests[outcome.entry.name]))
        chosen = {}
        if code:
            chosen = run_tests.choose_tests(self.options.tests or (), code, view)
        database = self._database()
        library = None
        if runs or chosen or (paths and not database):
            sources = [path for run in runs for path in run.patched_sources]
            if not database:
                sources += [files.unit_for(workspace, path) for path in paths if not files.obstacle(path)]
            library = self._library(self.series.manifest, sources)
        return CheckReport(
            view.checkout,
            database,
            library,
            *self._compile(paths, runs, self._recipes(database, library), library),
            self._xla_tests(code, library, chosen),
            list(missing_dependencies(workspace.outcomes, view)),
            sorted(workspace.touched.difference(paths)),
            cached=not workspace.compiler.ran,
        )

    def _database(self) -> Path | None:
        usual = self.workspace.patched.checkout / DATABASE
        if not self.options.database and not self.workspace.options.wheel and usual.is_file():
            return usual
        return self.options.database

    def _library(self, manifest: Manifest, sources: Sequence[str]) -> Library | None:
        """Get the wheel, if one is named, and the headers that `sources` need."""
        workspace, options = self.workspace, self.workspace.options
        spec, folder = options.wheel, Path()
        if not spec:
            spec, folder = manifest.check.wheel, manifest.folder
        if not spec:
            return None
        recipes.find_compiler(options.compiler)  # Before the download.
        found = wheel.obtain(wheel.locate(spec, folder, self.day))
        present = [path for path in sources if workspace.patched.read(path) is not None]
        lacking: list[Problem] = []
        if any(is_test(path) for path in present if not os.path.isabs(path)):
            try:
                options = Googletest(workspace.patched, options.includes).added_to(options)
            except Unavailable as error:
                lacking += error.problems
        recipe, problems = recipe_for(present, workspace.patched, found, options, workspace.compiler)
        lacking += problems
        for problem in lacking:  # Now, rather than when the other files have been compiled.
            tell(f"Some files cannot be checked, since {problem.message}\n{problem.hint}")
        return Library(found, wheel.compare(found, workspace.stock), recipe, lacking)

    def _recipes(self, database: Path | None, library: Library | None) -> Callable[[str], Recipe] | None:
        options = self.workspace.options
        if database:
            return Database(database, self.workspace.patched.checkout, options.compiler, options.includes).recipe
        if library:
            return lambda _: library.recipe
        return None

    def _compile(
        self,
        paths: Sequence[str],
        runs: Sequence[PassRun],
        recipe_of: Callable[[str], Recipe] | None,
        library: Library | None,
    ) -> tuple[list[FileResult], list[PassResult]]:
        """Check the files and run the pass tests, all in one pool."""
        if paths and not recipe_of:
            hint = f"Pass --wheel tf-nightly, for that of your commit's day; or put a {DATABASE} in the checkout."
            raise Unavailable("nothing says where XLA's third-party headers are", hint)
        workspace = self.workspace
        refused = {run: PassResult(run.name, Answer.REFUSED, why) for run in runs if (why := run.refusal(library))}
        runnable = [run for run in runs if run not in refused]
        with workspace.jobs() as submit:
            longest_first = workspace.patched.longest_first(paths)
            checks = {path: submit(path, files.check_file, workspace, path, recipe_of) for path in longest_first}
            for run in runnable:  # These are queued ahead of the tests, so that no core waits.
                assert library
                for view, sources in ((workspace.stock, run.stock_sources), (workspace.patched, run.patched_sources)):
                    for source in sources:
                        submit(run.name, workspace.compiler.compile, library.recipe, view, source)
            jobs = {run: submit(run.name, run.run, library) for run in runnable}
        return [checks[path].result() for path in paths], [refused.get(run) or jobs[run].result() for run in runs]

    def _xla_tests(self, code: ChangedCode | None, library: Library | None, chosen: dict[str, bool]) -> XlaTests:
        if not code:
            return XlaTests((), (), picked_nothing=False)
        results = run_tests.run_tests(self.workspace, code, library, chosen, self.options.picks)
        breaks = Breaks.of(self.series.manifest, self.series.on, for_xla=True)
        return run_tests.judge(results, breaks, is_narrowed=bool(self.options.tests or self.options.picks))
