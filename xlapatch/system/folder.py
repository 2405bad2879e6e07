"""Folders on disk: reading one as a tree, replacing what it holds, locking it, and telling tools' litter in it.

Symbolic links are read, never followed.
"""

import contextlib
import fcntl
import os
import re
import shutil
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from xlapatch.system.remarks import tell
from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK, File, parents

_LEFTOVER_NAMES = (
    r".*~",  # The backups of Emacs, Vim and `cp -b`, numbered ones too.
    r"\.#.+|#.+#",  # Emacs' lock and auto-save.
    r"\.(.+\.)?sw[g-p]|.+\.sw[op]|4913|\.netrwhist",  # Vim's swap files, and its probe for a writable folder.
    r".+\.save(\.\d+)?|.+\.kate-swp|\.goutputstream-\w+|.+___jb_(tmp|old|bak)___",  # nano, Kate, gedit, JetBrains.
    r".+\.(orig|rej|bak|BAK)",  # patch, `sed -i.bak` and merge tools.
    r".+[._](BACKUP|BASE|LOCAL|REMOTE)[._]\d+(\.[^.]+)?",  # git mergetool.
    r"\._.+|\.DS_Store|Thumbs\.db|[Dd]esktop\.ini|\.directory|.+:Zone\.Identifier",  # File managers.
    r"\.nfs[0-9a-f]{8,}|\.fuse_hidden[0-9a-f]+",  # A deleted file that is still open.
)
_LEFTOVER_FILE = re.compile("|".join(_LEFTOVER_NAMES), re.DOTALL)
_LEFTOVER_FOLDERS = frozenset({".idea", ".vscode", ".vs", ".clwb", ".ijwb", ".pc", "__MACOSX", "__pycache__"})

_held: set[tuple[int, int, int, int]] = set()
"""The process, thread, device and inode of each lock that is held."""


def read_file(path: Path | str) -> File | None:
    """Read a file or a symbolic link. Return None for a folder, a device or nothing."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(mode):
        return File(os.fsencode(os.readlink(path)), SYMLINK)
    if not stat.S_ISREG(mode):
        return None
    with open(path, "rb", buffering=0) as stream:
        data = stream.read()
    if mode & stat.S_IXUSR:
        return File(data, EXECUTABLE)
    return File(data, REGULAR)


class FolderTree:
    """The files under `root`, as a `Tree`."""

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
        if self._behind_link(path):
            return None
        return read_file(f"{self.root}/{path}")

    def permissions(self, path: str) -> int:
        return stat.S_IMODE(os.lstat(self.root / path).st_mode)

    def files_under(self, folder: str) -> Iterator[str]:
        if self._behind_link(f"{folder}/") or not os.path.isdir(self.root / folder):
            return
        for entry in sorted(os.scandir(self.root / folder), key=lambda entry: entry.name):
            path = f"{folder}/{entry.name}".removeprefix("/")
            if entry.is_dir(follow_symlinks=False):
                yield from self.files_under(path)
            else:
                yield path


def is_leftover(path: str) -> bool:
    """Return True if an editor, `patch`, a merge tool or a file manager would leave a file at this relative path.

    The rule goes by name alone, so ask it only about new files. One that XLA or a patch has is never a leftover.
    """
    *folders, name = path.split("/")
    in_clangd_index = "/.cache/clangd/" in f"/{path}"
    return bool(_LEFTOVER_FILE.fullmatch(name)) or not _LEFTOVER_FOLDERS.isdisjoint(folders) or in_clangd_index


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Give a free name beside `path`. The file, link or folder that the block makes there is then renamed to `path`.

    So a reader, or a crash, finds all of it or none. If the block raises, the draft is deleted. A file or link at
    `path` is replaced. A folder that another command finished first is kept, since it was made for the same purpose.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        yield draft
        try:
            draft.replace(path)
        except OSError:
            if not (draft.is_dir() and path.is_dir()):
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def replace_file(path: Path, data: bytes) -> None:
    """Write one file so that a reader, or a crash, finds either the old content or the new."""
    with drafting(path) as draft:
        draft.write_bytes(data)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder itself, so that no lock file is written or left behind, and a read-only folder works too.

    The system releases the lock when the process dies. It holds between the processes of one machine. A thread that has
    the lock gets it again at once, since two roles may fall to one folder, as a manifest's and a checkout's may.
    """
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(descriptor)
        holder = (os.getpid(), threading.get_ident(), status.st_dev, status.st_ino)
        if holder in _held:
            yield
            return
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell(f"Waiting for another xlapatch command to finish with {folder}.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _held.add(holder)
        try:
            yield
        finally:
            _held.discard(holder)
    finally:
        os.close(descriptor)
