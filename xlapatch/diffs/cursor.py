"""The position in a patch file that the readers of its sections share."""

from xlapatch.diffs.model import Leniency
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
