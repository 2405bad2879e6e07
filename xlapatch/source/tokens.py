"""Tells code from comments and strings, and splits it into tokens, arguments and list items.

Source is bytes throughout, since a patch must keep whatever encoding a file has.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

from xlapatch.source.languages import Language

# Each of these starts with a literal, which lets a search skip ahead. None can fail once it has started: a string that
# is never closed ends with its line, and a comment with the file. They need `re.DOTALL`.
STRING = rb'"[^"\\\n]*+(?>\\\r?.[^"\\\n]*+)*+"?'
CHARACTER = STRING.replace(b'"', b"'")
RAW_STRING = rb'"(?<=R")(?P<delimiter>\w{0,16})\([^)]*+(?>\)(?!(?P=delimiter)")[^)]*+)*+(?:\)(?P=delimiter)")?'
LONG_STRING = rb'"""(?:[^\\]|\\.)*?(?:"""|\Z)' + rb"|'''(?:[^\\]|\\.)*?(?:'''|\Z)"
# A run of line comments is one match, which saves most of the time that a header takes.
CPP_COMMENT = rb"//[^\n]*+(?>(?:(?<=\\)|(?<=\\\r))\n[^\n]*+|\n *+//[^\n]*+)*+|/\*.*?(?:\*/|\Z)"
_DIRECTIVE = rb"#[ \t]*(?:include|if|el|endif|pragma|undef|error|warning)[^\n]*"
_CPP_CHARACTER = rb"'(?<!\w')" + CHARACTER[1:]  # After a digit, an apostrophe only groups the number.

_CPP_PROSE = re.compile(b"|".join((CPP_COMMENT, RAW_STRING, STRING, _CPP_CHARACTER, _DIRECTIVE)), re.DOTALL)
_PYTHON_PROSE = re.compile(b"|".join((rb"#[^\n]*", LONG_STRING, STRING, CHARACTER)), re.DOTALL)
_POSSIBLE_PROSE = re.compile(rb"""/\*.*?(?:\*/|\Z)|"{3}.*|'{3}.*|R".*|(?://|#|["'])[^\n]*""", re.DOTALL)
_PUNCTUATION = re.compile(rb"%b|%b|[(){}\[\],;]" % (STRING, _CPP_CHARACTER), re.DOTALL)
ANY_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/|\s#\s[^\n]*")
"""A comment within one line, for a reader that does not know the language."""

# A comment or a string is one token. That way no merge can put code inside one, or half of one inside code.
# The `//` of a URL or a Bazel label starts no comment.
_ANY_TOKEN = rb"""(?:[\w\x80-\xff]+|(?<![:-])//(?![\w.]*[/:]\w)[^\r\n]*|#[ \t][^\r\n]*|"(?>[^"\\\n]|\\.)*+"?|\S)"""
_TOKEN = re.compile(rb"\s*+(%b)" % _ANY_TOKEN)
_SPACED_TOKEN = re.compile(rb"(\s*+)(%b)" % _ANY_TOKEN)
WORD = re.compile(rb"\w+")
IDENTIFIER = re.compile(rb"[A-Za-z_]\w*")
_WORD_START, _WORD_END = re.compile(rb"(?<!\w)"), re.compile(rb"(?!\w)")
_MOST_SEARCHES = 200
_SPACE_FOR_SIGNS = re.sub(rb"\W", b" ", bytes(range(256)))

_LIST_ITEM = re.compile(rb"""\s*(?:(#\s*include\s*["<][^">]+[">])\s*(?://.*)?|("[^"]*"),\s*(?:#.*)?)\s*""")
_LABEL_STARTS = (b'":', b'"//', b'"@')
# Every XLA file shares its licence and much of its preamble, and a move rewrites includes and guards.
_BOILERPLATE = (b"#", b"//", b"namespace", b"using ", b"}", b"import ", b"from ", b"load(")


def prose_pattern(language: Language) -> re.Pattern[bytes]:
    """Return the pattern of all that is not code: comments, strings, and C++ directives other than `#define`."""
    if language.is_like_c:
        return _CPP_PROSE
    return _PYTHON_PROSE


def code_of(text: bytes, language: Language) -> bytes:
    """Leave out comments and directives other than `#define`, and empty each string. Every line keeps its number."""

    def emptied(match: re.Match[bytes]) -> bytes:
        line_ends = b"\n" * match[0].count(b"\n")
        if match[0][0] in b"\"'":
            return b'""' + line_ends
        return line_ends or b" "

    return prose_pattern(language).sub(emptied, text)


def without_comments(text: bytes, language: Language) -> bytes:
    """Leave out comments only. Every line keeps its number."""

    def kept_part(match: re.Match[bytes]) -> bytes:
        if match[0][0] in b"\"'":
            return match[0]
        if language.is_like_c and match[0].startswith(b"#"):
            return b"#" + without_comments(match[0][1:], language)
        return b"\n" * match[0].count(b"\n") or b" "

    return prose_pattern(language).sub(kept_part, text)


def certain_words(fragment: bytes) -> set[bytes]:
    """List the words of some lines that are outside comments and strings, whatever the language is."""
    return set(WORD.findall(_POSSIBLE_PROSE.sub(b"", fragment)))


def is_in_prose(language: Language, text: bytes, offset: int) -> bool:
    """Tell whether the line that starts at `offset` does so inside a comment or a string."""
    return bisect_left(_long_prose(language, text), offset) % 2 == 1


@lru_cache(maxsize=32)
def _long_prose(language: Language, text: bytes) -> list[int]:
    """List the offsets at which each comment or string that may take several lines starts and ends."""
    if language.is_like_c:
        pattern = rb"/\*.*?(?:\*/|\Z)|R" + RAW_STRING
    elif language in (Language.PYTHON, Language.STARLARK):
        pattern = LONG_STRING
    else:
        return []
    return [offset for match in re.finditer(pattern, text, re.DOTALL) for offset in match.span()]


def split_arguments(code: bytes, start: int) -> tuple[list[bytes], int]:
    """Split C++ that has no comments at its commas, from `start` to the closing bracket or a semicolon outside any.

    Return the parts, each with single spaces, and the offset after that bracket or semicolon. `f()` has no parts.
    """
    parts, depth = [], 0
    for sign in _PUNCTUATION.finditer(code, start):
        if sign[0] in b"({[":
            depth += 1
        elif sign[0] in b")}]":
            depth -= 1
        if depth < 0 or (depth == 0 and sign[0] in (b",", b";")):
            parts.append(b" ".join(code[start : sign.start()].split()))
            start = sign.end()
            if sign[0] != b",":
                break
    return list(filter(None, parts)), start


def words_of(text: bytes) -> frozenset[bytes]:
    return frozenset(text.translate(_SPACE_FOR_SIGNS).split())


def occurrences(text: bytes, word: bytes) -> Iterator[int]:
    """Find each offset at which `word` stands as a whole word."""
    return _word_finder(text).find(word)


@lru_cache(maxsize=32)
def _word_finder(text: bytes) -> "_WordFinder":
    return _WordFinder(text)


class _WordFinder:
    """Searches one text. Once that has cost as much as an index of all its words would, it makes the index."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._searches = 0

    @cached_property
    def _index(self) -> dict[bytes, list[int]]:
        index = defaultdict(list)
        for match in WORD.finditer(self._text):
            index[match[0]].append(match.start())
        return index

    def find(self, word: bytes) -> Iterator[int]:
        self._searches += 1
        if self._searches > _MOST_SEARCHES and WORD.fullmatch(word):
            yield from self._index.get(word, ())
            return
        text, start = self._text, -1
        while (start := text.find(word, start + 1)) >= 0:  # This is far quicker than a pattern with `\b`.
            if _WORD_START.match(text, start) and _WORD_END.match(text, start + len(word)):
                yield start


def tokens(text: bytes) -> list[bytes]:
    """Split text of any language into words, signs, strings and line comments."""
    return _TOKEN.findall(text.rstrip())


def spaced_tokens(text: bytes) -> list[tuple[bytes, bytes]]:
    """List each token with the white space before it. What follows the last token is left out."""
    return _SPACED_TOKEN.findall(text.rstrip())


def list_item(line: bytes) -> bytes | None:
    """Return the item on an `#include` line, or on a line of a list of strings such as BUILD deps."""
    match = _LIST_ITEM.fullmatch(line)
    return match and (match[1] or match[2])


def item_order(item: bytes) -> tuple[int, list[bytes]]:
    """Return the key that sorts what `list_item` gives: includes as clang-format does, and labels as buildifier does.

    System headers come before others. Files come before `:local`, `//package` and `@repository` labels.
    """
    if item.startswith(b"#"):
        return item.endswith(b'"'), [item[:-1]]
    rank = sum(rank for rank, start in enumerate(_LABEL_STARTS, 1) if item.startswith(start))
    return rank, re.split(rb"[.:]", item.strip(b'"'))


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
    return 2 * len(left & right) / max(len(left) + len(right), 1)


def kept(old: bytes, new: bytes) -> float:
    """Measure the share of `old` that is still in `new`."""
    before = substance(old)
    if not before:
        return 1
    return len(before & substance(new)) / len(before)
