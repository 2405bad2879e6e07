"""Runs the user's program so that its exit status and its signals pass through."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from xlapatch.errors import Unavailable

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def _locate(name: str, environment: Mapping[str, str]) -> str:
    if found := shutil.which(name, path=environment.get("PATH")):
        return found
    raise Unavailable(f"cannot run {name}", "Give a program that is executable, or on the PATH: python train.py.")


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with the program."""
    sys.stdout.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(_locate(command[0], environment), list(command), environment)


def wait_for(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run the program, and return its exit status, which is negative for a signal."""
    executable = _locate(command[0], environment)
    early: list[int] = []
    child: subprocess.Popen[bytes] | None = None

    def forward(number: int, frame: object) -> None:
        if not child:
            early.append(number)
        elif number not in _FROM_THE_KEYBOARD or not _is_in_foreground():  # Otherwise the terminal has sent it one too.
            child.send_signal(number)

    # Before the program starts, or a signal could end this process and leave it running. One that is ignored stays so.
    heard = (number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN)
    earlier = {number: signal.signal(number, forward) for number in heard}
    try:
        child = subprocess.Popen(command, executable=executable, env=environment, close_fds=False)
        for number in early:
            child.send_signal(number)
        return child.wait()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def end_as(status: int) -> int:
    """Return the status to exit with. If a signal killed the program, the same one now kills this process."""
    if status >= 0:
        return status
    number = -status
    sys.stdout.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The program's core file is the one that matters.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number
