"""Gets together all that compiling some files against a wheel takes, before any of them is compiled."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.toolchain import archives, llvm, recipes
from xlapatch.builds.toolchain.compiler import Compiler
from xlapatch.builds.toolchain.recipes import Recipe
from xlapatch.builds.toolchain.views import View
from xlapatch.builds.toolchain.wheel import Wheel
from xlapatch.errors import Problem, Unavailable
from xlapatch.system.remarks import tell

_BYTES_A_JOB = 2 * 2**30
Progress = Callable[[int, int, str], None]


@dataclass(frozen=True)
class ToolchainOptions:
    wheel: str | None = None
    compiler: str | None = None
    includes: tuple[Path, ...] = ()
    jobs: int | None = None


@contextmanager
def workers(compiler: Compiler, jobs: int | None) -> Iterator[ThreadPoolExecutor]:
    """A pool for the compiler's work. An error or Ctrl-C in the block stops every program that it is running."""
    with ThreadPoolExecutor(jobs or _jobs()) as pool:
        try:
            yield pool
        except BaseException:
            compiler.stop.set()
            pool.shutdown(cancel_futures=True)
            raise


def _jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _BYTES_A_JOB))


def recipe_for(
    sources: Sequence[str],
    view: View,
    wheel: Wheel,
    options: ToolchainOptions,
    compiler: Compiler,
) -> tuple[Recipe, list[Problem]]:
    """A recipe that finds the headers of `sources`, downloading those that it can; and what could not be downloaded."""
    program = recipes.find_compiler(options.compiler)
    includes = _at_hand(view, wheel, options.includes)
    problems: list[Problem] = []
    tried: set[str] = set()
    while True:
        recipe = recipes.from_wheel(wheel, program, includes)
        with workers(compiler, options.jobs) as pool:
            scans = [pool.submit(compiler.scan, recipe, view, source) for source in sources]
            missing = {header.partition("/")[0] for scan in scans for header in scan.result().missing}
        projects = {"llvm" if name in llvm.FOLDERS else name for name in missing}
        # A header that is missing from a project which is at hand is a mistake in its name.
        wanted = sorted(name for name in projects - tried if not any((it / name).is_dir() for it in includes))
        tried |= projects
        before = len(includes)
        for project in wanted:
            try:
                includes += _download(project, view, wheel)
            except Unavailable as error:
                problems += error.problems
        if len(includes) == before:
            return recipe, problems


def _at_hand(view: View, wheel: Wheel, given: Sequence[Path]) -> list[Path]:
    """The user's folders, and then those of the cache or the system that they do not make needless."""
    found = list(given)
    own_llvm = next((folder for folder in given if (folder / "llvm/ADT").is_dir()), None)
    if not own_llvm:
        found += filter(None, [llvm.find(wheel.llvm_release)])
    elif (release := llvm.release_of(own_llvm)) and wheel.llvm_release not in (None, release):
        needed = f"{wheel.name} goes with LLVM {wheel.llvm_release}"
        tell(f"{own_llvm} has the headers of LLVM {release}, and {needed}. Leave it out to have those downloaded.")
    named = filter(None, (archives.named_by(view, project) for project in archives.PROJECTS))
    return found + [archive.headers for archive in named if archive.headers.is_dir()]


def _download(project: str, view: View, wheel: Wheel) -> list[Path]:
    if project == "llvm" and wheel.llvm_release:
        return [llvm.obtain(wheel.llvm_release)]
    if project in archives.PROJECTS and (archive := archives.named_by(view, project)):
        return [archives.download(archive)]
    return []
