"""Finds the identifiers that a patch uses and that its file can no longer see.

A name is stale if the base declares it in the file or in a header that the file includes, however indirectly, and in
the target neither the file nor any header that it includes so much as mentions it. So a name that the series declares
is never stale. A name from outside XLA is stale only if upstream visibly renamed it. The whole tree is searched only
for a macro whose definition was deleted, since another library may define it now.

Enumerators and variables have common names, so they are looked for in their own enum or function alone.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

from xlapatch.carry.checks.comparison import Comparison, MissingName, PatchedFile, PatchedTree
from xlapatch.carry.checks.history import History, Removal, step_of, try_removal
from xlapatch.carry.history.commit_range import FileVersion
from xlapatch.carry.text.renames import agreed, substitutions
from xlapatch.repo.objects import MissingObject, is_used
from xlapatch.source.declarations import Source, is_variable, source_of
from xlapatch.source.languages import SUFFIXES, Language
from xlapatch.source.outline import Scope, scope_at, scopes_named, text_of

_WORD_OF_NAME = re.compile(rb"[A-Z]*[a-z0-9]+|[A-Z]+")
_LONGEST_COMMON_NAME = 2  # In words.
_MOST_RENAMES = 4
_LEAST_USES_OF_MACRO = 3


def stale_identifiers(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    uses = comparison.target.source(file.path).uses(file.added)
    renamed = _renamed_by_merge(file, comparison)
    by_origin = defaultdict(set)
    for name in comparison.target.unseen_from(file.path, uses.names | renamed, uses.called):
        if origin := comparison.origin(file, name):
            by_origin[origin.path].add(name)
    variables, macros = set[bytes](), set[bytes]()
    if file.language is Language.CPP:
        variables, macros = set(filter(is_variable, uses.bare)), set(filter(bytes.isupper, uses.called))
    for path, names in sorted(by_origin.items()):
        headers = comparison.base.declaring_files(path, names - variables)
        for name in sorted(names):
            header = headers.get(name)
            if header and name in uses.members and _may_be_namesake(name, header, file, comparison):
                continue
            search = _Search(name, file.path, path, comparison, is_macro=name in macros)
            if missing := search.run(header, was_renamed=name in renamed):
                yield missing


def _may_be_namesake(member: bytes, header: str, file: PatchedFile, comparison: Comparison) -> bool:
    """Tell whether `x.member` may well be another library's, as `push_back` and `unlock` are.

    The type of `x` is not known. So a short name counts only while the file still sees the header that had it.
    """
    if len(_WORD_OF_NAME.findall(member)) > _LONGEST_COMMON_NAME:
        return False
    return header not in dict(comparison.target.visible_from(file.path))


def _renamed_by_merge(file: PatchedFile, comparison: Comparison) -> set[bytes]:
    """List the names that the patch wrote, and that the merge replaced because upstream did so throughout the file."""
    if file.path not in comparison.renamed or not (origin := comparison.written_as(file)):
        return set()
    used = comparison.base.source(origin.path).uses(origin.added).names
    gone = used - comparison.target.source(file.path).words
    return gone & comparison.base.stock.source(origin.change.old_path).words


class _Search:
    """Looks in history for what became of one name, which the patch wrote in `origin` and is merged into `path`."""

    def __init__(self, name: bytes, path: str, origin: str, comparison: Comparison, *, is_macro: bool) -> None:
        self._name = name
        self._path = path
        self._origin = origin
        self._comparison = comparison
        self._is_macro = is_macro

    def run(self, header: str | None, *, was_renamed: bool) -> MissingName | None:
        """Explain the name, which `header` declares at the base if any does. Return None if it is not stale."""
        history, unexplained = self._comparison.history, MissingName(self._name)
        try:
            if history and header:
                return self._follow_declaration(history, header)
            if history and was_renamed:
                return self._follow_users(history, least=1) or unexplained
            if history and self._is_macro:
                return self._follow_users(history, least=_LEAST_USES_OF_MACRO)
            if self._is_macro_in_use() and not was_renamed:
                return None
        except MissingObject:
            pass
        if header or was_renamed:
            return unexplained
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
        new = self._replacement(history, removal, least=1)
        # Callers are often converted before the old name is deleted, and a macro may outlive its copy in XLA.
        if not new and (last_use := self._last_use(history, with_neighbours=self._is_macro)):
            new = self._replacement(history, last_use, least=1)
            if new and last_use.after.position > removal.after.position:
                removal = last_use
        if self._is_macro and not new and is_used(commits.repo, commits.end, name.decode(), SUFFIXES[Language.CPP]):
            return None
        return MissingName(name, step=removal.step, replacement=new)

    def _follow_users(self, history: History, *, least: int) -> MissingName | None:
        """Tell whether the code that used the name was converted to another, though XLA declares neither."""
        removal = self._last_use(history, with_neighbours=True)
        if not removal or (least > 1 and self._is_macro_in_use()):
            return None
        if new := self._replacement(history, removal, least=least):
            return MissingName(self._name, step=removal.step, replacement=new)
        return None

    def _last_use(self, history: History, *, with_neighbours: bool) -> Removal | None:
        """Find where the patched file, or else the first of its neighbours that used the name, stopped using it."""
        base, paths = self._comparison.base.stock, [self._origin]
        if with_neighbours:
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

    def _replacement(self, history: History, removal: Removal, *, least: int) -> bytes | None:
        """Follow the name through one rename after another, to one that the target has."""
        new = history.replacement(removal, self._name, least)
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


def stale_enumerators(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    """Find each `Enum::kValue` whose enum has lost that value, though another enum still has one of the same name.

    None is rewritten, since the patch may use the other enum's value too.
    """
    base, target = comparison.base, comparison.target
    for enum, name in sorted(target.source(file.path).uses(file.added).qualified):
        if not name.startswith(b"k") or not _enum_lacks(enum, name, file.path, target):
            continue
        origin = comparison.origin(file, name)
        if not origin or target.unseen_from(file.path, {name}):
            continue  # A name that nothing has is a stale identifier.
        has = partial(_has_enumerator, enum, name)
        for header, source in base.visible_from(origin.path):
            if source and name in source.words and has(base.stock.source(header)):
                removal = try_removal(comparison.history, header, ("has enumerator", enum, name), has)
                yield MissingName(name, step=step_of(removal))
                break


def _has_enumerator(enum: bytes, name: bytes, source: Source) -> bool:
    return name in source.enums.get(enum, ())


def _enum_lacks(enum: bytes, name: bytes, path: str, target: PatchedTree) -> bool:
    """Tell whether the file can see the enum's definition, and nothing that could give `enum::name` a meaning."""
    defined = False
    for _, source in target.visible_from(path):
        if not source:
            return False
        if enum not in source.words:
            continue
        if _has_enumerator(enum, name, source):
            return False
        if enum in source.enums:
            defined = True
        elif source.exports(enum):
            return False  # An alias or a class of the same name.
    return defined and b"%b::%b" % (enum, name) not in target.stock.source(path).code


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
        has = partial(_has_variable, function, name)
        if name not in base.words or not base.recall((function, name), partial(has, base)) or _is_global(name, source):
            continue
        # The lines that the patch replaces may show that the name still exists.
        replaced = _function(comparison.target.stock.text(file.change.old_path), function)
        if name not in _variables(source_of(replaced).code):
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


@lru_cache(maxsize=16)
def _function(text: bytes, name: str) -> bytes:
    """Return the text of a function, with that of its overloads."""
    return b"".join(text_of(text, scope) for scope in scopes_named(text, name))


def _has_variable(function: str, name: bytes, source: Source) -> bool:
    return name in source_of(_function(source.data, function)).declared


def _is_global(name: bytes, source: Source) -> bool:
    outer = re.findall(rb"^\w[^\n(=;]*[=;]", source.code, re.MULTILINE)
    return name in source_of(b"\n".join(outer)).declared


def _new_variable(history: History, removal: Removal, function: str, name: bytes) -> bytes | None:
    """Return what the removing commit renamed a variable to, if the target's function still has that."""
    last = history.commits.version_at(removal.before.path, len(history.commits.steps))
    before, after, now = (_function(history.text(version), function) for version in (*removal[:2], last))
    new = agreed(substitutions(before, after, name))
    if new in _variables(now) - _variables(before):
        return new
    return None
