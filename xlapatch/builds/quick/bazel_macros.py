"""Finds where a file's meaning depends on how Bazel compiles it, and what the wheel shows of that.

A wheel does not say which macros each of its files was compiled with. Code under `#if XLA_ONEDNN` can be built only
if the wheel's machine code gives the answer away, and a patch that changes a target's flags cannot be followed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from xlapatch.builds.quick.libraries import Libraries
from xlapatch.builds.quick.objects import ObjectFile, differences
from xlapatch.builds.quick.reach import CODE_FOLDERS
from xlapatch.diffs.lines import line_edits
from xlapatch.errors import BadInput
from xlapatch.source.languages import Language
from xlapatch.source.outline import scope_of
from xlapatch.source.targets import read_targets
from xlapatch.system.trees import FileChange, Tree

_FLAG_KEYS = ("copts", "cxxopts", "defines", "local_defines", "alwayslink")
_DEFINED_BY_BAZEL = re.compile(rb'"(?:-D)?([A-Z][A-Z0-9]*_[A-Z0-9_]+)["=]')
_SETTLED = re.compile(r"PLATFORM_\w+|IS_MOBILE_PLATFORM")
"""These have one value on Linux, whatever Bazel is told."""
_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(if|elif|endif)((?:.*\\\n)*.*)", re.MULTILINE)


@dataclass(frozen=True)
class Conditional:
    """The lines from an `#if` to its `#endif`, counted from 0, and one macro that it tests."""

    macro: str
    start: int
    end: int


class BazelMacros:
    """The macros that some BUILD or .bzl file of the checkout may define."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    @cached_property
    def _names(self) -> set[str]:
        paths = (path for folder in CODE_FOLDERS for path in self._tree.files_under(folder))
        files = (self._tree.get(path) for path in paths if Language.of(path) is Language.STARLARK)
        names = {name.decode() for file in files if file for name in _DEFINED_BY_BAZEL.findall(file.data)}
        return {name for name in names if not _SETTLED.fullmatch(name)}

    def conditionals(self, text: bytes) -> Iterator[Conditional]:
        """Find the conditionals in `text` that test such a macro."""
        open_ones: list[tuple[int, set[str]]] = []
        for directive in _DIRECTIVE.finditer(text):
            line = text.count(b"\n", 0, directive.start())
            if directive[1] == b"if":
                open_ones.append((line, set()))
            if open_ones and directive[1] == b"endif":
                start, words = open_ones.pop()
                yield from (Conditional(macro, start, line) for macro in sorted(words & self._names))
            elif open_ones:
                open_ones[-1][1].update(map(bytes.decode, re.findall(rb"\w+", directive[2].partition(b"//")[0])))

    def around_edits(self, file: FileChange, *, whole_functions: bool) -> set[str]:
        """Name the macros that decide over an edited line, or else over any line of an edited function."""
        old, new = (getattr(side, "data", b"") for side in (file.old, file.new))
        edits = line_edits(old, new)
        found = set()
        for text, spans in ((old, [edit[:2] for edit in edits]), (new, [edit[2:] for edit in edits])):
            conditionals = list(self.conditionals(text))
            if conditionals and whole_functions:
                spans += [(scope.start, scope.end) for span in spans if (scope := scope_of(text, span))]
            for start, end in spans:
                found |= {block.macro for block in conditionals if start <= block.end and end > block.start}
        return found


def was_defined(without: ObjectFile, with_macro: ObjectFile, wheel: Libraries) -> bool | None:
    """Work out from a stock file's two objects whether the wheel was compiled with a macro. Return None if in doubt.

    An object cannot be the wheel's if it alone needs a symbol that the wheel lacks. It must be, if it alone uses a
    symbol that the wheel's own copy of a differing function uses.
    """
    twins = [(without.defined[name], twin) for name, twin in with_macro.defined.items() if name in without.defined]
    differing = [twin for pair in twins if not (twin := pair[1]).is_weak and differences([pair])]
    used = {symbol for function in differing if function.is_code for symbol in wheel.used_by(function.name)}
    answers = set()
    for value, one, other in ((True, with_macro, without), (False, without, with_macro)):
        if (one.mentioned - other.mentioned) & used:
            answers.add(value)
        if not all(map(wheel.provides, one.undefined - other.mentioned)):
            answers.add(not value)
    if len(answers) == 1:
        return answers.pop()
    return None


def changed_flags(file: FileChange) -> str | None:
    """Say how a BUILD file's change compiles a target differently, as "`copts` of NAME"; or None if it does not."""
    if not (file.old and file.new):
        return None
    try:
        before = {target.name: target for target in read_targets(file.old.data)}
        for target in read_targets(file.new.data):
            for key in _FLAG_KEYS:
                if before.get(target.name, target).syntax(key) != target.syntax(key):
                    return f"`{key}` of {target.name}"
    except (BadInput, RecursionError):
        return "what cannot be read"
    return None
