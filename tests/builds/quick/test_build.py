"""The wheel, the compiler, JAX's own patches, and the record."""

import importlib.metadata
import shutil
import subprocess

import programs
import pytest
import toy_runtime
from toy_runtime import path_of
from world import git, write

from xlapatch.builds.quick.link import GLUE

ONE = ("return 1;", "return 2;")


def test_a_build_is_recorded_and_found_again(world, quick, wheel):
    world.patch("one", {path_of("plain"): ONE})
    first = quick("--json", "--out", "out").json
    assert (first["kind"], first["built"], first["cached"]) == ("quick", True, False)
    assert list(first["libraries"]) == ["libtensorflow_cc.so.2"] and first["tensorflow"] == str(wheel)
    assert sorted(path.suffix for path in (world.root / "out").iterdir()) == [".json", ".log", ".whl"]
    again = quick().text
    assert "plain.cc: plain" in again and "Already built: a plugin on" in again


def test_check_and_the_quick_build_share_their_objects(world, quick, wheel):
    world.patch("one", {path_of("plain"): ONE})
    quick()
    assert world.run("check", "--json", "--wheel", wheel, "--include", world.root / "headers").json["cached"]


def test_one_precompiled_header_serves_a_file_in_work_and_outlasts_an_edit_of_its_new_header(world, quick, answers):
    edit = [('"xla/registry.h"\n', '"xla/registry.h"\n#include "xla/new.h"\n'), ("return 1;", "return New();")]
    write(world.xla, {path_of("beside_registration"): edit})
    for value in (2, 3):
        write(world.xla, {"xla/new.h": f"inline int New() {{ return {value}; }}\n"})
        assert answers(quick("--json").json, "beside_registration") == {"beside_registration": value}
    assert len(list((world.root / "cache").rglob("*.pch"))) == 1


def test_a_wheel_whose_headers_differ_is_refused(world, quick):
    world.upstream("Grow it", {"xla/box.h": ("  int value", "  int first;\n  int value")})
    git(world.xla, "checkout", "-q", "--detach", "main")
    assert "does not match the checkout: 1 of its 10 XLA headers differ, such as xla/box.h" in quick(code=3).text


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("-Wl,-Bsymbolic-functions", "needs plain replaced, and that symbol is local in the wheel"),
        ("-Wl,--strip-all", "is stripped"),
        ("-Wl,--discard-all", "does not hold the PJRT C API"),
    ],
)
def test_a_wheel_that_cannot_be_overridden_is_refused(world, quick, wheel, option, reason):
    world.patch("one", {path_of("plain"): ONE})
    other = shutil.copytree(wheel, world.root / "other/tensorflow")
    toy_runtime.link(wheel.parent, other, programs.need("clang++"), option)
    if "discard" in option:
        library = other / "libtensorflow_cc.so.2"
        library.write_bytes(library.read_bytes().replace(b"GetGpuPjrtApi", b"GetCpuPjrtApi"))
    assert reason in quick("--wheel", other, code=3).text


def test_every_lacking_program_is_named_before_anything_is_downloaded(world, quick, monkeypatch):
    assert "g++ is not clang" in quick("--cxx", programs.need("g++"), "--wheel", "toy-flow==1.0", code=3).text
    (world.root / "bin").mkdir()
    for name in ("git", "env"):
        (world.root / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(world.root / "bin"))
    assert "Run: apt install clang binutils" in quick("--wheel", "toy-flow==1.0", code=3).text


def test_jaxs_patches_go_underneath_where_they_can_and_the_rest_are_listed(world, quick, answers):
    changes = {
        "fits": {path_of("helper"): ONE},
        "llvm": {"third_party/llvm/workspace.bzl": ('"a"', '"b"'), path_of("inlined"): ONE},
        "costly": {path_of("llvm_variable"): ONE},
        "local": {path_of("hidden"): ONE, path_of("text"): ('"1"', '"2"')},
    }
    folder = "third_party/xla"
    commits = {name: world.commit_on(world.base, name, files) for name, files in changes.items()}
    rule = 'tf_http_archive(name = "xla", urls = ["https://example.invalid/xla/archive/%s.tar.gz"], patch_file = %r)'
    write(
        world.root / "jax",
        {
            **{f"{folder}/{name}.patch": git(world.xla, "show", commit) for name, commit in commits.items()},
            f"{folder}/workspace.bzl": rule % (world.base, [f"//{folder}:{name}.patch" for name in changes]),
            "jax/version.py": f'_version = "{importlib.metadata.version("jaxlib")}"\n',
            "build/build.py": "",
        },
    )
    world.patch("one", {path_of("plain"): ONE})
    world.run("apply", "--jax", world.root / "jax")
    report = quick("--json").json
    assert [patch["name"] for patch in report["patches"]] == ["jax:fits", "one"]
    assert [entry["patches"] for entry in report["left_out"]] == [["jax:costly"], ["jax:llvm"], ["jax:local"]]
    assert "holds a llvm::Layout" in report["left_out"][0]["why"]
    found = answers(report, "helper", "plain", "inlined", "text")
    assert found == {"helper": 2, "plain": 2, "inlined": 1, "text": 1}
    assert quick("--dry-run", "--json").json["fingerprint"] == report["fingerprint"]


def test_the_plugins_own_code_compiles_after_xla_renamed_an_entry_of_its_ffi(tmp_path):
    write(tmp_path, {path: text.replace("GetMessage", "GetDetails") for path, text in toy_runtime.FILES.items()})
    subprocess.run([programs.need("clang++"), "-std=c++17", "-fsyntax-only", f"-I{tmp_path}", GLUE], check=True)
