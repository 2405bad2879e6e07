"""Each export, applied by the real tool, gives the tree that `apply` does; and imported, the same series."""

import shutil
import subprocess

import programs
import pytest
from world import Link, Moved, Script, git, snapshot, source, write, xlapatch

A, B = "xla/a.cc", "xla/b.cc"
PROSE = "Über [a] fix\n\nrename from here\nnew mode of work\n--- a/x\n+++ b/x\n@@ -1 +1 @@\nFrom me"


@pytest.fixture
def world(world):
    files = {A: source("Run", "Stop"), B: source("Walk"), "old": "-- a\n", "tool": "true\n", "kept": "Kept.\n"}
    world.start({**files, "accents": "café\n", "WORKSPACE": "# XLA.\n", "BUILD": "# XLA.\n"})
    world.patch("no-context", {A: ("  int run_4", "  Ours();\n  int run_4")}, context=0, subject=PROSE)
    moves = {"xla/new/b.cc": Moved(B), "old": None, "tool": Script("true\n"), "new.sh": Script("false\n")}
    world.patch("1.moves", {**moves, "accents": "café\ncrème\n"})
    world.patch("on-top", {A: ("Ours();", "Ours(2);"), "xla/new/b.cc": ("walk_8;", "walk_7;")})
    world.raw_patch("bare", "--- a/kept\n+++ b/kept\n@@ -1 +1,2 @@\n+First.\n Kept.\n")
    return world


def files_in(folder):
    found = snapshot(folder).items()
    return {path: (it[0], bool(it[1] & 0o100)) for path, it in found if it != "folder" and not path.startswith(".pc")}


def applied(world):
    clone = world.clone("applied")
    world.run("apply", xla=clone)
    return files_in(clone)


def test_quilt_makes_the_same_tree(world, monkeypatch):
    world.run("export", "--out", "out")
    monkeypatch.setenv("QUILT_PATCHES", str(world.root / "out"))
    subprocess.run([programs.need("quilt"), "--quiltrc=-", "push", "-a", "--fuzz=0"], cwd=world.xla, check=True)
    assert files_in(world.xla) == applied(world)


def test_git_am_makes_the_same_tree(world):
    world.patch("odd", {"bin": b"\0\1", "empty": "", "dos": "a\r\nb", "a b": "Space.\n"})
    world.run("export", "--format", "mbox", "--out", "out")
    expected = applied(world)  # First, since a clone made afterwards would start from git's result.
    git(world.xla, "am", "--keep-cr", world.root / "out/series.mbox")
    assert files_in(world.xla) == expected
    assert git(world.xla, "log", "--format=%an: %s").decode().splitlines()[4] == "Test: Über [a] fix"


def test_bazel_makes_the_same_tree(world, real_bazel):
    project, stem = world.root / "project", f"xla-{world.base}"
    write(project, {"WORKSPACE": ""})
    (world.xla / "archive").mkdir()
    git(world.xla, "archive", f"--prefix={stem}/", "-o", f"archive/{world.base}.tar.gz", "HEAD")
    world.run("export", "--format", "bazel", "--out", project / "third_party/xla")
    load = 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n'
    write(project, {"WORKSPACE": load + (project / "third_party/xla/xla.bzl").read_text()})
    command = [real_bazel.path, *real_bazel.startup, "query", "--noenable_bzlmod", "@xla//:all"]
    subprocess.run(command, cwd=project, check=True)
    shutil.rmtree(world.xla / "archive")
    assert files_in(real_bazel.output / "external/xla") == applied(world)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"bin": b"\0\1"}, "a binary file"),
        ({"empty": ""}, "an empty file"),
        ({"link": Link("tool")}, "a symbolic link"),
        ({"short": "no newline"}, "adds a final newline"),
        ({"dos": "a\r\n"}, "carriage returns"),
        ({"latin": b"caf\xe9\n"}, "not UTF-8"),
        ({"a b": "Space.\n"}, "a path with a space"),
    ],
)
def test_what_bazel_would_get_wrong_is_refused(world, files, words):
    world.patch("odd", files)
    assert words in world.run("export", "--format", "bazel", "--out", "out", code=1).text
    assert not (world.root / "out").exists()


@pytest.mark.parametrize(
    ("args", "name"),
    [
        (["--format", "quilt"], "series"),
        (["--format", "mbox"], "series.mbox"),
        *(
            (["--format", "bazel", "--rule", it], "xla.bzl")
            for it in ("http_archive", "tf_http_archive", "archive_override")
        ),
    ],
)
def test_importing_an_export_gives_the_same_series(world, args, name):
    world.run("export", *args, "--out", "out")
    second = ["--manifest", "second/manifest.yaml", "--xla", world.xla]
    result = xlapatch("import", f"out/{name}", "--json", *second).json
    assert [it["name"] for it in result["patches"]] == [it["name"] for it in world.entries]
    assert result["base"] == world.base
    xlapatch("export", *args, "--out", "out", "--check", *second)


@pytest.mark.parametrize("form", ["quilt", "mbox", "bazel"])
def test_check_writes_nothing_and_fails_once_the_series_has_changed(world, form):
    export = ["export", "--format", form, "--out", "out"]
    world.run(*export, "--check", code=1)
    assert not (world.root / "out").exists()
    world.run(*export)
    before = snapshot(world.root / "out")
    world.run(*export, "--check")
    assert world.run(*export, "--check", "--skip", "bare", "--json", code=1).json["stale"]
    assert snapshot(world.root / "out") == before
