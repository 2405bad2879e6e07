"""Takes a file's flags from the user's compile_commands.json."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlapatch.builds.toolchain.recipes import INCLUDE_FLAGS, ROOT, Recipe, find_compiler, identify
from xlapatch.errors import BadInput

_OUTPUTS = ("-o", "-MF", "-MT", "-MQ", "-MJ", "--serialize-diagnostics")
_DROPPED = re.compile(r"-c|-MM?D|-MP|-o.+|-M[FTQJ].+|-f(diagnostics-color.*|color-diagnostics)|-save-temps.*")


class Database:
    """A compile_commands.json."""

    def __init__(self, path: Path, checkout: Path, compiler: str | None, includes: Sequence[Path]) -> None:
        self._checkout, self._compiler, self._includes = checkout, compiler, includes
        self._entries: dict[str, tuple[Path, str, str | list[str]]] = {}
        try:
            for entry in json.loads(path.read_bytes()):
                folder = path.parent.absolute() / entry["directory"]
                inside = self._inside(folder / entry["file"])
                if inside and inside not in self._entries:
                    self._entries[inside] = (folder, entry["file"], entry.get("arguments") or entry["command"])
        except (ValueError, LookupError, TypeError) as error:
            hint = "It must be a list of entries with directory, file, and arguments or command. Generate it again."
            raise BadInput(f"is not a compilation database: {error!r}", hint, str(path)) from None
        if not self._entries:
            raise BadInput(f"has no file under {checkout}", "Generate it in this checkout, or use --wheel.", str(path))

    def _inside(self, path: Path) -> str | None:
        real = Path(os.path.realpath(path))
        if real.is_relative_to(self._checkout):
            return str(real.relative_to(self._checkout))
        return None

    def recipe(self, path: str) -> Recipe:
        """Return the flags of a file. One that is not listed, such as a new one, gets its nearest neighbour's."""
        nearest = max(self._entries, key=lambda known: len(os.path.commonpath([known, path])))
        folder, file, command = self._entries[nearest]
        try:
            if isinstance(command, str):
                command = shlex.split(command)
            compiler, *words = command
        except ValueError as error:
            raise BadInput(f"the command for {file} cannot be read: {error}", "Generate the database again.") from None
        if os.path.basename(compiler) in ("ccache", "sccache"):
            compiler, *words = words
        if "/" in compiler:
            compiler = str(folder / compiler)
        compiler = find_compiler(self._compiler or compiler)
        flags = self._flags(iter(words), folder, os.path.realpath(folder / file))
        includes = (f"-idirafter{include}" for include in self._includes)
        return Recipe((compiler, f"-iquote{ROOT}", *flags, *includes), folder, identify(compiler))

    def _flags(self, words: Iterator[str], folder: Path, source: str) -> Iterator[str]:
        """Drop the source file and the options that write something, and point the rest at the view."""
        for word in words:
            if word in _OUTPUTS:
                next(words, None)
            elif word == "-include":
                yield from (word, self._in_view(folder / next(words, "")))
            elif flag := next((flag for flag in INCLUDE_FLAGS if word.startswith(flag)), None):
                yield flag + self._in_view(folder / (word.removeprefix(flag) or next(words, "")))
            elif not _DROPPED.fullmatch(word) and (word.startswith("-") or os.path.realpath(folder / word) != source):
                yield word

    def _in_view(self, path: Path) -> str:
        if inside := self._inside(path):
            return os.path.normpath(f"{ROOT}/{inside}")
        return str(path)
