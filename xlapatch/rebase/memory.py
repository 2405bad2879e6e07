"""Keeps resolutions beyond the rebase that they were made in.

They are kept where `git rerere` keeps its own, in the XLA clone's git folder, so every manifest that uses the clone
finds them. Each is a JSON file, and the files' contents are in `objects/`. Only a later answer at the very same stop
replaces one.
"""

import contextlib
import os
import re
import time
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from xlapatch.rebase.resolutions import Resolution, ResolvedFile
from xlapatch.rebase.session import StoredFile
from xlapatch.repo.objects import Repo
from xlapatch.system.cache import key
from xlapatch.system.folder import replace_file
from xlapatch.system.store import Format
from xlapatch.system.trees import File

_FOLDER = "xlapatch-resolutions"


def default_folder(repo: Repo, manifest_folder: Path) -> Path:
    """Choose where resolutions are kept: in the clone, or beside the manifest if the clone is read-only."""
    git_folder = repo.git.ask("rev-parse", "--path-format=absolute", "--git-common-dir")
    if git_folder and os.access(git_folder, os.W_OK):
        return Path(git_folder, _FOLDER)
    return manifest_folder.absolute() / f".{_FOLDER}"


class Objects:
    """A folder of file contents, each compressed and named by its id."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, stored: StoredFile | None) -> File | None:
        """Read a file back. Raises ValueError if it is missing or damaged."""
        if not stored:
            return None
        with contextlib.suppress(OSError, zlib.error):
            if re.fullmatch("[0-9a-f]{40}", stored.oid):
                file = File(zlib.decompress((self._folder / stored.oid).read_bytes()), stored.mode)
                if file.oid == stored.oid:
                    return file
        raise ValueError(stored.oid)

    def lacking(self, file: File | None) -> bytes | None:
        """Return what to write under the file's id, unless the folder has that already."""
        if file and not (self._folder / file.oid).is_file():
            return zlib.compress(file.data, 1)
        return None


@dataclass(frozen=True)
class _RecordedFile:
    preimage: StoredFile | None
    postimage: StoredFile | None
    extra: bool


@dataclass(frozen=True)
class _Record:
    """A `Resolution` as it is stored, with only the files that were edited."""

    patch: str
    edits: str
    onto: str
    keys: tuple[str, ...]
    files: dict[str, _RecordedFile]
    seen: dict[str, tuple[str, ...]]
    confirmed: bool
    time: float = 0


_RECORD = Format(_Record, key="version")


class Memory:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._objects = Objects(folder / "objects")

    @cached_property
    def _records(self) -> list[_Record]:
        records = filter(None, map(_RECORD.recall, sorted(self.folder.glob("*.json"))))
        return sorted(records, key=lambda record: -record.time)

    @property
    def is_empty(self) -> bool:
        return not self._records

    def recall(self, keys: Collection[str]) -> Iterator[Resolution]:
        """List the resolutions that have one of `keys`, newest first. One that is damaged is passed over."""
        read = self._objects.get
        for it in self._records:
            if not set(it.keys).isdisjoint(keys):
                try:
                    files = {
                        path: ResolvedFile(read(file.preimage), read(file.postimage), file.extra)
                        for path, file in it.files.items()
                    }
                except ValueError:
                    continue
                yield Resolution(it.patch, it.edits, it.onto, it.keys, files, it.seen, it.confirmed)

    def remember(self, resolution: Resolution) -> None:
        it = resolution
        edited = {path: file for path, file in it.files.items() if file.edited}
        if not edited and not it.confirmed:
            return
        files = {
            path: _RecordedFile(StoredFile.of(file.preimage), StoredFile.of(file.postimage), file.extra)
            for path, file in edited.items()
        }
        record = _Record(it.patch, it.edits, it.onto, it.keys, files, dict(it.seen), it.confirmed)
        final, draft = (self.folder / f"{key(it.patch, it.onto, it.keys)}{kind}.json" for kind in ("", "-draft"))
        for image in (image for file in edited.values() for image in (file.preimage, file.postimage)):
            if image and (data := self._objects.lacking(image)):
                replace_file(self.folder / "objects" / image.oid, data)
        if _holds(final, replace(record, confirmed=True)):
            if it.confirmed:
                draft.unlink(missing_ok=True)
        elif it.confirmed:
            _RECORD.write(final, replace(record, time=time.time()))
            draft.unlink(missing_ok=True)
        elif not _holds(draft, record):
            _RECORD.write(draft, replace(record, time=time.time()))


def _holds(path: Path, record: _Record) -> bool:
    present = _RECORD.recall(path)
    return present is not None and replace(present, time=0) == record
