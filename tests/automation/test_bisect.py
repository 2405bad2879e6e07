import sys

import programs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from world import Script, git, snapshot, source, write

from xlapatch.automation.bisect import fewest, first_bad

A, B = "xla/a.cc", "xla/b.cc"
CODE = "int Old() { return 1; }\n\n// One.\n// Two.\n// Three.\n\nint Use() {\n  int sum = 0;\n  return sum;\n}\n"


@pytest.fixture
def world(world):
    world.start({A: CODE, B: source("Run")})
    world.patch("harmless", {"xla/new.cc": "int added;\n"})
    world.patch("calls-old", {A: ("  return sum;", "  sum += Old();\n  return sum;")})
    world.patch("comments", {A: ("// Two.", "// Two, ours.")})
    write(world.root, {"compile.sh": Script(f"#!/bin/sh\nexec {programs.need('c++')} -fsyntax-only {A}\n")})
    return world


def history(world, planted):
    return [world.upstream(f"Commit {n}", planted.get(n, {"notes": f"{n}\n"})) for n in range(9)]


def bisect(world, *command, code=0):
    return world.run("bisect", "--json", "--good", world.base, "--bad", "main", *command, code=code).json


def test_it_finds_a_planted_commit_and_the_patch_that_it_conflicts_with(world):
    commits = history(world, {5: {A: ("int Old()", "int Old(int)")}})
    before = snapshot(world.root / "fork"), snapshot(world.xla), git(world.xla, "for-each-ref")
    answer = bisect(world, "--", "./compile.sh")
    assert (answer["commit"], answer["patches"]) == (commits[5], ["calls-old"])
    text = world.run("bisect", "--good", world.base, "--bad", "main", "--", "./compile.sh").text
    assert "Commit 5" in text and "The failure needs calls-old." in text
    assert (snapshot(world.root / "fork"), snapshot(world.xla), git(world.xla, "for-each-ref")) == before


def test_without_a_command_check_decides(world):
    commits = history(world, {2: {A: ("int Old()", "int Old(int)")}})
    assert "nothing says where" in bisect(world, code=3)["errors"][0]["message"]
    (world.fork / "wheel/include/xla").mkdir(parents=True)
    world.manifest.write_text(world.manifest.read_text() + "check: {wheel: wheel}\n")
    answer = bisect(world)
    assert (answer["commit"], answer["patches"]) == (commits[2], ["calls-old"])


def test_a_failure_of_upstreams_own_needs_no_patch(world):
    commits = history(world, {7: {A: ("return 1;", "retrun 1;")}})
    answer = bisect(world, "--xla", "nothing-to-borrow", "--", "./compile.sh")
    assert (answer["commit"], answer["needs_patches"]) == (commits[7], False)


def test_commits_that_the_series_does_not_carry_onto_leave_a_range(world):
    away, back = ("// Two.", "// Deux."), ("// Deux.", "// Two.")
    commits = history(world, {3: {A: away}, 4: {A: ("int Old()", "int Old(int)")}, 6: {A: back}})
    answer = bisect(world, "--", "./compile.sh", code=1)
    assert answer["commit"] is None and [it["commit"] for it in answer["candidates"]] == commits[3:7]
    assert "comments cannot be carried" in answer["notes"][0] and answer["patches"] == ["calls-old"]


def test_it_goes_on_after_an_interruption_without_repeating_a_run(world):
    commits = history(world, {5: {A: ("int Old()", "int Old(int)")}})
    script = f"""import os, subprocess
log = open({str(world.root / "runs")!r}, "a+"); log.seek(0)
if len(log.readlines()) == 3 and not os.path.exists({str(world.root / "fixed")!r}):
    os.kill(os.getpid(), 9)
print(subprocess.getoutput("git rev-parse HEAD"), os.environ["XLAPATCH_SKIP"], file=log)
exit(subprocess.call({str(world.root / "compile.sh")!r}))
"""
    assert "stopped by signal 9" in bisect(world, "--", sys.executable, "-c", script, code=3)["errors"][0]["message"]
    (world.root / "fixed").touch()
    assert bisect(world, "--", sys.executable, "-c", script)["commit"] == commits[5]
    runs = (world.root / "runs").read_text().splitlines()
    assert len(runs) == len(set(runs))


def test_the_command_is_not_given_the_token_and_its_log_hides_other_secrets(world, monkeypatch):
    history(world, {})
    monkeypatch.setenv("XLAPATCH_TOKEN", "sesame-1")
    monkeypatch.setenv("HUB_PASSWORD", "sesame-2")
    bisect(world, "--work", "work", "--", "env", code=1)
    (log,) = (path.read_text() for path in world.root.glob("work/bisect-logs/*"))
    assert "HUB_PASSWORD=<hidden>" in log and "XLAPATCH_TOKEN" not in log and "sesame" not in log


def test_a_command_that_outlasts_the_timeout_is_bad(world):
    history(world, {})
    assert "fails at --good" in bisect(world, "--timeout", "0.2s", "--", "sleep", "600", code=1)["errors"][0]["message"]


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["--", "true"], 1, "the command passes at --bad"),
        (["--", "false"], 1, "the command fails at --good"),
        (["--", "sh", "-c", "no-such-program"], 3, "exited with status 127"),
        (["--good", "main", "--bad", "HEAD", "--", "true"], 2, "does not come before"),
    ],
)
def test_ends_that_are_not_as_claimed_are_an_error(world, args, code, words):
    history(world, {})
    assert words in bisect(world, *args, code=code)["errors"][0]["message"]


@given(st.integers(1, 40), st.data())
def test_the_range_holds_the_culprit_and_only_commits_that_cannot_be_tested(count, data):
    culprit, skipped = data.draw(st.integers(1, count)), data.draw(st.sets(st.integers(1, count)))
    good, bad = first_bad(count, lambda at, left: range(0) if at in skipped else at >= culprit)
    assert good < culprit <= bad and set(range(good + 1, bad)) <= skipped


@given(st.lists(st.sets(st.sampled_from("abcdefg")), min_size=1, max_size=3))
def test_no_patch_of_the_answer_can_be_dropped(causes):
    def suffices(some):
        return any(cause <= set(some) for cause in causes)

    found = fewest("abcdefg", suffices)
    assert suffices(found) and not any(suffices([it for it in found if it != one]) for one in found)


def test_positions_that_cannot_be_tested_leave_a_range():
    assert first_bad(20, lambda position, _: range(6, 10) if 6 <= position < 10 else position >= 8) == (5, 10)
