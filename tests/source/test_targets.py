import pytest

from xlapatch.errors import BadInput
from xlapatch.source.targets import read_targets

BUILD = b"""load("//:rules.bzl", library = "cc_library", "if_cuda")
BASE = ["-O2"]
FLAGS = BASE + ["-g"]
library(name = "a", copts = FLAGS, deps = [":b"] + if_cuda([":c"]))
[library(name = name) for name in ("d", "e")]
"""


def test_an_argument_is_read_through_macros_and_variables():
    plain, looped = read_targets(BUILD)
    assert (plain.rule, plain.is_top_level, looped.is_top_level) == ("library", True, False)
    assert sorted(plain.texts("copts", "deps")) == ["-O2", "-g", ":b", ":c"]


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [(b'["-O2"]', b'[\n  "-O2",  # Why.\n]', True), (b"-O2", b"-O3", False), (b"BASE + ", b"", False)],
)
def test_the_syntax_of_an_argument_ignores_only_layout(old, new, same):
    before, after = (next(read_targets(text)).syntax("copts") for text in (BUILD, BUILD.replace(old, new)))
    assert (before == after) == same


def test_what_is_not_starlark_is_refused():
    with pytest.raises(BadInput, match="not valid Starlark"):
        list(read_targets(b"f(name = "))
