"""Recognising what upstream took, and not being fooled by what merely looks like it."""

import pytest
from world import Script, function, source

A, B = "xla/a.cc", "xla/b.cc"
SUBJECT = "Reject inputs past the limit"
AT, ELSEWHERE = "  int run_3 =", "  int run_8 ="
GUARD = """\
  const int limit = DeviceLimit(input) * 2;
  if (input > limit && !AllowOversize()) {
    ReportOversize(input, limit);
    return Fail("input is past the limit");
  }
"""
SECOND = ("stop_4 = Step4(input)", "stop_4 = Clamp(Step4(input), 0, kLargestStop)")


def insert(text, at=AT):
    return at, text + at


@pytest.fixture
def world(world):
    world.start({A: source("Run", "Stop"), B: source("Other")}).patch("p", {A: insert(GUARD)}, subject=SUBJECT)
    world.upstream("Before", {A: ("stop_1 = Step1", "stop_1 = Leap")})
    return world


def outcome(world, index=0):
    patch = world.status()["patches"][index]
    return patch["verdict"], patch["commit"]


TAKEN = {
    "as it is": ("Import", {A: insert(GUARD)}),
    "squashed with other work": (
        "Import",
        {A: [insert(GUARD), ("Step8(input);\n  return stop", "Hop();\n  return stop")], B: None},
    ),
    "reformatted": (
        "Import",
        {A: insert("  // A comment.\n" + GUARD.replace(" && ", " &&\n      ").replace(" * ", "*"))},
    ),
    "in another place, so that it still applies": ("Import", {A: insert(GUARD, ELSEWHERE)}),
    "reworked in review": (
        f"PR #7: Safety\n\n{SUBJECT}",
        {A: insert(GUARD.replace("* 2", "* kSlack").replace("Fail", "Abort"))},
    ),
}


@pytest.mark.parametrize("how", TAKEN)
def test_a_taken_patch_is_recognised_with_its_commit_and_not_applied_again(world, how):
    commit = world.upstream(*TAKEN[how])
    world.upstream("After", {A: ("stop_2 = Step2", "stop_2 = Leap")})
    assert outcome(world) == ("upstreamed", commit)
    assert "% of the patch after it" in world.status()["patches"][0]["evidence"][0]
    assert world.carried(A).count("ReportOversize") == 1


def test_a_patch_that_was_edited_since_is_still_taken(world):
    commit = world.upstream("Import", {A: insert(GUARD)})
    world.upstream("Rework", {A: [("DeviceLimit(input) * 2", "Budget()"), ('Fail("input is past the limit")', "-1")]})
    assert outcome(world) == ("upstreamed", commit)


@pytest.mark.parametrize("message", ["Reverts abc123", "Fix the build"])
def test_a_revert_is_noticed_and_a_second_target_tree_too(world, message):
    taken = world.upstream("Import", {A: insert(GUARD)})
    reverted = world.upstream(message, {A: (GUARD, "")})
    [patch] = world.status()["patches"]
    assert (patch["verdict"], patch["taken_by"]["commit"], patch["reverted_by"]["commit"]) == ("clean", taken, reverted)
    assert "took it, then reverted it" in world.run("status").text
    again = world.upstream("Import again", {A: insert(GUARD)})
    assert outcome(world) == ("upstreamed", again)


def test_a_patch_that_upstream_took_and_then_moved_away_is_not_clean(world):
    world.upstream("Import", {A: insert(GUARD)})
    world.upstream("Extract", {A: [(GUARD, ""), ("Step8(input);\n  return run", "Guarded(input);\n  return run")]})
    assert outcome(world)[0] == "review"


@pytest.mark.parametrize("message", ["Import", f"PR #7: {SUBJECT}"])
def test_a_part_that_upstream_left_out_is_still_carried(world, message):
    world.patch("p", {A: [insert(GUARD), SECOND]}, subject=SUBJECT, on=world.base)
    commit = world.upstream(message, {A: insert(GUARD.replace("limit && ", "limit &&\n      "), ELSEWHERE)})
    assert outcome(world) == ("partial", commit)
    text = world.carried(A)
    assert text.count("ReportOversize") == text.count("kLargestStop") == 1


def test_a_left_out_part_that_conflicts_is_not_dropped(world):
    world.patch("p", {A: [insert(GUARD), SECOND]}, subject=SUBJECT, on=world.base)
    world.upstream(f"PR #7: {SUBJECT}", {A: insert(GUARD)})
    commit = world.upstream("Other", {A: ("stop_4 = Step4(input)", "stop_4 = 4")})
    assert outcome(world) == ("conflict", commit)


def test_one_upstream_line_does_not_count_for_two_of_ours(world):
    wait = "  WaitForDevice(input, kTimeout);\n"
    world.patch("p", {A: [insert(wait), insert(wait, ELSEWHERE)]}, subject=SUBJECT, on=world.base)
    world.upstream(f"PR #7: {SUBJECT}", {A: insert(wait)})
    assert outcome(world)[0] == "partial"
    assert world.carried(A).count(wait) == 2


def test_a_patch_that_only_reorders_lines_is_taken_only_when_upstream_does_that(world):
    line = "  int run_2 = Step2(input);\n"
    reorder = {A: [(line, ""), insert(line, ELSEWHERE)]}
    world.patch("p", reorder, subject=SUBJECT, on=world.base)
    world.upstream(f"PR #7: {SUBJECT}", {A: ("run_5 = Step5", "run_5 = Leap")})
    assert outcome(world)[0] == "merged"
    commit = world.upstream("Reorder", reorder)
    assert outcome(world) == ("upstreamed", commit)


def test_a_patch_taken_in_two_commits_is_taken(world):
    world.patch("p", {A: [insert(GUARD), SECOND]}, on=world.base)
    commits = world.upstream("One", {A: insert(GUARD, ELSEWHERE)}), world.upstream("Two", {A: SECOND})
    assert outcome(world) in [("upstreamed", commit) for commit in commits]


@pytest.mark.parametrize("message", ["Import", SUBJECT])
def test_the_same_edit_in_another_function_is_not_the_patch(world, message):
    world.upstream(message, {A: insert(GUARD, "  int stop_5 =")})
    assert outcome(world)[0] in ("clean", "review")
    assert world.carried(A).count("ReportOversize") == 2


def test_the_same_subject_with_other_content_is_not_the_patch(world):
    world.upstream(SUBJECT, {A: insert("  Unrelated();\n", ELSEWHERE)})
    assert outcome(world) == ("clean", None)


def test_a_small_patch_with_another_value_is_not_taken(world):
    world.patch("p", {A: ("Step3(input);\n  int run", "Step3(input, 2048);\n  int run")}, on=world.base)
    world.upstream("Tune", {A: ("Step3(input);\n  int run", "Step3(input, 4096);\n  int run")})
    assert outcome(world)[0] == "conflict"


def test_a_deletion_is_not_taken_when_its_function_only_moved(world):
    world.patch("p", {A: ("  int run_4 = Step4(input);\n", "")}, on=world.base)
    world.upstream("Move", {A: (function("Run"), ""), B: source("Other", "Run")})
    assert outcome(world)[0] == "review"
    assert "run_4" not in world.carried(B)


@pytest.mark.parametrize("change", [{B: None}, {B: Script(source("Other"))}, {"new.bin": b"\0"}])
def test_a_change_with_no_text_gets_its_commit_too(world, change):
    world.patch("p", change, on=world.base)
    commit = world.upstream("The same", change)
    world.upstream("After", {"other": "x\n"})
    assert outcome(world) == ("upstreamed", commit)


def test_a_patch_on_top_of_a_taken_one_carries(world):
    world.patch("more", {A: ("* 2", "* 3")})
    world.upstream("Import", {A: insert(GUARD)})
    assert world.verdicts() == {"p": "upstreamed", "more": "clean"}


def test_a_patch_that_undoes_part_of_a_failed_one_is_blocked_and_not_taken(world):
    world.patch("less", {A: ("    ReportOversize(input, limit);\n", "")})
    world.upstream("Drop", {A: (function("Run"), "")})
    assert world.verdicts() == {"p": "conflict", "less": "blocked"}


def test_a_backport_is_carried_from_its_own_base_until_upstream_is_reached(world):
    parent = world.upstream("Nearby", {B: ("other_2 = Step2", "other_2 = Leap")})
    commit = world.upstream("A fix", {B: ("other_4 = Step4", "other_4 = Fixed")})
    world.patch("fix", {B: ("other_4 = Step4", "other_4 = Fixed")}, on=parent, base=parent)
    world.run("apply")
    assert "Fixed" in world.read(B) and "Leap" not in world.read(B)
    assert outcome(world, 1) == ("upstreamed", commit)
