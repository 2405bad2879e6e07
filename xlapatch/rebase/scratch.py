"""Keeps the scratch folder of a rebase that has stopped. It has a folder of files for each stop, and the session.

A file there is deleted only if xlapatch wrote that very content, or has remembered it as a resolution. Any other file
is moved to a backup beside the manifest.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from xlapatch.carry.text.merge import END_MARK
from xlapatch.checkout.contents import as_stored
from xlapatch.diffs.paths import refusal
from xlapatch.rebase.memory import Objects
from xlapatch.rebase.resolutions import Resolution, ResolvedFile
from xlapatch.rebase.session import FOLDER, RECORD, SESSION, Session, StoredFile
from xlapatch.series.editing.backup import IGNORE_ALL, IGNORE_FILE, next_backup
from xlapatch.system.folder import FolderTree, replace_file
from xlapatch.system.leftovers import is_leftover
from xlapatch.system.text import decode
from xlapatch.system.transaction import Transaction, Write
from xlapatch.system.trees import File, Overlay, Tree, Writes

INTERIM_SERIES = ".series"
_OBJECTS = ".objects"
_IGNORE = ".gitignore"


class Scratch:
    """The scratch folder beside the manifest in `folder`. Changes are held in memory until `commit`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / FOLDER
        self.kept: list[Path] = []
        """Where the files that were set aside are now."""
        self._disk = FolderTree(self.root)
        self._stored: dict[str, File] = {}
        self._files = Overlay(self._disk)
        self._objects = Objects(self.root / _OBJECTS)
        self._to_keep: set[str] = set()

    @property
    def has_session(self) -> bool:
        return (self.root / RECORD).is_file()

    def get(self, name: str, path: str, like: File | None) -> File | None:
        """Read a file of a stop, without what an editor did to the whole of it since it was `like`."""
        return as_meant(self._files.get(f"{name}/{path}"), like)

    def paths(self, name: str) -> list[str]:
        return [path.removeprefix(f"{name}/") for path in self._files.files_under(name)]

    def is_gone(self, name: str) -> bool:
        return not (self.root / name).is_dir() and not any(path.startswith(f"{name}/") for path in self._files.writes)

    def resolutions(self, session: Session, target: Tree) -> dict[str, Resolution]:
        """Read what the user has made of each stop. One whose whole folder was deleted counts as never made."""
        found = {}
        for name, handout in session.handouts.items():
            if self.is_gone(name) and any(handout.preimages.values()):
                continue
            brought = [path for path in self.paths(name) if path not in handout.preimages]
            try:
                preimages = {path: self._recall(stored) for path, stored in handout.preimages.items()}
                for path in (path for path in brought if not refusal(path)):
                    below = self._recall(handout.below[path]) if path in handout.below else target.get(path)
                    if below or not is_leftover(path):
                        preimages[path] = below
            except ValueError:
                raise SESSION.damaged(self.root / _OBJECTS) from None
            extra = {*handout.extra, *brought}
            files = {
                path: ResolvedFile(before, self._postimage(name, path, before, target), path in extra)
                for path, before in preimages.items()
            }
            # At a conflict, the user has looked only at the files that they edited.
            looked_at = [path for path in handout.doubts if path in files and files[path].edited]
            seen = {path: handout.doubts[path] for path in (looked_at if handout.conflicted else handout.doubts)}
            confirmed = name in session.confirmed
            found[name] = Resolution(name, handout.edits, session.onto, handout.keys, files, seen, confirmed)
        return found

    def _postimage(self, name: str, path: str, preimage: File | None, target: Tree) -> File | None:
        file = self._files.get(f"{name}/{path}")
        if preimage and file != preimage and preimage.data.endswith(END_MARK + b"\n"):
            return as_meant(file, target.get(path) or preimage)  # The markers hide how the real file ends.
        return as_meant(file, preimage)

    def write(self, name: str, files: Writes) -> None:
        """Put files in the folder `name`. One that reads the same already is left as it is."""
        changed = {path: file for path, file in files.items() if self.get(name, path, file) != file}
        self._files.write({f"{name}/{path}": file for path, file in changed.items()})

    def store(self, files: Iterable[File | None]) -> None:
        """Keep the contents that a `Handout` refers to."""
        for file in files:
            if file and (data := self._objects.lacking(file)):
                self._files.write({f"{_OBJECTS}/{file.oid}": File(data)})
                self._stored[file.oid] = file

    def _recall(self, stored: StoredFile | None) -> File | None:
        if stored and stored.oid in self._stored:
            return replace(self._stored[stored.oid], mode=stored.mode)
        return self._objects.get(stored)

    def keep(self, name: str, paths: Iterable[str]) -> None:
        """Have files of a stop copied to a backup, before anything is written over them."""
        self._to_keep.update(f"{name}/{path}" for path in paths if self._disk.get(f"{name}/{path}"))

    def commit(self, session: Session) -> None:
        """Write the session and the changed files, all or nothing."""
        self._files.write({RECORD: File(SESSION.dump(session)), _IGNORE: File(IGNORE_ALL)})
        for path in sorted(self._to_keep):
            if (file := self._disk.get(path)) and file != self._files.get(path):
                replace_file(self._place_to_keep(path), file.data)
        changed = {path: file for path, file in self._files.writes.items() if file != self._disk.get(path)}
        Transaction(self.folder.resolve()).commit({f"{FOLDER}/{path}": Write(it) for path, it in changed.items()})
        # The transaction removes a folder with its last file, and that would read as a stop that was thrown away.
        for name in {path.partition("/")[0] for path in changed} & session.handouts.keys():
            (self.root / name).mkdir(exist_ok=True)
        self._files, self._to_keep = Overlay(self._disk), set()

    def close(self, remembered: Mapping[str, Resolution], writes: Mapping[str, Write]) -> None:
        """Remove the folder, in one transaction with `writes`."""
        deletions: dict[str, Write] = {}
        for name in sorted(os.listdir(self.root)):
            paths = [name] if self._disk.get(name) else list(self._disk.files_under(name))
            if name in remembered:
                unknown = [it for it in paths if it.removeprefix(f"{name}/") not in remembered[name].files]
            elif name in (RECORD, _IGNORE, _OBJECTS, INTERIM_SERIES):
                unknown = []
            else:  # A stop that cannot be read goes at once, as a file that is missing from it would be a deletion.
                paths = unknown = [name] if paths else []
            for path in unknown:
                (self.root / path).rename(self._place_to_keep(path))
            deletions |= {f"{FOLDER}/{path}": Write(None) for path in paths if path not in unknown}
        Transaction(self.folder.resolve()).commit({**writes, **deletions})
        with contextlib.suppress(OSError):  # The work is done, and empty folders are in nobody's way.
            for folder, _, _ in os.walk(self.root, topdown=False):
                os.rmdir(folder)

    @cached_property
    def kept_folder(self) -> Path:
        """A new folder for the files that this command sets aside."""
        return self.folder / next_backup(self.folder) / "stops"

    def _place_to_keep(self, path: str) -> Path:
        place = self.kept_folder / path
        place.parent.mkdir(parents=True, exist_ok=True)
        if not (self.folder / IGNORE_FILE).exists():
            replace_file(self.folder / IGNORE_FILE, IGNORE_ALL)
        self.kept.append(place)
        return place


def as_meant(file: File | None, like: File | None) -> File | None:
    """Undo what an editor does in saving a file that was `like`: to its encoding, its line ends and its last line."""
    if not file or not like or file == like or not like.mergeable:
        return file
    data = file.data
    if _has_byte_order_mark(data) and not _has_byte_order_mark(like.data):
        data = decode(data).encode(errors="surrogateescape")
    if not replace(file, data=data).mergeable:
        return file
    data = as_stored(data, like)
    if data and like.data.endswith(b"\n") and not data.endswith(b"\n"):
        data += b"\r\n" if like.data.endswith(b"\r\n") else b"\n"
    return replace(file, data=data)


def _has_byte_order_mark(data: bytes) -> bool:
    return bool(data) and not (decode(data[:2]) and decode(data[:3]))  # One decodes to nothing.
