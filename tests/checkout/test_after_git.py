"""What xlapatch says and does after the things that people do with git."""

import pytest
from world import Moved, git, snapshot, source, write

from xlapatch.repo import worktree
from xlapatch.repo.process import GitFailed

A, B, NEW = "xla/a.cc", "xla/b.cc", "xla/new.cc"
EARLY = ("  int run_2 =", "  Early();\n  int run_2 =")
MINE = ("  int stop_7 =", "  Mine();\n  int stop_7 =")
BRANCH = "xlapatch/series"


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop"), B: source("Run", "Stop")}).patch("p", {A: EARLY, NEW: "int made;\n"})
    git(world.xla, "switch", "-qc", "work")
    return world


def said(world):
    return world.status("--upstream", world.base)["checkout"]


def on(world):
    return git(world.xla, "branch", "--show-current").decode().strip()


def test_a_stash_that_leaves_new_files_behind_leaves_the_series_partly_applied(world):
    world.run("apply")
    git(world.xla, "stash")
    assert (said(world)["state"], said(world)["missing"]) == ("edited", [A])
    git(world.xla, "clean", "-fd")
    write(world.xla, {A: MINE})
    assert said(world)["state"] == "not-applied"
    assert world.run("unapply", "--json").json["patches"] == []
    assert "Mine" in world.read(A)


def test_a_series_that_comes_back_from_a_stash_after_unapply_is_known(world):
    world.run("apply")
    git(world.xla, "stash", "-u")
    world.run("unapply")
    git(world.xla, "stash", "pop")
    assert said(world)["state"] == "applied"
    world.run("save", "again", "--reason", "R", code=1)
    world.run("unapply")
    assert not world.dirty()


def test_what_a_pull_brings_is_no_edit(world):
    world.run("apply")
    world.upstream("Far away", {A: MINE})
    git(world.xla, "merge", "--autostash", "main")
    assert (said(world)["state"], said(world)["edited"]) == ("out-of-date", [])
    write(world.xla, {B: EARLY})
    assert world.run("save", "q", "--reason", "R", "--json").json["paths"] == [B]


@pytest.mark.parametrize("words", [["unapply"], ["apply", "--skip", "p"]], ids=" ".join)
def test_the_series_comes_off_a_file_that_a_pull_moved(world, words):
    world.run("apply")
    write(world.xla, {A: MINE})
    world.upstream("Move", {"xla/hlo/c.cc": Moved(A)})
    git(world.xla, "merge", "--autostash", "main")
    assert (said(world)["state"], said(world)["missing"]) == ("edited", [])
    world.run(*words)
    assert world.read("xla/hlo/c.cc") == source("Run", "Stop").replace(*MINE)


def test_a_commit_with_the_series_is_seen_in_a_file_that_a_rebase_moved(world):
    world.run("apply")
    git(world.xla, "commit", "-am", "Work")
    git(world.xla, "rebase", world.upstream("Move", {"xla/c.cc": Moved(A)}))
    assert "xla/c.cc" in world.run("unapply", code=1).err


@pytest.mark.parametrize("path", [A, NEW])
def test_unapply_stops_at_a_patched_file_that_the_user_moved(world, path):
    world.run("apply")
    write(world.xla, {"xla/c.cc": Moved(path)})
    assert f"xla/c.cc: has the series' change of {path}" in world.run("unapply", code=1).err


def test_a_like_file_without_the_change_is_not_taken_for_a_patched_one_that_was_deleted(world):
    world.run("apply")
    write(world.xla, {A: None, B: MINE, "xla/other.cc": "  Early();\n"})
    world.run("unapply")
    assert "Mine" in world.read(B)


def test_a_committed_series_does_not_come_off_until_the_commit_does(world):
    world.run("apply")
    git(world.xla, "add", "-A")
    git(world.xla, "commit", "-m", "Work")
    world.run("apply")
    assert (said(world)["patches"], said(world)["committed"]) == (["p"], [A, NEW])
    assert "still applied" in world.run("unapply", code=1).err
    git(world.xla, "reset", "HEAD~")
    assert "Took 1 patch off" in world.run("unapply").out
    assert not world.dirty()


def test_a_change_that_upstream_took_stays_with_a_warning(world):
    world.run("apply")
    git(world.xla, "update-ref", "refs/remotes/origin/main", world.upstream("Take half", {A: EARLY}))
    git(world.xla, "merge", "--autostash", "main")
    assert said(world)["committed"] == []
    assert f"{A}: keeps the series' change" in world.run("unapply").err
    assert not world.dirty()


@pytest.mark.parametrize("command", ["apply", "unapply"])
def test_work_that_git_reset_took_out_of_a_commit_is_kept(world, command):
    write(world.xla, {A: MINE})
    git(world.xla, "commit", "-am", "Work")
    world.run("apply")
    git(world.xla, "reset", "HEAD~")
    world.run(command)
    assert "Mine" in world.read(A) and ("Early" in world.read(A)) == (command == "apply")


def test_unapply_says_that_the_series_is_still_staged(world):
    world.run("apply")
    git(world.xla, "add", A)
    assert f"staged in {A}" in world.run("unapply").err


def test_a_locked_index_stops_a_change_of_branch_before_any_file_changes(world):
    world.run("apply", "--commit")
    (world.xla / ".git/index.lock").touch()
    assert "index.lock" in world.run("unapply", code=3).err
    assert "Early" in world.read(A)


class TestAnInterruptedChangeOfBranch:
    @pytest.fixture(autouse=True)
    def _interrupt(self, world):
        def fail(*args):
            raise GitFailed("update-index", b"fatal: Unable to create index.lock")

        world.run("apply", "--commit")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(worktree, "set_index", fail)
            assert "HEAD has not followed" in world.run("unapply", code=3).err

    def test_it_is_finished_by_the_next_command_that_writes(self, world):
        before = snapshot(world.xla / ".git")
        assert said(world)["state"] == "interrupted" and snapshot(world.xla / ".git") == before
        assert "was finished" in world.run("unapply").err
        assert (on(world), world.dirty(), git(world.xla, "branch", "--list", BRANCH)) == ("work", [], b"")

    @pytest.mark.parametrize("goes_back", [False, True])
    def test_a_branch_that_has_gained_a_commit_stays(self, world, goes_back):
        git(world.xla, "reset", "--hard")
        git(world.xla, "commit", "--allow-empty", "-m", "Mine")
        if goes_back:
            git(world.xla, "switch", "work")
        world.run("unapply", code=None)
        assert git(world.xla, "log", "-1", "--format=%s", BRANCH) == b"Mine\n"

    def test_the_branch_that_it_leads_to_is_not_moved_back(self, world):
        mine = world.commit_on(world.base, "Mine", {B: MINE})
        git(world.xla, "branch", "-f", "work", mine)
        assert "given up" in world.run("unapply").err
        assert git(world.xla, "rev-parse", "work").decode().strip() == mine

    def test_what_was_staged_since_is_kept(self, world):
        write(world.xla, {A: MINE})
        git(world.xla, "add", A)
        assert "staged changes" in world.run("unapply", code=1).err
        assert b"Mine" in git(world.xla, "show", f":{A}")

    def test_it_starts_again_if_the_files_were_put_back(self, world):
        git(world.xla, "reset", "--hard")
        world.run("unapply")
        assert (on(world), world.dirty()) == ("work", []) and "Early" not in world.read(A)
