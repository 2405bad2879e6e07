"""What the parts of one check share: the checkout with and without the series, the compiler, and the answers."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from xlapatch.builds.toolchain.compiler import Compiler, Progress, workers
from xlapatch.builds.toolchain.recipes import Recipe, ToolchainOptions
from xlapatch.builds.toolchain.views import View
from xlapatch.builds.toolchain.wheel import Match, Wheel
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.errors import Problem
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder


class Answer(StrEnum):
    COMPILES = "compiles"
    PASSES = "passes"
    FAILS = "fails"
    UNCHECKED = "unchecked"
    REFUSED = "refused"
    """A pass test that could not be run soundly."""
    SKIPPED = "skipped"
    BROKEN = "broken"
    """One of XLA's tests that fails, as a patch's `breaks` says it will."""
    FAILS_ON_STOCK = "fails-on-stock"


@dataclass(frozen=True)
class Workspace:
    compiler: Compiler
    options: ToolchainOptions
    progress: Progress
    stock: View
    patched: View
    outcomes: Sequence[CarriedPatch]
    touched: frozenset[str]
    """The files that the series writes or deletes, and the code that has unsaved edits."""
    day: str | None
    """The date of the checkout's commit, by which a nightly wheel is chosen."""

    @contextmanager
    def jobs(self) -> Iterator[Callable[..., "Future[Any]"]]:
        """Give a function that takes a label, some work and its arguments. All the work is done when the block ends."""
        labels: dict[Future[Any], str] = {}
        with workers(self.compiler, self.options.jobs) as pool:

            def submit(label: str, work: Callable[..., Any], *args: object) -> "Future[Any]":
                job = pool.submit(work, *args)
                labels[job] = os.path.basename(label)
                return job

            yield submit
            for done, job in enumerate(as_completed(labels), 1):
                job.result()
                self.progress(done, len(labels), labels[job])


@dataclass(frozen=True)
class Library:
    """The wheel that files are compiled against, and that tests are linked with."""

    wheel: Wheel
    match: Match
    recipe: Recipe
    lacking: Sequence[Problem]
    """The headers that could not be downloaded."""

    def recipe_of(self, path: str) -> Recipe:
        """All files get the same flags, unlike those of a compile_commands.json."""
        return self.recipe


def why_not_linkable(library: Library | None) -> str | None:
    """Say why no code of the checkout's may be linked with the wheel."""
    if not library or not library.wheel.libraries:
        return "it needs a TensorFlow wheel to link with: pass --wheel tf-nightly, for that of your commit's day"
    if differing := library.match.differing:
        return f"the wheel does not match the checkout: {differing[0]} differs, of {len(differing):,} that do"
    if not library.match.compared:
        return "the wheel has none of the checkout's headers"
    return None


def kept_run(wheel: Wheel, *inputs: object) -> Path:
    """Name the cache's file for the result of a program that is linked with `wheel`, and depends on `inputs`."""
    return CacheFolder.RUNS.path / cache.key([(path, cache.stamp(path)) for path in wheel.libraries], inputs)
