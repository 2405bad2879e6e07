"""Answers, from a file's source, two questions about its functions that its object cannot."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from xlapatch.builds.quick.settings import Conditional
from xlapatch.builds.toolchain.llvm_layouts import without_arguments
from xlapatch.diffs.scopes import last_word, scope_at

# A declaration begins its statement, with nothing but a type before the name. Anything else is a use.
_DECLARED = re.compile(
    rb"(?:^|[;{}\n])[ \t]*(?!return\b|else\b)[\w:]+(?:[ \t]*<[^;()=]*>|[ \t]+[\w:]+|[*&])*\s+(?:\w+::)*$"
)
_CONTEXT = 200


def brief(signature: str) -> str:
    """A demangled name without its parameters, its template arguments and its return type."""
    name = without_arguments(signature.replace("(anonymous namespace)::", ""))
    name = re.sub(r"\[abi:\w+\]", "", name).partition("(")[0]
    return name if " for " in name or "operator" in name else name.rpartition(" ")[2]


def may_call(functions: Iterable[str], method: str, texts: Sequence[bytes]) -> bool:
    """Whether one of `functions` may call the virtual `method`, which an object shows only as some indirect call.

    Both are demangled names, and `texts` are the file and its headers.
    """
    word = last_word(brief(method))
    if not word.isidentifier() or word == "operator":  # A destructor or an operator is called without being named.
        return True
    parts = {part for function in functions for part in brief(function).split("::")}
    for text in texts:
        for use in re.finditer(rb"%s\b" % word.encode(), text):
            before = text[max(use.start() - _CONTEXT, 0) : use.start()]
            in_comment = b"//" in before.rpartition(b"\n")[2]
            if not (in_comment or re.search(rb"\w$", before) or _DECLARED.search(before)):
                scope = scope_at(text, text.count(b"\n", 0, use.start()))
                if not scope or last_word(scope.name) in parts:
                    return True
    return False


def holding(conditionals: Iterable[Conditional], functions: Collection[str], text: bytes) -> Iterator[tuple[str, str]]:
    """Each of `functions`, which are demangled names, that holds one of `conditionals`; with that one's macro."""
    words = {last_word(brief(function)) for function in functions}
    for conditional in conditionals:
        scopes = (scope_at(text, line) for line in range(conditional.start, conditional.end))
        for name in sorted({scope.name for scope in scopes if scope and last_word(scope.name) in words}):
            yield name, conditional.macro
