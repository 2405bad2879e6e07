"""Makes upstream's renames in a patch, as the person who made them would have.

A patch that merged needs them only in its added lines. One that conflicts may do so because it edits a line on which
upstream renamed something. Making the same renames in both of its sides gives the patch that its author would have
written afterwards, and that one may merge.
"""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from xlapatch.carry.change import carry_change
from xlapatch.carry.checks.comparison import PatchedTree, stock_tree
from xlapatch.carry.checks.history import History, Removal, Vote, agreed, substitutions
from xlapatch.carry.merge import merge
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import MergeResult, Method, Note, RebuiltPatch
from xlapatch.diffs.lines import splice, texts_of
from xlapatch.repo.objects import MissingObject
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import Language
from xlapatch.source.names import Runs, source_of
from xlapatch.source.targets import labels_in
from xlapatch.source.tokens import IDENTIFIER, item_order, list_item, prose_pattern, words_of
from xlapatch.system.text import lines_of, split_lines
from xlapatch.system.trees import FileChange

Renames = Mapping[bytes, bytes]
_MOST_NAMES = 20


def replace_identifiers(text: bytes, language: Language, runs: Runs, renames: Renames) -> bytes:
    """Rename identifiers in the code of these lines. Comments and strings stay as they are."""
    return b"".join(_substituted(text, runs, prose_pattern(language).pattern + rb"|\w+", renames))


def replace_paths(text: bytes, runs: Runs, renames: Renames) -> bytes:
    """Replace includes or labels in these lines. A list that was sorted stays so, and gets no item twice."""
    pairs = zip(lines_of(text), _substituted(text, runs, rb'(?<=["<])[^"<>\s]+(?=[">])', renames), strict=True)
    lines: list[bytes] = []
    for is_list, group in groupby(pairs, key=lambda pair: _is_listed(pair[0])):
        old, new = zip(*group, strict=True)
        lines += _relisted(old, new) if is_list else new
    return b"".join(lines)


def _substituted(text: bytes, runs: Runs, pattern: bytes, renames: Renames) -> list[bytes]:
    """Return the lines of `text`. In those of `runs`, each match of `pattern` that is an old name becomes the new."""
    renamed = split_lines(re.sub(pattern, lambda match: renames.get(match[0], match[0]), text, flags=re.DOTALL))
    return splice(lines_of(text), ((run.start, run.stop, renamed[run.start : run.stop]) for run in runs))


def _is_listed(line: bytes) -> bool:
    return line.endswith(b"\n") and bool(list_item(line))


def _relisted(old: Sequence[bytes], new: Sequence[bytes]) -> list[bytes]:
    """Return the items of a list with each changed one in its place."""
    items = [line for line, was in zip(new, old, strict=True) if line == was]
    for place, line in enumerate(new):
        if line == old[place] or list_item(line) in map(list_item, items):
            continue
        was_in_order = not place or _order(old[place - 1]) <= _order(old[place])
        peers = [at for at, item in enumerate(items) if _are_sorted_together(item, line)]
        if peers and was_in_order:
            place = max((at + 1 for at in peers if _order(items[at]) <= _order(line)), default=peers[0])
        items.insert(place, line)
    return items


def _order(line: bytes) -> tuple[int, list[bytes]]:
    return item_order(list_item(line) or line)


def _are_sorted_together(one: bytes, other: bytes) -> bool:
    """XLA orders includes by library first, and not by the alphabet."""
    return not one.lstrip().startswith(b"#") or one.partition(b"/")[0] == other.partition(b"/")[0]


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
    """Make upstream's renames in both sides of one file's change. Return None unless it then merges."""
    version, language = target_tree.find(file.old_path), Language.of(file.old_path)
    if not (version and (present := target_tree.tree.get(version.path)) and file.old and file.new):
        return None
    base, ours, theirs, path = file.old.data, file.new.data, present.data, version.path
    conflicts = [conflict for conflict in result.conflicts if conflict.path == path]
    lost = [words_of(conflict.base.encode()) - words_of(conflict.theirs.encode()) for conflict in conflicts]
    if language is Language.TEXT or not lost or not all(lost):
        return None
    disputed = "".join(conflict.base for conflict in conflicts).encode()
    paths, identifiers = _moved_paths(base, ours, theirs, language, disputed), {}
    if target_tree.histories:
        identifiers = dict(_renamed_identifiers(file, theirs, frozenset().union(*lost), History(target_tree.histories)))
    if not paths and not identifiers:
        return None

    def renamed(text: bytes) -> bytes:
        whole = (range(len(lines_of(text))),)
        return replace_paths(replace_identifiers(text, language, whole, identifiers), whole, paths)

    base, ours = renamed(base), renamed(ours)
    if merge(path, base, ours, theirs).conflicts:
        return None
    notes = [
        Note(Method.RENAMED_IDENTIFIERS, path, f"upstream renamed {os.fsdecode(name)} to {os.fsdecode(new)}")
        for name, new in (paths | identifiers).items()
    ]
    return replace(file, old=replace(file.old, data=base), new=replace(file.new, data=ours)), notes


def _moved_paths(base: bytes, ours: bytes, theirs: bytes, language: Language, disputed: bytes) -> dict[bytes, bytes]:
    """Pair each disputed include or label that upstream's file lost with the namesake that it gained."""

    def paths_in(text: bytes) -> list[bytes]:
        if language is Language.CPP:
            return list(map(os.fsencode, includes_in(text, with_angles=True)))
        return [label for label in labels_in(text) if b":" in label or b"//" in label]

    gained, own = (set(paths_in(side)).difference(paths_in(base)) for side in (theirs, ours))
    moved = {}
    for name in paths_in(disputed):
        namesakes = [other for other in gained if _last_name(other) == _last_name(name)]
        if b'"%b"' % name not in theirs and len(namesakes) == 1 and _last_name(name) not in map(_last_name, own):
            moved[name] = namesakes[0]
    return moved


def _last_name(path: bytes) -> bytes:
    return posixpath.basename(path).rpartition(b":")[2]


def _renamed_identifiers(
    file: FileChange, theirs: bytes, names: frozenset[bytes], history: History
) -> Iterator[tuple[bytes, bytes]]:
    """List those of `names` that upstream's file lost to a proven rename, each with its new name.

    A name that the patch replaces too is left out, since the two sides disagree about it.
    """
    (base, ours), language = texts_of(file), Language.of(file.old_path)
    lost = (names - source_of(theirs, language).words) & source_of(base, language).words
    if len(lost) > _MOST_NAMES:
        return
    for name in filter(IDENTIFIER.fullmatch, sorted(lost)):
        new = agreed(substitutions(base, theirs, name))
        if not new or set(substitutions(base, ours, name)) - {Vote.REWRITTEN}:
            continue
        if new == _proven_name(name, file.old_path, history):
            yield name, new


def _proven_name(name: bytes, path: str, history: History) -> bytes | None:
    """Return what history shows that a name in the base's file at `path` was renamed to."""
    base = PatchedTree(stock_tree(history.commits.start_tree, history.repo), {})
    with contextlib.suppress(MissingObject):
        header = history.at_base(base.declaring_file(path, name) or path)
        for removal in (history.follow_declaration(header, name), history.last_mention(history.at_base(path), name)):
            if isinstance(removal, Removal) and (new := history.replacement(removal, name)):
                return new
    return None
