"""A fault at every step. Python's audit hook sees each write, so a new kind of write cannot escape these tests.

A transaction meets every fault on every kind of file. Each command then meets one on a small series, which shows that
it writes nothing outside its transaction.
"""

import contextlib
import errno
import itertools
import os
import shutil
import subprocess
import sys

import pytest
from world import Moved, Script, git, snapshot, source, write, xlapatch

from xlapatch.checkout.open import open_checkout
from xlapatch.errors import Refused, Unavailable
from xlapatch.series.load import settle
from xlapatch.system.folder import locked
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import EXECUTABLE, SYMLINK, File

WRITES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "os.chmod"}
GIT_WRITES = {"update-index", "update-ref", "fast-import", "-m"}
A = "xla/a.cc"


class Killed(BaseException):
    """Stands for `kill -9`: nothing handles it, and every later write meets it too."""


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    raise KeyboardInterrupt


def kill():
    raise Killed


watchers = []


def on_audit(event, args):
    if not watchers:
        return
    if event == "subprocess.Popen" and GIT_WRITES.intersection(args[1]):
        watchers[0](None if "GIT_INDEX_FILE" not in (args[3] or ()) else "scratch index")
    elif event in WRITES or (event == "open" and isinstance(args[2], int) and args[2] & os.O_CREAT):
        watchers[0](None if "__pycache__" not in str(args[0]) and "xlapatch-index-" not in str(args[0]) else "other")


sys.addaudithook(on_audit)


def with_fault(work, fault, step=None, *, when=None):
    """Run `work` with `fault` at its write number `step`, or once `when()` holds. Also return if it struck."""
    writes, struck, result = 0, False, None

    def watch(unimportant):
        nonlocal writes, struck
        writes += not unimportant
        is_due = writes == step or (when and when())
        if not unimportant and (fault is not interrupt if struck else is_due):
            struck = True
            fault()

    watchers.append(watch)
    try:
        with contextlib.suppress(Killed):
            result = work()
    finally:
        watchers.clear()
    return result, struck


class TestTransaction:
    @pytest.fixture
    def commit(self, tmp_path):
        root = tmp_path / "root"
        writes = {"edit": File(b"new"), "gone/file": None, "swap": None, "swap/deep/new": File(b"y")}
        writes |= {"tool": File(b"x\n", EXECUTABLE), "link": File(b"tool", SYMLINK), "../aside/state": File(b"new")}

        def start():
            shutil.rmtree(tmp_path)
            write(root, {"edit": "old", "gone/file": "x", "swap": "x", "tool": "x\n", "../aside/state": Script("old")})

        def commit():
            try:
                Transaction(root, "../aside").commit(writes)
            except (Unavailable, OSError, KeyboardInterrupt):
                return False
            return True

        start()
        commit.start, commit.recover = start, lambda: Transaction(root, "../aside").recover()
        return commit

    @pytest.mark.parametrize("fault", [fill_disk, interrupt, kill])
    def test_it_is_all_or_nothing(self, commit, tmp_path, fault):
        before = snapshot(tmp_path)
        assert commit()
        after = snapshot(tmp_path)
        for step in itertools.count(1):
            commit.start()
            done, struck = with_fault(commit, fault, step)
            commit.recover()
            assert snapshot(tmp_path) in ((after,) if done else (before, after)), step
            if not struck:
                break
        assert step > 25

    @pytest.mark.parametrize("fault", [fill_disk, interrupt])
    def test_it_rolls_itself_back_after_a_full_disk_or_ctrl_c(self, commit, tmp_path, fault):
        before = snapshot(tmp_path)
        struck = []

        def once():  # The renames that undo it need no space.
            if not struck:
                struck.append(True)
                fault()

        assert with_fault(commit, once, when=(tmp_path / "root/link").is_symlink) == (False, True)
        assert snapshot(tmp_path) == before

    def test_a_rollback_can_itself_be_killed_at_every_step(self, commit, tmp_path):
        before = snapshot(tmp_path)
        for step in itertools.count(1):
            commit.start()
            with_fault(commit, kill, when=(tmp_path / "root/link").is_symlink)
            _, struck = with_fault(commit.recover, kill, step)
            commit.recover()
            assert snapshot(tmp_path) == before
            if not struck:
                break
        assert step > 10

    def test_an_edit_made_after_a_crash_is_not_rolled_back(self, commit, tmp_path):
        with_fault(commit, kill, when=(tmp_path / "root/link").is_symlink)
        write(tmp_path / "root", {"edit": "mine"})
        with pytest.raises(Refused, match="edit: was edited after"):
            commit.recover()
        assert (tmp_path / "root/edit").read_text() == "mine"

    def test_a_file_of_the_users_in_its_folder_stays(self, commit, tmp_path):
        write(tmp_path / "root", {".xlapatch-transaction/notes.txt": "mine"})
        assert commit()
        assert os.listdir(tmp_path / "root/.xlapatch-transaction") == ["notes.txt"]


@pytest.fixture
def world(world):
    world.start({A: source("Run")}).patch("p", {A: ("Step2", "Leap")})
    shutil.rmtree(world.xla / ".git/hooks", ignore_errors=True)  # Samples, which would be copied at every step.
    return world


def everything(world):
    return snapshot(world.xla), snapshot(world.xla / ".git"), snapshot(world.fork)


def each_fault(world, fault, *words):
    """After a fault at any step, the next command must find things wholly as before or wholly as after."""

    def command():
        return world.run(*words, code=None).code

    def look():
        with open_checkout(world.xla, repair=True) as checkout:  # First, as `unapply` would.
            settle(world.fork)
            refs = git(world.xla, "for-each-ref", "--format=%(HEAD) %(refname) %(objectname)")
            return checkout.head, checkout.state, refs, world.dirty(), snapshot(world.xla), snapshot(world.fork)

    def restore():
        for folder in (world.xla, world.fork):
            shutil.rmtree(folder)
            shutil.copytree(world.root / "saved" / folder.name, folder, symlinks=True)

    for folder in (world.xla, world.fork):
        shutil.copytree(folder, world.root / "saved" / folder.name, symlinks=True)
    before = look()
    assert command() == 0
    after = now = look()
    assert before != after
    for step in itertools.count(1):
        if now != before:
            restore()
        code, struck = with_fault(command, fault, step)
        if not struck:
            assert step > 8
            return
        assert code in {fill_disk: (0, 3), interrupt: (130,), kill: (None,)}[fault], step
        now = look()
        assert now in ((after,) if code == 0 else (before, after)), step


def test_apply_is_all_or_nothing(world):
    each_fault(world, fill_disk, "apply", "--commit")


def test_unapply_is_all_or_nothing(world):
    world.run("apply", "--commit")
    each_fault(world, kill, "unapply")


def test_save_is_all_or_nothing_across_the_series_and_the_checkouts_state(world):
    world.run("apply")
    write(world.xla, {A: ("Step7", "Mine")})
    each_fault(world, kill, "save", "mine", "--reason", "R")


def test_a_rebase_is_all_or_nothing(world):
    world.upstream("Move", {"xla/hlo/a.cc": Moved(A)})
    each_fault(world, interrupt, "rebase", "--onto", "main")


def test_a_command_that_only_reads_reports_an_interruption_and_leaves_it(world):
    with_fault(lambda: world.run("apply"), kill, when=lambda: not (world.xla / A).exists())
    before = everything(world)
    assert world.status()["checkout"]["state"] == "interrupted"
    for command in ("apply", "unapply"):
        assert "was interrupted" in world.run(command, "--dry-run", code=3).err
    world.run("export", "--out", "out")
    assert everything(world) == before
    assert "rolled back" in world.run("apply").err
    assert world.status()["checkout"]["state"] == "applied"


def test_a_command_that_only_reads_leaves_an_interrupted_change_of_the_series(world):
    write(world.xla, {A: ("Step7", "Mine")})
    with_fault(lambda: world.run("save", "mine", "--reason", "R"), kill, when=world.file_of("mine").exists)
    before = everything(world)
    assert "was interrupted" in world.run("status", code=3).err
    assert everything(world) == before
    assert "rolled back" in world.run("save", "mine", "--reason", "R").err


def test_commands_at_the_same_time_take_turns(world):
    where = ["--manifest", world.manifest, "--xla", world.xla]
    commands = [[sys.executable, "-m", "xlapatch", verb, *where] for verb in ("apply", "unapply") * 2]
    with locked(world.xla):
        running = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for command in commands]
        assert all(b"Waiting for another" in process.stderr.readline() for process in running)
        assert not world.dirty()
    assert [process.communicate()[1] + bytes(process.returncode) for process in running] == [b""] * 4
    assert world.status()["checkout"]["state"] == ("applied" if "Leap" in world.read(A) else "not-applied")
    world.run("unapply")
    assert not world.dirty()


def test_a_journal_that_came_with_the_source_cannot_write_outside_it(world):
    journal = '{"inode": 0, "aside": ".git/xlapatch", "paths": ["../planted"], "new_oids": [null], "new_folders": []}'
    write(world.xla, {".xlapatch-transaction/journal.json": journal, ".xlapatch-transaction/0.old": "x"})
    assert "not the record of a command" in world.run("apply", code=3).err
    assert not (world.root / "planted").exists()


def test_a_crash_is_rolled_back_whole_by_a_command_run_inside_the_checkout(world, monkeypatch):
    world.run("apply")
    applied = snapshot(world.xla)
    monkeypatch.chdir(world.xla)
    with_fault(lambda: world.run("unapply"), kill, when=lambda: not (world.xla / ".git/xlapatch/state.zip").exists())
    xlapatch("apply", code=2)  # It finds no manifest, but meets the journal as it looks.
    assert snapshot(world.xla) == applied
    assert world.status()["checkout"]["state"] == "applied"
