"""Writes a change as a git diff. The bytes depend on nothing but the arguments."""

import base64
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xlapatch.diffs.lines import Edit, line_edits, texts_of
from xlapatch.diffs.model import ADDED, LINE_LENGTHS, REMOVED, BinaryPayload, FileDiff, Hunk
from xlapatch.diffs.paths import quote
from xlapatch.source.outline import scope_of
from xlapatch.system.text import lines_of
from xlapatch.system.trees import REGULAR, SYMLINK, Change, FileChange

FULL_CONTEXT = 3
_NO_OID = "0" * 40
_STORED_BLOCK = 0xFFFF


def write_diff(change: Change, *, context: int = FULL_CONTEXT, strip: int = 1) -> bytes:
    pieces = []
    for file in _split_type_changes(change):
        diff = _diff_of(file, context)
        pieces.append(write_file_diff(diff, strip))
        if diff.binary:  # A second payload undoes the first.
            pieces.append(_payload(BinaryPayload(False, texts_of(file)[0])))
    return b"".join(pieces)


def write_file_diff(file: FileDiff, strip: int = 1) -> bytes:
    """Write one file's section. It needs no source, so it may be one that was read from a patch."""
    old_path, new_path = file.old_path or file.path, file.new_path or file.path
    old_name, new_name = quote("a/" * strip + old_path), quote("b/" * strip + new_path)
    lines = [b"diff --git %s %s\n" % (old_name, new_name)]
    index = f"index {file.old_oid}..{file.new_oid}"
    if not file.old_path:
        old_name = b"/dev/null"
        lines.append(b"new file mode %o\n" % (file.new_mode or REGULAR))
    elif not file.new_path:
        new_name = b"/dev/null"
        lines.append(b"deleted file mode %o\n" % (file.old_mode or REGULAR))
    elif file.old_mode and file.old_mode == file.new_mode:
        index += f" {file.old_mode:o}"
    elif file.old_mode and file.new_mode:
        lines.append(b"old mode %o\nnew mode %o\n" % (file.old_mode, file.new_mode))
    if file.renames or file.copies:
        verb = b"copy" if file.copies else b"rename"
        lines.append(b"%s from %s\n%s to %s\n" % (verb, quote(old_path), verb, quote(new_path)))
    if file.old_oid != file.new_oid:
        lines.append(f"{index}\n".encode())
    if file.binary:
        lines += b"GIT binary patch\n", _payload(file.binary)
    if file.hunks:
        lines += _name_line(b"--- ", old_name), _name_line(b"+++ ", new_name), *map(_hunk_text, file.hunks)
    return b"".join(lines)


def _name_line(mark: bytes, name: bytes) -> bytes:
    if b" " in name:
        name += b"\t"  # As git does, so that the end of the name is not taken for a date.
    return mark + name + b"\n"


def _hunk_text(hunk: Hunk) -> bytes:
    old, new = _range(hunk.old_start, len(hunk.side(REMOVED))), _range(hunk.new_start, len(hunk.side(ADDED)))
    lines = [(b"@@ -%s +%s @@ %s" % (old, new, hunk.heading)).rstrip() + b"\n"]
    for line in hunk.body:
        lines.append(line)
        if not line.endswith(b"\n"):
            lines.append(b"\n\\ No newline at end of file\n")
    return b"".join(lines)


def _range(start: int, count: int) -> bytes:
    if count == 1:
        return b"%d" % (start + 1)
    return b"%d,%d" % (start + bool(count), count)


def _payload(payload: BinaryPayload) -> bytes:
    kind = b"delta" if payload.is_delta else b"literal"
    lines = [b"%s %d" % (kind, len(payload.data))]
    packed = _store(payload.data)
    for start in range(0, len(packed), len(LINE_LENGTHS)):
        chunk = packed[start : start + len(LINE_LENGTHS)]
        lines.append(b"%c%s" % (LINE_LENGTHS[len(chunk) - 1], base64.b85encode(chunk, pad=True)))
    return b"\n".join(lines) + b"\n\n"


def _store(data: bytes) -> bytes:
    """Make a zlib stream with no compression, which would differ between builds of zlib."""
    stream = [b"\x78\x01"]
    for start in range(0, len(data) or 1, _STORED_BLOCK):
        block = data[start : start + _STORED_BLOCK]
        stream += struct.pack("<BHH", start + _STORED_BLOCK >= len(data), len(block), len(block) ^ 0xFFFF), block
    return b"".join(stream) + struct.pack(">I", zlib.adler32(data))


def _split_type_changes(change: Change) -> Iterator[FileChange]:
    """Spell a file that becomes a symbolic link, or the reverse, as git does: as a deletion and a creation."""
    for file in change:
        if file.old and file.new and (file.old.mode == SYMLINK) != (file.new.mode == SYMLINK):
            yield replace(file, new_path=file.old_path, new=None)
            yield replace(file, old_path=file.new_path, old=None)
        else:
            yield file


def _diff_of(file: FileChange, context: int) -> FileDiff:
    old, new = file.old, file.new
    diff = FileDiff(0, None, None, renames=file.old_path != file.new_path, old_oid=_NO_OID, new_oid=_NO_OID)
    if old:
        diff = replace(diff, old_path=file.old_path, old_mode=old.mode, old_oid=old.oid)
    if new:
        diff = replace(diff, new_path=file.new_path, new_mode=new.mode, new_oid=new.oid)
    if diff.old_oid == diff.new_oid:
        return diff
    old_data, new_data = texts_of(file)
    if (old and old.binary) or (new and new.binary):
        return replace(diff, binary=BinaryPayload(False, new_data))
    groups: list[list[Edit]] = []
    for edit in line_edits(old_data, new_data):
        if not groups or edit.start - groups[-1][-1].end > 2 * context:
            groups.append([])
        groups[-1].append(edit)
    return replace(diff, hunks=tuple(_hunk(old_data, new_data, group, context) for group in groups))


def _hunk(old_data: bytes, new_data: bytes, edits: Sequence[Edit], context: int) -> Hunk:
    old, first = lines_of(old_data), edits[0]
    lead = min(context, first.start)
    body, done = [], first.start - lead
    for edit in edits:
        body += [b" " + line for line in old[done : edit.start]]
        body += [b"-" + line for line in edit.removed_from(old_data)]
        body += [b"+" + line for line in edit.added_in(new_data)]
        done = edit.end
    body += [b" " + line for line in old[done : done + context]]
    scope = scope_of(old_data, first)
    heading = scope.name if scope and scope.name.isprintable() else ""
    return Hunk(0, first.start - lead, first.new_start - lead, tuple(body), heading.encode())
