"""Keeps two commands from working on one folder at once."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xlapatch.system.remarks import tell

_held: set[tuple[int, int, int, int]] = set()
"""The process, thread, device and inode of each lock that is held."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder itself, so that no lock file is written or left behind, and a read-only folder works too.

    The system releases the lock when the process dies. It holds between the processes of one machine. A thread that has
    the lock gets it again at once, since two roles may fall to one folder, as a manifest's and a checkout's may.
    """
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(descriptor)
        holder = (os.getpid(), threading.get_ident(), status.st_dev, status.st_ino)
        if holder in _held:
            yield
            return
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell(f"Waiting for another xlapatch command to finish with {folder}.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _held.add(holder)
        try:
            yield
        finally:
            _held.discard(holder)
    finally:
        os.close(descriptor)
