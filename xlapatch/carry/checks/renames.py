"""Tells from the two versions of a file, before and after one commit, whether that commit renamed something.

That a caller now uses another name shows nothing: a test may have switched to any other setting. A wrong name that
compiles is worse than a missing one. So the callers only suggest a name, and its declaration must bear that out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

from xlapatch.diffs.lines import diff, edits_meeting, line_edits, lines_of
from xlapatch.source.declarations import Declaration
from xlapatch.source.names import Source
from xlapatch.source.outline import scope_at, squeezed, text_of
from xlapatch.source.tokens import IDENTIFIER, similarity, split_arguments, tokens

_AGREEMENT = 0.8
_LEAST_USES_OF_MACRO = 3
_SHORTEST_BODY = 4  # In lines, with its head and its end.
_SAME_BODY = 0.5


class Vote(Enum):
    """What an edit did to a use of a name, where it did not simply write another name."""

    REWRITTEN = auto()
    OTHER_ARGUMENTS = auto()
    """It wrote another name, and changed the number of arguments too."""


def substitutions(old_text: bytes, new_text: bytes, name: bytes) -> Iterator[bytes | Vote]:
    """For each use of `name` that was edited, give the identifier that took its place. Deleted lines are left out."""
    old_lines, new_lines = lines_of(old_text), lines_of(new_text)
    for edit in line_edits(old_text, new_text):
        text = b"".join(old_lines[edit.start : edit.end])
        if name in text and edit.added:
            yield from _votes(_code(text), _code(b"".join(new_lines[edit.new_start : edit.new_end])), name)


def _votes(old: list[bytes], new: list[bytes], name: bytes) -> Iterator[bytes | Vote]:
    changes = diff(old, new)
    swapped = {change.start: change.new_start for change in changes if change.end - change.start == change.added == 1}
    changed = {index for change in changes for index in range(change.start, change.end)}
    is_rewritten = 2 * (len(changed) - len(swapped)) > len(old)
    for index in sorted(index for index in changed if old[index] == name):
        at = swapped.get(index)
        is_requalified = old[index - 1 : index] == [b":"] and not changed.isdisjoint(range(index - 3, index))
        if at is None or is_rewritten or is_requalified or not IDENTIFIER.fullmatch(new[at]):
            yield Vote.REWRITTEN
        elif _argument_count(old, index) == _argument_count(new, at):
            yield new[at]
        else:
            yield Vote.OTHER_ARGUMENTS


def _code(text: bytes) -> list[bytes]:
    return [token for token in tokens(text) if not token.startswith((b"//", b"# ")) and token != b"\\"]


def _argument_count(words: Sequence[bytes], index: int) -> int:
    """Count the arguments of the call at `index`. It may run on beyond the edited lines, or be no call."""
    if words[index + 1 : index + 2] not in ([b"("], [b"{"]) or words[index - 1] in (b"class", b"struct", b"enum"):
        return 0
    return len(split_arguments(b" ".join(words[index + 2 :]) + b")", 0)[0])


def agreed(votes: Iterable[bytes | Vote]) -> bytes | None:
    """Return the name that nearly all uses were changed to, with nothing else changed."""
    counts = Counter(votes)
    names = Counter({vote: count for vote, count in counts.items() if isinstance(vote, bytes)})
    for name, count in names.most_common(1):
        if count >= _AGREEMENT * names.total() and count > counts[Vote.REWRITTEN] and not counts[Vote.OTHER_ARGUMENTS]:
            return name
    return None


def is_converted_macro(name: bytes, new: bytes, votes: Sequence[bytes | Vote]) -> bool:
    """Tell whether several uses of a macro were changed to the macro `new`, and none to anything else."""
    is_everywhere = votes.count(new) >= _LEAST_USES_OF_MACRO and set(votes) <= {new, Vote.REWRITTEN}
    return is_everywhere and name.isupper() and new.isupper()


def is_renamed(declarer: Source, before: Source, after: Source, name: bytes, new: bytes) -> bool:
    """Tell whether a declaration of `name` in `declarer` became one of `new`, as a file went from `before` to `after`.

    That file may be `declarer` itself. The two declarations must be the same but for the name. If they have a body,
    then that must be alike too, and otherwise the one must stand in the other's place.
    """
    known = {_signature(declaration, new, new) for declaration in before.declarations(new)}
    gained = {_signature(declaration, new, new): declaration for declaration in after.declarations(new)}
    for old in declarer.declarations(name):
        signature = _signature(old, name, new)
        if signature in known or signature not in gained:
            continue
        line = gained[signature].line
        if body := _body(declarer, old.line):
            return similarity(body.replace(name, new), _body(after, line)) >= _SAME_BODY
        if declarer is before:
            edits = edits_meeting(line_edits(before.data, after.data), old.line, old.line + 1)
            return any(edit.start <= old.line < edit.end and edit.new_start <= line < edit.new_end for edit in edits)
    return False


def _signature(declaration: Declaration, name: bytes, new: bytes) -> bytes:
    text = b"%b::%b %b" % (declaration.owner, declaration.text, declaration.ending)
    return squeezed(re.sub(rb"\b%b\b" % name, new, text))


def _body(source: Source, line: int) -> bytes:
    """Return the definition whose head is at `line`, if it has a body of some length."""
    scope = scope_at(source.code, line)
    if not scope or scope.end - scope.start < _SHORTEST_BODY or line - scope.start > 1:
        return b""
    if line > scope.start and b"{" in source.code_lines[scope.start]:
        return b""  # That is the first line of a body, and not the second of a head.
    return text_of(source.code, scope).partition(b"{")[2]


def aliased(code: bytes, name: bytes) -> bytes | None:
    """Return the name that `name` merely stands for: as a type alias, or as a macro or function that only calls it."""
    alias = rb"using %b\s*(?:\[\[[^\]]*\]\]\s*|[A-Z_]+\([^()]*\)\s*)?=\s*(\w+);" % name
    macro = rb"#define %b\(([^()]*)\)[\s\\]+(\w+)\(([^()]*)\)[ \t]*\r?\n" % name
    function = rb"[\w>*&]\s+%b\(([^()]*)\)[\s\w]*\{\s*(?:return\s+)?(\w+)\(([^()]*)\);\s*\}" % name
    if match := re.search(alias, code):
        return match[1]
    if match := re.search(macro, code) or re.search(function, code):
        parameters = re.findall(rb"(\w+|\.\.\.)\s*(?:,|$)", match[1])
        if b",".join(parameters) == squeezed(match[3]).replace(b"__VA_ARGS__", b"..."):
            return match[2]
    return None
