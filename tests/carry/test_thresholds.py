"""A case on each side of every threshold that has a say in a verdict, where no other test has one."""

import pytest
from one_file import carry
from world import function, source

A, SUBJECT = "xla/a.cc", "Reject inputs past the limit"
LINES = [f"  Check{n}(Value{n}(), kLimit{n});\n" for n in range(20)]


def insert(lines, at="  int run_3 ="):
    return at, "".join(lines) + at


def verdict(world):
    patch = world.status()["patches"][0]
    return patch["suggestion"] or patch["verdict"]


@pytest.mark.parametrize(
    ("taken", "rest", "message", "expected"),
    [
        (13, LINES[13:], SUBJECT, "retire"),
        (11, LINES[11:], SUBJECT, "partial"),
        (17, LINES[17:], "Import", "partial"),
    ],
)
def test_an_edit_that_a_commit_left_out_counts_by_its_size(world, taken, rest, message, expected):
    world.start({A: source("Run", "Stop")})
    world.patch("p", {A: [insert(LINES[:taken]), insert(rest, "  int stop_3 =")]}, subject=SUBJECT)
    world.upstream(message, {A: insert(LINES[:taken])})
    assert verdict(world) == expected


@pytest.mark.parametrize(("subject", "expected"), [("Fix", "partial"), ("Fix the limit", "retire")])
def test_a_subject_of_one_short_word_names_no_patch(world, subject, expected):
    world.start({A: source("Run")}).patch("p", {A: insert(LINES)}, subject=subject)
    world.upstream(subject, {A: insert(LINES[:13])})
    assert verdict(world) == expected


@pytest.mark.parametrize(("count", "expected"), [(9, "clean"), (12, "review")])
def test_a_commit_resembles_a_patch_when_it_has_half_of_it(world, count, expected):
    world.start({A: source("Run")}).patch("p", {A: insert(LINES)})
    world.upstream("Other work", {A: insert(LINES[:count], "  int run_8 =")})
    assert verdict(world) == expected


@pytest.mark.parametrize(("changed", "expected"), [(1, "merged"), (5, "review")])
def test_a_renamed_function_is_the_same_only_if_it_kept_its_body(changed, expected):
    base = function("Run")
    theirs = base.replace("int Run(", "int Walk(").replace("= Step", "= Leap", changed)
    assert carry(A, base.encode(), base.replace("Step8", "Ours").encode(), theirs.encode()).verdict == expected


@pytest.mark.parametrize(
    ("call", "expected"), [("Put(one, two, three, four", "review"), ("x[0] = *y + Z(w", "conflict")]
)
def test_words_are_merged_only_into_a_line_that_kept_half_of_its_own(call, expected):
    base = b"void F() {\n  Set(one, two, three, four, 4);\n}\n"
    theirs = base.replace(b"Set(one, two, three, four", call.encode())
    assert carry(A, base, base.replace(b"4)", b"8)"), theirs).verdict == expected


@pytest.mark.parametrize(("left", "expected"), [(2, "merged"), (10, "conflict")])
def test_a_file_has_moved_from_behind_a_stub_only_if_little_of_it_stayed(world, left, expected):
    lines = [f"int value_{n};\n" for n in range(20)]
    world.start({A: "".join(lines)}).patch("p", {A: ("value_15", "ours")})
    world.upstream("Move", {A: "".join(lines[:left]), "xla/new/a.cc": "".join(lines)})
    assert verdict(world) == expected


@pytest.mark.parametrize(("shared", "expected"), [(12, "review"), (5, "conflict")])
def test_a_new_file_is_no_guess_at_a_deleted_one_unless_it_has_a_fifth_of_it(world, shared, expected):
    lines = [f"int value_{n};\n" for n in range(40)]
    world.start({A: "".join(lines)}).patch("p", {A: ("value_2;", "ours;")})
    world.upstream(
        "Replace", {A: None, "xla/b.cc": "".join(lines[:shared]) + "".join(lines[shared:]).replace("value", "x")}
    )
    assert verdict(world) == expected
