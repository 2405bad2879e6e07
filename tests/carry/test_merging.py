"""One small case for each way of merging: the verdict, and the text that results."""

import random

import pytest
from world import function, git, source, write

from xlapatch.carry.merge import merge

A = "xla/a.cc"
BODY = ("Prepare(input);", "int size = Measure(input, 4);", "Check(size);", "Log(size);", "Flush();", "return size;")
CODE = source(function("Run", *BODY), "Stop")
INCLUDES = '#include "a.h"\n#include "m.h"\n#include "z.h"\n\n' + CODE
BUILD = 'cc_library(\n    name = "lib",\n    deps = [\n        ":a",\n        ":k",\n        "//z",\n    ],\n)\n'


def after(line, new):
    return line, f"{line}\n{new}"


# The file, our edits, upstream's edits, the verdict, the method, and a text that the result must hold.
CASES = {
    "edits far apart": (CODE, ("Prepare(", "Set("), ("Step8", "Leap"), "clean", None, "  Set(input);\n"),
    "edits nearby": (CODE, ("Prepare(", "Set("), ("Check(", "Test("), "merged", "three-way", "  Set(input);\n"),
    "adjacent lines": (CODE, ("Check(", "Test("), ("Log(", "Say("), "review", "adjacent", "Test(size);\n  Say(size);"),
    "two insertions in one place": (
        CODE,
        after("Check(size);", "  Ours();"),
        after("Check(size);", "  Theirs();"),
        "review",
        "adjacent",
        "Check(size);\n  Theirs();\n  Ours();\n",
    ),
    "two words of one line": (
        CODE,
        (", 4)", ", 8)"),
        ("int size", "long size"),
        "review",
        "tokens",
        "long size = Measure(input, 8);",
    ),
    "reformatting": (
        CODE,
        (", 4)", ", 8)"),
        ("= Measure(input, 4)", "=\n      Measure(\n          input, 4)"),
        "review",
        "tokens",
        "=\n      Measure(\n          input, 8);",
    ),
    "a line inserted among renamed ones": (
        CODE,
        after("Check(size);", "  Ours();"),
        [("Check(size)", "XlaCheck(size)"), ("Log(size)", "XlaLog(size)")],
        "review",
        "tokens",
        "  XlaCheck(size);\n  Ours();\n  XlaLog(size);\n",
    ),
    "includes": (
        INCLUDES,
        after('#include "a.h"', '#include "b.h"'),
        after('#include "a.h"', '#include "c.h"'),
        "review",
        "list",
        '"a.h"\n#include "b.h"\n#include "c.h"\n#include "m.h"',
    ),
    "BUILD deps": (
        BUILD,
        after('":k",', '        ":m",'),
        ('        ":k",\n', '        "//b:k",\n'),
        "review",
        "list",
        '":a",\n        ":m",\n        "//b:k",\n        "//z",',
    ),
    "an include that upstream added elsewhere": (
        INCLUDES,
        [after('#include "z.h"', '#include "b.h"'), ("Log(", "Say(")],
        after('#include "a.h"', '#include "b.h"'),
        "partial",
        "already-there",
        '"z.h"\n\nnamespace',
    ),
    "the same include on both sides": (
        INCLUDES,
        [after('#include "a.h"', '#include "b.h"'), ("Log(", "Say(")],
        after('#include "a.h"', '#include "b.h"'),
        "merged",
        "three-way",
        '"a.h"\n#include "b.h"\n#include "m.h"',
    ),
    "one edit of two upstream": (
        CODE,
        [("Log(", "Say("), ("Step7", "Leap")],
        ("Log(", "Say("),
        "partial",
        "already-there",
        "Leap",
    ),
    "a renamed function": (CODE, ("Step7", "Leap"), ("int Stop(", "int Halt("), "merged", "three-way", "Leap"),
    "a function split in two": (
        CODE,
        after("stop_7 = Step7(input);", "  return 0;"),
        after("stop_2 = Step2(input);", "  return Rest(input);\n}\n\nint Rest(int input) {"),
        "review",
        "renamed-function",
        "Step7(input);\n  return 0;",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_method_gives_its_verdict_and_the_right_text(world, case):
    text, ours, theirs, verdict, method, expected = CASES[case]
    world.start({A: text}).patch("p", {A: ours})
    commit = world.upstream("Something else", {A: theirs})
    world.upstream("Unrelated", {"other": "x\n"})
    [patch] = world.status()["patches"]
    assert patch["verdict"] == verdict
    assert method in [note["method"] for note in patch["notes"]] if method else not patch["notes"]
    assert patch["commit"] == (commit if method else None)
    assert expected in world.carried(A)


CONFLICTS = {
    "one value set two ways": ((", 4)", ", 8)"), (", 4)", ", 16)")),
    "a line that upstream deleted": (("Log(", "Say("), ("  Log(size);\n", "")),
    "a line that upstream rewrote": (("Log(size)", "Log(size, 1)"), ("Log(size);", "total += Weigh(other) * size;")),
    "one variable defined two ways": (after("Flush();", "  int cap = 1;"), after("Flush();", "  int cap = Max();")),
    "a function that upstream deleted": (after("Check(size);", "  Ours();"), (function("Run", *BODY), "")),
}


@pytest.mark.parametrize("case", CONFLICTS)
def test_what_cannot_both_hold_is_a_conflict(world, case):
    ours, theirs = CONFLICTS[case]
    world.start({A: CODE}).patch("p", {A: ours})
    commit = world.upstream("Something else", {A: theirs})
    [patch] = world.status()["patches"]
    assert (patch["verdict"], patch["commit"], patch["conflicts"][0]["function"]) == ("conflict", commit, "Run")


def test_a_merge_that_depends_on_how_repeated_lines_pair_up_is_not_safe():
    base, ours, theirs = (
        text.replace("|", "\n").encode()
        for text in ("a|b|r|r|}|r|}|}||r|r|||", "c||r|}|}|r|}|r||r|r|||", "a|b|r|r||r|}|r|}|}||r|r|||")
    )
    assert [note.method.value for note in merge("f", base, ours, theirs).notes][-1] == "repeated-lines"


def random_edits(rng, lines, tag):
    """Like real code, this repeats its braces and blank lines. Each added line that matters is unique."""
    lines, added = list(lines), []
    for number in range(rng.randint(1, 4)):
        start = rng.randrange(len(lines) + 1)
        unique = [f"  {tag}{number}_{n}();\n" for n in range(rng.randint(0, 2))]
        lines[start : start + rng.choice([0, 0, 1, 2])] = unique + rng.sample(["  }\n", "\n"], rng.choice([0, 0, 1]))
        added += unique
    return "".join(lines).encode(), [line.encode() for line in added if line in lines]


def random_merges(count):
    rng = random.Random(20261225)
    for _ in range(count):
        base = [rng.choice([f"  base{n}();\n"] * 4 + ["  }\n", "\n"]) for n in range(rng.randint(3, 30))]
        yield "".join(base).encode(), *random_edits(rng, base, "ours"), *random_edits(rng, base, "theirs")


def test_where_this_merge_and_gits_are_both_clean_they_agree(tmp_path):
    compared = 0
    for base, ours, _, theirs, _ in random_merges(1500):
        if (merged := merge("f", base, ours, theirs)).safe:
            write(tmp_path, {"base": base, "ours": ours, "theirs": theirs})
            gits = git(tmp_path, "merge-file", "-p", "ours", "base", "theirs", check=False)
            if b"<<<<<<<" not in gits:
                compared += 1
                assert merged.data == gits, (base, ours, theirs)
    assert compared > 400


def test_no_added_line_of_either_side_vanishes_or_doubles():
    bold = 0
    for base, ours, our_lines, theirs, their_lines in random_merges(5000):
        if not (merged := merge("f", base, ours, theirs)).conflicts:
            bold += not merged.safe
            assert all(merged.data.count(line.strip()) == 1 for line in our_lines + their_lines), (base, ours, theirs)
    assert bold > 500


def test_the_sides_of_a_conflict_keep_a_byte_order_mark():
    [conflict] = merge("f", b"one\n", b"two \xff\n", "\ufeffthree\n".encode()).conflicts
    assert (conflict.base, conflict.ours, conflict.theirs) == ("one\n", "two \\xff\n", "\ufeffthree\n")
