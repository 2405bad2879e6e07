import json
import shutil

import programs
import pytest
from toy_xla import FOLDER, STATUS
from world import Script, git, snapshot, write

from xlapatch.builds.toolchain.index import nightly_of
from xlapatch.builds.toolchain.llvm import bridge

USER, GPU = "xla/service/user.cc", "xla/service/gpu.cc"


def answers(report):
    return {file["path"]: file["answer"] for file in report["files"]}


def test_just_the_touched_files_are_compiled_and_the_checkout_is_left_alone(world, check):
    new = {"xla/new/pass.cc": '#include "xla/new/pass.h"\n', "xla/new/pass.h": "int New();\n", "NOTES": "Text.\n"}
    world.patch("one", {USER: ("2 *", "3 *"), GPU: None, **new})
    before = snapshot(world.xla)
    report = check()
    assert answers(report) == dict.fromkeys([USER, "xla/new/pass.cc", "xla/new/pass.h"], "compiles")
    assert report["other_files"] == ["NOTES", GPU]
    assert (report["wheel"]["compared"], report["wheel"]["differing"]) == (6, [])
    assert snapshot(world.xla) == before


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_typo_is_pinned_on_the_patch_that_wrote_it(world, check, wheel, compiler):
    cxx = ["--cxx", programs.need(compiler)]
    world.patch("first", {USER: ("int Twice", "int Once() { return kLimmit; }\n\nint Twice")})
    world.patch("second", {USER: ("#include", "// Two more\n// lines.\n#include")})
    (file,) = check(*cxx, code=1)["files"]
    assert (file["answer"], file["patch"], file["where"]) == ("fails", "first", f"{USER}:5")
    text = world.run("check", "--wheel", wheel, *cxx, code=1).text
    assert f"The patch first wrote {USER}:5:" in text and "kLimmit" in text and "xlapatch-check-" not in text


def test_a_header_is_checked_through_a_file_that_includes_it(world, check):
    world.patch("rename", {"xla/limits.h": ("kLimit", "kMost")})
    (file,) = check(code=1)["files"]
    assert (file["compiled"], file["where"], file["patch"], file["patches"]) == (USER, f"{USER}:4", None, ["rename"])


def test_a_file_that_does_not_compile_unpatched_is_neither_blamed_nor_passed(world, check):
    world.patch("typo", {GPU: ("kStreams", "kStreems")})
    (file,) = check(code=3)["files"]
    assert (file["answer"], file["missing"], file["patch"]) == ("unchecked", "cuda/runtime.h", None)
    write(world.root, {"headers/cuda/runtime.h": "#error too old\n"})
    assert "without the series either" in check("--include", "headers", code=3)["files"][0]["why"]
    write(world.root, {"headers/cuda/runtime.h": "constexpr int kStreams = 2;\n"})
    assert check("--include", "headers", code=1)["files"][0]["patch"] == "typo"


@pytest.mark.parametrize(
    ("header", "answer"),
    [("xla/limmits.h", "fails"), ("vectr", "fails"), ("nccl/nccl.h", "unchecked"), ("xla/new.pb.h", "unchecked")],
)
def test_a_new_include_that_is_not_found_is_a_typo_only_if_its_library_is_here(world, check, header, answer):
    world.patch("include", {USER: ("#include", f'#include "{header}"\n#include')})
    assert answers(check(code=None)) == {USER: answer}


def test_what_a_cpp_compiler_cannot_judge_is_not_counted(world, check):
    world.patch("kernel", {"xla/kernel.cu.cc": "int a;\n", "xla/xla.proto": "message A {}\n"})
    assert set(answers(check(code=3)).values()) == {"unchecked"}


def test_results_are_kept_until_a_file_a_header_a_flag_or_the_compiler_changes(world, check):
    real = programs.need("c++")
    write(world.root, {"cxx": Script(f'#!/bin/sh\necho "$@" >> {world.root}/log\nexec {real} "$@"\n'), "log": ""})
    world.patch("one", {USER: ("2 *", "3 *")})
    world.patch("two", {FOLDER: ("return 9", "return 8")})

    def compiled(*args):
        write(world.root, {"log": ""})
        check("--cxx", world.root / "cxx", *args)
        lines = (world.root / "log").read_text().splitlines()
        return sorted(line.rpartition("/")[2] for line in lines if " -c " in line)

    assert compiled() == ["folder.cc", "user.cc"]
    world.run("apply")
    assert compiled() == []
    write(world.fork, {"patches/one.patch": ("3 *", "4 *")})
    assert compiled() == ["user.cc"]
    write(world.xla, {"xla/toy.h": ("#pragma", "// Edited.\n#pragma")})
    git(world.xla, "commit", "-qm", "Edit a header", "xla/toy.h")
    assert compiled() == ["folder.cc"]
    write(world.root, {"unused/other.h": "", "hiding/string": "#include_next <string>\n"})
    assert compiled("--include", world.root / "unused") == []
    assert compiled("--include", world.root / "hiding") == ["folder.cc"]
    write(world.root, {"cxx": ("exec", "# Upgraded.\nexec")})
    assert compiled() == ["folder.cc", "user.cc"]


def test_edits_that_are_not_yet_saved_are_checked(world, check):
    world.patch("one", {USER: ("2 *", "3 *")})
    world.run("apply")
    write(world.xla, {USER: ("int Twice", "oops Twice")})
    (file,) = check(code=1)["files"]
    assert (file["where"], file["patch"]) == (f"{USER}:3", None)


def test_unsaved_code_is_checked_though_no_patch_touches_it(world, check, wheel):
    no_part_of_xla = {"scratch.cc": "oops", "xla/notes.txt": "oops", "xla/service/._user.cc": "oops"}
    write(world.xla, {USER: ("int Twice", "oops Twice"), "xla/new.cc": "int New();\n", **no_part_of_xla})
    assert answers(check(code=1)) == {USER: "fails", "xla/new.cc": "compiles"}
    text = world.run("check", "--wheel", wheel, code=1).text
    assert "unsaved edits: " in text and f"With your unsaved edits, {USER} fails:" in text


def test_an_unsaved_edit_of_a_header_is_not_taken_for_stock_code(world, check):
    world.patch("one", {USER: ("2 *", "3 *")})
    write(world.xla, {"xla/limits.h": ("kLimit", "kMost")})
    assert answers(check(code=1)) == {USER: "fails", "xla/limits.h": "fails"}


def test_a_compiler_that_is_killed_blames_nobody_and_is_not_remembered(world, check):
    world.patch("one", {USER: ("2 *", "3 *")})
    dies = f'case "$*" in *user.cc) [ -e {world.root}/full ] && kill -9 $$;; esac'
    script = f'#!/bin/sh\n{dies}\nexec {programs.need("c++")} "$@"\n'
    write(world.root, {"cxx": Script(script), "full": ""})
    assert answers(check("--cxx", "./cxx", code=3)) == {USER: "unchecked"}
    (world.root / "full").unlink()
    assert answers(check("--cxx", "./cxx")) == {USER: "compiles"}


def test_compile_commands_give_the_flags_and_need_no_wheel(world, check):
    write(
        world.root, {"deps/cuda/runtime.h": "constexpr int kStreams = STREAMS;\n", "deps/absl/status/status.h": STATUS}
    )
    command = f"c++ -std=c++17 -DSTREAMS=2 -iquote . -isystem ../deps -MD -MF out/gpu.d -c {GPU} -o out/gpu.o"
    entries = [{"directory": str(world.xla), "file": GPU, "command": command}]
    write(world.xla, {"compile_commands.json": json.dumps(entries)})
    world.patch("new", {"xla/service/new.cc": "int streams = STREAMS;\n", GPU: ("kStreams;", "kStreams + 1;")})
    world.patch("rename", {"xla/limits.h": ("kLimit", "kMost"), USER: ("kLimit", "kMost")})
    report = world.run("check", "--json").json
    assert report["wheel"] is None and set(answers(report).values()) == {"compiles"}
    assert world.dirty() == ["?? compile_commands.json"]
    write(world.xla, {"compile_commands.json": "[{}]"})
    assert "is not a compilation database" in world.run("check", code=2).text


def test_an_include_without_its_build_dependency_is_a_warning(world, check):
    includes = '#include "xla/limits.h"\n#include "xla/toy.h"\n#include "absl/status/status.h"\n\nnamespace'
    world.patch("include", {FOLDER: ("\nnamespace", includes)})
    (warning,) = check()["warnings"]
    assert (warning["include"], warning["target"]) == ("xla/limits.h", "//xla/hlo/pass:folder")
    world.patch("dependency", {"xla/hlo/pass/BUILD": ("COMMON +", f'COMMON + ["{warning["wanted"]}"] +')})
    assert not check()["warnings"]


def test_a_wheel_is_downloaded_once_after_its_size_is_told(world, check, wheel, served):
    world.patch("one", {USER: ("2 *", "3 *")})
    with world.manifest.open("a") as manifest:
        manifest.write("check:\n  wheel: toy-flow==1.0\n")
    write(world.root, {f"www/toy-flow/{wheel.name}": wheel.read_bytes()})
    assert "pip cannot download toy-flow==2.0" in world.run("check", "--wheel", "toy-flow==2.0", code=3).text
    told = world.run("check").err
    assert "Downloading toy-flow==1.0: " in told and " kB." in told
    assert not world.run("check").err


def test_a_package_of_nightlies_gives_the_one_of_the_commits_day(world, check, wheel, served):
    world.patch("one", {USER: ("2 *", "3 *")})
    for day in ("20251231", "20260103", "20260109"):  # The commit is of 2 January.
        write(world.root, {f"www/toy-nightly/toy_nightly-1.0.dev{day}-py3-none-any.whl": "Never read."})
    assert nightly_of("toy-nightly", "2026-01-10") == "toy-nightly==1.0.dev20260109"
    assert "download toy-nightly==1.0.dev20260103" in world.run("check", "--wheel", "toy-nightly", code=3).text


def test_only_the_wheels_that_were_used_last_are_kept(world, check, wheel):
    world.patch("one", {USER: ("2 *", "3 *")})
    copies = [shutil.copy(wheel, world.root / f"{number}.whl") for number in range(4)]
    unpacked = [bool(world.run("check", "--wheel", copies[number]).err) for number in (0, 1, 2, 0, 3, 0, 1)]
    assert unpacked == [True, True, True, False, True, False, True]


def test_what_is_lacking_is_named_with_its_remedy(world, check, wheel, monkeypatch):
    world.patch("one", {USER: ("2 *", "3 *")})
    assert "--wheel tf-nightly" in world.run("check", code=3).text
    assert "neither a file nor NAME==VERSION" in world.run("check", "--wheel", "tensorflow", code=2).text
    assert "is not a whole wheel" in world.run("check", "--wheel", world.manifest, code=2).text
    (world.root / "bin").mkdir()
    for name in ("git", "env"):
        (world.root / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(world.root / "bin"))
    assert "no C++ compiler is installed" in (text := world.run("check", "--wheel", wheel, code=3).text)
    assert "apt install clang" in text


def test_a_series_that_does_not_carry_is_not_compiled(world, check):
    world.patch("one", {USER: ("2 *", "3 *")})
    world.upstream("Change the factor", {USER: ("2 *", "5 *")})
    git(world.xla, "checkout", "-q", "--detach", "main")
    assert check(code=1)["patches"][0]["verdict"] == "conflict"


def test_the_bridge_is_made_only_for_an_llvm_that_is_behind(world):
    asks = "KeyInfoT::getTombstoneKey();"
    old = {"mlir/Support/TypeID.h": "static TypeID getTombstoneKey();", "llvm/ADT/DenseMap.h": asks}
    write(world.root, old)
    assert bridge(world.root, world.root) is None
    write(
        world.root, {"mlir/Support/TypeID.h": "class TypeID;", "mlir/IR/TypeRange.h": '#include "llvm/ADT/Repeated.h"'}
    )
    folder = bridge(world.root, world.root)
    assert (folder / "llvm/ADT/DenseMap.h").read_text() == "(*(KeyT *)nullptr);"
    assert (folder / "llvm/ADT/Repeated.h").is_file() and (world.root / "llvm/ADT/DenseMap.h").read_text() == asks
