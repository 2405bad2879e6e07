"""`check --tests` on the toy XLA, with real googletest."""

import os
from xml.etree import ElementTree

import programs
import pytest
import toy_xla
from toy_xla import FOLDER
from world import Script, git, snapshot, write

from xlapatch.builds.check.googletest import INSTALLED

TEST = "xla/hlo/pass/folder_test.cc"
START = "  const auto at"
TESTS = """\
#include <cstdlib>
#include <gtest/gtest.h>
#include "xla/hlo/pass/folder.h"
#include "xla/testlib/folded.h"

TEST(FolderTest, Crashes) { if (Folded("1 + 1") != "2") std::abort(); }
TEST(FolderTest, Folds) { EXPECT_EQ(Folded("1 + 1"), "2"); }
TEST(FolderTest, KeepsOthers) { EXPECT_TOY(Folded("3") == "3"); }
TEST(FolderTest, NeedsMore) { EXPECT_FALSE(std::getenv("GTEST_TOY_LACKS")); }
TEST(FolderTest, Skips) { GTEST_SKIP(); }
TEST(FolderTest, DISABLED_Never) { FAIL(); }
"""
# As XLA's own does, it adds a macro to googletest, and changes a file of Bazel's that the package lacks.
MACRO = """\
diff --git a/BUILD.bazel b/BUILD.bazel
--- a/BUILD.bazel
+++ b/BUILD.bazel
@@ -1 +1 @@
-old
+new
diff --git a/googletest/include/gtest/toy.h b/googletest/include/gtest/toy.h
new file mode 100644
--- /dev/null
+++ b/googletest/include/gtest/toy.h
@@ -0,0 +1 @@
+#define EXPECT_TOY EXPECT_TRUE
"""
BUILD = "xla/hlo/pass/BUILD"
FILES = {
    **toy_xla.FILES,
    TEST: TESTS,
    "third_party/googletest/macros.patch": MACRO,
    # The wheel lacks this library.
    "xla/testlib/folded.h": '#include <string>\n#include "gtest/toy.h"\nstd::string Folded(std::string text);\n',
    "xla/testlib/folded.cc": '#include "xla/testlib/folded.h"\n#include "xla/hlo/pass/folder.h"\n'
    "std::string Folded(std::string text) {\n  xla::HloModule module{text};\n  xla::Folder folder;\n"
    "  static_cast<xla::HloPassInterface*>(&folder)->Run(&module);\n  return module.text;\n}\n",
    "xla/hlo/pass/on_gpu_test.cc": "#error It is never compiled.\n",
    "xla/hlo/pass/other_test.cc": "int Absent();\nint value = Absent();\n",
}
FILES[BUILD] += """
xla_test(name = "folder_test", srcs = ["on_gpu_test.cc"], deps = [":folder"])
xla_cc_test(name = "other_test", srcs = ["other_test.cc"], deps = [":folder"])
"""


@pytest.fixture
def check(world, wheel, monkeypatch, tmp_path_factory):
    programs.need("clang++")
    if not INSTALLED.is_dir():
        (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)("googletest is not installed")
    monkeypatch.delenv("CXX", raising=False)
    # The tests share a cache, so that googletest is compiled once.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache-of-googletest"))
    world.start(FILES)
    return lambda *args, code=0: world.run("check", "--wheel", wheel, "--tests", *args, code=code)


def stop_folding(world, **fields):
    world.patch("no-folding", {FOLDER: (START, f"  return {{{{}}, false}};\n{START}")}, **fields)


def cases(report, path=TEST):
    (test,) = [test for test in report["tests"] if test["path"] == path]
    return {case["name"].partition(".")[2]: case["answer"] for case in test["cases"]}


def test_the_tests_of_a_changed_file_run_on_the_patched_code_and_go_on_after_a_crash(world, check, monkeypatch):
    stop_folding(world)
    monkeypatch.setenv("GTEST_TOY_LACKS", "1")
    before = snapshot(world.xla)
    report = check("--json", "--junit", world.root / "report.xml", code=1).json
    assert cases(report) == {
        "Crashes": "fails",
        "Folds": "fails",
        "KeepsOthers": "passes",
        "NeedsMore": "fails-on-stock",
        "Skips": "skipped",
    }
    assert [(test["path"], test["answer"]) for test in report["tests"]] == [
        (TEST, "fails"),
        ("xla/hlo/pass/on_gpu_test.cc", "skipped"),
    ]
    failures = ElementTree.parse(world.root / "report.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failures] == ["FolderTest.Crashes", "FolderTest.Folds"]
    assert check("--json", code=1).json["cached"]
    text = check(code=1).text
    assert "FolderTest.Folds fails with the series" in text and "it runs on a device" in text
    assert snapshot(world.xla) == before


def test_a_result_is_not_recalled_once_a_patchs_switch_is_set(world, check, monkeypatch):
    world.patch("switch", {FOLDER: (START, f'  if (getenv("NO_FOLDING")) return {{{{}}, false}};\n{START}')})
    check()
    monkeypatch.setenv("NO_FOLDING", "1")
    check(code=1)


def test_only_the_tests_that_a_patch_is_meant_to_break_may_fail(world, check):
    stop_folding(world, breaks=["FolderTest.Fold*"])
    assert cases(check("--json", code=1).json)["Folds"] == "broken"
    world.entries[0]["breaks"] += ["*.Crashes", "FolderTest.Keeps*", "GoneTest.*", "mlp-*"]
    world.save()
    stale = check("--json").json["stale_breaks"]
    assert len(stale) == 2 and "FolderTest.Keeps*" in stale[0] and "GoneTest.*" in stale[1]


def test_tests_are_picked_by_pattern_and_picking_none_proves_nothing(world, check, monkeypatch):
    stop_folding(world)
    assert cases(check(TEST, "-k", "Keeps", "--json").json) == {"KeepsOthers": "passes"}
    assert "none ran" in check("-k", "Nothing", code=3).text
    monkeypatch.setenv("GTEST_FILTER", "*s-*.Crashes")
    monkeypatch.setenv("GTEST_TOTAL_SHARDS", "2")
    monkeypatch.setenv("GTEST_SHARD_INDEX", "1")
    assert cases(check("--json").json) == {"KeepsOthers": "passes"}


def test_a_new_pass_is_tested_and_its_failure_is_not_excused_for_being_new(world, check):
    header = '#include "xla/toy.h"\nnamespace xla {\nstruct Eraser : HloPassInterface {\n'
    header += "  absl::StatusOr<bool> Run(HloModule* module) override;\n};\n}\n"
    include = '#include "xla/eraser.h"\n'
    source = (
        include + "absl::StatusOr<bool> xla::Eraser::Run(HloModule* m) { m->text.pop_back(); return {{}, true}; }\n"
    )
    test = f"#include <gtest/gtest.h>\n{include}TEST(EraserTest, Erases) {{\n"
    test += '  xla::HloModule module{"ab"};\n  xla::Eraser().Run(&module);\n  EXPECT_EQ(module.text, "a");\n}\n'
    cases_text = "cases:\n  - module: HloModule m!\n    stock: {has: '!'}\n    patched: {lacks: '!'}\n"
    write(world.fork, {"eraser.yaml": f"include: xla/eraser.h\npass: xla::Eraser()\n{cases_text}"})
    files = {"xla/eraser.h": header, "xla/eraser.cc": source, "xla/eraser_test.cc": test}
    world.patch("eraser", files, pass_test="eraser.yaml")
    report = check("--json").json
    assert [result["answer"] for result in report["files"]] == ["compiles"] * 3
    assert report["pass_tests"][0]["answer"] == "passes"
    assert cases(report, "xla/eraser_test.cc") == {"Erases": "passes"}

    world.patch("added", {TEST: TESTS + "TEST(FolderTest, Added) { FAIL(); }\n"})
    assert cases(check(TEST, "--json", "--no-pass-tests", code=1).json)["Added"] == "fails"


def test_filecheck_is_found_for_a_test_that_reaches_it_only_through_a_library(world, check, monkeypatch):
    write(world.root, {"bin/FileCheck": Script("#!/bin/sh\nexit 0\n")})
    monkeypatch.setenv("PATH", str(world.root / "bin"), prepend=":")
    file_check = "#include <string>\nnamespace tsl { std::string GetDataDependencyFilepath(const std::string&); }\n"
    file_check += 'int FileCheck() { return system(tsl::GetDataDependencyFilepath("external/FileCheck").c_str()); }\n'
    files = {
        "xla/testlib/filecheck.h": "int FileCheck();\n",
        "xla/testlib/filecheck.cc": file_check,
        "xla/testlib/base.h": "int Check();\n",
        "xla/testlib/base.cc": '#include "xla/testlib/filecheck.h"\nint Check() { return FileCheck(); }\n',
        "xla/a_test.cc": '#include <gtest/gtest.h>\n#include "xla/testlib/base.h"\n'
        "TEST(A, B) { ASSERT_FALSE(Check()); }\n",
    }
    world.patch("checked", files)
    assert cases(check("--json").json, "xla/a_test.cc") == {"B": "passes"}


def test_the_users_own_edits_and_commits_are_on_trial_too(world, check):
    stop_folding(world, enabled=False)
    write(world.xla, {"xla/hlo/pass/folder.h": ("int FoldLimit();", "int FoldLimit();\nint Unused();")})
    write(world.xla, {"xla/testlib/folded.cc": ("module.text;", '"wrong";')})
    git(world.xla, "commit", "-qam", "Edit a library of the tests")
    assert cases(check(TEST, "--json", code=1).json)["KeepsOthers"] == "fails"


def test_no_test_passes_on_stock_code_when_the_series_cannot_replace_it(world, check):
    world.patch("option", {"xla/xla.proto": "message Options {}\n"})
    (test,) = check(TEST, "--json", code=3).json["tests"]
    assert test["answer"] == "unchecked" and not test["cases"]
    assert test["why"].startswith("option cannot be linked in: xla/xla.proto")


def test_a_header_with_too_many_includers_is_refused_without_naming_an_option_that_check_lacks(world, check):
    users = {f"xla/user{number}.cc": '#include "xla/wide.h"\nint width = kWidth;\n' for number in range(21)}
    write(world.xla, {"xla/wide.h": "constexpr int kWidth = 1;\n", **users})
    git(world.xla, "add", "-A")
    git(world.xla, "commit", "-qm", "Add a header that is widely used")
    world.base = git(world.xla, "rev-parse", "HEAD").decode().strip()
    world.save()
    write(world.xla, {"xla/wide.h": ("= 1", "= 2")})
    (test,) = check(TEST, "--json", code=3).json["tests"]
    assert "21 would be compiled again, and the limit is 20" in test["why"]


def test_a_named_test_that_needs_a_device_or_cannot_be_linked_is_unchecked(world, check):
    stop_folding(world)
    device, unlinked = check("xla/hlo/pass/on_gpu_test.cc", "xla/hlo/pass/other_test.cc", "--json", code=3).json[
        "tests"
    ]
    assert device["answer"] == unlinked["answer"] == "unchecked"
    assert "device" in device["why"] and "it uses Absent" in unlinked["why"]


def test_a_path_without_tests_is_refused(world, check):
    stop_folding(world)
    assert "is not in the checkout" in check("xla/typo_test.cc", code=2).text
    assert "has no C++ tests" in check("xla/service", code=2).text
    assert "Add --tests" in world.run("check", "-k", "Folds", code=2).text
