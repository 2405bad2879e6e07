"""Reads and edits a quilt `series` file, which names one patch on each line."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.errors import BadInput
from xlapatch.system.splice import Splice, spliced
from xlapatch.system.text import decode

_LINE = re.compile(r"([^\r\n]+)(?:\r\n|\r|\n|\Z)")
_DEFAULT_STRIP = 1


@dataclass(frozen=True)
class SeriesLine:
    name: str
    strip: int
    text: str
    """The whole line, with its comment but without its line end."""
    span: tuple[int, int]


def is_series_file(name: str) -> bool:
    return name == "series" or name.endswith(".series")


def read_series(data: bytes, source: str) -> list[SeriesLine]:
    """Read the lines that name a patch. Messages call the file `source`."""
    try:
        text = decode(data)
    except UnicodeDecodeError:
        raise BadInput("is UTF-16 that is cut off or damaged", "Save it as UTF-8.", source) from None
    if "\0" in text:
        hint = "Save it as UTF-8. UTF-16 is read only with a byte order mark."
        raise BadInput("is not a list of patches: it holds null bytes", hint, source)
    lines = []
    for line in _LINE.finditer(text):
        if not (words := re.sub(r"(^|\s)#.*", "", line[1]).split()):
            continue
        name, *options = words
        if not (level := re.fullmatch(r"(?:-p ?([0-9]{1,2}))?", " ".join(options))):
            hint = (
                "Only -pN may follow a name, and a name cannot hold a space. Save a reversed patch the right way round."
            )
            number = len((text[: line.start()] + ".").splitlines())
            raise BadInput(f"cannot import {name} with {shlex.join(options)}", hint, f"{source}:{number}")
        lines.append(SeriesLine(name, int(level[1] or _DEFAULT_STRIP), line[1], line.span()))
    return lines


def patch_folder(series: Path, lines: Sequence[SeriesLine]) -> Path:
    """Find the folder that the names start from. quilt allows `series` above `patches/` as well as in it."""
    below = series.parent / "patches"
    if below.is_dir() and not any((series.parent / line.name).exists() for line in lines):
        return below
    return series.parent


def with_patches(data: bytes, wanted: Sequence[tuple[str, int]]) -> bytes:
    """Make the series name these patches, each with its strip level. Every other line stays where it is."""
    names = [name for name, _ in wanted]
    lines = read_series(data, "series")
    staying = [line for line in lines if line.name in names]
    known = {line.name: line.text for line in staying}
    # The lines that stay give their places to the known patches in turn, and a new patch follows its predecessor.
    groups: list[list[str]] = [[]]
    for name, strip in wanted:
        if name in known:
            groups.append([known[name]])
        elif strip == _DEFAULT_STRIP:
            groups[-1].append(name)
        else:
            groups[-1].append(f"{name} -p{strip}")
    first, *rest = ("".join(f"{line}\n" for line in group) for group in groups)
    splices = [Splice(*line.span) for line in lines if line.name not in names]
    if not staying:
        text = decode(data)
        is_open = text and not text.endswith(("\n", "\r")) and not (lines and lines[-1].span[1] == len(text))
        if is_open and first:
            first = f"\n{first}"
        return spliced(data, [*splices, Splice(len(text), len(text), first)])
    rest[0] = first + rest[0]
    changed = (Splice(*line.span, new) for line, new in zip(staying, rest, strict=False) if new != f"{line.text}\n")
    return spliced(data, [*splices, *changed])
