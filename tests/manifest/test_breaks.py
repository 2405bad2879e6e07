from types import SimpleNamespace

import pytest

from xlapatch.manifest.breaks import Breaks

OWN = "checks/test_Own.py::test_sum[Rows]"
MANIFEST = SimpleNamespace(
    patches=[
        SimpleNamespace(name="on", breaks=("DotMergerTest.*", "*/Spmd*.Dot?", "mlp-*", OWN)),
        SimpleNamespace(name="off", breaks=("conv-*", "OtherTest.*")),
    ]
)


@pytest.mark.parametrize(
    ("test", "for_xla", "patch"),
    [
        ("DotMergerTest.Merge", True, "on"),
        ("All/SpmdTest.Dot1", True, "on"),
        ("NewDotMergerTest.Merge", True, None),
        ("OtherTest.One", True, None),
        ("mlp-2d-shardy", False, "on"),
        ("MLP-2d-shardy", False, None),
        ("conv-2d-shardy", False, None),
        (OWN, False, "on"),
    ],
)
def test_only_an_applied_patch_may_break_a_test_and_only_one_that_it_names(test, for_xla, patch):
    assert Breaks.of(MANIFEST, ["on"], for_xla=for_xla).patch_for(test) == patch


def test_the_suites_patterns_are_not_stale_for_breaking_none_of_xlas_tests():
    failed = {"DotMergerTest.Merge": True, "DotMergerTest.Keep": False, "All/SpmdTest.Dot1": False}
    stale = Breaks.of(MANIFEST, ["on"], for_xla=True).stale(failed, ran_all=True)
    assert stale == ["on is meant to break */Spmd*.Dot?, but every such test that ran passed."]
