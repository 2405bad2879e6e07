import pytest
from world import git, snapshot, source, write

A = "xla/a.cc"


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop"), "other": "x\n"})
    world.patch("first", {A: ("run_2 = Step2", "run_2 = First")}, subject="Do the first thing")
    world.raw_patch("second", "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n")
    git(world.xla, "switch", "-qc", "work")
    return world


def log(world):
    return git(world.xla, "log", "--format=%an: %s", f"{world.base}..HEAD").decode().splitlines()


def on(world):
    return git(world.xla, "branch", "--show-current").decode().strip()


def test_each_patch_becomes_a_commit_and_unapply_goes_back(world):
    before = snapshot(world.xla), git(world.xla, "for-each-ref")
    world.run("apply", "--commit")
    assert (on(world), world.dirty()) == ("xlapatch/series", [])
    assert log(world) == ["xlapatch: second", "Test: Do the first thing"]
    assert world.status()["checkout"]["state"] == "applied"
    world.run("unapply")
    assert (on(world), world.dirty()) == ("work", [])
    assert (snapshot(world.xla), git(world.xla, "for-each-ref")) == before


def test_the_branch_follows_the_series_and_keeps_its_hashes(world):
    world.run("apply", "--commit")
    tip = git(world.xla, "rev-parse", "HEAD")
    world.run("apply", "--commit", "--skip", "second")
    assert (len(log(world)), world.dirty()) == (1, [])
    world.run("apply", "--commit")
    assert git(world.xla, "rev-parse", "HEAD") == tip


def test_the_users_edits_and_staged_files_stay_out_of_the_commits(world):
    write(world.xla, {A: ("stop_7 = Step7", "stop_7 = Mine"), "other": "staged\n"})
    git(world.xla, "add", "other")
    world.run("apply", "--commit")
    assert world.dirty() == ["M  other", f" M {A}"]
    assert b"Mine" not in git(world.xla, "show", f"HEAD:{A}")


def test_a_staged_change_to_a_patched_file_is_not_lost(world):
    write(world.xla, {A: ("stop_7 = Step7", "stop_7 = Mine")})
    git(world.xla, "add", A)
    assert "staged changes" in world.run("apply", "--commit", code=1).err


def test_the_users_commits_and_branches_are_never_moved(world):
    assert "in the way" in world.run("apply", "--branch", "main", code=1).err
    assert "not a branch name" in world.run("apply", "--branch=-x", code=2).err
    world.run("apply", "--commit")
    git(world.xla, "commit", "-q", "--allow-empty", "-m", "Mine")
    assert "git switch work" in world.run("unapply", code=1).err
    git(world.xla, "switch", "-q", "work")
    assert "in the way" in world.run("apply", "--commit", code=1).err
    assert git(world.xla, "log", "-1", "--format=%s", "xlapatch/series") == b"Mine\n"


def test_a_commit_of_the_users_that_only_the_branch_holds_is_not_lost_with_it(world):
    git(world.xla, "switch", "-q", "--detach")
    git(world.xla, "commit", "-q", "--allow-empty", "-m", "Mine")
    world.run("apply", "--commit")
    git(world.xla, "switch", "-q", "work")
    assert "in the way" in world.run("apply", "--commit", code=1).err
    git(world.xla, "branch", "kept", "xlapatch/series~2")
    world.run("apply", "--commit")


def test_a_patchs_own_title_and_prose_are_its_commits_message(world):
    world.raw_patch("third", "A title\n\nIts prose.\n\n--- /dev/null\n+++ b/third\n@@ -0,0 +1 @@\n+new\n")
    world.run("apply", "--commit")
    assert git(world.xla, "log", "-1", "--format=%B").strip() == b"A title\n\nIts prose.\n\nXlapatch-Name: third"
