"""Replaces pieces of a text file, and keeps its encoding, its byte order mark and its line ends."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import webencodings

LINE_END = re.compile(r"\r\n|\r|\n")


class Splice(NamedTuple):
    """A range of the decoded text, and what to put there. A `\\n` in that stands for the file's own line end."""

    start: int
    end: int
    text: str = ""


def spliced(data: bytes, splices: Iterable[Splice]) -> bytes:
    """Make the splices, which do not overlap, in the text that `system.text.decode` reads from `data`."""
    text, encoding = webencodings.decode(data, "utf-8", "surrogateescape")
    codec = encoding.codec_info.name
    mark = data[: len(data) - len(text.encode(codec, "surrogateescape"))]
    line_end = found[0] if (found := LINE_END.search(text)) else "\n"
    for start, end, new in sorted(set(splices), reverse=True):
        text = text[:start] + new.replace("\n", line_end) + text[end:]
    return mark + text.encode(codec, "surrogateescape")
