"""Finds the identifiers that a patch uses and that its file can no longer see, or that no longer fit their use.

A name is stale if the base declares it in the file or in a header that the file includes, however indirectly, and in
the target neither the file nor any header that it includes so much as mentions it. So a name that the series declares
is never stale. A name from outside XLA is stale only if upstream visibly renamed it. The whole tree is searched only
for a macro whose definition was deleted, since another library may define it now.

Variables have common names, so they are looked for in their own function alone. A name that is still there is looked
up as the compiler would, and its two declarations are compared.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from xlapatch.carry.checks.comparison import Comparison, MissingName, PatchedFile
from xlapatch.carry.checks.history import History, Removal, agreed, is_renamed, substitutions
from xlapatch.carry.checks.lookup import Lookup, mismatches
from xlapatch.carry.verdicts import Method, Note
from xlapatch.diffs.lines import texts_of
from xlapatch.repo.objects import MissingObject, is_used
from xlapatch.source.declarations import Declaration
from xlapatch.source.languages import SUFFIXES, Language
from xlapatch.source.names import Runs, Source, is_common_word
from xlapatch.source.outline import scope_at
from xlapatch.system.text import lines_of
from xlapatch.system.trees import File

_MOST_RENAMES = 4


def stale_identifiers(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    uses = comparison.target.source(file.path).uses(file.added)
    for name in sorted(comparison.target.unseen_from(file.path, uses.names - uses.variables)):
        if not (origin := comparison.origin(file, name)):
            continue
        header = comparison.base.declaring_file(origin.path, name)
        # The type of `x` in `x.member` is not known, so a common name counts only while its header is still seen.
        is_common_member = name in uses.members and is_common_word(name)
        if is_common_member and header not in dict(comparison.target.visible_from(file.path)):
            continue
        if missing := _Search(name, name in uses.macros, file.path, origin.path, comparison).run(header):
            yield missing


@dataclass(frozen=True)
class _Search:
    """Looks in history for what became of one name, which the patch wrote in `origin` and is merged into `path`."""

    name: bytes
    is_macro: bool
    path: str
    origin: str
    comparison: Comparison

    def run(self, header: str | None) -> MissingName | None:
        """Explain the name, which `header` declares at the base if any does. Return None if it is not stale."""
        history = self.comparison.history
        with contextlib.suppress(MissingObject):
            if history and header:
                return self._follow_declaration(history, header)
            if history:
                return self._follow_users(history)
            if self._is_macro_in_use():
                return None
        if header:
            return MissingName(self.name)
        return None

    def _follow_declaration(self, history: History, header: str) -> MissingName | None:
        """Return None if the declaration moved to a generator or to another library."""
        removal = history.follow_declaration(history.at_base(header), self.name)
        if isinstance(removal, str):
            if Language.of(removal) is Language.TEXT:
                return None
            return MissingName(self.name, declared_in=removal)
        if self._is_macro_in_use():
            return None
        new = self._replacement(history, removal)
        # Callers are often converted before the old name is deleted, and a macro may outlive its copy in XLA.
        if not new and (last_use := self._last_use(history)):
            new = self._replacement(history, last_use)
            if new and last_use.after.position > removal.after.position:
                removal = last_use
        if (
            self.is_macro
            and not new
            and is_used(history.repo, history.commits.end, self.name.decode(), SUFFIXES[Language.CPP])
        ):
            return None
        return MissingName(self.name, removal.step, new)

    def _follow_users(self, history: History) -> MissingName | None:
        """Tell whether the code that used another library's name was converted to some other name."""
        removal = self._last_use(history)
        if not removal or not agreed(history.votes(removal, self.name)) or self._is_macro_in_use():
            return None
        new = self._replacement(history, removal)
        if not new and not self.comparison.base.stock.source(self.origin).mentions(self.name):
            return None
        return MissingName(self.name, removal.step, new)

    def _last_use(self, history: History) -> Removal | None:
        """Find where the patched file stopped using the name; or for a macro, else the first neighbour that used it."""
        base, paths = self.comparison.base.stock, [self.origin]
        if self.is_macro:
            paths += base.neighbours(self.origin)
        for path in paths:
            if base.source(path).mentions(self.name):
                return history.last_mention(history.at_base(path), self.name)
        return None

    def _is_macro_in_use(self) -> bool:
        """Tell whether this is a macro that the file's neighbours in the target still use."""
        target = self.comparison.target.stock
        return self.is_macro and any(target.source(path).mentions(self.name) for path in target.neighbours(self.path))

    def _replacement(self, history: History, removal: Removal) -> bytes | None:
        """Follow the name through one rename after another, to one that the target has."""
        new = history.replacement(removal, self.name)
        for _ in range(_MOST_RENAMES):
            if not new or not self.comparison.target.unseen_from(self.path, {new}):
                return new
            # The file does not see the new name. It is current if the file that took it up still has it.
            later: Removal | str | None
            if history.source(removal.after).exports(new):
                later = history.follow_declaration(removal.after, new)
            elif new in history.text(removal.after):
                later = history.last_mention(removal.after, new)
            else:
                return None
            if not isinstance(later, Removal):
                return new
            new, removal = history.replacement(later, new), later
        return None


def stale_variables(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    """Find the parameters and local variables that a patch uses in a C++ function which no longer has them."""
    source, stock = comparison.target.source(file.path), comparison.target.stock.source(file.change.old_path)
    functions: dict[str, Runs] = defaultdict(tuple)
    for run in file.added:
        scope = scope_at(source.data, run.start)
        if scope and not scope.is_class and scope.start < run.start:
            functions[scope.name] += (range(run.start, min(run.stop, scope.end)),)
    for function, runs in functions.items():
        present = _variables(stock.function(function))
        for name in sorted(source.uses(runs).variables - present):
            has, origin = partial(Source.has_local, function=function, name=name), comparison.origin(file, name)
            if not origin or has(source) or not has(comparison.base.stock.source(origin.change.old_path)):
                continue
            if any(found.is_visible and not found.owner for found in source.declarations(name)):
                continue  # It is global now.
            step = new = None
            if comparison.history and (removal := comparison.removal(origin.change.old_path, has)):
                step, new = removal.step, _new_variable(comparison.history, removal, function, name)
            if new not in present:
                new = None
            yield MissingName(name, step, new, lines=runs)


def _variables(function: Source) -> set[bytes]:
    """List the words of some code that are not members of something."""
    return set(re.findall(rb"(?<![\w.])(?<!->)\w+", function.data))


def _new_variable(history: History, removal: Removal, function: str, name: bytes) -> bytes | None:
    """Return what the removing commit renamed a variable to."""
    before, after = (history.source(version).function(function) for version in removal[:2])
    new = agreed(substitutions(before.data, after.data, name))
    if new and new not in _variables(before) and is_renamed(before, before, after, name, new):
        return new
    return None


def changed_references(file: PatchedFile, comparison: Comparison) -> Iterator[Note | MissingName]:
    """Find the references in the patch's lines whose declaration has changed, or has gone though namesakes remain."""
    origin = comparison.written_as(file)
    if not origin:
        return
    before, after = Lookup(comparison.base, origin.path), Lookup(comparison.target, file.path)
    # A line that someone has rewritten by hand was written for the target.
    as_written, lines = set(map(bytes.strip, lines_of(origin.text))), lines_of(file.text)
    uses = after.source.uses(file.added)
    references = after.source.references(uses.names - uses.macros, file.added)  # Another library may define a macro.
    references = [reference for reference in references if lines[reference.line].strip() in as_written]
    for reference, old, new in mismatches(references, before, after):
        if old.declaration.block is not None:
            continue  # Local variables have a search of their own.
        has = partial(_has_declaration, reference.name, old.declaration)
        removal = comparison.removal(old.path, has)
        if new:
            text = f"line {reference.line + 1} was written for {old}"
            if removal and removal.step.commit:
                text += f", which {removal.step.commit[:10]} changed"
            text += f"; {new.path}:{new.declaration.line + 1} has {new}"
            yield Note(Method.CHANGED_DECLARATION, file.path, text)
        elif has(comparison.base.stock.source(old.path)) and not after.cannot_read(reference.name):
            yield MissingName(reference.name, removal and removal.step)


def _has_declaration(name: bytes, declaration: Declaration, source: Source) -> bool:
    return declaration.identity in source.identities(name)


def left_out_identifiers(file: PatchedFile, comparison: Comparison) -> Iterator[MissingName]:
    """Find the identifiers that a retired or disabled patch comes to declare, and that mean nothing in the target."""
    base, target, origin = comparison.base, comparison.target, comparison.written_as(file)
    if not origin:
        return
    source = target.source(file.path)
    used = source.uses(file.added).names
    for patch, other in comparison.left_out:
        if other.language.is_like_c != file.language.is_like_c:
            continue
        if other.language is not Language.PROTO and used.isdisjoint(other.added_names):
            continue  # Only a proto declares names that are not in its text.
        old, new = (base.stock.source_of(other.path, File(text)) for text in texts_of(other.change))
        names = used & new.declared_in(other.added)
        names = frozenset(name for name in names if len(new.declarations(name)) > len(old.declarations(name)))
        if not names:
            continue
        unseen = target.unseen_from(file.path, names) - base.unseen_from(origin.path, names)
        if file.language is Language.CPP:  # A local variable or a member may have namesakes that the file still sees.
            references = source.references(names - unseen, file.added)
            found = mismatches(references, Lookup(base, origin.path), Lookup(target, file.path))
            unseen.update(reference.name for reference, meant, now in found if not now and meant.path == other.path)
        for name in sorted(unseen):
            yield MissingName(name, only_in=patch)
