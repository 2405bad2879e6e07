"""`save` takes exactly the edits that git sees, and never the absence of the series."""

import shutil

import pytest
from world import Moved, Script, git, snapshot, source, write, xlapatch

A, B, NEW = "xla/a.cc", "xla/b.cc", "xla/new.cc"
EARLY = ("  int run_2 =", "  Early();\n  int run_2 =")
MINE = ("  int stop_7 =", "  Mine();\n  int stop_7 =")
TEXT = source("Run", "Stop")


def changed_lines(patch):
    lines = patch.split(b"\n-- \n")[0].partition(b"diff --git")[2].split(b"\n")
    kept = (b"+", b"-", b"new mode", b"new file mode")
    return [line for line in lines if line.startswith(kept) and not line.startswith((b"+++", b"---"))]


def saved(world, name, *paths):
    world.run("save", name, *paths, "--reason", "R")
    return changed_lines(world.file_of(name).read_bytes())


class TestWithoutTheSeries:
    @pytest.fixture
    def world(self, world):
        world.start({A: TEXT, B: TEXT}).patch("p", {A: EARLY, NEW: "int made;\n"})
        world.run("apply")
        return world

    @pytest.mark.parametrize("undo", ["stash", "stash -u", f"checkout -- {A}", "clean -fd"])
    def test_what_git_took_off_is_not_saved_as_its_reverse(self, world, undo):
        git(world.xla, *undo.split())
        write(world.xla, {A: MINE})
        assert saved(world, "q") == [b"+  Mine();"]
        assert world.status()["checkout"]["state"] != "applied"
        world.run("apply")
        assert "Early" in world.read(A) and "Mine" in world.read(A) and world.read(NEW)

    def test_a_patch_keeps_its_lines_when_git_took_them_off(self, world):
        git(world.xla, "stash")
        write(world.xla, {B: MINE})
        assert f"{A}: no longer has the series' change" in world.run("save", "q", "--reason", "R").err
        write(world.xla, {A: MINE})
        assert {b"+  Early();", b"+  Mine();"} <= set(saved(world, "p"))

    def test_a_patch_loses_the_lines_that_were_removed_by_hand(self, world):
        write(world.xla, {A: [EARLY[::-1], MINE], NEW: None, B: MINE})
        assert saved(world, "p") == [b"+  Mine();"] * 2

    def test_a_saved_edit_that_git_took_off_the_series_branch_is_not_saved_as_its_reverse(self, world):
        world.run("apply", "--commit")
        write(world.xla, {A: MINE})
        saved(world, "q")
        git(world.xla, "reset", "--hard")
        write(world.xla, {B: MINE})
        assert saved(world, "r") == [b"+  Mine();"]
        world.run("apply")
        assert "Mine" in world.read(A)

    def test_a_patch_that_is_skipped_on_the_series_branch_is_no_edit(self, world):
        world.run("apply", "--commit")
        world.run("apply", "--skip", "p")
        write(world.xla, {B: MINE})
        assert saved(world, "q") == [b"+  Mine();"]
        git(world.xla, "reset", "--hard")
        world.run("unapply")
        assert not world.dirty()

    def test_an_older_form_of_the_series_does_not_undo_what_was_saved_since(self, world):
        write(world.xla, {A: MINE})
        saved(world, "p")
        git(world.xla, "checkout", world.tip, "--", A)
        assert f"{A}: lacks a part" in world.run("save", "p", code=1).err
        assert b"+  Mine();" not in saved(world, "p", A)

    def test_one_hunk_can_be_removed_by_hand(self, world):
        write(world.xla, {A: MINE})
        saved(world, "p")
        write(world.xla, {A: EARLY[::-1]})
        assert b"+  Early();" not in saved(world, "p")

    def test_a_file_that_was_reset_and_then_edited_keeps_its_patch_even_if_it_is_named(self, world):
        git(world.xla, "checkout", A)
        write(world.xla, {A: MINE})
        assert saved(world, "q", A) == [b"+  Mine();"]

    def test_an_edit_where_git_took_one_hunk_off_does_not_take_the_others_out(self, world):
        world.patch("two", {B: [EARLY, ("stop_7 = Step7", "stop_7 = Two")]})
        world.run("apply")
        git(world.xla, "checkout", B)
        write(world.xla, {B: ("stop_7 = Step7", "stop_7 = Mine")})
        assert "do not fit two" in world.run("save", "two", code=1).text

    @pytest.mark.parametrize("only", [[], ["--only", "made"]], ids=["beside a reset", "alone"])
    def test_a_patch_keeps_a_new_file_that_git_cleaned_away(self, world, only):
        world.patch("made", {"xla/made.cc": "int more;\n"}, on=world.base)
        world.patch("stays", {B: EARLY})
        world.run("apply", *only)
        git(world.xla, "checkout", A)
        git(world.xla, "clean", "-fd")
        write(world.xla, {B: MINE})
        assert b"+int more;" in saved(world, "made")

    def test_a_series_that_another_tool_took_off_is_not_saved_as_its_reverse(self, world):
        git(world.xla, "apply", "--reverse", world.file_of("p"))
        write(world.xla, {A: MINE})
        assert saved(world, "q") == [b"+  Mine();"]

    def test_lines_that_were_staged_can_be_removed_by_hand(self, world):
        git(world.xla, "add", "-A")
        write(world.xla, {A: EARLY[::-1]})
        assert b"+  Early();" not in saved(world, "p")

    def test_a_new_patch_may_remove_the_series_lines_beside_other_edits_but_not_alone(self, world):
        write(world.xla, {A: EARLY[::-1]})
        assert "is no edit" in world.run("save", "q", "--reason", "R", code=1).text
        write(world.xla, {A: MINE})
        assert saved(world, "q") == [b"-  Early();", b"+  Mine();"]

    def test_a_file_that_the_series_made_can_be_renamed_in_a_new_patch(self, world):
        write(world.xla, {"xla/newer.cc": Moved(NEW)})
        saved(world, "q")
        assert f"rename from {NEW}" in world.file_of("q").read_text()

    def test_a_file_that_was_reset_leaves_the_patch_if_it_is_named(self, world):
        git(world.xla, "checkout", A)
        assert "is no edit" in world.run("save", "p", code=1).text
        assert b"+  Early();" not in saved(world, "p", A)


def with_crlf(text):
    return text.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("settings", "attributes", "stock", "edit"),
    [
        ({"core.autocrlf": "true"}, "", TEXT, {A: with_crlf(TEXT) + "Tail();\n", NEW: "int x;\r\n"}),
        ({"core.autocrlf": "input", "core.safecrlf": "warn"}, "", TEXT, {A: with_crlf(TEXT + "Tail();\n")}),
        ({"core.autocrlf": "true"}, "", with_crlf(TEXT), {A: with_crlf(TEXT + "Tail();\n")}),
        ({}, "", TEXT, {A: with_crlf(TEXT)}),
        ({}, "*.cc text eol=crlf", TEXT, {A: MINE, NEW: "int x;\r\n"}),
        ({}, "*.cc ident", "// $Id$\n" + TEXT, {A: MINE}),
        ({}, "a.cc working-tree-encoding=UTF-16LE", TEXT, {A: (TEXT + "Tail();\n").encode("utf-16-le")}),
        (
            {"filter.f.clean": "sed s/Here/Step/", "filter.f.smudge": "sed s/Step/Here/"},
            "a.cc filter=f",
            TEXT,
            {A: MINE},
        ),
        ({"core.fileMode": "false"}, "", TEXT, {A: Script(TEXT + "Tail();\n"), B: Script(TEXT), NEW: Script("x\n")}),
        ({}, "", TEXT, {B: Script(TEXT)}),
    ],
)
def test_the_patch_is_what_git_would_commit_and_it_comes_off_again(world, settings, attributes, stock, edit):
    world.start({A: stock, B: TEXT})
    for name, value in settings.items():
        git(world.xla, "config", name, value)
    write(world.xla, {".git/info/attributes": attributes + "\n", A: None})
    git(world.xla, "checkout", "--", A)
    write(world.xla, edit)
    objects = snapshot(world.xla / ".git/objects")
    lines = saved(world, "p")
    assert snapshot(world.xla / ".git/objects") == objects
    assert world.status()["checkout"]["state"] == "applied"

    git(world.xla, "add", "-A")
    tree = git(world.xla, "write-tree")
    assert lines == changed_lines(git(world.xla, "diff", "--cached"))
    git(world.xla, "reset")
    world.run("unapply")
    assert not git(world.xla, "diff") and not (world.xla / NEW).exists()
    world.run("apply")
    git(world.xla, "add", "-A")
    assert git(world.xla, "write-tree") == tree


def test_leftovers_are_left_out_unless_they_are_named_or_tracked(world):
    world.start({A: TEXT, "xla/kept.orig": "old\n"})
    write(world.xla, {A: MINE, "xla/kept.orig": "new\n", f"{A}.rej": "x\n", f"{A}~": "x\n", "xla/.a.cc.swp": b"\0"})
    report = world.run("save", "p", "xla", f"{A}.rej", "--reason", "R", "--json").json
    assert (report["paths"], report["left_out"]) == ([A, f"{A}.rej", "xla/kept.orig"], ["xla/.a.cc.swp", f"{A}~"])


@pytest.mark.parametrize("setting", ["false", "true"])
def test_a_file_that_is_hidden_from_git_is_left_out_unless_a_setting_hides_them_all(world, setting):
    world.start({A: TEXT, B: TEXT})
    git(world.xla, "config", "core.ignoreStat", setting)
    git(world.xla, "update-index", "--assume-unchanged", B)
    write(world.xla, {A: MINE, B: MINE})
    assert len(saved(world, "p")) == {"false": 1, "true": 2}[setting]


def test_attributes_hold_for_xla_inside_another_project(world):
    inside = f"third_party/xla/{A}"
    world.start({inside: "// $Id$\n" + TEXT, ".gitattributes": f"/{inside} ident\n", "tensorflow/BUILD": ""})
    write(world.xla, {inside: None})
    git(world.xla, "checkout", "--", inside)
    before = world.read(inside)
    write(world.xla, {inside: MINE})
    assert saved(world, "p") == [b"+  Mine();"]
    world.run("unapply")
    assert world.read(inside) == before and "$Id: " in before


def test_a_conflict_that_git_waits_on_is_not_saved(world):
    world.start({A: TEXT})
    write(world.xla, {A: ("run_2 = Step2", "run_2 = Mine")})
    world.upstream("Clash", {A: ("run_2 = Step2", "run_2 = Theirs")})
    git(world.xla, "merge", "--autostash", "main")
    assert f"{A}: has a conflict" in world.run("save", "p", "--reason", "R", code=1).err


@pytest.mark.parametrize("folder", [".", "fork"])
def test_a_manifest_inside_the_checkout_is_no_part_of_the_patch(world, folder):
    world.start({A: TEXT}).patch("p", {A: EARLY})
    shutil.copytree(world.fork, world.xla / folder, dirs_exist_ok=True)
    where = ("--manifest", world.xla / folder, "--xla", world.xla)
    xlapatch("apply", *where)
    write(world.xla, {A: MINE})
    assert xlapatch("save", "q", "--reason", "R", "--json", *where).json["paths"] == [A]
    xlapatch("unapply", *where)
    assert world.read(A) == TEXT and "Mine" in world.read(f"{folder}/patches/q.patch")


def test_a_new_patch_joins_the_projects_quilt_series_with_full_context(world):
    world.start({A: TEXT}).patch("p", {A: EARLY})
    write(world.fork, {"patches/series": "p.patch\n", "manifest.yaml": ("xla:\n", "xla:\n  rule: patches/series\n")})
    world.run("apply")
    write(world.xla, {A: MINE})
    world.run("save", "q", "--reason", "R", "--context", "0")
    assert (world.fork / "patches/series").read_text() == "p.patch\nq.patch\n"
    assert "\n   int stop_7" in world.file_of("q").read_text()
