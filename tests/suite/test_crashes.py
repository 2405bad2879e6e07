"""A worker that aborts, hangs or exits costs one case."""

import fcntl
import signal
import time
from xml.etree import ElementTree

import pytest

ROUGH = """
import ctypes, os
import jax
import pytest

def test_first():
    pass

def test_abort():
    os.write(2, b"Check failed: planted \\x1b[2J\\xff\\n")
    os.abort()

def test_hang():
    ctypes.PyDLL(None).sleep(3600)  # Native code that keeps the GIL.

def test_exit():
    os._exit(0)

@pytest.fixture
def untidy():
    yield
    raise RuntimeError("in teardown")

def test_teardown(untidy):
    pass

def test_last():
    assert not jax.config.jax_enable_compilation_cache
"""
WAITING = """
import fcntl, pathlib, time

def test_wait():
    with open("lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pathlib.Path("started").touch()
        time.sleep(3600)
"""


def test_each_rough_ending_fails_one_case_and_the_rest_still_run(project):
    project.write("own/test_rough.py", ROUGH)
    project.write("own/test_unreadable.py", "import nothing_by_this_name")
    project.manifest(tests=["own"])
    options = ("--json", "-k", "rough", "--timeout", 5, "--junit", "junit.xml")
    ran = project.run(*options, JAX_ENABLE_COMPILATION_CACHE="true")
    assert ran.code == 1
    said = {name.rpartition("test_")[2]: case["message"] for name, case in ran.cases.items()}
    assert [name for name, message in said.items() if not message] == ["first", "last"]
    assert ran.json["summary"] == {"passed": 2, "failed": 5, "skipped": 0}
    assert "killed by signal 6" in said["abort"]
    assert "Check failed: planted" in said["abort"]
    assert "stopped after 5 s" in said["hang"]
    assert "in test_hang" in said["hang"]
    assert "planted" not in said["hang"]
    assert "exited with status 0" in said["exit"]
    assert "in teardown" in said["teardown"]
    assert "nothing_by_this_name" in said["unreadable.py"]
    assert len(list(ElementTree.parse(project.folder / "junit.xml").iter("failure"))) == 5


@pytest.mark.parametrize(
    ("file", "text"),
    [("test_fatal.py", "import os; os.write(2, b'last words'); os.abort()"), ("conftest.py", "assert 0, 'last words'")],
)
def test_tests_that_cannot_be_loaded_do_not_cost_the_shipped_results(project, file, text):
    project.write(f"own/{file}", text)
    project.manifest(tests=["own"])
    ran = project.run("--json", "-k", "rng-replicas-agree-in-loop")
    assert [case["outcome"] for case in ran.cases.values()] == ["passed", "failed"]
    assert "last words" in ran.cases["collection"]["message"]


def test_a_flag_that_xla_aborts_on_is_bad_input(project):
    ran = project.run(XLA_FLAGS="--xla_no_such_flag=1")
    assert ran.code == 2
    assert "--xla_no_such_flag" in ran.err
    assert "Correct XLA_FLAGS" in ran.err


@pytest.mark.parametrize(("way", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_worker_outlives_the_command(project, way, code):
    project.write("test_waiting.py", WAITING)
    project.manifest(tests=["test_waiting.py"])
    with project.start("-k", "test_wait") as process:
        while not (project.folder / "started").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(way)
        process.communicate()
    assert process.returncode == code
    with open(project.folder / "lock") as lock:
        deadline = time.monotonic() + 60
        while not _free(lock):
            assert time.monotonic() < deadline, "the worker still holds its lock"
            time.sleep(0.05)


def _free(lock):
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
