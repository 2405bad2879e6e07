"""Makes upstream's renames in a patch, as the person who made them would have.

A patch that merged needs them only in its added lines. One that conflicts may do so because it edits a line on which
upstream renamed something. Making the same renames in both of its sides gives the patch that its author would have
written afterwards, and that one may merge.
"""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from xlapatch.carry.change import carry_change
from xlapatch.carry.checks.comparison import PatchedTree, stock_tree
from xlapatch.carry.checks.history import History, Removal
from xlapatch.carry.checks.renames import Vote, agreed, substitutions
from xlapatch.carry.merge import merge
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import MergeResult, Method, Note, RebuiltPatch
from xlapatch.diffs.lines import lines_of, split_lines
from xlapatch.repo.objects import MissingObject
from xlapatch.source.includes import includes_in
from xlapatch.source.languages import Language
from xlapatch.source.names import source_of
from xlapatch.source.targets import labels_in
from xlapatch.source.tokens import IDENTIFIER, item_order, list_item, prose_pattern, words_of
from xlapatch.system.trees import FileChange

Renames = Mapping[bytes, bytes]
_MOST_NAMES = 20


def replace_identifiers(text: bytes, language: Language, runs: Iterable[range], renames: Renames) -> bytes:
    """Rename identifiers in the code of these lines. Comments and strings stay as they are."""
    if not renames:
        return text
    any_name = rb"\b(?:%b)\b" % b"|".join(map(re.escape, renames))
    name_or_prose = re.compile(prose_pattern(language).pattern + b"|" + any_name, re.DOTALL)
    renamed = split_lines(name_or_prose.sub(lambda match: renames.get(match[0], match[0]), text))
    lines = split_lines(text)
    for run in runs:
        lines[run.start : run.stop] = renamed[run.start : run.stop]
    return b"".join(lines)


def replace_paths(text: bytes, runs: Iterable[range], renames: Renames) -> bytes:
    """Replace includes or labels in these lines. A list that was sorted stays so, and gets no item twice."""
    if not renames:
        return text
    lines = split_lines(text)
    quoted = re.compile(rb'(?<=["<])(?:%b)(?=[">])' % b"|".join(map(re.escape, renames)))
    changed = {}
    for index in (index for run in runs for index in run):
        if (line := quoted.sub(lambda match: renames[match[0]], lines[index])) != lines[index]:
            changed[index] = line
    for block in reversed(dict.fromkeys(_list_around(lines, index) for index in changed)):
        lines[block.start : block.stop] = _relisted(lines, block, changed)
    return b"".join(lines)


def _list_around(lines: list[bytes], index: int) -> range:
    """Find the run of list items that a line is in, or else that line alone."""
    start, end = index, index + 1
    if list_item(lines[index]):
        while start > 0 and list_item(lines[start - 1]):
            start -= 1
        while end < len(lines) and list_item(lines[end]):
            end += 1
    return range(start, end)


def _relisted(lines: list[bytes], block: range, changed: Mapping[int, bytes]) -> list[bytes]:
    """Return the items of a list with each changed one in its place."""
    items = [lines[index] for index in block if index not in changed]
    for index in filter(changed.__contains__, block):
        line, place = changed[index], index - block.start
        if list_item(line) in map(list_item, items):
            continue
        was_in_order = index == block.start or _order(lines[index - 1]) <= _order(lines[index])
        peers = [at for at, item in enumerate(items) if _are_sorted_together(item, line)]
        if peers and was_in_order and lines[block.stop - 1].endswith(b"\n"):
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
    paths = _moved_paths(base, ours, theirs, language, disputed)
    candidates = _substituted(base, ours, theirs, language, frozenset().union(*lost))
    identifiers = {name: new for name, new in candidates if _proven_name(name, file.old_path, target_tree) == new}
    if not paths and not identifiers:
        return None

    def renamed(text: bytes) -> bytes:
        whole = [range(len(lines_of(text)))]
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

    suspects = [name for name in paths_in(disputed) if b'"%b"' % name not in theirs]
    if not suspects:
        return {}
    gained, own = (set(paths_in(side)).difference(paths_in(base)) for side in (theirs, ours))
    moved = {}
    for name in suspects:
        namesakes = [other for other in gained if _last_name(other) == _last_name(name)]
        if len(namesakes) == 1 and _last_name(name) not in map(_last_name, own):
            moved[name] = namesakes[0]
    return moved


def _last_name(path: bytes) -> bytes:
    return posixpath.basename(path).rpartition(b":")[2]


def _substituted(
    base: bytes, ours: bytes, theirs: bytes, language: Language, names: frozenset[bytes]
) -> Iterator[tuple[bytes, bytes]]:
    """List those of `names` that upstream's file lost to one other name, each with that name.

    A name that the patch replaces too is left out, since the two sides disagree about it.
    """
    lost = (names - source_of(theirs, language).words) & source_of(base, language).words
    if len(lost) > _MOST_NAMES:
        return
    for name in filter(IDENTIFIER.fullmatch, sorted(lost)):
        new = agreed(substitutions(base, theirs, name))
        if new and set(substitutions(base, ours, name)) <= {Vote.REWRITTEN}:
            yield name, new


def _proven_name(name: bytes, path: str, target_tree: TargetTree) -> bytes | None:
    """Return what history shows that a name in the base's file at `path` was renamed to."""
    if not target_tree.histories:
        return None
    history = History(target_tree.histories)
    base = PatchedTree(stock_tree(history.commits.start_tree, history.commits.repo), {})
    with contextlib.suppress(MissingObject):
        header = base.declaring_files(path, {name}).get(name, path)
        removals = (
            history.follow_declaration(history.at_base(header), name),
            history.find_last_mention(history.at_base(path), name),
        )
        proven = (history.replacement(removal, name) for removal in removals if isinstance(removal, Removal))
        return next(filter(None, proven), None)
    return None
