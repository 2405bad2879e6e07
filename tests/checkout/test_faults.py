"""A fault at every step. Python's audit hook sees each write, so a new kind of write cannot escape these tests."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import traceback

import pytest
from world import Link, Moved, Script, git, snapshot, source, write, xlapatch

from xlapatch.system.lock import locked

WRITES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "os.chmod"}
GIT_WRITES = {"update-index", "update-ref", "fast-import", "-m"}
NO_FAULT = 99
A = "xla/a.cc"

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    raise KeyboardInterrupt


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def is_write(event, args):
    if event == "open":
        return isinstance(args[2], int) and args[2] & os.O_CREAT
    return event in WRITES or (event == "subprocess.Popen" and GIT_WRITES.intersection(args[1]))


def run_with_fault(command, fault, step, *, lasting=False):
    """The exit code of `command` with `fault` at its write number `step`; NO_FAULT if it has fewer writes."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    writes, code = 0, 98
    try:

        def hook(event, args):
            nonlocal writes
            if is_write(event, args):
                writes += 1
                if writes == step or (lasting and writes > step):
                    fault()

        sys.dont_write_bytecode = True
        sys.addaudithook(hook)
        code = command().code
        code = code if writes >= step else NO_FAULT
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(code)


@pytest.fixture
def world(world):
    world.start({A: source("Run"), "gone/file": "x\n", "swap": "x\n", "tool": "x\n"})
    edits = {A: ("Step2", "Leap"), "gone/file": None, "swap": None, "swap/deep/new": "y\n"}
    world.patch("p", edits | {"tool": Script("x\n"), "link": Link("tool")})
    return world


def each_fault(world, folder, fault, command, look):
    """After a fault at any step, the next command must find things wholly as before or wholly as after."""
    saved = world.root / "saved"
    shutil.copytree(folder, saved, symlinks=True)

    def restore():
        shutil.rmtree(folder)
        shutil.copytree(saved, folder, symlinks=True)

    before = look()
    assert command().code == 0
    after = look()
    assert before != after
    for step in itertools.count(1):
        restore()
        code = run_with_fault(command, fault, step, lasting=fault is fill_disk)
        if code == NO_FAULT:
            assert step > 8
            return
        assert code in {fill_disk: (0, 3), interrupt: (130,), kill: (-signal.SIGKILL,)}[fault], step
        assert look() in ((after,) if code == 0 else (before, after)), step


@pytest.mark.parametrize("fault", [fill_disk, interrupt, kill])
@pytest.mark.parametrize("words", ["apply", "unapply", "apply --commit"])
def test_a_checkout_is_all_or_nothing(world, fault, words):
    def look():
        checkout = world.status("--upstream", world.base)["checkout"]
        return checkout, snapshot(world.xla), world.dirty(), git(world.xla, "for-each-ref")

    if words == "unapply":
        world.run("apply", "--commit")
    each_fault(world, world.xla, fault, lambda: world.run(*words.split(), code=None), look)


@pytest.mark.parametrize("fault", [fill_disk, interrupt, kill])
def test_a_rebase_is_all_or_nothing(world, fault):
    def look():
        xlapatch("lint", "--manifest", world.manifest)
        return snapshot(world.fork)

    world.upstream("Move", {"xla/hlo/a.cc": Moved(A)})
    each_fault(world, world.fork, fault, lambda: world.run("rebase", "--onto", "main", code=None), look)


def kill_once_written(world):
    for step in itertools.count(1):
        run_with_fault(lambda: world.run("apply"), kill, step)
        if (world.xla / A).exists() and "Leap" in world.read(A):
            return
        world.status()


def test_a_rollback_can_itself_be_killed_at_every_step(world):
    before = snapshot(world.xla)
    kill_once_written(world)
    for step in itertools.count(1):
        if run_with_fault(lambda: world.run("unapply"), kill, step) == NO_FAULT:
            break
    assert step > 3
    assert snapshot(world.xla) == before


def test_an_edit_made_after_a_crash_is_not_rolled_back(world):
    kill_once_written(world)
    write(world.xla, {A: ("Step7", "Mine")})
    assert f"{A}: was edited after" in world.run("apply", code=1).err
    assert "Mine" in world.read(A)


def test_commands_at_the_same_time_take_turns(world):
    before = snapshot(world.xla)
    where = ["--manifest", world.manifest, "--xla", world.xla]
    commands = [[sys.executable, "-m", "xlapatch", verb, *where] for verb in ("apply", "unapply") * 4]
    running = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for command in commands]
    assert [process.wait() for process in running] == [0] * 8
    assert snapshot(world.xla) in (before, snapshot(world.root / "desk"))
    world.run("unapply")
    assert snapshot(world.xla) == before


def test_a_command_waits_for_the_lock_and_says_so(world):
    command = [sys.executable, "-m", "xlapatch", "apply", "--manifest", world.manifest, "--xla", world.xla]
    with locked(world.xla, print):
        waiting = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert b"Waiting for another" in waiting.stderr.readline()
        assert not world.dirty()
    waiting.communicate()
    assert waiting.returncode == 0 and "Leap" in world.read(A)


def test_a_journal_that_came_with_the_source_cannot_write_outside_it(world):
    journal = '{"inode": 0, "paths": ["../planted"], "new_oids": [null], "new_folders": []}'
    write(world.xla, {".xlapatch-transaction/journal.json": journal, ".xlapatch-transaction/0.old": "x"})
    assert "not the record of a command" in world.run("apply", code=3).err
    assert not (world.root / "planted").exists()


def test_a_crash_is_rolled_back_whole_by_a_command_run_inside_the_checkout(world, monkeypatch):
    world.run("apply")
    applied = snapshot(world.xla)
    monkeypatch.chdir(world.xla)
    for step in itertools.count(1):
        run_with_fault(lambda: world.run("unapply"), kill, step)
        record_moved = not (world.xla / ".git/xlapatch/state.zip").exists()
        xlapatch("lint", code=2)  # It finds no manifest, but meets the journal as it looks.
        if record_moved:
            break
    assert snapshot(world.xla) == applied
    assert world.status()["checkout"]["state"] == "applied"
