"""A folder on disk as a tree. Symbolic links are read, never followed."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK, File, parents


def read_file(path: Path | str) -> File | None:
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(mode):
        return File(os.fsencode(os.readlink(path)), SYMLINK)
    if not stat.S_ISREG(mode):
        return None
    with open(path, "rb", buffering=0) as stream:
        return File(stream.read(), EXECUTABLE if mode & stat.S_IXUSR else REGULAR)


def replace_file(path: Path, data: bytes) -> None:
    """Write one file so that a reader, or a crash, finds either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class FolderTree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._links: dict[str, bool] = {}

    def _behind_link(self, path: str) -> bool:
        for folder in parents(path):
            if folder not in self._links:
                self._links[folder] = os.path.islink(self.root / folder)
            if self._links[folder]:
                return True
        return False

    def get(self, path: str) -> File | None:
        return None if self._behind_link(path) else read_file(f"{self.root}/{path}")

    def permissions(self, path: str) -> int:
        return stat.S_IMODE(os.lstat(f"{self.root}/{path}").st_mode)

    def files_under(self, folder: str) -> Iterator[str]:
        if self._behind_link(f"{folder}/") or not os.path.isdir(self.root / folder):
            return
        for entry in sorted(os.scandir(self.root / folder), key=lambda entry: entry.name):
            path = f"{folder}/{entry.name}".removeprefix("/")
            yield from self.files_under(path) if entry.is_dir(follow_symlinks=False) else [path]
