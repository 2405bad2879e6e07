"""An edit stays in the block that it was written for, however alike another is."""

import one_file
import pytest

from xlapatch.diffs.model import Hunk, Leniency
from xlapatch.diffs.place import place

LINES = ("Verify(hlo);", "int n = Count(hlo);", "Log(n);", "Note(n);", "Trace(n);", "Flush();", "return n;")


def body(indent, ours):
    lines = (*LINES[:5], *(["Ours();"] if ours else []), *LINES[5:])
    return "".join(f"{' ' * indent}{line}\n" for line in lines)


# The file's name, its frame, and a block that is told from its namesakes by one word.
KINDS = {
    "overload": ("a.cc", "{}", lambda word, ours: f"int Check(\n    const {word}& hlo) {{\n{body(2, ours)}}}\n\n"),
    "namespace": (
        "a.cc",
        "{}",
        lambda word, ours: (
            f"namespace {word} {{\n\nint Check(H hlo) {{\n{body(2, ours)}}}\n\n}}  // namespace {word}\n\n"
        ),
    ),
    "namespace with no closing comment": (
        "a.cc",
        "{}",
        lambda word, ours: f"namespace {word} {{\nint Check(H hlo) {{\n{body(2, ours)}}}\n}}\n\n",
    ),
    "class": (
        "a.h",
        "{}",
        lambda word, ours: f"class {word} {{\n public:\n  int Check() {{\n{body(4, ours)}  }}\n}};\n\n",
    ),
    "specialisation": (
        "a.cc",
        "{}",
        lambda word, ours: f"template <>\nint Check<{word}>(H hlo) {{\n{body(2, ours)}}}\n\n",
    ),
    "case": (
        "a.cc",
        "int Check(H hlo) {{\n  switch (kind) {{\n{}  }}\n}}\n",
        lambda word, ours: f"    case Kind::{word}:\n{body(6, ours)}",
    ),
    "condition": ("a.cc", "{}", lambda word, ours: f"#if {word}\nint Check(H hlo) {{\n{body(2, ours)}}}\n#endif\n\n"),
    "Python class": ("a.py", "{}", lambda word, ours: f"class {word}:\n\n    def check(self):\n{body(8, ours)}\n\n"),
}


def carry(path, *texts):
    result = one_file.carry(path, *map(str.encode, texts))
    return result.verdict, result.change[0].new.data.decode() if result.verdict.carries else None


def text_of(kind, words, ours=None):
    _, frame, block = KINDS[kind]
    return frame.format("".join(block(word, word == ours) for word in words))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("own", ["One", "Two"])
@pytest.mark.parametrize("now", ["Two One", "New One Two", "One New Two", "One Two New", "One", "Two", "New Two One"])
def test_an_edit_lands_in_its_own_block_or_is_not_called_safe(kind, own, now):
    base, words = ["One", "Two"], now.split()
    verdict, text = carry(KINDS[kind][0], text_of(kind, base), text_of(kind, base, own), text_of(kind, words))
    assert verdict == "conflict" or (own in words and text == text_of(kind, words, own))
    if kind in ("overload", "namespace", "specialisation") and own in words:
        assert verdict.safe


@pytest.mark.parametrize(
    ("kind", "old", "new", "safe"),
    [
        ("overload", "const One& hlo", "const One& hlo, int level", True),
        ("overload", "const One& hlo", "Module* module", False),
        ("namespace", "namespace One", "namespace Renamed", True),
        ("specialisation", "Check<One>(H", "Check<One>(const H", True),
        ("specialisation", "Check<One>", "Check<Other>", False),
        ("case", "    case Kind::One:\n", "    case Kind::One:\n    case Kind::More:\n", True),
        ("case", "Kind::One", "Kind::Other", False),
    ],
)
def test_a_reworded_head_is_safe_unless_it_may_be_another(kind, old, new, safe):
    base, ours = text_of(kind, ["One", "Two"]), text_of(kind, ["One", "Two"], "One")
    verdict, text = carry(KINDS[kind][0], base, ours, base.replace(old, new))
    assert (verdict.safe, text) == (safe, ours.replace(old, new))


@pytest.mark.parametrize(("now", "safe"), [("ROCM CUDA", False), ("CUDA||SYCL ROCM", True), ("CUDA&&SYCL ROCM", False)])
def test_an_edit_stays_under_its_own_condition_inside_a_function(now, safe):
    def text(conditions, own=None):
        return "int F() {\n" + "".join(f"#if {it}\n{body(2, it == own)}#endif\n" for it in conditions.split()) + "}\n"

    assert carry("a.cc", text("CUDA ROCM"), text("CUDA ROCM", "CUDA"), text(now))[0].safe == safe


@pytest.mark.parametrize(("first", "last", "safe"), [("{\n", "}\n", False), ("{\n", "Count(hlo);\n", True)])
@pytest.mark.parametrize("opening", ["#if CUDA\n", "#ifdef ROCM\n#else\n"])
def test_an_edit_that_upstream_has_put_under_a_condition_is_not_safe(opening, first, last, safe):
    base, ours = (f"int F() {{\n{body(2, ours)}}}\n" for ours in (False, True))
    theirs = base.replace(first, first + opening).replace(last, last + "#endif\n")
    assert carry("a.cc", base, ours, theirs)[0].safe == safe


def test_a_comment_that_starts_like_a_condition_is_none():
    base, ours = (f"def check():\n{body(4, ours)}" for ours in (False, True))
    assert carry("a.py", base, ours, "# if in doubt, ask.\n" + base)[0].safe


TWINS = "".join(
    f"int {name}() {{\n  Prepare({name});\n  Lock();\n  Unlock();\n  Report({name});\n}}\n" for name in "AB"
)


@pytest.mark.parametrize(
    ("heading", "text", "function", "certain"),
    [
        (b"int B() {", TWINS, "B", True),
        (b"", TWINS, "A", False),
        (b"int Gone() {", TWINS, "A", False),
        (b"", TWINS[: TWINS.index("int B")], "A", True),
        (b"int B() {", TWINS.replace("Prepare(B);\n  Lock", "Prepare(B);\n  Grab"), "A", False),
        (b"int B() {", TWINS[: TWINS.index("int B")] + "int B() {\n  A();\n}\n", "A", True),
    ],
)
def test_a_hunk_with_stale_context_is_certain_only_of_one_place_under_its_heading(heading, text, function, certain):
    lines = (b"   Prepare(Old);\n", b"   Lock();\n", b"+  Ours();\n", b"   Unlock();\n", b"   Report(Old);\n")
    placed = place(text.encode(), [Hunk(1, 1, 1, lines, heading)])
    assert placed.data.decode().partition("Ours")[0].rpartition("int ")[2][0] == function
    assert (Leniency.UNCERTAIN_PLACE not in placed.leniencies) == certain


def test_a_hunk_whose_place_is_not_certain_needs_review_even_at_the_base(world):
    hunk = "@@ -2,4 +2,5 @@\n   Prepare(Old);\n   Lock();\n+  Ours();\n   Unlock();\n   Report(Old);\n"
    world.start({"a.cc": TWINS}).raw_patch("p", "--- a/a.cc\n+++ b/a.cc\n" + hunk)
    assert world.verdicts() == {"p": "review"}
    world.run("apply", code=1)
