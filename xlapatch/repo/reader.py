"""One long-lived `git cat-file`, which can work ahead of its reader on another core."""

import contextlib
import fcntl
from collections import OrderedDict, deque
from collections.abc import Iterable

from xlapatch.limits import MIB
from xlapatch.repo.process import Git, Process

_CACHE_BYTES = 96 * MIB
_MOST_PENDING = 300  # The requests must fit in the smallest pipe, or both sides would wait for each other.


class Reader:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._process: Process | None = None
        self._pending: deque[str] = deque()
        self._cache: OrderedDict[str, tuple[bytes, bytes]] = OrderedDict()
        self._cached_bytes = 0

    def has_cached(self, name: str) -> bool:
        return name in self._cache

    def get(self, name: str) -> tuple[bytes, bytes] | None:
        """An object's type and content."""
        while name not in self._cache:
            if name not in self._pending:
                self._send([name])
            awaited = self._pending.popleft()
            found = self._receive()
            if found:
                self._keep(awaited, found)
            if awaited == name:
                return found
        self._cache.move_to_end(name)
        return self._cache[name]

    def expect(self, names: Iterable[str]) -> None:
        """Have git start on objects that will be asked for soon."""
        known = set(self._pending)
        wanted = [name for name in dict.fromkeys(names) if name not in self._cache and name not in known]
        self._send(wanted[: max(_MOST_PENDING - len(known), 0)])

    def _send(self, names: list[str]) -> None:
        if not self._process:
            self._process = self._git.start("cat-file", "--batch")
            with contextlib.suppress(AttributeError, OSError):  # A larger pipe lets git get further ahead, on Linux.
                fcntl.fcntl(self._process.stdout, fcntl.F_SETPIPE_SZ, MIB)
        self._pending += names
        with contextlib.suppress(BrokenPipeError):  # git has died on an earlier request, which `_receive` will find.
            self._process.send("".join(f"{name}\n" for name in names).encode())

    def _receive(self) -> tuple[bytes, bytes] | None:
        assert self._process
        header = self._process.stdout.readline().split()
        data = self._process.stdout.read(int(header[2])) if len(header) == 3 else None
        if data is None or self._process.stdout.read(1) != b"\n":
            # In a partial clone git has died, or has written a warning that nobody will read.
            self._process = None
            self._pending.clear()
            return None
        return header[1], data

    def _keep(self, name: str, found: tuple[bytes, bytes]) -> None:
        self._cache[name] = found
        self._cached_bytes += len(found[1])
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1][1])
