"""Answers, from a file's source, the questions about its functions that its object cannot."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from xlapatch.builds.quick.bazel_macros import Conditional
from xlapatch.builds.toolchain.llvm_layouts import without_arguments
from xlapatch.source import tokens
from xlapatch.source.languages import Language
from xlapatch.source.outline import last_word, scope_at, scopes_named, text_of

# A declaration begins its statement, with nothing but a type before the name. Anything else is a use.
_DECLARED = re.compile(
    rb"(?:^|[;{}\n])[ \t]*(?!return\b|else\b)[\w:]+(?:[ \t]*<[^;()=]*>|[ \t]+[\w:]+|[*&])*\s+(?:\w+::)*$"
)
_CONTEXT = 200
_RESULT = re.compile(rb"\breturn\b([^;]+);|(\w*(?:RETURN|RET_CHECK)\w*)")


def brief(signature: str) -> str:
    """Return a demangled name without its parameters, its template arguments and its return type."""
    name = without_arguments(signature.replace("(anonymous namespace)::", ""))
    name = re.sub(r"\[abi:\w+\]", "", name).partition("(")[0]
    if " for " in name or "operator" in name:
        return name
    return name.rpartition(" ")[2]


def may_call(functions: Iterable[str], method: str, texts: Sequence[bytes]) -> bool:
    """Return True if one of `functions` may call the virtual `method`, which an object shows as some indirect call.

    Both are demangled names, and `texts` are the file and its headers.
    """
    word = last_word(brief(method))
    if not word.isidentifier() or word == "operator":  # A destructor or an operator is called without being named.
        return True
    parts = {part for function in functions for part in brief(function).split("::")}
    for text in texts:
        if word.encode() not in text:
            continue
        code = tokens.code_of(text, Language.CPP)
        for offset in tokens.occurrences(code, word.encode()):
            if not _DECLARED.search(code[max(offset - _CONTEXT, 0) : offset]):
                scope = scope_at(text, code.count(b"\n", 0, offset))
                if not scope or last_word(scope.name) in parts:
                    return True
    return False


def holding(conditionals: Iterable[Conditional], functions: Collection[str], text: bytes) -> Iterator[tuple[str, str]]:
    """Find each of `functions`, which are demangled names, that holds one of `conditionals`; with that one's macro."""
    words = {last_word(brief(function)) for function in functions}
    for conditional in conditionals:
        scopes = (scope_at(text, line) for line in range(conditional.start, conditional.end))
        for name in sorted({scope.name for scope in scopes if scope and last_word(scope.name) in words}):
            yield name, conditional.macro


def keeps_its_callers(function: str, stock: bytes, patched: bytes) -> bool:
    """Return True unless the optimiser may have built something of the stock `function` into a caller that calls it.

    It passes garbage for a parameter that the function ignores, and assumes a result that is always the same.
    """
    old, new = (list(_definitions(function, text)) for text in (stock, patched))
    if not old or len(old) != len(new):
        return False
    for (head, old_body), (_, new_body) in zip(old, new, strict=True):
        newly_used = tokens.words_of(new_body) - tokens.words_of(old_body)
        if newly_used.intersection(re.findall(rb"(\w+)\s*[,)]", head)):
            return False
        old_results, new_results = (set(_RESULT.findall(body)) for body in (old_body, new_body))
        if len(old_results) == 1 and new_results != old_results:
            return False
    return True


def _definitions(function: str, text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Give the head and the body of each overload."""
    for scope in scopes_named(text, last_word(brief(function)), any_class=True):
        head, _, body = tokens.code_of(text_of(text, scope), Language.CPP).partition(b"{")
        yield head, body
