import pytest
from world import git, snapshot, source, write

A = "xla/a.cc"


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop")})
    world.patch("first", {A: ("  int run_4", "  Ours();\n  int run_4")}, context=0)
    world.patch(
        "second", {A: ("  int stop_4", "  Ours();\n  int stop_4")}, subject="Quote\n\n--- a/x\n+++ b/x\n@@ -1 +1 @@"
    )
    return world


def test_strict_git_apply_makes_the_same_tree_from_the_export(world):
    world.run("export", "--format", "quilt", "--out", "out")
    for name in (world.root / "out/series").read_text().split():
        assert "\n   int " in (world.root / "out" / name).read_text()
        git(world.xla, "apply", world.root / "out" / name)
    assert snapshot(world.xla) == snapshot(world.root / "desk")


def test_an_earlier_export_is_replaced_and_other_files_are_left(world):
    world.run("export", "--out", "out")
    write(world.root, {"out/notes.patch": "mine"})
    world.run("export", "--out", "out", "--skip", "first")
    assert sorted(snapshot(world.root / "out")) == ["0001-second.patch", "notes.patch", "series"]


@pytest.mark.parametrize("name", ["series", "0001-first.patch"])
def test_a_file_that_no_export_wrote_is_not_overwritten(world, name):
    write(world.root, {f"out/{name}": "mine.patch\n"})
    assert f"{name}: is not from an earlier export" in world.run("export", "--out", "out", code=1).err
    assert snapshot(world.root / "out") == {name: (b"mine.patch\n", 0o644)}


def test_a_series_that_does_not_fit_its_base_is_not_exported(world):
    world.raw_patch("bad", "--- a/missing\n+++ b/missing\n@@ -1 +1 @@\n-a\n+b\n")
    assert "bad.patch:1: does not fit its base" in world.run("export", "--out", "out", code=1).err
    assert not (world.root / "out").exists()
