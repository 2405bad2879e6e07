import os
import signal
import time

import pytest

from xlapatch.errors import Unavailable
from xlapatch.system.memo import Memo, remembered, remembering
from xlapatch.system.workers import Workers

NAMES = range(12)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("xlapatch.system.workers.cores", lambda: 2)


def jobs_of(memo, tmp_path, answer=os.getpid):
    def job(name):
        (tmp_path / str(name)).touch()
        memo.recall(name, answer)

    return {name: lambda name=name: job(name) for name in NAMES}


def until_begun(path):
    while not path.exists():
        time.sleep(0.01)


def test_what_a_worker_learns_reaches_the_parent(tmp_path):
    memo = Memo()
    with Workers(memo, jobs_of(memo, tmp_path), lambda: True) as workers:
        until_begun(tmp_path / "0")
        workers.take_over(0)
        assert memo.learnt[0] != os.getpid()
        workers.finish()
    assert set(memo.learnt) == set(NAMES)


def test_a_worker_that_is_not_sound_reports_nothing(tmp_path):
    memo = Memo()
    with Workers(memo, jobs_of(memo, tmp_path), lambda: False) as workers:
        until_begun(tmp_path / "0")
        workers.finish()
    assert 0 not in memo.learnt
    assert set(memo.learnt.values()) <= {os.getpid()}


def test_the_parent_does_not_wait_for_a_worker_that_was_killed(tmp_path):
    memo, parent = Memo(), os.getpid()
    jobs = jobs_of(memo, tmp_path, lambda: os.getpid() == parent or os.kill(os.getpid(), signal.SIGKILL))
    with Workers(memo, jobs, lambda: True) as workers:
        until_begun(tmp_path / "0")
        workers.take_over(0)
    assert 0 not in memo.learnt


def test_an_error_in_a_job_is_left_for_the_real_work(tmp_path):
    def fail():
        raise Unavailable("no", "None.")

    memo = Memo()
    with Workers(memo, jobs_of(memo, tmp_path, fail), lambda: True) as workers:
        workers.finish()
    assert not memo.learnt
    assert len(list(tmp_path.iterdir())) == len(NAMES)


def test_an_answer_about_a_part_outlasts_the_answer_about_the_whole():
    asked = []
    inner = remembered(lambda part: asked.append(part))

    @remembered
    def outer(text):
        return inner(text[:1])

    with remembering(Memo()):
        outer(b"ab"), outer(b"ac")
    assert asked == [b"a"]
