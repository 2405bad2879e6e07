"""Splits source into tokens and telling lines, so that two texts can be compared whatever their layout."""

import re
from functools import lru_cache

# A comment or a string is one token. That way no merge can put code inside one, or half of one inside code.
# The `//` of a URL or a Bazel label starts no comment. A string that is never closed ends with its line.
_ANY = rb"""(?:[\w\x80-\xff]+|(?<![:-])//(?![\w.]*[/:]\w)[^\r\n]*|#[ \t][^\r\n]*|"(?:[^"\\\n]|\\.)*+"?|\S)"""
_TOKEN = re.compile(rb"\s*+(%s)" % _ANY)
_SPACED_TOKEN = re.compile(rb"(\s*+)(%s)" % _ANY)
WORD = re.compile(rb"\w+")
IDENTIFIER = re.compile(rb"[A-Za-z_]\w*")
_LIST_ITEM = re.compile(rb"""\s*(?:(#\s*include\s*["<][^">]+[">])\s*(?://.*)?|("[^"]*"),\s*(?:#.*)?)\s*""")
# Every XLA file shares its licence and much of its preamble, and a move rewrites includes and guards.
_BOILERPLATE = (b"#", b"//", b"namespace", b"using ", b"}", b"import ", b"from ", b"load(")


def spaced_tokens(text: bytes) -> list[tuple[bytes, bytes]]:
    """List each token with the white space before it. What follows the last token is left out."""
    return _SPACED_TOKEN.findall(text.rstrip())


def tokens(text: bytes) -> list[bytes]:
    return _TOKEN.findall(text.rstrip())


def list_item(line: bytes) -> bytes | None:
    """Return the item on an `#include` line, or on a line of a list of strings such as BUILD deps."""
    match = _LIST_ITEM.fullmatch(line)
    return match[1] or match[2] if match else None


def is_statement(line: bytes) -> bool:
    """Tell whether a line is more than white space, a comment, a guard, an include or an item of a list."""
    text = line.strip()
    return bool(text) and not list_item(line) and not text.startswith((b"# ", b"// ", b"#if", b"#el", b"#endif"))


@lru_cache(maxsize=256)
def substance(data: bytes) -> frozenset[bytes]:
    """Return the lines that tell a text from others, which leaves out comments and boilerplate."""
    if data.startswith(b"/*"):
        data = data.partition(b"*/")[2]
    lines = frozenset(map(bytes.strip, data.splitlines()))
    return frozenset(line for line in lines if len(line) > 3 and not line.startswith(_BOILERPLATE)) or lines - {b""}


def similarity(one: bytes, other: bytes) -> float:
    """Score two texts from 0, for no line in common, to 1."""
    left, right = substance(one), substance(other)
    return 2 * len(left & right) / (len(left) + len(right)) if left or right else 0


def kept(old: bytes, new: bytes) -> float:
    """Measure the share of `old` that is still in `new`."""
    before = substance(old)
    return len(before & substance(new)) / len(before) if before else 1
