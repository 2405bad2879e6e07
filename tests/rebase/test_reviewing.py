"""What a rebase shows, and that it takes nothing doubtful unasked."""

import pytest
from rebase.stops import A, B, C, begin, edit, entries, rebase, resolve, results, scratch, start
from world import Moved, function, git, source, write

GUARD = """\
  const int limit = DeviceLimit(input) * 2;
  if (input > limit && !AllowOversize()) {
    ReportOversize(input, limit);
    return Fail("input is past the limit");
  }
"""


@pytest.fixture
def world(world):
    return start(world)


def guarded(text=GUARD):
    return {A: ("  int run_3 =", text + "  int run_3 =")}


class TestADoubtfulFileBesideAConflict:
    @pytest.fixture(autouse=True)
    def _stopped(self, world):
        world.patch("p", {A: edit("run_4", "Ours"), B: None, C: edit("third_2", "Ours")})
        world.upstream("Clash", {A: edit("run_4", "Theirs"), B: edit("other_4", "Extended")})
        world.stop = begin(world).text
        resolve(world, "p", A, "ByHand();")

    def test_the_stop_gives_each_file_its_verdict(self, world):
        assert all(it in world.stop for it in (f"/{A}:7", f"review {B} upstream edited this file", f"clean {C}"))

    def test_continue_does_not_take_it_and_neither_does_a_remembered_resolution(self, world):
        assert "+ int other_4 = Extended" in rebase(world, "--continue").text
        rebase(world, "--abort", code=0)
        assert begin(world, "--json").json["patches"][0]["doubts"].keys() == {B}
        begin(world, "--accept", "p", code=0)
        assert "ByHand();" in world.carried(A) and not (world.xla / B).exists()

    def test_taking_upstreams_file_settles_it(self, world):
        rebase(world, "--take", "upstream", B, "--continue", code=0)
        assert "Extended" in world.carried(B)


class TestASuggestionToRetire:
    @pytest.fixture(autouse=True)
    def _reworked(self, world):
        world.patch("p", guarded(), subject="Reject inputs past the limit")
        reworked = GUARD.replace("* 2", "* kSlack").replace("Fail", "Abort")
        world.taken = world.upstream("PR #7: Safety\n\nReject inputs past the limit", guarded(reworked))
        world.upstream("Later", {B: edit("other_4", "Later")})

    def test_it_is_shown_with_the_commit_and_what_upstream_did_differently(self, world):
        text = begin(world).text
        assert all(
            it in text for it in ("would be retired", world.taken[:10], "+ const int limit = DeviceLimit(input) * kS")
        )
        assert "retired" not in entries(world)["p"]

    @pytest.mark.parametrize("words", [["--accept-review"], ["--accept", "p"], ["--retire", "p"]])
    def test_accepting_it_retires_the_patch_with_that_commit(self, world, words):
        begin(world, *words, code=0)
        assert entries(world)["p"]["retired"]["commit"] == world.taken

    def test_keep_declines_it_even_when_all_is_accepted(self, world):
        assert results(begin(world, "--keep", "p", "--accept-review", "--json")) == {"p": "needs-editing"}
        rebase(world, "--take", "patch", "--continue", code=0)
        assert "Fail(" in world.carried(A)


def test_any_patch_can_be_retired_by_name_and_the_next_command_repeats_that(world):
    world.patch("conflicts", {A: edit("run_4", "Ours")})
    world.patch("doubtful", {B: edit("other_4", "Ours")})
    world.upstream("Clash", {A: edit("run_4", "Theirs"), B: edit("other_5", "Theirs")})
    words = begin(world, "--retire", "conflicts").text.partition("Next: xlapatch rebase")[2].replace("\\", "").split()
    rebase(world, *words, code=0)
    assert world.verdicts() == {"conflicts": "off", "doubtful": "clean"}


def test_the_next_command_still_has_the_folder_of_resolutions(world):
    world.patch("conflicts", {A: edit("run_4", "Ours")})
    world.patch("doubtful", {B: edit("other_4", "Ours")})
    world.upstream("Clash", {A: edit("run_4", "Theirs"), B: edit("other_5", "Theirs")})
    shared = "--resolutions", world.root / "shared"
    begin(world, *shared)
    rebase(world, "--take", "patch", "--continue")
    rebase(world, "--abort", code=0)
    words = begin(world, *shared).text.partition("Next: xlapatch rebase")[2].replace("\\", "").split()
    rebase(world, *words, code=0)
    assert "run_4 = Ours" in world.carried(A)


def test_a_patch_that_upstream_took_and_reverted_is_named_with_both_commits(world):
    world.patch("p", guarded())
    taken, reverted = world.upstream("Import", guarded()), world.upstream("Revert", {A: (GUARD, "")})
    assert f"p: upstream took it in {taken[:10]}, then reverted it in {reverted[:10]}" in begin(world, code=0).text


def test_a_name_that_is_gone_is_shown_with_its_replacement(world):
    header, include = "#pragma once\nint Helper(int input);\nint Assistant(int input);\n", '#include "xla/old.h"\n'
    world.tip = world.base = world.upstream("Add", {"xla/old.h": header, B: include + source("Other")})
    world.patch("p", {A: ("namespace xla {", f"{include}\nnamespace xla {{")})
    world.upstream("Move", {"xla/hlo/new.h": Moved("xla/old.h"), B: ("xla/old.h", "xla/hlo/new.h")})
    text = begin(world).text
    assert "xla/old.h was removed by" in text and '+#include "xla/hlo/new.h"' in text


def test_a_stop_shows_only_its_own_patch_and_only_the_lines_that_differ(world):
    def body(word):
        return function("Run", *(f"{word if n == 20 else 'Same'}({n});" for n in range(40)))

    world.patch("doubtful", {B: edit("other_4", "Unrelated")})
    world.patch("p", {A: (function("Run"), body("Ours"))})
    world.upstream("Clash", {A: (function("Run"), body("Theirs")), B: edit("other_5", "Theirs")})
    stop = begin(world, "--keep", "p").out
    assert "patch | +  Ours(20);" in stop and "upstream | +  Theirs(20);" in stop
    assert "Same(30)" not in stop and "Unrelated" not in stop and len(stop.splitlines()) < 30
    assert "Same(30)" in rebase(world, "--show", "--full").out
    assert "Unrelated" in rebase(world, "--take", "patch", "--continue").out
    assert "Unrelated" not in rebase(world, "--continue").out


def test_the_summary_of_a_long_series_is_one_screen_and_the_interdiff_is_there_afterwards(world):
    assert "no rebase of this manifest" in rebase(world, "--interdiff", code=2).err
    text = source(*(f"Function{number}x" for number in range(30)))
    world.base = world.upstream("Add", {A: text})
    for number in range(30):
        old, new = (f"  int function{number}x_4 = {call}(input);\n" for call in ("Step4", "Ours"))
        line = text[: text.index(old)].count("\n") + 1
        world.raw_patch(
            f"a-patch-with-a-long-name-{number}", f"--- a/{A}\n+++ b/{A}\n@@ -{line} +{line} @@\n-{old}+{new}"
        )
    world.upstream("Move", {"xla/hlo/a.cc": Moved(A)})
    summary = begin(world, code=0).out
    assert "30 rewritten" in summary and "--interdiff" in summary and len(summary.splitlines()) <= 24
    assert rebase(world, "--interdiff", code=0).out.count("+in xla/hlo/a.cc") == 30


def test_notes_between_and_after_the_files_survive_a_rewrite(world):
    commit = world.commit_on(world.base, "Three", {A: edit("run_4", "Ours"), B: edit("other_4", "Ours"), "z": "x\n"})
    a, b, z = (git(world.xla, "diff", world.base, commit, "--", path).decode() for path in (A, B, "z"))
    world.raw_patch("p", f"Prose.\n\n{z}\n# Above b.\n{b}# Above a.\n{a}\nAt the end.\n")
    world.upstream("Move", {"xla/hlo/b.cc": Moved(B), A: edit("run_4", "Ours")})
    begin(world, "--accept-review", "--keep", "p", code=0)
    text = world.file_of("p").read_text()
    order = ["Prose.", "+++ b/z", "# Above b.\ndiff --git a/xla/hlo/b.cc", "# Above a.", "At the end."]
    assert sorted(order, key=text.index) == order and world.verdicts() == {"p": "clean"}
    git(world.xla, "checkout", "-q", "--detach", "main")
    git(world.xla, "apply", world.file_of("p"))


class TestAPatchThatUpstreamTookInPart:
    @pytest.fixture(autouse=True)
    def _taken(self, world):
        subject = "Reject inputs past the limit"
        world.patch("p", guarded() | {B: edit("other_4", "Clamp")}, subject=subject)
        world.taken = world.upstream(f"PR #7: {subject}", guarded(GUARD.replace("* 2", "* kSlack")))

    def test_accepting_the_offer_keeps_the_rest(self, world):
        assert f"nothing like some edits in {B}" in begin(world).text
        begin(world, "--accept-review", code=0)
        assert "Clamp" in world.carried(B) and "* 2" not in world.read(A)

    def test_a_correction_of_the_rest_does_not_bring_back_what_upstream_took(self, world):
        world.patch("stops", {C: edit("third_4", "Ours")})
        world.upstream("Clash", {C: edit("third_4", "Theirs")})
        begin(world, "--accept", "p")
        rebase(world, "--edit", "p")
        write(scratch(world, "p"), {B: ("Clamp", "Corrected")})
        rebase(world, "--continue")
        rebase(world, "--skip", code=0)
        assert "Corrected" in world.carried(B) and "* 2" not in world.read(A)

    def test_a_stop_at_it_names_the_commit_and_offers_to_retire_it(self, world):
        stop = begin(world, "--keep", "p").text
        assert f"took some or all of it in {world.taken[:10]}" in stop and "rebase --retire p" in stop


def test_a_patch_that_upstream_took_and_later_edited_is_offered_for_retirement_with_that_commit(world):
    world.patch("p", guarded())
    taken = world.upstream("Import", guarded())
    world.upstream("Rework", {A: [("DeviceLimit(input) * 2", "Budget().For(input)"), ("Fail(", "Abort(kCode, ")]})
    text = begin(world).text
    assert "would be retired" in text and taken[:10] in text
    begin(world, "--accept", "p", code=0)
    assert entries(world)["p"]["retired"]["commit"] == taken
