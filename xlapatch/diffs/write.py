"""Writes a change as a git diff. The bytes depend on nothing but the arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xlapatch.diffs.binary import write_payloads
from xlapatch.diffs.lines import Edit, line_edits, lines_of, texts_of
from xlapatch.diffs.model import ADDED, REMOVED, BinaryPayload, FileDiff
from xlapatch.diffs.paths import quote
from xlapatch.source.outline import scope_of
from xlapatch.system.trees import REGULAR, SYMLINK, Change, FileChange

FULL_CONTEXT = 3
_NO_OID = "0" * 40
_PREFIXES = ("a/", "b/")


def write_diff(change: Change, *, context: int = FULL_CONTEXT, strip: int = 1) -> bytes:
    prefixes = ("a/" * strip, "b/" * strip)
    return b"".join(b"".join(_section(file, context, prefixes)) for file in _split_type_changes(change))


def write_file_diff(file: FileDiff) -> bytes:
    """Write a section that was read from a patch, with no source at hand."""
    text = b"".join(_header(file, _PREFIXES))
    if file.old_oid and file.new_oid:
        text += f"index {file.old_oid}..{file.new_oid}\n".encode()
    if file.binary:
        text += write_payloads(file.binary)
    if file.hunks:
        text += b"".join(_names(file, _PREFIXES))
    for hunk in file.hunks:
        old_end, new_end = hunk.old_start + len(hunk.side(REMOVED)), hunk.new_start + len(hunk.side(ADDED))
        text += b"@@ -%s +%s @@\n" % (_range(hunk.old_start, old_end), _range(hunk.new_start, new_end))
        text += b"".join(_tagged(b"", hunk.body))
    return text


def _header(file: FileDiff, prefixes: tuple[str, str]) -> Iterator[bytes]:
    old_path, new_path = file.old_path or file.path, file.new_path or file.path
    yield b"diff --git %s %s\n" % (quote(prefixes[0] + old_path), quote(prefixes[1] + new_path))
    if not file.old_path:
        yield b"new file mode %o\n" % (file.new_mode or REGULAR)
    elif not file.new_path:
        yield b"deleted file mode %o\n" % (file.old_mode or REGULAR)
    elif file.old_mode and file.new_mode and file.old_mode != file.new_mode:
        yield b"old mode %o\nnew mode %o\n" % (file.old_mode, file.new_mode)
    if file.renames or file.copies:
        verb = b"copy" if file.copies else b"rename"
        yield b"%s from %s\n%s to %s\n" % (verb, quote(old_path), verb, quote(new_path))


def _names(file: FileDiff, prefixes: tuple[str, str]) -> Iterator[bytes]:
    for mark, prefix, path in zip((b"---", b"+++"), prefixes, (file.old_path, file.new_path), strict=True):
        name = quote(prefix + path) if path else b"/dev/null"
        if b" " in name:
            name += b"\t"  # As git does, so that the end of the name is not taken for a date.
        yield b"%s %s\n" % (mark, name)


def _split_type_changes(change: Change) -> Iterator[FileChange]:
    """Spell a file that becomes a symbolic link, or the reverse, as git does: as a deletion and a creation."""
    for file in change:
        if file.old and file.new and (file.old.mode == SYMLINK) != (file.new.mode == SYMLINK):
            yield FileChange(file.old_path, file.old_path, file.old, None)
            yield FileChange(file.new_path, file.new_path, None, file.new)
        else:
            yield file


def _section(file: FileChange, context: int, prefixes: tuple[str, str]) -> Iterator[bytes]:
    old, new = file.old, file.new
    diff = FileDiff(0, None, None, renames=file.old_path != file.new_path, old_oid=_NO_OID, new_oid=_NO_OID)
    if old:
        diff = replace(diff, old_path=file.old_path, old_mode=old.mode, old_oid=old.oid)
    if new:
        diff = replace(diff, new_path=file.new_path, new_mode=new.mode, new_oid=new.oid)
    yield from _header(diff, prefixes)
    if diff.old_oid == diff.new_oid:
        return

    index = f"index {diff.old_oid}..{diff.new_oid}"
    if diff.old_mode == diff.new_mode:
        index += f" {diff.old_mode:o}"
    yield f"{index}\n".encode()
    old_data, new_data = texts_of(file)
    if (old and old.binary) or (new and new.binary):
        yield write_payloads(BinaryPayload(False, new_data), BinaryPayload(False, old_data))
    elif old_data or new_data:
        yield from _names(diff, prefixes)
        for group in _groups(line_edits(old_data, new_data), context):
            yield from _hunk(old_data, new_data, group, context)


def _groups(edits: Sequence[Edit], context: int) -> list[list[Edit]]:
    groups: list[list[Edit]] = []
    for edit in edits:
        if groups and edit.start - groups[-1][-1].end <= 2 * context:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    return groups


def _hunk(old_data: bytes, new_data: bytes, edits: list[Edit], context: int) -> Iterator[bytes]:
    old, new = lines_of(old_data), lines_of(new_data)
    first, last = edits[0], edits[-1]
    lead, trail = min(context, first.start), min(context, len(old) - last.end)
    scope = scope_of(old_data, first)
    yield b"@@ -%s +%s @@%s\n" % (
        _range(first.start - lead, last.end + trail),
        _range(first.new_start - lead, last.new_end + trail),
        b" " + scope.name.encode() if scope and scope.name.isprintable() else b"",
    )
    done = first.start - lead
    for edit in edits:
        yield from _tagged(b" ", old[done : edit.start])
        yield from _tagged(b"-", old[edit.start : edit.end])
        yield from _tagged(b"+", new[edit.new_start : edit.new_end])
        done = edit.end
    yield from _tagged(b" ", old[done : done + trail])


def _range(start: int, end: int) -> bytes:
    if end - start == 1:
        return b"%d" % end
    return b"%d,%d" % (start + (end > start), end - start)


def _tagged(tag: bytes, lines: Sequence[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield tag + line
        if not line.endswith(b"\n"):
            yield b"\n\\ No newline at end of file\n"
