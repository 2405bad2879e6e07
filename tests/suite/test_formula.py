import pytest

from xlapatch.suite.hlo import ALL_GATHER, ALL_REDUCE, Collective
from xlapatch.suite.sharding.formula import Difference, Term, explain, match

FORMULA = [Term(ALL_REDUCE, 2, 200, "two activations")]
SPLIT = Difference("one is split", [Term(ALL_REDUCE, 1, 0)])


def sums(*sizes, in_loop=False):
    return [Collective(ALL_REDUCE, size, in_loop, f"%sum.{size}") for size in sizes]


def test_a_known_difference_is_allowed_and_not_required():
    assert match(sums(100, 100), FORMULA, [SPLIT]) == []
    assert match(sums(100, 60, 40), FORMULA, [SPLIT]) == [SPLIT]


@pytest.mark.parametrize(
    "program",
    [
        sums(),
        sums(200),
        sums(100, 104),
        sums(50, 50, 50, 50),
        sums(100, 100, 4),
        sums(100) + sums(100, in_loop=True),
        [*sums(100, 100), Collective(ALL_GATHER, 0, False, "%empty")],
    ],
)
def test_any_other_count_size_kind_or_place_is_refused(program):
    assert match(program, FORMULA, [SPLIT]) is None
    assert explain(program, FORMULA, [SPLIT])


def test_the_diagnosis_names_only_the_instructions_that_the_formula_does_not_explain():
    assert explain(sums(100, 7, 100), FORMULA, []) == [
        "all-reduce",
        "  expected 2, of 200 bytes",
        "    +2, +200 bytes: two activations",
        "  found 3, of 207 bytes",
        "    %sum.7",
    ]
