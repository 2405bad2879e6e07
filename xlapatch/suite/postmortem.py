"""Turns the log of a worker that died into a few lines that say why."""

import re
import signal

from xlapatch.errors import BadInput, Unavailable, XlapatchError
from xlapatch.suite.job import CASE_MARK

_LINES = 12
_STACK = re.compile(r"^(?:Fatal Python error|Current thread|Thread 0x|Stack \(most recent)", re.MULTILINE)
_NOISE = re.compile(rf"\s*$|\s+@ |\*\*\* |{CASE_MARK}|.*GSPMD sharding propagation is going to be deprecated")
_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in (\S+)', re.MULTILINE)
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x", re.MULTILINE)


def ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def of_case(name: str, how: str, log: str, path: str) -> str:
    own = log.partition(f"{CASE_MARK}{name}\n")[2]
    lines = [f"a process {how}", *(f"  {line}" for line in _last_words(own))]
    # faulthandler prints the main thread last, with its innermost frame first. Only the first crash matters.
    threads = _THREAD.split(own.partition("\nExtension modules: ")[0])[1:]
    if threads and (frame := _FRAME.search(threads[-1])):
        lines.append(f"Python was in {frame[3]}, at {frame[1]}:{frame[2]}")
    return "\n".join([*lines, f"log: {path}"])


def of_start(python: str, how: str, log: str) -> XlapatchError:
    words = "".join(f"\n    {line}" for line in _last_words(log))
    message = f"{python} {how} before the first case{words}"
    if "XLA_FLAGS" in words:
        return BadInput(message, "Correct XLA_FLAGS for this jaxlib.")
    return Unavailable(message, "Check that this Python can run: import jax; jax.devices()")


def _last_words(log: str) -> list[str]:
    return [line for line in _STACK.split(log)[0].splitlines() if not _NOISE.match(line)][-_LINES:]
