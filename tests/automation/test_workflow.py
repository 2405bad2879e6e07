"""Plays the nightly workflow as GitHub would, with its real scripts and the real job, on stages that only pass."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from world import Script, write, xlapatch

from xlapatch.automation import nightly
from xlapatch.automation.night import Stage, StageState
from xlapatch.carry.revisions import CommitInfo

ROOT = Path(__file__).parents[2]
WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())
GH = """#!/bin/sh
case $2 in
  list) echo "7 $(cat "$ISSUE")" ;;
  close) echo CLOSED >"$ISSUE" ;;
  reopen) echo OPEN >"$ISSUE" ;;
esac
"""
LARGE = {"BUILD_RUNNER": "large", "GPU_RUNNER": "gpu"}


class Died(BaseException):
    pass


class GitHub:
    def __init__(self, world, monkeypatch):
        self.world, self.artifact, self.issue = world.start({"f": ""}), world.root / "artifact", world.root / "issue"
        self.out, self.ran, self.dying, self.failing = world.root / "night", [], False, None
        words = Script('#!/bin/sh\nprintf "%s\\0" "$@" >"$VENV/words"\n')
        write(world.root, {"bin/xlapatch": words, "bin/make": Script("#!/bin/sh\n"), "bin/gh": Script(GH)})
        (world.root / "bin/python3").symlink_to(os.path.realpath(sys.executable))
        monkeypatch.setattr(nightly, "RUNNERS", dict.fromkeys(nightly.RUNNERS, self._stage))

    def _stage(self, run):
        if self.dying:
            raise Died
        self.ran.append((run.name, run.night.follows))
        run.night.xla = CommitInfo("c" * 40, "s", "a", "2026-01-02", None)
        return Stage(StageState.FAILED if run.name == self.failing else StageState.PASSED, "Done.")

    def play(self, variables, issue, victim=None, when=None):
        """Run every job, and return the issue's state. `victim` never starts, dies in its script, or dies last."""
        self.issue.write_text(issue)
        results = {}
        for name, definition in WORKFLOW["jobs"].items():
            needs = definition.get("needs", [])
            context = {
                "vars": variables,
                "needs": {it: results[it] for it in ([needs] if isinstance(needs, str) else needs)},
            }
            results[name] = "skipped"
            if holds(definition, context, all(result == "success" for result in context["needs"].values())):
                results[name] = self._job(definition["steps"], context, when if name == victim else None)
        return self.issue.read_text().strip()

    def _job(self, steps, context, death):
        shutil.rmtree(self.out, ignore_errors=True)
        is_well = True
        steps = [step for step in steps if step.get("run") != "ci/compilers.sh"]  # That would install packages here.
        for step in steps:
            is_fatal = death == "in its script" and "run" in step
            if death == "never starts" or (death == "at its end" and step is steps[-1]):
                return "cancelled"
            if holds(step, context, is_well):
                is_well &= self._step(step, context, is_fatal)
                if is_fatal:
                    return "failure"
        return "success" if is_well else "failure"

    def _step(self, step, context, is_fatal):
        if "-artifact@" in step.get("uses", ""):
            source, target = (self.out, self.artifact) if "upload" in step["uses"] else (self.artifact, self.out)
            if not source.exists():
                return source is self.out
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(source, target)
        elif "run" in step:
            return self._script(step, context, is_fatal)
        return True

    def _script(self, step, context, is_fatal):
        script, *words = shlex.split(step["run"])
        if is_fatal and script != "ci/nightly.sh":
            return False
        environment = {name: expanded(text, context) for name, text in (WORKFLOW["env"] | step.get("env", {})).items()}
        environment |= {"NIGHTLY_OUT": str(self.out), "VENV": str(self.world.root), "ISSUE": str(self.issue)}
        environment["PATH"] = f"{self.world.root}/bin:{os.environ['PATH']}"
        subprocess.run([ROOT / script, *words], env=environment, check=True)
        if script != "ci/nightly.sh":
            return True
        self.dying = is_fatal
        try:
            given = (self.world.root / "words").read_text().split("\0")[:-1]
            return xlapatch(*given, "--manifest", self.world.manifest, code=None).code == 0
        except Died:
            return False
        finally:
            self.dying = False


def evaluated(expression, context):
    """The few expressions that the workflow uses, in a run that nobody has cancelled."""
    text = re.sub(r"!cancelled\(\)|always\(\)", "True", expression).replace("&&", "and").replace("||", "or")
    text = text.replace("join(needs.*.result, ',')", repr(",".join(context["needs"].values())))
    text = re.sub(r"needs\.(\w+)\.result", lambda it: repr(context["needs"][it[1]]), text)
    text = re.sub(r"\b(?:vars|secrets|github|runner)\.(\w+)", lambda it: repr(context["vars"].get(it[1], "")), text)
    return eval(text.strip())


def expanded(text, context):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda it: str(evaluated(it[1], context)), text)


def holds(item, context, is_well):
    """A condition that asks for no status also asks that all before it went well."""
    condition = item.get("if", "True").removeprefix("${{").removesuffix("}}")
    return (is_well or "cancelled()" in condition or "always()" in condition) and evaluated(condition, context)


@pytest.fixture
def github(world, monkeypatch):
    return GitHub(world, monkeypatch)


@pytest.mark.parametrize(
    ("variables", "follows", "last"),
    [
        ({}, "wheel", []),
        ({"GPU_RUNNER": "gpu"}, "wheel", ["install", "test"]),
        (LARGE, "jax", ["build", "install", "test"]),
    ],
)
def test_a_whole_night_tests_a_quick_build_first_and_closes_the_issue(github, variables, follows, last):
    assert github.play(variables, "OPEN") == "CLOSED"
    stages = ["fetch", "status", "flags", "apply", "check", "quick-build", "quick-test", *last]
    assert github.ran == [(stage, follows) for stage in stages]


@pytest.mark.parametrize("when", ["never starts", "in its script", "at its end"])
@pytest.mark.parametrize("victim", WORKFLOW["jobs"])
def test_the_issue_is_open_after_any_job_has_died(github, victim, when):
    github.failing = "test" if victim == "alarm" else None  # That job runs only on a night that has gone wrong.
    assert github.play(LARGE, "CLOSED", victim, when) == "OPEN"


def test_the_report_itself_names_a_job_that_never_started(github):
    github.play(LARGE, "CLOSED", "build", "never starts")
    assert (github.artifact / "summary.md").read_text().startswith("# The build stage never ran")
