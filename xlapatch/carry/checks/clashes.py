"""Finds where a merged patch and upstream's changes are each right alone, and wrong together.

Each check compares the merged result with the patch as it was written, and reports only what is new. So a line that
the readers of `source` get wrong raises no alarm, as long as they get it wrong on both sides.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from xlapatch.carry.checks.comparison import Comparison, MissingName, PatchedFile, PatchedTree
from xlapatch.carry.checks.history import step_of, try_removal
from xlapatch.carry.checks.lookup import Lookup, mismatches
from xlapatch.carry.merge import BASE_MARK, END_MARK, OURS_MARK, THEIRS_MARK
from xlapatch.carry.verdicts import Method, Note
from xlapatch.diffs.lines import lines_of
from xlapatch.source.declarations import Declaration
from xlapatch.source.definitions import Definition, definitions
from xlapatch.source.languages import Language
from xlapatch.source.names import Source, source_of
from xlapatch.system.text import decode
from xlapatch.system.trees import Change, File, FileChange, Writes, parents

_PIN = re.compile(
    rb'\b\w*(?:commit|version|tag|strip_prefix|sha256|integrity)\s*=\s*"([^"\n]*\d[^"\n]*)"', re.IGNORECASE
)
_MARKERS = re.compile(rb"%b|%b.*?%b|%b" % tuple(map(re.escape, (OURS_MARK, BASE_MARK, THEIRS_MARK, END_MARK))), re.S)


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
            text = f"line {reference.line + 1} was written for {old}"
            if removal and removal.step.commit:
                text += f", which {removal.step.commit[:10]} changed"
            text += f"; {new.path}:{new.declaration.line + 1} has {new}"
            yield Note(Method.CHANGED_DECLARATION, file.path, text)
        elif has(comparison.base.stock.source(old.path)) and not after.cannot_read(reference.name):
            yield MissingName(reference.name, step=step_of(removal))


def _has_declaration(name: bytes, declaration: Declaration, source: Source) -> bool:
    return any(other.identity == declaration.identity for other in source.declarations(name))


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
