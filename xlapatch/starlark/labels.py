"""Bazel's labels, and the paths in a workspace that they stand for."""

import posixpath
import re
from collections.abc import Collection
from pathlib import Path

ROOT_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "WORKSPACE.bzlmod")
_BUILD_FILES = ("BUILD", "BUILD.bazel")
_LABEL = re.compile(r"(?:(?:@@?(?P<repo>[^/:]*))?//(?P<package>[^:]*))?(?::?(?P<name>[^@:][^:]*))?")

ROOT_MARKS = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "REPO.bazel")


def path_of(label: str, package: str, own_names: Collection[str] = ()) -> str | None:
    """The file that `label` names when it is written in `package`; None if that is not in this workspace."""
    parts = _LABEL.fullmatch(label)
    if not parts or not label or (parts["repo"] and parts["repo"] not in own_names):
        return None
    package = package if parts["package"] is None else parts["package"]
    path = posixpath.normpath(posixpath.join(package, parts["name"] or posixpath.basename(package)))
    return None if path.partition("/")[0] in ("", ".", "..") else path


def workspace_above(folder: Path) -> Path | None:
    """The root of the workspace that `folder` is in."""
    return _nearest(folder, ROOT_FILES)


def package_above(folder: Path) -> Path | None:
    """The folder of the package that `folder` is in."""
    package, root = _nearest(folder, _BUILD_FILES), workspace_above(folder)
    return package if package and root and package.is_relative_to(root) else None


def _nearest(folder: Path, names: Collection[str]) -> Path | None:
    folder = folder.resolve()
    return next((it for it in (folder, *folder.parents) if any((it / name).is_file() for name in names)), None)


def workspace_root(file: Path) -> Path | None:
    """The folder from which the labels in `file`, an absolute path, start."""
    marked = (folder for marks in (ROOT_MARKS, (".git",)) for folder in file.parents if _has_any(folder, marks))
    return next(marked, None)


def _has_any(folder: Path, names: tuple[str, ...]) -> bool:
    return any((folder / name).exists() for name in names)
