"""Lists the upstream commits that changed the functions which a patch edits.

A merge can be clean and still wrong, so the reader is shown these. Each function is followed from one version of its
file to the next, and a commit is listed when the function's text differs.
"""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from xlapatch.carry.history import FileHistories, FileVersion
from xlapatch.diffs.lines import key_of, line_edits, lines_of, map_range, texts_of
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.repo.objects import MissingObject
from xlapatch.source.outline import scope_at, scope_of, scopes_named, text_of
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


def touches(change: Change, histories: FileHistories) -> list[Touch]:
    """List what upstream's commits did to the files of a change, and to the functions that it edits."""
    found: list[Touch] = []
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
            with contextlib.suppress(MissingObject), remembering(None):
                found += _edits(file, [version for version in versions if version.blob], histories)
    return list(dict.fromkeys(found))


def _edits(file: FileChange, versions: Sequence[FileVersion], histories: FileHistories) -> Iterator[Touch]:
    """List the changes to the file's functions, going on from the last version that an earlier run got to."""
    memo, read = histories.commit_range.repo.memo, histories.commit_range.text
    oids = (f"{version.oid}".encode() for version in versions)
    digests = accumulate(oids, lambda earlier, oid: hash_of(earlier + oid), initial=b"")
    questions = [("timeline", key_of(file), digest) for digest in digests]
    done = next((count for count in range(len(versions), 0, -1) if memo.knows(questions[count])), 0)

    def go_on() -> _Progress:
        previous, new = texts_of(file)
        excerpts, changed = memo.recall(questions[done], lambda: _Progress(_excerpts(previous, new), []))
        if done and excerpts:
            previous = read(versions[done - 1])
        for index in range(done, len(versions)):
            if not excerpts:
                break
            text = read(versions[index])
            followed = [_follow(excerpt, previous, text) for excerpt in excerpts]
            changed = changed + [(index, old.name) for old, now in zip(excerpts, followed, strict=True) if now != old]
            previous, excerpts = text, [excerpt for excerpt in followed if excerpt.text.strip()]
        return _Progress(excerpts, changed)

    for index, name in memo.recall(questions[-1], go_on).changed:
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
    if new.count(head) > 1:  # A BUILD target is named on its second line.
        head += lines[1] + b"\n"
    start = new.find(head)
    if new.count(head) != 1 or (past := new.find(end, start)) < 0:
        return None
    text = new[start + 1 : past + len(end)]
    return text if text.count(b'R"(') == text.count(b')"') else None


def _between_same_lines(excerpt: bytes, new: bytes) -> bytes | None:
    """Find some lines in `new` by the first and the last of them, if each is there once."""
    lines = excerpt.strip().split(b"\n")
    first, last = b"\n" + excerpt[: excerpt.find(lines[0])] + lines[0] + b"\n", b"\n" + lines[-1] + b"\n"
    start, end = new.find(first), new.find(last)
    if 0 <= start < end < start + 4 * len(excerpt) and new.count(first) == new.count(last) == 1:
        return new[start + 1 : end + len(last)]
    return None
