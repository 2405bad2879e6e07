"""Notices a later patch that reverts or fixes up an earlier one, and squashes the two into one patch.

The lines suggest the pair. It is offered only if the series gives the same tree with the later patch moved up.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import Method, RebuiltPatch
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Part
from xlapatch.rebase.stop import changed_lines
from xlapatch.system.trees import Change, Overlay, Tree, change_between, writes_of

_Lines = Counter[tuple[str, bytes]]
_OVERLAPS = (Method.TOKENS, Method.ALREADY_THERE)  # A merge of two edits to the same line.


class Relation(StrEnum):
    REVERTS = "reverts"
    REVERTS_A_PART = "reverts a part of"
    FIXES_UP = "fixes up"


@dataclass(frozen=True)
class Fixup:
    name: str
    relation: Relation
    target: str


class Fixups:
    """The patches that are on and at the series' base, in order. `squash` changes them."""

    def __init__(self, written: Mapping[str, RebuiltPatch], base: Tree) -> None:
        usable = (it for it in written.values() if it.entry.on and not it.base and not it.rebuilt.misfits)
        self.patches = {it.entry.name: it for it in usable}
        self._base = base
        self._lines: dict[str, tuple[_Lines, _Lines]] = {}

    def around(self, name: str) -> list[Fixup]:
        """List the later patches that can be squashed into `name`, and the earlier one that it can go into."""
        names = list(self.patches)
        later = names[names.index(name) + 1 :] if name in names else []
        return list(filter(None, (self.as_fixup(name), *(self._between(name, other) for other in later))))

    def as_fixup(self, name: str, preferred: str | None = None) -> Fixup | None:
        """Find the earlier patch that `name` can be squashed into: `preferred` if that is one, or else the nearest."""
        names = list(self.patches)
        earlier = names[: names.index(name)] if name in names else []
        earlier.sort(key=lambda it: it == preferred)
        return next(filter(None, (self._between(target, name) for target in reversed(earlier))), None)

    def reverts(self, names: Iterable[str]) -> list[Fixup]:
        """List the pairs among `names` that cancel out."""
        latest: dict[tuple[frozenset[str], ...], list[str]] = {}
        found = []
        for name in (name for name in names if name in self.patches):
            change = self.patches[name].rebuilt.change
            before = frozenset(file.old_path for file in change if file.old)
            after = frozenset(file.new_path for file in change if file.new)
            for target in reversed(latest.get((after, before), [])):
                if self._lines_of(target) == self._lines_of(name)[::-1] and self._squashed(target, name) == ():
                    found.append(Fixup(name, Relation.REVERTS, target))
                    latest[after, before].remove(target)
                    break
            else:
                latest.setdefault((before, after), []).append(name)
        return found

    def squash(self, name: str, target: str) -> bool:
        """Fold the patch `name` into `target`, and return whether that could be done."""
        names = list(self.patches)
        in_order = target in names and name in names[names.index(target) + 1 :]
        change = self._squashed(target, name) if in_order else None
        if change is None:
            return False
        first, second = self.patches[target], self.patches.pop(name)
        patch = replace(first.patch, parts=(*first.patch.parts, *(Part(it.prose, ()) for it in second.patch.parts)))
        self.patches[target] = replace(first, patch=patch, rebuilt=replace(first.rebuilt, change=change))
        self._lines.pop(target, None)
        return True

    def _between(self, target: str, name: str) -> Fixup | None:
        first, second = (self.patches[it].rebuilt.change for it in (target, name))
        shared = {file.new_path for file in first} & {file.old_path for file in second}
        if not shared and not self._names(name, target):
            return None
        (removed, added), (later_removed, later_added) = self._lines_of(target), self._lines_of(name)
        undone = (later_removed & added).total() + (later_added & removed).total()
        mostly_undoes = undone > 0 and 2 * undone >= later_removed.total() + later_added.total()
        undoes_a_file = any(
            (it.old, it.new) == (later.new, later.old) for it in first for later in second if it.new_path in shared
        )
        if not (mostly_undoes or undoes_a_file or self._names(name, target)):
            return None
        change = self._squashed(target, name)
        if change is None:
            return None
        if not change:
            return Fixup(name, Relation.REVERTS, target)
        return Fixup(name, Relation.REVERTS_A_PART if undoes_a_file else Relation.FIXES_UP, target)

    def _names(self, name: str, target: str) -> bool:
        """Tell whether a patch's message says that it is for `target`, as `git revert` and `--fixup` write it."""
        first, second = (origin_of(self.patches[it].patch) for it in (target, name))
        said = re.fullmatch(r'(?:(?:fixup|squash|amend)! )+(.+)|Revert "(.+)"(?: \(#\d+\))?', second.subject)
        by_commit = first.commit and f"This reverts commit {first.commit}" in second.body
        return bool(by_commit or (said and first.subject == (said[1] or said[2])))

    def _lines_of(self, name: str) -> tuple[_Lines, _Lines]:
        """Count the lines that a patch removes and adds. Blank ones and bare brackets say nothing."""
        if name not in self._lines:
            self._lines[name] = Counter(), Counter()
            for file in self.patches[name].rebuilt.change:
                for counter, lines in zip(self._lines[name], changed_lines(file), strict=True):
                    counter.update((file.new_path, line) for line in lines if line.strip(b" \t\r\n{}()[];,"))
        return self._lines[name]

    def _squashed(self, target: str, name: str) -> Change | None:
        """Make one change of two. Return None if the patches between them depend on their order."""
        names = list(self.patches)
        start, end = names.index(target), names.index(name)
        below = self._applied(self._base, names[:start])
        together = self._applied(below, [target, name], _OVERLAPS)
        reordered = self._applied(together, names[start + 1 : end], _OVERLAPS)
        as_listed = self._applied(below, names[start : end + 1])
        if not (below and together and reordered and as_listed):
            return None
        if any(reordered.get(it) != as_listed.get(it) for it in (*as_listed.writes, *reordered.writes)):
            return None
        both = (*self.patches[target].rebuilt.change, *self.patches[name].rebuilt.change)
        renames = {file.new_path: file.old_path for file in both if file.new_path != file.old_path}
        return change_between(below, together.writes, renames)

    def _applied(self, tree: Tree | None, names: Iterable[str], refused: Collection[Method] = ()) -> Overlay | None:
        if tree is None:
            return None
        target_tree = TargetTree(tree, None)
        for name in names:
            result = carry_change(self.patches[name].rebuilt.change, target_tree)
            if result.conflicts or any(note.method in refused for note in result.notes):
                return None
            target_tree.tree.write(writes_of(result.change))
        return target_tree.tree
