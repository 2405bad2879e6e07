"""Moves a patch from TensorFlow's layout, old or new, to XLA's."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from xlapatch.diffs.model import FileDiff, Patch
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_file_diff
from xlapatch.errors import BadInput
from xlapatch.project.importing.nested import relative_to_jax
from xlapatch.system.trees import Tree

_VENDORED, _OLD = "third_party/xla/", "tensorflow/compiler/xla/"
_SPLIT = {"tensorflow/tsl/": "", "tensorflow/core/platform/": "platform/"}
_TSL_HOMES = ("xla/tsl/", "third_party/tsl/tsl/")
_WORDS = {
    b"//tensorflow/compiler/xla": b"//xla",
    b"TENSORFLOW_COMPILER_XLA_": b"XLA_",
    b"//tensorflow/tsl": b"@tsl//tsl",
    b"@local_tsl//": b"@tsl//",
    b"@local_xla//": b"@xla//",
}
_MENTION = re.compile(rb"(?<![\w/])tensorflow/(?:compiler/xla|tsl|core/platform)/[\w./+-]*")


def to_xla(patch: Patch, strip: int | None, base: Callable[[], Tree]) -> tuple[Patch | None, list[str]]:
    """Move a patch to XLA's layout. Return what is left of it, and the files that XLA has no counterpart of."""
    if relative_to_jax(patch):
        raise BadInput(
            "is a patch to JAX", "Import it alone, as a file, to get the patches to XLA in it.", patch.source
        )
    stripped = strip_paths(patch, detect_strip(patch) if strip is None else strip)
    if not any(file.path.startswith((_VENDORED, "tensorflow/")) for file in stripped.files):
        return patch, []
    layout, data, left_out, kept = _Layout(base), b"", [], False
    for part in stripped.parts:
        data += part.prose
        for file in part.files:
            if moved := layout.move(file, patch.source):
                data, kept = data + write_file_diff(moved), True
            else:
                left_out.append(file.path)
    return parse_patch(data, patch.source) if kept else None, list(dict.fromkeys(left_out))


class _Layout:
    def __init__(self, base: Callable[[], Tree]) -> None:
        self._base = base

    def move(self, file: FileDiff, source: str) -> FileDiff | None:
        old, new = (path and self._path(path, is_new=path != file.old_path) for path in (file.old_path, file.new_path))
        if not old and not new:
            return None
        if bool(old) != bool(file.old_path) or bool(new) != bool(file.new_path):
            hint = "Write the patch again with `git diff --no-renames`."
            raise BadInput(f"{file.old_path} moves to {file.new_path}, and only one is in XLA", hint, source)
        hunks = tuple(replace(hunk, body=tuple(map(self._line, hunk.body))) for hunk in file.hunks)
        moved = replace(file, old_path=old, new_path=new, hunks=hunks)
        # The `index` line names TensorFlow's copy, which is XLA's only in the new layout, and not always then.
        if hunks == file.hunks and file.path.startswith(_VENDORED):
            return moved
        return replace(moved, old_oid="", new_oid="")

    def _path(self, path: str, *, is_new: bool = False) -> str | None:
        if path.startswith(_VENDORED):
            return path.removeprefix(_VENDORED)
        if path.startswith(_OLD):
            return "xla/" + path.removeprefix(_OLD)
        for prefix, folder in _SPLIT.items():
            if path.startswith(prefix):
                homes = [home + folder + path.removeprefix(prefix) for home in _TSL_HOMES]
                found = [home for home in homes if self._base().get(home)]
                if is_new and not folder:  # A new file of TSL goes where its folder is.
                    found += [home for home in homes if any(self._base().files_under(os.path.dirname(home)))]
                return found[0] if found else None
        return None

    def _line(self, line: bytes) -> bytes:
        def mention(found: re.Match[bytes]) -> bytes:
            path = self._path(os.fsdecode(found[0]))
            return os.fsencode(path.removeprefix("third_party/tsl/")) if path else found[0]

        for old, new in _WORDS.items():
            line = line.replace(old, new)
        return line[:1] + _MENTION.sub(mention, line[1:])
