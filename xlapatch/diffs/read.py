"""Reads a patch file from the outside in: its encoding, its mails and prose, each file's header, and its hunks.

unidiff is not used here. It accepts a hunk count that is too small, loses binary payloads and reads a web page as an
empty patch; each of those would apply part of a file in silence.
"""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

from xlapatch.diffs.binary import inflate
from xlapatch.diffs.compression import decompressed
from xlapatch.diffs.lines import split_lines
from xlapatch.diffs.model import ADDED, CONTEXT, REMOVED, BinaryPayload, FileDiff, Hunk, Leniency, Part, Patch
from xlapatch.diffs.paths import QUOTED, unquote
from xlapatch.errors import BadInput
from xlapatch.system import limits
from xlapatch.system.text import decode
from xlapatch.system.trees import EXECUTABLE, REGULAR, SYMLINK

_REGENERATE = "Write the patch again with `git diff --binary` or `git format-patch`."
_MAIL_START = re.compile(rb"From \S+ +\w{3} \w{3} +\d+ [\d:]+ ")
_DIFFSTAT = re.compile(rb" .+ \| +(\d+|Bin)")
_UNSUPPORTED = (
    (re.compile(rb"@@+ ?-\d"), "this hunk has no file header", "Put `--- a/PATH` and `+++ b/PATH` lines above it."),
    (re.compile(rb"diff --(cc|combined) "), "this is the combined diff of a merge", "Diff against one parent."),
    (re.compile(rb"\*{15}$|\d+(,\d+)?[acd]\d+(,\d+)?$"), "this is not a unified diff", _REGENERATE),
    (re.compile(rb"(Binary files|Files) .+ and .+ differ$"), "a binary change has no content", _REGENERATE),
    (re.compile(rb"Only in .+: \S"), "a file that was added or deleted has no content", "Run diff again with -N."),
)
_EXTENDED = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|rename from|rename to|copy from|copy to"
    rb"|similarity index|dissimilarity index|index) (.*)"
)
_INDEX = re.compile(rb"([0-9a-f]+)\.\.([0-9a-f]+)(?: ([0-7]+))?")
_TIMESTAMP = re.compile(rb"\t.*|(?<! ) +\d{4}-\d\d-\d\d \d\d:\d\d:\d\d.*")
# How `diff -N` dates a file that does not exist, in any time zone.
_EPOCH = re.compile(rb"\s(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)? [+-]\d{4}$")
_LONGEST_HEADER = 10_000
_HUNK_HEADER = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_BLANK = (b"\n", b"\r\n")
_NO_NEWLINE = ord("\\")
_TAB = ord("\t")
_PAYLOAD_HEADER = re.compile(rb"(literal|delta) (\d{1,18})\s*$")


class _Cursor:
    """The position in a patch file, and the leniencies that were needed to get there."""

    def __init__(self, source: str, lines: list[bytes], leniencies: set[Leniency]) -> None:
        self.source = source
        self.lines = lines
        self.leniencies = leniencies
        self.index = 0

    def peek(self, ahead: int = 0) -> bytes:
        """Return a line with its newline, or nothing past the end."""
        index = self.index + ahead
        return self.lines[index] if index < len(self.lines) else b""

    def take(self) -> bytes:
        line = self.peek()
        self.index += 1
        return line

    @property
    def line_number(self) -> int:
        return self.index + 1

    def at_plain_header(self, ahead: int = 0) -> bool:
        return self.peek(ahead).startswith(b"--- ") and self.peek(ahead + 1).startswith(b"+++ ")

    def at_file_header(self) -> bool:
        return self.peek().startswith(b"diff --git ") or self.at_plain_header()

    def error(self, message: str, hint: str, line: int | None = None) -> BadInput:
        return BadInput(message, hint, f"{self.source}:{line or self.line_number}")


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
    text = decompressed(raw, source)
    if max(len(raw), len(text)) > limits.PATCH_BYTES:
        message = f"is larger than the limit of {limits.PATCH_BYTES // limits.MIB} MiB"
        raise BadInput(message, "Split it into several patches.", source)
    leniencies: set[Leniency] = set()
    cursor = _Cursor(source, split_lines(_normalise(text, source, leniencies)), leniencies)
    parts, signature = [], b""
    while cursor.peek():
        prose = _read_prose(cursor)
        files, signature = _read_files(cursor)
        parts.append(Part(prose, files))
    if not any(part.files for part in parts):
        web_page = re.search(rb"<(!doctype html|html)", raw[:2000], re.IGNORECASE)
        hint = "It looks like a web page. Download the raw patch instead." if web_page else _REGENERATE
        raise cursor.error("holds no change", hint, line=1)
    return Patch(source, raw, tuple(parts), signature, frozenset(leniencies))


def split_messages(patch: Patch) -> list[Patch]:
    """Make a patch of each mail of an mbox that holds a change."""
    if sum(bool(part.files) for part in patch.parts) == 1:
        return [patch]
    messages: list[list[bytes]] = [[]]
    for line in split_lines(_normalise(decompressed(patch.raw, patch.source), patch.source, set())):
        if _MAIL_START.match(line):
            messages.append([])
        messages[-1].append(line)
    patches = []
    for message in messages:
        with contextlib.suppress(BadInput):  # The whole was read, so this is a cover letter or an empty commit.
            patches.append(parse_patch(b"".join(message), patch.source))
    return patches


def _normalise(data: bytes, source: str, leniencies: set[Leniency]) -> bytes:
    """Undo what an editor did to the whole file. The bytes of the lines themselves are never decoded."""
    if data and not decode(data[:2]):  # A byte order mark decodes to nothing. It has two bytes in UTF-16.
        leniencies.add(Leniency.UTF16)
        try:
            data = decode(data, "strict").encode()
        except UnicodeError:
            raise BadInput("starts as UTF-16, but is not", "Save it as UTF-8.", f"{source}:1") from None
    elif data and not decode(data[:3]):
        leniencies.add(Leniency.BYTE_ORDER_MARK)
        data = data[3:]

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


def _read_prose(cursor: _Cursor) -> bytes:
    start = cursor.index
    if _MAIL_START.match(cursor.peek()):
        _skip_commit_message(cursor)
    while cursor.peek() and not cursor.at_file_header():
        _refuse_unsupported(cursor)
        cursor.take()
    return b"".join(cursor.lines[start : cursor.index])


def _skip_commit_message(cursor: _Cursor) -> None:
    """Skip to the diffstat, if one marks the end of the commit message, since the message may quote a diff."""
    ahead = 1
    while (line := cursor.peek(ahead)) and not _MAIL_START.match(line) and line != b"-- \n":
        if line == b"---\n" and _DIFFSTAT.match(cursor.peek(ahead + 1)):
            cursor.index += ahead
            return
        ahead += 1


def _read_files(cursor: _Cursor) -> tuple[tuple[FileDiff, ...], bytes]:
    """Read the file sections up to the next mail, and the mail's signature."""
    files, signature = [], b""
    while (line := cursor.peek()) and not _MAIL_START.match(line):
        if cursor.at_file_header():
            files.append(_read_file_diff(cursor))
            signature = b""
            continue
        _refuse_unsupported(cursor)
        if signature or line.rstrip() == b"--":
            signature += line
        if line.startswith((b"+", b"-")) and line.rstrip() not in (b"--", b"---"):
            hint = "Give each line of the hunk above it a leading space, + or -, or delete this line if it is prose."
            raise cursor.error("this changed line belongs to no hunk", hint)
        cursor.take()
    return tuple(files), signature


def _refuse_unsupported(cursor: _Cursor) -> None:
    for pattern, message, hint in _UNSUPPORTED:
        if pattern.match(cursor.peek()):
            raise cursor.error(message, hint)


def _read_file_diff(cursor: _Cursor) -> FileDiff:
    if len(cursor.peek()) > _LONGEST_HEADER:
        raise cursor.error("this file header is too long to name a path", "Correct the header.")
    if cursor.peek().startswith(b"diff --git "):
        diff = _read_git_header(cursor)
    else:
        diff = FileDiff(cursor.line_number, _marked_path(cursor.take()), _marked_path(cursor.take()))
    if cursor.peek().rstrip() == b"GIT binary patch":
        cursor.take()
        diff = replace(diff, binary=_read_payload(cursor))
        if _PAYLOAD_HEADER.match(cursor.peek()):
            _read_payload(cursor)  # The second payload undoes the first, and is not needed.
    elif cursor.peek().startswith(b"Binary files ") and diff.from_git and diff.new_path is None:
        cursor.take()  # A deletion needs no content.
    elif cursor.peek().startswith(b"Binary files "):
        raise cursor.error("a binary change has no content", "Write the patch again with `git diff --binary`.")
    else:
        diff = replace(diff, hunks=_read_hunks(cursor, diff.from_git))

    if not diff.path:
        raise cursor.error("this file header names no file", "Correct the `---` and `+++` lines.", diff.line)
    changes_metadata = diff.renames or diff.copies or diff.old_mode != diff.new_mode
    if not (diff.hunks or diff.binary or changes_metadata):
        hint = "Restore its hunks, or delete the header."
        raise cursor.error(f"the section for {diff.path} holds no change", hint, diff.line)
    return diff


def _marked_path(line: bytes) -> str | None:
    """Read the path on a `---` or `+++` line."""
    text = line[4:].rstrip(b"\r\n")
    # git ends a name that holds a space with a tab, so spaces at the end of any other line are an editor's.
    name = _TIMESTAMP.sub(b"", text.rstrip(b" ")).lstrip(b" ")
    return None if name == b"/dev/null" or _EPOCH.search(text) else unquote(name)


def _read_git_header(cursor: _Cursor) -> FileDiff:
    line = cursor.line_number
    names = cursor.take().removeprefix(b"diff --git ").rstrip(b"\r\n")
    fields: dict[bytes, bytes] = {}
    while field := _EXTENDED.match(cursor.peek()):
        fields[field[1]] = field[2].rstrip(b"\r")
        cursor.take()

    def mode(*keys: bytes) -> int | None:
        return next((_mode(cursor, fields[key], line) for key in keys if key in fields), None)

    index = _INDEX.match(fields.get(b"index", b""))
    if index and index[3]:
        fields[b"mode"] = index[3]
    source, target = (fields.get(b"rename " + side) or fields.get(b"copy " + side) for side in (b"from", b"to"))
    if cursor.at_plain_header():
        old_path, new_path = _marked_path(cursor.take()), _marked_path(cursor.take())
    elif paths := _split_names(names, source, target):
        old_path, new_path = paths
    else:
        raise cursor.error("cannot tell which file this header names", "Add `---` and `+++` lines below it.", line)

    return FileDiff(
        line,
        old_path=None if b"new file mode" in fields else old_path,
        new_path=None if b"deleted file mode" in fields else new_path,
        from_git=True,
        renames=b"rename to" in fields,
        copies=b"copy to" in fields,
        old_mode=mode(b"old mode", b"deleted file mode", b"mode"),
        new_mode=mode(b"new mode", b"new file mode", b"mode"),
        old_oid=index[1].decode() if index else "",
        new_oid=index[2].decode() if index else "",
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


def _mode(cursor: _Cursor, text: bytes, line: int) -> int:
    if text.strip() == b"120000":
        return SYMLINK
    if re.fullmatch(rb"100[0-7]{3}", text.strip()):
        return EXECUTABLE if int(text, 8) & 0o100 else REGULAR
    hint = "A patch can change files and symbolic links, but not submodules or folders."
    raise cursor.error(f"mode {decode(text, 'replace')} is not a file's", hint, line)


def _read_hunks(cursor: _Cursor, from_git: bool) -> tuple[Hunk, ...]:
    hunks = []
    while cursor.peek().startswith(b"@@"):
        hunk = _read_hunk(cursor, from_git)
        if any(line[0] != CONTEXT for line in hunk.body):
            hunks.append(hunk)
    return tuple(hunks)


def _read_hunk(cursor: _Cursor, from_git: bool) -> Hunk:
    header = _HUNK_HEADER.match(cursor.peek())
    if not header:
        raise cursor.error("this hunk header is malformed", "Write it as `@@ -START,COUNT +START,COUNT @@`.")
    line_number = cursor.line_number
    cursor.take()
    old_start, old_count, new_start, new_count = (int(number or 1) for number in header.groups())

    body: list[bytes] = []
    old_left, new_left = old_count, new_count
    needed = 0  # Context past both the counts and the last change is padding, and is dropped.
    first_bare = None
    while line := cursor.peek():
        tag, counted = line[0], old_left > 0 or new_left > 0
        if tag == _NO_NEWLINE and body:
            body[-1] = body[-1].removesuffix(b"\n")
            cursor.take()
            continue
        if line in _BLANK or (tag == _TAB and counted):
            first_bare = len(body) if first_bare is None else first_bare
            line, tag = b" " + line, CONTEXT
        if tag not in (CONTEXT, ADDED, REMOVED):
            break
        if line.startswith(b"--") and _ends_hunk(cursor, old_left, new_left, from_git):
            break
        body.append(line)
        old_left -= tag != ADDED
        new_left -= tag != REMOVED
        if counted or tag != CONTEXT:
            needed = len(body)
        cursor.take()

    del body[needed:]
    unfinished = min(old_left, new_left) > 0 and all(text[0] == CONTEXT for text in body)
    if unfinished and line and not line.startswith((b"@@", b"diff ", b"--")):
        hint = "Give it a leading space if it is context."
        raise cursor.error("this line has no leading space, + or -, so what follows belongs to no hunk", hint)
    old_lines, new_lines = (sum(line[0] != tag for line in body) for tag in (ADDED, REMOVED))
    if first_bare is not None and first_bare < needed:
        cursor.leniencies.add(Leniency.BARE_CONTEXT)
    if (old_lines, new_lines) != (old_count, new_count):
        _accept_wrong_counts(cursor, body, old_count - old_lines, new_count - new_lines, line_number)
    old_index, new_index = max(old_start - bool(old_count), 0), max(new_start - bool(new_count), 0)
    return Hunk(line_number, old_index, new_index, tuple(body), header.string[header.end() :].strip())


def _ends_hunk(cursor: _Cursor, old_left: int, new_left: int, from_git: bool) -> bool:
    """Whether a line that starts with `--` is a file header, a separator or a signature, and not a removed line."""
    exhausted = old_left <= 0 and new_left <= 0
    if cursor.at_plain_header():
        # In a patch of a patch file, this is also how `-- x` is replaced by `++ y` at the end of a hunk.
        completes_hunk = from_git and (old_left, new_left) == (1, 1)
        return exhausted or (cursor.peek(2).startswith(b"@@ -") and not completes_hunk)
    if cursor.peek().rstrip() in (b"--", b"---"):
        return exhausted or cursor.peek(1)[:1].isdigit()  # git's version follows its signature mark
    return False


def _accept_wrong_counts(cursor: _Cursor, body: list[bytes], old_short: int, new_short: int, line_number: int) -> None:
    lacks_changes = old_short != new_short and max(old_short, new_short) > 0
    stops_dead = not body or body[-1][0] != CONTEXT or Leniency.NO_FINAL_NEWLINE in cursor.leniencies
    lacks_margin = min(old_short, new_short) > 0 or Leniency.NO_FINAL_NEWLINE in cursor.leniencies
    if not body or (not cursor.peek() and lacks_changes and stops_dead and lacks_margin):
        hint = "Fetch or write the patch again. If it is whole, correct the counts in the hunk header."
        raise cursor.error("the patch is cut off inside this hunk", hint, line_number)
    while old_short > 0 and len(body) > 1 and body[-1] == b" \n":
        body.pop()  # With counts in doubt, a blank line at the end may only separate two sections.
    cursor.leniencies.add(Leniency.WRONG_COUNTS)


def _read_payload(cursor: _Cursor) -> BinaryPayload:
    damaged = cursor.error("this binary payload is damaged", "Write the patch again with `git diff --binary`.")
    header = _PAYLOAD_HEADER.match(cursor.peek())
    if not header:
        raise damaged
    size = int(header[2])
    if size > limits.BINARY_FILE_BYTES:
        message = f"this binary file is larger than the limit of {limits.BINARY_FILE_BYTES // limits.MIB} MiB"
        raise cursor.error(message, "Keep it outside the series.")
    cursor.take()
    data = inflate(iter(lambda: cursor.take().rstrip(), b""), size)
    if data is None:
        raise damaged
    return BinaryPayload(header[1] == b"delta", data)
