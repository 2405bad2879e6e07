"""Source text as tokens, so that it can be compared whatever its layout."""

import re

# A comment or a string is one token. That way no merge can put code inside one, or half of one inside code.
# The `//` of a URL or a Bazel label starts no comment.
_ANY = rb"""(?:[\w\x80-\xff]+|(?<![:-])//(?![\w.]*[/:]\w)[^\r\n]*|#[ \t][^\r\n]*|"(?:[^"\\\n]|\\.)*+"|\S)"""
_TOKEN = re.compile(rb"\s*+(%s)" % _ANY)
_SPACED_TOKEN = re.compile(rb"(\s*+)(%s)" % _ANY)
WORD = re.compile(rb"\w+")
IDENTIFIER = re.compile(rb"[A-Za-z_]\w*")
LIST_ITEM = re.compile(rb"""\s*(?:(#\s*include\s*["<][^">]+[">])\s*(?://.*)?|("[^"]*"),\s*(?:#.*)?)\s*""")


def spaced_tokens(text: bytes) -> list[tuple[bytes, bytes]]:
    """Each token with the white space before it. What follows the last token is left out."""
    return _SPACED_TOKEN.findall(text.rstrip())


def tokens(text: bytes) -> list[bytes]:
    return _TOKEN.findall(text.rstrip())


def list_item(line: bytes) -> bytes | None:
    """The item on an `#include` line, or on a line of a list of strings such as BUILD deps."""
    match = LIST_ITEM.fullmatch(line)
    return match[1] or match[2] if match else None
