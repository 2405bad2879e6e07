"""`test`, `[ ]` and `[[ ]]`, with one test in each."""

import operator
import os
import re

from xlapatch.errors import BadInput
from xlapatch.profiles.expand import Expander
from xlapatch.profiles.patterns import Pattern
from xlapatch.profiles.state import State, text_of
from xlapatch.profiles.syntax import Word, not_understood, plain

_OF_FILES = {"-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir}
_OF_TEXT = ("=", "==", "!=")
_OF_NUMBERS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def single_brackets(state: State, words: list[str], where: str) -> bool:
    if len(words) == 3 and words[1] in _OF_TEXT:
        return (words[0] == words[2]) != (words[1] == "!=")
    if len(words) == 3 and words[1] in _OF_NUMBERS:
        for word in words[::2]:
            if not re.fullmatch(r" *[-+]?[0-9]{1,18} *", word):
                raise BadInput(f"'{word[:60]}' is not a whole number", "Give the variable a default: ${N:-1}.", where)
        return bool(_OF_NUMBERS[words[1]](int(words[0]), int(words[2])))
    if len(words) < 2:
        return any(words)
    if words[0] == "!" and len(words) <= 4 and words[1] not in ("-a", "-o"):
        return not single_brackets(state, words[1:], where)
    return _unary(state, words[0] if len(words) == 2 else None, words[-1], where)


def double_brackets(expander: Expander, words: list[Word], where: str) -> bool:
    """Here operators count only when written out, nothing is split, and the right of `==` is a pattern."""
    written = [plain(word) for word in words]
    if written[:1] == ["!"]:
        return not double_brackets(expander, words[1:], where)
    values = [expander.value(word) for word in words]
    texts = [text_of(value) for value in values]
    if len(words) == 3 and written[1] in _OF_TEXT:
        return Pattern(values[2], where).matches(texts[0]) != (written[1] == "!=")
    if len(words) == 3 and written[1] in _OF_NUMBERS:
        return bool(_OF_NUMBERS[texts[1]](expander.number(texts[0], where), expander.number(texts[2], where)))
    if len(words) == 1 and not re.fullmatch("-[a-zA-Z]", written[0] or ""):
        return bool(texts[0])
    return _unary(expander.state, written[0] if len(words) == 2 else None, "".join(texts[1:]), where)


def _unary(state: State, test: str | None, operand: str, where: str) -> bool:
    if test in ("-n", "-z"):
        return bool(operand) == (test == "-n")
    if test in _OF_FILES:
        return bool(operand) and _OF_FILES[test](os.path.join(state.folder, operand))
    hint = f"Put quotes around variables, and use one of -n -z {' '.join((*_OF_FILES, *_OF_TEXT, *_OF_NUMBERS))}."
    raise not_understood("this test", where, hint)
