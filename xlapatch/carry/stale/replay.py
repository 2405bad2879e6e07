"""Replays upstream's renames on a patch that conflicts, and merges it again.

A patch conflicts where it edits a line on which upstream renamed something. Making the same renames in both sides of
the patch gives the patch that its author would have written afterwards, and that one may merge.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from xlapatch.carry.stale.rewrite import replace_identifiers, replace_paths
from xlapatch.carry.stale.snapshot import SourceTree
from xlapatch.carry.stale.source import INCLUDE, Language, language_of, source_of, words_of
from xlapatch.carry.stale.uses import declared_from
from xlapatch.carry.text.merge import merge
from xlapatch.carry.text.renames import Vote, agreed, substitutions
from xlapatch.carry.text.tokens import IDENTIFIER, tokens
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import MergeResult, Method, Note, RebuiltPatch
from xlapatch.diffs.lines import keep_edits, line_edits, lines_of
from xlapatch.system.trees import FileChange

_LABEL = re.compile(rb'"((?:@\w+)?(?://[\w/.+-]+)?:[\w/.+-]+|(?:@\w+)?//[\w/.+-]+)"')
_MOST_NAMES = 20


def replay_renames(written: RebuiltPatch, result: MergeResult, target_tree: TargetTree) -> MergeResult | None:
    """Return a result to review if upstream's renames explain every conflict of `result`, and otherwise None."""
    if not result.unmerged or not all(conflict.line and conflict.theirs.strip() for conflict in result.conflicts):
        return None  # No rename brings back what upstream deleted.
    change, notes = [], []
    for file in written.rebuilt.change:
        if file.old_path not in result.unmerged:
            change.append(file)
        elif replayed := _replay(file, result, target_tree):
            change.append(replayed[0])
            notes += replayed[1]
        else:
            return None
    again = carry_change(tuple(change), target_tree)
    if again.conflicts or not again.change:
        return None
    return replace(again, notes=tuple(dict.fromkeys((*notes, *again.notes))))


def _replay(file: FileChange, result: MergeResult, target_tree: TargetTree) -> tuple[FileChange, list[Note]] | None:
    version, language = target_tree.find(file.old_path), language_of(file.old_path)
    present = target_tree.tree.get(version.path) if version else None
    if not (version and present and language and file.old and file.new):
        return None
    base, theirs = file.old.data, present.data
    sides = [(it.base.encode(), it.theirs.encode()) for it in result.conflicts if it.path == version.path]
    lost = [words_of(old) - words_of(new) for old, new in sides]
    if not lost or not all(lost):
        return None
    disputed = b"".join(old for old, _ in sides)
    paths = _moved_paths(base, file.new.data, theirs, language, disputed)
    identifiers = {}
    for name, now, uses in _renamed_identifiers(base, theirs, language, frozenset().union(*lost)):
        if any(vote is not Vote.REWRITTEN for vote in substitutions(base, file.new.data, name)):
            continue  # The patch replaces this name too, so the two sides disagree about it.
        if uses > tokens(disputed).count(name) or _declaration_renamed(name, now, file, version.path, target_tree):
            identifiers[name] = now
    if not paths and not identifiers:
        return None

    def renamed(text: bytes) -> bytes:
        whole = [range(len(lines_of(text)))]
        return replace_paths(replace_identifiers(text, language, whole, identifiers), whole, paths)

    old, new = renamed(base), renamed(file.new.data)
    old = _with_their_layout(old, new, theirs) if language is Language.CPP else old
    if merge(version.path, old, new, theirs).conflicts:
        return None
    notes = [
        Note(Method.RENAMED_IDENTIFIERS, version.path, f"upstream renamed {os.fsdecode(name)} to {os.fsdecode(now)}")
        for name, now in (paths | identifiers).items()
    ]
    return replace(file, old=replace(file.old, data=old), new=replace(file.new, data=new)), notes


def _moved_paths(base: bytes, ours: bytes, theirs: bytes, language: Language, disputed: bytes) -> dict[bytes, bytes]:
    """Pair each disputed include or label that upstream's file lost with the namesake that it gained."""
    pattern = INCLUDE if language is Language.CPP else _LABEL
    suspects = [name for name in pattern.findall(disputed) if b'"%b"' % name not in theirs]
    if not suspects:
        return {}
    gained, own = (set(pattern.findall(side)).difference(pattern.findall(base)) for side in (theirs, ours))
    moved = {}
    for name in suspects:
        namesakes = [other for other in gained if _last_name(other) == _last_name(name)]
        if len(namesakes) == 1 and _last_name(name) not in map(_last_name, own):
            moved[name] = namesakes[0]
    return moved


def _last_name(path: bytes) -> bytes:
    return posixpath.basename(path).rpartition(b":")[2]


def _renamed_identifiers(
    base: bytes, theirs: bytes, language: Language, names: frozenset[bytes]
) -> Iterator[tuple[bytes, bytes, int]]:
    """List those of `names` that upstream's file lost to one other name, with that name and its count."""
    lost = (names - source_of(theirs, language).words) & source_of(base, language).words
    for name in filter(IDENTIFIER.fullmatch, sorted(lost)) if len(lost) <= _MOST_NAMES else ():
        votes = list(substitutions(base, theirs, name))
        if new := agreed(votes):
            yield name, new, votes.count(new)


def _declaration_renamed(name: bytes, new: bytes, file: FileChange, path: str, target_tree: TargetTree) -> bool:
    """Whether the file's headers have lost the one name and gained the other. One changed line proves no rename."""
    if not target_tree.histories:
        return False
    commit_range = target_tree.histories.commit_range
    base, target = (
        SourceTree(tree, {}, commit_range.repo) for tree in (commit_range.start_tree, target_tree.tree.below)
    )
    return declared_from(file.old_path, base, {name, new}).keys() == {name} and declared_from(
        path, target, {name, new}
    ).keys() == {new}


def _with_their_layout(old: bytes, new: bytes, theirs: bytes) -> bytes:
    """Give `old` the line breaks that upstream chose after a rename, in the lines that the patch replaces anyway."""
    ours, lines, their_lines = line_edits(old, new), lines_of(old), lines_of(theirs)
    rewrapped = [
        edit
        for edit in line_edits(old, theirs)
        if any(edit.start < own.end and own.start < edit.end for own in ours)
        and tokens(b"".join(lines[edit.start : edit.end]))
        == tokens(b"".join(their_lines[edit.new_start : edit.new_end]))
    ]
    return keep_edits(old, theirs, rewrapped)
