"""What the source alone decides. Nothing here is compiled."""

import pytest
from toy_runtime import FILES, GPU, SHARED, path_of
from world import Moved, Script, git, snapshot, write

from xlapatch.builds.quick.spelling import may_call

ONE = ("return 1;", "return 2;")
BUILD = "xla/service/BUILD"


@pytest.fixture
def plan(quick):
    return lambda *args, code=0: quick("--dry-run", "--json", "--cxx", "no-such-compiler", *args, code=code).json


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"xla/xla.proto": ("{}", "{ bool on = 1; }")}, "a full build makes; to give a patch a switch"),
        ({"xla/service/gpu/kernel.cu.cc": ("#include", "int a;\n#include")}, "is CUDA code"),
        ({"xla/launch.h": ("launch", "start")}, "is included by xla/service/gpu/kernel.cu.cc"),
        ({"third_party/llvm/workspace.bzl": ('"a"', '"b"')}, "changes one of XLA's dependencies"),
        ({"third_party/llvm/new.patch": "A patch.\n"}, "changes one of XLA's dependencies"),
        ({"xla/python/client.cc": ONE}, "is compiled into jaxlib itself"),
        ({"xla/rules.bzl": ("[]", '["-Wall"]')}, "is not C++"),
        ({BUILD: ('"-O2"', '"-DFAST"')}, "changes `copts` of 'service'"),
        ({path_of("plain"): None}, "is deleted or moved"),
        ({"xla/moved.cc": Moved(path_of("plain"))}, "is deleted or moved"),
        ({"xla/box.h": ("Box* Make", "#if TOY_CUDA\nint a;\n#endif\nBox* Make")}, "is edited under `#if TOY_CUDA`"),
        ({"xla/new.cc": "#if TOY_CUDA\nint a;\n#endif\n"}, "is edited under `#if TOY_CUDA`"),
        ({"xla/debug_options_flags.cc": "int flag;\n"}, "whose stock copy makes the options; to give a patch a switch"),
        ({"xla/tsl/profiler/rpc/server.cc": "int port;\n"}, "is compiled into jaxlib itself"),
    ],
)
def test_a_dry_run_refuses_what_the_source_rules_out(world, plan, files, reason):
    world.patch("fine", {path_of("helper"): ONE})
    world.patch("ruled-out", files)
    (error,) = plan("--backend", "cuda", code=3)["errors"]
    assert error["where"] == "ruled-out" and reason in error["message"] and "--skip ruled-out" in error["hint"]
    assert plan("--skip", "ruled-out")["sources"] == [path_of("helper")]


def test_what_no_program_could_run_is_left_out_and_listed(world, plan):
    world.patch("gpu", {GPU: ONE, "xla/service/gpu/kernel.cu.cc": ("#include", "int a;\n#include")})
    world.patch("both", {SHARED: ONE, BUILD: ("deps = []", 'deps = [":more"]'), "README.md": "More.\n"})
    world.patch("cmake", {"xla/CMakeLists.txt": ("toy", "more")})
    world.patch("test", {"xla/service/box_test.cc": "", "xla/service/gpu/rocm_thunk.cc": "int a;\n"})
    before = snapshot(world.xla)
    report = plan()
    assert report["kind"] == "quick" and report["sources"] == [SHARED]
    assert [patch["name"] for patch in report["patches"]] == ["both"]
    assert {it["path"]: (it["patches"], it["why"]) for it in report["left_out"] if it["path"]} == {
        GPU: (["gpu"], "is only for GPUs"),
        "xla/service/gpu/kernel.cu.cc": (["gpu"], "is only for GPUs"),
        BUILD: (["both"], "only tells Bazel what to compile"),
        "README.md": (["both"], "is not compiled"),
        "xla/CMakeLists.txt": (["cmake"], "is not compiled"),
        "xla/service/box_test.cc": (["test"], "is a test"),
        "xla/service/gpu/rocm_thunk.cc": (["test"], "is for a device that the wheel does not support"),
    }
    assert snapshot(world.xla) == before and not (world.root / "cache/xlapatch/builds").exists()


def test_the_gpu_compiler_is_built_for_cuda(world, plan):
    world.patch("gpu", {GPU: ONE})
    assert plan("--backend", "cuda")["sources"] == [GPU]


def test_a_headers_includers_are_compiled_up_to_the_budget(world, plan):
    world.patch("grow", {"xla/box.h": ("value = 1", "value = 2")})
    includers = [path_of("maker"), path_of("reader"), "xla/tools/not_in_wheel.cc"]
    assert plan("--max-includers", "3")["sources"] == includers
    assert "reaches 3 other files" in plan("--max-includers", "2", code=3)["errors"][0]["message"]
    git(world.xla, "sparse-checkout", "set", "--no-cone", "/*", "!reader.cc")
    assert "reader.cc is outside the sparse checkout" in plan(code=3)["errors"][0]["message"]


def test_the_users_edits_and_commits_are_built_or_refused_like_patches(world, plan):
    world.patch("one", {path_of("plain"): ONE})
    fingerprints = [plan()["fingerprint"]]
    world.run("apply")
    assert plan()["fingerprint"] == fingerprints[0]
    world.run("unapply")
    write(world.xla, {path_of("helper"): ONE})
    git(world.xla, "commit", "-qam", "A commit of the user's")
    write(world.xla, {path_of("inlined"): ONE, "notes.txt": "Not code.\n"})
    report = plan()
    assert report["sources"] == [path_of(case) for case in ("helper", "inlined", "plain")]
    assert report["xla"]["commit"] == world.base
    fingerprints += [report["fingerprint"], plan("--backend", "cuda")["fingerprint"]]
    assert len(set(fingerprints)) == 3
    write(world.xla, {"xla/xla.proto": "message Other {}\n"})
    assert plan(code=3)["errors"][0]["where"] == "an edit of the checkout"


def test_a_wheel_that_is_given_stands_for_upstreams_commit_and_the_manifests_for_the_base(world, plan, wheel):
    later = world.upstream("Move on", {path_of("helper"): ONE})
    git(world.xla, "checkout", "-q", "--detach", "main")
    assert (plan()["xla"]["commit"], plan()["sources"]) == (later, [])
    with world.manifest.open("a") as manifest:
        manifest.write("check:\n  wheel: toy-flow==1.0\n")
    report = world.run("build", "--quick", "--dry-run", "--json").json
    assert (report["xla"]["commit"], report["sources"]) == (world.base, [path_of("helper")])
    assert report["tensorflow"] == "toy-flow==1.0"
    beyond = world.upstream("Change a header", {"xla/box.h": ONE})
    git(world.xla, "checkout", "-q", "--detach", "main")
    report = world.run("build", "--quick", "--dry-run", "--json").json
    assert (report["xla"]["commit"], report["distance"], report["sources"]) == (beyond, 2, [])


def test_another_platform_device_or_kind_of_checkout_is_refused(world, quick):
    assert "have no code for rocm" in quick("--backend", "rocm", code=3).text
    write(world.root, {"python": Script('#!/bin/sh\necho \'["3.12", "macosx-14.0-arm64", [], {}]\'\n')})
    assert "only for linux-x86_64, not macosx-14.0-arm64" in quick("--python", "./python", code=3).text
    write(world.root / "archive", FILES)
    assert "has no history" in quick("--xla", world.root / "archive", code=3).text


def test_an_option_of_the_other_kind_of_build_is_refused(world, quick):
    assert "--remote-cache is only for a full build" in quick("--remote-cache", "grpc://cache", code=2).text
    assert "--wheel is only for a quick build" in world.run("build", "--wheel", "tf-nightly", code=2).text


@pytest.mark.parametrize(
    ("line", "calls"),
    [
        ("Run();", True),
        ("return Run();", True),
        ("size = this->Run();", True),
        ("Use(ready && Run());", True),
        ("Use(size > Run());", True),
        ("Use(2 * Run());", True),
        ("Use(&Pass::Run);", True),
        ("DryRun(); RunAll();", False),
        ("// Run() comes later.", False),
    ],
)
def test_a_constructor_may_call_a_virtual_method_only_if_it_names_it(line, calls):
    header = b"class Pass {\n public:\n  using Base::Run;\n  virtual Result<int> Run();\n};\n"
    text = b"Pass::Pass() {\n  %s\n}\n\nint Pass::Run() {\n  return 1;\n}\n\nint Other() {\n  return Run();\n}\n"
    assert may_call(["xla::Pass::Pass()"], "xla::Pass::Run()", [text % line.encode(), header]) == calls
