import pytest
from world import Moved, function, git, source

OLD, NEW = "xla/service/pass.cc", "xla/hlo/pass.cc"
LICENCE = "/* Licence.\n" + "".join(f"Clause {n} of the licence.\n" for n in range(30)) + "*/\n"
CODE = LICENCE + source("Run", "Plan", "Stop")
EDIT = ("  int plan_5", "  Ours();\n  int plan_5")


@pytest.fixture
def world(world):
    world.start({OLD: CODE, "xla/cpu/pass.cc": CODE.replace("Run", "Walk"), "xla/util.cc": source("Help")})
    world.patch("p", {OLD: EDIT})
    return world


def outcome(world, *args):
    [patch] = world.status(*args)["patches"]
    return patch["verdict"], patch["files"], patch["commit"]


def test_a_file_renamed_several_times_and_rewritten_between_is_followed(world):
    first = world.upstream("Move", {"xla/one.cc": Moved(OLD)})
    world.upstream("Rewrite", {"xla/one.cc": (function("Run"), function("Jump") + function("Skip"))})
    world.upstream("Rewrite", {"xla/one.cc": (function("Stop"), function("Halt") + function("Quit"))})
    world.upstream("Move again", {NEW: Moved("xla/one.cc")})
    assert outcome(world) == ("merged", [NEW], first)
    assert "Ours();\n  int plan_5" in world.carried(NEW)


def test_a_file_renamed_and_heavily_edited_at_once_is_carried_for_review(world):
    commit = world.upstream("Rework", {OLD: None, "xla/hlo/planner.cc": source("Jump", "Plan", "Halt", "Quit")})
    assert outcome(world) == ("review", ["xla/hlo/planner.cc"], commit)


@pytest.mark.parametrize("in_two_commits", [False, True])
def test_a_forwarding_header_is_passed_over(world, in_two_commits):
    stub = {OLD: f'{LICENCE}#include "{NEW}"\n'}
    if in_two_commits:
        world.upstream("Copy", {NEW: CODE})
    commit = world.upstream("Forward", stub if in_two_commits else stub | {NEW: CODE + "// Moved.\n"})
    assert outcome(world) == ("merged", [NEW], commit)


def test_a_new_file_that_takes_the_old_path_is_not_patched(world):
    world.upstream("Move", {NEW: Moved(OLD)})
    world.upstream("A namesake", {OLD: CODE.replace("run_", "new_")})
    assert outcome(world)[:2] == ("merged", [NEW])


def test_a_deleted_file_is_not_confused_with_a_namesake_that_moved(world):
    commit = world.upstream("Drop one, move the other", {OLD: None, NEW: Moved("xla/cpu/pass.cc")})
    assert outcome(world) == ("conflict", [OLD], commit)


def test_a_shared_licence_does_not_make_a_move(world):
    world.upstream("Replace", {OLD: None, NEW: LICENCE + source("Other")})
    assert outcome(world)[0] == "conflict"


def test_a_function_is_followed_into_another_file_and_on_from_there(world):
    commit = world.upstream("Split", {OLD: (function("Plan"), ""), "xla/util.cc": source("Help", "Plan")})
    world.upstream("Move", {"xla/tools.cc": Moved("xla/util.cc")})
    assert outcome(world) == ("review", ["xla/tools.cc"], commit)
    assert "Ours();\n  int plan_5" in world.carried("xla/tools.cc")


def test_the_edits_of_functions_that_stayed_are_kept_beside_that_of_one_that_moved(world):
    world.entries, world.tip = [], world.base
    world.patch("p", {OLD: [EDIT, ("  int run_2", "  Stays();\n  int run_2")]})
    world.upstream("Split", {OLD: (function("Plan"), ""), "xla/util.cc": source("Help", "Plan")})
    assert outcome(world)[:2] == ("review", [OLD, "xla/util.cc"])
    assert "Stays();\n  int run_2" in world.carried(OLD)
    assert "Ours();\n  int plan_5" in world.carried("xla/util.cc")


def test_a_moved_function_that_then_breaks_is_blamed_on_the_later_commit(world):
    world.upstream("Split", {OLD: (function("Plan"), ""), "xla/util.cc": source("Help", "Plan")})
    commit = world.upstream("Drop it", {"xla/util.cc": source("Help")})
    world.upstream("Later", {OLD: ("run_1 = Step1", "run_1 = Leap")})
    assert outcome(world) == ("conflict", [OLD], commit)


def test_a_deleted_function_is_not_found_in_a_file_that_always_had_its_namesake(world):
    world.upstream("Drop it", {OLD: (function("Plan"), ""), "xla/cpu/pass.cc": ("stop_1 = Step1", "stop_1 = Leap")})
    assert outcome(world)[0] == "conflict"


def test_a_function_moved_within_its_file_is_followed(world):
    world.upstream("Reorder", {OLD: LICENCE + source("Run", "Stop", "More", "Plan")})
    assert "Ours();\n  int plan_5" in world.carried(OLD)


def test_a_hunk_does_not_land_in_a_twin_of_a_deleted_function(world):
    body = ("Open();", "Read();", "Parse();", "Check();", "Close();", "return 0;")
    world.base = world.tip = world.upstream("Twins", {OLD: source(function("Cpu", *body), function("Gpu", *body))})
    world.entries = []
    twins = source(function("Cpu", *body), function("Gpu", *body[:3], "Ours();", *body[3:]))
    world.patch("p", {OLD: twins})
    world.upstream("Drop the GPU", {OLD: source(function("Cpu", *body))})
    assert outcome(world)[0] == "conflict"


def test_a_new_file_follows_its_folder_and_later_patches_find_it(world):
    world.patch("adds", {"xla/service/extra.cc": source("Extra")})
    world.patch("edits", {"xla/service/extra.cc": ("Step3", "Leap")})
    world.upstream("Move the folder", {NEW: Moved(OLD)})
    assert world.verdicts() == {"p": "merged", "adds": "review", "edits": "merged"}
    assert "Leap" in world.carried("xla/hlo/extra.cc")


def test_an_older_revision_is_reached_by_undoing_moves(world):
    oldest = world.base
    world.base = world.tip = moved = world.upstream("Move", {NEW: Moved(OLD)})
    world.patch("p", {NEW: EDIT})
    assert outcome(world, "--upstream", oldest) == ("merged", [OLD], moved)


def test_a_base_on_a_side_branch_reaches_upstream_through_the_fork_point(world):
    world.base = world.tip = world.commit_on(world.base, "Release", {"xla/release.cc": Moved(OLD)})
    world.patch("p", {"xla/release.cc": EDIT})
    world.upstream("Move", {NEW: Moved(OLD)})
    assert outcome(world)[:2] == ("merged", [NEW])


def test_a_shallow_clone_follows_a_move_and_says_what_it_lacks(world):
    world.upstream("Edit", {OLD: ("run_1 = Step1", "run_1 = Leap")})
    moved = world.upstream("Move", {NEW: Moved(OLD)})
    world.upstream("Later", {"other": "x\n"})
    folder = world.clone("shallow", "--depth=1", "--branch=main")
    git(folder, "fetch", "-q", "--depth=1", "origin", world.base)
    report = world.status(xla=folder)
    assert (report["patches"][0]["verdict"], report["patches"][0]["commit"]) == ("merged", None)
    assert "shallow" in report["missing"][0]
    report = world.status("--fetch", xla=folder)
    assert (report["patches"][0]["commit"], report["missing"]) == (moved, [])


def test_a_move_is_only_a_guess_when_two_new_files_resemble_the_old_one(world):
    copies = {NEW: CODE.replace("run_1 ", "one "), "xla/gpu/pass.cc": CODE.replace("run_2 ", "two ")}
    world.upstream("Fork it", {OLD: None, **copies})
    [patch] = world.status()["patches"]
    assert (patch["verdict"], patch["notes"][0]["method"]) == ("review", "guessed-move")


def test_a_function_that_was_copied_to_two_files_is_patched_in_neither(world):
    world.upstream("Split", {OLD: (function("Plan"), ""), "xla/one.cc": source("Plan"), "xla/two.cc": source("Plan")})
    assert outcome(world)[0] == "conflict"
