"""Searches the project's files for what a command has made old: the pin, its checksum, and a patch's file.

The rule is not the only place that knows these. A lock file, a script, a filegroup or another series may too. The
search covers what git tracks in the manifest's repository, and all that it does not ignore in the rule's own folder.
"""

import ast
import contextlib
import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from xlapatch.bazel.checksums import spell
from xlapatch.bazel.edit import HASH, same_hash, with_items
from xlapatch.bazel.pins import CHECKSUM_KEYS
from xlapatch.bazel.starlark import Brackets, workspace_root
from xlapatch.errors import BadInput, Problem
from xlapatch.manifest.schema import Manifest
from xlapatch.repo.process import Git
from xlapatch.series.load import writes_in
from xlapatch.series.rule import RuleUpdate
from xlapatch.series.rule.compare import files_of, files_on
from xlapatch.source.languages import is_build_file
from xlapatch.source.targets import parse_starlark
from xlapatch.system.text import LINE_END, decode, some

_GREP = ("grep", "--files-with-matches", "--fixed-strings", "-I", "-z", "--no-color", "--no-full-name")
_PATH = re.compile(r"[\w./:@+-]*[\w+-]")
_COMMENT = re.compile(r"(?:^|\s)#")
_LOCK_FILE = "MODULE.bazel.lock"
_NOT_READ = (".md", ".rst", _LOCK_FILE)


class Submodule(NamedTuple):
    path: str
    """From the current folder."""
    url: str
    commit: str


class _Line(NamedTuple):
    path: Path
    number: int
    text: str

    @property
    def where(self) -> str:
        return f"{os.path.relpath(self.path)}:{self.number}"


def lines_of(path: Path, data: bytes) -> Iterator[_Line]:
    for number, text in enumerate(LINE_END.split(decode(data, "replace")), 1):
        yield _Line(path, number, text)


def top_of(folder: Path) -> Path | None:
    """Find the top of the git work tree that `folder` is, or will be, in."""
    folder = folder.resolve()
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def xla_submodule(folder: Path) -> Submodule | None:
    """Find XLA among the submodules of the repository that `folder` is in. Its commit is the one in the index."""
    top = top_of(folder)
    if not top or not (top / ".gitmodules").is_file():
        return None
    git = Git(top)
    listing = git.ask("config", "--file", ".gitmodules", "--list") or ""
    for name, url in re.findall(r"^(submodule\..+)\.url=(.*)", listing, re.MULTILINE):
        path = git.ask("config", "--file", ".gitmodules", f"{name}.path") or ""
        is_xla = "pytorch/" not in url and {Path(path).name, Path(url).stem} & {"xla", "openxla"}
        if is_xla and (commit := git.ask("rev-parse", "--verify", f":{path}")):
            return Submodule(os.path.relpath(top / path), url, commit)
    return None


class Project:
    """The project's files as they will be once those in `written`, by their resolved paths, are written."""

    def __init__(self, manifest: Manifest, written: Mapping[Path, bytes], rule_folder: Path | None) -> None:
        self._manifest = manifest
        self._written = written
        self._rule_folder = rule_folder
        self._top = top_of(manifest.folder)

    def leftovers(self, old: Manifest, pins: Sequence[str], digests: Sequence[bytes] = ()) -> Iterator[Problem]:
        """Name each file that still has one of these old pins and checksums, or a patch that is now off."""
        base, own = self._manifest.xla.base, files_of(old)
        pins = [pin for pin in pins if HASH.fullmatch(pin) and not same_hash(pin, base)]
        found = defaultdict[Path, dict[str, _Line]](dict)
        for line in self._lines([pin[:7] for pin in pins], own):
            if any(same_hash(pin, word) for word in HASH.findall(line.text) for pin in pins):
                found[line.path].setdefault("the old pin", line)
        for line in self._lines([spell(digest, key) for digest in digests for key in CHECKSUM_KEYS], own):
            found[line.path].setdefault("the old checksum", line)
        for line, patch, _ in self._mentions(files_on(old).keys() - files_on(self._manifest).keys(), own):
            if not is_build_file(line.path.name):  # A filegroup is right for as long as the file is there.
                found[line.path].setdefault(patch.name, line)
        if any(path.suffix == ".bzl" for path in self._written):  # A lock file holds a hash of each extension's files.
            found |= {line.path: {} for line in self._lines([base], own) if line.path.name == _LOCK_FILE}

        yield from map(_leftover, found, found.values())
        if pins:
            yield from _lagging_submodule(old.folder, base)

    def release(self, paths: Collection[Path], listed: Mapping[Path, str]) -> tuple[set[Path], RuleUpdate]:
        """Choose the files that may be deleted, and take them out of filegroups. `listed` says which rule has which."""
        resolved = {path.resolve(): path for path in paths}
        users = {patch: where for patch, where in listed.items() if patch in resolved}
        filegroups, items = functools.cache(self._filegroups_in), []
        for line, patch, is_read in self._mentions(resolved, {*resolved, *files_of(self._manifest)}):
            if place := filegroups(line.path).get((line.number, patch.name)):
                items.append((patch, place))
            elif is_read:
                users.setdefault(patch, line.where)
        hint = "Take it out there, and then delete it."
        left = tuple(
            Problem(f"was not deleted, as {where} still lists it", hint, os.path.relpath(resolved[patch]))
            for patch, where in users.items()
        )
        edited = with_items({place: () for patch, place in items if patch not in users}, self._read)
        files = {Path(path): data for path, data in edited.items()}
        done = tuple(f"{os.path.relpath(path)}: no longer lists what is deleted" for path in files)
        deletable = {path for patch, path in resolved.items() if patch not in users}
        return deletable, RuleUpdate(writes_in(self._manifest, files), done, left)

    def _filegroups_in(self, path: Path) -> dict[tuple[int, str], tuple[Brackets, int]]:
        """Find the items of a BUILD file's plain lists of files, by their lines and their files' names."""
        lists = []
        if self._rule_folder and is_build_file(path.name):
            with contextlib.suppress(BadInput):
                for statement in parse_starlark(self._read(path), path.name):
                    match statement:
                        case ast.Expr(ast.Call(ast.Name("filegroup" | "exports_files"), arguments, keywords)):
                            lists += arguments[:1] + [keyword.value for keyword in keywords if keyword.arg == "srcs"]
        return {
            (item.lineno, _name_of(str(item.value))): (Brackets(str(path), listed), index)
            for listed in lists
            if isinstance(listed, ast.List)
            for index, item in enumerate(listed.elts)
            if isinstance(item, ast.Constant)
        }

    def _mentions(self, patches: Collection[Path], own: Collection[Path]) -> Iterator[tuple[_Line, Path, bool]]:
        """Find the lines that name these files. A name that leads to another file that exists is that file's.

        Also tell whether a build may read the file for that line: a comment, a document or a lock file does not count.
        """
        by_name = defaultdict(list)
        for patch in patches:
            by_name[_name_of(patch.name)].append(patch)
        for line in self._lines({patch.suffix or patch.name for patch in patches}, own):
            for word in _PATH.finditer(line.text):
                for patch in by_name.get(_name_of(word[0]), ()):
                    folders = filter(None, (line.path.parent, workspace_root(line.path), self._top))
                    meant = {(folder / word[0].replace(":", "/").lstrip("@/")).resolve() for folder in folders}
                    is_remark = line.path.name.endswith(_NOT_READ) or _COMMENT.search(line.text, 0, word.start())
                    if patch in meant or not any(map(os.path.isfile, meant)):
                        yield line, patch, not is_remark

    def _lines(self, words: Collection[str], own: Collection[Path]) -> Iterator[_Line]:
        """List the lines that have any of `words`, but for those of the series' `own` files and of xlapatch's."""
        if not words:
            return
        paths = set(self._written)
        searches = {"--no-untracked": self._top, "--untracked" if self._top else "--no-index": self._rule_folder}
        for scope, folder in searches.items():
            if folder:
                found = Git(folder).ask(*_GREP, scope, *(f"-e{word}" for word in words)) or ""
                paths.update((folder / name).resolve() for name in found.split("\0")[:-1])
        for path in sorted(paths - {*own, self._manifest.path.resolve()}):
            if ".xlapatch" not in os.path.relpath(path, self._manifest.folder.resolve()):
                lines = lines_of(path, self._read(path))
                yield from (line for line in lines if any(word in line.text for word in words))

    def _read(self, path: Path | str) -> bytes:
        if Path(path) in self._written:
            return self._written[Path(path)]
        return Path(path).read_bytes() if os.path.isfile(path) else b""


def _leftover(path: Path, lines: Mapping[str, _Line]) -> Problem:
    """Describe a file that is out of date. `lines` has the first line on which it mentions each thing."""
    if path.name == _LOCK_FILE:
        hint = "Run `bazel mod deps --lockfile_mode=update`."
        return Problem("still records the old rule", hint, os.path.relpath(path))
    hint = "Change that if it should follow the series."
    return Problem(f"still mentions {some(list(lines))}", hint, min(lines.values()).where)


def _lagging_submodule(folder: Path, base: str) -> Iterator[Problem]:
    if (submodule := xla_submodule(folder)) and not same_hash(submodule.commit, base):
        hint = f"Check out {base[:12]} there, and run `git add {submodule.path}`."
        yield Problem(f"this submodule is still at {submodule.commit[:12]}", hint, submodule.path)


def _name_of(word: str) -> str:
    """Return the last part of a path or a label."""
    return re.split(r"[^\w.+-]", word)[-1]
