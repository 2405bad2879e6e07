"""Searches the project's files for what a command has made old: the pin, its checksum, and a patch's file.

The rule is not the only place that knows these. A lock file, a script, a filegroup or another series may too. The
search covers what git tracks in the manifest's repository, and all that it does not ignore in the rule's own folder.
"""

import ast
import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from xlapatch.bazel.checksums import spell
from xlapatch.bazel.edit import same_hash
from xlapatch.bazel.files import workspace_root
from xlapatch.bazel.syntax import StarlarkText
from xlapatch.errors import BadInput, Problem
from xlapatch.manifest.schema import Manifest
from xlapatch.repo.process import Git
from xlapatch.repo.remote import ABBREVIATED_HASH
from xlapatch.series.load import writes_in
from xlapatch.series.rule import RuleUpdate
from xlapatch.series.rule.compare import files_of
from xlapatch.source.languages import is_build_file
from xlapatch.source.targets import parse_starlark
from xlapatch.system.text import LINE_END, decode, spliced
from xlapatch.system.transaction import Write

_HASH = re.compile(r"(?<![0-9A-Za-z])[0-9a-f]{7,40}(?![0-9A-Za-z])")
_PATH = re.compile(r"[\w./:@+-]*[\w+-]")
_COMMENT = re.compile(r"(?:^|\s)#")
_ONLY_FOR_READERS = (".md", ".rst")
_LOCK_FILE = "MODULE.bazel.lock"
_MOST_NAMED = 3


class Submodule(NamedTuple):
    folder: Path
    url: str
    commit: str


class _Line(NamedTuple):
    path: Path
    number: int
    text: str

    @property
    def where(self) -> str:
        return f"{os.path.relpath(self.path)}:{self.number}"


class _Mention(NamedTuple):
    """A line that names a patch file."""

    line: _Line
    patch: Path
    is_read: bool
    """Whether a build may read the file for it. A comment, a page of documentation or a lock file does not."""


def some(names: Collection[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_NAMED else f"{len(names):,} patches"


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
        is_xla = "pytorch/" not in url and "xla" in (Path(path).name, Path(url).name.removesuffix(".git"))
        if is_xla and (commit := git.ask("rev-parse", "--verify", f":{path}")):
            return Submodule(top / path, url, commit)
    return None


class Project:
    """The project's files as they will be once `writes`, which start from the manifest's folder, are made."""

    def __init__(self, manifest: Manifest, writes: Mapping[str, Write], rule_folder: Path | None) -> None:
        self._manifest = manifest
        self._rule_folder = rule_folder
        self._top = top_of(manifest.folder)
        self._written = {(manifest.folder / path).resolve(): new.file.data for path, new in writes.items() if new.file}

    def leftovers(self, old: Manifest, pins: Sequence[str] = (), digests: Sequence[bytes] = ()) -> list[Problem]:
        """Name each file that still has the old base, these other pins and checksums, or a patch that is now off."""
        manifest, own = self._manifest, files_of(old)
        on = {path for path, entry in files_of(manifest).items() if entry.on}
        removed = [path for path, entry in own.items() if entry.on and path not in on]
        pins = [pin for pin in (old.xla.base, *pins) if ABBREVIATED_HASH.fullmatch(pin)]
        pins = [pin for pin in pins if not same_hash(pin, manifest.xla.base)]
        problems = list(self._old_values(pins, digests, own))

        by_file = defaultdict(list)
        for mention in self._mentions(removed, own):
            if not is_build_file(mention.line.path.name):  # A filegroup is right for as long as the file is there.
                by_file[mention.line.path].append(mention)
        for mentions in by_file.values():
            names = some(dict.fromkeys(own[mention.patch].name for mention in mentions))
            hint = "Take it out if that file should follow the series."
            problems.append(Problem(f"still names the patch file of {names}", hint, mentions[0].line.where))

        locks = [problem for problem in problems if problem.where.rpartition(":")[0].endswith(_LOCK_FILE)]
        problems = [problem for problem in problems if problem not in locks]
        problems += self._stale_lock(locks)
        submodule = xla_submodule(manifest.folder) if pins else None
        if submodule and not same_hash(submodule.commit, manifest.xla.base):
            where = os.path.relpath(submodule.folder)
            hint = f"Check out {manifest.xla.base[:12]} there, and run `git add {where}`."
            problems.append(Problem(f"this submodule is still at {submodule.commit[:12]}", hint, where))
        return problems

    def _old_values(self, pins: Sequence[str], digests: Sequence[bytes], own: Collection[Path]) -> Iterator[Problem]:
        checksums = [text for digest in digests for text in (digest.hex(), spell(digest, "").partition("-")[2])]
        first: dict[tuple[Path, str], _Line] = {}
        for line in self._lines([*(pin[:7] for pin in pins), *checksums], own):
            if any(same_hash(pin, found) for found in _HASH.findall(line.text) for pin in pins):
                first.setdefault((line.path, "pin"), line)
            if any(checksum in line.text for checksum in checksums):
                first.setdefault((line.path, "checksum"), line)
        for (_, what), line in first.items():
            yield Problem(f"still mentions the old {what}", "Change it if it should follow the series.", line.where)

    def _stale_lock(self, found: Sequence[Problem]) -> Iterator[Problem]:
        """Say once that Bazel's lock file is out of date. It also holds a hash of each module extension's files."""
        places = [problem.where.rpartition(":")[0] for problem in found]
        if self._rule_folder and any(path.suffix == ".bzl" for path in self._written):
            lock = self._rule_folder / _LOCK_FILE
            if lock.is_file() and self._manifest.xla.base.encode() in lock.read_bytes():
                places.append(os.path.relpath(lock))
        for place in dict.fromkeys(places):
            yield Problem("still records the old rule", "Run `bazel mod deps --lockfile_mode=update`.", place)

    def release(self, paths: Collection[Path], listed: Mapping[Path, str]) -> tuple[set[Path], RuleUpdate]:
        """Choose the files that may be deleted, and take them out of filegroups. `listed` says which rule has which."""
        users, in_groups = dict(listed), defaultdict(list)
        resolved = {path.resolve() for path in paths}
        groups: dict[Path, dict[tuple[int, str], tuple[ast.List, int]]] = {}
        for line, patch, is_read in self._mentions(resolved, {*resolved, *files_of(self._manifest)}):
            if line.path not in groups:
                groups[line.path] = self._filegroups_in(line.path)
            if place := groups[line.path].get((line.number, patch.name)):
                in_groups[patch].append((line.path, *place))
            elif is_read:
                users.setdefault(patch, line.where)
        deletable, left = set(), []
        for path in paths:
            if user := users.get(path.resolve()):
                hint = "Take it out there, and then delete it."
                left.append(Problem(f"was not deleted, as {user} still lists it", hint, os.path.relpath(path)))
            else:
                deletable.add(path)
        files = self._without(item for path in deletable for item in in_groups[path.resolve()])
        done = tuple(f"{os.path.relpath(path)}: no longer lists what is deleted" for path in files)
        return deletable, RuleUpdate(writes_in(self._manifest, files), done, tuple(left))

    def _filegroups_in(self, path: Path) -> dict[tuple[int, str], tuple[ast.List, int]]:
        """Find the items of a BUILD file's plain lists of files, by their lines and their files' names."""
        items = {}
        if self._rule_folder and is_build_file(path.name):
            with contextlib.suppress(BadInput):
                for statement in parse_starlark(self._read(path), path.name):
                    match statement:
                        case ast.Expr(ast.Call(ast.Name("filegroup" | "exports_files"), arguments, keywords)):
                            lists = [*arguments[:1], *(keyword.value for keyword in keywords if keyword.arg == "srcs")]
                            for listed in (node for node in lists if isinstance(node, ast.List)):
                                for index, item in enumerate(listed.elts):
                                    items[item.lineno, _name_of(str(getattr(item, "value", "")))] = (listed, index)
        return items

    def _without(self, items: Iterable[tuple[Path, ast.List, int]]) -> dict[Path, bytes]:
        gone: dict[Path, dict[ast.List, set[int]]] = defaultdict(lambda: defaultdict(set))
        for path, listed, index in items:
            gone[path][listed].add(index)
        files = {}
        for path, lists in gone.items():
            text = StarlarkText(self._read(path))
            files[path] = spliced(self._read(path), (cut for each in lists.items() for cut in text.remove(*each)))
        return files

    def _mentions(self, patches: Collection[Path], own: Collection[Path]) -> Iterator[_Mention]:
        """Find the lines that name these files. A name that leads to another file that exists is that file's."""
        by_name = defaultdict(list)
        for patch in patches:
            by_name[_name_of(patch.name)].append(patch)
        for line in self._lines({patch.suffix or patch.name for patch in patches}, own):
            for word in _PATH.finditer(line.text):
                for patch in by_name.get(_name_of(word[0]), ()):
                    folders = filter(None, (line.path.parent, workspace_root(line.path), self._top))
                    meant = {(folder / word[0].replace(":", "/").lstrip("@/")).resolve() for folder in folders}
                    if patch in meant or not any(map(os.path.isfile, meant)):
                        is_remark = line.path.suffix in _ONLY_FOR_READERS or _COMMENT.search(line.text, 0, word.start())
                        yield _Mention(line, patch, not is_remark and line.path.name != _LOCK_FILE)

    def _lines(self, words: Collection[str], own: Collection[Path]) -> Iterator[_Line]:
        """List the lines that have any of `words`, but for those of the series' `own` files and of xlapatch's."""
        if not words:
            return
        searches = [(self._top, "--no-untracked"), (self._rule_folder, "--untracked" if self._top else "--no-index")]
        paths = set(self._written)
        for folder, scope in searches:
            if folder:
                patterns = (f"-e{word}" for word in words)
                found = Git(folder).ask("grep", scope, "-lzIF", "--no-full-name", *patterns) or ""
                paths.update((folder / name).resolve() for name in found.split("\0") if name)
        for path in sorted(paths - {*own, self._manifest.path.resolve()}):
            if ".xlapatch" not in os.path.relpath(path, self._manifest.folder.resolve()):
                for number, text in enumerate(LINE_END.split(decode(self._read(path), "replace")), 1):
                    if any(word in text for word in words):
                        yield _Line(path, number, text)

    def _read(self, path: Path) -> bytes:
        return self._written[path] if path in self._written else path.read_bytes()


def _name_of(word: str) -> str:
    """Return the last part of a path or a label."""
    return re.split(r"[^\w.+-]", word)[-1]
