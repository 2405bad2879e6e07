"""Reads a patch file from the outside in: its mails and prose, and each file's header and content.

unidiff is not used here. It accepts a hunk count that is too small, loses binary payloads and reads a web page as an
empty patch; each of those would apply part of a file in silence.
"""

import base64
import contextlib
import hashlib
import re
import unicodedata
import zlib
from dataclasses import replace
from pathlib import Path

from xlapatch.diffs.hunks import Cursor, read_hunks
from xlapatch.diffs.model import ADDED, LINE_LENGTHS, REMOVED, BinaryPayload, FileDiff, Leniency, Part, Patch
from xlapatch.diffs.paths import QUOTED, unquote
from xlapatch.diffs.unwrap import FROM_THE_SOURCE, MAIL_START, REGENERATE, no_change_in, split_mails, unwrap
from xlapatch.errors import BadInput, Problem
from xlapatch.system import limits
from xlapatch.system.text import decode, split_lines
from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK, File

_NUMBERED_SUBJECT = re.compile(rb"^Subject: \[[^]\n]*PATCH[^]\n]*\b0*[1-9]\d*/\d", re.MULTILINE)
_FILES_CHANGED = re.compile(rb"^ (\d{1,9}) files changed, ", re.MULTILINE)
_LEAD_IN = re.compile(rb"diff -|Index: |={67}$")
_LINE_STARTS = (b"diff --git", b"Index: ", b"@@", b"From ")
_DIFFSTAT = re.compile(rb" .+ \| +(\d+|Bin)")
_UNSUPPORTED = (
    (re.compile(rb"@@+ ?-\d"), "this hunk has no file header", "Put `--- a/PATH` and `+++ b/PATH` lines above it."),
    (re.compile(rb"diff --(cc|combined) "), "this is the combined diff of a merge", "Diff against one parent."),
    (re.compile(rb"\*{15}$|\d+(,\d+)?[acd]\d+(,\d+)?$"), "this is not a unified diff", REGENERATE),
    (re.compile(rb"(Binary files|Files) (?=.+ and ).+ differ$"), "a binary change has no content", REGENERATE),
    (re.compile(rb"Only in .+: \S"), "a file that was added or deleted has no content", "Run diff again with -N."),
)
_EXTENDED = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|rename from|rename to|copy from|copy to"
    rb"|similarity index|dissimilarity index|index) (.*)"
)
_PASTED_FIELD = re.compile(rb"\x1b\[|(old|new|deleted|rename|copy|(dis)?similarity|index|---)[a-z ]*\xc2\xa0")
_INDEX = re.compile(rb"([0-9a-f]+)\.\.([0-9a-f]+)(?: ([0-7]+))?")
_TIMESTAMP = re.compile(
    rb"\t.*|(?<! ) +(\d{4}-\d\d-\d\d|(Mon|Tue|Wed|Thu|Fri|Sat|Sun) [A-Z][a-z]{2} +\d\d?) \d\d:\d\d.*"
)
# How the diffs of GNU, macOS and BSD date a file that does not exist, in any time zone, and how Subversion marks it.
_ABSENT = re.compile(
    rb"\s((1970-01-01|1969-12-31)[ T]\d\d:\d\d|(Thu Jan +0?1 [\d:]+ 1970|Wed Dec 31 [\d:]+ 1969)|\(nonexistent\))"
)
_LONGEST_HEADER = 10_000
_INVISIBLE = re.compile(
    "[\u0085\u00a0\u00ad\u034f\u061c\u115f\u1160\u180e\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\u3164\ufeff\uffa0"
    "\U000e0000-\U000e007f]"
)
_EMPTY_BLOBS = (File(b"").oid, hashlib.sha256(b"blob 0\0").hexdigest())
_PAYLOAD_HEADER = re.compile(rb"(literal|delta) (\d{1,18})\s*$")


def read_patch(path: Path, source: str, *, strict: bool = False) -> Patch:
    """Read the patch file at `path`, which messages call `source`. With `strict`, nothing is forgiven."""
    try:
        with path.open("rb") as stream:
            raw = stream.read(limits.PATCH_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", "Check its path and permissions.", source) from None
    patch = replace(parse_patch(raw, source), strict=strict)
    patch.refuse_if_strict(patch.leniencies)
    return patch


def parse_patch(raw: bytes, source: str) -> Patch:
    leniencies: set[Leniency] = set()
    text = unwrap(raw, source, leniencies)
    patch = _parse(text, source, leniencies)
    if not patch.files:
        raise no_change_in(text, source)
    return replace(patch, raw=raw)


def split_messages(patch: Patch) -> list[Patch]:
    """Make a patch of each mail of an mbox that holds a change."""
    if sum(bool(part.files) for part in patch.parts) == 1:
        return [patch]
    patches = []
    for mail in split_mails(unwrap(patch.raw, patch.source, set())):
        with contextlib.suppress(BadInput):  # The whole was read, so this is a cover letter or an empty commit.
            patches.append(_parse(mail, patch.source, set()))
    return [message for message in patches if message.files]


def invisible_characters(patch: Patch) -> list[Problem]:
    """Return one warning for each file to which the patch adds invisible characters, at the first such line.

    Web pages and chat programs put them into pasted code, and the ones that turn text round can disguise what it does.
    """
    warnings = []
    for file in patch.files:
        found = [
            (hunk.line + 1 + index, character[0])
            for hunk in file.hunks
            if not all(map(bytes.isascii, hunk.body))
            for index, line in enumerate(hunk.body)
            if line[0] == ADDED and (character := _INVISIBLE.search(decode(line)))
        ]
        if found:
            number, first = found[0]
            name = f"U+{ord(first):04X} {unicodedata.name(first, '')}".strip()
            message = f"a line added to {file.path} holds an invisible character, {name}"
            if len(found) > 1:
                message += f"; {len(found):,} of its added lines hold one"
            warnings.append(Problem(message, "Take it out, unless it is meant.", f"{patch.source}:{number}"))
    return warnings


def _parse(text: bytes, source: str, leniencies: set[Leniency]) -> Patch:
    cursor = Cursor(source, split_lines(text), leniencies)
    parts, signature = list[Part](), b""
    while cursor.peek():
        start = cursor.line_number
        part, signature = _read_part(cursor)
        is_unfinished = not (part.files or cursor.peek() or b"\n-- \n" in part.prose)
        if parts and is_unfinished and _NUMBERED_SUBJECT.search(part.prose):
            raise cursor.cut_off("in this mail, before its diff", start, "If the mail has no diff, delete it.")
        parts.append(part)
    if parts and parts[-1].files:
        _check_ending(cursor, parts[-1], is_signed=bool(signature))
    return Patch(source, text, tuple(parts), signature, frozenset(leniencies))


def _check_ending(cursor: Cursor, part: Part, *, is_signed: bool) -> None:
    """Look for signs that the file was cut off between two files' sections."""
    last = cursor.lines[-1]
    is_part_of_a_line = Leniency.NO_FINAL_NEWLINE in cursor.leniencies and not is_signed
    if _LEAD_IN.match(last) or (is_part_of_a_line and any(start.startswith(last[:-1]) for start in _LINE_STARTS)):
        raise cursor.cut_off("in this header", len(cursor.lines))
    # People also delete a file's section and leave the diffstat, so this is no proof.
    if not is_signed and (stat := _FILES_CHANGED.findall(part.prose)) and int(stat[-1]) > len(part.files):
        cursor.leniencies.add(Leniency.FEWER_FILES)


def _read_prose(cursor: Cursor) -> bytes:
    start = cursor.index
    if MAIL_START.match(cursor.peek()):
        _skip_commit_message(cursor)
    while cursor.peek() and not cursor.at_file_header():
        _refuse_unsupported(cursor)
        cursor.take()
    return b"".join(cursor.lines[start : cursor.index])


def _skip_commit_message(cursor: Cursor) -> None:
    """Skip to the diffstat, if one marks the end of the commit message, since the message may quote a diff."""
    ahead = 1
    while (line := cursor.peek(ahead)) and not MAIL_START.match(line) and line != b"-- \n":
        if line == b"---\n" and _DIFFSTAT.match(cursor.peek(ahead + 1)):
            cursor.index += ahead
            return
        ahead += 1


def _read_part(cursor: Cursor) -> tuple[Part, bytes]:
    """Read the prose and the file sections up to the next mail, and that mail's signature."""
    prose, files = _read_prose(cursor), []
    note, signature = list[bytes](), list[bytes]()
    while (line := cursor.peek()) and not MAIL_START.match(line):
        if cursor.at_file_header():
            files.append(replace(_read_file_diff(cursor), note=b"".join(note + signature)))
            note, signature = [], []
            continue
        _refuse_unsupported(cursor)
        if line.startswith((b"+", b"-")) and line.rstrip() not in (b"--", b"---"):
            hint = "Give each line of the hunk above it a leading space, + or -, or delete this line if it is prose."
            raise cursor.error("this changed line belongs to no hunk", hint)
        if signature or line.rstrip() == b"--":
            signature.append(cursor.take())
        else:
            note.append(cursor.take())
    return Part(prose, tuple(files), b"".join(note)), b"".join(signature)


def _refuse_unsupported(cursor: Cursor) -> None:
    for pattern, message, hint in _UNSUPPORTED:
        if pattern.match(cursor.peek()):
            raise cursor.error(message, hint)


def _read_file_diff(cursor: Cursor) -> FileDiff:
    if len(cursor.peek()) > _LONGEST_HEADER:
        raise cursor.error("this file header is too long to name a path", "Correct the header.")
    if cursor.peek().startswith(b"diff --git "):
        diff = _read_git_header(cursor)
    else:
        diff = FileDiff(cursor.line_number, _marked_path(cursor.take()), _marked_path(cursor.take()))
    diff = _with_content(cursor, diff)
    if not diff.hunks:
        cursor.count_hunk()
    if not diff.path:
        raise cursor.error("this file header names no file", "Correct the `---` and `+++` lines.", diff.line)
    changes_metadata = diff.renames or diff.copies or diff.old_mode != diff.new_mode
    if changes_metadata and not (diff.hunks or diff.binary or cursor.peek(1)) and _lacks_content(cursor, diff):
        raise cursor.cut_off(f"before the content of {diff.path}", diff.line)
    if not (diff.hunks or diff.binary or changes_metadata):
        hint = "If the patch was cut off or wrapped, fetch it again. Otherwise restore the hunks, or delete the header."
        raise cursor.error(f"the section for {diff.path} holds no change", hint, diff.line)
    return diff


def _with_content(cursor: Cursor, diff: FileDiff) -> FileDiff:
    """Read the binary payload or the hunks below the header `diff`."""
    if cursor.peek().rstrip() == b"GIT binary patch":
        cursor.take()
        payload = _read_payload(cursor, already_kept=cursor.binary_bytes)
        cursor.binary_bytes += len(payload.data)
        if _PAYLOAD_HEADER.match(cursor.peek()):
            _read_payload(cursor, already_kept=0)  # The second payload undoes the first, and is not needed.
        return replace(diff, binary=payload)
    if cursor.peek().startswith(b"Binary files "):
        if not diff.from_git or diff.new_path is not None:  # Only a deletion needs no content.
            raise cursor.error("a binary change has no content", "Write the patch again with `git diff --binary`.")
        cursor.take()
        return diff
    old_header, new_header = cursor.peek(-2), cursor.peek(-1)
    return _without_absent_side(replace(diff, hunks=read_hunks(cursor, diff)), old_header, new_header)


def _lacks_content(cursor: Cursor, diff: FileDiff) -> bool:
    """Tell whether a header that ends the patch file promises more than an empty file, a move or a mode."""
    if diff.new_oid.strip("0"):
        # git abbreviates to seven digits or more, so fewer are what a cut left.
        is_empty = len(diff.new_oid) >= 7 and any(oid.startswith(diff.new_oid) for oid in _EMPTY_BLOBS)
        return diff.new_oid != diff.old_oid and not is_empty
    return diff.old_path is None and Leniency.NO_FINAL_NEWLINE in cursor.leniencies


def _marked_path(line: bytes) -> str | None:
    """Read the path on a `---` or `+++` line."""
    # git ends a name that holds a space with a tab, so spaces at the end of any other line are an editor's.
    name = _TIMESTAMP.sub(b"", line[4:].rstrip(b"\r\n").rstrip(b" ")).lstrip(b" ")
    if name == b"/dev/null":
        return None
    return unquote(name)


def _without_absent_side(diff: FileDiff, old_header: bytes, new_header: bytes) -> FileDiff:
    """Make a creation or a deletion of a section from `diff -N`, which names both files and dates one of them 1970.

    A file that exists may have that date too, so its side of the hunks must also be empty.
    """
    if not (diff.old_path and diff.new_path and diff.hunks):
        return diff
    if _ABSENT.search(old_header) and all(hunk.old_start == 0 and hunk.has_only(ADDED) for hunk in diff.hunks):
        return replace(diff, old_path=None, absent_path=diff.old_path)
    if _ABSENT.search(new_header) and all(hunk.new_start == 0 and hunk.has_only(REMOVED) for hunk in diff.hunks):
        return replace(diff, new_path=None, absent_path=diff.new_path)
    return diff


def _read_git_header(cursor: Cursor) -> FileDiff:
    line = cursor.line_number
    names = cursor.take().removeprefix(b"diff --git ").rstrip(b"\r\n")
    fields: dict[bytes, bytes] = {}
    while field := _EXTENDED.match(cursor.peek()):
        fields[field[1]] = field[2].rstrip(b"\r")
        cursor.take()
    if _PASTED_FIELD.match(cursor.peek()):
        raise cursor.error("this header line has colour codes or a no-break space (U+00A0)", FROM_THE_SOURCE)

    def mode(*keys: bytes) -> int | None:
        return next((_mode(cursor, fields[key], line) for key in keys if key in fields), None)

    old_oid = new_oid = ""
    if index := _INDEX.match(fields.get(b"index", b"")):
        old_oid, new_oid = index[1].decode(), index[2].decode()
        if index[3]:
            fields[b"mode"] = index[3]
    source, target = (fields.get(b"rename " + side) or fields.get(b"copy " + side) for side in (b"from", b"to"))
    if cursor.at_plain_header():
        old_path, new_path = _marked_path(cursor.take()), _marked_path(cursor.take())
    elif paths := _split_names(names, source, target):
        old_path, new_path = paths
    else:
        hint = "If a mail program wrapped the line, get the patch again. Otherwise add `---` and `+++` lines below it."
        raise cursor.error("cannot tell which file this header names", hint, line)
    if b"new file mode" in fields:
        old_path = None
    if b"deleted file mode" in fields:
        new_path = None

    return FileDiff(
        line,
        old_path,
        new_path,
        from_git=True,
        renames=b"rename to" in fields,
        copies=b"copy to" in fields,
        old_mode=mode(b"old mode", b"deleted file mode", b"mode"),
        new_mode=mode(b"new mode", b"new file mode", b"mode"),
        old_oid=old_oid,
        new_oid=new_oid,
    )


def _split_names(names: bytes, source: bytes | None, target: bytes | None) -> tuple[str, str] | None:
    """Split the two paths of a `diff --git` line. They may hold spaces, so split where that makes them agree."""
    for space in re.finditer(b" ", names):
        halves = names[: space.start()], names[space.end() :]
        if any(half.startswith(b'"') and not QUOTED.fullmatch(half) for half in halves):
            continue
        old, new = map(unquote, halves)
        bare_old, bare_new = old.partition("/")[2], new.partition("/")[2]
        if source and target:
            agree = (unquote(source), unquote(target)) in ((old, new), (bare_old, bare_new))
        else:
            agree = old == new or "" != bare_old == bare_new
        if agree:
            return old, new
    return None


def _mode(cursor: Cursor, text: bytes, line: int) -> int:
    if text.strip() == b"120000":
        return SYMLINK
    if re.fullmatch(rb"100[0-7]{3}", text.strip()):
        return EXECUTABLE if int(text, 8) & 0o100 else REGULAR
    hint = "A patch can change files and symbolic links, but not submodules or folders."
    raise cursor.error(f"mode {decode(text, 'replace')} is not a file's", hint, line)


def _read_payload(cursor: Cursor, *, already_kept: int) -> BinaryPayload:
    damaged = cursor.error("this binary payload is damaged", "Write the patch again with `git diff --binary`.")
    header = _PAYLOAD_HEADER.match(cursor.peek())
    if not header:
        raise damaged
    size = int(header[2])
    if size + already_kept > limits.BINARY_FILE_BYTES:
        message = f"this binary file takes the patch past the limit of {limits.BINARY_FILE_BYTES // limits.MIB} MiB"
        raise cursor.error(message, "Keep it outside the series.")
    cursor.take()
    lines, inflater = iter(lambda: cursor.take().rstrip(), b""), zlib.decompressobj()
    try:
        chunks = [base64.b85decode(line[1:])[: LINE_LENGTHS.index(line[0]) + 1] for line in lines]
        data = inflater.decompress(b"".join(chunks), size + 1)
    except (ValueError, zlib.error):
        raise damaged from None
    if len(data) != size or not inflater.eof:
        raise damaged
    return BinaryPayload(header[1] == b"delta", data)
