"""Carries out the plan of a quick build: has its files compiled and proven, and links the plugin."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from xlapatch.builds import built
from xlapatch.builds.built import Built, BuiltWheel, Record
from xlapatch.builds.failure import Failure
from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.link import FULL_BUILD, GLUE, Linker
from xlapatch.builds.quick.plan import QuickPlan, without_refused
from xlapatch.builds.quick.replacer import Replaced, Replacer, Unbuildable, first_error_line
from xlapatch.builds.toolchain import recipes, wheel
from xlapatch.builds.toolchain.compiler import Progress, forget_old_results
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Unavailable
from xlapatch.source.includes import IncludeGraph, includes_in, reached_from
from xlapatch.system.folder import locked

_CPU_API = "xla/pjrt/c/pjrt_c_api_cpu_internal.cc"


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
            replacer = Replacer(plan.code, plan.files, the_wheel, plan.inputs.options.toolchain, Path(scratch))
            try:
                replaced = replacer.run(progress, [str(GLUE), *_api_sources(plan, the_wheel, replacer.libraries)])
                break
            except Unbuildable as refusal:
                plan = without_refused(plan, refusal.reasons)
            finally:
                log += replacer.log
                (folder / built.LOG_NAME).write_text("\n".join(log), encoding="utf-8")
        if isinstance(replaced, Failure):
            return Built(folder, plan.record, failure=replaced)
        record, linker = _link(plan, the_wheel, replacer, replaced, Path(scratch, "plugins"))
        with built.incoming(folder) as incoming:
            record = replace(record, wheels=(BuiltWheel.of(linker.pack(record.version, incoming)),))
            return built.publish(record, incoming, folder, started)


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
    match = wheel.compare(found, plan.code.stock_view(scratch))
    if match.compared and not match.differing:
        return found
    how = "it has none of its headers"
    if match.differing:
        how = f"{len(match.differing):,} of its {match.compared:,} XLA headers differ, such as {match.differing[0]}"
    raise Unavailable(f"the wheel {found.name} does not match the checkout: {how}", chooser.way_out())


def _api_sources(plan: QuickPlan, the_wheel: Wheel, libraries: Libraries) -> list[str]:
    """List XLA's own files for the CPU's table of the PJRT C API, if the wheel has no table to start from."""
    if libraries.api:
        return []
    graph = IncludeGraph(plan.code.patched)
    if plan.record.options.backend != "cpu" or not graph.has(_CPU_API):
        hint = "Build for --backend cpu, or on a GPU wheel of tensorflow or tf-nightly from April 2026 on."
        raise Unavailable(f"the wheel {the_wheel.name} does not hold the PJRT C API", hint)

    def companions(path: str) -> list[str]:
        names = (header.removesuffix(".h") + ".cc" for header in includes_in(graph.text(path)))
        return [name for name in names if name.startswith("xla/pjrt/c/") and graph.has(name)]

    found = reached_from([_CPU_API], companions)
    if changed := found.intersection(plan.files.sources):
        raise Unbuildable(dict.fromkeys(changed, "is a part of the PJRT C API, which this wheel lacks"))
    return sorted(found)


def _link(
    plan: QuickPlan, the_wheel: Wheel, replacer: Replacer, replaced: Replaced, folder: Path
) -> tuple[Record, Linker]:
    if broken := [result for result in replaced.more if not result.object]:
        message = f"the plugin's own code does not compile with {the_wheel.name}: {first_error_line(broken[0])}"
        raise Unavailable(message, f"Pass --wheel with an older one, upgrade xlapatch, or {FULL_BUILD}.")
    replacements, causes = replaced.replacements, plan.files.sources
    effective = {cause for path, part in replacements.items() if part.changed for cause in causes[path]}
    edited = {*plan.files.headers, *(path for path in causes if path in causes[path])}
    record = replace(
        plan.record,
        idle=tuple(sorted(edited - effective)),
        libraries=the_wheel.checksums(),
        changed={path: replacement.changed_names() for path, replacement in replacements.items()},
        cuda=the_wheel.cuda_release or plan.record.cuda,
    )
    linker = Linker(replaced.recipe, the_wheel, folder)
    linker.link(record, replacer.libraries, replacements.values(), [str(result.object) for result in replaced.more])
    return record, linker
