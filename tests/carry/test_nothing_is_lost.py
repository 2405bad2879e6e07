"""Accepting every review must never drop an edit that upstream lacks."""

import pytest
from world import function, git, source

A, B = "xla/a.cc", "xla/b.cc"
SUBJECT = "Reject inputs past the limit"
GUARD = "".join(f"  Check{n}(Value{n}(), kLimit{n});\n" for n in range(12))
REWORKED = GUARD.replace("kLimit3", "kMost")
PASS = "  pipeline.AddPass<Merger>(limit);\n"
PASSES = function("Passes", "pipeline.AddPass<Inliner>();", PASS.strip(), "pipeline.AddPass<Sweeper>();", "return 0;")
BRANCHES = (
    "void Init() {\n#if CUDA\n  LoadCuda();\n  WarmCuda();\n#elif ROCM\n  LoadRocm();\n  WarmRocm();\n#endif\n}\n"
)
BUILD = """\
cc_library(
    name = "runtime",
    deps = select({
        ":cuda": [
            ":cuda_base",
        ],
        ":rocm": [
            ":rocm_base",
        ],
    }),
)
"""


def above(line, text):
    return line, text + line


def report(world, index=0):
    return world.status()["patches"][index]


@pytest.fixture
def world(world):
    return world.start({A: source("Run", "Stop", PASSES), B: source("Other"), "init.cc": BRANCHES, "BUILD": BUILD})


LEFT_OUT = {
    "a replaced line": (A, ("stop_4 = Step4", "stop_4 = Ours")),
    "a small addition in the same function": (A, above("  int run_7 =", "  Ours();\n")),
    "an edit in another file": (B, above("  int other_7 =", "  Ours();\n")),
    "a new file": ("xla/c.cc", "int Ours();\n"),
    "a dep": ("BUILD", above('            ":rocm_base"', '            ":Ours",\n')),
}


@pytest.mark.parametrize("case", LEFT_OUT)
def test_accepting_an_offer_carries_the_edit_that_upstream_never_made(world, case):
    path, edit = LEFT_OUT[case]
    guard = above("  int run_3 =", GUARD)
    world.patch("p", {A: [guard, edit]} if path == A else {A: guard, path: edit}, subject=SUBJECT)
    world.upstream(f"PR #7: {SUBJECT}", {A: above("  int run_3 =", REWORKED)})
    patch = report(world)
    assert (patch["suggestion"], patch["leftover"]) == ("retire", [path])
    assert "Ours" in world.carried(path)
    assert world.read(A).count("Check0(") == 1


def test_a_reworked_patch_leaves_nothing_over(world):
    world.patch("p", {A: [above("  int run_3 =", GUARD), ("stop_4 = Step4", "stop_4 = Ours")]}, subject=SUBJECT)
    world.upstream(SUBJECT, {A: [above("  int run_4 =", REWORKED), ("stop_4 = Step4", "stop_4 = Theirs")]})
    patch = report(world)
    assert (patch["suggestion"], patch["leftover"]) == ("retire", [])


def test_a_leftover_that_conflicts_stops_even_those_who_accept_every_review(world):
    world.patch("p", {A: [above("  int run_3 =", GUARD), ("stop_4 = Step4", "stop_4 = Ours")]}, subject=SUBJECT)
    world.upstream(SUBJECT, {A: above("  int run_3 =", REWORKED)})
    world.upstream("Other work", {A: ("stop_4 = Step4", "stop_4 = Theirs")})
    git(world.xla, "checkout", "-q", "--detach", "main")
    world.run("apply", "--accept-review", code=1)
    world.run("rebase", "--onto", "main", "--accept-review", code=1)


def test_a_rebase_that_accepts_every_review_keeps_the_leftover_as_the_patch(world):
    world.patch("p", {A: [above("  int run_3 =", GUARD), ("stop_4 = Step4", "stop_4 = Ours")]}, subject=SUBJECT)
    world.upstream(SUBJECT, {A: above("  int run_3 =", REWORKED)})
    world.run("rebase", "--onto", "main", "--accept-review")
    assert world.verdicts() == {"p": "clean"}
    assert "+  int stop_4 = Ours" in world.file_of("p").read_text() and "+  Check" not in world.file_of("p").read_text()


FLUSH, DEP = "  FlushCaches();\n", '            ":cache_flusher",\n'
NO_COUNTERPART = {
    "another #if": ("init.cc", above("#endif", FLUSH), above("#elif", FLUSH)),
    "a new #if": (A, above("  int run_3", FLUSH), above("  int run_3", f"#if CUDA\n{FLUSH}#endif\n")),
    "a new return": (A, above("  int run_3", FLUSH), above("  int run_3", f"  if (!Debug()) return 0;\n{FLUSH}")),
    "another select": ("BUILD", above('            ":rocm_base"', DEP), above('            ":cuda_base"', DEP)),
}


@pytest.mark.parametrize("message", ["Other work", SUBJECT])
@pytest.mark.parametrize("case", NO_COUNTERPART)
def test_a_like_line_under_another_condition_does_not_stand_for_ours(world, case, message):
    path, ours, theirs = NO_COUNTERPART[case]
    world.patch("p", {path: ours}, subject=SUBJECT)
    world.upstream(message, {path: theirs})
    patch = report(world)
    assert patch["verdict"] != "upstreamed"
    assert not patch["suggestion"] or patch["leftover"] == [path]


LATE = function("Late", PASS.strip().replace("pipeline", "late"), "return 1;")
MOVES = {
    "to another function": [{A: [(PASS, ""), above("int Run(", LATE)]}],
    "to another file": [{A: (PASS, ""), B: above("int Other(", LATE)}],
    "and on again": [{A: (PASS, ""), B: above("int Other(", LATE)}, {B: (LATE, ""), "xla/c.cc": LATE}],
    "in two commits": [{A: (PASS, "")}, {A: above("int Run(", LATE)}],
}


@pytest.mark.parametrize("case", MOVES)
def test_a_deletion_conflicts_where_upstream_only_moved_the_line(world, case):
    world.patch("p", {A: [(PASS, "  // Not on our hardware.\n"), ("stop_4 = Step4", "stop_4 = Ours")]})
    world.patch("alone", {A: (PASS, "")}, on=world.base)
    for files in MOVES[case]:
        world.upstream("Run it later", files)
    for name in ("p", "alone"):
        [patch] = [patch for patch in world.status("--only", name)["patches"] if patch["name"] == name]
        assert (patch["verdict"], patch["suggestion"]) == ("conflict", None)
    assert "upstream moved the lines that the patch deletes" in patch["summary"]


def test_a_deletion_is_taken_although_another_commit_adds_its_like_elsewhere(world):
    world.patch("p", {A: (PASS, "")})
    commit = world.upstream("Drop the merger", {A: (PASS, ""), B: above("  int other_3", PASS.replace("Merger", "X"))})
    world.upstream("A new backend", {"xla/c.cc": LATE})
    assert (report(world)["verdict"], report(world)["commit"]) == ("upstreamed", commit)


def test_a_deletion_in_a_function_that_moved_is_carried_there(world):
    world.patch("p", {A: (PASS, "")})
    world.upstream("Move", {A: (PASSES, ""), B: above("int Other(", PASSES)})
    assert "Merger" not in world.carried(B)


NEXT_LINE = ("run_3 = Step3", "run_3 = Leap")


@pytest.mark.parametrize(
    ("later", "offered"),
    [([(FLUSH, "  DrainEveryQueue(stream);\n")], True), ([(FLUSH, ""), NEXT_LINE], False)],
    ids=["rewritten", "taken out"],
)
def test_a_patch_that_upstream_took_whole_is_offered_unless_nothing_stands_in_its_place(world, later, offered):
    world.patch("p", {A: above("  int run_3", FLUSH)})
    taken = world.upstream("Import", {A: above("  int run_3", FLUSH)})
    world.upstream("Rework", {A: later})
    patch = report(world)
    assert (patch["verdict"], bool(patch["suggestion"]), patch["commit"]) == ("review", offered, taken)
    assert (FLUSH in world.carried(A)) != offered


def test_a_part_that_upstream_took_and_then_reverted_is_left_over_although_the_rest_was_rewritten(world):
    taken = {A: [above("  int run_3", FLUSH), ("stop_4 = Step4", "stop_4 = Ours")]}
    world.patch("p", taken)
    world.upstream("Import", taken)
    world.upstream("No flush after all", {A: (FLUSH, "")})
    world.upstream("Rework", {A: ("stop_4 = Ours", "stop_4 = Theirs")})
    assert report(world)["leftover"] == [A]
    assert FLUSH in world.carried(A) and "Theirs" in world.read(A)


ONE = {A: [above("  int run_3 =", "  Ours();\n"), above("  int stop_3 =", "  Trace(input);\n")]}


@pytest.mark.parametrize(
    "second", [("Ours()", "Ours(2)"), ("  Trace(input);\n", ""), above("  Ours", "  if (!x) return 0;\n")]
)
def test_stacked_patches_that_upstream_took_verbatim_are_all_upstreamed(world, second):
    world.patch("p", ONE)
    world.patch("apart", {A: ("run_8 = Step8", "run_8 = Mine")})
    world.patch("q", {A: second})
    first = world.upstream("One", ONE)
    world.upstream("Two", {A: second})
    assert world.verdicts() == {"p": "upstreamed", "apart": "clean", "q": "upstreamed"}
    assert report(world)["commit"] == first
    assert world.verdicts("--skip", "q")["p"] != "upstreamed"


@pytest.mark.parametrize(("taken", "verdict"), [("Ours(2)", "upstreamed"), ("Ours(3)", "review")])
def test_stacked_patches_are_upstreamed_in_one_commit_only_if_it_has_their_result(world, taken, verdict):
    world.patch("p", {A: above("  int run_3 =", "  Ours();\n")})
    world.patch("q", {A: ("Ours()", "Ours(2)")})
    world.upstream("Both", {A: above("  int run_3 =", f"  {taken};\n")})
    assert world.verdicts()["p"] == verdict
