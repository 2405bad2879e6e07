"""Finds the identifiers that a patch uses and that its file can no longer see.

A name is stale if the base declares it in the file or in a header that the file includes, however indirectly, and in
the target neither the file nor any header that it includes so much as mentions it. So a name that the series declares
is never stale. A name from outside XLA is stale only if upstream visibly renamed it. The whole tree is searched only
for a macro whose definition was deleted, since another library may define it now.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from xlapatch.carry.history.commit_range import FileVersion
from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.stale.model import CheckedFile, Comparison, Loss
from xlapatch.carry.stale.removal import Removal, declares, find_last_mention, follow_declaration, learn_replacement
from xlapatch.carry.stale.source import Language, language_of
from xlapatch.carry.stale.uses import declared_from, is_variable, unseen_from, uses_in
from xlapatch.carry.verdicts import NameKind
from xlapatch.repo.objects import MissingObject
from xlapatch.repo.search import is_used

_WORD_OF_NAME = re.compile(rb"[A-Z]*[a-z0-9]+|[A-Z]+")
_LONGEST_COMMON_NAME = 2  # In words.
_MOST_RENAMES = 4
_LEAST_USES_OF_EXTERNAL_NAME = 3


def stale_identifiers(file: CheckedFile, comparison: Comparison, language: Language) -> Iterator[Loss]:
    uses = uses_in(comparison.target.source(file.path), file.added)
    renamed = _renamed_by_merge(file, comparison)
    by_origin: dict[str, set[bytes]] = {}
    for name in unseen_from(file.path, comparison.target, uses.names | renamed, uses.called):
        if origin := comparison.origin(file, name):
            by_origin.setdefault(origin.path, set()).add(name)
    for path, names in sorted(by_origin.items()):
        # Variables are judged function by function, in `variables`.
        variables = set(filter(is_variable, uses.bare)) if language is Language.CPP else set()
        headers = declared_from(path, comparison.base, names - variables)
        for name in sorted(names):
            if name in headers and name in uses.members and _may_be_namesake(name, headers[name], file, comparison):
                continue
            search = _Search(name, file.path, path, comparison)
            is_macro = language is Language.CPP and name.isupper() and name in uses.called
            try:
                if name in headers:
                    loss = search.declared(headers[name], is_macro=is_macro)
                elif name in renamed:
                    loss = search.renamed_by_users(least=1) or Loss(name, NameKind.IDENTIFIER)
                else:
                    loss = search.renamed_by_users(least=_LEAST_USES_OF_EXTERNAL_NAME) if is_macro else None
            except MissingObject:
                loss = Loss(name, NameKind.IDENTIFIER) if name in headers or name in renamed else None
            if loss:
                yield loss


def _may_be_namesake(member: bytes, header: str, file: CheckedFile, comparison: Comparison) -> bool:
    """Whether `x.member` may well be another library's, as `push_back` and `unlock` are.

    The type of `x` is not known. So a short name counts only while the file still sees the header that had it.
    """
    if len(_WORD_OF_NAME.findall(member)) > _LONGEST_COMMON_NAME:
        return False
    return all(path != header for path, _ in comparison.target.visible_from(file.path))


def _renamed_by_merge(file: CheckedFile, comparison: Comparison) -> set[bytes]:
    """List the names that the patch wrote, and that the merge replaced because upstream did so throughout the file."""
    if file.path not in comparison.renamed or not (origin := comparison.written_as(file)):
        return set()
    used = uses_in(comparison.base.source(origin.path), origin.added).names
    return (used - comparison.target.source(file.path).words) & comparison.base.stock.source(origin.file.old_path).words


class _Search:
    """Looks in history for what became of one name, which the patch wrote in `origin` and is merged into `path`."""

    def __init__(self, name: bytes, path: str, origin: str, comparison: Comparison) -> None:
        self._name = name
        self._path = path
        self._origin = origin
        self._comparison = comparison
        self._loss = Loss(name, NameKind.IDENTIFIER)

    def declared(self, header: str, *, is_macro: bool) -> Loss | None:
        """Follow the declaration in `header`. Return None if it moved to a generator or to another library."""
        name, histories = self._name, self._comparison.histories
        if not histories:
            return None if is_macro and self._neighbours_use_it() else self._loss
        commit_range = histories.commit_range
        fate = follow_declaration(commit_range, commit_range.version_at(header, 0), name)
        if isinstance(fate, FileVersion):
            return replace(self._loss, declared_in=fate.path) if language_of(fate.path) else None
        if is_macro and self._neighbours_use_it():
            return None
        new = self._replacement(histories, fate, least=1)
        # Callers are often converted before the old name is deleted, and a macro may outlive its copy in XLA.
        if not new and (users := self._last_use(histories, with_neighbours=is_macro)):
            new = self._replacement(histories, users, least=1)
            if new and users.after.position > fate.after.position:
                fate = users
        if is_macro and not new and is_used(commit_range.repo, commit_range.end, name.decode(), Language.CPP.value):
            return None
        return replace(self._loss, step=commit_range.step_to(fate.after.position), replacement=new)

    def renamed_by_users(self, *, least: int) -> Loss | None:
        """Tell whether the code that used the name was converted to another, though XLA declares neither."""
        histories = self._comparison.histories
        removal = self._last_use(histories, with_neighbours=True) if histories else None
        if not histories or not removal or (least > 1 and self._neighbours_use_it()):
            return None
        new = self._replacement(histories, removal, least=least)
        step = histories.commit_range.step_to(removal.after.position)
        return replace(self._loss, step=step, replacement=new) if new else None

    def _last_use(self, histories: FileHistories, *, with_neighbours: bool) -> Removal | None:
        """Find where the patched file, or else the first of its neighbours that used the name, stopped using it."""
        base, commit_range = self._comparison.base.stock, histories.commit_range
        for path in (self._origin, *(base.neighbours(self._origin) if with_neighbours else ())):
            if base.mentions(path, self._name):
                return find_last_mention(commit_range, commit_range.version_at(path, 0), self._name)
        return None

    def _neighbours_use_it(self) -> bool:
        target = self._comparison.target.stock
        return any(target.mentions(path, self._name) for path in target.neighbours(self._path))

    def _replacement(self, histories: FileHistories, removal: Removal, *, least: int) -> bytes | None:
        """Follow the name through one rename after another, to one that the target has."""
        new = learn_replacement(histories, removal, self._name, least)
        for _ in range(_MOST_RENAMES):
            if not new or not unseen_from(self._path, self._comparison.target, {new}):
                return new
            # The file does not see the new name. It is current if the file that took it up still has it.
            commit_range, start = histories.commit_range, removal.after
            if declares(commit_range, start, new):
                fate: Removal | FileVersion | None = follow_declaration(commit_range, start, new)
            elif new in commit_range.text(start):
                fate = find_last_mention(commit_range, start, new)
            else:
                return None
            if not isinstance(fate, Removal):
                return new
            new, removal = learn_replacement(histories, fate, new), fate
        return None
