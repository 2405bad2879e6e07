"""`check`: compiles the files that a series touches, runs its pass tests and XLA's own, and gathers the answers."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.builds.check.build_files import MissingDependency, missing_dependencies
from xlapatch.builds.check.files import CODE, Database, FileResult, check_file, obstacle, unit_for
from xlapatch.builds.check.googletest import with_googletest
from xlapatch.builds.check.passes import PassResult, PassRun
from xlapatch.builds.check.run_tests import XlaTestResult, choose_tests, judge, run_chosen
from xlapatch.builds.check.workspace import Answer, Library, Workspace
from xlapatch.builds.quick.reach import is_test
from xlapatch.builds.quick.replacer import ChangedCode
from xlapatch.builds.quick.triage import is_xlas_own
from xlapatch.builds.quick.wheel_choice import WheelChooser
from xlapatch.builds.sources import snapshot
from xlapatch.builds.toolchain import recipes, wheel
from xlapatch.builds.toolchain.compiler import Compiler, Progress, forget_old_results
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.recipes import ToolchainOptions
from xlapatch.builds.toolchain.views import make_view
from xlapatch.checkout.apply import open_work_tree, series_writes
from xlapatch.checkout.open import Checkout
from xlapatch.errors import Problem, Unavailable
from xlapatch.manifest.breaks import Breaks
from xlapatch.manifest.pass_test import read_pass_test
from xlapatch.manifest.schema import Manifest
from xlapatch.series.apply import prepare
from xlapatch.series.load import Request, Series
from xlapatch.system.folder import FolderTree, is_leftover
from xlapatch.system.remarks import tell
from xlapatch.system.trees import Overlay, Writes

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
    """The fields are those of `check --json`."""

    path: Path
    exit: int
    compile_commands: Path | None
    wheel: Library | None
    cached: bool
    """Whether the cache had every answer."""
    files: Sequence[FileResult]
    pass_tests: Sequence[PassResult]
    tests: Sequence[XlaTestResult]
    stale_breaks: Sequence[str]
    """A sentence for each pattern of `breaks` that breaks nothing."""
    warnings: Sequence[MissingDependency]
    other_files: Sequence[str]
    """The touched files that are deleted, or are not code to compile."""


def check(series: Series, request: Request, options: CheckOptions, progress: Progress) -> CheckReport:
    """Compile the files that the series or an edit touches and run the tests, without changing the checkout."""
    manifest = series.manifest
    pass_tests = {}
    for entry in manifest.patches:
        if entry.pass_test and entry.name in series.on and options.pass_tests:
            pass_tests[entry.name] = read_pass_test(manifest.folder / entry.pass_test)
    with open_work_tree(request.xla, read_only=True) as checkout:
        revisions, outcomes, pending = prepare(series, checkout, replace(request, dry_run=True))
        # The patched view is what `apply` would leave, so the user's own edits count.
        wanted = series_writes(outcomes)
        touched = frozenset([*wanted, *_edited_code(checkout, wanted, pending.writes)])
        stock = {path: revisions.target.get(path) for path in (*touched, *checkout.state.files)}
        patched = {path: Overlay(FolderTree(checkout.root), pending.writes).get(path) for path in stock}
        day = code = None
        if checkout.repo and checkout.stock_commit:
            day = checkout.repo.commit(checkout.stock_commit).date
        if options.tests is not None:
            commit = WheelChooser(checkout, manifest, options.toolchain.wheel, "cpu").commit
            code = ChangedCode.of(checkout, commit, outcomes, pending.writes)
    forget_old_results()
    with tempfile.TemporaryDirectory(prefix="xlapatch-check-") as scratch:
        workspace = Workspace(
            Compiler([path for path in sorted(touched) if patched[path] and not stock[path]]),
            options.toolchain,
            progress,
            make_view(checkout.root, stock, Path(scratch, "stock")),
            make_view(checkout.root, patched, Path(scratch, "patched")),
            outcomes,
            touched,
            day,
        )
        changing = (outcome for outcome in outcomes if outcome.change and outcome.entry.name in pass_tests)
        runs = [PassRun(workspace, outcome, pass_tests[outcome.entry.name]) for outcome in changing]
        return _answer(series, options, workspace, runs, code)


def _edited_code(checkout: Checkout, series: Writes, pending: Writes) -> list[str]:
    """List XLA's code that has unsaved edits. In a folder without history, they cannot be told from stock code."""
    if not checkout.stock_commit:
        return []
    edits = snapshot(checkout, series, pending, checkout.stock_commit).edits
    return [path for path in edits if is_xlas_own(path) and path.endswith(CODE) and not is_leftover(path)]


def _answer(
    series: Series, options: CheckOptions, workspace: Workspace, runs: Sequence[PassRun], code: ChangedCode | None
) -> CheckReport:
    view = workspace.patched
    paths = sorted(path for path in workspace.touched if path.endswith(CODE) and view.read(path) is not None)
    chosen = {}
    if code:
        chosen = choose_tests(options.tests or (), code, view)
    database = _database(options, view.checkout)
    library = None
    if runs or chosen or (paths and not database):
        sources = [path for run in runs for path in run.patched_sources]
        if not database:
            sources += [unit_for(workspace, path) for path in paths if not obstacle(path)]
        library = _library(workspace, series.manifest, sources)

    files, pass_tests = _compile(workspace, paths, runs, database, library)
    tests, stale_breaks, picked_nothing = [], list[str](), False
    if code:
        tests = run_chosen(workspace, code, library, chosen, options.picks)
        tests.sort(key=lambda test: test.path)
        breaks = Breaks.of(series.manifest, series.on, for_xla=True)
        stale_breaks, picked_nothing = judge(tests, breaks, is_narrowed=bool(options.tests or options.picks))

    answers = {result.answer for results in (files, pass_tests, tests) for result in results}
    if picked_nothing:
        answers.add(Answer.UNCHECKED)
    return CheckReport(
        path=view.checkout,
        exit=_exit_status(answers),
        compile_commands=database,
        wheel=library,
        cached=not workspace.compiler.ran,
        files=files,
        pass_tests=pass_tests,
        tests=tests,
        stale_breaks=stale_breaks,
        warnings=list(missing_dependencies(workspace.outcomes, view)),
        other_files=sorted(workspace.touched.difference(paths)),
    )


def _exit_status(answers: set[Answer]) -> int:
    if Answer.FAILS in answers:
        return 1
    if answers & {Answer.UNCHECKED, Answer.REFUSED}:
        return Unavailable.exit_code
    return 0


def _database(options: CheckOptions, checkout: Path) -> Path | None:
    if not options.database and not options.toolchain.wheel and (checkout / DATABASE).is_file():
        return checkout / DATABASE
    return options.database


def _library(workspace: Workspace, manifest: Manifest, sources: Sequence[str]) -> Library | None:
    """Get the wheel, if one is named, and the headers that `sources` need."""
    options, view = workspace.options, workspace.patched
    spec, folder = options.wheel, Path()
    if not spec:
        spec, folder = manifest.check.wheel, manifest.folder
    if not spec:
        return None
    recipes.find_compiler(options.compiler)  # Before the download.
    found = wheel.obtain(wheel.locate(spec, folder, workspace.day))
    present = [path for path in sources if view.read(path) is not None]
    lacking: list[Problem] = []
    if any(is_test(path) for path in present if not os.path.isabs(path)):
        try:
            options, _ = with_googletest(options, view)
        except Unavailable as error:
            lacking += error.problems
    recipe, problems = recipe_for(present, view, found, options, workspace.compiler)
    lacking += problems
    for problem in lacking:  # Now, rather than when the other files have been compiled.
        tell(f"Some files cannot be checked, since {problem.message}\n{problem.hint}")
    return Library(found, wheel.compare(found, workspace.stock), recipe, lacking)


def _compile(
    workspace: Workspace, paths: Sequence[str], runs: Sequence[PassRun], database: Path | None, library: Library | None
) -> tuple[list[FileResult], list[PassResult]]:
    """Check the files and run the pass tests, all in one pool."""
    view = workspace.patched
    recipe_of = library and library.recipe_of
    if database:
        recipe_of = Database(database, view.checkout, workspace.options).recipe_of
    if paths and not recipe_of:
        hint = f"Pass --wheel tf-nightly, for that of your commit's day; or put a {DATABASE} in the checkout."
        raise Unavailable("nothing says where XLA's third-party headers are", hint)
    with workspace.jobs() as submit:
        checks = {path: submit(path, check_file, workspace, path, recipe_of) for path in view.longest_first(paths)}
        for run in runs:  # Their sources are queued ahead of the tests, so that no core waits.
            if library and not run.refusal(library):
                for side, sources in ((workspace.stock, run.stock_sources), (view, run.patched_sources)):
                    for source in sources:
                        submit(run.name, workspace.compiler.compile, library.recipe, side, source)
        tests = [submit(run.name, run.run, library) for run in runs]
    return [checks[path].result() for path in paths], [test.result() for test in tests]
