"""Runs a patch's pass test twice: with its files compiled as they were, and as patched.

An object that is linked ahead of the wheel's libraries replaces their code. That is sound only while both agree on
every class's layout, so any difference in a header that the wheel was compiled with is a refusal.
"""

import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.check.files import error_text, why_failed
from xlapatch.builds.check.googletest import DRIVER
from xlapatch.builds.check.workspace import Answer, Library, Workspace, kept_run, why_not_linkable
from xlapatch.builds.quick.reach import is_test
from xlapatch.builds.toolchain import llvm
from xlapatch.builds.toolchain.views import View
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.manifest.pass_test import Expectation, PassTest
from xlapatch.source.languages import GENERATORS, HEADERS, SOURCES
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import replace_file

_RUN_SECONDS = 120
_TAIL = 1500
_FAULTS = {
    "unreadable": "the module cannot be parsed",
    "invalid": "the pass leaves an invalid module",
    "unexecuted": "the module cannot be executed",
}


@dataclass(frozen=True)
class PassResult:
    patch: str
    answer: Answer
    why: str = ""
    output: str = ""
    missing: str | None = None
    """A header that is not at hand."""


@dataclass(frozen=True)
class DriverOutput:
    """What driver/main.cc printed for one module."""

    text: str

    def sections(self, name: str) -> list[str]:
        return [body.strip() for body in re.findall(rf"^@@{name}$(.*?)(?=^@@\w+$|\Z)", self.text, re.M | re.S)]

    @property
    def finished(self) -> bool:
        return bool(self.sections("end"))

    @property
    def shown(self) -> str:
        return re.sub(r"\n*^@@\w+$\n*", "\n", self.text, flags=re.M).strip()


class _Answered(Exception):
    """Ends a pass test early. Its arguments are those of a PassResult, but for the patch."""


class PassRun:
    """One patch's pass test."""

    def __init__(self, workspace: Workspace, outcome: CarriedPatch, test: PassTest) -> None:
        self.name = outcome.entry.name
        self._workspace, self._outcome, self._test = workspace, outcome, test
        written = [file.new_path for file in outcome.change if file.new]
        linked = test.link or [path for path in written if path.endswith(SOURCES) and not is_test(path)]
        driver = [str(DRIVER / "main.cc")]
        if any(case.executes(side) for case in test.cases for side in (case.stock, case.patched)):
            driver.append(str(DRIVER / "execute.cc"))
        stock_factory = factory = _factory(test.includes, f"new auto({test.expression})")
        if any(map(self._is_new, test.includes)):  # Stock XLA has no such pass, so it leaves the module alone.
            stock_factory = _factory((), "nullptr")
        self.stock_sources = [*driver, stock_factory, *(path for path in linked if not self._is_new(path))]
        self.patched_sources = [*driver, factory, *linked]

    def _is_new(self, path: str) -> bool:
        return path in self._workspace.touched and self._workspace.stock.read(path) is None

    def refusal(self, library: Library | None) -> str | None:
        """Say what rules the test out before anything is compiled."""
        if why := why_not_linkable(library):
            return why
        for file in self._outcome.change:
            for path in (file.old_path, file.new_path):
                if path.endswith(GENERATORS) or (path.endswith(HEADERS) and not self._is_new(path)):
                    return f"the patch changes {path}, and the wheel's code was compiled without that change"
        for path in self._test.link:
            if self._workspace.patched.read(path) is None:
                return f"{path}, in `link`, is not in the checkout"
        return None

    def run(self, library: Library | None) -> PassResult:
        if why := self.refusal(library):
            return PassResult(self.name, Answer.REFUSED, why)
        assert library
        try:
            before = [self._object(library, self._workspace.stock, path) for path in self.stock_sources]
            after = [self._object(library, self._workspace.patched, path) for path in self.patched_sources]
            self._judge(library, before, after)
        except _Answered as answered:
            return PassResult(self.name, *answered.args)
        return PassResult(self.name, Answer.PASSES)

    def _object(self, library: Library, view: View, path: str) -> str:
        workspace = self._workspace
        compiled = workspace.compiler.compile(library.recipe, view, path)
        is_ours, is_patched = Path(path).is_absolute(), view is workspace.patched
        name, answer = f"stock {path}", Answer.REFUSED
        if is_ours:
            name = "the pass test"
        elif is_patched and not compiled.missing:
            name, answer = f"the patched {path}", Answer.FAILS
        if not compiled.object:
            why = why_failed(compiled, f"{name} does not compile")
            raise _Answered(answer, why, error_text(compiled), compiled.missing)
        for header in sorted(workspace.touched.intersection(compiled.read) - {path}):
            if is_patched and not self._is_new(header):
                raise _Answered(Answer.REFUSED, f"{name} includes {header}, which is changed")
        if library.recipe.bridged and not is_ours and llvm.uses_bridge(Path(compiled.object)):
            raise _Answered(Answer.REFUSED, f"{path} uses LLVM's containers, and these LLVM headers are too old to run")
        return compiled.object

    def _judge(self, library: Library, before: list[str], after: list[str]) -> None:
        cases = self._test.cases
        # Stock code goes first. If that cannot run, the wheel is at fault and the patch is not.
        stock = self._outputs(library, before, [(case.module, case.executes(case.stock)) for case in cases])
        for output in stock:
            if not output.finished:
                raise _Answered(Answer.REFUSED, "stock code crashes with this wheel", output.shown[-_TAIL:])
        patched = self._outputs(library, after, [(case.module, case.executes(case.patched)) for case in cases])
        for case, old, new in zip(cases, stock, patched, strict=True):
            if why := shortfall(old, case.stock):
                if not shortfall(old, case.patched):
                    why += ", so the patch may no longer be needed"
                raise _Answered(Answer.FAILS, f"{case.name}: with stock XLA {why}", old.shown)
            if why := shortfall(new, case.patched):
                raise _Answered(Answer.FAILS, f"{case.name}: with the patch {why}", new.shown)
            old_numbers, new_numbers = old.sections("device"), new.sections("device")
            if case.same_numbers and (not old_numbers or old_numbers != new_numbers):
                numbers = f"Stock: {old_numbers}\nPatched: {new_numbers}"
                raise _Answered(Answer.FAILS, f"{case.name}: the patch changes the numbers", numbers)
        if not any(shortfall(old, case.patched) for case, old in zip(cases, stock, strict=True)):
            raise _Answered(Answer.FAILS, "stock XLA also does all that the test expects of the patch")

    def _outputs(self, library: Library, objects: list[str], calls: list[tuple[str, bool]]) -> list[DriverOutput]:
        """Link a driver of `objects`, and run it for each call: a module, and whether to execute it."""
        wheel, compiler, partitions = library.wheel, self._workspace.compiler, str(self._test.partitions)
        kept = [kept_run(wheel, objects, partitions, call) for call in calls]
        if all(path.is_file() for path in kept):
            return [DriverOutput(path.read_text(encoding="utf-8")) for path in kept]
        link = [*library.recipe.linker, *objects, *map(str, wheel.libraries), "-Xlinker", f"-rpath={wheel.root}"]
        if shutil.which("ld.lld"):
            link.append("-fuse-ld=lld")
        outputs = []
        with tempfile.TemporaryDirectory(dir=self._workspace.stock.root.parent) as scratch:
            folder = Path(scratch)
            code, text = compiler.run([*link, "-o", "driver"], folder)
            if code:
                raise _Answered(Answer.REFUSED, "it does not link with the wheel", text[-_TAIL:])
            for (module, executes), path in zip(calls, kept, strict=True):
                (folder / "module.hlo").write_text(module, encoding="utf-8")
                command = ["env", "-u", "XLA_FLAGS", "./driver", "module.hlo", partitions]
                if executes:
                    command.append("execute")
                output = DriverOutput(compiler.run(command, folder, _RUN_SECONDS)[1])
                if output.finished:
                    replace_file(path, output.text.encode())
                outputs.append(output)
        return outputs


def _factory(includes: Sequence[str], pointer: str) -> str:
    """Write the source of the function from which the driver gets its pass, and return its path."""
    text = "".join(f'#include "{header}"\n' for header in ("xla/hlo/pass/hlo_pass_interface.h", *includes))
    text += "std::unique_ptr<xla::HloPassInterface> MakePass() {\n"
    text += f"  return std::unique_ptr<xla::HloPassInterface>({pointer});\n}}\n"
    path = CacheFolder.PASSES.made() / f"{cache.key(text)}.cc"
    if not path.is_file():
        replace_file(path, text.encode())
    return str(path)


def shortfall(run: DriverOutput, expected: Expectation) -> str | None:
    """Say the first way in which `run` is not what was expected."""
    if not run.finished:
        return "it crashes, or does not end"
    for section, fault in _FAULTS.items():
        if said := run.sections(section):
            return f"{fault}: {_first_line(said[0])}"
    errors = run.sections("error")
    if errors and not expected.error:
        return f"the pass fails: {_first_line(errors[0])}"
    if not expected.error:
        return _wrong_module("".join(run.sections("module")), expected) or _wrong_results(run, expected)
    if not errors:
        return "the pass gives no error"
    if not re.search(expected.error, errors[0]):
        return f"the error is not /{expected.error}/: {_first_line(errors[0])}"
    return None


def _wrong_module(module: str, expected: Expectation) -> str | None:
    for pattern in expected.has:
        if not re.search(pattern, module, re.MULTILINE):
            return f"the module lacks /{pattern}/"
    for pattern in expected.lacks:
        if re.search(pattern, module, re.MULTILINE):
            return f"the module has /{pattern}/"
    return None


def _wrong_results(run: DriverOutput, expected: Expectation) -> str | None:
    results = run.sections("device")
    if expected.result and not (results and all(re.search(expected.result, result) for result in results)):
        return f"the result is not /{expected.result}/: {_first_line(' '.join(results))}"
    if not expected.devices:
        return None
    if len(results) < 2:
        return "there are no two devices to compare"
    found = "agree" if len(set(results)) == 1 else "differ"
    if found != expected.devices:
        return f"the devices' numbers {found}"
    return None


def _first_line(text: str) -> str:
    return text.partition("\n")[0][:200]
