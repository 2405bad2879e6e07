"""A stop says the true cause of each conflict, and every clash and rewritten name is told."""

import pytest
from rebase.stops import A, B, C, begin, edit, rebase, resolve, scratch, start
from world import Moved, function, source, write

PROTO = "xla/options.proto"


@pytest.fixture
def world(world):
    return start(world)


class TestAConflictWithAnEarlierPatch:
    @pytest.fixture(autouse=True)
    def _first(self, world):
        world.patch("first", {A: ("run_4 = Step4(input);", "run_4 = Ours(input);\n  int mine = 1;")})
        world.clash = world.upstream("Clash", {A: [edit("run_4", "Theirs"), edit("stop_4", "Theirs")]})

    def second_stop(self, world, edits, *words):
        world.patch("second", {A: edits})
        begin(world)
        return rebase(world, *words).text.partition("Stopped at second")[2]

    @pytest.mark.parametrize(
        ("words", "cause"),
        [
            (["--take", "upstream", "--continue"], "your resolution of first"),
            (["--drop"], "dropping first"),
            (["--retire", "first"], "retiring first"),
        ],
    )
    def test_it_names_that_patch_and_not_upstream(self, world, words, cause):
        stop = self.second_stop(world, ("mine = 1", "mine = 2"), *words)
        assert f"{cause} changed these lines in Run" in stop
        assert "upstream changed" not in stop and world.clash[:10] not in stop
        assert cause in rebase(world, "--show", "--json").json["patches"][1]["conflicts"][0]["why"]

    def test_a_conflict_elsewhere_in_the_file_is_still_upstreams(self, world):
        stop = self.second_stop(world, edit("stop_4", "Ours"), "--take", "upstream", "--continue")
        assert "upstream changed the same lines in Stop" in stop and "resolution of" not in stop
        assert world.clash[:10] in stop

    def test_both_are_named_where_both_changed_the_lines(self, world):
        world.upstream("More", {A: edit("run_5", "Theirs")})
        edits = ("mine = 1;\n  int run_5 = Step5", "mine = 2;\n  int run_5 = Ours")
        assert "upstream and your resolution of first" in self.second_stop(
            world, edits, "--take", "upstream", "--continue"
        )


def test_a_file_that_a_resolved_patch_made_as_written_is_not_blamed_on_the_resolution(world):
    world.patch("first", {A: edit("run_4", "Ours"), "made.cc": source("Made")})
    world.patch("second", {"xla/new.cc": Moved("made.cc")})
    world.upstream("Clash", {A: edit("run_4", "Theirs"), "xla/new.cc": source("Another")})
    begin(world)
    assert "upstream has another file at this path" in rebase(world, "--take", "patch", "--continue").text


class TestUpstreamsSide:
    def test_it_is_shown_where_upstream_deleted_the_lines(self, world):
        world.patch("p", {A: edit("run_4", "Ours")})
        world.upstream("Delete", {A: ("  int run_4 = Step4(input);\n", "")})
        assert "upstream | - int run_4 = Step4" in begin(world).text

    def test_it_is_shown_for_every_file_and_what_it_removes_does_not_hide_what_it_adds(self, world):
        files = [f"xla/file{number}.cc" for number in range(6)]
        world.tip = world.base = world.upstream("Add", dict.fromkeys(files, source("Run")))
        world.patch("p", dict.fromkeys(files, edit("run_4", "Ours")))
        world.upstream("Rewrite", dict.fromkeys(files, source(function("Run", "return Theirs(input);"))))
        assert begin(world).out.count("+  return Theirs(input);") == 6


def options(*fields, next_id):
    lines = "".join(f"  bool {name} = {number};\n\n" for name, number in fields)
    return f'syntax = "proto3";\n\nmessage Options {{\n{lines}  // Next id: {next_id}\n}}\n'


class TestAClashInAFileThatConflicts:
    """Both sides add field 4, in different places, and the only conflict is in the comment."""

    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        stock = [("a", 1), ("b", 2), ("c", 3)]
        world.tip = world.base = world.upstream("Add", {PROTO: options(*stock, next_id=4)})
        world.patch("flag", {PROTO: options(("ours", 4), *stock, next_id=5)})
        world.patch("later", {B: edit("other_4", "Ours")})
        theirs = options(*stock[:2], ("theirs", 4), ("more", 5), stock[2], next_id=6)
        world.upstream("Clash", {PROTO: theirs, B: edit("other_4", "Theirs")})
        world.text = world.root / "pr.md"
        world.stop = begin(world, "--pr-text", world.text, "--json").json

    def test_it_is_named_at_the_stop_after_it_and_at_the_review(self, world):
        [clash] = world.stop["patches"][0]["clashes"]
        assert (clash["method"], clash["path"]) == ("duplicate", PROTO)
        for words in (["--show"], ["--take", "upstream"], ["--continue"], ["--take", "patch", "--continue"]):
            assert rebase(world, *words).text.count(f"clash {PROTO} the number 4") == 1

    def test_once_accepted_it_is_still_named_in_the_summary_and_the_pull_request(self, world):
        rebase(world, "--take", "upstream", "--continue", "--accept-review")
        assert (
            f"Accepted in flag: clash {PROTO} the number 4"
            in rebase(world, "--take", "patch", "--continue", code=0).text
        )
        assert f"## Clashes that were accepted\n\n- `flag`, in {PROTO}" in world.text.read_text()

    def test_once_mended_it_is_gone(self, world):
        write(scratch(world, "flag"), {PROTO: ("ours = 4", "ours = 6")})
        rebase(world, "--take", "upstream", "--continue")
        assert "Accepted" not in rebase(world, "--take", "patch", "--continue", code=0).text
        assert "Clashes" not in world.text.read_text()


def test_a_clash_that_the_resolution_itself_makes_is_found_also_when_it_is_reused(world):
    world.patch("p", {A: edit("run_4", "Ours")})
    world.upstream("Clash", {A: edit("run_4", "Theirs")})
    begin(world)
    resolve(world, "p", A, "int run_4 = Theirs(input);\n  int run_4 = Ours(input);")
    rebase(world, "--continue")
    rebase(world, "--abort", code=0)
    [patch] = begin(world, "--json").json["patches"]
    assert (patch["result"], [clash["method"] for clash in patch["clashes"]]) == ("needs-review", ["duplicate"])


class TestRewrittenNames:
    @pytest.fixture(autouse=True)
    def _moved_headers(self, world):
        headers = {f"xla/{name}.h": f"#pragma once\nint {name}(int);\nint {name}Too(int);\n" for name in ("one", "two")}
        includes = "".join(f'#include "{path}"\n' for path in headers)
        world.tip = world.base = world.upstream("Add", headers | {B: includes + source("Other")})
        world.patch("p", {A: ("namespace xla {", f"{includes}\nnamespace xla {{"), C: edit("third_4", "Ours")})
        moves = {path.replace("xla/", "xla/hlo/"): Moved(path) for path in headers}
        world.upstream("Move", moves | {B: includes.replace("xla/", "xla/hlo/") + source("Other")})
        world.text = world.root / "pr.md"

    def listed(self, world):
        section = world.text.read_text().partition("## Names that were rewritten")[2].partition("##")[0]
        return [name for name in ("one", "two") if f"now uses xla/hlo/{name}.h" in section]

    def test_the_pull_request_lists_each(self, world):
        begin(world, "--accept-review", "--pr-text", world.text, code=0)
        assert self.listed(world) == ["one", "two"]

    def test_in_a_patch_that_was_resolved_by_hand_it_lists_those_that_the_user_kept(self, world):
        world.upstream("Clash", {C: edit("third_4", "Theirs")})
        begin(world, "--pr-text", world.text)
        write(scratch(world, "p"), {A: ('#include "xla/hlo/two.h"\n', "")})
        rebase(world, "--take", "patch", "--continue", code=0)
        assert self.listed(world) == ["one"]
