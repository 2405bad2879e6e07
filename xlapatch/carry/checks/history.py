"""Finds the commit at which a name went, and learns from that commit's own edits what replaced the name.

That a caller now uses another name shows nothing: a test may have switched to any other setting. A wrong name that
compiles is worse than a missing one. So the callers only suggest a name, and its declaration must bear that out.
"""

import contextlib
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from heapq import nsmallest
from typing import NamedTuple

from xlapatch.carry.history import FileHistories, FileVersion
from xlapatch.diffs.lines import diff, line_edits
from xlapatch.repo.history import CommitStep, first_true
from xlapatch.repo.objects import MissingObject, files_using
from xlapatch.source.declarations import Declaration
from xlapatch.source.languages import GENERATORS, HEADERS, SUFFIXES, Language
from xlapatch.source.names import Source
from xlapatch.source.outline import scope_at, squeezed, text_of
from xlapatch.source.tokens import IDENTIFIER, similarity, split_arguments, tokens

_MOST_FILES_READ = 60
_ENOUGH_USES = 30
_AGREEMENT = 0.8
_LEAST_USES_OF_MACRO = 3
_SHORTEST_BODY = 4  # In lines, with its head and its end.
_SAME_BODY = 0.5


class Removal(NamedTuple):
    """The versions of a file just before and just after the step at which it lost a name."""

    before: FileVersion
    after: FileVersion
    step: CommitStep


class Vote(Enum):
    """What an edit did to a use of a name, where it did not simply write another name."""

    REWRITTEN = auto()
    OTHER_ARGUMENTS = auto()
    """It wrote another name, and changed the number of arguments too."""


Votes = list[bytes | Vote]


class History:
    """Answers questions about the commits from the base to the target. Any may raise MissingObject."""

    def __init__(self, commits: FileHistories) -> None:
        self.commits = commits
        self.repo = commits.repo
        self.text = commits.text

    def source(self, version: FileVersion) -> Source:
        return Source(lambda: self.text(version), Language.of(version.path), self.repo.memo, version.oid)

    def at_base(self, path: str) -> FileVersion:
        return self.commits.version_at(path, 0)

    def files_using(self, commit: str, words: Iterable[str], language: Language) -> list[str]:
        return files_using(self.repo, commit, words, SUFFIXES[language])

    def follow_file(self, path: str) -> tuple[CommitStep | None, str | None]:
        """Return the step at which `path` was last deleted, and the file's path in the target if that is certain."""
        step = next(map(self.commits.step_to, reversed(self.commits.positions.get(path, []))), None)
        with contextlib.suppress(MissingObject):
            last = self.commits.of(path)[-1]
            if last.blob and last.sure:
                return step, last.path
        return step, None

    def removal(self, start: FileVersion, has: Callable[[Source], bool]) -> Removal | None:
        """Find where `has` turns false for a file, wherever it moves."""
        return self.removal_among(self.commits.of(start.path, start.position), has)

    def removal_among(self, versions: Sequence[FileVersion], has: Callable[[Source], bool]) -> Removal | None:
        """Bisect some versions of a file for where `has` turns false. Return None if it holds for the last one."""

        def lacks(version: FileVersion) -> bool:
            return not has(self.source(version))

        if not lacks(versions[-1]) or lacks(versions[0]):
            return None
        first = first_true(versions, lacks)
        return Removal(versions[first - 1], versions[first], self.commits.step_to(versions[first].position))

    def last_mention(self, start: FileVersion, name: bytes) -> Removal | None:
        """Find where the code of a file stops mentioning `name`."""
        return self.removal(start, lambda source: source.mentions(name))

    def follow_declaration(self, start: FileVersion, name: bytes) -> Removal | str:
        """Follow a declaration from file to file. Return where it was removed, or the path that has it in the end."""
        while removal := self.removal(start, lambda source: source.exports(name)):
            gainers = self.gainers(removal, (*HEADERS, *GENERATORS), lambda source: source.exports(name))
            if not Language.of(start.path).is_like_c or not (gainer := next(gainers, None)):
                return removal
            start = gainer
        return self.commits.of(start.path, start.position)[-1].path

    def gainers(
        self, removal: Removal, suffixes: tuple[str, ...], has: Callable[[Source], bool]
    ) -> Iterator[FileVersion]:
        """List the other files for which the same step made `has` true."""
        for before, after in self._changed_with(removal, suffixes):
            if has(self.source(after)) and not has(self.source(before)):
                yield after

    def _changed_with(self, removal: Removal, suffixes: tuple[str, ...]) -> Iterator[tuple[FileVersion, FileVersion]]:
        """List the other files that the same step changed, those with the likeliest names first."""
        path, position, changes = removal.before.path, removal.after.position, removal.step.changes
        stem = posixpath.basename(path).partition(".")[0]

        def distance(other: str) -> tuple[bool, bool, int, str]:
            namesake = posixpath.basename(other).partition(".")[0] == stem
            return not namesake, bool(changes[other][0]), -len(posixpath.commonprefix([other, path])), other

        others = (other for other in changes if other != path and other.endswith(suffixes))
        for other in nsmallest(_MOST_FILES_READ, others, key=distance):
            old, new = changes[other]
            yield FileVersion(position - 1, other, old), FileVersion(position, other, new)

    def replacement(self, removal: Removal, name: bytes) -> bytes | None:
        """Return the new name of the very thing that `name` was, if the removing commit shows one."""
        question = "replacement", removal.step.arrives_at, removal.before, name
        return self.repo.memo.recall(question, lambda: self._learn(removal, name))

    def _learn(self, removal: Removal, name: bytes) -> bytes | None:
        declarer, votes = self.source(removal.before), self.votes(removal, name)
        new = agreed(votes)
        if new and (_is_converted_macro(name, new, votes) or self._is_same_thing(removal, declarer, name, new)):
            return new
        return _aliased(declarer, name)

    def _is_same_thing(self, removal: Removal, declarer: Source, name: bytes, new: bytes) -> bool:
        """Look for the renamed declaration, which may have moved too. In a backport, `new` may have been an alias."""
        others = ((self.source(one), self.source(two)) for one, two in self._changed_with(removal, HEADERS))
        return any(
            _aliased(before, new) == name or is_renamed(declarer, before, after, name, new)
            for before, after in ((declarer, self.source(removal.after)), *others)
            if after.mentions(new)
        )

    def votes(self, removal: Removal, name: bytes) -> Votes:
        """List what the removing commit did to each use of `name`."""
        language = Language.of(removal.before.path)
        if language is Language.PROTO:
            language = Language.CPP
        votes: Votes = []
        for old, new in (removal[:2], *self._changed_with(removal, SUFFIXES.get(language, ()))):
            if name in self.text(old):
                votes += substitutions(self.text(old), self.text(new), name)
            if len(votes) >= _ENOUGH_USES:
                break
        return votes


def substitutions(old_text: bytes, new_text: bytes, name: bytes) -> Votes:
    """For each use of `name` that was edited, give the identifier that took its place. Deleted lines are left out."""
    votes: Votes = []
    for edit in line_edits(old_text, new_text):
        text = b"".join(edit.removed_from(old_text))
        if name in text and edit.added:
            votes += _votes(_code(text), _code(b"".join(edit.added_in(new_text))), name)
    return votes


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


def agreed(votes: Votes) -> bytes | None:
    """Return the name that nearly all uses were changed to, with nothing else changed."""
    if Vote.OTHER_ARGUMENTS in votes:
        return None
    names = Counter(vote for vote in votes if isinstance(vote, bytes))
    for name, count in names.most_common(1):
        if count >= _AGREEMENT * names.total() and count > votes.count(Vote.REWRITTEN):
            return name
    return None


def _is_converted_macro(name: bytes, new: bytes, votes: Votes) -> bool:
    """Tell whether several uses of a macro were changed to the macro `new`, and none to anything else."""
    is_everywhere = votes.count(new) >= _LEAST_USES_OF_MACRO and set(votes) <= {new, Vote.REWRITTEN}
    return is_everywhere and name.isupper() and new.isupper()


def is_renamed(declarer: Source, before: Source, after: Source, name: bytes, new: bytes) -> bool:
    """Tell whether a declaration of `name` in `declarer` became one of `new`, as a file went from `before` to `after`.

    That file may be `declarer` itself. The two declarations must be the same but for the name. If they have a body,
    then that must be alike too, and otherwise the one must stand in the other's place.
    """

    def signature(declaration: Declaration) -> bytes:
        text = b"%b::%b %b" % (declaration.owner, declaration.text, declaration.ending)
        return squeezed(re.sub(rb"\b%b\b" % name, new, text))

    known = set(map(signature, before.declarations(new)))
    gained = {signature(declaration): declaration.line for declaration in after.declarations(new)}
    for old in declarer.declarations(name):
        line = gained.get(signature(old))
        if line is None or signature(old) in known:
            continue
        if body := _body(declarer, old.line):
            return similarity(body.replace(name, new), _body(after, line)) >= _SAME_BODY
        if declarer is before:
            edits = line_edits(before.data, after.data)
            return any(edit.start <= old.line < edit.end and edit.new_start <= line < edit.new_end for edit in edits)
    return False


def _body(source: Source, line: int) -> bytes:
    """Return the definition whose head is at `line`, if it has a body of some length."""
    scope = scope_at(source.code, line)
    if not scope or scope.end - scope.start < _SHORTEST_BODY or line - scope.start > 1:
        return b""
    if line > scope.start and b"{" in source.code_lines[scope.start]:
        return b""  # That is the first line of a body, and not the second of a head.
    return text_of(source.code, scope).partition(b"{")[2]


def _aliased(source: Source, name: bytes) -> bytes | None:
    """Return the name that `name` merely stands for: as a type alias, or as a macro or function that only calls it."""
    alias = rb"using %b\s*(?:\[\[[^\]]*\]\]\s*|[A-Z_]+\([^()]*\)\s*)?=\s*(\w+);" % name
    macro = rb"#define %b\(([^()]*)\)[\s\\]+(\w+)\(([^()]*)\)[ \t]*\r?\n" % name
    function = rb"[\w>*&]\s+%b\(([^()]*)\)[\s\w]*\{\s*(?:return\s+)?(\w+)\(([^()]*)\);\s*\}" % name
    if match := re.search(alias, source.code):
        return match[1]
    if match := re.search(macro, source.code) or re.search(function, source.code):
        parameters = re.findall(rb"(\w+|\.\.\.)\s*(?:,|$)", match[1])
        if b",".join(parameters) == squeezed(match[3]).replace(b"__VA_ARGS__", b"..."):
            return match[2]
    return None
