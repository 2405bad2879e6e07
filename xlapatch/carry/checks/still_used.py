"""Finds the lines that upstream has gained, and that need a name, a header or a target which the patch takes away.

A line that the base has too is left alone, since the patch's author saw it, and a later patch may mend it.
"""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from heapq import nsmallest
from itertools import chain

from xlapatch.carry.checks.comparison import Comparison, PatchedTree, is_source
from xlapatch.carry.checks.lookup import Lookup, mismatches
from xlapatch.carry.verdicts import Method, Note
from xlapatch.diffs.lines import line_edits, lines_of, texts_of
from xlapatch.repo.objects import files_using
from xlapatch.source.languages import BUILD_FILES, HEADERS, SUFFIXES, Language, is_build_file
from xlapatch.source.names import Source, source_of
from xlapatch.source.outline import line_numbers
from xlapatch.source.targets import Label, labels_in, loads_in, target_names
from xlapatch.source.tokens import occurrences
from xlapatch.system.trees import Change, FileChange

_Use = tuple[str, str, str, int]
"""A file of the patch, what the patch does there, and the file and the line that this breaks."""
_MOST_USERS_NAMED = 3
_MOST_USERS_READ = 200


class StillUsed:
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

    def _of_names(self) -> Iterator[_Use]:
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
                    what = f"changes {old}" if new else f"removes {os.fsdecode(reference.name)}"
                    yield edited[old.path], what, user, reference.line

    def _of_headers(self) -> Iterator[_Use]:
        target = self._comparison.target
        gone = {file.old_path: file for file in self._change if file.old_path.endswith(HEADERS)}
        gone = {path: file for path, file in gone.items() if not target.has(path)}
        for user in self._files_using(map(posixpath.basename, gone), SUFFIXES[Language.CPP]):
            for include in target.source(user).includes:
                if (header := self._unpatched.resolve(include, user)) in gone:
                    for run in self._new_lines(user, {os.fsencode(include)})[:1]:
                        yield gone[header].new_path, f"removes {header}", user, run.start

    def _of_targets(self) -> Iterator[_Use]:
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

    def _of_bindings(self) -> Iterator[_Use]:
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
            if not path.endswith(".bzl"):
                continue
            for user in self._files_using(map(os.fsdecode, gone), SUFFIXES[Language.STARLARK]):
                for load in loads_in(target.text(user)):
                    label, name = Label.parse(load.label, posixpath.dirname(user)), os.fsencode(load.symbol)
                    if label and label.path == path and name in gone and self._new_lines(user, {name}):
                        yield path, f"removes {load.symbol}", user, load.line

    def _files_using(self, words: Iterable[str], suffixes: Sequence[str]) -> list[str]:
        """List the files of the target that may have one of `words`. With no history, only the series' are known."""
        history, wanted = self._comparison.history, set(words)
        if not wanted:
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
        trees = self._comparison.target, self._comparison.base
        now, then = (_lines_with(tree.source(path), needles) for tree in trees)
        new = Counter(now.values()) - Counter(then.values())
        return [range(index, index + 1) for index, line in now.items() if line in new]


def _lines_with(source: Source, words: Collection[bytes]) -> dict[int, bytes]:
    def search() -> dict[int, bytes]:
        text = source.data
        offsets = sorted(offset for word in words for offset in occurrences(text, word))
        return {index: lines_of(text)[index].strip() for index in line_numbers(text, offsets)}

    return source.recall(("lines with", *sorted(words)), search)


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
