"""Compiles one file, or recalls the result from when it and every header that it read were the same.

The preprocessor first tells which headers a file reads, in under a second. The result is kept under those, and not
under the folders that were searched, so that adding a folder of headers compiles nothing again.
"""

import contextlib
import functools
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from xlapatch.builds.toolchain import llvm_layouts
from xlapatch.builds.toolchain.recipes import INCLUDE_FLAGS, ROOT, Recipe
from xlapatch.builds.toolchain.views import View
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import HEADERS, Language
from xlapatch.source.tokens import without_comments
from xlapatch.system import cache, processes
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import drafting, replace_file
from xlapatch.system.store import Format

COMMON_HEADER = "xla/hlo/ir/hlo_module.h"
"""Nearly every pass includes this, and parsing it takes most of the time that a small one needs."""
_HEADER = re.compile(r"\.+ (.+)")
_NOT_FOUND = re.compile(r"fatal error: (?:'([^']+)' file not found|(.+): No such file or directory)")
_DEFINE_BEFORE_INCLUDE = re.compile(rb"^#\s*(define|undef)\b.*^#\s*include\b", re.MULTILINE | re.DOTALL)
_LEADING_INCLUDES = re.compile(rb"(\s*#\s*include\b(?!.*\.inc).*)+")
"""An `.inc` file has no guard, so it must not be read twice."""
GENERATED = (".pb.h", ".inc")
Progress = Callable[[int, int, str], None]
_BYTES_A_JOB = 2 * 2**30
_KEPT_SCANS = 8
_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")


@dataclass(frozen=True)
class Scan:
    read: dict[str, str]
    """Each file's digest: by its path in the checkout, or else by its absolute path."""
    missing: tuple[str, ...]
    """Every header that was not found."""


@dataclass(frozen=True)
class Compiled:
    ok: bool
    output: str
    """Paths in it start at the checkout's root."""
    read: dict[str, str]
    """As in a `Scan`."""
    object: str | None = None
    llvm_classes: tuple[str, ...] = ()
    """The classes outside LLVM whose layout, in this object, depends on LLVM's headers. Only clang tells."""

    @property
    def missing(self) -> str | None:
        """The first header that was not found."""
        if found := _NOT_FOUND.search(self.output):
            return found[1] or found[2]
        return None


@dataclass(frozen=True)
class _Scans:
    """The latest scans of one source, one for each state that its headers have been in."""

    scans: tuple[Scan, ...]


_SCANS, _COMPILED = Format(_Scans), Format(Compiled)


def forget_old_results() -> None:
    """Keep a nightly job from filling the disk. A result that is still of use is worked out again."""
    for folder in (CacheFolder.SCANS, CacheFolder.COMPILED, CacheFolder.OBJECTS, CacheFolder.RUNS, CacheFolder.ANSWERS):
        folder.evict()


class Stopped(Exception):
    """The command is ending, so the work was dropped."""


class Compiler:
    """Safe to call from several threads. Work that is already under way is waited for, and not repeated."""

    def __init__(self, added: Sequence[str]) -> None:
        self._added = sorted(added)  # A new file may hide a header that was found elsewhere.
        self._locks: dict[str, threading.Lock] = {}
        self._stamp = functools.cache(cache.stamp)
        self._in_use: set[Path] = set()
        self.stop = threading.Event()
        self.ran = 0

    def scan(self, recipe: Recipe, view: View, source: str) -> Scan:
        """Find the headers of `source`, which is a path in the view or an absolute one."""
        variables = [os.environ.get(name) for name in _SEARCH_VARIABLES]
        key = cache.key(recipe, self._added, variables, source, self._of(view, source))
        with self._lock(key):
            index = CacheFolder.SCANS.made() / f"{key}.json"
            known = (_SCANS.recall(index) or _Scans(())).scans
            for scan in known:
                if self._still_holds(scan, recipe, view):
                    return scan
            scan, is_complete = self._preprocess(recipe, view, source)
            if is_complete:
                _SCANS.write(index, _Scans((scan, *known)[:_KEPT_SCANS]))
            return scan

    def compile(self, recipe: Recipe, view: View, source: str, *, again: bool = False) -> Compiled:
        """Compile `source` to an object if the recipe's can be linked, and otherwise only check it.

        `again` says that the file is being worked on, so that it pays to make its next compilation quick.
        """
        scan = self.scan(recipe, view, source)
        recipe = recipe.for_source(view.read(source) or b"")
        key = cache.key(_setting(recipe), source, scan)
        with self._lock(key):
            path = CacheFolder.COMPILED.made() / f"{key}.json"
            known = _COMPILED.recall(path)
            if known and (not known.object or os.path.isfile(known.object)):
                return known
            result, is_answer = self._compile(recipe, view, source, scan, key, again=again)
            if is_answer:
                _COMPILED.write(path, result)
            return result

    def run(
        self, command: Sequence[str | Path], cwd: Path, timeout: float | None = None, stdout: int | None = None
    ) -> tuple[int | None, str]:
        # With huge pages for its heap, a compiler is about a tenth faster.
        env = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", **os.environ, "LC_ALL": "C"}
        done = processes.capture(command, cwd=cwd, env=env, timeout=timeout, stdout=stdout, cancel=self.stop)
        if self.stop.is_set():
            raise Stopped
        self.ran += 1
        return done.code, done.text

    def _lock(self, key: str) -> threading.Lock:
        return self._locks.setdefault(key, threading.Lock())

    def _of(self, view: View, path: str) -> str:
        if os.path.isabs(path):
            return self._stamp(Path(path))
        return view.digest(path)

    def _still_holds(self, scan: Scan, recipe: Recipe, view: View) -> bool:
        if any((folder / header).is_file() for header in scan.missing for folder in searched(recipe, view)):
            return False
        return all(self._of(view, path) == digest for path, digest in scan.read.items())

    def _preprocess(self, recipe: Recipe, view: View, source: str) -> tuple[Scan, bool]:
        words = _words(recipe, view)
        with tempfile.TemporaryDirectory() as scratch:
            rule = Path(scratch, "rule")
            action = ["-H", "-M", "-MG", "-MT", "/", "-MF", str(rule)]
            code, text = self.run([*words, *action, "-x", "c++", view.root / source], recipe.folder)
            rule.touch()
            needed = re.findall(r"(?:\\ |[^\s\\])+", os.fsdecode(rule.read_bytes()))
        paths = [str(view.root / source), *(words[index + 1] for index, word in enumerate(words) if word == "-include")]
        paths += [str(recipe.folder / header[1]) for line in text.split("\n") if (header := _HEADER.fullmatch(line))]
        names = {_name_in(view, path) for path in paths}
        # The rule names a header that was not found as it was written, and all others by their absolute paths.
        missing = tuple(name for name in needed if not os.path.isabs(name) and not (recipe.folder / name).exists())
        return Scan({name: self._of(view, name) for name in sorted(names)}, missing), code == 0

    def _compile(
        self, recipe: Recipe, view: View, source: str, scan: Scan, key: str, *, again: bool
    ) -> tuple[Compiled, bool]:
        """The result, and whether it says anything about the file."""
        draft = view.root.parent / f"{key}.o"
        if scan.missing:  # The preprocessor alone tells which line asks for it.
            action = ["-E", "-o", os.devnull]
        elif recipe.links:
            action = [*self._precompiled(recipe, view, source, scan, again=again), "-c", "-o", str(draft)]
        else:
            action = ["-fsyntax-only"]
        if recipe.is_clang and recipe.links and any("/llvm/" in path for path in scan.read):
            action += llvm_layouts.DUMP_FLAGS
        with tempfile.TemporaryFile(dir=view.root.parent) as layouts:
            command = [*_words(recipe, view), *action, "-x", "c++", str(view.root / source)]
            code, text = self.run(command, recipe.folder, stdout=layouts.fileno())
            classes = llvm_layouts.dependent_classes(layouts)
        kept = None
        if code == 0 and draft.is_file():
            kept = str(CacheFolder.OBJECTS.made() / f"{key}.o")
            replace_file(Path(kept), draft.read_bytes())
        output = text.replace(f"{view.root}/", "").strip()
        result = Compiled(code == 0, output, scan.read, kept, classes)
        # A compiler that was killed, or ran out of disk or memory, has said nothing about the file.
        return result, code == 0 or (code == 1 and bool(re.search(r":\d+: (fatal )?error: ", output)))

    def _precompiled(self, recipe: Recipe, view: View, source: str, scan: Scan, *, again: bool) -> list[str]:
        """Return the flags that skip parsing headers which `source` would read itself.

        All of a file's own includes take as long to precompile as the file does to compile, and then halve that time.
        """
        text = without_comments(view.read(source) or b"", Language.CPP)
        if not recipe.is_clang or _DEFINE_BEFORE_INCLUDE.search(text):
            return []
        preambles = []
        if again and (own := _LEADING_INCLUDES.match(text)):
            # Without the new headers, it serves the stock file too, and outlasts an edit of one of them.
            lines = [line for line in own[0].splitlines() if line.strip()]
            preambles.append(b"\n".join(line for line in lines if set(includes_in(line)).isdisjoint(self._added)))
        if COMMON_HEADER in scan.read:
            preambles.append(b'#include "%s"' % COMMON_HEADER.encode())
        for preamble in preambles:
            if file := self._precompile(recipe, view, preamble, scan):
                return ["-include-pch", str(file)]
        return []

    def _precompile(self, recipe: Recipe, view: View, preamble: bytes, scan: Scan) -> Path | None:
        """Precompile from the checkout's own files, which stay in one place, if the view's are the very same."""
        header = CacheFolder.PASSES.made() / f"{cache.key(preamble)}.h"
        with self._lock(header.name):
            if not header.is_file():
                replace_file(header, preamble + b"\n")
        home = View(view.checkout, view.checkout)
        found = self.scan(recipe, home, str(header))
        for path in filterfalse(os.path.isabs, found.read):
            # Only an include guard tells the compiler that the view's copy is the one that it has read.
            if scan.read.get(path) != found.read[path] or b"#pragma once" in (home.read(path) or b""):
                return None
        key = cache.key(_setting(recipe), home.root, found)
        kept = CacheFolder.PRECOMPILED.made() / f"{key}.pch"
        with self._lock(key):
            if not kept.is_file():
                with contextlib.suppress(FileNotFoundError), drafting(kept) as draft:  # A failure leaves no draft.
                    action = ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-o", str(draft)]
                    self.run([*_words(recipe, home), *action, "-x", "c++-header", header], recipe.folder)
            if not kept.is_file():
                return None
            kept.touch()
            self._in_use.add(kept)
            CacheFolder.PRECOMPILED.evict(self._in_use)
        return kept


@contextlib.contextmanager
def workers(compiler: Compiler, jobs: int | None) -> Iterator[ThreadPoolExecutor]:
    """Make a pool for the compiler's work. An error or Ctrl-C in the block stops every program that it is running."""
    with ThreadPoolExecutor(jobs or _jobs()) as pool:
        try:
            yield pool
        except BaseException:
            compiler.stop.set()
            pool.shutdown(cancel_futures=True)
            raise


def _jobs() -> int:
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(cores, memory // _BYTES_A_JOB))


def _name_in(view: View, path: str) -> str:
    if path.startswith(f"{view.root}/"):
        return os.path.relpath(path, view.root)
    return path


def _words(recipe: Recipe, view: View) -> list[str]:
    return [word.replace(ROOT, str(view.root)) for word in recipe.command]


def _setting(recipe: Recipe) -> object:
    """All of a recipe that can change a result, once it is known which files are read."""
    flags = [word for word in recipe.command if not word.startswith(INCLUDE_FLAGS)]
    return flags, recipe.folder, recipe.identity, recipe.links


def searched(recipe: Recipe, view: View) -> list[Path]:
    """The folders in which headers are looked for."""
    given = [word.removeprefix(flag) for word in recipe.command for flag in INCLUDE_FLAGS if word.startswith(flag)]
    return [Path(folder.replace(ROOT, str(view.root))) for folder in (*given, "/usr/include", "/usr/local/include")]


def would_be_here(header: str, recipe: Recipe, view: View) -> bool:
    """Whether the header's library is at hand, so that its absence is a mistake in the name."""
    library = header.partition("/")[0]
    if header.endswith(GENERATED) or (library == header and not header.endswith(HEADERS)):
        return not header.endswith(GENERATED)  # A name with no folder or suffix is of the standard library.
    return any((folder / library).is_dir() for folder in searched(recipe, view))
