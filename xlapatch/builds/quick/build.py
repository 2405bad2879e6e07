"""Carries out the plan of a quick build."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.builds import built
from xlapatch.builds.built import Built
from xlapatch.builds.failure import Failure, explain
from xlapatch.builds.quick import environment, guest, libraries, link
from xlapatch.builds.quick.libraries import Address, Libraries
from xlapatch.builds.quick.objects import ObjectFile
from xlapatch.builds.quick.plan import FULL_BUILD, QuickPlan, without_refused
from xlapatch.builds.quick.replacement import CompiledFile, Replacement
from xlapatch.builds.record import BuiltWheel, unpatched_twin
from xlapatch.builds.toolchain import recipes, units, wheel
from xlapatch.builds.toolchain.compiler import Compiled, Compiler, forget_old_results, would_be_here
from xlapatch.builds.toolchain.recipes import Recipe
from xlapatch.builds.toolchain.setup import Progress, recipe_for, workers
from xlapatch.builds.toolchain.views import View, make_view, numbered_like
from xlapatch.errors import Unavailable
from xlapatch.series.load import Series
from xlapatch.system.folder import FolderTree
from xlapatch.system.lock import locked
from xlapatch.system.trees import File, Overlay

_GPU_TABLE = "_ZN4pjrt10gpu_plugin13GetGpuPjrtApiEv"


def build_quick(
    series: Series, plan: QuickPlan, tell: Callable[[str], None], progress: Progress, *, again: bool
) -> Built:
    """Build the plugin. Raises DoesNotCarry if the series needs one of JAX's patches that has to be left out."""
    started = time.monotonic()
    _require_programs(plan.request.toolchain.compiler)
    plan.folder.mkdir(parents=True, exist_ok=True)
    folder = plan.folder
    with locked(folder, tell), tempfile.TemporaryDirectory(prefix="xlapatch-quick-") as scratch:
        if not again and (found := built.find(folder)):
            return found
        forget_old_results()
        builder = _PluginBuilder(wheel.obtain(plan.wheel, tell), plan, Path(scratch), tell, progress)
        try:
            while isinstance(result := builder.replacements(plan), _Refusals):
                plan = without_refused(series, plan, result.reasons, tell)
        finally:
            (folder / built.LOG_NAME).write_text("\n".join(builder.log), encoding="utf-8")
        if isinstance(result, Failure):
            return Built(folder, plan.record, failure=result)
        with built.incoming(folder) as incoming:
            made = builder.link(plan, list(result.values()), incoming)
            record = replace(
                plan.record,
                wheels=(BuiltWheel.of(made),),
                libraries=builder.wheel.checksums(),
                changed={path: it.changed_names() for path, it in result.items()},
            )
            return built.publish(record, incoming, folder, started)


def _require_programs(given: str | None) -> None:
    """All of them at once, and before the wheel is downloaded."""
    lacking = {}
    with contextlib.suppress(Unavailable):
        lacking[f"{given} is not clang" if given else "clang++ is not installed"] = "clang"
        if recipes.is_clang(recipes.identify(recipes.find_compiler(given))):
            lacking.clear()
    lacking |= {f"{program} is not installed": "binutils" for program in ("ld", "c++filt") if not shutil.which(program)}
    if lacking:
        why = " The wheel was compiled by clang, and no other compiler is sure to agree with it on every layout."
        hint = f"Run: apt install {' '.join(dict.fromkeys(lacking.values()))}"
        hint += "\nOr pass --cxx with a clang++." + why if "clang" in lacking.values() else ""
        raise Unavailable(", and ".join(lacking), hint)


@dataclass(frozen=True)
class _Refusals:
    reasons: Mapping[str, str]


@dataclass(frozen=True)
class _Pair:
    """One file, compiled both ways. A new file has no stock side."""

    patched: Compiled
    stock: Compiled | None


class _PluginBuilder:
    def __init__(
        self, found: wheel.Wheel, plan: QuickPlan, scratch: Path, tell: Callable[[str], None], progress: Progress
    ) -> None:
        self.wheel, self._scratch, self._tell, self._progress = found, scratch, tell, progress
        self.log: list[str] = []
        self._compiler = Compiler([file.new_path for file in plan.change if not file.old])
        self._require_match(self._view(plan, {file.old_path: file.old for file in plan.change}))
        self._libraries = Libraries(found.libraries)
        self._api = self._find_api()
        self._source_names = self._libraries.source_names()
        self._replacements: dict[tuple[str | None, str], Replacement] = {}
        self._recipe: Recipe
        self._shim: Compiled

    def _require_match(self, stock: View) -> None:
        match = wheel.compare(self.wheel, stock)
        if match.differing or not match.compared:
            count = f"{len(match.differing):,} of its {match.compared:,} XLA headers differ"
            found = f"{count}, such as {match.differing[0]}" if match.differing else "it has none of its headers"
            hint = f"Pass --wheel with one that was built from this commit, as tf-nightly may be; or {FULL_BUILD}."
            raise Unavailable(f"the wheel {self.wheel.name} does not match the checkout: {found}", hint)

    def _find_api(self) -> Address:
        if not (api := self._libraries.address_of(_GPU_TABLE)):
            raise Unavailable(f"the wheel {self.wheel.name} does not hold the PJRT C API", libraries.HINT)
        return api

    def _view(self, plan: QuickPlan, files: Mapping[str, File | None]) -> View:
        untouched = {file.new_path: file.new for file in plan.untouched}
        return make_view(plan.xla, {**untouched, **files}, Path(tempfile.mkdtemp(dir=self._scratch), "xla"))

    def replacements(self, plan: QuickPlan) -> dict[str, Replacement] | _Refusals | Failure:
        """Compile the plan's files, and prove what each adds to the plugin."""
        new = {file.new_path for file in plan.change if not file.old}
        absent = {it for it in plan.files.sources if it not in new and os.path.basename(it) not in self._source_names}
        if edited := sorted(path for path in absent if path in plan.files.sources[path]):
            return _Refusals(dict.fromkeys(edited, "is not among the files that the wheel was compiled from"))
        patched = self._view(plan, {file.new_path: file.new for file in plan.change})
        # The stock lines get the patched ones' numbers, or each CHECK below an edit would make its function differ.
        stock = self._view(plan, {file.old_path: numbered_like(file.old, file.new) for file in plan.change})
        paths = units.longest_first(plan.files.sources.keys() - absent, patched)
        if missing := self._gather_headers(plan, paths, patched):
            return _Refusals(missing)
        pairs = self._compile(plan, paths, patched, stock)
        for path, pair in pairs.items():
            if not pair.patched.ok and (not pair.stock or pair.stock.ok):
                files = Overlay(FolderTree(plan.xla), {file.new_path: file.new for file in plan.change})
                return explain(
                    f"{path} does not compile", pair.patched.output.split("\n"), plan.xla, files, plan.outcomes
                )
        broken = {path: pair.stock for path, pair in pairs.items() if pair.stock and not pair.stock.ok}
        if broken:
            return _Refusals(
                {path: f"does not compile here even without the series: {_error(it)}" for path, it in broken.items()}
            )
        return self._prove(plan, pairs, patched)

    def _gather_headers(self, plan: QuickPlan, paths: Sequence[str], view: View) -> dict[str, str]:
        """Settle the recipe, and return the reason for each file that it cannot serve."""
        sources = [*paths, str(link.SHIM)]
        self._recipe, lacking = recipe_for(
            sources, view, self.wheel, plan.request.toolchain, self._compiler, self._tell
        )
        Unavailable.raise_for(lacking)
        reasons = {}
        for path in paths:
            scan = self._compiler.scan(self._recipe, view, path)
            unread = [it for it in plan.files.sources[path] if it not in scan.read and view.read(it) is not None]
            # A name that is missing from a library at hand is a mistake, which compiling it will pin on its patch.
            if foreign := [it for it in scan.missing if not would_be_here(it, self._recipe, view)]:
                reasons[path] = f"includes {', '.join(foreign)}, which neither the wheel nor --include has"
            elif not scan.missing and unread:
                reasons[path] = f"includes {unread[0]} only under an `#if`, which may have been true in the wheel"
        return reasons

    def _compile(self, plan: QuickPlan, paths: Sequence[str], patched: View, stock: View) -> dict[str, _Pair]:
        # The patched files go first, so that an error shows soon, and so that no two of the largest run side by side.
        wanted = [(patched, path) for path in (*paths, str(link.SHIM))]
        wanted += [(stock, path) for path in paths if stock.read(path) is not None]
        with workers(self._compiler, plan.request.toolchain.jobs) as pool:
            jobs = {pool.submit(self._compiler.compile, self._recipe, *it): it for it in wanted}
            self._libraries.index()  # While the first compilation precompiles a header, and the others wait for it.
            for done, job in enumerate(as_completed(jobs), 1):
                self._progress(done, len(jobs), os.path.basename(jobs[job][1]))
        results = {(view is patched, path): job.result() for job, (view, path) in jobs.items()}
        for (is_patched, path), result in results.items():
            side = "patched" if is_patched else "stock"
            self.log += [f"{path}, {side}: {'compiles' if result.ok else 'fails'}", *result.output.splitlines()]
        self._shim = results[True, str(link.SHIM)]
        if not self._shim.ok:
            message = f"the plugin's own code does not compile with {self.wheel.name}: {_error(self._shim)}"
            raise Unavailable(message, f"Upgrade xlapatch, or {FULL_BUILD}.")
        return {path: _Pair(results[True, path], results.get((False, path))) for path in paths}

    def _prove(self, plan: QuickPlan, pairs: Mapping[str, _Pair], view: View) -> dict[str, Replacement] | _Refusals:
        found = {path: self._replacement(plan, path, pair, view) for path, pair in pairs.items()}
        exported = {symbol for it in found.values() for symbol in it.exported}
        reasons = {}
        for path, replacement in found.items():
            why = list(replacement.obstacles(exported))
            self.log += [f"{path} {reason}" for reason in why]
            self.log += [f"{path} replaces {name}" for name in replacement.exported_names()]
            if why:
                reasons[path] = why[0]
        return _Refusals(reasons) if reasons else found

    def _replacement(self, plan: QuickPlan, path: str, pair: _Pair, view: View) -> Replacement:
        objects = (pair.stock.object if pair.stock else None, pair.patched.object or "")
        if objects not in self._replacements:
            headers = (it for it in pair.patched.read if not os.path.isabs(it) and it != path)
            file = CompiledFile(
                stock=ObjectFile(Path(objects[0])) if objects[0] else None,
                patched=ObjectFile(Path(objects[1])),
                texts=[view.read(it) or b"" for it in (path, *headers)],
                conditionals=plan.files.conditionals[path],
                llvm_classes=pair.patched.llvm_classes,
                is_edited=path in plan.files.sources[path],
            )
            self._replacements[objects] = Replacement(file, self._libraries, self._demangle)
        return self._replacements[objects]

    def _demangle(self, symbols: Iterable[str]) -> dict[str, str]:
        ordered = sorted(set(symbols))
        names = [symbol for symbol in ordered if symbol.startswith("_Z")]
        (self._scratch / "symbols").write_text("\n".join(names))
        lines = self._compiler.run(["c++filt", "--no-recurse-limit", "@symbols"], self._scratch)[1].splitlines()
        return {symbol: symbol for symbol in ordered} | dict(zip(names, lines, strict=bool(names)))

    def link(self, plan: QuickPlan, replacements: Sequence[Replacement], incoming: Path) -> Path:
        """Link the plugin and its unpatched twin, see that the first loads, and return the wheel that holds both."""
        record, folder = plan.record, self._scratch / "plugin"
        linker = link.Linker(self._compiler, self._recipe.command[0], Path(self._shim.object or ""), self.wheel, folder)
        linker.link(link.PATCHED, record.fingerprint, replacements)
        linker.link(guest.UNPATCHED, unpatched_twin(record).fingerprint, [])
        settings = link.settings_of(record, self.wheel, self._libraries, self._api, replacements)
        environment.require_loading(folder, settings)
        return link.pack(record.version, settings, folder, incoming)


def _error(compiled: Compiled) -> str:
    return next((line for line in compiled.output.split("\n") if "error: " in line), compiled.output[-200:])
