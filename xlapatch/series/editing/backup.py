"""Keeps a copy of a series before a command removes or replaces any of its patches.

A patch is the user's work, and may be in no commit. Each copy is a whole series in a numbered folder that git ignores,
so `import` can take a patch back from it.
"""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from xlapatch.manifest.edit import updated
from xlapatch.manifest.schema import FILE_NAME, Entry, Manifest
from xlapatch.system.transaction import Write
from xlapatch.system.trees import File

FOLDER = ".xlapatch-backup"


def backups_of(manifest: Manifest) -> list[Path]:
    """List the manifests of the copies, oldest first."""
    found = (path for path in (manifest.folder / FOLDER).glob(f"*/{FILE_NAME}") if path.parent.name.isdecimal())
    return sorted(found, key=lambda path: int(path.parent.name))


def back_up(manifest: Manifest) -> tuple[Path, dict[str, Write]]:
    """Plan a copy of the series as it is on disk. Return its manifest, and the writes from the manifest's folder."""
    taken = (path.name for path in (manifest.folder / FOLDER).glob("*") if path.name.isdecimal())
    folder = f"{FOLDER}/{max(map(int, taken), default=0) + 1}"
    files = {}

    def copied(entry: Entry, file: str | None) -> str | None:
        if not file or not (manifest.folder / file).is_file():
            return file
        place = file if _is_inside(file) else f"outside/{entry.name}/{os.path.basename(file)}"
        files[os.path.normpath(place)] = (manifest.folder / file).read_bytes()
        return place

    entries = (replace(it, file=copied(it, it.file), pass_test=copied(it, it.pass_test)) for it in manifest.patches)
    files[FILE_NAME] = updated(manifest, replace(manifest, patches=tuple(entries)))
    writes = {f"{folder}/{path}": Write(File(data)) for path, data in files.items()}
    return manifest.folder / folder / FILE_NAME, writes | {f"{FOLDER}/.gitignore": Write(File(b"*\n"))}


def deletions(manifest: Manifest, names: Collection[str]) -> dict[str, Write]:
    """Plan to delete the files of the patches `names`. One outside the manifest's folder may be another series' too."""
    root, writes = manifest.folder.resolve(), {}
    for entry in manifest.patches:
        if entry.name in names and entry.file and (path := manifest.folder / entry.file).is_file():
            inside = os.path.relpath(path.parent.resolve() / path.name, root)  # A link is deleted, not its target.
            if _is_inside(inside):
                writes[inside] = Write(None)
    return writes


def _is_inside(path: str) -> bool:
    return not os.path.isabs(path) and os.path.normpath(path).split("/")[0] != ".."
