"""Opens the file that `xla.rule` names, so that a Bazel rule and a quilt series can be read and edited alike."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xlapatch.bazel.edit import RuleEditor, replacements, sets_strip
from xlapatch.bazel.pins import Pin, is_bazel_file, reader_of
from xlapatch.bazel.starlark import workspace_root
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import Manifest
from xlapatch.system.text import LINE_END, Splice, decode, spliced

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_OWN_COMMENT = re.compile(r"\s*#(?!\s*\S+\.(?:patch|diff)\s*(?:-p|#|$))")  # Not a patch that is commented out.


class SeriesLine(NamedTuple):
    """A line of a quilt series that names a patch, with the comments right above it unless those open the file."""

    name: str
    strip: int
    start: int
    end: int


def read_series(data: bytes, source: str) -> list[SeriesLine]:
    """Read the lines that name a patch. Messages call the file `source`."""
    try:
        text = decode(data)
    except UnicodeDecodeError:
        raise BadInput("is UTF-16 that is cut off or damaged", "Save it as UTF-8.", source) from None
    if "\0" in text:
        hint = "Save it as UTF-8. UTF-16 is read only with a byte order mark."
        raise BadInput("is not a list of patches: it holds null bytes", hint, source)
    lines, comments_start = [], 0
    for number, line in enumerate(_LINE.finditer(text), 1):
        if words := re.sub(r"(^|\s)#.*", "", line[1]).split():
            name, *options = words
            level = re.fullmatch(r"(?:-p ?([0-9]{1,2}))?", " ".join(options))
            if not level:
                hint = "Only -pN may follow a name, and a name cannot hold a space. Turn a reversed patch round."
                raise BadInput(f"cannot import {name} with {shlex.join(options)}", hint, f"{source}:{number}")
            lines.append(SeriesLine(name, int(level[1] or 1), comments_start or line.start(), line.end()))
        if not _OWN_COMMENT.match(line[1]):
            comments_start = line.end()
    return lines


def with_patches(data: bytes, wanted: Mapping[str, int]) -> bytes:
    """Make a series name these patches, each with its strip level. Every other line stays where it is."""
    text, lines = decode(data), read_series(data, "series")
    texts = {name: f"{name} -p{strip}\n".replace(" -p1\n", "\n") for name, strip in wanted.items()}
    if not lines:
        is_open = text[-1:] not in "\r\n"
        return spliced(data, [Splice(len(text), len(text), "\n" * is_open + "".join(texts.values()))])
    texts |= {line.name: LINE_END.sub("\n", text[line.start : line.end]).removesuffix("\n") + "\n" for line in lines}
    splices = []
    for index, names in replacements([line.name for line in lines], list(wanted)).items():
        splices.append(Splice(lines[index].start, lines[index].end, "".join(texts[name] for name in names)))
    return spliced(data, splices)


class QuiltRule:
    strip = 1
    commands = ()

    def __init__(self, path: Path, coming: Mapping[Path, bytes]) -> None:
        self.where = os.path.relpath(path)
        self.coming = coming
        self.files: dict[Path, bytes] = {}
        """What the edits so far have made, by resolved paths."""
        self._path = path
        self._data = coming.get(path.resolve(), path.read_bytes())
        lines, below = read_series(self._data, self.where), path.parent / "patches"
        self.root = self.folder = path.parent
        """The folder that the names start from. quilt allows `series` above `patches/` as well as in it."""
        if below.is_dir() and not any((path.parent / line.name).exists() for line in lines):
            self.root = self.folder = below
        self._names = {self._path_of(line.name): line.name for line in lines}
        self.patches = [(self._path_of(line.name), line.strip) for line in lines]
        """Each patch's resolved path, and its strip level."""
        self.users = dict.fromkeys(self._names, self.where)
        """For each patch that is listed as the file was read, the place that lists it."""
        above = decode(self._data)[: lines[0].start].splitlines() if lines else []
        self.opens_with_comment = bool(above) and all(map(_OWN_COMMENT.match, above))
        """Whether the comment right above the first patch may be about the whole series."""

    def set_patches(self, wanted: Mapping[Path, int]) -> bool:
        lines = {self._names.get(path) or os.path.relpath(path, self.root.resolve()): wanted[path] for path in wanted}
        if any(len(name.split()) != 1 for name in lines):
            return False
        if list(wanted.items()) != self.patches:
            self.files[self._path.resolve()] = with_patches(self._data, lines)
            self.patches = list(wanted.items())
        return True

    def _path_of(self, name: str) -> Path:
        places = (self.root / name, self._path.parent / "patches" / name)
        return next(filter(os.path.isfile, places), places[0]).resolve()


class BazelRule:
    opens_with_comment = False

    def __init__(self, path: Path, coming: Mapping[Path, bytes]) -> None:
        self.root = workspace_root(path) or path.parent
        self.coming = coming
        on_disk = reader_of(self.root)

        def read(name: str) -> bytes | None:
            if "\0" in name:
                return None
            return coming.get(self._path_of(name), on_disk(name))

        try:
            self.editor = RuleEditor(str(path.relative_to(self.root)), read)
        except BadInput as error:
            error.raise_for([replace(problem, where=self.shown(problem.where)) for problem in error.problems])
        pin = self.pin
        self.commands = pin.call.texts("patch_cmds")
        self.strip = pin.strip if pin.patches or sets_strip(pin.call) else 1
        """The level that a new patch is applied with. A rule that shows none yet gets git's."""
        self.folder = None
        """Where a new patch belongs, if the rule shows that."""
        if not pin.call.node:  # A registry has one place for them.
            self.folder = (self.root / pin.call.path).with_name("patches")
        elif pin.patches:
            self.folder = (self.root / pin.patches[-1]).parent

    @property
    def pin(self) -> Pin:
        return self.editor.pin

    @property
    def where(self) -> str:
        return self.shown(self.pin.where)

    @property
    def files(self) -> dict[Path, bytes]:
        return {self._path_of(name): data for name, data in self.editor.files.items()}

    @property
    def patches(self) -> list[tuple[Path, int]]:
        return [(self._path_of(name), self.pin.strip) for name in self.pin.patches]

    @property
    def users(self) -> dict[Path, str]:
        pins = (*self.editor.other_pins(), self.pin)
        return {self._path_of(name): self.shown(pin.where) for pin in pins for name in pin.patches}

    def set_patches(self, wanted: Mapping[Path, int]) -> bool:
        names = {self._path_of(name): name for name in self.pin.patches}
        paths = [names.get(path) or os.path.relpath(path, self.root.resolve()) for path in wanted]
        is_inside = not any(path.startswith("../") for path in paths)
        return is_inside and self.editor.set_patches(paths, next(iter(wanted.values()), 0))

    def shown(self, place: str) -> str:
        """Spell a place in the workspace from the current folder."""
        return os.path.relpath(self.root / place)

    def _path_of(self, name: str) -> Path:
        return (self.root / name).resolve()


Rule = QuiltRule | BazelRule


def is_series_file(name: str) -> bool:
    return name == "series" or name.endswith(".series")


def open_rule(manifest: Manifest, coming: Mapping[Path, bytes]) -> Rule:
    """Read the manifest's rule. `coming` holds files that are about to be written."""
    coming = {path.resolve(): data for path, data in coming.items()}
    path = Path(os.path.normpath(manifest.folder.resolve() / str(manifest.xla.rule)))
    if not os.path.isfile(path):
        hint = "Correct `xla.rule`, which is a path from the manifest, or delete that key."
        raise BadInput(f"the rule {manifest.xla.rule} does not exist", hint, str(manifest.path))
    return BazelRule(path, coming) if is_bazel_file(path.name) else QuiltRule(path, coming)
