"""Bazel's labels, and the paths in a workspace that they stand for."""

import posixpath
import re
from collections.abc import Collection
from pathlib import Path

# Those in which a workspace may give itself a name.
ROOT_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "WORKSPACE.bzlmod")
_LABEL = re.compile(r"(?:(?:@@?(?P<repo>[^/:]*))?//(?P<package>[^:]*))?(?::?(?P<name>[^@:][^:]*))?")

# Those by which Bazel knows a workspace's root.
ROOT_MARKS = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "REPO.bazel")


def path_of(label: str, package: str, own_names: Collection[str] = ()) -> str | None:
    """The file that `label` names when it is written in `package`; None if that is not in this workspace."""
    parts = _LABEL.fullmatch(label)
    if not parts or not label or (parts["repo"] and parts["repo"] not in own_names):
        return None
    package = package if parts["package"] is None else parts["package"]
    path = posixpath.normpath(posixpath.join(package, parts["name"] or posixpath.basename(package)))
    return None if path.partition("/")[0] in ("", ".", "..") else path


def workspace_root(file: Path) -> Path | None:
    """The folder from which the labels in `file`, an absolute path, start."""
    marked = (folder for marks in (ROOT_MARKS, (".git",)) for folder in file.parents if _has_any(folder, marks))
    return next(marked, None)


def _has_any(folder: Path, names: tuple[str, ...]) -> bool:
    return any((folder / name).exists() for name in names)
