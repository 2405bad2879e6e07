"""A second import of a branch, an import from another manifest, and an import that splits."""

import pytest
import yaml
from world import Moved, Script, World, git, snapshot, source, write, xlapatch

A, B = "xla/a.cc", "xla/b.cc"


@pytest.fixture
def world(world):
    """Four patches. `near` has a line of `one` as context, and `on-one` edits that line."""
    world.start({A: source("Run", "Stop"), B: source("Walk")})
    world.patch("one", {A: ("  int run_2 =", "  One();\n  int run_2 =")})
    world.patch("near", {A: ("run_4 = Step4", "run_4 = Near")})
    world.patch("on-one", {A: ("One();", "One(2);")})
    world.patch("apart", {B: ("Step2", "Leap"), "xla/new.cc": "int made;\n"}, caveat="Slow.")
    return world


def entries(manifest):
    return {entry["name"]: entry for entry in yaml.safe_load(manifest.read_text())["patches"]}


def imported(world, *args):
    return [patch["name"] for patch in world.run("import", *args, "--json").json["patches"]]


def commit(world, parent, message, files):
    tip = world.commit_on(parent, message, files)
    git(world.xla, "branch", "-f", "fork", tip)
    return tip


@pytest.fixture
def fork(tmp_path, monkeypatch):
    """A series that was imported from the branch `fork`, which has three commits."""
    monkeypatch.chdir(tmp_path)
    world = World(tmp_path).start({A: source("Run", "Stop"), B: source("Walk")})
    commit(world, world.base, "First", {A: ("  int run_2 =", "  First();\n  int run_2 =")})
    commit(world, "fork", "Second", {B: ("Step2", "Second")})
    commit(world, "fork", "Third", {B: ("Step7", "Third")})
    assert imported(world, "fork") == ["first", "second", "third"]
    return world


def test_after_a_rebase_only_the_new_commits_come_and_they_fit_the_new_base(fork):
    fork.upstream("Take it", {B: ("Step2", "Second")})
    fork.upstream("Move", {"xla/hlo/a.cc": Moved(A)})
    fork.run("rebase", "--onto", "main")
    assert imported(fork, "fork") == []
    commit(fork, "fork", "First", {A: ("First();", "First(4);")})
    assert imported(fork, "fork") == ["first-2"]
    assert "base" not in entries(fork.manifest)["first-2"]
    assert "First(4);" in fork.carried("xla/hlo/a.cc")


def test_a_new_commit_that_conflicts_keeps_the_commit_that_it_was_made_on_as_its_base(fork):
    fork.upstream("Change", {A: ("stop_4 = Step4", "stop_4 = Theirs")})
    fork.run("rebase", "--onto", "main")
    parent = git(fork.xla, "rev-parse", "fork").decode().strip()
    commit(fork, "fork", "Fourth", {A: ("stop_4 = Step4", "stop_4 = Ours")})
    assert "`conflict`" in fork.run("import", "fork").text
    assert (entries(fork.manifest)["fourth"]["base"], fork.verdicts()["fourth"]) == (parent, "conflict")


def test_a_branch_that_the_fork_has_rebased_is_recognised(fork):
    fork.upstream("Move on", {"other": "x\n"})
    git(fork.xla, "rebase", "-q", "main", "fork")
    write(fork.xla, {B: ("  return", "  Amended();\n  return")})
    git(fork.xla, "commit", "-qa", "--amend", "--no-edit")
    result = fork.run("import", "fork", "--json").json
    assert not result["patches"] and "Left out, as the series has another version of it: third" in result["notes"]


def test_a_commit_that_was_reverted_and_made_again_is_new(fork):
    reverted = commit(fork, "fork", "Revert", {B: ("Third", "Step7")})
    assert imported(fork, "fork") == ["revert"]
    commit(fork, "fork", "Third", {B: ("Step7", "Third")})
    assert imported(fork, f"{reverted}..fork") == ["third-2"]


@pytest.mark.parametrize("name", ["second", "third"])
def test_a_dropped_commit_comes_back_only_when_it_is_named(fork, name):
    fork.run("drop", name)
    if name == "second":  # It lies between two imported commits, which is known in any clone of the series.
        (fork.fork / ".xlapatch-backup/1/manifest.yaml").unlink()
    assert f"dropped or squashed: {name}" in fork.run("import", "fork").text
    assert imported(fork, "fork", "--only", name) == [name]
    fork.run("apply")
    assert not git(fork.xla, "diff", "fork")


@pytest.fixture
def line(world):
    """The options that name a second series, on a later base."""
    base = world.upstream("Move", {"xla/hlo/a.cc": Moved(A)})
    write(world.root, {"line/manifest.yaml": f"version: 1\nxla: {{base: {base}, url: '{world.url}'}}\n"})
    git(world.xla, "checkout", "-q", "--detach", "main")
    return ["--manifest", world.root / "line/manifest.yaml", "--xla", world.xla]


def test_a_patch_comes_from_another_manifest_with_its_keys_and_tests_and_without_its_neighbours_lines(world, line):
    world.entries[1] |= {"caveat": "Slow.", "pass_test": "patches/t.yaml", "requires": ["apart"], "conflicts": ["one"]}
    world.entries[1]["breaks"] = ["*MergerTest.*", "mlp-*"]
    world.entries.insert(0, world.entries.pop())
    world.save()
    write(world.fork, {"patches/t.yaml": "a: test\n"})
    for _ in range(2):
        xlapatch("import", world.manifest, "--only", "near", *line)
    assert list(entries(line[1])) == ["apart", "near"]
    keys = {"reason": "A test.", "caveat": "Slow.", "pass_test": "patches/t.yaml", "requires": ["apart"]}
    keys["breaks"] = ["*MergerTest.*", "mlp-*"]
    assert entries(line[1])["near"] == {"name": "near", "file": "patches/near.patch", **keys}
    assert (world.root / "line/patches/t.yaml").read_text() == "a: test\n"
    git(world.xla, "apply", world.root / "line/patches/near.patch")


def test_a_patch_that_builds_on_another_comes_once_the_series_has_that_one(world, line):
    before = snapshot(world.root / "line")
    assert "on-one builds on one" in xlapatch("import", world.manifest, "--only", "on-one", *line, code=1).text
    assert snapshot(world.root / "line") == before
    xlapatch("import", world.manifest, "--only", "one", *line)
    xlapatch("import", world.manifest, "--only", "on-one", *line)
    xlapatch("apply", *line)
    assert "One(2);" in world.read("xla/hlo/a.cc")


def test_a_dropped_patch_is_imported_from_the_backup(world):
    world.run("drop", "apart")
    assert imported(world, world.fork / ".xlapatch-backup/1/manifest.yaml") == ["apart"]
    assert entries(world.manifest)["apart"]["caveat"] == "Slow."


@pytest.mark.parametrize(
    ("options", "pieces"),
    [
        (["file"], ["tool", "xla-a.cc", "xla-gpu-deep-b.cc", "xla-gpu-new.cc"]),
        (["folder"], ["top", "xla", "xla-gpu-deep", "xla-gpu"]),
        (["folder", "--depth", "1"], ["top", "xla"]),
    ],
)
def test_the_pieces_of_a_split_patch_give_the_same_files(tmp_path, options, pieces):
    world = World(tmp_path).start({A: source("Run"), B: source("Walk"), "tool": "x\n"})
    files = {A: ("Step2", "Leap"), "xla/gpu/deep/b.cc": Moved(B), "xla/gpu/new.cc": b"\0\1"}
    tip = commit(world, world.base, "Huge", {**files, "tool": None, "tool/run": Script("y\n")})
    assert imported(world, "fork", "--split", *options) == [f"huge-{piece}" for piece in pieces]
    assert imported(world, "fork") == []
    world.run("apply", "--commit")
    assert not git(world.xla, "diff", tip)


def test_a_plain_diff_is_split_too(world):
    write(
        world.root, {"d.diff": "Two files.\n\n" + "".join(f"--- a/{f}\n+++ b/{f}\n@@ -0,0 +1 @@\n+{f}\n" for f in "xy")}
    )
    for names in (["two-x", "two-y"], []):
        assert imported(world, "d.diff", "--split", "file", "--name", "two") == names
    world.run("apply")
    assert (world.read("x"), world.read("y")) == ("x\n", "y\n")
