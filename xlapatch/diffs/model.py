"""A patch file as it was read, before it meets any source."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from operator import itemgetter
from string import ascii_lowercase, ascii_uppercase

from xlapatch.errors import BadInput

CONTEXT, ADDED, REMOVED = b" +-"
LINE_LENGTHS = (ascii_uppercase + ascii_lowercase).encode()
"""A line of a binary payload starts with one of these, which says how many bytes it holds in base 85."""


class Leniency(StrEnum):
    """What had to be forgiven to use a patch file. See `describe_leniencies` for the grammar."""

    UTF16 = "UTF-16 encoding"
    BYTE_ORDER_MARK = "a byte order mark"
    LINE_ENDS = "other line ends than the source"
    WINDOWS_LINE_ENDS = "CRLF or CR line ends"
    COLOUR = "a terminal's colour codes"
    SHIFTED = "an indent or `>` before every line"
    TRAILING_SPACES = "spaces after added lines that its `index` line shows are not meant"
    FEWER_FILES = "fewer files than its diffstat counts (it was cut off or trimmed)"
    OTHER_RESULT = "another result than its `index` line names (it was edited or damaged)"
    NO_FINAL_NEWLINE = "no final newline"
    BARE_CONTEXT = "context lines without their leading space"
    WRONG_COUNTS = "wrong line counts in a hunk header"
    NO_TRAILING_CONTEXT = "a hunk with no trailing context"
    OFFSET = "hunks away from their stated lines"
    REPEATED_CONTEXT = "context that matches in several places (the nearest was taken)"
    WHITESPACE = "context that differs in whitespace"
    STALE_CONTEXT = "stale context"
    UNCERTAIN_PLACE = "a hunk that may belong elsewhere in its file"
    OTHER_BLOB = "been written against another version of a file"


def describe_leniencies(leniencies: Iterable[Leniency]) -> str:
    return f"accepted although it has {', '.join(sorted(leniencies))}"


@dataclass(frozen=True)
class Hunk:
    line: int
    """Where the header is in the patch file."""
    old_start: int
    """The index, from 0, of the first old line; or of the line before which a hunk with no old lines inserts."""
    new_start: int
    body: tuple[bytes, ...]
    """Each line with its tag in front, and without a newline only where the patch says so."""
    heading: bytes = b""
    """The text after the header's second `@@`, which names the function that the hunk is in."""
    recounted: bool = False
    """Whether the header's counts are wrong."""
    is_last: bool = False
    """Whether the patch file ends with this hunk, with no signature to show that it is whole."""
    missing: int = 0
    """How many more context lines the header counts, where the patch file ends before them."""
    stray: int = 0
    """The number of a line straight below the last added one, if only the `index` line can show that it is prose."""

    def has_only(self, tag: int) -> bool:
        return all(line[0] == tag for line in self.body)

    def side(self, tag: int) -> list[bytes]:
        """The old lines for REMOVED, the new lines for ADDED."""
        return [line[1:] for line in self.body if line[0] in (tag, CONTEXT)]

    @property
    def margins(self) -> tuple[int, int]:
        """How many context lines lead and trail."""
        tags = bytes(map(itemgetter(0), self.body))
        return len(tags) - len(tags.lstrip()), len(tags) - len(tags.rstrip())

    def reversed(self) -> "Hunk":
        tags = {ADDED: b"-", REMOVED: b"+", CONTEXT: b" "}
        body = tuple(tags[line[0]] + line[1:] for line in self.body)
        return replace(self, old_start=self.new_start, new_start=self.old_start, body=body)


@dataclass(frozen=True)
class BinaryPayload:
    is_delta: bool
    data: bytes


@dataclass(frozen=True)
class FileDiff:
    """One file's section. A path is None on the side where the file does not exist."""

    line: int
    old_path: str | None
    new_path: str | None
    from_git: bool = False
    renames: bool = False
    copies: bool = False
    old_mode: int | None = None
    new_mode: int | None = None
    old_oid: str = ""
    """From the `index` line: perhaps abbreviated, perhaps made up."""
    new_oid: str = ""
    hunks: tuple[Hunk, ...] = ()
    binary: BinaryPayload | None = None
    absent_path: str | None = None
    """The name that `diff -N` gave the side where the file does not exist. It is never stripped."""
    note: bytes = b""
    """The lines between the previous file's section and this one."""

    @property
    def path(self) -> str:
        return self.new_path or self.old_path or ""

    @property
    def unanchored(self) -> bool:
        """Whether some hunk has nothing but a line number to place it by."""
        return self.old_path is not None and any(hunk.has_only(ADDED) for hunk in self.hunks)


@dataclass(frozen=True)
class Part:
    """One message of an mbox, or the whole of any other patch file."""

    prose: bytes
    files: tuple[FileDiff, ...]
    trailer: bytes = b""
    """The lines after the last file's section, short of the mail's signature."""


@dataclass(frozen=True)
class Patch:
    source: str
    """The file's name, for messages."""
    raw: bytes
    """The file's bytes, which may be compressed or encoded."""
    parts: tuple[Part, ...]
    signature: bytes
    leniencies: frozenset[Leniency]
    strict: bool = False
    """Whether nothing may be forgiven, here or when the patch is placed."""

    def refuse_if_strict(self, leniencies: Collection[Leniency]) -> None:
        if self.strict and leniencies:
            hint = "Write it again with `git diff`. Where `strict` is off, `xlapatch export` writes an exact copy."
            raise BadInput(f"`strict` forgives nothing, and it has {', '.join(sorted(leniencies))}", hint, self.source)

    @property
    def files(self) -> list[FileDiff]:
        return [file for part in self.parts for file in part.files]

    @property
    def context(self) -> int:
        """The context width that the patch was written with."""
        hunks = [hunk for file in self.files if file.old_path and file.new_path for hunk in file.hunks]
        widest = max((max(hunk.margins) for hunk in hunks), default=3)
        # A file's start or end cuts context short. Only a hunk that starts later shows a narrow width for sure.
        if widest == 0 or any(hunk.old_start > 0 for hunk in hunks):
            return widest
        return max(widest, 3)
