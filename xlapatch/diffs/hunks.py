"""Reads a file's hunks, and tells counts that are merely wrong from a patch that was cut off or wrapped."""

import re
from dataclasses import replace

from xlapatch.diffs.model import ADDED, CONTEXT, REMOVED, FileDiff, Hunk, Leniency
from xlapatch.diffs.unwrap import FROM_THE_SOURCE, NO_BREAK_SPACE
from xlapatch.errors import BadInput
from xlapatch.system import limits

_HEADER = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_BLANK = (b"\n", b"\r\n")
_NO_NEWLINE = ord("\\")
_TAB = ord("\t")
# What diff programs, `git log` and Markdown put straight after a hunk. Any other line there may be the rest of one.
_AFTER_A_HUNK = re.compile(
    rb"@@|diff |--|Index: |={20}|From \S+ +\w{3} \w{3} |Only in |Binary files |Files |Common subdirectories: "
    rb"|Submodule |Property changes |# HG |commit [0-9a-f]{7}|[0-9a-f]{7,40} |```|~~~|_{20}|base-commit: |EOF$|\x1a"
)


class Cursor:
    """The position in a patch file, and the leniencies that were needed to get there."""

    def __init__(self, source: str, lines: list[bytes], leniencies: set[Leniency]) -> None:
        self.source = source
        self.lines = lines
        self.leniencies = leniencies
        self.index = 0
        self.binary_bytes = 0
        self._hunks = 0

    def peek(self, ahead: int = 0) -> bytes:
        """Return a line with its newline, or nothing past the end."""
        index = self.index + ahead
        if 0 <= index < len(self.lines):
            return self.lines[index]
        return b""

    def take(self) -> bytes:
        line = self.peek()
        self.index += 1
        return line

    @property
    def line_number(self) -> int:
        return self.index + 1

    def at_end(self) -> bool:
        """Whether nothing but blank lines is left."""
        return not any(self.lines[index].strip() for index in range(self.index, len(self.lines)))

    def at_plain_header(self, ahead: int = 0) -> bool:
        return self.peek(ahead).startswith(b"--- ") and self.peek(ahead + 1).startswith(b"+++ ")

    def at_file_header(self) -> bool:
        return self.peek().startswith(b"diff --git ") or self.at_plain_header()

    def count_hunk(self) -> None:
        """Count a hunk, or a file's section that has none, towards the limit."""
        self._hunks += 1
        if self._hunks > limits.PATCH_HUNKS:
            message = f"the patch has more than the limit of {limits.PATCH_HUNKS:,} hunks"
            raise self.error(message, "Split it into several patches.")

    def error(self, message: str, hint: str, line: int | None = None) -> BadInput:
        return BadInput(message, hint, f"{self.source}:{line or self.line_number}")

    def cut_off(self, place: str, line: int | None = None, remedy: str = "") -> BadInput:
        return self.error(f"the patch is cut off {place}", f"Fetch or write the patch again. {remedy}".strip(), line)


def read_hunks(cursor: Cursor, diff: FileDiff) -> tuple[Hunk, ...]:
    """Read the hunks below the header `diff`. One that changes nothing is left out."""
    hunks = []
    while cursor.peek().startswith(b"@@"):
        cursor.count_hunk()
        hunk = _read_hunk(cursor, diff)
        if not hunk.has_only(CONTEXT):
            hunks.append(hunk)
    return tuple(hunks)


def _read_hunk(cursor: Cursor, diff: FileDiff) -> Hunk:
    header = _HEADER.match(cursor.peek())
    if not header and not cursor.peek(1):
        raise cursor.cut_off("in this hunk header")
    if not header:
        raise cursor.error("this hunk header is malformed", "Write it as `@@ -START,COUNT +START,COUNT @@`.")
    line_number = cursor.line_number
    heading = cursor.take()[header.end() :].strip()
    old_start, old_count, new_start, new_count = (int(number or 1) for number in header.groups())
    body, old_short, new_short = _read_body(cursor, old_count, new_count, diff.from_git)

    is_short = max(old_short, new_short) > 0
    stray = 0
    if _at_stray_line(cursor, body, is_short=is_short):
        stray = cursor.line_number
        if cursor.peek().startswith(NO_BREAK_SPACE):
            raise cursor.error("this line starts with a no-break space (U+00A0), and not a space", FROM_THE_SOURCE)
        if is_short or not diff.new_oid:
            raise stray_line(cursor.source, stray)

    # A header counts from 1, but for a side with no lines it names the line above.
    old_index = max(old_start - bool(old_count), 0)
    new_index = max(new_start - bool(new_count), 0)
    hunk = Hunk(line_number, old_index, new_index, tuple(body), heading, is_last=cursor.at_end(), stray=stray)
    if old_short or new_short:
        return _recounted(cursor, hunk, old_short, new_short)
    return hunk


def _read_body(cursor: Cursor, old_left: int, new_left: int, from_git: bool) -> tuple[list[bytes], int, int]:
    """Read a hunk's lines. Return too how many more old and new lines its header counts, which may be negative."""
    body: list[bytes] = []
    needed = 0  # Context past both the counts and the last change is padding, and is dropped.
    bare = []  # Where a context line lacks its space.
    while line := cursor.peek():
        tag, counted = line[0], old_left > 0 or new_left > 0
        if tag == _NO_NEWLINE and body:
            body[-1] = body[-1].removesuffix(b"\n")
            cursor.index += 1
            continue
        if tag not in b" +-":
            if line not in _BLANK and not (tag == _TAB and counted):
                break
            bare.append(len(body))
            line, tag = b" " + line, CONTEXT
        elif tag == REMOVED and line.startswith(b"--") and _ends_hunk(cursor, old_left, new_left, from_git):
            break
        body.append(line)
        old_left -= tag != ADDED
        new_left -= tag != REMOVED
        # Text straight after the last added line may be the wrapped rest of it, so it has to match the source.
        if counted or tag != CONTEXT or (len(body) > 1 and body[-2][0] == ADDED and not line.isspace()):
            needed = len(body)
        cursor.index += 1
    if bare and bare[0] < needed:
        cursor.leniencies.add(Leniency.BARE_CONTEXT)
    padding = len(body) - needed
    return body[:needed], old_left + padding, new_left + padding


def _ends_hunk(cursor: Cursor, old_left: int, new_left: int, from_git: bool) -> bool:
    """Whether a line that starts with `--` is a file header, a separator or a signature, and not a removed line."""
    exhausted = old_left <= 0 and new_left <= 0
    if cursor.at_plain_header():
        # In a patch of a patch file, this is also how `-- x` is replaced by `++ y` at the end of a hunk.
        completes_hunk = from_git and (old_left, new_left) == (1, 1)
        return exhausted or (cursor.peek(2).startswith(b"@@ -") and not completes_hunk)
    if cursor.peek().rstrip() in (b"--", b"---"):
        return exhausted or cursor.peek(1)[:1].isdigit()  # git's version follows its signature mark
    if exhausted and cursor.peek().startswith(b"--- ") and not cursor.peek(2):
        raise cursor.cut_off("in this header")
    return False


def _at_stray_line(cursor: Cursor, body: list[bytes], *, is_short: bool) -> bool:
    """Tell whether a line without a tag breaks a hunk off, or may be the end of its last added line."""
    line, previous = cursor.peek(), cursor.peek(-1)
    if not line or _AFTER_A_HUNK.match(line):
        return False
    has_change = any(text[0] != CONTEXT for text in body)
    return previous.startswith(b"+") or (is_short and (previous not in _BLANK or not has_change))


def stray_line(source: str, number: int) -> BadInput:
    hint = (
        "If a mail program or an editor wrapped the line above, get the patch again. "
        "If this is context, give it a leading space; if it is prose, put a blank line above it."
    )
    return BadInput("this line has no leading space, + or -, so it belongs to no hunk", hint, f"{source}:{number}")


def _recounted(cursor: Cursor, hunk: Hunk, old_short: int, new_short: int) -> Hunk:
    """Accept a hunk that has fewer lines than its header counts, or more, unless it is cut off."""
    is_mid_line = Leniency.NO_FINAL_NEWLINE in cursor.leniencies and not cursor.peek()
    if not hunk.body or (hunk.is_last and _lacks_changes(hunk, old_short, new_short, is_mid_line=is_mid_line)):
        raise cursor.cut_off("inside this hunk", hunk.line, "If it is whole, correct the counts in the hunk header.")
    body = list(hunk.body)
    while old_short > 0 and len(body) > 1 and body[-1] == b" \n":
        body.pop()  # With counts in doubt, a blank line at the end may only separate two sections.
    cursor.leniencies.add(Leniency.WRONG_COUNTS)
    missing = 0
    if hunk.is_last and old_short == new_short > 0:
        missing = old_short + len(hunk.body) - len(body)
    return replace(hunk, body=tuple(body), recounted=True, missing=missing)


def _lacks_changes(hunk: Hunk, old_short: int, new_short: int, *, is_mid_line: bool) -> bool:
    """Tell whether the hunk that ends the file has lost lines that would change the source.

    Where it lacks as many old lines as new ones, they may be context alone, and only the source can tell.
    """
    if max(old_short, new_short) <= 0:
        return False
    if hunk.has_only(CONTEXT):
        return True
    if old_short == new_short:
        return False
    # A line that was deleted by hand leaves one side short, and the context after it in place.
    return min(old_short, new_short) > 0 or hunk.body[-1][0] != CONTEXT or is_mid_line
