import pytest
from toy_xla import FOLDER
from world import git, write, xlapatch

from xlapatch.builds.check.passes import DriverOutput, shortfall
from xlapatch.manifest.pass_test import Expectation

TEST = """\
include: xla/hlo/pass/folder.h
pass: xla::Folder()
cases:
  - name: a sum
    module: HloModule m = 1 + 1
    stock: {has: '= 2'}
    patched: {has: '1 \\+ 1', lacks: '= 2'}
"""
START = "  const auto at"


def add(world, line="return {{}, false};", test=TEST, **more):
    write(world.fork, {"no-folding.yaml": test})
    world.patch("no-folding", {FOLDER: (START, f"  {line}\n{START}"), **more}, pass_test="no-folding.yaml")


def test_a_pass_test_needs_the_patched_outcome_and_so_fails_for_an_emptied_patch(world, check):
    add(world)
    assert [test["answer"] for test in check()["pass_tests"]] == ["passes"]
    assert check()["cached"]
    for line, why in (
        ("// Nothing.", "a sum: with the patch the module lacks /1 \\+ 1/"),
        ("__builtin_trap();", "it crashes"),
        ('module->text = ""; return {{}, true};', "leaves an invalid module"),
        ("retrun 0;", f"the patched {FOLDER} does not compile"),
    ):
        original = world.file_of("no-folding").read_text()
        world.file_of("no-folding").write_text(original.replace("return {{}, false};", line))
        (test,) = check(code=1)["pass_tests"]
        assert test["answer"] == "fails" and why in test["why"]
        world.file_of("no-folding").write_text(original)


def test_a_patch_that_upstream_made_needless_fails(world, check):
    add(world)
    world.upstream("Stop folding", {FOLDER: ("int FoldLimit() { return 9; }", "#define replace(...) size()")})
    git(world.xla, "checkout", "-q", "--detach", "main")
    assert "may no longer be needed" in check(code=1)["pass_tests"][0]["why"]


def test_a_test_that_stock_code_would_pass_too_fails(world, check):
    add(world, test=TEST.replace("{has: '1 \\+ 1', lacks: '= 2'}", "{has: HloModule}"))
    assert "stock XLA also does all" in check(code=1)["pass_tests"][0]["why"]


def test_a_wheel_with_other_headers_is_not_run(world, check):
    add(world)
    write(world.xla, {"xla/toy.h": ("#pragma", "// Edited.\n#pragma")})
    assert "includes xla/toy.h, which is changed" in check(code=3)["pass_tests"][0]["why"]
    git(world.xla, "commit", "-qam", "Edit a header")
    report = check(code=3)
    assert report["wheel"]["differing"] == ["xla/toy.h"] and report["files"][0]["answer"] == "compiles"
    assert "does not match the checkout: xla/toy.h" in report["pass_tests"][0]["why"]


def test_a_patch_that_changes_a_header_is_not_run(world, check):
    add(world, **{"xla/limits.h": ("4", "5")})
    assert "the patch changes xla/limits.h" in check(code=3)["pass_tests"][0]["why"]
    assert not check("--no-pass-tests")["pass_tests"]


def test_nor_is_one_whose_file_reads_a_header_that_another_patch_changes(world, check):
    world.patch("grow", {"xla/hlo/pass/folder.h": ("override;", "override;\n  int folded;")})
    add(world)
    assert "includes xla/hlo/pass/folder.h, which is changed" in check(code=3)["pass_tests"][0]["why"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("pass: xla::Folder()\n", "", "has no 'pass'"),
        ("'= 2'}\n    patched", "'dot('}\n    patched", "no-folding.yaml:6: the pattern 'dot(' is wrong"),
        ("{has: '1 \\+ 1', lacks: '= 2'}", "{has: '= 2'}", "no case expects stock and patched XLA to differ"),
        ("folder.h", 'folder.h"', "is not a path in XLA"),
        ("stock:", "stok:", "Did you mean 'stock'?"),
    ],
)
def test_lint_finds_a_bad_pass_test(world, check, old, new, words):
    add(world, test=TEST.replace(old, new))
    assert words in xlapatch("lint", "--manifest", world.manifest, code=2).text


@pytest.mark.parametrize(
    ("output", "expected", "why"),
    [
        ("@@module\nm\n@@device\n{1}\n@@device\n{1}", Expectation(devices="agree"), None),
        ("@@module\nm\n@@device\n{1}\n@@device\n{2}", Expectation(devices="agree"), "the devices' numbers differ"),
        ("@@module\nm\n@@device\n{1}", Expectation(devices="agree"), "there are no two devices to compare"),
        ("@@module\nm\n@@device\n{1, 2}", Expectation(result="1, 2"), None),
        ("@@module\nm\n@@device\n{1}\n@@device\n{2}", Expectation(result="1"), "the result is not /1/: {1} {2}"),
        ("@@module\nm", Expectation(result="1"), "the result is not /1/: "),
        ("@@module\nm\n@@unexecuted\nno thunk", Expectation(), "the module cannot be executed: no thunk"),
        ("@@error\nshared", Expectation(error="shar"), None),
        ("@@error\nshared", Expectation(lacks=("dot",)), "the pass fails: shared"),
        ("@@module\nshared", Expectation(error="shar"), "the pass gives no error"),
        ("@@unreadable\nshared", Expectation(error="shar"), "the module cannot be parsed: shared"),
    ],
)
def test_an_outcome_is_held_against_what_is_expected(output, expected, why):
    assert shortfall(DriverOutput(f"a log line\n{output}\n@@end"), expected) == why
