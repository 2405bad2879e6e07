"""Holds the place that the readers of a patch file have come to."""

from xlapatch.diffs.model import Leniency
from xlapatch.errors import BadInput
from xlapatch.system import limits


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
        return self.lines[index] if 0 <= index < len(self.lines) else b""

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
