"""What each stage runs, and what its result means."""

import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.automation.nightly import night as names
from xlapatch.automation.nightly.night import Night, NightPatch, Stage, StageState
from xlapatch.automation.steps import Json, Steps, is_network
from xlapatch.carry.verdicts import Verdict
from xlapatch.manifest.schema import Manifest
from xlapatch.series.jax_patches import PREFIX as JAX_PREFIX
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.store import from_json


@dataclass
class Context:
    """A stage puts what later ones need to know into `night`."""

    night: Night
    manifest: Manifest
    steps: Steps
    folder: Path
    jax_ref: str | None
    more: Sequence[str]
    """The user's options for this stage's command."""

    @property
    def commit(self) -> str:
        assert self.night.xla
        return self.night.xla.commit

    def obtain(self, *, check_out: bool, with_jax: bool = False) -> None:
        jax = self.night.jax.commit if self.night.jax and with_jax else None
        self.steps.chore("obtain", xla=self.commit, jax=jax, check_out=check_out)


def _fetch(it: Context) -> Stage:
    found = it.steps.chore("fetch", follows=it.night.follows, jax_ref=it.jax_ref)
    xla, jax = from_json(CommitInfo, found["xla"]), from_json(CommitInfo, found["jax"]) if found["jax"] else None
    it.night = replace(it.night, xla=xla, jax=jax)
    return Stage(
        StageState.PASSED, f"XLA is at {xla.commit[:10]}" + (f", and JAX at {jax.commit[:10]}." if jax else ".")
    )


def _status(it: Context) -> Stage:
    def lost(report: Json) -> str | None:
        is_doubtful = any(Verdict(patch["verdict"]).needs_attention for patch in report["patches"])
        return report["missing"][0] if report["missing"] and is_doubtful else None

    it.obtain(check_out=False)
    page, diff = it.folder / names.STATUS_PAGE, it.folder / names.REBASE_DIFF
    report = it.steps.command("status", "--upstream", it.commit, "--fetch", "--html", page, *it.more, lost=lost)
    it.night = replace(it.night, patches=tuple(from_json(NightPatch, patch) for patch in report["patches"]))
    verdicts = Counter(Verdict(patch.verdict) for patch in it.night.patches)
    summary = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in Verdict if verdicts[verdict]) or "No patches"
    diff.unlink(missing_ok=True)
    if any(verdict.fails for verdict in verdicts):
        return Stage(StageState.FAILED, f"{summary}.")
    jax = it.night.jax.commit if it.night.jax and it.night.follows == "jax" else None
    it.steps.chore("rebase_diff", onto=it.commit, jax_ref=jax, out=diff)
    return Stage(
        StageState.ATTENTION if any(verdict.needs_attention for verdict in verdicts) else StageState.PASSED,
        f"{summary}.",
    )


def _flags(it: Context) -> Stage:
    if not it.manifest.profiles and not it.more:
        return Stage(StageState.NOT_RUN, "The manifest lists no profiles.")
    it.obtain(check_out=False)
    report = it.steps.command("flags", "--upstream", it.commit, "--fetch", *it.more)
    found = [(f"--{change['flag']} {change['summary']}", change) for change in report["changes"]]
    found += [(one["message"], one) for profile in report["profiles"] for one in profile["findings"]]
    findings = (text + (f" ({one['commit'][:10]})" if one["commit"] else "") + "." for text, one in found)
    state = StageState.ATTENTION if report["needs_attention"] else StageState.PASSED
    return Stage(state, report["summary"], tuple(dict.fromkeys(findings)))


def _apply(it: Context) -> Stage:
    it.obtain(check_out=True, with_jax=True)
    jax = ["--jax", str(it.steps.workspace.jax)] if it.night.jax else []
    report = it.steps.command("apply", "--accept-review", *jax, *it.more)
    if not report["applied"]:
        return _not_carried(report)
    carried = [patch["name"] for patch in report["patches"] if Verdict(patch["verdict"]).carries]
    theirs = sum(name.startswith(JAX_PREFIX) for name in carried)
    return Stage(
        StageState.PASSED, f"Patches applied: {len(carried) - theirs}" + (f", on {theirs} of JAX's." if theirs else ".")
    )


def _not_carried(report: Json) -> Stage:
    stuck = [f"{it['name']}: {it['summary']}." for it in report["patches"] if Verdict(it["verdict"]).fails]
    return Stage(StageState.FAILED, "The patches do not apply.", (*stuck, *(it["message"] for it in report["errors"])))


def _check(it: Context) -> Stage:
    it.obtain(check_out=True)
    # A nightly that suits the base has long been left behind by upstream, so the one of tonight's commit is used.
    dated = re.fullmatch(r"(.+nightly.*)==.+\.dev\d{8}", it.manifest.check.wheel or "")
    wheel = ["--wheel", dated[1]] if dated and not it.commit.startswith(it.night.base) else []
    report = it.steps.command("check", "--accept-review", *wheel, *it.more)
    if "files" not in report:
        return _not_carried(report)
    files = sorted((one for one in report["files"] if one["why"]), key=lambda one: one["answer"] != "fails")
    findings = [
        f"{one['patch'] or ', '.join(one['patches'])}: {one['path']} {one['answer']}: {one['why']}." for one in files
    ]
    findings += [
        f"{one['patch']}: pass test {one['answer']}: {one['why']}." for one in report["pass_tests"] if one["why"]
    ]
    error = next((one["error"] for one in files if one["answer"] == "fails"), "")
    return Stage(
        {0: StageState.PASSED, 1: StageState.FAILED}.get(report["exit"], StageState.PARTIAL),
        report["summary"],
        tuple(findings),
        error,
    )


def _build(it: Context) -> Stage:
    def lost(report: Json) -> str | None:
        failure = report.get("failure")
        return (
            failure["text"].partition("\n")[0]
            if failure and not failure["patch"] and is_network(failure["text"])
            else None
        )

    if not it.night.jax:
        return Stage(
            StageState.UNAVAILABLE, "No JAX goes with the base. Set `jax.ref` in the manifest, or pass --jax-ref."
        )
    it.obtain(check_out=True, with_jax=True)
    shutil.rmtree(wheels := it.folder / names.WHEELS, ignore_errors=True)
    options = ["--jax", it.steps.workspace.jax, "--out", wheels, *["--allow-mismatch"] * (it.night.follows == "xla")]
    report = it.steps.command("build", "--accept-review", *map(str, options), *it.more, lost=lost)
    if "built" not in report:
        return _not_carried(report)
    if failure := report["failure"]:
        blame = [f"The patch {failure['patch']} wrote {failure['path']}:{failure['line']}."] if failure["patch"] else []
        return Stage(
            StageState.FAILED,
            f"{failure['message'][0].upper()}{failure['message'][1:]}.",
            tuple(blame),
            failure["text"],
        )
    return Stage(StageState.PASSED, f"{'Had built' if report['cached'] else 'Built'} {report['version']}.")


def _test(it: Context) -> Stage:
    is_built, python = it.night.stages["build"].state is StageState.PASSED, sys.executable
    if is_built:
        python = it.steps.chore("install_wheels", wheels=it.folder / names.WHEELS)["environment"]
    files = ("--junit", it.folder / names.TESTS_JUNIT, "--out", it.folder / "tests")
    report = it.steps.command("test", "--python", python, *files, *it.more)
    failed, used = [case for case in report["cases"] if case["outcome"] == "failed"], report["environment"]
    it.night = replace(it.night, failed_tests=tuple(case["name"] for case in failed))
    tally = ", ".join(f"{number} {outcome}" for outcome, number in report["summary"].items() if number)
    where = f"on {used['devices']} {used['device_kind']} devices"
    if is_built and used["python"].startswith(python):
        state, summary = StageState.PASSED, f"{tally} {where}, with jaxlib {used['jaxlib']}."
    else:
        state = StageState.PARTIAL
        summary = (
            f"Stock jaxlib {used['jaxlib']} stood in for a build, so the patches were not tested. {tally} {where}."
        )
    findings = tuple(f"{case['name']}: {case['message'].partition(chr(10))[0]}" for case in failed)
    return Stage({0: state, 1: StageState.FAILED}.get(report["exit"], StageState.UNAVAILABLE), summary, findings)


RUNNERS: dict[str, Callable[[Context], Stage]] = {
    it.__name__.lstrip("_"): it for it in (_fetch, _status, _flags, _apply, _check, _build, _test)
}
