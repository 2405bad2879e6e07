"""A series whose names and messages are awkward to print, with one patch that upstream broke."""

from world import Moved, source

A = "xla/a/very/long/path/that/does/not/fit/in/one/column/of/the/table/at/all/a.cc"
HOSTILE = "<script>alert(1)</script> | `x` [a](b) \x1b[31m @someone #1"
LONG_NAME = "a-name-that-is-far-too-long-for-the-first-column"


def start(world):
    world.start({A: source("Run", "Stop")})
    world.patch("broken", {A: ("run_4 = Step4", "run_4 = Ours</pre>```")}, reason=HOSTILE)
    world.patch(LONG_NAME, {A: ("stop_4 = Step4", "stop_4 = Ours")})
    world.patch("disabled", {"new": "x\n"}, enabled=False)
    world.broke = world.upstream(HOSTILE, {A: [("run_4 = Step4", "run_4 = Theirs"), ("stop_5 = Step5", "stop_5 = X")]})
    world.tip_of_main = world.upstream("Move", {A + ".moved": Moved(A)})
    return world
