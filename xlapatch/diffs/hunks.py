"""The position in a patch file that the readers of its sections share."""

import re

from xlapatch.diffs.model import ADDED, CONTEXT, REMOVED, Hunk, Leniency
from xlapatch.errors import BadInput


class Cursor:
    def __init__(self, source: str, lines: list[bytes], leniencies: set[Leniency]) -> None:
        self.source = source
        self.lines = lines
        self.leniencies = leniencies
        self.index = 0

    def peek(self, ahead: int = 0) -> bytes:
        """A line with its newline, or nothing past the end."""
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


_HEADER = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_BLANK = (b"\n", b"\r\n")
_NO_NEWLINE = ord("\\")
_TAB = ord("\t")


def read_hunks(cursor: Cursor, from_git: bool) -> tuple[Hunk, ...]:
    hunks = []
    while cursor.peek().startswith(b"@@"):
        hunk = _read_hunk(cursor, from_git)
        if any(line[0] != CONTEXT for line in hunk.body):
            hunks.append(hunk)
    return tuple(hunks)


def _read_hunk(cursor: Cursor, from_git: bool) -> Hunk:
    header = _HEADER.match(cursor.peek())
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
    if (
        min(old_left, new_left) > 0
        and all(text[0] == CONTEXT for text in body)
        and line
        and not line.startswith((b"@@", b"diff ", b"--"))
    ):
        hint = "Give it a leading space if it is context."
        raise cursor.error("this line has no leading space, + or -, so what follows belongs to no hunk", hint)
    old_lines, new_lines = (sum(line[0] != tag for line in body) for tag in (ADDED, REMOVED))
    if first_bare is not None and first_bare < needed:
        cursor.leniencies.add(Leniency.BARE_CONTEXT)
    if (old_lines, new_lines) != (old_count, new_count):
        _accept_wrong_counts(cursor, body, old_count - old_lines, new_count - new_lines, line_number)
    return Hunk(line_number, max(old_start - bool(old_count), 0), max(new_start - bool(new_count), 0), tuple(body))


def _ends_hunk(cursor: Cursor, old_left: int, new_left: int, from_git: bool) -> bool:
    """Whether a line that starts with `--` is a file header, a separator or a signature, and not a removed line."""
    exhausted = old_left <= 0 and new_left <= 0
    if cursor.at_plain_header():
        # In a patch of a patch file, this is also how `-- x` is replaced by `++ y` at the end of a hunk.
        completes_hunk = from_git and (old_left, new_left) == (1, 1)
        return exhausted or (cursor.peek(2).startswith(b"@@ -") and not completes_hunk)
    if cursor.peek().rstrip() in (b"--", b"---"):
        return exhausted or cursor.peek(1)[:1].isdigit()  # git's version follows its signature mark
    return False


def _accept_wrong_counts(cursor: Cursor, body: list[bytes], old_short: int, new_short: int, line_number: int) -> None:
    lacks_changes = old_short != new_short and max(old_short, new_short) > 0
    stops_dead = not body or body[-1][0] != CONTEXT or Leniency.NO_FINAL_NEWLINE in cursor.leniencies
    lacks_margin = min(old_short, new_short) > 0 or Leniency.NO_FINAL_NEWLINE in cursor.leniencies
    if not body or (not cursor.peek() and lacks_changes and stops_dead and lacks_margin):
        raise cursor.error(
            "the patch is cut off inside this hunk",
            "Fetch or write the patch again. If it is whole, correct the counts in the hunk header.",
            line_number,
        )
    while old_short > 0 and len(body) > 1 and body[-1] == b" \n":
        body.pop()  # With counts in doubt, a blank line at the end may only separate two sections.
    cursor.leniencies.add(Leniency.WRONG_COUNTS)
