"""Lists the upstream commits that changed the functions which a patch edits.

A merge can be clean and still wrong, so the reader is shown these. Each function is followed from one version of its
file to the next, and a commit is listed when the function's text differs.
"""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from xlapatch.carry.history.commit_range import FileVersion
from xlapatch.carry.history.files import FileHistories
from xlapatch.diffs.lines import key_of, line_edits, lines_of, map_range, texts_of
from xlapatch.diffs.scopes import scope_at, scope_of, scopes_named
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.repo.objects import MissingObject
from xlapatch.system.memo import hash_of, remembering
from xlapatch.system.trees import Change, FileChange

Touch = tuple[int, str]  # A position, and what the commit there did.
_MOST_EXCERPTS = 200  # Each is looked for in the whole file, so more than these are followed as one.


class _Excerpt(NamedTuple):
    """The text of a function, or of the lines around an edit that is in none."""

    name: str | None
    text: bytes


class _Progress(NamedTuple):
    """The excerpts as they are after some versions, and the number of each version that changed one, with its name."""

    excerpts: list[_Excerpt]
    changed: list[tuple[int, str | None]]


def touches(change: Change, histories: FileHistories, until: int | None = None) -> list[Touch]:
    found: list[Touch] = []
    for file in change:
        versions = histories.of(file.old_path)
        found += _moves(versions)
        if len(versions) > 1 and file.old and file.new and file.old.mergeable and file.new.mergeable:
            with contextlib.suppress(MissingObject), remembering(None):
                found += _edits(file, versions, histories)
    found = [touch for touch in found if until is None or touch[0] <= until]
    return sorted(dict.fromkeys(found), key=lambda touch: touch[0])


def _moves(versions: Sequence[FileVersion]) -> Iterator[Touch]:
    for before, after in pairwise(versions):
        if before.path != after.path:
            yield after.position, f"moved {before.path} to {after.path}"
        elif not (before.blob and after.blob):
            yield after.position, f"{'added' if after.blob else 'deleted'} {after.path}"


def _edits(file: FileChange, versions: Sequence[FileVersion], histories: FileHistories) -> Iterator[Touch]:
    """List the changes to the file's functions, going on from the last version that an earlier run got to."""
    present, memo = [version for version in versions if version.blob], histories.commit_range.repo.memo
    oids = (f"{version.oid}".encode() for version in present)
    digests = accumulate(oids, lambda earlier, oid: hash_of(earlier + oid), initial=b"")
    questions = [("timeline", key_of(file), digest) for digest in digests]
    done = next((count for count in range(len(present), 0, -1) if memo.knows(questions[count])), 0)
    so_far = memo.recall(questions[done], lambda: _Progress(_excerpts(*texts_of(file)), []))
    for index, name in memo.recall(questions[-1], lambda: _go_on(so_far, file, present, done, histories)).changed:
        if present[index].position:  # The first version differs from `file.old` by earlier patches alone.
            what = name or f"nearby lines of {present[index].path.rpartition('/')[2]}"
            yield present[index].position, f"changed {what}"


def _go_on(
    so_far: _Progress, file: FileChange, versions: Sequence[FileVersion], done: int, histories: FileHistories
) -> _Progress:
    excerpts, changed, read = so_far.excerpts, list(so_far.changed), histories.commit_range.text
    previous = read(versions[done - 1]) if done and excerpts else texts_of(file)[0]
    for index in range(done, len(versions)):
        if not excerpts:
            break
        text = read(versions[index])
        followed = [it if it.text in text else _follow(it, previous, text) for it in excerpts]
        changed += [(index, excerpt.name) for excerpt, now in zip(excerpts, followed, strict=True) if now != excerpt]
        previous, excerpts = text, [excerpt for excerpt in followed if excerpt.text.strip()]
    return _Progress(excerpts, changed)


def _excerpts(old: bytes, new: bytes) -> list[_Excerpt]:
    lines, spans = lines_of(old), dict[tuple[int, int], str | None]()
    for edit in line_edits(old, new):
        scope = scope_of(old, edit)
        start, end = (scope.start, scope.end) if scope else (max(edit.start - FULL_CONTEXT, 0), edit.end + FULL_CONTEXT)
        spans[start, end] = scope.name if scope else None
    if len(spans) > _MOST_EXCERPTS:
        spans = {(min(spans)[0], max(end for _, end in spans)): None}
    return list(dict.fromkeys(_Excerpt(name, b"".join(lines[start:end])) for (start, end), name in spans.items()))


def _follow(excerpt: _Excerpt, old: bytes, new: bytes) -> _Excerpt:
    if text := (_between_same_ends if excerpt.name else _between_same_lines)(excerpt.text, new):
        return _Excerpt(excerpt.name, text)
    lines = lines_of(new)
    named = list(scopes_named(new, excerpt.name)) if excerpt.name else []
    if len(named) == 1:
        return _Excerpt(excerpt.name, b"".join(lines[named[0].start : named[0].end]))
    first = old.count(b"\n", 0, old.find(excerpt.text))
    start, end = map_range(line_edits(old, new), first, first + len(excerpt.text.splitlines()))
    scope = scope_at(new, start) if excerpt.name and start < end else None
    return _Excerpt(scope.name if scope else excerpt.name, b"".join(lines[start:end]))


def _between_same_ends(definition: bytes, new: bytes) -> bytes | None:
    """Find a definition in `new` by its first and last lines, which the usual change leaves as they were."""
    lines = definition.split(b"\n")
    head, end = b"\n" + lines[0] + b"\n", b"\n" + lines[-2] + b"\n" if len(lines) > 2 else b""
    if end.strip() not in (b"}", b"};", b")") or definition.find(end) != len(definition) - len(end):
        return None
    start = new.find(head)
    if start >= 0 and new.find(head, start + 1) >= 0:  # A BUILD target is named on its second line.
        head += lines[1] + b"\n"
        start = new.find(head)
    if start < 0 or new.find(head, start + 1) >= 0 or (past := new.find(end, start)) < 0:
        return None
    text = new[start + 1 : past + len(end)]
    return text if text.count(b'R"(') == text.count(b')"') else None


def _between_same_lines(excerpt: bytes, new: bytes) -> bytes | None:
    """Find some lines in `new` by the first and the last of them, if each is there once."""
    lines = excerpt.strip().split(b"\n")
    first, last = b"\n" + excerpt[: excerpt.find(lines[0])] + lines[0] + b"\n", b"\n" + lines[-1] + b"\n"
    start, end = new.find(first), new.find(last)
    is_near = 0 <= start < end < start + 4 * len(excerpt)
    return new[start + 1 : end + len(last)] if is_near and new.count(first) == new.count(last) == 1 else None
