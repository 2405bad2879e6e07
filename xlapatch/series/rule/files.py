"""Opens the file that `xla.rule` names, so that a Bazel rule and a quilt series can be read and edited alike."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from xlapatch.bazel.edit import RuleEditor
from xlapatch.bazel.files import workspace_root
from xlapatch.bazel.pins import is_bazel_file, reader_of
from xlapatch.diffs.quilt import patch_folder, read_series, with_patches
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import Manifest


class Listed(NamedTuple):
    """A patch that a rule applies."""

    path: Path
    """Absolute, with symbolic links resolved."""
    strip: int


class QuiltRule:
    strip = 1

    def __init__(self, path: Path, coming: Mapping[Path, bytes]) -> None:
        self.where = os.path.relpath(path)
        self._path = path
        self._data = coming.get(path.resolve(), path.read_bytes())
        self.root = self.folder = patch_folder(path, read_series(self._data, self.where))
        """Where a new patch belongs."""
        self.files: dict[Path, bytes] = {}
        """What the edits so far have made."""

    @property
    def patches(self) -> list[Listed]:
        return [Listed(self._path_of(line.name), line.strip) for line in read_series(self._data, self.where)]

    def set_patches(self, wanted: Sequence[Listed]) -> bool:
        names = {self._path_of(line.name): line.name for line in read_series(self._data, self.where)}
        lines = [(names.get(path) or os.path.relpath(path, self.folder.resolve()), strip) for path, strip in wanted]
        if any(len(name.split()) != 1 for name, _ in lines):
            return False
        self._data = self.files[self._path] = with_patches(self._data, lines)
        return True

    def _path_of(self, name: str) -> Path:
        places = (self.folder / name, self._path.parent / "patches" / name)
        return next(filter(os.path.isfile, places), places[0]).resolve()


class BazelRule:
    def __init__(self, path: Path, coming: Mapping[Path, bytes]) -> None:
        self.root = workspace_root(path) or path.parent
        on_disk = reader_of(self.root)

        def read(name: str) -> bytes | None:
            data = coming.get(self._path_of(name)) if coming and "\0" not in name else None
            return on_disk(name) if data is None else data

        self.editor = RuleEditor(str(path.relative_to(self.root)), read)

    @property
    def where(self) -> str:
        return self.shown(self.editor.pin.where)

    @property
    def folder(self) -> Path | None:
        """Where a new patch belongs, if the rule shows that."""
        pin = self.editor.pin
        if not pin.call.node:  # A registry has one place for them.
            return (self.root / pin.call.path).parent / "patches"
        return (self.root / pin.patches[-1]).parent if pin.patches else None

    @property
    def strip(self) -> int:
        return self.editor.pin.strip if self.editor.pin.patches else 1

    @property
    def files(self) -> dict[Path, bytes]:
        """What the edits so far have made."""
        return {self.root / name: data for name, data in self.editor.files.items()}

    @property
    def patches(self) -> list[Listed]:
        return [Listed(self._path_of(name), self.editor.pin.strip) for name in self.editor.pin.patches]

    def set_patches(self, wanted: Sequence[Listed]) -> bool:
        names = {self._path_of(name): name for name in self.editor.pin.patches}
        paths = [names.get(path) or os.path.relpath(path, self.root.resolve()) for path, _ in wanted]
        is_inside = not any(path.startswith("../") for path in paths)
        return is_inside and self.editor.set_patches(paths, wanted[0].strip if wanted else 0)

    def shown(self, place: str) -> str:
        """Spell a place in the workspace from the current folder."""
        return os.path.relpath(self.root / place)

    def _path_of(self, name: str) -> Path:
        return (self.root / name).resolve()


Rule = QuiltRule | BazelRule


def open_rule(manifest: Manifest, coming: Mapping[Path, bytes] | None = None) -> Rule:
    """Read the manifest's rule. `coming` holds files that are about to be written, by their resolved paths."""
    assert manifest.xla.rule
    path = Path(os.path.normpath(manifest.folder.resolve() / manifest.xla.rule))
    if not os.path.isfile(path):
        hint = "Correct `xla.rule`, which is a path from the manifest, or delete that key."
        raise BadInput(f"the rule {manifest.xla.rule} does not exist", hint, str(manifest.path))
    return BazelRule(path, coming or {}) if is_bazel_file(path.name) else QuiltRule(path, coming or {})
