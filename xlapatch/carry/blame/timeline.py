"""Lists the upstream commits that changed the functions a patch edits. A merge can be clean and still wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xlapatch.carry.history.commit_range import FileVersion
from xlapatch.carry.history.files import FileHistories
from xlapatch.diffs.lines import line_edits, lines_of, map_range
from xlapatch.diffs.scopes import scope_at, scope_of, scopes_named
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.repo.objects import MissingObject
from xlapatch.system.trees import Change, FileChange


@dataclass(frozen=True)
class Touch:
    position: int
    what: str


@dataclass(frozen=True)
class _Watch:
    """The text of a function, or of the lines around an edit that is in none."""

    name: str | None
    text: bytes


def touches(change: Change, histories: FileHistories, until: int | None = None) -> list[Touch]:
    found: dict[Touch, None] = {}
    for file in change:
        versions = [version for version in histories.of(file.old_path) if until is None or version.position <= until]
        found |= dict.fromkeys(_moves(versions))
        if len(versions) > 1 and file.old and file.new and file.old.mergeable and file.new.mergeable:
            try:
                for touch in _edits(file, versions, histories):
                    found[touch] = None
            except MissingObject:
                continue
    return sorted(found, key=lambda touch: touch.position)


def _moves(versions: Sequence[FileVersion]) -> Iterator[Touch]:
    for before, after in pairwise(versions):
        if before.path != after.path:
            yield Touch(after.position, f"moved {before.path} to {after.path}")
        elif not (before.blob and after.blob):
            yield Touch(after.position, f"{'added' if after.blob else 'deleted'} {after.path}")


def _edits(file: FileChange, versions: Sequence[FileVersion], histories: FileHistories) -> Iterator[Touch]:
    assert file.old and file.new
    previous, watches = file.old.data, _watches(file.old.data, file.new.data)
    for index, version in enumerate(versions):  # The first differs from `file.old` by earlier patches alone.
        if not version.blob:
            continue
        text = histories.commit_range.text(version)
        followed = [watch if watch.text in text else _follow(watch, previous, text) for watch in watches]
        for watch, now in zip(watches, followed, strict=True):
            if index and now != watch:
                yield Touch(
                    version.position, f"changed {watch.name or 'nearby lines of ' + version.path.rpartition('/')[2]}"
                )
        previous, watches = text, [watch for watch in followed if watch.text.strip()]
        if not watches:
            return


def _watches(old: bytes, new: bytes) -> list[_Watch]:
    lines, watches = lines_of(old), dict[_Watch, None]()
    for edit in line_edits(old, new):
        scope = scope_of(old, edit)
        start, end = (scope.start, scope.end) if scope else (max(edit.start - FULL_CONTEXT, 0), edit.end + FULL_CONTEXT)
        watches[_Watch(scope.name if scope else None, b"".join(lines[start:end]))] = None
    return list(watches)


def _follow(watch: _Watch, old: bytes, new: bytes) -> _Watch:
    if watch.name and (text := _between_same_ends(watch.text, new)):
        return _Watch(watch.name, text)
    lines = lines_of(new)
    named = list(scopes_named(new, watch.name)) if watch.name else []
    if len(named) == 1:
        return _Watch(watch.name, b"".join(lines[named[0].start : named[0].end]))
    first = old.count(b"\n", 0, old.find(watch.text))
    start, end = map_range(line_edits(old, new), first, first + len(watch.text.splitlines()))
    scope = scope_at(new, start) if watch.name and start < end else None
    return _Watch(scope.name if scope else watch.name, b"".join(lines[start:end]))


def _between_same_ends(definition: bytes, new: bytes) -> bytes | None:
    """A short cut for the usual change, which leaves a definition's first and last lines as they were."""
    head, end = definition.partition(b"\n")[0], definition[-3:]
    if end not in (b"\n}\n", b"\n)\n"):
        return None
    if end == b"\n)\n":  # A BUILD target is named on its second line.
        head = b"\n".join(definition.split(b"\n", 2)[:2])
    start = new.find(b"\n" + head + b"\n")
    if start < 0 or b"(" not in head or new.find(b"\n" + head + b"\n", start + 1) >= 0:
        return None
    text = new[start + 1 : new.find(end, start) + len(end)]
    return text if text.count(b'R"(') == text.count(b')"') else None
