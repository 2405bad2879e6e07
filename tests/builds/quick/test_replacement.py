"""What a real compiler and loader make of each kind of edit. The toy wheel is optimised, so it has inlined much."""

import pytest
from toy_runtime import path_of

from xlapatch.builds.toolchain.llvm_layouts import used_by_definition

ONE = ("return 1;", "return 2;")
SOUND = {
    "plain": ONE,
    "helper": ONE,
    "inlined": ONE,
    "constant": ("1.5", "2.5"),
    "macro": ("  1\n", "  1 + \\\n  1\n"),
    "text": ('"1"', '"2"'),
    "virtuals": ONE,
    "state": ("count + 0", "count + 1"),
    "caught": ONE,
    "set_up": ('"1"', '"2"'),
    "computed": ("two - 1", "two"),
    "beside_registration": ("return 1;", "return 2;"),
    "lines": ("  a += 0;\n", "  a += 0;\n  a += 1;\n\n"),
    "string_ref": ("+ 1", "+ 2"),
    "constructor": ONE,
    "beside_macro": ONE,
    "inline_state": ("+ 0", "+ 1"),
    "far_caller": ("  return n;", "  return n + 1;"),
    "macro_on": ("answer = 0", "answer = 1"),
    "macro_off": ("answer = 1", "answer = 2"),
}
UNSOUND = {
    "hidden": (ONE, "needs Hidden replaced, and that symbol is local in the wheel"),
    "calls_hidden": (("return 1;", "int Secret(); return Secret();"), "uses Secret, and that symbol is local in the"),
    "calls_absent": (("return 1;", "int Absent(); return Absent();"), "uses Absent, and the wheel does not have it"),
    "registered": (("return 10;", "return 20;"), "changes what its static initialisers run or set up"),
    "beside_registration": (("static bool done =", "// "), "changes what its static initialisers run or set up"),
    "llvm_value": (("{1}", "{2}"), "needs llvm_value replaced, which uses the layout of llvm::Layout"),
    "llvm_member": (
        ("return last;", "return last + 1;"),
        "needs Holder::Last replaced, which uses the layout of Holder",
    ),
    "calling_constructor": (ONE, "needs CallingBackend::CallingBackend replaced, which uses the layout of llvm::"),
    "near_caller": (("  return n;", "  return n + 1;"), "needs near_caller replaced, which uses the layout of llvm::"),
    "uncalled": (("return 5;", "return 6;"), "changes Uncalled, which nothing in the wheel calls through the loader"),
}


def test_each_changed_function_is_the_one_that_the_wheel_calls(world, quick, answers):
    world.patch("edits", {path_of(case): edit for case, edit in SOUND.items()})
    report = quick("--json").json
    assert answers(report, *SOUND, "registered") == {**dict.fromkeys(SOUND, 2), "registered": 110}
    assert answers(report, *SOUND, plugin="unpatched") == dict.fromkeys(SOUND, 1)
    assert report["changed"][path_of("helper")] == ["Help"]
    assert report["changed"][path_of("lines")] == ["lines"]


def test_what_would_stay_stock_or_crash_is_refused_with_its_patch_and_the_reason(world, quick):
    for case, (edit, _) in UNSOUND.items():
        world.patch(case.replace("_", "-"), {path_of(case): edit})
    errors = {error["where"].replace("-", "_"): error for error in quick("--json", code=3).json["errors"]}
    assert errors.keys() == UNSOUND.keys()
    for case, (_, reason) in UNSOUND.items():
        assert errors[case]["message"].startswith(path_of(case)) and reason in errors[case]["message"]
    assert errors["hidden"]["hint"] == "Pass --skip hidden, or make a full build, without --quick."
    assert not list((world.root / "cache").rglob("build.json"))


def test_an_initialiser_is_not_run_again_if_what_it_calls_keeps_state_or_calls_on(world, quick):
    world.patch("one", {path_of(case): ("+ 0", "+ 1") for case in ("counted", "passed_on")})
    errors = quick("--json", code=3).json["errors"]
    assert ["changes what its static initialisers run" in error["message"] for error in errors] == [True, True]


@pytest.mark.parametrize(
    ("argument", "held"),
    [
        ("N4llvm6LayoutE", "one of LLVM's classes"),
        ("N4mlir11PassManagerE", "mlir::PassManager"),
        ("N3xla4PairINS0_3gpu6HolderEEE", "xla::gpu::Holder"),
        ("N4mlir11MLIRContextE", None),
        ("N3xla3cpu6HolderE", None),
    ],
)
def test_a_symbol_that_cannot_be_demangled_is_judged_by_the_names_in_it(argument, held):
    assert used_by_definition(f"_Z4MakeI{argument}TnbLb1EEvv", ("mlir::PassManager", "xla::gpu::Holder")) == held


def test_a_macro_that_leaves_no_trace_in_the_wheel_is_refused(world, quick):
    world.patch("one", {path_of("under_macro"): ("answer = 0", "answer = 1")})
    assert "is edited at an `#if TOY_CUDA`, and the wheel does not show" in quick(code=3).text


def test_an_edit_that_changes_no_code_is_warned_of(world, quick):
    world.patch("one", {path_of("plain"): ("return 1;", "return /* one */ 1;"), path_of("helper"): ONE})
    warnings = quick().err
    assert "plain.cc: is edited, but none of its compiled code changes" in warnings and "helper.cc" not in warnings


def test_a_new_field_and_an_inline_function_reach_every_includer(world, quick, answers):
    world.patch("grow", {"xla/box.h": [("  int value", "  int first = 7;\n  int value"), ONE]})
    report = quick("--json").json
    assert sorted(report["changed"]) == [path_of("maker"), path_of("reader")]
    assert answers(report, "maker", "reader") == {"maker": 2, "reader": 1}


def test_a_new_file_is_linked_and_its_initialisers_run(world, quick, answers):
    new = '#include "xla/registry.h"\nint Fresh() { return 1000; }\nstatic bool done = Register(Fresh);\n'
    calls = {path_of("plain"): ("return 1;", "int Fresh(); return Fresh();")}
    world.patch("new", {"xla/fresh.cc": new, path_of("lines"): ("  a += 0;\n", ""), **calls})
    assert answers(quick("--json").json, "plain", "registered") == {"plain": 1000, "registered": 1110}


def test_a_file_that_the_wheel_lacks_or_that_needs_other_headers_is_refused(world, quick):
    world.patch("tool", {"xla/tools/not_in_wheel.cc": ONE})
    world.patch("foreign", {path_of("foreign"): ("int foreign", '#include "rocm/hip.h"\nint foreign')})
    assert "is not among the files that the wheel was compiled from" in quick("--only", "tool", code=3).text
    assert "includes rocm/hip.h, which neither the wheel nor --include has" in quick("--skip", "tool", code=3).text


def test_an_error_is_pinned_on_the_patch_that_wrote_its_line(world, quick):
    world.patch("typo", {path_of("lines"): ("  return a;", "  ++b;\n  return a;")})
    failure = quick("--json", code=1).json["failure"]
    assert (failure["patch"], failure["path"], failure["line"]) == ("typo", path_of("lines"), 5)
