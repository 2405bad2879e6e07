"""A position in a shell file. As in bash, a continued line is joined before anything else looks at it."""

import re
from bisect import bisect_right

from xlapatch.errors import BadInput


class Scanner:
    def __init__(self, text: str, path: str) -> None:
        self.text, self.path, self.at = text, path, 0
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]

    @property
    def where(self) -> str:
        return f"{self.path}:{bisect_right(self._line_starts, self.at)}"

    def peek(self) -> str:
        """The next character, or nothing at the end."""
        while self.text.startswith("\\\n", self.at):
            self.at += 2
        return self.text[self.at : self.at + 1]

    def sees(self, characters: str) -> bool:
        return bool(found := self.peek()) and found in characters

    def next(self) -> str:
        self.peek()
        return self.raw()

    def raw(self) -> str:
        """The next character, even if it starts a line continuation."""
        found = self.text[self.at : self.at + 1]
        self.at += len(found)
        return found

    def take(self, *choices: str) -> str:
        """The first of `choices` that comes next, or nothing."""
        start = self.at
        for choice in choices:
            if all(self.next() == character for character in choice):
                return choice
            self.at = start
        return ""

    def run_of(self, characters: str) -> str:
        found = []
        while self.sees(characters):
            found.append(self.next())
        return "".join(found)

    def skip_blanks(self) -> None:
        """Skip spaces and a comment, up to the end of the line."""
        self.run_of(" \t")
        if self.peek() == "#":
            end = self.text.find("\n", self.at)
            self.at = len(self.text) if end < 0 else end


def unclosed(opening: str, closing: str, where: str) -> BadInput:
    return BadInput(f"this {opening} is never closed", f"Add the missing {closing}.", where)
