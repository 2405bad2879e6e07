"""Finds who is responsible: upstream's commits for what became of a patch, and a patch for a line of the source.

To find the commit behind a verdict, the patch is merged onto commits between the base and the target, by bisection,
until the one is found at which the result changes. Those that changed the patch's own files are tried first, since it
is nearly always one of them.

A merge can be clean and still wrong, so the reader is also shown a timeline. Each function that the patch edits is
followed from one version of its file to the next, and a commit is listed when the function's text differs.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from xlapatch.carry.change import carry_change, stack
from xlapatch.carry.history import FileHistories, FileVersion
from xlapatch.carry.revisions import CommitInfo, Revisions
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, Method, TakenBy, Verdict
from xlapatch.diffs.lines import key_of, line_edits, map_range, texts_of
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.repo.history import first_true
from xlapatch.repo.objects import MissingObject
from xlapatch.source.outline import scope_at, scope_of, scopes_named, text_of
from xlapatch.system.memo import remembering
from xlapatch.system.text import lines_of
from xlapatch.system.trees import Change, FileChange, writes_of

_MOST_EXCERPTS = 200  # Each is looked for in the whole file, so more than these are followed as one.


def responsible_commit(
    carried: CarriedPatch, earlier: Sequence[CarriedPatch], revisions: Revisions
) -> CommitInfo | None:
    """Find the commit that took the patch, that broke it, or that made it need a merge, if that can be known."""
    history, verdict, taken_by = revisions.history, carried.verdict, carried.taken_by
    histories = carried.written and revisions.histories(carried.written.base)
    if not history or verdict in (Verdict.BLOCKED, Verdict.OFF) or not histories or not histories.steps:
        return None
    if verdict is not Verdict.CONFLICT and taken_by and (oid := taken_by.reverted_by or taken_by.commit):
        return history.commit_info(oid)
    removers = [stale.commit for stale in carried.attempt.stale_names if stale.commit]
    position = None
    with contextlib.suppress(MissingObject):
        if removers and carried.change:
            position = histories.position_of(removers[0])
        elif verdict is Verdict.CONFLICT:
            position = _breaking_position(carried, earlier, histories)
        elif verdict is not Verdict.CLEAN:
            position = _turning_position(carried, earlier, histories)
    return history.step_info(histories.step_to(position)) if position else None


def _breaking_position(carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    steps, paths = histories.steps, sorted(carried.attempt.unmerged)

    def conflicts(position: int) -> bool:
        for path in paths:
            verdict, _ = _trial_merge(carried, earlier, histories, {path}, position)
            if verdict is Verdict.CONFLICT:
                paths.remove(path)
                paths.insert(0, path)  # This file is likely to conflict at the next position too.
                return True
        return False

    if not conflicts(len(steps)):
        return None
    # From a base that is off upstream's line, prefer a commit that upstream has to one that it lacks.
    starts = [sum(step.undoes for step in steps), 0]
    broken = None
    while (good := next((position for position in starts if not conflicts(position)), None)) is not None:
        broken = _first(histories, paths, conflicts, good)
        starts = _possible_repairs(histories, paths, broken)
    return broken


def _possible_repairs(histories: FileHistories, paths: Collection[str], broken: int) -> list[int]:
    """List later commits that undo much of the breaking one, newest first, as bisection may find a mended break."""
    found = set()
    for path in paths:
        changes = histories.changes(path)
        if broken in changes:
            undoing = histories.delta(path, broken).inverse
            found |= {at for at in changes if at > broken and histories.delta(path, at).shares_half_of(undoing)}
    return sorted(found, reverse=True)


def _turning_position(carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    """Find where upstream took the patch, or where it first needed the method that explains its verdict."""
    cause, end = carried.attempt.leading_note, len(histories.steps)
    noted = {note.path for note in carried.attempt.notes if cause and note.method is cause.method}
    paths = [file.old_path for file in carried.original]
    paths = [path for path in paths if histories.at(path, end).path in noted] or paths

    def reached(position: int) -> bool:
        verdict, methods = _trial_merge(carried, earlier, histories, paths, position)
        if cause:
            return verdict is Verdict.CONFLICT or cause.method in methods
        return verdict is carried.verdict

    if reached(0) or not reached(end):
        return None
    return _first(histories, paths, reached, 0)


def _first(histories: FileHistories, paths: Collection[str], holds: Callable[[int], bool], after: int) -> int:
    """Find a position past `after` where `holds` has just become true. It must be true at the range's end."""
    changes = {version.position for path in paths for version in histories.of(path)}
    end = len(histories.steps)
    likely = sorted(position for position in changes if after < position < end)
    index = first_true(likely, holds)
    low, high = [after, *likely, end][index : index + 2]
    if high - 1 == low or not holds(high - 1):
        return high
    # It was a commit to another file: one that a function of the patch's had moved to.
    return low + 1 + first_true(range(low + 1, high), holds)


def _trial_merge(
    carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories, paths: Collection[str], at: int
) -> tuple[Verdict, set[Method]]:
    """Merge some files of a patch onto a position, above the earlier patches that upstream has not taken by then."""
    change, below = _only(carried, paths), []
    for other in earlier:
        if (other.verdict.carries or other.verdict is Verdict.UPSTREAMED) and (files := _only(other, paths)):
            taken_at = other.taken_by and not other.change and histories.position_of(other.taken_by.commit)
            if not taken_at or at < taken_at:
                below.append(files)

    def merge() -> tuple[Verdict, set[Method]]:
        target_tree = TargetTree.at_position(histories, at)
        for files in below:
            stack(files, target_tree)
        result = carry_change(change, target_tree)
        return result.verdict, {note.method for note in result.notes}

    memo, keys = histories.repo.memo, (tuple(map(key_of, files)) for files in (*below, change))
    # The merges at the range's end serve again tomorrow, for the files that have not changed by then.
    with remembering(memo if at == len(histories.steps) else None):
        return memo.recall(("trial", histories.start, histories.commit_at(at), *keys), merge)


def _only(carried: CarriedPatch, paths: Collection[str]) -> Change:
    return tuple(file for file in carried.original if file.old_path in paths or file.new_path in paths)


def owner_of(series: Sequence[CarriedPatch], path: str, line: int, text: bytes | None = None) -> str | None:
    """Name the patch that added `line` (from 1) of `path`, or None for a line of upstream's or of the user's.

    `text` is the file as the compiler saw it, if the user may have edited it since the series was applied.
    """
    index: int | None = line - 1
    for carried in reversed(series):
        if file := next((file for file in carried.change if file.new and file.new_path == path), None):
            old, new = texts_of(file)
            if text is not None:
                index, text = _line_before(new, text, line - 1), None
            if index is None:
                return None
            index, path = _line_before(old, new, index), file.old_path
            if index is None:
                return carried.entry.name
    return None


def touching(series: Sequence[CarriedPatch], path: str) -> tuple[str, ...]:
    """Name the patches that change `path`."""
    return tuple(carried.entry.name for carried in series if path in writes_of(carried.change))


def _line_before(old: bytes, new: bytes, index: int) -> int | None:
    """Find where line `index` of `new` is in `old`, if it is there."""
    shift = 0
    for edit in line_edits(old, new):
        if index < edit.new_start:
            break
        if index < edit.new_end:
            return None
        shift = edit.end - edit.new_end
    return index + shift


class _Excerpt(NamedTuple):
    """The text of a function, or of the lines around an edit that is in none."""

    name: str | None
    text: bytes


class _Progress(NamedTuple):
    """The excerpts as they are after some versions, and the number of each version that changed one, with its name."""

    excerpts: list[_Excerpt]
    changed: list[tuple[int, str | None]]


def timeline(carried: CarriedPatch, responsible: str | None, histories: FileHistories) -> list[tuple[int, list[str]]]:
    """List the positions at which upstream touched a patch, in order, each with what the commit there did."""
    taken_by, last = carried.taken_by or TakenBy(), len(histories.steps)
    marks = {taken_by.commit: "took a part, or resembles it"}
    if carried.verdict is Verdict.UPSTREAMED:  # From then on the code is upstream's, so the timeline ends there.
        last = histories.position_of(responsible) or last
        marks[taken_by.commit] = "took the patch"
    elif taken_by.reverted_by:
        marks = {taken_by.commit: "took the patch", taken_by.reverted_by: "took the patch out again"}
    elif carried.suggestion:
        marks[taken_by.commit] = "probably took the patch"
    if carried.verdict.fails:
        marks[responsible] = "broke the patch"

    events = {position: [what] for oid, what in marks.items() if (position := histories.position_of(oid))}
    for position, what in touches(carried.original, histories):
        if position <= last:
            events.setdefault(position, []).append(what)
    return sorted(events.items())


def touches(change: Change, histories: FileHistories) -> list[tuple[int, str]]:
    """List what upstream's commits did to the files of a change, and to the functions that it edits."""
    found = []
    for file in change:
        versions = histories.of(file.old_path)
        for before, after in pairwise(versions):
            if before.path != after.path:
                found.append((after.position, f"moved {before.path} to {after.path}"))
            elif not after.blob:
                found.append((after.position, f"deleted {after.path}"))
            elif not before.blob:
                found.append((after.position, f"added {after.path}"))
        if len(versions) > 1 and file.old and file.new and file.old.mergeable and file.new.mergeable:
            with contextlib.suppress(MissingObject):
                found += _edits(file, [version for version in versions if version.blob], histories)
    return list(dict.fromkeys(found))


def _edits(file: FileChange, versions: Sequence[FileVersion], histories: FileHistories) -> Iterator[tuple[int, str]]:
    """List the changes to the file's functions, going on from the last version that an earlier run got to."""
    memo, key, oids = histories.repo.memo, key_of(file), tuple(version.oid for version in versions)

    def go_on() -> _Progress:
        previous, new = texts_of(file)
        done = next((count for count in range(len(oids), 0, -1) if memo.knows(("timeline", key, oids[:count]))), 0)
        excerpts, changed = memo.recall(("timeline", key, oids[:done]), lambda: _Progress(_excerpts(previous, new), []))
        if done and excerpts:
            previous = histories.text(versions[done - 1])
        for index, version in enumerate(versions[done:], done):
            if not excerpts:
                break
            text = histories.text(version)
            followed = [_follow(excerpt, previous, text) for excerpt in excerpts]
            changed = changed + [(index, old.name) for old, now in zip(excerpts, followed, strict=True) if now != old]
            previous, excerpts = text, [excerpt for excerpt in followed if excerpt.text.strip()]
        return _Progress(excerpts, changed)

    for index, name in memo.recall(("timeline", key, oids), go_on).changed:
        position, path, _, _ = versions[index]
        if position:  # The first version differs from `file.old` by earlier patches alone.
            yield position, "changed " + (name or f"nearby lines of {path.rpartition('/')[2]}")


def _excerpts(old: bytes, new: bytes) -> list[_Excerpt]:
    lines, spans = lines_of(old), dict[tuple[int, int], str | None]()
    for edit in line_edits(old, new):
        if scope := scope_of(old, edit):
            spans[scope.start, scope.end] = scope.name
        else:
            spans[max(edit.start - FULL_CONTEXT, 0), edit.end + FULL_CONTEXT] = None
    if len(spans) > _MOST_EXCERPTS:
        spans = {(min(spans)[0], max(end for _, end in spans)): None}
    return list(dict.fromkeys(_Excerpt(name, b"".join(lines[start:end])) for (start, end), name in spans.items()))


def _follow(excerpt: _Excerpt, old: bytes, new: bytes) -> _Excerpt:
    """Find in `new` what has become of an excerpt of `old`. The quick ways come first, and a diff last."""
    name, text = excerpt
    if text in new:
        return excerpt
    if not name:
        if found := _between_same_lines(text, new):
            return _Excerpt(name, found)
    elif found := _between_same_ends(text, new):
        return _Excerpt(name, found)
    elif len(named := list(scopes_named(new, name))) == 1:
        return _Excerpt(name, text_of(new, named[0]))
    first = old.count(b"\n", 0, old.find(text))
    start, end = map_range(line_edits(old, new), first, first + len(text.splitlines()))
    if name and start < end and (scope := scope_at(new, start)):
        name = scope.name
    return _Excerpt(name, b"".join(lines_of(new)[start:end]))


def _between_same_ends(definition: bytes, new: bytes) -> bytes | None:
    """Find a definition in `new` by its first and last lines, which the usual change leaves as they were."""
    lines = definition.split(b"\n")
    if len(lines) <= 2:
        return None
    head, end = b"\n%b\n" % lines[0], b"\n%b\n" % lines[-2]
    if end.strip() not in (b"}", b"};", b")") or definition.find(end) != len(definition) - len(end):
        return None
    for start in (head, head + lines[1] + b"\n"):  # A BUILD target is named on its second line.
        at = _only_place(start, new)
        if at is not None and (past := new.find(end, at)) >= 0:
            text = new[at + 1 : past + len(end)]
            return text if text.count(b'R"(') == text.count(b')"') else None
    return None


def _between_same_lines(excerpt: bytes, new: bytes) -> bytes | None:
    """Find some lines in `new` by the first and the last of them, if each is there once."""
    lines = excerpt.strip().split(b"\n")
    first, last = b"\n" + excerpt[: excerpt.find(lines[0])] + lines[0] + b"\n", b"\n" + lines[-1] + b"\n"
    start, end = _only_place(first, new), _only_place(last, new)
    if start is not None and end and start < end < start + 4 * len(excerpt):
        return new[start + 1 : end + len(last)]
    return None


def _only_place(part: bytes, text: bytes) -> int | None:
    start = text.find(part)
    if start >= 0 and text.find(part, start + len(part)) < 0:
        return start
    return None
