"""Finds the blocks of a file that is in no language we parse, such as a shell script, a makefile or an MLIR test.

Such files need not be indented, so blocks are followed by their own opening and closing lines.
"""

import re
from functools import lru_cache

from xlapatch.source.outline import Address

_OPENS = re.compile(rb"(?:^|;) *(?:then|do)$|^case .* in$|^if(?:n?def|n?eq)\b|^if ?\(.*\)$|\{$")
_CLOSES = re.compile(rb"(?:fi|done|esac|endif|else|elif)\b|\}")
# A part ends where the next begins: a `case` arm, a part of a FileCheck test, a step of a workflow, or a section.
_PART = re.compile(rb"[^ (]+\)|// ?-----|.*\bCHECK[\w-]*-LABEL:|- (?:name|uses|run):|\[[\w.-]+\]$")
_EXIT = re.compile(rb"(?:^|[;&|] *|\bthen )exit\b")


@lru_cache(maxsize=8)
def script_addresses(text: bytes) -> list[Address]:
    """Give for each line the heads of the blocks that it is in, and a mark for each `exit` above it."""
    addresses = []
    heads = [b""]  # After each block's own head comes that of its current part.
    exits = 0
    for whole_line in text.split(b"\n"):
        line = whole_line.partition(b" # ")[0].strip()
        addresses.append((b"exit" * exits, *heads))
        closed = b""
        if _CLOSES.match(line) and len(heads) > 1:
            closed = heads[-2]
            del heads[-2:]
        if _OPENS.search(line) or line == b"else":
            heads += closed + line, b""
        elif _PART.match(line):
            heads[-1] = line
        exits += bool(_EXIT.search(line))
    return addresses
