"""Patch files as people and tools really write them."""

import codecs
import subprocess

import pytest
from world import Link, Moved, Script, git, snapshot, write, xlapatch

OLD = "one\ntwo\n\nthree\nfour\nfive\nsix\nseven\n"
NEW = "one\ntwo\n\nTHREE\nmore\nfour\nfive\nsix\nseven\n"
HEAD = "diff --git a/xla/f.cc b/xla/f.cc\nindex 1111111..2222222 100644\n--- a/xla/f.cc\n+++ b/xla/f.cc\n"
HUNK = "@@ -1,7 +1,8 @@\n one\n two\n \n-three\n+THREE\n+more\n four\n five\n six\n"
PATCH = HEAD + HUNK
MAIL = "From " + "a" * 40 + " Mon Sep 17 00:00:00 2001\nFrom: A <a@invalid>\nSubject: [PATCH] Shout\n\n"

DIALECTS = {
    "as git writes it": (PATCH, None),
    "prose with bullets": ("Why:\n- one reason\n+ another\n\n" + PATCH, None),
    "a mail with a signature": (MAIL + "---\n xla/f.cc | 3 ++-\n\n" + PATCH + "-- \n2.39.5\n\n", None),
    "a message that quotes a diff": (MAIL + PATCH.replace("THREE", "no") + "---\n xla/f.cc | 3 ++-\n\n" + PATCH, None),
    "no prefixes": ("--- xla/f.cc\n+++ xla/f.cc\n" + HUNK, None),
    "git with no prefixes": (PATCH.replace(" a/", " ").replace(" b/", " "), None),
    "a backup as the old name": ("--- xla/f.cc.orig\t2024-01-01\n+++ xla/f.cc\t2024-01-02\n" + HUNK, None),
    "two leading folders": ("--- src/old/xla/f.cc\n+++ src/new/xla/f.cc\n" + HUNK, None),
    "quilt": ("Index: x/xla/f.cc\n" + "=" * 67 + "\n--- x.orig/xla/f.cc\n+++ x/xla/f.cc\n" + HUNK, None),
    "no final newline": (PATCH.rstrip("\n"), "no final newline"),
    "a bare blank line": (PATCH.replace("\n \n", "\n\n"), "without their leading space"),
    "counts too small": (PATCH.replace("-1,7 +1,8", "-1,4 +1,4"), "wrong line counts"),
    "counts too large": (PATCH.replace("-1,7 +1,8", "-1,9 +1,12") + "-- \n2.39.5\n", "wrong line counts"),
    "no trailing context": (PATCH.partition(" four")[0].replace("-1,7 +1,8", "-1,4 +1,5"), "no trailing context"),
    "far from its line": (PATCH.replace("-1,7 +1,8", "-2900,7 +2900,8"), "away from their stated lines"),
    "stale context": (PATCH.replace(" one", " zero").replace(" six", " ten"), "stale context"),
    "other whitespace": (PATCH.replace(" two", " \ttwo  "), "differs in whitespace"),
    "saved with CRLF": (PATCH.replace("\n", "\r\n"), "CRLF"),
    "saved with a BOM": (codecs.BOM_UTF8 + PATCH.encode(), "byte order mark"),
    "saved by PowerShell": (PATCH.replace("\n", "\r\n").encode("utf-16"), "UTF-16"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_applies_and_names_its_leniency(world, dialect):
    text, leniency = DIALECTS[dialect]
    world.start({"xla/f.cc": OLD}).raw_patch("p", text)
    result = world.run("apply")
    assert world.read("xla/f.cc") == NEW
    if dialect == "far from its line":  # That is the lot of every patch which a rebase left as it was.
        assert leniency not in result.text and leniency in world.run("apply", "--json").out
    else:
        assert leniency in result.text if leniency else "accepted although" not in result.text


BROKEN = {
    "empty": ("", 1, "holds no change"),
    "a web page": ("<!DOCTYPE html>\n<html><body>diff</body></html>\n", 1, "web page"),
    "a hunk with no header": ("Prose.\n" + HUNK, 2, "no file header"),
    "a header with no hunk": (HEAD, 1, "holds no change"),
    "only context": (HEAD + "@@ -1,2 +1,2 @@\n one\n two\n", 1, "holds no change"),
    "a stray added line": (PATCH + "prose\n+lost\n", 16, "belongs to no hunk"),
    "context with no space": (PATCH.replace(" two", "two"), 7, "belongs to no hunk"),
    "a hunk after prose": (PATCH + "prose\n@@ -8 +9 @@\n-seven\n+7\n", 16, "no file header"),
    "a malformed header": (HEAD + "@@ -x +y @@\n-one\n", 5, "malformed"),
    "cut off": (PATCH.partition("EE\n")[0], 5, "cut off"),
    "binary with no content": (HEAD.partition("---")[0] + "Binary files a/x and b/x differ\n", 3, "--binary"),
    "a damaged binary": (HEAD.partition("---")[0] + "GIT binary patch\nliteral 4\nzzzz\n\n", 4, "damaged"),
    "a huge binary": (HEAD.partition("---")[0] + "GIT binary patch\nliteral 99999999999\n", 4, "limit"),
    "a context diff": ("*** a/f\n--- b/f\n***************\n*** 1 ****\n! a\n", 3, "not a unified diff"),
    "a merge's diff": ("diff --cc f\n", 1, "combined"),
    "a submodule": ("diff --git a/s b/s\nnew file mode 160000\n", 1, "submodules"),
    "a file that diff left out": (PATCH + "Only in b: new.cc\n", 15, "-N"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_patch_is_refused_with_file_and_line(world, case):
    text, line, words = BROKEN[case]
    world.start({"xla/f.cc": OLD}).raw_patch("p", text)
    for result in (world.run("apply", code=2), xlapatch("lint", "--manifest", world.manifest, code=2)):
        assert f"p.patch:{line}:" in result.err
        assert words in result.err
    assert not world.dirty()


@pytest.mark.parametrize(
    "path",
    ["../outside", "xla/../../outside", "/outside", ".git/config", "xla/.GIT/x", "git~1/x", ".xlapatch/state.zip"],
)
def test_a_path_that_must_not_be_written_is_refused(world, path):
    world.start({"xla/f.cc": OLD}).raw_patch("p", f"--- /dev/null\n+++ {path}\n@@ -0,0 +1 @@\n+x\n")
    before = snapshot(world.root)
    assert "p.patch:1: the path" in world.run("apply", code=2).err
    assert snapshot(world.root) == before


@pytest.mark.parametrize("link_is_from", ["upstream", "the same patch", "an earlier patch", "the user"])
def test_no_path_passes_through_a_symbolic_link(world, link_is_from):
    (world.root / "outside").mkdir()
    world.start({"f": OLD} | ({"door": Link("../outside")} if link_is_from == "upstream" else {}))
    link = (
        "diff --git a/door b/door\nnew file mode 120000\n--- /dev/null\n+++ b/door\n@@ -0,0 +1 @@\n+../outside\n\\ No\n"
    )
    if link_is_from == "an earlier patch":
        world.raw_patch("link", link)
    if link_is_from == "the user":
        write(world.xla, {"door": Link("../outside")})
    through = "--- /dev/null\n+++ b/door/x\n@@ -0,0 +1 @@\n+x\n"
    world.raw_patch("p", (link if link_is_from == "the same patch" else "") + through)
    assert "symbolic link" in world.run("apply", code=1 if link_is_from == "the user" else 2).err
    assert not list((world.root / "outside").iterdir())


BLOB = bytes(range(256)) * 40


def test_everything_that_git_can_write_is_applied_and_exported(world):
    world.start(
        {
            "edit.bin": BLOB,
            "gone.bin": b"\0",
            "crlf.txt": "a\r\nb\r\nc\r\n",
            "latin.txt": b"caf\xe9\nb\n",
            "mode.sh": "x\n",
            "old name.cc": OLD,
            "to-link": "text\n",
            "to-folder": "text\n",
            "to-file/inner": "text\n",
            "no-newline": "a\nb",
            "inner.patch": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-- a\n-- \n",
        }
    )
    tip = world.patch(
        "p",
        {
            "edit.bin": BLOB[:5000] + b"new" + BLOB[5000:],
            "gone.bin": None,
            "new.bin": b"\0\1\2",
            "crlf.txt": "a\r\nB\r\nc\r\n",
            "latin.txt": b"caf\xe9\n\xff\n",
            "mode.sh": Script("x\n"),
            "dir b/new name.cc": Moved("old name.cc"),
            'tab\t"quote" é.txt': "x\n",
            "empty b/file": "",
            "to-link": Link("mode.sh"),
            "to-folder": None,
            "to-folder/inner": "now a folder\n",
            "to-file/inner": None,
            "to-file": "now a file\n",
            "no-newline": "a\nb\nc",
            "inner.patch": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n++ b\n",
        },
    )
    assert b"\ndelta " in world.file_of("p").read_bytes()
    before = snapshot(world.xla)
    world.run("apply")
    assert snapshot(world.xla) == snapshot(world.root / "desk")
    world.run("unapply")
    assert snapshot(world.xla) == before

    world.run("export", "--format", "quilt", "--out", "out")
    git(world.xla, "apply", "--cached", world.root / "out" / "0001-p.patch")
    assert git(world.xla, "write-tree") == git(world.xla, "rev-parse", f"{tip}^{{tree}}")


def test_an_mbox_is_one_patch_whose_messages_build_on_each_other(world):
    world.start({"f": OLD})
    first = world.commit_on(world.base, "First", {"f": NEW})
    second = world.commit_on(first, "Second\n\n- a bullet", {"g": Moved("f")})
    third = world.commit_on(second, "Third", {"g": ("more", "most")})
    world.raw_patch("p", git(world.xla, "format-patch", "--stdout", f"{world.base}..{third}"))
    world.run("apply")
    assert world.dirty() == [" D f", "?? g"]
    assert world.read("g") == NEW.replace("more", "most")


def test_a_copy_reads_its_source_as_it_was(world):
    world.start({"xla/f.cc": OLD})
    world.raw_patch(
        "p", PATCH + "diff --git a/xla/f.cc b/g.cc\nsimilarity index 100%\ncopy from xla/f.cc\ncopy to g.cc\n"
    )
    world.run("apply")
    assert (world.read("xla/f.cc"), world.read("g.cc")) == (NEW, OLD)


def test_recursive_gnu_diff_creates_and_deletes_files(world):
    world.start({"xla/f.cc": OLD, "gone": "x\n"})
    write(world.root / "old", {"xla/f.cc": OLD, "gone": "x\n"})
    write(world.root / "new", {"xla/f.cc": NEW, "xla/made": "y\n"})
    world.raw_patch("p", subprocess.run(["diff", "-ruN", "old", "new"], capture_output=True).stdout)
    world.run("apply")
    assert snapshot(world.xla) == snapshot(world.root / "new")


def test_added_lines_take_the_line_ends_of_a_crlf_source(world):
    world.start({"xla/f.cc": OLD.replace("\n", "\r\n")}).raw_patch("p", PATCH)
    world.run("apply")
    assert world.read("xla/f.cc") == NEW.replace("\n", "\r\n")


def test_a_hunk_that_fits_two_places_equally_is_not_guessed(world):
    world.start({"f": "a\nb\n1\n2\n3\n4\na\nb\n"}).raw_patch("p", "--- a/f\n+++ b/f\n@@ -4,2 +4,3 @@\n a\n+x\n b\n")
    assert "fits at lines 1 and 7 alike" in world.run("apply", code=1).text


def test_a_patch_that_its_base_already_has_is_not_applied_twice(world):
    world.start({"f": "a\nb\nc\nnew\n"}).raw_patch("p", "--- a/f\n+++ b/f\n@@ -1,3 +1,4 @@\n a\n b\n c\n+new\n")
    assert "upstreamed" in world.run("apply").out
    assert not world.dirty()


class TestHunksWithoutContext:
    def test_two_written_on_the_bare_base_both_land(self, world):
        world.start({"f": OLD})
        world.patch("early", {"f": ("one\n", "one\nA\nB\n")}, on=world.base, context=0)
        world.patch("late", {"f": ("six\n", "six\nC\n")}, on=world.base, context=0)
        world.run("apply")
        assert world.read("f") == OLD.replace("one\n", "one\nA\nB\n").replace("six\n", "six\nC\n")

    def test_one_is_recovered_from_its_own_blob_when_the_base_was_bumped_by_hand(self, world):
        world.start({"f": OLD}).patch("p", {"f": ("six\n", "six\nC\n")}, context=0)
        world.base = world.upstream("Shift", {"f": "zero\nzero\n" + OLD})
        world.save()
        assert "six\nC\nseven" in world.carried("f")

    def test_one_is_never_placed_by_line_number_on_an_unknown_blob(self, world):
        world.start({"xla/f.cc": OLD}).raw_patch("p", HEAD + "@@ -2,0 +3 @@\n+x\n")
        assert "another version of the file" in world.run("apply", code=1).text
        assert not world.dirty()
