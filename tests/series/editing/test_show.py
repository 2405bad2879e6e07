from world import Moved

A, B = "xla/a.cc", "xla/b.cc"


def test_a_patch_without_context_is_shown_with_it(world):
    world.patch("bare", {A: ("  int stop_4", "  Bare();\n  int stop_4")}, context=0, subject="A title\n\nIts prose.")
    out = world.run("show", "bare").out
    assert "\n   int stop_3 = Step3(input);\n+  Bare();\n" in out and "Its prose." in out and "stop_8" not in out
    assert "stop_8" in world.run("show", "bare", "--context", "5").out
    assert "Bare();" not in world.run("show", "bare", "--stat").out


def test_the_summary_has_the_entry_the_files_and_what_needs_the_patch(world):
    world.patch("odd", {"xla/c.cc": Moved(B), "bin": b"\0\1", "esc": "\x1b[2J\n"}, enabled=False)
    result = world.run("show", "odd")
    assert f"xla/c.cc (renamed from {B})" in result.text and "bin (new, binary)" in result.text
    assert "\x1b" not in result.out and "literal" not in result.out
    shown = world.run("show", "one", "--json").json
    assert (shown["needed_by"], shown["kind"], shown["files"][0]["added"]) == (["on-one"], "improvement", 1)


def test_a_patch_that_cannot_be_rebuilt_is_shown_as_it_is_written(world):
    world.raw_patch("misfit", f"--- a/{B}\n+++ b/{B}\n@@ -1 +1 @@\n-no such line\n+mine\n")
    world.raw_patch("old", world.file_of("one").read_bytes(), retired="Upstream has it.")
    for name, xla, why in [
        ("misfit", None, "does not fit"),
        ("old", None, "retired"),
        ("one", "none", "no XLA checkout"),
    ]:
        result = world.run("show", name, xla=xla)
        assert "\n+" in result.out and why in result.err
