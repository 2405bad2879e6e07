"""Shares jobs among the machine's cores, by forking. A job sees all that this process has in memory, at no cost.

A job is done only for the sake of what it leaves in the memo. The caller does the real work by itself, and finds the
answers waiting. So no result depends on the workers, and it does no harm if two processes happen to take the same job.
"""

import contextlib
import mmap
import os
import signal
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

from xlapatch.errors import XlapatchError
from xlapatch.system.memo import Memo

Job = Callable[[], object]
_MOST_PROCESSES = 4
_LEAST_JOBS = 6  # For each process. Fewer are done sooner than another git can start.
_FREE, _TAKEN, _DONE = range(3)


class Workers:
    """Does named jobs in other processes, in their order. With one core, or little to do, it starts none.

    A worker reports what it has learnt after each job, for as long as `is_sound` says so.
    """

    def __init__(self, memo: Memo, jobs: Mapping[Hashable, Job], is_sound: Callable[[], bool]) -> None:
        self._memo, self._is_sound = memo, is_sound
        self._jobs = list(jobs.values())
        self._numbers = {name: number for number, name in enumerate(jobs)}
        self._states = mmap.mmap(-1, len(jobs) + 1)  # A byte for each job, which all the processes share.
        self._reports: list[Connection] = []
        self._pids: list[int] = []

    def __enter__(self) -> "Workers":
        count = min(cores(), _MOST_PROCESSES, len(self._jobs) // _LEAST_JOBS)
        with contextlib.suppress(OSError):  # With no room for another process, this one does all the work.
            for _ in range(count - 1):
                self._start()
        return self

    def __exit__(self, *_: object) -> None:
        for pid in self._pids:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        for report in self._reports:
            report.close()

    def take_over(self, name: Hashable) -> None:
        """Call this before the real work that a job stands for. If a worker is at it, do other jobs until it ends."""
        if (number := self._numbers.get(name)) is None:
            return
        while self._receive() and self._states[number] == _TAKEN:
            if self._do_next_job(_DONE) is None:
                wait(self._reports)
        self._states[number] = _DONE

    def finish(self) -> None:
        """Join in, until every job is done."""
        while self._do_next_job(_DONE) is not None:
            self._receive()
        while self._receive():
            wait(self._reports)

    def _do_next_job(self, state: int) -> int | None:
        """Give the first free job that `state`, do it, and return its number."""
        number = self._states.find(bytes([_FREE]), 0, len(self._jobs))
        if number < 0:
            return None
        self._states[number] = state
        with contextlib.suppress(XlapatchError):  # The real work meets it again, if it matters.
            self._jobs[number]()
        return number

    def _receive(self) -> bool:
        """Take in the answers that the workers have sent so far. Return True if one of them is still running."""
        for report in list(self._reports):
            try:
                while report.poll():
                    number, answers = report.recv()
                    self._memo.learnt |= answers
                    self._states[number] = _DONE
            except (EOFError, OSError):  # It has ended, or was killed.
                self._reports.remove(report)
                report.close()
        return bool(self._reports)

    def _start(self) -> None:
        report, channel = Pipe(duplex=False)
        with channel:
            self._reports.append(report)
            if not (pid := os.fork()):
                self._work(channel)
            self._pids.append(pid)

    def _work(self, channel: Connection) -> NoReturn:
        try:
            for report in self._reports:  # So that sending fails once the parent is gone.
                report.close()
            learnt, parent = self._memo.learnt, os.getppid()
            known = len(learnt)
            with ThreadPoolExecutor(1) as sender:  # The parent may be too busy to read, and the next job cannot wait.
                while (number := self._do_next_job(_TAKEN)) is not None:
                    if os.getppid() != parent or not self._is_sound():
                        break
                    sender.submit(channel.send, (number, dict(islice(reversed(learnt.items()), len(learnt) - known))))
                    known = len(learnt)
        finally:
            os._exit(0)  # The parent's files, locks and programs are the parent's to close.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
