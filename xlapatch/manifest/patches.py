"""Reads the patch files that a manifest lists."""

from collections.abc import Collection
from dataclasses import dataclass

from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput, Problem
from xlapatch.manifest.schema import Manifest


@dataclass(frozen=True)
class PatchFiles:
    patches: dict[str, Patch]
    """By name, with their paths as written."""
    problems: list[Problem]


def read_patches(manifest: Manifest, needed: Collection[str]) -> PatchFiles:
    """Every patch that is not retired. One that cannot be read is a problem only if it is `needed`."""
    patches, problems = {}, list[Problem]()
    for entry in manifest.patches:
        if entry.retired or not entry.file:
            continue
        path = manifest.folder / entry.file
        try:
            patch = read_patch(path, str(path))
            strip_paths(patch, detect_strip(patch) if entry.strip is None else entry.strip)
            patches[entry.name] = patch
        except BadInput as error:
            problems += error.problems if entry.name in needed else ()
    return PatchFiles(patches, problems)
