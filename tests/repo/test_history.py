import pytest

from xlapatch.repo.history import first_true


@pytest.mark.parametrize("count", range(10))
def test_the_first_true_item_is_found_wherever_it_is(count):
    for first in range(count + 1):
        assert first_true(range(count), first.__le__) == first


def test_a_few_more_items_do_not_change_which_are_tested():
    def tested(count):
        asked = []
        first_true(range(count), lambda item: asked.append(item) or item >= 21)
        return asked

    assert tested(100) == tested(120)
