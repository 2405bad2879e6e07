"""Compiles the changed files of a checkout, and proves what each replaces in a wheel. Quick builds and tests share it.

Each file is compiled twice against the wheel's headers: as it is patched, and as the wheel has it.
"""

import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds import sources
from xlapatch.builds.failure import Failure, explain
from xlapatch.builds.quick.bazel_macros import was_defined
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.objects import ObjectFile
from xlapatch.builds.quick.reach import CODE_FOLDERS
from xlapatch.builds.quick.replacement import CompiledFile, Replacement
from xlapatch.builds.quick.triage import Triage, triage
from xlapatch.builds.toolchain.compiler import Compiled, Compiler, Progress, workers, would_be_here
from xlapatch.builds.toolchain.headers import recipe_for
from xlapatch.builds.toolchain.recipes import Recipe, ToolchainOptions, advice_on_names
from xlapatch.builds.toolchain.views import View, make_view, numbered_like
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.apply import series_writes
from xlapatch.checkout.open import Checkout
from xlapatch.errors import Unavailable
from xlapatch.repo import worktree
from xlapatch.source.languages import HEADERS, SOURCES
from xlapatch.system.folder import FolderTree
from xlapatch.system.trees import Change, FileChange, Overlay, Tree, Writes, change_between

MOST_INCLUDERS = 20


class Unbuildable(Exception):
    """Some files cannot replace the wheel's. `reasons` gives each one's, as the end of a sentence about it."""

    def __init__(self, reasons: Mapping[str, str]) -> None:
        self.reasons = reasons


@dataclass(frozen=True)
class ChangedCode:
    """A checkout with the series and the user's edits, against the commit that a wheel stands for."""

    xla: Path
    outcomes: Sequence[CarriedPatch]
    source: sources.Snapshot
    patched: Tree
    change: Change
    untouched: Change
    """Files that are stock in the build, and not on the disk, as those of a patch that is applied but skipped."""
    absent: str | None
    """A C++ file that a sparse checkout leaves out."""

    @classmethod
    def of(cls, checkout: Checkout, commit: str, outcomes: Sequence[CarriedPatch], writes: Writes) -> "ChangedCode":
        """`writes` are the files that `apply` would write."""
        assert checkout.repo
        disk = FolderTree(checkout.root)
        patched = Overlay(disk, writes)
        source = sources.snapshot(checkout, series_writes(outcomes), writes, commit)
        stock = checkout.repo.tree(commit, checkout.prefix)
        change = change_between(stock, {path: patched.get(path) for path in source.changed})
        untouched = change_between(disk, {path: file for path, file in writes.items() if path not in source.changed})
        outside = worktree.outside_sparse_checkout(checkout.repo, CODE_FOLDERS)
        absent = [path for path in outside if path.endswith((*SOURCES, *HEADERS)) and not disk.get(path)]
        return cls(checkout.root, outcomes, source, patched, change, untouched, min(absent, default=None))

    def triage(self, backend: str, most_includers: int, but_for: Collection[FileChange] = ()) -> Triage:
        change = tuple(file for file in self.change if file not in but_for)
        files = triage(change, self.patched, backend, most_includers)
        if files.headers and self.absent:
            message = f"{self.absent} is outside the sparse checkout, and may include a changed header"
            raise Unavailable(message, f"Run: git -C {self.xla} sparse-checkout add {' '.join(CODE_FOLDERS)}")
        return files

    def view(self, files: Writes, scratch: Path) -> View:
        untouched = {file.new_path: file.new for file in self.untouched}
        return make_view(self.xla, {**untouched, **files}, Path(tempfile.mkdtemp(dir=scratch), "xla"))

    def stock_view(self, scratch: Path) -> View:
        return self.view({file.old_path: file.old for file in self.change}, scratch)


@dataclass(frozen=True)
class Replaced:
    recipe: Recipe
    replacements: dict[str, Replacement]
    more: list[Compiled]


class Replacer:
    """A patch's own mistake ends in a Failure, and what the wheel is to blame for is raised as Unbuildable."""

    def __init__(
        self,
        code: ChangedCode,
        files: Triage,
        wheel: Wheel,
        options: ToolchainOptions,
        scratch: Path,
        compiler: Compiler | None = None,
    ) -> None:
        self._code, self._files, self._wheel, self._options, self._scratch = code, files, wheel, options, scratch
        self.libraries = Libraries(wheel.libraries)
        self.log: list[str] = []
        self._new = {file.new_path for file in code.change if not file.old}
        self._compiler = compiler or Compiler(list(self._new))
        self._patched = code.view({file.new_path: file.new for file in code.change}, scratch)
        # The stock lines get the patched ones' numbers, or each CHECK below an edit would make its function differ.
        self._stock = code.view({file.old_path: numbered_like(file.old, file.new) for file in code.change}, scratch)

    def run(self, progress: Progress, more: Sequence[str] = ()) -> Replaced | Failure:
        """`more` are other sources, to be compiled meanwhile."""
        paths = self._patched.longest_first(self._sources())
        recipe = self._recipe(paths, more)
        own_recipes = {path: self._with_macros(recipe, path) for path in paths}
        patched, stock = self._compile(recipe, own_recipes, more, progress)
        others = [patched.pop(path) for path in more]
        return self._failure(patched, stock) or Replaced(recipe, self._prove(recipe, patched, stock), others)

    def _sources(self) -> set[str]:
        """Leave out the includers that the wheel does not hold, and refuse an edit of such a file."""
        sources = self._files.sources
        names = self.libraries.source_names()
        absent = {path for path in sources.keys() - self._new if os.path.basename(path) not in names}
        if edited := sorted(path for path in absent if path in sources[path]):
            raise Unbuildable(dict.fromkeys(edited, "is not among the files that the wheel was compiled from"))
        return sources.keys() - absent

    def _recipe(self, paths: Sequence[str], more: Sequence[str]) -> Recipe:
        """Get every header that `paths` need, or raise before any of them is compiled."""
        view = self._patched
        recipe, lacking = recipe_for([*paths, *more], view, self._wheel, self._options, self._compiler)
        Unavailable.raise_for(lacking)
        if not recipe.is_clang:
            raise Unavailable(f"no clang here can compile for {self._wheel.name}", "Install a newer clang.")
        reasons = {}
        for path in paths:
            scan = self._compiler.scan(recipe, view, path)
            causes = self._files.sources[path]
            unread = [header for header in causes if header not in scan.read and view.read(header) is not None]
            # A name that is missing from a library at hand is a mistake, which compiling it will pin on its patch.
            if foreign := [header for header in scan.missing if not would_be_here(header, recipe, view)]:
                reasons[path] = f"includes {', '.join(foreign)}, which neither the wheel nor --include has"
            elif not scan.missing and unread:
                reasons[path] = f"includes {unread[0]} only under an `#if`, which may have been true in the wheel"
        if reasons:
            raise Unbuildable(reasons)
        return recipe

    def _with_macros(self, recipe: Recipe, path: str) -> Recipe:
        """Define those of Bazel's macros that the edits of `path` depend on, and that the wheel shows were defined."""
        macros = sorted(self._files.macros.get(path, ()))
        if not macros:
            return recipe
        view = self._code.stock_view(self._scratch)
        variants = [recipe, *(recipe.defining([macro]) for macro in macros)]
        with workers(self._compiler, self._options.jobs) as pool:
            without, *others = pool.map(lambda variant: self._compiler.compile(variant, view, path).object, variants)
        defined = []
        for macro, other in zip(macros, others, strict=True):
            answer = None
            if without and other:
                answer = was_defined(ObjectFile(Path(without)), ObjectFile(Path(other)), self.libraries)
            if answer is None:
                raise Unbuildable({path: f"is edited at an `#if {macro}`, and the wheel does not show its value"})
            self.log.append(f"{path} was compiled with {macro}={answer:d}")
            if answer:
                defined.append(macro)
        return recipe.defining(defined)

    def _compile(
        self, recipe: Recipe, own_recipes: Mapping[str, Recipe], more: Sequence[str], progress: Progress
    ) -> tuple[dict[str, Compiled], dict[str, Compiled]]:
        """Compile the patched files first, so that no two of the largest are compiled side by side."""
        with workers(self._compiler, self._options.jobs) as pool:

            def submit(view: View, path: str) -> "Future[Compiled]":
                is_in_work = path in self._code.source.edits
                return pool.submit(self._compiler.compile, own_recipes.get(path, recipe), view, path, again=is_in_work)

            old = [path for path in own_recipes if path not in self._new]
            patched = {path: submit(self._patched, path) for path in (*own_recipes, *more)}
            stock = {path: submit(self._stock, path) for path in old}
            # A wheel's first build needs these two later, and has a core to spare now.
            self.libraries.index()
            self._wheel.checksums()
            names = {job: os.path.basename(path) for path, job in (*patched.items(), *stock.items())}
            for done, job in enumerate(as_completed(names), 1):
                progress(done, len(names), names[job])
        results = {path: job.result() for path, job in patched.items()}, {path: stock[path].result() for path in old}
        for side, compiled in zip(("patched", "stock"), results, strict=True):
            for path, result in compiled.items():
                self.log += [f"Compiling {path}, {side}", *result.output.splitlines()]
        return results

    def _failure(self, patched: Mapping[str, Compiled], stock: Mapping[str, Compiled]) -> Failure | None:
        broken = {path: result for path, result in stock.items() if not result.ok}
        for path, result in patched.items():
            if not result.ok and path not in broken:
                code, lines = self._code, result.output.split("\n")
                return explain(f"{path} does not compile", lines, code.xla, code.patched, code.outcomes)
        if broken:
            why = "does not compile here even without the series"
            raise Unbuildable({path: f"{why}: {first_error_line(result)}" for path, result in broken.items()})
        return None

    def _prove(
        self, recipe: Recipe, patched: Mapping[str, Compiled], stock: Mapping[str, Compiled]
    ) -> dict[str, Replacement]:
        """Work out what each file adds to the plugin, or raise for those where that is not sound."""
        files = self._files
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
            replacements[path] = Replacement(file, self.libraries)
        for path, replacement in replacements.items():
            if any(replacement.obstacles(_exported(replacements))):
                replacements[path] = replacement.without_callers()
        exported = _exported(replacements)
        reasons: dict[str, str] = {}
        for path, replacement in replacements.items():
            for reason in replacement.obstacles(exported):
                if reason.endswith("does not have it"):
                    reason += advice_on_names(recipe, self._wheel)
                reasons.setdefault(path, reason)
                self.log.append(f"{path} {reason}")
            self.log += [f"{path} replaces {name}" for name in replacement.exported_names()]
        if reasons:
            raise Unbuildable(reasons)
        return replacements


def _exported(replacements: Mapping[str, Replacement]) -> set[str]:
    return {symbol for replacement in replacements.values() for symbol in replacement.exported}


def first_error_line(compiled: Compiled) -> str:
    return next((line for line in compiled.output.split("\n") if "error: " in line), compiled.output[-200:])
