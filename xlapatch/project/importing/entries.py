"""Makes the entry of a patch that is new to a series, under a name and a file that are free."""

import itertools
import os
from collections.abc import Sequence

from xlapatch.diffs.compression import stored_as
from xlapatch.diffs.paths import detect_strip
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.project.importing.found import Incoming
from xlapatch.series import rule


def new_entry(
    manifest: Manifest,
    earlier: Sequence[Entry],
    incoming: Incoming,
    wanted: str,
    *,
    in_place: str | None = None,
    must_keep_name: bool = False,
) -> Entry:
    """Name a patch `wanted`, with a number if that is taken. `in_place` is a file that holds the patch already."""
    others = (*manifest.patches, *earlier)
    names = {entry.name.lower() for entry in others}
    used = {os.path.normpath(entry.file).lower() for entry in others if entry.file}
    for name in itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2))):
        file = in_place if in_place and in_place.lower() not in used else rule.new_patch_file(manifest, name)
        path = manifest.folder / file
        holds_it = file == in_place or (path.is_file() and path.read_bytes() == stored_as(file, incoming.patch.raw))
        if name.lower() not in names and file.lower() not in used and (holds_it or not os.path.lexists(path)):
            break
        if must_keep_name:
            raise BadInput(f"the name {name}, or the file {file}, is taken", "Give another --name.")
    # Without git's headers the level would be guessed from the tree, so the source's word is kept.
    is_evident = incoming.strip == detect_strip(incoming.patch) and all(
        file.from_git or file.path.startswith(("a/", "b/")) for file in incoming.patch.files
    )
    strip = None if is_evident else incoming.strip
    return Entry(name, incoming.reason.strip(), 0, file, incoming.kind, strip, upstream=incoming.upstream)
