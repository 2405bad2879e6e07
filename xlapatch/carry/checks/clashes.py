"""Finds where a merged patch and upstream's changes are each right alone, and wrong together.

Each check compares the merged result with the patch as it was written, and reports only what is new. So a line that
the readers of `source` get wrong raises no alarm, as long as they get it wrong on both sides.
"""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from heapq import nsmallest
from typing import NamedTuple

from xlapatch.carry.checks.comparison import Comparison, added_runs, is_source, patched_files
from xlapatch.carry.checks.lookup import Lookup, mismatches
from xlapatch.carry.checks.paths import exists, locate
from xlapatch.carry.merge import BASE_MARK, END_MARK, OURS_MARK, THEIRS_MARK
from xlapatch.carry.verdicts import MergeResult, Method, Note
from xlapatch.diffs.lines import line_edits
from xlapatch.source.definitions import Definition, doubled
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import HEADERS, SUFFIXES, Language, is_build_file
from xlapatch.source.names import Source, recalled, source_of
from xlapatch.source.outline import line_at
from xlapatch.source.targets import Label, build_file_of, labels_in, loads_in, target_names
from xlapatch.source.tokens import occurrences
from xlapatch.system.text import decode, lines_of
from xlapatch.system.trees import FileChange, parents

_PIN = re.compile(
    rb'\b\w*(?:commit|version|tag|strip_prefix|sha256|integrity)\s*=\s*"([^"\n]*\d[^"\n]*)"', re.IGNORECASE
)
_MARKERS = re.compile(rb"%b|%b.*?%b|%b" % tuple(map(re.escape, (OURS_MARK, BASE_MARK, THEIRS_MARK, END_MARK))), re.S)
_MOST_USERS_NAMED = 3
_MOST_USERS_READ = 200


def duplicates(result: MergeResult, comparison: Comparison) -> Iterator[Note]:
    """Find what the patch's lines define, and a merged file has a second time."""
    for file in patched_files(result.change):
        origin = comparison.written_as(file)
        if origin and origin.text == file.text:
            continue
        pairs = doubled(comparison.target.source(file.path), file.path, file.added)
        if pairs and origin:
            as_written = {
                ours.what for ours, _ in doubled(comparison.base.source(origin.path), origin.path, origin.added)
            }
            pairs = [pair for pair in pairs if pair[0].what not in as_written]
        yield from _duplicate_notes(file.path, pairs)


def taken_numbers(result: MergeResult, comparison: Comparison) -> Iterator[Note]:
    """Find the numbers that both sides gave out in a proto that conflicts, as two new fields at its end do."""
    for path, file in result.marked.items():
        if file and Language.of(path) is Language.PROTO:
            both_sides = _MARKERS.sub(lambda match: b"\n" * match[0].count(b"\n"), file.data)
            ours = added_runs(comparison.unpatched.text(path), both_sides)
            pairs = doubled(source_of(both_sides, Language.PROTO), path, ours)
            yield from _duplicate_notes(path, [pair for pair in pairs if pair[0].name != pair[1].name])


def _duplicate_notes(path: str, pairs: Iterable[tuple[Definition, Definition]]) -> Iterator[Note]:
    given_out = set()
    for ours, other in pairs:
        text = f"{ours.what} is there twice: the patch's on {_place(ours)}, and another on {_place(other)}"
        if free := next((number for number in ours.free_numbers if (ours.place, number) not in given_out), None):
            text += f"; {free} is free"
            given_out.add((ours.place, free))
        yield Note(Method.DUPLICATE, path, text)


def _place(definition: Definition) -> str:
    if definition.name:
        return f"line {definition.line + 1} ({definition.name})"
    return f"line {definition.line + 1}"


def moved_dependencies(result: MergeResult, comparison: Comparison) -> Iterator[Note]:
    """Find each patch for a dependency that the patch adds or edits, where upstream has moved that dependency's pin."""
    for file in result.change:
        if not file.new or not file.new_path.endswith((".patch", ".diff")):
            continue
        workspaces = (f"{folder}/workspace.bzl" for folder in parents(file.new_path))
        if not (workspace := next(filter(comparison.target.has, workspaces), None)):
            continue
        old, new = (_PIN.findall(tree.text(workspace)) for tree in (comparison.base, comparison.target))
        if old and new and old != new:
            dependency = posixpath.basename(posixpath.dirname(workspace))
            moves = (f" from {_short(one)} to {_short(two)}" for one, two in zip(old, new, strict=False) if one != two)
            text = f"{workspace} moved {dependency}{next(moves, '')}, and {posixpath.basename(file.new_path)}"
            yield Note(Method.DEPENDENCY_MOVED, file.new_path, f"{text} was not tried on it")


def _short(pin: bytes) -> str:
    return re.sub("(?<=[0-9a-f]{10})[0-9a-f]{20,}", "", decode(pin))


class _Break(NamedTuple):
    """A line that needs something which the patch takes from the file at `path`."""

    path: str | None
    what: str
    line: int


def still_used(result: MergeResult, comparison: Comparison) -> Iterator[Note]:
    """Find the lines that upstream has gained, and that need a name, a header or a target which the patch takes away.

    A line that the base has too is left alone, since the patch's author saw it, and a later patch may mend it.
    """
    if result.conflicts:
        return  # The files that conflict may be the very ones that stop using a name.
    edited = {file.old_path: file for file in result.change if file.old and is_source(file.old)}
    old_paths = {file.new_path: path for path, file in edited.items()}
    users: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for user, words in sorted(_suspects(edited, comparison).items()):
        now, then = (_lines_with(tree.source(user), words) for tree in (comparison.target, comparison.base))
        gained = Counter(now.values()) - Counter(then.values())
        lines = {index: line for index, line in now.items() if line in gained}
        if not lines:
            continue
        find_breaks = _breaks_in_cpp if Language.of(user) is Language.CPP else _breaks_in_starlark
        for path, what, line in find_breaks(user, old_paths.get(user, user), lines, words, comparison):
            if path in edited:
                users[edited[path].new_path, what].setdefault(user, line)
    for (path, what), places in users.items():
        listed = ", ".join(f"{user}:{places[user] + 1}" for user in list(places)[:_MOST_USERS_NAMED])
        if len(places) > _MOST_USERS_NAMED:
            listed += f" and in {len(places) - _MOST_USERS_NAMED} more files"
        yield Note(Method.STILL_USED, path, f"the patch {what}, which the target uses at {listed}")


def _suspects(edited: dict[str, FileChange], comparison: Comparison) -> dict[str, frozenset[bytes]]:
    """Map each file that may use what the patch takes away to the words that such a use would have."""
    suspects: dict[str, frozenset[bytes]] = defaultdict(frozenset)
    shared: dict[Language, set[bytes]] = defaultdict(set)  # What other files may use, by their language.
    for path, file in edited.items():
        old, new = comparison.unpatched.source(path), comparison.target.source(file.new_path)
        lost = _lost_names(old, new)
        if lost and old.language is not Language.PROTO:
            suspects[file.new_path] |= lost
        if path.endswith((*HEADERS, ".proto")):
            shared[Language.CPP].update(name for name in lost if any(one.is_visible for one in old.declarations(name)))
            if not comparison.target.has(path):
                shared[Language.CPP].add(os.fsencode(posixpath.basename(path)))
        elif path.endswith(".bzl"):
            shared[Language.STARLARK] |= lost
        elif is_build_file(path):
            gone = target_names(old.data) - target_names(comparison.target.text(path))
            shared[Language.STARLARK].update(map(os.fsencode, gone))
    for language, words in shared.items():
        for user in _files_using(words, language, edited, comparison):
            suspects[user] |= words
    return suspects


def _files_using(words: set[bytes], language: Language, near: Iterable[str], comparison: Comparison) -> list[str]:
    """List the files of the target that may have one of `words`. With no history, only the series' are known."""

    def distance(path: str) -> int:
        return -max(len(posixpath.commonprefix([path, other])) for other in near)

    paths = [path for path in comparison.target.writes if path.endswith(SUFFIXES[language])]
    if words and (history := comparison.history):
        using = history.files_using(history.commits.end, map(os.fsdecode, words), language)
        paths += nsmallest(_MOST_USERS_READ, filter(history.commits.positions.__contains__, using), key=distance)
    return paths


def _breaks_in_cpp(
    user: str, old_path: str, lines: dict[int, bytes], words: frozenset[bytes], comparison: Comparison
) -> Iterator[_Break]:
    before, after = Lookup(comparison.unpatched, old_path), Lookup(comparison.target, user)
    references = after.source.references(words, tuple(range(index, index + 1) for index in lines))
    for reference, old, new in mismatches(references, before, after):
        yield _Break(old.path, f"changes {old}" if new else f"removes {os.fsdecode(reference.name)}", reference.line)
    for index, line in lines.items():
        for header in before.tree.resolve_all(includes_in(line, with_angles=True), user):
            if not after.tree.has(header):
                yield _Break(header, f"removes {header}", index)


def _breaks_in_starlark(
    user: str, old_path: str, lines: dict[int, bytes], words: frozenset[bytes], comparison: Comparison
) -> Iterator[_Break]:
    """This serves for Python too, whose names are followed only within their own file."""
    before, after = comparison.unpatched, comparison.target
    for index, line in lines.items():
        for name in sorted(words & after.source(user).uses((range(index, index + 1),)).names):
            if before.source(old_path).exports(name) and not after.source(user).exports(name):
                yield _Break(old_path, f"removes {os.fsdecode(name)}", index)
        for label in (locate(os.fsdecode(text), user) for text in labels_in(line)):
            if label and exists(label, before) and not exists(label, after):
                yield _Break(build_file_of(label.package, before.has), f"removes the target {label}", index)
    for load in loads_in(after.text(user)):
        label, name = Label.parse(load.label, posixpath.dirname(user)), os.fsencode(load.symbol)
        if not label or not any(b'"%b"' % name in line for line in lines.values()):
            continue
        if before.source(label.path).exports(name) and not after.source(label.path).exports(name):
            yield _Break(label.path, f"removes {load.symbol}", load.line)


@recalled
def _lines_with(source: Source, words: frozenset[bytes]) -> dict[int, bytes]:
    indexes = {line_at(source.data, offset) for word in words for offset in occurrences(source.data, word)}
    return {index: lines_of(source.data)[index].strip() for index in sorted(indexes)}


def _lost_names(old: Source, new: Source) -> frozenset[bytes]:
    """List the names of which the patch takes away or changes a declaration in one file."""
    if old.language is Language.TEXT:
        return frozenset()
    if old.language is not Language.CPP:
        return old.declared() - new.declared()
    # The name of a function stands some lines above a parameter that changes.
    runs = tuple(range(_statement_start(old, edit.start), edit.end) for edit in line_edits(old.data, new.data))
    return frozenset(name for name in old.declared_in(runs) if old.identities(name) - new.identities(name))


@recalled
def _statement_start(source: Source, line: int) -> int:
    while line and source.code_lines[line - 1].rstrip().endswith((b",", b"(")):
        line -= 1
    return line
