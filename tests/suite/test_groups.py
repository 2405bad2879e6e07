import pytest

from xlapatch.suite.hlo import ALL_GATHER, ALL_REDUCE, PERMUTE, Collective
from xlapatch.suite.sharding.check import axis_of
from xlapatch.suite.sharding.formula import Term, misplaced


@pytest.mark.parametrize(
    ("kind", "groups", "axis"),
    [
        (ALL_REDUCE, "{{0,1,2,3},{4,5,6,7}}", "model"),
        (ALL_REDUCE, "{{7,6,5,4},{0,1,2,3}}", "model"),
        (ALL_GATHER, "{{7,6,5,4},{0,1,2,3}}", "{7,6,5,4}{0,1,2,3}"),
        (ALL_REDUCE, "{{0,1,2,7},{4,5,6,3}}", "{0,1,2,7}{4,5,6,3}"),
        (ALL_REDUCE, "{{0,1,2,3}}", "{0,1,2,3}"),
        (ALL_REDUCE, "{}", "both"),
        (ALL_REDUCE, "{{0}}", "both"),
        (ALL_GATHER, "[2,4]<=[8]", "model"),
        (ALL_GATHER, "[4,2]<=[2,4]T(1,0)", "data"),
        (ALL_GATHER, "[4,2]<=[8]", "{0,1}{2,3}{4,5}{6,7}"),
        (ALL_GATHER, "mesh['a'=2,'b'=4] {'a'}", "data"),
        (ALL_GATHER, "mesh['a'=2,'b'=4] {'a','b'}", "both"),
        (ALL_GATHER, "mesh['a'=2,'b'=4] {'b','a'}", "{0,4,1,5,2,6,3,7}"),
        (ALL_GATHER, "mesh['a'=4,'b'=2], device_ids=([2,4]T(1,0)) {'a'}", "model"),
        (ALL_GATHER, "mesh['a'=4,'b'=2], device_ids=(0,4,1,5,2,6,3,7) {'b'}", "data"),
        (ALL_GATHER, "mesh['a'=8] {'a':(2)4}", "model"),
        (ALL_GATHER, "mesh['a'=8] {'a':(1)2}", "data"),
        (ALL_GATHER, "some_new_spelling", "groups that cannot be read"),
    ],
)
def test_groups_in_each_spelling_lie_along_an_axis_or_are_shown(kind, groups, axis):
    attributes = f"%x), channel_id=1, replica_groups={groups}, use_global_device_ids=true"
    assert axis_of(Collective(kind, 4, False, "", attributes), 2, 4) == axis


@pytest.mark.parametrize(("pairs", "axis"), [("{{0,1},{6,5}}", "model"), ("{{0,4}}", "data"), ("{{3,4}}", "both")])
def test_a_permute_lies_along_the_axis_that_holds_each_pair(pairs, axis):
    assert axis_of(Collective(PERMUTE, 4, False, "", f"%x), source_target_pairs={pairs}"), 2, 4) == axis


def test_the_right_bytes_over_the_wrong_axis_are_a_fault_if_the_formula_names_one():
    found = [Collective(ALL_REDUCE, size, False, f"%sum.{size}") for size in (100, 8)]
    formula = [Term(ALL_REDUCE, 1, 100, axis="model"), Term(ALL_REDUCE, 1, 8, axis="data")]
    assert misplaced(found, ["model", "data"], formula) == []
    assert "    %sum.100, over data" in misplaced(found, ["data", "model"], formula)
    assert misplaced(found, ["data", "model"], [Term(ALL_REDUCE, 2, 108)]) == []
