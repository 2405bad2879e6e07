"""Remembers answers that can never change, such as what a commit did, within one run or from one run to the next.

A question is a tuple of plain values that names all that its answer depends on, commits and files by their hashes.
An answer is anything that can be pickled, and nobody may change it afterwards.
"""

import contextlib
import hashlib
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from xlapatch.system.folder import replace_file

P = ParamSpec("P")
T = TypeVar("T")
Answers = dict[Hashable, Any]
_MOST_FILES = 40
_MOST_ANSWERS = 300_000
_active: ContextVar["Memo | None"] = ContextVar("memo", default=None)


class Memo:
    def __init__(self) -> None:
        self._stored: Answers = {}
        self._recalled: set[Hashable] = set()
        self.learnt: Answers = {}
        """The answers that this run has worked out."""

    def recall(self, question: Hashable, answer: Callable[[], T]) -> T:
        """Return the known answer to `question`, or call `answer` and remember what it returns."""
        if question in self._stored:
            self._recalled.add(question)
            return cast(T, self._stored[question])
        if question not in self.learnt:
            self.learnt[question] = answer()
        return cast(T, self.learnt[question])

    def knows(self, question: Hashable) -> bool:
        return question in self._stored or question in self.learnt

    def load(self, folder: Path) -> None:
        """Take in what earlier runs saved. A file that is damaged holds nothing."""
        import pickle  # Here, since it would slow `apply`.

        for path in folder.glob("[!.]*"):
            with contextlib.suppress(OSError):
                data = path.read_bytes()
                if path.name == _name_of(data):
                    self._stored |= pickle.loads(data)

    def save(self, folder: Path) -> None:
        """Add what was learnt to `folder`, as one more file. Once there is too much, keep only what was used."""
        import pickle

        if not self.learnt:
            return
        answers, replaced = self.learnt, list(folder.glob("[!.]*"))
        if len(replaced) >= _MOST_FILES or len(self._stored) > _MOST_ANSWERS:
            answers = {question: self._stored[question] for question in self._recalled} | answers
        else:
            replaced = []
        data = pickle.dumps(answers)
        replace_file(folder / _name_of(data), data)
        for path in replaced:
            path.unlink(missing_ok=True)


def _name_of(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}-{len(data)}"


@contextlib.contextmanager
def remembering(memo: Memo | None) -> Iterator[None]:
    """Have `remembered` functions keep their answers in `memo`. With None they keep none."""
    token = _active.set(memo)
    try:
        yield
    finally:
        _active.reset(token)


def remembered(function: Callable[P, T]) -> Callable[P, T]:
    """Keep the answers of a function that depends on nothing but its arguments. Texts are known by their hashes."""

    @wraps(function)
    def recall(*args: P.args, **kwargs: P.kwargs) -> T:
        memo = _active.get()
        if memo is None:
            return function(*args, **kwargs)
        words = (_hash_of_text(value) if isinstance(value, bytes) else value for value in (*args, *kwargs.items()))
        return memo.recall((function.__module__, function.__qualname__, *words), lambda: function(*args, **kwargs))

    return recall


def hash_of(text: bytes) -> bytes:
    return hashlib.sha1(text, usedforsecurity=False).digest()


_hash_of_text = lru_cache(maxsize=32)(hash_of)  # The same few texts are asked about many times in a row.
