"""Checks a series on a checkout: sets up the two views, shares out the work, and gathers the answers."""

import functools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlapatch.builds.check import passes, units
from xlapatch.builds.check.build_deps import MissingDependency, missing_dependencies
from xlapatch.builds.check.database import Database
from xlapatch.builds.check.files import Bench, FileAnswer, FileResult, check_file
from xlapatch.builds.check.passes import Library, PassAnswer, PassResult
from xlapatch.builds.toolchain import recipes, wheel
from xlapatch.builds.toolchain.compiler import Compiler, Progress, forget_old_results, workers
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.recipes import ToolchainOptions
from xlapatch.builds.toolchain.views import make_view
from xlapatch.checkout.apply import open_work_tree, series_writes
from xlapatch.errors import Unavailable
from xlapatch.manifest.pass_test import PassTest, read_pass_test
from xlapatch.repo.objects import Repo
from xlapatch.series.apply import prepare
from xlapatch.series.load import Series
from xlapatch.system.folder import read_file
from xlapatch.system.remarks import tell

DATABASE = "compile_commands.json"


@dataclass(frozen=True)
class CheckRequest:
    folder: Path
    objects: Repo | None = None
    toolchain: ToolchainOptions = field(default_factory=ToolchainOptions)
    database: Path | None = None
    pass_tests: bool = True
    accept_review: bool = False


@dataclass(frozen=True)
class CheckReport:
    root: Path
    database: Path | None
    library: Library | None
    files: Sequence[FileResult]
    pass_tests: Sequence[PassResult]
    warnings: Sequence[MissingDependency]
    other_files: Sequence[str]
    """The files that the series touches, and that are not code to compile."""
    ran: int
    """How many programs were run. None are when the cache has every answer."""

    @property
    def exit_code(self) -> int:
        answers = {result.answer.value for results in (self.files, self.pass_tests) for result in results}
        return 1 if FileAnswer.FAILS in answers else 3 if answers & {FileAnswer.UNCHECKED, PassAnswer.REFUSED} else 0


def check(series: Series, request: CheckRequest, progress: Progress) -> CheckReport:
    """Compile the files that the series touches and run its pass tests, without changing the checkout."""
    manifest = series.manifest
    named = (entry for entry in manifest.patches if entry.name in series.on and request.pass_tests)
    tests = {entry.name: read_pass_test(manifest.folder / entry.pass_test) for entry in named if entry.pass_test}
    with open_work_tree(request.folder, read_only=True) as checkout:
        revisions, outcomes, plan = prepare(
            series, checkout, request.objects, accept_review=request.accept_review, purpose="check"
        )
        # What `apply` would leave, so the user's own edits count. Without the series, they are left out too.
        wanted = series_writes(outcomes)
        paths = {*wanted, *checkout.state.files}
        stock = {path: revisions.target.get(path) for path in paths}
        now = {it: plan.writes[it].file if it in plan.writes else read_file(checkout.root / it) for it in paths}
        day = checkout.repo.commit(at).date if checkout.repo and (at := checkout.stock_commit) else None
    forget_old_results()
    with tempfile.TemporaryDirectory(prefix="xlapatch-check-") as scratch:
        views = (make_view(checkout.root, files, Path(scratch, name)) for name, files in (("a", stock), ("b", now)))
        compiler = Compiler([path for path, file in wanted.items() if file and not stock[path]])
        bench = Bench(compiler, next(views), next(views), outcomes, frozenset(wanted), day)
        return _check(series, request, checkout.root, bench, tests, progress)


def _check(
    series: Series,
    request: CheckRequest,
    root: Path,
    bench: Bench,
    tests: Mapping[str, PassTest],
    progress: Progress,
) -> CheckReport:
    present = sorted(path for path in bench.touched if bench.patched.read(path) is not None)
    code = [path for path in present if units.is_code(path)]
    tested = [(it, tests[it.entry.name]) for it in bench.outcomes if it.entry.name in tests and it.change]
    options = request.toolchain
    database = request.database or (root / DATABASE if not options.wheel and (root / DATABASE).is_file() else None)
    sources = [units.unit_for(it, bench.patched, bench.touched) for it in code if not (database or units.obstacle(it))]
    sources += [path for it, test in tested for path in (*passes.driver_files(test), *passes.linked_files(it, test))]
    library = _library(series, options, bench, sources) if tested or (code and not database) else None
    if database:
        recipe_of = Database(database, root, options.compiler, options.includes).recipe
    elif library:
        recipe_of = lambda path: library.recipe  # noqa: E731
    elif code:
        hint = f"Pass --wheel tf-nightly, for that of your commit's day; or put a {DATABASE} in the checkout."
        raise Unavailable("nothing says where XLA's third-party headers are", hint)

    refusals = {it.entry.name: passes.refusal(it, test, bench, library) for it, test in tested}
    runnable = [(it, test) for it, test in tested if not refusals[it.entry.name]]
    jobs: dict[Future[Any], str] = {}
    with workers(bench.compiler, options.jobs) as pool:

        def submit(label: str, work: Callable[..., Any], *args: object) -> Future[Any]:
            job = pool.submit(work, *args)
            jobs[job] = os.path.basename(label)
            return job

        files = [submit(it, check_file, bench, it, recipe_of) for it in bench.patched.longest_first(code)]
        finishers = {
            it.entry.name: passes.start(it, test, bench, library, functools.partial(submit, it.entry.name))
            for it, test in runnable
            if library
        }
        # Queued after what they wait for.
        runs = {name: submit(name, finish) for name, finish in finishers.items()}
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            progress(done, len(jobs), jobs[job])
    return CheckReport(
        root,
        database,
        library,
        sorted((job.result() for job in files), key=lambda result: result.path),
        [PassResult(name, PassAnswer.REFUSED, why) if why else runs[name].result() for name, why in refusals.items()],
        list(missing_dependencies(bench.outcomes, bench.patched)),
        sorted(bench.touched.difference(code)),
        bench.compiler.ran,
    )


def _library(series: Series, options: ToolchainOptions, bench: Bench, sources: Sequence[str]) -> Library | None:
    spec = options.wheel or series.manifest.check.wheel
    if not spec:
        return None
    recipes.find_compiler(options.compiler)  # Before the download.
    found = wheel.obtain(wheel.locate(spec, Path() if options.wheel else series.manifest.folder, bench.day))
    present = [path for path in sources if bench.patched.read(path) is not None]
    recipe, lacking = recipe_for(present, bench.patched, found, options, bench.compiler)
    for problem in lacking:  # Now, rather than when the other files have been compiled.
        tell(f"Some files cannot be checked, since {problem.message}\n{problem.hint}")
    return Library(found, wheel.compare(found, bench.stock), recipe, lacking)
