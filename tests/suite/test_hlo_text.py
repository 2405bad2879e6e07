import pytest

from xlapatch.suite import hlo


def found(entry, others=""):
    text = f"HloModule m\n\n{others}\nENTRY %main (p: f32[4]) -> f32[4] {{\n{entry}\n}}\n"
    return [(one.kind, one.bytes, one.in_loop) for one in hlo.collectives(text)]


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ("f32[]", 4),
        ("bf16[3,5]{0,1}", 30),
        ("pred[7]{0}", 7),
        ("s4[3]{0:E(4)}", 2),
        ("f8e4m3fn[16]{0:S(1)}", 16),
        ("c128[<=2]{0}", 32),
        ("(f32[2]{0}, /*index=1*/s64[2,2]{1,0})", 40),
    ],
)
def test_bytes_follow_the_result_type(shape, size):
    assert found(f"  ROOT %r = {shape} all-reduce(%p), replica_groups={{{{0,1}}}}") == [("all-reduce", size, False)]


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("all-reduce", "f32[8]{0}"),
        ("all-reduce", "(f32[6]{0}, f32[2]{0})"),
        ("all-reduce", "((f32[8]{0}), f32[8]{0})"),
        ("all-gather", "(f32[2]{0}, f32[8]{0})"),
        ("all-gather", "((f32[1]{0}, f32[1,1]{1,0}), (f32[4]{0}, f32[2,2]{1,0}))"),
        ("reduce-scatter", "((f32[32]{0}), f32[8]{0})"),
        ("collective-permute", "(f32[8]{0}, f32[8]{0}, u32[], u32[])"),
    ],
)
def test_an_asynchronous_pair_counts_once_with_the_size_of_its_result(kind, start):
    entry = f"  %s = {start} {kind}-start(%p)\n  ROOT %d = f32[8]{{0}} {kind}-done(%s)"
    assert found(entry) == [(kind, 32, False)]


def test_a_wrapped_asynchronous_collective_counts_once():
    inner = "%inner (a: f32[4]) -> f32[4] {\n  ROOT %x = f32[4]{0} all-to-all(%a)\n}\n"
    entry = "  %s = ((f32[4]), f32[4]) async-start(%p), calls=%inner\n  ROOT %d = f32[4] async-done(%s), calls=%inner"
    assert found(entry, inner) == [("all-to-all", 16, False)]


def test_a_collective_is_in_a_loop_only_where_a_loop_reaches_it():
    others = """
%shared (a: f32[4]) -> f32[4] {
  ROOT %x = f32[4]{0} all-reduce(%a)
}
%body (b: f32[4]) -> f32[4] {
  ROOT %y = f32[4]{0} conditional(%i, %b), branch_computations={%shared}
}
%test (c: f32[4]) -> pred[] {
  ROOT %z = pred[] constant(true)
}
%unused (d: f32[4]) -> f32[8] {
  ROOT %u = f32[8]{0} all-gather(%d)
}
"""
    entry = "  %c = f32[4] call(%p), to_apply=%shared\n  ROOT %w = f32[4] while(%c), condition=%test, body=%body"
    assert found(entry, others) == [("all-reduce", 16, False), ("all-reduce", 16, True)]


def test_names_and_metadata_are_not_taken_for_instructions():
    assert found('  ROOT %all-reduce.1 = f32[4] copy(%all-gather), metadata={op_name="all-reduce( calls=%x"}') == []


def test_text_that_is_not_hlo_is_an_error_rather_than_no_collectives():
    with pytest.raises(ValueError, match="ENTRY"):
        hlo.collectives("")
