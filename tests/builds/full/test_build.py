import hashlib
import json
import os
import runpy
import signal
import subprocess
import sysconfig
import time
from pathlib import Path

import programs
import pytest
from forge import COMBINER, SERIES
from world import git, write

from xlapatch.builds import installed
from xlapatch.manifest.load import load_manifest
from xlapatch.system.processes import XLAPATCH


def records(forge):
    return list(forge.root.glob("cache/xlapatch/builds/*/build.json"))


@pytest.mark.parametrize(
    ("backend", "plugins"),
    [
        ("cpu", []),
        ("cuda", ["jax_cuda12_pjrt", "jax_cuda12_plugin"]),
        ("rocm", ["jax_rocm7_pjrt", "jax_rocm7_plugin"]),
    ],
)
def test_the_record_lists_what_went_in_and_what_came_out(forge, backend, plugins):
    out = forge.root / "out"
    forge.build("--backend", backend, "--out", out)
    record = json.loads((out / "build.json").read_text())
    assert [wheel["file"].split("-")[0] for wheel in record["wheels"]] == ["jax", *plugins, "jaxlib"]
    assert all(hashlib.sha256((out / it["file"]).read_bytes()).hexdigest() == it["sha256"] for it in record["wheels"])
    assert [patch["name"] for patch in record["jax_patches"] + record["patches"]] == ["jax:fix", *SERIES]
    assert record["base"] == record["xla"]["commit"] == forge.base
    assert record["jax"]["commit"] == git(forge.jax, "rev-parse", "HEAD").decode().strip()
    assert "[1,200 / 4,800]" in (out / "build.log").read_text()


def test_a_built_fingerprint_needs_no_bazel_until_a_wheel_is_damaged(forge):
    first = forge.build("--json").json
    again = forge.build("--json", "--bazel", "no-bazel").json
    assert (first["cached"], again["cached"], again["wheels"]) == (False, True, first["wheels"])
    (Path(first["folder"]) / first["wheels"][0]["file"]).write_text("cut short")
    assert not forge.build("--json").json["cached"]
    assert not forge.build("--json", "--rebuild").json["cached"]
    assert len(forge.calls()) == 3


def test_success_without_a_wheel_is_a_failure(forge, monkeypatch):
    monkeypatch.setenv("MOCK_BAZEL", "skip jax_cuda12_pjrt")
    assert "made no wheel of version" in (text := forge.build("--backend", "cuda", code=1).text)
    assert "jax-cuda-pjrt" in text and not records(forge)


def test_a_failure_does_not_leave_an_earlier_record_in_out(forge, monkeypatch):
    forge.build("--out", "out")
    monkeypatch.setenv("MOCK_BAZEL", "fail Out of memory.")
    assert "Out of memory." in forge.build("--out", "out", "--skip", SERIES[0], code=1).out
    assert not (forge.root / "out/build.json").exists()


@pytest.mark.parametrize(
    ("error", "patch", "touched_by"),
    [
        (f"external/xla/{COMBINER}:4:10: error: no such thing", SERIES[3], ["jax:fix", SERIES[3]]),
        (
            f"\x1b[1mexternal/xla~/{COMBINER}:8:3: \x1b[31merror: \x1b[0mno such thing",
            "jax:fix",
            ["jax:fix", SERIES[3]],
        ),
        (f"external/xla/{COMBINER}(9): error: no such thing", None, ["jax:fix", SERIES[3]]),
        (f"/usr/include/v:9:1: error: no such thing\nexternal/xla/{COMBINER}:4:1: note: here", SERIES[3], None),
        (f"external/xla/{COMBINER}:4:1: warning: odd\njaxlib/a.cc:4:1: error: no such thing", None, []),
        ("ERROR: /out/external/xla/xla/service/BUILD:3:1: no such thing", None, []),
    ],
)
def test_the_first_error_is_shown_with_the_patch_that_wrote_its_line(forge, monkeypatch, error, patch, touched_by):
    monkeypatch.setenv("MOCK_BAZEL", f"fail {error}\nERROR: Build did NOT complete successfully")
    failure = forge.build("--json", code=1).json["failure"]
    assert "no such thing" in failure["text"] and failure["patch"] == patch
    assert touched_by is None or failure["touched_by"] == touched_by


def test_an_edit_during_the_build_is_not_recorded_under_the_old_version(forge, monkeypatch):
    monkeypatch.setenv("MOCK_BAZEL", f"edit {forge.xla / 'xla/service/graph_checker.h'}")
    assert "source changed during the build" in forge.build(code=1).text
    assert not records(forge)


def test_credentials_reach_bazel_and_nothing_else(forge):
    write(forge.jax, {".jax_configure.bazelrc": "build --mine\n"})
    secret = [
        "--remote_header=authorization=Bearer sesame-1",
        "--action_env=HUB_TOKEN=sesame-2",
        "--bes_header=k=sesame3",
    ]
    args = [
        "--remote-cache",
        "https://me:sesame-4@cache.invalid",
        "--remote-executor",
        "grpcs://x.invalid",
        "--",
        *secret,
    ]
    shown = [forge.build(*way, *args) for way in (["--dry-run"], ["--dry-run", "--json"], ["--json"], [])]
    (call,) = forge.calls()
    assert {*secret, "--remote_executor=grpcs://x.invalid"} <= set(call["options"])
    assert f"--disk_cache={forge.root}/cache/xlapatch/bazel" in call["options"]
    stored = [path.read_bytes().decode("latin-1") for path in (forge.root / "cache").rglob("*") if path.is_file()]
    assert "cache.invalid" in "".join(stored)
    assert not any("sesame" in text for text in [*stored, *(it.out + it.err for it in shown)])
    assert (forge.jax / ".jax_configure.bazelrc").read_text() == "build --mine\n"


def test_spaces_and_shell_characters_arrive_as_text(forge):
    odd = "it's a; touch pwned & (b) #c"
    forge.xla.rename(forge.root / odd)
    startup = f"--host_jvm_args=$(touch pwned) {odd}"
    forge.build("--xla", odd, f"--bazel-startup-option={startup}", "--out", f"{odd}.out", "--", f"--define=x=`{odd}`")
    (call,) = forge.calls()
    assert call["words"][0] == startup
    assert {f"--override_repository=xla={forge.root / odd}", f"--define=x=`{odd}`"} <= set(call["options"])
    assert not list(forge.root.rglob("pwned"))


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--xla", "a$(b)"], "the XLA checkout holds '$'"),
        (["--xla", 'a"b'], "the XLA checkout holds '\"'"),
        (["--jax", "a b"], "the JAX checkout holds ' '"),
        (["--bazel", "./my bazel"], "the path of Bazel holds a space"),
        (["--", "--define=a=b\nbuild --c"], "a control character"),
        (["--", "--repo_env=ML_WHEEL_TYPE=nightly"], "comes from the fingerprint"),
        (["--build-option=--output=/elsewhere"], "--output_path cannot be passed on"),
        (["--build-option=--clang_path=/a;b"], "a space or a shell character"),
        (["stray"], "'stray' is not an option"),
        (["--from", "out"], "--from only installs"),
    ],
)
def test_what_cannot_be_passed_safely_is_refused_by_name(forge, args, words):
    (forge.root / "my bazel").symlink_to("mock-bazel")
    assert words in forge.build(*args, code=2).text
    assert not forge.calls()


def test_ctrl_c_stops_bazel_and_records_nothing(forge, monkeypatch):
    monkeypatch.setenv("MOCK_BAZEL", "hang")
    command = [*XLAPATCH, "build", "--manifest", forge.manifest, "--min-free=0", *forge.bazel]
    with subprocess.Popen(command) as build:
        while not forge.calls() and build.poll() is None:
            time.sleep(0.05)
        build.send_signal(signal.SIGINT)
    assert build.returncode == 130
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(forge.calls()[0]["pid"])], capture_output=True).stdout
    assert not state.strip() or state.startswith(b"Z")
    (folder,) = forge.root.glob("cache/xlapatch/builds/*")
    assert os.listdir(folder) == ["build.log"] and not (forge.jax / ".jax_configure.bazelrc").exists()
    monkeypatch.delenv("MOCK_BAZEL")
    assert not forge.build("--json").json["cached"]


def test_a_build_from_elsewhere_is_verified_installed_and_used_by_test(forge, monkeypatch):
    version = forge.build("--json", "--backend", "cuda", "--skip", SERIES[0], "--out", "out").json["version"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(forge.root / "another machine"))
    programs.isolate_pip(monkeypatch)
    environment = forge.run("build", "--install", "--from", "out", "--json").json["environment"]
    build = installed.current(load_manifest(forge.manifest))
    assert (build.python, build.version, list(build.patches)) == (Path(environment, "bin/python"), version, SERIES[1:])

    plans = []
    monkeypatch.setattr("xlapatch.cli.test.run_suite", lambda plan, _: plans.append(plan) or os.stat("stop here"))
    forge.run("test", code=3)
    assert plans[0].python == str(build.python)
    assert [probe.patch for probe in plans[0].probes if probe.patched] == SERIES[1:]

    next((forge.root / "out").glob("jaxlib-*")).write_text("swapped")
    assert "does not have the SHA-256" in forge.run("build", "--install", "--from", "out", code=3).text


def test_wheels_that_do_not_import_are_not_left_installed(forge, monkeypatch):
    programs.isolate_pip(monkeypatch)
    forge.commit_jax({"pack.py": ('f"__version__ =', 'f"import undefined_symbol; __version__ =')})
    assert "undefined_symbol" in forge.build("--install", code=1).text
    assert not list(forge.root.glob("cache/xlapatch/environments/*"))
    assert not installed.current(load_manifest(forge.manifest)) and records(forge)


@pytest.mark.parametrize(("way", "words"), [("stock", "built another XLA"), ("mute", "does not tell which XLA")])
def test_a_build_is_recorded_only_once_bazel_has_named_the_checkout(forge, monkeypatch, way, words):
    monkeypatch.setenv("MOCK_BAZEL", way)
    assert words in forge.build(code=1).text and not records(forge)


def test_a_build_that_release_1_recorded_is_found_and_installed(forge, monkeypatch):
    folder = Path(forge.build("--json").json["folder"])
    record = json.loads((folder / "build.json").read_text().replace(".0+xp.", "+xp."))
    for wheel in record["wheels"]:
        runpy.run_path(forge.jax / "pack.py")["pack"](folder / wheel["file"])
        wheel["sha256"] = hashlib.sha256((folder / wheel["file"]).read_bytes()).hexdigest()
    (folder / "build.json").write_text(json.dumps(record))
    programs.isolate_pip(monkeypatch)
    text = forge.build("--install").text
    assert f"Version 0.10.2+xp.{folder.name}," in text and len(forge.calls()) == 1
    assert installed.current(load_manifest(forge.manifest)).version == f"0.10.2+xp.{folder.name}"


def test_a_damaged_record_is_named_with_a_way_out_that_works(forge):
    (Path(forge.build("--json").json["folder"]) / "build.json").write_text('{"fingerprint": ')
    assert "build.json: is damaged" in (text := forge.build(code=3).text) and "--rebuild" in text
    forge.build("--rebuild")


@pytest.mark.parametrize("name", ["build.json", "build.log"])
def test_out_does_not_replace_a_file_of_the_users(forge, name):
    write(forge.root, {f"out/{name}": "Mine."})
    assert "would be replaced" in forge.build("--out", "out", code=1).text
    assert (forge.root / "out" / name).read_text() == "Mine." and not forge.calls()


def test_out_replaces_the_log_of_a_build_that_failed(forge, monkeypatch):
    monkeypatch.setenv("MOCK_BAZEL", "fail Broken.")
    forge.build("--out", "out", code=1)
    monkeypatch.delenv("MOCK_BAZEL")
    forge.build("--out", "out")
    assert "Broken." not in (forge.root / "out/build.log").read_text()


def test_the_users_configuration_comes_back_after_a_build_that_was_killed(forge):
    version = forge.plan()["version"]
    left = {".jax_configure.bazelrc": f"build --x={version}\n", ".jax_configure.bazelrc.before-xlapatch": "Mine."}
    write(forge.jax, left)
    assert forge.build("--json").json["version"] == version
    assert [path.read_text() for path in forge.jax.glob(".jax_configure*")] == ["Mine."]


def test_wheels_for_another_platform_are_refused_before_pip_is_asked(forge):
    forge.build("--out", "out")
    write(forge.root, {"out/build.json": (sysconfig.get_platform(), "linux-other")})
    (error,) = forge.run("build", "--install", "--from", "out", "--json", code=3).json["errors"]
    assert "are for linux-other" in error["message"] and error["cause"] == "unavailable"
