import pytest
from world import source

A, B = "xla/a.cc", "xla/b.cc"


@pytest.fixture
def world(world):
    """Four patches. `near` has a line of `one` as context, and `on-one` edits that line."""
    world.start({A: source("Run", "Stop"), B: source("Walk")})
    world.patch("one", {A: ("  int run_2 =", "  One();\n  int run_2 =")}, subject="Call one", kind="improvement")
    world.patch("near", {A: ("run_4 = Step4", "run_4 = Near")}, subject="Change a line nearby")
    world.patch("on-one", {A: ("One();", "One(2);")}, subject="Pass two\n\nIt needs an argument.")
    world.patch("apart", {B: ("Step2", "Leap"), "xla/new.cc": "int made;\n"}, subject="Leap", caveat="Slow.")
    return world


@pytest.fixture
def reworked(world):
    """Add the patch `guard`, which upstream takes in another form. Return that commit."""
    guard = (
        "  const int limit = DeviceLimit(input) * 2;\n  if (input > limit && !AllowsOverflow(input)) {\n"
        '    return Fail("The input is past the limit", input, limit);\n  }\n'
    )
    line = "  int stop_3 ="
    world.patch("guard", {A: (line, guard + line)}, subject="Reject inputs past the limit", on=world.base)
    theirs = guard.replace("* 2", "* kSlack").replace("Fail", "Abort")
    commit = world.upstream("PR #7: Safety\n\nReject inputs past the limit", {A: (line, theirs + line)})
    assert world.status()["patches"][-1]["suggestion"] == "retire"
    return commit
