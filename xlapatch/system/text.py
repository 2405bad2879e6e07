"""The one place where bytes become text or lines, and where edits of that text become bytes again."""

import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import webencodings

LINE_END = re.compile(r"\r\n|\r|\n")


def decode(data: bytes, errors: str = "surrogateescape") -> str:
    """Read `data` as UTF-8, or as its byte order mark says. By default, a byte that does not fit is kept as it is."""
    return webencodings.decode(data, "utf-8", errors)[0]


def spelt_out(data: bytes) -> str:
    """Read `data` for showing it: a byte that does not fit is written as `\\xff`."""
    return decode(data, "backslashreplace")


def split_lines(data: bytes) -> list[bytes]:
    """Split into lines with their ends. Unlike `bytes.splitlines`, only LF ends a line, as in git."""
    return io.BytesIO(data).readlines()


@lru_cache(maxsize=128)
def lines_of(data: bytes) -> Sequence[bytes]:
    """Split into lines once, for the many readers of one file."""
    return split_lines(data)


def some(names: Sequence[str], most: int = 3) -> str:
    """List the first few names, and count the rest."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        listed += f" and {len(names) - most:,} more"
    return listed


class Splice(NamedTuple):
    """A range of the decoded text, and what to put there. A `\\n` in that stands for the file's own line end."""

    start: int
    end: int
    text: str = ""


def spliced(data: bytes, splices: Iterable[Splice]) -> bytes:
    """Make the splices, which must not overlap. The file keeps its encoding, byte order mark and line ends."""
    text, encoding = webencodings.decode(data, "utf-8", "surrogateescape")
    codec = encoding.codec_info.name
    mark = data.removesuffix(text.encode(codec, "surrogateescape"))
    line_end = "\n"
    if found := LINE_END.search(text):
        line_end = found[0]
    pieces, done = [], 0
    for start, end, new in sorted(set(splices)):
        pieces += [text[done:start], new.replace("\n", line_end)]
        done = end
    return mark + "".join([*pieces, text[done:]]).encode(codec, "surrogateescape")
