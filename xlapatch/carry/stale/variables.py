"""Finds the parameters and local variables that a patch uses in a C++ function which no longer has them.

Such names are common words, which other functions and headers have too, so they are looked for in the function alone.
"""

import re
from collections.abc import Iterator
from functools import lru_cache, partial

from xlapatch.carry.stale.model import CheckedFile, Comparison, Loss
from xlapatch.carry.stale.removal import find_removal
from xlapatch.carry.stale.source import Language, Source, source_of
from xlapatch.carry.stale.uses import is_variable, uses_in
from xlapatch.carry.text.renames import agreed, substitutions
from xlapatch.carry.verdicts import NameKind
from xlapatch.diffs.lines import lines_of
from xlapatch.diffs.scopes import Scope, scope_at, scopes_named
from xlapatch.repo.objects import MissingObject


def stale_variables(file: CheckedFile, comparison: Comparison) -> Iterator[Loss]:
    if not file.file.old:
        return
    source = comparison.target.source(file.path)
    question = ("free variables", *((run.start, run.stop) for run in file.added))
    for function, spans, names in source.recall(question, lambda: list(_free_variables(source, file.added))):
        for name in names:
            origin = comparison.origin(file, name)
            if not origin or not _is_lost(name, function, comparison.base.stock.source(origin.file.old_path), source):
                continue
            # The lines that the patch replaces may show that the name still exists.
            replaced = source_of(_function(comparison.target.stock.text(file.file.old_path), function), Language.CPP)
            if name not in _variables(replaced.code):
                yield _explain(name, function, origin.file.old_path, [range(*span) for span in spans], comparison)


def _free_variables(source: Source, added: list[range]) -> Iterator[tuple[str, list[tuple[int, int]], list[bytes]]]:
    """List each edited function with its added lines, and the variables that only those lines mention."""
    functions: dict[Scope, list[range]] = {}
    for run in added:
        scope = scope_at(source.data, run.start)
        if scope and not scope.is_class and scope.start < run.start:
            functions.setdefault(scope, []).append(range(run.start, min(run.stop, scope.end)))
    lines = lines_of(source.code)
    for scope, runs in functions.items():
        others = sorted(set(range(scope.start, min(scope.end, len(lines)))).difference(*runs))
        free = uses_in(source, runs).bare - _variables(b"".join(lines[index] for index in others))
        yield scope.name, [(run.start, run.stop) for run in runs], sorted(filter(is_variable, free))


def _variables(code: bytes) -> set[bytes]:
    """List the words of `code` that are not members of something."""
    return set(re.findall(rb"(?<![\w.])(?<!->)\w+", code))


@lru_cache(maxsize=16)
def _function(text: bytes, name: str) -> bytes:
    """Return the text of a function, with that of its overloads."""
    lines = lines_of(text)
    return b"".join(b"".join(lines[scope.start : scope.end]) for scope in scopes_named(text, name))


def _declares(text: bytes, function: str, name: bytes) -> bool:
    return name in source_of(_function(text, function), Language.CPP).declared


def _is_lost(name: bytes, function: str, base: Source, merged: Source) -> bool:
    """Whether the function declares `name` at the base, and the merged file does not do so outside its functions."""
    if name not in base.words or not base.recall((function, name), lambda: _declares(base.data, function, name)):
        return False
    outer = re.findall(rb"^\w[^\n(=;]*[=;]", merged.code, re.MULTILINE)
    return name not in source_of(b"\n".join(outer), Language.CPP).declared


def _explain(name: bytes, function: str, path: str, runs: list[range], comparison: Comparison) -> Loss:
    if not comparison.histories:
        return Loss(name, NameKind.IDENTIFIER, lines=runs)
    commit_range = comparison.histories.commit_range
    has = partial(_declares, function=function, name=name)
    try:
        removal = find_removal(commit_range, commit_range.version_at(path, 0), ("has variable", function, name), has)
    except MissingObject:
        removal = None
    if not removal:
        return Loss(name, NameKind.IDENTIFIER, lines=runs)
    before, after = (_function(commit_range.text(version), function) for version in removal)
    new = agreed(substitutions(before, after, name))
    last = commit_range.text(commit_range.version_at(path, len(commit_range.steps)))
    if new and (new in _variables(before) or new not in _variables(_function(last, function))):
        new = None
    return Loss(name, NameKind.IDENTIFIER, commit_range.step_to(removal.after.position), new, lines=runs)
