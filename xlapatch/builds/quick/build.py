"""Carries out the plan of a quick build: compiles its files, proves what each replaces, and links the plugin."""

import contextlib
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from xlapatch.builds import built
from xlapatch.builds.built import Built
from xlapatch.builds.failure import Failure
from xlapatch.builds.quick import environment, guest, link
from xlapatch.builds.quick.compile import CompiledPlan, PlanCompiler, Unbuildable
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.objects import ObjectFile
from xlapatch.builds.quick.plan import QuickPlan, without_refused
from xlapatch.builds.quick.replacement import CompiledFile, Demangle, Replacement
from xlapatch.builds.record import BuiltWheel, unpatched_twin
from xlapatch.builds.toolchain import recipes
from xlapatch.builds.toolchain.compiler import forget_old_results
from xlapatch.builds.toolchain.setup import Progress
from xlapatch.builds.toolchain.wheel import obtain
from xlapatch.errors import Unavailable
from xlapatch.series.load import Series
from xlapatch.system import processes
from xlapatch.system.lock import locked


def build_quick(series: Series, plan: QuickPlan, progress: Progress, *, again: bool) -> Built:
    """Build the plugin. Raises DoesNotCarry if the series needs one of JAX's patches that has to be left out."""
    started, folder, log = time.monotonic(), plan.folder, [built.log_heading(plan.record)]
    _require_programs(plan.request.toolchain.compiler)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder), tempfile.TemporaryDirectory(prefix="xlapatch-quick-") as name:
        if not again and (found := built.find(folder)):
            return found
        forget_old_results()
        wheel, scratch = obtain(plan.wheel), Path(name)
        compiler = PlanCompiler(wheel, plan, scratch)
        libraries, demangle = compiler.libraries, functools.partial(_demangle, scratch)
        while True:
            try:
                compiled = compiler.compile(plan, progress, log)
                if isinstance(compiled, Failure):
                    return Built(folder, plan.record, failure=compiled)
                replacements = _prove(plan, compiled, libraries, demangle, log)
                break
            except Unbuildable as refusal:
                plan = without_refused(series, plan, refusal.reasons)
            finally:
                (folder / built.LOG_NAME).write_text("\n".join(log), encoding="utf-8")

        record, plugins, parts = plan.record, scratch / "plugins", list(replacements.values())
        linker = link.Linker(compiler.compiler, compiled.recipe.command[0], compiled.shim, wheel, plugins)
        linker.link(link.PATCHED, record.fingerprint, parts)
        linker.link(guest.UNPATCHED, unpatched_twin(record).fingerprint, [])
        settings = link.settings_of(record, wheel, libraries, parts)
        environment.require_loading(plugins, settings)
        with built.incoming(folder) as incoming:
            record = replace(
                record,
                wheels=(BuiltWheel.of(link.pack(record.version, settings, plugins, incoming)),),
                libraries=wheel.checksums(),
                changed={path: it.changed_names() for path, it in replacements.items()},
            )
            return built.publish(record, incoming, folder, started)


def _require_programs(given: str | None) -> None:
    """Name every program that is lacking at once, and before the wheel is downloaded."""
    has_clang = False
    with contextlib.suppress(Unavailable):
        has_clang = recipes.is_clang(recipes.identify(recipes.find_compiler(given)))
    lacking = {f"{program} is not installed": "binutils" for program in ("ld", "c++filt") if not shutil.which(program)}
    why = ""
    if not has_clang:
        lacking = {f"{given} is not clang" if given else "clang++ is not installed": "clang", **lacking}
        why = "\nOr pass --cxx with a clang++. No other compiler is sure to agree with the wheel's on every layout."
    if lacking:
        raise Unavailable(", and ".join(lacking), f"Run: apt install {' '.join(dict.fromkeys(lacking.values()))}{why}")


def _prove(
    plan: QuickPlan, compiled: CompiledPlan, libraries: Libraries, demangle: Demangle, log: list[str]
) -> dict[str, Replacement]:
    """Work out what each file adds to the plugin, or raise Unbuildable for those where that is not sound."""
    replacements = {}
    for path, it in compiled.files.items():
        headers = (header for header in it.patched.read if not os.path.isabs(header) and header != path)
        file = CompiledFile(
            stock=ObjectFile(Path(it.stock.object or "")) if it.stock else None,
            patched=ObjectFile(Path(it.patched.object or "")),
            texts=[compiled.view.read(name) or b"" for name in (path, *headers)],
            conditionals=plan.files.conditionals[path],
            llvm_classes=it.patched.llvm_classes,
            is_edited=path in plan.files.sources[path],
        )
        replacements[path] = Replacement(file, libraries, demangle)
    exported = {symbol for it in replacements.values() for symbol in it.exported}
    reasons: dict[str, str] = {}
    for path, replacement in replacements.items():
        for reason in replacement.obstacles(exported):
            reasons.setdefault(path, reason)
            log.append(f"{path} {reason}")
        log += [f"{path} replaces {name}" for name in replacement.exported_names()]
    if reasons:
        raise Unbuildable(reasons)
    return replacements


def _demangle(scratch: Path, symbols: Iterable[str]) -> dict[str, str]:
    """Give each symbol's name as C++ writes it."""
    names = {symbol: symbol for symbol in symbols}
    if mangled := [symbol for symbol in names if symbol.startswith("_Z")]:
        (scratch / "symbols").write_text("\n".join(mangled))
        lines = processes.capture(["c++filt", "--no-recurse-limit", "@symbols"], cwd=scratch).lines
        names.update(zip(mangled, lines, strict=True))
    return names
