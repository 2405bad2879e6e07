"""Opens the file that `xla.rule` names, so that a Bazel rule and a quilt series can be read and edited alike."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xlapatch.bazel.edit import RuleEditor, sets_strip
from xlapatch.bazel.pins import is_bazel_file, reader_of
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
    texts = {line: LINE_END.sub("\n", text[line.start : line.end]).removesuffix("\n") + "\n" for line in lines}
    known = {line.name: line for line in lines if line.name in wanted}
    # The lines that stay give their places to the known patches in turn, and a new patch follows its predecessor.
    groups = [""]
    for name, strip in wanted.items():
        if name in known:
            groups.append(texts[known[name]])
        else:
            groups[-1] += f"{name} -p{strip}\n".replace(" -p1\n", "\n")
    groups[:2] = ["".join(groups[:2])]
    new = dict(zip((line for line in lines if known.get(line.name) == line), groups, strict=False))
    splices = [Splice(line.start, line.end, new.get(line, "")) for line in lines if new.get(line) != texts[line]]
    if wanted and not known:
        is_open = text[-1:] not in "\r\n" and not any(line.end == len(text) for line in lines)
        splices.append(Splice(len(text), len(text), "\n" * is_open + groups[0]))
    return spliced(data, splices)


class QuiltRule:
    strip = 1

    def __init__(self, path: Path, coming: Mapping[Path, bytes]) -> None:
        self.where = os.path.relpath(path)
        self._path = path
        self._data = coming.get(path.resolve(), path.read_bytes())
        self.files: dict[Path, bytes] = {}
        """What the edits so far have made."""
        below, is_among_patches = (
            path.parent / "patches",
            any((path.parent / line.name).exists() for line in self._lines),
        )
        self.root = self.folder = below if below.is_dir() and not is_among_patches else path.parent
        """The folder that the names start from. quilt allows `series` above `patches/` as well as in it."""

    @property
    def patches(self) -> list[tuple[Path, int]]:
        """Each patch's resolved path, and its strip level."""
        return [(self._path_of(line.name), line.strip) for line in self._lines]

    @property
    def users(self) -> dict[Path, str]:
        """Map each patch that is listed to the place that lists it."""
        return dict.fromkeys(dict(self.patches), self.where)

    @property
    def below_opening_comment(self) -> Path | None:
        """The patch right below the comment that opens the file, which may be about the whole series."""
        for line in self._lines[:1]:
            above = decode(self._data)[: line.start].splitlines()
            if above and all(map(_OWN_COMMENT.match, above)):
                return self._path_of(line.name)
        return None

    def set_patches(self, wanted: Mapping[Path, int]) -> bool:
        names = {self._path_of(line.name): line.name for line in self._lines}
        lines = {names.get(path) or os.path.relpath(path, self.root.resolve()): wanted[path] for path in wanted}
        if any(len(name.split()) != 1 for name in lines):
            return False
        if list(wanted.items()) != self.patches:
            self._data = self.files[self._path] = with_patches(self._data, lines)
        return True

    @property
    def _lines(self) -> list[SeriesLine]:
        return read_series(self._data, self.where)

    def _path_of(self, name: str) -> Path:
        places = (self.root / name, self._path.parent / "patches" / name)
        return next(filter(os.path.isfile, places), places[0]).resolve()


class BazelRule:
    below_opening_comment = None

    def __init__(self, path: Path, coming: Mapping[Path, bytes]) -> None:
        self.root = workspace_root(path) or path.parent
        on_disk = reader_of(self.root)

        def read(name: str) -> bytes | None:
            if "\0" in name:
                return None
            return coming.get(self.path_of(name), on_disk(name))

        try:
            self.editor = RuleEditor(str(path.relative_to(self.root)), read)
        except BadInput as error:
            error.raise_for([replace(problem, where=self.shown(problem.where)) for problem in error.problems])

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
        """The level that a new patch is applied with. A rule that shows none yet gets git's."""
        pin = self.editor.pin
        return pin.strip if pin.patches or sets_strip(pin.call) else 1

    @property
    def files(self) -> dict[Path, bytes]:
        """What the edits so far have made."""
        return {self.root / name: data for name, data in self.editor.files.items()}

    @property
    def patches(self) -> list[tuple[Path, int]]:
        return [(self.path_of(name), self.editor.pin.strip) for name in self.editor.pin.patches]

    @property
    def users(self) -> dict[Path, str]:
        pins = (*self.editor.other_pins(), self.editor.pin)
        return {self.path_of(name): self.shown(pin.where) for pin in pins for name in pin.patches}

    def set_patches(self, wanted: Mapping[Path, int]) -> bool:
        names = {self.path_of(name): name for name in self.editor.pin.patches}
        paths = [names.get(path) or os.path.relpath(path, self.root.resolve()) for path in wanted]
        is_inside = not any(path.startswith("../") for path in paths)
        return is_inside and self.editor.set_patches(paths, next(iter(wanted.values()), 0))

    def shown(self, place: str) -> str:
        """Spell a place in the workspace from the current folder."""
        return os.path.relpath(self.root / place)

    def path_of(self, name: str) -> Path:
        return (self.root / name).resolve()


Rule = QuiltRule | BazelRule


def is_series_file(name: str) -> bool:
    return name == "series" or name.endswith(".series")


def open_rule(manifest: Manifest, coming: Mapping[Path, bytes]) -> Rule:
    """Read the manifest's rule. `coming` holds files that are about to be written, by their resolved paths."""
    path = Path(os.path.normpath(manifest.folder.resolve() / str(manifest.xla.rule)))
    if not os.path.isfile(path):
        hint = "Correct `xla.rule`, which is a path from the manifest, or delete that key."
        raise BadInput(f"the rule {manifest.xla.rule} does not exist", hint, str(manifest.path))
    return BazelRule(path, coming) if is_bazel_file(path.name) else QuiltRule(path, coming)
