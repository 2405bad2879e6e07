"""Notices a later patch that reverts or fixes up an earlier one, and squashes the two into one patch.

The lines suggest the pair. It is offered only if the series gives the same tree with the later patch moved up.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache

from xlapatch.carry.change import carry_change
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import Method, RebuiltPatch
from xlapatch.diffs.mail import origin_of
from xlapatch.diffs.model import Part
from xlapatch.series.likeness import Edits, edits_of_change, only_lines, reverse, shared
from xlapatch.system.trees import Change, Overlay, Tree, change_between, writes_of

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
        self.patches = {}
        for name, patch in written.items():
            if patch.entry.on and not patch.base and not patch.rebuilt.misfits:
                self.patches[name] = patch
        self._base = base

    def around(self, name: str) -> list[Fixup]:
        """List the earlier patch that `name` can be squashed into, and the later ones that can go into it."""
        pairs = [self.as_fixup(name), *(self._pair(name, other) for other in self.patches)]
        return list(filter(None, pairs))

    def as_fixup(self, name: str, preferred: str | None = None) -> Fixup | None:
        """Find the earlier patch that `name` can be squashed into: `preferred` if that is one, or else the nearest."""
        for target in (preferred or "", *reversed(self.patches)):
            if fixup := self._pair(target, name):
                return fixup
        return None

    def reverts(self, names: Iterable[str]) -> list[Fixup]:
        """List the pairs among `names` that cancel out."""
        unpaired: dict[tuple[frozenset[str], ...], list[str]] = {}  # By their paths before and after.
        found = []
        for name in filter(self.patches.get, names):
            change = self._change(name)
            before = frozenset(file.old_path for file in change if file.old)
            after = frozenset(file.new_path for file in change if file.new)
            candidates = unpaired.get((after, before), [])
            for target in reversed(candidates):
                if _lines_of(self._change(target)) == reverse(_lines_of(change)) and self._squashed(target, name) == ():
                    found.append(Fixup(name, Relation.REVERTS, target))
                    candidates.remove(target)
                    break
            else:
                unpaired.setdefault((before, after), []).append(name)
        return found

    def squash_all(self, targets: Mapping[str, str]) -> dict[str, str]:
        """Squash each patch into its target, and return those pairs. An edit of the series may have parted some."""
        return {name: target for name, target in targets.items() if self.squash(name, target)}

    def squash(self, name: str, target: str) -> bool:
        """Fold the patch `name` into `target`, and return whether that could be done."""
        if not self._are_in_order(target, name) or (change := self._squashed(target, name)) is None:
            return False
        first = self.patches[target]
        messages = tuple(Part(part.prose, ()) for part in self.patches.pop(name).patch.parts)
        patch = replace(first.patch, parts=first.patch.parts + messages)
        self.patches[target] = replace(first, patch=patch, rebuilt=replace(first.rebuilt, change=change))
        return True

    def _change(self, name: str) -> Change:
        return self.patches[name].rebuilt.change

    def _are_in_order(self, target: str, name: str) -> bool:
        return target != name and [other for other in self.patches if other in (target, name)] == [target, name]

    def _pair(self, target: str, name: str) -> Fixup | None:
        """Tell what the patch `name` is to `target`, if it comes later and can be squashed into it."""
        if not self._are_in_order(target, name):
            return None
        first, second = self._change(target), self._change(name)
        undoes_a_file = any(
            (file.new_path, file.old, file.new) == (later.old_path, later.new, later.old)
            for file in first
            for later in second
        )
        if not (undoes_a_file or _mostly_undoes(first, second) or self._message_names(name, target)):
            return None
        change = self._squashed(target, name)
        if change is None:
            return None
        if not change:
            return Fixup(name, Relation.REVERTS, target)
        return Fixup(name, Relation.REVERTS_A_PART if undoes_a_file else Relation.FIXES_UP, target)

    def _message_names(self, name: str, target: str) -> bool:
        """Return True if a patch's message says that it is for `target`, as `git revert` and `--fixup` write it."""
        first = origin_of(self.patches[target].patch)
        second = origin_of(self.patches[name].patch)
        if first.commit and f"This reverts commit {first.commit}" in second.body:
            return True
        said = re.fullmatch(r'(?:(?:fixup|squash|amend)! )+(.+)|Revert "(.+)"(?: \(#\d+\))?', second.subject)
        return bool(said and first.subject in said.groups())

    def _squashed(self, target: str, name: str) -> Change | None:
        """Make one change of two. Return None if the patches between them depend on their order."""
        names = list(self.patches)
        start, end = names.index(target), names.index(name)
        below = self._applied(self._base, names[:start])
        together = below and self._applied(below, [target, name], *_OVERLAPS)
        reordered = together and self._applied(together, names[start + 1 : end], *_OVERLAPS)
        as_listed = below and self._applied(below, names[start : end + 1])
        if not (below and together and reordered and as_listed):
            return None
        if any(reordered.get(path) != as_listed.get(path) for path in as_listed.writes | reordered.writes):
            return None
        both = self._change(target) + self._change(name)
        renames = {file.new_path: file.old_path for file in both if file.new_path != file.old_path}
        return change_between(below, together.writes, renames)

    def _applied(self, tree: Tree, names: Iterable[str], *refused: Method) -> Overlay | None:
        target = TargetTree(tree, None)
        for name in names:
            result = carry_change(self._change(name), target)
            if result.conflicts or any(note.method in refused for note in result.notes):
                return None
            target.tree.write(writes_of(result.change))
        return target.tree


def _mostly_undoes(first: Change, second: Change) -> bool:
    """Return True if at least half of the lines that `second` changes go back to what they were before `first`."""
    undone = shared(reverse(_lines_of(first)), _lines_of(second))
    return undone > 0 and 2 * undone >= _lines_of(second).total()


@lru_cache(maxsize=256)
def _lines_of(change: Change) -> Edits:
    return only_lines(edits_of_change(change))
