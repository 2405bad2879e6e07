"""Runs a patch's pass test twice: with its files compiled as they were, and as patched.

An object that is linked ahead of the wheel's libraries replaces their code. That is sound only while both agree on
every class's layout, so any difference in a header that the object reads is a refusal.
"""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from xlapatch.builds.check.files import Bench, error_text, lack_of
from xlapatch.builds.check.judge import DriverOutput, shortfall
from xlapatch.builds.toolchain import llvm
from xlapatch.builds.toolchain.compiler import Compiled
from xlapatch.builds.toolchain.recipes import Recipe
from xlapatch.builds.toolchain.views import View
from xlapatch.builds.toolchain.wheel import Match, Wheel
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.errors import Problem
from xlapatch.manifest.pass_test import PassTest
from xlapatch.source.languages import GENERATORS, HEADERS, SOURCES
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import replace_file

_DRIVER = Path(__file__).parent / "driver"
_RUN_SECONDS = 120
_TAIL = 1500


class PassAnswer(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    REFUSED = "refused"


@dataclass(frozen=True)
class PassResult:
    patch: str
    answer: PassAnswer
    why: str = ""
    missing: str | None = None
    output: str = ""


@dataclass(frozen=True)
class Library:
    wheel: Wheel
    match: Match
    recipe: Recipe
    lacking: Sequence[Problem] = ()
    """The headers that could not be downloaded."""


class _Answered(Exception):
    def __init__(self, answer: PassAnswer, why: str, output: str = "", missing: str | None = None) -> None:
        self.result = PassResult("", answer, why, missing, output)


def linked_files(outcome: CarriedPatch, test: PassTest) -> tuple[str, ...]:
    return test.link or tuple(it.new_path for it in outcome.change if it.new and it.new_path.endswith(SOURCES))


def driver_files(test: PassTest) -> list[str]:
    executes = any(case.executes(side) for case in test.cases for side in (case.stock, case.patched))
    own = [_DRIVER / "main.cc", _DRIVER / "execute.cc"] if executes else [_DRIVER / "main.cc"]
    return [str(path) for path in (*own, _factory(test))]


def refusal(outcome: CarriedPatch, test: PassTest, bench: Bench, library: Library | None) -> str | None:
    """What is known to rule the test out before anything is compiled."""
    if not library or not library.wheel.libraries:
        return "it needs a TensorFlow wheel to link with: pass --wheel"
    if differing := library.match.differing:
        return f"the wheel does not match the checkout: {differing[0]} differs, of {len(differing):,} that do"
    if not library.match.compared:
        return "the wheel has none of the checkout's headers"
    paths = (path for file in outcome.change for path in (file.old_path, file.new_path))
    if header := next((path for path in paths if path.endswith((*HEADERS, *GENERATORS))), None):
        return f"the patch changes {header}, and the wheel's code was compiled without that change"
    if absent := [path for path in test.link if bench.patched.read(path) is None]:
        return f"{absent[0]}, in `link`, is not in the checkout"
    return None


def start(
    outcome: CarriedPatch, test: PassTest, bench: Bench, library: Library, submit: Callable[..., "Future[Compiled]"]
) -> Callable[[], PassResult]:
    """Submits the compilations, and gives the function that waits for them and runs the test."""

    def compiled(view: View, paths: Sequence[str]) -> "dict[str, Future[Compiled]]":
        return {path: submit(bench.compiler.compile, library.recipe, view, path) for path in paths}

    driver = compiled(bench.stock, driver_files(test))
    files = linked_files(outcome, test)
    stock = compiled(bench.stock, [path for path in files if bench.stock.read(path) is not None])
    patched = compiled(bench.patched, files)

    def finish() -> PassResult:
        try:
            shared = _objects(driver, bench, library, PassAnswer.REFUSED)
            before = [*shared, *_objects(stock, bench, library, PassAnswer.REFUSED)]
            after = [*shared, *_objects(patched, bench, library, PassAnswer.FAILS)]
            _judge(test, bench, library, before, after)
        except _Answered as answered:
            return replace(answered.result, patch=outcome.entry.name)
        return PassResult(outcome.entry.name, PassAnswer.PASSES)

    return finish


def _factory(test: PassTest) -> Path:
    text = "".join(f'#include "{header}"\n' for header in ("xla/hlo/pass/hlo_pass_interface.h", *test.includes))
    text += "std::unique_ptr<xla::HloPassInterface> MakePass() {\n"
    text += f"  return std::unique_ptr<xla::HloPassInterface>(new auto({test.expression}));\n}}\n"
    path = CacheFolder.PASSES.made() / f"{cache.key(text)}.cc"
    if not path.is_file():
        replace_file(path, text.encode())
    return path


def _objects(jobs: "dict[str, Future[Compiled]]", bench: Bench, library: Library, if_broken: PassAnswer) -> list[str]:
    objects = []
    for path, job in jobs.items():
        compiled, is_ours = job.result(), Path(path).is_absolute()
        if not compiled.object:
            what = (
                "the pass test" if is_ours else f"{'the patched' if if_broken is PassAnswer.FAILS else 'stock'} {path}"
            )
            why = lack_of(compiled, f"{what} does not compile")
            answer = PassAnswer.REFUSED if compiled.missing else if_broken
            raise _Answered(answer, why, error_text(compiled), compiled.missing)
        for header in sorted(bench.touched.intersection(compiled.read) - {path}):
            if bench.stock.read(header) is not None and if_broken is PassAnswer.FAILS:
                raise _Answered(PassAnswer.REFUSED, f"{path} includes {header}, which the series changes")
        if library.recipe.bridged and not is_ours and llvm.uses_bridge(Path(compiled.object)):
            raise _Answered(
                PassAnswer.REFUSED, f"{path} uses LLVM's containers, and these LLVM headers are too old to run"
            )
        objects.append(compiled.object)
    return objects


def _judge(test: PassTest, bench: Bench, library: Library, before: list[str], after: list[str]) -> None:
    # Stock code goes first. If that cannot run, the wheel is at fault and the patch is not.
    stock = _runs(test, bench, library, before, patched=False)
    if crashed := next((run for run in stock if not run.finished), None):
        raise _Answered(PassAnswer.REFUSED, "stock code crashes with this wheel", crashed.shown[-_TAIL:])
    patched = _runs(test, bench, library, after, patched=True)
    pairs = list(zip(test.cases, stock, patched, strict=True))
    for case, old, new in pairs:
        if why := shortfall(old, case.stock):
            needless = "" if shortfall(old, case.patched) else ", so the patch may no longer be needed"
            raise _Answered(PassAnswer.FAILS, f"{case.name}: with stock XLA {why}{needless}", old.shown)
        if why := shortfall(new, case.patched):
            raise _Answered(PassAnswer.FAILS, f"{case.name}: with the patch {why}", new.shown)
        if case.same_numbers and not (old.sections("device") == new.sections("device") != []):
            numbers = f"Stock: {old.sections('device')}\nPatched: {new.sections('device')}"
            raise _Answered(PassAnswer.FAILS, f"{case.name}: the patch changes the numbers", numbers)
    if not any(shortfall(old, case.patched) for case, old, _ in pairs):
        raise _Answered(PassAnswer.FAILS, "stock XLA also does all that the test expects of the patch")


def _runs(test: PassTest, bench: Bench, library: Library, objects: list[str], *, patched: bool) -> list[DriverOutput]:
    wheel = library.wheel
    calls = [(case.module, case.executes(case.patched if patched else case.stock)) for case in test.cases]
    inputs = (objects, [(path, cache.stamp(path)) for path in wheel.libraries], test.partitions)
    kept = [CacheFolder.RUNS.made() / cache.key(inputs, call) for call in calls]
    if all(path.is_file() for path in kept):
        return [DriverOutput(path.read_text(encoding="utf-8")) for path in kept]
    with tempfile.TemporaryDirectory(dir=bench.stock.root.parent) as name:
        folder, runs = Path(name), []
        linker = ["-fuse-ld=lld"] if shutil.which("ld.lld") else []
        libraries = [*map(str, wheel.libraries), "-Xlinker", f"-rpath={wheel.root}"]
        link = [*library.recipe.linker, *linker, *objects, *libraries]
        code, output = bench.compiler.run([*link, "-o", "driver"], folder)
        if code:
            raise _Answered(PassAnswer.REFUSED, "it does not link with the wheel", output[-_TAIL:])
        for (module, execute), path in zip(calls, kept, strict=True):
            (folder / "module.hlo").write_text(module, encoding="utf-8")
            command = ["env", "-u", "XLA_FLAGS", "./driver", "module.hlo", str(test.partitions)]
            if execute:
                command.append("execute")
            runs.append(DriverOutput(bench.compiler.run(command, folder, _RUN_SECONDS)[1]))
            if runs[-1].finished:
                replace_file(path, runs[-1].text.encode())
    return runs
