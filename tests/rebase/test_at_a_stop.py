"""What the user can do at a stop: take a side, drop, skip, step back, squash, and use a tool or a whole tree."""

import json

import programs
import pytest
from rebase.stops import (
    CONFLICT,
    A,
    B,
    C,
    begin,
    edit,
    entries,
    rebase,
    resolve,
    results,
    scratch,
    start,
    two_conflicts,
)
from world import Link, Script, git, snapshot, write


@pytest.fixture
def world(world):
    return start(world)


class TestTakingASide:
    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        world.patch("p", {A: [edit("run_4", "Ours"), edit("stop_4", "Merges")], B: edit("other_4", "Ours")})
        world.upstream("Clash", {A: [edit("run_4", "Theirs"), edit("stop_8", "Also")], B: edit("other_4", "Theirs")})
        begin(world)

    def test_a_side_is_taken_for_one_file_and_the_other_edits_of_both_stay(self, world):
        left = rebase(world, "--take", "upstream", "a.cc").text
        assert f"resolved {A}" in left and f"{B}:7" in left
        assert rebase(world, "--take", "patch", scratch(world, "p", B), "--json").json["stopped_at"] == "p"
        rebase(world, "--continue", code=0)
        assert [word in world.carried(A) for word in ("Theirs", "Merges", "Also", "Ours")] == [True, True, True, False]
        assert "Ours" in world.read(B) and "Theirs" not in world.read(B)

    def test_a_side_is_taken_for_all_that_is_left_and_a_resolution_by_hand_stays(self, world):
        resolve(world, "p", A, "ByHand();")
        assert "no conflict to take a side in" in rebase(world, "--take", "upstream", A).err
        rebase(world, "--take", "patch", "--continue", code=0)
        assert "ByHand();" in world.carried(A) and "Ours" in world.read(B)

    def test_a_wrong_side_or_path_or_a_dry_run_changes_nothing(self, world):
        before = snapshot(world.fork)
        assert "'theirs' is not a side" in rebase(world, "--take", "theirs", code=2).err
        assert f"Did you mean '{A}'" in rebase(world, "--take", "patch", "xla/a.c", code=2).err
        assert "Would rebase" in rebase(world, "--take", "patch", "--continue", "--dry-run", code=0).out
        assert snapshot(world.fork) == before

    def test_the_merge_tool_gets_three_sides_that_differ_only_in_the_conflicts(self, world):
        tool = f'cat "$BASE" "$LOCAL" "$REMOTE" >>{world.root}/seen; sed s/Ours/Tool/ "$REMOTE" >"$MERGED"'
        for key, value in {"merge.tool": "t", "mergetool.t.cmd": tool, "mergetool.t.trustExitCode": "true"}.items():
            git(world.xla, "config", key, value)
        rebase(world, "--mergetool", "--continue", code=0)
        seen = (world.root / "seen").read_text()
        assert seen.index("run_4 = Step4") < seen.index("run_4 = Theirs") < seen.index("run_4 = Ours")
        assert seen.count("Merges") == seen.count("Also") == 3 and "<<<" not in seen
        assert "run_4 = Tool" in world.carried(A) and "other_4 = Tool" in world.read(B)

    def test_a_merge_tool_that_gives_up_leaves_the_markers(self, world):
        git(world.xla, "config", "mergetool.t.cmd", 'echo half >"$MERGED"; false')
        git(world.xla, "config", "mergetool.t.trustExitCode", "true")
        before = snapshot(scratch(world, "p"))
        resolve(world, "p", B, "ByHand();")
        rebase(world, "--mergetool", "t")
        assert (
            scratch(world, "p", A).read_bytes() == before[A][0]
            and snapshot(scratch(world, "p")).keys() == before.keys()
        )


@pytest.mark.parametrize(("side", "text", "binary"), [("patch", True, b"\0ours"), ("upstream", False, b"\0theirs")])
def test_a_side_is_a_whole_file_where_that_is_deleted_or_binary(world, side, text, binary):
    world.tip = world.base = world.upstream("Add", {"data": b"\0base"})
    world.patch("p", {"data": b"\0ours", "new": "x\n", C: ("namespace xla {", "// Ours.\nnamespace xla {")})
    world.upstream("Clash", {"data": b"\0theirs", C: None})
    begin(world)
    rebase(world, "--take", side, "--continue", code=0)
    assert world.carried("data").encode() == binary and (world.xla / C).exists() is text


def test_leftovers_and_an_editors_line_ends_stay_out_of_the_patch(world):
    two_conflicts(world)
    begin(world)
    resolve(world, "first", A, "First();")
    saved = scratch(world, "first", A).read_bytes().replace(b"\n", b"\r\n")
    leftovers = {"xla/.#a.cc": Link("me@host"), "xla/._a.cc": b"\0", "xla/a.cc.rej": "x\n", ".vscode/a.json": "{}"}
    write(scratch(world, "first"), {A: saved, "xla/new.h": "int made;\n", **leftovers})
    rebase(world, "--continue")
    assert "Left out of the patches" in rebase(world, "--skip", code=0).text
    changed = [
        line for line in world.file_of("first").read_text().split("\ndiff ", 1)[1].splitlines() if line[:1] == "+"
    ]
    assert changed == [f"+++ b/{A}", "+  First();", "+++ b/xla/new.h", "+int made;"]


class TestPatchesThatBuildOnOne:
    @pytest.fixture(autouse=True)
    def _chain(self, world):
        world.patch("first", {A: edit("run_4", "Ours")})
        world.patch("on-top", {A: ("Ours(input)", "Ours(input, 1)"), C: edit("third_4", "Top")})
        world.patch("higher", {C: ("Top(input)", "Top(input, 2)")})
        world.patch("requires", {"new": "x\n"}, requires=["first"])
        world.patch("apart", {B: edit("other_4", "Ours")})
        world.upstream("Clash", {A: edit("run_4", "Theirs")})
        begin(world)

    def test_a_skip_settles_them_all_at_once(self, world):
        assert list(results(rebase(world, "--skip", "--json", code=0)).values()) == ["left-behind"] * 4 + ["unchanged"]

    def test_a_drop_takes_the_entry_out_and_the_others_are_tried_without_it(self, world):
        old = world.file_of("first").read_bytes()
        assert "It builds on first, which is dropped" in rebase(world, "--drop").text
        rebase(world, "--accept", "on-top", code=0)
        assert list(entries(world)) == ["on-top", "higher", "requires", "apart"]
        assert not entries(world)["requires"].get("requires") and "Top(input, 2)" in world.carried(C)
        assert not world.file_of("first").exists()
        assert (world.fork / ".xlapatch-backup/1/patches/first.patch").read_bytes() == old

    def test_patches_that_were_left_behind_are_moved_later_with_edit(self, world):
        rebase(world, "--skip", code=0)
        assert begin(world, "--edit", "first", "--json").json["stopped_at"] == "first"
        resolve(world, "first", A, "First();")
        assert rebase(world, "--continue", "--json").json["stopped_at"] == "on-top"
        resolve(world, "on-top", A, "OnTop();")
        assert "still disabled" in rebase(world, "--continue", code=0).text
        assert not any("base" in it for it in entries(world).values())
        git(world.xla, "checkout", "-q", "--detach", "main")
        world.run("apply", "--enable", "first,on-top,higher,requires")
        assert "OnTop();" in world.read(A) and "Top(input, 2)" in world.read(C)


def test_a_patch_left_behind_can_be_moved_when_the_one_that_it_builds_on_has_moved(world):
    world.patch("below", {A: edit("run_4", "Ours")})
    world.patch("behind", {A: ("Ours(input)", "Ours(input, 1)"), B: edit("other_4", "Ours")})
    lines = world.file_of("behind").read_text().splitlines(keepends=True)
    world.raw_patch("behind", "".join(line for line in lines if not line.startswith("index ")))
    world.upstream("Clash", {B: edit("other_4", "Theirs")})
    begin(world)
    rebase(world, "--skip", code=0)
    begin(world, "--edit", "behind")
    rebase(world, "--take", "patch", "--continue", code=0)
    git(world.xla, "checkout", "-q", "--detach", "main")
    world.run("apply", "--enable", "behind")
    assert "Ours(input, 1)" in world.read(A) and "Ours" in world.read(B)


def test_back_returns_to_the_stop_before_and_keeps_the_work_at_both(world):
    two_conflicts(world)
    begin(world)
    assert "no earlier stop" in rebase(world, "--back", code=2).err
    resolve(world, "first", A, "First();")
    rebase(world, "--skip")
    resolve(world, "second", B, "Second();")
    assert rebase(world, "--back", "--json").json["stopped_at"] == "first"
    assert rebase(world, "--continue", "--json").json["stopped_at"] == "second"
    rebase(world, "--continue", code=0)
    assert "First();" in world.carried(A) and "Second();" in world.read(B)


def test_an_option_for_the_end_is_kept_when_it_is_given_alone(world):
    two_conflicts(world)
    begin(world, "--drop", "second")
    resolve(world, "first", A, "First();")
    rebase(world, "--pr-text", world.root / "pr.md")
    rebase(world, "--continue", code=0)
    assert "| `first` | rewritten | **Resolved by hand.** |" in (world.root / "pr.md").read_text()


def test_options_that_contradict_each_other_or_name_no_patch_are_refused(world):
    two_conflicts(world)
    assert "different things about first" in begin(world, "--keep", "first", "--retire", "first", code=2).err
    assert "Did you mean 'first'" in begin(world, "--drop", "frist", code=2).err
    assert "has not stopped" in begin(world, "--drop", code=2).err
    assert "no rebase is under way" in rebase(world, code=2).err
    assert not scratch(world).exists()


class TestRevertsAndFixups:
    @pytest.fixture(autouse=True)
    def _first(self, world):
        world.patch("first", {A: edit("run_4", "Ours"), C: edit("third_4", "Ours")}, subject="Use ours")
        world.patch("between", {B: edit("other_4", "Ours")})
        world.upstream("Clash", {A: edit("run_4", "Theirs")})

    def offered(self, world):
        return [(it["name"], it["relation"]) for it in begin(world, "--json").json["fixups"]]

    def test_a_patch_and_its_revert_cancel_out(self, world):
        world.patch("later", {A: edit("run_4", "Ours")[::-1], C: edit("third_4", "Ours")[::-1]})
        assert "first: it reverts" not in (same := rebase(world, "--onto", world.base, code=0).text)
        assert "later: it reverts first" in same
        assert self.offered(world) == [("later", "reverts")]
        rebase(world, "--squash", "later", code=0)
        assert list(entries(world)) == ["between"]

    def test_squashing_a_revert_of_the_part_that_conflicts_leaves_no_conflict(self, world):
        world.patch("later", {A: edit("run_4", "Ours")[::-1]}, subject="Undo the half", caveat="Mind.")
        world.patch("last", {"new": "x\n"}, requires=["later"])
        assert "xlapatch rebase --squash later" in begin(world).text
        rebase(world, "--squash", "later", code=0)
        assert (entries(world)["first"]["caveat"], entries(world)["last"]["requires"]) == ("Mind.", ["first"])
        assert "Undo the half" in world.file_of("first").read_text() and "later" not in entries(world)
        assert "Theirs" in world.carried(A) and "Ours" in world.read(C)

    def test_the_squashed_entry_has_the_caveats_and_requirements_of_both_and_a_lost_test_is_named(self, world):
        world.patch("below", {"new": "x\n"}, on=world.base)
        world.entries.insert(0, world.entries.pop())
        world.entries[1] |= {"caveat": "Slow.", "probe": "p.py:one"}
        write(world.fork, {"p.py": "def one(): ...\ndef two(): ...\n"})
        fields = {"caveat": "Mind.", "probe": "p.py:two", "requires": ["below", "first"]}
        world.patch("later", {A: edit("run_4", "Ours")[::-1]}, **fields)
        assert "the probe p.py:two is no longer run" in begin(world, "--squash", "later", code=0).text
        assert (entries(world)["first"]["caveat"], entries(world)["first"]["requires"]) == ("Slow. Mind.", ["below"])

    def test_a_fixup_is_resolved_once_with_its_patch(self, world):
        world.patch("later", {A: ("Ours(input)", "Ours(input, 1)")})
        assert self.offered(world) == [("later", "fixes up")]
        rebase(world, "--squash", "later")
        rebase(world, "--take", "patch", "--continue", code=0)
        assert "Ours(input, 1)" in world.carried(A) and list(entries(world)) == ["first", "between"]

    def test_the_pair_is_offered_at_the_later_patchs_stop_too(self, world):
        world.patch("later", {A: edit("run_4", "Ours")[::-1]})
        begin(world)
        resolve(world, "first", A, "First();")
        assert "since this patch reverts a part of first" in rebase(world, "--continue").text
        rebase(world, "--squash", "later", code=0)
        assert "run_4 = Theirs" in world.carried(A)

    def test_both_stay_as_they_were_if_the_squashed_patch_is_skipped(self, world):
        world.patch("later", {"new": "x\n"}, subject="fixup! Use ours")
        files = snapshot(world.fork / "patches")
        begin(world, "--squash", "later")
        assert list(results(rebase(world, "--skip", "--json", code=0)).values()) == [
            "left-behind",
            "unchanged",
            "left-behind",
        ]
        assert snapshot(world.fork / "patches") == files

    @pytest.mark.parametrize(
        "files",
        [
            {A: edit("run_5", "Near")},
            {A: ("Ours(input)", "Ours(input, 1)"), B: [edit("more_2", "Much"), edit("more_6", "More")]},
            {A: edit("run_4", "Ours")[::-1], B: ("Ours(input)", "Ours(input, 1)")},
        ],
        ids=["only nearby", "mostly other work", "needs the patch between"],
    )
    def test_other_patches_are_not_offered(self, world, files):
        world.patch("later", files)
        assert self.offered(world) == []
        assert "is not a revert or fix-up" in rebase(world, "--squash", "later", code=2).err


class TestMergeDriver:
    @pytest.fixture(autouse=True)
    def _conflicts(self, world):
        two_conflicts(world)

    def driver(self, world, script):
        write(world.root, {"driver": Script(f"#!/bin/sh\n{script}\n")})
        git(world.xla, "config", "merge.d.driver", f"{world.root}/driver %O %A %B %P")
        return "--merge-driver", "d"

    def test_what_it_merges_is_reviewed_and_the_rest_stops(self, world):
        sides = 'grep -q "run_4 = Step4" $1 && grep -q Theirs $2 && grep -q Ours $3'
        option = self.driver(world, f"[ $4 = {A} ] && {sides} && sed -i s/Theirs/Both/ $2")
        assert results(begin(world, *option, "--json")) == {"first": "needs-review", "second": "needs-editing"}
        assert "merged by d" in rebase(world, "--take", "patch", "--continue").text
        rebase(world, "--accept", "first", code=0)
        assert "run_4 = Both" in world.carried(A)

    def test_a_result_with_markers_is_no_result_and_a_resolution_by_hand_comes_first(self, world):
        begin(world, *self.driver(world, "echo '<<<<<<< ours' >>$2"))
        resolve(world, "first", A, "ByHand();")
        rebase(world, "--continue", "--accept-review", *self.driver(world, "sed -i s/Theirs/Both/ $2"), code=0)
        assert "ByHand();" in world.carried(A) and "Both" in world.read(B)

    def test_mergiraf_needs_no_configuration(self, world, monkeypatch):
        stand_in = '#!/bin/sh\n[ "$1 $2" = "merge --git" ] && sed -i s/Theirs/Both/ "$4"\n'
        write(world.root, {"bin/mergiraf": Script(stand_in)})
        monkeypatch.setenv("PATH", str(world.root / "bin"), prepend=":")
        assert set(results(begin(world, "--merge-driver", "mergiraf", "--json")).values()) == {"needs-review"}

    def test_one_that_is_unknown_or_does_not_start_is_an_error(self, world):
        assert "no merge driver named d" in begin(world, "--merge-driver", "d", code=2).err
        git(world.xla, "config", "merge.d.driver", "no-such-program %A")
        assert "did not start" in begin(world, "--merge-driver", "d", code=3).err


class TestWholeTree:
    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        world.patch("earlier", {C: edit("third_2", "Earlier")})
        two_conflicts(world)
        world.tree = world.root / "tree"
        begin(world, "--tree", world.tree)

    def test_edits_there_resolve_the_patch_and_the_tree_follows_the_rebase(self, world):
        assert "Earlier" in (world.tree / C).read_text() and "Ours" not in (world.tree / B).read_text()
        write(world.tree, {C: edit("third_7", "Adapted"), "xla/new.h": "int made;\n", "xla/a.cc~": "backup\n"})
        assert "still has conflict markers" in rebase(world, "--continue").err
        write(world.tree, {A: CONFLICT.sub("  First();\n", (world.tree / A).read_text()), C: ("Adapted", "Again")})
        rebase(world, "--continue")
        assert CONFLICT.search((world.tree / B).read_text())
        write(world.tree, {"xla/new.h": None})
        assert (
            "git worktree remove" in rebase(world, "--take", "patch", "--continue", "--accept", "second", code=0).text
        )
        first = world.file_of("first").read_text()
        assert "+  int third_7 = Again" in first and "+int made;" in first and "backup" not in first
        assert "-int made;" in world.file_of("second").read_text()
        assert [world.carried(path) for path in (A, B, C)] == [(world.tree / it).read_text() for it in (A, B, C)]

    def test_check_compiles_the_series_so_far_with_the_resolution(self, world):
        steps = "".join(f"int {name}(int);\n" for name in ("Earlier", "Ours", *(f"Step{n}" for n in range(1, 9))))
        compiler = [programs.need("c++"), "-include", str(world.root / "steps.h"), "-c"]
        database = [{"directory": str(world.tree), "file": it, "arguments": [*compiler, it]} for it in (A, C)]
        write(world.root, {"steps.h": f"{steps}int Theirs(int);\n", "tree/compile_commands.json": json.dumps(database)})
        assert "still has conflict markers" in rebase(world, "--check").err
        write(world.tree, {A: CONFLICT.sub("  int run_4 = Typo(input);\n", (world.tree / A).read_text())})
        files = rebase(world, "--check", "--json").json["files"]
        assert [(it["path"], it["answer"], it["patch"]) for it in files] == [
            (A, "fails", "first"),
            (C, "compiles", None),
        ]
        write(world.tree, {A: ("Typo", "Ours")})
        rebase(world, "--check", code=0)
        rebase(world, "--continue")
        rebase(world, "--skip", code=0)
        assert "compile_commands" not in world.file_of("first").read_text()

    def test_taking_the_series_off_with_git_resolves_nothing(self, world):
        git(world.tree, "stash")
        assert "still has conflict markers" in rebase(world, "--continue").err
        assert "Earlier" in (world.tree / C).read_text()

    def test_a_file_without_the_earlier_patches_is_not_taken_unasked(self, world):
        git(world.tree, "checkout", C)
        write(world.tree, {C: edit("third_7", "Adapted")})
        rebase(world, "--take", "patch", "--continue")
        assert "undoes what earlier patches do" in rebase(world, "--skip").text

    def test_different_edits_of_both_copies_are_refused_and_an_abort_loses_neither(self, world):
        write(world.tree, {A: CONFLICT.sub("  InTree();\n", (world.tree / A).read_text())})
        resolve(world, "first", A, "InFolder();")
        assert "has other edits than" in rebase(world, "--continue").err
        rebase(world, "--abort", code=0)
        assert "is not empty" in begin(world, "--tree", world.tree).err
        begin(world)
        assert "InTree();" in (world.tree / A).read_text() and "InFolder();" in scratch(world, "first", A).read_text()
