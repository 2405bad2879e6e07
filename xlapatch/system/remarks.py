"""Remarks on the progress of a command, which are no part of its result.

They go to the logger named `xlapatch`. The command line prints them on standard error.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOGGER = logging.getLogger("xlapatch")


def tell(message: str) -> None:
    _LOGGER.info(message)


class _Handler(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage())


@contextmanager
def shown_by(show: Callable[[str], None]) -> Iterator[None]:
    """Pass every remark to `show` while the block runs."""
    handler = _Handler(show)
    level = _LOGGER.level
    _LOGGER.setLevel(logging.INFO)
    _LOGGER.addHandler(handler)
    try:
        yield
    finally:
        _LOGGER.removeHandler(handler)
        _LOGGER.setLevel(level)
