"""Keeps the scratch folder of a rebase that has stopped. It has a folder of files for each stop, and the session.

A file there is deleted only if xlapatch wrote that very content, or has remembered it as a resolution. Any other file
is moved to a backup beside the manifest.
"""

import contextlib
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from xlapatch.carry.merge import END_MARK
from xlapatch.checkout.state import as_stored
from xlapatch.diffs.paths import refusal
from xlapatch.rebase.resolutions import RememberedResolutions, Resolution, ResolvedFile
from xlapatch.rebase.session import FOLDER, OBJECTS, RECORD, SESSION, ConflictFiles, Objects, Session
from xlapatch.rebase.stop import Stop
from xlapatch.series.write import IGNORE_ALL, IGNORE_FILE, next_backup
from xlapatch.system.folder import FolderTree, is_leftover, replace_file
from xlapatch.system.text import decode
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import File, Overlay, Tree, Writes

SERIES_SO_FAR = ".series"
_IGNORE = ".gitignore"


class ScratchFolder:
    """The scratch folder beside the manifest in `folder`. Changes are held in memory until `commit`."""

    def __init__(self, folder: Path, session: Session) -> None:
        self.session = session
        self.root = folder / FOLDER
        self.kept: list[Path] = []
        """Where the files that were moved to a backup are now."""
        self.has_session = (self.root / RECORD).is_file()
        self._folder = folder
        self._disk = FolderTree(self.root)
        self._files = Overlay(self._disk)
        self._to_keep: set[str] = set()
        self._backup = next_backup(folder)

    def get(self, name: str, path: str, like: File | None) -> File | None:
        """Read a file of a stop, without what an editor did to the whole of it since it was `like`."""
        return as_meant(self._files.get(f"{name}/{path}"), like)

    def paths(self, name: str) -> list[str]:
        return [path.removeprefix(f"{name}/") for path in self._files.files_under(name)]

    def write(self, name: str, files: Writes) -> None:
        """Put files in the folder `name`. One that reads the same already is left as it is."""
        for path, file in files.items():
            if self.get(name, path, file) != file:
                self._files.write({f"{name}/{path}": file})

    def record(self, stop: Stop, paths: Collection[str]) -> None:
        """Note in the session that the user has these files of a stop."""
        self.session.handouts[stop.name] = ConflictFiles(
            edits=stop.edits,
            keys=stop.keys,
            preimages={path: stop.preimage(path) for path in paths},
            extra=set(paths) - stop.preimages.keys(),
            below=stop.below.writes,
            doubts=stop.doubts,
            conflicted=bool(stop.attempt.conflicts),
        )

    def stop_at(self, stop: Stop, resolution: Resolution | None) -> None:
        """Put the stop's files in its folder. What the user had there and is not in them goes to a backup."""
        name, session = stop.name, self.session
        if not resolution:
            replaced = lost = set(self.paths(name))
        else:
            replaced = set(resolution.files)
            lost = set(resolution.edited)
            if name not in session.to_redo:
                lost &= stop.replay.unused
        self._to_keep.update(f"{name}/{path}" for path in lost | (stop.files.keys() - replaced))
        self.write(name, dict.fromkeys(replaced) | dict(stop.files))
        self.record(stop, stop.files)
        session.stopped_at = name
        session.confirmed.discard(name)
        session.to_redo.discard(name)

    def resolutions(self, target: Tree) -> dict[str, Resolution]:
        """Read what the user has made of each stop. One whose whole folder was deleted counts as never made."""
        found = {}
        for name, given in self.session.handouts.items():
            if self._is_deleted(name) and any(given.preimages.values()):
                continue
            files = {}
            for path, preimage in self._preimages(name, given, target).items():
                extra = path in given.extra or path not in given.preimages
                files[path] = ResolvedFile(preimage, self._postimage(name, path, preimage, target), extra)
            confirmed = name in self.session.confirmed
            resolution = Resolution(name, given.edits, self.session.onto, given.keys, files, {}, confirmed)
            for path, texts in given.doubts.items():
                if path in resolution.edited or not given.conflicted:  # At a conflict, they may have read no other.
                    resolution.seen[path] = texts
            found[name] = resolution
        return found

    def _is_deleted(self, name: str) -> bool:
        return not (self.root / name).is_dir() and not any(path.startswith(f"{name}/") for path in self._files.writes)

    def _preimages(self, name: str, given: ConflictFiles, target: Tree) -> Writes:
        """Return the files as the user got them, and those that they brought in as the target has them."""
        preimages, below = dict(given.preimages), Overlay(target, given.below)
        for path in self.paths(name):
            if path not in preimages and not refusal(path) and (below.get(path) or not is_leftover(path)):
                preimages[path] = below.get(path)
        return preimages

    def _postimage(self, name: str, path: str, preimage: File | None, target: Tree) -> File | None:
        file = self._files.get(f"{name}/{path}")
        if preimage and file != preimage and preimage.data.endswith(END_MARK + b"\n"):
            return as_meant(file, target.get(path) or preimage)  # The markers hide how the real file ends.
        return as_meant(file, preimage)

    def remember(self, resolutions: Mapping[str, Resolution]) -> None:
        """Keep resolutions for later rebases. This comes before any other write, so that a kill loses nothing."""
        for name, resolution in resolutions.items():
            remembered = RememberedResolutions(str(self.session.resolutions))
            remembered.remember(replace(resolution, confirmed=name in self.session.confirmed))

    def commit(self) -> None:
        """Write the session and the changed files, all or nothing."""
        objects = Objects(self.root / OBJECTS)
        self._files.write({RECORD: File(SESSION.dump(self.session, objects.store)), _IGNORE: File(IGNORE_ALL)})
        self._files.write({f"{OBJECTS}/{name}": file for name, file in objects.to_write.items()})
        changed = {path: file for path, file in self._files.writes.items() if file != self._disk.get(path)}
        for path in sorted(self._to_keep.intersection(changed)):
            if file := self._disk.get(path):
                replace_file(self._place_to_keep(path), file.data)
        Transaction(self._folder.resolve()).commit({f"{FOLDER}/{path}": file for path, file in changed.items()})
        # The transaction removes a folder with its last file, and that would read as a stop that was thrown away.
        for name in {path.partition("/")[0] for path in changed}.intersection(self.session.handouts):
            (self.root / name).mkdir(exist_ok=True)
        self._files.writes.clear()
        self._to_keep.clear()

    def close(self, remembered: Mapping[str, Resolution], writes: Writes) -> None:
        """Remove the folder, in one transaction with `writes`."""
        writes = dict(writes)
        self._backup = next_backup(self._folder, writes)  # The series' own backup may be among them.
        for name in sorted(os.listdir(self.root)):
            paths = [name] if self._disk.get(name) else list(self._disk.files_under(name))
            is_ours = name in (RECORD, _IGNORE, OBJECTS, SERIES_SO_FAR)
            if paths and not is_ours and name not in remembered:
                # A stop that cannot be read goes in one step, as a file that is missing from it would be a deletion.
                (self.root / name).rename(self._place_to_keep(name))
                continue
            for path in paths:
                if is_ours or path.removeprefix(f"{name}/") in remembered[name].files:
                    writes[f"{FOLDER}/{path}"] = None
                else:
                    (self.root / path).rename(self._place_to_keep(path))
        Transaction(self._folder.resolve()).commit(writes)
        with contextlib.suppress(OSError):  # The work is done, and empty folders are in nobody's way.
            for folder, _, _ in os.walk(self.root, topdown=False):
                os.rmdir(folder)

    def _place_to_keep(self, path: str) -> Path:
        place = self._folder / self._backup / "stops" / path
        place.parent.mkdir(parents=True, exist_ok=True)
        if not (self._folder / IGNORE_FILE).exists():
            replace_file(self._folder / IGNORE_FILE, IGNORE_ALL)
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
