import json
import os
import shutil
import subprocess
import time
from dataclasses import asdict
from xml.etree import ElementTree

import programs
import pytest
from forge import COMBINER, SERIES
from selenium import webdriver
from selenium.webdriver.common.by import By
from world import git, snapshot, write, xlapatch

from xlapatch.automation.night import NightPatch, Stage, StageState
from xlapatch.automation.stages import RUNNERS, _doubts
from xlapatch.builds.check.run_tests import CaseResult, XlaTestResult
from xlapatch.builds.check.workspace import Answer
from xlapatch.carry.verdicts import NameKind, StaleName, Suggestion, Verdict
from xlapatch.system.processes import XLAPATCH

BREAK = {COMBINER: ("30 * 1024", "8 * 1024")}
EDIT = {"xla/service/spmd/sharder.cc": ("namespace xla {", "// Shards.\n\nnamespace xla {")}


def test_three_nights_go_green_then_name_a_conflicts_commit_then_go_green_again(nights):
    forge, stages = nights.forge, "fetch,status,flags,apply,check,build,report"
    (database := forge.root / "wheel/include/xla").mkdir(parents=True)  # The sample needs no third-party header.
    check = ["--with", f"check=--wheel {database.parents[1]} --cxx {programs.need('c++')}"]
    all_pass = dict.fromkeys(("fetch", "status", "apply", "check", "build", "report"), "passed")

    nights.upstream("Comment on the sharder", EDIT)
    before = snapshot(nights.fork)
    first = nights.run(stages, *check)
    assert nights.states(first) == all_pass and first["changes"] == []
    assert first["state"] == "partial" and first["headline"].endswith("not proven: test")
    assert len(list(nights.out.glob("runs/*/wheels/*.whl"))) == 2

    culprit = nights.upstream("Lower the threshold", BREAK)
    nights.upstream("Something later", {"README.md": "Later.\n"})
    second = nights.run(stages, *check, code=1)
    assert nights.states(second) == {"fetch": "passed", "status": "failed", "report": "passed"}
    lead = second["changes"][0]
    assert (lead["name"], lead["after"], lead["responsible"]["commit"]) == (SERIES[3], "conflict", culprit)
    summary = (nights.out / "summary.md").read_text()
    assert summary.index("Since the last run") < summary.index("Lower the threshold") < summary.index("## Stages")
    opening = summary.partition("## Since")[0]
    assert f"xlapatch rebase --jax-ref {second['jax']['commit']} --fetch" in opening
    assert f"carries as far as {first['xla']['commit'][:10]}" in opening and second["carries_to"] == first["xla"]
    assert "Not run: flags, apply, check, quick-build, quick-test, build, install, test." in summary
    assert "not-run" not in summary
    failures = ElementTree.parse(nights.out / "junit.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failures] == ["status", SERIES[3]]
    assert snapshot(nights.fork) == before

    forge.run("rebase", "--onto", "main", code=1)
    resolved = (forge.xla / COMBINER).read_text().replace("8 * 1024", "512 * 1024")
    write(nights.fork / ".xlapatch-rebase" / SERIES[3], {COMBINER: resolved})
    forge.run("rebase", "--continue")
    third = nights.run(stages, *check)
    assert nights.states(third) == all_pass
    assert (third["changes"][0]["before"], third["changes"][0]["after"]) == ("conflict", "clean")
    assert third["stages"]["build"]["summary"].startswith("Built ")


def test_it_follows_jaxs_pin_or_the_tip_or_the_base_and_leaves_a_diff_to_commit(nights):
    pinned, tip = nights.upstream("Pinned", EDIT), nights.upstream("Not yet", BREAK, pinned=False)
    assert nights.run("fetch", "--follow", "xla")["xla"]["commit"] == tip
    assert nights.run("fetch", "--follow", "base")["xla"]["commit"] == nights.forge.base
    report = nights.run("fetch,status")
    assert report["xla"]["commit"] == pinned and not (nights.out / "index.html").exists()
    git(nights.fork, "apply", nights.out / next(link for link in report["files"] if link.endswith("rebase.diff")))
    status = nights.forge.run("status", "--json", "--upstream", pinned).json
    assert status["base"] == pinned and {patch["verdict"] for patch in status["patches"]} == {"clean"}
    assert report["jax"]["commit"] in nights.forge.manifest.read_text()


def test_the_users_clones_are_borrowed_from_and_not_changed(nights):
    nights.upstream("Pinned", EDIT)
    before = [snapshot(clone / ".git") for clone in (nights.forge.xla, nights.forge.jax)]
    nights.run("fetch,status,apply", "--xla", nights.forge.xla, "--jax", nights.forge.jax, "--work", "work")
    assert [snapshot(clone / ".git") for clone in (nights.forge.xla, nights.forge.jax)] == before
    assert not git(nights.forge.xla, "status", "--porcelain")
    assert "A fix of JAX's" in (nights.forge.root / "work/xla" / COMBINER).read_text()
    assert (
        "is not a clone that xlapatch made" in nights.run("fetch", "--work", ".", code=3)["stages"]["fetch"]["summary"]
    )


def test_another_machine_takes_up_the_build_and_installs_it_for_the_tests(nights, monkeypatch):
    programs.isolate_pip(monkeypatch)
    first = nights.run("fetch,status")
    for machine, stages in (("builder", "build"), ("gpu", "install")):
        nights.out = nights.out.rename(nights.out.with_name(f"night on {machine}"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(nights.forge.root / machine))
        nights.run(stages)
    # A compute node may have no network, so by now neither pip nor git may be needed.
    monkeypatch.setattr("xlapatch.builds.install.install_step", None)
    monkeypatch.setattr("xlapatch.repo.remote.fetch", None)
    report = nights.run("test,report", code=3)
    assert report["id"] == first["id"] and report["stages"]["apply"]["state"] == "not-run"
    # The sample's wheels are no JAX, so the suite cannot start on them; but it is on them that it was started.
    assert "gpu/xlapatch/environments" in report["stages"]["test"]["summary"]
    nights.forge.edit_patch(SERIES[3], "512", "256")
    assert "the series has changed" in nights.run("test", code=2)["errors"][0]["message"]


def test_stock_jaxlib_stands_in_for_no_build_but_not_for_a_failed_one(nights, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    write(
        nights.fork,
        {
            "test_ours.py": "def test_of_ours():\n    assert 2 > 1\n",
            "manifest.yaml": ("patches:", "tests: [test_ours.py]\npatches:"),
        },
    )
    test = ["--with", "test=-k test_of_ours"]
    stage = nights.run("fetch,test,report", *test)["stages"]["test"]
    assert stage["state"] == "partial" and "stood in for a build" in stage["summary"]
    assert "test_of_ours" in (nights.out / "junit.xml").read_text()
    monkeypatch.setenv("MOCK_BAZEL", f"fail external/xla/{COMBINER}:4:1: error: no such thing")
    stages = nights.run("build,test", *test, code=1)["stages"]
    assert SERIES[3] in stages["build"]["findings"][0] and stages["test"]["state"] == "not-run"


def test_a_network_failure_is_retried_and_is_not_drift(nights, monkeypatch):
    nights.run("fetch,status")
    nights.forge.jax.rename(away := nights.forge.root / "away")
    report = nights.run(None, "--retries", "2", code=3)
    assert nights.states(report) == {"fetch": "network", "report": "passed"}
    assert report["stages"]["fetch"]["attempts"] == 3 and "network" in report["headline"]
    assert not [change for change in report["changes"] if change["kind"] == "patch"]
    assert report["next"][:6] == ["xlapatch", "nightly", "--out", "night", "--follow", "jax"]

    monkeypatch.setattr("time.sleep", lambda _: away.exists() and away.rename(nights.forge.jax))
    fetched = nights.run("fetch")["stages"]["fetch"]
    assert (fetched["state"], fetched["attempts"]) == ("passed", 2)
    assert nights.run("fetch", "--jax-ref", "no-such-tag", code=3)["stages"]["fetch"]["state"] == "unavailable"


def test_a_stage_is_stopped_at_its_time_limit(real_nights, monkeypatch):
    nights = real_nights
    monkeypatch.setenv("MOCK_BAZEL", "hang")
    stages = nights.run("fetch,build,test", "--time-limit", "build=1s", code=3)["stages"]
    assert (stages["build"]["state"], stages["test"]["state"]) == ("timed-out", "not-run")


def test_a_stage_that_waits_in_the_jobs_own_process_is_stopped_too_and_a_bug_costs_no_report(nights, monkeypatch):
    monkeypatch.setattr("xlapatch.repo.remote.fetch", lambda *_: time.sleep(600))
    assert nights.run("fetch,report", "--time-limit", "fetch=0.2s", code=3)["state"] == "timed-out"
    monkeypatch.setattr("xlapatch.repo.remote.fetch", lambda *_: 1 / 0)
    stage = nights.run("fetch,report", code=3)["stages"]["fetch"]
    assert "xlapatch itself failed" in stage["summary"] and "Traceback" in (nights.out / stage["log"]).read_text()


def test_no_file_of_the_night_holds_a_secret(real_nights, monkeypatch):
    nights = real_nights
    mistyped = "build=--remote_cache=https://bot:p@sesame-1@cache.invalid --action_env LICENCE=sesame-2"
    assert "unrecognized" in nights.run("fetch,build,report", "--with", mistyped, code=3)["stages"]["build"]["output"]
    monkeypatch.setenv("HUB_TOKEN", "sesame-3")
    monkeypatch.setenv("MOCK_BAZEL", "fail ERROR: sesame-3 is not valid")
    assert "<hidden> is not valid" in nights.run("fetch,build,report", code=1)["stages"]["build"]["output"]
    assert not [path for path in nights.out.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]


def test_a_killed_run_goes_on_where_it_stopped(nights):
    stages = "fetch,status,build,report"
    command = [*XLAPATCH, "nightly", "--manifest", nights.forge.manifest, *nights.options(stages)]
    with subprocess.Popen(command, env={**os.environ, "MOCK_BAZEL": "hang"}) as process:
        while not list(nights.out.parent.glob("cache/**/calls.jsonl")) and process.poll() is None:
            time.sleep(0.1)
        process.kill()
    (killed,) = json.loads((nights.out / "nights.json").read_text())["nights"]
    assert killed["stages"]["build"]["state"] == "interrupted"
    nights.upstream("Too late for this run", BREAK)
    report = nights.run(stages)
    assert (report["id"], report["xla"], report["stages"]["build"]["state"]) == (killed["id"], killed["xla"], "passed")
    assert nights.run("fetch")["id"] != killed["id"]


def test_old_runs_are_pruned_and_other_peoples_files_are_not(nights):
    write(nights.out, {"index.html": "Mine."})
    assert "is not from an earlier nightly run" in nights.run("fetch", code=1)["errors"][0]["message"]
    shutil.rmtree(nights.out)
    runs = [nights.run("fetch", "--keep", "2")["id"]]
    write(nights.out, {"runs/20200101-000000/logs/a": "Mine.", f"runs/{runs[0]}/notes.txt": "Mine."})
    runs += [nights.run("fetch", "--keep", "2")["id"] for _ in range(3)]
    assert sorted(os.listdir(nights.out / "runs")) == ["20200101-000000", runs[0], *runs[2:]]
    assert os.listdir(nights.out / "runs" / runs[0]) == ["notes.txt"]
    assert "Did you mean 'build'?" in nights.run("biuld", code=2)["errors"][0]["hint"]


def test_in_a_browser_the_page_leads_with_the_change_and_shows_upstreams_words_as_text(nights):
    options = webdriver.ChromeOptions()
    options.binary_location = programs.need("google-chrome", "chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [
        *flags.split(),
        "disable-sync",
        "host-resolver-rules=MAP * ~NOTFOUND",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    service = webdriver.ChromeService(programs.need("chromedriver"))

    subject = "<img src=x onerror=alert(1)> $(id) @everyone `x`"
    nights.run("fetch,status,report")
    nights.upstream(subject, BREAK)
    nights.run("fetch,status,report", code=1)
    assert "@everyone" not in (summary := (nights.out / "summary.md").read_text()) and "<img" not in summary
    with webdriver.Chrome(options, service) as browser:
        browser.set_window_size(420, 900)
        browser.get((nights.out / "index.html").as_uri())

        def all_of(selector):
            return browser.find_elements(By.CSS_SELECTOR, selector)

        assert SERIES[3] in all_of("h1")[0].text and subject in all_of("section")[0].text
        assert not all_of("img, script, link")
        assert "build" in all_of("#not-run")[0].text and not all_of("#stage-build")
        assert [cell.get_attribute("title") for cell in all_of("#history tr:last-child td")] == ["clean", "conflict"]
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        all_of("#troubled a")[0].click()
        assert "8 * 1024" in all_of(":target")[0].text


def test_a_stage_that_was_expected_and_never_began_needs_a_person(nights):
    assert nights.run("fetch,status", "--expect", "build,test")["expected"] == ["fetch", "status", "build", "test"]
    assert nights.run("test")["stages"]["test"]["summary"] == "The build stage did not pass."
    report = nights.run("report", code=3)
    assert (report["state"], report["headline"]) == ("missing", "The build stage never ran")
    assert ElementTree.parse(nights.out / "junit.xml").find(".//testcase[error]").get("name") == "build"
    # A build that comes late has not been tested by the call before it.
    assert report["next"][4:6] == ["--stages", "build,test,report"]
    assert nights.states(nights.run("build,report", code=3))["test"] == "missing"
    assert nights.run("fetch,status,report")["state"] == "partial"


def test_it_follows_a_jax_that_has_no_workspace(nights):
    pinned = nights.upstream("Pinned", EDIT, pinned=False)
    rule = f'archive_override(module_name = "xla", urls = ["https://x.invalid/xla/archive/{pinned}.tar.gz"], '
    rule += 'patch_strip = 1, patches = ["//third_party:xla/fix.patch"])'
    gone = dict.fromkeys(["WORKSPACE", "third_party/xla/workspace.bzl", "third_party/xla/revision.bzl"])
    nights.forge.commit_jax({**gone, "MODULE.bazel": rule})
    report = nights.run("fetch,apply,build")
    assert report["xla"]["commit"] == pinned and "on 1 of JAX's" in report["stages"]["apply"]["summary"]


def test_the_diff_moves_the_projects_own_rule_and_says_what_it_leaves(nights):
    labels = [f"//patches:{name}.patch" for name in SERIES]
    url = f"{nights.forge.root.as_uri()}/xla/archive/{nights.forge.base}.tar.gz"
    rule = f'http_archive(name = "xla", urls = ["{url}"], sha256 = "{"0" * 64}", patch_strip = 1, patches = {labels})\n'
    write(
        nights.fork, {"WORKSPACE": rule, "patches/BUILD": "", "manifest.yaml": ("xla:\n", "xla:\n  rule: WORKSPACE\n")}
    )
    pinned = nights.upstream("Pinned", EDIT)
    report = nights.run("fetch,status")
    git(nights.fork, "apply", nights.out / next(link for link in report["files"] if link.endswith("rebase.diff")))
    assert f"archive/{pinned}.tar.gz" in (nights.fork / "WORKSPACE").read_text()
    assert "this is left to do" in report["stages"]["status"]["findings"][0]


def test_a_doubt_that_the_diff_passes_over_is_named():
    stale = StaleName("Old", NameKind.IDENTIFIER, "xla/a.cc", "New")
    retires, uses = _doubts(NightPatch("p", Verdict.REVIEW, "", None, Suggestion.RETIRE, (stale,)))
    assert "rebase.diff retires it" in retires and "uses Old" in uses and "New instead" in uses
    assert not list(_doubts(NightPatch("p", Verdict.REVIEW, "", None)))


def test_after_a_failed_check_the_next_command_bisects_from_the_last_night_that_passed(nights, monkeypatch):
    def night(state, code):
        monkeypatch.setitem(RUNNERS, "check", lambda run: Stage(state))
        return nights.run("fetch,check", "--skip", SERIES[3], code=code)

    assert night(StageState.FAILED, 1)["next"][1] == "nightly"  # At the base there is nothing to bisect.
    good = nights.upstream("Good", EDIT)
    night(StageState.PASSED, 0)
    bad = nights.upstream("Bad", {"README.md": "Bad.\n"})
    words = night(StageState.FAILED, 1)["next"]
    assert words[1:6] == ["bisect", "--good", good[:12], "--bad", bad[:12]] and words[-2:] == ["--skip", SERIES[3]]
    assert xlapatch(*words[1:], "--json", "--", "sh", "-c", "! grep -s Bad README.md").json["commit"] == bad


def test_one_of_xlas_tests_that_the_series_breaks_fails_the_check_stage_by_name(nights, monkeypatch):
    def check(command, words, log, environment):
        assert "--tests" in words
        result = XlaTestResult("xla/a_test.cc", cases[0].answer, cases=tuple(cases))
        rest = {"summary": "", "files": [], "pass_tests": [], "stale_breaks": []}
        return {"exit": int(result.answer is Answer.FAILS), "tests": [asdict(result)], **rest}

    monkeypatch.setattr("xlapatch.automation.stages.run_xlapatch", check)
    cases = [CaseResult("A.Adds", Answer.PASSES), CaseResult("A.Merges", Answer.BROKEN)]
    nights.run("fetch,check")
    cases[0] = CaseResult("A.Adds", Answer.FAILS, output="Expected 2.")
    report = nights.run("fetch,check,report", code=1)
    assert report["failed_xla_tests"] == ["A.Adds"] and report["stages"]["check"]["output"] == "Expected 2."
    assert "The test A.Adds of XLA's now fails" in (nights.out / "summary.md").read_text()

    monkeypatch.setitem(RUNNERS, "check", lambda run: Stage(StageState.UNAVAILABLE))
    assert nights.run("check", code=3)["failed_xla_tests"] == []  # They were those of the earlier try.


RELEASE_1 = """{"schema": 1, "nights": [{"id": "20260701-021700", "started": "2026-07-01T02:17:00+00:00", "series": "s",
 "follows": "jax", "base": "b", "jax": null, "pending": [], "failed_tests": [],
 "xla": {"commit": "c", "subject": "s", "author": "a", "date": "2026-07-01", "link": null, "undone": false},
 "patches": [{"name": "no-shard-loops", "verdict": "conflict", "summary": "s", "responsible": null}],
 "stages": {"fetch": {"state": "passed"}, "status": {"state": "failed"}, "flags": {}, "apply": {}, "check": {},
  "build": {}, "test": {}, "report": {"state": "passed"}}}]}"""


def test_a_history_that_release_1_wrote_goes_on(nights):
    write(nights.out, {"nights.json": RELEASE_1})
    change = nights.run("fetch,status,report")["changes"][0]
    assert (change["name"], change["before"], change["after"]) == ("no-shard-loops", "conflict", "clean")


@pytest.mark.parametrize("damage", [("}}}]}", ""), ('"conflict"', '"odd"'), ("2026-07-01T", "T"), ("20260701-", "../")])
def test_a_damaged_history_is_named_and_restart_moves_it_aside(nights, damage):
    write(nights.out, {"nights.json": (text := RELEASE_1.replace(*damage)), "index.html": "Old."})
    (error,) = nights.run("fetch", code=3)["errors"]
    assert "is damaged" in error["message"] and "--restart" in error["hint"]
    nights.run("fetch", "--restart")
    assert sorted(path.read_text() for path in nights.out.glob("damaged-*/*")) == ["Old.", text]
