"""Recognising what upstream took, and not being fooled by what merely looks like it."""

import pytest
from world import Script, function, git, source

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
    assert not patch["suggestion"] or patch["verdict"] == "review"
    return patch["suggestion"] or patch["verdict"], patch["commit"]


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
}
PROBABLY_TAKEN = {
    "in another place, so that it still applies": ("Import", {A: insert(GUARD, ELSEWHERE)}),
    "reworked in review": (
        f"PR #7: Safety\n\n{SUBJECT}",
        {A: insert(GUARD.replace("* 2", "* kSlack").replace("Fail", "Abort"))},
    ),
}


@pytest.mark.parametrize("how", TAKEN | PROBABLY_TAKEN)
def test_a_taken_patch_is_recognised_with_its_commit_and_not_applied_again(world, how):
    commit = world.upstream(*(TAKEN | PROBABLY_TAKEN)[how])
    world.upstream("After", {A: ("stop_2 = Step2", "stop_2 = Leap")})
    assert outcome(world) == ("upstreamed" if how in TAKEN else "retire", commit)
    assert "% of the patch after it" in world.status()["patches"][0]["evidence"][0]
    assert world.carried(A).count("ReportOversize") == 1


def test_a_patch_that_was_edited_since_is_offered_for_retirement_with_the_difference(world):
    commit = world.upstream("Import", {A: insert(GUARD)})
    world.upstream("Rework", {A: [("DeviceLimit(input) * 2", "Budget()"), ('Fail("input is past the limit")', "-1")]})
    assert outcome(world) == ("retire", commit)
    assert (
        "-  const int limit = DeviceLimit(input) * 2;\n+  const int limit = Budget();"
        in world.status()["patches"][0]["difference"]
    )
    git(world.xla, "checkout", "-q", "--detach", "main")
    world.run("apply", code=1)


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


def test_a_part_that_upstream_left_out_is_still_carried(world):
    world.patch("p", {A: [insert(GUARD), SECOND]}, subject=SUBJECT, on=world.base)
    commit = world.upstream("Import", {A: insert(GUARD.replace("limit && ", "limit &&\n      "))})
    assert outcome(world) == ("partial", commit)
    text = world.carried(A)
    assert text.count("ReportOversize") == text.count("kLargestStop") == 1


def test_a_left_out_part_that_conflicts_is_not_dropped(world):
    world.patch("p", {A: [insert(GUARD), SECOND]}, subject=SUBJECT, on=world.base)
    world.upstream("Import", {A: insert(GUARD)})
    commit = world.upstream("Other", {A: ("stop_4 = Step4(input)", "stop_4 = 4")})
    assert outcome(world) == ("conflict", commit)


@pytest.mark.parametrize(("link", "verdict"), [("pull/7", "retire"), ("pull/8", "partial")])
def test_a_patch_whose_own_pull_request_left_a_part_out_is_offered_for_retirement(world, link, verdict):
    world.patch("p", {A: [insert(GUARD), SECOND]}, on=world.base, upstream=f"https://example.invalid/xla/{link}")
    commit = world.upstream("PR #7: Safety", {A: insert(GUARD)})
    assert outcome(world) == (verdict, commit)
    text = world.carried(A)
    assert text.count("ReportOversize") == text.count("kLargestStop") == 1


def test_a_part_that_upstream_took_and_then_reverted_is_carried_even_after_its_own_pull_request(world):
    world.patch("p", {A: [insert(GUARD), SECOND]}, subject=SUBJECT, on=world.base)
    world.upstream(f"PR #7: {SUBJECT}", {A: [insert(GUARD), SECOND]})
    world.upstream("Go back a little", {A: SECOND[::-1]})
    assert outcome(world)[0] == "partial"
    assert "kLargestStop" in world.carried(A)


@pytest.mark.parametrize(("named", "verdict"), [("#1, #2, #3 and #4", "retire"), ("#1, #2, #3, #4 and #5", "conflict")])
def test_a_backport_is_offered_for_retirement_once_every_pull_request_that_it_names_has_landed(world, named, verdict):
    def call(number, last):
        return insert(
            f"  Register{number}(input, kKind{number}, Size{number}(), {last});\n", f"  int run_{2 * number} ="
        )

    backport = [call(number, "nullptr") for number in range(1, 5)]
    world.patch("p", {A: [*backport, ("stop_1 = Step1", "stop_1 = Old")]}, subject=f"Backport {named}", on=world.base)
    commits = [world.upstream(f"PR #{number}: Part", {A: call(number, "stream")}) for number in range(1, 5)]
    assert outcome(world)[0] == verdict
    assert verdict == "conflict" or outcome(world)[1] == commits[-1]


@pytest.mark.parametrize("later", ["Step3(input);\n  int run", "Step3(input, kAuto);\n  int run"])
def test_a_value_that_upstream_took_and_then_changed_is_offered_unless_it_went_back(world, later):
    value = "Step3(input);\n  int run", "Step3(input, true);\n  int run"
    world.patch("p", {A: value}, subject=SUBJECT, on=world.base)
    taken = world.upstream(SUBJECT, {A: value})
    again = world.upstream("Think again", {A: (value[1], later)})
    assert outcome(world) == (("retire", taken) if "kAuto" in later else ("clean", again))


# How many of a patch's twenty lines a commit has word for word, what else speaks for it, and whether that is enough.
EVIDENCE = [
    (19, "nothing", True),
    (17, "nothing", False),
    (17, "author", True),
    (15, "author", False),
    (13, "subject", True),
    (10, "subject", False),
]


@pytest.mark.parametrize(("same", "evidence", "offered"), EVIDENCE)
def test_the_less_speaks_for_a_commit_the_more_of_the_patch_it_must_have(world, same, evidence, offered):
    lines = [f"  Check{n}(Value{n}(), kLimit{n});\n" for n in range(20)]
    world.patch("p", {A: insert("".join(lines))}, subject=SUBJECT, on=world.base)
    if evidence != "author":
        world.file_of("p").write_text(world.file_of("p").read_text().replace("Test <test@", "Other <other@"))
    world.upstream(SUBJECT if evidence == "subject" else "Import", {A: insert("".join(lines[:same]))})
    assert outcome(world)[0] == ("retire" if offered else "partial")


def test_a_small_patch_is_not_offered_for_being_nearly_the_same(world):
    world.patch("p", {A: insert("  Set(input, One(), Two(), Three(), Four(), Five(), kOn);\n")}, on=world.base)
    world.upstream("Import", {A: insert("  Set(input, One(), Two(), Three(), Four(), Five(), kOff);\n")})
    assert outcome(world)[0] == "review"


def test_a_function_that_upstream_defines_in_another_form_is_never_defined_twice(world):
    world.patch("p", {A: insert(function("Extra", "Prepare();", "return 1;"), "int Stop(")}, on=world.base)
    world.upstream("Add it", {A: insert(function("Extra", "return Other(2);"), "int Run(")})
    assert world.status()["patches"][0]["conflicts"][0]["why"] == "upstream defines Extra too"


def test_deleting_a_function_is_not_done_by_moving_it_to_another_file(world):
    world.patch("p", {A: (function("Run"), "")}, on=world.base)
    moved = world.upstream("Move", {A: (function("Run"), ""), B: source("Other", "Run")})
    assert outcome(world)[0] != "upstreamed"
    world.upstream("Delete", {B: source("Other")})
    assert outcome(world) == ("upstreamed", moved)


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
    commits = world.upstream("One", {A: insert(GUARD)}), world.upstream("Two", {A: SECOND})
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


@pytest.mark.parametrize("rest", [{B: None}, {B: Script(source("Other"))}, {B: None, "xla/c.cc": source("Other")}])
def test_a_patch_is_not_upstreamed_while_its_deletion_mode_or_rename_is_not(world, rest):
    world.patch("p", {A: insert(GUARD), **rest}, on=world.base)
    world.upstream("Import", {A: insert(GUARD)})
    assert world.verdicts() != {"p": "upstreamed"}
    world.upstream("The rest", rest)
    assert world.verdicts() == {"p": "upstreamed"}
