"""Remarks on the progress of a command, which are no part of its result.

The command line prints them on standard error. A program that uses `xlapatch.api` gets them from a logger.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_printers: list[Callable[[str], None]] = []


def tell(message: str) -> None:
    for show in _printers:
        show(message)
    if not _printers:
        import logging  # Here, since it would slow every command.

        logging.getLogger("xlapatch").info(message)


@contextmanager
def shown_by(show: Callable[[str], None]) -> Iterator[None]:
    """Pass every remark to `show` while the block runs."""
    _printers.append(show)
    try:
        yield
    finally:
        _printers.pop()
