"""Finds the identifiers that a patch uses and that its file can no longer see.

A name is stale if the base declares it in the file or in a header that the file includes, however indirectly, and in
the target neither the file nor any header that it includes so much as mentions it. So a name that the series declares
is never stale. A name from outside XLA is stale only if upstream visibly renamed it. The whole tree is searched only
for a macro whose definition was deleted, since another library may define it now.

Variables have common names, so they are looked for in their own function alone.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from xlapatch.carry.checks.comparison import Comparison, MissingName, PatchedFile
from xlapatch.carry.checks.history import History, Removal, step_of, try_removal
from xlapatch.carry.checks.renames import agreed, is_renamed, substitutions
from xlapatch.carry.history import FileVersion
from xlapatch.repo.objects import MissingObject, is_used
from xlapatch.source.languages import SUFFIXES, Language
from xlapatch.source.names import Source, is_common_word, is_variable, source_of
from xlapatch.source.outline import Scope, scope_at

_MOST_RENAMES = 4


def stale_identifiers(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    uses = comparison.target.source(file.path).uses(file.added)
    by_origin = defaultdict(set)
    for name in comparison.target.unseen_from(file.path, uses.names):
        if origin := comparison.origin(file, name):
            by_origin[origin.path].add(name)
    variables, macros = set[bytes](), set[bytes]()
    if file.language is Language.CPP:
        variables, macros = set(filter(is_variable, uses.bare)), set(filter(bytes.isupper, uses.called))
    for path, names in sorted(by_origin.items()):
        headers = comparison.base.declaring_files(path, names - variables)
        for name in sorted(names - variables):
            header = headers.get(name)
            # The type of `x` in `x.member` is not known, so a common name counts only while its header is still seen.
            is_common_member = name in uses.members and is_common_word(name)
            if is_common_member and header not in dict(comparison.target.visible_from(file.path)):
                continue
            if missing := _Search(name, file.path, path, comparison, is_macro=name in macros).run(header):
                yield missing


class _Search:
    """Looks in history for what became of one name, which the patch wrote in `origin` and is merged into `path`."""

    def __init__(self, name: bytes, path: str, origin: str, comparison: Comparison, *, is_macro: bool) -> None:
        self._name = name
        self._path = path
        self._origin = origin
        self._comparison = comparison
        self._is_macro = is_macro

    def run(self, header: str | None) -> MissingName | None:
        """Explain the name, which `header` declares at the base if any does. Return None if it is not stale."""
        history = self._comparison.history
        with contextlib.suppress(MissingObject):
            if history and header:
                return self._follow_declaration(history, header)
            if history:
                return self._follow_users(history)
            if self._is_macro_in_use():
                return None
        if header:
            return MissingName(self._name)
        return None

    def _follow_declaration(self, history: History, header: str) -> MissingName | None:
        """Return None if the declaration moved to a generator or to another library."""
        name, commits = self._name, history.commits
        removal = history.follow_declaration(history.at_base(header), name)
        if isinstance(removal, FileVersion):
            if Language.of(removal.path) is Language.TEXT:
                return None
            return MissingName(name, declared_in=removal.path)
        if self._is_macro_in_use():
            return None
        new = self._replacement(history, removal)
        # Callers are often converted before the old name is deleted, and a macro may outlive its copy in XLA.
        if not new and (last_use := self._last_use(history)):
            new = self._replacement(history, last_use)
            if new and last_use.after.position > removal.after.position:
                removal = last_use
        if self._is_macro and not new and is_used(commits.repo, commits.end, name.decode(), SUFFIXES[Language.CPP]):
            return None
        return MissingName(name, step=removal.step, replacement=new)

    def _follow_users(self, history: History) -> MissingName | None:
        """Tell whether the code that used another library's name was converted to some other name."""
        removal = self._last_use(history)
        if not removal or not agreed(history.votes(removal, self._name)) or self._is_macro_in_use():
            return None
        new = self._replacement(history, removal)
        if not new and removal.before.path != self._origin:
            return None
        return MissingName(self._name, step=removal.step, replacement=new)

    def _last_use(self, history: History) -> Removal | None:
        """Find where the patched file stopped using the name; or for a macro, else the first neighbour that used it."""
        base, paths = self._comparison.base.stock, [self._origin]
        if self._is_macro:
            paths += base.neighbours(self._origin)
        for path in paths:
            if base.source(path).mentions(self._name):
                return history.find_last_mention(history.at_base(path), self._name)
        return None

    def _is_macro_in_use(self) -> bool:
        """Tell whether this is a macro that the file's neighbours in the target still use."""
        target = self._comparison.target.stock
        return self._is_macro and any(
            target.source(path).mentions(self._name) for path in target.neighbours(self._path)
        )

    def _replacement(self, history: History, removal: Removal) -> bytes | None:
        """Follow the name through one rename after another, to one that the target has."""
        new = history.replacement(removal, self._name)
        for _ in range(_MOST_RENAMES):
            if not new or not self._comparison.target.unseen_from(self._path, {new}):
                return new
            # The file does not see the new name. It is current if the file that took it up still has it.
            later: Removal | FileVersion | None
            if history.declares(removal.after, new):
                later = history.follow_declaration(removal.after, new)
            elif new in history.text(removal.after):
                later = history.find_last_mention(removal.after, new)
            else:
                return None
            if not isinstance(later, Removal):
                return new
            new, removal = history.replacement(later, new), later
        return None


def stale_variables(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    """Find the parameters and local variables that a patch uses in a C++ function which no longer has them."""
    if not file.change.old:
        return
    source = comparison.target.source(file.path)
    free_variables = source.recall(("free variables", *file.added), lambda: list(_free_variables(source, file.added)))
    for function, runs, name in free_variables:
        origin = comparison.origin(file, name)
        if not origin:
            continue
        base = comparison.base.stock.source(origin.change.old_path)
        has = partial(Source.has_local, function=function, name=name)
        if name not in base.words or not has(base) or _is_global(name, source):
            continue
        # The lines that the patch replaces may show that the name still exists.
        if name not in _variables(comparison.target.stock.source(file.change.old_path).function(function).code):
            removal = try_removal(comparison.history, origin.change.old_path, ("has variable", function, name), has)
            missing = MissingName(name, step=step_of(removal), lines=runs)
            if comparison.history and removal:
                missing = replace(missing, replacement=_new_variable(comparison.history, removal, function, name))
            yield missing


def _free_variables(source: Source, added: list[range]) -> Iterator[tuple[str, list[range], bytes]]:
    """List the variables that only a function's added lines mention, each after its function and those lines."""
    functions: dict[Scope, list[range]] = defaultdict(list)
    for run in added:
        scope = scope_at(source.data, run.start)
        if scope and not scope.is_class and scope.start < run.start:
            functions[scope].append(range(run.start, min(run.stop, scope.end)))
    for scope, runs in functions.items():
        others = set(range(scope.start, scope.end)).difference(*runs)
        known = _variables(b"\n".join(source.code_lines[index] for index in sorted(others)))
        for name in sorted(filter(is_variable, source.uses(runs).bare - known)):
            yield scope.name, runs, name


def _variables(code: bytes) -> set[bytes]:
    """List the words of `code` that are not members of something."""
    return set(re.findall(rb"(?<![\w.])(?<!->)\w+", code))


def _is_global(name: bytes, source: Source) -> bool:
    outer = re.findall(rb"^\w[^\n(=;]*[=;]", source.code, re.MULTILINE)
    return name in source_of(b"\n".join(outer)).declared


def _new_variable(history: History, removal: Removal, function: str, name: bytes) -> bytes | None:
    """Return what the removing commit renamed a variable to, if the target's function still has that."""
    last = history.commits.version_at(removal.after.path, len(history.commits.steps))
    before, after, now = (history.source(version).function(function) for version in (*removal[:2], last))
    new = agreed(substitutions(before.data, after.data, name))
    if new in _variables(now.code) - _variables(before.code) and new and is_renamed(before, before, after, name, new):
        return new
    return None
