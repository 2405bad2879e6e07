"""Carries out the plan of a quick build: compiles its files, proves what each replaces, and links the plugin.

Each file is compiled twice against the wheel's headers: as it is patched, and as the wheel has it.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import replace
from pathlib import Path

from xlapatch.builds import built
from xlapatch.builds.built import Built
from xlapatch.builds.failure import Failure, explain
from xlapatch.builds.quick.bazel_macros import was_defined
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.link import FULL_BUILD, GLUE, Linker
from xlapatch.builds.quick.objects import ObjectFile
from xlapatch.builds.quick.plan import QuickPlan, without_refused
from xlapatch.builds.quick.replacement import CompiledFile, Replacement
from xlapatch.builds.record import BuiltWheel
from xlapatch.builds.toolchain import recipes, wheel
from xlapatch.builds.toolchain.compiler import Compiled, Compiler, Progress, forget_old_results, workers, would_be_here
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.recipes import Recipe
from xlapatch.builds.toolchain.views import View, make_view, numbered_like
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Unavailable
from xlapatch.source.includes import includes_in, reached_from
from xlapatch.system.folder import FolderTree, locked
from xlapatch.system.trees import Overlay, Writes

_CPU_API = "xla/pjrt/c/pjrt_c_api_cpu_internal.cc"


class _Unbuildable(Exception):
    """Some files cannot go into a plugin. `reasons` gives each one's, as the end of a sentence about it."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        self.reasons = reasons


def build_quick(plan: QuickPlan, progress: Progress, *, again: bool) -> Built:
    """Build the plugin. Raises DoesNotCarry if the series needs one of JAX's patches that has to be left out."""
    started = time.monotonic()
    folder = plan.folder
    log = [built.log_heading(plan.record)]
    _require_programs(plan.inputs.options.toolchain.compiler)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder), tempfile.TemporaryDirectory(prefix="xlapatch-quick-") as scratch:
        if not again and (found := built.find(folder)):
            return found
        forget_old_results()
        the_wheel = _matching_wheel(plan, Path(scratch))
        while True:
            try:
                return _Build(plan, the_wheel, Path(scratch), log).run(progress, started)
            except _Unbuildable as refusal:
                plan = without_refused(plan, refusal.reasons)
            finally:
                (folder / built.LOG_NAME).write_text("\n".join(log), encoding="utf-8")


def _require_programs(given: str | None) -> None:
    """Name every program that is lacking at once, and before the wheel is downloaded."""
    lacking = {}
    if not any(recipes.is_clang(recipes.identify(compiler)) for compiler in recipes.installed_compilers(given)):
        lacking[f"{given or 'the C++ compiler'} is not clang"] = "clang"
    for program in ("ld", "c++filt", "objdump"):
        if not shutil.which(program):
            lacking[f"{program} is not installed"] = "binutils"
    if lacking:
        hint = f"Run: apt install {' '.join(dict.fromkeys(lacking.values()))}"
        if "clang" in lacking.values():
            hint += "\nOr pass --cxx with a clang++. No other compiler is sure to agree with the wheel's on layouts."
        raise Unavailable(", and ".join(lacking), hint)


def _matching_wheel(plan: QuickPlan, scratch: Path) -> Wheel:
    """Get the wheel, and raise unless it is of the XLA that the plan takes it for."""
    chooser = plan.inputs.chooser
    try:
        found = wheel.obtain(plan.inputs.choice.wheel)
    except Unavailable as error:
        if error.problems[0].network:
            raise
        raise Unavailable(error.problems[0].message, chooser.way_out()) from None
    match = wheel.compare(found, _view(plan, {file.old_path: file.old for file in plan.change}, scratch))
    if match.compared and not match.differing:
        return found
    how = "it has none of its headers"
    if match.differing:
        how = f"{len(match.differing):,} of its {match.compared:,} XLA headers differ, such as {match.differing[0]}"
    raise Unavailable(f"the wheel {found.name} does not match the checkout: {how}", chooser.way_out())


def _view(plan: QuickPlan, files: Writes, scratch: Path) -> View:
    untouched = {file.new_path: file.new for file in plan.untouched}
    return make_view(plan.xla, {**untouched, **files}, Path(tempfile.mkdtemp(dir=scratch), "xla"))


class _Build:
    """One try at a plan. A patch's own mistake ends in a Failure, and what the wheel is to blame for is raised."""

    def __init__(self, plan: QuickPlan, the_wheel: Wheel, scratch: Path, log: list[str]) -> None:
        self._plan, self._wheel, self._scratch, self._log = plan, the_wheel, scratch, log
        self._options = plan.inputs.options.toolchain
        self._libraries = Libraries(the_wheel.libraries)
        self._new = {file.new_path for file in plan.change if not file.old}
        self._compiler = Compiler(list(self._new))
        self._writes = {file.new_path: file.new for file in plan.change}
        self._patched = _view(plan, self._writes, scratch)
        # The stock lines get the patched ones' numbers, or each CHECK below an edit would make its function differ.
        self._stock = _view(plan, {file.old_path: numbered_like(file.old, file.new) for file in plan.change}, scratch)

    def run(self, progress: Progress, started: float) -> Built:
        plan = self._plan
        paths = self._patched.longest_first(self._sources())
        glue = [str(GLUE), *self._api_sources()]
        recipe = self._recipe(paths, glue)
        own_recipes = {path: self._with_macros(recipe, path) for path in paths}
        patched, stock = self._compile(recipe, own_recipes, glue, progress)
        glued = [patched.pop(path) for path in glue]
        if broken := [result for result in glued if not result.object]:
            message = f"the plugin's own code does not compile with {self._wheel.name}: {_first_error(broken[0])}"
            raise Unavailable(message, f"Pass --wheel with an older one, upgrade xlapatch, or {FULL_BUILD}.")
        if failure := self._failure(patched, stock):
            return Built(plan.folder, plan.record, failure=failure)
        replacements = self._prove(patched, stock)
        causes = plan.files.sources
        effective = {cause for path, part in replacements.items() if part.changed for cause in causes[path]}
        edited = {*plan.files.headers, *(path for path in causes if path in causes[path])}
        record = replace(
            plan.record,
            idle=tuple(sorted(edited - effective)),
            libraries=self._wheel.checksums(),
            changed={path: replacement.changed_names() for path, replacement in replacements.items()},
            cuda=self._wheel.cuda_release or plan.record.cuda,
        )
        linker = Linker(recipe, [str(result.object) for result in glued], self._wheel, self._scratch / "plugins")
        linker.link(record, self._libraries, replacements.values())
        with built.incoming(plan.folder) as incoming:
            record = replace(record, wheels=(BuiltWheel.of(linker.pack(record.version, incoming)),))
            return built.publish(record, incoming, plan.folder, started)

    def _sources(self) -> set[str]:
        """Leave out the includers that the wheel does not hold, and refuse an edit of such a file."""
        sources = self._plan.files.sources
        names = self._libraries.source_names()
        absent = {path for path in sources.keys() - self._new if os.path.basename(path) not in names}
        if edited := sorted(path for path in absent if path in sources[path]):
            raise _Unbuildable(dict.fromkeys(edited, "is not among the files that the wheel was compiled from"))
        return sources.keys() - absent

    def _api_sources(self) -> list[str]:
        """List XLA's own files for the CPU's table of the PJRT C API, if the wheel has no table to start from."""
        if self._libraries.api:
            return []
        if self._plan.record.options.backend != "cpu" or not self._patched.read(_CPU_API):
            hint = "Build for --backend cpu, or on a GPU wheel of tensorflow or tf-nightly from April 2026 on."
            raise Unavailable(f"the wheel {self._wheel.name} does not hold the PJRT C API", hint)

        def companions(path: str) -> list[str]:
            names = (header.removesuffix(".h") + ".cc" for header in includes_in(self._patched.read(path) or b""))
            return [name for name in names if name.startswith("xla/pjrt/c/") and self._patched.read(name)]

        found = reached_from([_CPU_API], companions)
        if changed := found.intersection(self._plan.files.sources):
            raise _Unbuildable(dict.fromkeys(changed, "is a part of the PJRT C API, which this wheel lacks"))
        return sorted(found)

    def _recipe(self, paths: Sequence[str], glue: Sequence[str]) -> Recipe:
        """Get every header that `paths` need, or raise before any of them is compiled."""
        view = self._patched
        recipe, lacking = recipe_for([*paths, *glue], view, self._wheel, self._options, self._compiler)
        Unavailable.raise_for(lacking)
        if not recipe.is_clang:
            raise Unavailable(f"no clang here can compile for {self._wheel.name}", "Install a newer clang.")
        reasons = {}
        for path in paths:
            scan = self._compiler.scan(recipe, view, path)
            causes = self._plan.files.sources[path]
            unread = [header for header in causes if header not in scan.read and view.read(header) is not None]
            # A name that is missing from a library at hand is a mistake, which compiling it will pin on its patch.
            if foreign := [header for header in scan.missing if not would_be_here(header, recipe, view)]:
                reasons[path] = f"includes {', '.join(foreign)}, which neither the wheel nor --include has"
            elif not scan.missing and unread:
                reasons[path] = f"includes {unread[0]} only under an `#if`, which may have been true in the wheel"
        if reasons:
            raise _Unbuildable(reasons)
        return recipe

    def _with_macros(self, recipe: Recipe, path: str) -> Recipe:
        """Define those of Bazel's macros that the edits of `path` depend on, and that the wheel shows were defined."""
        macros = sorted(self._plan.files.macros.get(path, ()))
        if not macros:
            return recipe
        view = _view(self._plan, {file.old_path: file.old for file in self._plan.change}, self._scratch)
        variants = [recipe, *(recipe.defining([macro]) for macro in macros)]
        with workers(self._compiler, self._options.jobs) as pool:
            without, *others = pool.map(lambda variant: self._compiler.compile(variant, view, path).object, variants)
        defined = []
        for macro, other in zip(macros, others, strict=True):
            answer = None
            if without and other:
                answer = was_defined(ObjectFile(Path(without)), ObjectFile(Path(other)), self._libraries)
            if answer is None:
                raise _Unbuildable({path: f"is edited at an `#if {macro}`, and the wheel does not show its value"})
            self._log.append(f"{path} was compiled with {macro}={answer:d}")
            if answer:
                defined.append(macro)
        return recipe.defining(defined)

    def _compile(
        self, recipe: Recipe, own_recipes: Mapping[str, Recipe], glue: Sequence[str], progress: Progress
    ) -> tuple[dict[str, Compiled], dict[str, Compiled]]:
        """Compile the patched files first, so that no two of the largest are compiled side by side."""
        with workers(self._compiler, self._options.jobs) as pool:

            def submit(view: View, path: str) -> "Future[Compiled]":
                is_in_work = path in self._plan.record.xla.edits
                return pool.submit(self._compiler.compile, own_recipes.get(path, recipe), view, path, again=is_in_work)

            old = [path for path in own_recipes if path not in self._new]
            patched = {path: submit(self._patched, path) for path in (*own_recipes, *glue)}
            stock = {path: submit(self._stock, path) for path in old}
            # A wheel's first build needs these two later, and has a core to spare now.
            self._libraries.index()
            self._wheel.checksums()
            names = {job: os.path.basename(path) for path, job in (*patched.items(), *stock.items())}
            for done, job in enumerate(as_completed(names), 1):
                progress(done, len(names), names[job])
        results = {path: job.result() for path, job in patched.items()}, {path: stock[path].result() for path in old}
        for side, compiled in zip(("patched", "stock"), results, strict=True):
            for path, result in compiled.items():
                self._log += [f"Compiling {path}, {side}", *result.output.splitlines()]
        return results

    def _failure(self, patched: Mapping[str, Compiled], stock: Mapping[str, Compiled]) -> Failure | None:
        broken = {path: result for path, result in stock.items() if not result.ok}
        for path, result in patched.items():
            if not result.ok and path not in broken:
                plan = self._plan
                source = Overlay(FolderTree(plan.xla), self._writes)
                return explain(f"{path} does not compile", result.output.split("\n"), plan.xla, source, plan.outcomes)
        if broken:
            why = "does not compile here even without the series"
            raise _Unbuildable({path: f"{why}: {_first_error(result)}" for path, result in broken.items()})
        return None

    def _prove(self, patched: Mapping[str, Compiled], stock: Mapping[str, Compiled]) -> dict[str, Replacement]:
        """Work out what each file adds to the plugin, or raise for those where that is not sound."""
        files = self._plan.files
        originals = {path: ObjectFile(Path(result.object or "")) for path, result in stock.items()}
        replacements = {}
        for path, result in patched.items():
            headers = [header for header in result.read if not os.path.isabs(header) and header != path]
            settled = files.macros.get(path, ())
            file = CompiledFile(
                stock=originals.get(path),
                patched=ObjectFile(Path(result.object or "")),
                texts=[self._patched.read(name) or b"" for name in (path, *headers)],
                stock_text=self._stock.read(path) or b"",
                conditionals=[block for block in files.conditionals[path] if block.macro not in settled],
                llvm_classes=result.llvm_classes,
                is_edited=path in files.sources[path],
            )
            replacements[path] = Replacement(file, self._libraries)
        for path, replacement in replacements.items():
            if any(replacement.obstacles(_exported(replacements))):
                replacements[path] = replacement.without_callers()
        exported = _exported(replacements)
        reasons: dict[str, str] = {}
        for path, replacement in replacements.items():
            for reason in replacement.obstacles(exported):
                reasons.setdefault(path, reason)
                self._log.append(f"{path} {reason}")
            self._log += [f"{path} replaces {name}" for name in replacement.exported_names()]
        if reasons:
            raise _Unbuildable(reasons)
        return replacements


def _exported(replacements: Mapping[str, Replacement]) -> set[str]:
    return {symbol for replacement in replacements.values() for symbol in replacement.exported}


def _first_error(compiled: Compiled) -> str:
    return next((line for line in compiled.output.split("\n") if "error: " in line), compiled.output[-200:])
