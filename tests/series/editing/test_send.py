import pytest
from world import Moved, git, snapshot

A, B = "xla/a.cc", "xla/b.cc"


@pytest.fixture
def world(world):
    git(world.xla, "config", "user.name", "Ada")
    git(world.xla, "config", "user.email", "ada@invalid")
    return world


def test_the_branch_holds_the_patch_on_upstreams_tip_as_the_users_commit_and_outlives_unapply(world):
    tip = world.upstream("Move", {"xla/hlo/b.cc": Moved(B)})
    world.run("apply", "--commit")
    before = snapshot(world.xla)
    world.run("send", "apart", "--dry-run")
    assert not git(world.xla, "branch", "--list", "apart")
    made = world.run("send", "apart", "--json").json
    assert snapshot(world.xla) == before and world.run("send", "apart", "--json").json == made
    world.run("unapply")
    log = git(world.xla, "log", "-1", "--format=%P %an %ce%n%B", "apart").decode()
    assert log.strip() == f"{tip} Ada ada@invalid\nLeap\n\nCo-authored-by: Test <test@invalid>"
    assert git(world.xla, "diff", "--name-only", "main", "apart").split() == [b"xla/hlo/b.cc", b"xla/new.cc"]
    assert "in the way" in world.run("apply", "--branch", "apart", code=1).text


def test_a_patch_that_builds_on_another_is_sent_only_with_it(world):
    assert "on-one builds on one" in world.run("send", "on-one", code=1).text
    world.run("send", "one", "on-one", "--branch", "both")
    assert git(world.xla, "log", "--format=%s", "main..both") == b"Pass two\nCall one\n"


def test_nothing_is_made_of_a_patch_that_conflicts_or_has_landed_or_over_another_branch(world):
    world.upstream("Both", {A: ("run_4 = Step4", "run_4 = Far"), B: ("Step2", "Leap"), "xla/new.cc": "int made;\n"})
    before = git(world.xla, "for-each-ref")
    assert "conflicts with upstream" in world.run("send", "near", code=1).text
    assert "has apart already" in world.run("send", "apart", code=1).text
    for name in ("main", "main/x"):
        assert "main is in the way" in world.run("send", "one", "--branch", name, code=1).text
    assert git(world.xla, "for-each-ref") == before


def test_the_author_is_who_git_commit_would_name_and_is_never_guessed(world, monkeypatch):
    git(world.xla, "config", "--unset", "user.email")
    assert "user.email" in world.run("send", "one", code=3).text
    monkeypatch.setenv("GIT_AUTHOR_EMAIL", "test@invalid")
    world.run("send", "one")
    assert git(world.xla, "log", "-1", "--format=%ae %B", "one").strip() == b"test@invalid Call one"


def test_a_patch_that_upstream_seems_to_have_taken_is_not_sent_even_with_accept_review(world, reworked):
    assert "seems to have taken guard" in world.run("send", "guard", "--accept-review", code=1).text
    assert not git(world.xla, "branch", "--list", "guard")
