"""Replaying a resolution, and reading markers, on text alone."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlapatch.carry.merge import markers
from xlapatch.rebase.conflicts import ConflictSide, Sides, conflicts_in, first_marker, with_side
from xlapatch.rebase.resolutions import Replay, Resolution, ResolvedFile
from xlapatch.rebase.scratch import as_meant
from xlapatch.system.trees import File


def conflict(number, upstream=b"theirs"):
    return markers(b"base %d\n" % number, b"ours %d\n" % number, b"%s %d\n" % (upstream, number))


def text(parts):
    return File(b"".join(b"above %d\n%sbelow %d\n}\n" % (number, part, number) for number, part in enumerate(parts)))


def replayed(before, after, present):
    resolution = Resolution("p", "edits", "onto", (), {"f": ResolvedFile(before, after)}, {}, confirmed=True)
    return Replay({"f": present}).then(resolution, None, "onto", same_patch=True)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(["left", "ours", "new", "empty"]), st.sampled_from("=!-")), max_size=6))
def test_each_conflict_gets_its_own_resolution_if_it_is_the_same_and_never_another(places):
    """A place's conflict is the same (=), has another side (!), or has gone (-)."""
    before, after, present, wanted = [], [], [], []
    for number, (answer, change) in enumerate(places):
        answers = {"left": conflict(number), "ours": b"ours %d\n" % number, "new": b"new\n}\n", "empty": b""}
        before.append(conflict(number))
        after.append(answers[answer])
        present.append({"=": conflict(number), "!": conflict(number, b"newer"), "-": b"merged %d\n" % number}[change])
        wanted.append(after[-1] if change == "=" else present[-1])
    assert replayed(text(before), text(after), text(present)).files["f"] == text(wanted)


def test_a_conflict_between_other_lines_is_not_resolved():
    present = File(text([conflict(0)]).data.replace(b"above", b"in another function"))
    assert replayed(text([conflict(0)]), text([b"new\n"]), present).files["f"] == present


def test_an_edit_outside_the_markers_becomes_a_conflict_if_that_line_has_changed():
    before, after, present = (text([conflict(0), it]) for it in (b"call\n", b"mine\n", b"newer\n"))
    result = replayed(before, File(after.data.replace(conflict(0), b"new\n")), present)
    assert result.files["f"] == text([b"new\n", markers(b"call\n", b"mine\n", b"newer\n")])


@pytest.mark.parametrize(
    "left",
    [
        b"=======",
        b"=======\r",
        b"  <<<<<<< patch",
        b">>>>>>> upstream",
        b"<<<<<<< HEAD",
        b"|||||||",
        b"== == == =",
        b"x; << << << < patch return 1;",
    ],
)
def test_any_marker_that_is_left_is_found(left):
    assert first_marker(File(b"a\n%s\nb\n" % left), Sides(None, File(b"a\n"), File(b"b\n"))) == 2


@pytest.mark.parametrize("line", [b"========", b"// =======", b"A<B<C<D<E<F<G<int>>>>>>> x;", b"a || b"])
def test_code_that_resembles_a_marker_is_not_one(line):
    assert first_marker(File(line + b"\n"), Sides(None, None, None)) is None


def test_a_heading_that_a_side_has_is_no_marker_but_one_more_is():
    heading = File(b"Options\n=======\n")
    assert first_marker(heading, Sides(heading, heading, heading)) is None
    assert first_marker(File(heading.data + b"=======\n"), Sides(heading, heading, heading))
    assert conflicts_in(File(markers(heading.data, b"a\n", b"b\n")))[0].ambiguous


def test_a_side_that_ends_the_file_without_a_newline_gets_none():
    marked = File(b"a\n" + markers(b"b\n", b"c", b"d\n"))
    sides = Sides(File(b"a\nb\n"), File(b"a\nc"), File(b"a\nd\n"))
    assert with_side(marked, ConflictSide.PATCH, sides) == sides.patch
    assert with_side(marked, ConflictSide.UPSTREAM, sides) == sides.upstream


@pytest.mark.parametrize("saved", [b"a\r\nc\r\n", b"\xef\xbb\xbfa\nc\n", b"a\nc", "a\r\nc".encode("utf-16")])
def test_what_an_editor_does_to_the_whole_file_is_undone(saved):
    assert as_meant(File(saved), File(b"a\nb\n")) == File(b"a\nc\n")


@pytest.mark.parametrize("form", [b"a\r\n%s\r\n", b"\xef\xbb\xbfa\n%s\n", b"a\n%s", b"\xff\xfe\0%s"])
def test_a_file_that_was_of_that_form_keeps_it(form):
    assert as_meant(File(form % b"c"), File(form % b"b")) == File(form % b"c")
