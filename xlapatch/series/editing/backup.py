"""Keeps the user's work that a command removes or replaces, in a numbered folder for each command.

A patch may be in no commit, so the whole series is copied, and `import` can take a patch back from the copy. A rebase
also moves here the files of its stops that it has no use for. git ignores all of it.
"""

import os
from dataclasses import replace
from pathlib import Path

from xlapatch.manifest.edit import updated
from xlapatch.manifest.schema import FILE_NAME, Entry, Manifest
from xlapatch.system.transaction import Write
from xlapatch.system.trees import File

FOLDER = ".xlapatch-backup"
IGNORE_FILE = f"{FOLDER}/.gitignore"
IGNORE_ALL = b"*\n"


def backups_of(manifest: Manifest) -> list[Path]:
    """List the manifests of the copies, oldest first."""
    found = (path for path in (manifest.folder / FOLDER).glob(f"*/{FILE_NAME}") if path.parent.name.isdecimal())
    return sorted(found, key=lambda path: int(path.parent.name))


def next_backup(folder: Path) -> str:
    """Name a new backup beside the manifest in `folder`, by its path from there."""
    taken = (path.name for path in (folder / FOLDER).glob("*") if path.name.isdecimal())
    return f"{FOLDER}/{max(map(int, taken), default=0) + 1}"


def back_up(manifest: Manifest) -> tuple[Path, dict[str, Write]]:
    """Plan a copy of the series as it is on disk. Return its manifest, and the writes from the manifest's folder."""
    folder = next_backup(manifest.folder)
    files = {}

    def copied(entry: Entry, file: str | None) -> str | None:
        if not file or not (manifest.folder / file).is_file():
            return file
        place = file if _is_inside(file) else f"outside/{entry.name}/{os.path.basename(file)}"
        files[os.path.normpath(place)] = (manifest.folder / file).read_bytes()
        return place

    def with_copies(entry: Entry) -> Entry:
        probe_file, colon, function = (entry.probe or "").rpartition(":")
        probe = f"{copied(entry, probe_file)}:{function}" if colon else entry.probe
        return replace(entry, file=copied(entry, entry.file), pass_test=copied(entry, entry.pass_test), probe=probe)

    entries = map(with_copies, manifest.patches)
    files[FILE_NAME] = updated(manifest, replace(manifest, patches=tuple(entries)))
    writes = {f"{folder}/{path}": Write(File(data)) for path, data in files.items()}
    return manifest.folder / folder / FILE_NAME, writes | {IGNORE_FILE: Write(File(IGNORE_ALL))}


def _is_inside(path: str) -> bool:
    return not os.path.isabs(path) and os.path.normpath(path).split("/")[0] != ".."
