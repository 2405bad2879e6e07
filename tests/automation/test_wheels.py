"""Nights and bisections among the commits that have a wheel."""

import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import programs
import pytest
import toy_runtime
from world import write

from xlapatch.automation import bisect as bisection
from xlapatch.automation import stages
from xlapatch.automation.night import Stage, StageState
from xlapatch.builds import installed
from xlapatch.builds.quick import environment
from xlapatch.builds.toolchain import index, matching
from xlapatch.carry.history import CommitRange
from xlapatch.errors import Unavailable
from xlapatch.manifest.load import load_manifest
from xlapatch.repo.objects import Repo
from xlapatch.suite.job import Case, Environment, Outcome, ProbeResult, Run
from xlapatch.suite.probes import Shows
from xlapatch.suite.runner import SuiteReport
from xlapatch.system.cache import CacheFolder
from xlapatch.system.trees import File

pytestmark = pytest.mark.usefixtures("steps_here")


def night(world, stages, *args, code=0):
    return world.run("nightly", "--json", "--out", "night", "--stages", stages, *args, code=code).json


def nightly(day):
    """The world's commits are all of 2 January."""
    return f"tf-nightly=={day}.dev20260102"


@pytest.fixture
def commits(world):
    """Each pair of commits shares a version of the header, and the source is broken from the fifth on."""
    world.start({"xla/a.h": "0\n", "xla/a.cc": "good\n"})
    world.patch("one", {"xla/ours.cc": "int ours;\n"})
    files = [{"xla/a.h": f"{n // 2}\n", "xla/a.cc": f"{'good' if n < 5 else 'bad'} {n}\n"} for n in range(1, 9)]
    return [world.base, *(world.upstream("Go on", it) for it in files)]


def test_only_commits_with_every_header_of_the_wheel_match(world):
    world.start({"xla/a.h": "old\n"})
    steps = [
        {"xla/a.h": "new\n"},
        {"xla/b.h": "b\n"},
        {"xla/unshipped.h": ""},
        {"xla/b.h": None},
        {"xla/a.h": "later\n"},
    ]
    tip = [world.upstream("Go on", files) for files in steps][-1]

    def positions(**texts):
        headers = {f"xla/{name}.h": File(text).oid for name, text in texts.items()}
        return matching.matching(headers, CommitRange(Repo(world.xla), world.base, tip))

    assert positions(a=b"new\n", b=b"b\n", generated=b"") == [2, 3]
    assert positions(a=b"old\n") == [0]
    assert positions(a=b"other\n", b=b"b\n") == positions(generated=b"") == []


def test_it_follows_the_newest_nightly_that_matches_and_downloads_none_twice(world, commits, served):
    (folder := world.root / "www/tf-nightly").mkdir()
    for day, header in (("20251231", "4"), ("20260102", "2"), ("20260103", "unknown"), ("20260104", "4")):
        with zipfile.ZipFile(folder / f"tf_nightly-1.dev{day}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("tensorflow/include/xla/a.h", f"{header}\n")
            wheel.writestr(f"tf_nightly-1.dev{day}.dist-info/METADATA", f"Name: tf-nightly\nVersion: 1.dev{day}\n")
            wheel.writestr(f"tf_nightly-1.dev{day}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    report = night(world, "fetch", "--follow", "wheel")
    assert (report["wheel"], report["xla"]["commit"], report["jax"]) == (nightly(1), commits[4], None)
    for file in folder.iterdir():
        file.write_bytes(b"")
    CacheFolder.WHEELS.path.rename(world.root / "evicted")
    assert night(world, "fetch", "--follow", "wheel")["xla"] == report["xla"]


@pytest.fixture
def unpacked(world, commits, monkeypatch):
    """A nightly for each version of the header, already in the cache."""
    for version in range(5):
        write(CacheFolder.WHEELS.path / nightly(version), {"include/xla/a.h": f"{version}\n"})
    monkeypatch.setattr(CacheFolder, "evict", lambda self, spared=(): None)  # No index could give them again.
    monkeypatch.setattr(index, "nightlies", lambda package: [nightly(version) for version in range(5)])


@pytest.mark.usefixtures("unpacked")
def test_bisect_narrows_it_to_the_commits_between_two_wheels(world, commits, monkeypatch):
    monkeypatch.setattr(bisection._Trials, "_build_quickly", lambda self, wheel, log, env: env.update(WHEEL=wheel))

    def bisect(script, code):
        ends = ("--good", world.base, "--bad", "main")
        return world.run("bisect", "--json", "--quick", *ends, "--", "sh", "-c", script, code=code).json

    answer = bisect('test -n "$WHEEL" && grep -q good xla/a.cc', 1)
    assert [it["commit"] for it in answer["candidates"]] == commits[5:8] and answer["patches"] == []
    assert {it["commit"] for it in answer["trials"]} <= set(commits[::2])
    assert "--good was taken on your word" in " ".join(bisect("false", 0)["notes"])
    assert "passes at --bad" in bisect("true", 1)["errors"][0]["message"]
    assert "no commit from --good to --bad has a wheel" in bisect("exit 125", 3)["errors"][0]["message"]


@pytest.fixture
def broken(unpacked, monkeypatch):
    """Stands in for the builds and the suite. It gives, for the wheels that do not work, the step that fails."""

    def run_xlapatch(command, words, log, environment):
        wheel = words[words.index("--wheel") + 1]
        broken["tried"].append(wheel)
        if broken.get(wheel) == "build":
            raise Unavailable("the plugin does not link")
        failure = {"message": "it does not compile", "text": "", "patch": None, "cause": "build"}
        built = {"cached": False, "version": "1", "tensorflow": wheel, "options": {"backend": "cpu"}}
        is_built = broken.get(wheel) != "series"
        return {**built, "built": is_built, "failure": None if is_built else failure, "patches": [{"name": "one"}]}

    def install_build(folder, wheel):
        if broken.get(wheel) == "load":
            raise Unavailable("JAX cannot load it")

    broken = {"tried": []}
    monkeypatch.setattr(stages, "run_xlapatch", run_xlapatch)
    monkeypatch.setattr(stages, "install_build", install_build)
    monkeypatch.setitem(stages.RUNNERS, "quick-test", lambda run: Stage(StageState.PASSED))
    return broken


def test_a_wheel_that_does_not_build_or_load_is_a_finding_and_an_older_one_serves(world, commits, broken):
    broken |= {nightly(4): "build", nightly(3): "load"}
    report = night(world, "fetch,quick-build,quick-test", "--follow", "wheel")
    assert (report["xla"]["commit"], report["wheel"], report["wheel_xla"]["commit"]) == (
        commits[8],
        nightly(2),
        commits[4],
    )
    stage = report["stages"]["quick-build"]
    links, loads, behind = stage["findings"]
    assert stage["state"] == "partial" and commits[4][:10] in behind
    assert nightly(4) in links and "does not link" in links and nightly(3) in loads and "cannot load" in loads

    broken["tried"].clear()
    night(world, "fetch,quick-build", "--follow", "wheel")
    assert broken["tried"] == [nightly(4), nightly(2)]  # The one that worked last night comes next.


@pytest.mark.parametrize(("step", "state", "tries"), [("series", "failed", 1), ("build", "unavailable", 3)])
def test_no_older_wheel_covers_for_the_series_and_not_every_one_is_tried(world, broken, step, state, tries):
    broken |= {nightly(version): step for version in range(5)}
    report = night(world, "fetch,quick-build", "--follow", "wheel", code=None)
    assert (report["stages"]["quick-build"]["state"], report["wheel"], len(broken["tried"])) == (
        state,
        nightly(4),
        tries,
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return toy_runtime.make_wheel(tmp_path_factory.mktemp("wheel"), programs.need("clang++"))


@pytest.fixture
def toy(world, monkeypatch):
    """A series on the toy XLA, whose plugin loads and can run nothing."""
    world.start({**toy_runtime.FILES, "xla/backends/gpu/target_config/specs/h100_sxm.txtpb": "A GPU.\n"})
    world.patch("one", {toy_runtime.path_of("plain"): ("return 1;", "return 2;")})
    write(world.root / "headers", toy_runtime.LLVM)
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("XLAPATCH_INCLUDE", str(world.root / "headers"))
    monkeypatch.setattr(environment, "_RUN", "")
    monkeypatch.setattr(environment.QuickEnvironment, "_lacking", lambda self: [])


@pytest.fixture
def plans(monkeypatch):
    """Stands in for the suite, and keeps what it was asked to run. The probe can tell only when compiling for GPUs."""

    def on(plan, devices):
        shows = Shows.PATCHED if devices.target == "gpu-compile" else Shows.UNKNOWN
        probe = Case("probe-one", Outcome.PASSED, probe=ProbeResult("one", shows, Shows.PATCHED, "seen"))
        used = Environment(f"{plan.python}/bin/python", "1", "1", {}, devices.target, "toy", 8, 1, "", "1+xp")
        return SuiteReport(Run(used, (probe,)), None, 0, None)

    def run_suite(plan, progress):
        asked.append(plan)
        return replace(on(plan, plan.devices), also=tuple(on(plan, devices) for devices in plan.also))

    asked = []
    monkeypatch.setattr("xlapatch.cli.test.run_suite", run_suite)
    return asked


@pytest.mark.usefixtures("toy")
def test_a_night_without_a_full_build_tests_a_quick_one_on_both_targets(world, wheel, plans):
    matches = world.upstream("Change no header", {"README.md": ""})
    world.upstream("Change one", {"xla/box.h": ("  int value", "  int first;\n  int value")})
    stages = "fetch,status,apply,check,quick-build,quick-test,report"
    report = night(world, stages, "--follow", "wheel", "--wheel", wheel)
    assert (report["state"], report["xla"]["commit"]) == ("passed", matches)
    assert report["headline"] == "The series passes on the newest wheel"
    (plan,) = plans
    assert [(it.target, it.gpu_config) for it in (plan.devices, *plan.also)] == [
        ("cpu", ""),
        ("gpu-compile", "A GPU.\n"),
    ]
    assert installed.of_python(plan.python).patches == ("one",) and not installed.current(load_manifest(world.manifest))
    suites = ElementTree.parse(world.root / "night/junit.xml").iter("testsuite")
    assert [suite.get("name") for suite in suites][2:] == ["xlapatch.quick.cpu", "xlapatch.quick.gpu-compile"]

    # On a machine with GPUs, the same build is tested there. The probe cannot tell, which no report may hide.
    report = night(world, "test,report", "--with", "test=--target gpu")
    assert (plans[1].devices.target, plans[1].describe_gpu()) == ("gpu", "A GPU.\n")
    assert (report["state"], report["stages"]["test"]["state"]) == ("partial", "partial")
    for name in ("index.html", "summary.md", "junit.xml"):
        assert "The probe of one cannot tell" in (world.root / "night" / name).read_text()

    world.manifest.write_text(world.manifest.read_text() + f"jax: {{url: '{world.url}'}}\n")
    behind = night(world, "fetch,quick-build", "--follow", "xla", "--wheel", wheel)
    assert (behind["stages"]["quick-build"]["state"], behind["wheel_xla"]["commit"]) == ("partial", matches)


@pytest.mark.usefixtures("commits")
def test_a_night_with_no_quick_build_is_green_only_if_a_full_one_is_to_come(world):
    write(world.root, {"other/include/xla/a.h": "Of no commit.\n"})
    options = ("fetch,quick-build,quick-test", "--follow", "base", "--wheel", "other")
    assert "has the headers of" in night(world, *options, code=3)["stages"]["quick-build"]["summary"]
    assert night(world, *options, "--expect", "build")["stages"]["quick-build"]["state"] == "partial"
    night(world, "report", code=3)


@pytest.mark.usefixtures("toy")
def test_a_bisections_command_runs_on_the_quick_build(world, wheel):
    matches = world.upstream("Change what no quick build could", {"xla/a.proto": "", "third_party/a/b.bzl": ""})
    world.upstream("Change a header", {"xla/box.h": ("  int value", "  int first;\n  int value")})
    script = "import os, sys, xlapatch_quick; sys.exit(sys.prefix != os.environ['XLAPATCH_PYTHON'])"
    ends = ("--good", world.base, "--bad", "main")
    answer = world.run(
        "bisect", "--json", "--quick", "--wheel", wheel, *ends, "--", "python", "-c", script, code=1
    ).json
    assert [(it["commit"], it["result"]) for it in answer["trials"]] == [(matches, "good")]
    assert not installed.current(load_manifest(world.manifest))
