import re
import shlex
import shutil

import pytest
from world import git, snapshot, source, write

from xlapatch.manifest.schema import NO_REASON

A = "xla/a.cc"


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop"), "BUILD": 'filegroup(name = "x")\n'})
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


@pytest.mark.parametrize("form", ["quilt", "mbox", "bazel"])
def test_an_export_without_stamps_is_the_users_until_it_is_deleted(world, form):
    export, out = ["export", "--format", form, "--out", "out"], world.root / "out"
    world.run(*export)
    for path in out.iterdir():
        path.write_bytes(re.sub(rb"(-- \n|# )xlapatch export \w+\n\Z", b"", path.read_bytes()))
    before = snapshot(out)
    world.run(*export, "--check")
    world.run(*export)
    assert "delete the files of that export" in world.run(*export, "--skip", "second", code=1).text
    assert snapshot(out) == before
    shutil.rmtree(out)
    world.run(*export, "--skip", "second")


@pytest.mark.parametrize(("form", "name"), [("quilt", "0002-second.patch"), ("mbox", "series.mbox")])
def test_an_export_that_was_edited_is_neither_replaced_nor_deleted(world, form, name):
    world.run("export", "--format", form, "--out", "out")
    write(world.root / "out", {name: ("] Quote", "] Mine")})
    before = snapshot(world.root / "out")
    text = world.run("export", "--format", form, "--out", "out", "--skip", "second", code=1).text
    assert f"{name}: is not from an earlier export, or was edited since" in text
    assert snapshot(world.root / "out") == before


def test_the_users_own_series_of_gits_patches_is_never_touched(world):
    commit = world.commit_on(world.base, "Fix the verifier", {A: ("stop_8;", "stop_7;")})
    git(world.xla, "format-patch", "-1", "-o", world.root / "out", commit)
    write(world.root, {"out/series": "0001-Fix-the-verifier.patch\n"})
    before = snapshot(world.root / "out")
    world.run("export", "--out", "out", code=1)
    world.run("export", "--out", "out", "--format", "mbox")
    assert snapshot(world.root / "out").items() > before.items()


def test_the_command_that_an_mbox_export_names_keeps_a_subjects_tag(world):
    world.patch("third", {"xla/new.h": "int x;\n"}, subject="[XLA:GPU] Raise the limit")
    command = re.search(r"git (am .*mbox)", world.run("export", "--format", "mbox", "--out", "out").text)
    git(world.xla, *shlex.split(command[1]))
    assert git(world.xla, "log", "-1", "--format=%s") == b"[XLA:GPU] Raise the limit\n"


def test_a_rules_checksum_is_kept_for_the_same_archive_and_never_for_another(world):
    export = ["export", "--format", "bazel", "--out", "out"]
    text = world.run(*export).text
    assert "has no checksum" in text and "`urls` will not work" in text
    write(world.root, {"out/xla.bzl": ("    urls", f'    sha256 = "{"ab" * 32}",\n    urls')})
    assert "has no checksum" not in world.run(*export, "--skip", "first").text
    assert "ab" * 32 in (world.root / "out/xla.bzl").read_text()
    world.run("rebase", "--onto", world.upstream("Move on", {"README": "New.\n"}))
    assert "has no checksum" in world.run(*export).text
    assert "ab" * 32 not in (world.root / "out/xla.bzl").read_text()


def test_a_placeholder_reason_is_never_a_mails_subject(world):
    world.raw_patch("bare", "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+New.\n", reason=NO_REASON)
    world.run("export", "--format", "mbox", "--out", "out")
    mbox = (world.root / "out/series.mbox").read_text()
    assert "Subject: [PATCH] bare\n" in mbox and "TODO" not in mbox


def test_a_sha_512_is_refused_for_the_rule_that_takes_only_a_sha_256(world):
    export = ["export", "--format", "bazel", "--out", "out", "--checksum", "ab" * 64]
    assert "but a SHA-256" in world.run(*export, "--rule", "tf_http_archive", code=2).text
    world.run(*export)
    assert 'integrity = "sha512-' in (world.root / "out/xla.bzl").read_text()
