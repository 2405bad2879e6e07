"""Reads a patch file: its encoding, its prose, and where each file's section starts.

unidiff is not used here. It accepts a hunk count that is too small, loses binary payloads and reads a web page as an
empty patch; each of those would apply part of a file in silence.
"""

import codecs
import contextlib
import re
from pathlib import Path

from xlapatch.diffs.headers import read_file_diff
from xlapatch.diffs.hunks import Cursor
from xlapatch.diffs.lines import split_lines
from xlapatch.diffs.model import FileDiff, Leniency, Part, Patch
from xlapatch.errors import BadInput
from xlapatch.system import limits

REGENERATE = "Write the patch again with `git diff --binary` or `git format-patch`."
_MAIL_START = re.compile(rb"From \S+ +\w{3} \w{3} +\d+ [\d:]+ ")
_DIFFSTAT = re.compile(rb" .+ \| +(\d+|Bin)")
_UNSUPPORTED = (
    (re.compile(rb"@@+ ?-\d"), "this hunk has no file header", "Put `--- a/PATH` and `+++ b/PATH` lines above it."),
    (re.compile(rb"diff --(cc|combined) "), "this is the combined diff of a merge", "Diff against one parent."),
    (re.compile(rb"\*{15}$|\d+(,\d+)?[acd]\d+(,\d+)?$"), "this is not a unified diff", REGENERATE),
    (re.compile(rb"(Binary files|Files) .+ and .+ differ$"), "a binary change has no content", REGENERATE),
    (re.compile(rb"Only in .+: \S"), "a file that was added or deleted has no content", "Run diff again with -N."),
)


def read_patch(path: Path, source: str) -> Patch:
    """Read the patch file at `path`, which messages call `source`."""
    try:
        with path.open("rb") as stream:
            raw = stream.read(limits.PATCH_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", "Check its path and permissions.", source) from None
    return parse_patch(raw, source)


def parse_patch(raw: bytes, source: str) -> Patch:
    if len(raw) > limits.PATCH_BYTES:
        message = f"is larger than the limit of {limits.PATCH_BYTES // limits.MIB} MiB"
        raise BadInput(message, "Split it into several patches.", source)
    leniencies: set[Leniency] = set()
    cursor = Cursor(source, split_lines(_normalise(raw, source, leniencies)), leniencies)
    parts, signature = [], b""
    while cursor.peek():
        prose = _read_prose(cursor)
        files, signature = _read_files(cursor)
        parts.append(Part(prose, files))
    if not any(part.files for part in parts):
        web_page = re.search(rb"<(!doctype html|html)", raw[:2000], re.IGNORECASE)
        hint = "It looks like a web page. Download the raw patch instead." if web_page else REGENERATE
        raise cursor.error("holds no change", hint, line=1)
    return Patch(source, raw, tuple(parts), signature, frozenset(leniencies))


def split_messages(patch: Patch) -> list[Patch]:
    """Each mail of an mbox that holds a change, as a patch of its own."""
    if sum(bool(part.files) for part in patch.parts) == 1:
        return [patch]
    messages: list[list[bytes]] = [[]]
    for line in split_lines(_normalise(patch.raw, patch.source, set())):
        messages += [[]] if _MAIL_START.match(line) else []
        messages[-1].append(line)
    patches = []
    for message in messages:
        with contextlib.suppress(BadInput):  # The whole was read, so this is a cover letter or an empty commit.
            patches.append(parse_patch(b"".join(message), patch.source))
    return patches


def _normalise(data: bytes, source: str, leniencies: set[Leniency]) -> bytes:
    """Undo what an editor did to the whole file. The bytes of the lines themselves are never decoded."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        leniencies.add(Leniency.UTF16)
        try:
            data = data.decode("utf-16").encode()
        except UnicodeError:
            raise BadInput("starts as UTF-16, but is not", "Save it as UTF-8.", f"{source}:1") from None
    elif data.startswith(codecs.BOM_UTF8):
        leniencies.add(Leniency.BYTE_ORDER_MARK)
        data = data.removeprefix(codecs.BOM_UTF8)

    # A diff of a CRLF source has CRLF in its hunks alone. CRLF in a header means that the patch was converted.
    header = re.search(rb"^(?:diff --git|\+\+\+) [^\n]*", data, re.MULTILINE)
    if header and header[0].endswith(b"\r"):
        leniencies.add(Leniency.WINDOWS_LINE_ENDS)
        data = data.replace(b"\r\n", b"\n")
    elif b"\r" in data and b"\n" not in data:
        leniencies.add(Leniency.WINDOWS_LINE_ENDS)
        data = data.replace(b"\r", b"\n")

    if data and not data.endswith(b"\n"):
        leniencies.add(Leniency.NO_FINAL_NEWLINE)
        data += b"\n"
    return data


def _read_prose(cursor: Cursor) -> bytes:
    start = cursor.index
    if _MAIL_START.match(cursor.peek()):
        _skip_commit_message(cursor)
    while cursor.peek() and not cursor.at_file_header():
        _refuse_unsupported(cursor)
        cursor.take()
    return b"".join(cursor.lines[start : cursor.index])


def _skip_commit_message(cursor: Cursor) -> None:
    """A commit message may quote a diff. Where a diffstat marks the message's end, nothing above it is a change."""
    ahead = 1
    while (line := cursor.peek(ahead)) and not _MAIL_START.match(line) and line != b"-- \n":
        if line == b"---\n" and _DIFFSTAT.match(cursor.peek(ahead + 1)):
            cursor.index += ahead
            return
        ahead += 1


def _read_files(cursor: Cursor) -> tuple[tuple[FileDiff, ...], bytes]:
    """The file sections up to the next mail, and the mail's signature."""
    files, signature = [], b""
    while (line := cursor.peek()) and not _MAIL_START.match(line):
        if cursor.at_file_header():
            files.append(read_file_diff(cursor))
            signature = b""
            continue
        _refuse_unsupported(cursor)
        if signature or line.rstrip() == b"--":
            signature += line
        if line.startswith((b"+", b"-")) and line.rstrip() not in (b"--", b"---"):
            raise cursor.error(
                "this changed line belongs to no hunk",
                "Give each line of the hunk above it a leading space, + or -, or delete this line if it is prose.",
            )
        cursor.take()
    return tuple(files), signature


def _refuse_unsupported(cursor: Cursor) -> None:
    for pattern, message, hint in _UNSUPPORTED:
        if pattern.match(cursor.peek()):
            raise cursor.error(message, hint)
