"""Compiles one file, or recalls the result from when it and every header that it read were the same."""

import contextlib
import functools
import json
import os
import re
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from xlapatch import processes
from xlapatch.check import cache
from xlapatch.check.recipes import INCLUDE_FLAGS, ROOT, Recipe
from xlapatch.check.views import View
from xlapatch.disk.folder import replace_file

_HEADER = re.compile(r"\.+ (.+)")
_NOT_FOUND = re.compile(r"fatal error: (?:'([^']+)' file not found|(.+): No such file or directory)")
_GUARD_ADVICE = "Multiple include guards may be useful for:"
_KEPT_VERSIONS = 8
_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")


@dataclass(frozen=True)
class Compiled:
    ok: bool
    output: str
    """Paths in it start at the checkout's root."""
    read: dict[str, str]
    """Each file's digest: by its path in the checkout, or else by its absolute path."""
    object: str | None = None

    @property
    def missing(self) -> str | None:
        """The header that was not found."""
        return found[1] or found[2] if (found := _NOT_FOUND.search(self.output)) else None


class Stopped(Exception):
    """The command is ending, so the work was dropped."""


class Compiler:
    """Safe to call from several threads. Work that is already under way is waited for, and not repeated."""

    def __init__(self, added: Sequence[str]) -> None:
        self._added = sorted(added)  # A new file may hide a header that was found elsewhere.
        self._locks: dict[str, threading.Lock] = {}
        self._stamp = functools.cache(cache.stamp)
        self._identity = functools.cache(_identity)
        self.stop = threading.Event()
        self.ran = 0

    def compile(self, recipe: Recipe, view: View, source: str, *, to_object: bool = False) -> Compiled:
        """`source` is a path in the view, or an absolute one."""
        setting = (recipe.command, recipe.folder, self._identity(recipe.command[0]), self._added)
        key = cache.key(setting, [os.environ.get(name) for name in _SEARCH_VARIABLES], source, self._of(view, source))
        with self._locks.setdefault(key, threading.Lock()):
            index = cache.folder("compiled") / f"{key}.json"
            known = _load(index)
            for result in known:
                has_object = not (to_object and result.ok) or (result.object and os.path.isfile(result.object))
                if has_object and self._still_holds(result, recipe, view):
                    return result
            result, finished = self._run(recipe, view, source, key if to_object else None)
            if finished:
                replace_file(index, json.dumps([asdict(it) for it in (result, *known)[:_KEPT_VERSIONS]]).encode())
            return result

    def run(self, command: Sequence[str | Path], cwd: Path, timeout: float | None = None) -> tuple[int | None, str]:
        lines: list[str] = []
        env = {**os.environ, "LC_ALL": "C"}
        code = processes.run(command, lines.append, cwd=cwd, env=env, timeout=timeout, cancel=self.stop)
        if self.stop.is_set():
            raise Stopped
        self.ran += 1
        return code, "\n".join(lines)

    def _of(self, view: View, path: str) -> str:
        return self._stamp(Path(path)) if os.path.isabs(path) else view.digest(path)

    def _still_holds(self, result: Compiled, recipe: Recipe, view: View) -> bool:
        if result.missing and any((folder / result.missing).is_file() for folder in searched(recipe, view)):
            return False
        return all(self._of(view, path) == digest for path, digest in result.read.items())

    def _run(self, recipe: Recipe, view: View, source: str, key: str | None) -> tuple[Compiled, bool]:
        draft = view.root.parent / f"{key}.o"
        words = [word.replace(ROOT, str(view.root)) for word in recipe.command]
        action = ["-c", "-o", str(draft)] if key else ["-fsyntax-only"]
        code, text = self.run([*words, "-H", *action, "-x", "c++", view.root / source], recipe.folder)
        output, paths = [], [str(view.root / source)]
        paths += [words[index + 1] for index, word in enumerate(words) if word == "-include"]
        advice = False
        for line in text.split("\n"):
            advice = line == _GUARD_ADVICE or (advice and os.path.isfile(recipe.folder / line))
            if header := _HEADER.fullmatch(line):
                paths.append(str(recipe.folder / header[1]))
            elif not advice:
                output.append(line.replace(f"{view.root}/", ""))
        names = {os.path.normpath(path[len(f"{view.root}/") :]) if _under(view, path) else path for path in paths}
        read = {name: self._of(view, name) for name in sorted(names)}
        kept = None
        if key and code == 0:
            kept = cache.folder("objects") / f"{cache.key(key, read)}.o"
            replace_file(kept, draft.read_bytes())
        result = Compiled(code == 0, "\n".join(output).strip(), read, str(kept) if kept else None)
        # A compiler that was killed, or ran out of disk or memory, has said nothing about the file.
        return result, code == 0 or (code == 1 and bool(re.search(r":\d+: (fatal )?error: ", result.output)))


def _identity(compiler: str) -> tuple[str, list[str]]:
    """Its version too, since it may be a script that calls another."""
    version: list[str] = []
    processes.run([compiler, "--version"], version.append, timeout=60)
    return cache.stamp(Path(compiler)), version


def _under(view: View, path: str) -> bool:
    return path.startswith(f"{view.root}/")


def searched(recipe: Recipe, view: View) -> list[Path]:
    """The folders in which headers are looked for."""
    given = [word.removeprefix(flag) for word in recipe.command for flag in INCLUDE_FLAGS if word.startswith(flag)]
    return [Path(folder.replace(ROOT, str(view.root))) for folder in (*given, "/usr/include", "/usr/local/include")]


def _load(index: Path) -> list[Compiled]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return [Compiled(**stored) for stored in json.loads(index.read_bytes())]
    return []
