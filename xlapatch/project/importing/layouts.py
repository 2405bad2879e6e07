"""Makes sure that a patch is one to XLA. One in TensorFlow's layout, old or new, is moved to XLA's."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from xlapatch.diffs.model import FileDiff
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_file_diff
from xlapatch.errors import BadInput
from xlapatch.project.importing.incoming import Incoming
from xlapatch.project.jax_patch import relative_to_jax
from xlapatch.system.trees import Tree

_OF_JAX = ("jax/", "jaxlib/", "jax_plugins/", "build/build.py", "setup.py")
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


def to_xla(incoming: Incoming, base: Callable[[], Tree]) -> tuple[Incoming | None, list[str]]:
    """Move a patch to XLA's layout. Return what is left of it, and the files that XLA has no counterpart of."""
    source = incoming.patch.source
    if relative_to_jax(incoming.patch):
        raise BadInput("is a patch to JAX", "Import it alone, as a file, to get the patches to XLA in it.", source)
    stripped = incoming.stripped
    paths = [file.path for file in stripped.files]
    of_jax = [file.path for file in (*stripped.files, *incoming.patch.files) if file.path.startswith(_OF_JAX)]
    if of_jax and not any(path.startswith("xla/") for path in paths):
        message = f"is a patch to JAX itself, and not to XLA: it changes {of_jax[0]}"
        raise BadInput(message, "Apply it to JAX with git. A series holds only patches to XLA.", source)
    if not any(path.startswith((_VENDORED, "tensorflow/")) for path in paths):
        return incoming, []
    layout, data, left_out = _Layout(base), b"", []
    for part in stripped.parts:
        data += part.prose
        for file in part.files:
            if moved := layout.move(file, source):
                data += write_file_diff(moved)
            else:
                left_out.append(file.path)
    if len(left_out) == len(paths):
        return None, left_out
    return replace(incoming, patch=parse_patch(data, source), strip=1, listed_at=None), left_out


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
                return next(iter(found), None)
        return None

    def _line(self, line: bytes) -> bytes:
        def mention(found: re.Match[bytes]) -> bytes:
            path = self._path(os.fsdecode(found[0]))
            return os.fsencode(path.removeprefix("third_party/tsl/")) if path else found[0]

        for old, new in _WORDS.items():
            line = line.replace(old, new)
        return line[:1] + _MENTION.sub(mention, line[1:])
