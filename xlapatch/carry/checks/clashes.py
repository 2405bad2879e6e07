"""Finds where a merged patch and upstream's changes are each right alone, and wrong together.

Each check compares the merged result with the patch as it was written, and reports only what is new. So a line that
the readers of `source` get wrong raises no alarm, as long as they get it wrong on both sides.
"""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from heapq import nsmallest
from itertools import chain

from xlapatch.carry.checks.comparison import Comparison, MissingName, PatchedFile, PatchedTree, is_source
from xlapatch.carry.checks.history import step_of, try_removal
from xlapatch.carry.checks.lookup import Lookup, Meaning, mismatches
from xlapatch.carry.merge import BASE_MARK, END_MARK, OURS_MARK, THEIRS_MARK
from xlapatch.carry.verdicts import Method, Note
from xlapatch.diffs.lines import line_edits, lines_of, texts_of
from xlapatch.repo.objects import files_using
from xlapatch.source.declarations import Declaration
from xlapatch.source.definitions import Definition, definitions
from xlapatch.source.languages import BUILD_FILES, HEADERS, SUFFIXES, Language, is_build_file
from xlapatch.source.names import Source, source_of
from xlapatch.source.outline import line_numbers
from xlapatch.source.targets import Label, labels_in, loads_in, target_names
from xlapatch.source.tokens import occurrences
from xlapatch.system.text import decode
from xlapatch.system.trees import Change, File, FileChange, Writes, parents

_PIN = re.compile(
    rb'\b\w*(?:commit|version|tag|strip_prefix|sha256|integrity)\s*=\s*"([^"\n]*\d[^"\n]*)"', re.IGNORECASE
)
_MARKERS = re.compile(rb"%b|%b.*?%b|%b" % tuple(map(re.escape, (OURS_MARK, BASE_MARK, THEIRS_MARK, END_MARK))), re.S)
_MOST_USERS_NAMED = 3
_MOST_USERS_READ = 200


def duplicates(file: PatchedFile, comparison: Comparison) -> Iterator[Note]:
    """Find what the patch's lines define, and the merged file has a second time."""
    origin = comparison.written_as(file)
    if origin and origin.text == file.text:
        return
    pairs = _doubled(comparison.target.source(file.path), file)
    if pairs and origin:
        as_written = {ours.what for ours, _ in _doubled(comparison.base.source(origin.path), origin)}
        pairs = [pair for pair in pairs if pair[0].what not in as_written]
    yield from _duplicate_notes(file.path, pairs)


def taken_numbers(marked: Writes, target: PatchedTree) -> Iterator[Note]:
    """Find the numbers that both sides gave out in a proto that conflicts, as two new fields at its end do."""
    for path, file in marked.items():
        if file and Language.of(path) is Language.PROTO:
            both_sides = _MARKERS.sub(lambda match: b"\n" * match[0].count(b"\n"), file.data)
            union = PatchedFile(FileChange(path, path, File(target.text(path)), File(both_sides)))
            pairs = _doubled(source_of(both_sides, Language.PROTO), union)
            yield from _duplicate_notes(path, [pair for pair in pairs if pair[0].name != pair[1].name])


def _duplicate_notes(path: str, pairs: Iterable[tuple[Definition, Definition]]) -> Iterator[Note]:
    given_out = set[tuple[object, int]]()
    for ours, other in pairs:
        text = f"{ours.what} is there twice: the patch's on {_place(ours)}, and another on {_place(other)}"
        if free := next((number for number in ours.free_numbers if (ours.place, number) not in given_out), None):
            text += f"; {free} is free"
            given_out.add((ours.place, free))
        yield Note(Method.DUPLICATE, path, text)


def _doubled(source: Source, file: PatchedFile) -> list[tuple[Definition, Definition]]:
    """Pair each definition in the added lines with another that it clashes with."""

    def search() -> list[tuple[Definition, Definition]]:
        added = set().union(*file.added)
        alike = defaultdict(list)
        for definition in definitions(source, file.path, file.added):
            alike[definition.what, definition.place].append(definition)
        pairs = {}
        for group in alike.values():
            for ours in (definition for definition in group if definition.line in added):
                others = (other for other in group if other.line != ours.line and ours.clashes_with(other))
                if other := next(others, None):
                    pairs[ours.what, frozenset((ours.line, other.line))] = ours, other
        return sorted(pairs.values(), key=lambda pair: (pair[0].line, pair[0].what))

    return source.recall(("doubled", file.path, *file.added), search)


def _place(definition: Definition) -> str:
    if definition.name:
        return f"line {definition.line + 1} ({definition.name})"
    return f"line {definition.line + 1}"


def changed_references(file: PatchedFile, comparison: Comparison) -> Iterator[Note | MissingName]:
    """Find the references in the patch's lines whose declaration has changed, or has gone though namesakes remain."""
    origin = comparison.written_as(file)
    if not origin or file.language is not Language.CPP:
        return
    before, after = Lookup(comparison.base, origin.path), Lookup(comparison.target, file.path)
    # A line that someone has rewritten by hand was written for the target.
    as_written, lines = set(map(bytes.strip, lines_of(origin.text))), lines_of(file.text)
    uses = after.source.uses(file.added)
    macros = filter(bytes.isupper, uses.called)  # Another library may define one that XLA no longer does.
    references = after.source.references(uses.names.difference(macros), file.added)
    references = [reference for reference in references if lines[reference.line].strip() in as_written]
    for reference, old, new in mismatches(references, before, after):
        if old.declaration.block is not None:
            continue  # Local variables have a search of their own.
        has = partial(_has_declaration, reference.name, old.declaration)
        removal = try_removal(comparison.history, old.path, ("declares", reference.name, old.declaration.identity), has)
        if new:
            text = f"line {reference.line + 1} was written for {_quoted(old)}"
            if removal and removal.step.commit:
                text += f", which {removal.step.commit[:10]} changed"
            text += f"; {new.path}:{new.declaration.line + 1} has {_quoted(new)}"
            yield Note(Method.CHANGED_DECLARATION, file.path, text)
        elif has(comparison.base.stock.source(old.path)) and not after.cannot_read(reference.name):
            yield MissingName(reference.name, step=step_of(removal))


def _has_declaration(name: bytes, declaration: Declaration, source: Source) -> bool:
    return any(other.identity == declaration.identity for other in source.declarations(name))


def _quoted(meaning: Meaning) -> str:
    template = b""
    if meaning.declaration.template:
        template = b"template <%b> " % b", ".join(meaning.declaration.template)
    return f"`{decode(template + meaning.declaration.text, 'replace')}`"


class StillUsed:
    """Finds the lines that upstream has gained, and that need a name, a header or a target which the patch takes away.

    A line that the base has too is left alone, since the patch's author saw it, and a later patch may mend it.
    """

    def __init__(self, change: Change, unpatched: PatchedTree, comparison: Comparison) -> None:
        self._change = [file for file in change if file.old and is_source(file.old)]
        self._unpatched = unpatched
        self._comparison = comparison

    def notes(self) -> Iterator[Note]:
        users = defaultdict(list)
        for path, what, user, line in chain(
            self._of_names(), self._of_headers(), self._of_targets(), self._of_bindings()
        ):
            users[path, what].append(f"{user}:{line + 1}")
        for (path, what), places in users.items():
            listed = ", ".join(places[:_MOST_USERS_NAMED])
            if len(places) > _MOST_USERS_NAMED:
                listed += f" and in {len(places) - _MOST_USERS_NAMED} more files"
            yield Note(Method.STILL_USED, path, f"the patch {what}, which the target uses at {listed}")

    def _of_names(self) -> Iterator[tuple[str, str, str, int]]:
        compiled = (file for file in self._change if Language.of(file.old_path).is_like_c)
        removed = {file.old_path: _undeclared_names(file, self._unpatched) for file in compiled}
        shared = set[bytes]()
        for path in (path for path in removed if path.endswith((*HEADERS, ".proto"))):
            source = self._unpatched.source(path)
            shared |= {name for name in removed[path] if any(one.block is None for one in source.declarations(name))}
        edited = {file.old_path: file.new_path for file in self._change}
        users = self._files_using(map(os.fsdecode, shared), SUFFIXES[Language.CPP])
        for user in sorted({*users, *filter(removed.get, removed)}):
            if Language.of(user) is not Language.CPP or not self._comparison.target.has(user):
                continue
            after = Lookup(self._comparison.target, user)
            names = shared | removed.get(user, set())
            references = after.source.references(names, self._new_lines(user, names))
            for reference, old, new in mismatches(references, Lookup(self._unpatched, user), after):
                if old.path in edited:
                    what = f"changes {_quoted(old)}" if new else f"removes {os.fsdecode(reference.name)}"
                    yield edited[old.path], what, user, reference.line

    def _of_headers(self) -> Iterator[tuple[str, str, str, int]]:
        target = self._comparison.target
        gone = {file.old_path: file for file in self._change if file.old_path.endswith(HEADERS)}
        gone = {path: file for path, file in gone.items() if not target.has(path)}
        for user in self._files_using(map(posixpath.basename, gone), SUFFIXES[Language.CPP]):
            for include in target.source(user).includes:
                if (header := self._unpatched.resolve(include, user)) in gone:
                    for run in self._new_lines(user, {os.fsencode(include)})[:1]:
                        yield gone[header].new_path, f"removes {header}", user, run.start

    def _of_targets(self) -> Iterator[tuple[str, str, str, int]]:
        gone: dict[Label, str] = {}
        for file in self._change:
            if is_build_file(file.old_path):
                old, new = map(target_names, (texts_of(file)[0], self._comparison.target.text(file.old_path)))
                gone |= {Label(posixpath.dirname(file.old_path), name): file.new_path for name in old - new}
        for user in self._files_using({label.name for label in gone}, BUILD_FILES):
            for text in labels_in(self._comparison.target.text(user)):
                label = Label.parse(os.fsdecode(text), posixpath.dirname(user))
                if label and label in gone:
                    for run in self._new_lines(user, {b'"%b"' % text})[:1]:
                        yield gone[label], f"removes the target {label}", user, run.start

    def _of_bindings(self) -> Iterator[tuple[str, str, str, int]]:
        """In Python and Starlark, a name is needed by its own file; that of a `.bzl` file by its loaders too."""
        target = self._comparison.target
        for file in self._change:
            path = file.new_path
            if Language.of(path) not in (Language.PYTHON, Language.STARLARK):
                continue
            source = target.source(path)
            gone = _undeclared_names(file, self._unpatched)
            for name in sorted(gone):
                for run in [run for run in self._new_lines(path, {name}) if name in source.uses([run]).names][:1]:
                    yield path, f"removes {os.fsdecode(name)}", path, run.start
            for user in self._files_using(map(os.fsdecode, gone), SUFFIXES[Language.STARLARK] * path.endswith(".bzl")):
                for load in loads_in(target.text(user)):
                    label, name = Label.parse(load.label, posixpath.dirname(user)), os.fsencode(load.symbol)
                    if label and label.path == path and name in gone and self._new_lines(user, {name}):
                        yield path, f"removes {load.symbol}", user, load.line

    def _files_using(self, words: Iterable[str], suffixes: Sequence[str]) -> list[str]:
        """List the files of the target that may have one of `words`. With no history, only the series' are known."""
        history, wanted = self._comparison.history, set(words)
        if not wanted or not suffixes:
            return []
        paths = [path for path in self._comparison.target.writes if path.endswith(tuple(suffixes))]
        if history:
            using = files_using(history.commits.repo, history.commits.end, wanted, suffixes)
            changed = filter(history.commits.positions.__contains__, using)
            paths += nsmallest(_MOST_USERS_READ, changed, key=self._distance)
        return sorted(set(paths))

    def _distance(self, path: str) -> int:
        return -max(len(posixpath.commonprefix([path, file.old_path])) for file in self._change)

    def _new_lines(self, path: str, needles: Collection[bytes]) -> list[range]:
        """Find the lines of a merged file that have one of `needles`, and are not in the file as it was written."""
        merged, written = self._comparison.target.source(path), self._comparison.base.source(path)

        def search() -> list[range]:
            now, then = (_lines_with(source.data, needles) for source in (merged, written))
            new = Counter(now.values()) - Counter(then.values())
            return [range(index, index + 1) for index, line in now.items() if line in new]

        return merged.recall(("new lines", written.key, *sorted(needles)), search)


def _lines_with(text: bytes, words: Collection[bytes]) -> dict[int, bytes]:
    offsets = sorted(offset for word in words for offset in occurrences(text, word))
    return {index: lines_of(text)[index].strip() for index in line_numbers(text, offsets)}


def _undeclared_names(file: FileChange, unpatched: PatchedTree) -> set[bytes]:
    """List the names of which the patch takes away or changes a declaration in one file."""
    old, language = unpatched.source(file.old_path), Language.of(file.old_path)

    def search() -> set[bytes]:
        new = source_of(texts_of(file)[1], language)
        if language is not Language.CPP:
            return set(old.exported - new.exported)
        # The name of a function stands some lines above a parameter that changes.
        runs = [range(_statement_start(old, edit.start), edit.end) for edit in line_edits(*texts_of(file))]
        return {name for name in old.declared_in(runs) if _identities(old, name) - _identities(new, name)}

    return old.recall(("undeclared", file.new and file.new.oid), search)


def _statement_start(source: Source, line: int) -> int:
    while line and source.code_lines[line - 1].rstrip().endswith((b",", b"(")):
        line -= 1
    return line


def _identities(source: Source, name: bytes) -> Counter[object]:
    return Counter(declaration.identity for declaration in source.declarations(name))


def moved_dependencies(change: Change, comparison: Comparison) -> Iterator[Note]:
    """Find each patch for a dependency that the patch adds or edits, where upstream has moved that dependency's pin."""
    for file in change:
        if not file.new or not file.new_path.endswith((".patch", ".diff")):
            continue
        workspaces = (f"{folder}/workspace.bzl" for folder in parents(file.new_path))
        if not (workspace := next(filter(comparison.target.has, workspaces), None)):
            continue
        old, new = (_PIN.findall(tree.text(workspace)) for tree in (comparison.base, comparison.target))
        if old and new and old != new:
            dependency, pins = posixpath.basename(posixpath.dirname(workspace)), ""
            for one, two in [pair for pair in zip(old, new, strict=False) if pair[0] != pair[1]][:1]:
                pins = f" from {_short(one)} to {_short(two)}"
            text = f"{workspace} moved {dependency}{pins}, and {posixpath.basename(file.new_path)} was not tried on it"
            yield Note(Method.DEPENDENCY_MOVED, file.new_path, text)


def _short(pin: bytes) -> str:
    return re.sub("(?<=[0-9a-f]{10})[0-9a-f]{20,}", "", decode(pin))
