"""Remembers answers that can never change, such as what a commit did, within one run or from one run to the next.

A question is a tuple of plain values that names all that its answer depends on, commits and files by their hashes.
An answer is plain data too: None, numbers, strings, bytes, and tuples, lists, sets and dicts of those.
"""

import contextlib
import marshal
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar, cast

from xlapatch.system.folder import replace_file

T = TypeVar("T")
Answers = dict[Hashable, Any]
_MOST_UNUSED = 20_000


class Memo:
    def __init__(self) -> None:
        self._stored: Answers = {}
        self.used: Answers = {}
        """The answers of this run, whether recalled or worked out."""

    def recall(self, question: Hashable, answer: Callable[[], T]) -> T:
        """Return the known answer to `question`, or call `answer` and remember what it returns."""
        if question not in self.used:
            self.used[question] = self._stored[question] if question in self._stored else answer()
        return cast(T, self.used[question])

    def knows(self, question: Hashable) -> bool:
        return question in self.used or question in self._stored

    def load(self, path: Path) -> None:
        """Take in what an earlier run saved. A file that is missing or damaged holds nothing."""
        with contextlib.suppress(OSError):
            data = path.read_bytes()
            if data[:4] == _checksum(data[4:]) and len(data) > 4:
                self._stored = marshal.loads(data[4:])

    def save(self, path: Path) -> None:
        """Write the answers, if there are new ones. Of those that this run did not use, only the latest are kept."""
        if self.used.keys() <= self._stored.keys():
            path.touch()
            return
        unused = [item for item in self._stored.items() if item[0] not in self.used]
        data = marshal.dumps(dict(unused[-_MOST_UNUSED:]) | self.used)
        replace_file(path, _checksum(data) + data)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)
