"""Runs a program, and leaves none of its processes behind. No command here passes through a shell."""

import contextlib
import ctypes
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from xlapatch.errors import Unavailable
from xlapatch.system.text import decode

TAIL_LINES = 12
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 5
_PR_SET_PDEATHSIG = 1
# With -P, a folder named like one of our modules, where the command runs, is not imported in its place.
XLAPATCH = (sys.executable, "-P", "-m", "xlapatch")


class Captured(NamedTuple):
    code: int | None
    """The exit status: negative for a signal, and None if the program was stopped."""
    lines: list[str]
    """The output and the errors together."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def tail(self) -> str:
        """The last lines, for an error message."""
        return "\n".join(self.lines[-TAIL_LINES:])


def capture(
    command: Sequence[str | Path],
    on_line: Callable[[str], None] | None = None,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    stdout: int | None = None,
    tied: bool = False,
    cancel: threading.Event | None = None,
) -> Captured:
    """Run a program until it ends, `timeout` seconds pass or `cancel` is set. `on_line` gets each line as it comes.

    `stdout` is a file descriptor that gets the output instead, which leaves only the errors. On Linux, a `tied`
    program is told to stop even if this process is killed outright; do not ask for that from a thread.
    """
    reader, writer = os.pipe()
    deadline = time.monotonic() + (timeout or math.inf)
    cancel = cancel or threading.Event()
    lines = []
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, reader)
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout or writer,
                stderr=writer,
                cwd=cwd,
                env=env,
                start_new_session=True,
                preexec_fn=_die_with_parent if tied and sys.platform == "linux" else None,
            )
        except OSError as error:
            hint = "Check that it is installed, executable and on the PATH."
            raise Unavailable(f"cannot run {command[0]}: {error.strerror}", hint) from None
        finally:
            os.close(writer)
        stack.callback(stop, child)
        for line in _lines(reader, child, lambda: time.monotonic() >= deadline or cancel.is_set()):
            lines.append(decode(line, "replace"))
            if on_line:
                on_line(lines[-1])
        if not cancel.is_set():
            with contextlib.suppress(subprocess.TimeoutExpired):
                return Captured(child.wait(timeout and deadline - time.monotonic()), lines)
        return Captured(None, lines)


def find_python(given: str) -> str:
    """Return the path of a Python. `given` is an interpreter, its name on the PATH, or a virtual environment."""
    found = shutil.which(given) or shutil.which(os.path.join(given, "bin", "python"))
    if not found:
        raise Unavailable(f"there is no Python at {given}", "Give a virtual environment, or its bin/python.")
    return os.path.abspath(found)  # Not resolved: a virtual environment's Python is a link out of it.


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _lines(reader: int, child: "subprocess.Popen[bytes]", give_up: Callable[[], bool]) -> Iterator[bytes]:
    """Give the lines of a pipe. They end with the child, even if a daemon such as Bazel's server keeps it open."""
    rest = b""
    while not give_up():
        ended = child.poll() is not None
        if select.select([reader], [], [], 0 if ended else _POLL_SECONDS)[0]:
            if not (data := os.read(reader, 1 << 16)):
                break
            *lines, rest = (rest + data).split(b"\n")
            yield from lines
        elif ended:
            break
    if rest:
        yield rest


def stop(child: "subprocess.Popen[bytes]") -> None:
    """End the process group that `child` leads. SIGTERM comes first, so that it can clean up."""
    for way in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, way)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
