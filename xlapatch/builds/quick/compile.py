"""Compiles each file of a plan twice against the wheel's headers: as it is patched, and as the wheel has it."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.failure import Failure, explain
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.link import SHIM
from xlapatch.builds.quick.plan import FULL_BUILD, QuickPlan
from xlapatch.builds.toolchain import units
from xlapatch.builds.toolchain.compiler import COMMON_HEADER, Compiled, Compiler, would_be_here
from xlapatch.builds.toolchain.recipes import Recipe
from xlapatch.builds.toolchain.setup import Progress, recipe_for, workers
from xlapatch.builds.toolchain.views import View, make_view, numbered_like
from xlapatch.builds.toolchain.wheel import Wheel, compare
from xlapatch.errors import Unavailable
from xlapatch.system.folder import FolderTree
from xlapatch.system.trees import Overlay, Writes


class Unbuildable(Exception):
    """Some files cannot go into a plugin. `reasons` gives each one's, as the end of a sentence about it."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        self.reasons = reasons


@dataclass(frozen=True)
class BothWays:
    """One file's two compilations. A new file has no stock one."""

    patched: Compiled
    stock: Compiled | None


@dataclass(frozen=True)
class CompiledPlan:
    files: Mapping[str, BothWays]
    shim: Path
    """The object of the plugin's own code."""
    recipe: Recipe
    view: View
    """The patched source."""


class PlanCompiler:
    def __init__(self, wheel: Wheel, plan: QuickPlan, scratch: Path) -> None:
        """Raises Unavailable unless the wheel is of the XLA that the plan takes it for."""
        self._wheel, self._scratch = wheel, scratch
        self.compiler = Compiler([file.new_path for file in plan.change if not file.old])
        match = compare(wheel, self._view(plan, {file.old_path: file.old for file in plan.change}))
        if match.differing or not match.compared:
            count = f"{len(match.differing):,} of its {match.compared:,} XLA headers differ"
            found = f"{count}, such as {match.differing[0]}" if match.differing else "it has none of its headers"
            hint = f"Pass --wheel with one that was built from this commit, as tf-nightly may be; or {FULL_BUILD}."
            raise Unavailable(f"the wheel {wheel.name} does not match the checkout: {found}", hint)
        self.libraries = Libraries(wheel.libraries)
        self._source_names = self.libraries.source_names()

    def compile(self, plan: QuickPlan, progress: Progress, log: list[str]) -> CompiledPlan | Failure:
        """Compile the plan's files. The failure is a patch's own; what the wheel is to blame for raises Unbuildable."""
        new = {file.new_path for file in plan.change if not file.old}
        absent = {it for it in plan.files.sources if it not in new and os.path.basename(it) not in self._source_names}
        if edited := sorted(path for path in absent if path in plan.files.sources[path]):
            raise Unbuildable(dict.fromkeys(edited, "is not among the files that the wheel was compiled from"))
        writes = {file.new_path: file.new for file in plan.change}
        patched = self._view(plan, writes)
        # The stock lines get the patched ones' numbers, or each CHECK below an edit would make its function differ.
        stock = self._view(plan, {file.old_path: numbered_like(file.old, file.new) for file in plan.change})
        paths = units.longest_first(plan.files.sources.keys() - absent, patched)
        recipe = self._recipe(plan, paths, patched)

        results = self._run(self._in_order(recipe, paths, patched, stock), recipe, plan, progress)
        for (root, path), result in results.items():
            side = "patched" if root == patched.root else "stock"
            log += [f"{path}, {side}: {'compiles' if result.ok else 'fails'}", *result.output.splitlines()]
        if not (shim := results[patched.root, str(SHIM)]).object:
            message = f"the plugin's own code does not compile with {self._wheel.name}: {_first_error(shim)}"
            raise Unavailable(message, f"Upgrade xlapatch, or {FULL_BUILD}.")
        files = {path: BothWays(results[patched.root, path], results.get((stock.root, path))) for path in paths}
        broken = {path: it.stock for path, it in files.items() if it.stock and not it.stock.ok}
        for path, it in files.items():
            if not it.patched.ok and path not in broken:
                source, output = Overlay(FolderTree(plan.xla), writes), it.patched.output.split("\n")
                return explain(f"{path} does not compile", output, plan.xla, source, plan.outcomes)
        if broken:
            why = "does not compile here even without the series"
            raise Unbuildable({path: f"{why}: {_first_error(result)}" for path, result in broken.items()})
        return CompiledPlan(files, Path(shim.object), recipe, patched)

    def _view(self, plan: QuickPlan, files: Writes) -> View:
        untouched = {file.new_path: file.new for file in plan.untouched}
        return make_view(plan.xla, {**untouched, **files}, Path(tempfile.mkdtemp(dir=self._scratch), "xla"))

    def _recipe(self, plan: QuickPlan, paths: Sequence[str], view: View) -> Recipe:
        """Get every header that `paths` need, or raise before any of them is compiled."""
        options, reasons = plan.request.toolchain, {}
        recipe, lacking = recipe_for([*paths, str(SHIM)], view, self._wheel, options, self.compiler)
        Unavailable.raise_for(lacking)
        for path in paths:
            scan = self.compiler.scan(recipe, view, path)
            unread = [it for it in plan.files.sources[path] if it not in scan.read and view.read(it) is not None]
            # A name that is missing from a library at hand is a mistake, which compiling it will pin on its patch.
            if foreign := [it for it in scan.missing if not would_be_here(it, recipe, view)]:
                reasons[path] = f"includes {', '.join(foreign)}, which neither the wheel nor --include has"
            elif not scan.missing and unread:
                reasons[path] = f"includes {unread[0]} only under an `#if`, which may have been true in the wheel"
        if reasons:
            raise Unbuildable(reasons)
        return recipe

    def _in_order(self, recipe: Recipe, paths: Sequence[str], patched: View, stock: View) -> list[tuple[View, str]]:
        """Put the patched files first, so that no two of the largest are compiled side by side.

        The very first precompiles the common header. Files that do not include it come next, since they need not wait.
        """
        first, *others = [(patched, path) for path in (*paths, str(SHIM))]
        others += [(stock, path) for path in paths if stock.read(path) is not None]
        ready = {path for path in paths if COMMON_HEADER not in self.compiler.scan(recipe, patched, path).read}
        return [first, *sorted(others, key=lambda job: job[1] not in ready)]

    def _run(
        self, wanted: Sequence[tuple[View, str]], recipe: Recipe, plan: QuickPlan, progress: Progress
    ) -> dict[tuple[Path, str], Compiled]:
        with workers(self.compiler, plan.request.toolchain.jobs) as pool:
            jobs = {pool.submit(self.compiler.compile, recipe, view, path): (view.root, path) for view, path in wanted}
            # A wheel's first build needs these two later, and has a core to spare now.
            self.libraries.index()
            self._wheel.checksums()
            for done, job in enumerate(as_completed(jobs), 1):
                progress(done, len(jobs), os.path.basename(jobs[job][1]))
        return {key: job.result() for job, key in jobs.items()}


def _first_error(compiled: Compiled) -> str:
    return next((line for line in compiled.output.split("\n") if "error: " in line), compiled.output[-200:])
