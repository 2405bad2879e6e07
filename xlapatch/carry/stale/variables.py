"""Finds the parameters and local variables that a patch uses in a C++ function which no longer has them.

Such names are common words, which other functions and headers have too, so they are looked for in the function alone.
"""

import re
from collections.abc import Iterator

from xlapatch.carry.stale.model import Comparison, Loss, PatchedFile
from xlapatch.carry.stale.removal import find_removal
from xlapatch.carry.stale.source import Language, Source, source_of
from xlapatch.carry.stale.uses import Uses
from xlapatch.carry.text.renames import agreed, substitutions
from xlapatch.carry.verdicts import NameKind
from xlapatch.diffs.lines import lines_of
from xlapatch.diffs.scopes import Scope, scope_at, scopes_named
from xlapatch.repo.objects import MissingObject


def stale_variables(file: PatchedFile, comparison: Comparison) -> Iterator[Loss]:
    if not file.file.old:
        return
    source, functions = source_of(file.text, Language.CPP), dict[Scope, list[range]]()
    for run in file.added:
        scope = scope_at(file.text, run.start)
        if scope and not scope.is_class and scope.start < run.start:
            functions.setdefault(scope, []).append(range(run.start, min(run.stop, scope.end)))
    lines = lines_of(source.code)
    for scope, runs in functions.items():
        added = {index for run in runs for index in run}
        others = b"".join(
            line for index, line in enumerate(lines[scope.start : scope.end], scope.start) if index not in added
        )
        names = {name for name in Uses(source, runs).bare if name.islower()} - _variables(others)
        for name in sorted(names):
            origin = comparison.origin(file, name)
            if origin and _is_lost(name, scope, origin, file, comparison):
                yield _explain(name, scope, origin.file.old_path, runs, comparison)


def _variables(code: bytes) -> set[bytes]:
    """List the words of `code` that are not members of something."""
    return set(re.findall(rb"(?<![\w.])(?<!->)\w+", code))


def _function(text: bytes, name: str) -> bytes:
    """Return the text of a function, with that of its overloads."""
    lines = lines_of(text)
    return b"".join(b"".join(lines[scope.start : scope.end]) for scope in scopes_named(text, name))


def _is_lost(name: bytes, scope: Scope, origin: PatchedFile, file: PatchedFile, comparison: Comparison) -> bool:
    """Whether the function declares `name` at the base, and the target's file does not do so outside its functions."""
    base = comparison.base.stock.text(origin.file.old_path)
    if name not in base or name not in source_of(_function(base, scope.name), Language.CPP).declared:
        return False
    outer = re.findall(rb"^\w[^\n(]*[=;]", source_of(file.text, Language.CPP).code, re.MULTILINE)
    return name not in Source(b"\n".join(outer), Language.CPP).declared


def _explain(name: bytes, scope: Scope, path: str, runs: list[range], comparison: Comparison) -> Loss:
    if not comparison.histories:
        return Loss(name, NameKind.IDENTIFIER, lines=runs)
    commit_range = comparison.histories.commit_range

    def has(text: bytes) -> bool:
        return name in source_of(_function(text, scope.name), Language.CPP).declared

    try:
        removal = find_removal(commit_range, commit_range.version_at(path, 0), ("has variable", scope.name, name), has)
    except MissingObject:
        removal = None
    if not removal:
        return Loss(name, NameKind.IDENTIFIER, lines=runs)
    before, after = (_function(commit_range.text(version), scope.name) for version in removal)
    new = agreed(substitutions(before, after, name))
    last = commit_range.text(commit_range.version_at(path, len(commit_range.steps)))
    if new and (new in _variables(before) or new not in _variables(_function(last, scope.name))):
        new = None
    return Loss(name, NameKind.IDENTIFIER, commit_range.step_to(removal.after.position), new, lines=runs)
