"""The paths in a patch: git's quoting, the leading folders to strip, and which paths are refused."""

import os
import re
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from xlapatch.diffs.model import FileDiff, Patch
from xlapatch.errors import BadInput, Problem
from xlapatch.system.trees import Tree

QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_ESCAPES = {bytes([byte]): bytes([letter]) for byte, letter in zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True)}
_UNESCAPES = {letter: byte for byte, letter in _ESCAPES.items()}
# Other spellings of `.git` that macOS and Windows file systems take for it.
_IGNORED_BY_FILE_SYSTEMS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]|[. ]+$|:.*")
_TREE_NAME = re.compile(r".+(-v?\d[\w.]*|-[0-9a-f]{7,40}|\.(new|orig|patched))")
_LONGEST_NAME = 255
_LONGEST_PATH = 2048


def unquote(name: bytes) -> str:
    """Read a path that git may have put in quotes, with the escapes of C."""

    def unescape(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return bytes([int(match[1], 8)])
        return _UNESCAPES.get(match[2], match[2])

    if quoted := QUOTED.fullmatch(name):
        name = re.sub(rb"\\(?:([0-3][0-7]{2})|(.))", unescape, quoted[1])
    return os.fsdecode(name)


def quote(path: str) -> bytes:
    def escape(match: re.Match[bytes]) -> bytes:
        return b"\\" + _ESCAPES.get(match[0], b"%03o" % ord(match[0]))

    escaped, count = re.subn(rb'[^ -~]|["\\]', escape, os.fsencode(path))
    if count:
        return b'"%s"' % escaped
    return escaped


def detect_strip(patch: Patch, tree: Tree | None = None) -> int:
    """Tell how many leading folders are not part of the paths. Only a diff not made by git needs `tree`."""
    files = patch.files
    guess = _evident_level(files)
    conventional = all(file.from_git or file.path.startswith(("a/", "b/")) for file in files)
    if tree is None or conventional or any(refusal(_strip(file.path, guess)) for file in files):
        return guess
    edited = [file for file in files if file.old_path]
    if not edited:
        return guess or int(all(_starts_with_the_trees_name(file.path, tree) for file in files))
    witnesses = [file for file in edited if not file.unanchored] or edited
    deepest = min(file.path.count("/") for file in files)
    for level in chain(range(guess, deepest + 1), range(guess)):
        if all(_exists(file, level, tree) for file in witnesses):
            return level
    return guess


def _exists(file: FileDiff, level: int, tree: Tree) -> bool:
    paths = [_strip(path or "", level) for path in (file.old_path, file.new_path)]
    return any(not refusal(path) and tree.get(path) for path in paths)


def _evident_level(files: list[FileDiff]) -> int:
    """Count the leading folders in which a file's two names differ. Those name the trees that were compared."""
    for file in files:
        old, new = file.old_path or file.absent_path, file.new_path or file.absent_path
        if old and new and not (file.renames or file.copies):
            folders = [re.split("/+", path)[:-1] for path in (old, new)]
            if file.from_git or len(folders[0]) != len(folders[1]) or file.path.startswith(("a/", "b/")):
                return int("/" in file.path and old.split("/")[0] != new.split("/")[0])
            pairs = enumerate(zip(*folders, strict=True), start=1)
            return max((depth for depth, (one, other) in pairs if one != other), default=0)
    # Only new, deleted and renamed files: go by the letters that git uses, with and without diff.mnemonicPrefix.
    return int(all(re.match("[abciow12]/", file.path) for file in files))


def _starts_with_the_trees_name(path: str, tree: Tree) -> bool:
    """Tell whether a new file's path starts with the folder that held the whole source, as in quilt's patches."""
    first, *rest = _strip(path, 0).split("/")
    if not rest or refusal("/".join(rest)):
        return False
    if any(tree.files_under(first)):  # XLA has a folder `xla`, and its clone is usually called that too.
        return len(rest) > 1 and rest[0] == first and not any(tree.files_under(f"{first}/{first}"))
    return bool(_TREE_NAME.fullmatch(first)) or (len(rest) > 1 and any(tree.files_under(rest[0])))


def strip_paths(patch: Patch, level: int) -> Patch:
    """Make the paths relative to the checkout. Raises BadInput for any path that must not be written."""
    problems = []

    def stripped(file: FileDiff, path: str | None) -> str | None:
        if path is None:
            return None
        result = _strip(path, level)
        if why := refusal(result):
            hint = f"Correct the path, or set `strip` in the patch's entry (it is {level} now)."
            problems.append(Problem(f"the path {path} {why}", hint, f"{patch.source}:{file.line}"))
        return result

    def relative(file: FileDiff) -> FileDiff:
        return replace(file, old_path=stripped(file, file.old_path), new_path=stripped(file, file.new_path))

    parts = tuple(replace(part, files=tuple(map(relative, part.files))) for part in patch.parts)
    BadInput.raise_for(list({problem.where: problem for problem in problems}.values()))
    return replace(patch, parts=parts)


@lru_cache(maxsize=4096)
def _strip(path: str, level: int) -> str:
    return "/".join(name for name in re.split("/+", path)[level:] if name != ".")


@lru_cache(maxsize=4096)
def refusal(path: str) -> str | None:
    """Tell why a patch may not name `path`, as the end of a sentence."""
    names = path.split("/")
    if not path or path.endswith("/"):
        return "names no file"
    if path.startswith("/") or ".." in names:
        return "leaves the checkout"
    if "\0" in path or len(path) > _LONGEST_PATH or any(len(os.fsencode(name)) > _LONGEST_NAME for name in names):
        return "is not a valid file name"
    spellings = {_IGNORED_BY_FILE_SYSTEMS.sub("", name).lower() for name in re.split(r"[/\\]", path)}
    if spellings & {".git", "git~1"}:
        return "enters .git"
    if names[0].lower().startswith(".xlapatch"):
        return "enters xlapatch's own folder"
    return None
