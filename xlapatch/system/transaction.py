"""Changes many files, all or nothing.

The contract: if `commit` returns, every file is written. If it raises, none is. If the process dies, the next
`recover` brings back the files as they were. The caller holds the folder's lock throughout.

1. The new contents are written into a scratch folder. Only this step needs disk space.
2. The journal is written there, listing the paths.
3. Each old file is renamed into the scratch folder, and each new one out of it.
4. The journal is deleted, which is the commit, and then the scratch folder.

Undoing step 3 takes renames alone, so it works on a full disk, restores even times and inodes, and can itself be
interrupted. File contents are not synced, so a power cut is not covered.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import Refused, Unavailable
from xlapatch.system.folder import locked, read_file
from xlapatch.system.store import Format
from xlapatch.system.trees import EXECUTABLE, SYMLINK, File, Writes, parents

_SCRATCH = ".xlapatch-transaction"
_JOURNAL_FILE = "journal.json"
_ROOT_FILE = "root"
_ANY_CONTENT = "any"
_SCRATCH_FILE = re.compile(r"\d+\.(new|old)|\.?journal\.(draft|json\.\w+)|root")


@dataclass(frozen=True)
class _Journal:
    inode: int
    """The inode of the scratch folder, which shows that the journal was written here."""
    aside: str | None
    paths: tuple[str, ...]
    new_oids: tuple[str | None, ...]
    new_folders: tuple[str, ...]


_JOURNAL = Format(
    _Journal,
    key="version",
    indent=None,
    damage="is not the record of a command that was interrupted here",
    remedy="Delete it. Any files named *.old in it are those that a command was replacing.",
)


class Transaction:
    """Writes files by their paths from `root`. Those in `aside` may be on another device, as a git folder may.

    Transactions of two roots may share one `aside`, under its own root's lock. Each can then recover the other.
    """

    def __init__(self, root: Path, aside: str | None = None) -> None:
        self._root = root
        self._aside = aside
        self._journal = root / _SCRATCH / _JOURNAL_FILE

    def commit(self, writes: Writes, permissions: Mapping[str, int | None] | None = None) -> None:
        """Write or delete the files. One without `permissions` keeps those that it had, or else gets the umask's."""
        if not writes:
            return
        if self.pending:
            self.recover()
        paths = tuple(writes)
        folders = {folder for path in paths if writes[path] for folder in parents(path)}
        oids = tuple(self._mark(path, file) for path, file in writes.items())
        new_folders = tuple(sorted(folder for folder in folders if not _is_folder(self._root / folder)))
        try:
            for scratch in self._scratches():
                scratch.mkdir(parents=True, exist_ok=True)
            journal = _Journal(self._journal.parent.stat().st_ino, self._aside, paths, oids, new_folders)
            if self._aside:
                (self._scratches()[0] / _ROOT_FILE).symlink_to(self._root)
            self._stage(writes, permissions or {}, journal)
            _JOURNAL.write(self._journal, journal)
            self._swap(journal)
            self._journal.unlink()
        except BaseException as error:
            self.recover()
            if isinstance(error, OSError):
                cause = error.strerror or str(error)
                hint = "Free some disk space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Fix that"
                hint += ", then run the command again. Nothing was changed."
                raise Unavailable(f"cannot write in {self._root}: {cause}", hint) from None
            raise
        with contextlib.suppress(OSError):  # The work is done, and the next `recover` clears up.
            self._clear()

    def _mark(self, path: str, file: File | None) -> str | None:
        """Return what the journal knows a new file by. Nobody edits those in `aside`, so they need no hashing."""
        if not file:
            return None
        return _ANY_CONTENT if self._is_aside(path) else file.oid

    @property
    def pending(self) -> bool:
        """Whether `recover` has anything to do."""
        return any(map(_is_folder, self._scratches()))

    @property
    def interrupted(self) -> bool:
        """Whether a commit stopped halfway, so that the files are neither as before nor as after."""
        return self._has_journal or self._interrupted_sharer() is not None

    def recover(self) -> bool:
        """Undo a commit that did not finish. Returns whether there was one."""
        unfinished = self.interrupted
        if self._has_journal:
            self._undo(self._read_journal())
            self._journal.unlink()
        elif sharer := self._interrupted_sharer():
            with locked(sharer._root):
                sharer.recover()
        self._clear()
        return unfinished

    @property
    def _has_journal(self) -> bool:
        return os.path.isfile(self._journal) and not os.path.islink(self._root / _SCRATCH)

    def _interrupted_sharer(self) -> "Transaction | None":
        """Find the transaction of another root that stopped while it had files in `aside`."""
        link = self._scratches()[0] / _ROOT_FILE
        if not self._aside or not os.path.islink(link):
            return None
        sharer = Transaction(link.readlink())
        journal = sharer._has_journal and _JOURNAL.recall(sharer._journal)
        if not journal or not journal.aside or journal.inode != sharer._journal.parent.stat().st_ino:
            return None
        if (sharer._root / journal.aside).resolve() != (self._root / self._aside).resolve():
            return None
        return sharer

    def _read_journal(self) -> _Journal:
        """Read the journal. It may have come with the source, so one that reaches out of the root must be from here."""
        scratch = self._journal.parent
        journal = _JOURNAL.parse(self._journal.read_bytes(), scratch)
        if len(journal.paths) != len(journal.new_oids) or "\0" in "".join((*journal.paths, *journal.new_folders)):
            raise _JOURNAL.damaged(scratch)
        if journal.inode == scratch.stat().st_ino:
            self._aside = journal.aside  # A search for the manifest may get here first, knowing nothing of git.
            return journal
        paths = [path for path in journal.paths + journal.new_folders if not self._is_aside(path)]
        with contextlib.suppress(ValueError):  # A path cannot be encoded.
            if journal.aside == self._aside and all(map(self._is_inside, paths)):
                return journal
        raise _JOURNAL.damaged(scratch)

    def _is_aside(self, path: str) -> bool:
        return os.path.dirname(path) == self._aside or f"{self._aside}/".startswith(f"{path}/")

    def _is_inside(self, path: str) -> bool:
        folder = (self._root / path).parent.resolve()
        return folder.is_relative_to(self._root) and ".git" not in path.lower().split("/")

    def _slot(self, journal: _Journal, index: int, side: str) -> str:
        """Name a file in the scratch folder. Paths that are made for each file are strings, since `Path` is slow."""
        if self._aside and self._is_aside(journal.paths[index]):
            return f"{self._root}/{self._aside}/{_SCRATCH}/{index}.{side}"
        return f"{self._root}/{_SCRATCH}/{index}.{side}"

    def _scratches(self) -> list[Path]:
        if self._aside:
            return [self._root / self._aside / _SCRATCH, self._root / _SCRATCH]
        return [self._root / _SCRATCH]

    def _stage(self, writes: Writes, permissions: Mapping[str, int | None], journal: _Journal) -> None:
        for index, (path, file) in enumerate(writes.items()):
            if file:
                _create(self._slot(journal, index, "new"), file, permissions.get(path), f"{self._root}/{path}")

    def _swap(self, journal: _Journal) -> None:
        # Deletions go first: a folder may take a file's place, and a file that of a folder.
        for index in sorted(range(len(journal.paths)), key=lambda index: journal.new_oids[index] is not None):
            target = f"{self._root}/{journal.paths[index]}"
            if replaces := (mode := _mode_of(target)) and not stat.S_ISDIR(mode):
                os.rename(target, self._slot(journal, index, "old"))
            if journal.new_oids[index]:
                if not replaces:
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                os.rename(self._slot(journal, index, "new"), target)
            else:
                self._prune(journal.paths[index])

    def _prune(self, path: str) -> None:
        """Remove the folders that deleting `path` left empty, as git does."""
        for folder in parents(path):
            if folder == self._aside or not _is_folder(self._root / folder) or os.listdir(self._root / folder):
                return
            (self._root / folder).rmdir()

    def _undo(self, journal: _Journal) -> None:
        for index, path in enumerate(journal.paths):
            new, present = self._slot(journal, index, "new"), read_file(self._root / path)
            if present and journal.new_oids[index] in (_ANY_CONTENT, present.oid) and not os.path.lexists(new):
                (self._root / path).rename(new)
        for folder in reversed(journal.new_folders):
            if _is_folder(self._root / folder) and not os.listdir(self._root / folder):
                (self._root / folder).rmdir()
        for index, path in enumerate(journal.paths):
            old = Path(self._slot(journal, index, "old"))
            if os.path.lexists(old):
                if read_file(self._root / path) not in (None, read_file(old)):
                    hint = "Move it out of the way, and run the command again to get the earlier file back."
                    raise Refused("was edited after a command was interrupted", hint, str(self._root / path))
                (self._root / path).parent.mkdir(parents=True, exist_ok=True)
                old.rename(self._root / path)

    def _clear(self) -> None:
        for scratch in filter(_is_folder, self._scratches()):
            for name in filter(_SCRATCH_FILE.fullmatch, os.listdir(scratch)):  # Anything else is somebody else's.
                os.unlink(f"{scratch}/{name}")
            if not os.listdir(scratch):
                scratch.rmdir()
        if self._aside and _is_folder(self._root / self._aside) and not os.listdir(self._root / self._aside):
            (self._root / self._aside).rmdir()


def _mode_of(path: str | Path) -> int:
    """Return the type and permissions of whatever is at `path`, or 0 if nothing is. A link is not followed."""
    try:
        return os.lstat(path).st_mode
    except OSError:
        return 0


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(_mode_of(path))


def _create(path: str, file: File, permissions: int | None, replaced: str) -> None:
    if file.mode == SYMLINK:
        os.symlink(file.data, os.fsencode(path))
        return
    executable = file.mode == EXECUTABLE
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666), "wb") as stream:
        stream.write(file.data)
    if permissions is None and stat.S_ISREG(mode := _mode_of(replaced)):
        permissions = stat.S_IMODE(mode)
    if permissions is None:
        return
    if executable and not permissions & stat.S_IXUSR:
        permissions |= (permissions & 0o444) >> 2  # Whoever may read it may run it.
    elif not executable and permissions & stat.S_IXUSR:
        permissions &= ~0o111
    os.chmod(path, permissions)
