"""Shares jobs among the machine's cores, by forking. A job sees all that this process has in memory, at no cost."""

import contextlib
import os
import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NoReturn

from xlapatch.errors import XlapatchError
from xlapatch.system.memo import Memo

Job = Callable[[], object]
_MOST_PROCESSES = 4
_LEAST_JOBS = 6  # For each process. Fewer are done sooner than another git can start.
_MOST_TICKETS = 2048  # Two bytes each, which every pipe can hold.


def warm(memo: Memo, jobs: Sequence[Job], is_sound: Callable[[], bool], tick: Callable[[], None]) -> int:
    """Do `jobs`, in their order and on several cores, for the sake of what they leave in `memo`.

    The caller goes on to do the real work by itself, and finds the answers waiting. So no result depends on the
    workers, and with one core, or little to do, this does nothing. A worker reports only if `is_sound` says so.
    Return how often `tick` was called, which is once for each job that has been started.
    """
    count = min(cores(), _MOST_PROCESSES, len(jobs) // _LEAST_JOBS)
    if count < 2:
        return 0
    tickets, dispenser = os.pipe()
    os.write(dispenser, b"".join(number.to_bytes(2) for number in range(min(len(jobs), _MOST_TICKETS))))
    os.close(dispenser)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, tickets)
        reports, ticks = [], 0
        with contextlib.suppress(OSError):  # With no room for another process, this one does all the work.
            for _ in range(count - 1):
                own = (jobs[number] for number in _take(tickets, len(jobs)))
                reports.append(stack.enter_context(_worker(memo, own, is_sound)))
        for number in _take(tickets, len(jobs)):
            for _ in range(ticks, number + 1):
                tick()
            ticks = max(ticks, number + 1)
            _attempt(jobs[number])
        for report in reports:
            with contextlib.suppress(EOFError, pickle.UnpicklingError):  # It was killed, or had nothing to say.
                memo.learnt |= pickle.load(report)
    return ticks


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _take(tickets: int, jobs: int) -> Iterator[int]:
    """Draw the numbers of jobs from the pipe that all the processes share."""
    while ticket := os.read(tickets, 2):
        yield from range(int.from_bytes(ticket), jobs, _MOST_TICKETS)


def _attempt(job: Job) -> None:
    with contextlib.suppress(XlapatchError):  # The real work meets it again, if it matters.
        job()


@contextlib.contextmanager
def _worker(memo: Memo, jobs: Iterator[Job], is_sound: Callable[[], bool]) -> Iterator[BinaryIO]:
    reading, writing = os.pipe()
    with open(reading, "rb") as report:
        with open(writing, "wb") as channel:
            pid = os.fork()
            if not pid:
                _work(memo, jobs, is_sound, channel, os.getppid())
        try:
            yield report
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _work(memo: Memo, jobs: Iterator[Job], is_sound: Callable[[], bool], channel: BinaryIO, parent: int) -> NoReturn:
    try:
        known = len(memo.learnt)
        for job in jobs:
            _attempt(job)
            if os.getppid() != parent:
                break
        if is_sound():
            pickle.dump(dict(list(memo.learnt.items())[known:]), channel)
            channel.flush()
    finally:
        os._exit(0)  # The parent's files, locks and programs are the parent's to close.
